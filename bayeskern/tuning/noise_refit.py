"""Fitting again under the noise that the residuals showed, at the speed of a Gaussian fit.

Student-t noise is normal given a precision for each row. So a fit to rows that are weighted by
their expected precisions is a step of expectation-maximisation.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayeskern.inference.evidence import Selection
from bayeskern.likelihoods import Gaussian, StudentT
from bayeskern.likelihoods.calibration import Calibration, student_widening
from bayeskern.likelihoods.noise import weighted_quantile
from bayeskern.likelihoods.student_t import NU_PRIOR
from bayeskern.model.basis import KernelBasis
from bayeskern.model.data import TrainingData
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.model.remainder import MeanFunction
from bayeskern.tuning.fitted import Fit
from bayeskern.tuning.held_out import latent_at_rows
from bayeskern.tuning.noise_learning import Noise, Ramps, learn_noise, normal_noise, shrinkage
from bayeskern.tuning.options import Options
from bayeskern.tuning.residuals import Residuals
from bayeskern.tuning.stages import Search, Stage

_FARTHEST = 8.0  # scales; a row beyond has no weight, and its size must not place the priors
_MOST_SEARCHES, _MOST_WIDENING = 3, 5.0
SPOILT = 0.5
"""Nats a row by which a search's noise must be wrong for its kernel to be in doubt."""
_SETTLED = 0.1  # likewise, where a search is cheap
_FEWEST_ROWS = 8.0
_POINT_MASS, _WILD_SCORE = 0.2, 8.0


class NoiseFit(NamedTuple):
    """A stage's residuals, and the noise that they show."""

    residuals: Residuals
    noise: Noise

    @classmethod
    def of(cls, residuals: Residuals) -> "NoiseFit":
        """What missing cells hide is not noise, and estimators allow for it row by row."""
        data = residuals.data
        if data.has_gap is not None and residuals.stage.options.noise != "varying":
            is_complete = ~data.has_gap[data.rows[residuals.rows]]
            if 0.5 <= is_complete.mean() < 1 and cls._learnt(residuals.take(is_complete)).is_plain:
                return cls(residuals, normal_noise(residuals.errors))
        return cls._learnt(residuals)

    @classmethod
    def _learnt(cls, residuals: Residuals) -> "NoiseFit":
        options, errors = residuals.stage.options, residuals.errors
        is_forced, ramps = options.noise == "varying", None
        if options.learns_noise_shape(residuals.data) and (is_forced or not _is_swayed(residuals)):
            X, kernel = residuals.data.X, residuals.stage.model.basis.kernel
            mean, rows = residuals.mean, residuals.rows
            if residuals.data.n_groups:
                mean = residuals.stage.posterior.latent_mean(X[rows])[0]
            has_graph = kernel is None or kernel.is_symmetric
            ramps = Ramps(
                mean if has_graph else None, X[:, :0] if options.is_precomputed else X, rows, errors
            )
        return cls(residuals, learn_noise(errors, ramps, _may_be_heavy(residuals), is_forced))

    @property
    def is_plain(self) -> bool:
        return self.noise.nu == np.inf and self.noise.shape is None

    @property
    def log_densities(self) -> np.ndarray:
        """Of y itself, whatever its likelihood's scale."""
        residuals = self.residuals
        jacobians = residuals.stage.model.likelihood.transformed(residuals.y)[2]
        return self.noise.log_densities(residuals.errors) + jacobians

    @property
    def score(self) -> float:
        return float(self.log_densities @ self.residuals.weights)


def _is_swayed(residuals: Residuals) -> bool:
    """Whether one row has moved the leave-one-out means of all the others.

    Its own mean then gives it away, and noise that varies with the mean would pass for its cause.
    """
    stage, squares = residuals.stage, residuals.errors.squares
    is_first = stage.tuning.held_out is None and stage.model.data is residuals.data
    return is_first and 2 * squares.max() > squares.sum() and _may_be_heavy(residuals)


def _may_be_heavy(residuals: Residuals) -> bool:
    """Where many rows share one value, Student-t noise would call all the others outliers.

    There, and where it would make sampling ten times as slow, only a wild row calls for it.
    """
    stage, errors = residuals.stage, residuals.errors
    if not (stage.options.chooses_likelihood and stage.model.likelihood.is_additive):
        return False
    if "censored" in residuals.data.known:
        return False
    counts = np.bincount(np.unique(residuals.y, return_inverse=True)[1], errors.weights)
    mean_square = np.average(errors.squares, weights=errors.weights)
    is_slow = not stage.options.engine.is_calibrated and stage.options.has_slow_tails(stage.optimum)
    return bool(
        (counts.max() < _POINT_MASS * counts.sum() and not is_slow)
        or errors.squares.max() > _WILD_SCORE**2 * mean_square
    )


