"""The forecaster's face: what it takes, and how it is fitted."""

from copy import deepcopy
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayeskern.estimators.ard import ARDRegressor
from bayeskern.forecasting.autoregression import Autoregression, chosen_lags
from bayeskern.forecasting.futures import Futures
from bayeskern.forecasting.regressors import Regressors
from bayeskern.forecasting.series.posterior import Member
from bayeskern.kernels.families.periodogram import FEWEST_CYCLES
from bayeskern.support import parameters
from bayeskern.support.conventions import drafting, warn
from bayeskern.support.display import DisplayedEstimator
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import WildCellWarning
from bayeskern.support.parameters import ARRAY, BOOLEAN, Rules

LIKELIHOODS = ("auto", "gaussian", "lognormal", "poisson", "negative_binomial")

_FEWEST_VALUES = 6


@documented()
@parameters.with_parameters
class Forecaster(Futures, DisplayedEstimator, BaseEstimator):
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
    likelihood : {"auto", "gaussian", "lognormal", "poisson", "negative_binomial"}, default='auto'
        "auto" averages over those that suit the values. It keeps a series that was never
        negative from becoming so, and whole numbers whole.
    n_paths : int, default=2000
        How many futures are simulated.
    random_state : int or Generator, default=0
        Seeds the fit and the futures.

    Attributes
    ----------
    periods_ : list of float
        Those of the seasons and cycles in the fit.
    likelihoods_ : dict
        Each likelihood's share of the futures, the largest first.
    outliers_ : ndarray or Index
        The steps, or the dates, of values that were set aside.
    breaks_ : ndarray or Index
        Those of jumps in the level.
    estimator_ : regressor
        An autoregression's fitted regressor. It has this and the next two in place of the above.
    lags_ : ndarray of int
        The lags that it is given.
    feature_names_ : list of str
        The names of its columns.

    References
    ----------
    Corani, Benavoli and Zaffalon (2021). Time series forecasting with Gaussian processes needs
    priors. *ECML PKDD*.

    Examples
    --------
    >>> bk.Forecaster().fit(np.arange(40.0) % 4).predict(4).round()
    array([0., 1., 2., 3.])
    """

    _shown = ("periods_", "likelihoods_", "outliers_", "breaks_", "lags_", "feature_names_")
    _rules: ClassVar[Rules] = {
        "estimator": parameters.with_methods("fit", "predict") | None,
        "lags": parameters.integer(0) | ARRAY | None,
        "period": parameters.number(at_least=1) | ARRAY | None,
        "trend": BOOLEAN | None,
        "likelihood": parameters.one_of(*LIKELIHOODS),
        "n_paths": parameters.integer(2),
    }

    estimator: Any = None
    _: KW_ONLY
    lags: int | ArrayLike | None = None
    period: float | ArrayLike | None = None
    trend: bool | None = None
    likelihood: str = "auto"
    n_paths: int = 2_000
    random_state: Any = 0

    def fit(self, y: ArrayLike, X: Any = None) -> Self:
        """Fit to a series. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        y : array, Series or DataFrame of length n_steps
            Oldest first. Dates are its index or a second column. A gap is NaN or an absent date.
        X : array or DataFrame of shape (n_steps, n_regressors), optional
            Outside regressors, with a row for each of y's. If both have dates, they are matched.

        Returns
        -------
        self
            The fitted forecaster.

        Examples
        --------
        >>> months = pd.date_range("2020-01-01", periods=36, freq="MS")
        >>> bk.Forecaster().fit(pd.Series(np.arange(36.0) % 12, months)).periods_
        [12.0]
        """
        parameters.check_parameters(self)
        with drafting(self) as draft:
            draft.__dict__ = self.get_params(deep=False) | {"_members": None, "_regressors": None}
            draft._fit(y, X)
        return self

    def _fit(self, y: Any, X: Any) -> None:
        from bayeskern.forecasting.series.timeline import read_series  # pandas is slow to import

        series, places, dates, self._timeline, self._name = read_series(y)
        known, periods = series[~np.isnan(series)], self._given_periods()
        if len(known) < (least := max(_FEWEST_VALUES, FEWEST_CYCLES * max(periods, default=0))):
            raise ValueError(
                f"The series is too short: it has {len(known)} values, and "
                f"{f'a period of {max(periods):g}' if least > _FEWEST_VALUES else 'a forecast'} "
                f"needs at least {np.ceil(least):.0f}."
            )
        rows = np.zeros((len(series), 0))
        if X is not None:
            self._regressors, given = Regressors.learn(self, X, dates, ~np.isnan(series[places]))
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
        if not all(
            isinstance(period, int | float) and (period == 1 or period >= 2) for period in periods
        ):
            raise ValueError(f"A period is 2 steps or more, or 1 for none; got {self.period!r}.")
        return [period for period in periods if period > 1]

    def _fit_process(self, X: np.ndarray, periods: list[float], rng: np.random.Generator) -> None:
        from bayeskern.forecasting.series.fitting import fit_series

        steps = np.flatnonzero(~np.isnan(self._series))
        if self.period is None and self._timeline:
            day, week, _, year = self._timeline.calendar
            periods = [span for span in (day, week, year) if 0 < FEWEST_CYCLES * span <= len(steps)]
        form: dict[str, Any] = {"seeks_seasons": self.period is None, "likelihood": self.likelihood}
        form["trend"] = self.trend is None or bool(self.trend)
        members = self._members = fit_series(self._series, X, self._times, periods, **form, rng=rng)
        self.periods_ = [season.period for season in members[0].kernel.seasons]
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
        model = Autoregression(estimator, lags, period, has_trend, self._times).fit(self._series, X)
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

    @documented()
    def plot(self, *args: Any, **options: Any) -> np.ndarray:
        """Draw the forecast and its components.

        Parameters
        ----------
        *args : tuple
            ``steps`` and any ``X``, as for `bayeskern.plots.plot_forecast`.
        **options : dict
            Its keywords, such as ``prob`` and ``ax``.

        Examples
        --------
        >>> y = np.arange(30.0) + np.random.default_rng(0).normal(0, 0.3, 30)
        >>> forecaster = bk.Forecaster(period=1, likelihood="gaussian").fit(y)
        >>> len(forecaster.plot(5))
        3
        """
        from bayeskern.plots.components import plot_forecast

        return plot_forecast(self, *args, **options)
