"""Columns that name the rows rather than measure them."""

import re

import numpy as np

from bayeskern.tables.table import Column, name_key

# "sample_id", "Sample ID" and "sampleId", but not "acid".
_ID_NAME = re.compile(r"(?i:(?:^|[\s_.-])(?:id|uuid|guid)$|^id[\s_.-])|[a-z]I[Dd]$|(?:编号|序号)$")
_SERIAL_NAME = re.compile(
    r"#|no\.?|nr\.?|number|index|idx|key|code|obs|rownames?|unnamed:\d+"
    r"|(?:row|sample|specimen|serial|record|run|test|case|patient|subject|part)"
    r"(?:id|no\.?|nr\.?|number|#)?"
)
_TIME_NAME = re.compile(
    r"^[tx]$|time|^age|day|week|month|year|hour|minute|second|cycle|step|[时年天]"
)


def is_identifier(column: Column, only_feature: bool) -> bool:
    """Whether the name or the values mark a column as row labels."""
    values = column.values[~column.missing & ~column.stray]
    if column.kind == "time" or (column.kind == "number" and (values != np.round(values)).any()):
        return False
    if _ID_NAME.search(column.name):
        return True
    distinct = len(set(values.tolist()))
    if column.kind == "category":
        return distinct == len(values) > 2 or (distinct > 10 and 2 * distinct > len(values))
    key = name_key(column.name)
    if only_feature or distinct < len(values) or _TIME_NAME.search(key):
        return False
    if _SERIAL_NAME.fullmatch(key):
        return True
    # A row counter, in any order.
    return distinct >= 10 and values.min() in (0, 1) and np.ptp(values) == distinct - 1
