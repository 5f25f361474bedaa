"""One pass of the collapsed sampler over the local scales of a continuous prior."""

import numpy as np

from bayeskern.mcmc.sweeps import collapsed
from bayeskern.mcmc.sweeps.collapsed import System
from bayeskern.runtime import compiled
from bayeskern.solvers import shrinkage
from bayeskern.solvers.primitives import invert_in_place, self_product, whiten_in_place
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, SLAB, Scales, Shrinkage

_LEAST_BLOCK = 40


@compiled
def _sweep_block(
    products: np.ndarray,
    variance: np.ndarray,
    local: np.ndarray,
    first: int,
    last: int,
    prior: Shrinkage,
    shared: np.ndarray,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Update the scales from first to last in turn, given φᵀB⁻¹[Φ y] for a block of bases.

    Each change of B is a rank-one term that reaches a later row only when its turn comes, as in
    a left-looking Cholesky factorisation.
    """
    size = len(variance)
    log_global, extra = shared[GLOBAL], shrinkage.extra_precision(prior, shared[SLAB])
    gains, links = np.zeros(size), np.empty(size)
    for j in range(min(size, last)):
        for i in range(j):
            links[i] = gains[i] * products[i, j]
        row = products[j, j:]
        whole = j - j % 4
        for i in range(0, whole, 4):  # four rows a pass, to store less often
            a, b, c, d = links[i], links[i + 1], links[i + 2], links[i + 3]
            p, q = products[i, j:], products[i + 1, j:]
            r, s = products[i + 2, j:], products[i + 3, j:]
            for n in range(len(row)):
                row[n] -= a * p[n] + b * q[n] + c * r[n] + d * s[n]
        for i in range(whole, j):
            for n in range(len(row)):
                row[n] -= links[i] * products[i, j + n]
        if j < first:
            continue
        remainder, quality = max(1 - variance[j] * row[0], 1e-15), 0.0
        for k in range(len(noise)):
            quality += (products[j, size + k] / remainder) ** 2 / noise[k]
        sparsity = max(row[0], 0.0) / remainder
        fit = sparsity, quality, len(noise)
        local[j] = collapsed.update_local(local[j], fit, prior, shared, rng)
        updated = 1 / (np.exp(-local[j] - log_global) + extra)
        gains[j] = (updated - variance[j]) / (remainder * (1 + updated * sparsity))
        variance[j] = updated


@compiled
def _primal_products(system: System, variance: np.ndarray) -> np.ndarray:
    """Return φᵀB⁻¹[Φ y] for all bases, which is Λ − ΛΣΛ beside ΛΣb."""
    gram, precision, size = system.matrix, 1 / variance, len(variance)
    covariance = collapsed.cholesky_with_diagonal(gram, precision)
    invert_in_place(covariance)
    products = np.empty((size, size + len(system.targets)))
    for j in range(size):
        row, explained = covariance[j], 0.0
        for i in range(size):
            products[j, i] = -precision[j] * row[i] * precision[i]
            explained += row[i] * gram[j, i]
        # Both are 1 − λΣ; the difference loses its digits where the data say little.
        share = precision[j] * row[j]
        products[j, j] = precision[j] * (explained if share > 0.999 else 1 - share)
        for k, targets in enumerate(system.targets):
            mean = 0.0
            for i in range(size):
                mean += row[i] * targets[i]
            products[j, size + k] = precision[j] * mean
    return products


@compiled
def sweep_locals(
    system: System,
    prior: Shrinkage,
    local: np.ndarray,
    shared: np.ndarray,
    noise: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> None:
    """Update the local scales of the first ``count`` bases, a block at a time."""
    coordinates = system.matrix
    n_bases, rank = coordinates.shape
    variance = shrinkage.variances(prior, local, shared)
    if not system.is_dual:
        products, first = _primal_products(system, variance), int(prior.intercept_precision > 0)
        _sweep_block(products, variance, local, first, count, prior, shared, noise, rng)
        return
    n_blocks = max(n_bases // max(rank, _LEAST_BLOCK), 1)
    # B is summed afresh for each block: subtracting a large old variance would leave rounding.
    later = np.zeros((n_blocks + 1, rank, rank))
    for block in range(n_blocks - 1, -1, -1):
        start, stop = block * n_bases // n_blocks, (block + 1) * n_bases // n_blocks
        added = collapsed.scatter(coordinates[start:stop], variance[start:stop])
        _sum_into(later[block], later[block + 1], added)
    earlier, total = np.zeros((rank, rank)), np.empty((rank, rank))
    for block in range(n_blocks):
        start, stop = block * n_bases // n_blocks, (block + 1) * n_bases // n_blocks
        _sum_into(total, earlier, later[block])
        whitened = np.concatenate((coordinates[start:stop], system.targets))
        whiten_in_place(collapsed.cholesky_with_diagonal(total, np.ones(rank)), whitened)
        products = self_product(whitened, True)
        first = int(prior.intercept_precision > 0 and block == 0)
        span = variance[start:stop], local[start:stop]
        _sweep_block(products, span[0], span[1], first, count - start, prior, shared, noise, rng)
        if stop >= count:
            break
        _sum_into(earlier, earlier, collapsed.scatter(coordinates[start:stop], span[0]))


@compiled
def dense_sweep(
    system: System,
    prior: Shrinkage,
    scales: Scales,
    learn_noise: bool,
    adaptation: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sweep a continuous prior. Returns weights, K × P."""
    if prior.family != RIDGE:
        local = scales.local
        sweep_locals(system, prior, local, scales.shared, scales.noise, len(local), rng)
    return collapsed.finish_sweep(system, prior, scales, learn_noise, adaptation, rng)


@compiled
def _sum_into(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = left[i, j] + right[i, j]
