"""Between a fitted estimator and plain data: a JSON tree, and the arrays that it refers to.

In the tree, a list is a list, and every mapping says what it stands for under ``"is"``.
"""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayeskern.kernels import CallableKernel, Kernel
from bayeskern.saving.errors import ModelFileError
from bayeskern.saving.registry import FORMAT_VERSION, MIGRATIONS, class_named, name_of

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_SEQUENCES = {"tuple": tuple, "index": pd.Index}


def fields_of(value: Any) -> dict[str, Any]:
    """Return what is saved of an object: its state, less whatever it can compute again."""
    cls = type(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, tuple):
        return dict(zip(cls._fields, value, strict=True))
    return {
        name: item
        for name, item in (value.__getstate__() or {}).items()
        if name not in ("_sklearn_version", "_metadata_request")
        and not isinstance(getattr(cls, name, None), cached_property)
    }


def digest(array: np.ndarray) -> str:
    """Return a checksum of an array's type, shape and values."""
    little = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    checksum = hashlib.sha256(f"{little.dtype.str}{array.shape}".encode())
    checksum.update(little.data)
    return checksum.hexdigest()


class Flattener:
    """Turns objects into a tree. ``arrays`` gathers each distinct array under its first path."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.checksums: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def tree(self, value: Any, path: str) -> Any:
        if isinstance(value, np.generic):
            return {"is": "scalar", "of": self._array(np.asarray(value), path)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"is": "float", "of": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | pd.Series):
            return self._array(np.asarray(value), path)
        if name := name_of(type(value)):  # type: ignore[arg-type]
            return {"is": "object", "class": name, "of": self._mapping(fields_of(value), path)}
        if isinstance(value, list | tuple | range | pd.Index) and not hasattr(value, "_fields"):
            items = [self.tree(item, f"{path}.{i}") for i, item in enumerate(value)]
            kind = "index" if isinstance(value, pd.Index) else "tuple"
            return items if isinstance(value, list) else {"is": kind, "of": items}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"is": "dict", "of": self._mapping(value, path)}
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            parts = [matrix.data, matrix.indices, matrix.indptr, matrix.shape]
            return {"is": "sparse", "of": self.tree(parts, path)}
        if isinstance(value, np.random.Generator):
            return {"is": "generator", "of": self.tree(value.bit_generator.state, path)}
        if isinstance(value, np.random.RandomState):
            return {"is": "random_state", "of": self.tree(value.get_state(legacy=False), path)}
        if isinstance(value, xr.DataTree):
            groups = {name: data.to_dict("array") for name, data in value.to_dict().items()}
            return {"is": "draws", "of": self.tree(groups, path)}
        raise _refusal(value, path)

    def _mapping(self, items: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {key: self.tree(item, f"{path}.{key}") for key, item in items.items()}

    def _array(self, array: np.ndarray, path: str) -> dict[str, Any]:
        node = {"is": "array", "dtype": array.dtype.str, "shape": array.shape}
        if array.dtype.kind not in "biufmMUO":
            raise _refusal(array.dtype, path)
        if array.dtype.kind in "mM":
            array = array.astype(np.int64)
        if array.dtype.kind in "UO" or array.size <= 1:
            return node | {"of": [self.tree(item, path) for item in array.ravel().tolist()]}
        # Matrix products round differently for another order in memory, so that is kept too.
        axes = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        stored = array.astype(np.uint8) if array.dtype == bool else array
        checksum = digest(stored)
        if checksum not in self._names:
            name = re.sub(r"[^\w.]", "_", path, flags=re.ASCII)  # the rest may not suit netCDF
            self._names[checksum] = f"{name}.{len(self.arrays)}" if name in self.arrays else name
        name = self._names[checksum]
        self.arrays[name], self.checksums[name] = stored, checksum
        return node | {"variable": name, "axes": axes.tolist()}


def _refusal(value: Any, path: str) -> ModelFileError:
    where = path.partition(".")[2]
    is_function = callable(value) and not isinstance(value, Kernel) and "kernel" in where
    if is_function or isinstance(value, CallableKernel):
        return ModelFileError(
            "A model with a callable kernel cannot be saved, because a model file holds no code. "
            "Use a kernel from bayeskern.kernels, or kernel='precomputed'."
        )
    way_out = " The fit no longer needs it: call set_params(cv=None)." if where == "cv" else ""
    return ModelFileError(
        f"The model cannot be saved: {where} is a {type(value).__name__}, and a model file holds "
        f"only bayeskern's own classes and plain data.{way_out}"
    )


def rebuild(node: Any, arrays: Mapping[str, np.ndarray], version: int) -> Any:
    """Return the objects of a tree that was written in some version of the format."""
    if isinstance(node, list):
        return [rebuild(item, arrays, version) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node["is"]
    if kind in ("object", "dict"):
        items = {key: rebuild(item, arrays, version) for key, item in node["of"].items()}
        return items if kind == "dict" else _instance(node["class"], items, version)
    content = rebuild(node.get("of"), arrays, version)
    match kind:
        case "array":
            return _array(node, content, arrays)
        case "scalar":
            return content[()]
        case "float":
            return float(content)
        case "draws":
            return xr.DataTree.from_dict({k: xr.Dataset.from_dict(v) for k, v in content.items()})
        case "sparse":
            matrix = sparse.csr_array(tuple(content[:3]), shape=content[3])
            matrix.check_format()
            return matrix
        case "generator" | "random_state":
            bits = _BIT_GENERATORS[content["bit_generator"]]()
            if kind == "generator":
                bits.state = content
                return np.random.Generator(bits)
            legacy = np.random.RandomState(bits)
            legacy.set_state(content)
            return legacy
    return _SEQUENCES[kind](content)


def _array(node: dict[str, Any], values: Any, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    dtype = np.dtype(node["dtype"])
    if "variable" not in node:
        # Text gets the width that it needs, whatever the file claims.
        return np.array(values, str if dtype.kind == "U" else dtype).reshape(node["shape"])
    if dtype.kind not in "biufmM":
        raise ValueError(f"an array has the type {dtype}")
    stored = arrays[node["variable"]].transpose(node["axes"])
    return stored.astype(dtype, order="C").transpose(np.argsort(node["axes"]))


def _instance(name: str, state: dict[str, Any], version: int) -> Any:
    for step in range(version, FORMAT_VERSION):
        name, state = MIGRATIONS[step](name, state)
    try:
        cls = class_named(name)
    except KeyError:
        raise ValueError(f"it names the class {name!r}, which is not allowed") from None
    if is_dataclass(cls) or issubclass(cls, tuple):
        return cls(**state)
    for key in state:
        own = getattr(cls, key, None)
        if key.startswith("__") or callable(own) or isinstance(own, property):
            raise ValueError(f"{name} cannot have a field {key!r}")
    instance: Any = object.__new__(cls)
    vars(instance).update(state)
    return instance
