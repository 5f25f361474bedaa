"""The one encoder of the Bayesian estimators.

The effects are shrunk as a random intercept's are. A training row gets those that the other folds
give, so that the search scores them as it would on new rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.encoding.cells import Cells, Labels
from bayeskern.encoding.gaps import N_COMPLETIONS, Imputer, shares
from bayeskern.support.conventions import abridged, warn
from bayeskern.support.rows import row_hashes

_LEAST_GAPS = 5  # rows, for a column's gaps to have an effect of their own
_MOST_NAMED = 8
_MOST_LEVELS = 50  # beyond these, shrinking all levels' effects beats choosing among them

_is_held_out = ContextVar("is_held_out", default=False)
_N_FOLDS, _MOST_DIRECTIONS = 10, 3
_MOST_PILOT_ROWS, _MOST_SPLINES = 4_000, 100
_TAIL = 0.002  # of the targets, clipped at each end so that a wild one cannot mark its level


@contextmanager
def holding_out() -> Iterator[None]:
    """Predict a table's own rows with no warning of their gaps, on this thread alone."""
    token = _is_held_out.set(True)
    try:
        yield
    finally:
        _is_held_out.reset(token)


class UnknownCellWarning(UserWarning):
    """Cells of X are missing, or hold a level that the model does not know.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> import warnings
    >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     mean = model.predict([[np.nan]])
    >>> caught[0].category is bk.UnknownCellWarning
    True
    """


class Category(NamedTuple):
    """A column's levels, and the encoded values of each. After them come a gap and a new level."""

    labels: list[str]
    counts: np.ndarray  # the training rows' weight at each level, and at a gap
    values: np.ndarray  # levels + 2 × its encoded columns
    names: list[str]  # of those columns, as they follow the column's name

    @classmethod
    def of_levels(cls, labels: list[str]) -> Self:
        """Return one with an indicator for every level."""
        count, names = len(labels), [f"={label}" for label in labels]
        return cls(labels, np.append(np.ones(count), 0), np.eye(count + 2, count), names)

    @property
    def is_binary(self) -> bool:
        """Whether it is one indicator, of the second of two levels."""
        return len(self.names) == 1 and bool(self.names[0])

    def codes(self, cells: np.ndarray, labels: list[str]) -> np.ndarray:
        """Return the row of ``values`` for each cell, which points to one of ``labels``."""
        by_label, gap = {label: code for code, label in enumerate(self.labels)}, len(self.labels)
        codes = np.array([*(by_label.get(label, gap + 1) for label in labels), gap])
        return codes[np.where(np.isnan(cells), len(labels), cells).astype(int)]


