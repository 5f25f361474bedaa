"""The check of type-II ML against sampling, and the results of method studies."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import kstwo

from bayeskern.plots.canvas import axes, label, legend, log_axis, point_size
from bayeskern.plots.scores import plot_calibration
from bayeskern.support.conventions import position
from bayeskern.support.docstrings import documented

if TYPE_CHECKING:
    from bayeskern.checks.result import EvidenceCheck

_COLORS = {"type-II": "tab:blue", "textbook": "tab:purple", "VI": "tab:orange", "MCMC": "tab:green"}


@documented()
def plot_evidence_check(check: "EvidenceCheck", *, output: Any = 0, ax: Any = None) -> np.ndarray:
    """Draw the engines' predictions, their calibration, the noise and the chosen vectors.

    Parameters
    ----------
    check : EvidenceCheck
        From `bayeskern.check_evidence`.
    ax : array of four Axes, optional
        One for each panel that the check has figures for. By default, a new figure.

    Examples
    --------
    >>> check = bk.check_evidence(bk.ARDRegressor(), X, y, cv=2, marginal_likelihood=False)
    >>> len(bk.plots.plot_evidence_check(check))
    4
    """
    outputs = check.predictions["MCMC"].outputs
    k = position(output, outputs, "output")
    panels = [_predictions, _calibration]
    panels += [_noise] * bool(check.noise) + [_vectors] * (not check.vectors.empty)
    if ax is None:
        shape = (2, 2) if len(panels) == 4 else (1, len(panels))
        size = 4.5 * shape[1], 3.8 * shape[0]
        figure, ax = plt.subplots(*shape, figsize=size, layout="constrained")
        subject = f" (showing {label(outputs[k])})" if len(outputs) > 1 else ""
        figure.suptitle(f"Type-II ML: {check.headline}{subject}", wrap=True)
    ax = np.ravel(ax)[: len(panels)]
    if len(ax) < len(panels):
        raise ValueError(f"This check has {len(panels)} panels, and ax has {len(ax)} Axes.")
    for panel, place in zip(panels, ax, strict=True):
        panel(check, k, place)
    return ax


def _predictions(check: "EvidenceCheck", k: int, ax: Axes) -> None:
    """For classes, the probability of the one observed."""

    def values(engine: str) -> np.ndarray:
        predicted: Any = check.predictions[engine]
        if predicted.classes is None:
            return predicted.predicted[:, k]
        return np.exp(predicted.log_density[:, 0])

    exact = values("MCMC")
    for engine in reversed([name for name in check.predictions if name != "MCMC"]):
        style: dict[str, Any] = {"color": _COLORS.get(engine), "lw": 0, "alpha": 0.8}
        ax.scatter(exact, values(engine), s=point_size(len(exact)), label=engine, **style)
    ax.axline((exact[0], exact[0]), slope=1, color="0.2", lw=0.8)
    is_regression = check.predictions["MCMC"].classes is None
    title = "Predictive means" if is_regression else "Probabilities of the observed class"
    ax.set(xlabel="MCMC", ylabel="approximation", title=title)
    legend(ax, loc="upper left")


def _calibration(check: "EvidenceCheck", k: int, ax: Axes) -> None:
    ax.set_prop_cycle(color=[_COLORS.get(engine, "0.5") for engine in check.predictions])
    outputs = {name: predicted.output(k) for name, predicted in check.predictions.items()}
    plot_calibration(outputs, ax=ax)
    ax.set_title("Calibration")


def _noise(check: "EvidenceCheck", k: int, ax: Axes) -> None:
    from arviz_stats.base import array_stats

    for engine, draws in check.noise.items():
        if np.ptp(draws[:, k]) <= 1e-9 * draws[0, k] or len(draws) < 10:
            ax.axvline(draws[:, k].mean(), color=_COLORS.get(engine), label=engine)
            continue
        grid, density, _ = array_stats.kde(draws[:, k])
        ax.plot(grid, density / density.max(), color=_COLORS.get(engine), label=engine)
        ax.fill_between(grid, density / density.max(), color=_COLORS.get(engine), alpha=0.12, lw=0)
    ax.set(xlabel="noise sd", yticks=[], ylim=(0, 1.1), title="Posterior of the noise")
    ax.xaxis.set_major_locator(MaxNLocator(5))
    legend(ax)


def _vectors(check: "EvidenceCheck", k: int, ax: Axes) -> None:
    vectors = check.vectors
    if vectors["output"].nunique() > 1 or vectors["output"].iloc[0] != "all":
        vectors = vectors[vectors["output"] == check.predictions["MCMC"].outputs[k]]
    vectors = vectors.sort_values(["chosen", "group_inclusion"], ascending=False)
    places, chosen = np.arange(len(vectors)), vectors["chosen"].to_numpy()
    width = 0.8 if len(vectors) < 60 else 1.0
    for is_shown, color, text in ((chosen, "C0", "chosen by type-II"), (~chosen, "C3", "missed")):
        if is_shown.any():
            heights = vectors["group_inclusion"][is_shown]
            ax.bar(places[is_shown], heights, width, color=color, alpha=0.45, label=text)
    # Narrower, or it would hide the colour of a basis that has no near-duplicates.
    ax.bar(places, vectors["inclusion"], 0.4 * width, color="0.2", label="that basis alone")
    ax.set(xticks=[], ylim=(0, 1.3), yticks=np.linspace(0, 1, 6), title="Inclusion under MCMC")
    ax.set(xlabel=f"{len(vectors)} bases", ylabel="probability, with near-duplicates")
    legend(ax, loc="upper right", ncols=2)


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
