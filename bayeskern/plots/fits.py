"""A regressor's curve along one input, and the rings on the rows that a model keeps."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from bayeskern.comparison.predictions import Predictions, final_step, predictive
from bayeskern.encoding.cells import as_pandas, read_cells
from bayeskern.model.data import WithheldData
from bayeskern.plots.canvas import axes, label, legend, point_size
from bayeskern.support.conventions import position
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import in_days

_CURVE_POINTS = 400


@documented()
def plot_fit(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    feature: Any = 0,
    output: Any = 0,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a regressor's mean and predictive band along one feature, with its relevance vectors.

    Other features are held at their medians, and each row is drawn at the curve plus its residual.

    Parameters
    ----------
    estimator : estimator
        Any fitted regressor or pipeline.
    X : array or DataFrame of shape (n_samples, n_features)
        The rows to show. If they are the training rows, the relevance vectors are ringed.
    y : array of shape (n_samples,) or (n_samples, n_outputs)
        Their targets.
    feature : str or int, default=0
        The column along which to draw, by name or position.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> bk.plots.plot_fit(bk.RVR("rbf").fit(X, y), X, y).get_ylabel()
    'y'
    """
    if is_classifier(estimator) or get_tags(estimator).input_tags.pairwise:
        raise ValueError("plot_fit draws a regressor on features, not classes or a kernel matrix.")
    X = as_pandas(X)
    seen, frame = Predictions.of(estimator, X, y), pd.DataFrame(X)
    column = position(feature, frame.columns, "feature")
    k = position(output, seen.outputs, "output")
    name = frame.columns[column]
    if frame.dtypes.iloc[column].kind not in "biuf":
        raise ValueError(f"Feature {name!r} is not a number; choose another with feature=.")
    x = frame.iloc[:, column].to_numpy(dtype=np.float64)

    def along(values: np.ndarray) -> tuple[np.ndarray, Any]:
        rows = frame.iloc[np.zeros(len(values), dtype=int)].reset_index(drop=True)
        for j, (_, series) in enumerate(frame.items()):
            is_number = series.dtype.kind in "iuf"
            typical = series.median() if is_number else series.mode(dropna=False).iloc[0]
            rows.isetitem(j, values if j == column else np.full(len(values), typical))
        return predictive(estimator, rows if isinstance(X, pd.DataFrame) else rows.to_numpy())

    room = 0.05 * (np.nanmax(x) - np.nanmin(x)) or 1.0
    grid = np.linspace(np.nanmin(x) - room, np.nanmax(x) + room, _CURVE_POINTS)
    (mean, distribution), is_slice = along(grid), frame.shape[1] > 1
    shown = (seen.observed - seen.predicted + along(x)[0])[:, k]
    ax = axes(ax)
    if distribution is not None:
        band = np.reshape(distribution.interval(prob), (2, *mean.shape))[..., k]
        ax.fill_between(grid, *band, color="C0", alpha=0.2, lw=0, label=f"{100 * prob:g}% interval")
    ax.plot(grid, mean[:, k], color="C0", label="mean")
    rows_label = "curve + residual" if is_slice else "observed"
    ax.scatter(x, shown, s=point_size(len(x)), color="0.4", lw=0, label=rows_label)
    ring_vectors(ax, estimator, X, np.column_stack([x, shown]), k)
    is_named = isinstance(X, pd.DataFrame)
    ax.set(
        xlabel=label(name) if is_named else f"column {name}" if is_slice else "x",
        ylabel=label(seen.outputs[k]),
        title="Other features at their medians" if is_slice else "",
        xlim=grid[[0, -1]],
    )
    return legend(ax)


def ring_vectors(ax: Axes, estimator: Any, X: Any, points: np.ndarray, output: int = 0) -> None:
    """Ring the kept rows. Under sampling, a ring is as dark as its row is likely to be kept."""
    model, given_rows = final_step(estimator, X)
    rows, size = in_days(given_rows)[0], 5.5 * point_size(len(points))
    if hasattr(model, "support_vectors_"):
        given, kept = np.asarray(rows), model.support_
        if np.all(kept < len(given)) and np.array_equal(given[kept], model.support_vectors_):
            x, y = points[kept].T
            ax.scatter(x, y, size, fc="none", ec="k", lw=0.6, label="support vector")
    if not hasattr(model, "relevance_vectors_"):
        return
    fit = model.fits_[min(output, len(model.fits_) - 1)]
    kept = fit.posterior.basis.vectors
    if not len(kept) or kept.max() >= len(points) or not _are_training_rows(model, fit, given_rows):
        return
    colors, text = np.tile([*to_rgb("k"), 1.0], (len(kept), 1)), "relevance vector"
    if not fit.posterior.is_normal:
        chances = fit.posterior.inclusion().max(axis=0)
        order = np.argsort(-chances)
        kept, colors[:, 3] = kept[order], chances[order] / chances.max()
        text = f"inclusion, up to {chances.max():.2f}"
    width = 1.2 if len(kept) <= 30 else 0.6
    ax.scatter(points[kept, 0], points[kept, 1], size, fc="none", ec=colors, lw=width, label=text)


def _are_training_rows(model: Any, fit: Any, X: Any) -> bool:
    if isinstance(fit.model.data, WithheldData):
        return False
    if model._cells is None:
        return np.array_equal(in_days(X)[0], fit.model.data.given_X)
    given = read_cells(model, X, model._cells.labels)[0]
    return np.array_equal(given.values, model._cells.values, equal_nan=True)
