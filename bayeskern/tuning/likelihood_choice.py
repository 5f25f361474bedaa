"""Keeping constant Gaussian noise, unless held-out rows clearly prefer something else.

Each rival is first judged on the residuals that are at hand, which costs next to nothing. Only one
that leads there is fitted.
"""

from dataclasses import replace

import numpy as np

from bayeskern.likelihoods import Likelihood, LogNormal, NegativeBinomial, Poisson
from bayeskern.likelihoods.calibration import maximize_on_grids
from bayeskern.likelihoods.latent import Latent
from bayeskern.model.data import TrainingData
from bayeskern.tuning.fitted import Fit
from bayeskern.tuning.noise_learning import CLEAR_NATS, Errors, normal_noise
from bayeskern.tuning.noise_refit import SPOILT, NoiseFit, refitted, settled
from bayeskern.tuning.options import MANY_ROWS, Options
from bayeskern.tuning.residuals import Residuals
from bayeskern.tuning.stages import Search, Stage

_FEWEST_ROWS = 15
# Residuals that are nearly all the function's error, or rounding error, say nothing of noise.
_MOST_FUNCTION_SHARE, _MOST_PROCESS_SHARE, _LEAST_RESIDUAL = 0.95, 0.5, 1e-4
_MOST_EXACT_RESIDUAL = 0.1  # of y's sd. Beyond, a rough kernel may have taken the noise for its own
_MOST_USUAL_COUNT = 500  # past this median, whole numbers are as good as continuous
_REFIT_NATS = 2.0  # what three coefficients gain by chance
_MOST_ERROR_RATIO, _SURE_ERROR_RATIO = 1.1, 2.0  # of a rival's mean square error
_NEAR_ZERO, _WILD_LOG_TAIL = 0.5, -25.0


def chosen(first: Stage, search: Search) -> Stage:
    """Return the stage under the likelihood and the noise that its options leave open."""
    options, data = first.options, first.model.data
    is_open = options.chooses_likelihood or options.learns_noise_shape(data)
    if not is_open or data.weights.sum() < _FEWEST_ROWS or len(data.X) < 5 or not np.ptp(data.y):
        return first
    residuals = Residuals.of(first, data)
    if not options.likelihood.has_noise:
        return _with_dispersion(residuals, search).stage
    if options.noise != "varying" and not _shows_noise(residuals):
        return first
    noise_fit = NoiseFit.of(residuals)
    if not options.chooses_likelihood or "y_std" in data.known:
        return refitted(settled(noise_fit, search), search)
    if "censored" in data.known:
        return refitted(_for_censored(noise_fit, search), search)
    # A rival that explains the tails spares the search that they would call for.
    if (rival := _best_rival(noise_fit, search, must_be_clean=True)) is None:
        steadier = settled(noise_fit, search)
        rival = None if steadier is noise_fit else _best_rival(steadier, search)
        noise_fit = steadier
    return rival or refitted(noise_fit, search)


def _shows_noise(residuals: Residuals) -> bool:
    stage, squares = residuals.stage, residuals.errors.squares
    size, kernel = np.sqrt(np.mean(squares)) / stage.model.scale[0], stage.tuning.kernel
    if size < _LEAST_RESIDUAL or not np.median(squares) or len(np.unique(residuals.data.y)) < 3:
        return False
    if "y_std" not in residuals.data.known and residuals.data.n_groups:
        return bool(residuals.noise_variance > (_LEAST_RESIDUAL * stage.model.scale[0]) ** 2)
    function = np.median(residuals.variance)
    share = function / (function + residuals.noise_variance)
    if stage.tuning.held_out and stage.tuning.calibration:
        share = stage.tuning.calibration.function_share[0]
    is_rough = kernel is not None and kernel.is_rough and size > _MOST_EXACT_RESIDUAL
    # A process that interpolates leaves a nugget, which is of the size of its error.
    is_close = stage.model.prior.is_whitened and size < _MOST_EXACT_RESIDUAL
    most = _MOST_PROCESS_SHARE if is_close else _MOST_FUNCTION_SHARE
    return share < most or is_rough or bool(residuals.data.known)


