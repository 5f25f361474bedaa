"""The deterministic fit of the sparse factor model that `graphs.factors` declares.

Coordinate ascent on a lower bound of log p(X, support), with independent normal approximations
for the scores and for each non-zero loading. Each component's scale and the noise maximise the
bound (type-II maximum likelihood), and a component whose support empties is gone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from bayeskern.reduction.alternation import Eigensystem

_LEAST_NOISE = 1e-8


@dataclass(frozen=True)
class Factors:
    """An approximate posterior. `means` and `variances` have a row for each component."""

    means: np.ndarray
    variances: np.ndarray  # zero outside the support
    noise_variance: float
    bound: float = -np.inf
    n_iter: int = 0
    converged: bool = False

    def take(self, components: np.ndarray) -> "Factors":
        return replace(self, means=self.means[components], variances=self.variances[components])

    @property
    def squares(self) -> np.ndarray:
        """The expected squared norm of each component."""
        return (self.means**2 + self.variances).sum(axis=1)

    @property
    def prior_variances(self) -> np.ndarray:
        """The ARD variance that each component's non-zero loadings share."""
        return self.squares / np.count_nonzero(self.variances, axis=1)


def fit_factors(
    spectrum: Eigensystem, n_rows: int, most: int, max_iter: int, tol: float
) -> Factors:
    """Fit at most `most` components to a covariance matrix (divisor n) of mean variance 1."""
    root = spectrum.root()
    n_features = root.shape[1]
    count = min(_count_above_noise(spectrum.variances, n_rows, n_features) + 1, most)
    noise = max(spectrum.variances[count:].sum() / (n_features - count), _LEAST_NOISE)
    count = min(count, len(spectrum.variances))
    signal = np.sqrt(np.maximum(spectrum.variances[:count] - noise, 1e-3 * noise))
    dense = spectrum.axes[:, :count].T * signal[:, None]

    def ascend(start: Factors) -> Factors:
        return _ascend(root, n_rows, start, max_iter, tol)

    # The likelihood is flat along rotations, and ascent barely moves along them: start sparse.
    starts = [dense[:0]]
    for size in range(max(count - 1, 1), count + 1):
        rotated = _varimax(dense[:size])
        starts += [rotated, _shear(rotated, 4 / np.sqrt(n_rows))]
    fits = [ascend(Factors(start, np.full_like(start, noise / n_rows), noise)) for start in starts]
    best = max(fits, key=lambda fit: fit.bound)
    while len(best.means):
        best = best.take(np.argsort(-best.squares))
        smaller = ascend(best.take(np.arange(len(best.means) - 1)))
        if smaller.bound < best.bound:
            break
        best = smaller
    return best


def _count_above_noise(variances: np.ndarray, n_rows: int, n_features: int) -> int:
    """Count the eigenvalues up to the last that passes the Marchenko-Pastur edge of the rest."""
    taken = np.arange(1, len(variances) + 1)
    rest = np.append(np.cumsum(variances[::-1])[::-1][1:], 0.0)
    rows, columns = n_rows - 1 - taken, n_features - taken
    edge = (np.sqrt(rows + 1) + np.sqrt(columns + 1)) ** 2
    passes = taken[variances * rows * columns > edge * rest]
    early = int(passes[2 * passes <= max(n_rows, n_features)].max(initial=0))

    def bic(count: int) -> float:
        left = n_features - count
        noise = n_rows * variances[count:].sum() / ((n_rows - 1 - count) * left)
        volume = np.log(variances[:count]).sum() + left * np.log(max(noise, _LEAST_NOISE))
        return n_rows * volume + np.log(n_rows) * count * (n_features - (count - 1) / 2)

    # The last eigenvalues of nearly square noise lie so far apart that they often pass by chance.
    late = (int(count) for count in passes[::-1] if count > early)
    return next((count for count in late if bic(count) < bic(early)), early)


def _varimax(loadings: np.ndarray) -> np.ndarray:
    rotated = loadings
    for _ in range(200):
        slope = rotated**3 - rotated * np.mean(rotated**2, axis=1, keepdims=True)
        left, _, right = linalg.svd(slope @ loadings.T)
        previous, rotated = rotated, left @ right @ loadings
        if np.abs(rotated - previous).max() < 1e-5 * np.abs(rotated).max():
            break
    return rotated


def _shear(loadings: np.ndarray, largest: float) -> np.ndarray:
    """Lower the l1 norm by taking small multiples of each component from the others.

    Independent scores correlate by about 1/√n in a sample, which no rotation can take out.
    """
    sheared = loadings.copy()
    for _ in range(2):
        for k, source in enumerate(sheared):
            used = source != 0
            ratios = sheared[:, used] / source[used]
            weights = np.broadcast_to(source[used] ** 2, ratios.shape)
            medians = np.quantile(ratios, 0.5, axis=1, weights=weights, method="inverted_cdf")
            medians[k] = 0.0
            sheared -= np.outer(np.where(np.abs(medians) < largest, medians, 0.0), source)
    return sheared


def _ascend(root: np.ndarray, n: int, fit: Factors, max_iter: int, tol: float) -> Factors:
    n_features = root.shape[1]
    sizes = np.arange(n_features + 1)
    # The prior of a support of each size, with a uniform share of non-zeros integrated out.
    support_prior = special.betaln(sizes + 1, n_features - sizes + 1)
    total = n * np.sum(root**2)
    for n_iter in range(1, max_iter + 1):
        means, variances, noise = fit.means.copy(), fit.variances.copy(), fit.noise_variance
        squares = means @ means.T + np.diag(variances.sum(axis=1))
        spread = np.linalg.inv(np.eye(len(means)) + squares / noise)
        scores = spread @ (means @ root.T) / noise
        cross, second = n * scores @ root, n * (scores @ scores.T + spread)
        for k, prior in enumerate(fit.prior_variances):
            variance = 1 / (second[k, k] / noise + 1 / prior)
            mean = variance / noise * (cross[k] - second[k] @ means + second[k, k] * means[k])
            gains = (mean**2 / variance + np.log(variance / prior)) / 2
            order = np.argsort(-gains)
            kept = order[: (np.append(0.0, np.cumsum(gains[order])) + support_prior).argmax()]
            means[k], variances[k] = 0.0, 0.0
            means[k, kept], variances[k, kept] = mean[kept], variance
        misfit = total + np.sum((second @ means - 2 * cross) * means)
        misfit += second.diagonal() @ variances.sum(axis=1)
        noise = max(misfit / (n * n_features), _LEAST_NOISE)
        # Rescaling a component and its scores leaves the fit alone, and puts the scores at their
        # prior's variance in one step where plain ascent would take thousands.
        stretch = second.diagonal()[:, None] / n
        alive = np.flatnonzero(variances.any(axis=1))
        new = Factors(means * np.sqrt(stretch), variances * stretch, noise).take(alive)
        counts = np.count_nonzero(new.variances, axis=1)
        bound = (
            -(misfit / noise + n * n_features * np.log(2 * np.pi * noise)) / 2
            + n * (np.linalg.slogdet(spread)[1] - np.log(stretch).sum()) / 2
            + counts @ np.log(new.variances.max(axis=1, initial=0) / new.prior_variances) / 2
            + support_prior[counts].sum()
        )
        converged = n_iter > 1 and len(alive) == len(means) and abs(bound - fit.bound) < tol * n
        fit = replace(new, bound=float(bound), n_iter=n_iter, converged=converged)
        if converged:
            break
    return fit
