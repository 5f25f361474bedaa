"""Leave-one-out predictions from posterior draws, by Pareto-smoothed importance sampling."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayeskern.estimators.base import SparseEstimator
from bayeskern.inference.posterior import by_blocks
from bayeskern.kernels import as_kernel
from bayeskern.solvers.quadratic import log_softmax
from bayeskern.tuning.fitted import Fit
from bayeskern.validation.metrics import normal_log_density
from bayeskern.validation.predictions import Predictions, output_names
from bayeskern.validation.problem import Problem

_LEAST_DRAWS = 100


def obstacle(estimators: dict[Any, Any], problem: Problem) -> str | None:
    """Say why reweighting the draws would not stand for refitting without a row."""
    for name, estimator in estimators.items():
        if not (isinstance(estimator, SparseEstimator) and estimator.inference in ("mcmc", "nuts")):
            return f"{name!r} is not a bayeskern estimator with inference='mcmc' or 'nuts'"
        if getattr(estimator, "likelihood", "gaussian") != "gaussian":
            return f"{name!r} has neither a Gaussian nor a logistic likelihood"
        if estimator.draws * estimator.chains < _LEAST_DRAWS:
            return f"{name!r} has fewer than {_LEAST_DRAWS} draws"
        if hasattr(estimator, "kernel") and as_kernel(estimator.kernel).is_unfinished:
            return f"the kernel of {name!r} is tuned on all rows, the one left out among them"
    if problem.inputs.max() + 1 < len(problem.inputs):
        return "some rows repeat, and would stand in for one another"
    return None


def leave_one_out(fitted: SparseEstimator, problem: Problem) -> tuple[Predictions, int]:
    """Return each row's prediction from the others, and how many Pareto k values are too high."""
    rows, outputs = np.arange(len(problem.y)), output_names(problem.y)
    parts = np.concatenate(
        [by_blocks(partial(_reweigh, fit), rows, fit.options.draws) for fit in fitted.fits_], axis=1
    )
    first, second, log_density, is_unsafe = np.moveaxis(parts, -1, 0)
    y, n_unsafe = np.asarray(problem.y), int(is_unsafe.any(axis=1).sum())
    if (classes := problem.classes) is not None:
        labels = classes[first.argmax(axis=1)]
        return Predictions(y, labels, outputs, None, first, log_density[:, :1], classes), n_unsafe
    y = y.astype(np.float64).reshape(len(rows), -1)
    return Predictions(y, first, outputs, np.sqrt(second), None, log_density), n_unsafe


def _reweigh(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """Return rows × outputs or classes × (mean, variance, log density, whether k is too high)."""
    from arviz_stats.base import array_stats

    assert fit.variables is not None
    data = fit.model.data
    values = np.concatenate(chains := fit.latent_draws(data.given_X[rows]))
    y, sigma = data.given_y[rows].T, np.zeros((1, 1, 1))
    if data.n_classes:
        logs = log_softmax(values)
        values, pointwise = np.exp(logs), logs[:, y, np.arange(len(rows))]
    else:
        sigma = fit.variables["sigma"].reshape(len(values), -1, 1)
        pointwise = normal_log_density(y, values, sigma)
    joint = pointwise.sum(axis=1).T
    log_weights, pareto_k = np.full(joint.shape, -np.log(len(values))), np.zeros(len(rows))
    # A row that every draw predicts alike has no tail to fit, and needs no reweighting.
    for row in np.flatnonzero(np.ptp(joint, axis=1) > 1e-6):
        likelihood = np.exp(joint[row] - joint[row].max()).reshape(len(chains), -1)
        r_eff = float(array_stats.ess(likelihood, method="mean", relative=True))
        log_weights[row], pareto_k[row] = array_stats.psislw(joint[row], r_eff)
    log_weights = log_weights.T[:, None]
    weights = np.exp(log_weights)
    mean = np.sum(weights * values, axis=0)
    variance = np.sum(weights * ((values - mean) ** 2 + sigma**2), axis=0)
    # Outputs that share a fit are scored jointly, and split the score evenly.
    log_density = logsumexp(log_weights + joint.T[:, None], axis=0) / pointwise.shape[1]
    is_unsafe = ~(pareto_k <= min(1 - 1 / np.log10(len(values)), 0.7))
    return np.stack(np.broadcast_arrays(mean, variance, log_density, is_unsafe), -1).swapaxes(0, 1)
