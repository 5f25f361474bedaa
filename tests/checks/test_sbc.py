import numpy as np
import pytest
from scipy import stats

import bayeskern as bk
from bayeskern.checks.simulation import uniformity
from bayeskern.kernels import RBF
from bayeskern.mcmc.chain import Chain
from bayeskern.model.priors import ARD, NAMED_PRIORS, Horseshoe

SHORT = {"inference": "mcmc", "chains": 1, "draws": 60, "tune": 60, "thin": 3}
X = np.linspace(-3, 3, 12)[:, None]


def assert_passes(result):
    assert result["passed"], result["p_value"].to_pandas()


def test_the_test_of_uniformity_keeps_its_level():
    p_values = uniformity(np.random.default_rng(0).random((100, 2_000)))
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("prior", NAMED_PRIORS)
def test_the_collapsed_sampler_passes(prior):
    count = 500 if prior == "ard" else 150  # the default gets the keener test
    assert_passes(bk.sbc(bk.RVR(RBF(1.0), prior=prior, **SHORT), X, count))


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["ard", "horseshoe"])
@pytest.mark.parametrize("likelihood", ["student_t", "poisson", "negative_binomial"])
def test_every_likelihood_passes(likelihood, prior):
    assert_passes(bk.sbc(bk.RVR(RBF(1.0), likelihood=likelihood, prior=prior, **SHORT), X, 60))


@pytest.mark.slow
def test_the_random_working_set_passes():
    columns = np.random.default_rng(0).normal(size=(15, 250))
    assert_passes(bk.sbc(bk.ARDRegressor(prior=ARD(scale=0.3), **SHORT), columns, 80))


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "n_classes"), [(Horseshoe(slab_scale=1.0), 2), (ARD(), 3)])
def test_classification_passes(prior, n_classes):
    model = bk.RVC(RBF(1.0), prior=prior, fit_intercept=False, **SHORT | {"thin": 2})
    assert_passes(bk.sbc(model, X, 50, n_classes=n_classes))


@pytest.mark.slow
def test_a_sampler_that_halves_the_likelihood_fails(monkeypatch):
    step = Chain.step
    monkeypatch.setattr(Chain, "step", lambda self, power=1.0, **rest: step(self, 0.5, **rest))
    assert not bk.sbc(bk.RVR(RBF(1.0), **SHORT), X, 100)["passed"]


@pytest.mark.slow
def test_type_ii_fails_because_its_noise_is_one_number():
    serial, threaded = (bk.sbc(bk.RVR(RBF(1.0), draws=20), X, 30, n_jobs=n) for n in (1, 2))
    assert serial.identical(threaded)
    assert set(serial["rank"].sel(quantity="sigma").values) <= {0, int(serial["n_draws"])}
    assert not serial["passed"]


def test_too_few_simulations_are_refused():
    with pytest.raises(ValueError, match="n_simulations"):
        bk.sbc(bk.RVR(), X, 3)


def test_simulations_in_a_folder_are_not_made_again(tmp_path):
    model, X = bk.ARDRegressor(chains=1, draws=20), np.linspace(-1, 1, 8)[:, None]
    first = bk.sbc(model, X, 20, folder=tmp_path)
    written = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    longer = bk.sbc(model, X, 22, folder=tmp_path)
    assert (len(written), len(list(tmp_path.iterdir()))) == (20, 22)
    assert all(file.stat().st_mtime_ns == time for file, time in written.items())
    assert longer["rank"][:20].identical(first["rank"])
