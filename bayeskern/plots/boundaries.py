"""The boundaries of classifiers and novelty detectors fitted to two columns."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from numpy.typing import ArrayLike
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bayeskern.comparison.predictions import Predictions
from bayeskern.plots.canvas import axes, escaped, label, legend, point_size
from bayeskern.plots.fits import ring_vectors
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import column_labels, in_days

_MOST_WIDENINGS, _SURFACE_POINTS = 6, 120
_GRID_POINTS = 250
_MARKERS = "os^Dv<>ph*"


@documented()
def plot_novelty_boundary(detector: Any, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the region that a detector calls familiar, and the rows of X inside and outside it.

    Parameters
    ----------
    detector : estimator
        A fitted `Hypersphere`, `CentroidNovelty` or scikit-learn outlier detector.
    X : array or DataFrame of shape (n_samples, 2)
        The rows to show. If they are the training rows, the support vectors are ringed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> bk.plots.plot_novelty_boundary(bk.Hypersphere(nu=0.1).fit(X), X).get_xlabel()
    'column 0'
    """
    points = _two_columns(detector, X)
    # The boundary may lie well outside the rows, so widen the view until it is all in sight.
    for padding in 0.15 * 1.6 ** np.arange(_MOST_WIDENINGS):
        scores = _on_grid(detector, "decision_function", _grid_over(points, padding, 60))
        if max(scores[[0, -1]].max(), scores[:, [0, -1]].max()) < 0:
            break
    ax = _labelled_axes(detector, X, ax)
    grid = _grid_over(points, 1.2 * padding)
    scores = _on_grid(detector, "decision_function", grid)
    if scores.max() > 0:
        ax.contourf(*grid, scores, levels=[0, scores.max()], colors="C0", alpha=0.13)
    _contour(ax, grid, scores, [0], "boundary")
    novel = _ask(detector, "predict", points) < 0
    for rows, text, color, marker in (
        (points[~novel], "familiar", "C0", "o"),
        (points[novel], "novel", "C3", "X"),
    ):
        if len(rows):
            ax.scatter(rows[:, 0], rows[:, 1], s=16, color=color, marker=marker, lw=0, label=text)
    return _finished(ax, detector, points, grid)