@dataclass(frozen=True)
class Encoder:
    """How the user's columns become the model's.

    Encoded column j stands for the user's column j. After those come the further columns of each
    category, and then an indicator of the gaps in each number that had some.

    Attributes
    ----------
    sources : array of int
        The user's column that each encoded column belongs to.
    groups : list of arrays
        The encoded columns of each of the user's columns.
    """

    n_inputs: int
    categories: dict[int, Category]
    marked: list[int]  # the columns whose gaps have an indicator
    imputer: Imputer

    @classmethod
    def plain(cls, X: np.ndarray) -> Self:
        """Return the encoder of complete numbers, which changes only the gaps of later rows."""
        return cls(X.shape[1], {}, [], Imputer.of(X))

    @classmethod
    def learn(
        cls, cells: Cells, Y: np.ndarray, weights: np.ndarray, groups: Any, most_indicators: int
    ) -> tuple[Self, np.ndarray]:
        """Return an encoder and the training rows. Y has a column for each output or class.

        The categories with the fewest levels get indicators, up to ``most_indicators`` in all.
        The others are encoded by their levels' effects on Y.
        """
        values, used = cells.values, weights > 0
        hashes = row_hashes(values)
        distinct = np.flatnonzero(used)[np.unique(hashes[used], return_index=True)[1]]
        n_gaps = np.isnan(values[distinct]).sum(axis=0)
        is_marked = (n_gaps >= _LEAST_GAPS) & (n_gaps < len(distinct))
        marked = [j for j in range(len(is_marked)) if is_marked[j] and j not in cells.labels]
        counts = {
            j: _counts(values[:, j], len(labels), weights) for j, labels in cells.labels.items()
        }
        most = _most_levels([int(np.sum(count > 0)) for count in counts.values()], most_indicators)
        categories = {j: _indicators(cells.labels[j], count, most) for j, count in counts.items()}
        result = cls(values.shape[1], categories, marked, None)  # type: ignore[arg-type]
        X = result.with_gaps(cells)
        result = replace(result, imputer=Imputer.of(X[used][:, : result._n_values]))
        if not (many := [j for j, category in categories.items() if not category.names]):
            return result, result._filled(X)
        Y = residuals(result._filled(X), Y, weights)
        folds, by_row = folds_of(_units(cells, hashes, Y) if groups is None else groups), {}
        for j in many:
            categories[j], by_row[j] = _by_effects(categories[j], cells, j, Y, weights, folds)
        result = cls(values.shape[1], categories, marked, None)  # type: ignore[arg-type]
        X = result.with_gaps(cells)
        for j in many:
            X[:, result.groups[j]] = by_row[j]
        result = replace(result, imputer=Imputer.of(X[used][:, : result._n_values]))
        return result, result._filled(X)

    @cached_property
    def sources(self) -> np.ndarray:
        further = [j for j, category in self.categories.items() for _ in category.names[1:]]
        return np.array([*range(self.n_inputs), *further, *self.marked], dtype=int)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        order = np.argsort(self.sources, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.sources))[:-1])

    @property
    def changes_numbers(self) -> bool:
        """Whether even complete rows of numbers are changed by it."""
        return bool(self.categories or self.marked)

    @property
    def _n_values(self) -> int:
        return len(self.sources) - len(self.marked)

    @property
    def ties(self) -> np.ndarray:
        """A number for each encoded column, equal among those that share a kernel's width."""
        markers = self.n_inputs + np.arange(len(self.marked))
        return np.concatenate([self.sources[: self._n_values], markers])

    @property
    def labels(self) -> Labels:
        return {j: category.labels for j, category in self.categories.items()}

    def feature_names(self, names: Sequence[Any] | None = None) -> np.ndarray:
        """Return a name for each encoded column, such as ``job=fixed`` or ``age=missing``."""
        stems = range(self.n_inputs) if names is None else names
        result = np.array([str(stems[j]) for j in self.sources], dtype=object)
        result[self._n_values :] += "=missing"
        for j, category in self.categories.items():
            result[self.groups[j]] += np.array(category.names, dtype=object)
        return result

    def with_gaps(self, cells: Cells) -> np.ndarray:
        X = np.zeros((len(cells.values), len(self.sources)))
        X[:, : self.n_inputs] = cells.values
        for j, category in self.categories.items():
            places = category.codes(cells.values[:, j], cells.labels[j])
            X[:, self.groups[j]] = category.values[places]
        X[:, self._n_values :] = np.isnan(cells.values[:, self.marked])
        return X

    def _filled(self, X: np.ndarray) -> np.ndarray:
        X[:, : self._n_values] = self.imputer.filled(X[:, : self._n_values])
        return X

    def transform(self, cells: Cells) -> np.ndarray:
        """Return the rows as the model takes them."""
        return self._filled(self.with_gaps(cells))

    def unknown(self, cells: Cells) -> np.ndarray:
        """Return which cells are missing, or hold a new level of a category that has any."""
        result = np.isnan(cells.values)
        for j, category in self.categories.items():
            codes = category.codes(cells.values[:, j], cells.labels[j])
            result[:, j] = (codes >= len(category.labels)) & bool(category.labels)
        return result

    def unforeseen(self, cells: Cells) -> np.ndarray:
        """Return the unknown cells whose like the fit did not see."""
        is_seen = np.isin(np.arange(self.n_inputs), self.marked)
        are_seen = [category.counts[-1] > 0 for category in self.categories.values()]
        is_seen[list(self.categories)] = are_seen
        return self.unknown(cells) & ~(is_seen & np.isnan(cells.values))

    def completions(self, cells: Cells, chosen: np.ndarray) -> np.ndarray:
        """Return `N_COMPLETIONS` × rows × columns, with plausible values in the chosen cells."""
        X = self.with_gaps(cells)
        result = np.repeat(X[None], N_COMPLETIONS, axis=0)
        result[..., : self._n_values] = self.imputer.completions(X[:, : self._n_values])
        result[..., self._n_values :] = 0.0
        for j, category in self.categories.items():
            if chosen[:, j].any():
                edges = np.cumsum(category.counts)
                codes = np.searchsorted(edges, shares(j) * category.counts.sum())
                result[..., self.groups[j]] = category.values[codes][:, None]
        return np.where(chosen[:, self.sources], result, self._filled(X))

    def report(self, cells: Cells, names: Sequence[Any] | None) -> None:
        """Warn of the unknown cells, column by column."""
        is_unknown, found = self.unknown(cells), []
        for j in np.flatnonzero(is_unknown.any(axis=0)).tolist():
            values = cells.values[is_unknown[:, j], j]
            n_gaps, name = int(np.isnan(values).sum()), j if names is None else str(names[j])
            found += [f"{name!r} lacks {n_gaps:,}"] * bool(n_gaps)
            if n_new := len(values) - n_gaps:
                first = cells.labels[j][int(np.nanmin(values))]
                found.append(
                    f"{name!r} has {n_new:,} of an unseen or lone level, such as {first!r}"
                )
        if found and not _is_held_out.get():
            warn(
                f"{is_unknown.any(axis=1).sum():,} of {len(is_unknown):,} rows have missing or "
                f"unknown cells, so their predictions are less sure: "
                f"{abridged(found, _MOST_NAMED, mark=';')}.",
                UnknownCellWarning,
            )


