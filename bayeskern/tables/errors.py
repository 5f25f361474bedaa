"""The errors for a user's mistake, and the wording that messages share."""

from collections.abc import Collection
from itertools import islice
from typing import SupportsInt

from bayeskern.support.conventions import abridged


class TableError(ValueError):
    """A table, or an option for reading it, needs mending; the message says where and how.

    Examples
    --------
    >>> import bayeskern as bk
    >>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
    >>> try:
    ...     bk.io.prepare(table, "colour")
    ... except bk.io.TableError as error:
    ...     print("colour" in str(error))
    True
    """


def quoted(text: object) -> str:
    """A cell or a name, cut short and with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Collection[object], limit: int = 8) -> str:
    """The first few items, with text in quotes, and a count of the rest."""
    shown = [quoted(i) if isinstance(i, str) else str(i) for i in islice(items, limit)]
    return abridged(shown, limit, len(items))


def at_rows(rows: Collection[object]) -> str:
    """Such as "row 4" or "rows 4, 9"."""
    return f"row{'' if len(rows) == 1 else 's'} {listed(rows)}"


def counted(count: SupportsInt, noun: str) -> str:
    """Such as "1 row" or "2 rows"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"
