"""One kernel and one likelihood on a series: its density, its mode, and its shocks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from bayeskern.forecasting.series import kalman
from bayeskern.forecasting.series.kernel import SeriesKernel, Times
from bayeskern.inference.importance import Laplace
from bayeskern.likelihoods import Gaussian, Likelihood
from bayeskern.likelihoods.distributions.predictive import normal_log_density
from bayeskern.likelihoods.noise import outlier_sds
from bayeskern.process.optimizers import climb_informed

_DIFFERENCE = 1e-3
_MOST_EVALUATIONS, _REACH = 100, 2.0
_LEAST_VARIANCE = 1e-14  # of a series that is scaled to about 1, so that an exact one has a density
_LINK_VARIANCE = 0.15**2  # what a size of 1 stands for where the noise is known
_SHOCK_ROUNDS = 4
_SHOCK_NATS = 3.5  # for a shock's sign, and for its size among all orders of magnitude
_ROUNDS, _NEWTON_STEPS, _LONGEST_STEP, _TOLERANCE = 3, 20, 2.0, 0.01
_LOG_PARAMETERS = -7.0, 4.0
_MOST_SHOCKS = 0.1  # of the values; more are the nature of the series
_RIVALS = 0.75  # of the largest score; a lesser one may be its echo
_LESSER = 0.1
_LAST = 4.0
_MEDIAN_SQUARE = 0.455  # of a standard normal
_LEAST_SD = 1e-6
_FEWEST_VALUES = 10


class SeriesEvaluation(NamedTuple):
    """The last axis holds the points."""

    log_density: np.ndarray
    errors: np.ndarray  # of the scored steps, each predicted from those before it
    variances: np.ndarray  # of those errors
    scale: np.ndarray  # the likeliest factor on every variance of the system
    filtered: kalman.Filtered


@dataclass(frozen=True)
class SeriesDensity:
    """Without known noise, only ratios of sizes count: their common scale is integrated out."""

    kernel: SeriesKernel
    data: kalman.Steps
    offset: float = 0.0  # what turns the density of ``data`` into that of the user's values

    @property
    def is_scale_free(self) -> bool:
        return not self.data.known_noise.any()

    def system(self, points: np.ndarray) -> kalman.StateSpace:
        system = self.kernel.system(points)
        if self.is_scale_free:
            return system
        variance, innovation = _LINK_VARIANCE * system.variance, _LINK_VARIANCE * system.innovation
        return system._replace(variance=variance, innovation=innovation, noise=0 * system.noise)

    def evaluate(self, points: np.ndarray) -> SeriesEvaluation:
        filtered, is_scored = kalman.run_filter(self.system(points), self.data), self.data.is_scored
        errors = self.data.y[is_scored, None] - filtered.predicted[is_scored]
        variances, half = filtered.variance[is_scored], len(errors) / 2
        mean, sd = self.kernel.prior
        with np.errstate(all="ignore"):
            squares = np.sum((errors**2 + _LEAST_VARIANCE) / variances, axis=0)
            value = self.offset - np.log(2 * np.pi * variances).sum(axis=0) / 2
            if self.is_scale_free:
                value += gammaln(half) - half * np.log(squares / 2) - np.log(10.0)
                scale = squares / (2 * half)
            else:
                value, scale = value - squares / 2, np.ones(len(points))
        value += normal_log_density(points, mean, sd).sum(axis=1)
        value[~np.isfinite(value)] = -np.inf
        return SeriesEvaluation(value, errors, variances * scale, scale, filtered)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate(points).log_density

    def _derivatives(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log density, its gradient and Fisher's information, from one filter pass.

        The prediction errors at neighbouring points give the information (Harvey, 1989).
        """
        around = np.vstack([0 * point, _DIFFERENCE * np.eye(len(point))])
        values, errors, variances, *_ = self.evaluate(point + around)
        information = np.diag(self.kernel.prior[1] ** -2.0)
        if not np.isfinite(values).all():
            return -np.inf, 0 * point, information
        by_variance = np.log(variances[:, 1:] / variances[:, :1]) / np.sqrt(2)
        by_mean = (errors[:, 1:] - errors[:, :1]) / np.sqrt(variances[:, :1])
        changes = np.vstack([by_variance, by_mean]) / _DIFFERENCE
        return values[0], (values[1:] - values[0]) / _DIFFERENCE, information + changes.T @ changes

    def mode(self, start: np.ndarray | None = None) -> Laplace:
        """Climb from the better of ``start`` and the prior's mean, for Laplace's approximation."""
        point, sds = self.kernel.prior
        if start is not None:
            point = (starts := np.array([point, start]))[self(starts).argmax()]
        return climb_informed(self._derivatives, point, sds, _REACH, _MOST_EVALUATIONS)[0]


