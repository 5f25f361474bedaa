"""The predictive distribution under any likelihood: its own, averaged over latent values."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax

from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.latent import Latent
from bayeskern.support.batching import by_blocks

if TYPE_CHECKING:
    from bayeskern.likelihoods.base import Likelihood

NORMAL_SCORES = np.linspace(-7.0, 7.0, 71)
NORMAL_SHARES = softmax(-(NORMAL_SCORES**2) / 2)
"""The trapezoidal rule for a standard normal variable."""

# More would add less than the chains' own Monte Carlo error.
_MOST_DRAWS = 512


def stratified_normals(count: int) -> np.ndarray:
    """Return evenly spaced quantiles of variance 1, in an order that is unrelated to a chain's."""
    scores = ndtri((np.random.default_rng(0).permutation(count) + 0.5) / count)
    return scores / (scores.std() or 1.0)


def log_density_of(distribution: Any, y: np.ndarray) -> np.ndarray:
    """Ask a SciPy distribution of either kind."""
    return (distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf)(y)


class Compound(Predictive):
    """A mixture over posterior draws or, for normal latent values, over quadrature nodes."""

    def __init__(
        self,
        likelihood: "Likelihood",
        latent: Latent,
        moments: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.latent, self.step, self.shares = latent, 1, NORMAL_SHARES
        if not latent.is_normal:
            self.step = -(-latent.n_draws // _MOST_DRAWS)
            count = len(range(0, latent.n_draws, self.step))
            self.shares = np.full(count, 1 / count)
        self.likelihood = likelihood.take(np.s_[:: self.step])
        self.mean, self.variance = moments or self._over_rows(self._moments)

    @cached_property
    def is_discrete(self) -> bool:  # type: ignore[override]
        return hasattr(self.likelihood.at_rows(np.s_[:1]).distribution(0.0), "logpmf")

    def _nodes(self, rows: np.ndarray) -> tuple["Likelihood", np.ndarray]:
        """Return the likelihood and the latent values of each component: S × K × rows."""
        latent, likelihood = self.latent, self.likelihood.at_rows(rows)
        added = np.broadcast_to(latent.added, latent.shape)[:, rows]
        if latent.is_normal:
            sd = np.sqrt(latent.variance[:, rows] + added)
            return likelihood, latent.mean[:, rows] + sd * NORMAL_SCORES[:, None, None]
        likelihood, left = likelihood.absorb(added)
        scores = stratified_normals(len(self.shares))[:, None, None]
        return likelihood, latent.draws(rows, self.step) + np.sqrt(left) * scores

    def _over_rows(self, ask: Callable[[Any, np.ndarray], np.ndarray]) -> np.ndarray:
        def block(rows: np.ndarray) -> np.ndarray:
            likelihood, values = self._nodes(rows)
            with np.errstate(all="ignore"):
                return ask(likelihood.distribution(values), rows)

        n_functions, n_rows = self.latent.shape
        return by_blocks(block, np.arange(n_rows), n_functions * len(self.shares), axis=-1)

    def _average(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(self.shares, values, axes=1)

    def _moments(self, parts: Any, rows: np.ndarray) -> np.ndarray:
        mean = self._average(means := parts.mean())
        return np.array([mean, self._average(parts.var() + (means - mean) ** 2)])

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._over_rows(lambda parts, rows: self._average(parts.cdf(y[:, rows])))

    def _tails(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below = y - self.is_discrete
        return self.cdf(y), self._over_rows(lambda parts, i: self._average(parts.sf(below[:, i])))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        shares = self.shares[:, None, None]
        return self._over_rows(
            lambda parts, rows: logsumexp(log_density_of(parts, y[:, rows]), axis=0, b=shares)
        )

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        ranks = np.searchsorted(np.cumsum(self.shares)[:-1], ndtr(scores))
        ranks = ranks.reshape(-1, *self.mean.shape)

        def block(rows: np.ndarray) -> np.ndarray:
            likelihood, values = self._nodes(rows)
            chosen = np.take_along_axis(np.argsort(values, axis=0), ranks[..., rows], axis=0)
            values = np.take_along_axis(values, chosen, axis=0)
            return likelihood.take(chosen).distribution(values).rvs(values.shape, random_state=rng)

        width = len(self.mean) * len(self.shares)
        return by_blocks(block, np.arange(ranks.shape[-1]), width, axis=-1).reshape(scores.shape)
