"""Which of the user's columns matter to a model, and how."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayeskern.comparison.engines import sparse_step
from bayeskern.comparison.predictions import final_step
from bayeskern.estimators.effects import Effect, column_positions, effect, spectrum_of
from bayeskern.plots.canvas import axes, label, legend
from bayeskern.support.conventions import central_levels, position
from bayeskern.support.docstrings import documented

_PANELS_ACROSS, _MOST_CLASSES = 3, 6
_MOST_TICKS, _MOST_IN_LEGEND = 30, 10


@documented()
def plot_effects(
    estimator: Any,
    X: Any = None,
    *,
    features: Any = None,
    output: Any = 0,
    prob: float = 0.95,
    most: int = 6,
    ax: Any = None,
) -> np.ndarray:
    """Draw the mean prediction against each important column, with a band.

    The other columns keep their values, as in partial dependence. A category's levels are points
    with bars. A spectrum takes one panel, with each channel's effect along the wavelengths.

    Parameters
    ----------
    estimator : estimator
        A fitted Bayesian estimator, or a pipeline that ends in one.
    X : array or DataFrame of shape (n_samples, n_features), optional
        The rows to average over; by default the training rows.
    features : list of names or positions, optional
        By default the ``most`` most important.
    most : int, default=6
        The most panels.
    ax : Axes or array of Axes, optional
        One for each panel. Their number takes the place of ``most``.

    Examples
    --------
    >>> panels = bk.plots.plot_effects(bk.RVR("rbf").fit(X, y), most=1)
    >>> panels[0].get_xlabel()
    'column 0'
    """
    model, rows = sparse_step(estimator), final_step(estimator, X)[1]
    k, names = _output(model, output), model._input_names
    panels: list[int | None]
    if features is None:
        panels = [*ranked_panels(model, k)[: most if ax is None else np.size(ax)]]
    else:
        chosen = [features] if np.isscalar(features) else features
        panels = [position(name, names, "feature") for name in chosen]
    if not panels or (ax is not None and np.size(ax) < len(panels)):
        raise ValueError(f"There are {len(panels)} features to draw; each needs an Axes.")
    # All before any drawing, so that an error leaves no empty figure.
    found = [None if j is None else effect(model, j, k, rows, prob) for j in panels]
    if ax is None:
        across, down = min(len(panels), _PANELS_ACROSS), -(-len(panels) // _PANELS_ACROSS)
        size = max(3.7 * across, 6.4), 3.0 * down + 0.6
        figure = plt.figure(figsize=size, layout="constrained")
        ax = [figure.add_subplot(down, across, i + 1) for i in range(len(panels))]
    result = np.ravel(ax)[: len(panels)]
    for panel, j, curve in zip(result, panels, found, strict=True):
        if j is None or curve is None:
            draw_spectrum(panel, model, k, prob)
        else:
            _draw_effect(panel, model, curve, k)
            panel.set_xlabel(_name(model, j))
    # One scale shows which effects are large.
    curves = [panel for panel, j in zip(result, panels, strict=True) if j is not None]
    limits = np.array([panel.get_ylim() for panel in curves])
    for panel in curves:
        panel.set_ylim(limits.min(), limits.max())
    return result


def ranked_panels(model: Any, output: int) -> list[int | None]:
    """Return the columns by importance, with None for a spectrum in the place of its best."""
    channels = set(spectrum_of(model)[0].tolist())
    order = np.argsort(-_sizes(model, output)[0], kind="stable").tolist()
    empty = {j for j, labels in model.encoder_.labels.items() if not labels}  # as of identifiers
    return list(dict.fromkeys(None if j in channels else j for j in order if j not in empty))


def _output(model: Any, output: Any) -> int:
    model._importances()  # which refuses a model that has none
    return 0 if is_classifier(model) else position(output, model.output_names_, "output")


def _name(model: Any, column: int) -> str:
    name = model._input_names[column]
    return label(name) if isinstance(name, str) else f"column {name}"


def _sizes(model: Any, output: int, prob: float = 0.95) -> np.ndarray:
    """Return each column's importance and its interval. Classes are taken together."""
    draws = model._importances().draws
    draws = np.sqrt(np.mean(draws**2, axis=1)) if is_classifier(model) else draws[:, output]
    return np.quantile(draws, [0.5, *central_levels(prob)], axis=0)


