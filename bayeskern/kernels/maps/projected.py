"""A kernel on linear combinations of the columns, found from the directions in which y changes."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from bayeskern.kernels.algebra import Mapped
from bayeskern.kernels.base import Kernel, Tensor, is_symbolic
from bayeskern.kernels.families.radial import decay, squared_distances
from bayeskern.kernels.leaf import column_spread, standard_targets
from bayeskern.solvers.gaussian_process import Spectrum
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import imputed
from bayeskern.support.parameters import with_parameters
from bayeskern.support.rows import fixed_sample

MOST_PILOT_ROWS = 600

_ROWS_TO_SCAN = 160
_MOST_DIRECTIONS = 64
_LEAST_SIZE = 1e-6  # of a direction, beside the largest
_PILOT_WIDTHS = (0.7, 2.0, 6.0)  # in units of the standardised rows' total spread
_RIDGES = np.exp(np.arange(-20.0, 3.0, 0.5))
_LEAST_SCATTER, _LEAST_SHRINKAGE = 0.02, 0.002


@documented()
@with_parameters
class Projected(Mapped):
    """κ((x − center) P, (y − center) P): a kernel that sees directions instead of columns.

    A width that ``kernel`` leaves out is one number for all directions.

    Parameters
    ----------
    projection : array of shape (n_features, n_directions), optional
        P. Estimators learn it if it is left out; in a direct call it then counts as the identity.
    center : float or array of shape (n_features,), optional
        Subtracted from the columns. It is learnt with the projection.
    by : {"slopes", "scatter"}, default='slopes'
        How P is learnt: by stretching the directions in which a pilot fit is steep, or by
        shrinking those in which the rows of one class scatter.

    Examples
    --------
    >>> along_sum = bk.kernels.Projected(bk.kernels.RBF(1.0), [[1.0], [1.0]])
    >>> along_sum([[0.0, 0.0]], [[1.0, -1.0], [1.0, 1.0]]).round(3)
    array([[1.   , 0.135]])
    """

    symbol = "projected"
    kernel: Kernel
    projection: Tensor = None
    _: KW_ONLY
    center: Tensor = None
    by: str = "slopes"
    from_targets = "projection"

    def _mapped(self, X: Tensor, xp: Any = np) -> Tensor:
        moved = X if self.center is None else X - self.center
        return moved if self.projection is None else moved @ self.projection

    @property
    def is_guarded(self) -> bool:
        return self.projection is not None and super().is_guarded

    def validate(self, n_features: int) -> None:
        if self.by not in METHODS:
            raise ValueError(f"Projected's by must be one of {list(METHODS)}; got {self.by!r}.")
        if not is_symbolic(self.center) and np.shape(self.center) not in ((), (n_features,)):
            raise ValueError(f"Projected's center must be one number or {n_features}.")
        if is_symbolic(self.projection):
            return
        if self.projection is not None:
            shape = np.shape(self.projection)
            if len(shape) != 2 or shape[0] != n_features or not np.isfinite(self.projection).all():
                raise ValueError(
                    f"Projected's projection must be a finite matrix with a row for each of the "
                    f"{n_features} columns; got shape {shape}."
                )
            n_features = shape[1]
        super().validate(n_features)

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        result, X = self, imputed(X)
        if self.projection is None:
            center = X[0] + (X - X[0]).mean(axis=0) if self.center is None else self.center
            result = self.replace(projection=learn_projection(X, y, self.by), center=center)
        projected = result._mapped(X)
        width = float(np.sqrt(projected.var(axis=0).sum())) / 2 or 1.0
        widths = set(self.kernel.widths()) & set(self.kernel.free_parameters())
        inner = self.kernel.initialized(projected, y)
        return result.replace(kernel=inner.replace(**dict.fromkeys(widths, width)))


def learn_projection(X: np.ndarray, y: np.ndarray | None, by: str) -> np.ndarray:
    """Return a matrix of columns × directions under which the rows have a total variance of 1."""
    spread = column_spread(X)
    rows = fixed_sample(len(X), MOST_PILOT_ROWS)
    standard = (X[rows] - X[rows[0]]) / spread
    standard -= standard.mean(axis=0)
    if not standard.any():
        return np.zeros((X.shape[1], 1))
    targets = np.zeros(0) if y is None else standard_targets(y.reshape(len(X), -1)[rows])
    # With nothing to predict, the rows' own principal directions are all there is to go by.
    projection = METHODS[by](standard, targets) if targets.size else _principal(standard)[1]
    size = np.sqrt((standard @ projection).var(axis=0).sum())
    return projection / (size or 1.0) / spread[:, None]


def _principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading singular values, and their directions as columns."""
    _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
    count = max(np.count_nonzero(sizes[:_MOST_DIRECTIONS] > _LEAST_SIZE * sizes[0]), 1)
    return sizes[:count], directions[:count].T


def _by_slopes(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Stretch the principal directions of a Gaussian process's slopes at the rows.

    Each grows with the square root of its typical slope, which keeps those that are underrated.
    """
    distances = squared_distances(X, X, np) / (-2 * X.var(axis=0).sum())
    few = distances[:_ROWS_TO_SCAN, :_ROWS_TO_SCAN]
    spectra = [Spectrum(decay(few / width**2, np)) for width in _PILOT_WIDTHS]
    losses = np.array([each.profile(Y[: len(few)]).losses(_RIDGES) for each in spectra])
    width, ridge = np.unravel_index(np.argmin(np.round(losses, 4)), losses.shape)
    K = decay(distances / _PILOT_WIDTHS[width] ** 2, np)
    weights = np.linalg.solve(K + _RIDGES[ridge] * np.eye(len(K)), Y)
    slopes = X[:0]
    for column in weights.T:  # the triangle holds the inner products of all slopes so far
        weighted = K @ (column[:, None] * X) - (K @ column)[:, None] * X
        slopes = np.linalg.qr(np.vstack([slopes, weighted]), mode="r")
    sizes, directions = _principal(slopes)
    return directions * np.sqrt(sizes)


def _by_scatter(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Shrink the directions in which rows with the same y scatter, halfway to whitening them.

    Halfway, because a wide kernel's bases weigh each direction by the rows' spread once more.
    """
    from sklearn.covariance import ledoit_wolf_shrinkage  # slow to import

    scatter = X - Y @ np.linalg.lstsq(Y, X, rcond=_LEAST_SIZE)[0]
    spread = np.sqrt(scatter.var(axis=0) + _LEAST_SCATTER)
    span = _principal(X / spread)[1]
    scatter = scatter / spread @ span
    shrinkage = np.clip(ledoit_wolf_shrinkage(scatter), _LEAST_SHRINKAGE, 1.0)
    values, vectors = np.linalg.eigh(scatter.T @ scatter / len(X))
    return span @ vectors * ((1 - shrinkage) * values + shrinkage) ** -0.25 / spread[:, None]


METHODS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "slopes": _by_slopes,
    "scatter": _by_scatter,
}
