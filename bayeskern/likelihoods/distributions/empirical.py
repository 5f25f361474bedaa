"""A distribution that is known only by draws from it."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from bayeskern.likelihoods.distributions.predictive import Predictive, normal_log_density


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
