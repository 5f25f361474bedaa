"""How the prediction changes with each of the user's columns, and so which of them matter."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.joint import mean_of_y, median_of_y
from bayeskern.model.data import MissingDataError, WithheldData
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.progress import Reporting
from bayeskern.support.conventions import central_levels, checked_prob
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pd

_N_ROWS, _N_POINTS, _MOST_LEVELS = 100, 25, 12
_TAIL = 0.01  # of a column's values at each end, where too few rows support a curve
_LEAST_CHANNELS, _NEIGHBOURS = 20, 0.8  # a spectrum, and the correlation of adjacent channels
MOST_DRAWS = 200
_MOST_ROWS, _LEAST_ROWS = 400, 16
_MOST_PRODUCTS = 4e9  # in kernel values, which bounds the time at a few seconds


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


class Importance(NamedTuple):
    """Of each of the user's columns, to each latent function."""

    draws: np.ndarray  # draws × functions × columns
    direction: np.ndarray  # functions × columns


def typical_rows(fit: Fit, count: int) -> np.ndarray:
    """Return encoded training rows at even steps of their weight, in a fixed random order."""
    data = fit.model.data
    steps = (np.arange(count) + 0.5) / count * data.weights.sum()
    rows = np.searchsorted(np.cumsum(data.weights), steps)
    return data.X[np.random.default_rng(0).permutation(rows)]


def omitted_variance(fit: Fit, rows: np.ndarray, n_columns: int) -> np.ndarray:
    """Return one column's share of the variance of f that type-II ML's posterior omits: K × 1.

    For a kernel it is the reference process's and the gap's. For columns it is what held-out rows
    show, and at least the weights' own.
    """
    if not (fit.posterior.is_normal and fit.options.calibrate):
        return np.zeros((1, 1))
    latent, weights = fit.latent(rows), fit.posterior.latent_moments(rows)[1]
    omitted = np.maximum(latent.variance + latent.added - latent.between - weights, weights)
    return omitted.mean(axis=-1, keepdims=True) / n_columns


