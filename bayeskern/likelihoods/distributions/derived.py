"""Distributions made from others: by averaging over latent values, by a floor, or from draws."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax

from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.predictive import Predictive, normal_log_density
from bayeskern.support.rows import by_blocks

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


class Floored(Predictive):
    """max(y, 0). Its density above 0 is the same, and the rest of its mass lies at 0.

    The moments take y as a mixture of normals, of variances ``shared + noise · multiples``.
    """

    def __init__(
        self,
        whole: Predictive,
        shared: np.ndarray,
        noise: np.ndarray,
        multiples: np.ndarray,
        shares: np.ndarray,
    ) -> None:
        def moments(rows: np.ndarray) -> np.ndarray:
            """Those of the part below 0 where the mean is above, and otherwise of that above."""
            sd = np.sqrt(rows[:, 1:2] + rows[:, 2:] * multiples) + 1e-150
            z = np.minimum(np.abs(rows[:, :1]) / sd, 40.0)
            tail, density = ndtr(-z), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
            first, second = density - z * tail, (1 + z**2) * tail - z * density
            return np.array([sd * first, sd**2 * second]) @ shares

        mean = whole.mean
        parts = np.broadcast_arrays(mean, shared, noise)
        rows = np.column_stack([values.ravel() for values in parts])
        first, second = by_blocks(moments, rows, len(shares), -1).reshape(2, *mean.shape)
        self.whole, self.mean = whole, np.maximum(mean, 0) + first
        variance = np.where(mean > 0, whole.variance - second - 2 * mean * first, second)
        self.variance = np.maximum(variance - first**2, 1e-12 * whole.variance)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.whole.cdf(y) * (y >= 0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """At 0, the mass there. A negative value keeps its score, since the floor is a guess."""
        at_floor = np.log(np.maximum(self.whole.cdf(0 * y), 1e-300))
        return np.where(y == 0, at_floor, self.whole.log_density(y))

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        return np.where((y == 0) & (self.whole.mean < 0), 0.0, self.whole.log_tail(y))

    def quantile(self, level: float) -> np.ndarray:
        return np.maximum(self.whole.quantile(level), 0.0)

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.maximum(self.whole.draw(scores, rng), 0.0)


def paired_normals(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return draws in opposite pairs, which spares a mean most of its Monte Carlo error."""
    half = rng.standard_normal((count + 1) // 2)
    return np.concatenate([half, -half])[:count]


class Empirical(Predictive):
    """Draws on the first axis give the moments, the cdf and the quantiles.

    The density is a Gaussian kernel estimate with Silverman's bandwidth. One more draw is spread
    as a Cauchy distribution, so that a value beyond all the others keeps a finite score.
    """

    def __init__(self, draws: np.ndarray) -> None:
        self.draws = np.sort(draws, axis=0).astype(np.float64)
        self.mean, self.variance = self.draws.mean(axis=0), self.draws.var(axis=0)
        self.is_discrete = bool(np.all(self.draws == np.round(self.draws)))

    def cdf(self, y: Any) -> np.ndarray:
        return np.mean(self.draws <= y, axis=0)

    def _tails(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Monte Carlo p-values, in which y counts as a draw."""
        below, above = np.sum(self.draws <= y, axis=0), np.sum(self.draws >= y, axis=0)
        return (below + 1) / (len(self.draws) + 1), (above + 1) / (len(self.draws) + 1)

    def quantile(self, level: float) -> np.ndarray:
        if self.is_discrete:
            return np.quantile(self.draws, level, axis=0, method="inverted_cdf")
        return np.quantile(self.draws, level, axis=0)

    def log_density(self, y: Any) -> np.ndarray:
        count, (lower, median, upper) = len(self.draws), map(self.quantile, (0.25, 0.5, 0.75))
        scale = np.where(upper > lower, np.minimum(self.std, (upper - lower) / 1.349), self.std)
        scale = np.maximum(scale, 0.5 if self.is_discrete else np.spacing(np.abs(median)) + 1e-300)
        bandwidth, gaps = 0.9 * scale * count**-0.2, np.abs(y - self.draws)
        with np.errstate(over="ignore", divide="ignore"):
            if self.is_discrete:  # rounding to a count does some of the smoothing already
                bandwidth = np.sqrt(np.maximum(bandwidth**2 - 1 / 12, 1e-6))
                near = ndtr((0.5 - gaps) / bandwidth) - ndtr((-0.5 - gaps) / bandwidth)
                far = np.arctan(scale / (scale**2 + (y - median) ** 2 - 0.25)) / np.pi
                is_count = np.round(y) == y
                return np.log(is_count * (near.sum(axis=0) + far) / (count + 1))
            near = np.exp(normal_log_density(gaps, 0 * gaps, bandwidth))
            far = 1 / (np.pi * scale * (1 + ((y - median) / scale) ** 2))
            return np.log((near.sum(axis=0) + far) / (count + 1))

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        ranks = np.minimum(ndtr(scores) * len(self.draws), len(self.draws) - 1).astype(int)
        chosen = np.take_along_axis(self.draws, ranks.reshape(-1, *self.mean.shape), axis=0)
        return chosen.reshape(scores.shape)
