"""The priors on the weights' variances, as the compiled samplers see them.

A weight's variance is σ² / (1/(τ²ξ) + 1/c²): τ is global, ξ local, and the slab c optional.
All three are held as logarithms of variances, and densities are of those logarithms.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln, logsumexp

from bayeskern.runtime import compiled

STUDENT, HORSESHOE, LASSO, RIDGE, TABULATED, GAMMA = range(6)
GLOBAL, SLAB = range(2)

LEAST_CANDIDATES = 96
"""How many inactive bases a sparse sweep looks at, until warm-up finds that it needs more."""

# A table has a cell for each hundredth of log ξ from −40 to 40.
_TABLE_START, _TABLE_STEP, _TABLE_SIZE = -40.0, 0.01, 8_000


class Shrinkage(NamedTuple):
    """A prior's constants."""

    family: int
    scale: float  # τ ~ HalfCauchy(scale)
    nu: float = 0.0  # 1/ξ ~ Gamma(ν/2, ν/2), in the Student family; ξ ~ Gamma(ν) in GAMMA
    slab_scale: float = 0.0  # c² ~ InverseGamma(df/2, df · slab_scale²/2); 0 for no slab
    slab_df: float = 0.0
    exclusion: float = 0.0  # the share of active bases is Beta(1, exclusion); 0 for all active
    intercept_precision: float = 0.0  # 0 for no intercept
    least_precision: float = 0.0
    table: np.ndarray = np.zeros((2, 0))  # see `tabulate`
    half_normal: bool = False  # whether τ ~ HalfNormal(scale) instead
    global_shape: float = 0.0  # if positive, τ² ~ InverseGamma(global_shape, scale²) instead


