"""Type-II ML on a working set: the greedy sequential steps, and two plain alternatives.

Each takes precisions λ, with 0 for a basis that is out, and changes them in place. The first
``n_fixed`` bases, the intercepts, keep theirs.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayeskern.runtime import compiled
from bayeskern.solvers.factor import (
    LEAST_NOISE,
    LEAST_PRECISION,
    Factor,
    Products,
    add,
    contribution,
    delete,
    factorize,
    factorize_many,
    misfits,
    reweight,
    scores,
    solve_lower,
)

ACTIONS = ("add", "delete", "re-estimate")
ADD, DELETE, REESTIMATE = range(3)
ACTION, BASIS, SIZE, GAIN = range(4)
"""The columns of a log of steps. The gain is in log evidence since the call began."""

_STEPS_PER_FACTORIZATION = 2_000  # before rounding errors can build up
_ENTRIES_PER_CALL = 10**9  # about a second's work, after which Python can hear Ctrl-C
_MANY_BASES, _BATCH = 48, 4  # from so many, this many joint re-estimates take turns with steps
_LEAST_SPARSITY = 1e-12
_PRUNING_PRECISION = 1e7
_OFFSETS = np.linspace(-1, 1, 21)


class Penalty(NamedTuple):
    """What is subtracted from the log evidence for each active basis."""

    per_basis: float = 0.0  # the log odds against including it
    rate: float = 0.0  # times its variance 1/λ: the lasso's exponential prior
    max_variance: float = np.inf  # no variance may pass this


class Bounds(NamedTuple):
    """What joint re-estimates may do."""

    max_variance: float = np.inf
    least_determined: float = 0.0  # a basis that is on its way out leaves once γ is below this
    is_pruning: bool = True  # if not, all stay, and no iteration may lose evidence


_UNBOUNDED = Bounds()


@compiled
def data_term(misfit: np.ndarray, n_rows: float, noise: np.ndarray) -> float:
    """Return the log evidence without −½ log |B|. A noise variance of 0 is profiled out."""
    total = 0.0
    for k in range(len(misfit)):
        variance = noise[k] if noise[k] > 0 else misfit[k] / n_rows
        total -= 0.5 * (n_rows * np.log(2 * np.pi * variance) + misfit[k] / variance)
    return total


@compiled
def _best_step(
    factor: Factor,
    data: Products,
    sparsity: np.ndarray,
    quality: np.ndarray,
    n_fixed: int,
    penalty: Penalty,
    may_add: bool,
    tol: float,
) -> tuple[int, float]:
    """Return the basis whose change gains most and its new variance, or -1 if none gains."""
    precisions, gram, n_targets = factor.precisions, data.gram, len(data.totals)
    best, best_variance, best_gain = -1, 0.0, 0.0
    for j in range(n_fixed, len(precisions)):
        s, q, is_active = sparsity[j], quality[j], precisions[j] > 0
        ks, variance, gain = n_targets * s, 0.0, 0.0
        if q > ks and s > _LEAST_SPARSITY * gram[j, j]:
            # (θ − 1)²/4 bounds an addition's gain, and spares most of the logarithms.
            if not is_active and (not may_add or n_targets * (q / ks - 1) ** 2 < 4 * best_gain):
                continue
            spread = 2 * q / (ks + np.sqrt(ks * ks + 8 * penalty.rate * q)) - 1
            variance = min(max(spread, 0.0) / s, 1 / (LEAST_PRECISION * gram[j, j]))
            variance = min(variance, penalty.max_variance)
            gain = contribution(variance, s, q, n_targets) - penalty.rate * variance
            gain -= penalty.per_basis
            if gain <= 0:
                variance, gain = 0.0, 0.0
        if is_active:
            old = 1 / precisions[j]
            gain -= contribution(old, s, q, n_targets) - penalty.rate * old - penalty.per_basis
        # A deletion is worth making however little it gains.
        if gain > best_gain and (gain > tol or variance == 0):
            best, best_variance, best_gain = j, variance, gain
    return best, best_variance


@compiled
def _least_useful(
    factor: Factor, sparsity: np.ndarray, quality: np.ndarray, n_targets: int, n_fixed: int
) -> int:
    worst, least = -1, np.inf
    for j in factor.active[: factor.size[0]]:
        gain = contribution(1 / factor.precisions[j], sparsity[j], quality[j], n_targets)
        if j >= n_fixed and (worst < 0 or gain < least):
            worst, least = j, gain
    return worst


def climb(
    data: Products,
    precisions: np.ndarray,
    n_fixed: int,
    noise: np.ndarray,
    penalty: Penalty,
    capacity: int,
    max_steps: int,
    tol: float,
) -> np.ndarray:
    """Take the best addition, deletion or re-estimate until none gains ``tol``; return the log.

    Each step unsettles the other precisions, so with many bases single re-estimates would take
    nearly all the time. Once they pile up, all are re-estimated together.
    """
    logs, left, gain = [np.empty((0, 4))], max_steps, 0.0
    while left > 0:
        size = int(np.count_nonzero(precisions))
        make_factor = factorize if size < _MANY_BASES else factorize_many
        factor = make_factor(data, precisions, max(capacity, size))
        log, is_settled = _single_steps(factor, data, n_fixed, noise, penalty, capacity, left, tol)
        precisions[:] = factor.precisions
        if not is_settled and not penalty.rate and (steps := min(left - len(log), _BATCH)):
            bounds = Bounds(penalty.max_variance, is_pruning=False)
            batch = reestimate(data, precisions, n_fixed, noise, steps, tol, bounds)
            batch[:, GAIN] += log[-1, GAIN]
            log = np.concatenate([log, batch])
        log[:, GAIN] += gain
        logs.append(log)
        if is_settled:
            break
        left, gain = left - len(log), log[-1, GAIN]
    return np.concatenate(logs)


@compiled
def _single_steps(
    factor: Factor,
    data: Products,
    n_fixed: int,
    noise: np.ndarray,
    penalty: Penalty,
    capacity: int,
    max_steps: int,
    tol: float,
) -> tuple[np.ndarray, bool]:
    """Return the log of some steps, and whether no other is worth taking."""
    (n_targets, n_bases), n_reestimates = data.projections.shape, 0
    most_steps = min(_STEPS_PER_FACTORIZATION, _ENTRIES_PER_CALL // max(factor.rows.size, 1) + 50)
    log = np.empty((min(max_steps, most_steps), 4))
    sparsity, quality, variances = np.empty(n_bases), np.empty(n_bases), np.empty(n_targets)
    misfit = misfits(factor, data)
    start = data_term(misfit, data.n_rows, noise) - 0.5 * n_targets * factor.log_det[0]
    steps = 0
    while steps < len(log):
        for k in range(n_targets):
            variances[k] = noise[k] if noise[k] > 0 else misfit[k] / data.n_rows
        scores(factor, data, variances, sparsity, quality)
        may_add = factor.size[0] < capacity
        basis, variance = _best_step(
            factor, data, sparsity, quality, n_fixed, penalty, may_add, tol
        )
        if factor.size[0] > capacity:
            basis, variance = _least_useful(factor, sparsity, quality, n_targets, n_fixed), 0.0
        if basis < 0:
            return log[:steps], True
        if variance == 0:
            log[steps, ACTION] = DELETE
            delete(factor, basis)
        elif factor.slots[basis] < 0:
            log[steps, ACTION] = ADD
            add(factor, data, basis, 1 / variance)
        else:
            log[steps, ACTION] = REESTIMATE
            reweight(factor, basis, 1 / variance)
            n_reestimates += factor.size[0] >= _MANY_BASES and not penalty.rate
        misfit = misfits(factor, data)
        level = data_term(misfit, data.n_rows, noise) - 0.5 * n_targets * factor.log_det[0]
        log[steps, BASIS], log[steps, SIZE] = basis, factor.size[0] - n_fixed
        log[steps, GAIN] = level - start
        steps += 1
        if n_reestimates > _MANY_BASES + factor.size[0] // 8:
            break
    return log[:steps], False


def reestimate(
    data: Products,
    precisions: np.ndarray,
    n_fixed: int,
    noise: np.ndarray,
    max_steps: int,
    tol: float,
    bounds: Bounds = _UNBOUNDED,
) -> np.ndarray:
    """Run the classic loop α ← γ/m², γ = 1 − αΣᵢᵢ, on all active bases at once (Tipping, 2001).

    Each iteration is one row of the log, with basis -1. Bases only ever leave.
    """
    kept, sizes, is_pruning = np.flatnonzero(precisions), [], bounds.is_pruning
    levels: list[float] = []
    gram, projections = data.gram[kept][:, kept], data.projections[:, kept]
    present = precisions[kept]
    for _ in range(max_steps + 1):
        cholesky, failed = lapack.dpotrf((gram + np.diag(present)).T, lower=1, overwrite_a=1)
        if failed:
            break
        log_det = np.log(cholesky.diagonal() ** 2 / present).sum()
        means = lapack.dpotrs(cholesky, projections.T, lower=1)[0].T
        misfit = np.maximum(data.totals - np.vecdot(means, projections), LEAST_NOISE * data.n_rows)
        level = data_term(misfit, data.n_rows, noise) - 0.5 * len(noise) * log_det
        gain = level - levels[-1] if levels else np.inf
        if gain < 0 and not is_pruning:
            break
        precisions[:] = 0.0
        precisions[kept] = present
        levels.append(level)
        sizes.append(len(kept) - n_fixed)
        if abs(gain) < 1e-3 * tol or len(levels) > max_steps:
            break
        root, norms = lapack.dtrtri(cholesky, lower=1, overwrite_c=1)[0].T, gram.diagonal()
        spreads = np.vecdot(root, root)
        determined = np.maximum(1 - present * spreads, 0.0)
        variances = np.where(noise > 0, noise, misfit / data.n_rows)
        updated = determined / ((1 / variances) @ means**2 / len(means) + 1e-300)
        least = np.maximum(LEAST_PRECISION * norms, 1 / bounds.max_variance)
        is_useless = (updated > _PRUNING_PRECISION * norms) | (determined < 1e-9)
        is_useless |= (determined < bounds.least_determined) & (updated * spreads > 1)
        updated = np.where(is_useless, present * (not is_pruning), np.maximum(updated, least))
        present = np.concatenate([present[:n_fixed], updated[n_fixed:]])
        if not present.all():
            stay = np.flatnonzero(present)
            kept, present, projections = kept[stay], present[stay], projections[:, stay]
            gram = gram[stay][:, stay]
        if not len(kept):
            precisions[:] = 0.0
            break
    gains = np.subtract(levels[1:], levels[:1])
    return np.column_stack(np.broadcast_arrays(REESTIMATE, -1, sizes[1:], gains))


def share_precision(
    data: Products, precisions: np.ndarray, n_fixed: int, noise: np.ndarray
) -> np.ndarray:
    """Give all other bases the one precision that maximises the evidence: the ridge prior."""
    fixed, free = slice(n_fixed), slice(n_fixed, None)
    cholesky = np.linalg.cholesky(data.gram[fixed, fixed] + np.diag(precisions[fixed]))
    link = solve_lower(cholesky, np.ascontiguousarray(data.gram[free, fixed])).T
    explained = solve_lower(cholesky, np.ascontiguousarray(data.projections[:, fixed]))
    values, vectors = np.linalg.eigh(data.gram[free, free] - link.T @ link)
    squares = ((data.projections[:, free] - explained @ link) @ vectors) ** 2
    spectrum = np.maximum(values, 0.0), squares, data.totals - np.sum(explained**2, axis=1)
    present = precisions[free].max(initial=0.0, keepdims=True)
    before = _shared_objectives(present, *spectrum, data.n_rows, noise)
    largest = data.gram.diagonal()[free].max(initial=1e-30)
    grid = np.log(largest) + np.arange(np.log(LEAST_PRECISION), 20.0)
    for reach in (1.0, 0.1, 0.01, 0.0):
        objectives = _shared_objectives(np.exp(grid), *spectrum, data.n_rows, noise)
        best = np.argmax(objectives)
        grid = grid[best] + reach * _OFFSETS
    precisions[free] = np.exp(grid[0])
    return np.array([[REESTIMATE, -1, len(values), objectives[best] - before[0]]])


@compiled
def _shared_objectives(
    precisions: np.ndarray,
    values: np.ndarray,
    squares: np.ndarray,
    totals: np.ndarray,
    n_rows: float,
    noise: np.ndarray,
) -> np.ndarray:
    """Return the log evidence at each shared precision, from the Gram matrix's eigenvalues."""
    objectives = np.empty(len(precisions))
    for i, precision in enumerate(precisions):
        misfit, log_det = totals.copy(), 0.0
        for j in range(len(values) if precision > 0 else 0):
            log_det += np.log1p(values[j] / precision)
            for k in range(len(misfit)):
                explained = squares[k, j] / (values[j] + precision)
                misfit[k] = max(misfit[k] - explained, LEAST_NOISE * n_rows)
        objectives[i] = data_term(misfit, n_rows, noise) - 0.5 * len(noise) * log_det
    return objectives
