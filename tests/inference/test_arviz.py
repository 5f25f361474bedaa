"""What ArviZ makes of ``idata_``."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayeskern as bk
from bayeskern.kernels import RBF

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
X, y = bk.datasets.make_sinc(100, random_state=0)


@pytest.mark.parametrize("prior", ["ard", "horseshoe"])
def test_a_sound_prior_on_the_noise_shows_no_conflict(prior):
    idata = bk.RVR(RBF(2.0), prior=prior, inference="mcmc", random_state=0).fit(X, y).idata_
    table = az.psense_summary(idata, var_names=list(idata.log_prior.data_vars))
    assert list(table.index) == ["sigma", "w_global"]
    assert table.loc["sigma", "prior"] < 0.05


def test_the_log_prior_covers_the_spread_of_groups():
    model = bk.ARDRegressor(inference="mcmc", draws=5, tune=5, chains=1, random_state=0)
    idata = model.fit(X, y, groups=np.arange(100) % 5).idata_
    spread = idata.posterior["group_std"]
    expected = stats.halfcauchy(scale=y.std()).logpdf(spread)
    np.testing.assert_allclose(idata.log_prior["group_std"], expected, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (bk.RVC(RBF(2.0)), np.digitize(y, [0, 0.3])),
        (bk.RVR(RBF(2.0), likelihood="student_t", width_prior=0.5), y),
    ],
)
def test_the_log_prior_is_the_graphs(model, target):
    idata = model.set_params(inference="mcmc", draws=5, tune=5).fit(X[::5], target[::5]).idata_
    graph = pm.stats.compute_log_prior(
        idata, model=model.to_pymc(), extend_inferencedata=False, progressbar=False
    )
    for name, values in idata.log_prior.data_vars.items():
        np.testing.assert_allclose(values, graph[name.replace("nu", "nu_excess")], atol=1e-6)


def test_the_draws_of_wide_data_stay_small():
    wide = np.random.default_rng(0).normal(size=(40, 3_000))
    model = bk.ARDRegressor(inference="mcmc", thin=1, tune=20, calibrate=False, random_state=0)
    idata = model.fit(wide, 3 * wide[:, 0] + y[:40]).idata_
    assert idata.nbytes < 40e6
    assert float(idata.posterior["w"][..., 0].mean()) == pytest.approx(model.coef_[0], abs=0.02)
