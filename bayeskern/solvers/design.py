"""The candidate basis functions on the training rows, stored whole or computed on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeskern.runtime import compiled

# A basis that varies by less than this fraction of its size holds mostly rounding error.
_LEAST_VARIATION = 1e-6


class Standardized(NamedTuple):
    """Bases with mean 0 (beside an intercept) and mean square 1, and what was taken out."""

    columns: np.ndarray
    means: np.ndarray
    scales: np.ndarray  # infinite for a basis that does not vary, which becomes all zeros


@dataclass(frozen=True)
class Design:
    """P candidate bases on N rows."""

    compute: Callable[[np.ndarray], np.ndarray]  # a new array of the bases at some indices
    home_rows: np.ndarray  # the row that each basis is centred on, or -1
    stored: np.ndarray | None = None  # all P × N values, if they are at hand
    may_store: bool = field(default=False, kw_only=True)  # whether they fit the budget
    center: bool = field(default=False, kw_only=True)  # whether each loses its mean
    rescale: bool = field(default=True, kw_only=True)  # whether each is given mean square 1
    # P × N values but for a constant in each basis. They serve for ranking, and spare a copy.
    unshifted: np.ndarray | None = field(default=None, kw_only=True)
    # The number in each basis's group. Its mean square is the inverse, so that a group is as one.
    group_sizes: np.ndarray | None = field(default=None, kw_only=True)

    @cached_property
    def whole(self) -> np.ndarray | None:
        """All P × N values, computed at first need, or None if they would not fit."""
        if self.stored is None and self.may_store:
            return self.compute(np.arange(len(self.home_rows)))
        return self.stored

    @classmethod
    def of(cls, matrix: np.ndarray, home_rows: np.ndarray | None = None, **form: Any) -> "Design":
        """Wrap a matrix with one basis per row."""
        matrix = np.ascontiguousarray(matrix, dtype=np.float64)
        home_rows = np.full(len(matrix), -1) if home_rows is None else home_rows
        return cls(matrix.__getitem__, home_rows, matrix, **form)

    def allowed(self, weights: np.ndarray) -> np.ndarray:
        """Return the bases that are not centred on a held-out row."""
        return np.flatnonzero((self.home_rows < 0) | (weights[self.home_rows] > 0))

    def standardized(self, indices: np.ndarray, weights: np.ndarray) -> Standardized:
        whole = vars(self).get("whole", self.stored)
        columns = np.ascontiguousarray(self.compute(indices)) if whole is None else whole[indices]
        means, scales = standardize(columns, weights / weights.sum(), self.center)
        if np.isnan(scales).any():
            raise ValueError(
                "The kernel's values on X are not finite, or their squares overflow. Check its "
                "parameters against the size of X."
            )
        if not self.rescale:
            is_usable = np.isfinite(scales)
            columns *= np.where(is_usable, scales, 0.0)[:, None]
            scales[is_usable] = 1.0
        if self.group_sizes is not None:
            columns /= (roots := np.sqrt(self.group_sizes[indices]))[:, None]
            scales *= roots
        return Standardized(columns, means, scales)


@compiled
def column_moments(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's weighted mean and variance, in one pass and without a copy of X."""
    origin, total = X[np.argmax(weights)], weights.sum()
    sums, squares = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for i in range(len(X)):
        row, share = X[i], weights[i] / total
        for j in range(len(row)):
            sums[j] += share * (row[j] - origin[j])
            squares[j] += share * (row[j] - origin[j]) ** 2
    return origin + sums, np.maximum(squares - sums**2, 0.0)


@compiled
def standardize(
    columns: np.ndarray, shares: np.ndarray, center: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Standardise each basis in place, under row weights that sum to 1."""
    means, scales = np.zeros(len(columns)), np.empty(len(columns))
    for j in range(len(columns)):
        column, mean, variance = columns[j], 0.0, 0.0
        if center:
            for i in range(len(column)):
                mean += shares[i] * column[i]
        for i in range(len(column)):
            variance += shares[i] * (column[i] - mean) ** 2
        scale = np.sqrt(variance) if np.isfinite(variance) else np.nan
        if scale <= _LEAST_VARIATION * abs(mean):
            scale = np.inf
        for i in range(len(column)):
            column[i] = (column[i] - mean) / scale
        means[j], scales[j] = mean, scale
    return means, scales