class _Weighted(NamedTuple):
    """The rows under the noise that was found."""

    data: TrainingData  # with its shape
    stand_in: TrainingData  # and with each row's precision too
    size: float  # by which the shape was divided, for a mean square of 1


def _finished(shape: NoiseShape, stage: Stage) -> NoiseShape:
    """Give a shape the mean that it reads, in a form that outlasts the stage."""
    if shape.sources.min() >= 0:
        return shape
    level, weights, basis = stage.posterior.mean_function
    if basis.kernel is not None:
        rows = getattr(basis, "rows", basis.indices)
        weights, basis = basis.dual(weights), KernelBasis(basis.kernel, basis.centres, rows)
    return replace(shape, mean=MeanFunction(level, weights, basis))


def _weighted(noise_fit: NoiseFit) -> _Weighted:
    (residuals, noise), size = noise_fit, 1.0
    data, stage = residuals.data, residuals.stage
    if noise.shape is not None:
        data = data.with_noise(shape := _finished(noise.shape, stage))
        size = float(np.sqrt(np.average(data.conditions.noise_factor**2, weights=data.weights)))
        given = data.given_conditions
        given = replace(given, noise_factor=given.noise_factor / size)
        data = replace(
            data, given_conditions=given, noise_shape=replace(shape, level=-np.log(size))
        )
    if noise.nu == np.inf:
        return _Weighted(data, data, size)
    f = latent_at_rows(stage.posterior, np.arange(len(data.X))).mean
    variance = np.median(residuals.errors.scaled) * (noise.level * size) ** 2
    return _Weighted(data, _stand_in(data, f, np.sqrt(variance), noise.nu), size)


def _stand_in(data: TrainingData, f: np.ndarray, sigma: Any, nu: float) -> TrainingData:
    """Return the rows with their expected precisions, under Student-t noise about f."""
    conditions = data.conditions
    sd = Gaussian(sigma, conditions=conditions).sd
    scores = (data.y - f) / sd
    widening = shrinkage(scores[0] ** 2, nu) ** -0.5
    own = widening if conditions.noise_factor is None else widening * conditions.noise_factor
    bars = None if conditions.y_std is None else widening * conditions.y_std
    y = np.where(np.abs(scores) > _FARTHEST, f + sd * np.sign(scores) * _FARTHEST, data.y)
    return data.standing_in(y, replace(conditions, noise_factor=own, y_std=bars))


def resumed(
    earlier: Fit, options: Options, data: TrainingData, start: Selection, search: Search
) -> Stage:
    """Return the optimum for more rows, under the likelihood and the noise of an earlier fit."""
    data, fitted = data.with_noise(earlier.model.data.noise_shape), earlier.corrected
    if not options.chooses_likelihood:
        return search.optimize(options, data, earlier.tuning, start)
    if not hasattr(fitted.likelihood, "nu") or data.n_groups:
        options = replace(options, likelihood=earlier.options.likelihood)
        return search.optimize(options, data, earlier.tuning, start)
    sigma, nu = (
        np.sqrt(fitted.likelihood.latent_noise + fitted.function),
        float(fitted.likelihood.nu),
    )
    stand_in = _stand_in(data, earlier.posterior.latent_mean(data.X), sigma.item(), nu)
    return _as_student(search.optimize(options, stand_in, earlier.tuning, start), data, nu)


def _misweighting(used: TrainingData, wanted: TrainingData) -> float:
    """Return the nats a row that one set of precisions loses where another is right."""
    ratios = used.precisions / wanted.precisions
    return float(np.log(ratios.mean()) - np.log(ratios).mean()) / 2


def settled(noise_fit: NoiseFit, search: Search) -> NoiseFit:
    """Search again under the noise found, where that is cheap or the first search was spoilt."""
    for count in range(_MOST_SEARCHES):
        stage, data = noise_fit.residuals.stage, noise_fit.residuals.data
        if noise_fit.is_plain:
            break
        stand_in = _weighted(noise_fit).stand_in
        is_cheap = stage.options.is_cheap_to_search(data)
        loss = _misweighting(stage.model.data, stand_in)
        if is_cheap and count and loss < _SETTLED:
            break
        if not is_cheap and (loss < SPOILT or not _has_wild_tails(noise_fit)):
            break
        again = search.run(stage.options, stand_in)
        rival = NoiseFit.of(Residuals.of(again, data, noise_fit.residuals))
        if rival.score < noise_fit.score:
            break
        noise_fit = rival
    return noise_fit


def _has_wild_tails(noise_fit: NoiseFit) -> bool:
    """Whether outliers alone could have spoilt the search, as noise that varies does not."""
    residuals, noise = noise_fit
    if noise.nu == np.inf:
        return False
    errors = residuals.errors
    scores = errors.squares / errors.variances(noise.factor)
    ratios = 1 / shrinkage(scores, noise.nu)
    loss = np.log(np.average(ratios, weights=errors.weights)) - np.average(
        np.log(ratios), weights=errors.weights
    )
    return bool(loss > 2 * SPOILT)


