"""The results of method studies."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.stats import kstwo

from bayeskern.plots.canvas import axes, label, legend, log_axis
from bayeskern.support.docstrings import documented


@documented()
def plot_ranks(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw how far the distribution of each quantity's ranks lies from the uniform.

    A hump means that the draws are too high or too low. A wave that starts upwards means that
    they are too narrow, and one that starts downwards too wide.

    Parameters
    ----------
    result : xarray.Dataset
        From `sbc`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10, 2))
    >>> model = bk.ARDRegressor(inference="mcmc", draws=50, chains=1, thin=1)
    >>> bk.plots.plot_ranks(bk.sbc(model, X, n_simulations=20)).get_xlabel()
    'rank of the truth, as a fraction'
    """
    ranks, n_ranks = result["rank"].transpose("quantity", "simulation"), int(result["n_draws"]) + 1
    (n_quantities, count), levels = ranks.shape, np.linspace(0, 1, n_ranks + 1)
    ax, reach = axes(ax, figsize=(8.0, 4.2)), kstwo.isf(0.05 / n_quantities, count)
    ax.axhspan(-reach, reach, color="0.92", lw=0, label="95% range for all lines")
    for name, column, p_value in zip(
        ranks["quantity"].values, ranks.values, result["p_value"].values, strict=True
    ):
        shares = np.cumsum(np.bincount(column + 1, minlength=n_ranks + 1)) / count
        ax.plot(levels, shares - levels, lw=1.1, label=f"{label(name)}, p = {p_value:.2g}")
    outcome = "passed" if result["passed"] else "failed"
    ax.set(xlabel="rank of the truth, as a fraction", ylabel="cumulative share less the uniform's")
    ax.set(xlim=(0, 1), title=f"{count} simulations: {outcome}")
    return legend(ax, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _mean_lines(ax: Axes, x: np.ndarray, values: xr.DataArray) -> None:
    """Draw each model's mean over the repeats, in a band of two standard errors."""
    for k, name in enumerate(values["model"].values):
        table = values.isel(model=k).transpose("repeat", ...).to_pandas()
        mean, reach = table.mean(), 2 * table.sem()
        if mean.notna().any():
            ax.plot(x, mean, marker="o", ms=4, color=f"C{k}", label=label(name))
            ax.fill_between(x, mean - reach, mean + reach, color=f"C{k}", alpha=0.15, lw=0)


@documented()
def plot_coverage(study: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw each model's coverage against the nominal, with two standard errors each way.

    Parameters
    ----------
    study : xarray.Dataset
        From `coverage_study`.

    Examples
    --------
    >>> study = bk.coverage_study(bk.KernelRidge(), bk.datasets.make_sinc, 50, n_repeats=3)
    >>> bk.plots.plot_coverage(study).get_ylabel()
    'share of new rows inside it'
    """
    study, ax = study.sortby("prob"), axes(ax)
    probs = study["prob"].values
    ax.plot(probs, probs, color="0.2", lw=0.8, ls="--", label="nominal")
    _mean_lines(ax, probs, study["coverage"])
    ax.set(xlabel="probability of the central interval", ylabel="share of new rows inside it")
    return legend(ax)


@documented()
def plot_size_curve(curve: xr.Dataset, score: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a score against the number of training rows, with two standard errors each way.

    Parameters
    ----------
    curve : xarray.Dataset
        From `size_curve`.
    score : str, optional
        One of its variables, such as ``"vectors"``. By default RMSE or accuracy.

    Examples
    --------
    >>> curve = bk.size_curve(bk.KernelRidge(), bk.datasets.make_sinc, (30, 60), n_repeats=2)
    >>> bk.plots.plot_size_curve(curve).get_xlabel()
    'training rows'
    """
    score = score or ("rmse" if "rmse" in curve else "accuracy")
    present = [name for name, column in curve.items() if name != "error" and column.notnull().any()]
    if score not in present:
        raise ValueError(f"score must be one of {present}; got {score!r}.")
    ax, sizes = axes(ax), curve["n_train"].values
    _mean_lines(ax, sizes, curve[score])
    log_axis(ax, sizes)
    ax.set(xlabel="training rows", ylabel=score.replace("_", " ").replace("rmse", "RMSE"))
    return legend(ax)
