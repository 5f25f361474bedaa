"""Reading what users say of each row beyond X: its error bar, limit, exposure, trials and group."""

import re
from typing import Any

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.model.groups import MOST_COLUMNS, group_keys

type Given = dict[str, np.ndarray]
"""Some of ``y_std``, ``censored``, ``exposure`` and ``trials``, each as rows × outputs."""

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:(\.\d*[1-9])0*|\.0+)?")
_MIDNIGHT = re.compile(r"T00:00:00(?![.\d])")
_USUAL = {"y_std": 0.0, "censored": 0.0, "exposure": 1.0, "trials": 1.0}
_BETWEEN = "\x1f"  # the labels of a row's columns of groups
RULES = {
    "y_std": (lambda values: values >= 0, "0 or more"),
    "censored": (lambda values: np.isin(values, (-1, 0, 1)), "True, False or, below a limit, -1"),
    "exposure": (lambda values: values > 0, "above 0"),
    "trials": (lambda values: (values >= 0) & (values % 1 == 0), "a whole number, 0 or more"),
}


def among(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those of a call's arguments that are conditions, other than its groups."""
    return {name: arguments[name] for name in RULES if name in arguments}


def checked(shape: tuple[int, int], is_needed: Any = True, **arguments: Any) -> Given:
    """Return those that are given. Where ``is_needed`` is false, a value may be missing."""
    given = {}
    for name, argument in arguments.items():
        if argument is None:
            continue
        if name not in RULES:
            raise TypeError(f"Unknown keyword {name!r}: rows have groups, {', '.join(RULES)}.")
        is_valid, rule = RULES[name]
        try:
            values = np.asarray(argument, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be {rule} in every row: {error}") from None
        if values.shape not in ((), shape[:1], (shape[0], 1), shape):
            raise ValueError(f"{name} has shape {values.shape} for {shape[0]} rows.")
        values = np.broadcast_to(values.reshape(len(values), -1) if values.ndim else values, shape)
        values = np.where(is_needed | ~np.isnan(values), values, _USUAL[name])
        if len(wrong := np.argwhere(~(np.isfinite(values) & is_valid(values)))):
            raise ValueError(
                f"{name} must be {rule}, but is {values[tuple(wrong[0])]:g} in row {wrong[0, 0]}, "
                "counting from 0."
            )
        given[name] = values
    return given


def joined(batches: list[tuple[Given, tuple[int, ...]]]) -> Given:
    """Join batches of rows, each with its shape. One that lacks a kind takes its usual value."""
    return {
        name: np.vstack([given.get(name, np.full(shape, usual)) for given, shape in batches])
        for name, usual in _USUAL.items()
        if any(name in given for given, _ in batches)
    }


def group_labels(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return groups as text, so that those of several batches compare whatever their type.

    A row's label joins those of its columns. It starts with "=", or is empty if one is missing.
    """
    if groups is None:
        return None
    if np.ndim(groups) == 0 or len(groups) != n_rows:
        raise ValueError(f"groups has {np.size(groups)} entries for {n_rows} rows.")
    values = np.asarray(groups).reshape(n_rows, -1)
    cells = values.astype(str)
    is_missing = np.isin(cells, ["nan", "None", "<NA>", "NaT"])
    is_missing[is_missing] = [not isinstance(value, str) for value in values[is_missing]]
    rows = cells.tolist()
    labels = ["=" + _BETWEEN.join(cell.removesuffix(".0") for cell in row) for row in rows]
    return np.where(is_missing.any(axis=1), "", labels)


def _in_any_unit(label: str) -> str:
    """Return one spelling of a date or a time, whatever the unit that it was stored in."""
    return _MIDNIGHT.sub("", _TIME.sub(lambda time: f"{time[1]}T{time[2]}{time[3] or ''}", label))


def _by_column(labels: np.ndarray, n_columns: int) -> np.ndarray:
    """Return a label for each row or, under several columns, for each row and column."""
    if n_columns == 1:
        return labels
    rows = [label[1:].split(_BETWEEN) for label in labels.tolist()]  # a lone row has one label
    keys = [[f"={c}: {row[c % len(row)]}" for c in range(n_columns)] for row in rows]
    return np.array(keys, dtype=str)


def _n_columns(labels: np.ndarray) -> int:
    return 1 + int(np.strings.count(labels, _BETWEEN).max())


def with_lone_groups(labels: np.ndarray | None, form: str = "=(row %d)") -> np.ndarray | None:
    """Put each row that has no group in one of its own."""
    if labels is None or np.all(labels != ""):
        return labels
    return np.where(labels == "", np.strings.mod(form, np.arange(len(labels))), labels)


def for_training(
    given: Given, labels: np.ndarray | None, y: np.ndarray, weights: np.ndarray, output: int
) -> tuple[Conditions, np.ndarray | None]:
    """Return the conditions of a fit to y's columns, which begin at an output, and its groups."""
    by_name: dict[str, Any] = {name: values[:, output].copy() for name, values in given.items()}
    if (sides := by_name.pop("censored", None)) is not None and sides.any():
        if np.all(sides[weights > 0] == sides[weights > 0][0]) and sides[weights > 0][0]:
            raise ValueError("Every row is censored on one side, which leaves nothing to fit.")
        by_name["censored"] = sides.astype(np.int8)
    names = None
    if labels is not None and y.shape[1] == 1:
        labels = np.array([*map(_in_any_unit, labels.tolist())])
        names, groups = np.unique(_by_column(labels, _n_columns(labels)), return_inverse=True)
        if groups.ndim > 1 and len(names) > MOST_COLUMNS:
            raise ValueError(
                f"The columns of groups have {len(names):,} levels, and several columns may have "
                f"{MOST_COLUMNS:,} in all. One column may have any number."
            )
        columns = groups.reshape(len(y), -1)[weights > 0].T
        if any(_has_replicates(index, y[weights > 0, 0]) for index in columns):
            names, by_name["groups"] = np.array([name[1:] for name in names.tolist()]), groups
        else:
            names = None
    return Conditions(**by_name), names


def _has_replicates(index: np.ndarray, values: np.ndarray) -> bool:
    """Only a y that varies within groups can tell their effects from the noise."""
    last = np.zeros(index.max() + 1)
    last[index] = values
    return bool(np.ptp(index) and np.any(values != last[index]))


def for_prediction(
    fits: list[Fit], n_rows: int, groups: Any = None, **arguments: Any
) -> list[Conditions]:
    """Return the conditions of new rows for each fit."""
    if groups is None and all(value is None for value in arguments.values()):
        return [NO_CONDITIONS] * len(fits)
    given = checked((n_rows, sum(len(fit.model.scale) for fit in fits)), **arguments)
    labels, result = with_lone_groups(group_labels(groups, n_rows), "=(new row %d)"), []
    for output, fit in enumerate(fits):
        by_name, data = {name: values[:, output] for name, values in given.items()}, fit.model.data
        if labels is not None and (count := data.n_group_columns):
            if _n_columns(labels) != count:
                raise ValueError(
                    f"The fit had {count} columns of groups; got {_n_columns(labels)}."
                )
            by_name["groups"] = _numbered(_by_column(labels, count), data.group_keys)
        fit.model.likelihood.check_conditions(conditions := Conditions(**by_name))
        result.append(conditions)
    return result


def _numbered(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Number the known groups as the fit does, and the others on from there."""
    names, index = np.unique(labels, return_inverse=True)
    places = {key: place for place, key in enumerate(known.tolist())}
    spelt = [name[1:] for name in names.tolist()]  # as a model saved in format 3 knows them
    keys, old_keys = group_keys(map(_in_any_unit, spelt)).tolist(), group_keys(spelt).tolist()
    pairs = zip(keys, old_keys, strict=True)
    numbers = np.array([places.get(key, places.get(old, -1)) for key, old in pairs])
    numbers[numbers < 0] = len(known) + np.arange(np.sum(numbers < 0))
    return numbers[index]
