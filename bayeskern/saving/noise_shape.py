"""The record of noise that varies with the input, as docs/saving.md lists it."""

from bayeskern.model.basis import Basis, ColumnBasis, KernelBasis, MeanFunction
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.saving.tree import Record
from bayeskern.saving.withheld import as_record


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
