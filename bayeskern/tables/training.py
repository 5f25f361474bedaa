"""Choosing the features, the targets and the task of a table to learn from."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from bayeskern.tables.errors import TableError, at_rows, counted, listed, quoted
from bayeskern.tables.kinds import sentinels
from bayeskern.tables.layout import UNNAMED
from bayeskern.tables.schema import (
    Encoded,
    Field,
    Schema,
    Task,
    design_matrix,
    frame_of,
    target_array,
)
from bayeskern.tables.table import Column, Table, name_key

Names = str | Iterable[str]
MAX_CATEGORIES = 1000
_LEAST_VALUES, _FEW_LABELS = 20, 50
_IDENTIFIER = "identifiers or free text"
# "sample_id", "Sample ID" and "sampleId", but not "acid".
_ID_NAME = re.compile(r"(?i:(?:^|[\s_.-])(?:id|uuid|guid)$|^id[\s_.-])|[a-z]I[Dd]$|(?:编号|序号)$")
_SERIAL_NAME = re.compile(
    r"#|no\.?|nr\.?|number|index|idx|key|code|obs|rownames?|unnamed:\d+"
    r"|(?:row|sample|specimen|serial|record|run|test|case|patient|subject|part)"
    r"(?:id|no\.?|nr\.?|number|#)?"
)
_OWNER_NAME = re.compile(
    r"(?:patient|subject|participant|person|respondent|customer|client|user|student|employee"
    r"|animal|donor|specimen|sample)(?:id|no\.?|nr\.?|num|number|#|code|name)?"
    r"|(?:first|last|full|sur)?name|mrn"
)
_LEAST_OWNERS, _LEAST_NUMBERED, _LARGEST_SHARE = 10, 20, 0.25
_LEAST_TIES = 10  # that are expected, and so absent by chance one time in 20,000
_TIME_NAME = re.compile(
    r"^[tx]$|time|^age|day|week|month|year|hour|minute|second|cycle|step|[时年天]"
)


def prepare(
    table: Table,
    targets: Names,
    *,
    use: Names | None = None,
    ignore: Names = (),
    categorical: Names = (),
    task: Task | None = None,
    as_frame: bool = False,
) -> Encoded:
    """Turn a table into X and y to fit, with the schema that encodes later tables alike.

    Parameters
    ----------
    table : Table
        From `read_table`.
    targets : str or list of str
        The columns to predict. All names match in any letter case and spacing.
    use : str or list of str, optional
        The features. By default, all other columns but identifiers and mostly empty ones.
    ignore : str or list of str, default=()
        Columns to leave out.
    categorical : str or list of str, default=()
        Columns to take as categories whatever they hold; "NA" is a label there.
    task : {"regression", "classification"}, optional
        By default, text and a few whole-number codes are classes.
    as_frame : bool, default=False
        Whether X is a DataFrame with categories and gaps, as the Bayesian estimators take it.
        Otherwise it is an array of the complete rows, which any estimator takes.

    Returns
    -------
    Encoded
        The rows that can be used. Its ``notes`` count the others and state each choice made.

    Raises
    ------
    TableError
        For an unknown column, a stray cell in a column in use, or nothing to learn from.

    Examples
    --------
    >>> import bayeskern as bk
    >>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
    >>> data = bk.io.prepare(table, "compressive_strength", use=["cement", "age"])
    >>> data.X.shape, data.schema.task
    ((1030, 2), 'regression')
    """
    target_names, ignored, forced = (_found(table, n) for n in (targets, ignore, categorical))
    chosen = None if use is None else _found(table, use)
    if not target_names:
        raise TableError(f"Name a target among the columns {listed(table.names, 20)}.")
    if task not in (None, *get_args(Task)):
        raise TableError(f"`task` must be 'regression' or 'classification', not {quoted(task)}.")
    if both := [name for name in target_names if name in ignored or name in (chosen or ())]:
        raise TableError(
            f"{table.source}: {listed(both)} is a target. Take it out of `use` and `ignore`."
        )

    outputs, task_note = _targets(table, target_names, forced, task)
    excluded = {*target_names, *(twin for name in ignored for twin in table.twins(name))}
    names = [name for name in (table.names if chosen is None else chosen) if name not in excluded]
    inputs, left_out = [], defaultdict(list)
    for name in names:
        column = _forced_category(table, name) if name in forced else table.column(name)
        asked_for = chosen is not None or name in forced
        if not asked_for and (reason := _reason_to_leave_out(column, len(names) == 1, as_frame)):
            left_out[reason].append(name)
        else:
            inputs.append(table.checked(column))
    notes = table.notes + [
        f"Left out {listed(found)} ({reason}). To keep a column, list the features in `use`."
        for reason, found in left_out.items()
    ]
    if not inputs:
        raise TableError(
            " ".join([f"{table.source} has no column to predict from.", *notes[len(table.notes) :]])
        )

    notes += [note for column in inputs + outputs for note in column.notes]
    if as_frame:
        complete = _complete_rows(table, outputs, notes, np.all)
        notes += _gap_notes(inputs, outputs, complete)
    else:
        complete = _complete_rows(table, inputs + outputs, notes, np.any)
    features = tuple(_field(table, column, complete, as_frame) for column in inputs)
    fields = tuple(_field(table, column, complete, False) for column in outputs)
    schema = Schema(features, fields, tuple(left_out.get(_IDENTIFIER, ())), as_frame)
    if len(fields[0].categories) == 1:
        raise TableError(
            f"{table.source}, column {quoted(fields[0].name)} has only the class "
            f"{quoted(fields[0].categories[0])}. Add rows of another class."
        )
    notes += [*_kind_notes(features), *_lone_label_notes(table, inputs + outputs), task_note]
    X = frame_of(features, inputs) if as_frame else design_matrix(table, features, inputs)
    X = X[complete].reset_index(drop=True) if as_frame else X[complete]
    y = target_array(fields, outputs)[complete]
    return Encoded(schema, X, y, table.rows[complete], np.full(len(X), "", object), notes)


def _found(table: Table, names: Names) -> list[str]:
    return list(dict.fromkeys(map(table.find, [names] if isinstance(names, str) else names)))


def _forced_category(table: Table, name: str) -> Column:
    column = table.column(name, "category")
    return replace(column, missing=column.values == "")


def _targets(
    table: Table, names: list[str], forced: list[str], task: Task | None
) -> tuple[list[Column], str]:
    def as_classes(name: str) -> Column:
        return _forced_category(table, name) if name in forced else table.column(name, "category")

    if task == "regression":
        columns = [table.column(name, "number") for name in names]
    else:
        columns = [as_classes(n) if task or n in forced else table.column(n) for n in names]
    # A lone code among the inputs is left to the check for wild cells, which targets do not get.
    columns = [
        table.without(c, sentinels(c.values, 1)) if c.kind == "number" else c for c in columns
    ]
    for column in columns:
        where = f"{table.source}, column {quoted(table.checked(column).name)}"
        if column.kind == "time":
            raise TableError(f"{where} holds dates. Predict a duration, as a number, instead.")
        if column.kind == "category" and len(columns) > 1:
            raise TableError(f"{where} holds classes, which are predicted one target at a time.")
        if column.kind == "category" and is_free_text(column):
            raise TableError(
                f"{where} has a different label in most rows, so there are no classes to learn. "
                "Choose another target, or give numbers and predict them by regression."
            )

    first, reason = columns[0], "as asked"
    if task is None:
        reason = "since it holds labels" if first.kind == "category" else "since it holds numbers"
        if len(columns) > 1:
            reason = "since they hold numbers"
        elif first.kind == "number" and _are_class_codes(first.values[~first.missing]):
            columns = [replace(as_classes(first.name), missing=first.missing, notes=first.notes)]
            reason = "since it holds a few whole numbers; `task` overrides this"
    chosen = "Classification" if columns[0].kind == "category" else "Regression"
    return columns, f"{chosen} of {listed(names)}, {reason}."


def _are_class_codes(values: np.ndarray) -> bool:
    codes = np.unique(values)
    if not 2 <= len(codes) <= min(10, len(values) / 2) or (codes != np.round(codes)).any():
        return False
    in_sequence = codes[0] in (-1, 0, 1) and np.ptp(codes) == len(codes) - 1
    return len(codes) == 2 or bool(in_sequence and len(values) >= 5 * len(codes))


def _reason_to_leave_out(column: Column, only_feature: bool, takes_gaps: bool) -> str | None:
    if column.missing.all():
        return "no values"
    if column.name.startswith(UNNAMED.format("")):
        return "no name in the header"
    n_values = np.sum(~column.missing)
    if 2 * n_values < len(column.missing) and not (takes_gaps and n_values >= _LEAST_VALUES):
        return "missing in most rows"
    return _IDENTIFIER if is_identifier(column, only_feature) else None


def _complete_rows(
    table: Table, columns: list[Column], notes: list[str], lacking: Callable[..., Any]
) -> np.ndarray:
    """Which rows do not lack any, or all, of these values; the others are reported in `notes`."""
    complete = ~lacking([column.missing for column in columns], axis=0)
    worst = _most_gaps(columns, slice(None))
    if complete.sum() < 2:
        raise TableError(
            f"{table.source} has {counted(complete.sum(), 'complete row')}, too few to learn from. "
            + (f"Fill in values or `ignore` columns: {worst}." if worst else "Add rows.")
        )
    if not complete.all():
        notes.append(
            f"Left out {counted(np.sum(~complete), 'row')} of {len(table):,} with missing values: "
            f"{at_rows(table.rows[~complete])} ({worst})."
        )
    return complete


def _most_gaps(columns: list[Column], rows: Any) -> str:
    gaps = Counter({column.name: int(column.missing[rows].sum()) for column in columns})
    return ", ".join(f"{quoted(name)} lacks {n:,}" for name, n in gaps.most_common(5) if n)


def _gap_notes(inputs: list[Column], outputs: list[Column], rows: np.ndarray) -> list[str]:
    notes, outcomes = [], ("which are estimated", "which lose only their own rows")
    for columns, role, outcome in zip(
        (inputs, outputs), ("inputs", "targets"), outcomes, strict=True
    ):
        if count := np.any([column.missing[rows] for column in columns], axis=0).sum():
            notes.append(
                f"Kept {counted(count, 'row')} of {rows.sum():,} with missing {role}, {outcome} "
                f"({_most_gaps(columns, rows)})."
            )
    return notes


def _field(table: Table, column: Column, rows: np.ndarray, is_open: bool) -> Field:
    """``is_open`` lets later tables have other labels."""
    if column.kind != "category":
        return Field(column.name, column.kind, habits=column.habits)
    counts = Counter(column.values[rows & ~column.missing])
    labels = sorted(counts)
    if is_open:  # a saved model need not list every lone label, which may be somebody's name
        kept = [label for label in labels if counts[label] > 1 or len(labels) <= _FEW_LABELS]
        return Field(column.name, "category", tuple(kept or [""]))
    if len(labels) > MAX_CATEGORIES:
        raise TableError(
            f"{table.source}, column {quoted(column.name)} has {len(labels):,} categories, above "
            f"the limit of {MAX_CATEGORIES:,}. Merge some, or name the column in `ignore`."
        )
    return Field(column.name, "category", tuple(labels))


def _lone_label_notes(table: Table, columns: list[Column]) -> list[str]:
    """A label in one row, where the usual label has several, is often a slip of the hand."""
    notes = []
    for column in (column for column in columns if column.kind == "category"):
        counts = Counter(column.values[~column.missing])
        lone = [label for label, count in counts.items() if count == 1]
        if lone and np.median(list(counts.values())) >= 3:
            notes.append(
                f"Column {quoted(column.name)} has {listed(lone)} only once, in "
                f"{at_rows(table.rows[np.isin(column.values, lone)])}. Check the spelling."
            )
    return notes


def _kind_notes(features: tuple[Field, ...]) -> list[str]:
    notes = []
    for kind, noun in (("category", "categories"), ("time", "times")):
        if names := [field.name for field in features if field.kind == kind]:
            notes.append(f"Took {listed(names)} as {noun}.")
    for field in features:
        spellings = Counter(label.casefold() for label in field.categories)
        if twins := [label for label in field.categories if spellings[label.casefold()] > 1]:
            notes.append(
                f"Column {quoted(field.name)} has separate categories that differ only in letter "
                f"case: {listed(twins)}."
            )
    return notes


def is_free_text(column: Column) -> bool:
    """Whether a column of labels has a different one in most rows."""
    labels = column.values[~column.missing]
    return len(set(labels)) > max(10, len(labels) / 2)


def is_identifier(column: Column, only_feature: bool) -> bool:
    """Whether the name or the values mark a column as row labels."""
    values = column.values[~column.missing & ~column.stray]
    if column.kind == "time" or (column.kind == "number" and (values != np.round(values)).any()):
        return False
    if _ID_NAME.search(column.name):
        return True
    distinct = len(set(values.tolist()))
    if _OWNER_NAME.fullmatch(name_key(column.name)) and distinct > _LEAST_OWNERS:
        return True
    if column.kind == "category":
        return distinct == len(values) > 2 or is_free_text(column)
    key = name_key(column.name)
    if only_feature or not distinct or _TIME_NAME.search(key):
        return False
    is_count = distinct >= 10 and values.min() in (0, 1) and np.ptp(values) == distinct - 1
    if distinct < len(values):  # subjects who are numbered, each with a run of rows
        is_in_runs = np.count_nonzero(np.diff(values)) < distinct
        return bool(is_count and distinct >= _LEAST_NUMBERED and is_in_runs)
    if _SERIAL_NAME.fullmatch(key) or is_count:
        return True
    # So many measurements in so short a range would have ties, unless they were a design's grid.
    steps = np.diff(np.sort(values))
    return bool(distinct**2 > _LEAST_TIES * 2 * np.ptp(values) and len(set(steps)) > 1)


def repeating_identifier(table: Table, names: list[str], least: int) -> str | None:
    """Of these columns, the identifier that ties most rows together in ``least`` groups or more."""
    found = {}
    for name in names:
        try:
            column = table.column(name)
        except TableError:  # it is not in use, so its faults stop nothing
            continue
        labels = table.column(name, "category")
        counts = np.unique(labels.values[~labels.missing].astype(str), return_counts=True)[1]
        repeats = len(counts) >= least and 1 < counts.max() <= _LARGEST_SHARE * len(table)
        if repeats and is_identifier(column, False):
            found[name] = counts.sum() - len(counts)
    return max(found, key=found.__getitem__, default=None)
