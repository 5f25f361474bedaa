"""CSV and TSV files."""

import csv
import io
from itertools import chain, islice
from pathlib import Path

import chardet
import clevercsv
import numpy as np

from bayeskern.tables.cells import Grid, check_size, trimmed
from bayeskern.tables.errors import TableError, quoted

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "gb18030"]
_DELIMITERS = [",", ";", "\t", "|"]


def read_delimited(path: Path, encoding: str | None, delimiter: str | None) -> Grid:
    """Split a text file into cells."""
    text, notes = _decode(path, encoding)
    delimiter = delimiter or _find_delimiter(text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise TableError(f"The delimiter must be one character, not {quoted(delimiter)}.")

    rows: list[list[str]] = []
    lines = io.StringIO(text, newline=None)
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
    name = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if name is None:
        raise TableError(f"{path} is not text in UTF-8, UTF-16, cp1252 or GBK. {advice}")
    try:
        text = data.decode(name).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise TableError(f"{path} cannot be read as {name} ({error}). {advice}") from error
    if encoding or name.lower().startswith(("ascii", "utf")):
        return text, ()
    return text, (f"Read the text as {name}. If names look garbled, give the `encoding`.",)


def _find_delimiter(text: str) -> str:
    # A sample of the first lines, cut short so that very wide files stay quick.
    lines = islice(io.StringIO(text, newline=None), 100)
    sample = "\n".join(line[:1000].rstrip("\n") for line in lines).replace("\x00", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
    return (dialect and dialect.delimiter) or ","
