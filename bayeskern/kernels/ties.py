"""A kernel on encoded columns, in which the columns of one category act as one input."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.leaf import Leaf
from bayeskern.kernels.maps.projected import Projected


def _leaves(kernel: Kernel, prefix: str = "") -> Iterator[tuple[str, Leaf]]:
    """Yield the parts that read X's own columns, each with the start of its parameters' paths."""
    if isinstance(kernel, Leaf):
        yield prefix, kernel
    elif not isinstance(kernel, Projected):
        for name in kernel.operands:
            yield from _leaves(getattr(kernel, name), f"{prefix}{name}__")


def _columns(leaf: Leaf, count: int) -> np.ndarray:
    return np.arange(count) if leaf.columns is None else np.atleast_1d(leaf.columns)


def on_encoded(kernel: Kernel, sources: np.ndarray, ties: np.ndarray) -> Kernel:
    """Return a kernel on the user's columns as one on the encoded columns that they become.

    One that is already so, such as a fitted ``kernel_``, stays as it is.
    """
    n_inputs = sources.max() + 1
    changes: dict[str, Any] = {}
    for prefix, leaf in _leaves(kernel):
        chosen = _columns(leaf, n_inputs)
        if chosen.dtype.kind not in "iu" or np.any((chosen >= n_inputs) | (chosen < -n_inputs)):
            continue
        chosen = chosen % n_inputs
        further = n_inputs + np.flatnonzero(np.isin(sources[n_inputs:], chosen))
        if leaf.columns is not None and "period" in leaf.learnable:
            further = further[ties[further] == sources[further]]  # a gap has no period
        if leaf.columns is not None and len(further):
            changes[f"{prefix}columns"] = [*chosen.tolist(), *further.tolist()]
        places = np.argmax(sources[further, None] == chosen, axis=1)
        for name in leaf.learnable:
            value = getattr(leaf, name)
            if len(further) and np.shape(value) == chosen.shape:
                changes[prefix + name] = np.append(value, np.asarray(value)[places])
    return kernel.replace(**changes)


def width_inputs(kernel: Kernel, ties: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return, for each width with an entry a column, the number of the input that each reads.

    ``ties`` are those numbers for the columns of X. Any further column is an input of its own.
    """
    known, result = np.zeros(0, int) if ties is None else ties, {}
    for prefix, leaf in _leaves(kernel):
        columns = _columns(leaf, np.size(leaf.lengthscale))
        if np.shape(leaf.lengthscale) == columns.shape and len(columns) > 1:
            further = len(known) + np.arange(np.abs(columns).max() + 1)
            result[f"{prefix}lengthscale"] = np.append(known, further)[columns]
    return result


def tied_guess(guess: Kernel, paths: list[str], ties: np.ndarray | None) -> Kernel:
    """Give a category's columns one first guess, by which it spreads as one number would."""
    changes = {}
    for path, inputs in width_inputs(guess, ties).items():
        if path in paths:
            distinct, places = np.unique(inputs, return_inverse=True)
            squares = np.bincount(places, guess.lookup(path) ** 2) * len(distinct) / len(places)
            changes[path] = np.sqrt(squares)[places]
    return guess.replace(**changes)
