"""Bases prepared for the collapsed sampler: by their Gram matrix, or in their own span."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular, svd

from bayeskern.mcmc.sweeps.collapsed import System
from bayeskern.mcmc.sweeps.dense import dense_sweep
from bayeskern.mcmc.sweeps.sparse import sparse_sweep, submatrix, working_set
from bayeskern.runtime import compiled
from bayeskern.solvers.factor import Products, solve_lower
from bayeskern.solvers.quadratic import weighted_gram
from bayeskern.solvers.shrinkage import Shrinkage

_LARGEST_STORED_GRAM = 3_000
_PRIMAL_BASES_PER_RANK = 1.8  # where the two forms take equal work
_ROWS_PER_SWEEP, _MOST_SWEEPS = 400, 5  # a Gram matrix of so many rows costs as much as a sweep
# Directions weaker than this, per row, change nothing even at the largest variance allowed.
_LEAST_SPAN = 1e-14


class GaussianRows(NamedTuple):
    """Gaussian observations of a latent function, each with precision ``weights``/σ²."""

    weights: np.ndarray
    pull: np.ndarray  # weights × targets, K × N
    totals: np.ndarray  # Σ weights × targets²
    n_rows: float

    @classmethod
    def of(cls, targets: np.ndarray, weights: np.ndarray) -> "GaussianRows":
        pull = targets * weights
        return cls(weights, pull, np.sum(pull * targets, axis=1), float(weights.sum()))

    def tempered(self, power: float) -> "GaussianRows":
        """Return the rows whose likelihood is this one's to a power."""
        return GaussianRows(*(power * field for field in self))  # type: ignore[arg-type]

    def less(self, function: np.ndarray) -> "GaussianRows":
        """Return the observations of what is left once this function is taken away."""
        pull = self.pull - self.weights * function
        totals = self.totals - np.sum((self.pull + pull) * function, axis=1)
        return GaussianRows(self.weights, pull, totals, self.n_rows)


class OnDemand:
    """A matrix of columns that computes each at first need, for bases that soon change again."""

    def __init__(self, compute: Callable[[np.ndarray], np.ndarray], shape: tuple[int, int]) -> None:
        self.compute, self.shape = compute, shape
        self.values, self.is_known = np.empty(shape), np.zeros(shape[0], dtype=bool)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: Any) -> np.ndarray:
        wanted = np.arange(len(self))[chosen]
        if len(missing := wanted[~self.is_known[wanted]]):
            self.values[missing] = self.compute(missing)
            self.is_known[missing] = True
        return self.values[chosen]


type Columns = np.ndarray | OnDemand


def combination(weights: np.ndarray, columns: Columns) -> np.ndarray:
    """Return weights @ columns for rows of weights, without reading the unused columns."""
    (used,) = weights.any(axis=0).nonzero()
    kept = used if len(used) < len(columns) else slice(None)
    return weights[:, kept] @ columns[kept]


def primal_system(columns: np.ndarray, rows: GaussianRows, power: float = 1.0) -> System:
    """Return the system of all these bases, with the likelihood raised to a power."""
    gram, projections = weighted_gram(columns, rows.weights), rows.pull @ columns.T
    tempered = power * gram
    return System(False, tempered, power * projections, power * rows.totals, power * rows.n_rows)


@compiled
def _proportion(weights: np.ndarray, usual: np.ndarray) -> float:
    """Return the factor between two sets of row weights, or 0 if there is none."""
    factor = weights.sum() / usual.sum()
    for i in range(len(weights)):
        if not abs(weights[i] - factor * usual[i]) <= 1e-13 * weights[i]:
            return 0.0
    return factor


def _factor(rows: GaussianRows, usual: GaussianRows | None) -> float:
    if usual is None:
        return 0.0
    return 1.0 if rows is usual else _proportion(rows.weights, usual.weights)


