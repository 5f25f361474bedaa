"""Gaussian sites, against quadrature of scipy's densities."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import simpson
from scipy.special import expit

from bayeskern.likelihoods import (
    Categorical,
    Gaussian,
    LogNormal,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
)
from bayeskern.likelihoods.conditions import Conditions, Latent
from bayeskern.likelihoods.sites import Sites, log_scores

SIGMA, NU, DISPERSION = 0.5, 4.0, 0.5
EDGES = np.array([-np.inf, -1.5, -0.5, 1.5, np.inf]) + 1 / 6  # the cutpoints have a mean of 0
MEANS = -1.0, 0.5, 2.0
TOLERANCES = {0.1: 5e-3, 1.0: 1e-2, 3.0: 2e-2}  # by the cavity's sd


class Case(NamedTuple):
    likelihood: Any
    values: list
    density: Any  # of y, given f
    conditions: dict | None = None


def negative_binomial(f):
    return stats.nbinom(1 / DISPERSION, 1 / (1 + DISPERSION * np.exp(f)))


NORMAL, HEAVY = Gaussian(sigma=SIGMA), StudentT(sigma=SIGMA, nu=NU)
ABOVE, BELOW = {"censored": 1}, {"censored": -1}
CASES = {
    "normal": Case(NORMAL, [0.0, 1.0], lambda y, f: stats.norm.pdf(y, f, SIGMA)),
    "logistic": Case(Categorical(2), [0, 1], lambda y, f: expit((2 * y - 1) * f)),
    "ordinal": Case(
        Ordinal(4, gaps=np.array([1.0, 2.0])),
        [0, 1, 2, 3],
        lambda y, f: expit(EDGES[y + 1] - f) - expit(EDGES[y] - f),
    ),
    "poisson": Case(Poisson(), [0.0, 1.0, 4.0, 15.0], lambda y, f: stats.poisson.pmf(y, np.exp(f))),
    "exposed": Case(
        Poisson(), [0.0, 4.0], lambda y, f: stats.poisson.pmf(y, np.exp(f)), {"exposure": 5.0}
    ),
    "negative binomial": Case(
        NegativeBinomial(dispersion=DISPERSION),
        [0.0, 1.0, 4.0, 40.0],
        lambda y, f: negative_binomial(f).pmf(y),
    ),
    "student": Case(HEAVY, [0.0, 1.0, 8.0], lambda y, f: stats.t.pdf(y, NU, f, SIGMA)),
    "log-normal": Case(
        LogNormal(sigma=SIGMA), [0.5, 4.0], lambda y, f: stats.lognorm.pdf(y, SIGMA, 0, np.exp(f))
    ),
    "normal, above": Case(NORMAL, [0.0, 1.5], lambda y, f: stats.norm.sf(y, f, SIGMA), ABOVE),
    "normal, below": Case(NORMAL, [0.0, 1.5], lambda y, f: stats.norm.cdf(y, f, SIGMA), BELOW),
    "student, above": Case(HEAVY, [0.0, 1.5], lambda y, f: stats.t.sf(y, NU, f, SIGMA), ABOVE),
    "log-normal, above": Case(
        LogNormal(sigma=SIGMA),
        [0.5, 4.0],
        lambda y, f: stats.lognorm.sf(y, SIGMA, 0, np.exp(f)),
        ABOVE,
    ),
    "poisson, above": Case(
        Poisson(), [1.0, 6.0], lambda y, f: stats.poisson.sf(y, np.exp(f)), ABOVE
    ),
    "poisson, below": Case(
        Poisson(), [1.0, 6.0], lambda y, f: stats.poisson.cdf(y - 1, np.exp(f)), BELOW
    ),
}


def rows_of(case, sd):
    """Return the likelihood, y and the cavities, with a row for each value and mean."""
    y, means = (grid.reshape(1, -1) for grid in np.meshgrid(case.values, MEANS))
    facts = {name: np.full(y.size, value) for name, value in (case.conditions or {}).items()}
    return case.likelihood.given(Conditions(**facts)), y, Latent(means, np.full(y.shape, sd**2))


def by_scipy(case, y, cavity):
    """Return the log probability of y, and the mean and variance of f given y."""
    scores = np.linspace(-10, 10, 2_001)[:, None]
    f = cavity.mean + np.sqrt(cavity.variance) * scores
    joint = case.density(y, f) * stats.norm.pdf(scores)
    total, first, second = (simpson(joint * f**k, x=scores[:, 0], axis=0) for k in range(3))
    return np.log(total), first / total, second / total - (first / total) ** 2


def checked_sds(name):
    """Nine nodes cannot follow the steep edge of a censored count across a wide cavity."""
    return list(TOLERANCES)[: 2 if name.startswith("poisson, ") else None]


@pytest.mark.parametrize(("name", "sd"), [(name, sd) for name in CASES for sd in checked_sds(name)])
def test_a_site_moves_its_cavity_as_the_observation_would(name, sd):
    likelihood, y, cavity = rows_of(CASES[name], sd)
    log_score, mean, variance = by_scipy(CASES[name], y, cavity)
    found, tolerance = Sites.of(likelihood, y, cavity).observed_by(cavity, 1), TOLERANCES[sd]
    assert_allclose(log_scores(likelihood, y, cavity), log_score, atol=tolerance)
    assert_allclose((found.mean[0] - mean) / np.sqrt(variance), 0, atol=tolerance)
    if likelihood.name == "student_t":  # whose outliers would widen a cavity, as no site may
        assert np.all(found.variance <= np.minimum(variance * (1 + tolerance), cavity.variance))
    else:
        assert_allclose(np.sqrt(found.variance[0]), np.sqrt(variance), rtol=tolerance)


@pytest.mark.parametrize("name", ["logistic", "ordinal", "poisson", "normal, above"])
def test_the_slope_and_the_curvature_are_those_of_the_log_score(name):
    likelihood, y, cavity = rows_of(CASES[name], 0.7)
    below, at, above = (
        by_scipy(CASES[name], y, Latent(cavity.mean + step, cavity.variance))[0]
        for step in (-1e-3, 0, 1e-3)
    )
    _, slope, curvature = likelihood.tilted(y, cavity)
    assert_allclose(slope[0], (above - below) / 2e-3, atol=1e-3)
    assert_allclose(curvature[0], (2 * at - above - below) / 1e-6, atol=1e-3)


def test_an_outliers_site_is_weak():
    y, cavity = np.array([[0.0, 30.0]]), Latent(np.zeros((1, 2)), np.full((1, 2), 0.1))
    usual, outlier = Sites.of(HEAVY, y, cavity).precisions[0]
    assert 0 < outlier < usual / 100


def test_repeated_observations_add_their_precisions():
    sites = Sites(np.array([[2.0]]), np.array([[3.0]]))
    found = sites.observed_by(Latent(np.array([[1.0]]), np.array([[0.5]])), np.array([4]))
    assert_allclose([found.mean, 1 / found.variance], [[[(2 + 24) / 14]], [[14]]])
