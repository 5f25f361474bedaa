"""The study's means, their Monte Carlo errors, and the charts of them."""

from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DATA_SET = ["task", "case", "repeat"]
STYLES = {"textbook": "C3X", "default": "C0o", "VI": "C2D", "MCMC": "ks"}
CASES = {
    "centre": "the centre",
    "rows": "{} rows",
    "noise": "noise {}",
    "kernel": "{}",
    "width": "width × {}",
    "prior": "prior {}",
    "columns": "linear, {} columns",
    "pipeline": "{} pipeline",
}


class Measure(NamedTuple):
    title: str
    ideal: float
    limits: tuple[float, float]


MEASURES = {
    "coverage": Measure("Coverage of new y\nby 95% intervals", 0.95, (0.5, 1.01)),
    "function_coverage": Measure("Coverage of the function\nby 95% intervals", 0.95, (-0.03, 1.03)),
    "noise_ratio": Measure("Noise sd\nover the true one", 1, (0.3, 2.2)),
    "relative_noise": Measure("Noise sd over\nthe posterior's", 1, (0.35, 1.6)),
    "overconfidence": Measure("Error rate, less the\none that it states", 0, (-0.2, 0.2)),
    "distance": Measure("Hellinger distance from\nthe posterior's predictions", 0, (0, 0.4)),
    "log_score_loss": Measure("Log score lost against the\nposterior, nats a row", 0, (-0.3, 0.6)),
    "evidence_error": Measure("Log evidence less the log\nmarginal likelihood", 0, (-45, 40)),
    "bayes_factor_error": Measure("Error in the log\nBayes factor, nats", 0, (-12, 12)),
    "bayes_factor_miss": Measure("Size of the error in\nthe log Bayes factor, nats", 0, (0, 12)),
}


def load(path: Path) -> pd.DataFrame:
    """Return a row for each engine on each data set, with its differences from the posterior."""
    rows = pd.read_csv(path, dtype={"level": str})
    pairs = zip(rows["factor"], rows["level"], strict=True)
    names = [CASES[factor].format(level).replace("× learnt", "learnt") for factor, level in pairs]
    rows["case"] = pd.Categorical(names, list(dict.fromkeys(names)))
    rows["engine"] = pd.Categorical(rows["engine"], list(STYLES))
    is_exact = rows["engine"] == "MCMC"
    exact = rows[DATA_SET].merge(rows[is_exact], how="left")
    factor, true_factor = rows["log_bayes_factor"], exact["log_bayes_factor"]
    differences = {
        "distance": rows["distance"],
        "relative_noise": rows["noise_ratio"] / exact["noise_ratio"],
        "log_score_loss": exact["log_score"] - rows["log_score"],
        "evidence_error": rows["log_evidence"] - exact["log_evidence"],
        "bayes_factor_error": factor - true_factor,
        "bayes_factor_miss": (factor - true_factor).abs(),
        # Only where the marginal likelihood has a clear preference, of 20 to 1.
        "wrong_choice": (factor * true_factor < 0).where(true_factor.abs() > 3).astype(float),
    }
    return rows.assign(
        **{name: values.mask(is_exact) for name, values in differences.items()},
        overconfidence=rows["error"] - rows["stated_error"],
        reference_mixed=exact["has_mixed"] == 1,
    )


def means(rows: pd.DataFrame, task: str, measure: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the means over data sets, case × engine, and their standard errors."""
    values = rows[rows["task"] == task].groupby(["case", "engine"], observed=False)[measure]
    return values.mean().unstack(), values.sem().unstack()


def table(rows: pd.DataFrame, task: str, measure: str, digits: int = 2) -> pd.DataFrame:
    """Return them as text, without the cases and engines that have no such measure."""
    mean, se = (own.stack().dropna() for own in means(rows, task, measure))
    text = f"{{:.{digits}f}}".format
    return (mean.map(text) + " ± " + se.map(text)).unstack(fill_value="")


def references(rows: pd.DataFrame) -> pd.DataFrame:
    """Return how sound the sampled posteriors and the marginal likelihoods were."""
    exact = rows[rows["engine"] == "MCMC"].groupby("task", sort=False)
    columns = {
        "posteriors": exact.size(),
        "failed diagnostics": exact.size() - exact["has_mixed"].sum(),
        "Bayes factors": exact["is_reliable"].count(),
        "unreliable": exact["is_reliable"].count() - exact["is_reliable"].sum(),
    }
    return pd.DataFrame(columns).astype(int).assign(se=exact["bayes_factor_se"].median().round(2))


def _panel(ax: Axes, rows: pd.DataFrame, task: str, name: str) -> None:
    (mean, se), (title, ideal, limits) = means(rows, task, name), MEASURES[name]
    for k, (engine, style) in enumerate(STYLES.items()):
        places, values = np.arange(len(mean)) + 0.19 * (k - 1.5), mean[engine].to_numpy()
        look: dict[str, Any] = {"fmt": style, "ms": 3.6, "elinewidth": 1}
        look["label"] = engine if mean[engine].notna().any() else None
        inside = np.where(values == values.clip(*limits), values, np.nan)
        ax.errorbar(inside, places, xerr=2 * se[engine], **look)
        for end, arrow, is_off in zip(
            limits, "<>", [values < limits[0], values > limits[1]], strict=True
        ):
            if is_off.any():
                ax.plot([end] * is_off.sum(), places[is_off], style[:-1] + arrow, clip_on=False)
    for place in range(1, len(mean), 2):
        ax.axhspan(place - 0.5, place + 0.5, color="0.95", lw=0, zorder=0)
    ax.axvline(ideal, color="0.4", lw=0.8, ls="--", zorder=1)
    ax.set(xlim=limits, ylim=(len(mean) - 0.5, -0.5), xlabel=title, title=task.capitalize())
    ax.set_yticks(range(len(mean)), mean.index)
    ax.tick_params(left=False)
    ax.spines[["top", "right", "left"]].set_visible(False)


def chart(rows: pd.DataFrame, *panels: tuple[str, str]) -> Figure:
    """Draw a panel for each task and measure, with two standard errors each way."""
    figure = plt.figure(figsize=(1.6 + 2.5 * len(panels), 7.2), layout="constrained")
    for ax, panel in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        _panel(ax, rows, *panel)
    figure.get_layout_engine().set(wspace=0.06)
    fullest = max(
        (ax.get_legend_handles_labels() for ax in figure.axes), key=lambda own: len(own[1])
    )
    figure.legend(*fullest, loc="outside upper center", ncols=4, frameon=False)
    return figure


def headline(rows: pd.DataFrame) -> Figure:
    """Draw the README's figure."""
    names = "coverage", "function_coverage", "bayes_factor_miss"
    return chart(rows, *(("regression", name) for name in names), ("classes", "function_coverage"))
