"""Choosing rows, the same each time so that fits need no seed, and working in blocks of them."""

from collections.abc import Callable

import numpy as np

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
