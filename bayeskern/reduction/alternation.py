"""Sparse loadings by alternation (Zou, Hastie and Tibshirani, 2006), and their refitting."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dger

from bayeskern.reduction.elastic_net import ElasticNets, tie_breakers
from bayeskern.reduction.projection import leading_signs, svd, unit_columns
from bayeskern.runtime.progress import counted

type Limit = Literal["l1", "n_nonzero", "l1_bound", "share"]


@dataclass(frozen=True)
class Eigensystem:
    """A covariance matrix S, held as its positive eigenvalues and their vectors."""

    variances: np.ndarray
    axes: np.ndarray

    def root(self) -> np.ndarray:
        """Return F, of shape (rank, n_features), such that FᵀF = S."""
        return (self.axes * np.sqrt(self.variances)).T


@dataclass(frozen=True)
class Search:
    """What every search for loadings is told."""

    positive: bool
    max_iter: int
    tol: float


@dataclass(frozen=True)
class Loadings:
    """Unit-norm loadings, one column per component, and how the search for them ended."""

    columns: np.ndarray
    n_iter: int
    converged: bool


def soft_threshold(values: np.ndarray, level: np.ndarray | float, positive: bool) -> np.ndarray:
    if positive:
        return np.maximum(values - level, 0.0)
    return values - np.minimum(np.maximum(values, -level), level)


def alternate(
    spectrum: Eigensystem,
    weights: np.ndarray,
    sparsity: np.ndarray,
    kind: Limit,
    ridge: float,
    search: Search,
) -> Loadings:
    """Alternate an elastic net for each column of B with A = UVᵀ from the SVD of SB.

    `sparsity` is each component's l1 penalty, its number of non-zero loadings, or the share that
    its penalty is of the one that would empty it, as `kind` says.
    `weights` (features × components) multiply the penalty of each loading. A starts at the
    leading axes, and is held in the coordinates of the axes.
    """
    variances, n_components, by_count = spectrum.variances, len(sparsity), kind == "n_nonzero"
    pull = spectrum.axes * variances
    nets = None if np.isinf(ridge) else ElasticNets(spectrum.root(), ridge, search.positive)
    # The solver needs a positive threshold, and one this small changes nothing else.
    thresholds = np.maximum(weights * sparsity / 2, 1e-12 * variances[n_components - 1])
    loadings = spectrum.axes[:, :n_components]
    rotation = np.eye(len(variances), n_components)
    if search.positive:
        rotation *= np.where((loadings * np.abs(loadings)).sum(axis=0) < 0, -1.0, 1.0)
    coef = np.zeros_like(loadings)
    for n_iter in range(1, search.max_iter + 1):
        targets = pull @ rotation
        if kind == "share":
            sizes = np.maximum(targets, 0.0) if search.positive else np.abs(targets)
            thresholds = weights * sparsity * np.maximum((sizes / weights).max(axis=0), 1e-300)
        if nets is None and by_count:
            coef = _keep_largest(targets / weights, sparsity, search.positive) * weights
        elif nets is None:
            coef = soft_threshold(targets, thresholds, search.positive)
        else:
            for j, (target, start) in enumerate(zip(targets.T, coef.T, strict=True)):
                if by_count:
                    coef[:, j] = nets.solve_for_count(target, weights[:, j], sparsity[j], start)
                elif sparsity[j] == 0 and not search.positive:
                    coef[:, j] = pull @ (rotation[:, j] / (variances + ridge))
                else:
                    total = variances @ rotation[:, j] ** 2
                    coef[:, j] = nets.solve(target, thresholds[:, j], start, total)
        previous, loadings = loadings, unit_columns(coef)
        if np.abs(loadings - previous).max() < search.tol:
            return Loadings(loadings, n_iter, True)
        left, _, right = svd(pull.T @ coef)
        rotation = left @ right
    return Loadings(loadings, search.max_iter, False)


def _keep_largest(targets: np.ndarray, counts: np.ndarray, positive: bool) -> np.ndarray:
    """Soft-threshold each column at its largest entry that is not to be kept."""
    targets = targets * tie_breakers(len(targets))[:, None]
    sizes = np.sort(np.maximum(targets, 0.0) if positive else np.abs(targets), axis=0)
    first_out = sizes[len(sizes) - 1 - counts, np.arange(len(counts))]
    return soft_threshold(targets, np.where(counts < len(sizes), first_out, 0.0), positive)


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
