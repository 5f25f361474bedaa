"""How the noise's scale varies with the input."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskern.kernels.base import Tensor
from bayeskern.model.basis import MeanFunction
from bayeskern.support.rows import by_blocks


@dataclass(frozen=True)
class NoiseShape:
    """A factor whose logarithm is level + Σ rises · ramps, with that sum kept within bounds.

    A ramp runs from 0 to 1 along one column of X, or along a first fit's mean, and is flat beyond.
    The bounds keep ramps that no row had together from adding up to more than any row showed.
    """

    sources: np.ndarray  # each ramp's column; −1 for the mean
    lows: np.ndarray
    highs: np.ndarray
    rises: np.ndarray
    bounds: np.ndarray
    level: float = 0.0
    mean: MeanFunction | None = None

    def _at(self, X: Tensor, xp: Any = np) -> Tensor:
        values = X[:, self.sources]
        if self.mean is not None:
            values = xp.where(self.sources < 0, self.mean.at(X, xp).T, values)
        ramps = xp.clip((values - self.lows) / (self.highs - self.lows), 0.0, 1.0)
        return xp.exp(self.level + xp.clip(ramps @ self.rises, *self.bounds))

    def at(self, X: np.ndarray) -> np.ndarray:
        width = len(self.rises) + (0 if self.mean is None else self.mean.weights.size)
        return by_blocks(self._at, X, width, least=256)

    def symbolic(self, X: Tensor) -> Tensor:
        import pytensor.tensor as pt

        return self._at(X, pt)
