"""Bases prepared for the collapsed sampler: by their Gram matrix, or in their own span."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular, svd

from bayeskern.solvers.collapsed import System, solve_lower
from bayeskern.solvers.dense_sweep import dense_sweep, sweep_locals
from bayeskern.solvers.factor import Products
from bayeskern.solvers.quadratic import weighted_gram
from bayeskern.solvers.shrinkage import Scales, Shrinkage
from bayeskern.solvers.sparse_sweep import reversible_moves, sparse_sweep, submatrix

_LARGEST_STORED_GRAM = 3_000
_LEAST_WORKING_SET = 96
# Directions weaker than this, per row, change nothing even at the largest variance allowed.
_LEAST_SPAN = 1e-14


class Rows(NamedTuple):
    """Gaussian observations of a latent function, each with precision ``weights``/σ²."""

    weights: np.ndarray
    pull: np.ndarray  # weights × targets, K × N
    totals: np.ndarray  # Σ weights × targets²
    n_rows: float

    @classmethod
    def of(cls, targets: np.ndarray, weights: np.ndarray) -> "Rows":
        pull = targets * weights
        return cls(weights, pull, np.sum(pull * targets, axis=1), float(weights.sum()))

    def tempered(self, power: float) -> "Rows":
        """Return the rows whose likelihood is this one's to a power."""
        return Rows(*(power * field for field in self))  # type: ignore[arg-type]

    def less(self, function: np.ndarray) -> "Rows":
        """Return the observations of what is left once this function is taken away."""
        pull = self.pull - self.weights * function
        totals = self.totals - np.sum((self.pull + pull) * function, axis=1)
        return Rows(self.weights, pull, totals, self.n_rows)


def primal_system(columns: np.ndarray, rows: Rows, power: float = 1.0) -> System:
    """Return the system of all these bases, with the likelihood raised to a power."""
    gram, projections = weighted_gram(columns, rows.weights), rows.pull @ columns.T
    return System(
        False, power * gram, power * projections, power * rows.totals, power * rows.n_rows
    )


class SparseSpace:
    """For priors with an atom. ``usual`` rows, which recur in every sweep, are multiplied once."""

    def __init__(self, columns: np.ndarray, usual: Rows | None = None) -> None:
        self.columns = columns
        self.usual = usual if len(columns) <= _LARGEST_STORED_GRAM else None

    @cached_property
    def _stored(self) -> System:
        assert self.usual is not None
        return primal_system(self.columns, self.usual)

    def system(self, bases: np.ndarray, rows: Rows, power: float = 1.0) -> System:
        if rows is not self.usual:
            return primal_system(self.columns[bases], rows, power)
        _, gram, projections, totals, n_rows = self._stored
        if len(bases) < len(gram):
            gram, projections = submatrix(gram, bases, bases), projections.take(bases, axis=1)
        if power == 1:
            return System(False, gram, projections, totals, n_rows)
        return System(False, power * gram, power * projections, power * totals, power * n_rows)

    def _working_set(self, scales: Scales, rng: np.random.Generator) -> np.ndarray:
        """The active bases and a random choice of others."""
        n_bases, n_active = len(self.columns), np.count_nonzero(scales.included)
        # The size must not follow the state, so it only grows, and soon settles.
        if scales.working_size[0] < max(3 * n_active, _LEAST_WORKING_SET):
            scales.working_size[0] = max(4 * n_active, _LEAST_WORKING_SET)
        size = scales.working_size[0]
        if size >= n_bases:
            return np.arange(n_bases)
        return np.sort(np.argpartition(rng.random(n_bases) - scales.included, size)[:size])

    def sweep(
        self,
        rows: Rows,
        power: float,
        prior: Shrinkage,
        scales: Scales,
        learn_noise: bool,
        adaptation: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Sweep a working set; return a draw of the weights."""
        working = self._working_set(scales, rng)
        data = Products(*self.system(working, rows, power)[1:])
        return sparse_sweep(data, working, prior, scales, learn_noise, adaptation, rng)

    def propose(
        self, rows: Rows, prior: Shrinkage, scales: Scales, effort: float, rng: np.random.Generator
    ) -> None:
        """Move some local scales in place, reversibly under the posterior given these rows."""
        working = self._working_set(scales, rng)
        data = Products(*self.system(working, rows)[1:])
        reversible_moves(data, working, prior, scales, effort, rng)


class DenseSpace:
    """For continuous priors: the bases' coordinates in their numerical range."""

    def __init__(self, columns: np.ndarray, usual: Rows | None = None) -> None:
        self.columns, self.usual = columns, usual
        self._last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @cached_property
    def _span(self) -> tuple[np.ndarray, np.ndarray]:
        left, values, right = svd(self.columns, full_matrices=False)
        rank = max(np.count_nonzero(values**2 > _LEAST_SPAN * self.columns.shape[1]), 1)
        return left[:, :rank] * values[:rank], np.ascontiguousarray(right[:rank])

    @cached_property
    def _stored(self) -> System:
        assert self.usual is not None
        return self._reduce(self.usual)

    def _metric(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor of the axes' weighted products, and the bases' coordinates in it."""
        last = self._last
        if last is None or last[0] is not rows.weights:
            weights = np.maximum(rows.weights, 1e-12 * rows.weights.max() + 1e-100)
            cholesky = np.linalg.cholesky(weighted_gram(self._span[1], weights))
            last = self._last = rows.weights, cholesky, self._span[0] @ cholesky
        return last[1:]

    def whitened_axes(self, rows: Rows) -> np.ndarray:
        """Return the r × N matrix that takes a system's coordinates to values at the rows."""
        return solve_triangular(self._metric(rows)[0], self._span[1], lower=True)

    def _reduce(self, rows: Rows) -> System:
        cholesky, coordinates = self._metric(rows)
        targets = solve_lower(cholesky, rows.pull @ self._span[1].T)
        outside = np.maximum(rows.totals - np.sum(targets**2, axis=1), 0.0)
        return System(True, coordinates, targets, outside, rows.n_rows)

    def system(self, bases: np.ndarray | None, rows: Rows, power: float = 1.0) -> System:
        system = self._stored if rows is self.usual else self._reduce(rows)
        if power == 1:
            return system
        _, matrix, targets, totals, n_rows = system
        return System(
            True, power**0.5 * matrix, power**0.5 * targets, power * totals, power * n_rows
        )

    def sweep(
        self,
        rows: Rows,
        power: float,
        prior: Shrinkage,
        scales: Scales,
        learn_noise: bool,
        adaptation: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Sweep every basis; return a draw of the weights."""
        return dense_sweep(
            self.system(None, rows, power), prior, scales, learn_noise, adaptation, rng
        )

    def propose(
        self, rows: Rows, prior: Shrinkage, scales: Scales, effort: float, rng: np.random.Generator
    ) -> None:
        """As `SparseSpace.propose`. A sweep in a random order is reversible."""
        first, system = int(prior.intercept_precision > 0), self.system(None, rows)
        order = np.concatenate(
            [np.arange(first), first + rng.permutation(len(scales.local) - first)]
        )
        shuffled = scales._replace(local=scales.local[order])
        count = first + int(np.ceil(effort * (len(order) - first)))
        sweep_locals(system._replace(matrix=system.matrix[order]), prior, shuffled, count, rng)
        scales.local[order] = shuffled.local


type Space = SparseSpace | DenseSpace


def space_for(prior: Shrinkage, columns: np.ndarray, usual: Rows | None = None) -> Space:
    """Prepare bases, an intercept's first if the prior has one, for that prior's sweep."""
    return (SparseSpace if prior.exclusion else DenseSpace)(columns, usual)
