"""Choosing the likelihood, its noise and the groups' slopes, by rows that are left out in turn.

Each rival is first scored on the cavities at hand. Only one that leads there is fitted.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from bayeskern.fitting.choice.folds import Folds
from bayeskern.fitting.choice.rounds import settled
from bayeskern.fitting.choice.stages import CHANCE_LEAD, Stage, lead
from bayeskern.fitting.choice.varying_noise import with_varying_noise
from bayeskern.likelihoods import (
    Beta,
    Counts,
    Gaussian,
    Likelihood,
    LogNormal,
    NegativeBinomial,
    Poisson,
    StudentT,
)
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.noise import outlier_sds, robust_sd
from bayeskern.model.groups import MOST_COLUMNS, Slope
from bayeskern.process.effort import FEWEST_ROWS

_CLEAR_NATS, _CLEAR_SE, _SURE_NATS = 5.0, 1.5, 25.0
_MOST_ERROR_RATIO, _SURE_ERROR_RATIO = 1.1, 2.0  # of a rival's mean square error
_CLOSE_FIT, _EXACT_FIT = 0.1, 1e-4  # a root mean square residual, over y's sd
_POINT_MASS = 0.2  # of the rows. Student-t noise would call all the others outliers
_GROSS = 8.0  # root mean square residuals
_MOST_USUAL_COUNT = 500  # past this median, whole numbers are as good as continuous
_NEAR_ZERO = 0.5  # sds of y
_KNOTS = np.arange(4) / 4  # quantiles at which a curve starts and bends
_LEAST_SCORE = 3.0  # sds of the score test, which only spares fits that would not lead


def chosen(first: Stage, folds: Folds) -> Stage:
    """Return the settled stage, under the likelihood and the noise that its options leave open."""
    options, data, family = first.options, first.data, first.options.likelihood
    if isinstance(family, StudentT):  # by the route that "auto" takes, so that there is one fit
        normal = _first_fit(Stage.first(options.under(Gaussian(family.sigma)), data), folds)
        return _with_shape(settled(_noise_rival(normal, family), folds), folds)
    if isinstance(family, Poisson) and options.kernel is not None:
        return _as_poisson(first, folds)
    stage = _first_fit(first, folds)
    if data.weights.sum() < FEWEST_ROWS or len(data.X) < 5 or not np.ptp(data.y):
        return stage
    if not family.has_noise:
        return _simpler_counts(stage, folds) if options.chooses_likelihood else stage
    if options.noise != "varying" and not _shows_noise(stage):
        return stage
    if not options.chooses_likelihood:
        return _with_shape(stage, folds)
    best = stage
    for rival in sorted(_rivals(stage, folds), key=_score, reverse=True):
        # A fit on the log scale can gain much more than it promises, but on noise only by luck.
        may_gain = not (rival.likelihood.is_additive or stage.is_doubtful)
        is_promising = _score(rival) > _score(best) and (may_gain or _leads(rival, stage))
        # Gross outliers spoil the cavities, and so hide how far Student-t noise would lead.
        if is_promising or _is_spoilt(rival):
            rival = settled(rival, folds)
            rival = _simpler_counts(rival, folds) if isinstance(rival.likelihood, Counts) else rival
            is_better = _leads(rival, stage) and _score(rival) > _score(best)
            best = rival if is_better and not _errs_more(rival, stage) else best
    return best if best is stage and options.noise != "varying" else _with_shape(best, folds)


def _first_fit(first: Stage, folds: Folds) -> Stage:
    stage = settled(first, folds)
    return with_slopes(stage, folds) if first.options.calibrate else stage


def _shows_noise(stage: Stage) -> bool:
    """Whether the residuals are more than the function's own error, as a simulator's are."""
    square, variance = np.mean(stage.residuals**2), np.var(stage.likelihood.link(stage.data.y))
    if stage.process is not None and stage.process.noise[0] < square / 2:
        return bool(square > _CLOSE_FIT**2 * variance)
    return bool(square > _EXACT_FIT**2 * variance)


def _is_spoilt(stage: Stage) -> bool:
    """Whether it has Student-t noise, and a few rows hold most of the square error."""
    spread = robust_sd(stage.residuals - np.median(stage.residuals), stage.data.weights)
    return isinstance(stage.likelihood, StudentT) and bool(np.std(stage.residuals) > 2 * spread)


def _has_gross_outlier(stage: Stage) -> bool:
    return bool(np.max(stage.residuals**2) > _GROSS**2 * np.mean(stage.residuals**2))


def _is_whole(stage: Stage) -> bool:
    y = stage.data.y[0]
    return bool(np.all(y == np.round(y)) and np.any(np.diff(np.unique(y)) == 1))


def _log_scores(stage: Stage) -> np.ndarray:
    """A density at whole numbers counts as their probability, which cannot be above 1."""
    scores = stage.log_scores(stage.scored[0])
    return np.minimum(scores, 0.0) if _is_whole(stage) else scores


def _score(stage: Stage) -> float:
    """Counts and shares are presumed to be such, until noise that adds clearly leads."""
    presumption = 0.0 if stage.likelihood.has_noise else 2 * _CLEAR_NATS
    return float(_log_scores(stage) @ stage.scored[1]) - stage.optimism + presumption


def _leads(rival: Stage, stage: Stage) -> bool:
    """Whether it gains more than chance, and than one row's luck."""
    se = lead(_log_scores(rival) - _log_scores(stage), stage.scored[1])[1]
    return _score(rival) - _score(stage) > max(_CLEAR_NATS, min(_CLEAR_SE * se, _SURE_NATS))