def widened(draws: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return draws, on the first axis, with more variance and the same median."""
    middle, spread = np.median(draws, axis=0), draws.var(axis=0)
    return middle + (draws - middle) * np.sqrt(1 + variance / np.where(spread > 0, spread, np.inf))


def _sampling_variance(changes: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return an importance's relative variance over samples of rows, by the delta method."""
    above, below = (
        values**2 / (np.mean(values**2, axis=-1, keepdims=True) + 1e-300)
        for values in (changes, moves)
    )
    return np.var(above - below, axis=-1) / (4 * len(moves))


def _of_bases(fit: Fit, groups: list[np.ndarray]) -> Importance:
    """Give each row another's value of one column, and see how far the function moves."""
    posterior = fit.posterior
    cost = len(groups) * (posterior.mean.shape[1] + 1) * (sum(map(len, groups)) + MOST_DRAWS)
    rows = typical_rows(fit, int(np.clip(_MOST_PRODUCTS / cost, _LEAST_ROWS, _MOST_ROWS)))
    donors, step = np.roll(rows, 1, axis=0), (len(posterior.averaged) - 1) // MOST_DRAWS + 1
    before = posterior.latent_draws(rows, posterior.averaged, step)
    sizes, directions, variances = [], [], fit.model.data.variances
    omitted = omitted_variance(fit, rows, len(groups))[:, 0]
    for columns in groups:
        changed = rows.copy()
        changed[:, columns] = donors[:, columns]
        changes = posterior.latent_draws(changed, posterior.averaged, step) - before
        # Dividing by the column's own change makes it exact for a straight line.
        mean, moves = changes.mean(axis=0), (changed - rows)[:, columns[0]]
        is_scaled, signs = len(columns) == 1 and moves.any(), np.sign(moves)
        scale = variances[columns[0]] / np.mean(moves**2) if is_scaled else 0.5
        size = np.sqrt(scale * np.mean(changes**2, axis=-1))
        sampling = _sampling_variance(mean, moves * is_scaled) * np.mean(size**2, axis=0)
        sizes.append(np.maximum(widened(size, omitted + sampling), 0))
        directions.append(mean @ signs / (np.abs(mean) @ np.abs(signs) + 1e-300))
    return Importance(np.stack(sizes, axis=-1), np.stack(directions, axis=-1))


@documented()
class SummaryMethods(Reporting):
    """A mixin for the sparse estimators."""

    _importance: Importance | None = None  # kept by a model that was saved without its rows
    _saved_draws: list[Any] | None = None  # and for ARD, the draws of each fit's coefficients

    def _importance_parts(self: Any) -> list[Importance]:
        return [_of_bases(fit, self.encoder_.groups) for fit in self.fits_]

    def _importances(self: Any) -> Importance:
        check_is_fitted(self)
        if self.fits_[0].options.is_precomputed:
            raise ValueError("A precomputed kernel has no columns to rank.")
        if self._importance is None and "importance" not in self._derived:
            with one_blas_thread():
                parts = self._importance_parts()
            count = min(len(part.draws) for part in parts)
            direction = np.vstack([part.direction for part in parts])
            categories = self._encoder.categories if self._encoder else {}
            direction[:, [j for j, each in categories.items() if not each.is_binary]] = np.nan
            draws = parts[0].draws
            if len(parts) > 1:
                draws = np.concatenate([part.draws[:count] for part in parts], axis=1)
            self._derived["importance"] = Importance(draws, direction)
        return self._importance or self._derived["importance"]

    def _summary_columns(self, prob: float) -> dict[str, np.ndarray]:
        """Return functions × features for each column of the summary."""
        return self._importance_columns(prob, by_class=False)

    def _importance_columns(self, prob: float, by_class: bool) -> dict[str, np.ndarray]:
        draws, direction = self._importances()
        if hasattr(self, "classes_") and draws.shape[1] > 1 and not by_class:
            draws = np.sqrt(np.mean(draws**2, axis=1, keepdims=True))
            direction = np.full((1, draws.shape[-1]), np.nan)
        middle, lower, upper = quantiles = np.zeros((3, *draws.shape[1:]))
        is_used, levels = draws.max(axis=0) != 0, [0.5, *central_levels(prob)]
        quantiles[:, is_used] = np.quantile(draws[:, is_used], levels, axis=0)
        bounds = {"importance_lower": lower, "importance_upper": upper}
        return {"importance": middle, **bounds, "direction": direction}

    def summary(self: Any, prob: float = 0.95) -> Any:
        """Rank the columns of X by their effect on the latent function.

        Parameters
        ----------
        prob : float, default=0.95
            The probability of the central intervals.

        Returns
        -------
        DataFrame
            A row for each column, the most important first. ``importance`` is the sd of the part of
            the latent function that depends on the column, interactions included: in y's units, or
            in those of the logit or the log rate. It is a posterior median, between
            ``importance_lower`` and ``importance_upper``. ``direction`` is 1 if the function always
            rises with the column, and −1 if it always falls. Of two levels, the second is the
            higher.

        Notes
        -----
        Several outputs add a level to the index. The ARD estimators do so for classes too, and add
        each column's ``coef``, ``sd``, ``lower``, ``upper``, ``inclusion`` and ``relevance``. These
        average over which columns are in, for which an engine other than the collapsed sampler runs
        a short chain at the first call. Under a prior with no atom at zero, ``sign_probability``,
        that of the likelier sign, takes the place of ``inclusion``.

        Examples
        --------
        >>> bk.RVR("rbf").fit(X, y).summary()[["importance", "direction"]].head(1).round()
                 importance  direction
        feature
        0               2.0        1.0
        """
        return self._ranked(self._summary_columns(checked_prob(prob)))

    def _ranked(self: Any, columns: dict[str, np.ndarray]) -> Any:
        n_functions, n_features = columns["importance"].shape
        features = self._input_names
        outer = "class" if hasattr(self, "classes_") else "output"
        functions = self._function_names()[:n_functions]
        index = pd.MultiIndex.from_product([functions, features], names=[outer, "feature"])
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
        # Rounding lets ties fall the same way in any units.
        keys = "inclusion", "importance_upper", "importance"
        sizes = [columns[name].astype(np.float32) for name in keys if name in columns]
        order = np.lexsort(-np.array(sizes)) + n_features * np.arange(n_functions)[:, None]
        table = table.iloc[order.ravel()]
        return table if n_functions > 1 else table.droplevel(outer)