@documented()
def plot_class_boundary(
    classifier: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Draw the region that a classifier gives to each class, and its margin if it has one.

    Parameters
    ----------
    classifier : estimator
        Any fitted classifier.
    X : array or DataFrame of shape (n_samples, 2)
        The rows to show. If they are the training rows, the support vectors are ringed.
    y : array of shape (n_samples,)
        Their labels.

    Examples
    --------
    >>> X, y = [[1, 0.1], [1, -0.1], [0.1, 1], [-0.1, 1]], ["a", "a", "b", "b"]
    >>> bk.plots.plot_class_boundary(bk.MarginClassifier().fit(X, y), X, y).get_xlabel()
    'column 0'
    """
    points, labels, classes = _two_columns(classifier, X), np.ravel(y), classifier.classes_
    check_consistent_length(points, labels)
    if unknown := set(labels.tolist()) - set(classes.tolist()):
        raise ValueError(f"y has labels that the classifier was not fitted to: {unknown}.")
    ax = _labelled_axes(classifier, X, ax)
    grid = _grid_over(points, 0.15)
    colors = [f"C{k}" for k in range(len(classes))]
    regions = np.searchsorted(classes, _on_grid(classifier, "predict", grid))
    _shade(ax, grid, regions, cmap=ListedColormap(colors), clim=(0, len(classes) - 1), alpha=0.13)
    if len(classes) == 2 and hasattr(classifier, "decision_function"):
        scores = _on_grid(classifier, "decision_function", grid)
        _contour(ax, grid, scores, [0], "boundary")
        if margin := getattr(classifier, "margin_", 0.0):
            _contour(ax, grid, scores, [-margin, margin], "margin", ls="dashed")
    for k, name in enumerate(classes):
        _scatter_class(ax, points[labels == name], k, escaped(f"class {name}"), 16)
    return _finished(ax, classifier, points, grid)


@documented(plot_class_boundary)
def plot_decision_surface(classifier: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw class probabilities over two columns, paler where the classifier is less sure.

    Parameters
    ----------
    classifier : estimator
        Any fitted classifier with ``predict_proba``.
    X : array or DataFrame of shape (n_samples, 2)
        The rows to show. If they are the training rows, the relevance vectors are ringed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> y = X[:, 0] > 0
    >>> bk.plots.plot_decision_surface(bk.ARDClassifier().fit(X, y), X, y).get_xlabel()
    'column 0'
    """
    if not hasattr(classifier, "predict_proba"):
        raise ValueError("This model gives no class probabilities; see plot_class_boundary.")
    points, classes = _two_columns(classifier, X), classifier.classes_
    seen, grid = Predictions.of(classifier, X, y), _grid_over(points, 0.15, _SURFACE_POINTS)
    chances = _on_grid(classifier, "predict_proba", grid)
    second, first = np.moveaxis(np.sort(chances, axis=-1)[..., -2:], -1, 0)
    colors = np.array([to_rgb(f"C{k}") for k in range(len(classes))])
    image = 1 - 0.45 * (first - second)[..., None] * (1 - colors[chances.argmax(axis=-1)])
    ax = _labelled_axes(classifier, X, ax)
    _shade(ax, grid, image, interpolation="bilinear")
    for k, name in enumerate(classes):
        lead = chances[..., k] - np.delete(chances, k, axis=-1).max(axis=-1)
        _contour(ax, grid, lead, [0], lw=1)
        _scatter_class(ax, points[seen.observed == name], k, label(name), point_size(len(points)))
    _contour(ax, grid, first, [0.9], "90% sure", color="0.3", lw=0.7, ls="dashed")
    ring_vectors(ax, classifier, X, points)
    return legend(ax)


def _on_grid(model: Any, method: str, grid: np.ndarray) -> np.ndarray:
    return _ask(model, method, grid.reshape(2, -1).T).reshape(*grid.shape[1:], -1).squeeze()


def _shade(ax: Axes, grid: np.ndarray, image: np.ndarray, **style: Any) -> None:
    extent = grid[0].min(), grid[0].max(), grid[1].min(), grid[1].max()
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", **style)


def _scatter_class(ax: Axes, rows: np.ndarray, k: int, text: str, size: float) -> None:
    marker = _MARKERS[k % len(_MARKERS)]
    ax.scatter(rows[:, 0], rows[:, 1], s=size, color=f"C{k}", marker=marker, lw=0, label=text)


def _contour(
    ax: Axes, grid: np.ndarray, scores: np.ndarray, levels: list[float], text: str = "", **line: Any
) -> None:
    """Draw the levels that the scores cross, with ``text`` in the legend."""
    line = {"color": "0.15", "ls": "solid", "lw": 1.1, **line}
    if crossed := [level for level in levels if scores.min() < level < scores.max()]:
        style = {"colors": line["color"], "linestyles": line["ls"], "linewidths": line["lw"]}
        ax.contour(*grid, scores, levels=crossed, **style)
        if text:
            ax.plot([], [], label=text, **line)


def _finished(ax: Axes, model: Any, points: np.ndarray, grid: np.ndarray) -> Axes:
    """Ring the support vectors that are among the points, and add the legend."""
    vectors = getattr(model, "support_vectors_", np.empty((0, 2)))
    shown = vectors[np.isin(vectors @ [1, 1j], points @ [1, 1j])]
    if len(shown):
        ax.scatter(
            shown[:, 0], shown[:, 1], s=55, fc="none", ec="0.3", lw=0.6, label="support vector"
        )
    ax.set(xlim=(grid[0].min(), grid[0].max()), ylim=(grid[1].min(), grid[1].max()))
    return legend(ax, loc="best")


def _two_columns(model: Any, X: ArrayLike) -> np.ndarray:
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


def _labelled_axes(model: Any, X: ArrayLike, ax: Axes | None) -> Axes:
    ax = axes(ax)
    names = getattr(model, "feature_names_in_", column_labels(X, ["column 0", "column 1"]))
    ax.set(xlabel=escaped(names[0]), ylabel=escaped(names[1]), title=type(model).__name__)
    return ax


def _grid_over(points: np.ndarray, padding: float, size: int = _GRID_POINTS) -> np.ndarray:
    span = np.ptp(points, axis=0)
    room = padding * np.where(span > 0, span, 1.0)
    ticks = np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, size)
    return np.array(np.meshgrid(*ticks.T))


def _ask(model: Any, method: str, points: np.ndarray) -> np.ndarray:
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        return getattr(model, method)(points)
    frame = pd.DataFrame(points, columns=names)
    for name, kind in zip(names, getattr(model, "time_kinds_", []), strict=False):
        if kind != "number":
            as_time = pd.to_datetime if kind == "date" else pd.to_timedelta
            frame[name] = as_time(frame[name], unit="D")
    return getattr(model, method)(frame)
