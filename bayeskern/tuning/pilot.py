"""Cheaper stand-ins for a model that is slow to fit, while the search runs."""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Gaussian
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.model.data import TrainingData
from bayeskern.model.priors import ARD
from bayeskern.tuning.kernel_learning import MOST_ROWS, learn_kernel
from bayeskern.tuning.options import LARGE, Options, Sparsity
from bayeskern.tuning.trials import ROUGH

_OUTLYING = 4.5  # median absolute residuals, which are three sds of normal noise
_FIRST_SCATTER = 0.01  # beside the error bars' mean square
# So that bases on the columns which are constant in a group leave its effect to the group.
_FIRST_SPARSITY, _FIRST_VECTORS = Sparsity(1.5), 60


def gaussian_pilot(
    options: Options, data: TrainingData, part: TrainingData
) -> tuple[Options, TrainingData]:
    """Return the problem on which to choose the kernel: if need be, a Gaussian one like it."""
    likelihood, kernel, conditions = options.likelihood, options.kernel, data.conditions
    is_fast = likelihood.is_separable or (likelihood.is_conjugate and not data.known)
    if kernel is None or is_fast or not kernel.is_unfinished:
        return options, data
    y, factor = data.y, None
    if not likelihood.is_additive:
        y = likelihood.given(conditions).pilot_targets(data.X, y, data.weights).T
    if likelihood.is_additive or data.n_groups:
        first = _first_fit(options, data, part)
    if likelihood.is_additive:
        f = LatentAt(first, data.X, conditions=conditions).mean
        sd = np.ravel(first.likelihood.given(conditions).unit(1.0)) * np.ones(len(data.X))
        factor = sd / np.sqrt(np.average(sd**2, weights=data.weights))
        if not likelihood.is_conjugate:  # outliers are best told by a first fit
            distances = np.abs(y - f) / factor
            y = np.where(distances > _OUTLYING * np.median(distances), f, y)
        if (sides := conditions.censored) is not None:
            # A draw from beyond each limit has the same noise as the other rows. Its mean has less.
            shares = np.log(np.random.default_rng(0).random(len(sd))) + log_ndtr(
                sides * (f - y) / sd
            )
            y = np.where(sides, f - sides * sd * ndtri_exp(shares), y)
        factor = factor if np.ptp(factor) else None
    if data.n_groups:
        y = y - first.effects.mean[:, conditions.groups]
    stand_in = data.standing_in(y, Conditions(noise_factor=factor))
    return replace(options, likelihood=Gaussian()), stand_in


def _first_fit(options: Options, data: TrainingData, part: TrainingData) -> NormalPosterior:
    if data.n_groups:  # a learnt kernel would fit the groups' effects
        options = replace(options, prior=ARD(), max_vectors=_FIRST_VECTORS)
        return options.posterior(data, _guess(options, part), _FIRST_SPARSITY, **ROUGH)
    assert options.kernel is not None
    weights, bars = part.precisions, part.conditions.y_std
    if bars is not None and bars.any():
        weights = weights / (bars**2 / np.mean(bars**2) + _FIRST_SCATTER)
    rough = options.likelihood.pilot_targets(part.X, part.y, part.weights)
    kernel = learn_kernel(options.kernel, part.X, rough, weights)
    return options.posterior(part, kernel, Sparsity(), **ROUGH)


def _guess(options: Options, data: TrainingData) -> Kernel | None:
    if options.kernel is None or not options.kernel.is_unfinished:
        return options.kernel
    some = data.take(data.sample(MOST_ROWS))
    rough = options.likelihood.given(some.conditions).pilot_targets(some.X, some.y, some.weights)
    return options.kernel.initialized(some.X, rough)


def with_parameters_held(options: Options, data: TrainingData, kernel: Kernel | None) -> Options:
    """Fix the likelihood's parameters at those of one fit, so that no fold has to find them."""
    model = options.model(data, kernel)
    if model.hyperpriors.keys() <= set(model.basis_inputs):
        return options
    fitted = options.posterior(data, kernel, options.first_sparsity(data), **ROUGH)
    return replace(options, likelihood=fitted.likelihood, group_std=fitted.group_std or None)


def held_for_search(options: Options, data: TrainingData) -> Options:
    """Hold those parameters from the start, where no Gaussian pilot will spare the folds."""
    has_pilot = options.kernel is not None and options.kernel.is_unfinished
    if options.likelihood.is_separable:
        if not (data.n_groups or options.likelihood.free_priors(np.ones(1))):
            return options
    elif has_pilot or not data.known:
        return options
    part = data if data.n_groups else data.take(data.sample(LARGE))
    first = replace(options, prior=ARD(), max_vectors=_FIRST_VECTORS) if has_pilot else options
    held = with_parameters_held(first, part, _guess(options, part))
    return replace(options, likelihood=held.likelihood, group_std=held.group_std)
