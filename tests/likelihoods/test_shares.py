"""Successes out of trials, and shares between 0 and 1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binom

import bayeskern as bk
from bayeskern.likelihoods import Beta, Binomial
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.conditions import Conditions

rng = np.random.default_rng(0)
X, TRIALS = rng.uniform(-2, 2, (150, 2)), rng.integers(0, 30, 150)
CHANCES = expit(1 + 1.5 * X[:, 0])
SUCCESSES, SHARES = rng.binomial(TRIALS, CHANCES), rng.beta(30 * CHANCES, 30 * (1 - CHANCES))
CASES = {"binomial": (SUCCESSES, {"trials": TRIALS}), "beta": (SHARES, {})}


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [(Binomial(conditions=Conditions(trials=TRIALS)), SUCCESSES), (Beta(7.0), SHARES)],
)
def test_the_closed_forms_are_scipys(likelihood, y):
    y, f = y[None], X[:, 1:].T
    assert_allclose(likelihood.log_density(y, f), Likelihood.log_density(likelihood, y, f), 0, 1e-9)
    assert_allclose(likelihood.derivatives(y, f), Likelihood.derivatives(likelihood, y, f), 0, 1e-4)
    assert_allclose(likelihood.mean_given(f), likelihood.distribution(f).mean())


def test_trials_give_the_logistic_regression_of_their_outcomes():
    def loss(line):
        return -binom.logpmf(SUCCESSES, TRIALS, expit(line[0] + line[1] * X[:, 0])).sum()

    model = bk.ARDRegressor().fit(X[:, :1], SUCCESSES, trials=TRIALS)
    assert_allclose([model.intercept_, *model.coef_], minimize(loss, [0, 0]).x, 0.01)


@pytest.mark.parametrize("estimator", [bk.RVR, bk.GPR, bk.ARDRegressor])
@pytest.mark.parametrize("name", CASES)
def test_auto_keeps_intervals_and_bands_within_bounds(estimator, name, tmp_path):
    y, given = CASES[name]
    model = estimator().fit(X, y, **given)
    assert model.likelihood_.name == name
    lower, upper = model.predict_interval(X, **given)
    assert np.all((lower >= 0) & (upper <= given.get("trials", 1)))
    assert 0.9 < bk.metrics.coverage(y, lower, upper) <= 1
    assert np.abs(model.predict(X) - CHANCES).max() < 0.06
    assert bk.metrics.coverage(CHANCES, *model.predict_band(X, 0.99)) > 0.85
    bk.save(model, tmp_path / "model.nc", data=True)
    assert_allclose(bk.load(tmp_path / "model.nc").predict(X, **given), model.predict(X, **given))


def test_shares_far_from_their_bounds_stay_gaussian():
    y = 0.5 + 0.05 * X[:, 0] + rng.normal(0, 0.02, 150)
    assert bk.ARDRegressor().fit(X, y).likelihood_.name == "gaussian"


def test_trials_reach_scores_and_comparisons():
    model = bk.ARDRegressor().fit(X, SUCCESSES, trials=TRIALS)
    assert model.score(X, SUCCESSES, trials=TRIALS) > 0.9
    assert bk.compare([model], X, SUCCESSES, trials=TRIALS).table["rmse"].item() < 2


@pytest.mark.parametrize(
    ("settings", "y", "given", "message"),
    [
        ({}, SUCCESSES + 1, {"trials": TRIALS}, "more successes than trials in row"),
        ({}, SUCCESSES, {"trials": TRIALS + 0.5}, "trials must be a whole number"),
        ({}, 0 * SUCCESSES, {"trials": 0}, "trials is 0 in every row"),
        ({"likelihood": "poisson"}, SUCCESSES, {"trials": TRIALS}, "needs likelihood='binomial'"),
        ({"likelihood": "beta"}, SHARES.round(1), {}, "cannot give every value: y has 1 "),
    ],
)
def test_impossible_rows_are_refused(settings, y, given, message):
    with pytest.raises(ValueError, match=message):
        bk.RVR(**settings).fit(X, y, **given)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_sampler_agrees_with_the_graph_and_with_type_ii(name):
    import pymc as pm

    y, given = CASES[name]
    model = bk.ARDRegressor(inference="mcmc", random_state=0).fit(X, y, **given)
    assert_allclose(model.coef_, bk.ARDRegressor().fit(X, y, **given).coef_, atol=0.04)
    ours = model.idata_["log_likelihood"]["y"]
    theirs = pm.compute_log_likelihood(
        model.idata_, model=model.to_pymc(), extend_inferencedata=False, progressbar=False
    )["y"]
    assert_allclose(ours, theirs.isel(row=ours["row"].values), atol=1e-8)
