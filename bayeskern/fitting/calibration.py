"""A type-II fit's uncertainty: the reference process's, and one factor from rows left out."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayeskern.fitting.choice.stages import Stage
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.kernel_fit import site_noise
from bayeskern.fitting.reference import reference
from bayeskern.fitting.type_ii import Solved, left_out, like_rows, whole_variance
from bayeskern.inference.posterior import Posterior
from bayeskern.likelihoods.predicting import Corrected
from bayeskern.model.data import TrainingData
from bayeskern.process.effort import SAMPLE_ROWS

_MOST_OPTIMISM = 0.75  # of a variance; the prior holds most of very many parameters


def allowance(n_fitted: float, data: TrainingData) -> float:
    """Return the factor on a variance that so many numbers, fitted to the same rows, call for."""
    return 1 + min(n_fitted / data.counts.sum(), _MOST_OPTIMISM)


def calibrated_on_columns(fit: Fit, stage: Stage) -> Fit:
    """Return ARD's fit with the noise, and at least the function's variance, that folds show."""
    likelihood, _, scatter, factor = _correction(stage)
    usual = np.median(stage.cavities.variance, axis=1, keepdims=True) * (not stage.data.n_groups)
    return replace(fit, corrected=Corrected(likelihood, np.maximum(factor - 1, 0) * usual, scatter))


def calibrated(fit: Fit, stage: Stage, solved: Solved) -> Fit:
    """Return a kernel fit with the variances that it should predict with."""
    options, data, process, dense = stage.options, stage.data, stage.process, solved.process
    assert process is not None
    if dense is not None:
        known: Any = dense.model.basis if options.is_exact(data) else None
        fit = replace(fit, reference=reference(solved, process, site_noise(stage), known))
    hidden = 0.0 if dense is None or not options.is_exact(data) else _hidden_gap(fit, dense)
    optimism = 0.0  # how many numbers were fitted to rows that are then scored as left out
    if options.is_exact(data) or options.is_process:
        optimism = stage.n_parameters
    elif not (stage.likelihood.is_separable or stage.held_out):
        stage = _on_fitted_errors(fit, stage, solved)
        optimism = 0.0 if fit.reference is None else solved.posterior.n_vectors
    inflation = 1.0 if stage.held_out else allowance(optimism, data)
    likelihood, _, scatter, factor = _correction(stage.judge, inflation)
    bound = likelihood.given(data.conditions).adding_up(data.y, solved.f, data.weights)
    likelihood = bound.given(likelihood.conditions)
    if options.is_exact(data):  # a function that is easy between its rows is no easier beyond them
        factor = np.maximum(factor, 1.0)
    tuning = replace(fit.tuning, amplitude=process.amplitude * np.ravel(factor))
    fit = replace(fit, tuning=tuning, corrected=Corrected(likelihood, hidden, scatter))
    if fit.reference is None:
        return replace(fit, posterior=_scaled(fit.posterior, np.ravel(factor)))
    return replace(fit, reference=_scaled(fit.reference, np.ravel(factor)))


def allowing_for(fit: Fit, n_parameters: int) -> Fit:
    """Return a process's fit widened for a kernel that was given, but learnt from the same rows."""
    likelihood = fit.corrected.likelihood
    if not likelihood.has_noise:
        return fit
    factor = allowance(n_parameters, fit.model.data)
    likelihood = likelihood.with_noise(np.sqrt(factor * likelihood.latent_noise))
    corrected = fit.corrected._replace(likelihood=likelihood)
    return replace(fit, posterior=_scaled(fit.posterior, np.array([factor])), corrected=corrected)


def _correction(stage: Stage, inflation: float = 1.0) -> Corrected:
    data, learns_noise, (rows, weights) = stage.data, stage.options.learns_noise, stage.scored
    bound = stage.likelihood.given(data.conditions.take(rows))
    y, cavities = data.y[:, rows], stage.cavities.take(rows)
    found = bound.calibrated(y, cavities, weights, learns_noise)
    likelihood = found.likelihood.given(stage.likelihood.conditions)
    if stage.process is not None:
        likelihood = likelihood.with_stretch(y, cavities, weights)
    if not likelihood.has_noise:
        return found._replace(likelihood=likelihood)
    inflation *= 1 + stage.optimism / data.counts.sum()
    if learns_noise:
        likelihood = likelihood.with_noise(np.sqrt(inflation * likelihood.latent_noise))
    return Corrected(likelihood, factor=inflation * found.factor)


def _hidden_gap(fit: Fit, exact: Posterior) -> np.ndarray:
    """Return the variance of the part of the exact process's mean that the reference must not hold.

    It peaks at the rows if they are noisy, and between them if not.
    """
    rows, reference = fit.model.data.X, fit.reference
    assert reference is not None
    between = np.clip(like_rows(rows, SAMPLE_ROWS), rows.min(axis=0), rows.max(axis=0))
    variances = []
    for X in (rows, between):
        factor = fit.noise_factor(X)
        gaps = (exact.latent_mean(X) - reference.latent_mean(X)) / (1 if factor is None else factor)
        variances.append(np.quantile(gaps**2, 0.95, axis=1, keepdims=True) / ndtri(0.975) ** 2)
    return np.maximum(*variances)


def _on_fitted_errors(fit: Fit, stage: Stage, solved: Solved) -> Stage:
    """On many rows a fit can beat the inducing rows, so its noise is what its own errors show."""
    data, rows = stage.data, stage.scored[0]
    cavities = left_out(solved.posterior, solved.noise.sites, solved.f)
    if (reference := fit.reference) is not None:
        X = data.X[rows]
        variance = whole_variance(reference, fit.tuning.amplitude, X)
        cavities.variance[:, rows] = variance + fit.gap(X) ** 2
    return replace(stage, cavities=cavities).with_best_parameters()


def _scaled[P: Posterior](posterior: P, factor: np.ndarray) -> P:
    """Return the posterior with each output's covariance times a factor."""
    optimum = posterior.optimum._replace(noise=posterior.optimum.noise * factor)
    if (effects := optimum.effects) is not None:
        root, spread = (part * np.sqrt(factor[0]) for part in effects[1:])
        optimum = optimum._replace(effects=effects._replace(root=root, spread=spread))
    return replace(posterior, optimum=optimum)
