"""Scores of predictions. Each gives a number for one output, and an array for several."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.scores import coverage, interval_width, log_score, mae, mape, rmse
from bayeskern.support.docstrings import documented

__all__ = ["coverage", "interval_width", "log_score", "mae", "mape", "picp", "report", "rmse"]

picp = coverage
"""Another name for `coverage`: the prediction interval coverage probability."""


@documented()
def report(estimator: Any, X: Any, y: ArrayLike, prob: float = 0.95) -> pd.DataFrame:
    """Score a fitted estimator on rows, which should be ones that it has not seen.

    Parameters
    ----------
    estimator : estimator
        Any fitted regressor or classifier, alone or at the end of a pipeline.

    Returns
    -------
    DataFrame
        A row for each output, with ``rmse``, ``mae``, ``mape``, ``coverage``, ``interval_width``
        and ``log_score``; for a classifier ``accuracy``, ``brier`` and ``log_score``. Scores that
        the estimator cannot give are NaN.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(200, random_state=1)
    >>> bk.metrics.report(model, X, y)[["rmse", "mae"]].round(1)
            rmse  mae
    output
    y        0.1  0.1
    """
    return Predictions.of(estimator, X, y).scores(prob)
