"""Moves on the scales with the weights held, which need no likelihood.

They are fast where the data pin the weights down, as moves with the weights integrated out are
where the data do not. So the sampler takes both in turn (Yu and Meng, 2011).
"""

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.solvers import shrinkage
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, SLAB, Shrinkage

_PASSES, _SHARED_STEPS = 2, 4
_LOCAL_STEP = 1.8  # 2.4 sds of log ξ, under the default prior


@compiled
def shift_global(
    prior: Shrinkage, local: np.ndarray, shared: np.ndarray, rng: np.random.Generator
) -> None:
    """Trade τ against all local scales, which leaves the weights' variances as they are."""
    first = int(prior.intercept_precision > 0)
    step, accepted, objective = 3.0 / np.sqrt(len(local) + 1), 0.0, 0.0
    for attempt in range(_SHARED_STEPS + 1):
        shift = accepted + (step * rng.standard_normal() if attempt else 0.0)
        trial = shrinkage.shared_log_density(prior, shared[GLOBAL] + shift, shared[SLAB])
        for j in range(first, len(local)):
            trial += shrinkage.local_log_density(prior, local[j] - shift)
        if attempt == 0 or trial - objective > -rng.standard_exponential():
            accepted, objective = shift, trial
    shared[GLOBAL] += accepted
    for j in range(first, len(local)):
        local[j] -= accepted


@compiled
def _log_normal(precision: float, square: float, n_targets: int) -> float:
    return 0.5 * (n_targets * np.log(precision) - precision * square)


@compiled
def _walk_shared(
    prior: Shrinkage,
    local: np.ndarray,
    shared: np.ndarray,
    squares: np.ndarray,
    n_targets: int,
    rng: np.random.Generator,
) -> None:
    first, trial, objective = int(prior.intercept_precision > 0), shared.copy(), 0.0
    step, inverses = 3.4 / np.sqrt(n_targets * len(local) + 1), np.exp(-local)
    n_shared = 2 if prior.slab_scale > 0 else 1
    for attempt in range(n_shared * _SHARED_STEPS + 1):
        which = attempt % n_shared
        if attempt:
            trial[which] += (step if which == GLOBAL else 1.0) * rng.standard_normal()
        value = shrinkage.shared_log_density(prior, trial[GLOBAL], trial[SLAB])
        inverse, extra = np.exp(-trial[GLOBAL]), shrinkage.extra_precision(prior, trial[SLAB])
        for j in range(first, len(local)):
            value += _log_normal(inverse * inverses[j] + extra, squares[j], n_targets)
        if attempt == 0 or value - objective > -rng.standard_exponential():
            shared[which], objective = trial[which], value
        trial[which] = shared[which]


@compiled
def update_active(
    prior: Shrinkage,
    local: np.ndarray,
    shared: np.ndarray,
    squares: np.ndarray,
    n_targets: int,
    rng: np.random.Generator,
) -> None:
    """Update the shared scales and the included local ones, given their weights' squares."""
    for _ in range(_PASSES):
        _walk_shared(prior, local, shared, squares, n_targets, rng)
        if prior.family == RIDGE:
            return
        extra = shrinkage.extra_precision(prior, shared[SLAB])
        for m in range(int(prior.intercept_precision > 0), len(local)):
            trial, log_ratio = local[m] + _LOCAL_STEP * rng.standard_normal(), 0.0
            for value, sign in ((trial, 1.0), (local[m], -1.0)):
                fit = _log_normal(np.exp(-value - shared[GLOBAL]) + extra, squares[m], n_targets)
                log_ratio += sign * (fit + shrinkage.local_log_density(prior, value))
            if log_ratio > -rng.standard_exponential():
                local[m] = trial
        shift_global(prior, local, shared, rng)
