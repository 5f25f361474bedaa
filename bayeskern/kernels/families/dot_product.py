"""Kernels of the scaled inner product t = Σ (x − center)(y − center) / lengthscale²."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from bayeskern.kernels.base import Gradient, Tensor, check_positive, is_whole
from bayeskern.kernels.leaf import Columns, Profiled
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters


@documented()
@with_parameters
class DotProduct(Profiled):
    """A function of t. With no length scale given, estimators also centre the columns.

    Parameters
    ----------
    lengthscale : float or array of shape (n_features,), optional
        Divides the columns. If left out, estimators learn it and centre the columns.
    center : float or array of shape (n_features,), optional
        Subtracted from the columns.
    """

    _: KW_ONLY
    center: Tensor = None

    def _scaled(self, X: Tensor) -> Tensor:
        return (X - self._value("center", 0.0)) / self._value("lengthscale")

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self._profile(self._scaled(X) @ self._scaled(Y).T, xp)

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        center = X.mean(axis=0) if self.lengthscale is None else None
        shapes = dict.fromkeys(self.learnable, 1.0)
        return {**shapes, **super()._guesses(X, y), "center": center}

    def _column_gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        scaled = self._scaled(X)
        inner = scaled @ scaled.T
        value = self._profile(inner, np)
        step = 1e-6 * (np.abs(inner) + 1e-3)
        weighted = weights * (self._profile(inner + step, np) - value) / step
        gradient = -2 * np.sum(scaled * (weighted @ scaled), axis=0)
        return {"lengthscale": gradient, **self._shape_gradient(inner, value, weights)}


@documented()
@with_parameters
class Linear(DotProduct):
    """The inner product t = Σ (x − center)(y − center) / lengthscale²; ``Linear(1.0)`` is xᵀy.

    Parameters
    ----------
    offset : float, optional
        Added to t. It is 0, but 1 for a learnt line in a product or a `ChangePoint`, which would
        otherwise vanish at the columns' mean.

    Examples
    --------
    >>> bk.kernels.Linear(1.0)([[1.0, 2.0]], [[3.0, 4.0]])
    array([[11.]])
    """

    symbol = "linear"
    _: KW_ONLY
    offset: Tensor = None

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        return argument if self.offset is None else argument + self.offset

    def validate(self, n_features: int) -> None:
        check_positive(self, "offset", or_zero=True)
        super().validate(n_features)

    def _with_levels(self) -> Self:
        is_open = self.lengthscale is None and self.center is None and self.offset is None
        return self.replace(offset=1.0) if is_open else self

    def _column_gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        scaled = self._scaled(X)
        return {"lengthscale": -2 * np.sum(scaled * (weights @ scaled), axis=0)}

    def slopes(self, centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the slope along each column of X of Σⱼ weights[..., j] κ(x, centres[j])."""
        result = np.zeros((*weights.shape[:-1], centres.shape[1]))
        chosen = slice(None) if self.columns is None else np.atleast_1d(self.columns)
        scaled = self._scaled(self._select(centres)) / self._value("lengthscale")
        result[..., chosen] = weights @ scaled
        return result


@documented()
class Polynomial(DotProduct):
    """(t + offset)^degree, for the inner product t of `Linear`.

    Parameters
    ----------
    degree : int, default=3
        The highest power.
    offset : float, default=1.0
        Weighs the lower powers; 0 leaves only the highest.

    Examples
    --------
    >>> bk.kernels.Polynomial(2, lengthscale=1.0)([2.0], [3.0])
    array([[49.]])
    """

    symbol = "poly"

    def __init__(
        self,
        degree: int = 3,
        offset: Tensor = 1.0,
        lengthscale: Tensor = None,
        *,
        center: Tensor = None,
        columns: Columns = None,
        per_feature: bool = True,
    ) -> None:
        super().__init__(lengthscale, center=center, columns=columns, per_feature=per_feature)
        self.degree = degree
        self.offset = offset

    learnable = ("lengthscale", "offset")

    def validate(self, n_features: int) -> None:
        if not is_whole(self.degree) or self.degree < 1:
            raise ValueError(f"Polynomial's degree must be 1, 2, 3, …; got {self.degree!r}.")
        super().validate(n_features)

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        base = argument + self._value("offset")
        result = base
        for _ in range(int(self.degree) - 1):  # far faster than a general power
            result = result * base
        return result


@documented()
@with_parameters
class Sigmoid(DotProduct):
    """tanh(t + offset), for the inner product t of `Linear`.

    It is not a Mercer kernel, which an RVM does not need.

    Parameters
    ----------
    offset : float, default=-1.0
        Added to t.

    Examples
    --------
    >>> bk.kernels.Sigmoid(1.0)([1.0], [1.0, 2.0]).round(3)
    array([[0.   , 0.762]])
    """

    symbol = "sigmoid"
    is_mercer = False
    offset: Tensor = -1.0

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        return xp.tanh(argument + self._value("offset"))
