"""Likelihoods and priors from outside the package, and every likelihood under every engine."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import bayeskern as bk
from bayeskern.likelihoods import Gamma, Likelihood

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
F = 0.5 + 0.6 * X[:, 0]


@dataclass(frozen=True)
class Durations(Likelihood):
    name = "gamma"

    shape: float | None = None

    def priors(self, scale):
        return {"shape": Gamma(2.0, 0.2)}

    def link(self, y):
        return np.log(y)

    def distribution(self, f):
        return stats.gamma(self.shape, scale=np.exp(f) / self.shape)

    def declare(self, name, f, **observed):
        return pm.Gamma(name, self.shape, self.shape * pm.math.exp(-f), **observed)


@dataclass(frozen=True, kw_only=True)
class OwnLasso(bk.priors.ScaleMixture):
    name = "own_lasso"

    def local_distribution(self):
        return stats.expon(scale=2)

    def declare_local(self, name, **size):
        return pm.Exponential(name, 0.5, **size)


TARGETS = {
    "student_t": F + 0.5 * RNG.standard_t(3, 30),
    "poisson": RNG.poisson(np.exp(F)),
    "negative_binomial": RNG.poisson(np.exp(F) * RNG.gamma(2, 0.5, 30)),
    Durations(): np.exp(F) * RNG.gamma(4, 0.25, 30),
}


def error_of_mean(draws):
    return array_stats.mcse(np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0).astype(float))


def summaries(model):
    """Draws of two values of f, their squares and the log parameters: chain × draw × value."""
    posterior, f = model.idata_["posterior"], model.predict_draws(X[:2]).values
    names = [
        name for name in ("sigma", "nu", "dispersion", "shape", "w_global") if name in posterior
    ]
    return np.dstack([f, f**2, *(np.log(posterior[name].values) for name in names)])


def assert_agree(first, second):
    gap = np.abs(first.mean(axis=(0, 1)) - second.mean(axis=(0, 1)))
    assert np.all(gap < 4.5 * np.hypot(error_of_mean(first), error_of_mean(second)))


@pytest.mark.parametrize("likelihood", TARGETS, ids=str)
@pytest.mark.parametrize("kind", [bk.RVR, bk.ARDRegressor])
def test_type_ii_fits_every_likelihood_in_both_regressors(kind, likelihood):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(2_400, 2))
    parameters = {"sigma": 0.5, "nu": 4.0, "dispersion": 0.3, "shape": 4.0}
    given = bk.likelihoods.as_likelihood(likelihood)
    truth = type(given)(**{name: parameters[name] for name in given.priors(1.0)})
    y = truth.distribution(2 + 0.6 * rows[:, 0]).rvs(random_state=rng)
    model = kind(likelihood=likelihood, **{"kernel": "linear"} if kind is bk.RVR else {})
    predicted = model.fit(rows[:400], y[:400]).predict_distribution(rows[400:])
    assert_allclose(model.coef_, [0.6, 0], atol=0.15)
    assert 0.92 < bk.metrics.coverage(y[400:], *predicted.interval(0.95)) < 0.985
    best = truth.log_density(y[400:], 2 + 0.6 * rows[400:, 0]).mean()
    assert predicted.log_density(y[400:]).mean() == pytest.approx(best, abs=0.05)
    assert model.likelihood_.name == given.name


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", TARGETS, ids=str)
def test_the_collapsed_sampler_agrees_with_nuts_under_every_likelihood(likelihood):
    options = {"prior": "regularized_horseshoe", "calibrate": False, "random_state": 0, "thin": 1}
    counts = 1 + (np.arange(30) % 8 == 0)
    assert_agree(
        *(
            summaries(
                bk.ARDRegressor(
                    likelihood=likelihood, inference=engine, chains=2, draws=1_000, **options
                ).fit(X, TARGETS[likelihood], counts)
            )
            for engine in ("mcmc", "nuts")
        )
    )


def test_inclusion_probabilities_of_counts_match_importance_sampling():
    rng, count, y = np.random.default_rng(2), 400_000, TARGETS["poisson"][:12]
    included = rng.random((count, 3)) < rng.beta(1, 1, (count, 1))
    sds = np.abs(rng.standard_cauchy((count, 1))) / np.sqrt(rng.gamma(2, 0.5, (count, 3)))
    level = rng.normal(0, 0.5, (count, 1))  # importance sampled; its prior sd is 10
    f = (
        np.log((y.sum() + 0.5) / 12)
        + level
        + rng.normal(0, sds * included) @ stats.zscore(X[:12]).T
    )
    logs = np.sum(y * f - np.exp(np.minimum(f, 50)), axis=1) + level[:, 0] ** 2 * (2 - 0.005)
    expected = softmax(logs) @ included
    model = bk.ARDRegressor(likelihood="poisson", inference="mcmc", calibrate=False, chains=2)
    model.set_params(draws=1_500, thin=1, random_state=0).fit(X[:12], y)
    draws = model.idata_["posterior"]["w_included"].values
    assert np.all(
        np.abs(draws.mean(axis=(0, 1)) - expected) < 4 * np.hypot(error_of_mean(draws), 0.005)
    )
    assert error_of_mean(draws).max() < 0.02


@pytest.mark.parametrize("engine", ["mcmc", "vi"])
def test_a_prior_from_outside_matches_its_built_in_twin(engine):
    models = (
        bk.ARDRegressor(prior=prior, inference=engine, calibrate=False, draws=1_000, random_state=0)
        for prior in (OwnLasso(), "lasso")
    )
    own, built_in = (model.fit(X, TARGETS["student_t"]) for model in models)
    if engine == "vi":
        assert own.elbo_trace_[-1] == pytest.approx(built_in.elbo_trace_[-1], abs=0.05)
    else:
        assert_agree(summaries(own), summaries(built_in))
    assert "w_local" in own.to_pymc().named_vars


def test_a_target_that_a_likelihood_from_outside_cannot_give_is_refused_with_its_row():
    with pytest.raises(ValueError, match="y has -1 in row 2"):
        bk.RVR(likelihood=Durations()).fit(X[:4], [1, 2, -1, 3])