class SparseSpace:
    """For priors with an atom. The Gram matrix of the ``usual`` rows is formed only once."""

    def __init__(self, columns: Columns, usual: GaussianRows | None = None) -> None:
        self.columns = columns
        is_stored = isinstance(columns, np.ndarray) and len(columns) <= _LARGEST_STORED_GRAM
        self.usual = usual if is_stored else None

    @cached_property
    def _stored(self) -> System:
        assert self.usual is not None
        return primal_system(self.columns[:], self.usual)

    def system(self, bases: np.ndarray, rows: GaussianRows, power: float = 1.0) -> System:
        factor = _factor(rows, self.usual)
        is_all = len(bases) == len(self.columns)
        chosen = slice(None) if is_all else bases
        if not factor:
            return primal_system(self.columns[chosen], rows, power)
        gram, projections = self._stored.matrix, self._stored.targets
        gram = gram if is_all else submatrix(gram, bases, bases)
        if rows is self.usual:
            projections = projections.take(bases, axis=1)
        else:
            projections = rows.pull @ self.columns[chosen].T
        gram = gram if factor * power == 1 else factor * power * gram
        return System(False, gram, power * projections, power * rows.totals, power * rows.n_rows)

    def sweep(self, rows: GaussianRows, power: float, *state: Any) -> np.ndarray:
        """Sweep a working set, often enough to repay a new Gram matrix; return the weights."""
        _, scales, *_, rng = state  # as `sparse_sweep` takes it
        working, is_stored = working_set(scales, rng), rows is self.usual and power == 1
        data = Products(*(self._stored if is_stored else self.system(working, rows, power))[1:])
        is_new = not _factor(rows, self.usual)
        n_more = min(len(rows.weights) // _ROWS_PER_SWEEP, _MOST_SWEEPS) * is_new
        for _ in range(1 + n_more):
            weights = sparse_sweep(data, working, *state)
        return weights


class DenseSpace:
    """For continuous priors: the bases' coordinates in their numerical range.

    ``is_brief`` bases will not last long enough to repay the search for that range.
    """

    def __init__(
        self, columns: np.ndarray, usual: GaussianRows | None = None, is_brief: bool = False
    ) -> None:
        self.columns, self.usual, self.is_brief = columns, usual, is_brief
        self._primal = SparseSpace(columns, usual)
        self._last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def under(self, usual: GaussianRows) -> Self:
        """Return the same bases with other usual rows."""
        result = type(self)(self.columns, usual, self.is_brief)
        if not self.is_brief:
            result._span = self._span
        return result

    @cached_property
    def _span(self) -> tuple[np.ndarray, np.ndarray]:
        left, values, right = svd(self.columns, full_matrices=False)
        rank = max(np.count_nonzero(values**2 > _LEAST_SPAN * self.columns.shape[1]), 1)
        return np.ascontiguousarray(left[:, :rank] * values[:rank]), right[:rank].copy()

    @cached_property
    def _stored(self) -> System:
        assert self.usual is not None
        return self._reduce(self.usual)

    def _metric(self, rows: GaussianRows) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor of the axes' weighted products, and the bases' coordinates in it."""
        last = self._last
        if last is not None and last[0] is rows.weights:
            return last[1:]
        if rows is self.usual:
            return self._usual_metric
        if factor := _factor(rows, self.usual):
            cholesky, coordinates = self._usual_metric
            return factor**0.5 * cholesky, factor**0.5 * coordinates
        last = self._last = rows.weights, *self._measure(rows.weights)
        return last[1:]

    def _measure(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.maximum(weights, 1e-12 * weights.max() + 1e-100)
        cholesky = np.linalg.cholesky(weighted_gram(self._span[1], weights))
        return cholesky, self._span[0] @ cholesky

    @cached_property
    def _usual_metric(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.usual is not None
        return self._measure(self.usual.weights)

    def whitened_axes(self, rows: GaussianRows) -> np.ndarray:
        """Return the r × N matrix that takes a system's coordinates to values at the rows."""
        return solve_triangular(self._metric(rows)[0], self._span[1], lower=True)

    def _reduce(self, rows: GaussianRows) -> System:
        cholesky, coordinates = self._metric(rows)
        targets = solve_lower(cholesky, rows.pull @ self._span[1].T)
        outside = np.maximum(rows.totals - np.sum(targets**2, axis=1), 0.0)
        return System(True, coordinates, targets, outside, rows.n_rows)

    def dual(self, rows: GaussianRows, power: float = 1.0) -> System:
        """Return the system in the bases' range."""
        system = self._stored if rows is self.usual else self._reduce(rows)
        if power == 1:
            return system
        _, matrix, targets, totals, n_rows = system
        root = power**0.5 * matrix
        return System(True, root, power**0.5 * targets, power * totals, power * n_rows)

    @cached_property
    def _is_primal(self) -> bool:
        rank = self.columns.shape[1] if self.is_brief else len(self._span[1])
        return len(self.columns) <= _PRIMAL_BASES_PER_RANK * rank

    def system(self, bases: np.ndarray | None, rows: GaussianRows, power: float = 1.0) -> System:
        """Return the system of all bases in the form that is cheaper to factorise."""
        if not self._is_primal:
            return self.dual(rows, power)
        if rows is self._primal.usual and power == 1:
            return self._primal._stored
        return self._primal.system(np.arange(len(self.columns)), rows, power)

    def both_forms(self, rows: GaussianRows) -> tuple[System, System]:
        """Return the dual system, and the one that is cheaper to factorise."""
        dual = self.dual(rows)
        return dual, self.system(None, rows) if self._is_primal else dual

    def sweep(self, rows: GaussianRows, power: float, *state: Any) -> np.ndarray:
        """Sweep every basis; return a draw of the weights."""
        return dense_sweep(self.system(None, rows, power), *state)


type Space = SparseSpace | DenseSpace


def space_for(
    prior: Shrinkage, columns: Columns, usual: GaussianRows | None, is_brief: bool
) -> Space:
    """Prepare bases, an intercept's first if the prior has one, for that prior's sweep."""
    if prior.exclusion:
        return SparseSpace(columns, usual)
    return DenseSpace(columns[:], usual, is_brief)
