"""The records of a fit's Gaussian process: its kernel's prior, its remainder and its noise."""

from typing import Any

from bayeskern.fitting.fitted import Fit, Tuning
from bayeskern.kernels import Kernel
from bayeskern.kernels.adapters import Squared
from bayeskern.likelihoods.parameters import LogNormalPrior
from bayeskern.model.basis import Basis, ColumnBasis, KernelBasis, MeanFunction
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.model.remainder import Remainder
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.saving.tree import Record
from bayeskern.saving.withheld import as_record

_REMAINDER = "amplitudes", "floor", "origin", "frequencies"


def _write_kernel(kernel: Kernel | None) -> Any:
    """`Squared` is no public class, so it is a plain record."""
    if isinstance(kernel, Squared):
        return {"source": kernel.source, "centres": kernel.centres}
    return kernel


def _read_kernel(value: Any) -> Any:
    return Squared(**value) if isinstance(value, dict) else value


def write_tuning(tuning: Tuning) -> Record:
    plain = {key: getattr(tuning, key) for key in ("n_rows", "penalty", "amplitude", "set_aside")}
    return plain | {"process_kernel": _write_kernel(tuning.process_kernel)}


def read_tuning(record: Record, kernel: Kernel | None) -> Tuning:
    return Tuning(kernel, **record | {"process_kernel": _read_kernel(record["process_kernel"])})


def write_basis(basis: Any) -> Record:
    arrays = {key: getattr(basis, key) for key in ("centres", "rows", "nugget")}
    return {"kernel": _write_kernel(basis.kernel), **arrays}


def read_basis(record: Record) -> WhitenedBasis:
    return WhitenedBasis(**record | {"kernel": _read_kernel(record["kernel"])})


def write_remainder(fit: Fit) -> Record | None:
    """A process's bases follow from its draws, so only a sparse fit's are written."""
    if (remainder := fit.remainder) is None:
        return None
    ignorance = remainder.ignorance
    return {
        "basis": write_basis(remainder.bases[0]) if ignorance and remainder.bases else None,
        "moments": ignorance and ignorance.moments,
        **{key: getattr(remainder, key) for key in _REMAINDER},
    }


def read_remainder(record: Record | None, fit: Fit) -> Remainder | None:
    if record is None:
        return None
    parts = {key: record[key] for key in _REMAINDER}
    if fit.model.prior.is_whitened:
        bases: list[Any] = fit.posterior.typical_bases()
        return fit.posterior.narrowed(Remainder(bases, **parts))
    bases = [] if record["basis"] is None else [read_basis(record["basis"])]
    return Remainder(bases, **parts, ignorance=fit.ignorance(record["moments"], fit.extent))


def write_kernel_prior(prior: KernelPrior) -> Record:
    return {
        name: [each.sd, each.median, each.start, prior.paths.get(name), prior.inputs.get(name)]
        for name, each in prior.hyperpriors.items()
    }


def read_kernel_prior(record: Record) -> KernelPrior:
    prior = KernelPrior()
    for name, (sd, median, start, path, inputs) in record.items():
        prior.hyperpriors[name] = LogNormalPrior(sd, median, start)
        if path is not None:
            prior.paths[name] = path
        if inputs is not None:
            prior.inputs[name] = inputs
    return prior


def write_shape(shape: NoiseShape | None) -> Record | None:
    if shape is None or shape.mean is None:
        return as_record(shape)
    mean = shape.mean._asdict() | {"basis": as_record(shape.mean.basis)}
    return (as_record(shape) or {}) | {"mean": mean}


def read_shape(record: Record | None) -> NoiseShape | None:
    if record is None:
        return None
    if (mean := record["mean"]) is not None:
        basis: Basis = (KernelBasis if "kernel" in mean["basis"] else ColumnBasis)(**mean["basis"])
        mean = MeanFunction(mean["level"], mean["weights"], basis)
    return NoiseShape(**record | {"mean": mean})
