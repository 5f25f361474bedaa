"""A Gaussian process under Gaussian noise, which needs no annealing."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.mcmc.bridging import Estimate
from bayeskern.model.sparse import SparseModel
from bayeskern.process import marginal

_HIGHEST_SE = 0.3  # of importance sampling, which then has about ten effective draws


def is_exact_process(model: SparseModel, max_centres: int | None) -> bool:
    """Whether its weights integrate out exactly, with every row an inducing row."""
    is_whole = (max_centres or np.inf) >= len(model.data.centre_rows)
    is_affordable = len(model.data.X) <= marginal.MOST_ROWS
    is_normal = model.is_plain and model.likelihood.is_additive and model.data.noise_shape is None
    return model.prior.is_whitened and is_normal and is_whole and is_affordable


def _log_prior(model: SparseModel, points: np.ndarray) -> np.ndarray:
    """Of the logarithms of the kernel's variables and of τ, but for τ's Jacobian."""
    total = HalfCauchy(model.prior.constants(1).scale).log_density(np.exp(points[:, -1]))
    return total + model.kernel_prior.log_density(points[:, :-1])


def by_importance(
    model: SparseModel, rng: np.random.Generator, tolerance: float, factors: tuple[float, ...]
) -> tuple[Estimate, dict[float, float]]:
    """Return log Z, and its change when the priors' scales are times each factor."""
    found, changes = marginal.log_marginal_likelihood(model, rng, tolerance), {}
    points, shares = found.points[found.shares > 0], found.shares[found.shares > 0]
    for factor in factors:
        prior = replace(model.prior, scale=factor * model.prior.constants(1).scale)
        other = replace(model, prior=prior, kernel_prior=model.kernel_prior.scaled(factor))
        logs = np.log(shares) + _log_prior(other, points) - _log_prior(model, points)
        changes[factor] = float(logsumexp(logs))
        if np.linalg.norm(softmax(logs)) > _HIGHEST_SE:  # these draws cannot stand for its own
            again = marginal.log_marginal_likelihood(other, rng, _HIGHEST_SE)
            changes[factor] = again.log_z - found.log_z
    return Estimate(found.log_z, found.se, np.nan, np.nan, found.se <= _HIGHEST_SE), changes
