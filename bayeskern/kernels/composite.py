"""The constant, and the sums, products and powers that build expression trees."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.kernels.base import (
    Differentiated,
    Gradient,
    Kernel,
    Tensor,
    check_positive,
    is_symbolic,
    is_whole,
    of_operand,
)


class Constant(Kernel):
    """1 for any two rows: a level, which does not depend on X.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.kernels.Constant()([0.0], [1.0, 5.0])
    array([[1., 1.]])
    """

    symbol = "constant"
    is_stationary = True

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return xp.ones((X.shape[0], Y.shape[0]))


class Sum(Kernel):
    """``left + balance · right``, as ``+`` makes it.

    Parameters
    ----------
    left : Kernel
        The first term.
    right : Kernel
        The second.
    balance : float, optional
        Learnt when some other parameter of the sum is, unless a part is scaled explicitly.
        Otherwise it is 1.

    Examples
    --------
    >>> import bayeskern as bk
    >>> (bk.kernels.Linear(1.0) + bk.kernels.Constant())([2.0], [3.0])
    array([[7.]])
    """

    symbol = "+"
    operands = ("left", "right")

    def __init__(self, left: Kernel, right: Kernel, balance: float | None = None) -> None:
        self.left = left
        self.right = right
        self.balance = balance

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        right = self.right.formula(X, Y, xp)
        weighted = right if self.balance is None else self.balance * right
        return self.left.formula(X, Y, xp) + weighted

    def diag(self, X: ArrayLike) -> np.ndarray:
        balance = 1.0 if self.balance is None else self.balance
        return self.left.diag(X) + balance * self.right.diag(X)

    @property
    def stationary_part(self) -> Kernel | None:
        left, right = self.left.stationary_part, self.right.stationary_part
        if left is None:
            return right if right is None or self.balance is None else right * self.balance
        return left if right is None else self.replace(left=left, right=right)

    def validate(self, n_features: int) -> None:
        check_positive(self, "balance")
        super().validate(n_features)

    def free_parameters(self) -> list[str]:
        paths = super().free_parameters()
        scaled = any(isinstance(part, Scaled) for part in (self.left, self.right))
        return [*paths, "balance"] if paths and self.balance is None and not scaled else paths

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        balance = 1.0 if "balance" in self.free_parameters() else self.balance
        return super().initialized(X, y).replace(balance=balance)

    def differentiated(self, X: np.ndarray) -> Differentiated:
        left, left_gradient = self.left.differentiated(X)
        right, right_gradient = self.right.differentiated(X)
        balance = 1.0 if self.balance is None else self.balance

        def gradient(weights: np.ndarray) -> Gradient:
            result = of_operand("left", left_gradient(weights))
            result |= of_operand("right", right_gradient(weights), balance)
            return result | {"balance": np.asarray(balance * np.vdot(weights, right))}

        return left + balance * right, gradient

    def terms(self) -> list[Kernel]:
        return [*self.left.terms(), *self.right.terms()]


class Product(Kernel):
    """``left · right``, as ``*`` makes it.

    Parameters
    ----------
    left : Kernel
        The first factor.
    right : Kernel
        The second.

    Examples
    --------
    >>> import bayeskern as bk
    >>> print(bk.kernels.RBF() * bk.kernels.Periodic(12))
    rbf*periodic(period=12)
    """

    symbol = "*"
    operands = ("left", "right")

    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left = left
        self.right = right

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self.left.formula(X, Y, xp) * self.right.formula(X, Y, xp)

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        return Kernel.initialized(self._with_levels(), X, y)

    def _sensitivity(self, operand: str, X: np.ndarray) -> np.ndarray:
        return (self.right if operand == "left" else self.left).matrix(X, X)


class Scaled(Kernel):
    """``factor · kernel``, as ``*`` makes it of a number and a kernel.

    Parameters
    ----------
    kernel : Kernel
        What is scaled.
    factor : float
        A positive number.

    Examples
    --------
    >>> import bayeskern as bk
    >>> (3 * bk.kernels.RBF(1.0))([0.0])
    array([[3.]])
    """

    symbol = "·"
    operands = ("kernel",)

    def __init__(self, kernel: Kernel, factor: float) -> None:
        self.kernel = kernel
        self.factor = factor

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self.factor * self.kernel.formula(X, Y, xp)

    def validate(self, n_features: int) -> None:
        if not (isinstance(self.factor, Real) or is_symbolic(self.factor)):
            raise ValueError(f"A kernel is scaled by one number; got {self.factor!r}.")
        check_positive(self, "factor")
        super().validate(n_features)

    def _sensitivity(self, operand: str, X: np.ndarray) -> float:
        return self.factor

    def terms(self) -> list[Kernel]:
        return [Scaled(term, self.factor) for term in self.kernel.terms()]


class Power(Kernel):
    """``kernel ** exponent``. Only whole powers keep a Mercer kernel Mercer.

    Parameters
    ----------
    kernel : Kernel
        The base.
    exponent : float
        A positive number.

    Examples
    --------
    >>> import bayeskern as bk
    >>> (bk.kernels.Linear(1.0) ** 2)([2.0], [3.0])
    array([[36.]])
    """

    symbol = "**"
    operands = ("kernel",)

    def __init__(self, kernel: Kernel, exponent: float) -> None:
        self.kernel = kernel
        self.exponent = exponent

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self.kernel.formula(X, Y, xp) ** self.exponent

    @property
    def is_mercer(self) -> bool:
        return is_whole(self.exponent) and super().is_mercer

    def validate(self, n_features: int) -> None:
        check_positive(self, "exponent")
        super().validate(n_features)

    def _sensitivity(self, operand: str, X: np.ndarray) -> np.ndarray:
        return self.exponent * self.kernel.matrix(X, X) ** (self.exponent - 1)
