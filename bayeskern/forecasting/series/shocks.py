"""Outliers, episodes and breaks in the level, which Gaussian noise would spread over the fit."""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from bayeskern.forecasting.series.kalman import StateSpace, Steps, run_filter, run_smoother

_MARGIN = 1.7  # sds beyond the largest that so many normal scores would show
_MOST_SHOCKS = 0.1  # of the values; more are the nature of the series
_RIVALS = 0.75  # of the largest score; a lesser one may be its echo
_LESSER = 0.1
_LAST = 4.0
_MEDIAN_SQUARE = 0.455  # of a standard normal
_LEAST_SD = 1e-6
_FEWEST_VALUES = 10


def wild_score(count: int) -> float:
    """Return the number of sds beyond which one of so many values is a shock."""
    return float(np.sqrt(2 * np.log(count)) + _MARGIN)


def with_shocks(system: StateSpace, data: Steps) -> Steps:
    """Return the data with outliers as gaps and with breaks marked, or else ``data`` itself."""
    count, found = int(np.sum(~np.isnan(data.y))), data
    if count < _FEWEST_VALUES:
        return data
    limit, is_eligible = wild_score(count), _beyond_usual_events(data.y)
    last, largest = np.flatnonzero(~np.isnan(data.y))[-1], 0.0
    while count - 1 - found.is_scored.sum() <= _MOST_SHOCKS * count:
        outliers, breaks = np.abs(run_smoother(system, found)[1:])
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
            is_wild = outliers > max(least, _RIVALS * outliers.max())
            is_wild &= outliers == maximum_filter1d(outliers, 5)
            found = found._replace(y=np.where(is_wild, np.nan, found.y))
        else:
            return found
    return data


def find_episode(system: StateSpace, data: Steps) -> np.ndarray:
    """Return the steps of a run of values that follow neither from earlier ones nor from later.

    A fit bends to such a run, which hides it from `with_shocks`. The run is the likeliest to have
    errors of a shock's size, and counts only if they are that large and it has ended.
    """
    if len(known := np.flatnonzero(~np.isnan(data.y))) < _FEWEST_VALUES:
        return known[:0]
    onward = Steps(*(field[: known[-1] + 1] for field in data))
    back = Steps(*(field[::-1].copy() for field in onward))._replace(is_break=onward.is_break)
    squares = np.minimum(_squared_errors(system, onward), _squared_errors(system, back)[::-1])
    usual = max(np.median(squares[known]) / _MEDIAN_SQUARE, _LEAST_SD**2)
    squares = squares[known] * _beyond_usual_events(data.y)[known] / usual
    wild = wild_score(len(known)) ** 2
    log_odds = (np.minimum(squares, wild) * (1 - 1 / wild) - np.log(wild)) / 2
    totals = np.append(0.0, np.cumsum(log_odds))
    stop = np.argmax(totals - np.minimum.accumulate(totals))
    start = totals[: stop + 1].argmin()
    is_episode = start + 1 < stop < len(known) - 1 and squares[start:stop].mean() > wild
    return known[start:stop] if is_episode else known[:0]


def _squared_errors(system: StateSpace, data: Steps) -> np.ndarray:
    """Return those of predicting each value from the ones before it, in units of their variance."""
    predicted, variance, *_ = run_filter(system, data)
    return np.where(data.is_break, 0.0, (data.y - predicted[:, 0]) ** 2 / variance[:, 0])


def _beyond_usual_events(y: np.ndarray) -> np.ndarray:
    """Where most values repeat the one before, as in rare sales, a change is no shock in itself."""
    is_known = ~np.isnan(y)
    known, result = y[is_known], is_known.copy()
    changes = np.abs(np.diff(known))
    if np.mean(changes == 0) > 0.5:
        usual = np.median(changes[changes > 0]) if np.count_nonzero(changes) > 2 else 0.0
        gaps = np.abs(known - median_filter(known, 5, mode="mirror"))
        result[is_known] = gaps > wild_score(len(known)) * usual
    return result
