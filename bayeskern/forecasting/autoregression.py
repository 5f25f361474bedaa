"""A regressor that predicts each value of a series from earlier ones, a trend and a season."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from bayeskern.estimators.base import SparseEstimator
from bayeskern.fitting.fitted import Fit
from bayeskern.forecasting.series.kernel import Season, Times
from bayeskern.kernels.families.periodogram import FEWEST_CYCLES
from bayeskern.likelihoods.distributions.derived import paired_normals
from bayeskern.runtime.progress import counted
from bayeskern.support.conventions import warn
from bayeskern.support.inputs import WildCellWarning, wild_cells

_MOST_DEFAULT_LAGS = 12
_MOST_HARMONICS = 12
_LEAST_ROWS = 8


def chosen_lags(lags: Any, period: float | None, length: int) -> np.ndarray:
    if lags is None:
        lags = np.arange(1, np.clip(length // 8, 1, _MOST_DEFAULT_LAGS) + 1)
        if period and length >= 4 * period:
            lags = np.union1d(lags, round(period) + np.arange(2))
        return lags
    if isinstance(lags, Integral):
        return np.arange(1, min(int(lags), length) + 1)
    chosen = np.unique(np.asarray(lags))
    if len(chosen) and (chosen.dtype.kind not in "iu" or chosen[0] < 1):
        raise ValueError(f"lags must be whole numbers from 1 up; got {lags!r}.")
    return chosen.astype(int)


@dataclass
class Autoregression:
    """Each simulated value is fed back as a lag, so that errors compound as they do in earnest."""

    estimator: Any
    lags: np.ndarray
    period: float | None
    has_trend: bool
    times_at: Callable[[np.ndarray], Times]
    season_weights: Any = None
    has_log_lags: bool = False

    @property
    def feature_names(self) -> list[str]:
        orders, n_cosines = self._harmonics.orders, len(self._harmonics.harmonics)
        waves = [f"{'cos' if i < n_cosines else 'sin'} {k}" for i, k in enumerate(orders)]
        lags = [f"{'log ' * self.has_log_lags}lag {lag}" for lag in self.lags]
        return lags + ["time"] * self.has_trend + waves

    def fit(self, series: np.ndarray, regressors: np.ndarray) -> Self:
        if not (len(self.lags) or self.has_trend or self.period or regressors.size):
            raise ValueError("With lags=0 and trend=False, give a period to forecast from.")
        reach = int(self.lags.max(initial=0))
        if len(series) < (least := max(reach + _LEAST_ROWS, FEWEST_CYCLES * (self.period or 0))):
            raise ValueError(
                f"The series has {len(series)} values, and these lags and period need at least "
                f"{np.ceil(least):.0f}."
            )
        estimator, X = self.estimator, self._features(series, regressors, reach)
        kept, is_sparse = np.ones(len(X), dtype=bool), isinstance(estimator, SparseEstimator)
        if is_sparse and estimator.calibrate:
            kept = self._screened(X, series, reach)
        self.estimator = clone(estimator).fit(X[kept], series[reach:][kept])
        if is_sparse and reach and not (chosen := self.estimator.likelihood_).is_additive:
            # Under a log link, the next value would be exponential in a raw lag, and explode.
            self.has_log_lags = True
            X = self._features(series, regressors, reach)
            if estimator.likelihood == "auto":
                self.estimator.set_params(likelihood=chosen.name)
            self.estimator = clone(self.estimator).fit(X[kept], series[reach:][kept])
        return self

    def _features(self, series: np.ndarray, regressors: np.ndarray, reach: int) -> np.ndarray:
        """Return the estimator's rows, with the least-squares season taken out of the lags.

        Left in, it would let noisy lags stand in for the harmonics in a sparse fit.
        """
        steps, levels = np.arange(len(series)), self._as_lags(series)
        calendar = self._calendar(steps)
        centred = calendar - calendar.mean(axis=0)
        self.season_weights = np.linalg.lstsq(centred, levels - levels.mean())[0]
        self.season_weights[: int(self.has_trend)] = 0.0  # a wandering level has no usual value
        lagged = (levels - calendar @ self.season_weights)[steps[reach:, None] - self.lags]
        return np.hstack([lagged, calendar[reach:], regressors[reach:]])

    def _as_lags(self, values: np.ndarray) -> np.ndarray:
        return self.estimator.likelihood_.link(values) if self.has_log_lags else values

    def _screened(self, X: np.ndarray, series: np.ndarray, reach: int) -> np.ndarray:
        """Return the rows that the regressor would keep, and name its wild cells in the series."""
        wild = wild_cells(X)[:, : len(self.lags)]
        rows, columns = np.nonzero(wild)
        if len(rows):
            places = np.unique(rows + reach - self.lags[columns])
            values = ", ".join(f"{series[place]:g} at position {place}" for place in places)
            warn(
                f"y has values far beyond the rest: {values}. The {len(np.unique(rows))} steps "
                "with one as a lag are left out of the fit. Replace any that is a mistake.",
                WildCellWarning,
            )
        return ~wild.any(axis=1)

    @property
    def _harmonics(self) -> Season:
        count = min(int((self.period or 0) / 2), _MOST_HARMONICS)
        return Season(self.period or 1, np.arange(1, count + 1))

    def _calendar(self, steps: np.ndarray) -> np.ndarray:
        """Return the features of the trend and the season."""
        waves = self._harmonics.waves(self.times_at(steps))
        return np.hstack([*[steps[:, None]] * self.has_trend, waves])

    def simulate(
        self, series: np.ndarray, regressors: np.ndarray, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return paths × steps, with a step for each row of the regressors."""
        reach, now = int(self.lags.max(initial=0)), len(series)
        calendar = self._calendar(np.arange(now - reach, now + len(regressors)))
        season, known = calendar @ self.season_weights, np.hstack([calendar[reach:], regressors])
        paths = np.empty((n_paths, reach + len(regressors)))
        paths[:, :reach] = series[now - reach :]
        # An error in the weights stays with its path, where noise is new at each step.
        lasting = paired_normals(rng, n_paths)
        for step in counted(range(len(regressors)), "Steps"):
            earlier = reach + step - self.lags
            lagged = self._as_lags(paths[:, earlier]) - season[earlier]
            X = np.hstack([lagged, known[[step]].repeat(n_paths, axis=0)])
            paths[:, reach + step] = self._next_values(X, lasting, rng)
        return paths[:, reach:]

    def _next_values(
        self, X: np.ndarray, lasting: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw one step of every path from the estimator's own predictive distribution."""
        estimator, fresh = self.estimator, paired_normals(rng, len(X))
        if not isinstance(estimator, SparseEstimator):
            mean, sd = estimator.predict(X, return_std=True)
            return mean + sd * fresh
        fit = _anchored(estimator.fits_[0], estimator._check_X(X))
        share = fit.lasting_share(X)
        return fit.predictive(X).draw(np.sqrt(share) * lasting + np.sqrt(1 - share) * fresh, rng)[0]


def _anchored(fit: Fit, X: np.ndarray) -> Fit:
    """Return the fit with its remainder sized by the median path's prediction, for every path.

    Far from the data, the remainder's sd grows with the prediction. Were that each path's own, a
    stray value would widen its next step, and the paths would grow exponentially.
    """
    remainder, anchored = fit.remainder, copy(fit)
    if remainder is None or remainder.ignorance is None:
        return fit
    mean = remainder.ignorance.mean
    median = np.median(mean.at(X), axis=1, keepdims=True)
    constant = mean._replace(level=median, weights=mean.weights[:, :0])
    ignorance = remainder.ignorance._replace(mean=constant)
    vars(anchored)["remainder"] = replace(remainder, ignorance=ignorance)
    return anchored