def _errs_more(rival: Stage, stage: Stage) -> bool:
    """Whether its means are the worse: `predict` must not pay for the intervals."""
    rows, weights = stage.scored
    conditions = rival.data.conditions.take(rows)
    if conditions.censored is not None or isinstance(rival.likelihood, Counts):
        return False  # a limit says too little of a mean's error, and counts are fitted by theirs
    means = rival.likelihood.given(conditions).mean(rival.cavities.take(rows))[0]
    squares = (stage.data.y[0, rows] - means) ** 2
    excess, se = lead(squares - stage.residuals[rows] ** 2, weights)
    ratio = 1 + excess / (stage.residuals[rows] ** 2 @ weights)
    return not ratio < _SURE_ERROR_RATIO or (ratio > _MOST_ERROR_RATIO and excess > _CLEAR_SE * se)


def _under(stage: Stage, family: Likelihood, **changes: Any) -> Stage:
    """Return a stage under another likelihood, at the parameters that suit its cavities."""
    options = stage.options.under(family)
    likelihood = Stage.first(options, stage.data).likelihood
    stage = replace(stage, options=options, likelihood=likelihood, **changes)
    if options.learns_noise and (sd := robust_sd(stage.residuals, stage.data.weights)):
        stage = replace(stage, likelihood=likelihood.with_noise(sd))
    return stage.with_best_parameters()


def _noise_rival(stage: Stage, family: Likelihood | None = None) -> Stage:
    """Return a start under Student-t noise, a shape, or both. ``family`` insists on the first."""
    heavy = _under(stage, family or StudentT())
    may_be_heavy = family is not None or _may_be_heavy(stage)
    if may_be_heavy and _is_spoilt(heavy):  # then y's own median may be the better start
        blank = Stage.first(heavy.options, stage.data).cavities
        blank = Latent(blank.mean, blank.variance / 2)
        starts = heavy, _under(heavy, heavy.options.likelihood, cavities=blank)
        return replace(max(starts, key=_score), process=None)
    shaped = with_varying_noise(heavy if _leads(heavy, stage) else stage)
    if shaped is None:
        return heavy if may_be_heavy else stage
    # Noise that varies looks heavy-tailed until its shape is known.
    heavy = _under(shaped, heavy.options.likelihood)
    if family is not None:
        return heavy
    normal = _under(shaped, Gaussian())
    return heavy if may_be_heavy and _leads(heavy, normal) else normal


def _may_be_heavy(stage: Stage) -> bool:
    """Whether heavy tails would be more than the effect of missing cells, or of a point mass."""
    data, complete = stage.data, stage.on_complete_rows()
    if complete is not stage and not _leads(
        _under(complete, StudentT()), _under(complete, Gaussian())
    ):
        return False
    sides = data.conditions.censored
    weights = data.weights * (1 if sides is None else sides == 0)
    masses = np.bincount(np.unique(data.y[0], return_inverse=True)[1], weights)
    return masses.max() < _POINT_MASS * masses.sum() or _has_gross_outlier(stage)