def refitted(noise_fit: NoiseFit, search: Search) -> Stage:
    """Return the stage whose model has the noise that was found."""
    residuals, noise = noise_fit
    stage, (data, stand_in, size) = residuals.stage, _weighted(noise_fit)
    if noise_fit.is_plain and stage.model.data is residuals.data:
        return stage
    stage = search.again(stage, stage.options, stand_in)
    # A shape has seen these residuals, and each of its parts rests on only a share of them.
    count, tuning = residuals.weights.sum(), stage.tuning
    optimism, count = 1 + noise.optimism / count, max(count / (1 + noise.optimism), _FEWEST_ROWS)
    if noise.nu < np.inf:
        stage = _as_student(stage, data, noise.nu)
    if noise.nu < np.inf and stage.model.prior.is_whitened:  # only Gaussian noise is inflated
        square = optimism * _held_out_square(noise_fit, stage, size)
        stage = _with_scale(stage, square)
        tuning = replace(
            tuning, calibration=Calibration(square, np.zeros(1), count), inflation=None
        )
    elif tuning.calibration is not None:
        square = optimism * _held_out_square(noise_fit, stage, size)
        tuning = replace(
            tuning, calibration=Calibration(square, tuning.calibration.function_share, count)
        )
    elif tuning.inflation is not None:
        tuning = replace(
            tuning, inflation=optimism * student_widening(count) ** 2 * tuning.inflation
        )
    return replace(stage, tuning=tuning)


def _held_out_square(noise_fit: NoiseFit, stage: Stage, size: float) -> np.ndarray:
    """Return the σ² that the residuals show, under the likelihood of a refitted stage."""
    residuals, noise = noise_fit
    variance = residuals.variance
    if not residuals.data.known & {"y_std", "groups"}:
        variance = residuals.relative_variance * noise.factor**2
    factor = None if noise.shape is None else noise.factor / noise.level / size
    bound = stage.posterior.likelihood.given(replace(residuals.conditions, noise_factor=factor))
    likelihood, y, _ = bound.transformed(residuals.y[None])
    summary = np.array([residuals.mean, variance])[:, None]
    square = likelihood.score(summary, y, residuals.weights, stage.model.scale).correction
    if noise.nu == np.inf:
        return square
    return _covering(likelihood.with_noise(np.sqrt(square)), summary, y, residuals.weights)


def _with_scale(stage: Stage, square: np.ndarray) -> Stage:
    """Return the same posterior of the weights, relative to another σ².

    One step of reweighting leaves a process's σ too high, and calibration only ever raises it.
    """
    optimum = stage.optimum
    ratio = float(square[0] / optimum.noise[0])
    moved = optimum._replace(
        noise=square,
        precisions=optimum.precisions * ratio,
        root=optimum.root / np.sqrt(ratio),
        point=optimum.point | {"sigma": np.log(square[0]) / 2},
    )
    return replace(stage, optimum=moved)


def _covering(noise: Any, summary: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return σ², raised if need be until intervals cover: real tails can be heavier than ν allows.

    Where that takes too much, the rows outside are mistakes, and intervals describe the others.
    """
    (mean,), (variance,) = summary
    own = replace(noise.conditions, y_std=None)
    squares = (((y[0] - mean) / ndtri(0.975)) ** 2 - variance) / noise.width_ratio**2 - noise.sd**2
    ratios = 1 + squares / noise.given(own).sd ** 2
    missed, needed = (
        np.average(ratios > 1, weights=weights),
        weighted_quantile(ratios, 0.95, weights),
    )
    is_short = missed > 0.05 + 2 * np.sqrt(0.05 * 0.95 / weights.sum())
    return noise.sigma**2 * (needed if is_short and needed < _MOST_WIDENING**2 else 1.0)


def _as_student(stage: Stage, data: TrainingData, nu: float) -> Stage:
    """Read a fit to weighted rows as one under Student-t noise."""
    normal, optimum = stage.posterior.likelihood, stage.optimum
    sigma = float(np.ravel(normal.unit(1.0))[0])
    options = replace(stage.options, likelihood=StudentT())
    point = optimum.point | {"sigma": np.log(sigma), "nu": np.log(nu - NU_PRIOR.least)}
    model = replace(stage.model, data=data, likelihood=options.likelihood)
    f, used = latent_at_rows(stage.posterior, np.arange(len(data.X))).mean, stage.model.data
    exact = StudentT(sigma, nu, conditions=data.conditions).total(data.y, f, data.weights)
    excess = exact - normal.given(used.conditions).total(used.y, f, data.weights)
    point = {name: np.asarray(point[name]) for name in model.hyperpriors if name in point}
    optimum = optimum._replace(point=point, log_evidence=optimum.log_evidence + excess)
    return replace(stage, options=options, model=model, optimum=optimum)
