"""Undoing the shrinkage of sparse loadings, one component after another."""

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dger

from bayeskern.reduction.alternation import Eigensystem, Loadings, Search
from bayeskern.reduction.projection import leading_signs
from bayeskern.runtime.progress import counted


def _leading_vector(matrix: np.ndarray) -> np.ndarray:
    last = len(matrix) - 1
    return linalg.eigh(matrix, subset_by_index=(last, last), check_finite=False)[1][:, 0]


class _Root:
    """The covariance that earlier scores leave unexplained, as RRᵀ: for wide data."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = np.ascontiguousarray(rows)  # one for each feature

    def spread(self, combined: np.ndarray) -> np.ndarray:
        """Return the covariance times a loading, given that combination of the rows."""
        return self.rows @ combined

    def leading_axis(self, kept: np.ndarray) -> np.ndarray:
        part = self.rows[kept]
        if len(kept) <= part.shape[1]:
            return _leading_vector(part @ part.T)
        axis = part @ _leading_vector(part.T @ part)
        return axis / np.linalg.norm(axis)

    def deflate(self, kept: np.ndarray, values: np.ndarray) -> None:
        """Regress out the score of a loading."""
        combined = values @ self.rows[kept]
        target = self.spread(combined)
        if (variance := target[kept] @ values) > 0:
            self.rows = dger(-1 / variance, combined, target, a=self.rows.T, overwrite_a=True).T


class _Covariance(_Root):
    """The matrix itself, of which a product with a sparse loading reads only a few rows."""

    def spread(self, combined: np.ndarray) -> np.ndarray:
        return combined

    def leading_axis(self, kept: np.ndarray) -> np.ndarray:
        return _leading_vector(self.rows[np.ix_(kept, kept)])


def refit(spectrum: Eigensystem, start: Loadings, search: Search) -> Loadings:
    """Raise each component's adjusted variance in turn, keeping its number of non-zeros.

    A penalty that removes small loadings also shrinks the rest, which costs variance. This is a
    power iteration that keeps the largest entries, on what the earlier scores leave unexplained.
    """
    root, loadings, converged = spectrum.root().T, start.columns.T.copy(), True
    # The matrix repays its making only over several components, and if it is not much the larger.
    is_dense = len(root) <= min(4 * root.shape[1], 50 * len(loadings))
    residual = _Covariance(root @ root.T) if is_dense else _Root(root)
    for loading in counted(loadings, "Components"):
        kept = np.flatnonzero(loading)
        if not len(kept):
            continue
        converged &= _iterate(residual, loading, kept, search)
        if not residual.rows[kept].any():
            continue
        best = residual.leading_axis(kept)
        best *= leading_signs(best[:, None])
        if not search.positive or (best >= 0).all():
            loading[kept] = best
        residual.deflate(kept, loading[kept])
    return Loadings(loadings.T, start.n_iter, converged)


def _iterate(residual: _Root, loading: np.ndarray, kept: np.ndarray, search: Search) -> bool:
    """Improve a loading and its features in place; return whether it settled."""
    rows, is_kept = residual.rows[kept], loading != 0
    for _ in range(search.max_iter):
        target = residual.spread(loading[kept] @ rows)
        if search.positive:
            target = np.maximum(target, 0.0)
        if not target.any():
            return True
        largest = np.argpartition(np.abs(target), -len(kept))[-len(kept) :]
        # Few features change in a step, so only their rows are fetched.
        if len(entering := largest[~is_kept[largest]]):
            is_kept[:] = False
            is_kept[largest] = True
            places = np.flatnonzero(~is_kept[kept])
            kept[places], rows[places] = entering, residual.rows[entering]
        previous = loading.copy()
        loading[:] = 0.0
        loading[kept] = target[kept] / np.linalg.norm(target[kept])
        if np.abs(loading - previous).max() < search.tol:
            return True
    return False