def _rivals(stage: Stage, folds: Folds) -> Iterator[Stage]:
    yield _noise_rival(stage)
    data, y = stage.data, stage.data.given_y[stage.data.given_weights > 0]
    if "y_std" in data.known or y.min() < 0:
        return
    if _is_whole(stage) and np.median(y) <= _MOST_USUAL_COUNT and "censored" not in data.known:
        yield _on_log_scale(stage, NegativeBinomial())
    if y.min() > 0:
        yield _on_log_scale(stage, LogNormal())
    may_cross = np.any(np.abs(stage.cavities.mean - 0.5) + 3 * stage.residuals.std() > 0.5)
    if y.min() > 0 and y.max() < 1 and may_cross:
        yield settled(Stage.first(stage.options.under(Beta()), data), folds)


def _on_log_scale(stage: Stage, family: Likelihood) -> Stage:
    """Return a start under a log link, whose cavities are a function of the stage's."""
    data, (mean,), (y,) = stage.data, stage.cavities.mean, stage.data.y
    unit, least = np.median(y[y > 0]), np.quantile(y[y > 0], 0.05) / 4
    features = np.column_stack([np.log(np.maximum(mean, least) / unit), mean / unit])

    def regressed(targets: np.ndarray, weights: np.ndarray) -> Latent:
        """It must rise with the cavity, which on noise falls as its row's y rises."""
        centred = features - np.average(features, axis=0, weights=weights)
        # A constant feature is left with rounding error, which must find no level to fit.
        level, roots = np.average(targets, weights=weights), np.sqrt(weights)
        f = level + centred @ nnls(centred * roots[:, None], (targets - level) * roots)[0]
        return Latent(f[None], np.full((1, len(f)), np.var(family.link(y)) / len(f)))

    cavities = regressed(family.link(y), data.weights)
    rival = _under(stage, family, cavities=cavities, process=None, posterior=None)
    for _ in range(3):  # the logarithm of a count or of a limit is a poor target; its site is not
        (targets,), (precisions,) = rival.sites
        rival = replace(rival, cavities=regressed(targets, precisions * data.weights))
    return rival.with_best_parameters()


def _simpler_counts(stage: Stage, folds: Folds) -> Stage:
    """Return the stage under Poisson counts, unless negative binomial ones clearly lead."""
    narrow, wide = _under(stage, Poisson()), _under(stage, NegativeBinomial())
    best = wide if wide.score > narrow.score + _CLEAR_NATS else narrow
    if best.options.likelihood == stage.options.likelihood:
        return stage
    return best if stage.process else settled(best, folds)


def _as_poisson(first: Stage, folds: Folds) -> Stage:
    """Negative binomial counts give the sites, lest overdispersion pass for detail."""
    wide = _first_fit(Stage.first(first.options.under(NegativeBinomial()), first.data), folds)
    stage = _simpler_counts(wide, folds)
    if isinstance(stage.likelihood, Poisson) or first.options.chooses_likelihood:
        return stage
    return replace(_under(wide, first.likelihood), site_likelihood=wide.likelihood)


def _with_shape(stage: Stage, folds: Folds) -> Stage:
    shaped = None if stage.data.noise_shape else with_varying_noise(stage)
    return stage if shaped is None else settled(shaped, folds)


