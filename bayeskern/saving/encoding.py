"""The records of an estimator's encoder, and of the table that it was learnt from."""

from typing import Any

import numpy as np

from bayeskern.encoding import Cells, Encoder
from bayeskern.encoding.encoder import Category
from bayeskern.encoding.gaps import Imputer
from bayeskern.estimators.effects import Importance
from bayeskern.estimators.selection import ColumnDraws, has_atom, needs_chain
from bayeskern.saving.tree import Record
from bayeskern.saving.withheld import as_record


def write_encoding(estimator: Any, with_data: bool) -> Record:
    """Without the rows, even a fit to plain numbers needs its encoder, and keeps its summary."""
    encoder, cells, importance = estimator._encoder, estimator._cells, None
    if not (with_data or estimator._is_pairwise):
        encoder, importance = estimator.encoder_, estimator._importances()._asdict()
    return {
        "encoder": encoder
        and {
            "n_inputs": encoder.n_inputs,
            "categories": {str(j): each._asdict() for j, each in encoder.categories.items()},
            "marked": encoder.marked,
            "imputer": as_record(encoder.imputer),
        },
        "cells": {"values": cells.values, "labels": {str(j): v for j, v in cells.labels.items()}}
        if with_data and cells
        else None,
        "gap_scales": estimator._gap_scales,
        "importance": importance,
        "selection": _write_selection(estimator) if importance else None,
    }


def _write_selection(estimator: Any) -> list[Record | None] | None:
    """Return the draws behind an ARD summary, where the saved posterior could not give them."""
    if not estimator.fits_[0].model.is_on_columns:
        return None
    return [
        {
            "columns": draws.columns,
            "places": np.argwhere(draws.weights).astype(np.int32),
            "weights": draws.weights[draws.weights != 0],
            "shape": list(draws.weights.shape),
            "correlations": draws.correlations,
        }
        if needs_chain(fit) or has_atom(fit.options.prior)
        else None
        for fit, draws in zip(estimator.fits_, estimator._draws(), strict=True)
    ]


def _read_selection(records: list[Record | None] | None) -> list[ColumnDraws | None] | None:
    def read(record: Record) -> ColumnDraws:
        weights = np.zeros(record["shape"])
        weights[tuple(record["places"].T)] = record["weights"]
        return ColumnDraws(record["columns"], weights, record["correlations"])

    return None if records is None else [None if each is None else read(each) for each in records]


def read_encoding(fitted: Record) -> Record:
    """Take those records out of ``fitted``, and return the estimator's private attributes."""
    encoder, cells, importance = (fitted.pop(k, None) for k in ("encoder", "cells", "importance"))
    return {
        "_encoder": encoder
        and Encoder(
            encoder["n_inputs"],
            {int(j): Category(**each) for j, each in encoder["categories"].items()},
            encoder["marked"],
            Imputer(**encoder["imputer"]),
        ),
        "_cells": cells and Cells(cells["values"], {int(j): v for j, v in cells["labels"].items()}),
        "_importance": importance and Importance(**importance),
        "_saved_draws": _read_selection(fitted.pop("selection", None)),
        "_gap_scales": fitted.pop("gap_scales", None),
        "_schema": None,
    }
