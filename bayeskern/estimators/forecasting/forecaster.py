"""The forecaster's face: what it takes, and what it gives from its simulated futures."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayeskern.conventions import checked_prob, drafting, warn
from bayeskern.display import DisplayedEstimator
from bayeskern.estimators.ard import ARDRegressor
from bayeskern.estimators.forecasting.autoregression import Autoregression, chosen_lags
from bayeskern.estimators.forecasting.crossing import Crossing
from bayeskern.estimators.forecasting.regressors import Regressors
from bayeskern.inputs import WildCellWarning
from bayeskern.likelihoods.empirical import Empirical
from bayeskern.likelihoods.predictive import Outputs
from bayeskern.parameters import (
    ARRAY,
    BOOLEAN,
    Rules,
    check_parameters,
    integer,
    number,
    one_of,
    with_methods,
)
from bayeskern.runtime import require_memory
from bayeskern.runtime.progress import Reporting
from bayeskern.series.posterior import Member, simulate

if TYPE_CHECKING:
    from bayeskern.series.timeline import Timeline

LIKELIHOODS = ("auto", "gaussian", "lognormal", "poisson", "negative_binomial")

_FEWEST_VALUES, _FEWEST_CYCLES = 6, 1.5
_RECENT = 5  # values, whose median is where the series stands
_LIVES, _HORIZONS = 5, (100, 5_000)  # time_to looks so many lengths of the series ahead


def _or_horizon[F: Callable[..., Any]](method: F) -> F:
    """Take ``horizon=``, as `backtest` calls it, for ``steps``."""

    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        named = {"steps" if key == "horizon" else key: value for key, value in kwargs.items()}
        return method(self, *args, **named)

    return cast(F, call)


class Forecaster(Reporting, DisplayedEstimator, BaseEstimator):
    """Forecasts a series several steps ahead, with intervals from simulated futures.

    The series is a Gaussian process in time: a drifting level, a damped trend, drifting seasons,
    a transient and any regressors. Forecasts average over the sizes of these parts and over
    likelihoods. With ``lags`` or an ``estimator``, it is an autoregression instead.

    Parameters
    ----------
    estimator : regressor, optional
        Predicts the next value from lags. Its ``predict`` takes ``return_std``.
        ``RVR(Linear() + RBF())`` can learn nonlinear dynamics.
    lags : int or list of int, optional
        How many past values the estimator is given, or which. It is ``ARDRegressor()`` if left
        out. 0 leaves it the trend and the season alone.
    period : float or list of float, optional
        The steps in each season, such as 12 or ``[24, 168]``; 1 for none. By default the seasons
        come from the dates and the values.
    trend : bool, optional
        False rules out a trend. An autoregression has one by default only with a season or
        with no lags.
    likelihood : {"auto", "gaussian", "lognormal", "poisson", "negative_binomial"}
        "auto" averages over those that suit the values. It keeps a series that was never
        negative from becoming so, and whole numbers whole.
    n_paths : int
        How many futures are simulated.
    random_state : int, Generator or None

    Attributes
    ----------
    periods_ : list of float
        Of the seasons and cycles in the fit.
    likelihoods_ : dict
        Each likelihood's share of the futures, the largest first.
    outliers_, breaks_ : array or Index
        The steps, or the dates, of values that were set aside and of jumps in the level.
    estimator_, lags_, feature_names_
        In place of those, an autoregression has its fitted regressor, lags and columns' names.

    Examples
    --------
    >>> forecaster = Forecaster().fit(np.arange(40.0) % 4)
    >>> forecaster.predict(4).round()
    array([0., 1., 2., 3.])

    References
    ----------
    Corani, Benavoli and Zaffalon (2021). Time series forecasting with Gaussian processes needs
    priors.
    """

    _shown = ("periods_", "likelihoods_", "outliers_", "breaks_", "lags_", "feature_names_")
    _rules: ClassVar[Rules] = {
        "estimator": with_methods("fit", "predict") | None,
        "lags": integer(0) | ARRAY | None,
        "period": number(at_least=1) | ARRAY | None,
        "trend": BOOLEAN | None,
        "likelihood": one_of(*LIKELIHOODS),
        "n_paths": integer(2),
    }
    # Files of earlier formats hold none of these.
    _members: list[Member] | None = None
    _timeline: "Timeline | None" = None
    _regressors: Regressors | None = None
    _name: str | None = None
    _floor = -np.inf
    _is_whole = False

    def __init__(
        self,
        estimator: Any = None,
        *,
        lags: int | ArrayLike | None = None,
        period: float | ArrayLike | None = None,
        trend: bool | None = None,
        likelihood: str = "auto",
        n_paths: int = 2_000,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.lags = lags
        self.period = period
        self.trend = trend
        self.likelihood = likelihood
        self.n_paths = n_paths
        self.random_state = random_state

    def fit(self, y: ArrayLike, X: Any = None) -> Self:
        """Fit to a series. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        y : array, Series or DataFrame
            Oldest first. Dates are its index or a second column. A gap is NaN or an absent date.
        X : array or DataFrame, optional
            Outside regressors, with a row for each of y's.
        """
        check_parameters(self)
        with drafting(self) as draft:
            draft.__dict__ = self.get_params(deep=False) | {"_members": None, "_regressors": None}
            draft._fit(y, X)
        return self

    def _fit(self, y: Any, X: Any) -> None:
        from bayeskern.series.timeline import read_series  # pandas is slow to import

        series, places, self._timeline, self._name = read_series(y)
        known, periods = series[~np.isnan(series)], self._given_periods()
        if len(known) < (least := max(_FEWEST_VALUES, _FEWEST_CYCLES * max(periods, default=0))):
            raise ValueError(
                f"The series is too short: it has {len(known)} values, and "
                f"{f'a period of {max(periods):g}' if least > _FEWEST_VALUES else 'a forecast'} "
                f"needs at least {np.ceil(least):.0f}."
            )
        rows = np.zeros((len(series), 0))
        if X is not None:
            self._regressors, given = Regressors.learn(self, X, ~np.isnan(series[places]))
            rows = np.zeros((len(series), given.shape[1]))
            rows[places] = given
        rng = np.random.default_rng(deepcopy(self.random_state))
        self._series, self._seed = series, int(rng.integers(2**63))
        self._floor = 0.0 if self.likelihood == "auto" and known.min() >= 0 else -np.inf
        if self.estimator is None and self.lags is None:
            self._is_whole = self.likelihood == "auto" and not np.any(known % 1)
            self._fit_process(rows, periods, rng)
        else:
            self._fit_autoregression(rows, periods)

    def _given_periods(self) -> list[float]:
        periods = np.ravel([] if self.period is None else self.period).tolist()
        if not all(isinstance(own, int | float) and (own == 1 or own >= 2) for own in periods):
            raise ValueError(f"A period is 2 steps or more, or 1 for none; got {self.period!r}.")
        return [own for own in periods if own > 1]

    def _fit_process(self, X: np.ndarray, periods: list[float], rng: np.random.Generator) -> None:
        from bayeskern.series.fitting import fit_series

        steps = np.flatnonzero(~np.isnan(self._series))
        if self.period is None and self._timeline:
            periods = [own for own in self._timeline.periods if _FEWEST_CYCLES * own <= len(steps)]
        members = self._members = fit_series(
            self._series,
            X,
            periods,
            seeks_seasons=self.period is None,
            trend=self.trend is None or bool(self.trend),
            likelihood=self.likelihood,
            rng=rng,
        )
        self.periods_ = [own.period for own in members[0].kernel.seasons]
        if steps[-1] in members[0].outliers:
            warn(
                f"y's last value, {self._series[steps[-1]]:g}, is far from what came before, and "
                "is set aside as an outlier. If the level has changed, the forecast misses it.",
                WildCellWarning,
            )

    def _fit_autoregression(self, X: np.ndarray, periods: list[float]) -> None:
        if len(gaps := np.flatnonzero(np.isnan(self._series))):
            raise ValueError(
                f"y lacks {len(gaps)} of its even steps, the first at "
                f"{'position ' * (not self._timeline)}{self._labels(gaps[:1])[0]}, and lags need "
                "them all. Fill them in, or leave out lags and estimator."
            )
        if len(periods) > 1 or self.likelihood != "auto":
            raise ValueError(
                "With lags or an estimator, give one period at most, and set the likelihood on "
                "the estimator."
            )
        period = periods[0] if periods else None
        lags = chosen_lags(self.lags, period, len(self._series))
        has_trend = bool(period or not len(lags) if self.trend is None else self.trend)
        estimator = ARDRegressor() if self.estimator is None else self.estimator
        model = Autoregression(estimator, lags, period, has_trend).fit(self._series, X)
        self.estimator_, self.lags_, self._period = model.estimator, lags, period
        self._has_trend, self._season_weights = has_trend, model.season_weights
        self.feature_names_ = model.feature_names + getattr(self._regressors, "columns", [])

    @property
    def _process(self) -> list[Member]:
        check_is_fitted(self)
        if self._members is None:
            raise AttributeError("An autoregression has no components. See its estimator_.")
        return self._members

    @property
    def likelihoods_(self) -> dict[str, float]:
        shares: dict[str, float] = {}
        for member in self._process:
            shares[member.likelihood.name] = shares.get(member.likelihood.name, 0) + member.share
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @property
    def outliers_(self) -> Any:
        return self._labels(self._process[0].outliers)

    @property
    def breaks_(self) -> Any:
        return self._labels(self._process[0].breaks)

    def _labels(self, places: np.ndarray) -> Any:
        """Return the dates of steps that count from the series' first, or else those steps."""
        if self._timeline is None:
            return places
        return self._timeline.dates(places + 1 - len(self._series))

    def _coming(self, steps: int) -> np.ndarray:
        return len(self._series) + np.arange(steps)

    def _future(self, steps: int, X: Any) -> np.ndarray:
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

    def _dated(self, *columns: np.ndarray) -> Any:
        if self._timeline is not None:
            import pandas as pd

            dates = self._labels(self._coming(len(columns[0])))
            columns = tuple(pd.Series(own, dates, name=self._name) for own in columns)
        return columns if len(columns) > 1 else columns[0]

    @_or_horizon
    def simulate(self, steps: int, X: Any = None) -> np.ndarray:
        """Return possible futures: paths × steps. The same fit gives the same paths.

        ``X`` holds the regressors' future values, here and in every other method.
        """
        rows, rng = self._future(steps, X), np.random.default_rng(self._seed)
        if self._members is None:
            model = Autoregression(
                self.estimator_, self.lags_, self._period, self._has_trend, self._season_weights
            )
            paths = model.simulate(self._series, rows, self.n_paths, rng)
        else:
            paths = simulate(self._members, self._coming(steps), rows, self.n_paths, rng)
        return np.maximum(np.rint(paths) if self._is_whole else paths, self._floor)

    @_or_horizon
    def predict_distribution(self, steps: int, X: Any = None) -> Outputs:
        """Return the distribution of each of the next values, from `simulate`."""
        return Outputs([Empirical(self.simulate(steps, X)[:, None])], is_vector=True)

    @_or_horizon
    def predict(self, steps: int, X: Any = None, return_std: bool = False) -> Any:
        """Return the mean of each of the next values and, if asked, its sd.

        They are Series if y had dates, and otherwise arrays.
        """
        if isinstance(X, bool | np.bool_):  # predict(steps, True)
            X, return_std = None, bool(X)
        distribution = self.predict_distribution(steps, X)
        return self._dated(distribution.mean, *[distribution.std] * return_std)

    @_or_horizon
    def predict_interval(self, steps: int, prob: Any = 0.95, X: Any = None) -> tuple[Any, Any]:
        """Return the lower and upper ends of the central interval for each step."""
        if np.ndim(prob) and X is None:  # predict_interval(steps, X), as for predict
            prob, X = 0.95, prob
        checked_prob(prob)
        return self._dated(*self.predict_distribution(steps, X).interval(prob))

    @_or_horizon
    def time_to(
        self,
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
        steps : int, optional
            The horizon. By default it is X's rows, or else five times the series' length,
            from 100 to 5,000.
        X : array or DataFrame, optional
            The regressors' future values.
        direction : {"below", "above"}, optional
            By default, the side of the threshold that the series is not on now.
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
    def components(self, steps: int = 0, X: Any = None) -> Any:
        """Return a DataFrame of the trend and each other part, over the past and ``steps`` more.

        They are those of the likeliest likelihood. Under "gaussian" the parts add up, and under
        the others they are factors on the trend.
        """
        import pandas as pd

        member = self._process[0]
        rows = self._future(steps, X) if steps else np.zeros((0, member.kernel.n_regressors))
        parts = member.components(member.kernel.design(self._coming(steps), rows))
        places = len(self._series) + np.arange(-member.kernel.n_steps, steps)
        return pd.DataFrame(parts, self._labels(places))

    def plot(self, *args: Any, **options: Any) -> np.ndarray:
        """Draw the forecast and its components. See `bayeskern.plots.plot_forecast`."""
        from bayeskern.plots.forecasts import plot_forecast

        return plot_forecast(self, *args, **options)
