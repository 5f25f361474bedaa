"""The components of a forecast, and those that a search over kernels found."""

import textwrap
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from bayeskern.comparison.structures.components import AdditiveProcess, Component
from bayeskern.comparison.structures.rows import Input, Rows
from bayeskern.plots.canvas import escaped, label, legend, point_size
from bayeskern.support.conventions import checked_prob, position
from bayeskern.support.docstrings import documented

if TYPE_CHECKING:
    from bayeskern.comparison.structures.result import KernelSearch
    from bayeskern.forecasting import Forecaster

PANEL_SIZE = 7.5, 2.3

_N_POINTS, _MOST_LEVELS, _N_SLICES = 600, 20, 3
_TITLE_WIDTH = 90
WIDTH, PANEL_HEIGHT = 8.0, 1.9

_MOST_HORIZONS = 12  # of the past that are shown, so that the forecast stays visible
_FEWEST_SHOWN = 300


def count_panels(search: "KernelSearch") -> int:
    """Return the number of components, and one more for the data of a single input."""
    posterior = search.posterior
    return max(len(posterior.processes[0].components) + (len(posterior.rows.inputs) == 1), 1)


def output_names(search: "KernelSearch") -> list[Any]:
    """Return those of the outputs, or the classes that have an indicator: of two, the second."""
    predicted, count = search.held_out[search.best], search.posterior.rows.Y.shape[1]
    return (predicted.outputs if predicted.classes is None else predicted.classes[-count:]).tolist()


@documented()
def plot_components(
    search: "KernelSearch", *, ax: Any = None, output: Any = 0, prob: float = 0.95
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

    Examples
    --------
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


def _draw_data(ax: Axes, search: "KernelSearch", place: int, prob: float) -> None:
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
    levels = np.linspace(0.1, 0.9, _N_SLICES)
    values = np.unique(np.quantile(rows.axes[j].x, levels, method="lower"))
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


def n_panels(forecaster: "Forecaster") -> int:
    check_is_fitted(forecaster)
    return 1 + (len(forecaster._members[0].kernel.parts) if forecaster._members else 0)


@documented()
def plot_forecast(
    forecaster: "Forecaster", steps: int, X: Any = None, *, prob: float = 0.95, ax: Any = None
) -> np.ndarray:
    """Draw a series with its forecast, and then each component.

    Parameters
    ----------
    forecaster : Forecaster
        A fitted one.
    steps : int
        How far ahead to look.
    X : array or DataFrame of shape (steps, n_regressors), optional
        The regressors' future values.
    ax : Axes or array of Axes, optional
        One for the forecast alone, or else one more for each component.

    Examples
    --------
    >>> y = np.arange(30.0) + np.random.default_rng(0).normal(0, 0.3, 30)
    >>> forecaster = bk.Forecaster(period=1, likelihood="gaussian").fit(y)
    >>> len(bk.plots.plot_forecast(forecaster, 5))
    3
    """
    count = n_panels(forecaster)
    distribution = forecaster.predict_distribution(steps, X)
    band, series = distribution.interval(prob), forecaster._series
    if ax is None:
        heights = [2] + [1] * (count - 1)
        layout: Any = {"sharex": True, "height_ratios": heights, "layout": "constrained"}
        ax = plt.subplots(count, figsize=(WIDTH, PANEL_HEIGHT * sum(heights)), **layout)[1]
    if len(panels := np.ravel(ax)) not in (1, count):
        raise ValueError(f"ax must hold 1 or {count} Axes; it holds {len(panels)}.")
    shown = min(len(series), max(_MOST_HORIZONS * steps, _FEWEST_SHOWN))
    places = len(series) + np.arange(-shown, steps)
    times = forecaster._labels(places)
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    top, past, coming = panels[0], times[:shown], times[shown:]
    top.plot(past, series[-shown:], ".-", color="0.2", lw=0.8, ms=2, label="observed")
    top.plot(coming, distribution.mean, ".-", color="C0", ms=2, label="forecast")
    top.fill_between(coming, *band, color="C0", alpha=0.25, lw=0, label=f"{prob:.0%} interval")
    top.set_ylabel(label(forecaster._name or "y"))
    legend(top)
    if len(panels) > 1:
        parts = forecaster.components(steps, X).iloc[-len(times) :]
        is_additive = forecaster._process[0].likelihood.is_additive
        for panel, (name, values) in zip(panels[1:], parts.items(), strict=True):
            panel.plot(times[-len(values) :], values.to_numpy(), color="C0", lw=1)
            panel.axvspan(past[-1], coming[-1], color="C0", alpha=0.08, lw=0)
            panel.set_ylabel(name if is_additive or name == "trend" else f"× {name}")
    panels[-1].set_xlabel("step" if forecaster._timeline is None else "date")
    return panels
