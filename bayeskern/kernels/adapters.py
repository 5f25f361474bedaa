"""Kernels from elsewhere: formulas, callables, precomputed matrices, scikit-learn's and PyMC's."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.kernels.base import Kernel, Tensor, as_rows
from bayeskern.kernels.families.radial import RBF
from bayeskern.kernels.formulas import parse_formula
from bayeskern.kernels.geometry import is_positive_semidefinite
from bayeskern.support.lazy import pt
from bayeskern.support.rows import fixed_sample

_MOST_CENTRES = 300


class CallableKernel(Kernel):
    """A kernel from any function. Nothing in it is learnt.

    Parameters
    ----------
    function : callable
        ``function(X, Y)`` returns the matrix for the rows of X and Y, as scikit-learn's and PyMC's
        kernels do.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> bk.kernels.CallableKernel(lambda X, Y: np.minimum(X, Y.T))([2.0], [1.0, 3.0])
    array([[1., 2.]])
    """

    is_symmetric = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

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

    X, Y = (pt.matrix(name, shape=(None, n_features)) for name in "XY")
    return pytensor.function([X, Y], covariance(X, Y))


class Precomputed(Kernel):
    """Marks X as holding the kernel's values against the training rows.

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> kernel = bk.kernels.RBF(2.0)
    >>> model = bk.RVR(bk.kernels.Precomputed()).fit(kernel(X), y)
    >>> model.predict(kernel([[0.0]], X)).round(1)
    array([1.1])
    """

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        return as_rows(X)


def is_precomputed(kernel: Any) -> bool:
    """Whether an estimator's ``kernel=``, sound or not, says that X is a kernel's matrix."""
    is_named = isinstance(kernel, str) and kernel.lower() == "precomputed"
    return is_named or isinstance(kernel, Precomputed)


def as_kernel(kernel: Any) -> Kernel:
    """Return the kernel that an estimator's ``kernel=`` stands for.

    Parameters
    ----------
    kernel : Kernel, str, callable or None
        A kernel, a formula, ``"precomputed"`` or a function ``k(X, Y)``. None is ``RBF()``.

    Returns
    -------
    Kernel
        The same object, if it was one already.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.kernels.as_kernel("linear + rbf*periodic(period=12)")
    Linear() + RBF() * Periodic(period=12)
    """
    if kernel is None:
        return RBF()
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str):
        return Precomputed() if is_precomputed(kernel) else parse_formula(kernel)
    if isinstance(kernel, type):
        raise ValueError(f"kernel must be an instance: write {kernel.__name__}().")
    if callable(kernel):
        return CallableKernel(kernel)
    raise ValueError(
        f"Unknown kernel {kernel!r}. Give a kernel object, a function k(X, Y), or a formula such "
        "as 'rbf + linear'."
    )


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