def _prediction(model: Any, output: int) -> str:
    name = model.output_names_[output]
    return f"predicted {label(name)}" if isinstance(name, str) else "prediction"


def _draw_effect(ax: Axes, model: Any, curve: Effect, output: int) -> None:
    shown, names = [0], [""]
    if not is_classifier(model):
        centre = "median" if "censored" in model.fits_[0].model.data.known else "mean"
        ax.set_ylabel(f"{centre} {_prediction(model, output)}")
    elif len(names := [label(name) for name in model.classes_]) == 2:
        shown = [1]
        ax.set_ylabel(f"probability of {names[1]}")
    else:
        shown = sorted(np.argsort(-np.ptp(curve.mean, axis=1))[:_MOST_CLASSES].tolist())
        ax.set_ylabel("probability")
    is_category = curve.values.dtype.kind == "U"
    for place, k in enumerate(shown):
        mean, lower, upper = (values[k] for values in curve[1:])
        style: dict[str, Any] = {"color": f"C{k % 10 if len(shown) > 1 else 0}"}
        if is_category or len(mean) < 3:
            x = np.arange(len(mean)) + 0.1 * (place - (len(shown) - 1) / 2)
            ax.vlines(x, lower, upper, **style)
            ax.plot(x, mean, "o", label=names[k], **style)
        else:
            ax.fill_between(curve.values, lower, upper, alpha=0.2, lw=0, **style)
            ax.plot(curve.values, mean, label=names[k], **style)
    if is_category or len(curve.values) < 3:
        ticks = [label(f"{v:g}" if isinstance(v, float) else v) for v in curve.values.tolist()]
        is_crowded = len(ticks) * max(map(len, ticks), default=0) > 32
        turned: Any = {"rotation": 40, "ha": "right"} if is_crowded else {}
        ax.set_xticks(range(len(ticks)), ticks, **turned)
        ax.set_xlim(-0.5, max(len(ticks), 1) - 0.5)
    elif curve.values.dtype.kind == "M":
        ax.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    else:
        is_whole = np.ptp(curve.values) >= 2 and not np.any(curve.values[[0, -1]] % 1)  # as years
        ax.locator_params(axis="x", nbins=5, integer=is_whole)
    if len(shown) > 1:
        legend(ax)


def draw_spectrum(ax: Axes, model: Any, output: int, prob: float) -> None:
    """Draw each channel's importance, with the sign of its direction if it has one."""
    columns, positions = spectrum_of(model)
    sizes, directions = _sizes(model, output, prob)[:, columns], model._importances().direction
    text = "importance, in logits"
    if not is_classifier(model) or len(directions) == 1:
        sizes = sizes * np.where(directions[output, columns] < 0, -1, 1)
        subject = "the logit" if is_classifier(model) else _prediction(model, output)
        text = f"change in {subject} for one sd"
    ax.axhline(0, color="0.7", lw=0.8)
    ax.fill_between(positions, *sizes[1:], color="C0", alpha=0.25, lw=0)
    ax.plot(positions, sizes[0], color="C0", lw=1.2)
    first, last = (_name(model, j) for j in columns[[0, -1]])
    ax.set(xlabel=f"along the spectrum, {first} to {last}", ylabel=text)


