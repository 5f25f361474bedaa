"""What the plots share: their axes, their labels, and the choice of an output."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

_LONGEST_LABEL = 44


def axes(ax: Axes | None, **figure: Any) -> Axes:
    """Return the axes given, or those of a new figure."""
    return plt.subplots(layout="constrained", **figure)[1] if ax is None else ax


def escaped(text: Any) -> str:
    """Keep matplotlib from reading dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def label(text: Any) -> str:
    """Return a user's text, shortened in the middle if long, so that it is drawn as it is."""
    text, half = " ".join(str(text).split()), _LONGEST_LABEL // 2
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: half - 1]}…{text[-half:]}"
    # A legend passes over labels that start with an underscore.
    return escaped(f" {text}" if text.startswith("_") else text)


def legend(ax: Axes, **settings: Any) -> Axes:
    ax.legend(fontsize="small", **settings)
    return ax


def point_size(count: int) -> float:
    return float(np.clip(5_000 / max(count, 1), 2, 16))


def log_axis(ax: Axes, values: np.ndarray) -> None:
    """Make x logarithmic, with plain numbers at some of these values."""
    ticks = values[:: len(values) // 9 + 1]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in ticks])
    ax.set_xticks([], minor=True)
