"""The inputs that matter and the rows that look wrong, as tables to read."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from bayeskern.cli.scores import ScoredTarget
from bayeskern.cli.tables import Dataset
from bayeskern.estimators.effects import effect, spectrum_of
from bayeskern.tables.errors import quoted

NOTHING_PREDICTS = (
    "No input helps to predict single rows of {}. An input may still have an effect on average: "
    "--contrast COLUMN estimates it."
)
_MOST_INPUTS, _MOST_LEVELS = 10, 30
_ONE_WAY = 0.7  # the least size of `direction` that reads as a plain rise or fall
_NEGLIGIBLE = 0.02  # of the greatest importance


def inputs_of(model: Any, place: int) -> pd.DataFrame:
    """Return the inputs that matter most to one target, with what each does to it."""
    table = model._ranked(model._importance_columns(0.95, by_class=False))
    table = table if table.index.nlevels == 1 else table.loc[model.output_names_[place]]
    table = table[table["importance"] > _NEGLIGIBLE * table["importance"].max()].head(_MOST_INPUTS)
    names, channels = list(model._input_names), spectrum_of(model)[0]
    words = [
        _in_words(model, names.index(name), place, direction, names.index(name) in channels)
        for name, direction in table["direction"].items()
    ]
    table = table.drop(columns="direction").rename(columns=lambda c: c.removeprefix("importance_"))
    return table.assign(effect=words).rename_axis("input")


def _in_words(model: Any, column: int, place: int, direction: float, is_channel: bool) -> str:
    subject = f"the chance of {quoted(model.classes_[-1])}" if is_classifier(model) else "it"
    if abs(direction) >= _ONE_WAY and column not in model.encoder_.categories:
        return f"more {'raises' if direction > 0 else 'lowers'} {subject}"
    if is_channel or not (np.isnan(direction) or column in model.encoder_.categories):
        return "not one way"
    values, means = effect(model, column, place)[:2]
    if values.dtype.kind != "U":
        return f"more favours {quoted(model.classes_[np.argmax(means[:, -1] - means[:, 0])])}"
    if len(means) > 2:
        k, level = np.unravel_index(np.argmax(means - means.mean(axis=1)[:, None]), means.shape)
        return f"{quoted(values[level])} favours {quoted(model.classes_[k])}"
    highest, lowest = (quoted(values[choose(means[-1])]) for choose in (np.argmax, np.argmin))
    return f"{highest} raises {subject}; {lowest} lowers it"


def scale_of(model: Any, place: int) -> str:
    """Name the scale of one target's latent function, and so of its importances."""
    likelihood = model.fits_[min(place, len(model.fits_) - 1)].model.likelihood
    if likelihood.is_additive:
        return "in the target's units"
    return "in the target's natural logarithm" if likelihood.has_log_link else "in log odds"


def contrasts_of(model: Any, X: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return each level against the first, or a column's upper quartile against its lower."""
    column, tables = X[name].dropna(), {}
    if isinstance(column.dtype, pd.CategoricalDtype):
        baseline, *values = model.encoder_.labels[X.columns.get_loc(name)][:_MOST_LEVELS]
    else:
        ends = column.quantile([0.25, 0.75], interpolation="nearest")
        baseline, *values = ends if ends.nunique() == 2 else (column.min(), column.max())
    for value in values:
        tables[f"{name}: {value} less {baseline}"] = model.contrast(X, name, baseline, value)
    return pd.concat(tables, names=["contrast"])


def odd_rows_of(scored: ScoredTarget, data: Dataset, with_data: bool) -> pd.DataFrame:
    """Return the odd rows by their numbers in the file; with the data, also what they hold."""
    odd = scored.odd_rows
    numbers = data.rows[odd.index]
    table = pd.DataFrame(index=pd.Index(numbers, name="row"))
    if scored.held_out.classes is None:
        table["looks"] = np.where(odd["observed"] > odd["predicted"], "too high", "too low")
    table["chance"] = [
        "under 1 in a million" if chance < 1e-6 else f"1 in {float(f'{1 / chance:.2g}'):,.0f}"
        for chance in odd["chance"]
    ]
    if with_data:
        at = data.table.places(numbers)
        table[["observed", "predicted"]] = odd[["observed", "predicted"]].set_axis(table.index)
        for name in data.schema.identifiers:
            table[name if name not in table else f"{name} (input)"] = data.table.text(name)[at]
    return table
