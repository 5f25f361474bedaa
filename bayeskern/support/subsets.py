"""Choosing some rows, the same ones each time, so that type-II fits need no seed."""

import numpy as np


def fixed_sample(size: int, most: int) -> np.ndarray:
    """Return at most so many of the positions below ``size``, in a random order."""
    return np.random.default_rng(0).permutation(size)[:most]


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """Return positions at even steps from first to last. They repeat if ``size`` is less."""
    return np.linspace(0, size - 1, count).astype(int)


def dealt(labels: np.ndarray, n_folds: int) -> np.ndarray:
    """Return each row's fold. Classes are dealt in turn, so one may be smaller than the folds."""
    return np.argsort(np.argsort(labels, kind="stable")) % n_folds