def _best_rival(noise_fit: NoiseFit, search: Search, must_be_clean: bool = False) -> Stage | None:
    """Return a stage under a likelihood with a log link, if one does better."""
    residuals = noise_fit.residuals
    y = residuals.data.given_y
    if y.min() >= 0 and residuals.is_whole and np.median(y) <= _MOST_USUAL_COUNT:
        if stage := _as_counts(noise_fit, search):
            return stage
        if 4 * len(np.unique(y)) < len(y):  # densities would not compare
            return None
    return _as_logs(noise_fit, search, must_be_clean) if y.min() > 0 else None


def _features(residuals: Residuals) -> np.ndarray:
    """Columns whose sum can stand for the log of y's mean, where the fit had no such link."""
    unit = np.median(residuals.y[residuals.y > 0])
    least = np.quantile(residuals.y[residuals.y > 0], 0.05) / 4
    mean = residuals.mean / unit
    return np.column_stack([np.ones(len(mean)), np.log(np.maximum(mean, least / unit)), mean])


def _regressed(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    roots = np.sqrt(weights)
    return features @ np.linalg.lstsq(features * roots[:, None], targets * roots, rcond=1e-8)[0]


def _predicts_worse(means: np.ndarray, residuals: Residuals) -> bool:
    """Whether a rival's means are clearly the worse: `predict` must not pay for the intervals."""
    weights, own = residuals.weights, residuals.errors.residuals**2
    excess = (residuals.y - means) ** 2 - own
    ratio, se = 1 + excess @ weights / (own @ weights), np.sqrt(excess**2 @ weights)
    return not ratio < _SURE_ERROR_RATIO or (
        ratio > _MOST_ERROR_RATIO and excess @ weights > 2 * se
    )


def _as_logs(noise_fit: NoiseFit, search: Search, must_be_clean: bool) -> Stage | None:
    residuals, weights = noise_fit.residuals, noise_fit.residuals.weights
    logs, errors, count = np.log(residuals.y), residuals.errors, weights.sum()
    plain = normal_noise(errors).log_densities(errors)
    left = logs - _regressed(_features(residuals), logs, weights)
    rough = Errors(left, weights, errors.scaled + errors.fixed, 0 * left, left**2 + 1e-30)
    scores = normal_noise(rough).log_densities(rough) - logs - _REFIT_NATS / count
    # Noise that varies on the log scale may yet make up some of what it lacks.
    lead, lack = (scores - plain) @ weights, noise_fit.score - scores @ weights
    if not errors.is_clear(scores - plain) or lack > lead:
        return None
    data, stage = residuals.data, residuals.stage
    options = replace(stage.options, likelihood=LogNormal())
    if (
        len(data.X) < MANY_ROWS
        or lead > SPOILT * count
        or stage.model.data is not data
        or data.known
    ):
        stage = search.run(options, data)
    else:
        stage = search.on_kernel_of(stage, options, data)
    rival = NoiseFit.of(Residuals.of(stage, data, residuals))
    own = rival.residuals
    variances = own.errors.variances(rival.noise.factor)
    if must_be_clean and np.max(own.errors.squares / variances) > max(
        -2 * _WILD_LOG_TAIL, count / 5
    ):
        return None  # a mistyped value, which only Student-t noise sets aside
    is_better = rival.score > noise_fit.score - _REFIT_NATS and errors.is_clear(
        rival.log_densities - plain
    )
    if not is_better or _predicts_worse(
        np.exp(np.minimum(own.mean + variances / 2, 300)), residuals
    ):
        return None
    return refitted(settled(rival, search), search)


def _for_censored(noise_fit: NoiseFit, search: Search) -> NoiseFit:
    """Limits leave too few residuals to judge a rival by, so the log-normal is fitted outright."""
    residuals = noise_fit.residuals
    if residuals.data.given_y.min() <= 0:
        return noise_fit
    stage = search.run(replace(residuals.stage.options, likelihood=LogNormal()), residuals.data)
    rival = Residuals.of(stage, residuals.data, residuals)
    gains = _log_scores(rival) - _log_scores(residuals)
    return NoiseFit.of(rival) if residuals.errors.is_clear(gains) else noise_fit


def _log_scores(residuals: Residuals) -> np.ndarray:
    """Return the held-out scores under the stage's own likelihood, at its best correction."""
    stage, summary = residuals.stage, np.array([residuals.mean, residuals.variance])[:, None]
    bound = stage.posterior.likelihood.given(residuals.conditions)
    likelihood, y, jacobians = bound.transformed(residuals.y[None])
    return np.ravel(
        likelihood.score(summary, y, residuals.weights, stage.model.scale).pointwise + jacobians
    )


def _best_counts(residuals: Residuals, latent: Latent) -> tuple[Likelihood, np.ndarray]:
    """Return the simpler likelihood of counts that will do, and its scores."""
    y, weights = residuals.y[None], residuals.weights

    def scores(likelihood: Likelihood) -> np.ndarray:
        bound = likelihood.given(residuals.conditions)
        return bound.scored(bound.predictive(latent), y)[0]

    best = maximize_on_grids(
        lambda value: scores(NegativeBinomial(np.exp(value))) @ weights, -12, 4
    )
    narrow, wide = scores(Poisson()), scores(NegativeBinomial(np.exp(best)))
    return (
        (NegativeBinomial(), wide)
        if (wide - narrow) @ weights > CLEAR_NATS
        else (Poisson(), narrow)
    )


def _with_dispersion(residuals: Residuals, search: Search) -> Residuals:
    """Return the residuals of a fit to counts, refitted if its dispersion was the wrong one."""
    stage, data = residuals.stage, residuals.data
    likelihood = _best_counts(residuals, Latent(residuals.mean[None], residuals.variance[None]))[0]
    if likelihood == stage.options.likelihood:
        return residuals
    return Residuals.of(
        search.run(replace(stage.options, likelihood=likelihood), data), data, residuals
    )


def _as_counts(noise_fit: NoiseFit, search: Search) -> Stage | None:
    residuals, errors = noise_fit.residuals, noise_fit.residuals.errors
    y, weights, features = residuals.y, residuals.weights, _features(residuals)
    f = _regressed(features, np.log(y + 0.5), weights)
    for _ in range(5):  # Poisson regression
        f = _regressed(features, f + np.minimum(y * np.exp(-f) - 1, 5.0), weights * np.exp(f))
        f = np.clip(f, -10.0, np.log(y.max()))
    plain, best = normal_noise(errors).log_masses(errors), noise_fit.noise.log_masses(errors)

    def leads(scores: np.ndarray) -> bool:
        """Counts need no shape and have no negative values, so they win a tie."""
        return (scores - plain) @ weights > CLEAR_NATS and (best - scores) @ weights < CLEAR_NATS

    likelihood, scores = _best_counts(residuals, Latent(f[None], 0 * f[None]))
    if not leads(scores):
        return None
    stage = search.run(replace(residuals.stage.options, likelihood=likelihood), residuals.data)
    own = _with_dispersion(Residuals.of(stage, residuals.data, residuals), search)
    is_better = leads(_log_scores(own)) and not _predicts_worse(
        np.exp(np.minimum(own.mean, 300)), residuals
    )
    return own.stage if is_better else None


def is_nonnegative(stage: Stage) -> bool:
    """Whether y was never negative, yet came so near zero that its noise could cross."""
    options, data = stage.options, stage.model.data
    if not (options.chooses_likelihood and stage.model.likelihood.is_additive):
        return False
    y, sides = data.given_y, data.given_conditions.censored
    if y.min() < 0 or sides is not None or data.weights.sum() < _FEWEST_ROWS or not y.any():
        return False
    noise = np.ravel(stage.posterior.likelihood.latent_noise)[0] ** 0.5
    return bool(data.y.min() < max(_NEAR_ZERO * stage.model.scale[0], 3 * noise))


def still_suits(earlier: Fit, options: Options, data: TrainingData) -> bool:
    """Whether the choices of a fit to the leading rows can stand, now that more have come."""
    if earlier.model.data.known != data.known:
        return False
    new = np.arange(len(earlier.model.data.given_y), len(data.given_y))
    if not (options.chooses_likelihood and len(new)):
        return True
    y, conditions = data.given_y[new].T, replace(data.given_conditions.take(new), groups=None)
    if not earlier.model.likelihood.admits(y).all():
        return False
    return bool(
        earlier.predictive(data.given_X[new], conditions).log_tail(y).min() > _WILD_LOG_TAIL
    )
