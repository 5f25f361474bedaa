"""The boundaries of classifiers and novelty detectors fitted to two columns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length

from bayeskern.docstrings import documented
from bayeskern.plots.canvas import escaped, legend
from bayeskern.plots.plane import ask, class_style, extent_of, grid_over, labelled_axes, two_columns

_MOST_WIDENINGS = 6


@documented()
def plot_novelty_boundary(detector: Any, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the region that a detector calls familiar, and the rows of X inside and outside it.

    Parameters
    ----------
    detector : estimator
        A fitted `Hypersphere`, `CentroidNovelty` or scikit-learn outlier detector.
    X : array or DataFrame of shape (n_samples, 2)
        The rows to show. If they are the training rows, the support vectors are ringed.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> bk.plots.plot_novelty_boundary(bk.Hypersphere(nu=0.1).fit(X), X).get_xlabel()
    'column 0'
    """
    points = two_columns(detector, X)
    # The boundary may lie well outside the rows, so widen the view until it is all in sight.
    for padding in 0.15 * 1.6 ** np.arange(_MOST_WIDENINGS):
        scores = _on_grid(detector, "decision_function", grid_over(points, padding, 60))
        if max(scores[[0, -1]].max(), scores[:, [0, -1]].max()) < 0:
            break
    ax = labelled_axes(detector, X, ax)
    grid = grid_over(points, 1.2 * padding)
    scores = _on_grid(detector, "decision_function", grid)
    if scores.max() > 0:
        ax.contourf(*grid, scores, levels=[0, scores.max()], colors="C0", alpha=0.13)
    _contour(ax, grid, scores, [0], "solid", "boundary")
    novel = ask(detector, "predict", points) < 0
    for chosen, label, color, marker in (
        (~novel, "familiar", "C0", "o"),
        (novel, "novel", "C3", "X"),
    ):
        if chosen.any():
            ax.scatter(
                points[chosen, 0],
                points[chosen, 1],
                s=16,
                color=color,
                marker=marker,
                lw=0,
                label=label,
            )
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

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[1, 0.1], [1, -0.1], [0.1, 1], [-0.1, 1]], ["a", "a", "b", "b"]
    >>> bk.plots.plot_class_boundary(bk.MarginClassifier().fit(X, y), X, y).get_xlabel()
    'column 0'
    """
    points, labels, classes = two_columns(classifier, X), np.ravel(y), classifier.classes_
    check_consistent_length(points, labels)
    if unknown := set(labels.tolist()) - set(classes.tolist()):
        raise ValueError(f"y has labels that the classifier was not fitted to: {unknown}.")
    ax = labelled_axes(classifier, X, ax)
    grid = grid_over(points, 0.15)
    colors = [f"C{k}" for k in range(len(classes))]
    regions = np.searchsorted(classes, _on_grid(classifier, "predict", grid))
    ax.imshow(
        regions,
        cmap=ListedColormap(colors),
        vmin=0,
        vmax=len(classes) - 1,
        alpha=0.13,
        extent=extent_of(grid),
        origin="lower",
        aspect="auto",
    )
    if len(classes) == 2 and hasattr(classifier, "decision_function"):
        scores = _on_grid(classifier, "decision_function", grid)
        _contour(ax, grid, scores, [0], "solid", "boundary")
        if margin := getattr(classifier, "margin_", 0.0):
            _contour(ax, grid, scores, [-margin, margin], "dashed", "margin")
    for k, name in enumerate(classes):
        rows = points[labels == name]
        ax.scatter(rows[:, 0], rows[:, 1], s=16, label=escaped(f"class {name}"), **class_style(k))
    return _finished(ax, classifier, points, grid)


def _on_grid(model: Any, method: str, grid: np.ndarray) -> np.ndarray:
    return ask(model, method, grid.reshape(2, -1).T).reshape(grid.shape[1:])


def _contour(
    ax: Axes, grid: np.ndarray, scores: np.ndarray, levels: list[float], style: str, label: str
) -> None:
    if crossed := [level for level in levels if scores.min() < level < scores.max()]:
        ax.contour(*grid, scores, levels=crossed, colors="0.15", linestyles=style, linewidths=1.1)
        ax.plot([], [], color="0.15", linestyle=style, linewidth=1.1, label=label)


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
