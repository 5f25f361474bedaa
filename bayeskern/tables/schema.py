"""How a table's columns become X and y, in a form that is saved with a model."""

from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from bayeskern.encoding.cells import as_pandas
from bayeskern.support.docstrings import documented
from bayeskern.tables.errors import TableError, at_rows, counted, listed, quoted
from bayeskern.tables.kinds import Kind, unstopped
from bayeskern.tables.reader import table_of
from bayeskern.tables.table import NOUNS, Column, Habits, Table

Task = Literal["regression", "classification"]
MAX_ENCODED_CELLS = 200_000_000
_NO_HABITS = Habits()


@dataclass(frozen=True)
class Field:
    """One column in use, within a `Schema`.

    Attributes
    ----------
    name : str
        As the training file spells it.
    kind : {"number", "time", "category"}
        How its cells are read.
    categories : tuple of str
        A category's labels, in order.
    habits : Habits
        How the training file wrote it, which settles what a later file leaves open.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.io.Field("mix", "category", ("dry", "wet")).encoded_names
    ['mix=dry', 'mix=wet']
    """

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    habits: Habits = _NO_HABITS

    @property
    def encoded_names(self) -> list[str]:
        """The names of its columns in X."""
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}={label}" for label in self.categories]


@dataclass(frozen=True, eq=False)
class Encoded:
    """A table as arrays.

    Attributes
    ----------
    schema : Schema
        How it was encoded.
    X : ndarray of shape (rows, features), or DataFrame
        An array is NaN in the rows that are not `ok`. A frame has the table's own columns, with
        their categories and gaps, for the Bayesian estimators to encode.
    y : ndarray or None
        Floats of shape (rows,) or (rows, targets), or labels. In a new table it is NaN or ""
        where unknown, and None if a target column is absent.
    rows : ndarray of int
        Each row's number in the file.
    problems : ndarray of str
        Why each row could not be encoded, or "".
    notes : list of str
        What to tell the user, the table's own notes included.

    Examples
    --------
    >>> import bayeskern as bk
    >>> table = bk.read_table(bk.datasets.EXAMPLES["penguins"].path)
    >>> schema = bk.io.prepare(table, "species", use="body_mass_g").schema
    >>> encoded = schema.encode(table)
    >>> encoded.X.shape, int(encoded.ok.sum())
    ((344, 1), 342)
    """

    schema: "Schema"
    X: Any
    y: np.ndarray | None
    rows: np.ndarray
    problems: np.ndarray
    notes: list[str]

    @property
    def ok(self) -> np.ndarray:
        """Which rows an estimator can take."""
        return self.problems == ""


