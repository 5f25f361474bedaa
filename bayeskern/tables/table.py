"""A table of measurements: named columns of numbers, times or text."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from string import ascii_letters, digits
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bayeskern.tables.cells import MISSING_TEXT, Cells, matches, narrowed
from bayeskern.tables.errors import TableError, at_rows, listed, quoted
from bayeskern.tables.numbers import AmbiguousCell, NumberStyle, parse_numbers
from bayeskern.tables.times import TIME, as_timestamps, parse_times

Kind = Literal["number", "time", "category"]

_QUANTITY = r"[<>~≈≤≥]? ?[+-]?\d[\d.,]*(?: ?[^\d\s][^\d]{0,11}[23]?| ?± ?[\d.,]+)?"
_NARROW = {ord(sign) + 0xFEE0: sign for sign in ascii_letters + digits}  # from full width
NOUNS = {"number": "a number", "time": "a date or time"}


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
    """

    source: str
    rows: np.ndarray = field(repr=False)
    notes: list[str]
    _cells: dict[str, Cells] = field(repr=False)
    _style: NumberStyle = field(repr=False)
    _dayfirst: bool | None = field(repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        """The column names."""
        return list(self._cells)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """All columns as floats, times or text, indexed by `rows`; a stray cell is an error."""
        data: dict[str, Any] = {}
        for name in self._cells:
            column = self.checked(self.column(name))
            if column.kind == "category":
                data[name] = pd.Series(column.values, dtype="str").mask(column.missing).array
            else:
                is_time = column.kind == "time"
                data[name] = as_timestamps(column.values) if is_time else column.values
        return pd.DataFrame(data, index=pd.Index(self.rows, name="row"))

    def lookup(self, name: str) -> list[str]:
        """The columns that answer to a name: exactly, or else in any case and spacing."""
        return [name] if name in self._cells else self._by_key.get(name_key(name), [])

    def find(self, name: str) -> str:
        """The one column that answers to a name, as the file spells it."""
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
        """A column's cells as typed, such as identifiers to copy to the output."""
        return self._cells[self.find(name)].text.to_numpy(zero_copy_only=False)

    def column(self, name: str, kind: Kind | None = None) -> Column:
        """Read a column as the given kind, or as the kind that most of its cells have."""
        name = self.find(name)
        cells = self._cells[name]
        if kind == "category":
            return _categories(name, cells)
        missing = cells.missing
        try:
            values = parse_numbers(cells, self._style) if kind != "time" else cells.stored
            kind = kind or _likely_kind(cells, ~np.isnan(values), ~missing)
            if kind == "time":
                values = parse_times(cells.text, self._dayfirst)
        except AmbiguousCell as ambiguity:
            raise TableError(f"{self._cell(name, ambiguity.position)} {ambiguity}") from None
        if kind not in NOUNS:
            return _categories(name, cells)
        return Column(name, kind, values, missing, np.isnan(values) & ~missing)

    def checked(self, column: Column) -> Column:
        """The column, unless it has a stray cell: that raises `TableError`."""
        stray = np.flatnonzero(column.stray)
        if not len(stray):
            return column
        more = f" The same goes for {at_rows(self.rows[stray[1:]])}." if len(stray) > 1 else ""
        raise TableError(
            f"{self._cell(column.name, stray[0])} is not {NOUNS[column.kind]} in the form that "
            f"the column needs.{more} Correct or empty the cell (units belong in the header), "
            "or name the column in `ignore` or `categorical`."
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


def by_name(source: str, columns: list[tuple[str, Cells]]) -> dict[str, Cells]:
    """Columns by their names, which must differ."""
    names = [unicodedata.normalize("NFC", name) for name, _ in columns]
    for name, count in Counter(names).items():
        if count > 1:
            places = [j for j, other in enumerate(names, 1) if other == name]
            raise TableError(
                f"{source}: columns {listed(places)} are all named {quoted(name)}. Rename them."
            )
    return {name: cells for name, (_, cells) in zip(names, columns, strict=True)}


def _likely_kind(cells: Cells, is_number: np.ndarray, present: np.ndarray) -> Kind:
    if 2 * is_number.sum() >= present.sum():
        return "number"
    text = narrowed(cells.text.filter(present))
    if 2 * matches(text, TIME).sum() >= len(text):
        return "time"
    # Many copies of one remark ("<0.01", "not measured") do not make numbers into categories,
    # and nor does a unit typed after each of them.
    distinct = text.unique()
    if 2 * pc.count_distinct(cells.text.filter(is_number)).as_py() > len(distinct):
        return "number"
    if len(distinct) > 10 and 2 * matches(distinct, _QUANTITY).sum() > len(distinct):
        return "number"
    return "category"


def _categories(name: str, cells: Cells) -> Column:
    coded = cells.text.dictionary_encode()
    typed = [_label(text) for text in coded.dictionary.to_pylist()]
    words = {label for label in typed if label[-1:].isalpha()}
    labels = np.array([bare if (bare := unstopped(t)) in words else t for t in typed], object)
    codes = coded.indices.to_numpy()
    missing = np.array([label in MISSING_TEXT for label in labels])[codes]
    return Column(name, "category", labels[codes], missing, np.zeros(len(codes), bool))


def unstopped(label: str) -> str:
    """A label without the full stop that someone may have typed after it."""
    return label.rstrip(".。")


def _label(text: str) -> str:
    """One spelling for a label, whichever program saved it."""
    text = text.translate(_NARROW)
    if text.lower() in ("true", "false"):
        return text.lower()
    if whole := re.fullmatch(r"(-?\d+)[.,]00?", text):
        return whole[1]
    return " ".join(unicodedata.normalize("NFC", text).split())
