"""Columns that give a row's error bar, limit, exposure or group, and what a fit made of y."""

from argparse import Namespace
from typing import Any

import numpy as np

from bayeskern.cli.console import flag_of, tell
from bayeskern.estimators.attributes import fitted_likelihood
from bayeskern.estimators.conditions import RULES
from bayeskern.io import Schema, Table, TableError
from bayeskern.tables.errors import at_rows, counted, listed, quoted

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_WITHOUT = {
    "y_std": "the intervals hold no error bars",
    "exposure": "each count is for an exposure of 1",
    "trials": "each count is for one trial",
    "groups": "each row is taken for one of a new group",
}


def named_columns(args: Namespace) -> dict[str, str]:
    """Return the column that the flags name for each keyword of ``fit``."""
    return {keyword: getattr(args, keyword) for keyword in RULES if getattr(args, keyword)}


def read_condition(table: Table, keyword: str, name: str, rows: np.ndarray) -> np.ndarray:
    """Return a column's values at the rows of these numbers."""
    at, (is_valid, rule) = table.places(rows), RULES[keyword]
    values, text = table.column(name, "number").values[at], table.text(name)[at]
    if keyword == "censored":
        values = np.array(
            [_WORDS.get(cell.lower(), value) for cell, value in zip(text, values, strict=True)]
        )
    if (is_wrong := ~(np.isfinite(values) & is_valid(values))).any():
        raise TableError(
            f"{table.source}, column {quoted(name)}: {flag_of(keyword)} must be {rule}, and is not "
            f"in {at_rows(rows[is_wrong])}."
        )
    return values


def for_predictions(schema: Schema, table: Table, rows: np.ndarray) -> dict[str, Any]:
    """Return the keywords of ``predict`` that a table has the columns for."""
    given = {}
    for keyword, name in schema.conditions:
        if not table.lookup(name):
            tell(f"There is no column {quoted(name)}, so {_WITHOUT[keyword]}.")
        elif keyword == "groups":
            given[keyword] = table.column(name, "category").values[table.places(rows)]
        else:
            given[keyword] = read_condition(table, keyword, name, rows)
    return given


def likelihoods_of(
    model: Any, targets: list[str], rows: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """Return each target's likelihood as fields and in words. ``rows`` are the file's numbers."""
    fields, sentences = {}, []
    for place, target in enumerate(targets):
        fit = model.fits_[min(place, len(model.fits_) - 1)]
        name, outliers = fitted_likelihood(fit).name, rows[fit.outliers]
        varies = fit.model.data.noise_shape is not None
        fields[target] = {"name": name, "noise_varies": varies, "outliers": outliers.tolist()}
        text = f"The likelihood of {quoted(target)} is {name}"
        text += ", with noise that varies with the inputs." if varies else "."
        if len(outliers):
            text += f" It treats {counted(len(outliers), 'row')} as outlying: {at_rows(outliers)}."
        if fit.model.is_nonnegative:
            text += " No value was negative, so no prediction is."
        if fit.model.data.n_groups:
            fields[target]["group_std"] = sd = fit.posterior.group_std[0]
            text += f" Each group has an intercept of its own, and their sd is {sd:.3g}."
        if columns := sorted({slope.column for slope in fit.model.data.slopes}):
            text += (
                f" Groups also differ in the effect of {listed(fit.model.feature_names[columns])}."
            )
        sentences.append(text)
    return fields, sentences
