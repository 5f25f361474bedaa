"""Leave-one-out predictions from posterior draws, by Pareto-smoothed importance sampling."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayeskern.comparison.predictions import Predictions, output_names
from bayeskern.comparison.problem import Problem
from bayeskern.estimators.base import SparseEstimator
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.kernels import as_kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import Compound
from bayeskern.likelihoods.distributions.predictive import Outputs
from bayeskern.support.rows import by_blocks

_LEAST_DRAWS = 100
_RESAMPLED_DRAWS = 512


def obstacle(estimators: dict[Any, Any], problem: Problem) -> str | None:
    """Say why reweighting the draws would not stand for refitting without a row."""
    exact = [name for name, engine in ENGINES.items() if engine.is_exact]
    for name, estimator in estimators.items():
        if not (isinstance(estimator, SparseEstimator) and estimator.inference in exact):
            engines = " or ".join(map(repr, exact))
            return f"{name!r} is not a bayeskern estimator with inference={engines}"
        if estimator.draws * estimator.chains < _LEAST_DRAWS:
            return f"{name!r} has fewer than {_LEAST_DRAWS} draws"
        if hasattr(estimator, "kernel") and as_kernel(estimator.kernel).is_unfinished:
            return f"the kernel of {name!r} is tuned on all rows, the one left out among them"
    for name in problem.conditions:
        return f"{name} asks for folds"
    if not problem.is_complete.all():
        return "some rows lack a target"
    if problem.inputs.max() + 1 < len(problem.inputs):
        return "some rows repeat, and would stand in for one another"
    return None


def tuned_noise(fitted: dict[Any, SparseEstimator]) -> str | None:
    """Say the same of a reason that only the fits show."""
    for name, estimator in fitted.items():
        if any(fit.model.data.noise_shape is not None for fit in estimator.fits_):
            return (
                f"the varying noise of {name!r} is tuned on all rows, the one left out among them"
            )
    return None


class _Resampled(Compound):
    """A mixture in which each row has its own choice of the posterior's draws."""

    def __init__(self, likelihood: Likelihood, values: np.ndarray, chosen: np.ndarray) -> None:
        self.likelihood, self.values, self.chosen = likelihood, values, chosen
        self.latent = Latent(values.mean(axis=0), values.var(axis=0))
        self.shares = np.full(len(values), 1 / len(values))
        self.mean, self.variance = self._over_rows(self._moments)

    def _nodes(self, rows: np.ndarray) -> tuple[Likelihood, np.ndarray]:
        return self.likelihood.take(self.chosen[..., rows]), self.values[..., rows]


def leave_one_out(fitted: SparseEstimator, problem: Problem) -> tuple[Predictions, int]:
    """Return each row's prediction from the others, and how many Pareto k values are too high."""
    rows, outputs, y = np.arange(len(problem.y)), output_names(problem.y), np.asarray(problem.y)
    parts, densities, is_unsafe = [], [], np.zeros(len(rows), dtype=bool)
    for fit in fitted.fits_:
        found = by_blocks(partial(_reweigh, fit), rows, fit.options.engine.draws, axis=-1)
        (log_density, unsafe), rest = found[:2], found[2:]
        densities.append(log_density)
        is_unsafe |= unsafe[0] > 0
        parts.append(rest)
    log_density, n_unsafe = np.concatenate(densities).T, int(is_unsafe.sum())
    if (classes := problem.classes) is not None:
        chances = parts[0][0].T
        labels = classes[chances.argmax(axis=1)]
        return Predictions(y, labels, outputs, None, chances, log_density[:, :1], classes), n_unsafe
    mixtures = [
        _Resampled(fit.posterior.likelihood, values, chosen.astype(int))
        for fit, (values, chosen) in zip(fitted.fits_, (np.split(p, 2) for p in parts), strict=True)
    ]
    joined, y = Outputs(mixtures, False), y.astype(np.float64).reshape(len(rows), -1)
    result = Predictions(y, joined.mean, outputs, joined.std, None, log_density, None, [joined])
    return result, n_unsafe


def _reweigh(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """Return a stack of outputs × rows: the log density, whether k is too high, and the rest.

    The rest is the classes' probabilities, or else resampled values of f and then their numbers.
    """
    data, likelihood = fit.model.data, fit.posterior.likelihood
    values = np.concatenate(chains := fit.latent_draws(data.given_X[rows]))
    y = data.given_y[rows].T
    joint = likelihood.log_density(y, values).sum(axis=1)
    # A row of weight 0 has been left out already.
    log_weights, is_unsafe = _smoothed(np.where(data.given_weights[rows], joint, 0.0), len(chains))
    weights = np.exp(log_weights)
    # Outputs that share a fit are scored jointly, and split the score evenly.
    log_density = logsumexp(log_weights + joint, axis=0) / len(y)
    if data.n_classes:
        each = [likelihood.log_density(0 * y + k, values)[:, 0] for k in range(data.n_classes)]
        rest = [np.sum(weights * np.exp(each), axis=1)]
    else:
        # Systematic resampling in the order of f adds almost no Monte Carlo error.
        order = np.argsort(values[:, 0], axis=0)
        totals = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)[:-1]
        levels = (np.arange(_RESAMPLED_DRAWS) + 0.5) / _RESAMPLED_DRAWS
        ranks = np.transpose([np.searchsorted(cumulative, levels) for cumulative in totals.T])
        chosen = np.take_along_axis(order, ranks, axis=0)[:, None]
        rest = [*np.take_along_axis(values, chosen, axis=0), *chosen]
    return np.stack(np.broadcast_arrays(log_density, is_unsafe, *rest))


def _smoothed(log_likelihood: np.ndarray, n_chains: int) -> tuple[np.ndarray, np.ndarray]:
    """Return log importance weights, draws × rows, and whether each row's k is too high."""
    from arviz_stats.base import array_stats

    n_draws, n_rows = log_likelihood.shape
    log_weights, pareto_k = np.full((n_draws, n_rows), -np.log(n_draws)), np.zeros(n_rows)
    # A row that every draw predicts alike has no tail to fit, and needs no reweighting.
    for row in np.flatnonzero(np.ptp(log_likelihood, axis=0) > 1e-6):
        logs = log_likelihood[:, row]
        likelihood = np.exp(logs - logs.max()).reshape(n_chains, -1)
        r_eff = float(array_stats.ess(likelihood, method="mean", relative=True))
        log_weights[:, row], pareto_k[row] = array_stats.psislw(logs, r_eff)
    return log_weights, ~(pareto_k <= min(1 - 1 / np.log10(n_draws), 0.7))
