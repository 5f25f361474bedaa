"""Kernels of the scaled Euclidean distance r = ‖(x − y) / lengthscale‖."""

from typing import Any

import numpy as np

from bayeskern.kernels.base import Differentiated, Gradient, Tensor
from bayeskern.kernels.leaf import Profiled
from bayeskern.runtime import compiled
from bayeskern.solvers.primitives import exp
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters

# exp(-60) is zero beside any sum that matters, and stays clear of slow subnormal arithmetic.
_LOWEST_EXPONENT = -60.0
_MOST_DIRECT_COLUMNS = 24
# A distance below its rounding error is zero, so that κ(x, x) is exact for rough kernels.
_ROUNDING = 1e-14


def decay(exponent: Tensor, xp: Any) -> Tensor:
    """Return exp(exponent) for exponents that may be hugely negative."""
    bounded = xp.maximum(exponent, _LOWEST_EXPONENT)
    return np.exp(bounded, out=bounded) if isinstance(bounded, np.ndarray) else xp.exp(bounded)


@compiled
def direct_distances(X: np.ndarray, Y_columns: np.ndarray, is_absolute: bool) -> np.ndarray:
    """Sum the squared or the absolute differences of each pair of rows."""
    result = np.zeros((X.shape[0], Y_columns.shape[1]))
    for i in range(X.shape[0]):
        row = result[i]
        for d in range(X.shape[1]):
            x, column = X[i, d], Y_columns[d]
            for j in range(len(row)):
                row[j] += abs(x - column[j]) if is_absolute else (x - column[j]) ** 2
    return result


