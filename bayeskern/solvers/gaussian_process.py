"""The dense Gaussian process y ~ N(b, τ²(K + λI)), of amplitude τ² and ridge λ.

A loss is the negative log marginal likelihood, less a constant, at each output's best τ².
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar

from bayeskern.runtime.threads import interruptible
from bayeskern.support.lazy import stats

# Ridges to try, as shares of tr(K). Below the last, eigenvalues are mostly rounding error.
_RIDGE_SHARES = np.logspace(6, -13, 39)


class Spectrum:
    """The process at any ridge, from the eigenvectors of K.

    An intercept b has a flat prior, and is removed by working with the N − 1 contrasts of y.
    """

    def __init__(self, K: np.ndarray, has_intercept: bool = False) -> None:
        self.has_intercept = has_intercept
        self.row_means = K.mean(axis=0)
        self.trace = float(np.trace(K)) or 1.0
        if has_intercept:
            K = K - self.row_means[:, None] - self.row_means + self.row_means.mean()
            K -= self.trace / len(K) ** 2  # makes the constant the first eigenvector, to be dropped
        values, vectors = interruptible(float(len(K)) ** 3, np.linalg.eigh, K)
        self.values = np.maximum(values[int(has_intercept) :], 0)
        self.vectors = vectors[:, int(has_intercept) :]

    def profile(self, Y: np.ndarray) -> "Profile":
        """Return the marginal likelihood of Y, of rows × outputs, as a function of the ridge."""
        return Profile(self.values, (self.vectors.T @ Y) ** 2, len(self.values), self.trace)

    def best_ridge(self, y: np.ndarray, criterion: str) -> float:
        """Return the λ of greatest ``"evidence"``, or of least leave-one-out error (``"loo"``)."""
        y = y / (np.abs(y).max() or 1.0)
        if criterion == "evidence" or not y.any():
            return self.profile(y[:, None]).best_ridge()
        loo = partial(self._loo, y @ self.vectors)
        return _minimize_ridge(lambda ridge: np.log(np.mean(loo(ridge) ** 2)), self.trace)

    def _loo(self, rotated: np.ndarray, ridge: float) -> np.ndarray:
        return self.vectors @ (rotated / (self.values + ridge)) * self.loo_variances(ridge)

    def loo_variances(self, ridge: float) -> np.ndarray:
        """Return each y's variance given the other rows, over τ²."""
        return 1 / np.einsum("ij,ij,j->i", self.vectors, self.vectors, 1 / (self.values + ridge))

    def loo_residuals(self, y: np.ndarray, ridge: float) -> np.ndarray:
        """Return each y less its prediction from the other rows."""
        return self._loo(y @ self.vectors, ridge)

    def coefficients(self, y: np.ndarray, ridge: float) -> np.ndarray:
        """Return a = (K + λI)⁻¹(y − b)."""
        a = self.vectors @ (y @ self.vectors / (self.values + ridge))
        return a - a.mean() if self.has_intercept else a

    def log_evidence(self, y: np.ndarray, ridge: float, amplitude: float) -> float:
        """Return log p(y). To be a density it needs a proper prior on b: N(mean y, var y)."""
        variances = self.values + ridge
        total = stats.norm.logpdf(y @ self.vectors, scale=np.sqrt(amplitude * variances)).sum()
        if not self.has_intercept:
            return float(total)
        # The one direction left, along the constant, given the contrasts.
        shift = self.row_means @ self.coefficients(y, ridge)
        explained = np.sum((self.row_means @ self.vectors) ** 2 / variances)
        unexplained = max(self.row_means.mean() - explained, 0) + ridge / len(y)
        spread = np.sqrt(y.var() + amplitude * unexplained)
        return float(total + stats.norm.logpdf(shift, scale=spread) - np.log(len(y)) / 2)

    def variances(
        self, K_new: np.ndarray, self_products: np.ndarray, ridges: np.ndarray
    ) -> np.ndarray:
        """Return a new observation's variance over τ², for each new row and each ridge."""
        noise = ridges
        if self.has_intercept:
            self_products = self_products - 2 * K_new.mean(axis=1) + self.row_means.mean()
            K_new = K_new - K_new.mean(axis=1, keepdims=True) - self.row_means
            noise = ridges * (1 + 1 / len(self.row_means))
        explained = (K_new @ self.vectors) ** 2 @ (1 / (self.values[:, None] + ridges))
        return np.maximum(self_products[:, None] - explained, 0) + noise

    def covariances(
        self, K_new: np.ndarray, among_new: np.ndarray, ridges: np.ndarray
    ) -> np.ndarray:
        """Return the function's covariance over τ², as ridges × new rows × new rows."""
        level = 0 * ridges
        if self.has_intercept:
            means, level = K_new.mean(axis=1, keepdims=True), ridges / len(self.row_means)
            among_new = among_new - means - means.T + self.row_means.mean()
            K_new = K_new - means - self.row_means
        roots = K_new @ self.vectors / np.sqrt(self.values + ridges[:, None, None])
        return among_new + level[:, None, None] - roots @ roots.swapaxes(1, 2)


