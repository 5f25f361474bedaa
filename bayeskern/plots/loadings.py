"""The loadings of a sparse projection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from bayeskern.plots.canvas import axes, escaped
from bayeskern.support.docstrings import documented

_MOST_LABELS = 40
_MOST_WRITTEN_COLUMNS = 10


def feature_labels(given: Sequence[Any] | None, known: Any, count: int) -> list[str]:
    """Return the names given, else those known from a data frame, else x0, x1 and so on."""
    names = known if given is None else given
    if names is None:
        return [f"x{j}" for j in range(count)]
    if len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names for {count} features.")
    return list(map(escaped, names))


@documented()
def plot_loadings(
    estimator: Any, *, feature_names: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the loadings as a grid of features by components, in which zeros are blank.

    Parameters
    ----------
    estimator : estimator
        A fitted model with `components_`, such as `SparsePCA` or `SparseDiscriminantAnalysis`.
    feature_names : sequence, optional
        By default, the names of the columns that it was fitted to.

    Notes
    -----
    Of more than 40 features, those that no component uses are left out.

    Examples
    --------
    >>> X = rng.normal(size=(100, 1)) * [3, 3, 0, 0] + rng.normal(size=(100, 4))
    >>> ax = bk.plots.plot_loadings(bk.SparsePCA(1).fit(X), feature_names=list("abcd"))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['a', 'b', 'c', 'd']
    """
    check_is_fitted(estimator, "components_")
    loadings = np.asarray(estimator.components_).T
    n_features, n_components = loadings.shape
    if not loadings.any():
        raise ValueError("The model has no non-zero loading to draw.")
    names = feature_labels(feature_names, getattr(estimator, "feature_names_in_", None), n_features)
    shown = np.flatnonzero(loadings.any(axis=1) | (n_features <= _MOST_LABELS))
    loadings = loadings[shown]
    size = min(3.5 + 0.6 * n_components, 12), 2 + 0.2 * min(len(shown), _MOST_LABELS)
    ax = axes(ax, figsize=size)
    limit = np.abs(loadings).max()
    image = ax.imshow(
        np.ma.masked_equal(loadings, 0), cmap="coolwarm", vmin=-limit, vmax=limit, aspect="auto"
    )
    image.set_interpolation("nearest")
    ax.figure.colorbar(image, ax=ax, label="loading (blank: exactly zero)")
    rows = np.arange(0, len(shown), -(-len(shown) // _MOST_LABELS))
    ax.set_yticks(rows, [names[j] for j in shown[rows]])
    if len(shown) < n_features:
        ax.set_ylabel(f"the {len(shown):,} of {n_features:,} features in use")
    columns = np.arange(0, n_components, -(-n_components // (2 * _MOST_WRITTEN_COLUMNS)))
    ax.set_xticks(columns, [str(k + 1) for k in columns])
    ax.set_xlabel("component")
    if n_components > _MOST_WRITTEN_COLUMNS:
        return ax
    if hasattr(estimator, "explained_variance_ratio_"):
        shares = estimator.explained_variance_ratio_
        ax.set_xticks(columns, [f"{k + 1}\n{shares[k]:.1%}" for k in columns])
        ax.set_xlabel("component, and its share of the variance")
    if len(shown) <= _MOST_LABELS:
        for (row, column), value in np.ndenumerate(loadings):
            if value:
                color = "white" if abs(value) > 0.75 * limit else "black"
                ax.text(column, row, f"{value:.2g}", ha="center", va="center", size=8, color=color)
    return ax