@compiled
def _expanded_distances(products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Overwrite inner products with squared distances, given the squared norms of each side."""
    for i in range(len(left)):
        row, square = products[i], left[i]
        for j in range(len(right)):
            distance = square + right[j] - 2 * row[j]
            row[j] = distance * (distance > _ROUNDING * (square + right[j]))
    return products


def squared_distances(X: Tensor, Y: Tensor, xp: Any) -> Tensor:
    """Return ‖x − y‖² for all pairs of rows, which should lie around the origin."""
    if xp is np and X.shape[1] <= _MOST_DIRECT_COLUMNS:
        return direct_distances(np.ascontiguousarray(X), np.ascontiguousarray(Y.T), False)
    if xp is np:
        return _expanded_distances(X @ Y.T, np.vecdot(X, X), np.vecdot(Y, Y))
    norms = xp.sum(X * X, axis=1)[:, None] + xp.sum(Y * Y, axis=1)[None, :]
    distances = norms - (2 * X) @ Y.T
    return distances * (distances > _ROUNDING * norms)


class Radial(Profiled):
    """A function of r² that is 1 at r = 0.

    References
    ----------
    Rasmussen and Williams (2006). *Gaussian Processes for Machine Learning*. MIT Press.
    """

    is_stationary = True

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        # Shifting first keeps the digits of inputs such as timestamps.
        origin, scale = Y[:1], 1 / self._value("lengthscale")
        return self._profile(squared_distances((X - origin) * scale, (Y - origin) * scale, xp), xp)

    def _differentiated(self, X: np.ndarray) -> Differentiated:
        scaled = (X - X.mean(axis=0)) / self._value("lengthscale")
        squared = squared_distances(scaled, scaled, np)
        value = self._profile(squared, np)

        def gradient(weights: np.ndarray) -> Gradient:
            weighted = weights * self._profile_derivative(squared, value)
            spread = weighted.sum(axis=1) @ scaled**2 - np.sum(scaled * (weighted @ scaled), axis=0)
            return {"lengthscale": -4 * spread, **self._shape_gradient(squared, value, weights)}

        return value, gradient

    def _profile_derivative(self, squared: np.ndarray, value: np.ndarray) -> np.ndarray:
        step = 1e-6 * squared + 1e-9
        return (self._profile(squared + step, np) - value) / step


@documented()
class RBF(Radial):
    """The Gaussian kernel exp(−r²/2), for r = ‖(x − y) / lengthscale‖.

    Examples
    --------
    >>> bk.kernels.RBF(2.0)([0.0], [0.0, 2.0, 4.0]).round(3)
    array([[1.   , 0.607, 0.135]])
    """

    symbol = "rbf"

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        return decay(-0.5 * argument, xp)

    def _profile_derivative(self, squared: np.ndarray, value: np.ndarray) -> np.ndarray:
        return -0.5 * value


_MATERN_POLYNOMIALS = {0.5: (1.0, 0.0, 0.0), 1.5: (1.0, 1.0, 0.0), 2.5: (1.0, 1.0, 1 / 3)}


@compiled
def _matern(squared: np.ndarray, nu: float, coefficients: tuple[float, ...]) -> np.ndarray:
    """Return a quadratic in s = √(2ν)·r times exp(−s), in one pass in place of NumPy's eight."""
    constant, linear, quadratic = coefficients
    flat, result = squared.ravel(), np.empty(squared.size)
    for i in range(len(flat)):
        s = min(np.sqrt(2 * nu * flat[i]), -_LOWEST_EXPONENT)
        result[i] = (constant + s * (linear + s * quadratic)) * exp(-s)
    return result.reshape(squared.shape)


@documented()
@with_parameters
class Matern(Radial):
    """The Matérn kernel of r = ‖(x − y) / lengthscale‖.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}, default=1.5
        The smoothness. 0.5 gives exp(−r).

    Examples
    --------
    >>> bk.kernels.Matern(2.0, nu=0.5)([0.0], [0.0, 2.0, 4.0]).round(3)
    array([[1.   , 0.368, 0.135]])
    """

    symbol = "matern"
    nu: float = 1.5

    @property
    def is_rough(self) -> bool:
        return self.nu == 0.5

    def validate(self, n_features: int) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"Matern's nu must be 0.5, 1.5 or 2.5 (or use RBF); got {self.nu!r}.")
        super().validate(n_features)

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        coefficients = _MATERN_POLYNOMIALS[self.nu]
        if xp is np:
            return _matern(argument, self.nu, coefficients)
        # The tiny constant keeps the gradient finite at r = 0.
        scaled = xp.sqrt(2 * self.nu * argument + 1e-40)
        return sum(c * scaled**power for power, c in enumerate(coefficients)) * decay(-scaled, xp)

    def _profile_derivative(self, squared: np.ndarray, value: np.ndarray) -> np.ndarray:
        if self.is_rough:
            return super()._profile_derivative(squared, value)
        # The slope of each is the next rougher one.
        factor = -self.nu / (2 * self.nu - 2)
        coefficients = tuple(factor * c for c in _MATERN_POLYNOMIALS[self.nu - 1])
        return _matern(squared, self.nu, coefficients)


@documented()
@with_parameters
class RationalQuadratic(Radial):
    """(1 + r²/2α)^−α, for r = ‖(x − y) / lengthscale‖: a mixture of RBF widths.

    Parameters
    ----------
    alpha : float, optional
        The larger, the nearer to `RBF`. Learnt if left out.

    Examples
    --------
    >>> bk.kernels.RationalQuadratic(2.0, alpha=1.0)([0.0], [0.0, 2.0, 4.0]).round(3)
    array([[1.   , 0.667, 0.333]])
    """

    symbol = "rational_quadratic"
    learnable = ("lengthscale", "alpha")

    alpha: Tensor = None

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        return {**super()._guesses(X, y), "alpha": 1.0}

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        alpha = self._value("alpha")
        return decay(-alpha * xp.log1p(argument * (0.5 / alpha)), xp)

    def _profile_derivative(self, squared: np.ndarray, value: np.ndarray) -> np.ndarray:
        return value / (-2 - squared / self._value("alpha"))

    def _shape_gradient(
        self, argument: np.ndarray, value: np.ndarray, weights: np.ndarray
    ) -> Gradient:
        alpha = self._value("alpha")
        ratio = argument * (0.5 / alpha)
        derivative = ratio / (1 + ratio) - np.log1p(ratio)
        return {"alpha": np.asarray(alpha * np.vdot(weights * value, derivative))}
