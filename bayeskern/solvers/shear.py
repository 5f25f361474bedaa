"""Births, deaths and relocations of bases under any likelihood.

Under a Gaussian surrogate, a basis with weight u and the others less u times its regression on
them are independent. So a basis enters or leaves by that shear, whose Jacobian is 1, and which
hardly moves the function where the data bind it. A move that the surrogate accepts, at little
cost, is then put to the exact likelihood (delayed acceptance: Christen and Fox, 2005).

Functions that interact, as rival classes do, move together: each makes up for a change in
another, and a basis may pass between them. An entry here is one basis of one function.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.solvers.factor import Factor, Products, add, delete, factorize, scores
from bayeskern.solvers.quadratic import Quadratic
from bayeskern.solvers.shrinkage import (
    GLOBAL,
    SLAB,
    Scales,
    Shrinkage,
    draw_local,
    extra_precision,
    has_indicator,
    local_log_density,
    variances,
)
from bayeskern.solvers.spaces import Columns
from bayeskern.solvers.sparse_sweep import birth_log_odds, draw_place, working_set

_PASSES = 4
_FLIP, _RELOCATE, _RESCALE = range(3)  # the turns of a pass
_TURN, _INDEX, _OLD, _NEW = range(4)
_LEVEL, _ANSWER, _EXPECTED, _PRECISION = range(4)


class _Sweep(NamedTuple):
    """A sweep of some entries, intercepts first. It pauses whenever it needs the likelihood."""

    data: Products  # the surrogate's
    factor: Factor
    columns: np.ndarray
    owners: np.ndarray  # the function that each entry feeds
    log_variances: np.ndarray  # log τ²ξ
    rarity: np.ndarray
    weights: np.ndarray
    change: np.ndarray  # of the weights, in the move on trial
    latent: np.ndarray  # the functions at the rows
    moved: np.ndarray  # and after that move
    log_globals: np.ndarray  # of each function
    n_bases: int
    n_groups: np.ndarray  # of bases, active in each function; they are held, and count as one each
    extra: float
    place: np.ndarray  # by _TURN and so on; the entries that leave and enter are -1 for none
    numbers: np.ndarray  # by _LEVEL and so on


@compiled
def _conditional(
    factor: Factor, data: Products, basis: int, precision: float
) -> tuple[float, float]:
    """Return the mean of an inactive basis's weight, and its sd with the sign of that mean."""
    total = precision + max(data.gram[basis, basis] - factor.norms[basis], 0.0)
    mean = (data.projections[0, basis] - factor.cross[0, basis]) / total
    return mean, np.copysign(total**-0.5, mean)


@compiled
def _shear(factor: Factor, basis: int, amount: float, change: np.ndarray) -> None:
    """Add to the weight of an inactive basis, and take its regression from the active ones."""
    size, start = factor.size[0], len(factor.slots) + 1
    regression = np.zeros(size)
    for r in range(size):
        entry, row = factor.rows[r, basis], factor.rows[r, start:]
        for slot in range(size):
            regression[slot] += entry * row[slot]
    change[basis] += amount
    for slot in range(size):
        change[factor.active[slot]] -= amount * regression[slot]


@compiled
def _move_functions(sweep: _Sweep) -> float:
    """Fill in the functions after the change of the weights; return the surrogate's gain."""
    gram, change, weights = sweep.data.gram, sweep.change, sweep.weights
    for k in range(len(sweep.moved)):
        for i in range(sweep.moved.shape[1]):
            sweep.moved[k, i] = sweep.latent[k, i]
    gain = 0.0
    for j, amount in enumerate(change):
        if amount:
            column, moved = sweep.columns[j], sweep.moved[sweep.owners[j]]
            for i in range(len(moved)):
                moved[i] += amount * column[i]
            slope = sweep.data.projections[0, j]
            for i in range(len(change)):
                slope -= gram[j, i] * (weights[i] + 0.5 * change[i])
            gain += amount * slope
    return gain


