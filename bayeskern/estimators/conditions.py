"""Reading what users say of each row beyond X: its error bar, limit, exposure and group."""

import re
from typing import Any

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.model.groups import group_keys

type Given = dict[str, np.ndarray]
"""Some of ``y_std``, ``censored`` and ``exposure``, each as rows × outputs."""

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:(\.\d*[1-9])0*|\.0+)?")
_MIDNIGHT = re.compile(r"T00:00:00(?![.\d])")
_USUAL = {"y_std": 0.0, "censored": 0.0, "exposure": 1.0}
RULES = {
    "y_std": (lambda values: values >= 0, "0 or more"),
    "censored": (lambda values: np.isin(values, (-1, 0, 1)), "True, False or, below a limit, -1"),
    "exposure": (lambda values: values > 0, "above 0"),
}


def checked(shape: tuple[int, int], is_needed: Any = True, **arguments: Any) -> Given:
    """Return those that are given. Where ``is_needed`` is false, a value may be missing."""
    given = {}
    for name, argument in arguments.items():
        if argument is None:
            continue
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

    Several columns give a group for each combination. Each label starts with "=", except that a
    missing one is empty.
    """
    if groups is None:
        return None
    if np.ndim(groups) == 0 or len(groups) != n_rows:
        raise ValueError(f"groups has {np.size(groups)} entries for {n_rows} rows.")
    values = np.asarray(groups).reshape(n_rows, -1)
    cells = values.astype(str)
    is_missing = np.isin(cells, ["nan", "None", "<NA>", "NaT"])
    is_missing[is_missing] = [not isinstance(value, str) for value in values[is_missing]]
    labels = ["=" + " / ".join(cell.removesuffix(".0") for cell in row) for row in cells.tolist()]
    return np.where(is_missing.any(axis=1), "", labels)


def _in_any_unit(label: str) -> str:
    """Return one spelling of a date or a time, whatever the unit that it was stored in."""
    return _MIDNIGHT.sub("", _TIME.sub(lambda time: f"{time[1]}T{time[2]}{time[3] or ''}", label))


def with_lone_groups(labels: np.ndarray | None) -> np.ndarray | None:
    """Put each row that has no group in one of its own."""
    if labels is None or np.all(labels != ""):
        return labels
    return np.where(labels == "", np.strings.mod("=(row %d)", np.arange(len(labels))), labels)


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
        names, by_name["groups"] = np.unique(
            [*map(_in_any_unit, labels.tolist())], return_inverse=True
        )
        index, values = by_name["groups"][weights > 0], y[weights > 0, 0]
        last = np.zeros(len(names))
        last[index] = values
        # Only a y that varies within groups can tell their effects from the noise.
        if np.ptp(index) and np.any(values != last[index]):
            names = np.array([name[1:] for name in names.tolist()])
        else:
            names = by_name["groups"] = None
    return Conditions(**by_name), names


def for_prediction(
    fits: list[Fit], n_rows: int, groups: Any = None, **arguments: Any
) -> list[Conditions]:
    """Return the conditions of new rows for each fit."""
    if groups is None and all(value is None for value in arguments.values()):
        return [NO_CONDITIONS] * len(fits)
    given = checked((n_rows, sum(len(fit.model.scale) for fit in fits)), **arguments)
    labels, result = group_labels(groups, n_rows), []
    for output, fit in enumerate(fits):
        by_name = {name: values[:, output] for name, values in given.items()}
        if labels is not None and fit.model.data.n_groups:
            by_name["groups"] = _numbered(labels, fit.model.data.group_keys)
        fit.model.likelihood.check_conditions(conditions := Conditions(**by_name))
        result.append(conditions)
    return result


def _numbered(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Number the known groups as the fit does, and the others on from there."""
    alone = np.strings.mod("?%d", np.arange(len(labels)))
    names, index = np.unique(np.where(labels == "", alone, labels), return_inverse=True)
    places = {key: place for place, key in enumerate(known.tolist())}
    spelt = [name[1:] for name in names.tolist()]  # as a model saved in format 3 knows them
    keys = zip(
        group_keys(map(_in_any_unit, spelt)).tolist(), group_keys(spelt).tolist(), strict=True
    )
    numbers = np.array([places.get(key, places.get(other, -1)) for key, other in keys])
    is_new = (numbers < 0) | np.strings.startswith(names, "?")
    numbers[is_new] = len(known) + np.arange(is_new.sum())
    return numbers[index]