def impossible_counts(stage: Stage) -> np.ndarray:
    """Return the user's rows whose counts the others rule out, since no noise sets those aside."""
    if not (isinstance(stage.likelihood, Counts) and stage.options.chooses_likelihood):
        return np.zeros(0, dtype=int)
    data, rows = stage.data, np.arange(len(stage.data.X))
    # The suspects must widen neither the process nor the dispersion by which they are judged.
    cavities = Latent(stage.cavities.mean, np.minimum(stage.cavities.variance, 1))
    stage = replace(stage, cavities=cavities)
    usual = np.sort(np.argsort(stage.residuals)[: len(rows) - len(rows) // 100 - 1])
    others = replace(stage, data=data.take(usual), cavities=stage.cavities.take(usual))
    judge = replace(stage, likelihood=_under(others, NegativeBinomial()).likelihood)
    scores = judge.log_scores(rows) + np.log1p(data.y[0])  # densities of the logarithms
    is_outlier = (scores < -(outlier_sds(len(rows)) ** 2) / 2) & (stage.residuals > 0)
    return np.flatnonzero(np.isin(data.places, data.places[data.rows[is_outlier]]))


def is_nonnegative(stage: Stage) -> bool:
    """Whether y was never negative, yet came so near zero that its noise could cross."""
    options, data, likelihood = stage.options, stage.data, stage.likelihood
    if not (options.chooses_likelihood and likelihood.is_additive):
        return False
    y, sides = data.given_y, data.given_conditions.censored
    if y.min() < 0 or sides is not None or data.weights.sum() < FEWEST_ROWS or not y.any():
        return False
    noise = np.sqrt(np.mean(likelihood.latent_noise) + np.median(stage.cavities.variance))
    scale = likelihood.locate(data.y, data.weights, True)[1][0]
    return bool(data.y.min() < max(_NEAR_ZERO * scale, 3 * noise))


def with_slopes(stage: Stage, folds: Folds) -> Stage:
    """Return the settled stage with a slope, or a curve, along each column where that leads."""
    while (column := _most_uneven(stage)) is not None:
        x, earlier = stage.data.X[:, column], stage.data.slopes
        slope = Slope(column, float(x.mean()), float(x.std()))
        lines = _under_slopes(stage, (*earlier, slope), folds)
        if lines.score < stage.score + CHANCE_LEAD:
            break
        stage = _under_slopes(lines, (*earlier, slope._replace(origin=_most_alike(lines))), folds)
        if stage.process is not None:  # else the groups' curves would take up their mean's too
            knots = np.unique(np.quantile(x, _KNOTS, method="lower")).tolist()
            bends = (slope._replace(origin=knot, is_bend=knot > knots[0]) for knot in knots)
            curves = _under_slopes(stage, (*earlier, *bends), folds)
            gains = curves.log_scores(stage.scored[0]) - stage.log_scores(stage.scored[0])
            gain, se = lead(gains, stage.scored[1])
            stage = curves if gain > CHANCE_LEAD + 2 * se else stage
    return stage


def _under_slopes(stage: Stage, slopes: tuple[Slope, ...], folds: Folds) -> Stage:
    """Return the stage as it is, if so many effects would not fit in a dense matrix."""
    data = replace(stage.data, slopes=slopes)
    is_dense = data.n_group_columns > 1 or not stage.options.engine.is_calibrated
    if is_dense and data.n_groups * (1 + len(slopes)) > MOST_COLUMNS:
        return stage
    return settled(replace(stage, data=data, process=None, posterior=None), folds)


def _residuals(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's precision given the others, and its residual times that."""
    targets, precisions = stage.sites
    weights = stage.data.weights / (1 / precisions + stage.cavities.variance)
    return weights, weights * (targets - stage.cavities.mean)


def _most_alike(stage: Stage) -> float:
    """Return where the groups' last lines differ least: there, level and slope are independent."""
    groups, slope = stage.data.membership, stage.data.slopes[-1]
    assert groups is not None
    effects = groups.sds(stage.group_std) ** 2 * groups.sums(_residuals(stage)[1])
    levels, *_, tilts = effects.reshape(-1, groups.covariates.shape[1]).T
    x, shift = stage.data.X[:, slope.column], levels @ tilts / (tilts @ tilts)
    return float(np.clip(slope.origin - slope.scale * shift, x.min(), x.max()))


def _most_uneven(stage: Stage) -> int | None:
    """Return the column along which residuals tilt most within groups, if more than by chance."""
    data = stage.data
    if (groups := data.membership) is None:
        return None
    (weights, pulls), best = _residuals(stage), np.zeros(data.X.shape[1])
    for index in groups.index.T:
        members = replace(groups, index=index[:, None], covariates=groups.covariates[:, :1])
        X = (data.X - data.X[0]).T
        means = members.sums(weights[0] * X) / (members.sums(weights[0]) + 1e-300)
        X = X - members.at_rows(means)
        sizes = members.sums(weights[:, None] * X**2)
        varies = members.sums(X**2) > 1e-12 * data.variances[:, None]
        squares = members.sums(pulls[:, None] * X) ** 2 / (sizes + 1e-300)
        excess = np.sum((squares - 1) * varies, axis=(0, 2))
        best = np.maximum(best, excess / np.sqrt(2 * len(pulls) * varies.sum(axis=1) + 1))
    best[[slope.column for slope in data.slopes]] = 0.0
    return int(best.argmax()) if best.max() > _LEAST_SCORE else None
