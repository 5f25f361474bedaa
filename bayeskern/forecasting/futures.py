"""What a fitted forecaster gives from its simulated futures."""

from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayeskern.forecasting.autoregression import Autoregression
from bayeskern.forecasting.crossing import Crossing
from bayeskern.forecasting.regressors import Regressors
from bayeskern.forecasting.series.kernel import Times
from bayeskern.forecasting.series.posterior import Member, simulate
from bayeskern.likelihoods.distributions.derived import Empirical
from bayeskern.likelihoods.distributions.predictive import Outputs
from bayeskern.runtime import require_memory
from bayeskern.runtime.progress import Reporting
from bayeskern.support.conventions import checked_prob, warn
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pd

_RECENT = 5  # values, whose median is where the series stands
_LIVES, _HORIZONS = 5, (100, 5_000)  # time_to looks so many lengths of the series ahead


def _or_horizon[F: Callable[..., Any]](method: F) -> F:
    """Take ``horizon=``, as `backtest` calls it, for ``steps``."""

    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        named = {"steps" if key == "horizon" else key: value for key, value in kwargs.items()}
        return method(self, *args, **named)

    return cast(F, call)


@documented()
class Futures(Reporting):
    """A mixin for the forecaster."""

    # Files of earlier formats hold none of these.
    _members: list[Member] | None = None
    _timeline: Any = None
    _regressors: Regressors | None = None
    _name: str | None = None
    _floor = -np.inf
    _is_whole = False

    def _labels(self: Any, places: np.ndarray) -> Any:
        """Return the dates of steps that count from the series' first, or else those steps."""
        if self._timeline is None:
            return places
        return self._timeline.dates(places + 1 - len(self._series))

    def _times(self: Any, places: np.ndarray) -> Times:
        if self._timeline is None:
            return Times(places)
        return self._timeline.times(places, len(self._series) - 1)

    def _coming(self: Any, steps: int) -> np.ndarray:
        return len(self._series) + np.arange(steps)

    def _future(self: Any, steps: int, X: Any) -> np.ndarray:
        """Check a request, and return the regressors' rows for it."""
        check_is_fitted(self)
        if not isinstance(steps, Integral) or steps < 1:
            raise ValueError(f"The horizon is a number of steps, from 1 up; got {steps!r}.")
        size = 8.0 * self.n_paths * steps
        require_memory(size, f"Simulating {steps:,} steps", "Lower the steps or n_paths.")
        if self._regressors is None:
            if X is not None:
                raise ValueError("X was given, but the fit had no regressors.")
            return np.zeros((steps, 0))
        dates = self._timeline and self._labels(self._coming(steps))
        return self._regressors.future(self, X, steps, dates)

    def _dated(self: Any, *columns: np.ndarray) -> Any:
        if self._timeline is not None:
            dates = self._labels(self._coming(len(columns[0])))
            columns = tuple(pd.Series(column, dates, name=self._name) for column in columns)
        return columns if len(columns) > 1 else columns[0]

    @_or_horizon
    def simulate(self: Any, steps: int, X: Any = None) -> np.ndarray:
        """Return possible futures. The same fit gives the same paths.

        Parameters
        ----------
        steps : int
            How far ahead to look. ``horizon=`` is another name for it.
        X : array or DataFrame of shape (steps, n_regressors), optional
            The regressors' future values, if the fit had regressors.

        Returns
        -------
        ndarray of shape (n_paths, steps)
            A future in each row.

        Examples
        --------
        >>> y = np.arange(30.0) + np.random.default_rng(0).normal(0, 0.3, 30)
        >>> forecaster = bk.Forecaster(period=1, likelihood="gaussian").fit(y)
        >>> forecaster.simulate(3).shape
        (2000, 3)
        """
        rows, rng = self._future(steps, X), np.random.default_rng(self._seed)
        if self._members is None:
            form = self.estimator_, self.lags_, self._period, self._has_trend, self._times
            has_log_lags = any(name.startswith("log lag") for name in self.feature_names_[:1])
            model = Autoregression(*form, self._season_weights, has_log_lags)
            paths = model.simulate(self._series, rows, self.n_paths, rng)
        else:
            times = self._times(self._coming(steps))
            paths = simulate(self._members, times, rows, self.n_paths, rng)
        return np.maximum(np.rint(paths) if self._is_whole else paths, self._floor)

    @_or_horizon
    @documented(simulate)
    def predict_distribution(self: Any, steps: int, X: Any = None) -> Outputs:
        """Return the distribution of each of the next values, from `simulate`.

        Returns
        -------
        Predictive
            With a row for each step.

        Examples
        --------
        >>> forecaster.predict_distribution(3).quantile(0.5).round()
        array([30., 31., 32.])
        """
        return Outputs([Empirical(self.simulate(steps, X)[:, None])], is_vector=True)

    @_or_horizon
    @documented(simulate)
    def predict(self: Any, steps: int, X: Any = None, return_std: bool = False) -> Any:
        """Return the mean of each of the next values and, if asked, its sd.

        Parameters
        ----------

        Returns
        -------
        mean : ndarray or Series of shape (steps,)
            A Series if y had dates.
        sd : ndarray or Series of shape (steps,)
            Only if asked for.

        Examples
        --------
        >>> forecaster.predict(3).round()
        array([30., 31., 32.])
        """
        if isinstance(X, bool | np.bool_):  # predict(steps, True)
            X, return_std = None, bool(X)
        distribution = self.predict_distribution(steps, X)
        return self._dated(distribution.mean, *[distribution.std] * return_std)

    @_or_horizon
    @documented(simulate)
    def predict_interval(self: Any, steps: int, prob: Any = 0.95, X: Any = None) -> tuple[Any, Any]:
        """Return the lower and upper ends of the central interval for each step.

        Returns
        -------
        lower, upper : ndarray or Series of shape (steps,)
            Series if y had dates.

        Examples
        --------
        >>> lower, upper = forecaster.predict_interval(2)
        >>> (lower < [30, 31]) & ([30, 31] < upper)
        array([ True,  True])
        """
        if np.ndim(prob) and X is None:  # predict_interval(steps, X), as for predict
            prob, X = 0.95, prob
        checked_prob(prob)
        return self._dated(*self.predict_distribution(steps, X).interval(prob))

    @_or_horizon
    @documented(simulate)
    def time_to(
        self: Any,
        threshold: float,
        steps: int | None = None,
        X: Any = None,
        *,
        direction: str | None = None,
    ) -> Crossing:
        """Return the distribution of the first step at which a value reaches a threshold.

        Parameters
        ----------
        threshold : float
            The value to reach, in y's units.
        steps : int, optional
            The horizon. By default it is X's rows, or else five times the series' length,
            from 100 to 5,000.
        direction : {"below", "above"}, optional
            By default, the side of the threshold that the series is not on now.

        Returns
        -------
        Crossing
            With ``median``, ``interval``, ``cdf`` and ``probability``.

        Examples
        --------
        >>> forecaster.time_to(34.5).median
        6.0
        """
        check_is_fitted(self)
        if not isinstance(threshold, Real) or not np.isfinite(threshold):
            raise ValueError(f"threshold must be a finite number; got {threshold!r}.")
        if direction not in (None, "below", "above"):
            raise ValueError(f"direction must be 'below' or 'above'; got {direction!r}.")
        if direction is None:
            known = self._series[~np.isnan(self._series)]
            now, start = np.median(known[-_RECENT:]), np.median(known[:_RECENT])
            direction, side = ("below", "above") if now > threshold else ("above", "below")
            if (now > threshold) != (start > threshold):
                warn(
                    f"The series is {side} {threshold:g} already, having started {direction} it, "
                    "so this is the time until it returns. Give direction= to choose."
                )
        if steps is None:
            steps = int(np.clip(_LIVES * len(self._series), *_HORIZONS)) if X is None else len(X)
        paths = self.simulate(steps, X)
        is_past = paths <= threshold if direction == "below" else paths >= threshold
        draws = np.where(is_past.any(axis=1), is_past.argmax(axis=1) + 1, np.inf)
        dates = self._timeline and self._labels(self._coming(steps))
        return Crossing(draws, float(threshold), direction, steps, dates)

    @_or_horizon
    @documented(simulate)
    def components(self: Any, steps: int = 0, X: Any = None) -> Any:
        """Return the trend and each other part, over the past and ``steps`` more.

        Returns
        -------
        DataFrame
            A column for each part under the likeliest likelihood. Under "gaussian" the parts add
            up, and under the others they are factors on the trend.

        Examples
        --------
        >>> forecaster.components()["trend"].tail(2).round().tolist()
        [28.0, 29.0]
        """
        member = self._process[0]
        rows = self._future(steps, X) if steps else np.zeros((0, member.kernel.n_regressors))
        parts = member.components(member.kernel.design(self._times(self._coming(steps)), rows))
        places = len(self._series) + np.arange(-member.kernel.n_steps, steps)
        return pd.DataFrame(parts, self._labels(places))
