"""What a fit says of several rows together: covariances, gradients, and draws of y's mean."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.likelihoods.distributions.derived import stratified_normals
from bayeskern.model.gradient import difference_variances, gradient
from bayeskern.support.rows import by_blocks

_GROUP_NODES = 16
_N_DRAWS = 4_000  # which give an interval's width to 2%


def _added_covariance(fit: Fit, X: np.ndarray) -> np.ndarray:
    assert fit.remainder is not None
    sds, gap = np.sqrt(fit.rough_variance(X))[..., None], fit.gap(X)[..., None]
    return sds * fit.remainder.correlation(X) * sds.swapaxes(1, 2) + gap * gap.swapaxes(1, 2)


def covariance(fit: Fit, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> np.ndarray:
    """Return that of new observations: outputs × rows × rows."""
    likelihood, latent = fit.at(X, conditions)
    root = latent.root()
    joint = root @ root.swapaxes(1, 2)
    if fit.remainder is not None:
        joint += _added_covariance(fit, X)
    if fit.model.data.n_groups:
        joint += (latent.new @ latent.new.T).toarray()
        for function, root in zip(joint, latent.conditional_roots(), strict=False):
            function += (root @ root.T).toarray()
    return likelihood.covariance(latent, joint, fit.predictive(X, conditions).variance)


def _difference_variances(fit: Fit, pairs: np.ndarray) -> np.ndarray:
    def from_weights(block: np.ndarray) -> np.ndarray:
        root = fit.varying.latent_root(block.reshape(-1, pairs.shape[1]))
        return np.sum((root[:, 1::2] - root[:, ::2]) ** 2, axis=-1)

    blocks = pairs.reshape(-1, 2, pairs.shape[1])
    result = by_blocks(from_weights, blocks, fit.varying.mean.size, axis=-1)
    if fit.remainder is not None:
        result += difference_variances(partial(_added_covariance, fit), pairs)
    return result


def latent_gradient(fit: Fit, X: np.ndarray, with_std: bool, varies: np.ndarray) -> np.ndarray:
    """Return ∂f/∂x along the columns that can vary, and if asked its sd: K × rows × columns."""
    steps = fit.gradient_steps * varies
    if (posterior := fit.posterior.for_differences()) is not fit.posterior:
        fit = replace(fit, posterior=posterior)
    variances = partial(_difference_variances, fit) if with_std else None
    return gradient(fit.posterior.latent_mean, variances, X, steps)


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
    mean = fit.corrected.likelihood.stretches(len(draws)).mean() * fit.posterior.latent_mean(X)
    return draws + mean - draws.mean(axis=0)


def unshrinking(fit: Fit, X: np.ndarray, count: int) -> np.ndarray:
    """Return draws × functions of what a vague prior adds to f's change between X's halves.

    A process learns a small variance for a weak effect, and is then too sure that the effect is
    small. Under the vague prior, half a column's range may move f by y's sd, or by one logit.
    """
    if fit.reference is None and not fit.options.is_process:
        return np.zeros((count, fit.model.n_functions))
    posterior, extent, (before, after) = fit.varying.without_neighbours, fit.extent, np.split(X, 2)
    step = (posterior.features(after) - posterior.features(before)).mean(axis=0)
    mean, variance = posterior.mean @ step, np.sum((step @ posterior.spread) ** 2, axis=-1)
    prior = posterior.shared_variances()[0] * (step @ step) + 1e-300
    moves = np.sum(((after - before)[:, extent.columns] / extent.half_ranges) ** 2, axis=1)
    vague = prior + moves.mean() * posterior.model.scale**2
    growth = np.maximum(1 / (np.maximum(1 - variance / prior, 0.0) + variance / vague) - 1, 0.0)
    scores = np.random.default_rng(1).standard_normal((count, len(mean)))
    return growth * mean + np.sqrt(growth * variance) * scores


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
    is_monotone = latent.is_normal and fit.model.data.n_classes <= 2  # the mean, as f rises
    count = _N_DRAWS if is_monotone else latent.n_draws
    stretches = fit.corrected.likelihood.stretches(count)[:, None, None]
    if is_monotone:
        sd, scores = np.sqrt(latent.variance + added), stratified_normals(count)[:, None, None]
        if not np.ptp(stretches):
            f = latent.mean + ndtri(levels)[:, None, None] * sd
            return np.sort(mean_of_y(fit, X, f, conditions), axis=0)
    else:
        sd = np.sqrt(added)
        scores = np.random.default_rng(0).standard_normal((count, len(added), 1))

    def block(rows: np.ndarray) -> np.ndarray:
        f = (latent.mean[:, rows] if is_monotone else latent.draws(rows)) + sd[:, rows] * scores
        means = mean_of_y(fit, X[rows], stretches * f, conditions.take(rows))
        return np.quantile(means, levels, axis=0)

    return by_blocks(block, np.arange(len(X)), scores.size, axis=-1)
