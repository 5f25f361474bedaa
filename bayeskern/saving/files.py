"""Fitted estimators as netCDF files that hold data and no code. See docs/saving.md."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from bayeskern import __version__
from bayeskern.runtime.progress import reported
from bayeskern.saving.errors import ModelFileError
from bayeskern.support.docstrings import documented
from bayeskern.support.folders import replacing
from bayeskern.tables.schema import Schema

FORMAT, FORMAT_VERSION = "bayeskern model", 4
_MANIFEST = "manifest"
_COMPRESS_FROM_BYTES = 4096  # below this, the index of the chunks outweighs the saving
_OUR_FILTERS = {1, 2}  # deflate and shuffle; any other number would make HDF5 look for a plug-in


@reported
def save(
    estimator: Any,
    path: str | os.PathLike[str],
    *,
    schema: Schema | None = None,
    data: bool = False,
) -> None:
    """Write a fitted estimator, with any draws, to one netCDF file.

    Parameters
    ----------
    estimator : estimator
        Any fitted estimator of this package.
    path : str or path
        Replaced atomically: after a failure, an earlier file is as it was.
    schema : Schema, optional
        How a table's columns become X, from `prepare`, for ``bayeskern predict``.
    data : bool, default=False
        Whether to keep the training rows and targets, which ``partial_fit``, ``idata_``,
        ``to_pymc`` and ``suggest`` need. Otherwise only the rows that prediction needs are kept.
        A model that gives its targets away, such as `GPR` or `KernelRidge`, needs True.

    Raises
    ------
    ModelFileError
        If the estimator holds something other than data, such as a callable kernel, if it
        needs ``data=True``, or if the file cannot be written.

    Examples
    --------
    >>> import bayeskern as bk
    >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> bk.save(model, "model.nc")
    >>> bk.load("model.nc")
    RVR(kernel='rbf')
    """
    from sklearn.utils.validation import check_is_fitted

    from bayeskern.saving.content import ESTIMATORS, content_of, name_of
    from bayeskern.saving.tree import Flattener
    from bayeskern.saving.withheld import writes_rows

    name = name_of(type(estimator))
    if name is None or name not in ESTIMATORS:
        hint = " The estimator comes first." if isinstance(estimator, str | os.PathLike) else ""
        raise ModelFileError(
            f"save takes one of bayeskern's own estimators, not a {type(estimator).__name__}.{hint}"
        )
    check_is_fitted(estimator)
    schema = schema or getattr(estimator, "_schema", None)
    width = getattr(estimator, "n_features_in_", None)
    if schema is not None and len(schema.feature_names) != width:
        raise ModelFileError(
            f"The schema makes {len(schema.feature_names)} features, but the model takes {width}."
        )
    flattener = Flattener()
    manifest = {
        "estimator": flattener.tree(content_of(estimator, writes_rows(name, estimator, data)), ""),
        "schema": None if schema is None else schema.to_dict(),
        "checksums": flattener.checksums,
    }
    text = np.frombuffer(json.dumps(manifest, allow_nan=False).encode(), np.uint8)
    image = _netcdf({_MANIFEST: text} | flattener.arrays, name)
    try:
        with replacing(path) as draft, open(draft, "wb") as file:
            file.write(image)
            file.flush()
            if draft.is_file():
                os.fsync(file.fileno())
    except OSError as error:
        raise ModelFileError(f"{path} cannot be written: {error.strerror}.") from error


def _netcdf(arrays: dict[str, np.ndarray], estimator: str) -> memoryview:
    """Build the file in memory, since HDF5 does not recover from a full disk."""
    from io import BytesIO

    import h5netcdf
    import h5py

    from bayeskern.saving.tree import digest

    buffer = BytesIO()
    with h5netcdf.File(buffer, "w", libver="v110") as file:  # with checksums on the structure
        labels = {
            "format": FORMAT,
            "estimator": estimator,
            "written_by": f"bayeskern {__version__}",
            "manifest_sha256": digest(arrays[_MANIFEST]),
        }
        file.attrs.update({key: np.bytes_(text) for key, text in labels.items()})
        file.attrs["format_version"] = np.int32(FORMAT_VERSION)
        for name, array in arrays.items():
            dimensions = {f"axis{axis}_{size}": size for axis, size in enumerate(array.shape)}
            for dimension in sorted(dimensions.keys() - file.dimensions.keys()):
                file.dimensions[dimension] = dimensions[dimension]
            packing = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
            is_large = array.nbytes >= _COMPRESS_FROM_BYTES
            file.create_variable(name, tuple(dimensions), data=array, **packing if is_large else {})
    if "X" in arrays:  # a second name for the rows, by which programs read them
        with h5py.File(buffer, "r+", libver="v110") as file:
            file[f"{estimator}.fits_.0.model.data.given_X"] = file["X"]
    return buffer.getbuffer()


@reported
def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator in a file written by `save`. No code from the file is run.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    estimator
        Fitted, as it was saved.

    Raises
    ------
    ModelFileError
        If the file is unreadable, damaged, not a model, or in a newer format.

    Examples
    --------
    >>> import bayeskern as bk
    >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> bk.save(model, "model.nc")
    >>> bk.load("model.nc").predict([[0.0]]) == model.predict([[0.0]])
    array([ True])
    """
    return load_with_schema(path)[0]


