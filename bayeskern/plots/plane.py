"""What the plots over two columns share: the points, a grid around them, and the axes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from bayeskern.inputs import column_labels, in_days
from bayeskern.plots.canvas import axes, escaped

_GRID_POINTS = 250
_MARKERS = "os^Dv<>ph*"


def class_style(k: int) -> dict[str, Any]:
    return {"color": f"C{k}", "marker": _MARKERS[k % len(_MARKERS)], "lw": 0}


def extent_of(grid: np.ndarray) -> tuple[float, float, float, float]:
    return grid[0].min(), grid[0].max(), grid[1].min(), grid[1].max()


def two_columns(model: Any, X: ArrayLike) -> np.ndarray:
    check_is_fitted(model)
    if get_tags(model).input_tags.pairwise:
        raise ValueError("A precomputed kernel has no values between the rows to draw.")
    if isinstance(X, pd.DataFrame) and hasattr(model, "feature_names_in_"):
        X = X[list(model.feature_names_in_)]
    points = check_array(in_days(X)[0], dtype=np.float64)
    if points.shape[1] != 2 or model.n_features_in_ != 2:
        raise ValueError(
            f"A boundary is drawn over two columns; the model has {model.n_features_in_} and X "
            f"has {points.shape[1]}."
        )
    return points


def labelled_axes(model: Any, X: ArrayLike, ax: Axes | None) -> Axes:
    ax = axes(ax)
    names = getattr(model, "feature_names_in_", column_labels(X, ["column 0", "column 1"]))
    ax.set(xlabel=escaped(names[0]), ylabel=escaped(names[1]), title=type(model).__name__)
    return ax


def grid_over(points: np.ndarray, padding: float, size: int = _GRID_POINTS) -> np.ndarray:
    span = np.ptp(points, axis=0)
    room = padding * np.where(span > 0, span, 1.0)
    ticks = np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, size)
    return np.array(np.meshgrid(*ticks.T))


def ask(model: Any, method: str, points: np.ndarray) -> np.ndarray:
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        return getattr(model, method)(points)
    frame = pd.DataFrame(points, columns=names)
    for name, kind in zip(names, getattr(model, "time_kinds_", []), strict=False):
        if kind != "number":
            frame[name] = (pd.to_datetime if kind == "date" else pd.to_timedelta)(
                frame[name], unit="D"
            )
    return getattr(model, method)(frame)