def _units(cells: Cells, hashes: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return a number for each row, equal where rows may be copies of one observation.

    Where no column is a fine measurement, equal rows are replicates, and each is a unit.
    """
    numbers = np.delete(cells.values, list(cells.labels), axis=1)
    if any(len(np.unique(column)) > _MOST_LEVELS for column in numbers.T):
        return hashes
    return np.argsort(np.lexsort((*Y.T.round(9), hashes)))


def _counts(cells: np.ndarray, n_labels: int, weights: np.ndarray) -> np.ndarray:
    codes = np.where(np.isnan(cells), n_labels, cells).astype(int)
    return np.bincount(codes, weights, n_labels + 1)


def _most_levels(sizes: list[int], most_indicators: int) -> int:
    """Return the most levels that get indicators. Categories of one size are treated alike."""
    totals = {size: sum(other for other in sizes if 2 < other <= size) for size in sizes}
    return max([2, *(n for n in sizes if n <= _MOST_LEVELS and totals[n] <= most_indicators)])


def _indicators(labels: list[str], counts: np.ndarray, most: int) -> Category:
    """Return a category with an indicator for each level or, if they are too many, with none."""
    # Among many levels, a lone row's says nothing of others, and may be somebody's name.
    n_levels = np.count_nonzero(counts)
    is_kept = counts[:-1] > (1 if n_levels > min(most, max(10, counts.sum() / 2)) else 0)
    kept = sorted(np.flatnonzero(is_kept).tolist(), key=labels.__getitem__)
    labels, counts = [labels[code] for code in kept], counts[[*kept, -1]]
    seen = np.flatnonzero(counts)
    if len(seen) < 2 or n_levels > most:
        return Category(labels, counts, np.zeros((len(counts) + 1, 1)), [""] * (len(seen) < 2))
    shown = seen[len(seen) == 2 :]  # of two, one says all
    values = (np.arange(len(counts) + 1)[:, None] == shown).astype(float)
    values[np.append(counts == 0, True)] = counts[shown] / counts.sum()
    return Category(labels, counts, values, [f"={[*labels, 'missing'][code]}" for code in shown])


def _by_effects(
    category: Category, cells: Cells, j: int, Y: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[Category, np.ndarray]:
    codes = category.codes(cells.values[:, j], cells.labels[j])
    # Each lone level is one of its own, to which the other folds give no effect.
    is_lone = codes > len(category.labels)
    codes[is_lone] += np.unique(cells.values[is_lone, j], return_inverse=True)[1]
    by_level, by_row = effects(codes, Y, weights, folds)
    values = np.zeros((len(category.values), Y.shape[1]))
    known = by_level[: len(values) - 1]
    values[: len(known)] = known
    names = [""] if Y.shape[1] == 1 else [f"[{k}]" for k in range(Y.shape[1])]
    return category._replace(values=values, names=names), by_row


class LevelEffects(NamedTuple):
    by_level: np.ndarray  # levels × directions
    by_row: np.ndarray  # rows × directions, each without the row's own fold


def residuals(X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the main directions of what an additive fit to the other columns leaves of Y."""
    from sklearn.linear_model import RidgeCV  # slow to import
    from sklearn.preprocessing import SplineTransformer, StandardScaler

    used = np.flatnonzero(weights)
    Y = np.clip(Y, *np.nanquantile(Y[used], [_TAIL, 1 - _TAIL], axis=0, method="nearest"))
    scaler = StandardScaler().set_output(transform="default")  # whatever the user's setting
    Y = np.nan_to_num(scaler.fit(Y[used]).transform(Y))
    X = X[:, np.ptp(X[used], axis=0) > 0]
    if X.shape[1]:
        is_curved = np.array([len(np.unique(column)) > 4 for column in X.T])
        X = scaler.fit(X[used]).transform(X)
        if 0 < is_curved.sum() <= _MOST_SPLINES:
            splines = SplineTransformer(degree=2, knots="quantile", n_knots=6)
            X = np.hstack([X, 3 * splines.fit(X[used][:, is_curved]).transform(X[:, is_curved])])
        rows = used[:: len(used) // _MOST_PILOT_ROWS + 1]
        pilot = RidgeCV(np.logspace(-1, 5, 13)).fit(X[rows], Y[rows])
        Y = Y - pilot.predict(X).reshape(Y.shape)
    variances, axes = np.linalg.eigh(Y[used].T @ Y[used])
    count = np.clip(np.sum(variances > 1e-3 * variances[-1]), 1, _MOST_DIRECTIONS)
    axes = axes[:, ::-1][:, :count]
    return Y @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]))


