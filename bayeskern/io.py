"""Files in and out: tables as people save them, their encoding for estimators, saved models."""

from bayeskern.model.data import MissingDataError
from bayeskern.saving.errors import ModelFileError
from bayeskern.saving.files import load, load_with_schema, save
from bayeskern.tables.errors import TableError
from bayeskern.tables.output import write_csv
from bayeskern.tables.reader import read_table
from bayeskern.tables.schema import Encoded, Field, Schema
from bayeskern.tables.table import Table
from bayeskern.tables.training import prepare

__all__ = [
    "Encoded",
    "Field",
    "MissingDataError",
    "ModelFileError",
    "Schema",
    "Table",
    "TableError",
    "load",
    "load_with_schema",
    "prepare",
    "read_table",
    "save",
    "write_csv",
]