class Profile(NamedTuple):
    """The marginal likelihood by ridge, from Y's squared length in each eigenspace of K."""

    values: np.ndarray
    squares: np.ndarray  # eigenvalues × outputs
    n_rows: int  # rows beyond the number of values repeat the last one
    trace: float

    def amplitudes(self, ridges: np.ndarray | float) -> np.ndarray:
        """Return the best τ² at each ridge, for each output."""
        return (1 / np.add.outer(ridges, self.values)) @ self.squares / self.n_rows

    def losses(self, ridges: np.ndarray | float) -> np.ndarray:
        """Return the loss at each ridge."""
        logs = np.log(np.add.outer(ridges, self.values))
        log_determinant = logs.sum(axis=-1) + (self.n_rows - len(self.values)) * logs[..., -1]
        by_output = np.log(np.maximum(self.amplitudes(ridges), np.finfo(float).tiny))
        return np.sum(log_determinant[..., None] + self.n_rows * by_output, axis=-1) / 2

    def best_ridge(self) -> float:
        """Return the ridge of least loss, which the outputs share."""
        if not self.squares.any():
            return self.trace * _RIDGE_SHARES[0]
        return _minimize_ridge(lambda ridge: 2 * self.losses(ridge) / self.n_rows, self.trace)


def _minimize_ridge(loss: Callable[[float], np.ndarray], trace: float) -> float:
    ridges = trace * _RIDGE_SHARES
    losses = np.array([loss(ridge) for ridge in ridges])
    best = int(np.argmax(losses <= losses.min() + 1e-10))  # of equals, the simplest fit
    if best in (0, len(ridges) - 1):
        return float(ridges[best])
    # Searching by offset makes the path, and so the answer, the same in any units.
    step = np.log(ridges[0] / ridges[1])
    found = minimize_scalar(lambda shift: loss(ridges[best] * np.exp(shift)), bounds=(-step, step))
    return float(ridges[best] * np.exp(found.x))


class LowRank:
    """The process with K = FFᵀ, for F of rows × features: a model with N(0, τ²) weights."""

    def __init__(self, features: np.ndarray) -> None:
        values, self.axes = np.linalg.eigh(features.T @ features)
        self.features, self.values = features, np.maximum(values, 0)

    def profile(self, Y: np.ndarray) -> Profile:
        """As `Spectrum.profile`."""
        trace, totals = float(self.values.sum()) or 1.0, np.sum(Y**2, axis=0)
        kept = self.values > trace * np.finfo(float).eps
        squares = (self.axes.T @ (self.features.T @ Y))[kept] ** 2 / self.values[kept, None]
        rest = np.maximum(totals - squares.sum(axis=0), totals * np.finfo(float).eps)
        return Profile(np.append(self.values[kept], 0), np.vstack([squares, rest]), len(Y), trace)

    def root(self, ridge: float) -> np.ndarray:
        """Return R such that the weights' posterior covariance is RRᵀ times the noise variance."""
        return self.axes / np.sqrt(self.values + ridge)


class Landmarks(NamedTuple):
    """Rows Z at which a process is observed under a nugget.

    With F = k(X, Z) @ whitener, the posterior covariance is k(X, X) − FFᵀ.
    """

    rows: np.ndarray
    whitener: np.ndarray
    unexplained: np.ndarray  # each row's posterior variance; a landmark's, given the others alone


def choose_landmarks(
    kernel_rows: Callable[[np.ndarray], np.ndarray],
    diagonal: np.ndarray,
    most: int,
    nugget: float,
    digits: int = 3,
) -> Landmarks:
    """Pivoted Cholesky: take the row of greatest variance, until none exceeds the nugget.

    ``kernel_rows`` maps positions to those rows of K. Variances are compared to so many
    ``digits``, so that ties fall the same way in any units.
    """
    factor, unexplained = np.empty((min(len(diagonal), most), len(diagonal))), diagonal + 0.0
    rows: list[int] = []
    while (size := len(rows)) < len(factor) and (largest := unexplained.max()) > nugget:
        pivot = int(np.argmax(np.round(unexplained / largest, digits)))
        row = kernel_rows(np.array([pivot]))[0] - factor[:size, pivot] @ factor[:size]
        row[pivot] = unexplained[pivot] + nugget
        factor[size] = row / np.sqrt(row[pivot])
        unexplained -= factor[size] ** 2  # negative at the pivot, which is never taken again
        rows.append(pivot)
    whitener = solve_triangular(factor[:size, rows], np.eye(size))
    unexplained[rows] = 1 / np.sum(whitener**2, axis=1) - nugget
    return Landmarks(np.array(rows, dtype=int), whitener, unexplained)
