"""One sweep of a continuous prior, under a likelihood that is not Gaussian.

The scales move under a Gaussian surrogate, the weights are carried along as in `coupling.py`, and
the exact likelihood judges the outcome.
"""

import numpy as np

from bayeskern.mcmc.moves.centred import shift_global, update_active
from bayeskern.mcmc.moves.coupling import carried_weights, residuals
from bayeskern.mcmc.moves.weights import TARGET_ACCEPTANCE, Entries, place_functions, tries
from bayeskern.mcmc.sweeps import collapsed
from bayeskern.mcmc.sweeps.collapsed import System
from bayeskern.mcmc.sweeps.dense import sweep_locals
from bayeskern.runtime import compiled
from bayeskern.solvers import shrinkage
from bayeskern.solvers.exact import Form
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, SLAB, Scales, Shrinkage

# Each has a step: the share of the local scales that move, and the angle that the weights turn by.
_LOCALS, _WEIGHTS = 2, 3
N_STEPS = 4
_MOST_STEPS = (np.inf, np.inf, 1.0, np.pi / 2)
_ROUND = (_LOCALS, GLOBAL, _WEIGHTS, _LOCALS, SLAB, GLOBAL, _WEIGHTS)


@compiled
def _swept(
    dual: System, prior: Shrinkage, scales: Scales, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the local scales after a sweep of some. In a random order, that is reversible."""
    first, order = int(prior.intercept_precision > 0), np.arange(len(scales.local))
    for j in range(first, len(order)):
        other = j + int(rng.random() * (len(order) - j))
        order[j], order[other] = order[other], order[j]
    local, result = scales.local[order], np.empty(len(order))
    system = System(True, dual.matrix[order], dual.targets, dual.totals, dual.n_rows)
    count = first + int(np.ceil(share * (len(order) - first)))
    sweep_locals(system, prior, local, scales.shared, scales.noise, count, rng)
    for j in range(len(order)):
        result[order[j]] = local[j]
    return result


@compiled
def carried_sweep(
    form: Form,
    entries: Entries,
    dual: System,
    cheapest: System,
    prior: Shrinkage,
    scales: Scales,
    steps: np.ndarray,
    adaptation: float,
    rng: np.random.Generator,
) -> None:
    """Move one function's scales and weights, given two forms of the surrogate's system."""
    weights, noise, size = entries.weights, scales.noise, len(entries.weights)
    place_functions(form, entries)
    update_active(prior, scales.local, scales.shared, weights**2, 1, rng)
    present = collapsed.collapse(cheapest, shrinkage.variances(prior, scales.local, scales.shared))
    normals = rng.standard_normal(size + dual.matrix.shape[1])
    gap = weights - carried_weights(dual, cheapest, present, normals, rng)
    normals += np.concatenate((gap / np.sqrt(present.variances), gap @ dual.matrix))
    for move in _ROUND:
        if (move == SLAB and not prior.slab_scale) or (move == _LOCALS and prior.family == RIDGE):
            continue
        local, shared, trial, turned = scales.local, scales.shared.copy(), present, normals
        log_odds = -0.5 * np.sum(residuals(dual, weights) ** 2)
        if move == _WEIGHTS:
            angle = steps[move] * (0.3 + 0.7 * rng.random())
            turned = np.cos(angle) * normals + np.sin(angle) * rng.standard_normal(len(normals))
        elif move == _LOCALS:
            local = _swept(dual, prior, scales, steps[move], rng)
            trial = collapsed.collapse(cheapest, shrinkage.variances(prior, local, shared))
        else:
            shared[move] += steps[move] * rng.standard_normal()
            trial = collapsed.collapse(cheapest, shrinkage.variances(prior, local, shared))
            for at, logs, sign in ((trial, shared, 1.0), (present, scales.shared, -1.0)):
                log_odds += sign * collapsed.log_marginal(at, 0.0, noise, 0 * noise)
                log_odds += sign * shrinkage.shared_log_density(prior, logs[GLOBAL], logs[SLAB])
        carried = carried_weights(dual, cheapest, trial, turned, rng)
        log_odds += 0.5 * np.sum(residuals(dual, carried) ** 2)
        accepted = tries(form, entries, np.arange(size), carried - weights, log_odds, rng)
        if accepted:
            present, normals = trial, turned
            for j in range(size):
                scales.local[j] = local[j]
            scales.shared[GLOBAL], scales.shared[SLAB] = shared[GLOBAL], shared[SLAB]
        factor = np.exp(adaptation * (accepted - TARGET_ACCEPTANCE))
        steps[move] = min(steps[move] * factor, _MOST_STEPS[move])
        if move == _LOCALS:
            shift_global(prior, scales.local, scales.shared, rng)
