"""How unlike the training inputs a row is. Formulas are written against ``xp``, as kernels are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayeskern.encoding.gaps import principal_precisions
from bayeskern.kernels import RBF, Kernel
from bayeskern.kernels.base import Tensor
from bayeskern.kernels.leaf import column_spread
from bayeskern.solvers.gaussian_process import choose_landmarks
from bayeskern.support.rows import by_blocks, evenly_spaced

# These bound the cost, which then does not grow with the training set.
_MOST_LANDMARKS, _MOST_ROWS, _MOST_AXES = 128, 4_000, 64
_NUGGET = 1e-2
"""For judging distance alone: small enough that a landmark covers its neighbourhood."""
_REACH = 3.0
"""In standard deviations of every column: how far a kernel with no width of its own is trusted."""
_HIGHEST_USUAL_SHARE = 0.4
"""A kernel that leaves more than this unexplained at typical rows is too narrow to judge by."""
_STRANGE = 3.0, 5.0
"""Multiples of the farthest training row's distance at which a row starts to be strange, and is."""
_NEAR_COPY = 0.99  # a correlation
_ROWS_PER_AXIS = 4  # with fewer, an axis's variance is underrated and new rows look far
_LEAST_VARIANCE = 1e-8  # of an axis of standardised columns: above single precision's rounding


def _matrix(kernel: Kernel, X: Tensor, Y: np.ndarray, xp: Any) -> Tensor:
    return kernel.matrix(X, Y) if xp is np else kernel.symbolic(X, Y)


def _spread_over(X: np.ndarray) -> np.ndarray:
    """Return rows from all over X, with each column's extremes."""
    if len(X) <= _MOST_ROWS:
        return X
    extremes = np.concatenate([X.argmin(axis=0), X.argmax(axis=0)])
    return X[np.union1d(evenly_spaced(len(X), _MOST_ROWS), extremes)]


@dataclass(frozen=True)
class Cover:
    """A Gaussian process of unit variance, observed at landmarks among the training rows."""

    kernel: Kernel
    landmarks: np.ndarray
    whitener: np.ndarray
    usual: float  # the share of its variance that is left at rows like the training rows

    @classmethod
    def of(cls, X: np.ndarray, kernel: Kernel, nugget: float) -> Self:
        X = _spread_over(X)
        rows, whitener, unexplained = choose_landmarks(
            lambda rows: kernel.matrix(X[rows], X), np.ones(len(X)), _MOST_LANDMARKS, nugget
        )
        usual = float(np.quantile(unexplained, 0.95)) if len(X) > 1 else nugget
        return cls(kernel, X[rows], whitener, min(usual, 0.99))

    def unexplained(self, X: Tensor, xp: Any = np) -> Tensor:
        explained = _matrix(self.kernel, X, self.landmarks, xp) @ self.whitener
        return 1 - xp.sum(explained**2, axis=1)

    def excess(self, X: Tensor, xp: Any = np) -> Tensor:
        """Return the share of the variance that is unexplained, beyond the usual one."""
        return xp.clip((self.unexplained(X, xp) - self.usual) / (1 - self.usual), 0.0, 1.0)


@dataclass(frozen=True)
class Extent:
    """How far the training rows reach, along each of some columns and as a whole.

    Among many columns, distance barely notes one that is far out. And where columns move together,
    as a spectrum's do, a row can leave the data without leaving any column's range.
    """

    columns: np.ndarray
    middles: np.ndarray
    half_ranges: np.ndarray
    centre: np.ndarray  # of the columns once scaled by those
    axes: np.ndarray  # columns × principal axes
    precisions: np.ndarray  # along each axis and then across them all; the farthest row is at 1

    @classmethod
    def of(cls, X: np.ndarray, columns: np.ndarray) -> Self:
        lowest, halves = X.min(axis=0), np.ptp(X, axis=0) / 2
        columns = columns[halves[columns] > 0]
        middles, halves = (lowest + halves)[columns], halves[columns]
        sample = _spread_over(X)[:: max(len(columns) // _MOST_AXES, 1) if len(X) > 1_000 else 1]
        sample = (sample[:, columns] - middles) / halves
        centre, count = sample.mean(axis=0), min(len(sample) // _ROWS_PER_AXIS, _MOST_AXES)
        axes, precisions = principal_precisions(sample - centre, count, _LEAST_VARIANCE)
        result = cls(columns, middles, halves, centre, axes, precisions)
        farthest = by_blocks(lambda rows: result._distances(rows, np)[1], X, len(columns)).max()
        return replace(result, precisions=precisions / (farthest**2 or 1.0))

    def _distances(self, X: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
        """Return the largest distance along a column, and Mahalanobis's."""
        if not len(self.columns):
            return xp.zeros(X.shape[0]), xp.zeros(X.shape[0])
        scaled = (X[:, self.columns] - self.middles) / self.half_ranges
        along = (scaled - self.centre) @ self.axes
        across = xp.sum((scaled - self.centre - along @ self.axes.T) ** 2, axis=1)
        squares = along**2 @ self.precisions[:-1] + across * self.precisions[-1]
        return xp.max(abs(scaled), axis=1), xp.sqrt(squares)

    def excess(self, X: Tensor, xp: Any = np) -> Tensor:
        """Return 0 within reach of the training rows, rising to 1."""
        start, end = _STRANGE
        return xp.clip((xp.maximum(*self._distances(X, xp)) - start) / (end - start), 0.0, 1.0) ** 2


def with_near_copies(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Add the columns that nearly repeat one of these: they show noise in it that is new."""
    rows = _spread_over(X)
    rows = rows - rows.mean(axis=0)
    rows /= np.linalg.norm(rows, axis=0) + 1e-300
    closest = by_blocks(
        lambda block: np.abs(block @ rows[:, columns]).max(axis=1, initial=0), rows.T, len(columns)
    )
    return np.union1d(columns, np.flatnonzero(closest > _NEAR_COPY))


def as_correlation(kernel: Kernel | None, X: np.ndarray) -> Kernel | None:
    """Return a stationary kernel as a correlation, or None if it defines no process."""
    if kernel is None or not kernel.is_mercer:
        return None
    return kernel * (1 / float(kernel.diag(X[:1])[0]))


def cover_by_distance(X: np.ndarray, local: Kernel | None) -> Cover:
    """Return the cover by which rows are judged familiar, in the geometry of a local kernel."""
    kernel: Kernel = RBF(_REACH * np.sqrt(X.shape[1]) * column_spread(X))
    if (local := as_correlation(local, X)) is not None:
        kernel = kernel * local
    for _ in range(8):
        cover = Cover.of(X, kernel, _NUGGET)
        if cover.usual <= _HIGHEST_USUAL_SHARE:
            break
        kernel = kernel.widened(2.0)
    return cover
