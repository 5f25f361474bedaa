"""What a fit does away from the training rows, which held-out rows cannot show.

Bases that are too wide need huge weights of both signs. Those cancel on the rows, where they may
score well, and nowhere else: the mean swings out in a gap, or turns back beyond the data.
"""

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.kernels.leaf import column_spread
from bayeskern.model.data import TrainingData
from bayeskern.tuning.kernel_learning import MOST_ROWS

_N_PROBES = 256
_GAP_CORRELATION = 0.9  # with the nearest row. Any closer, and held-out rows can judge
_RANGE_SLACK = 0.025  # of the range, since the rows seldom hit a curve's very top


class Probes:
    """Inputs on the lines through pairs of rows. The data's y must be on the scale of f."""

    def __init__(self, data: TrainingData) -> None:
        self.data, some = data, data.take(data.sample(MOST_ROWS))
        first, second = some.X[np.random.default_rng(0).integers(len(some.X), size=(2, _N_PROBES))]
        steps = np.linspace(0, 1, _N_PROBES)[:, None] * (second - first)
        self.between, self.beyond = first + steps, second + steps
        origin, spread = some.X.mean(axis=0), column_spread(some.X)
        centred = some.y.T - some.y.mean(axis=1)
        slopes = np.linalg.lstsq((some.X - origin) / spread, centred, rcond=1e-6)[0].T / spread
        self.trend = slopes @ (self.beyond - origin).T
        self.residuals = data.y - slopes @ (data.X - origin).T

    def straying(self, means: np.ndarray) -> float:
        """Return how far the means at ``beyond`` leave the rows' band about their linear trend.

        It grows slowly, since a true curve may leave it too. Among many columns it counts for
        less, since a probe is then off the data in more ways than new rows will be.
        """
        excess = _excess(means - self.trend, self.residuals)
        return float(np.log1p(excess**2)) / self.data.X.shape[1]

    def in_gaps(self, kernel: Kernel) -> np.ndarray:
        """Return the probes that lie between rows and near none."""
        local, X = kernel.stationary_part, self.data.X
        if local is None or not local.is_mercer:
            return self.between[:0]
        nearest = local.matrix(self.between, X).max(axis=1)
        return self.between[nearest < _GAP_CORRELATION * local.diag(X[:1])]

    def are_in_range(self, means: np.ndarray) -> bool:
        return _excess(means, self.data.y) <= _RANGE_SLACK


def _excess(values: np.ndarray, seen: np.ndarray) -> float:
    """Return the most that any value lies outside the range seen of its output, in such ranges."""
    low, high = seen.min(axis=1), seen.max(axis=1)
    outside = np.maximum(values.max(axis=1) - high, low - values.min(axis=1))
    return float(np.max(outside / np.where(high > low, high - low, np.inf), initial=0.0))
