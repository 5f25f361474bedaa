"""The process of a kernel that is no covariance: that of its bases under independent weights."""

from typing import Any

import numpy as np

from bayeskern.kernels.adapters import Precomputed
from bayeskern.kernels.base import Kernel, Tensor
from bayeskern.kernels.geometry import is_positive_semidefinite
from bayeskern.support.rows import fixed_sample

_MOST_CENTRES = 300


class Squared(Kernel):
    """KKᵀ, where K holds a kernel's values at some centres, or is a precomputed X."""

    def __init__(self, source: Kernel, centres: np.ndarray) -> None:
        self.source = source
        self.centres = centres

    def _values(self, X: Tensor, xp: Any) -> Tensor:
        if isinstance(self.source, Precomputed):
            return X
        return (self.source.matrix if xp is np else self.source.symbolic)(X, self.centres)

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self._values(X, xp) @ self._values(Y, xp).T

    def matrix(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return self.formula(X, Y, np)  # tiles would repeat the values

    @property
    def is_symmetric(self) -> bool:
        return self.source.is_symmetric


def is_covariance(kernel: Kernel, X: np.ndarray) -> bool:
    """A user's function is tested, with room for single precision."""
    if kernel.is_symmetric or isinstance(kernel, Squared):
        return kernel.is_mercer
    rows = X[fixed_sample(len(X), _MOST_CENTRES)]
    K = kernel.matrix(rows, rows)
    return kernel.is_mercer and bool(np.isfinite(K).all()) and is_positive_semidefinite(K, tol=1e-6)


def process_form(kernel: Kernel, X: np.ndarray, Y: np.ndarray) -> tuple[Kernel | None, Kernel]:
    """Return None and the kernel, or else the kernel at its first guesses and its `Squared`."""
    if isinstance(kernel, Precomputed):
        return kernel, Squared(kernel, X[:0])
    rows = fixed_sample(len(X), _MOST_CENTRES)
    if is_covariance(kernel if kernel.is_symmetric else kernel.initialized(X[rows], Y[rows]), X):
        return None, kernel
    guess = kernel.initialized(X, Y)
    return guess, Squared(guess, X[rows])
