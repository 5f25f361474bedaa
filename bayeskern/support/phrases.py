"""Lists as messages write them."""

from collections.abc import Sequence


def in_series(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def abridged(items: Sequence[str], most: int, total: int | None = None, mark: str = ",") -> str:
    """Such as "a, b and 3 more" or, where items have commas of their own, "a; b; and 3 more"."""
    shown, rest = f"{mark} ".join(items[:most]), (len(items) if total is None else total) - most
    return f"{shown}{mark.strip(',')} and {rest:,} more" if rest > 0 else shown