@documented()
@dataclass(frozen=True)
class Schema:
    """How a table's columns become X and y, from `prepare`.

    Attributes
    ----------
    features : tuple of Field
        The columns to predict from.
    targets : tuple of Field
        The columns to predict.
    identifiers : tuple of str
        The identifier columns that were left out.
    as_frame : bool
        Whether X is a DataFrame, with its categories and gaps.
    conditions : tuple of (str, str)
        Each keyword of ``fit``, such as ``groups``, that a column supplies, and that column's name.

    Examples
    --------
    >>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
    >>> schema = bk.io.prepare(table, "compressive_strength", use=["cement", "age"]).schema
    >>> schema.feature_names, schema.target_names
    (['cement', 'age'], ['compressive_strength'])
    """

    features: tuple[Field, ...]
    targets: tuple[Field, ...]
    identifiers: tuple[str, ...] = ()
    as_frame: bool = False
    conditions: tuple[tuple[str, str], ...] = ()

    @property
    def task(self) -> Task:
        """Either "regression" or "classification"."""
        return "classification" if self.targets[0].kind == "category" else "regression"

    @property
    def feature_names(self) -> list[str]:
        """A name for each column of X; a category's is ``column=label``."""
        if self.as_frame:
            return [field.name for field in self.features]
        return [name for field in self.features for name in field.encoded_names]

    @property
    def target_names(self) -> list[str]:
        """A name for each column of y."""
        return [field.name for field in self.targets]

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain data.

        Returns
        -------
        dict
            `json.dumps` accepts it.

        Examples
        --------
        >>> list(bk.io.prepare(table, "compressive_strength").schema.to_dict())[:3]
        ['features', 'targets', 'identifiers']
        """
        return asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Rebuild a schema from plain data.

        Parameters
        ----------
        data : dict
            From `to_dict`.

        Returns
        -------
        Schema
            Equal to the one that gave it.

        Raises
        ------
        TableError
            If the data are damaged.

        Examples
        --------
        >>> import bayeskern as bk
        >>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
        >>> schema = bk.io.prepare(table, "compressive_strength").schema
        >>> bk.io.Schema.from_dict(schema.to_dict()) == schema
        True
        """
        try:
            roles = "features", "targets"
            features, targets = (tuple(_field(**entry) for entry in data[role]) for role in roles)
            if not features or not targets:
                raise ValueError("no features or no targets")
            identifiers = tuple(map(str, data["identifiers"]))
            conditions = tuple((str(key), str(name)) for key, name in data.get("conditions", ()))
            return cls(features, targets, identifiers, bool(data.get("as_frame")), conditions)
        except (KeyError, TypeError, ValueError) as error:
            raise TableError(
                f"The saved description of the columns is damaged ({error}). Fit the model again."
            ) from error

    def encode(self, table: Table) -> Encoded:
        """Encode a new table, with one row out for each row in.

        Parameters
        ----------
        table : Table
            From `read_table`. Columns are matched by name, in any order, case and spacing.

        Returns
        -------
        Encoded
            A row with a stray cell is marked in ``problems``; for arrays, so is one with a missing
            value or an unseen category.

        Raises
        ------
        TableError
            If a feature is absent, or of another kind throughout.

        Examples
        --------
        >>> bk.io.prepare(table, "compressive_strength").schema.encode(table).X.shape
        (1030, 8)
        """
        matched = self._matched(table)
        columns = [table.column(matched[f.name], f.kind, f.habits) for f in self.features]
        problems = np.full(len(table), "", object)
        for field, column in zip(self.features, columns, strict=True):
            table.require_alone(column.name)
            _mark_problems(table, field, column, problems, self.as_frame)
        if self.as_frame:
            X = frame_of(self.features, columns)
        else:
            X = design_matrix(table, self.features, columns)
            X[problems != ""] = np.nan

        y = None
        if self.targets and all(name in matched for name in self.target_names):
            observed = [table.column(matched[f.name], f.kind, f.habits) for f in self.targets]
            y = target_array(self.targets, observed)
        notes = [*table.notes, *(note for column in columns for note in column.notes)]
        if len(marked := np.flatnonzero(problems != "")):
            notes.append(
                f"{counted(len(marked), 'row')} of {len(table):,} cannot be used: "
                f"{at_rows(table.rows[marked])}. "
                f"In row {table.rows[marked[0]]}, {problems[marked[0]]}."
            )
        return Encoded(self, X, y, table.rows, problems, notes)

    def input_for(self, X: Any) -> Any:
        """Read a raw DataFrame as a file would be: by name, and in the training file's style."""
        if not isinstance(frame := as_pandas(X), pd.DataFrame):
            return X
        data = replace(self, targets=()).encode(table_of(frame))
        if not data.ok.all():
            row = data.ok.argmin()
            raise TableError(f"In row {row} of X, counted from 0, {data.problems[row]}.")
        return data.X

    def _matched(self, table: Table) -> dict[str, str]:
        """The table's name for each field. One column never serves two, as "t" might for "T"."""
        wanted = [field.name for field in self.features + self.targets]
        claimed = set(wanted) & set(table.names)
        matched = {}
        for name in wanted:
            found = [c for c in table.lookup(name) if c == name or c not in claimed]
            if len(found) == 1:
                matched[name] = found[0]
                claimed.add(found[0])
        if absent := [field.name for field in self.features if field.name not in matched]:
            raise TableError(
                f"{table.source} has no single column for {listed(absent)}, which the model "
                f"needs. Add or rename columns; it has {listed(table.names, 20)}."
            )
        return matched


