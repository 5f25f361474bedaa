"""Predictions against what was observed, for one model or a comparison of several."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import CensoredData, beta, binom, ecdf

from bayeskern.comparison.predictions import Predictions
from bayeskern.plots.canvas import axes, label, legend, point_size
from bayeskern.support.conventions import position
from bayeskern.support.docstrings import documented

if TYPE_CHECKING:
    from bayeskern.comparison.table import Comparison

_MOST_BARS, _MOST_BINS, _LEAST_ROWS_PER_BIN, _MOST_WRITTEN_CLASSES = 1_000, 10, 15, 15
_LINEAR_RANGE = 20


def _predictions(source: Any, X: Any, y: Any) -> Predictions:
    if isinstance(source, Predictions):
        return source
    if X is None or y is None:
        raise ValueError("Give a fitted estimator with X and y, or a comparison's held_out[name].")
    return Predictions.of(source, X, y)


@documented()
def plot_predictions(
    source: Any,
    X: Any = None,
    y: Any = None,
    *,
    output: Any = 0,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw predicted against observed, with intervals; for classes, the table of counts.

    Parameters
    ----------
    source : estimator or Predictions
        A fitted estimator, with X and y, or an entry of a comparison's ``held_out``.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(50, random_state=1)
    >>> bk.plots.plot_predictions(model, X, y).get_xlabel()
    'observed y'
    """
    seen = _predictions(source, X, y)
    if seen.classes is not None:
        return _confusion(seen, seen.classes, axes(ax))
    k = position(output, seen.outputs, "output")
    observed, mean, name = seen.observed[:, k], seen.predicted[:, k], label(seen.outputs[k])
    groups = [(np.ones(len(mean), dtype=bool), "C0", "prediction")]
    ends = None if seen.sd is None else [end[:, k] for end in seen.interval(prob)]
    ax = axes(ax)
    if ends is not None:
        inside, few = seen.covered(prob)[:, k], len(mean) // _MOST_BARS + 1
        ax.vlines(observed[::few], ends[0][::few], ends[1][::few], color="0.85", lw=0.7, zorder=1)
        text = f"inside its {100 * prob:g}% interval ({inside.mean():.1%})"
        groups = [(inside, "C0", text), (~inside, "C3", "outside")]
    if seen.censored is not None:
        is_limit = seen.censored[:, k] != 0
        groups = [(~is_limit, "C0", "observed"), (is_limit, "C1", "censored, at its limit")]
    for is_shown, color, text in groups:
        if is_shown.any():
            size = point_size(len(mean))
            ax.scatter(observed[is_shown], mean[is_shown], s=size, color=color, lw=0, label=text)
    ax.axline((observed[0], observed[0]), slope=1, color="0.2", lw=0.8)
    ax.set(xlabel=f"observed {name}", ylabel=f"predicted {name}")
    return legend(ax, loc="upper left")


def _confusion(seen: Predictions, classes: np.ndarray, ax: Axes) -> Axes:
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, tuple(np.searchsorted(classes, [seen.predicted, seen.observed])), 1)
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    if len(classes) <= _MOST_WRITTEN_CLASSES:
        names = [label(name) for name in classes]
        ax.set_xticks(range(len(names)), names, rotation=45 * (len("".join(names)) > 40))
        ax.set_yticks(range(len(names)), names)
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > counts.max() / 2 else "black"
            ax.text(column, row, str(count), ha="center", va="center", color=color)
    ax.set(xlabel="observed class", ylabel="predicted class")
    return ax


