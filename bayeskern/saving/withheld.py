"""What a fit reads from its training rows, for a file that leaves them out."""

from dataclasses import fields
from typing import Any

import numpy as np

from bayeskern.inference.sampled import SampledPosterior
from bayeskern.likelihoods.parameters import LogNormal
from bayeskern.model.familiarity import Cover, Extent
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.model.process_remainder import ProcessRemainder
from bayeskern.model.remainder import Remainder
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.model.withheld import WithheldData
from bayeskern.saving.conventions import ConvertedFit
from bayeskern.saving.tree import Record
from bayeskern.tuning.fitted import Fit


def as_record(value: Any, *left_out: str) -> Record | None:
    """Return a dataclass's fields by name."""
    if value is None:
        return None
    return {f.name: getattr(value, f.name) for f in fields(value) if f.name not in left_out}


def write_derived(fit: Fit) -> Record:
    """Return all that predictions would otherwise compute from the rows."""
    model, posterior, prior = fit.model, fit.posterior, fit.model.kernel_prior
    used = np.union1d(posterior.basis.indices, posterior.mean_function.basis.indices)
    places = np.flatnonzero(np.isin(model.basis.indices, used) | model.prior.is_whitened)
    record = {
        "total_weight": model.data.weights.sum(keepdims=True),
        "variances": model.data.variances,
        "conditions": sorted(model.data.known),
        "group_keys": model.data.group_keys,
        "outliers": fit.outliers,
        "centre_places": places,
        "centres": None if model.basis.kernel is None else model.basis.centres[places],
        "gradient_steps": None if model.basis.kernel is None else fit.gradient_steps,
        "offsets": posterior.offsets if isinstance(posterior, SampledPosterior) else None,
        "kernel_prior": {
            name: [own.sd, own.median, own.start, prior.paths.get(name)]
            for name, own in prior.hyperpriors.items()
        },
        "extent": None,
    }
    if isinstance(fit, ConvertedFit):  # its conventions hold the rest
        return record
    remainder = as_record(fit.remainder, "likelihood", "mean", "extent", "basis", "bases")
    if isinstance(fit.remainder, Remainder) and remainder:
        remainder["cover"] = as_record(fit.remainder.cover)
    return record | {
        "extent": as_record(fit.extent),
        "cover": as_record(fit.cover),
        "remainder": remainder,
    }


def withheld_data(record: Record, n_classes: int, shape: NoiseShape | None) -> Any:
    known = frozenset(record.get("conditions", ())), record.get("group_keys", np.zeros(0, int))
    return WithheldData(n_classes, record["total_weight"], record["variances"], *known, shape)


def read_centres(record: Record, n_bases: int) -> np.ndarray:
    """Return a centre for each candidate. Those of no weight are left at 0."""
    centres = np.zeros((n_bases, len(record["variances"])))
    centres[record["centre_places"]] = record["centres"]
    return centres


def read_kernel_prior(record: Record) -> KernelPrior:
    entries = record["kernel_prior"].items()
    return KernelPrior(
        {name: LogNormal(*own[:3]) for name, own in entries},
        {name: own[3] for name, own in entries if own[3] is not None},
    )


def restore_derived(fit: Fit, record: Record) -> None:
    """Fill in the cached properties that `write_derived` kept."""
    vars(fit)["outliers"] = record.get("outliers", np.zeros(0, int))
    if record["offsets"] is not None:
        vars(fit.posterior)["offsets"] = record["offsets"]
    if record["gradient_steps"] is not None:
        vars(fit)["gradient_steps"] = record["gradient_steps"]
    if record["extent"] is None:
        return
    extent, remainder = Extent(**record["extent"]), record["remainder"]
    if isinstance(basis := fit.model.basis, WhitenedBasis):
        bases: list[Any] = fit.posterior.typical_bases()
        remainder = ProcessRemainder(basis, bases, **remainder)
    elif remainder is not None:
        own = remainder | {"cover": remainder["cover"] and Cover(**remainder["cover"])}
        mean = fit.posterior.mean_function
        remainder = Remainder(likelihood=fit.model.likelihood, mean=mean, extent=extent, **own)
    vars(fit).update(extent=extent, cover=Cover(**record["cover"]), remainder=remainder)
