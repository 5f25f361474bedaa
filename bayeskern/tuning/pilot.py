"""Cheaper stand-ins for a likelihood that needs Laplace's method, while the search runs."""

from dataclasses import replace

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Gaussian
from bayeskern.model.data import TrainingData
from bayeskern.tuning.kernel_learning import learn_kernel
from bayeskern.tuning.options import Options, Sparsity
from bayeskern.tuning.trials import ROUGH

_OUTLYING = 4.5  # median absolute residuals, which are three sds of normal noise


def gaussian_pilot(
    options: Options, data: TrainingData, part: TrainingData
) -> tuple[Options, TrainingData]:
    """Return the problem on which to choose the kernel: if need be, a Gaussian one like it."""
    likelihood, kernel = options.likelihood, options.kernel
    is_slow = not (likelihood.is_conjugate or likelihood.is_separable)
    if kernel is None or not (is_slow and kernel.is_unfinished):
        return options, data
    targets = np.zeros(data.given_y.shape)
    if likelihood.is_additive:  # outliers are best told by a first fit
        rough = likelihood.pilot_targets(part.X, part.y, part.weights)
        kernel = learn_kernel(kernel, part.X, rough, part.weights)
        f = options.posterior(part, kernel, Sparsity(), **ROUGH).latent_mean(data.X)
        distances = np.abs(data.y - f)
        targets[data.rows] = np.where(distances > _OUTLYING * np.median(distances), f, data.y).T
    else:
        targets[data.rows] = likelihood.pilot_targets(data.X, data.y, data.weights)
    return replace(options, likelihood=Gaussian()), replace(data, given_y=targets)


def with_parameters_held(options: Options, data: TrainingData, kernel: Kernel | None) -> Options:
    """Fix the likelihood's parameters at those of one fit, so that no fold has to find them."""
    if options.likelihood.is_conjugate or not options.model(data, kernel).parameter_priors:
        return options
    fitted = options.posterior(data, kernel, Sparsity(), **ROUGH).likelihood
    return replace(options, likelihood=fitted)
