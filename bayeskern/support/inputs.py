"""Reading X: times as days, rounding errors as no variation, and cells far from all the rest."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from bayeskern.runtime import require_memory
from bayeskern.support.conventions import abridged, warn
from bayeskern.support.rows import row_hashes

_DAYS_TO_YEAR_10000 = 2_932_897

# Rounding leaves a few distinct values, and cancellation magnifies it by up to this many bits.
_ROUNDING_LEVELS = 16
_LOST_BITS = 12
_EPS, _EPS32 = 2.0**-52, 2.0**-23

# Wild cells lie this many ranges beyond the rest, have few values, and are in few of the rows.
_GAP = 6
_MOST_VALUES = 5
_MOST_ROWS = 25
_ROWS_PER_CELL = 15


class WildCellWarning(UserWarning):
    """A few cells of X lie so far from the rest of their columns that they look like mistakes.

    Examples
    --------
    >>> import bayeskern as bk
    >>> import warnings
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> X[0] = 1e9
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = bk.RVR("rbf").fit(X, y)
    >>> caught[0].category is bk.WildCellWarning
    True
    """


def validated(
    estimator: Any, X: Any, y: Any = "no_validation", *, reset: bool, **checks: Any
) -> Any:
    """As scikit-learn's ``validate_data``, giving float64, with dates and durations in days.

    A fit to times records each column's kind in ``time_kinds_``. Later input must agree with it,
    except that a plain array of numbers is taken to be in days, as the model's own rows are.
    """
    X = dense(X) if sparse.issparse(X) and get_tags(estimator).input_tags.sparse else X
    numbers, kinds = in_days(X)
    _match_numeric_labels(estimator, X, reset)
    if reset:
        vars(estimator).pop("time_kinds_", None)
    elif kinds and not hasattr(estimator, "time_kinds_"):
        from bayeskern.support.times import storage_counts

        numbers = storage_counts(X, numbers)
    result = validate_data(estimator, numbers, y, reset=reset, **{"dtype": np.float64, **checks})
    if reset and kinds:
        estimator.time_kinds_ = kinds
    elif hasattr(estimator, "time_kinds_"):
        _check_kinds(estimator.time_kinds_, kinds, numbers)
    return result


def dense(X: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as it is."""
    if not sparse.issparse(X):
        return X
    job = f"A dense copy of {X.shape[0]:,} × {X.shape[-1]:,} sparse values"
    require_memory(3.0 * np.prod(X.shape, dtype=float), job, "Use fewer rows or columns.")
    return X.toarray()


def _match_numeric_labels(estimator: Any, X: Any, reset: bool) -> None:
    """scikit-learn checks only names that are text, and wavelengths are often numbers."""
    labels = np.asarray(column_labels(X))
    if reset:
        vars(estimator).pop("column_labels_", None)
    if labels.dtype.kind not in "iuf":
        return
    if reset:
        estimator.column_labels_ = labels
    fitted = getattr(estimator, "column_labels_", labels)
    if len(fitted) == len(labels) and np.isin(labels[labels != fitted], fitted).any():
        now, then = (abridged([*map(str, each)], _MOST_VALUES) for each in (labels, fitted))
        raise ValueError(f"X has columns {now}; the fit had {then}. Put them in that order.")


def column_labels(table: Any, default: Any = None) -> Any:
    """Return the names of a table's columns. A pyarrow table's ``columns`` are its cells."""
    is_arrow = hasattr(type(table), "column_names")
    return table.column_names if is_arrow else getattr(table, "columns", default)


def in_days(X: Any) -> tuple[Any, list[str]]:
    """Return X with durations in days, dates in days since 1970 (UTC) and NaT as NaN.

    Also return each column's kind, "date", "duration" or "number"; or none if X holds no times.
    """
    if type(X) is np.ndarray and X.dtype.kind not in "mMO":
        return X, []
    from bayeskern.support.times import read_times  # pandas is slow to import

    return read_times(X)


def _check_kinds(fitted: list[str], given: list[str], X: Any) -> None:
    if not given and not hasattr(X, "columns"):
        dates = np.asarray(X, dtype=np.float64)[:, np.equal(fitted, "date")]
        if np.all(np.abs(dates) < _DAYS_TO_YEAR_10000):
            return
    names = column_labels(X, range(len(fitted)))
    for name, then, now in zip(names, fitted, given or ["number"] * len(fitted), strict=True):
        if then != now:
            raise ValueError(f"Column {name!r} of X holds {now}s, but held {then}s in the fit.")


def without_rounding(X: np.ndarray) -> np.ndarray:
    """Return X, or a copy in which columns that vary only by rounding error are constant."""
    low, high = X.min(axis=0), X.max(axis=0)
    size, width = np.maximum(-low, high), high - low
    negligible = 2**_LOST_BITS * _EPS * min(size.max(), 1.0)
    result = X
    for j in np.flatnonzero((width > 0) & ((width <= 4 * _EPS32 * size) | (size <= negligible))):
        if (value := _rounded_constant(np.unique(X[:, j]), negligible)) is not None:
            result = X.copy(order="K") if result is X else result
            result[:, j] = value
    return result