class Candidate(NamedTuple):
    """The density's values are the likelihood's link, less ``centre`` and over ``unit``."""

    likelihood: Likelihood
    density: SeriesDensity
    mode: Laplace
    centre: float = 0.0
    unit: float = 1.0


def fit_candidate(
    likelihood: Likelihood,
    kernel: SeriesKernel,
    y: np.ndarray,
    X: np.ndarray,
    times: Times,
    start: np.ndarray | None = None,
) -> Candidate:
    """The first value of y must be known. Every candidate's evidence is conditional on it."""
    design = kernel.design(times, X)
    if likelihood.is_conjugate:
        _, values, jacobians = likelihood.transformed(y)
        return _exact(likelihood, kernel, design, values, jacobians + np.zeros(len(y)), start)
    pilot = _exact(
        Gaussian(), kernel, design, likelihood.link(y), np.zeros(len(y)), start
    ).density.data
    is_shock = ~np.isnan(y) & ~pilot.is_scored
    penalty = np.sum(np.log(len(y) * (1 + y[1:][is_shock[1:]])) + _SHOCK_NATS)
    data = pilot._replace(y=np.where(np.isnan(pilot.y), np.nan, y))
    return _PseudoObservations(kernel, data, -penalty).fit(likelihood)


def _exact(
    likelihood: Likelihood,
    kernel: SeriesKernel,
    design: np.ndarray,
    values: np.ndarray,
    jacobians: np.ndarray,
    start: np.ndarray | None,
) -> Candidate:
    known = values[~np.isnan(values)]
    centre, changes = float(np.median(known)), np.abs(np.diff(known))
    unit = float(np.median(changes) or changes.mean() or 1e-6 * abs(centre) or 1e-300)
    scaled, count = (values - centre) / unit, len(values)
    whole = kalman.Steps(design, scaled, np.zeros(count), np.arange(count) == 0)
    jacobians = np.where(whole.is_scored, jacobians - np.log(unit), 0.0)
    density = SeriesDensity(kernel, whole, jacobians.sum())
    fit = _fit_with_shocks(density, start)
    if calmer := _without_episode(density, fit[1].log_z):
        fit = _fit_with_shocks(calmer, start)
    return Candidate(likelihood, *fit, centre, unit)


def _without_episode(whole: SeriesDensity, log_z: float) -> SeriesDensity | None:
    """Return the density with an episode set aside, if its evidence then exceeds ``log_z``."""
    y, steps = whole.data.y, np.arange(len(whole.data.y))
    if not len(episode := find_episode(whole.system(whole.kernel.prior[0][None]), whole.data)):
        return None

    def until(end: float) -> SeriesDensity:
        is_inside = (episode[0] <= steps) & (steps <= end)
        # It pays for its two ends, and its values are scored as a random walk with Cauchy steps.
        sizes = np.diff(y[~np.isnan(y)])[is_inside[whole.data.is_scored]]
        penalty = 2 * np.log(len(y)) + np.log(np.pi * (1 + sizes**2)).sum()
        data = whole.data._replace(y=np.where(is_inside, np.nan, y))
        return replace(whole, data=data, offset=whole.offset - penalty)

    if (least := until(episode[-1]).mode().log_z) <= log_z:
        return None
    # The end of a recovery is too faint for the errors to show, so the evidence places it.
    calm = steps[~np.isnan(y) & (steps > episode[-1])]
    ends = episode[-1], min(episode[-1] + 2 * len(episode), np.median(calm))
    best = minimize_scalar(lambda end: -until(end).mode().log_z, bounds=ends, options={"xatol": 1})
    return until(best.x if -best.fun > least else episode[-1])


