"""Parquet files, which state their own names and types."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from bayeskern.tables.cells import Cells, check_size, trimmed
from bayeskern.tables.errors import TableError


def read_parquet(path: Path) -> list[tuple[str, Cells]]:
    """Each column's name and cells, from a file or a folder of parts."""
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
            columns.append((name.strip(), cells_of(column.combine_chunks())))
        elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            # Of pandas' unnamed row labels, only dates measure anything.
            columns.insert(0, ("index", cells_of(column.combine_chunks())))
    return columns


def cells_of(column: pa.Array) -> Cells:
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
        return Cells(trimmed(column.cast(pa.string())), stored)
    except pa.ArrowException:  # lists, records and raw bytes
        return Cells(trimmed([None if v is None else str(v) for v in column.to_pylist()]), stored)
