"""The records of an estimator's encoder, and of the table that it was learnt from."""

from typing import Any

from bayeskern.encoding import Cells, Encoder
from bayeskern.encoding.encoder import Category
from bayeskern.encoding.gaps import Imputer
from bayeskern.estimators.importance import Importance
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
            "categories": {str(j): own._asdict() for j, own in encoder.categories.items()},
            "marked": encoder.marked,
            "imputer": as_record(encoder.imputer),
        },
        "cells": {"values": cells.values, "labels": {str(j): v for j, v in cells.labels.items()}}
        if with_data and cells
        else None,
        "gap_scales": estimator._gap_scales,
        "importance": importance,
    }


def read_encoding(fitted: Record) -> Record:
    """Take those records out of ``fitted``, and return the estimator's private attributes."""
    encoder, cells, importance = (fitted.pop(k, None) for k in ("encoder", "cells", "importance"))
    return {
        "_encoder": encoder
        and Encoder(
            encoder["n_inputs"],
            {int(j): Category(**own) for j, own in encoder["categories"].items()},
            encoder["marked"],
            Imputer(**encoder["imputer"]),
        ),
        "_cells": cells and Cells(cells["values"], {int(j): v for j, v in cells["labels"].items()}),
        "_importance": importance and Importance(**importance),
        "_gap_scales": fitted.pop("gap_scales", None),
        "_schema": None,
    }
