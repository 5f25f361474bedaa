"""A kernel on columns whose long tails have been drawn in."""

from typing import Any, Self

import numpy as np

from bayeskern.kernels.algebra import Mapped
from bayeskern.kernels.base import Kernel, Tensor
from bayeskern.kernels.leaf import column_spread
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import imputed

_LEAST_SKEW = 0.7  # which a uniform or a normal column of 50 rows seldom shows
_FEWEST_VALUES = 5  # with fewer, a width already does all that a warp could
_SCALES = 4.0 ** np.arange(-2, 3)  # in sds, from nearly a logarithm to nearly a straight line
_STRAIGHT = 1e4


def _skewness(X: np.ndarray) -> np.ndarray:
    centred = X - X.mean(axis=0)
    return np.mean(centred**2 * centred, axis=0) / (centred.std(axis=0) ** 3 + 1e-300)


@documented()
class Warped(Mapped):
    """κ(h(x), h(y)), where h(x) = scale · asinh((x − origin) / scale) in each column.

    Near its origin h is straight, and far from it a logarithm, so that one width suits both the
    crowded and the sparse end of a column such as an age or an income.

    Parameters
    ----------
    origin : array of shape (n_features,), optional
        Where h is straight. If it and ``scale`` are left out, estimators choose them from X alone,
        to remove each column's skewness; a column with little is left straight, as all are in a
        direct call.
    scale : array of shape (n_features,), optional
        The distance from the origin at which h bends.

    Examples
    --------
    >>> kernel = bk.kernels.Warped(bk.kernels.RBF(1.0), origin=[0.0], scale=[1.0])
    >>> kernel([10.0], [20.0]).round(2), kernel([100.0], [200.0]).round(2)
    (array([[0.79]]), array([[0.79]]))
    """

    def __init__(self, kernel: Kernel, origin: Tensor = None, scale: Tensor = None) -> None:
        self.kernel = kernel
        self.origin = origin
        self.scale = scale

    def _mapped(self, X: Tensor, xp: Any = np) -> Tensor:
        if self.scale is None:
            return X
        scale = np.asarray(self.scale)
        return scale * xp.arcsinh((X - np.asarray(self.origin)) / scale)

    @property
    def awaits_data(self) -> bool:
        return self.scale is None or super().awaits_data

    def validate(self, n_features: int) -> None:
        if self.origin is not None or self.scale is not None:
            shapes = {np.shape(self.origin), np.shape(self.scale)}
            is_given = self.origin is not None and self.scale is not None
            if not (
                is_given
                and shapes <= {(), (n_features,)}
                and np.all(np.isfinite(np.add(self.origin, self.scale)))
                and np.all(np.greater(self.scale, 0))
            ):
                raise ValueError(
                    "Warped needs both a finite origin and a positive scale, each one number or "
                    f"{n_features}, or else neither."
                )
        super().validate(n_features)

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        result, X = self, imputed(X)
        if self.scale is None:
            spread = column_spread(X)
            skewness = _skewness((X - X[0]) / spread)
            origin = np.where(skewness < -_LEAST_SKEW, X.max(axis=0), X.min(axis=0))
            n_values = 1 + np.count_nonzero(np.diff(np.sort(X, axis=0), axis=0), axis=0)
            skewed = (np.abs(skewness) > _LEAST_SKEW) & (n_values >= _FEWEST_VALUES)
            standard, factors = ((X - origin) / spread)[:, skewed], np.full(len(spread), _STRAIGHT)
            left = [np.abs(_skewness(np.arcsinh(standard / each))) for each in _SCALES]
            factors[skewed] = _SCALES[np.argmin(left, axis=0)]
            result = self.replace(origin=origin, scale=factors * spread)
        return result.replace(kernel=self.kernel.initialized(result._mapped(X), y))
