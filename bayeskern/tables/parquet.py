"""Parquet files, which state their own names and types."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bayeskern.tables.cells import Cells, check_size, trimmed
from bayeskern.tables.errors import TableError


def read_parquet(path: Path) -> list[tuple[str, Cells]]:
    """Each column's name and cells."""
    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            check_size(str(path), parquet.metadata.num_rows, parquet.metadata.num_columns)
            table = parquet.read()
    except pa.ArrowException as error:
        raise TableError(
            f"{path} cannot be opened as Parquet ({error}). Export it again."
        ) from error
    return [
        (name.strip(), _cells(column.combine_chunks()))
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not name.startswith("__index_level_")  # pandas' unnamed row labels
    ]


def _cells(column: pa.Array) -> Cells:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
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
