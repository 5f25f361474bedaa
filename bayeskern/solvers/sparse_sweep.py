"""One pass of the collapsed sampler for a prior with an atom at zero.

The working set is cut at random into blocks. While one block moves, the other active bases are
integrated out by matrix products, so each birth, death or relocation touches a small factor.
"""

from typing import NamedTuple

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.solvers.collapsed import (
    System,
    cholesky_with_diagonal,
    draw_noise,
    draw_noise_rates,
    finish_sweep,
    update_local,
)
from bayeskern.solvers.factor import (
    Factor,
    Products,
    add,
    combine_rows,
    contribution,
    delete,
    factorize,
    misfits,
    scores,
)
from bayeskern.solvers.shrinkage import (
    GLOBAL,
    SLAB,
    Scales,
    Shrinkage,
    draw_local,
    extra_precision,
    variances,
)

_FLIP_PASSES = 3
_BLOCK_SIZE = 160


class _Counts(NamedTuple):
    """Numbers of bases, none counting an intercept."""

    in_model: int
    in_working_set: int
    active_elsewhere: int


@compiled
def _flip(
    factor: Factor,
    data: Products,
    prior: Shrinkage,
    scales: Scales,
    local: np.ndarray,
    counts: _Counts,
    order: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Propose for each basis in turn its birth, with a scale from the prior, or its death."""
    n_targets, n_bases = data.projections.shape
    log_global, extra = scales.shared[GLOBAL], extra_precision(prior, scales.shared[SLAB])
    sparsity, quality, slots = np.empty(n_bases), np.empty(n_bases), factor.slots
    scores(factor, data, scales.noise, sparsity, quality)
    for j in order:
        is_active = slots[j] >= 0
        others = counts.active_elsewhere + factor.size[0] - is_active
        # The beta-binomial odds, times a correction for the chance of drawing this working set.
        odds = (1 + others) / (prior.exclusion + counts.in_model - others - 1)
        odds *= (counts.in_model - others) / (counts.in_working_set - others)
        if not is_active:
            local[j] = draw_local(prior, rng)
        precision = np.exp(-local[j] - log_global) + extra
        gain = contribution(1 / precision, sparsity[j], quality[j], n_targets) + np.log(odds)
        if (-gain if is_active else gain) > -rng.standard_exponential():
            if is_active:
                delete(factor, j)
            else:
                add(factor, data, j, precision)
            scores(factor, data, scales.noise, sparsity, quality)


@compiled
def _relocate(
    factor: Factor,
    data: Products,
    prior: Shrinkage,
    scales: Scales,
    local: np.ndarray,
    count: int,
    is_reversible: bool,
    rng: np.random.Generator,
) -> None:
    """Lift out active bases in turn, and redraw where each goes and its scale (Gibbs moves).

    Both in a fixed order would not be reversible; one of the two, by lot, is.
    """
    n_targets, n_bases = data.projections.shape
    log_global, extra = scales.shared[GLOBAL], extra_precision(prior, scales.shared[SLAB])
    sparsity, quality, chances, slots = (
        np.empty(n_bases),
        np.empty(n_bases),
        np.empty(n_bases),
        factor.slots,
    )
    for _ in range(count):
        only_scale = is_reversible and rng.random() < 0.5
        basis = factor.active[int(rng.random() * factor.size[0])]
        variance, value = 1 / factor.precisions[basis], local[basis]
        delete(factor, basis)
        scores(factor, data, scales.noise, sparsity, quality)
        highest, total = 0.0, 0.0
        for j in range(n_bases):
            sparsity[j] = max(sparsity[j], 0.0)
            chances[j] = 0.5 * variance * quality[j] / (1 + variance * sparsity[j])
            if slots[j] < 0:
                highest = max(highest, chances[j])
        for j in range(n_bases):
            if slots[j] < 0 and chances[j] > highest - 30 - 15 * n_targets:
                shrink = 1 / np.sqrt(1 + variance * sparsity[j])
                total += np.exp(chances[j] - highest) * (
                    shrink if n_targets == 1 else shrink**n_targets
                )
            chances[j] = total
        drawn = total * rng.random()
        for j in range(0 if only_scale else n_bases):
            if chances[j] > drawn:
                basis = j
                break
        if only_scale or not is_reversible:
            value = update_local(
                value, sparsity[basis], quality[basis], n_targets, prior, log_global, extra, rng
            )
        local[basis] = value
        add(factor, data, basis, np.exp(-local[basis] - log_global) + extra)


@compiled
def submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    result = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            result[i, j] = matrix[rows[i], columns[j]]
    return result


@compiled
def _beside(
    data: Products, precisions: np.ndarray, held: np.ndarray, block: np.ndarray
) -> Products:
    """Return a block's products under the covariance that the held bases give the targets."""
    n_targets, size = len(data.totals), len(block)
    gram, totals = submatrix(data.gram, block, block), data.totals.copy()
    projections = submatrix(data.projections, np.arange(n_targets), block)
    if not len(held):
        return Products(gram, projections, totals, data.n_rows)
    cholesky = cholesky_with_diagonal(submatrix(data.gram, held, held), precisions[held])
    solved, known = np.empty((len(held), size + n_targets)), np.empty(size + n_targets)
    for i, basis in enumerate(held):
        combine_rows(solved, cholesky[i, :i], known)
        for j in range(size):
            solved[i, j] = (data.gram[basis, block[j]] - known[j]) / cholesky[i, i]
        for k in range(n_targets):
            solved[i, size + k] = (data.projections[k, basis] - known[size + k]) / cholesky[i, i]
    explained = solved.T @ solved
    for i in range(size):
        for j in range(size):
            gram[i, j] -= explained[i, j]
    for k in range(n_targets):
        totals[k] -= explained[size + k, size + k]
        for j in range(size):
            projections[k, j] -= explained[size + k, j]
    return Products(gram, projections, totals, data.n_rows)


@compiled
def sparse_sweep(
    data: Products,
    working: np.ndarray,
    prior: Shrinkage,
    scales: Scales,
    learn_noise: bool,
    adaptation: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sweep a working set that holds all active bases. Returns a draw of the weights, K × P."""
    n_targets, n_working = data.projections.shape
    first, local, noise = int(prior.intercept_precision > 0), scales.local[working], scales.noise
    precisions, homes = variances(prior, local, scales.shared), np.full(n_working, -1)
    n_blocks = max(n_working // _BLOCK_SIZE, 1)
    for j in range(n_working):
        precisions[j] = 1 / precisions[j] if scales.included[working[j]] else 0.0
        if j >= first:
            homes[j] = int(rng.random() * n_blocks)
    for home in range(n_blocks):
        block, held = _split(homes, home, precisions)
        counts = _Counts(len(scales.local) - first, n_working - first, len(held) - first)
        part, moving = _beside(data, precisions, held, block), local[block]
        factor = factorize(part, precisions[block], len(block))
        for _ in range(_FLIP_PASSES):
            _flip(factor, part, prior, scales, moving, counts, np.arange(len(block)), rng)
            n_lifted = (factor.size[0] + _FLIP_PASSES - 1) // _FLIP_PASSES
            _relocate(factor, part, prior, scales, moving, n_lifted, False, rng)
            if learn_noise:
                draw_noise(
                    noise, draw_noise_rates(noise, rng), misfits(factor, part), data.n_rows, rng
                )
        for place, j in enumerate(block):
            local[j], precisions[j] = moving[place], factor.precisions[place]
            scales.included[working[j]] = precisions[j] > 0
    active = _split(homes, n_blocks, precisions)[1]
    projections = submatrix(data.projections, np.arange(n_targets), active)
    gram, kept = submatrix(data.gram, active, active), local[active]
    system = System(False, gram, projections, data.totals, data.n_rows)
    drawn = finish_sweep(system, prior, scales, kept, True, learn_noise, adaptation, rng)
    weights = np.zeros((n_targets, len(scales.local)))
    for place, j in enumerate(active):
        scales.local[working[j]] = kept[place]
        for k in range(n_targets):
            weights[k, working[j]] = drawn[k, place]
    return weights


@compiled
def reversible_moves(
    data: Products,
    working: np.ndarray,
    prior: Shrinkage,
    scales: Scales,
    effort: float,
    rng: np.random.Generator,
) -> None:
    """Make a share ``effort`` of a sweep's moves on the local scales, keeping detailed balance.

    Births and deaths come in a random order, before and after the relocations, so that the
    sequence is as likely backwards. The result can then serve as a Metropolis proposal.
    """
    first, local = int(prior.intercept_precision > 0), scales.local[working]
    precisions = variances(prior, local, scales.shared)
    for j in range(len(working)):
        precisions[j] = 1 / precisions[j] if scales.included[working[j]] else 0.0
    block = np.arange(first, len(working))
    counts = _Counts(len(scales.local) - first, len(block), 0)
    part, moving = _beside(data, precisions, np.arange(first), block), local[block]
    factor = factorize(part, precisions[block], len(block))
    order = np.empty(int(np.ceil(effort * len(block))), np.int64)
    for is_second in range(2):
        if is_second:
            n_lifted = int(2 * effort * factor.size[0] + rng.random()) if factor.size[0] else 0
            _relocate(factor, part, prior, scales, moving, n_lifted, True, rng)
        for i in range(len(order)):
            order[i] = int(rng.random() * len(block))
        _flip(factor, part, prior, scales, moving, counts, order, rng)
    for j in range(len(block)):
        basis = working[first + j]
        scales.local[basis], scales.included[basis] = moving[j], factor.slots[j] >= 0


@compiled
def _split(homes: np.ndarray, home: int, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bases of a block, and the active ones outside it."""
    inside, outside = np.empty(len(homes), np.int64), np.empty(len(homes), np.int64)
    n_inside = n_outside = 0
    for j in range(len(homes)):
        if homes[j] == home:
            inside[n_inside], n_inside = j, n_inside + 1
        elif precisions[j] > 0:
            outside[n_outside], n_outside = j, n_outside + 1
    return inside[:n_inside], outside[:n_outside]
