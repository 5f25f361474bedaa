"""Tuning under Student-t or Poisson likelihoods.

The kernel is chosen by the Gaussian search, on stand-in targets whose noise is nearly Gaussian.
The true likelihood then sets the sparsity and the calibration on held-out rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayeskern.graphs.model import SparseModel
from bayeskern.inference.building import build_model, design_for
from bayeskern.inference.custom.family_optimum import optimum
from bayeskern.inference.custom.predictive import Counts, Heavy, bulk, rate_moments
from bayeskern.inference.guards import guarded
from bayeskern.inference.options import Options
from bayeskern.inference.posterior import Posterior
from bayeskern.kernels import Kernel
from bayeskern.kernels.leaf import column_spread
from bayeskern.model.data import TrainingData
from bayeskern.runtime import run_all
from bayeskern.solvers.design import Design
from bayeskern.solvers.evidence import Settings
from bayeskern.tuning.calibration import Calibration, Score
from bayeskern.tuning.folds import Fold, usable
from bayeskern.tuning.kernel_learning import learn_kernel
from bayeskern.tuning.search import Tuning, tune

_MOST_ROWS, _NEIGHBOURS = 2_000, 7
_WILD = 3.0  # robust sds from the curve
_ROUGH_TOL = 0.02
_COST = 1.5  # nats for each basis, if held-out rows favour a sparser fit


def family_model(options: Options, data: TrainingData, kernel: Kernel | None) -> SparseModel:
    """Return the model with every candidate basis, under the options' likelihood."""
    return replace(build_model(options, data, kernel), family=options.likelihood)


def _rough(
    options: Options, model: SparseModel, design: Design, cost: float
) -> tuple[SparseModel, Posterior]:
    settings = guarded(options, model, cost, int(np.count_nonzero(model.data.weights)))
    settings = replace(settings, tol=_ROUGH_TOL, max_iter=Settings.max_iter)
    model, solution = optimum(model, design, settings)
    return model, Posterior.at_optimum(model, solution)


def _with_targets(data: TrainingData, y: np.ndarray, center: bool) -> TrainingData:
    """Return the same distinct rows with other targets, standardised."""
    given, location = data.given_y.copy(), np.average(y, weights=data.weights) * center
    given[data.rows, 0] = y
    scale = np.sqrt(np.average((y - location) ** 2, weights=data.weights)) or abs(location) or 1.0
    return replace(data, given_y=given, location=np.array([location]), scale=np.array([scale]))


def _tamed(y: np.ndarray, curve: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Bring values that lie wildly far from a curve back to a typical distance from it."""
    residuals = y - curve
    spread = np.quantile(np.abs(residuals), 0.7, weights=weights, method="inverted_cdf")
    return np.where(np.abs(residuals) > _WILD * spread, curve + np.sign(residuals) * spread, y)


def _stand_in(options: Options, data: TrainingData) -> TrainingData:
    """Return the rows with targets that a Gaussian search can be trusted on."""
    from sklearn.neighbors import NearestNeighbors

    y, center = data.given_y[data.rows, 0], options.fit_intercept
    if options.likelihood == "poisson":
        return _with_targets(data, np.sqrt(y + 3 / 8), center)  # Anscombe's: constant variance
    part = data.take(np.sort(np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]))
    kernel = options.kernel
    if kernel is not None and kernel.is_unfinished:
        own, rows = part.given_y[part.rows, 0], (part.X - part.X[0]) / column_spread(part.X)
        nearest = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(own))).fit(rows)
        curve = np.median(own[nearest.kneighbors(rows, return_distance=False)], axis=1)
        kernel = learn_kernel(kernel, part.X, _tamed(own, curve, part.weights), part.weights)
    model = family_model(options, part, kernel)
    curve = _rough(options, model, design_for(model, options), 0.0)[1].latent_mean(data.X)[:, 0]
    return _with_targets(data, _tamed(y, curve, data.weights), center)


def _hold_out(
    options: Options, model: SparseModel, design: Design, cost: float, fold: Fold
) -> np.ndarray:
    """Return the held-out rows' means, their variances, and the degrees of freedom."""
    model = replace(model, data=replace(model.data, weights=fold.train))
    (model, posterior), X = _rough(options, model, design, cost), model.data.X[fold.test > 0]
    moments = (
        rate_moments(posterior, X) if model.family == "poisson" else posterior.latent_moments(X)
    )
    return np.column_stack([*moments, np.full(len(X), model.nu)])


def _score(family: str, predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Score:
    """Fit what held-out rows show: σ², or the rate's relative variance beyond the posterior's."""
    from scipy.optimize import minimize_scalar

    mean, variance, nu = predicted.T
    unit, bounds = bulk(y - mean, weights)[1] ** 2 or 1e-300, (-8.0, 2.0)
    if family == "poisson":  # from far below the counts' own relative variance
        unit, bounds = 1.0, (-8.0 - np.log1p(y.max()), 3.0)

    def densities(log_value: float) -> np.ndarray:
        value = unit * np.exp(log_value)
        if family == "poisson":
            return Counts(mean, variance + value * mean**2).log_density(y)
        return Heavy(mean, variance, value**0.5, float(np.median(nu))).log_density(y)

    best = minimize_scalar(
        lambda v: -densities(v) @ weights, bounds=bounds, options={"xatol": 0.01}
    ).x
    return Score(densities(best), weights, unit * np.exp([best]))


def tune_family(options: Options, data: TrainingData, folds: list[Fold], thrifty: bool) -> Tuning:
    """As `tune`. A calibration holds σ² in y's units, or the counts' extra relative variance."""
    tuning = Tuning(options.kernel, n_rows=len(data.X))
    if options.learns_kernel:
        gaussian = replace(options, likelihood="gaussian", noise_std=None, calibrate=False)
        tuning = tune(gaussian, _stand_in(options, data), folds, thrifty)
    if not options.calibrate:
        return tuning
    folds, y = usable(folds, thrifty=thrifty), data.given_y[data.rows, 0]
    if not folds:
        unknown = 1.0 if options.likelihood == "poisson" else data.scale[0] ** 2
        return replace(tuning, calibration=Calibration(np.array([unknown]), 1))
    model = family_model(options, data, tuning.kernel)
    design = design_for(model, options)
    rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    weights = np.concatenate([fold.test[fold.test > 0] for fold in folds])

    def trial(cost: float) -> Score:
        task = partial(_hold_out, options, model, design, cost)
        return _score(
            model.family, np.concatenate(run_all(task, folds, options.n_jobs)), y[rows], weights
        )

    best, score = 0.0, trial(0.0)
    # Under overdispersion a useless basis gains that many times more, and must pay for it.
    excess = score.correction[0] * y.mean() * (model.family == "poisson")
    costs = [_COST, _COST * (1 + excess)][: 1 + int(excess > 1)]
    for cost in costs if options.method == "sequential" else ():
        rival = trial(cost)
        gain = Score(rival.pointwise - score.pointwise, weights, rival.correction)
        if gain.mean + 1e-9 >= gain.se * (excess <= 1):
            best, score = cost, rival
    return replace(tuning, cost=float(best), calibration=Calibration(score.correction, len(rows)))
