"""One pass of the collapsed sampler for a prior with an atom at zero.

The working set is cut into blocks by likeness to a random basis, which keeps near twins together.
While one block moves, the other active bases are integrated out by matrix products, so each birth,
death or relocation touches a small factor.

An inactive basis is in the working set only by chance. Given the set, the odds for including it
are therefore divided by that chance, whose negative logarithm is its rarity.
Groups of bases are held as they are, since `grouped.py` moves them.
"""

import numpy as np

from bayeskern.mcmc.sweeps import collapsed
from bayeskern.mcmc.sweeps.collapsed import System
from bayeskern.runtime import compiled
from bayeskern.solvers import shrinkage
from bayeskern.solvers.factor import (
    Factor,
    Products,
    add,
    contribution,
    delete,
    factorize,
    misfits,
    scores,
)
from bayeskern.solvers.primitives import exp, log, self_product, whiten_in_place
from bayeskern.solvers.shrinkage import GLOBAL, SLAB, Scales, Shrinkage

_FLIP_PASSES = 3
_BLOCK_SIZE = 110
_HOPELESS = 100.0  # nats behind the best place


@compiled
def birth_log_odds(prior: Shrinkage, n_bases: int, n_others: int) -> float:
    """Return the log prior odds for one of ``n_bases`` bases, beside ``n_others`` active ones."""
    return np.log((1 + n_others) / (prior.exclusion + n_bases - n_others - 1))


@compiled
def _flip(
    factor: Factor,
    data: Products,
    prior: Shrinkage,
    scales: Scales,
    local: np.ndarray,
    rarity: np.ndarray,
    n_bases: int,
    active_elsewhere: int,
    rng: np.random.Generator,
) -> None:
    """Propose for each basis in turn its birth, with a scale from the prior, or its death."""
    n_targets, size = data.projections.shape
    log_global, extra = scales.shared[GLOBAL], shrinkage.extra_precision(prior, scales.shared[SLAB])
    sparsity, quality, slots = np.empty(size), np.empty(size), factor.slots
    scores(factor, data, scales.noise, sparsity, quality)
    for j in range(size):
        is_active = slots[j] >= 0
        others = active_elsewhere + factor.size[0] - is_active
        if not is_active:
            local[j] = shrinkage.draw_local(prior, rng)
        precision = np.exp(-local[j] - log_global) + extra
        gain = rarity[j] + birth_log_odds(prior, n_bases, others)
        gain += contribution(1 / precision, sparsity[j], quality[j], n_targets)
        if (-gain if is_active else gain) > -rng.standard_exponential():
            if is_active:
                delete(factor, j)
            else:
                add(factor, data, j, precision)
            scores(factor, data, scales.noise, sparsity, quality)


