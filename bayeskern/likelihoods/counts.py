"""Counts with mean exp(f): Poisson and negative binomial."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import betaln, expit, gammaincinv, gammaln, ndtr

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood, Placement
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import Compound
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.parameters import Gamma, Hyperprior
from bayeskern.solvers.exact import Exact
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats
from bayeskern.support.rows import by_blocks

# SciPy's count distributions need a rate above zero whose counts fit an integer.
_LOG_RATES = -27.0, 36.0
_MOST_RELATIVE = 400.0  # a rate's variance over its square; with more, all its mass lies near 0
_LEAST_EXCESS = 1e-9  # of the variance over a Poisson's, below which SciPy's formulas fail


def rate_of(f: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(f, *_LOG_RATES))


def poisson_log_density(y: np.ndarray, f: np.ndarray) -> np.ndarray:
    return y * f - np.exp(f) - gammaln(y + 1)


def negative_binomial_log_density(y: np.ndarray, f: np.ndarray, dispersion: Any) -> np.ndarray:
    size, logit = 1 / dispersion, f + np.log(dispersion)
    ways = -betaln(size, y + 1) - np.log(size + y)
    return ways + y * logit - (y + size) * np.logaddexp(0, logit)


def plain_moments(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.average(y, axis=1, weights=weights, keepdims=True)
    return mean, np.average((y - mean) ** 2, axis=1, weights=weights, keepdims=True)


def far_log_variance(f: Tensor, mean: Any, variance: Any, xp: Any) -> Tensor:
    """Return as much as gives exp(f) its mean square error against the values seen."""
    rate = xp.exp(xp.clip(f, *_LOG_RATES))
    return xp.log1p(xp.minimum((variance + (mean - rate) ** 2) / rate**2, _MOST_RELATIVE))


@documented()
@dataclass(frozen=True)
class Counts(Likelihood):
    """The base of likelihoods of whole numbers, with variance μ + ``overdispersion`` · μ².

    Parameters
    ----------
    shortfall : float, default=0.0
        Set by a fit: what its median rates lack of the training rows' total, per unit of exposure.

    Examples
    --------
    >>> isinstance(bk.likelihoods.Poisson(), bk.likelihoods.Counts)
    True
    """

    has_log_link = True
    takes = frozenset({"censored", "exposure", "groups"})

    shortfall: float = field(default=0.0, kw_only=True, repr=False)

    @property
    def overdispersion(self) -> Any:
        return 0.0

    def admits(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y == np.round(y))

    def link(self, y: np.ndarray) -> np.ndarray:
        return np.log(y + 0.5) - self.conditions.offset

    def _exposure(self, weights: np.ndarray) -> np.ndarray:
        exposure = self.conditions.exposure
        return np.ones(len(weights)) if exposure is None else exposure

    def locate(self, y: np.ndarray, weights: np.ndarray, center: bool) -> Placement:
        total = np.sum(weights * self._exposure(weights))
        return np.log((y @ weights + 0.5) / total) * center, np.ones(1)

    def moments(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exposure = self._exposure(weights)
        return plain_moments(y / exposure, weights * exposure)

    def far_variance(self, f: Tensor, mean: Any, variance: Any, xp: Any = np) -> Tensor:
        return far_log_variance(f, mean, variance, xp)

    def predictive(self, latent: Latent) -> Predictive:
        if latent.is_normal:
            # Laplace's method is exact for a gamma rate if its result is read as the gamma of that
            # mode and curvature. A log-normal reading would explode where every count is 0.
            spread = 1 + latent.variance + np.expm1(latent.added)
            relative = spread * (1 + self.overdispersion) - 1
            return _GammaPoisson(self.mean(latent), relative)

        def moments(rows: np.ndarray) -> np.ndarray:
            rates = rate_of(latent.draws(rows))
            return np.array([rates, rates**2 * (1 + self.overdispersion)]).mean(axis=1)

        first, second = by_blocks(moments, np.arange(latent.shape[1]), latent.n_draws, -1)
        mean = first * np.exp(latent.added / 2)
        return Compound(self, latent, (mean, mean + second * np.exp(2 * latent.added) - mean**2))

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        return rate_of(f)

    def mean(self, latent: Latent) -> np.ndarray:
        """A normal log rate has too long a tail, so its mean only bounds what the median gains."""
        if not latent.is_normal:
            return super().mean(latent)
        median = rate_of(latent.mean + latent.between / 2)
        most = rate_of(latent.mean + (latent.variance + latent.added) / 2)
        return np.minimum(median + self.shortfall * np.exp(self.conditions.offset), most)

    def adding_up(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> Self:
        missing = self.likelihood_derivatives(y, f)[0][0] @ weights
        exposure = self._exposure(weights) / (1 + self.overdispersion * rate_of(f))
        return replace(self, shortfall=max(float(missing / np.sum(exposure * weights)), 0.0))


class _GammaPoisson(Predictive):
    """Poisson counts whose rate is gamma, with this mean and this variance relative to mean²."""

    is_discrete = True

    def __init__(self, mean: np.ndarray, relative: np.ndarray) -> None:
        self.mean, self.variance = mean, mean + relative * mean**2
        self.excess = np.maximum(relative * mean, _LEAST_EXCESS)

    @cached_property
    def _distribution(self) -> Any:
        return stats.nbinom(self.mean / self.excess, 1 / (1 + self.excess))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        counts, f = np.abs(y), np.log(self.mean)
        spread = negative_binomial_log_density(counts, f, self.excess / self.mean)
        # Near the Poisson limit the negative binomial's own formula cancels.
        values = np.where(self.excess < 1e-6, poisson_log_density(counts, f), spread)
        return np.where(y == np.round(counts), values, -np.inf)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._distribution.cdf(y)

    def _tails(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.cdf(y), self._distribution.sf(y - 1)

    def quantile(self, level: float) -> np.ndarray:
        return self._distribution.ppf(level)

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rates = self.excess * gammaincinv(self.mean / self.excess, ndtr(scores))
        return rng.poisson(np.minimum(rates, np.exp(_LOG_RATES[1])))


@documented()
@dataclass(frozen=True)
class Poisson(Counts):
    """Counts with mean and variance exp(f).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 1))
    >>> y = rng.poisson(np.exp(2 + 0.5 * X[:, 0]))
    >>> bk.ARDRegressor(likelihood=bk.likelihoods.Poisson()).fit(X, y).coef_.round(1)
    array([0.5])
    """

    name = "poisson"

    def distribution(self, f: Any) -> Any:
        return stats.poisson(rate_of(f))

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.Poisson(name, pm.math.exp(f), **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return poisson_log_density(y, f)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(f)
        return y - rate, rate

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        return Exact(weights * y, rates=weights[None])


@documented()
@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with mean μ = exp(f) and variance μ + dispersion · μ².

    Parameters
    ----------
    dispersion : float, optional
        Learnt if left out.

    Examples
    --------
    >>> counts = bk.likelihoods.NegativeBinomial(0.5).distribution(np.log([4.0]))
    >>> counts.mean().round(2), counts.var().round(2)
    (array([4.]), array([12.]))
    """

    name = "negative_binomial"

    dispersion: Any = None

    @property
    def overdispersion(self) -> Any:
        return self.dispersion

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {"dispersion": Gamma(1.0, 1.0, start=0.3)}

    def distribution(self, f: Any) -> Any:
        return stats.nbinom(1 / self.dispersion, 1 / (1 + self.dispersion * rate_of(f)))

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.NegativeBinomial(name, mu=pm.math.exp(f), alpha=1 / self.dispersion, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return negative_binomial_log_density(y, f, self.dispersion)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        trials, logit = y + 1 / self.dispersion, f + np.log(self.dispersion)
        return y - trials * expit(logit), trials * expit(logit) * expit(-logit)

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        size = np.ones(y.shape) / self.dispersion
        return Exact(weights * y, trials=weights * (y + size), rivals=np.log(size))