def _rounded_constant(values: np.ndarray, negligible: float) -> float | None:
    """Return the number of which these sorted, distinct values are all roundings, if any."""
    size, width = np.abs(values).max(), values[-1] - values[0]
    # Cancellation leaves only a few bits, where measurements in tiny units have them all.
    if size <= negligible and not np.any(np.frexp(values)[0] * 2**_LOST_BITS % 1):
        return 0.0
    # Counts, halves and quarters are exact, however large their offset.
    inexact = values[values % 0.0625 != 0] if len(values) <= _ROUNDING_LEVELS else values[:0]
    tolerance = 4 * _EPS
    if len(inexact):
        is_single = np.any(inexact.astype(np.float32) == inexact)
        tolerance = 4 * _EPS32 if is_single else 2**_LOST_BITS * _EPS
    return values[len(values) // 2] if width <= tolerance * size else None


def usable_rows(
    estimator: Any, X: np.ndarray, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows less `wild_rows` and rounding error, and which rows they are."""
    kept = ~wild_rows(X, getattr(estimator, "feature_names_in_", None), labels)
    return without_rounding(X if kept.all() else X[kept]), kept


def imputed(X: np.ndarray) -> np.ndarray:
    """Return X without rounding error, and with each wild cell at the mean of the others."""
    wild = wild_cells(X)
    if wild.any():
        X = X.copy(order="K")
        np.copyto(X, X.mean(axis=0, where=~wild), where=wild)
    return without_rounding(X)


def wild_rows(
    X: np.ndarray, feature_names: Sequence[str] | None = None, labels: np.ndarray | None = None
) -> np.ndarray:
    """Return which rows hold one of the `wild_cells`, and name those cells in a warning.

    Given class labels, spare a class of which half the rows are wild: that is what marks it.
    """
    wild = wild_cells(X)
    if labels is not None and wild.any():
        codes = np.unique(labels, return_inverse=True)[1]
        wild[(2 * np.bincount(codes, wild.any(axis=1)) >= np.bincount(codes))[codes]] = False
    if not wild.any():
        return np.zeros(len(X), dtype=bool)
    names = range(X.shape[1]) if feature_names is None else [str(name) for name in feature_names]
    cells = [f"row {i}, column {names[j]!r} ({X[i, j]:g})" for i, j in np.argwhere(wild)]
    warn(
        "Cells of X lie far beyond the rest of their columns, so their rows are left out: "
        f"{abridged(cells, _MOST_ROWS, mark=';')}. Rows are counted from 0.",
        WildCellWarning,
    )
    return wild.any(axis=1)


def wild_cells(X: np.ndarray) -> np.ndarray:
    """Return which cells lie many times the range of the rest of their column beyond it.

    Only distinct rows count, so that repeating a row is the same as weighting it.
    """
    wild, distinct = np.zeros(X.shape, dtype=bool), None
    for j in _gapped_columns(X):
        for low, high, below, above in _bulks(np.unique(X[:, j])):
            distinct = _distinct_rows(X) if distinct is None else distinct
            outside = (X[:, j] < low) | (X[:, j] > high)
            if outside[distinct].sum() > min(len(distinct) // _ROWS_PER_CELL, _MOST_ROWS):
                continue
            if _is_beyond_tails(X[distinct[~outside[distinct]], j], below, above):
                wild[:, j] = outside
                break
    # What is found in one row of five is the nature of the table.
    if distinct is not None and wild[distinct].any(axis=1).mean() > 0.2:
        wild[:] = False
    return wild


def _gapped_columns(X: np.ndarray) -> np.ndarray:
    """Rule out, without sorting, the columns that fill much of their range or have two values."""
    if len(X) < _ROWS_PER_CELL:
        return np.arange(0)
    low, high = X.min(axis=0), X.max(axis=0)
    width = np.where(high > low, high - low, 1.0)
    columns = np.arange(X.shape[1])
    for count in (48, 256):  # the first few rows settle most columns
        some = X[:: len(X) // count + 1].take(columns, axis=1)
        bins = ((some - low[columns]) / width[columns] * 31).astype(np.int32)
        filled = np.bitwise_count(np.bitwise_or.reduce(np.int64(1) << bins, axis=0))
        columns = columns[filled <= _MOST_VALUES + 31 // (_GAP + 1) + 2]
    some = X[:, columns]
    return columns[((some > low[columns]) & (some < high[columns])).any(axis=0)]


def _bulks(values: np.ndarray) -> Iterator[tuple[float, float, float, float]]:
    """Yield each range that wide gaps part from a few values, narrowest first, and those gaps."""
    lows = [-np.inf, *values[: _MOST_VALUES + 1].tolist()]
    highs = [np.inf, *values[::-1][: _MOST_VALUES + 1].tolist()]
    for count in range(min(_MOST_VALUES, len(values) - 2), 0, -1):
        for i in range(count + 1):
            low, high = lows[i + 1], highs[count - i + 1]
            below, above = low - lows[i], highs[count - i] - high
            if min(below, above) > _GAP * (high - low):
                yield low, high, below, above


def _is_beyond_tails(bulk: np.ndarray, below: float, above: float) -> bool:
    """The longer a tail is already, in quartile deviations, the wider the gap that it explains."""
    low, first, median, third, high = np.quantile(bulk, [0, 0.25, 0.5, 0.75, 1])
    if _rounded_constant(np.unique(bulk), 2**_LOST_BITS * _EPS * min(below, above, 1)) is not None:
        return False
    if scale := min(median - first, third - median):
        tails = np.array([median - low, high - median]) / scale
    else:
        tails = (high - low) / np.abs(bulk - median).mean()
    return bool(np.all(np.array([below, above]) > 1.5 * tails * (high - low)))


def _distinct_rows(X: np.ndarray) -> np.ndarray:
    """Return the position of one of each set of equal rows."""
    return np.sort(np.unique(row_hashes(X), return_index=True)[1])
