"""The mean of y under a fit's posterior, from which bands, contrasts and effects are read."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.likelihoods.distributions.compound import stratified_normals
from bayeskern.support.batching import by_blocks

_GROUP_NODES = 16
_N_DRAWS = 4_000  # which give an interval's width to 2%


def function_draws(fit: Fit, X: np.ndarray) -> np.ndarray:
    """Return draws × functions × rows of f, jointly over the rows, about its exact mean."""
    engine = replace(fit.options.engine, chains=1, draws=_N_DRAWS)
    if fit.reference is not None and not fit.posterior.n_vectors:
        # Rows that cannot be predicted one by one may still show an effect, as the process does.
        fit = fit.with_fields(posterior=fit.reference)
    sized = fit
    if fit.posterior.is_normal:  # whose draws are made on demand
        sized = fit.with_fields(options=replace(fit.options, engine=engine), seed=0)
    draws = np.concatenate(sized.latent_draws(X))
    return draws + fit.posterior.latent_mean(X) - draws.mean(axis=0)


def mean_of_y(
    fit: Fit, X: np.ndarray, f: np.ndarray, conditions: Conditions = NO_CONDITIONS
) -> np.ndarray:
    """Return it at draws of f, or each class's probability. New groups are averaged over."""
    likelihood, latent = fit.at(X, conditions)
    likelihood, between = likelihood.typical(), latent.between
    if fit.model.is_nonnegative:
        sd = np.sqrt(likelihood.unit(1.0) ** 2 + between)
        return f * ndtr(f / sd) + sd * np.exp(-((f / sd) ** 2) / 2) / np.sqrt(2 * np.pi)
    if likelihood.is_additive or not np.any(between):
        return likelihood.mean_given(f)
    nodes = np.tile(stratified_normals(_GROUP_NODES)[:, None, None], (1, f.shape[1], 1))
    shifts = np.random.default_rng(0).permuted(nodes, axis=0) * np.sqrt(between)
    return np.sum([likelihood.mean_given(f + shift) / len(shifts) for shift in shifts], axis=0)


def median_of_y(fit: Fit, f: np.ndarray) -> np.ndarray:
    """Return it at draws of f; for counts, their rate."""
    likelihood = fit.corrected.likelihood.typical()
    return np.exp(f) if likelihood.has_log_link else likelihood.mean_given(f)


def band(
    fit: Fit, X: np.ndarray, conditions: Conditions, levels: tuple[float, float], noise: np.ndarray
) -> np.ndarray:
    """Return quantiles × outputs × rows of that mean. ``noise`` is a variance that is not f's."""
    latent = fit.at(X, conditions)[1]
    added = np.maximum(latent.added - latent.between - noise, 0.0) * np.ones(latent.shape)
    if latent.is_normal and fit.model.data.n_classes <= 2:  # where the mean rises or falls with f
        f = latent.mean + ndtri(levels)[:, None, None] * np.sqrt(latent.variance + added)
        return np.sort(mean_of_y(fit, X, f, conditions), axis=0)
    scores = np.random.default_rng(0).standard_normal((latent.n_draws, len(added), 1))

    def block(rows: np.ndarray) -> np.ndarray:
        f = latent.draws(rows) + np.sqrt(added[:, rows]) * scores
        return np.quantile(mean_of_y(fit, X[rows], f, conditions.take(rows)), levels, axis=0)

    return by_blocks(block, np.arange(len(X)), scores.size, axis=-1)
