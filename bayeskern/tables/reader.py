"""From a file to a `Table`: workbooks and Parquet here, and text through `delimited.py`."""

import datetime as dt
import os
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import python_calamine as calamine

from bayeskern.runtime.progress import reported
from bayeskern.tables.cells import ColumnCells, Grid, check_size, trimmed
from bayeskern.tables.delimited import read_delimited
from bayeskern.tables.errors import TableError, listed, quoted
from bayeskern.tables.layout import Layout, find_layout
from bayeskern.tables.numbers import NumberStyle, find_style
from bayeskern.tables.table import Table

MAX_BYTES = 1_000_000_000
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
BINARY_SUFFIXES = _WORKBOOKS | _PARQUET


@reported
def read_table(
    path: str | os.PathLike[str],
    sheet: str | int | None = None,
    *,
    header_row: int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> Table:
    r"""Read a table of measurements from CSV, TSV, a workbook or Parquet.

    Titles, units, totals and footnotes are skipped and listed in the result's ``notes``. The
    options are needed only when a message asks for one.

    Parameters
    ----------
    path : str or path
        Its extension tells workbooks and Parquet from text. A folder holds Parquet parts.
    sheet : str or int, optional
        A sheet's name, or its position counted from 1. By default, the only one with a table.
    header_row : int, optional
        The row of column names, counted from 1.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are typed as text.
    dayfirst : bool, optional
        Whether 01/02/2024 is in February.
    delimiter : str, optional
        What separates the cells of a text file.
    encoding : str, optional
        The encoding of a text file.

    Returns
    -------
    Table
        Its ``frame`` is a DataFrame; `prepare` turns it into arrays for an estimator.

    Raises
    ------
    TableError
        If the file cannot be read, or could be read in two ways.

    Examples
    --------
    >>> import bayeskern as bk
    >>> from pathlib import Path
    >>> size = Path("tests.csv").write_text("Mix;Water\ndry;0,4\nwet;0,65\n")
    >>> bk.read_table("tests.csv").frame["Water"].tolist()
    [0.4, 0.65]
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if decimal not in (None, ".", ","):
        raise TableError(f"`decimal` must be '.' or ',', not {quoted(decimal)}.")
    if sheet is not None and suffix not in _WORKBOOKS:
        raise TableError(f"{path} is not a workbook, so it has no sheets. Leave out `sheet`.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TableError(f"{path} is above the limit of 1 GB. Save a smaller part of it.")
        if suffix in _PARQUET or (path.is_dir() and any(path.rglob("*.parquet"))):
            return _table(str(path), *_parquet_layout(path, decimal), dayfirst)
        if suffix in _WORKBOOKS:
            grid = read_workbook(path, sheet)
        else:
            grid = read_delimited(path, encoding, delimiter)
    except OSError as error:
        raise TableError(
            f"{path} cannot be read: {error.strerror or error}. Check the path and the file."
        ) from error

    typed = grid.text if grid.delimiter else grid.text.filter(np.isnan(grid.stored).ravel())
    style = find_style(typed, grid.delimiter, decimal)
    layout = find_layout(grid, style, header_row)
    layout.notes[:0] = grid.notes
    return _table(grid.source, layout, style, dayfirst)


def _parquet_layout(path: Path, decimal: str | None) -> tuple[Layout, NumberStyle]:
    """The columns of a file or a folder of parts, which states its own names and types."""
    try:
        dataset = ds.dataset(path.resolve(strict=True), format="parquet", partitioning="hive")
        check_size(str(path), dataset.count_rows(), len(dataset.schema))
        table = dataset.to_table()
    except pa.ArrowException as error:
        raise TableError(
            f"{path} cannot be opened as Parquet ({error}). Export it again."
        ) from error
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not name.startswith("__index_level_"):
            columns.append((name.strip(), _cells_of(column.combine_chunks())))
        elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            # Of pandas' unnamed row labels, only dates measure anything.
            columns.insert(0, ("index", _cells_of(column.combine_chunks())))
    if not columns or not len(columns[0][1].text):
        raise TableError(f"{path} is empty. Check that the data were saved.")
    typed = pa.concat_arrays([cells.text.filter(np.isnan(cells.stored)) for _, cells in columns])
    rows = np.arange(1, len(columns[0][1].text) + 1)
    return Layout(columns, rows, []), find_style(typed, None, decimal)


def _table(source: str, layout: Layout, style: NumberStyle, dayfirst: bool | None) -> Table:
    notes = layout.notes
    if style.with_point == "," and not style.forced:
        notes = [*notes, "Read ',' as the decimal mark."]
    return Table.of(source, layout.rows, notes, layout.columns, style, dayfirst)


def table_of(frame: pd.DataFrame) -> Table:
    """Read a DataFrame as a file of the same cells would be. Its rows count from 0."""
    columns = []
    for name, column in frame.items():
        if column.dtype == object:  # which may mix types
            column = column.map(str, na_action="ignore").astype("str")
        cells = pa.Table.from_pandas(column.to_frame("cells"), preserve_index=False)[0]
        columns.append((str(name), _cells_of(cells.combine_chunks())))
    return Table.of("X", np.arange(len(frame)), [], columns, NumberStyle(), None)


def _cells_of(column: pa.Array) -> ColumnCells:
    """The cells of a column that has a type."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if getattr(column.type, "extension_name", "") == "pandas.period":
        column = pa.array(column.to_pandas().dt.to_timestamp())
    stored = np.full(len(column), np.nan)
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    if pa.types.is_duration(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"))
    if any(is_kind(column.type) for is_kind in kinds):
        stored = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    try:
        return ColumnCells(trimmed(column.cast(pa.string())), stored)
    except pa.ArrowException:  # lists, records and raw bytes
        texts = [None if v is None else str(v) for v in column.to_pylist()]
        return ColumnCells(trimmed(texts), stored)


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
