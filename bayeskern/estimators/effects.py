"""How the prediction changes with one of the user's columns, averaged over the others."""

from typing import Any, NamedTuple

import numpy as np

from bayeskern.estimators.importance import typical_rows
from bayeskern.fitting.means import mean_of_y, median_of_y
from bayeskern.model.withheld import MissingDataError, WithheldData
from bayeskern.support.conventions import central_levels

_N_ROWS, _N_POINTS, _MOST_LEVELS = 100, 25, 12
_TAIL = 0.01  # of a column's values at each end, where too few rows support a curve
_LEAST_CHANNELS, _NEIGHBOURS = 20, 0.8  # a spectrum, and the correlation of adjacent channels


class Effect(NamedTuple):
    """Partial dependence. Its arrays have a row for each class, or one for a regressor."""

    values: np.ndarray  # numbers, dates, or a category's commonest labels
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def effect(
    estimator: Any, column: int, output: int = 0, X: Any = None, prob: float = 0.95
) -> Effect:
    """Return the mean prediction over X, or the training rows, as one column's value changes."""
    n_outputs = len(getattr(estimator, "output_names_", [0])) // len(estimator.fits_)
    fit, place = estimator.fits_[output // n_outputs], output % n_outputs
    if X is not None:
        rows = np.random.default_rng(0).permutation(estimator._check_X(X))
    elif isinstance(fit.model.data, WithheldData):
        raise MissingDataError(
            "Effects are averaged over rows, and the model was saved without its own. Give X, or "
            "save it with data=True."
        )
    else:
        rows = typical_rows(fit, 20 * _N_ROWS)
    values, encoded = _grid(estimator, column, rows)
    rows = np.tile(rows[:_N_ROWS], (len(values), 1, 1))
    rows[..., estimator.encoder_.groups[column]] = encoded[:, None]
    rows = rows.reshape(-1, rows.shape[-1])
    f = estimator._effect_draws(output // n_outputs, rows)
    # A censored target's mean can lie far beyond anything that was seen.
    means = median_of_y(fit, f) if "censored" in fit.model.data.known else mean_of_y(fit, rows, f)
    draws = means.reshape(*means.shape[:2], len(values), -1).mean(axis=-1)
    ends = np.array([draws.mean(axis=0), *np.quantile(draws, central_levels(prob), axis=0)])
    return Effect(values, *(ends if fit.model.data.n_classes else ends[:, place : place + 1]))


def _grid(estimator: Any, column: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values to show, and their encoded columns."""
    encoder = estimator.encoder_
    if (category := encoder.categories.get(column)) is not None:
        common = np.argsort(-category.counts, kind="stable")[:_MOST_LEVELS]
        codes = np.sort(common[category.counts[common] > 0])
        return np.array([*category.labels, "(missing)"])[codes], category.values[codes]
    values = np.unique(rows[:, column])
    if len(values) > _MOST_LEVELS:
        low, high = np.quantile(rows[:, column], [_TAIL, 1 - _TAIL])
        values = np.linspace(low, high, _N_POINTS)
    encoded = values[:, None] * (encoder.groups[column] == column)
    if getattr(estimator, "time_kinds_", [None] * (column + 1))[column] == "date":
        values = np.rint(values * 86_400).astype("M8[s]")
    return values, encoded


def column_positions(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns whose names differ only in a number that runs one way, and the numbers."""
    import pandas as pd

    parts = pd.Series(names).astype(str).str.extract(r"^(\D*)(\d+(?:[.,]\d+)?)(\D*(?:-1)?)$")
    stems = parts[0] + "|" + parts[2]
    columns = np.flatnonzero(stems.isin(stems.mode()[:1]))
    positions = parts[1].iloc[columns].str.replace(",", ".").to_numpy(dtype=float)
    count = len(columns) * (abs(np.sign(np.diff(positions)).sum()) == len(columns) - 1)
    return columns[:count], positions[:count]


def spectrum_of(estimator: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that make up a spectrum, if any, and their wavelengths or numbers.

    They are many, their names differ only in a number that runs one way, and neighbours agree.
    """
    columns, positions = column_positions(estimator._input_names)
    known = estimator.encoder_.imputer
    if len(columns) >= _LEAST_CHANNELS:
        loadings = known.axes[columns] / np.sqrt(known.precisions[:-1])
        loadings /= np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300
        if np.median(np.sum(loadings[1:] * loadings[:-1], axis=1)) > _NEIGHBOURS:
            return columns, positions
    return columns[:0], positions[:0]
