"""The components that a search over kernels found."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from bayeskern.comparison.structures import Input, Rows
from bayeskern.comparison.structures.components import AdditiveProcess, Component
from bayeskern.comparison.structures.result import KernelSearch
from bayeskern.plots.canvas import escaped, label, legend, point_size
from bayeskern.support.conventions import checked_prob, position

PANEL_SIZE = 7.5, 2.3

_N_POINTS, _MOST_LEVELS, _N_SLICES = 600, 20, 3
_TITLE_WIDTH = 90


def count_panels(search: KernelSearch) -> int:
    """Return the number of components, and one more for the data of a single input."""
    posterior = search.posterior
    return max(len(posterior.processes[0].components) + (len(posterior.rows.inputs) == 1), 1)


def output_names(search: KernelSearch) -> list[Any]:
    """Return those of the outputs, or the classes that have an indicator: of two, the second."""
    predicted, count = search.held_out[search.best], search.posterior.rows.Y.shape[1]
    return (predicted.outputs if predicted.classes is None else predicted.classes[-count:]).tolist()


def plot_components(
    search: KernelSearch, *, ax: Any = None, output: Any = 0, prob: float = 0.95
) -> np.ndarray:
    """Draw each component of the best structure with its band.

    With one input, the first panel shows the data and the prediction averaged over structures. An
    interaction is drawn at three values of its second input, with any others at their medians.

    Parameters
    ----------
    search : KernelSearch
        From `bayeskern.search_kernels`.
    ax : array of Axes, optional
        One for each panel.
    output : int or str, default=0
        Among several outputs, or three or more classes.
    prob : float, default=0.95
        Of the bands.

    Returns
    -------
    ndarray of Axes
        The panels.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> t = np.linspace(0, 5, 20)
    >>> search = bk.search_kernels(t, t + np.random.default_rng(0).normal(0, 0.2, 20))
    >>> len(bk.plots.plot_components(search))
    2
    """
    posterior, count = search.posterior, count_panels(search)
    rows, process, names = posterior.rows, posterior.processes[0], output_names(search)
    place, reach = position(output, names, "output"), ndtri(0.5 + checked_prob(prob) / 2)
    if ax is None:
        size = PANEL_SIZE[0], PANEL_SIZE[1] * count
        ax = plt.subplots(count, figsize=size, layout="constrained")[1]
    if len(panels := np.ravel(ax)) != count:
        raise ValueError(f"ax must hold {count} Axes; it holds {len(panels)}.")
    sentences = search.components["sentence"].tolist()
    if len(rows.inputs) == 1:
        _draw_data(panels[0], search, place, prob)
    elif not process.components:
        panels[0].set_axis_off()
    if not process.components:
        _title(panels[0], sentences[0])
    for back, component in enumerate(process.components, -len(process.components)):
        _draw_component(panels[back], process, component, place, reach)
        _title(panels[back], sentences[back - 1])
    for panel in panels:
        panel.set_ylabel(label(f"P({names[place]})" if rows.are_labels else names[place]))
    return panels


def _title(ax: Axes, text: str) -> None:
    ax.set_title(escaped(textwrap.fill(text, _TITLE_WIDTH)), fontsize="medium", loc="left")


def _shown(column: Input, values: np.ndarray) -> np.ndarray:
    return (values * 86_400e3).astype("M8[ms]") if column.kind == "date" else values


def _grid(ax: Axes, rows: Rows, j: int) -> tuple[np.ndarray, np.ndarray]:
    """Label the axis. Return its values, and rows that are typical in all other inputs."""
    column, axis = rows.inputs[j], rows.axes[j]
    if column.kind == "category":
        names, values = (
            zip(*column.levels[:_MOST_LEVELS], strict=True) if column.levels else ((), ())
        )
        shown, cells = np.arange(len(names)), np.reshape(values, (-1, len(column.active)))
        ax.set_xticks(shown, list(map(label, names)), rotation=30 * (len(names) > 6))
        ax.set_xlim(-0.5, len(names) - 0.5)
    else:
        cells = np.linspace(axis.low, axis.low + axis.span, _N_POINTS)[:, None]
        shown = _shown(column, cells[:, 0])
    X = np.tile(np.median(rows.X, axis=0), (len(shown), 1))
    X[:, column.active] = cells
    plain = "x" if len(rows.inputs) == 1 else f"column {column.name}"
    ax.set_xlabel(label(column.name if isinstance(column.name, str) else plain))
    return shown, X


def _band(
    ax: Axes, column: Input, x: np.ndarray, curves: Any, shift: float = 0.0, **style: Any
) -> None:
    mean, lower, upper = curves
    if column.kind == "category":
        ax.errorbar(x + shift, mean, [mean - lower, upper - mean], fmt="o", **style)
    else:
        ax.fill_between(x, lower, upper, color=style["color"], alpha=0.25, lw=0)
        ax.plot(x, mean, lw=1.2, **style)


def _draw_data(ax: Axes, search: KernelSearch, place: int, prob: float) -> None:
    rows = search.posterior.rows
    column, (x, X) = rows.inputs[0], _grid(ax, rows, 0)
    predictive = search.posterior.predictive(X)
    curves = [values[place] for values in (predictive.mean, *predictive.interval(prob))]
    _band(ax, column, x, curves, color="C0")
    if column.kind != "category":
        y = rows.Y[:, place]
        ax.scatter(_shown(column, rows.axes[0].x), y, point_size(4 * len(y)), "0.2", lw=0, zorder=3)
    _title(ax, f"The data, and {prob:.0%} of new observations, averaged over structures.")


def _slices(rows: Rows, j: int) -> list[tuple[str, np.ndarray]]:
    column = rows.inputs[j]
    name = column.name if isinstance(column.name, str) else f"column {column.name}"
    if column.kind == "category":
        return [(f"{name} = {level}", values) for level, values in column.levels[: 2 * _N_SLICES]]
    values = np.unique(
        np.quantile(rows.axes[j].x, np.linspace(0.1, 0.9, _N_SLICES), method="lower")
    )
    texts = [f"{value:.3g}" for value in values]
    if column.kind == "date":
        texts = _shown(column, values).astype("M8[D]").astype(str).tolist()
    return [(f"{name} = {text}", value) for text, value in zip(texts, values, strict=True)]


def _draw_component(
    ax: Axes, process: AdditiveProcess, component: Component, place: int, reach: float
) -> None:
    rows, term = process.rows, component.terms[0]
    leading = [rows.ordered or 0] * bool(term.side) + [
        factor.input for factor in term.of_kind("periodic")
    ]
    others = sorted(component.inputs, key=lambda j: -rows.axes[j].n_values)
    first, *rest = dict.fromkeys(leading + others)
    x, X = _grid(ax, rows, first)
    slices: list[tuple[Any, Any]] = [*_slices(rows, rest[0])] if rest else [(None, None)]
    for number, (text, values) in enumerate(slices):
        if rest:
            X[:, rows.inputs[rest[0]].active] = values
        mean, variance = (moment[place] for moment in process.moments(component.pieces, X))
        curves = mean, mean - reach * np.sqrt(variance), mean + reach * np.sqrt(variance)
        shift, style = 0.1 * (number - (len(slices) - 1) / 2), {"color": f"C{number}"}
        _band(ax, rows.inputs[first], x, curves, shift, label=text and label(text), **style)
    if rest:
        legend(ax)
