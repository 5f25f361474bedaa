"""Which columns a linear model needs, along the columns' own order."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from bayeskern.comparison.engines import sparse_step
from bayeskern.estimators.effects import column_positions
from bayeskern.plots.canvas import axes, label, legend
from bayeskern.support.conventions import position
from bayeskern.support.docstrings import documented

_MOST_TICKS, _MOST_IN_LEGEND = 30, 10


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
        text = names[members[0]] + (
            f" to {names[members[-1]]}, {len(members)} columns" if len(members) > 1 else ""
        )
        text = f"{text}: {probability:.2f}" if index < _MOST_IN_LEGEND else ""
        ax.scatter(x[members], chances[members], 22, f"C{index % 10}", zorder=3, label=text)
    ax.set_title(f"{prob:.0%} credible sets" if sets else f"No {prob:.0%} credible set")
    return legend(ax, loc="upper left", bbox_to_anchor=(1, 1)) if sets else ax
