"""A fit's predictions, its draws for ArviZ and its PyMC graph describe one posterior."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.base import clone
from sklearn.pipeline import Pipeline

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


COUNTS, GROUPS = RNG.poisson(np.exp(1 + X[:, 0])), np.arange(80) % 8
OTHERS = {
    "groups": ({"likelihood": "gaussian", "noise": "constant"}, Y + GROUPS, {"groups": GROUPS}),
    "exposure": ({}, COUNTS, {"exposure": 0.5 + X[:, 1]}),
    "trials": ({}, COUNTS, {"trials": 30}),
    "beta": ({"likelihood": "beta"}, Y / 10, {}),
    "lognormal": ({"likelihood": "lognormal"}, Y, {}),
}
KINDS, ENGINES = [bk.ARDRegressor, bk.RVR, bk.GPR], ["evidence", "mcmc", "vi", "nuts"]
# Every pair of a case and a fast engine; the estimators and the slow engines take turns.
COMBINATIONS = [
    (KINDS[(i + j) % 3 if j < 2 else 0], case, engine)
    for i, case in enumerate(CASES | OTHERS)
    for j, engine in enumerate(ENGINES)
    if j < 2 or i % 5 == j - 2
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.parametrize(("kind", "case", "engine"), COMBINATIONS)
@pytest.mark.filterwarnings("ignore:The effect of Potentials")  # they hold the weights of rows
def test_pymc_predicts_the_mean_of_the_fit_and_of_its_pipeline(kind, case, engine):
    settings, y, facts = (CASES | OTHERS)[case]
    model = kind(inference=engine, chains=1, draws=200, thin=1, random_state=0, **settings)
    if kind is not bk.ARDRegressor:
        model.set_params(kernel="rbf", sample_kernel=False)
    piped = Pipeline([("same", "passthrough"), ("model", clone(model))])
    piped.fit(X, y, **{f"model__{name}": values for name, values in facts.items()})
    given = {name: facts[name] for name in facts.keys() - {"censored", "sample_weight"}}
    ours = model.fit(X, y, **facts).predict_distribution(X, **given)
    assert_allclose(piped.predict(X, **given), ours.mean)
    quiet = {"progressbar": False, "random_seed": 0, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    found = pm.sample_posterior_predictive(model.idata_, model.to_pymc(), **quiet)
    gaps = (found.posterior_predictive["y"].mean(("chain", "draw")).values - ours.mean) / ours.std
    is_whole = ~facts.get("censored", np.zeros(80, bool))  # the graph's y stops at its limit
    assert np.sqrt(np.mean(gaps[is_whole] ** 2)) < 2 / np.sqrt(200)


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
