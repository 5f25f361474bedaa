"""Kernels that are a product of one factor for each column."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np

from bayeskern.kernels.base import Differentiated, Gradient, Tensor
from bayeskern.kernels.families.periodogram import likeliest_period, plausible_periods
from bayeskern.kernels.families.radial import decay, direct_distances
from bayeskern.kernels.leaf import Columns, Leaf, log_derivative
from bayeskern.runtime import compiled
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters


class Separable(Leaf):
    """A product over columns, computed by default as the exponential of a sum of terms."""

    is_stationary = True

    def _term(self, x: Tensor, y: Tensor, xp: Any, *args: Tensor, **kwargs: Tensor) -> Tensor:
        """One column's share, for a column vector x and a row vector y."""
        raise NotImplementedError

    def _settings(self, column: int) -> dict[str, Tensor]:
        return {name: self._entry(name, column) for name in self.learnable}

    def _entry(self, name: str, column: int, default: float = 1.0) -> Tensor:
        value = self._value(name, default)
        if np.ndim(value) == 0:
            return value
        return value[column % value.shape[0]]

    def _terms(self, X: Tensor, Y: Tensor, xp: Any) -> Any:
        n_columns = X.shape[1] if xp is np else X.type.shape[1] or np.size(np.asarray(self.columns))
        for d in range(n_columns):
            yield self._term(X[:, d, None], Y[None, :, d], xp, **self._settings(d))

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return decay(sum(self._terms(X, Y, xp)), xp)

    def _column_gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        weighted = weights * self._on_columns(X, X, np)
        gradient = {name: np.empty(X.shape[1]) for name in self.learnable}
        for d, term in enumerate(self._terms(X, X, np)):
            for name in self.learnable:
                derivative = log_derivative(partial(self._changed_term, X, d, name), term)
                gradient[name][d] = np.vdot(weighted, self._log_factor_derivative(derivative, term))
        return gradient

    def _changed_term(self, X: np.ndarray, column: int, name: str, factor: float) -> np.ndarray:
        settings = self._settings(column)
        settings[name] = settings[name] * factor
        return self._term(X[:, column, None], X[None, :, column], np, **settings)

    def _log_factor_derivative(self, derivative: np.ndarray, term: np.ndarray) -> np.ndarray:
        return derivative


