"""Dates and durations in X, as days, and the dates that label a table's rows."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from bayeskern.support.conventions import warn

_TIME_KINDS = {
    **dict.fromkeys(["M", "date", "datetime", "datetime64", "period"], "date"),
    **dict.fromkeys(["m", "timedelta", "timedelta64"], "duration"),
}


def read_times(X: Any) -> tuple[Any, list[str]]:
    """See `bayeskern.support.inputs.in_days`."""
    table = X
    if not isinstance(X, pd.DataFrame | pd.Series | pd.Index | np.ndarray):
        if hasattr(X, "to_pandas"):
            table = X.to_pandas()
        elif isinstance(X, list | tuple | pd.api.extensions.ExtensionArray):
            table = np.asarray(X)
        else:
            return X, []
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
    if all(dtype.kind not in "mMO" for dtype in dtypes) or table.ndim not in (1, 2):
        return X, []
    frame = pd.DataFrame(table)
    columns = [column for _, column in frame.items()]
    kinds = [_kind(column) for column in columns]
    if set(kinds) <= {"number"}:
        return X, []
    for j, kind in enumerate(kinds):
        if kind != "number":
            frame.isetitem(j, _days(columns[j], kind))
    is_frame = isinstance(table, pd.DataFrame)
    return frame if is_frame else frame.to_numpy().reshape(table.shape), kinds


def _kind(column: pd.Series) -> str:
    if column.dtype.kind != "O":
        return _TIME_KINDS.get(column.dtype.kind, "number")
    return _TIME_KINDS.get(pd.api.types.infer_dtype(column.dropna().astype(object)), "number")


def _days(column: pd.Series, kind: str) -> np.ndarray:
    if column.dtype.kind == "O":
        column = column.astype(object).infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if kind == "date":
        times = pd.DatetimeIndex(pd.to_datetime(column, utc=True)).tz_localize(None).to_numpy()
    else:
        times = pd.TimedeltaIndex(column).to_numpy()
    # Whole seconds and their fraction round alike whatever unit the times are stored in.
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return (seconds.astype(np.int64) + (times - seconds) / np.timedelta64(1, "s")) / 86_400


def indexed_by_date(table: Any, name: str, values: Container[str] = ()) -> tuple[Any, Any]:
    """Return a table and its rows' dates, or None if it has none.

    They are its index, or else its one column of dates outside ``values``, which is taken out.
    """
    if not isinstance(table, pd.Series | pd.DataFrame):
        return table, None
    if (dates := _as_dates(table.index)) is not None or table.ndim == 1 or table.shape[1] == 1:
        return table, dates
    found = {key: _as_dates(column) for key, column in table.items() if str(key) not in values}
    keys = [key for key, dates in found.items() if dates is not None]
    if len(keys) > 1:
        raise ValueError(f"{name} has dates in the columns {keys}. Make one of them its index.")
    return (table.drop(columns=keys), found[keys[0]]) if keys else (table, None)


def _as_dates(labels: pd.Series | pd.Index) -> pd.DatetimeIndex | pd.PeriodIndex | None:
    index = pd.Index(labels)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return index
    if index.inferred_type == "string":
        is_dated = index.dropna().str.match(r"\d{4}-\d\d-\d\d").all()
    else:
        is_dated = index.nlevels == 1 and _kind(index) == "date"
    if not is_dated:
        return None
    if isinstance(index := pd.Index(index.tolist(), name=index.name), pd.PeriodIndex):
        return index
    try:
        return pd.to_datetime(index, format="ISO8601")
    except ValueError:  # each has its own offset from UTC
        return pd.to_datetime(index, format="ISO8601", utc=True)


def storage_counts(X: Any, days: Any) -> np.ndarray:
    """Read times as release 0.1 did, whose saved models have no ``time_kinds_``."""
    problem = "X holds dates or durations, but the model was fitted to numbers"
    try:
        is_gap = pd.isna(days)
        counts = np.where(is_gap, np.nan, check_array(X, ensure_all_finite=False, dtype=float))
    except TypeError:
        raise ValueError(f"{problem}. Give each column as it was given to fit.") from None
    warn(f"{problem}. They are read as counts of the unit that they are stored in.")
    return pd.DataFrame(counts, columns=days.columns) if hasattr(days, "columns") else counts
