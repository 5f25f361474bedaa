import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk
from bayeskern.checks.agreement import distances
from bayeskern.comparison.verdicts import Findings, judge
from bayeskern.kernels import RBF
from bayeskern.validation import Predictions

SOUND = Findings(1.0, 500, 1.0, 0.05, 0.0, 0.01, 0.0, 0.01)
QUICK = {"cv": 2, "marginal_likelihood": False}


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "agrees"),
        ({"width_ratio": 0.7}, "overconfident"),
        ({"coverage_loss": 0.1}, "overconfident"),
        ({"coverage_loss": 0.1, "coverage_loss_se": 0.08}, "agrees"),
        ({"distance": 0.3}, "disagrees"),
        ({"score_loss": 0.2}, "disagrees"),
        ({"score_loss": -0.2}, "agrees"),
        ({"distance": 0.3, "width_ratio": 0.5}, "overconfident"),
        ({"r_hat": 1.2, "width_ratio": 0.5}, "inconclusive"),
        ({"ess": np.nan}, "inconclusive"),
    ],
)
def test_the_rules_take_the_gravest_output(changes, verdict):
    found = judge([SOUND, SOUND._replace(output="fat", **changes)])
    assert found.verdict == verdict
    assert bool(found.reasons) == (verdict != "agrees")
    assert all(reason.startswith("fat: ") for reason in found.reasons)


def test_the_distance_is_hellingers():
    one = np.ones((1, 1))
    first, second = (Predictions(one, m * one, one[0], s * one) for m, s in ((0, 1), (1.5, 0.6)))
    overlap = integrate.quad(
        lambda t: (stats.norm.pdf(t) * stats.norm.pdf(t, 1.5, 0.6)) ** 0.5, -9, 9
    )
    assert distances(first, second).item() == pytest.approx((1 - overlap[0]) ** 0.5)


@pytest.mark.slow
def test_sinc_with_a_sound_width_agrees():
    X, y = bk.datasets.make_sinc(300, random_state=0)
    model = bk.RVR(RBF(2.5)).fit(X, y)
    check = bk.check_evidence(model, X, y)
    table = check.table
    assert check.verdict == "agrees"
    assert table.loc["maximised log evidence", "type-II"] == model.log_evidence_
    assert table.loc["ELBO", "VI"] < check.marginal.log_z < model.log_evidence_
    assert 0.025 < table.loc["its posterior quantile", "type-II"] < 0.975
    chosen = check.vectors.query("chosen")
    assert list(chosen["basis"]) == list(model.relevance_)
    assert chosen["inclusion"].median() < 0.3 < 0.8 < chosen["group_inclusion"].median()


@pytest.mark.slow
def test_diabetes_with_a_narrow_width_is_overconfident():
    X, y = load_diabetes(return_X_y=True)
    model = bk.RVR(RBF(0.7), calibrate=False)
    check = bk.check_evidence(model, StandardScaler().fit_transform(X)[:250], y[:250], **QUICK)
    assert check.verdict == "overconfident"
    coverage = check.table.loc["held-out 95% coverage"]
    assert coverage["type-II"] < 0.5 < 0.9 < coverage["MCMC"]


@pytest.mark.slow
def test_many_rows_get_only_the_sampling_that_a_verdict_needs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    check = bk.check_evidence(bk.ARDRegressor(), X, X[:, 0] + rng.normal(size=600))
    assert check.verdict == "agrees"
    assert check.models["MCMC"].idata_.posterior.sizes["draw"] == 250
    assert len(check.predictions["MCMC"].observed) == 240  # two folds settle it


def test_too_few_draws_are_inconclusive():
    X, y = bk.datasets.make_sinc(30, random_state=0)
    check = bk.check_evidence(bk.RVR(RBF(2.5), draws=10), X, y, **QUICK)
    assert check.verdict == "inconclusive"
    assert "raise draws" in str(check)
    assert "<table" in check._repr_html_()


@pytest.mark.parametrize("multi_output", ["independent", "shared"])
def test_a_pipeline_with_several_outputs(multi_output):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 3)), columns=list("uvw"))
    y = pd.DataFrame(
        {"a": 2 * X["u"] + rng.normal(size=80), "b": 1e3 * (X["u"] + rng.normal(size=80))}
    )
    inner = bk.ARDRegressor(multi_output=multi_output, chains=2, draws=200)
    model = make_pipeline(StandardScaler().set_output(transform="pandas"), inner)
    check = bk.check_evidence(model, X, y, **QUICK)
    assert check.verdict == "agrees"
    assert list(check.table.loc["b: noise sd"]) == pytest.approx([1e3] * 4, rel=0.25)
    assert (check.vectors.query("basis == 'u'")["inclusion"] == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "is_regression"),
    [
        (bk.RVC(RBF(3.0)), False),
        (bk.RVR(RBF(2.5), prior="regularized_horseshoe", inference="mcmc"), True),
        (bk.RVR(RBF(2.5), prior="lasso"), True),
        (bk.RVR(RBF(2.5), prior="ridge"), True),
        (bk.RVR(RBF(2.5), inference="mcmc", width_prior=0.2, draws=300), True),
    ],
    ids=str,
)
def test_other_models_agree_on_easy_data(model, is_regression):
    # Laplace's approximation needs classes that overlap, and more rows.
    size, noise = (100, 0.1) if is_regression else (400, 0.4)
    X, y = bk.datasets.make_sinc(size, noise, random_state=0)
    check = bk.check_evidence(model, X, y if is_regression else y > 0.2, marginal_likelihood=False)
    assert check.verdict == "agrees", check
    given = bk.priors.as_prior(model.prior)
    for_classes = given.for_likelihood(bk.likelihoods.Categorical(2))
    assert check.models["MCMC"].prior_ == (given if is_regression else for_classes)
    assert is_regression or given.name != "ard" or check.models["MCMC"].prior_.half_normal


def test_weights_are_not_dropped_in_silence():
    X, y = bk.datasets.make_sinc(30, random_state=0)
    weights = 1 + np.arange(30) % 2
    model = bk.RVR(RBF(2.5), draws=10).fit(X, y, weights)
    with pytest.raises(ValueError, match="sample_weight"):
        bk.check_evidence(model, X, y)
    check = bk.check_evidence(model, X, y, sample_weight=weights, **QUICK)
    assert check.table.loc["maximised log evidence", "type-II"] == model.log_evidence_


@pytest.mark.parametrize("likelihood", ["student_t", "poisson", "negative_binomial"])
@pytest.mark.slow
def test_every_likelihood_is_checked_with_the_prior_and_draws_given(likelihood):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    settings = {"prior": "horseshoe", "draws": 37, "chains": 2, "tune": 30}
    model = bk.ARDRegressor(likelihood=likelihood, **settings)
    check = bk.check_evidence(model, X, rng.poisson(np.exp(1 + X[:, 0] / 2)), **QUICK)
    sampled = check.models["MCMC"]
    assert (sampled.prior_.name, sampled.likelihood_.name) == ("horseshoe", likelihood)
    assert sampled.idata_.posterior["w"].shape == (2, 37, 3)
    assert check.table.loc["distance from MCMC", "type-II"] < 0.2
    assert ("dispersion" in check.table.index) == (likelihood == "negative_binomial")


@pytest.mark.slow
def test_sampling_does_not_borrow_what_the_search_tuned_for_type_ii():
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = bk.RVC(RBF(1.0), draws=10, chains=2, tune=10)
    models = bk.check_evidence(model, X, X[:, 0] > 0, **QUICK).models
    assert models["type-II"].prior_ != bk.priors.ARD(half_normal=True) == models["MCMC"].prior_
