"""Kernels from elsewhere: formulas, callables, precomputed matrices, scikit-learn's and PyMC's."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.kernels.base import Kernel, Tensor, as_rows
from bayeskern.kernels.formulas import parse_formula
from bayeskern.kernels.radial import RBF


class CallableKernel(Kernel):
    """A function ``k(X, Y)`` that returns a matrix. Nothing in it is learnt."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @property
    def is_symmetric(self) -> bool:
        return False

    @property
    def is_stationary(self) -> bool:
        if _is_from_pymc(self.function):
            from pymc.gp.cov import Stationary

            return isinstance(self.function, Stationary)
        answer = getattr(self.function, "is_stationary", None)
        return bool(answer()) if callable(answer) else False

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        if xp is not np:
            if not _is_from_pymc(self.function):
                raise TypeError("A Python function cannot be part of a PyTensor graph.")
            return self.function(X, Y)
        if not _is_from_pymc(self.function):
            values = self.function(X, Y)
        else:
            # PyMC expands the square in its distances, which loses the digits of offset inputs.
            origin = Y[:1] if self.is_stationary else 0.0
            values = _compiled(self.function, X.shape[1])(X - origin, Y - origin)
        values = np.array(values, dtype=np.float64)
        if values.shape != (len(X), len(Y)):
            raise ValueError(
                f"The kernel function must return a {len(X)} × {len(Y)} matrix for {len(X)} and "
                f"{len(Y)} rows; it returned shape {values.shape}."
            )
        return values


def _is_from_pymc(function: Any) -> bool:
    return any(base.__module__.startswith("pymc.") for base in type(function).__mro__)


@lru_cache(maxsize=16)
def _compiled(covariance: Any, n_features: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    import pytensor
    import pytensor.tensor as pt

    X, Y = (pt.matrix(name, shape=(None, n_features)) for name in "XY")
    return pytensor.function([X, Y], covariance(X, Y))


class Precomputed(Kernel):
    """Marks X as holding the kernel's values against the training rows."""

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        return as_rows(X)


def as_kernel(kernel: Any) -> Kernel:
    """Return the `Kernel` that an estimator's ``kernel=`` stands for; ``None`` is ``RBF()``."""
    if kernel is None:
        return RBF()
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str):
        return Precomputed() if kernel.lower() == "precomputed" else parse_formula(kernel)
    if isinstance(kernel, type):
        raise ValueError(f"kernel must be an instance: write {kernel.__name__}().")
    if callable(kernel):
        return CallableKernel(kernel)
    raise ValueError(
        f"Unknown kernel {kernel!r}. Give a kernel object, a function k(X, Y), or a formula such "
        "as 'rbf + linear'."
    )
