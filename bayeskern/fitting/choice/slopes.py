"""Whether each group has a slope or a curve of its own, beside its intercept."""

from dataclasses import replace

import numpy as np

from bayeskern.fitting.choice.folds import Folds
from bayeskern.fitting.choice.rounds import settled
from bayeskern.fitting.choice.stages import CHANCE_LEAD, Stage, lead
from bayeskern.model.groups import MOST_COLUMNS, Slope

_KNOTS = np.arange(4) / 4  # quantiles at which a curve starts and bends
_LEAST_SCORE = 3.0  # sds of the score test, which only spares fits that would not lead


def with_slopes(stage: Stage, folds: Folds) -> Stage:
    """Return the settled stage with a slope, or a curve, along each column where that leads."""
    while (column := _most_uneven(stage)) is not None:
        x, earlier = stage.data.X[:, column], stage.data.slopes
        slope = Slope(column, float(x.mean()), float(x.std()))
        lines = _under(stage, (*earlier, slope), folds)
        if lines.score < stage.score + CHANCE_LEAD:
            break
        stage = _under(lines, (*earlier, slope._replace(origin=_most_alike(lines))), folds)
        if stage.process is not None:  # else the groups' curves would take up their mean's too
            knots = np.unique(np.quantile(x, _KNOTS, method="lower")).tolist()
            bends = (slope._replace(origin=knot, is_bend=knot > knots[0]) for knot in knots)
            curves = _under(stage, (*earlier, *bends), folds)
            gains = curves.log_scores(stage.scored[0]) - stage.log_scores(stage.scored[0])
            gain, se = lead(gains, stage.scored[1])
            stage = curves if gain > CHANCE_LEAD + 2 * se else stage
    return stage


def _under(stage: Stage, slopes: tuple[Slope, ...], folds: Folds) -> Stage:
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
