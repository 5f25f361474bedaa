"""A table as one array of numbers, in which a category's cells point to its labels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayeskern.support.inputs import dense, validated

type Labels = dict[int, list[str]]
"""The labels of each column that is a category, by its position."""


@dataclass(frozen=True)
class Cells:
    """Rows × the user's columns. Times are in days, and a missing cell is NaN."""

    values: np.ndarray
    labels: Labels = field(default_factory=dict)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a model can take the values as they are."""
        return not self.labels and not np.isnan(self.values).any()

    def after(self, earlier: np.ndarray) -> Self:
        """Return these rows below earlier ones, whose labels these were read with."""
        return replace(self, values=np.vstack([earlier, self.values]))


def as_table(X: Any) -> Any:
    """Return a series or a vector as a table of one column, and a table as it is."""
    if hasattr(X, "to_frame"):
        return X.to_frame()
    is_frame = hasattr(type(X), "columns")
    return X if is_frame or np.ndim(X) != 1 else np.asarray(X)[:, None]


def read_cells(
    estimator: Any, X: Any, known: Labels | None, y: Any = "no_validation", **checks: Any
) -> tuple[Cells, Any]:
    """Check X and any y as scikit-learn does, and return both.

    ``known`` is None for a new fit. Otherwise it holds the fit's labels, which keep their places.
    """
    labels: Labels = {}
    X = dense(X)
    if known or type(X) is not np.ndarray or X.dtype.kind in "OSUT":
        from bayeskern.encoding.frames import coded  # pandas is slow to import

        X, labels = coded(X, known, getattr(estimator, "time_kinds_", []))
    result = validated(
        estimator, X, y, reset=known is None, ensure_all_finite="allow-nan", **checks
    )
    values, y = result if isinstance(result, tuple) else (result, None)
    return Cells(values, labels), y