@compiled
def draw_place(
    factor: Factor,
    variance: float,
    sparsity: np.ndarray,
    quality: np.ndarray,
    rarity: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Draw the inactive basis that takes a weight of this prior variance, from its posterior."""
    size, n_targets, slots = len(rarity), len(factor.cross), factor.slots
    chances, highest, total = np.empty(size), -np.inf, 0.0
    for j in range(size):
        spread = 1 + variance * max(sparsity[j], 0.0)
        gain = rarity[j] + 0.5 * (variance * quality[j] / spread - n_targets * log(spread))
        chances[j] = gain if slots[j] < 0 else -np.inf
    for j in range(size):
        highest = max(highest, chances[j])
    for j in range(size):
        chances[j] = exp(max(chances[j] - highest, -_HOPELESS)) * (slots[j] < 0)
    for j in range(size):
        total += chances[j]
        chances[j] = total
    drawn = total * rng.random()
    for j in range(size):
        if chances[j] > drawn:
            return j
    return int(np.argmin(slots))  # the scores have overflowed


@compiled
def _relocate(
    factor: Factor,
    data: Products,
    prior: Shrinkage,
    scales: Scales,
    local: np.ndarray,
    rarity: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> None:
    """Lift out active bases in turn, and redraw where each goes and its scale (Gibbs moves)."""
    n_targets, size = data.projections.shape
    log_global, extra = scales.shared[GLOBAL], shrinkage.extra_precision(prior, scales.shared[SLAB])
    sparsity, quality = np.empty(size), np.empty(size)
    for _ in range(count):
        basis = factor.active[int(rng.random() * factor.size[0])]
        variance, value = 1 / factor.precisions[basis], local[basis]
        delete(factor, basis)
        scores(factor, data, scales.noise, sparsity, quality)
        basis = draw_place(factor, variance, sparsity, quality, rarity, rng)
        fit = sparsity[basis], quality[basis], n_targets
        local[basis] = collapsed.update_local(value, fit, prior, scales.shared, rng)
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
    cholesky = collapsed.cholesky_with_diagonal(submatrix(data.gram, held, held), precisions)
    known = submatrix(data.projections, np.arange(n_targets), held)
    solved = np.concatenate((submatrix(data.gram, block, held), known))
    whiten_in_place(cholesky, solved)
    explained = self_product(solved, True)
    for i in range(size):
        for j in range(size):
            gram[i, j] -= explained[i, j]
    for k in range(n_targets):
        totals[k] -= explained[size + k, size + k]
        for j in range(size):
            projections[k, j] -= explained[size + k, j]
    return Products(gram, projections, totals, data.n_rows)


@compiled
def working_set(scales: Scales, rng: np.random.Generator) -> np.ndarray:
    """Return the active bases, and each of the others by its chance."""
    chosen, size = np.empty(len(scales.local), np.int64), 0
    for j in range(len(chosen)):
        if scales.included[j] or (rng.random() < scales.chances[j] and scales.leaders[j] < 0):
            chosen[size], size = j, size + 1
    return chosen[:size]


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
    """Sweep a working set, given its products or those of all bases. Returns weights, K × P."""
    n_working, first = len(working), int(prior.intercept_precision > 0)
    places = working if len(data.gram) > n_working else np.arange(n_working)
    local, rarity, noise = scales.local[working], -np.log(scales.chances[working]), scales.noise
    precisions, homes = shrinkage.variances(prior, local, scales.shared), np.full(n_working, -1)
    n_blocks = max(n_working // _BLOCK_SIZE, 1)
    likeness = np.zeros(n_working)
    if n_blocks > 1:
        likeness = data.gram[places[first + int(rng.random() * (n_working - first))]][places]
    for j in range(n_working):
        precisions[j] = 1 / precisions[j] if scales.included[working[j]] else 0.0
        if j >= first and scales.leaders[working[j]] < 0:
            homes[j] = _home(likeness, j, n_blocks)
    n_bases, n_uncounted = len(scales.local) - first, first
    for j, leader in enumerate(scales.leaders):
        if 0 <= leader != j:
            n_bases, n_uncounted = n_bases - 1, n_uncounted + scales.included[j]
    for home in range(n_blocks):
        block, held = _split(homes, home, precisions)
        part = _beside(data, precisions[held], places[held], places[block])
        factor = factorize(part, precisions[block], len(block))
        moving, rare = local[block], rarity[block]
        for _ in range(_FLIP_PASSES):
            _flip(factor, part, prior, scales, moving, rare, n_bases, len(held) - n_uncounted, rng)
            n_lifted = (factor.size[0] + _FLIP_PASSES - 1) // _FLIP_PASSES
            _relocate(factor, part, prior, scales, moving, rare, n_lifted, rng)
            if learn_noise:
                rates = collapsed.draw_noise_rates(noise, rng)
                collapsed.draw_noise(noise, rates, misfits(factor, part), data.n_rows, rng)
        for place, j in enumerate(block):
            local[j], precisions[j] = moving[place], factor.precisions[place]
            scales.local[working[j]], scales.included[working[j]] = local[j], precisions[j] > 0
    active = places[_split(homes, n_blocks, precisions)[1]]
    projections = submatrix(data.projections, np.arange(len(noise)), active)
    gram = submatrix(data.gram, active, active)
    system = System(False, gram, projections, data.totals, data.n_rows)
    return collapsed.finish_sweep(system, prior, scales, learn_noise, adaptation, rng)


@compiled
def _home(likeness: np.ndarray, basis: int, n_blocks: int) -> int:
    """Return a basis's block, by its rank in likeness."""
    rank = 0
    for j in range(len(likeness) * (n_blocks > 1)):
        rank += likeness[j] < likeness[basis]
    return rank * n_blocks // len(likeness)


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
