"""From the flags to the table that they name, and to X and y."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.cli.console import tell, with_flags
from bayeskern.datasets.examples import EXAMPLES
from bayeskern.inputs import wild_cells
from bayeskern.io import Encoded, Schema, Table, TableError, prepare, read_table
from bayeskern.tables.errors import at_rows, counted, listed, quoted


@dataclass(frozen=True)
class Dataset:
    """The complete rows of a table. ``rows`` holds their numbers in the file."""

    table: Table
    name: str
    schema: Schema
    X: pd.DataFrame
    y: Any
    rows: np.ndarray
    groups: np.ndarray | None
    notes: list[str]


def source_path(args: Namespace) -> Path:
    return args.file or EXAMPLES[args.example].path


def read(args: Namespace) -> Table:
    return read_table(
        source_path(args),
        args.sheet,
        header_row=args.header_row,
        decimal=args.decimal,
        dayfirst=args.dayfirst,
        delimiter="\t" if args.delimiter in ("tab", r"\t") else args.delimiter,
        encoding=args.encoding,
    )


def column_names(table: Table, given: list[str] | None) -> list[str]:
    """Take "a,b" for two names, unless a column is called that."""
    return [
        part
        for name in given or ()
        for part in ([name] if table.lookup(name) else name.split(","))
        if part.strip()
    ]


def training_data(args: Namespace) -> Dataset:
    """Read the table, and say what was chosen, skipped and left out."""
    table = read(args)
    targets, use = column_names(table, args.target), column_names(table, args.use)
    ignore = column_names(table, args.ignore) + ([args.group] if args.group else [])
    if args.example and not targets:
        example = EXAMPLES[args.example]
        targets, use = list(example.targets), use or list(example.features or ())
    if not targets:
        raise TableError(
            f"Say what to predict with --target. The columns are {listed(table.names, 20)}."
        )
    if args.group and table.find(args.group) in map(table.find, targets):
        raise TableError(f"{quoted(args.group)} cannot be both --group and --target.")
    data = prepare(
        table,
        targets,
        use=use or None,
        ignore=ignore,
        categorical=column_names(table, args.categorical),
        task=args.task,
    )
    if not args.no_calibrate:
        data = _without_wild_rows(table, data)
    schema, name = data.schema, source_path(args).name
    groups = None if not args.group else _groups(table, args.group, data.rows)
    features = [field.name for field in schema.features]
    tell(f"{name}: {counted(len(data.X), 'row')}; predicting from {listed(features, 12)}.")
    for note in data.notes:
        tell(note)
    y = pd.DataFrame(data.y, columns=schema.target_names).squeeze(axis="columns")
    X = pd.DataFrame(data.X, columns=schema.feature_names)
    return Dataset(table, name, schema, X, y, data.rows, groups, list(map(with_flags, data.notes)))


def _without_wild_rows(table: Table, data: Encoded) -> Encoded:
    """Leave out what the estimators would, so that no fold scores it, and name the rows."""
    assert data.y is not None
    wild = wild_cells(data.X)
    names = [field.name for field in data.schema.features for _ in field.encoded_names]
    notes, kept = list(data.notes), ~wild.any(axis=1)
    for column in np.flatnonzero(wild.any(axis=0)):
        rows = data.rows[wild[:, column]]
        cell = table.text(names[column])[np.searchsorted(table.rows, rows[0])]
        notes.append(
            f"Left out {at_rows(rows)}, where column {quoted(names[column])} lies far beyond its "
            f"other values and is taken for a mistake ({quoted(cell)} in row {rows[0]})."
        )
    if kept.all():
        return data
    parts = {name: getattr(data, name)[kept] for name in ("X", "y", "rows", "problems")}
    return _without_wild_rows(table, replace(data, notes=notes, **parts))


def _groups(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    labels = table.column(name, "category").values[np.searchsorted(table.rows, rows)]
    if (unknown := labels == "").any():
        raise TableError(
            f"{table.source}, column {quoted(name)} is empty in {at_rows(rows[unknown])}, and "
            "--group needs a value in every row."
        )
    return labels
