"""Ways to make a Mercer kernel from another, beyond sums, products and powers."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from numpy.typing import ArrayLike

from bayeskern.kernels.base import (
    Differentiated,
    Gradient,
    Kernel,
    Tensor,
    as_rows,
    is_symbolic,
    of_operand,
)
from bayeskern.kernels.geometry import is_positive_semidefinite, normalize
from bayeskern.kernels.leaf import Columns, Leaf
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import imputed
from bayeskern.support.rows import fixed_sample

_MOST_REFERENCE_ROWS = 1_000


class Transformed(Kernel):
    """A kernel made from one other, whose left-out parameters estimators still learn.

    Parameters
    ----------
    kernel : Kernel
        The inner kernel. Estimators learn the parameters that it leaves out.
    """

    operands = ("kernel",)

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def _inner(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self.kernel.matrix(X, Y) if xp is np else self.kernel.formula(X, Y, xp)

    def _children(self) -> dict[str, Kernel]:
        if not isinstance(self.kernel, Kernel):
            raise ValueError(
                f"{type(self).__name__} takes a kernel object; got {self.kernel!r}. "
                "as_kernel() converts names and functions."
            )
        return super()._children()


class Mapped(Transformed):
    """κ(h(x), h(y)), for a map h of the rows."""

    def _mapped(self, X: Tensor, xp: Any = np) -> Tensor:
        raise NotImplementedError

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self._inner(self._mapped(X, xp), self._mapped(Y, xp), xp)

    def matrix(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return self.formula(X, Y, np)  # tiles would repeat the map

    def diag(self, X: ArrayLike) -> np.ndarray:
        return self.kernel.diag(self._mapped(as_rows(X)))

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        return self.kernel.coordinates(self._mapped(X))

    def differentiated(self, X: np.ndarray) -> Differentiated:
        matrix, gradient = self.kernel.differentiated(self._mapped(X))
        return matrix, lambda weights: of_operand("kernel", gradient(weights))


@documented()
class Exp(Transformed):
    """exp(kernel).

    References
    ----------
    Shawe-Taylor and Cristianini (2004). *Kernel Methods for Pattern Analysis*. Cambridge University
    Press.

    Examples
    --------
    >>> bk.kernels.Exp(bk.kernels.Linear(1.0))([1.0], [0.0, 1.0]).round(3)
    array([[1.   , 2.718]])
    """

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return xp.exp(self._inner(X, Y, xp))

    def _sensitivity(self, operand: str, X: np.ndarray) -> np.ndarray:
        return self.matrix(X, X)


@documented()
class PolynomialOf(Transformed):
    """c₀ + c₁·kernel + c₂·kernel² + …

    Parameters
    ----------
    coefficients : sequence of float
        From the constant upwards. None may be negative, and one must be positive.

    References
    ----------
    Shawe-Taylor and Cristianini (2004). *Kernel Methods for Pattern Analysis*. Cambridge University
    Press.

    Examples
    --------
    >>> bk.kernels.PolynomialOf(bk.kernels.Linear(1.0), [1, 0, 2])([1.0], [3.0])
    array([[19.]])
    """

    def __init__(self, kernel: Kernel, coefficients: Sequence[Tensor]) -> None:
        self.kernel = kernel
        self.coefficients = coefficients

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        inner = self._inner(X, Y, xp)
        result = xp.zeros_like(inner)
        for coefficient in reversed(list(self.coefficients)):
            result = result * inner + coefficient
        return result

    def validate(self, n_features: int) -> None:
        listed = list(self.coefficients) if np.iterable(self.coefficients) else []
        values = np.array([1.0 if is_symbolic(c) else c for c in listed], dtype=np.float64)
        if values.ndim != 1 or not (values.any() and ((values >= 0) & (values < np.inf)).all()):
            raise ValueError(
                "PolynomialOf's coefficients must be a list of finite numbers, none negative and "
                f"one positive; got {self.coefficients!r}."
            )
        super().validate(n_features)

    def _sensitivity(self, operand: str, X: np.ndarray) -> np.ndarray:
        return polyval(self.kernel.matrix(X, X), polyder(np.asarray(self.coefficients, float)))


@documented()
class Normalized(Transformed):
    """κ(x, y) / √(κ(x, x) κ(y, y)): the cosine in feature space, or 0 at its origin.

    Examples
    --------
    >>> bk.kernels.Normalized(bk.kernels.Linear(1.0))([[3.0, 4.0]], [[1.0, 0.0]]).round(3)
    array([[0.6]])
    """

    _has_setup_cost = True

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        left, right = self._inverse_norms(X, xp), self._inverse_norms(Y, xp)
        return self._inner(X, Y, xp) * left[:, None] * right[None, :]

    def _inverse_norms(self, X: Tensor, xp: Any) -> Tensor:
        squares = self.kernel.diag(X) if xp is np else xp.diagonal(self._inner(X, X, xp))
        return (squares > 0) / xp.sqrt(xp.where(squares > 0, squares, 1.0))

    def diag(self, X: ArrayLike) -> np.ndarray:
        return (self.kernel.diag(X) > 0).astype(np.float64)

    def _operand_gradient(self, operand: str, X: np.ndarray, weights: np.ndarray) -> Gradient:
        scale = self._inverse_norms(X, np)
        through_norms = np.sum(weights * normalize(self.kernel.matrix(X, X)), axis=1)
        return self.kernel.gradient(X, (weights - np.diag(through_norms)) * np.outer(scale, scale))


@documented()
class Centered(Transformed):
    """A kernel with the origin of its feature space moved to the centroid of some rows.

    Parameters
    ----------
    reference : array of shape (n_rows, n_features), optional
        The rows whose centroid becomes the origin. If left out, estimators take their training
        rows (a sample of 1,000 if there are more); a direct call needs them.

    Examples
    --------
    >>> bk.kernels.Centered(bk.kernels.Linear(1.0), [[0.0], [2.0]])([3.0], [4.0])
    array([[6.]])
    """

    _has_setup_cost = True
    is_stationary = False
    from_rows = "reference"

    def __init__(self, kernel: Kernel, reference: ArrayLike | None = None) -> None:
        self.kernel = kernel
        self.reference = reference

    @property
    def stationary_part(self) -> Kernel | None:
        return self.kernel.stationary_part

    def _rows(self) -> np.ndarray:
        if self.reference is None:
            raise ValueError("Outside an estimator, write Centered(kernel, X) to centre on X.")
        return as_rows(self.reference)

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        rows = self._rows() if xp is np else xp.as_tensor(self._rows())
        left, right, among_rows = (self._inner(Z, rows, xp).mean(axis=1) for Z in (X, Y, rows))
        return self._inner(X, Y, xp) - left[:, None] - right[None, :] + among_rows.mean()

    def validate(self, n_features: int) -> None:
        if self.reference is not None:
            rows = self._rows()
            if rows.shape[1] != n_features or not (len(rows) and np.isfinite(rows).all()):
                raise ValueError(
                    f"Centered's reference must be finite rows of {n_features} columns, as X is; "
                    f"got shape {rows.shape}."
                )
        super().validate(n_features)

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        result = super().initialized(X, y)
        if self.reference is not None:
            return result
        chosen = fixed_sample(len(X), _MOST_REFERENCE_ROWS)
        return result.replace(reference=imputed(X)[np.sort(chosen)])

    def _operand_gradient(self, operand: str, X: np.ndarray, weights: np.ndarray) -> Gradient:
        rows = self._rows()
        edge = np.tile(-weights.sum(axis=1, keepdims=True) / len(rows), len(rows))
        corner = np.full((len(rows), len(rows)), weights.sum() / len(rows) ** 2)
        joint = np.block([[weights, edge], [edge.T, corner]])
        return self.kernel.gradient(np.vstack([X, rows]), joint)


@documented()
class Bilinear(Leaf):
    """xᵀBy, for a positive semi-definite matrix B. Nothing in it is learnt.

    Parameters
    ----------
    B : array of shape (n_features, n_features)
        A row and a column for each column that the kernel sees.

    Examples
    --------
    >>> bk.kernels.Bilinear([[2.0, 0.0], [0.0, 1.0]])([[1.0, 1.0]], [[3.0, 4.0]]).round(3)
    array([[10.]])
    """

    learnable = ()

    def __init__(self, B: Tensor, *, columns: Columns = None) -> None:
        self.B = B
        self.columns = columns

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return X @ self._value("B") @ Y.T

    def validate(self, n_features: int) -> None:
        super().validate(n_features)
        if is_symbolic(self.B):
            return
        width = n_features if self.columns is None else np.atleast_1d(self.columns).size
        if np.shape(self.B) != (width, width):
            raise ValueError(f"Bilinear's B must be {width} × {width}; got {np.shape(self.B)}.")
        # Columns may differ in units, and a computed inverse is symmetric to a few digits only.
        sizes = np.sqrt(np.abs(np.diagonal(self._value("B"))))
        sizes[sizes == 0] = 1.0
        if not is_positive_semidefinite(self._value("B") / np.outer(sizes, sizes), tol=1e-7):
            raise ValueError("Bilinear's B must be symmetric and positive semi-definite.")

    def widths(self) -> list[str]:
        return []

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        return {}

    def _column_gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        return {}
