"""Working through many rows in bounded memory."""

from collections.abc import Callable

import numpy as np

_BLOCK_ENTRIES = 2**18


def by_blocks(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, width: int, axis: int = 0
) -> np.ndarray:
    """Apply a function to blocks of rows, and join its results along an axis.

    Each row costs ``width`` numbers of memory.
    """
    step = max(_BLOCK_ENTRIES // max(width, 1), 32)
    if len(rows) <= step:
        return function(rows)
    starts = range(0, len(rows), step)
    return np.concatenate([function(rows[start : start + step]) for start in starts], axis)
