"""A comparison of models."""

import numpy as np
from matplotlib.axes import Axes

from bayeskern.comparison.table import Comparison
from bayeskern.plots.canvas import axes, label
from bayeskern.support.docstrings import documented

_LINEAR_RANGE = 20


@documented()
def plot_comparison(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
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