def design_matrix(table: Table, fields: tuple[Field, ...], columns: list[Column]) -> np.ndarray:
    """Numbers and day numbers as they are, and one indicator for each category."""
    widths = [len(field.encoded_names) for field in fields]
    if len(table) * sum(widths) > MAX_ENCODED_CELLS:
        raise TableError(
            f"{table.source}: {len(table):,} rows by {sum(widths):,} encoded features are above "
            f"the limit of {MAX_ENCODED_CELLS:,} values. Use fewer rows, or `ignore` the widest "
            f"column, {quoted(fields[np.argmax(widths)].name)}."
        )
    X = np.empty((len(table), sum(widths)))
    for field, column, end, width in zip(fields, columns, np.cumsum(widths), widths, strict=True):
        if field.kind == "category":
            X[:, end - width : end] = _codes(field, column)[:, None] == np.arange(width)
        else:
            X[:, end - 1] = column.values
    return X


def frame_of(fields: tuple[Field, ...], columns: list[Column]) -> pd.DataFrame:
    """The columns under the fields' names, and with their spellings of the labels."""
    data = {}
    for field, column in zip(fields, columns, strict=True):
        data[field.name] = column.series
        if field.kind == "category":
            codes = _codes(field, column)
            known = np.array([*field.categories, None], object)[codes]
            is_unseen = (codes < 0) & ~column.missing
            data[field.name] = pd.Categorical(np.where(is_unseen, column.values, known))
    return pd.DataFrame(data)


def target_array(fields: tuple[Field, ...], columns: list[Column]) -> np.ndarray:
    """The y that scikit-learn expects: labels, one column of floats, or several."""
    if fields[0].kind == "category":
        return np.array([*fields[0].categories, ""])[_codes(fields[0], columns[0])]
    y = np.column_stack([column.values for column in columns])
    return y[:, 0] if len(columns) == 1 else y


def _loosely(label: str) -> str:
    """Spreadsheets and pandas drop the zeros before a code."""
    return label.lstrip("0") or "0" if label.isdigit() else unstopped(label).casefold()


def _codes(field: Field, column: Column) -> np.ndarray:
    """Each cell's place among the categories, or -1. Case counts only where it has to."""
    folded = defaultdict(list)
    for code, label in enumerate(field.categories):
        folded[_loosely(label)].append(code)
    loose = {label: codes[0] for label, codes in folded.items() if len(codes) == 1}
    exact = {label: code for code, label in enumerate(field.categories)}
    cells, labels = pd.factorize(column.values)
    codes = np.array([exact.get(label, loose.get(_loosely(label), -1)) for label in labels])
    return np.where(column.missing & ~np.isin(labels, field.categories)[cells], -1, codes[cells])


def _mark_problems(
    table: Table, field: Field, column: Column, problems: np.ndarray, takes_gaps: bool
) -> None:
    if field.kind == "category":
        if takes_gaps:
            return
        unusable, fault = _codes(field, column) < 0, "a category that the model has seen"
    else:
        unusable, fault = np.isnan(column.values), NOUNS[field.kind]
        if unusable.all() and column.stray.sum() > 1:
            raise TableError(
                f"{table.source}, column {quoted(column.name)}: the model needs {fault}, but no "
                f"cell holds one (row {table.rows[column.stray][0]} has "
                f"{quoted(table.text(column.name)[column.stray][0])}). "
                "Write the column as in the table that the model was fitted to."
            )
        unusable &= column.stray | (not takes_gaps)
    # A row is marked with its first problem only.
    if len(rows := np.flatnonzero(unusable & (problems == ""))):
        text, where = table.text(column.name), f"column {quoted(column.name)}"
        for row in rows:
            what = (
                "has no value" if column.missing[row] else f"has {quoted(text[row])}, not {fault}"
            )
            problems[row] = f"{where} {what}"


def _field(name: str, kind: Kind, categories: list[str], habits: Any = None) -> Field:
    if kind not in get_args(Kind) or (kind == "category") != bool(categories):
        raise ValueError(f"column {quoted(name)} has kind {quoted(kind)}")
    habit = Habits(**habits or {})
    habit = replace(habit, sentinels=tuple(map(float, habit.sentinels)))
    return Field(str(name), kind, tuple(map(str, categories)), habit)
