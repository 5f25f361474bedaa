"""Working through many rows in bounded memory."""

from collections.abc import Callable

import numpy as np

from bayeskern.runtime.progress import Progress

_BLOCK_ENTRIES = 2**18


def by_blocks(
    function: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    width: int,
    axis: int = 0,
    least: int = 32,
) -> np.ndarray:
    """Apply a function to blocks of rows, and join its results along an axis.

    Each row costs ``width`` numbers of memory, and a block has at ``least`` so many.
    """
    step = max(_BLOCK_ENTRIES // max(width, 1), least)
    if len(rows) <= step:
        return function(rows)
    parts = []
    with Progress("Rows", len(rows)) as progress:
        for start in range(0, len(rows), step):
            parts.append(function(rows[start : start + step]))
            progress.advance(step)
    return np.concatenate(parts, axis)