@documented(load)
def load_with_schema(path: str | os.PathLike[str]) -> tuple[Any, Schema | None]:
    """As `load`, but also return the schema that was saved with the estimator, if any.

    Returns
    -------
    estimator : estimator
        Fitted, as it was saved.
    schema : Schema or None
        How a table's columns become its X.

    Examples
    --------
    >>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
    >>> data = bk.io.prepare(table, "compressive_strength", use=["cement", "age"])
    >>> bk.save(bk.ARDRegressor().fit(data.X, data.y), "model.nc", schema=data.schema)
    >>> bk.io.load_with_schema("model.nc")[1].feature_names
    ['cement', 'age']
    """
    import h5py

    from bayeskern.saving.content import ESTIMATORS, build
    from bayeskern.saving.earlier import converted
    from bayeskern.saving.tree import unflatten

    try:
        stream = Path(path).open("rb")  # noqa: SIM115  (closed below)
    except OSError as error:
        raise ModelFileError(f"{path} cannot be read: {error.strerror}.") from error
    with stream:
        if not h5py.is_hdf5(path):
            raise _not_a_model(path)
        try:
            with h5py.File(stream, "r") as file:
                version = _version(file, path)
                text = _read(file, _MANIFEST, file.attrs["manifest_sha256"].decode())
                manifest = json.loads(text.tobytes())
                checksums = manifest["checksums"].items()
                arrays = {name: _read(file, name, sha) for name, sha in checksums}
            content, schema = unflatten(manifest["estimator"], arrays), manifest["schema"]
            if version < 3:
                content = converted(content, version, build)
            estimator = build(content)
            if content.name not in ESTIMATORS or content.fitted is None:
                raise ValueError("it holds no estimator")
            schema = None if schema is None else Schema.from_dict(schema)
            if schema is not None and schema.as_frame and hasattr(estimator, "_schema"):
                estimator._schema = schema
            return estimator, schema
        except (ModelFileError, MemoryError, ImportError):
            raise
        except Exception as error:  # HDF5 and each class have errors of their own for bad data
            raise ModelFileError(
                f"{path} is damaged or incomplete ({error}). Copy it again, or fit the model again."
            ) from error


def _not_a_model(path: str | os.PathLike[str]) -> ModelFileError:
    return ModelFileError(
        f"{path} is not a bayeskern model. Models are written by bk.save and `bayeskern fit --out`."
    )


def _version(file: Any, path: str | os.PathLike[str]) -> int:
    if "format" not in list(file.attrs) or not np.array_equal(
        file.attrs["format"], FORMAT.encode()
    ):
        raise _not_a_model(path)
    version = np.asarray(file.attrs["format_version"]).item()
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"its format version is {version!r}")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} is in format {version}, and bayeskern {__version__} reads formats up to "
            f"{FORMAT_VERSION}. Upgrade bayeskern."
        )
    return version


def _read(file: Any, name: str, checksum: str) -> np.ndarray:
    """Read an array of numbers that lies in this file and nowhere else."""
    import h5py

    from bayeskern.runtime import require_memory
    from bayeskern.saving.tree import digest

    if "/" in name or not isinstance(file.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"the variable {name} is missing")
    variable = file[name]
    storage = variable.id.get_create_plist()
    filters = {storage.get_filter(i)[0] for i in range(storage.get_nfilters())}
    is_elsewhere = variable.external or variable.is_virtual
    if is_elsewhere or filters - _OUR_FILTERS or variable.dtype.kind not in "iuf":
        raise ValueError(f"the variable {name} is not a plain array")
    require_memory(2 * variable.size, "Loading this model", "Use a machine with more memory.")
    array = variable[()]
    if digest(array) != checksum:
        raise ValueError(f"the variable {name} fails its checksum")
    return array
