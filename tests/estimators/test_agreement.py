"""A fit's predictions, its draws for ArviZ and its PyMC graph describe one posterior."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import bayeskern as bk

RNG = np.random.default_rng(0)
X = RNG.random((80, 2))
SD = np.exp(3 * X[:, 0] - 3)
Y = 2 + 3 * X[:, 0] + SD * RNG.normal(size=80)
CASES = {
    "y_std": ({"likelihood": "gaussian"}, Y, {"y_std": SD}),
    "varying": ({"likelihood": "gaussian", "noise": "varying"}, Y, {}),
    "student_t": ({"likelihood": "student_t"}, Y, {}),
    "censored": ({"likelihood": "gaussian"}, np.minimum(Y, 4.5), {"censored": Y > 4.5}),
    "weights": ({"likelihood": "gaussian"}, Y, {"sample_weight": 1 + np.arange(80) % 3}),
}


@pytest.mark.parametrize("kind", [bk.ARDRegressor, bk.RVR, bk.GPR])
@pytest.mark.parametrize("case", CASES)
def test_the_draws_of_the_weights_give_the_fits_predictions(kind, case):
    settings, y, facts = CASES[case]
    model = kind(random_state=0, **settings).fit(X, y, **facts)
    draws, basis = model.idata_.posterior, model.fits_[0].graph_parts[0].basis
    weights, intercept = (draws[name].mean(("chain", "draw")).values for name in ("w", "intercept"))
    mean = intercept + (basis.by_basis(X).T + basis.origin) @ weights
    assert_allclose(mean, model.fits_[0].latent(X).mean[0], atol=0.05)


@pytest.mark.slow
def test_a_step_method_follows_new_data():
    with pm.Model():
        w = bk.sparse_weights("w", basis=X)
        pm.Normal("y", X @ w, 0.1, observed=pm.Data("targets", 3 * X[:, 0]))
        settings = {"step": bk.CollapsedStep(), "chains": 1, "draws": 50, "tune": 50}
        settings |= {"random_seed": 0, "progressbar": False, "compute_convergence_checks": False}
        before = pm.sample(**settings).posterior["w"].mean(("chain", "draw"))
        pm.set_data({"targets": -2 * X[:, 1]})
        after = pm.sample(**settings).posterior["w"].mean(("chain", "draw"))
    assert_allclose([before, after], [[3, 0], [0, -2]], atol=0.1)


def test_a_predictive_cut_at_zero_scores_zero_by_its_mass():
    y = np.maximum(4 * X[:, 0] - 2 + 0.3 * RNG.normal(size=80), 0)
    distribution = bk.ARDRegressor(noise="constant").fit(X, y).predict_distribution(X)
    whole = distribution.parts[0].whole
    mass = norm.cdf(0, whole.mean[0], np.sqrt(whole.variance[0]))
    assert_allclose(distribution.log_density(0 * y), np.log(mass), rtol=1e-6)
