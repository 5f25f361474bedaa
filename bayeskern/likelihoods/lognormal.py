"""Positive values whose errors are in proportion to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.counts import far_log_variance, plain_moments
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.gaussian import Gaussian
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats
from bayeskern.support.rows import by_blocks

_MOST_LOG = 300.0  # so that a square is finite


def _exp(logs: Any) -> np.ndarray:
    return np.exp(np.minimum(logs, _MOST_LOG))


def _log(y: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(y, 0.0))


@documented()
@dataclass(frozen=True, repr=False)
class LogNormal(Gaussian):
    """log y = f + N(0, sigma²), for positive quantities.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 3))
    >>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
    >>> model = bk.ARDRegressor(likelihood=bk.likelihoods.LogNormal()).fit(X, np.exp(y))
    >>> model.coef_.round(1)
    array([1.9, 0. , 0.2])
    """

    name = "lognormal"
    is_additive, has_log_link = False, True
    takes = Gaussian.takes - {"y_std"}

    @property
    def _of_logs(self) -> Gaussian:
        return Gaussian(self.sigma, conditions=self.conditions, noise_tilts=self.noise_tilts)

    def link(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def admits(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def transformed(self, y: np.ndarray) -> tuple[Likelihood, np.ndarray, np.ndarray]:
        is_exact = True if self.conditions.censored is None else self.conditions.censored == 0
        return self._of_logs, np.log(y), -np.log(y) * is_exact

    def distribution(self, f: Any) -> Any:
        return stats.lognorm(self.sd, scale=_exp(f))

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.LogNormal(name, f, self.sd, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return super().log_density(np.log(y), f) - np.log(y)

    def log_beyond(self, y: np.ndarray, f: np.ndarray, sides: np.ndarray) -> np.ndarray:
        return super().log_beyond(np.log(y), f, sides)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().derivatives(np.log(y), f)

    def moments(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return plain_moments(y, weights)

    def far_variance(self, f: Tensor, mean: Any, variance: Any, xp: Any = np) -> Tensor:
        return far_log_variance(f - np.log(mean), 1.0, variance / mean**2, xp)

    def mean(self, latent: Latent) -> np.ndarray:
        return self.predictive(latent).mean

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        return _exp(f + self.sd**2 / 2)

    def noise(self, latent: Latent) -> np.ndarray:
        variance = super().noise(latent)
        return _exp(latent.mean + variance / 2) ** 2 * np.expm1(variance)

    def predictive(self, latent: Latent) -> Predictive:
        logs = self._of_logs.predictive(latent)
        if latent.is_normal:
            mean = _exp(logs.mean + logs.variance / 2)
            with np.errstate(over="ignore"):
                return _Exponential(logs, mean, mean**2 * np.expm1(logs.variance))
        added = np.broadcast_to(latent.added, latent.shape)

        def moments(rows: np.ndarray) -> np.ndarray:
            variance = self.at_rows(rows).sd ** 2 + added[:, rows]
            means = _exp(latent.draws(rows) + variance / 2)
            within = np.mean(means**2 * np.expm1(variance), axis=0)
            return np.array([means.mean(axis=0), within + means.var(axis=0)])

        mean_and_variance = by_blocks(moments, np.arange(added.shape[1]), latent.n_draws, -1)
        return _Exponential(logs, *mean_and_variance)


@dataclass
class _Exponential(Predictive):
    """The distribution of exp of a variable."""

    logs: Predictive
    mean: np.ndarray
    variance: np.ndarray

    @cached_property
    def _median(self) -> np.ndarray:
        return _exp(self.logs.mean)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.logs.cdf(_log(y))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        logs = np.log(np.where(y > 0, y, self._median))
        return np.where(y > 0, self.logs.log_density(logs) - logs, -np.inf)

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        return self.logs.log_tail(_log(y))

    def quantile(self, level: float) -> np.ndarray:
        return _exp(self.logs.quantile(level))

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _exp(self.logs.draw(scores, rng))
