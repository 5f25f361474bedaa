"""Between a file's content and its storage: a JSON tree, and the arrays that it refers to.

In the tree, a list is a list, and every mapping says what it stands for under ``"is"``. This
encoding is the same in every version of the format.
"""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayeskern.saving.errors import refusal

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_SEQUENCES = {"tuple": tuple, "index": pd.Index}


type Record = dict[str, Any]


@dataclass(frozen=True)
class Named:
    """A public class by name, its constructor's arguments and, for an estimator, what it learnt."""

    name: str
    parameters: Record
    fitted: Record | None = None


def digest(array: np.ndarray) -> str:
    """Return a checksum of an array's type, shape and values."""
    little = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    checksum = hashlib.sha256(f"{little.dtype.str}{array.shape}".encode())
    checksum.update(little.data)
    return checksum.hexdigest()


class Flattener:
    """Turns content into a tree. ``arrays`` gathers each distinct array under its first path."""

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
        if isinstance(value, Named):
            node: Record = {"is": "object", "class": value.name}
            if value.fitted is not None:  # first, so that the rows give an array its name
                node["fitted"] = self._mapping(value.fitted, path)
            return node | {"of": self._mapping(value.parameters, path)}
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
        raise refusal(value, path)

    def _mapping(self, items: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {k: self.tree(item, f"{path}.{k}" if path else k) for k, item in items.items()}

    def _array(self, array: np.ndarray, path: str) -> dict[str, Any]:
        node = {"is": "array", "dtype": array.dtype.str, "shape": array.shape}
        if array.dtype.kind not in "biufmMUO":
            raise refusal(array.dtype, path)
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


def unflatten(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the content of a tree. No class that it names is looked up."""

    def record(items: Record) -> Record:
        return {key: unflatten(item, arrays) for key, item in items.items()}

    if isinstance(node, list):
        return [unflatten(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node["is"]
    if kind == "dict":
        return record(node["of"])
    if kind == "object":
        fitted = record(node["fitted"]) if "fitted" in node else None
        return Named(node["class"], record(node["of"]), fitted)
    content = unflatten(node.get("of"), arrays)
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


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change each item of nested lists, tuples and records."""
    if type(value) in (list, tuple):
        return type(value)(mapped(item, change) for item in value)
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return change(value)
