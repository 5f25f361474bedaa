"""CSV and TSV files."""

import csv
import io
import re
from functools import partial
from itertools import chain, islice
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pyarrow as pa

from bayeskern.tables.cells import Grid, check_size, matches, trimmed
from bayeskern.tables.errors import TableError, quoted
from bayeskern.tables.times import TIME

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "gb18030"]
_DELIMITERS = [",", ";", "\t", "|"]


def read_delimited(path: Path, encoding: str | None, delimiter: str | None) -> Grid:
    """Split a text file into cells."""
    text, notes = _decode(path, encoding)
    if delimiter is None and (gap := _gap_between_columns(text)):
        lines = io.StringIO(text, newline=None)
        text = "\n".join(
            re.sub(rf'("[^"]*")|{gap}', _tab_or_quoted, line.strip()) for line in lines
        )
        delimiter = "\t"
    delimiter = delimiter or _find_delimiter(text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise TableError(f"The delimiter must be one character, not {quoted(delimiter)}.")

    rows: list[list[str]] = []
    lines = io.StringIO(text, newline=None)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    try:
        rows.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise TableError(
            f"{path}, row {len(rows) + 1}: a quotation mark is unclosed or misplaced ({error}). "
            "Close it, or double it if it is part of the text."
        ) from error

    counts = np.fromiter(map(len, rows), int, len(rows))
    width = int(counts.max(initial=0))
    check_size(str(path), len(rows), width)
    for short in np.flatnonzero(counts < width):
        rows[short] += [""] * (width - counts[short])
    cells = trimmed(list(chain.from_iterable(rows)))
    nothing_stored = np.broadcast_to(np.nan, (len(rows), width))
    return Grid(str(path), cells, nothing_stored, delimiter, counts, notes)


def _decode(path: Path, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    data = path.read_bytes()
    advice = "Save it as CSV UTF-8, or give its `encoding`."
    detect = partial(chardet.detect, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    name = encoding or detect(data)["encoding"]
    if name is None:
        raise TableError(f"{path} is not text in UTF-8, UTF-16, cp1252 or GBK. {advice}")
    try:
        text = data.decode(name).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise TableError(f"{path} cannot be read as {name} ({error}). {advice}") from error
    if encoding or name.lower().startswith(("ascii", "utf")):
        return text, ()
    return text, (f"Read the text as {name}. If names look garbled, give the `encoding`.",)


def _tab_or_quoted(found: re.Match[str]) -> str:
    return found[1] or "\t"


def _gap_between_columns(text: str) -> str | None:
    """The pattern that parts columns which are aligned by spaces, as programs print them."""
    sample = (line.strip() for line in islice(io.StringIO(text, newline=None), 100))
    lines = [re.sub(r'"[^"]*"', "x", line) for line in sample if line]
    if len(lines) < 3 or any(re.search(r"[;|\t]|(?<!\d),|,(?!\d)", line) for line in lines):
        return None
    body = lines[len(lines) // 2 :]
    is_one_value = matches(pa.array(body), rf"{TIME}|\D*\d{{1,3}}(?: \d{{3}})+(?:[.,]\d+)?\D*")
    if is_one_value.all() or not all(re.search(r"\d", line) for line in body):
        return None
    for gap in (" {2,}", " +"):
        widths = {len(re.split(gap, line)) for line in body}
        names = [line for line in lines if {len(re.split(gap, line))} == widths]
        if widths != {1} and names and not re.search(r"(?:^| )-?\d", names[0]):
            return gap
    return None


def _find_delimiter(text: str) -> str:
    # A sample of the first lines, cut short so that very wide files stay quick.
    lines = islice(io.StringIO(text, newline=None), 100)
    sample = "\n".join(line[:1000].rstrip("\n") for line in lines).replace("\x00", "")
    # One column of decimal commas has no delimiter to find.
    if re.fullmatch(r"[^,;|\t\n]+(?:\n+-?[\d.]+(?:,\d+)?)+\n*", sample):
        return ";"
    dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
    return (dialect and dialect.delimiter) or ","
