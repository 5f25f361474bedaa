"""The loadings of a sparse projection, and a linear model's regularisation paths."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from sklearn.linear_model import lars_path
from sklearn.utils import check_X_y
from sklearn.utils.validation import check_is_fitted

from bayeskern.estimators import ARDRegressor
from bayeskern.plots.canvas import axes, escaped
from bayeskern.reduction.elastic_net import tie_breakers
from bayeskern.reduction.projection import centre, principal_axes, unit_columns
from bayeskern.runtime.progress import reported
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import column_labels, in_days

_MOST_LABELS = 40
_MOST_WRITTEN_COLUMNS = 10
_MOST_NAMED = 10
_X_LABELS = {
    "lasso": "l1 norm of the lasso's coefficients",
    "lar": "l1 norm of the least-angle coefficients",
    "ridge": "l2 norm of the ridge coefficients",
}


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
    non_zero = np.ma.masked_equal(loadings, 0)
    image = ax.imshow(non_zero, cmap="coolwarm", vmin=-limit, vmax=limit, aspect="auto")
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


@reported
@documented()
def plot_path(
    X: ArrayLike,
    y: ArrayLike,
    method: Literal["lasso", "lar", "ridge"] = "lasso",
    *,
    feature_names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each coefficient as the penalty falls, and mark the coefficients that ARD chooses.

    Features are standardised. The marks stand where the path has the same norm as they do: ARD
    has a penalty for each feature, so they need not lie on the path.

    Parameters
    ----------
    y : array of shape (n_samples,)
        Their targets.
    method : {"lasso", "lar", "ridge"}, default='lasso'
        The lasso, least-angle regression or ridge regression.
    feature_names : sequence, optional
        By default X's column names. The ten features with the largest coefficients are named.

    Examples
    --------
    >>> X = rng.normal(size=(60, 3))
    >>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
    >>> bk.plots.plot_path(X, y).get_ylabel()
    'change in y per standard deviation of the feature'
    """
    if method not in _X_LABELS:
        raise ValueError(f"method must be one of {list(_X_LABELS)}, not {method!r}.")
    days = in_days(X)[0]
    rows, target = check_X_y(days, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
    names = feature_labels(feature_names, column_labels(X), rows.shape[1])
    unit, target = unit_columns(centre(rows)[0]), centre(target.astype(np.float64))[0]
    if not (target @ unit).any():
        raise ValueError("There is no path to draw: y is constant, or no column of X bears on it.")
    path = _path(unit, target, method) / np.sqrt(len(rows))
    ard = ARDRegressor(calibrate=False, fit_intercept=False).fit(unit, target).coef_
    ard = ard / np.sqrt(len(rows))
    order = 2 if method == "ridge" else 1
    norms, mark = np.linalg.norm(path, order, axis=0), float(np.linalg.norm(ard, order))

    ax = axes(ax, figsize=(7.5, 4.5))
    sizes = np.abs(path).max(axis=1)
    ranked = np.lexsort((-sizes, -np.abs(ard)))
    named, rest = np.sort(ranked[:_MOST_NAMED]), ranked[_MOST_NAMED:]
    ax.axvline(mark, color="0.4", linestyle="dashed", linewidth=0.8)
    ax.plot(norms, path[rest[sizes[rest] > 0]].T, color="0.8", linewidth=0.6)
    colors = np.full(len(ard), "0.8", dtype=object)
    colors[named] = [f"C{place}" for place in range(len(named))]
    handles = [ax.plot(norms, path[j], color=colors[j], label=names[j])[0] for j in named]
    kept = np.flatnonzero(ard)
    ax.scatter(np.full(len(kept), mark), ard[kept], c=list(colors[kept]), edgecolors="k", zorder=3)
    label = f"ARD ({len(kept)} of {len(ard)} kept)"
    handles.append(Line2D([], [], color="0.4", ls="dashed", marker="o", mfc="w", label=label))
    ax.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set(xlabel=_X_LABELS[method], ylabel="change in y per standard deviation of the feature")
    return ax


def _path(unit: np.ndarray, target: np.ndarray, method: str) -> np.ndarray:
    """Return coefficients of shape (n_features, n_points), from zero towards least squares."""
    correlations = target @ unit
    if method == "ridge":
        squares, axes = principal_axes(unit)
        penalties = np.geomspace(1e3 * squares[0], 1e-3 * squares[-1], 200)
        return axes @ ((correlations @ axes)[:, None] / (squares[:, None] + penalties))
    # LARS stops at an absolute penalty, so it must not see the units of y.
    scale = len(unit) / np.abs(correlations).max()
    design, steps = unit * tie_breakers(unit.shape[1]), 8 * min(unit.shape)
    return lars_path(design, target * scale, method=method, max_iter=steps)[2] / scale