@documented()
def plot_calibration(source: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw how often stated probabilities come true: of intervals, or of classes.

    Parameters
    ----------
    source : estimator, Predictions, or dict of Predictions
        A fitted estimator, with rows X and y that it has not seen, or a comparison's ``held_out``
        or one of its entries. Of a dict, models that state no probabilities are passed over.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(50, random_state=1)
    >>> bk.plots.plot_calibration(model, X, y).get_xlabel()
    'probability of the central interval'
    """
    given = source if isinstance(source, dict) else {"": _predictions(source, X, y)}
    given = {name: seen for name, seen in given.items() if seen.log_density is not None}
    if not given:
        raise ValueError("Calibration needs a predictive sd or class probabilities.")
    first, ax, levels = next(iter(given.values())), axes(ax), np.linspace(0, 1, 101)
    ax.plot([0, 1], [0, 1], color="0.2", lw=0.8)
    if first.censored is not None:
        ax.set(
            xlabel="predicted chance of a lower value", ylabel="Kaplan-Meier share of rows below"
        )
    elif first.classes is None:
        count = len(first.observed)
        band = np.array(binom.interval(0.95, count, levels)) / count
        ax.fill_between(levels, *band, color="0.9", lw=0, label="95% range if calibrated")
        ax.set(xlabel="probability of the central interval", ylabel="share of rows inside it")
    else:
        is_binary = len(first.classes) == 2
        subject = f"class {label(first.classes[1])}" if is_binary else "the predicted class"
        ax.set(xlabel=f"stated probability of {subject}", ylabel="share that proved so")
    for name, predicted in given.items():
        if predicted.classes is not None:
            _reliability(ax, predicted, label(name) or "with 90% intervals")
            continue
        for k, output in enumerate(predicted.outputs):
            parts = [str(name), str(output) if len(predicted.outputs) > 1 else ""]
            text = label(": ".join(filter(None, parts))) or "observed"
            ax.plot(levels, _shares(predicted.output(k), levels), label=text)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return legend(ax, loc="upper left")


def _shares(seen: Predictions, levels: np.ndarray) -> np.ndarray:
    """Return the share of rows in each central interval or, if censored, below each quantile."""
    if seen.censored is None:
        return np.searchsorted(np.sort(seen.covering_prob()[:, 0]), levels) / len(seen.observed)
    values, sides = seen.levels()[:, 0], seen.censored[:, 0]
    if sides.sum() < 0:  # Kaplan-Meier takes one kind of limit: the commoner
        return ecdf(CensoredData.right_censored(-values, sides < 0)).sf.evaluate(-levels)
    return ecdf(CensoredData.right_censored(values, sides > 0)).cdf.evaluate(levels)


def _reliability(ax: Axes, seen: Any, text: str) -> None:
    chances = seen.probabilities
    claimed = np.ones(len(chances), dtype=int) if chances.shape[1] == 2 else chances.argmax(axis=1)
    stated = chances[np.arange(len(chances)), claimed]
    tenths = np.minimum(stated * _MOST_BINS, _MOST_BINS - 1).astype(int)
    # Neighbouring bins merge until each has enough rows to say something.
    merged, held, current = np.zeros(_MOST_BINS, dtype=int), 0, 0
    for tenth, count in enumerate(np.bincount(tenths, minlength=_MOST_BINS)):
        if held >= _LEAST_ROWS_PER_BIN and np.sum(tenths >= tenth) >= _LEAST_ROWS_PER_BIN:
            held, current = 0, current + 1
        merged[tenth], held = current, held + int(count)
    bins = merged[tenths]
    counts, hits = np.bincount(bins), np.bincount(bins, seen.classes[claimed] == seen.observed)
    centres = np.bincount(bins, stated) / counts
    (line,) = ax.plot(centres, hits / counts, marker="o", ms=4, label=text)
    ends = beta.interval(0.9, hits + 0.5, counts - hits + 0.5)
    ax.vlines(centres, *ends, color=line.get_color(), lw=1, alpha=0.4)


@documented()
def plot_comparison(comparison: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Draw each model's held-out log score less the best's, with one and two standard errors.

    Parameters
    ----------
    comparison : Comparison
        From `bayeskern.compare`.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> result = bk.compare({"curve": bk.RVR("rbf"), "line": bk.RVR("linear")}, X, y)
    >>> bk.plots.plot_comparison(result).get_xlabel()
    "held-out log score less the best's, nats a row (± 1 and 2 se)"
    """
    table, places = comparison.table, np.arange(len(comparison.table))
    ax = axes(ax, figsize=(7.0, 1.3 + 0.36 * len(table)))
    ax.set_yticks(places, [label(name) for name in table.index])
    ax.set_ylim(len(table) - 0.5, -0.5)
    values, se = table["difference"].to_numpy(), table["difference_se"].to_numpy()
    if np.isnan(values).all():
        score = "rmse" if "rmse" in table else "accuracy"
        values, text = table[score].to_numpy(), f"held-out {score}"
    else:
        text = "held-out log score less the best's, nats a row (± 1 and 2 se)"
        ax.axvline(0, color="0.6", lw=0.8)
        for reach, width in ((2, 1), (1, 3)):
            ax.hlines(places, values - reach * se, values + reach * se, color="C0", lw=width)
        # One hopeless model would squeeze the contenders into a dot.
        near = np.nanmin(np.where(values < 0, 2 * se - values, np.inf))
        if 0 < _LINEAR_RANGE * near < -np.nanmin(values):
            ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(near)), linscale=1.5)
            ax.xaxis.set_major_formatter("{x:g}")
    ax.plot(values, places, "o", color="C0", mfc="white", zorder=3)
    for place in places[np.isnan(values)]:
        remark = "failed" if table["error"].notna().iloc[place] else "gives no log score"
        ax.text(0.02, place, remark, transform=ax.get_yaxis_transform(), va="center", color="0.45")
    ax.set_xlabel(text)
    return ax
