"""The check of type-II ML against sampling."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayeskern.checks.result import EvidenceCheck
from bayeskern.plots.canvas import label, legend, point_size
from bayeskern.plots.scores import plot_calibration
from bayeskern.support.conventions import position
from bayeskern.support.docstrings import documented

_COLORS = {"type-II": "tab:blue", "textbook": "tab:purple", "VI": "tab:orange", "MCMC": "tab:green"}


@documented()
def plot_evidence_check(check: EvidenceCheck, *, output: Any = 0, ax: Any = None) -> np.ndarray:
    """Draw the engines' predictions, their calibration, the noise and the chosen vectors.

    Parameters
    ----------
    check : EvidenceCheck
        From `bayeskern.check_evidence`.
    ax : array of four Axes, optional
        One for each panel. By default, a new figure.

    Returns
    -------
    array of Axes
        The panels that the check has figures for.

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
        figure, ax = plt.subplots(
            *shape, figsize=(4.5 * shape[1], 3.8 * shape[0]), layout="constrained"
        )
        subject = f" (showing {label(outputs[k])})" if len(outputs) > 1 else ""
        figure.suptitle(f"Type-II ML: {check.headline}{subject}", wrap=True)
    ax = np.ravel(ax)[: len(panels)]
    if len(ax) < len(panels):
        raise ValueError(f"This check has {len(panels)} panels, and ax has {len(ax)} Axes.")
    for panel, axes in zip(panels, ax, strict=True):
        panel(check, k, axes)
    return ax


def _predictions(check: EvidenceCheck, k: int, ax: Axes) -> None:
    """For classes, the probability of the one observed."""

    def values(engine: str) -> np.ndarray:
        predicted: Any = check.predictions[engine]
        return (
            predicted.predicted[:, k]
            if predicted.classes is None
            else np.exp(predicted.log_density[:, 0])
        )

    exact = values("MCMC")
    for engine in reversed([name for name in check.predictions if name != "MCMC"]):
        style: dict[str, Any] = {"color": _COLORS.get(engine), "lw": 0, "alpha": 0.8}
        ax.scatter(exact, values(engine), s=point_size(len(exact)), label=engine, **style)
    ax.axline((exact[0], exact[0]), slope=1, color="0.2", lw=0.8)
    is_regression = check.predictions["MCMC"].classes is None
    title = "Predictive means" if is_regression else "Probabilities of the observed class"
    ax.set(xlabel="MCMC", ylabel="approximation", title=title)
    legend(ax, loc="upper left")


def _calibration(check: EvidenceCheck, k: int, ax: Axes) -> None:
    ax.set_prop_cycle(color=[_COLORS.get(engine, "0.5") for engine in check.predictions])
    plot_calibration(
        {name: predicted.output(k) for name, predicted in check.predictions.items()}, ax=ax
    )
    ax.set_title("Calibration")


def _noise(check: EvidenceCheck, k: int, ax: Axes) -> None:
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


def _vectors(check: EvidenceCheck, k: int, ax: Axes) -> None:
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