def tabulate(log_density: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the log density of log ξ in each cell, and its cdf, given the log density of ξ."""
    grid = _TABLE_START + _TABLE_STEP * (np.arange(_TABLE_SIZE) + 0.5)
    logs = log_density(np.exp(grid)) + grid
    logs -= logsumexp(logs)
    return np.array([logs - np.log(_TABLE_STEP), np.cumsum(np.exp(logs))])


class Scales(NamedTuple):
    """The state of one latent function's chain, changed in place. An intercept is basis 0."""

    local: np.ndarray  # log ξ
    included: np.ndarray
    shared: np.ndarray  # log τ², log c²
    noise: np.ndarray  # σ² of each target
    step_sizes: np.ndarray  # of the random walks on the shared scales
    chances: np.ndarray  # that a sparse sweep looks at each basis while it is inactive
    evidence: np.ndarray  # one entry: log p(y, σ | scales) after the last Gaussian sweep
    leaders: np.ndarray  # the first basis of the group that each enters with, or -1 if alone


@compiled
def half_cauchy_log_density(log_variance: float) -> float:
    """Of log s², where s ~ HalfCauchy(1)."""
    size = abs(log_variance)
    return -0.5 * size - np.log(np.pi * (1 + np.exp(-size)))


@compiled
def _student_log_density(nu: float, local: float) -> float:
    return -0.5 * nu * (local + np.exp(-local))


def _student_log_normalizer(nu: float) -> float:
    return nu / 2 * np.log(nu / 2) - gammaln(nu / 2)


@compiled
def local_log_density(prior: Shrinkage, local: float) -> float:
    """Of log ξ, less `local_log_normalizer`."""
    if prior.family == STUDENT:
        return _student_log_density(prior.nu, local)
    if prior.family == HORSESHOE:
        return half_cauchy_log_density(local)
    if prior.family == LASSO:
        return local - 0.5 * np.exp(local)
    if prior.family == RIDGE:
        return 0.0
    if prior.family == GAMMA:
        return prior.nu * local - np.exp(local)
    cell = (local - _TABLE_START) / _TABLE_STEP
    return prior.table[0, int(cell)] if 0 <= cell < _TABLE_SIZE else -np.inf


def local_log_normalizer(prior: Shrinkage) -> float:
    if prior.family == STUDENT:
        return _student_log_normalizer(prior.nu)
    if prior.family == GAMMA:
        return -gammaln(prior.nu)
    return -np.log(2) if prior.family == LASSO else 0.0


@compiled
def draw_local(prior: Shrinkage, rng: np.random.Generator) -> float:
    if prior.family == STUDENT:
        return -np.log(rng.standard_gamma(prior.nu / 2) * 2 / prior.nu + 1e-300)
    if prior.family == HORSESHOE:
        return 2 * np.log(np.tan(0.5 * np.pi * rng.random()) + 1e-150)
    if prior.family == LASSO:
        return np.log(2 * rng.standard_exponential() + 1e-300)
    if prior.family == RIDGE:
        return 0.0
    if prior.family == GAMMA:  # of a shape so small that ξ itself would underflow
        return np.log(rng.standard_gamma(prior.nu + 1)) - rng.standard_exponential() / prior.nu
    level, low, high = rng.random(), -1, _TABLE_SIZE - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if prior.table[1, middle] < level else (low, middle)
    return _TABLE_START + _TABLE_STEP * (high + rng.random())


@compiled
def shared_log_density(prior: Shrinkage, log_global: float, log_slab: float) -> float:
    """Of log τ² and log c², up to the slab's constant."""
    relative = log_global - 2 * np.log(prior.scale)
    total = half_cauchy_log_density(relative)
    if prior.half_normal:
        total = 0.5 * (relative - np.exp(relative) - np.log(2 * np.pi))
    if prior.global_shape > 0:
        total = -prior.global_shape * relative - np.exp(-relative) - math.lgamma(prior.global_shape)
    if prior.slab_scale > 0:
        total += _student_log_density(prior.slab_df, log_slab - 2 * np.log(prior.slab_scale))
    return total


@compiled
def extra_precision(prior: Shrinkage, log_slab: float) -> float:
    """The part of λ that all bases share: the slab's, and the floor."""
    return prior.least_precision + (np.exp(-log_slab) if prior.slab_scale > 0 else 0.0)


@compiled
def variances(prior: Shrinkage, local: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Return 1/λ for bases that are all included."""
    extra = extra_precision(prior, shared[SLAB])
    result = np.empty(len(local))
    for j in range(len(local)):
        result[j] = 1 / (np.exp(min(-local[j] - shared[GLOBAL], 600.0)) + extra)
    if prior.intercept_precision > 0:
        result[0] = 1 / prior.intercept_precision
    return result


def draw_scales(
    prior: Shrinkage,
    n_bases: int,
    noise: np.ndarray,
    rng: np.random.Generator,
    leaders: np.ndarray | None = None,
) -> Scales:
    """Draw from the prior. ``n_bases`` counts any intercept; a noise variance of 0 is drawn."""
    share = rng.beta(1, prior.exclusion) if prior.exclusion else 1.0
    included = rng.random(n_bases) < share
    included[: int(prior.intercept_precision > 0)] = True
    leaders = np.full(n_bases, -1) if leaders is None else leaders
    included = included[group_heads(leaders)]
    relative = rng.standard_normal() if prior.half_normal else rng.standard_cauchy()
    if prior.global_shape:
        relative = (rng.standard_gamma(prior.global_shape) + 1e-100) ** -0.5
    shared = np.array([np.log((prior.scale * relative) ** 2), 0.0])
    if prior.slab_scale:
        shared[SLAB] = np.log(prior.slab_scale**2 * prior.slab_df / rng.chisquare(prior.slab_df))
    noise = np.where(noise > 0, noise, rng.standard_cauchy(len(noise)) ** 2)
    local = draw_locals(prior, n_bases, rng)
    chances = np.full(n_bases, min(LEAST_CANDIDATES / max(n_bases, 1), 1.0))
    return Scales(local, included, shared, noise, np.ones(2), chances, np.zeros(1), leaders)


def group_heads(leaders: np.ndarray) -> np.ndarray:
    """Return the basis whose indicator each basis shares."""
    return np.where(leaders < 0, np.arange(len(leaders)), leaders)


def has_indicator(leaders: np.ndarray) -> np.ndarray:
    """Return which bases count in the prior on the number that are active: one of each group."""
    return group_heads(leaders) == np.arange(len(leaders))


@compiled
def draw_locals(prior: Shrinkage, count: int, rng: np.random.Generator) -> np.ndarray:
    result = np.empty(count)
    for j in range(count):
        result[j] = draw_local(prior, rng)
    return result


@compiled
def _unnormalized(
    prior: Shrinkage, local: np.ndarray, included: np.ndarray, shared: np.ndarray
) -> np.ndarray:
    totals = np.empty(len(local))
    for index in range(len(local)):
        totals[index] = shared_log_density(prior, shared[index, GLOBAL], shared[index, SLAB])
        for j in range(int(prior.intercept_precision > 0), local.shape[1]):
            if included[index, j]:
                totals[index] += local_log_density(prior, local[index, j])
    return totals


def log_prior(
    prior: Shrinkage,
    local: np.ndarray,
    included: np.ndarray,
    shared: np.ndarray,
    leaders: np.ndarray | None = None,
) -> np.ndarray:
    """Return the log density of each of a stack of states' scales and active sets."""
    first = int(prior.intercept_precision > 0)
    n_in = included[:, first:].sum(axis=1)
    total = _unnormalized(prior, *map(np.ascontiguousarray, (local, included, shared)))
    total += n_in * local_log_normalizer(prior)
    if prior.slab_scale:
        total += _student_log_normalizer(prior.slab_df)
    counted = included if leaders is None else included[:, has_indicator(leaders)]
    return total + set_log_prior(prior, counted.sum(axis=1), counted.shape[1])


def set_log_prior(prior: Shrinkage, n_included: np.ndarray, n_bases: int) -> np.ndarray | float:
    """Return the log probability of any one active set of each size. Both count an intercept."""
    if not prior.exclusion:
        return 0.0
    n_in, n_out = n_included - int(prior.intercept_precision > 0), n_bases - n_included
    return betaln(1 + n_in, prior.exclusion + n_out) - betaln(1, prior.exclusion)


def set_log_odds(prior: Shrinkage, scales: Scales, trial: Scales) -> float:
    """Return the log prior of a trial's active set over the present one's."""
    counted = np.array([scales.included, trial.included])[:, has_indicator(scales.leaders)]
    return np.diff(set_log_prior(prior, counted.sum(axis=1), counted.shape[1]))[0]