def _fit_with_shocks(
    whole: SeriesDensity, start: np.ndarray | None
) -> tuple[SeriesDensity, Laplace]:
    density, mode, y = whole, whole.mode(start), whole.data.y
    for _ in range(_SHOCK_ROUNDS):
        if (data := with_shocks(density.system(mode.point[None]), density.data)) is density.data:
            break
        # A shock is not scored by the filter, and pays for its place and its size instead.
        sizes = np.abs(np.diff(y[~np.isnan(y)]))[~data.is_scored[whole.data.is_scored]]
        penalty = np.sum(np.log(len(y) * (1 + sizes)) + _SHOCK_NATS)
        density = replace(whole, data=data, offset=whole.offset - penalty)
        mode = density.mode(mode.point)
    return density, mode


class _PseudoObservations:
    """Stands Gaussian pseudo-observations in for a likelihood, at the mode of its function."""

    def __init__(self, kernel: SeriesKernel, data: kalman.Steps, offset: float) -> None:
        self.kernel, self.data, self.offset = kernel, data, offset
        self.is_known = ~np.isnan(data.y)
        self.y, self.point = data.y[self.is_known], kernel.prior[0]

    def fit(self, likelihood: Likelihood) -> Candidate:
        self.f = likelihood.link(np.full(len(self.y), self.y.mean()))
        free = likelihood.free_priors(np.ones(1))
        likelihood = replace(likelihood, **{name: free[name].start for name in free})

        def loss(name: str, log_value: float) -> float:
            density = self._expanded(replace(likelihood, **{name: np.exp(log_value)}))
            return -density(self.point[None])[0] - free[name].log_density(np.exp(log_value))

        for _ in range(_ROUNDS):
            self.point = self._expanded(likelihood).mode(self.point).point
            for name in free:
                single_loss = partial(loss, name)
                best = minimize_scalar(single_loss, bounds=_LOG_PARAMETERS, options={"xatol": 0.1})
                found: dict[str, Any] = {name: float(np.exp(best.x))}
                likelihood = replace(likelihood, **found)
        density = self._expanded(likelihood)
        return Candidate(likelihood, density, density.mode(self.point))

    def _expanded(self, likelihood: Likelihood) -> SeriesDensity:
        """Move f to its mode by Newton's method, and return the density there."""
        values, noise = self.data.y.copy(), np.ones(len(self.data.y))
        for _ in range(_NEWTON_STEPS):
            f = self.f
            gradient, curvature = likelihood.derivatives(self.y, f)
            variance = 1 / np.maximum(curvature, 1e-8)
            values[self.is_known], noise[self.is_known] = f + gradient * variance, variance
            density = SeriesDensity(self.kernel, self.data._replace(y=values, known_noise=noise))
            states = kalman.run_smoother(density.system(self.point[None]), density.data).states
            step = np.sum(states * self.data.design, axis=1)[self.is_known] - f
            self.f = f + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
            if np.abs(step).max() < _TOLERANCE:
                break
        stand_in = normal_log_density(values[self.is_known], f, np.sqrt(variance))
        gaps = (likelihood.log_density(self.y, f) - stand_in)[self.data.is_scored[self.is_known]]
        return replace(density, offset=self.offset + gaps.sum())


