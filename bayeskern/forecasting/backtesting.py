"""Rolling-origin evaluation: forecast from past dates, knowing only what was known then."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from bayeskern.forecasting.series.timeline import read_series, rows_at
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import check_counts


@documented()
@dataclass(frozen=True, repr=False)
class Backtest(Displayed):
    """What `backtest` returns.

    Attributes
    ----------
    forecasts : DataFrame
        A row for each ``origin`` (the number of steps known) and ``step`` ahead, with
        ``observed``, ``mean``, ``lower``, ``upper`` and ``last_value``. A gap has no row.

    Examples
    --------
    >>> y = np.arange(40.0) + np.random.default_rng(0).normal(0, 0.3, 40)
    >>> bk.backtest(bk.Forecaster(lags=0), y, horizon=2, n_origins=3).table.columns.tolist()
    ['rmse', 'mae', 'last_value_rmse', 'coverage', 'width']
    """

    forecasts: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """For each step ahead: rmse, mae, last_value_rmse, coverage and width."""
        return self.forecasts.groupby("step").apply(_scores)

    @property
    def overall(self) -> pd.Series:
        """The same scores over all steps."""
        return _scores(self.forecasts)

    def _sections(self) -> list[Section]:
        origins = self.forecasts["origin"].nunique()
        table = pd.concat([self.table, self.overall.to_frame("all").T])
        return [f"Scores by step ahead, over {origins} origins.", table]


@reported
@documented()
def backtest(
    forecaster: Any,
    y: ArrayLike,
    horizon: int = 1,
    *,
    X: Any = None,
    n_origins: int = 25,
    start: int | None = None,
    prob: float = 0.95,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> Backtest:
    """Refit a forecaster at several origins, tuning included, and score what it forecast.

    Parameters
    ----------
    forecaster : Forecaster
        It is cloned, and stays as it was.
    y : array or Series of length n_steps
        The series, oldest first.
    horizon : int, default=1
        How many steps are forecast from each origin.
    X : array or DataFrame of shape (n_steps, n_regressors), optional
        Outside regressors, as for ``fit``. Their future values count as known.
    n_origins : int, default=25
        The most origins. They spread evenly from ``start`` to the last with a whole horizon left.
    start : int, optional
        The number of values known at the first origin; by default half of them.
    n_jobs : int, optional
        Workers for the origins.

    Returns
    -------
    Backtest
        Every forecast, with scores for each step ahead.

    Examples
    --------
    >>> y = np.arange(40.0) + np.random.default_rng(0).normal(0, 0.3, 40)
    >>> result = bk.backtest(bk.Forecaster(lags=0), y, horizon=2, n_origins=3)
    >>> bool(result.overall["rmse"] < result.overall["last_value_rmse"])
    True
    """
    values, places, dates, timeline, _ = read_series(y)
    if timeline and not timeline.first:  # an index with a freq has no gaps, and must keep it
        series = pd.Series(values, timeline.dates(np.arange(1 - len(values), 1)))
    else:
        series = pd.Series(values, dates)
    if X is not None:
        if len(X := rows_at(X, dates)) != len(places):
            raise ValueError(f"X has {len(X)} rows, and y has {len(places)}.")
        # A gap's forecast is not scored, so any row will do for it.
        rows = np.searchsorted(places, np.arange(len(values)))
        X = pd.DataFrame(X).iloc[rows].set_axis(series.index)
        X = X.where(series.notna(), X.ffill().bfill(), axis=0)
    start = len(series) // 2 if start is None else start
    check_counts(1, horizon=horizon, n_origins=n_origins, start=start)
    if start + horizon > len(series):
        raise ValueError(
            f"The series has {len(series)} values, too few to start at {start} and forecast "
            f"{horizon} steps. Lower start or horizon."
        )
    origins = np.unique(np.linspace(len(series) - horizon, start, n_origins).round().astype(int))
    forecast = partial(_forecast, forecaster, series, X, horizon, prob)
    parts = run_jobs(forecast, list(origins), "Refitting", n_jobs, progressbar)
    return Backtest(pd.concat(parts).dropna(subset="observed").reset_index(drop=True))


def _forecast(
    forecaster: Any, series: pd.Series, X: Any, horizon: int, prob: float, origin: int
) -> pd.DataFrame:
    past, coming, values = slice(origin), slice(origin, origin + horizon), series.to_numpy()
    known, future = ({} if X is None else {"X": X.iloc[rows]} for rows in (past, coming))
    is_dated = not isinstance(series.index, pd.RangeIndex)
    fitted = clone(forecaster).fit(series.iloc[past] if is_dated else values[past], **known)
    lower, upper = np.asarray(fitted.predict_interval(horizon, prob, **future))
    columns = {
        "origin": origin,
        "step": np.arange(1, horizon + 1),
        "observed": values[coming],
        "mean": np.asarray(fitted.predict(horizon, **future)),
        "lower": lower,
        "upper": upper,
        "last_value": series.iloc[past].dropna().iloc[-1],
    }
    return pd.DataFrame(columns)


def _scores(forecasts: pd.DataFrame) -> pd.Series:
    observed, lower, upper = (forecasts[name] for name in ("observed", "lower", "upper"))
    errors = forecasts["mean"] - observed
    scores = {
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": errors.abs().mean(),
        "last_value_rmse": np.sqrt(np.mean((forecasts["last_value"] - observed) ** 2)),
        "coverage": observed.between(lower, upper).mean(),
        "width": (upper - lower).mean(),
    }
    return pd.Series(scores)
