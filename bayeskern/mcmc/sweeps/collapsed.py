"""The collapsed sampler's moves that do not depend on how the bases are swept.

The weights are integrated out in one of two forms. The primal form factorises G + Λ on the
active bases. The dual form factorises B itself, in the r dimensions that the bases span.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeskern.mcmc.moves.centred import shift_global, update_active
from bayeskern.runtime import compiled
from bayeskern.solvers import shrinkage
from bayeskern.solvers.factor import LEAST_NOISE, combine_rows, contribution, solve_lower
from bayeskern.solvers.primitives import factor_in_place, self_product
from bayeskern.solvers.shrinkage import GAMMA, GLOBAL, RIDGE, SLAB, Scales, Shrinkage

_SLICE_WIDTH = 16.0
_LOWEST_JUMP, _HIGHEST_JUMP = -14.0, 3.0  # of log ξ, for a gamma prior
_TARGET_ACCEPTANCE = 0.4
_SHARED_STEPS = 3  # under a continuous prior, where each costs little beside the local scales

type Scores = tuple[float, float, int]  # a basis's sparsity and quality, and the count of targets


class System(NamedTuple):
    """A Gaussian likelihood for the included bases."""

    is_dual: bool
    matrix: np.ndarray  # primal: the Gram matrix. Dual: the bases' coordinates, P × r
    targets: np.ndarray  # primal: projections, K × M. Dual: the targets' coordinates, K × r
    totals: np.ndarray  # primal: the sums of squares. Dual: their part outside the span
    n_rows: float


class Collapsed(NamedTuple):
    """A system with the weights integrated out at given variances."""

    variances: np.ndarray
    cholesky: np.ndarray
    whitened: np.ndarray  # L⁻¹ times each target
    log_det: float
    misfit: np.ndarray


@compiled
def scatter(coordinates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return coordinatesᵀ · diag(weights) · coordinates, for weights of 0 or more."""
    scaled = np.empty(coordinates.shape)
    for j in range(len(weights)):
        root = np.sqrt(weights[j])
        for i in range(coordinates.shape[1]):
            scaled[j, i] = root * coordinates[j, i]
    return self_product(scaled, False)