@compiled
def _relocation(
    sweep: _Sweep,
    prior: Shrinkage,
    log_variance: float,
    counts: np.ndarray,
    sparsity: np.ndarray,
    quality: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Draw a place for a weight that was lifted out. Each function has its own prior odds."""
    odds, log_odds = np.empty(len(counts)), sweep.rarity.copy()
    for k in range(len(counts)):
        odds[k] = birth_log_odds(prior, sweep.n_bases, counts[k], 0.0, 0.0, 0.0, 1)
        odds[k] += local_log_density(prior, log_variance - sweep.log_globals[k])
    best = odds.max()
    for j in range(len(log_odds)):
        log_odds[j] += odds[sweep.owners[j]] - best
    variance = 1 / (np.exp(-log_variance) + sweep.extra)
    return draw_place(sweep.factor, variance, sparsity, quality, log_odds, rng)


@compiled
def _rescale(sweep: _Sweep, entry: int, precision: float, log_factor: float) -> None:
    """Put on trial a multiple of a weight that was lifted out, without asking the surrogate.

    A likelihood that bounds a weight on one side only lets it stray where no Gaussian would.
    """
    weights, change, precisions = sweep.weights, sweep.change, sweep.factor.precisions
    _shear(sweep.factor, entry, weights[entry] * np.expm1(log_factor), change)
    _move_functions(sweep)
    cost = -log_factor
    for j in range(len(change)):
        own = precision if j == entry else precisions[j]
        cost += own * change[j] * (weights[j] + 0.5 * change[j])
    sweep.place[_OLD], sweep.place[_NEW] = entry, entry
    sweep.numbers[_EXPECTED], sweep.numbers[_PRECISION] = cost, precision


@compiled
def _propose(sweep: _Sweep, prior: Shrinkage, rng: np.random.Generator) -> bool:
    """Go on to the next move that the surrogate accepts, with the entry that leaves lifted out.

    Return False at the end of the sweep.
    """
    data, factor, logs, place = sweep.data, sweep.factor, sweep.log_variances, sweep.place
    sparsity, quality, noise = np.empty(len(logs)), np.empty(len(logs)), np.ones(1)
    # The intercepts came first and never leave, so they keep the first slots.
    first, counts = len(sweep.latent) * (prior.intercept_precision > 0), sweep.n_groups.copy()
    for entry in factor.active[first : factor.size[0]]:
        counts[sweep.owners[entry]] += 1
    scores(factor, data, noise, sparsity, quality)
    while place[_TURN] < 3 * _PASSES:
        kind, index, n_active = place[_TURN] % 3, place[_INDEX], factor.size[0] - first
        is_flip, entry = kind == _FLIP, first + index
        place[_INDEX] += 1
        if entry >= len(logs) if is_flip else index * _PASSES >= n_active:
            place[_TURN], place[_INDEX] = place[_TURN] + 1, 0
            continue
        if not is_flip:
            entry = factor.active[first + int(rng.random() * n_active)]
        is_active, owner = factor.slots[entry] >= 0, sweep.owners[entry]
        if not is_active:
            logs[entry] = draw_local(prior, rng) + sweep.log_globals[owner]
        precision = np.exp(-logs[entry]) + sweep.extra
        if is_flip:
            own = counts[owner] - is_active, 1 / precision, sparsity[entry], quality[entry], 1
            gain = sweep.rarity[entry] + birth_log_odds(prior, sweep.n_bases, *own)
            if not (-gain if is_active else gain) > -rng.standard_exponential():
                continue
        old, new, score = -1, entry, rng.standard_normal()
        sweep.change[:] = 0.0
        if is_active:
            old, new = entry, -1
            delete(factor, old)
            if kind == _RESCALE:
                _rescale(sweep, old, precision, score)
                return True
            if kind == _RELOCATE:
                scores(factor, data, noise, sparsity, quality)
                counts[owner] -= 1
                new = _relocation(sweep, prior, logs[old], counts, sparsity, quality, rng)
                counts[owner] += 1
            if new == old:
                add(factor, data, old, precision)
                scores(factor, data, noise, sparsity, quality)
                continue
            # The score goes with the weight, so that a move to a near twin changes nothing.
            mean, sd = _conditional(factor, data, old, precision)
            score = (sweep.weights[old] - mean) / sd
            _shear(factor, old, -sweep.weights[old], sweep.change)
        if new >= 0:
            logs[new] = logs[entry]
            mean, sd = _conditional(factor, data, new, precision)
            _shear(factor, new, mean + score * sd, sweep.change)
        place[_OLD], place[_NEW] = old, new
        sweep.numbers[_EXPECTED], sweep.numbers[_PRECISION] = _move_functions(sweep), precision
        return True
    return False


@compiled
def _judge(sweep: _Sweep, rng: np.random.Generator) -> None:
    """Complete the move on trial or undo it, by the exact likelihood's gain over the surrogate."""
    numbers, kept = sweep.numbers, sweep.place[_OLD]
    excess = numbers[_ANSWER] - numbers[_LEVEL] - numbers[_EXPECTED]
    if np.inf > excess > -rng.standard_exponential():
        numbers[_LEVEL], kept = numbers[_ANSWER], sweep.place[_NEW]
        for k in range(len(sweep.moved)):
            for i in range(sweep.moved.shape[1]):
                sweep.latent[k, i] = sweep.moved[k, i]
        for j in range(len(sweep.change)):
            sweep.weights[j] += sweep.change[j]
    if kept >= 0:
        add(sweep.factor, sweep.data, kept, numbers[_PRECISION])


@compiled
def _pauses(sweep: _Sweep, prior: Shrinkage, rng: np.random.Generator) -> Iterator[None]:
    """Resuming costs far less than a call. numba's generators are sound only with little state."""
    while _propose(sweep, prior, rng):
        yield None
        _judge(sweep, rng)


class Function(NamedTuple):
    """One function's part in a block. Its scales and weights are changed in place."""

    columns: Columns
    unit: float
    prior: Shrinkage
    scales: Scales
    weights: np.ndarray


def sheared_moves(
    functions: list[Function],
    latent: np.ndarray,
    surrogate: Quadratic,
    places: np.ndarray,
    log_likelihood: Callable[[np.ndarray], float],
    rng: np.random.Generator,
) -> None:
    """Sweep functions whose priors are alike, and keep their ``latent`` values in step.

    ``surrogate`` is expanded at those values, and has these functions at ``places`` among all.
    ``log_likelihood`` is exact.
    """
    prior, workings = functions[0].prior, [working_set(own.scales, rng) for own in functions]
    leaders = functions[0].scales.leaders
    workings, is_counted = [at[leaders[at] < 0] for at in workings], has_indicator(leaders)
    first, parts = int(prior.intercept_precision > 0), []
    for k, ((columns, unit, constants, scales, weights), at) in enumerate(
        zip(functions, workings, strict=True)
    ):
        precisions = scales.included[at] / variances(constants, scales.local[at], scales.shared)
        logs, rarity = scales.local[at] + scales.shared[GLOBAL], -np.log(scales.chances[at])
        parts.append(
            (unit * columns[at], np.full(len(at), k), logs, rarity, weights[at], precisions)
        )
    bases = np.concatenate(workings)
    order = np.argsort(bases >= first, kind="stable")
    if not len(order):
        return
    columns, owners, logs, rarity, weights, precisions = (
        np.concatenate(field)[order] for field in zip(*parts, strict=True)
    )
    gram, size = surrogate.gram(columns, places[owners]), len(order)
    pulls = (columns @ surrogate.gradient[places].T)[np.arange(size), owners] + gram @ weights
    data, numbers, moved = Products(gram, pulls[None], np.zeros(1), 1.0), np.zeros(4), latent.copy()
    factor = factorize(data, precisions, size)
    sweep = _Sweep(
        *(data, factor, columns, owners, logs, rarity, weights, np.empty(size), latent, moved),
        np.array([own.scales.shared[GLOBAL] for own in functions]),
        int(is_counted.sum()) - first,
        np.array([own.scales.included @ (1.0 * is_counted * (leaders >= 0)) for own in functions]),
        extra_precision(prior, functions[0].scales.shared[SLAB]),
        np.zeros(4, dtype=np.int64),
        numbers,
    )
    numbers[_LEVEL] = log_likelihood(moved)
    for _ in _pauses(sweep, prior, rng):
        numbers[_ANSWER] = log_likelihood(moved)
    for k, (own, at) in enumerate(zip(functions, workings, strict=True)):
        mine = owners == k
        own.scales.local[at] = logs[mine] - own.scales.shared[GLOBAL]
        own.scales.included[at], own.weights[at] = factor.slots[mine] >= 0, weights[mine]
