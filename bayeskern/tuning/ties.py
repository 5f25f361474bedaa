"""A kernel on encoded columns, in which the columns of one category act as one input."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayeskern.kernels import Kernel, Projected
from bayeskern.kernels.leaf import Leaf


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


def parameter_ties(kernel: Kernel, ties: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return, for each width with an entry a column, numbers that are equal where entries are."""
    if ties is None:
        return {}
    result = {}
    for prefix, leaf in _leaves(kernel):
        own = np.unique(ties[_columns(leaf, len(ties))], return_inverse=True)[1]
        if np.shape(leaf.lengthscale) == own.shape:
            result[f"{prefix}lengthscale"] = own
    return result


def local_width_columns(kernel: Kernel, n_columns: int) -> dict[str, np.ndarray]:
    """Return, for each local part with a width for each column, the columns that it reads."""
    return {
        f"{prefix}lengthscale": _columns(leaf, n_columns)
        for prefix, leaf in _leaves(kernel)
        if leaf.is_stationary
        and "period" not in leaf.learnable
        and np.shape(leaf.lengthscale) == _columns(leaf, n_columns).shape
    }


def tied_guess(guess: Kernel, paths: list[str], ties: np.ndarray | None) -> Kernel:
    """Give a category's columns one first guess, by which it spreads as one number would."""
    changes = {}
    for path, own in parameter_ties(guess, ties).items():
        if path in paths:
            squares = np.bincount(own, guess.lookup(path) ** 2) * (own.max() + 1) / len(own)
            changes[path] = np.sqrt(squares)[own]
    return guess.replace(**changes)
