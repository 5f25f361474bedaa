"""Excel and OpenDocument workbooks."""

import datetime as dt
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from bayeskern.tables.cells import Grid, check_size, trimmed
from bayeskern.tables.errors import TableError, listed, quoted


def read_workbook(path: Path, sheet: str | int | None) -> Grid:
    """The cells of one sheet."""
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            chosen = _only_table(path, book) if sheet is None else _named(path, book, sheet)
            several = len(book.sheet_names) > 1
    except calamine.CalamineError as error:
        raise TableError(
            f"{path} cannot be opened as a workbook ({error}). It may be empty, damaged, "
            "protected by a password or of another type: save it again as plain .xlsx or .csv."
        ) from error

    source = f"{path}, sheet {quoted(chosen.name)}" if several else str(path)
    last_row, last_column = chosen.end or (0, 0)
    check_size(source, last_row + 1, last_column + 1)
    rows = chosen.to_python(skip_empty_area=False)
    # A cell merged downwards speaks for each row that it spans.
    for (top, left), (bottom, _) in chosen.merged_cell_ranges if _has_merges(path) else []:
        if top < len(rows) and left <= last_column:
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]

    cells = list(chain.from_iterable(rows))
    stored = np.array([cell if type(cell) in (float, int) else np.nan for cell in cells], float)
    words = trimmed([None if type(cell) in (float, int) else _as_text(cell) for cell in cells])
    text = pc.if_else(np.isnan(stored), words, pa.array(stored).cast(pa.string()))
    notes = (f"Read sheet {quoted(chosen.name)}.",) if several and sheet is None else ()
    return Grid(source, text, stored.reshape(len(rows), last_column + 1), notes=notes)


def _as_text(cell: object) -> str:
    if isinstance(cell, dt.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)


def _load(path: Path, book: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=_has_merges(path))


def _has_merges(path: Path) -> bool:
    return path.suffix.lower() != ".ods"  # calamine does not read them from OpenDocument.


def _named(path: Path, book: calamine.CalamineWorkbook, sheet: str | int) -> calamine.CalamineSheet:
    names = book.sheet_names
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    by_name = {name.strip().casefold(): name for name in names}
    known = by_position if isinstance(sheet, int) else by_position | by_name
    name = known.get(str(sheet).strip().casefold())
    if name is None:
        raise TableError(
            f"{path} has no sheet {quoted(sheet)}. Give one of {listed(names, 20)}, "
            "or its position, counted from 1."
        )
    return _load(path, book, name)


def _only_table(path: Path, book: calamine.CalamineWorkbook) -> calamine.CalamineSheet:
    sheets = [
        _load(path, book, about.name)
        for about in book.sheets_metadata
        if about.visible == calamine.SheetVisibleEnum.Visible
        and about.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    used = [sheet for sheet in sheets if sheet.height]
    tables = [sheet for sheet in used if len(used) == 1 or _holds_table(sheet)] or used
    if not tables:
        raise TableError(f"{path} is empty. Check that the data were saved.")
    if len(tables) > 1:
        raise TableError(
            f"{path} has tables on several sheets: {listed([s.name for s in tables], 20)}. "
            "Choose one with `sheet`."
        )
    return tables[0]


def _holds_table(sheet: calamine.CalamineSheet) -> bool:
    rows = [row for row in sheet.to_python(nrows=100) if len(row) - row.count("") > 1]
    return any(str(cell)[-1:].isdigit() for row in rows[1:] for cell in row)
