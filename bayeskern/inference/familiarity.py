"""How unlike the training inputs a row is.

An RVM's own variance falls away from the data when its kernel is local (Rasmussen and
Quiñonero-Candela, 2005). So we measure the share of a Gaussian process's prior variance that a
few landmark rows leave unexplained, beyond the share that is usual among the training rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayeskern.inference.posterior import by_blocks
from bayeskern.kernels import RBF, Kernel
from bayeskern.kernels.leaf import column_spread
from bayeskern.solvers.gaussian_process import choose_landmarks

_MOST_LANDMARKS, _MOST_ROWS = 128, 4_000
_JITTER, _LEAST_JITTER = 1e-2, 1e-10
_REACH = 3.0
"""In standard deviations of every column: how far a kernel with no width of its own is trusted."""
_RANGES_BEYOND = (1.0, 2.0)
"""How far past a column's range, in lengths of it, a value starts to be strange, and is wholly."""
_HIGHEST_USUAL_SHARE = 0.4
_FINE_SHARE = 0.5  # the weights' own variance already holds part of it


@dataclass(frozen=True)
class _Cover:
    """A process with unit variance, observed at landmarks."""

    kernel: Kernel
    landmarks: np.ndarray
    whitener: np.ndarray
    usual: float

    @classmethod
    def of(cls, X: np.ndarray, kernel: Kernel, jitter: float) -> Self:
        rows, whitener, unexplained = choose_landmarks(
            lambda rows: kernel.matrix(X[rows], X), np.ones(len(X)), _MOST_LANDMARKS, jitter
        )
        usual = float(np.quantile(unexplained, 0.95)) if len(X) > 1 else jitter
        return cls(kernel, X[rows], whitener, min(usual, 0.99))

    def excess(self, X: np.ndarray) -> np.ndarray:
        def unexplained(rows: np.ndarray) -> np.ndarray:
            explained = self.kernel.matrix(rows, self.landmarks) @ self.whitener
            return 1 - np.sum(explained**2, axis=1)

        excess = (by_blocks(unexplained, X, len(self.landmarks)) - self.usual) / (1 - self.usual)
        return np.clip(excess, 0.0, 1.0)


@dataclass(frozen=True)
class _Ranges:
    """The training range of some columns. Among many, distance barely notes one that is far out."""

    columns: np.ndarray
    middles: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, columns: np.ndarray) -> Self:
        lowest, lengths = X.min(axis=0), np.ptp(X, axis=0)
        columns = columns[lengths[columns] > 0]
        return cls(columns, (lowest + lengths / 2)[columns], lengths[columns])

    def excess(self, X: np.ndarray) -> np.ndarray:
        def farthest(rows: np.ndarray) -> np.ndarray:
            offsets = np.abs(rows[:, self.columns] - self.middles) / self.lengths
            return offsets.max(axis=1, initial=0.0) - 0.5

        return np.interp(by_blocks(farthest, X, len(self.columns)), _RANGES_BEYOND, [0.0, 1.0])


@dataclass(frozen=True)
class Familiarity:
    """A coarse view of distance and, for wide kernels with large weights, a fine one.

    Such weights cancel on the data and nowhere else, so a small step outside can matter.
    """

    ranges: _Ranges
    coarse: _Cover
    fine: _Cover | None = None
    amplitude: float = 0.0

    @classmethod
    def of(
        cls, X: np.ndarray, used: np.ndarray, fitted: Kernel | None, energy: float, noise: float
    ) -> Self:
        """Summarise distinct training rows, in the geometry of a ``fitted`` stationary kernel.

        ``used`` lists the columns that the fit reads. ``energy`` is the fitted function's squared
        norm in the kernel's space for each basis, and ``noise`` its noise variance, both relative
        to the variance of y.
        """
        ranges = _Ranges.of(X, used)
        kernel: Kernel = RBF(_REACH * np.sqrt(X.shape[1]) * column_spread(X))
        if len(X) > _MOST_ROWS:
            extremes = np.concatenate([X.argmin(axis=0), X.argmax(axis=0)])
            X = X[np.union1d(np.linspace(0, len(X) - 1, _MOST_ROWS).astype(int), extremes)]
        fine, amplitude = None, 0.0
        if fitted is not None and fitted.is_mercer:
            height = float(fitted.diag(X[:1])[0])
            fitted, amplitude = fitted * (1 / height), _FINE_SHARE * energy * height
            kernel = kernel * fitted
            if amplitude > 1:
                fine = _Cover.of(
                    X, fitted, float(np.clip(noise / amplitude, _LEAST_JITTER, _JITTER))
                )
        for _ in range(8):
            coarse = _Cover.of(X, kernel, _JITTER)
            if coarse.usual <= _HIGHEST_USUAL_SHARE:
                break
            kernel = kernel.widened(2.0)  # so narrow that even training rows are strangers
        return cls(ranges, coarse, fine, amplitude)

    def unfamiliarity(self, X: np.ndarray) -> np.ndarray:
        """Return 0 for rows like the training rows, rising to 1 far from all of them."""
        share = np.maximum(self.coarse.excess(X), self.ranges.excess(X)) ** 2
        if self.fine is None:
            return share
        return np.maximum(share, np.minimum(self.amplitude * self.fine.excess(X), 1.0))