@compiled
def cholesky_with_diagonal(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor of matrix + diag(diagonal)."""
    total = matrix.copy()
    for i in range(len(total)):
        total[i, i] += diagonal[i]
        total[i, i + 1 :] = 0.0
    factor_in_place(total)
    return total


@compiled
def solve_upper(cholesky: np.ndarray, vector: np.ndarray) -> None:
    """Replace v by L⁻ᵀv."""
    for i in range(len(cholesky) - 1, -1, -1):
        value = vector[i] / cholesky[i, i]
        vector[i] = value
        for j in range(i):
            vector[j] -= cholesky[i, j] * value


@compiled
def collapse(system: System, variance: np.ndarray) -> Collapsed:
    """Integrate the weights out, given their variances relative to σ²."""
    log_det = 0.0
    if system.is_dual:
        identity = np.ones(system.matrix.shape[1])
        cholesky = cholesky_with_diagonal(scatter(system.matrix, variance), identity)
    else:
        cholesky = cholesky_with_diagonal(system.matrix, 1 / variance)
        for value in variance:
            log_det += np.log(value)
    whitened = solve_lower(cholesky, system.targets)
    misfit, sign = system.totals.copy(), 1.0 if system.is_dual else -1.0
    for i in range(len(cholesky)):
        log_det += 2 * np.log(cholesky[i, i])
        for k in range(len(misfit)):
            misfit[k] += sign * whitened[k, i] ** 2
    return Collapsed(variance, cholesky, whitened, log_det, misfit)


@compiled
def log_marginal(
    collapsed: Collapsed, n_rows: float, noise: np.ndarray, rates: np.ndarray
) -> float:
    """Up to a constant. Where a rate is positive, σ² ~ InverseGamma(½, rate) is integrated out."""
    total = -0.5 * len(noise) * collapsed.log_det
    for k in range(len(noise)):
        if rates[k] > 0:
            misfit = max(collapsed.misfit[k], LEAST_NOISE * n_rows)
            total -= 0.5 * (n_rows + 1) * np.log(rates[k] + 0.5 * misfit)
        else:
            total -= 0.5 * collapsed.misfit[k] / noise[k]
    return total


@compiled
def _jump_local(
    local: float, fit: Scores, prior: Shrinkage, shared: np.ndarray, rng: np.random.Generator
) -> float:
    """Propose log ξ from its gamma prior or from a flat band, with even odds.

    That prior spreads over thousands of units in which the weight is nil, too far for a slice.
    """
    log_global, extra = shared[GLOBAL], shrinkage.extra_precision(prior, shared[SLAB])
    width = _HIGHEST_JUMP - _LOWEST_JUMP
    is_drawn = rng.random() < 0.5
    trial = shrinkage.draw_local(prior, rng) if is_drawn else _LOWEST_JUMP + width * rng.random()
    log_ratio = 0.0
    for value, sign in ((trial, 1.0), (local, -1.0)):
        variance = 1 / (np.exp(-value - log_global) + extra)
        log_ratio += sign * contribution(variance, *fit)
        if _LOWEST_JUMP <= value <= _HIGHEST_JUMP:
            density = np.exp(shrinkage.local_log_density(prior, value) - math.lgamma(prior.nu))
            log_ratio -= sign * np.log1p(1 / (width * density))
    return trial if log_ratio > -rng.standard_exponential() else local


@compiled
def update_local(
    local: float, fit: Scores, prior: Shrinkage, shared: np.ndarray, rng: np.random.Generator
) -> float:
    """Slice-sample one log ξ. The bracket is wide, so that it can jump between on and off."""
    # A random choice keeps the move reversible, as a proposal must be.
    if prior.family == GAMMA and rng.random() < 0.5:
        return _jump_local(local, fit, prior, shared, rng)
    log_global, extra = shared[GLOBAL], shrinkage.extra_precision(prior, shared[SLAB])
    lower = local - _SLICE_WIDTH * rng.random()
    upper, trial, threshold = lower + _SLICE_WIDTH, local, 0.0
    for attempt in range(60):
        variance = 1 / (np.exp(-trial - log_global) + extra)
        objective = contribution(variance, *fit)
        objective += shrinkage.local_log_density(prior, trial)
        if attempt == 0:
            threshold = objective - rng.standard_exponential()
        elif objective > threshold:
            return trial
        elif trial < local:
            lower = trial
        else:
            upper = trial
        trial = lower + (upper - lower) * rng.random()
    return local


@compiled
def draw_noise_rates(noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A half-Cauchy σ is an inverse-gamma σ² with a random rate; draw that rate."""
    rates = np.empty(len(noise))
    for k in range(len(noise)):
        rates[k] = rng.standard_exponential() / (1 + 1 / noise[k])
    return rates


@compiled
def draw_noise(
    noise: np.ndarray,
    rates: np.ndarray,
    misfit: np.ndarray,
    n_rows: float,
    rng: np.random.Generator,
) -> None:
    """Redraw each σ² in place, with the weights integrated out."""
    for k in range(len(noise)):
        half_misfit = 0.5 * max(misfit[k], LEAST_NOISE * n_rows)
        noise[k] = (rates[k] + half_misfit) / rng.standard_gamma(0.5 * (n_rows + 1))


@compiled
def finish_sweep(
    system: System,
    prior: Shrinkage,
    scales: Scales,
    learn_noise: bool,
    adaptation: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Update the shared scales, then draw the noise and return weights, K × P.

    The system is that of the included bases.
    """
    shared, noise, active = scales.shared, scales.noise, np.flatnonzero(scales.included)
    local, n_shared = scales.local[active], 2 if prior.slab_scale > 0 else 1
    if prior.family != RIDGE:
        shift_global(prior, local, shared, rng)
    rates = draw_noise_rates(noise, rng) if learn_noise else np.zeros(len(noise))
    current = collapse(system, shrinkage.variances(prior, local, shared))
    objective = log_marginal(current, system.n_rows, noise, rates)
    objective += shrinkage.shared_log_density(prior, shared[GLOBAL], shared[SLAB])
    for attempt in range(n_shared if prior.exclusion else _SHARED_STEPS):
        moved, which = shared.copy(), attempt % n_shared
        moved[which] += scales.step_sizes[which] * rng.standard_normal()
        trial = collapse(system, shrinkage.variances(prior, local, moved))
        trial_objective = log_marginal(trial, system.n_rows, noise, rates)
        trial_objective += shrinkage.shared_log_density(prior, moved[GLOBAL], moved[SLAB])
        accepted = trial_objective - objective > -rng.standard_exponential()
        if accepted:
            current, objective, shared[which] = trial, trial_objective, moved[which]
        scales.step_sizes[which] *= np.exp(adaptation * (accepted - _TARGET_ACCEPTANCE))
    if learn_noise:
        draw_noise(noise, rates, current.misfit, system.n_rows, rng)
    scales.evidence[0] = log_marginal(current, system.n_rows, noise, 0 * rates)
    for log_noise in np.log(noise[: len(noise) * learn_noise]):
        log_prior = shrinkage.half_cauchy_log_density(log_noise)
        scales.evidence[0] += log_prior - 0.5 * system.n_rows * log_noise
    drawn = draw_weights(system, current, noise, rng)
    weights, squares = np.zeros((len(noise), len(scales.local))), np.zeros(len(active))
    for place, j in enumerate(active):
        for k in range(len(noise)):
            weights[k, j] = drawn[k, place]
            squares[place] += drawn[k, place] ** 2 / noise[k]
    if prior.exclusion:  # the data pin down the weights of the few bases that are in
        update_active(prior, local, shared, squares, len(noise), rng)
    for place, j in enumerate(active):
        scales.local[j] = local[place]
    return weights


@compiled
def draw_weights(
    system: System, collapsed: Collapsed, noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the weights from their Gaussian conditional, K × bases."""
    cholesky, variance = collapsed.cholesky, collapsed.variances
    weights = np.empty((len(noise), len(variance)))
    for k in range(len(noise)):
        sigma, row = np.sqrt(noise[k]), weights[k]
        for j in range(len(row)):
            row[j] = sigma * rng.standard_normal()
        if not system.is_dual:
            for j in range(len(row)):
                row[j] += collapsed.whitened[k, j]
            solve_upper(cholesky, row)
            continue
        # A draw from the prior, corrected by its own misfit (Bhattacharya et al., 2016).
        for j in range(len(row)):
            row[j] *= np.sqrt(variance[j])
        gap = np.empty((1, len(cholesky)))
        combine_rows(system.matrix, row, gap[0])
        for i in range(len(cholesky)):
            gap[0, i] = system.targets[k, i] - gap[0, i] - sigma * rng.standard_normal()
        solved = solve_lower(cholesky, gap)[0]
        solve_upper(cholesky, solved)
        for j in range(len(row)):
            pull = 0.0
            for i in range(len(solved)):
                pull += system.matrix[j, i] * solved[i]
            row[j] += variance[j] * pull
    return weights
