"""Cells before they have a meaning: the form that every kind of file is read into."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayeskern.tables.errors import TableError

MAX_CELLS = 50_000_000

_SHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"]
_SHEET_ERRORS += ["#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#N/D", "#N/B", "#VALEUR!", "#¡VALOR!"]
# Among words, "Na", "none" and "-" can be categories, so fewer spellings mean "no value" there.
MISSING_TEXT = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", r"\N", *_SHEET_ERRORS]
DASHES = ["-", "--", "---", "–", "—", "/"]
MISSING_VALUE = [*MISSING_TEXT, *DASHES, "na", "n.a.", "N.A.", "NAN", "NaT", "?", "."]
MISSING_VALUE += ["None", "none", "NONE", "Null", "(null)", "nil", "missing", "Missing"]
_MISSING_VALUE = pa.array(MISSING_VALUE)

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NARROW |= str.maketrans("−–\u00a0\u202f\u2009\u3000’￥", "--    '¥")
_PADDING = " \t\r\n\x00\u00a0\u3000\u200b\ufeff"


@dataclass(frozen=True)
class ColumnCells:
    """One column: each cell's text, and its number where the file stores one (else NaN)."""

    text: pa.Array
    stored: np.ndarray

    @property
    def missing(self) -> np.ndarray:
        """Which cells say "no value" in a column of numbers or times."""
        return pc.is_in(self.text, _MISSING_VALUE).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Grid:
    """A rectangle of cells, titles and totals included."""

    source: str
    text: pa.Array  # row after row
    stored: np.ndarray  # rows x columns
    delimiter: str | None = None
    field_counts: np.ndarray | None = None  # of each row of a text file
    notes: tuple[str, ...] = ()

    def row(self, index: int) -> list[str]:
        """The text of one row."""
        width = self.stored.shape[1]
        return self.text.slice(index * width, width).to_pylist()

    def column(self, index: int, rows: np.ndarray) -> ColumnCells:
        """Some rows of one column."""
        text = self.text.take(rows * self.stored.shape[1] + index)
        return ColumnCells(text, self.stored[rows, index])

    def filled(self) -> np.ndarray:
        """Which cells hold anything."""
        return (pc.binary_length(self.text).to_numpy() > 0).reshape(self.stored.shape)


def check_size(source: str, height: int, width: int) -> None:
    """Refuse a rectangle that would exhaust the memory."""
    if height * width > MAX_CELLS:
        raise TableError(
            f"{source} spans {height:,} rows and {width:,} columns, above the limit of "
            f"{MAX_CELLS:,} cells. Save a smaller part of it."
        )


def trimmed(text: Sequence[str | None] | pa.Array) -> pa.Array:
    """Text without the spaces around it, and with "" for nothing."""
    array = text if isinstance(text, pa.Array) else pa.array(text, pa.string())
    return pc.utf8_trim(array.fill_null(""), _PADDING)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match the whole pattern, in any letter case."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def narrowed(text: pa.Array) -> pa.Array:
    """Full-width digits, typographic signs and special spaces as their ASCII twins.

    NFKC normalisation would also turn 10² into 102.
    """
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    coded = text.dictionary_encode()
    distinct = [cell.translate(_NARROW) for cell in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(coded.indices)
