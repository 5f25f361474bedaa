"""Forecasting one evenly spaced series, from its own past and from a trend and a season."""

from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from bayeskern.conventions import drafting, warn
from bayeskern.estimators.ard import ARDRegressor
from bayeskern.estimators.base import SparseEstimator
from bayeskern.inputs import WildCellWarning, in_days, wild_cells
from bayeskern.likelihoods.empirical import Empirical
from bayeskern.likelihoods.predictive import Outputs
from bayeskern.model.remainder import Remainder
from bayeskern.parameters import (
    ARRAY,
    BOOLEAN,
    Rules,
    check_parameters,
    integer,
    number,
    with_methods,
)
from bayeskern.runtime import require_memory
from bayeskern.runtime.progress import Reporting, counted
from bayeskern.tuning.fitted import Fit

_MOST_DEFAULT_LAGS = 12
_MOST_HARMONICS = 12
_LEAST_ROWS = 8


class Forecaster(Reporting, BaseEstimator):
    """Forecasts a series several steps ahead, with intervals from simulated futures.

    A regressor learns the next value from earlier ones, the time and the season. Each simulated
    value is fed back as a lag, so that errors compound as they do in earnest.

    Parameters
    ----------
    estimator : regressor, optional
        Its ``predict`` takes ``return_std``. By default a Gaussian `ARDRegressor`, which picks the
        lags that matter; ``RVR(Linear() + RBF())`` can learn nonlinear dynamics.
    lags : int or list of int, optional
        How many past values to use, or which. By default up to 12, and those of a season ago.
        0 leaves the trend and the season alone.
    period : float, optional
        The steps in a season, such as 12 for months. Adds its sines and cosines as features.
    trend : bool, optional
        Whether time is a feature. By default it is, if there is a season or there are no lags.
    n_paths : int
        How many futures are simulated.
    random_state : int, Generator or None

    Attributes
    ----------
    estimator_
        The fitted regressor.
    lags_ : array
    feature_names_ : list of str
        The regressor's columns.
    """

    _rules: ClassVar[Rules] = {
        "estimator": with_methods("fit", "predict") | None,
        "lags": integer(0) | ARRAY | None,
        "period": number(at_least=2) | None,
        "trend": BOOLEAN | None,
        "n_paths": integer(2),
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        lags: int | ArrayLike | None = None,
        period: float | None = None,
        trend: bool | None = None,
        n_paths: int = 2_000,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.lags = lags
        self.period = period
        self.trend = trend
        self.n_paths = n_paths
        self.random_state = random_state

    def fit(self, y: ArrayLike) -> Self:
        """Fit to a series, oldest value first. If that fails, an earlier fit stays as it was."""
        check_parameters(self)
        with drafting(self) as draft:
            draft._fit(as_series(y))
        return self

    def _fit(self, series: np.ndarray) -> None:
        self.lags_ = self._chosen_lags(len(series))
        self._period = self.period
        self._has_trend = bool(self.period or not len(self.lags_))
        if self.trend is not None:
            self._has_trend = bool(self.trend)
        if not (len(self.lags_) or self._has_trend or self.period):
            raise ValueError("With lags=0 and trend=False, give a period to forecast from.")
        reach = int(self.lags_.max(initial=0))
        if len(series) < (least := max(reach + _LEAST_ROWS, 1.5 * (self.period or 0))):
            raise ValueError(
                f"The series has {len(series)} values, and these lags and period need at least "
                f"{np.ceil(least):.0f}."
            )
        times = np.arange(len(series))
        calendar = self._calendar(times)
        centred = calendar - calendar.mean(axis=0)
        self._season_weights = np.linalg.lstsq(centred, series - series.mean())[0]
        self._season_weights[: int(self._has_trend)] = 0.0  # a wandering level has no usual value
        lagged = (series - self._season(times))[times[reach:, None] - self.lags_]
        X = np.hstack([lagged, calendar[reach:]])
        self.feature_names_ = [f"lag {lag}" for lag in self.lags_] + ["time"] * self._has_trend
        self.feature_names_ += [
            f"{wave} {k}" for wave in ("cos", "sin") for k in self._orders(wave)
        ]
        estimator = self.estimator
        if estimator is None:  # under a log link, lags would feed back exponentially
            estimator = ARDRegressor(likelihood="gaussian", noise="constant")
        kept = np.ones(len(X), dtype=bool)
        if isinstance(estimator, SparseEstimator) and estimator.calibrate:
            kept = self._screened(X, series, reach)
        self.estimator_ = clone(estimator).fit(X[kept], series[reach:][kept])
        self._series = series
        self._seed = int(np.random.default_rng(deepcopy(self.random_state)).integers(2**63))

    def _screened(self, X: np.ndarray, series: np.ndarray, reach: int) -> np.ndarray:
        """Return the rows that the regressor would keep, and name its wild cells in the series."""
        wild = wild_cells(X)[:, : len(self.lags_)]
        rows, columns = np.nonzero(wild)
        if len(rows):
            places = np.unique(rows + reach - self.lags_[columns])
            values = ", ".join(f"{series[place]:g} at position {place}" for place in places)
            warn(
                f"y has values far beyond the rest: {values}. The {len(np.unique(rows))} steps "
                "with one as a lag are left out of the fit. Replace any that is a mistake.",
                WildCellWarning,
            )
        return ~wild.any(axis=1)

    def _chosen_lags(self, length: int) -> np.ndarray:
        if self.lags is None:
            lags = np.arange(1, np.clip(length // 8, 1, _MOST_DEFAULT_LAGS) + 1)
            if self.period and length >= 4 * self.period:
                lags = np.union1d(lags, round(self.period) + np.arange(2))
            return lags
        if isinstance(self.lags, Integral):
            return np.arange(1, min(int(self.lags), length) + 1)
        lags = np.unique(np.asarray(self.lags))
        if len(lags) and (lags.dtype.kind not in "iu" or lags[0] < 1):
            raise ValueError(f"lags must be whole numbers from 1 up; got {self.lags!r}.")
        return lags.astype(int)

    def _orders(self, wave: str) -> np.ndarray:
        """The season's harmonics. At half the period, the sine is zero at every step."""
        orders, period = np.arange(1, _MOST_HARMONICS + 1), self._period or 0
        return orders[2 * orders <= period if wave == "cos" else 2 * orders < period]

    def _calendar(self, times: np.ndarray) -> np.ndarray:
        """Return the features of the trend and the season."""
        phase = 2 * np.pi * times[:, None] / (self._period or 1)
        waves = [np.cos(phase * self._orders("cos")), np.sin(phase * self._orders("sin"))]
        return np.hstack([*[times[:, None]] * self._has_trend, *waves])

    def _season(self, times: np.ndarray) -> np.ndarray:
        """Return the least-squares season, which is taken out of the lags.

        Left in, it would let noisy lags stand in for the harmonics in a sparse fit.
        """
        return self._calendar(times) @ self._season_weights

    def simulate(self, horizon: int) -> np.ndarray:
        """Return possible futures: paths × steps. The same fit gives the same paths."""
        check_is_fitted(self)
        if not isinstance(horizon, Integral) or horizon < 1:
            raise ValueError(f"horizon is a number of steps, from 1 up; got {horizon!r}.")
        reach, now = int(self.lags_.max(initial=0)), len(self._series)
        size = 3.0 * self.n_paths * (reach + horizon)
        require_memory(size, f"Simulating {horizon:,} steps", "Lower horizon or n_paths.")
        paths = np.empty((self.n_paths, reach + horizon))
        paths[:, :reach] = self._series[now - reach :]
        rng = np.random.default_rng(self._seed)
        # An error in the weights stays with its path, where noise is new at each step.
        lasting = self._normals(rng)
        for step in counted(range(horizon), "Steps"):
            lagged = paths[:, reach + step - self.lags_] - self._season(now + step - self.lags_)
            calendar = self._calendar(np.array([now + step])).repeat(self.n_paths, axis=0)
            X = np.hstack([lagged, calendar])
            paths[:, reach + step] = self._next_values(X, lasting, rng)
        return paths[:, reach:]

    def _next_values(
        self, X: np.ndarray, lasting: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw one step of every path from the estimator's own predictive distribution."""
        estimator, fresh = self.estimator_, self._normals(rng)
        if not isinstance(estimator, SparseEstimator):
            mean, sd = estimator.predict(X, return_std=True)
            return mean + sd * fresh
        fit = _anchored(estimator.fits_[0], estimator._check_X(X))
        share = fit.lasting_share(X)
        return fit.predictive(X).draw(np.sqrt(share) * lasting + np.sqrt(1 - share) * fresh, rng)[0]

    def _normals(self, rng: np.random.Generator) -> np.ndarray:
        """Normal draws in opposite pairs, which spares the mean most of its Monte Carlo error."""
        half = rng.standard_normal((self.n_paths + 1) // 2)
        return np.concatenate([half, -half])[: self.n_paths]

    def predict_distribution(self, horizon: int) -> Outputs:
        """Return the distribution of each of the next ``horizon`` values, from `simulate`."""
        return Outputs([Empirical(self.simulate(horizon)[:, None])], is_vector=True)

    def predict(self, horizon: int, return_std: bool = False) -> Any:
        """Return the mean of each of the next ``horizon`` values and, if asked, its sd."""
        distribution = self.predict_distribution(horizon)
        return (distribution.mean, distribution.std) if return_std else distribution.mean

    def predict_interval(self, horizon: int, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central interval for each step."""
        return self.predict_distribution(horizon).interval(prob)


def _anchored(fit: Fit, X: np.ndarray) -> Fit:
    """Return the fit with its remainder sized by the median path's prediction, for every path.

    Far from the data, the remainder's sd grows with the prediction. Were that each path's own, a
    stray value would widen its next step, and the paths would grow exponentially.
    """
    if not isinstance(remainder := fit.remainder, Remainder):
        return fit
    mean, anchored = remainder.mean, copy(fit)
    median = np.median(mean.at(X), axis=1, keepdims=True)
    constant = mean._replace(level=median, weights=mean.weights[:, :0])
    vars(anchored)["remainder"] = replace(remainder, mean=constant)
    return anchored


def as_series(y: Any) -> np.ndarray:
    """Return a copy of a series as floats, if it has no gaps and its dates run evenly forwards.

    The dates are its index, or a column beside it. Values that are times count in days.
    """
    import pandas as pd

    values, kinds = in_days(y)
    if kinds.count("date") == 1 and len(kinds) == 2:
        frame, column = (
            pd.DataFrame(y.to_pandas() if hasattr(y, "to_pandas") else y),
            kinds.index("date"),
        )
        dates = pd.Index(frame.iloc[:, column])
        is_typed = isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex)
        return as_series(
            frame.iloc[:, 1 - column].set_axis(dates if is_typed else pd.to_datetime(dates))
        )
    values = np.array(values, dtype=np.float64)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y must be one series; got an array of shape {values.shape}.")
    if len(gaps := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(
            f"y has {len(gaps)} missing or infinite values, the first at position {gaps[0]}. "
            "Fill them in: dropping them would shift the lags and the season."
        )
    index = getattr(y, "index", None)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and len(index) > 2:
        steps = np.diff(index.asi8)
        # Months and years differ a little in length, and working days skip weekends.
        days = index.tz_localize(None).to_numpy().astype("M8[D]")
        is_daily = np.all(np.busday_count(days[:-1], days[1:]) == 1)
        is_even = steps.max() < 1.5 * steps.min() or index.freq or is_daily
        if steps.min() <= 0 or not is_even:
            at = np.argmin(steps) if steps.min() <= 0 else np.argmax(abs(steps - np.median(steps)))
            raise ValueError(
                f"y's dates must run forwards in even steps, but {index[at + 1]} follows "
                f"{index[at]}. Sort or resample the series, or pass its bare values."
            )
    return values
