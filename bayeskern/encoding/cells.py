"""A table as one array of numbers and times, in which a category's cells point to its labels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from bayeskern.support.inputs import dense, validated
from bayeskern.support.lazy import pd

_ISO_DATE = r"\d{4}-\d\d-\d\d"
type Labels = dict[int, list[str]]
"""The labels of each column that is a category, by its position."""


def collected(X: Any) -> Any:
    """Return a lazy frame's rows as an eager frame of its library, and anything else as it is."""
    frame = X if isinstance(X, pd.DataFrame) else nw.from_native(X, pass_through=True)
    return frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else X


def as_pandas(X: Any) -> Any:
    """Return another library's frame or column as a pandas one, and anything else as it is."""
    if isinstance(X, pd.api.extensions.ExtensionArray):
        return pd.Series(X)
    X = collected(X)
    return X.to_pandas() if hasattr(type(X), "to_pandas") else X


def coded(X: Any, known: Labels | None, time_kinds: list[str]) -> tuple[Any, Labels]:
    """Return X with numbers and times only, and the labels that its categories' numbers stand for.

    With ``known`` labels, each column is read as the fit read it, whatever its type is now.
    """
    table = X = as_pandas(X)
    if isinstance(X, list | tuple):
        table = np.asarray(X)
        table = np.asarray(X, dtype=object) if table.dtype.kind == "U" else table
    is_frame = isinstance(table, pd.DataFrame)
    if not (is_frame or (isinstance(table, np.ndarray) and table.ndim == 2)):
        return X, {}
    dtypes = list(table.dtypes) if is_frame else [table.dtype] * table.shape[1]
    others = {j for j, dtype in enumerate(dtypes) if dtype.kind in "OSUT"}
    if known is not None:
        others |= {j for j, kind in enumerate(time_kinds) if kind != "number"} | set(known)
    if not (places := sorted(j for j in others if j < len(dtypes))):
        return X, {}
    frame, labels = pd.DataFrame(table).copy(deep=False), {}
    for j in places:
        column = frame.iloc[:, j]
        if known is None:
            values = _measurements(column)
        else:
            kind = time_kinds[j] if j < len(time_kinds) else "number"
            values = None if j in known else _as_fitted(column, kind)
        if values is None:
            values, labels[j] = _codes(column, (known or {}).get(j, []))
        frame.isetitem(j, values)
    return frame if is_frame else frame.to_numpy(), labels


def label_of(value: Any) -> str:
    """One spelling for a label, since a gap turns whole numbers and booleans into floats."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Real) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    return str(value)


def _codes(column: "pd.Series", known: list[str]) -> tuple[np.ndarray, list[str]]:
    cells, found = pd.factorize(column)
    spelt = [label_of(value) for value in found]
    labels = [*known, *sorted(set(spelt).difference(known))]
    places = {label: place for place, label in enumerate(labels)}
    return np.array([*(places[label] for label in spelt), np.nan], dtype=float)[cells], labels


def _measurements(column: "pd.Series") -> Any:
    """Return a column as numbers or times, or None if it is a category."""
    held = pd.api.types.infer_dtype(column.dropna().astype(object))
    if held.startswith(("date", "timedelta", "period")):
        return column
    if isinstance(column.dtype, pd.CategoricalDtype) or held in ("bytes", "time", "interval"):
        return None
    if not any(isinstance(value, str) for value in column.dropna().astype(object)):
        return column.astype(object).where(column.notna(), np.nan).astype(float)
    distinct = pd.Series(column.dropna().unique()).astype(str)
    if distinct.str.match(_ISO_DATE).all():
        dates = _dates(column)
        return dates if dates.count() == column.count() else None
    numbers = pd.to_numeric(distinct, errors="coerce")
    is_number = numbers.notna() & ~distinct.str.match(r"0\d")
    # Whole numbers that someone kept as text, and that repeat, are codes.
    is_measured = (numbers.dropna() % 1).any() or 2 * is_number.sum() > column.count()
    if is_measured and is_number.all():
        return pd.to_numeric(column).astype(float)
    if is_measured and is_number.sum() > max(10, 9 * numbers.isna().sum()) and numbers.hasnans:
        raise ValueError(
            f"Column {column.name!r} of X holds numbers and also text, such as "
            f"{distinct[numbers.isna()].iloc[0]!r}. Make such cells missing, or the column a "
            "category."
        )
    return None


def _dates(column: "pd.Series") -> "pd.Series":
    return pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)


def _as_fitted(column: "pd.Series", kind: str) -> Any:
    if column.isna().all():
        dtype = {"date": "M8[s]", "duration": "m8[s]"}.get(kind, "float64")
        return pd.Series(np.nan, column.index).astype(dtype)
    held = pd.api.types.infer_dtype(column.dropna().astype(object))
    if column.dtype.kind not in "OSUT" or held.startswith(("date", "timedelta", "period")):
        return column
    cells = column.astype(object).where(column.notna(), np.nan)
    values = _dates(cells) if kind == "date" else pd.to_numeric(cells, errors="coerce")
    if (is_stray := values.isna() & cells.notna()).any():
        stray = cells[is_stray].iloc[0]
        if not isinstance(stray, str):
            float(stray)  # its TypeError names the type
        raise ValueError(
            f"Column {column.name!r} of X holds {stray!r}, but held {kind}s in the fit."
        )
    return values


@dataclass(frozen=True)
class Cells:
    """Rows × the user's columns. Times are in days, and a missing cell is NaN."""

    values: np.ndarray
    labels: Labels = field(default_factory=dict)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a model can take the values as they are."""
        return not self.labels and not np.isnan(self.values).any()

    def after(self, earlier: np.ndarray) -> Self:
        """Return these rows below earlier ones, whose labels these were read with."""
        return replace(self, values=np.vstack([earlier, self.values]))


def as_table(X: Any) -> Any:
    """Return a series or a vector as a table of one column, and a table as it is."""
    if hasattr(X, "to_frame"):
        return X.to_frame()
    is_frame = hasattr(type(X), "columns")
    return X if is_frame or np.ndim(X) != 1 else np.asarray(X)[:, None]


def read_cells(
    estimator: Any, X: Any, known: Labels | None, y: Any = "no_validation", **checks: Any
) -> tuple[Cells, Any]:
    """Check X and any y as scikit-learn does, and return both.

    ``known`` is None for a new fit. Otherwise it holds the fit's labels, which keep their places.
    """
    labels: Labels = {}
    X = dense(X)
    if known or type(X) is not np.ndarray or X.dtype.kind in "OSUT":
        X, labels = coded(X, known, getattr(estimator, "time_kinds_", []))
    result = validated(
        estimator, X, y, reset=known is None, ensure_all_finite="allow-nan", **checks
    )
    values, y = result if isinstance(result, tuple) else (result, None)
    return Cells(values, labels), y
