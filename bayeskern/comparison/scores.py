"""The formulas of `bayeskern.metrics`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import mean_absolute_error, root_mean_squared_error
from sklearn.utils import check_array

from bayeskern.likelihoods.distributions.predictive import normal_log_density
from bayeskern.support.docstrings import documented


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
    """Return the root mean squared error.

    Parameters
    ----------
    y : array of shape (n_samples,) or (n_samples, n_outputs)
        The observations.
    mean : array shaped like y
        The predictions.

    Returns
    -------
    float or ndarray of shape (n_outputs,)
        For each output.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.metrics.rmse([1.0, 2.0], [2.0, 9.0])
    5.0
    """
    errors = root_mean_squared_error(*_columns(y=y, mean=mean), multioutput="raw_values")
    return _each_output(errors)


@documented(rmse)
def mae(y: ArrayLike, mean: ArrayLike) -> Any:
    """Return the mean absolute error.

    Examples
    --------
    >>> bk.metrics.mae([1.0, 2.0], [2.0, 9.0])
    4.0
    """
    return _each_output(mean_absolute_error(*_columns(y=y, mean=mean), multioutput="raw_values"))


@documented(rmse)
def mape(y: ArrayLike, mean: ArrayLike) -> Any:
    """Return the mean of |error / y| as a fraction; NaN for an output that is ever zero.

    Examples
    --------
    >>> bk.metrics.mape([2.0, 4.0], [3.0, 4.0])
    0.25
    """
    y, mean = _columns(y=y, mean=mean)
    return _each_output(np.mean(np.abs((y - mean) / np.where(y == 0, np.nan, y)), axis=0))


@documented(rmse)
def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Any:
    """Return the share of observations inside their intervals, also known as PICP.

    Parameters
    ----------
    lower : array of shape (n_samples,) or (n_samples, n_outputs)
        The intervals' lower ends.
    upper : array shaped like lower
        Their upper ends.

    Examples
    --------
    >>> bk.metrics.coverage([1.0, 5.0], [0.0, 0.0], [2.0, 2.0])
    0.5
    """
    y, lower, upper = _columns(y=y, lower=lower, upper=upper)
    _check_order(lower, upper)
    return _each_output(np.mean((lower <= y) & (y <= upper), axis=0))


@documented(coverage)
def interval_width(lower: ArrayLike, upper: ArrayLike) -> Any:
    """Return the intervals' mean width.

    Examples
    --------
    >>> bk.metrics.interval_width([0.0, 0.0], [2.0, 4.0])
    3.0
    """
    lower, upper = _columns(lower=lower, upper=upper)
    _check_order(lower, upper)
    return _each_output(np.mean(upper - lower, axis=0))


def _check_order(lower: np.ndarray, upper: np.ndarray) -> None:
    if np.any(lower > upper):
        raise ValueError("Some intervals have lower above upper; are the two swapped?")


@documented(rmse)
def log_score(y: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> Any:
    """Return the mean log density of y under normal predictions. Higher is better.

    Parameters
    ----------
    sd : array shaped like y
        The predictions' standard deviations.

    Returns
    -------
    float or ndarray of shape (n_outputs,)
        In nats a row, for each output.

    Examples
    --------
    >>> round(bk.metrics.log_score([0.0], [0.0], [1.0]), 3)
    -0.919
    """
    y, mean, sd = _columns(y=y, mean=mean, sd=sd)
    if np.any(sd <= 0):
        raise ValueError("sd must be positive.")
    return _each_output(np.mean(normal_log_density(y, mean, sd), axis=0))
