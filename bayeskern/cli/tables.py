"""From the flags to the table that they name, and to X, y and each row's conditions."""

from argparse import Namespace
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeskern.cli.console import flag_of, tell, with_flags
from bayeskern.datasets.examples import EXAMPLES
from bayeskern.estimators.attributes import fitted_likelihood
from bayeskern.estimators.conditions import RULES
from bayeskern.io import Encoded, Schema, Table, TableError, prepare, read_table
from bayeskern.support.inputs import in_days, wild_cells
from bayeskern.tables.errors import at_rows, counted, listed, quoted
from bayeskern.tables.training import repeating_identifier

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_WITHOUT = {
    "y_std": "the intervals hold no error bars",
    "exposure": "each count is for an exposure of 1",
    "trials": "each count is for one trial",
    "groups": "each row is taken for one of a new group",
}


@dataclass(frozen=True)
class Dataset:
    """The usable rows of a table. ``rows`` holds their numbers in the file."""

    table: Table
    name: str
    schema: Schema
    X: pd.DataFrame
    y: Any
    rows: np.ndarray
    groups: np.ndarray | None
    notes: list[str]
    facts: dict[str, np.ndarray] = field(default_factory=dict)  # further keywords of ``fit``

    def part(self, targets: list[str]) -> Self:
        """Return the rows that have all of these targets, and only those targets."""
        y = pd.DataFrame(self.y)[targets]
        kept = y.notna().all(axis="columns").to_numpy()
        groups = None if self.groups is None else self.groups[kept]
        facts = {keyword: values[kept] for keyword, values in self.facts.items()}
        y = y[kept].squeeze(axis="columns")
        return replace(self, X=self.X[kept], y=y, rows=self.rows[kept], groups=groups, facts=facts)


def source_path(args: Namespace) -> Path:
    return args.file or EXAMPLES[args.example].path


def read(args: Namespace) -> Table:
    given = {key: getattr(args, key) for key in ("header_row", "decimal", "dayfirst", "encoding")}
    delimiter = "\t" if args.delimiter in ("tab", r"\t") else args.delimiter
    return read_table(source_path(args), args.sheet, delimiter=delimiter, **given)


def column_names(table: Table, given: list[str] | None) -> list[str]:
    """Take "a,b" for two names, unless a column is called that."""
    names = ([name] if table.lookup(name) else name.split(",") for name in given or ())
    return [part for parts in names for part in parts if part.strip()]


def training_data(args: Namespace) -> Dataset:
    """Read the table, and say what was chosen, skipped and left out."""
    table = read(args)
    targets, use = column_names(table, args.target), column_names(table, args.use)
    roles = named_columns(args) | ({"group": args.group} if args.group else {})
    ignore = column_names(table, args.ignore) + list(roles.values())
    if args.example and not targets:
        example = EXAMPLES[args.example]
        targets, use = list(example.targets), use or list(example.features or ())
    if not targets:
        raise TableError(
            f"Say what to predict with --target. The columns are {listed(table.names, 20)}."
        )
    for keyword, column in roles.items():
        if table.find(column) in map(table.find, targets):
            raise TableError(f"{quoted(column)} cannot be both {flag_of(keyword)} and --target.")
    task = args.task
    if args.likelihood == "ordinal" or args.order:
        task = task or "classification"
    elif named_columns(args):
        task = task or "regression"
    categorical = column_names(table, args.categorical)
    columns: dict[str, Any] = {"use": use or None, "ignore": ignore, "categorical": categorical}
    data = prepare(table, targets, **columns, task=task, as_frame=True)
    if not args.no_calibrate:
        data = _without_wild_rows(table, data)
    schema, name = data.schema, source_path(args).name
    features, group = schema.feature_names, args.group
    if not (group or args.no_group):
        unused = [column for column in table.names if column not in features + schema.target_names]
        unused = [column for column in unused if column not in map(table.find, roles.values())]
        if group := repeating_identifier(table, unused, args.folds or 5):
            data.notes.append(
                f"Column {quoted(group)} is an identifier that repeats, so the rows of each are "
                "held out together, and the scores are those for a new one. --no-group stops this."
            )
    groups = _groups(table, group, data.rows, bool(args.group)) if group else None
    if schema.task != "regression" and (given := list(named_columns(args))):
        raise TableError(f"{flag_of(given[0])} is for regression.")
    columns = {keyword: table.find(column) for keyword, column in named_columns(args).items()}
    facts = {key: read_condition(table, key, column, data.rows) for key, column in columns.items()}
    columns |= {"groups": table.find(group)} if group else {}
    kept = tuple(entry for entry in columns.items() if entry[0] != "censored")
    schema = replace(schema, conditions=kept)
    tell(f"{name}: {counted(len(data.X), 'row')}; predicting from {listed(features, 12)}.")
    for note in data.notes:
        tell(note)
    y = pd.DataFrame(data.y, columns=schema.target_names).squeeze(axis="columns")
    X = data.X.reset_index(drop=True)
    messages = list(map(with_flags, data.notes))
    return Dataset(table, name, schema, X, y, data.rows, groups, messages, facts)


