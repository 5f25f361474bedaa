"""Sparse loadings by the alternating algorithm of Zou, Hastie and Tibshirani (2006)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayeskern.reduction.elastic_net import ElasticNets, tie_breakers
from bayeskern.reduction.projection import svd, unit_columns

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
