"""A table of measurements: named columns of numbers, times or text."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from bayeskern.support.docstrings import documented
from bayeskern.tables.cells import ColumnCells, matches
from bayeskern.tables.errors import TableError, at_rows, counted, listed, quoted
from bayeskern.tables.kinds import ABBREVIATED, LIMIT, Kind, labels_of, likely_kind, sentinels
from bayeskern.tables.numbers import AmbiguousCell, NumberStyle, find_style, parse_numbers
from bayeskern.tables.times import as_timestamps, day_comes_first, parse_times, with_centuries

NOUNS = {"number": "a number", "time": "a date or time"}

_BIRTH = re.compile(r"birth|born|dob|geburt|naissance|出生")
_CAUSES = {
    LIMIT: "It says that the value lies beyond a limit, such as that of detection.",
    ABBREVIATED: "Write the amount in full, without K, M or B.",
}


@dataclass(frozen=True)
class Habits:
    """How one file wrote a column, which settles what a later file leaves open."""

    decimal: str | None = None
    dayfirst: bool | None = None
    year: int | None = None  # the middle of its dates, for two-digit years
    sentinels: tuple[float, ...] = ()  # the numbers that stood for "no value"


@dataclass(frozen=True)
class Column:
    """A column read as one kind.

    `values` holds floats (NaN where missing or stray) or, for categories, text.
    `stray` marks the cells that hold something other than that kind.
    """

    name: str
    kind: Kind
    values: np.ndarray
    missing: np.ndarray
    stray: np.ndarray
    habits: Habits = Habits()
    notes: tuple[str, ...] = ()

    @property
    def series(self) -> Any:
        """The values as pandas holds them."""
        if self.kind == "category":
            return pd.Series(self.values, dtype="str").mask(self.missing).array
        return as_timestamps(self.values) if self.kind == "time" else self.values


@documented()
@dataclass(frozen=True, eq=False)
class Table:
    """What `read_table` returns.

    Columns get their kind on first use, so a fault in a column that is never used stops nothing.

    Attributes
    ----------
    source : str
        The file (and sheet), as messages name it.
    rows : ndarray of int
        Each data row's number as a spreadsheet shows it.
    notes : list of str
        What was skipped or assumed, to show to the user.

    Examples
    --------
    >>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
    >>> table.frame.shape, table.names[:2]
    ((1030, 9), ['cement', 'blast_furnace_slag'])
    """

    source: str
    rows: np.ndarray = field(repr=False)
    notes: list[str]
    _cells: dict[str, ColumnCells] = field(repr=False)
    _style: NumberStyle = field(repr=False)
    _dayfirst: bool | None = field(repr=False)
    _twins: dict[str, list[str]] = field(repr=False)  # the columns that shared each one's name

    @classmethod
    def of(
        cls,
        source: str,
        rows: np.ndarray,
        notes: list[str],
        columns: list[tuple[str, ColumnCells]],
        style: NumberStyle,
        dayfirst: bool | None,
    ) -> Self:
        """Make a table. Of columns with one name, the later ones get their position after it."""
        cells, alike = {}, defaultdict(list)
        for place, (given, column) in enumerate(columns, 1):
            name = unicodedata.normalize("NFC", given)
            alike[name].append(f"{name} (column {place})" if name in cells else name)
            cells[alike[name][-1]] = column
        twins = {name: names for names in alike.values() for name in names}
        return cls(source, rows, notes, cells, style, dayfirst, twins)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        """The column names."""
        return list(self._cells)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """All columns as floats, times or text, indexed by `rows`; a stray cell is an error."""
        columns = [self._without_strays(self.column(name)) for name in self._cells]
        self.notes.extend(note for column in columns for note in column.notes)
        data = {column.name: column.series for column in columns}
        return pd.DataFrame(data, index=pd.Index(self.rows, name="row"))

    def lookup(self, name: str) -> list[str]:
        """The columns that answer to a name: exactly, or else in any case and spacing."""
        return [name] if name in self._cells else self._by_key.get(name_key(name), [])

    def find(self, name: str) -> str:
        """Return the name of the one column that answers to a name.

        Parameters
        ----------
        name : str
            A column's name, in any letter case and spacing.

        Returns
        -------
        str
            As the file spells it.

        Examples
        --------
        >>> table.find("Compressive Strength")
        'compressive_strength'
        """
        found = self.lookup(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise TableError(
                f"{self.source}: {quoted(name)} could be any of the columns {listed(found)}. "
                "Spell it exactly."
            )
        close = get_close_matches(name_key(name), self._by_key, n=1)
        hint = f"Did you mean {quoted(self._by_key[close[0]][0])}? " if close else ""
        raise TableError(
            f"{self.source} has no column {quoted(name)}. {hint}"
            f"Its columns are {listed(self.names, 20)}."
        )

    def text(self, name: str) -> np.ndarray:
        """Return a column's cells as typed, such as identifiers to copy to the output.

        Parameters
        ----------
        name : str
            The column's name, as the file spells it.

        Returns
        -------
        ndarray of str
            A cell for each data row.

        Examples
        --------
        >>> table.text("age")[:2].tolist()
        ['28', '28']
        """
        return self._cells[self.find(name)].text.to_numpy(zero_copy_only=False)

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """The positions of the rows that have these numbers in the file."""
        return np.searchsorted(self.rows, numbers)

    def twins(self, name: str) -> list[str]:
        """The columns that had the same name as this one in the file, itself included."""
        return self._twins[name]

    def column(self, name: str, kind: Kind | None = None, habits: Habits | None = None) -> Column:
        """Read a column as the given kind, or as the kind that most of its cells have.

        ``habits`` are those of the same column in an earlier file.
        """
        name = self.find(name)
        cells, style = self._cells[name], self._style_given(habits)
        missing = cells.missing
        try:
            values = parse_numbers(cells, style) if kind in (None, "number") else cells.stored
            kind = kind or likely_kind(cells, ~np.isnan(values), ~missing)
            if kind == "time":
                return self._times(name, habits or Habits())
        except AmbiguousCell as ambiguity:
            raise TableError(f"{self._cell(name, ambiguity.position)} {ambiguity}") from None
        if kind == "category":
            return Column(name, kind, *labels_of(cells), np.zeros(len(missing), bool))
        if habits is not None and np.isnan(values).any():  # a model takes booleans as numbers
            is_true, is_false = (matches(cells.text, word) for word in ("true", "false"))
            values = np.where(is_true | is_false, is_true, values)
        is_stray = np.isnan(values) & ~missing
        column = Column(name, kind, values, missing, is_stray, Habits(style.mark))
        return self.without(column, sentinels(values, 2) if habits is None else habits.sentinels)

    def without(self, column: Column, codes: tuple[float, ...]) -> Column:
        """The column with these numbers taken as missing."""
        if not (is_code := np.isin(column.values, codes)).any():
            return column
        note = (
            f"Took {listed([*codes])} in column {quoted(column.name)} as missing, since it lies "
            f"apart from the other values: {counted(is_code.sum(), 'cell')}, in "
            f"{at_rows(self.rows[is_code])}."
        )
        return replace(
            column,
            values=np.where(is_code, np.nan, column.values),
            missing=column.missing | is_code,
            habits=replace(column.habits, sentinels=column.habits.sentinels + codes),
            notes=(*column.notes, note),
        )

    def _style_given(self, habits: Habits | None) -> NumberStyle:
        """An earlier file's decimal mark counts unless this one shows its own."""
        if habits is None or habits.decimal is None or self._style.mark:
            return self._style
        return NumberStyle(mark := self._shown_mark or habits.decimal, mark)

    @cached_property
    def _shown_mark(self) -> str | None:
        typed = [cells.text.filter(np.isnan(cells.stored)) for cells in self._cells.values()]
        return find_style(pa.concat_arrays(typed), ";", None).mark

    def _times(self, name: str, habits: Habits) -> Column:
        cells, dayfirst = self._cells[name], self._dayfirst
        text, span = with_centuries(cells.text, bool(_BIRTH.search(name_key(name))), habits.year)
        if dayfirst is None:
            with suppress(AmbiguousCell):  # which the parser raises, unless a habit settles it
                dayfirst = day_comes_first(text)
        values = parse_times(text, dayfirst := habits.dayfirst if dayfirst is None else dayfirst)
        known = values[~np.isnan(values)]
        year = 1900 + int((known.min() + known.max()) / 730.5) if len(known) else None
        notes = (f"Took the two-digit years in column {quoted(name)} for {span}.",) * bool(span)
        stray = np.isnan(values) & ~cells.missing
        found = Habits(None, dayfirst, year)
        return Column(name, "time", values, cells.missing, stray, found, notes)

    def checked(self, column: Column) -> Column:
        """The column, unless it has a stray cell or shares its name: that raises `TableError`."""
        self.require_alone(column.name)
        return self._without_strays(column)

    def require_alone(self, name: str) -> None:
        """Refuse a column that is in use and shares its name."""
        if len(twins := self.twins(name)) > 1:
            places = [self.names.index(twin) + 1 for twin in twins]
            raise TableError(
                f"{self.source}: columns {listed(places)} are all named {quoted(twins[0])}. "
                "Rename them."
            )

    def _without_strays(self, column: Column) -> Column:
        stray = np.flatnonzero(column.stray)
        if not len(stray):
            return column
        first = self._cells[column.name].text.slice(stray[0], 1)
        cause = "".join(f" {text}" for form, text in _CAUSES.items() if matches(first, form)[0])
        more = f" The same goes for {at_rows(self.rows[stray[1:]])}." if len(stray) > 1 else ""
        raise TableError(
            f"{self._cell(column.name, stray[0])} is not {NOUNS[column.kind]} in the form that "
            f"the column needs.{cause}{more} Correct or empty the cell (units belong in the "
            "header), or name the column in `ignore` or `categorical`."
        )

    def _cell(self, name: str, position: int) -> str:
        text = self._cells[name].text[position].as_py()
        return f"{self.source}, row {self.rows[position]}, column {quoted(name)}: {quoted(text)}"

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._cells:
            found[name_key(name)].append(name)
        return dict(found)


def name_key(name: str) -> str:
    """A name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
