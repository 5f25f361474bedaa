"""What a fit reads from its training rows, for a file that leaves them out."""

from dataclasses import fields
from typing import Any

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.model.familiarity import Cover, Extent
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.model.withheld import WithheldData
from bayeskern.saving.conventions import ConvertedFit
from bayeskern.saving.tree import Record


def as_record(value: Any, *left_out: str) -> Record | None:
    """Return a dataclass's fields by name."""
    if value is None:
        return None
    return {f.name: getattr(value, f.name) for f in fields(value) if f.name not in left_out}


def write_derived(fit: Fit) -> Record:
    """Return all that predictions would otherwise compute from the rows."""
    model, posterior = fit.model, fit.posterior
    used = np.union1d(posterior.basis.indices, posterior.mean_function.basis.indices)
    places = np.flatnonzero(np.isin(model.basis.indices, used) | model.prior.is_whitened)
    is_converted = isinstance(fit, ConvertedFit)  # whose conventions judge distance
    return {
        "total_weight": model.data.weights.sum(keepdims=True),
        "variances": model.data.variances,
        "conditions": sorted(model.data.known),
        "group_keys": model.data.group_keys,
        "n_group_columns": model.data.n_group_columns,
        "centre_places": places,
        "centres": None if model.basis.kernel is None else model.basis.centres[places],
        "gradient_steps": None if model.basis.kernel is None else fit.gradient_steps,
        "offsets": posterior.offsets if isinstance(posterior, SampledPosterior) else None,
        "extent": None if is_converted else as_record(fit.extent),
        "cover": None if is_converted else as_record(fit.cover),
    }


def withheld_data(record: Record, n_classes: int, shape: NoiseShape | None) -> Any:
    known, keys = (
        frozenset(record.get("conditions", ())),
        record.get("group_keys", np.zeros(0, int)),
    )
    groups = keys, record.get("n_group_columns", min(len(keys), 1))
    totals = record["total_weight"], record["variances"]
    return WithheldData(n_classes, *totals, known, *groups, shape)


def read_centres(record: Record, n_bases: int) -> np.ndarray:
    """Return a centre for each candidate. Those of no weight are left at 0."""
    centres = np.zeros((n_bases, len(record["variances"])))
    centres[record["centre_places"]] = record["centres"]
    return centres


def restore_derived(fit: Fit, record: Record) -> None:
    """Fill in the cached properties that `write_derived` kept."""
    if record["offsets"] is not None:
        vars(fit.posterior)["offsets"] = record["offsets"]
    if record["gradient_steps"] is not None:
        vars(fit)["gradient_steps"] = record["gradient_steps"]
    if record["extent"] is not None:
        vars(fit).update(extent=Extent(**record["extent"]), cover=Cover(**record["cover"]))
