"""The training rows' kernel matrix, computed in pieces so that it need not fit in memory."""

from functools import cached_property

import numpy as np

from bayeskern.kernels import (
    CallableKernel,
    Kernel,
    Linear,
    LinearSpline,
    Precomputed,
    is_positive_semidefinite,
)
from bayeskern.runtime.progress import counted
from bayeskern.support.subsets import fixed_sample

_BLOCK_ROWS = 512
_CHECKED_ROWS = 1_000
# Matrices from elsewhere are often computed in single precision.
_ENTRY_ERROR = 1e-6


def finite(values: np.ndarray) -> np.ndarray:
    """Return values computed from a kernel, or raise ``ValueError`` if any is not finite."""
    if not np.isfinite(values).all():
        raise ValueError("The kernel gave NaN or infinity on these rows; its scale may not suit X.")
    return values


def expansion(
    kernel: Kernel, X: np.ndarray, centres: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Return Σⱼ κ(x, centreⱼ) coefficientsⱼ for each row x, in bounded memory.

    For a precomputed kernel, the centres are positions among the columns of X.
    """
    if type(kernel) is Linear:
        first = kernel.matrix(X[:1], centres) @ coefficients
        return finite(first + (X - X[:1]) @ kernel.slopes(centres, coefficients.T).T)
    result = np.zeros((len(X), *coefficients.shape[1:]))
    for j in counted(range(0, len(centres), _BLOCK_ROWS), "Kernel sums"):
        part, weights = centres[j : j + _BLOCK_ROWS], coefficients[j : j + _BLOCK_ROWS]
        step = _BLOCK_ROWS**2 // len(part)
        for i in range(0, len(X), step):
            result[i : i + step] += cross(kernel, X[i : i + step], part) @ weights
    return finite(result)


def cross(kernel: Kernel, X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return κ(x, centre) for each row and each centre."""
    return X[:, centres] if isinstance(kernel, Precomputed) else kernel.matrix(X, centres)


class Gram:
    """The matrix of a Mercer kernel on training rows, or such a matrix given as X."""

    def __init__(self, kernel: Kernel, X: np.ndarray) -> None:
        self.kernel = kernel
        self.X = X
        self.is_precomputed = isinstance(kernel, Precomputed)
        self.centres = np.arange(len(X)) if self.is_precomputed else X

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """κ(x, x) for each row."""
        return np.diagonal(self.X) if self.is_precomputed else finite(self.kernel.diag(self.X))

    def block(self, rows: np.ndarray) -> np.ndarray:
        """Return the kernel matrix of some rows, as a new array."""
        if self.is_precomputed:
            return self.X.T[np.ix_(rows, rows)]
        return finite(self.kernel.matrix(self.X[rows], self.X[rows]))

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Return K @ coefficients, at a cost in proportion to the rows that are not zero."""
        used = np.flatnonzero(coefficients.reshape(len(self), -1).any(axis=1))
        return expansion(self.kernel, self.X, self.centres[used], coefficients[used])

    def sample(self, size: int) -> np.ndarray:
        """Return the positions of at most ``size`` rows, the same each time."""
        return fixed_sample(len(self), size)

    def require_mercer(self, method: str) -> None:
        """Raise ``ValueError`` if the kernel is not an inner product in any feature space."""
        if not self.kernel.is_mercer:
            cause = f"{self.kernel!r} is not one"
        elif is_proven(self.kernel) or is_positive_semidefinite(
            self.block(self.sample(_CHECKED_ROWS)), _ENTRY_ERROR
        ):
            return
        else:
            cause = "this kernel's matrix on X is not symmetric and positive semi-definite"
        raise ValueError(f"{method} needs a Mercer kernel, and {cause}. RVR and RVC take any.")


def is_proven(kernel: Kernel) -> bool:
    """Whether ``is_mercer`` holds whatever the rows are, and does not rest on a user's word."""
    return (
        type(kernel).__module__.startswith("bayeskern.")
        and not isinstance(kernel, CallableKernel | Precomputed | LinearSpline)
        and all(is_proven(getattr(kernel, name)) for name in kernel.operands)
    )
