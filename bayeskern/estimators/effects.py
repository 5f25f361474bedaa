"""How the prediction changes with one of the user's columns, averaged over the others."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayeskern.estimators.importance import omitted_variance, typical_rows
from bayeskern.fitting.fitted import Fit
from bayeskern.model.withheld import MissingDataError, WithheldData
from bayeskern.support.conventions import central_levels, checked_prob

_N_ROWS, _MOST_DRAWS, _N_POINTS, _MOST_LEVELS = 100, 200, 25, 12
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
    rows, columns, parts = rows[:_N_ROWS].copy(), estimator.encoder_.groups[column], []
    omitted = omitted_variance(fit, rows, len(estimator.encoder_.groups))
    for setting in encoded:
        rows[:, columns] = setting
        parts.append(_averages(fit, rows, omitted, checked_prob(prob)))
    ends = np.stack(parts, axis=-1)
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


def _averages(fit: Fit, rows: np.ndarray, omitted: np.ndarray, prob: float) -> np.ndarray:
    """Return the rows' mean prediction, and an interval from the weights and ``omitted``."""
    posterior, likelihood = fit.posterior, fit.corrected.likelihood.typical()
    step = (len(posterior.averaged) - 1) // _MOST_DRAWS + 1
    f, mean = posterior.latent_draws(rows, posterior.averaged, step), fit.mean(rows)
    scores = np.tile(ndtri((np.arange(len(f)) + 0.5) / len(f))[:, None], f.shape[1])
    f = f + np.random.default_rng(0).permuted(scores, axis=0)[..., None] * np.sqrt(omitted)
    if n_classes := fit.model.data.n_classes:
        labels = np.arange(n_classes)[:, None] * np.ones(len(rows), dtype=int)
        logs = [likelihood.log_density(label[None], f) for label in labels]
        f, mean = np.exp(np.concatenate(logs, axis=1)), mean.T
    elif not likelihood.is_additive:
        f = likelihood.distribution(f).mean()
    draws, middle = f.mean(axis=-1), mean.mean(axis=-1)
    ends = middle + np.quantile(draws - np.median(draws, axis=0), central_levels(prob), axis=0)
    return np.array([middle, *(np.clip(ends, 0, 1) if n_classes else ends)])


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
