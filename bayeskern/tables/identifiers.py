"""Columns that name the rows rather than measure them."""

import re

import numpy as np

from bayeskern.tables.errors import TableError
from bayeskern.tables.table import Column, Table, name_key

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
