"""How a fit was reached: the optimiser's steps, and the choice of the kernel's width."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from bayeskern.comparison.engines import sparse_step
from bayeskern.plots.canvas import axes, legend, log_axis, point_size
from bayeskern.support.conventions import position
from bayeskern.support.docstrings import documented

_ACTIONS = {"add": ("C2", "^"), "delete": ("C3", "v"), "re-estimate": ("C0", ".")}
_BESIDE = {
    "log_evidence": "maximised log evidence",
    "log_z": "log marginal likelihood",
    "vectors": "vectors",
    "rmse": "held-out RMSE",
    "coverage": "held-out 95% coverage",
    "accuracy": "held-out accuracy",
}
_DEEPEST_SCORE = 3.0


def _of_output(estimator: Any, attribute: str, output: Any) -> Any:
    model = sparse_step(estimator)
    check_is_fitted(model)
    values = getattr(model, attribute)
    if len(model.fits_) == 1:
        return values
    return values[position(output, model.output_names_, "output")]


def _second_axis(ax: Axes, x: Any, y: Any, text: str, **style: Any) -> None:
    twin = ax.twinx()
    style.update(color="C1", lw=1.2)
    twin.plot(x, y, **style)
    twin.set_ylabel(text, color=style["color"])
    twin.tick_params(axis="y", labelcolor=style["color"])
    if text == "vectors":
        twin.set_ylim(bottom=0)
        twin.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.plot([], [], label=f"{text} (right)", **style)
    ax.set_zorder(twin.get_zorder() + 1)
    ax.patch.set_visible(False)


@documented()
def plot_history(estimator: Any, *, output: Any = 0, ax: Axes | None = None) -> Axes:
    """Draw the log evidence and the number of vectors after each step; for VI, the ELBO.

    Parameters
    ----------
    estimator : estimator
        A fitted RVR, RVC, ARDRegressor or ARDClassifier, or a pipeline that ends in one.

    Examples
    --------
    >>> bk.plots.plot_history(model).get_ylabel()
    'log evidence'
    """
    elbo, steps = (_of_output(estimator, name, output) for name in ("elbo_trace_", "history_"))
    ax = axes(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if elbo is not None:
        ax.plot(np.arange(1, len(elbo) + 1), elbo)
        ax.set(xlabel="step", ylabel="ELBO")
        return ax
    ax.set(xlabel="step", ylabel="log evidence")
    if steps.empty:
        ax.set_title("No basis was worth adding")
        return ax
    ax.plot(steps.index + 1, steps["log_evidence"], color="0.6", lw=0.8, zorder=1)
    for action, taken in steps.groupby("action"):
        color, marker = _ACTIONS.get(action, ("C4", "o"))
        size = 2.5 * point_size(len(steps))
        turns = taken.index + 1
        ax.scatter(turns, taken["log_evidence"], size, color, marker=marker, label=action, lw=0)
    _second_axis(ax, steps.index + 1, steps["n_vectors"], "vectors", drawstyle="steps-post")
    return legend(ax, loc="lower right")


@documented()
def plot_width_curve(
    curve: xr.Dataset, *, beside: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw held-out log score against the kernel's width, with one standard error each way.

    A triangle on the lower edge marks a score that is too low to show.

    Parameters
    ----------
    curve : xarray.Dataset
        From `bayeskern.width_curve`.
    beside : {"log_evidence", "log_z", "vectors", "rmse", "coverage", "accuracy"}, optional
        What the right axis shows: by default the evidence if there is one, or else the vectors.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> curve = bk.width_curve(bk.RVR("rbf"), X, y, [1.0, 3.0])
    >>> bk.plots.plot_width_curve(curve).get_ylabel()
    'held-out log score, nats a row'
    """
    if not isinstance(curve, xr.Dataset):
        raise TypeError("curve must be the result of bayeskern.width_curve(model, X, y).")
    present = [name for name in _BESIDE if name in curve and curve[name].notnull().any()]
    if beside is not None and beside not in present:
        raise ValueError(f"beside must be one of {present}; got {beside!r}.")
    beside, (dim,) = beside or present[0], curve["log_score"].dims
    x, score, se = curve[dim].values, curve["log_score"].values, curve["se"].values
    ax, best = axes(ax), np.nanargmax(score)
    floor = score[best] - _DEEPEST_SCORE  # lest one disaster flatten the rest
    is_below = score < floor
    score = np.where(is_below, np.nan, score)  # a line to it would drop at its neighbour's width
    ax.fill_between(x, score - se, score + se, color="C0", alpha=0.2, lw=0)
    ax.plot(x, score, marker="o", ms=4, color="C0", label="held-out log score")
    ax.axvline(x[best], color="C0", lw=0.8, ls=":")
    if is_below.any():
        ax.set_ylim(floor, score[best] + 0.15 * _DEEPEST_SCORE)
        ax.plot(x[is_below], np.full(is_below.sum(), floor), "v", color="C0", clip_on=False)
    _second_axis(ax, x, curve[beside].values, _BESIDE[beside], marker="s", ms=3, ls="--")
    log_axis(ax, x)
    ax.set(xlabel=str(dim).replace("_", " "), ylabel="held-out log score, nats a row")
    return legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


@documented()
def plot_sparsity_curve(
    curve: xr.Dataset, *, beside: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw held-out log score against the vectors kept.

    Parameters
    ----------
    curve : xarray.Dataset
        From `bayeskern.sparsity_curve`.
    beside : str, optional
        The variable that the right axis shows; by default the RMSE or the accuracy.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> curve = bk.sparsity_curve(bk.RVR("rbf(2.5)"), X, y, [1, 3])
    >>> bk.plots.plot_sparsity_curve(curve).get_xlabel()
    'vectors'
    """
    beside = beside or ("rmse" if "rmse" in curve else "accuracy")
    kept = curve.swap_dims(max_vectors="vectors").sortby("vectors")
    return plot_width_curve(kept, beside=beside, ax=ax)
