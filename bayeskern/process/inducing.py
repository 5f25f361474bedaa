"""The process on many rows, through inducing rows (Snelson and Ghahramani, 2007).

What those leave of the function is taken to be independent from one block of rows to the next.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cholesky
from scipy.spatial import KDTree

from bayeskern.kernels import Kernel
from bayeskern.model.data import TrainingData
from bayeskern.model.whitened import JITTER, WhitenedBasis, spanning_rows
from bayeskern.process.effort import GUESSING_ROWS
from bayeskern.support.rows import fixed_sample

_ROUNDING = 1e-12
_SLACK = 1.0  # a neighbour may be twice as far as the true one, which is rare and spares most work


def sampled_basis(kernel: Kernel, data: TrainingData, count: int) -> WhitenedBasis:
    """Return the process's bases on so many inputs at most."""
    rows = data.centre_rows
    rows = rows[fixed_sample(len(rows), count)]
    rows = rows[spanning_rows(kernel, data.X[rows])]
    return WhitenedBasis(kernel, data.X[rows], data.rows[rows])


def left_by(basis: WhitenedBasis, X: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the covariance that the bases leave among some rows, given their values there."""
    K = basis.kernel.matrix(X, X) / basis.size
    K.flat[:: len(K) + 1] *= 1 + JITTER
    return K - values @ values.T


class Moments(NamedTuple):
    """Of a constant, the bases and the targets, under the covariance that the bases leave."""

    products: np.ndarray
    log_determinant: float


class Inducing:
    """Some rows, in blocks of neighbours. Variances are relative to the bases' weights'."""

    def __init__(self, basis: WhitenedBasis, X: np.ndarray, block_rows: int) -> None:
        self.values = basis.values(X)
        if block_rows == 1:
            left = basis.kernel.diag(X) / basis.size - np.vecdot(self.values, self.values)
            self.rows, self.left = np.arange(len(X))[:, None], np.maximum(left, 0)[:, None, None]
            return
        blocks = Nearness(basis.kernel, X).blocks(block_rows)
        size = len(blocks[0])
        self.rows = np.full((len(blocks), size), -1)  # shorter blocks are padded
        self.left = np.zeros((len(blocks), size, size))
        for index, rows in enumerate(blocks):
            self.rows[index, : len(rows)] = rows
            self.left[index, : len(rows), : len(rows)] = left_by(basis, X[rows], self.values[rows])

    def weighted(self, columns: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return P · columns, P's diagonal and −log |P|, for the blocks' precision P."""
        is_real, diagonal = self.rows >= 0, np.arange(self.rows.shape[1])
        covariances = self.left.copy()
        covariances[:, diagonal, diagonal] += np.where(is_real, noise[self.rows], 1.0)
        precisions, order = np.linalg.inv(covariances), np.argsort(self.rows, axis=None)
        order = order[-len(noise) :]
        products = (precisions @ columns[self.rows]).reshape(self.rows.size, -1)
        log_determinant = np.linalg.slogdet(covariances)[1].sum()
        return products[order], precisions[:, diagonal, diagonal].ravel()[order], log_determinant

    def moments(self, targets: np.ndarray, noise: np.ndarray) -> Moments:
        columns = np.column_stack([np.ones(len(noise)), self.values, targets.T])
        weighted, _, log_determinant = self.weighted(columns, noise)
        return Moments(columns.T @ weighted, float(log_determinant))


class ScaledProcess:
    """A covariance of amplitude · kernel + ``level_variance``, plus any groups' effects."""

    def __init__(
        self,
        data: TrainingData,
        sizes: tuple[int, int],
        kernel: Kernel,
        amplitudes: np.ndarray,
        group_std: np.ndarray,
        level_variance: float,
    ) -> None:
        """``sizes`` count the inducing rows, and the rows of a block."""
        basis = sampled_basis(kernel, data, sizes[0])
        self.unit = amplitudes[0] * basis.size  # other outputs differ only in their units
        self.inducing = Inducing(basis, data.X, sizes[1])
        level = np.full(len(data.X), np.sqrt(level_variance / self.unit))
        self.values = np.column_stack([self.inducing.values, level])
        self.groups, self.group_std = data.membership, group_std / np.sqrt(self.unit)

    def left_out(self, targets: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `SolvedProcess.left_out`, for outputs × rows of targets with this noise variance."""
        columns = np.hstack([self.values, targets.T])
        columns, diagonal, _ = self.inducing.weighted(columns, noise / self.unit)
        if (groups := self.groups) is not None:  # for which each block is one row
            root = groups.posterior_root(diagonal, groups.sds(self.group_std))
            columns -= diagonal[:, None] * (root @ (root.T @ columns))
            diagonal = diagonal * (1 - diagonal * (root**2).sum(axis=1))
        weighted, coefficients = np.hsplit(columns, [self.values.shape[1]])
        inner = weighted.T @ self.values
        inner.flat[:: len(inner) + 1] += 1 + _ROUNDING * inner.diagonal()
        roots = blas.dtrsm(1.0, cholesky(inner), weighted.T, trans_a=1, overwrite_b=1).T
        total = 1 / np.maximum(diagonal - np.vecdot(roots, roots), _ROUNDING * diagonal)
        residuals = (coefficients.T - targets @ roots @ roots.T) * total
        variances = np.maximum(self.unit * total - noise, _ROUNDING * self.unit * total)
        return residuals, variances * np.ones((len(targets), 1))


class Nearness:
    """A k-d tree of some rows, on the principal axes of the kernel's coordinates."""

    def __init__(self, kernel: Kernel, X: np.ndarray) -> None:
        self.kernel = kernel
        sample = self._coordinates(X[fixed_sample(len(X), GUESSING_ROWS)])
        self.centre = sample.mean(axis=0)
        _, sizes, axes = np.linalg.svd(sample - self.centre, full_matrices=False)
        axes = axes[sizes >= 1e-6 * sizes[0]].T
        # Each axis points to its longer tail, so that the tree is the same in any units.
        self.axes = axes * np.where(np.sum(((sample - self.centre) @ axes) ** 3, axis=0) < 0, -1, 1)
        self.tree = KDTree(self._placed(X))

    def _coordinates(self, X: np.ndarray) -> np.ndarray:
        found = self.kernel.coordinates(X)
        return found if found.size else X

    def _placed(self, X: np.ndarray) -> np.ndarray:
        return (self._coordinates(X) - self.centre) @ self.axes

    def blocks(self, most_rows: int) -> list[np.ndarray]:
        """Return all the rows in compact sets, the largest first."""
        n_halvings = max(int(np.ceil(np.log2(self.tree.n / most_rows))), 0)
        return np.array_split(self.tree.indices, 2**n_halvings)

    def nearest(self, X: np.ndarray, count: int) -> np.ndarray:
        """Return new rows × so many of the rows, in their own order."""
        ranks = np.arange(min(count, self.tree.n)) + 1
        return np.sort(self.tree.query(self._placed(X), ranks, eps=_SLACK)[1], axis=1)
