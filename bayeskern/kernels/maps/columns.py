"""Kernels on changed columns: with their long tails drawn in, or with one more beside them."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from bayeskern.kernels.algebra import Mapped
from bayeskern.kernels.base import Kernel, Tensor
from bayeskern.kernels.leaf import column_spread, standard_targets
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import imputed
from bayeskern.support.parameters import with_parameters

_LEAST_SKEW = 0.7  # which a uniform or a normal column of 50 rows seldom shows
_FEWEST_VALUES = 5  # with fewer, a width already does all that a warp could
_SCALES = 4.0 ** np.arange(-2, 3)  # in sds, from nearly a logarithm to nearly a straight line
_STRAIGHT = 1e4
_RIDGES = np.logspace(-6, 2, 17)  # for each row


def _skewness(X: np.ndarray) -> np.ndarray:
    centred = X - X.mean(axis=0)
    return np.mean(centred**2 * centred, axis=0) / (centred.std(axis=0) ** 3 + 1e-300)


@documented()
@with_parameters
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

    symbol = "warped"
    kernel: Kernel
    origin: Tensor = None
    scale: Tensor = None
    from_rows = "scale"

    def _mapped(self, X: Tensor, xp: Any = np) -> Tensor:
        if self.scale is None:
            return X
        scale = np.asarray(self.scale)
        return scale * xp.arcsinh((X - np.asarray(self.origin)) / scale)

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


@documented()
@with_parameters
class Augmented(Mapped):
    """κ(h(x), h(y)), where h(x) is x followed by the further columns (x − center) · slopes.

    Parameters
    ----------
    slopes : array of shape (n_features, n_further), optional
        If left out, estimators take those of a ridge regression of each output or class on X, and
        none if that mostly recalls its own rows. A direct call then adds no column.
    center : array of shape (n_features,), optional
        Subtracted from the columns. It is learnt with the slopes.

    Examples
    --------
    >>> on_the_sum = bk.kernels.RBF(1.0, columns=[2])
    >>> kernel = bk.kernels.Augmented(on_the_sum, [[1.0], [1.0]])
    >>> kernel([[0.0, 0.0]], [[1.0, -1.0], [1.0, 1.0]]).round(3)
    array([[1.   , 0.135]])
    """

    symbol = "augmented"
    kernel: Kernel
    slopes: Tensor = None
    _: KW_ONLY
    center: Tensor = None
    from_targets = "slopes"

    def _mapped(self, X: Tensor, xp: Any = np) -> Tensor:
        if not self.n_further:
            return X
        moved = X if self.center is None else X - np.asarray(self.center)
        mapped = xp.concatenate([X, moved @ np.asarray(self.slopes)], axis=1)
        return mapped if xp is np else xp.specify_shape(mapped, (None, sum(np.shape(self.slopes))))

    @property
    def n_further(self) -> int:
        return 0 if self.slopes is None else np.shape(self.slopes)[1]

    def validate(self, n_features: int) -> None:
        shape = (n_features, 0) if self.slopes is None else np.shape(self.slopes)
        if shape[:-1] != (n_features,) or np.shape(self.center) not in ((), (n_features,)):
            raise ValueError(
                f"Augmented needs a row of slopes, and any center, for each of the {n_features} "
                f"columns; got slopes of shape {shape}."
            )
        super().validate(n_features + self.n_further)

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        result, X = self, imputed(X)
        if self.slopes is None:
            center, spread = X[0] + (X - X[0]).mean(axis=0), column_spread(X)
            Y = X[:, :0] if y is None or X.shape[1] == 1 else y.reshape(len(X), -1)
            slopes = _ridge_slopes((X - center) / spread, standard_targets(Y))
            result = self.replace(slopes=slopes / spread[:, None], center=center)
        return result.replace(kernel=self.kernel.initialized(result._mapped(X), y))


def _ridge_slopes(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the slopes of least leave-one-out error, scaled to predictions of sd 1.

    A fit that has taken in its rows' own noise would pass that off as signal, so it gives none.
    """
    left, sizes, right = np.linalg.svd(X, full_matrices=False)
    rotated, errors = left.T @ Y, []
    kept = sizes**2 / (sizes**2 + len(X) * _RIDGES[:, None])
    for shares, leverages in zip(kept, kept @ left.T**2 + 1 / len(X), strict=True):
        residuals = Y - left @ (shares[:, None] * rotated)
        errors.append(np.sum((residuals / (1 - leverages[:, None] + 1e-12)) ** 2))
    ridge = len(X) * _RIDGES[np.argmin(np.round(errors, 6))]
    slopes = right.T @ ((sizes / (sizes**2 + ridge))[:, None] * rotated)
    spreads = np.std(X @ slopes, axis=0)
    slopes = slopes[:, spreads > 1e-9] / spreads[spreads > 1e-9]
    fitted = np.sum(Y**2) - np.sum(np.sum(X @ slopes * Y[:, spreads > 1e-9], axis=0) ** 2) / len(X)
    optimism = min(errors) - fitted
    return slopes if optimism < min(fitted, np.sum(Y**2) - min(errors)) else slopes[:, :0]
