"""Scores of predictions. Each gives a number for one output, and an array for several."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import mean_absolute_error, root_mean_squared_error
from sklearn.utils import check_array

from bayeskern.likelihoods.predictive import normal_log_density

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["coverage", "interval_width", "log_score", "mae", "mape", "picp", "report", "rmse"]


def _columns(**arrays: ArrayLike) -> list[np.ndarray]:
    """Return finite arrays of one shape, rows × outputs."""
    checked = [
        check_array(values, dtype=np.float64, ensure_2d=False, input_name=name)
        for name, values in arrays.items()
    ]
    columns = [values.reshape(len(values), -1) for values in checked]
    if len({values.shape for values in columns}) > 1:
        shapes = ", ".join(f"{n} has {v.shape}" for n, v in zip(arrays, checked, strict=True))
        raise ValueError(f"The shapes differ: {shapes}.")
    return columns


def _each_output(values: np.ndarray) -> Any:
    return float(values[0]) if len(values) == 1 else values


def rmse(y: ArrayLike, mean: ArrayLike) -> Any:
    """Return the root mean squared error."""
    return _each_output(
        root_mean_squared_error(*_columns(y=y, mean=mean), multioutput="raw_values")
    )


def mae(y: ArrayLike, mean: ArrayLike) -> Any:
    """Return the mean absolute error."""
    return _each_output(mean_absolute_error(*_columns(y=y, mean=mean), multioutput="raw_values"))


def mape(y: ArrayLike, mean: ArrayLike) -> Any:
    """Return the mean of |error / y| as a fraction; NaN for an output that is ever zero."""
    y, mean = _columns(y=y, mean=mean)
    return _each_output(np.mean(np.abs((y - mean) / np.where(y == 0, np.nan, y)), axis=0))


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Any:
    """Return the share of observations inside their intervals, also known as PICP."""
    y, lower, upper = _columns(y=y, lower=lower, upper=upper)
    _check_order(lower, upper)
    return _each_output(np.mean((lower <= y) & (y <= upper), axis=0))


picp = coverage


def interval_width(lower: ArrayLike, upper: ArrayLike) -> Any:
    """Return the intervals' mean width."""
    lower, upper = _columns(lower=lower, upper=upper)
    _check_order(lower, upper)
    return _each_output(np.mean(upper - lower, axis=0))


def _check_order(lower: np.ndarray, upper: np.ndarray) -> None:
    if np.any(lower > upper):
        raise ValueError("Some intervals have lower above upper; are the two swapped?")


def log_score(y: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> Any:
    """Return the mean log density of y under normal predictions. Higher is better."""
    y, mean, sd = _columns(y=y, mean=mean, sd=sd)
    if np.any(sd <= 0):
        raise ValueError("sd must be positive.")
    return _each_output(np.mean(normal_log_density(y, mean, sd), axis=0))


def report(estimator: Any, X: Any, y: ArrayLike, prob: float = 0.95) -> "pd.DataFrame":
    """Score a fitted estimator on rows, which should be ones that it has not seen.

    Parameters
    ----------
    estimator : estimator
        Any fitted regressor or classifier, alone or at the end of a pipeline.
    X, y : array or DataFrame
    prob : float
        The probability of the central intervals.

    Returns
    -------
    DataFrame
        A row for each output, with ``rmse``, ``mae``, ``mape``, ``coverage``, ``interval_width``
        and ``log_score``; for a classifier ``accuracy``, ``brier`` and ``log_score``. Scores that
        the estimator cannot give are NaN.
    """
    from bayeskern.validation.predictions import Predictions

    return Predictions.of(estimator, X, y).scores(prob)