@compiled
def _weighted_distances(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Σ weights · |x − y| along each column, for symmetric weights."""
    result = np.zeros(len(columns))
    for i in range(len(weights)):
        row = weights[i]
        for d in range(len(columns)):
            column, total = columns[d], 0.0
            for j in range(i):
                total += row[j] * abs(column[i] - column[j])
            result[d] += 2 * total
    return result


@documented()
class Laplacian(Separable):
    """exp(−Σ |x − y| / lengthscale). For the Euclidean distance, use ``Matern(nu=0.5)``.

    Examples
    --------
    >>> bk.kernels.Laplacian(1.0)([[0.0, 0.0]], [[1.0, 1.0]]).round(3)
    array([[0.135]])
    """

    symbol = "laplacian"
    is_rough = True

    def _term(self, x: Tensor, y: Tensor, xp: Any, lengthscale: Tensor) -> Tensor:
        return abs(x - y) * (-1 / lengthscale)

    def _scaled(self, X: np.ndarray, origin: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((X - origin) / self._value("lengthscale"))

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        if xp is not np:
            return super()._on_columns(X, Y, xp)
        columns = np.ascontiguousarray(self._scaled(Y, Y[:1]).T)
        return decay(-direct_distances(self._scaled(X, Y[:1]), columns, True), np)

    def _differentiated(self, X: np.ndarray) -> Differentiated:
        columns, matrix = np.ascontiguousarray(self._scaled(X, X[:1]).T), self._on_columns(X, X, np)
        return matrix, lambda weights: {
            "lengthscale": _weighted_distances(columns, weights * matrix)
        }

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        return {"lengthscale": 2 * self._spread(X) * X.shape[1]}


@documented()
class Periodic(Separable):
    """exp(−2 Σ sin²(π (x − y) / period) / lengthscale²).

    Parameters
    ----------
    period : float or array of shape (n_features,), optional
        In the units of X. If left out, it is learnt, starting from a periodogram.
    lengthscale : float or array of shape (n_features,), optional
        Has no units: smaller values allow more detail within a period.

    References
    ----------
    Rasmussen and Williams (2006). *Gaussian Processes for Machine Learning*. MIT Press.

    Examples
    --------
    >>> bk.kernels.Periodic(12.0, 1.0)([0.0], [3.0, 6.0, 12.0]).round(3)
    array([[0.368, 0.135, 1.   ]])
    """

    symbol = "periodic"
    learnable = ("period", "lengthscale")

    def __init__(
        self,
        period: Tensor = None,
        lengthscale: Tensor = None,
        *,
        columns: Columns = None,
        per_feature: bool = True,
    ) -> None:
        super().__init__(lengthscale, columns=columns, per_feature=per_feature)
        self.period = period

    def _term(self, x: Tensor, y: Tensor, xp: Any, period: Tensor, lengthscale: Tensor) -> Tensor:
        # The angle-difference identity needs sines of the rows only, not of every pair.
        a, b = (x - y[:, :1]) * (np.pi / period), (y - y[:, :1]) * (np.pi / period)
        return (xp.sin(a) * xp.cos(b) - xp.cos(a) * xp.sin(b)) ** 2 * (-2 / lengthscale**2)

    def _column_gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        # Over thousands of cycles, a difference in the period is too rough even for its sign.
        weighted = weights * self._on_columns(X, X, np)
        gradient = {name: np.empty(X.shape[1]) for name in self.learnable}
        for d, x in enumerate(X.T):
            angle = (x - x[0]) * (2 * np.pi / self._entry("period", d))
            sin, cos, scale = np.sin(angle), np.cos(angle), 2 / self._entry("lengthscale", d) ** 2
            by_sin, by_cos = weighted @ sin, weighted @ cos
            gradient["period"][d] = scale * angle @ (sin * by_cos - cos * by_sin)
            gradient["lengthscale"][d] = scale * (weighted.sum() - sin @ by_sin - cos @ by_cos)
        return gradient

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        width = np.sqrt(X.shape[1])
        guesses = {"lengthscale": np.full(X.shape[1], width) if self.per_feature else width}
        if self.period is None:
            guesses["period"] = np.array([likeliest_period(x, y) for x in X.T])
        return guesses

    def plausible_periods(self, X: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Return the first guess of the columns' periods, and then its rivals."""
        each = [list(plausible_periods(x, y)) for x in self._select(X).T]
        ranks = range(max(map(len, each)))
        return [np.array([periods[rank % len(periods)] for periods in each]) for rank in ranks]


@documented()
@with_parameters
class LinearSpline(Separable):
    """The linear spline kernel with infinitely many knots.

    Each column gives 1 + uv + uv·m − (u + v)m²/2 + m³/3, where u and v are (x − origin) /
    lengthscale and (y − origin) / lengthscale, and m is the smaller. It is a Mercer kernel only for
    inputs above the origin.

    Parameters
    ----------
    origin : float or array of shape (n_features,), optional
        With no length scale given, estimators put it at each column's minimum.

    References
    ----------
    Tipping (2001). Sparse Bayesian learning and the relevance vector machine. *Journal of Machine
    Learning Research* 1, 211–244.

    Examples
    --------
    >>> bk.kernels.LinearSpline(1.0)([1.0], [2.0]).round(3)
    array([[3.833]])
    """

    symbol = "spline"
    is_stationary = False
    _: KW_ONLY
    origin: Tensor = None

    @property
    def is_mercer(self) -> bool:
        return self.origin is not None or self.lengthscale is None

    def _settings(self, column: int) -> dict[str, Tensor]:
        return {**super()._settings(column), "origin": self._entry("origin", column, 0.0)}

    def _term(self, x: Tensor, y: Tensor, xp: Any, lengthscale: Tensor, origin: Tensor) -> Tensor:
        u, v = (x - origin) / lengthscale, (y - origin) / lengthscale
        least = xp.minimum(u, v)
        return 1 + u * v * (1 + least) + least * least * (least / 3 - (u + v) / 2)

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        result = 1.0
        for term in self._terms(X, Y, xp):
            result = result * term
        return result

    def _log_factor_derivative(self, derivative: np.ndarray, term: np.ndarray) -> np.ndarray:
        return derivative / term

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        origin = X.min(axis=0) if self.lengthscale is None else None
        return {"lengthscale": 2 * self._spread(X) * np.sqrt(X.shape[1]), "origin": origin}
