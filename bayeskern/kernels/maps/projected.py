"""A kernel on linear combinations of the columns, found from the directions in which y changes."""

from typing import Any, Self

import numpy as np

from bayeskern.kernels.algebra import Mapped
from bayeskern.kernels.base import Kernel, Tensor, is_symbolic
from bayeskern.kernels.maps.directions import METHODS, learn_projection
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import imputed


@documented()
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

    def __init__(
        self,
        kernel: Kernel,
        projection: Tensor = None,
        *,
        center: Tensor = None,
        by: str = "slopes",
    ) -> None:
        self.kernel = kernel
        self.projection = projection
        self.center = center
        self.by = by

    def _mapped(self, X: Tensor, xp: Any = np) -> Tensor:
        moved = X if self.center is None else X - self.center
        return moved if self.projection is None else moved @ self.projection

    @property
    def is_supervised(self) -> bool:
        return self.projection is None or super().is_supervised

    @property
    def is_guarded(self) -> bool:
        return self.projection is not None and super().is_guarded

    @property
    def awaits_data(self) -> bool:
        return self.projection is None or super().awaits_data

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