def with_shocks(system: kalman.StateSpace, data: kalman.Steps) -> kalman.Steps:
    """Return the data with outliers as gaps and with breaks marked, or else ``data`` itself."""
    count, found = int(np.sum(~np.isnan(data.y))), data
    if count < _FEWEST_VALUES:
        return data
    limit, is_eligible = outlier_sds(count), _beyond_usual_events(data.y)
    last, largest = np.flatnonzero(~np.isnan(data.y))[-1], 0.0
    while count - 1 - found.is_scored.sum() <= _MOST_SHOCKS * count:
        outliers, breaks = np.abs(kalman.run_smoother(system, found)[1:])
        usual, typical = np.quantile([outliers[found.is_scored], breaks[found.is_scored]], 0.8, 1)
        least = limit * max(usual / 1.2816, _LEAST_SD)
        outliers, breaks = outliers * is_eligible, breaks * is_eligible
        # The system was fitted with the largest shock in, so far smaller ones wait for a new fit.
        largest = max(largest, outliers.max(), breaks.max())
        least = max(least, _LESSER * largest)
        # The last value may as well begin a new level, so it stands unless it is far wilder.
        breaks[last], outliers[last] = 0.0, outliers[last] * (outliers[last] > _LAST * least)
        if breaks.max() > max(outliers.max(), least, limit * typical / 1.2816):
            found = found._replace(is_break=found.is_break | (breaks == breaks.max()))
        elif outliers.max() > least:
            is_outlier = outliers > max(least, _RIVALS * outliers.max())
            is_outlier &= outliers == maximum_filter1d(outliers, 5)
            found = found._replace(y=np.where(is_outlier, np.nan, found.y))
        else:
            return found
    return data


def find_episode(system: kalman.StateSpace, data: kalman.Steps) -> np.ndarray:
    """Return the steps of a run of values that follow neither from earlier ones nor from later.

    A fit bends to such a run, which hides it from `with_shocks`. The run is the likeliest to have
    errors of a shock's size, and counts only if they are that large and it has ended.
    """
    if len(known := np.flatnonzero(~np.isnan(data.y))) < _FEWEST_VALUES:
        return known[:0]
    onward = kalman.Steps(*(field[: known[-1] + 1] for field in data))
    back = kalman.Steps(*(field[::-1].copy() for field in onward))._replace(
        is_break=onward.is_break
    )
    squares = np.minimum(_squared_errors(system, onward), _squared_errors(system, back)[::-1])
    usual = max(np.median(squares[known]) / _MEDIAN_SQUARE, _LEAST_SD**2)
    squares = squares[known] * _beyond_usual_events(data.y)[known] / usual
    wild = outlier_sds(len(known)) ** 2
    log_odds = (np.minimum(squares, wild) * (1 - 1 / wild) - np.log(wild)) / 2
    totals = np.append(0.0, np.cumsum(log_odds))
    stop = np.argmax(totals - np.minimum.accumulate(totals))
    start = totals[: stop + 1].argmin()
    is_episode = start + 1 < stop < len(known) - 1 and squares[start:stop].mean() > wild
    return known[start:stop] if is_episode else known[:0]


def _squared_errors(system: kalman.StateSpace, data: kalman.Steps) -> np.ndarray:
    """Return those of predicting each value from the ones before it, in units of their variance."""
    predicted, variance, *_ = kalman.run_filter(system, data)
    return np.where(data.is_break, 0.0, (data.y - predicted[:, 0]) ** 2 / variance[:, 0])


def _beyond_usual_events(y: np.ndarray) -> np.ndarray:
    """Where most values repeat the one before, as in rare sales, a change is no shock in itself."""
    is_known = ~np.isnan(y)
    known, result = y[is_known], is_known.copy()
    changes = np.abs(np.diff(known))
    if np.mean(changes == 0) > 0.5:
        usual = np.median(changes[changes > 0]) if np.count_nonzero(changes) > 2 else 0.0
        gaps = np.abs(known - median_filter(known, 5, mode="mirror"))
        result[is_known] = gaps > outlier_sds(len(known)) * usual
    return result