def folds_of(units: np.ndarray) -> np.ndarray:
    """Return a fold for each row, the same for the rows of one unit."""
    distinct, inverse = np.unique(units, return_inverse=True)
    return np.random.default_rng(0).permutation(len(distinct))[inverse] % _N_FOLDS


def effects(
    codes: np.ndarray, Y: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> LevelEffects:
    """Return the effects of levels 0, 1, … on each column of Y."""
    n_levels, cells = codes.max() + 1, codes * _N_FOLDS + folds
    counts = np.bincount(cells, weights, n_levels * _N_FOLDS).reshape(n_levels, -1)
    by_level, by_row = [], []
    for y in Y.T:
        y = y - np.average(y, weights=weights)
        sums = np.bincount(cells, weights * y, counts.size).reshape(counts.shape)
        n, total = counts.sum(axis=1), sums.sum(axis=1)
        prior = _prior_rows(n[n > 0], total[n > 0], float(weights @ y**2))
        by_level.append(total / (n + prior))
        n, total = n[:, None] - counts, total[:, None] - sums
        level = total.sum(axis=0) / np.maximum(n.sum(axis=0), 1e-300)
        by_row.append(((total - n * level) / (n + prior))[codes, folds])
    return LevelEffects(np.transpose(by_level), np.transpose(by_row))


def _prior_rows(counts: np.ndarray, sums: np.ndarray, squares: float) -> float:
    """Return the variance within levels over that between them, by the method of moments.

    It is infinite unless the levels differ by more than chance would make them.
    """
    n_rows, n_levels = counts.sum(), len(counts)
    if n_levels < 2 or n_rows <= n_levels:
        return np.inf
    between = float(np.sum(sums**2 / counts))
    within = max(squares - between, 1e-9 * squares) / (n_rows - n_levels)
    excess = between - within * (n_levels - 1)
    if excess <= within * np.sqrt(2 * (n_levels - 1)):
        return np.inf
    return within * (n_rows - counts @ counts / n_rows) / excess
