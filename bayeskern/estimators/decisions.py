"""Decisions from the predictive distribution: what is surprising, and what to measure next."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr
from sklearn.base import is_classifier
from sklearn.utils import check_array, column_or_1d

from bayeskern.estimators.suggestion import Suggestion
from bayeskern.inference.fitted import Fit


class Decisions(Suggestion):
    """A mixin for the sparse estimators."""

    fits_: list[Fit]

    def surprise(self: Any, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Return −log of the chance of an outcome at least as unlikely as each observed one.

        If the model is right, one row in 20 passes 3 and one in 1,000 passes 6.9. Several
        outputs get a column each, and a class that the model has never seen gets infinity.
        """
        if is_classifier(self):
            probabilities, labels = self.predict_proba(X), column_or_1d(y)
            _check_shape(labels.shape, (len(probabilities),))
            is_observed = labels.astype(object)[:, None] == self.classes_.astype(object)
            observed = np.sum(probabilities * is_observed, axis=1, keepdims=True)
            tail = np.sum(probabilities * (probabilities <= observed), axis=1)
            with np.errstate(divide="ignore"):
                return np.log(probabilities.sum(axis=1) / tail)
        mean, sd = self.predict(X, return_std=True)
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if values.size == mean.size == len(values):
            values = values.reshape(mean.shape)
        _check_shape(values.shape, mean.shape)
        return -np.log(2) - log_ndtr(-np.abs(values - mean) / sd)


def _check_shape(given: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if given != needed:
        raise ValueError(f"y has shape {given}, but the predictions for X have shape {needed}.")