def _without_wild_rows(table: Table, data: Encoded) -> Encoded:
    """Leave out what the estimators would, so that no fold scores it, and name the rows."""
    assert data.y is not None
    numbers = pd.DataFrame(in_days(data.X.select_dtypes(exclude="category"))[0])
    names, middles = list(numbers), numbers.quantile(0.5, interpolation="lower")
    wild = wild_cells(numbers.fillna(middles).fillna(0.0).to_numpy(dtype=float))
    notes, kept = list(data.notes), ~wild.any(axis=1)
    for column in np.flatnonzero(wild.any(axis=0)):
        rows = data.rows[wild[:, column]]
        cell = table.text(names[column])[table.places(rows[0])]
        notes.append(
            f"Left out {at_rows(rows)}, where column {quoted(names[column])} lies far beyond its "
            f"other values and is taken for a mistake ({quoted(cell)} in row {rows[0]})."
        )
    if kept.all():
        return data
    parts = {name: getattr(data, name)[kept] for name in ("X", "y", "rows", "problems")}
    return _without_wild_rows(table, replace(data, notes=notes, **parts))


def _groups(table: Table, name: str, rows: np.ndarray, is_asked: bool) -> np.ndarray:
    column, at = table.column(name, "category"), table.places(rows)
    labels = column.values[at]
    if not is_asked:  # a row with no identifier stands alone
        return np.where(column.missing[at], [f" row {row}" for row in rows], labels)
    if (unknown := labels == "").any():
        raise TableError(
            f"{table.source}, column {quoted(name)} is empty in {at_rows(rows[unknown])}, and "
            "--group needs a value in every row."
        )
    return labels


def named_columns(args: Namespace) -> dict[str, str]:
    """Return the column that the flags name for each keyword of ``fit``."""
    return {keyword: getattr(args, keyword) for keyword in RULES if getattr(args, keyword)}


def read_condition(table: Table, keyword: str, name: str, rows: np.ndarray) -> np.ndarray:
    """Return a column's values at the rows of these numbers."""
    at, (is_valid, rule) = table.places(rows), RULES[keyword]
    values, text = table.column(name, "number").values[at], table.text(name)[at]
    if keyword == "censored":
        read = [_WORDS.get(cell.lower(), value) for cell, value in zip(text, values, strict=True)]
        values = np.array(read)
    if (is_wrong := ~(np.isfinite(values) & is_valid(values))).any():
        raise TableError(
            f"{table.source}, column {quoted(name)}: {flag_of(keyword)} must be {rule}, and is not "
            f"in {at_rows(rows[is_wrong])}."
        )
    return values


def for_predictions(schema: Schema, table: Table, rows: np.ndarray) -> dict[str, Any]:
    """Return the keywords of ``predict`` that a table has the columns for."""
    given = {}
    for keyword, name in schema.conditions:
        if not table.lookup(name):
            tell(f"There is no column {quoted(name)}, so {_WITHOUT[keyword]}.")
        elif keyword == "groups":
            given[keyword] = table.column(name, "category").values[table.places(rows)]
        else:
            given[keyword] = read_condition(table, keyword, name, rows)
    return given


def likelihoods_of(
    model: Any, targets: list[str], rows: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """Return each target's likelihood as fields and in words. ``rows`` are the file's numbers."""
    fields, sentences = {}, []
    for place, target in enumerate(targets):
        fit = model.fits_[min(place, len(model.fits_) - 1)]
        name, outliers = fitted_likelihood(fit).name, rows[fit.outliers]
        varies = fit.model.data.noise_shape is not None
        fields[target] = {"name": name, "noise_varies": varies, "outliers": outliers.tolist()}
        text = f"The likelihood of {quoted(target)} is {name}"
        text += ", with noise that varies with the inputs." if varies else "."
        if len(outliers):
            text += f" It treats {counted(len(outliers), 'row')} as outlying: {at_rows(outliers)}."
        if fit.model.is_nonnegative:
            text += " No value was negative, so no prediction is."
        if fit.model.data.n_groups:
            fields[target]["group_std"] = sd = fit.posterior.group_std[0]
            text += f" Each group has an intercept of its own, and their sd is {sd:.3g}."
        if columns := sorted({slope.column for slope in fit.model.data.slopes}):
            text += (
                f" Groups also differ in the effect of {listed(fit.model.feature_names[columns])}."
            )
        sentences.append(text)
    return fields, sentences
