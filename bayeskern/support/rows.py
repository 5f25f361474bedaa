"""Working with many rows: fixed samples, which need no seed, blocks of them, and their hashes."""

from collections.abc import Callable

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.runtime.progress import Progress

_BLOCK_ENTRIES = 2**18


def fixed_sample(size: int, most: int) -> np.ndarray:
    """Return at most so many of the positions below ``size``, in a random order."""
    return np.random.default_rng(0).permutation(size)[:most]


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """Return positions at even steps from first to last. They repeat if ``size`` is less."""
    return np.linspace(0, size - 1, count).astype(int)


def dealt(labels: np.ndarray, n_folds: int) -> np.ndarray:
    """Return each row's fold. Classes are dealt in turn, so one may be smaller than the folds."""
    return np.argsort(np.argsort(labels, kind="stable")) % n_folds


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


@compiled
def _hashes(words: np.ndarray) -> np.ndarray:
    result, sign = np.empty(len(words), np.uint64), np.uint64(1 << 63)
    for i in range(len(words)):
        state = np.uint64(0)
        for word in words[i]:
            state += word if word != sign else np.uint64(0)  # −0.0 is 0.0
            for factor in (np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)):
                state = (state ^ (state >> np.uint64(33))) * factor
            state = (state ^ (state >> np.uint64(33))) + np.uint64(1)
        result[i] = state
    return result


def row_hashes(X: np.ndarray) -> np.ndarray:
    """Return a number for each row, which two different rows share one time in 2⁶⁴."""
    return _hashes(np.ascontiguousarray(X, dtype=np.float64).view(np.uint64))
