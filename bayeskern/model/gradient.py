"""Gradients of a fitted function by its inputs, as central differences.

They serve every kernel, users' functions too, and their variance is exactly that of the difference.
"""

from collections.abc import Callable

import numpy as np

from bayeskern.kernels import Kernel, Precomputed
from bayeskern.model.remainder import local_widths
from bayeskern.support.rows import by_blocks

_STEP = 1e-3  # of a column's width: six digits of the mean, and a variance above rounding
_PAIRS_PER_BLOCK = 128


def steps_for(kernel: Kernel | None, X: np.ndarray) -> np.ndarray:
    """Return a step along each column, given the training rows."""
    if isinstance(kernel, Precomputed):
        raise ValueError("A precomputed kernel has no inputs by which to take a gradient.")
    return _STEP * local_widths(None if kernel is None else kernel.stationary_part, X)


def difference_variances(
    covariance: Callable[[np.ndarray], np.ndarray], pairs: np.ndarray
) -> np.ndarray:
    """Return the variance of f(b) − f(a) for rows a, b, a, b, …, given f's covariance function."""
    parts = []
    for start in range(0, len(pairs), 2 * _PAIRS_PER_BLOCK):
        C = covariance(pairs[start : start + 2 * _PAIRS_PER_BLOCK])
        a = np.arange(0, C.shape[-1], 2)
        parts.append(C[:, a, a] + C[:, a + 1, a + 1] - 2 * C[:, a, a + 1])
    return np.maximum(np.concatenate(parts, axis=-1), 0.0)


def gradient(
    mean: Callable[[np.ndarray], np.ndarray],
    variances: Callable[[np.ndarray], np.ndarray] | None,
    X: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Return the gradient and, given `difference_variances`, its sd: each K × rows × columns.

    A step of zero marks a column along which there is no gradient, and gives NaN.
    """
    columns = np.flatnonzero(steps)

    def block(rows: np.ndarray) -> np.ndarray:
        pairs = np.tile(rows[:, None, None], (1, len(columns), 2, 1))
        pairs[:, np.arange(len(columns)), :, columns] += steps[columns, None, None] * [-1, 1]
        lengths = np.diff(pairs, axis=2).sum(axis=(2, 3))  # as rounded, beside a large offset
        pairs = pairs.reshape(-1, X.shape[1])
        values = mean(pairs)
        parts = [values[:, 1::2] - values[:, ::2]]
        parts += [] if variances is None else [np.sqrt(variances(pairs))]
        result = np.full((len(parts), len(values), *rows.shape), np.nan)
        result[..., columns] = np.reshape(parts, (*result.shape[:-1], -1)) / lengths
        return result

    return by_blocks(block, X, X.shape[1] ** 2, axis=2, least=1)
