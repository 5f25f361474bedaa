"""The distribution of a quantity that cannot be negative, from one that could."""

import numpy as np
from scipy.special import ndtr

from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.support.batching import by_blocks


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
        rows = np.column_stack(
            [values.ravel() for values in np.broadcast_arrays(mean, shared, noise)]
        )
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
