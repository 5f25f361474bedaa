"""Separate modes are found and weighed, and chains that miss one are not passed."""

import numpy as np
import pytest
from scipy.special import logsumexp

import bayeskern as bk
from bayeskern.inference.diagnostics import convergence, disputed, has_converged
from bayeskern.mcmc import chain
from bayeskern.mcmc import engine as mcmc


def two_explanations(seed=1):
    """Columns 6–11 have the same sum as columns 0–5, and y is that sum."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 200))
    total = X[:, :6].sum(axis=1)
    X[:, 6:12] += (total - X[:, 6:12].sum(axis=1))[:, None] / 6
    return X, total + 0.3 * rng.normal(size=100)


def log_evidence(X, y, count=20_000):
    """Of all these columns under the default prior, by sampling its scales and a grid over σ."""
    rng, Z, target = np.random.default_rng(0), (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()
    log_taus = rng.uniform(-1, 3, (count, 1))
    sds = np.exp(log_taus) / np.sqrt(rng.gamma(2, 1 / 2, (count, X.shape[1])))
    matrices = np.eye(X.shape[1]) + sds[:, :, None] * (Z.T @ Z) * sds[:, None, :]
    pull, sigmas = sds * (Z.T @ target), np.exp(np.linspace(-3, -1, 40))[:, None]
    misfit = len(y) - np.sum(pull * np.linalg.solve(matrices, pull[..., None])[..., 0], axis=1)
    over_noise = (1 - len(y)) * np.log(sigmas) - misfit / (2 * sigmas**2) - np.log1p(sigmas**2)
    logs = logsumexp(over_noise, axis=0) - 0.5 * np.linalg.slogdet(matrices)[1]
    return logsumexp(logs - np.log(np.cosh(log_taus[:, 0])))


def share_of_first_set(model):
    return np.mean(model.fits_[0].posterior.variables["w"][..., :6].min(axis=-1) > 0.5)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 10))]
)
def test_two_sets_of_columns_are_weighed_as_by_direct_integration(seed):
    X, y = two_explanations()
    expected = 1 / (1 + np.exp(log_evidence(X[:, 6:12], y) - log_evidence(X[:, :6], y)))
    model = bk.ARDRegressor(inference="mcmc", random_state=seed, n_jobs=1).fit(X, y)
    assert 0.1 < expected < 0.95
    assert share_of_first_set(model) == pytest.approx(expected, abs=0.07)
    assert has_converged(model.diagnostics_)


@pytest.mark.slow
def test_the_horseshoe_and_classes_cross_between_the_sets_too():
    X, y = two_explanations()
    model = bk.ARDRegressor(prior="horseshoe", inference="mcmc", random_state=0, n_jobs=1)
    assert 0.1 < share_of_first_set(model.fit(X, y)) < 0.95
    counts = np.random.default_rng(0).poisson(np.exp(2 + 0.6 * X[:, :6].sum(axis=1)))
    model.set_params(prior="ard", likelihood="poisson").fit(X, counts)
    included = model.fits_[0].posterior.variables["w_included"]
    assert np.all(np.abs(included[..., 0].mean(axis=1) - 0.5) < 0.45)


def test_chains_in_different_modes_are_not_passed(monkeypatch):
    start = chain.Chain.start_near
    firsts = iter([0, 0, 6, 6])

    def in_one_mode(self, optimum, kept):
        start(self, optimum, 1.0)
        scales, first = self.scales[0][0], 1 + next(firsts)
        scales.included[1:], scales.local[:] = False, 0.0
        scales.included[first : first + 6] = True

    monkeypatch.setattr(chain.Chain, "start_near", in_one_mode)
    monkeypatch.setattr(chain, "scout", lambda *_: [])
    monkeypatch.setattr(mcmc, "MOST_THINNING", 1)
    with pytest.warns(bk.SamplingWarning, match="which columns are in. They stay in different"):
        bk.ARDRegressor(inference="mcmc", random_state=0, n_jobs=1).fit(*two_explanations())


def test_a_rare_column_is_not_disputed_but_a_stuck_one_is():
    indicators = np.random.default_rng(0).random((4, 500, 300)) < 0.002
    indicators[0, 100:115, 7] = True
    assert disputed(indicators).shape[-1] == 0
    indicators[:2, :, 200] = True
    assert convergence(disputed(indicators))["r_hat"] > 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (bk.RVR(), bk.datasets.make_sinc(200, noise=1e-5, random_state=0)),
        (bk.RVC(), (np.linspace(-1, 1, 60)[:, None], np.arange(60) // 20)),
        (bk.GPR(), bk.datasets.make_sinc(80, random_state=0)),
    ],
    ids=["nearly noiseless", "separable", "sampled kernel"],
)
def test_default_runs_converge(model, data):
    model.set_params(inference="mcmc", random_state=0, n_jobs=1).fit(*data)
    assert has_converged(model.diagnostics_)
