"""A file that leaves the training rows out: what stands for them, and the models that cannot."""

from dataclasses import fields
from typing import Any

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.model.data import WithheldData
from bayeskern.model.familiarity import Cover, Extent
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.saving.conventions import ConvertedFit
from bayeskern.saving.errors import ModelFileError
from bayeskern.saving.tree import Record

_MOST_WEIGHTED = 0.9  # of the rows: each weight gives one equation in the targets
_WEIGHTS = "it has a weight for each training row, from which the targets can be worked out"
_LABELS = "it keeps training rows with their labels"
_REASONS = {
    "KernelRidge": _WEIGHTS,
    "CentroidClassifier": _LABELS,
    "MarginClassifier": _LABELS,
    "SparseRepresentationClassifier": _LABELS,
}


def as_record(value: Any, *left_out: str) -> Record | None:
    """Return a dataclass's fields by name."""
    if value is None:
        return None
    return {f.name: getattr(value, f.name) for f in fields(value) if f.name not in left_out}


def write_derived(fit: Fit) -> Record:
    """Return all that predictions would otherwise compute from the rows."""
    model, posterior = fit.model, fit.posterior
    used = np.union1d(posterior.basis.indices, posterior.mean_function.basis.indices)
    places = model.basis.needed_for(used)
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
    known = frozenset(record.get("conditions", ()))
    keys = record.get("group_keys", np.zeros(0, int))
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


def _is_dense(fit: Fit) -> bool:
    model = fit.model
    if model.basis.kernel is None or model.prior.is_whitened:
        return model.prior.is_whitened
    bases = np.s_[:] if model.prior.name == "ridge" else fit.posterior.optimum.bases
    weighted = np.unique(model.basis.indices[bases])
    n_inputs = fit.tuning.n_rows if _lacks_rows(fit) else len(model.data.centre_rows)
    return len(weighted) > _MOST_WEIGHTED * n_inputs


def _lacks_rows(fit: Fit) -> bool:
    return isinstance(fit.model.data, WithheldData)


def writes_rows(name: str, estimator: Any, data: bool) -> bool:
    """Return whether to write the rows. Refuse a model that gives its targets away unasked."""
    fits = getattr(estimator, "fits_", [])
    reason = _WEIGHTS if any(map(_is_dense, fits)) else _REASONS.get(name)
    if reason and not data:
        raise ModelFileError(
            f"This {name} gives its training data away: {reason}. Save it with data=True, or "
            "`bayeskern fit --with-data`, and share the file as you would share the data."
        )
    # Earlier formats let such a model be saved without its rows, and it can be saved again.
    return data and not (reason and any(map(_lacks_rows, fits)))
