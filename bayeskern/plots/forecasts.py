"""A forecast and its components."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayeskern.forecasting import Forecaster
from bayeskern.plots.canvas import label, legend

WIDTH, PANEL_HEIGHT = 8.0, 1.9

_MOST_HORIZONS = 12  # of the past that are shown, so that the forecast stays visible
_FEWEST_SHOWN = 300


def count_panels(forecaster: Forecaster) -> int:
    check_is_fitted(forecaster)
    return 1 + (len(forecaster._members[0].kernel.parts) if forecaster._members else 0)


def plot_forecast(
    forecaster: Forecaster, steps: int, X: Any = None, *, prob: float = 0.95, ax: Any = None
) -> np.ndarray:
    """Draw a series with its forecast, and then each component.

    Parameters
    ----------
    forecaster : Forecaster
        A fitted one.
    steps : int
        How far ahead to look.
    X : array or DataFrame of shape (steps, n_regressors), optional
        The regressors' future values.
    prob : float, default=0.95
        Of the band.
    ax : Axes or array of Axes, optional
        One for the forecast alone, or else one more for each component.

    Returns
    -------
    ndarray of Axes
        The panels.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> y = np.arange(30.0) + np.random.default_rng(0).normal(0, 0.3, 30)
    >>> forecaster = bk.Forecaster(period=1, likelihood="gaussian").fit(y)
    >>> len(bk.plots.plot_forecast(forecaster, 5))
    3
    """
    count, distribution = count_panels(forecaster), forecaster.predict_distribution(steps, X)
    band, series = distribution.interval(prob), forecaster._series
    if ax is None:
        heights = [2] + [1] * (count - 1)
        layout: Any = {"sharex": True, "height_ratios": heights, "layout": "constrained"}
        ax = plt.subplots(count, figsize=(WIDTH, PANEL_HEIGHT * sum(heights)), **layout)[1]
    if len(panels := np.ravel(ax)) not in (1, count):
        raise ValueError(f"ax must hold 1 or {count} Axes; it holds {len(panels)}.")
    shown = min(len(series), max(_MOST_HORIZONS * steps, _FEWEST_SHOWN))
    places = len(series) + np.arange(-shown, steps)
    times = forecaster._labels(places)
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    top, past, coming = panels[0], times[:shown], times[shown:]
    top.plot(past, series[-shown:], ".-", color="0.2", lw=0.8, ms=2, label="observed")
    top.plot(coming, distribution.mean, ".-", color="C0", ms=2, label="forecast")
    top.fill_between(coming, *band, color="C0", alpha=0.25, lw=0, label=f"{prob:.0%} interval")
    top.set_ylabel(label(forecaster._name or "y"))
    legend(top)
    if len(panels) > 1:
        parts = forecaster.components(steps, X).iloc[-len(times) :]
        is_additive = forecaster._process[0].likelihood.is_additive
        for panel, (name, values) in zip(panels[1:], parts.items(), strict=True):
            panel.plot(times[-len(values) :], values.to_numpy(), color="C0", lw=1)
            panel.axvspan(past[-1], coming[-1], color="C0", alpha=0.08, lw=0)
            panel.set_ylabel(name if is_additive or name == "trend" else f"× {name}")
    panels[-1].set_xlabel("step" if forecaster._timeline is None else "date")
    return panels