@documented()
def plot_relevance(
    estimator: Any, *, output: Any = 0, most: int = 25, ax: Axes | None = None
) -> Axes:
    """Draw each column's importance, as ``summary`` gives it, with its 95% interval.

    Parameters
    ----------
    estimator : estimator
        A fitted Bayesian estimator, or a pipeline that ends in one.
    output : str or int, default=0
        A regressor's output, by name or position. Classes are taken together.
    most : int, default=25
        The most features to show.

    Examples
    --------
    >>> bk.plots.plot_relevance(bk.ARDRegressor().fit(X, y)).get_xlabel()
    'change in y, in its own sd, for one sd of the feature'
    """
    model = sparse_step(estimator)
    k = _output(model, output)
    scale, unit = 1.0, "the logit" if is_classifier(model) else "y, on the link's scale,"
    if model.fits_[min(k, len(model.fits_) - 1)].model.likelihood.is_additive:
        scale, unit = np.hstack([fit.model.scale for fit in model.fits_])[k], "y, in its own sd,"
    values, lower, upper = _sizes(model, k) / scale
    shown = np.argsort(-values, kind="stable")[:most][::-1]
    ax, places = axes(ax, figsize=(6.4, 1.4 + 0.24 * len(shown))), np.arange(len(shown))
    ax.barh(places, values[shown], color="C0")
    ax.hlines(places, lower[shown], upper[shown], color="0.2", lw=1)
    ax.set_yticks(places, [_name(model, j) for j in shown])
    title = f"The top {len(shown)} of {len(values):,} features" if len(shown) < len(values) else ""
    ax.set(xlabel=f"change in {unit} for one sd of the feature", title=title, xlim=(0, None))
    return ax


@documented()
def plot_credible_sets(
    estimator: Any, prob: float = 0.95, *, output: Any = 0, ax: Axes | None = None
) -> Axes:
    """Draw each column's inclusion probability, with a colour for each credible set.

    Columns whose names are numbers in order, such as wavelengths, stand at those numbers.

    Parameters
    ----------
    estimator : estimator
        A fitted `bayeskern.ARDRegressor` or `bayeskern.ARDClassifier`, or a pipeline that ends in
        one.
    prob : float, default=0.95
        As for ``credible_sets``.
    output : str or int, default=0
        Which of independent outputs, by name or position. Classes are taken together.

    Examples
    --------
    >>> bk.plots.plot_credible_sets(bk.ARDRegressor().fit(X, y)).get_ylabel()
    'inclusion probability'
    """
    check_is_fitted(model := sparse_step(estimator))
    if not hasattr(model, "credible_sets"):
        raise ValueError(f"Credible sets need an ARD estimator; got {type(model).__name__}.")
    k = position(output, model.output_names_, "output") if len(model.fits_) > 1 else 0
    sets, chances = model._credible_sets(k, prob), model._inclusion_in_any(k)
    names, ax = [label(name) for name in model._input_names], axes(ax, figsize=(8, 3.4))
    columns, x = column_positions(model._input_names)
    along = f"columns {names[0]} to {names[-1]}"
    ax.set(xlabel=along, ylabel="inclusion probability", ylim=(0, 1.04))
    if len(columns) < len(names):
        x, step = np.arange(len(names)), (len(names) - 1) // _MOST_TICKS + 1
        ax.set_xticks(x[::step], names[::step], rotation=40, ha="right")
        ax.set_xlabel("")
    ax.vlines(x[chances > 0], 0, chances[chances > 0], color="0.6", lw=1)
    ax.update_datalim([(x.min(), 0), (x.max(), 1)])
    ax.autoscale_view(scaley=False)
    for index, (members, probability, _) in enumerate(sets):
        more = f" to {names[members[-1]]}, {len(members)} columns" if len(members) > 1 else ""
        text = names[members[0]] + more
        text = f"{text}: {probability:.2f}" if index < _MOST_IN_LEGEND else ""
        ax.scatter(x[members], chances[members], 22, f"C{index % 10}", zorder=3, label=text)
    ax.set_title(f"{prob:.0%} credible sets" if sets else f"No {prob:.0%} credible set")
    return legend(ax, loc="upper left", bbox_to_anchor=(1, 1)) if sets else ax
