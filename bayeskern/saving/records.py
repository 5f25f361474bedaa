"""What each estimator saves beyond its parameters and public attributes. See docs/saving.md."""

from typing import Any

import numpy as np

from bayeskern.saving.forecasts import read_forecaster, write_forecaster
from bayeskern.saving.sparse import read_sparse, write_sparse
from bayeskern.saving.tree import Record

_SPARSE = {"RVR", "RVC", "GPR", "GPC", "ARDRegressor", "ARDClassifier"}
_EXPANSION = {"centres": "_centres", "coefficients": "_coefficients", "diagonal": "_diagonal"}
_SPHERE = _EXPANSION | {"centre_square_norm": "_centre_square"}

_ATTRIBUTES: dict[str, dict[str, str]] = {
    "Forecaster": {
        "series": "_series",
        "fitted_period": "_period",
        "has_trend": "_has_trend",
        "season_weights": "_season_weights",
        "seed": "_seed",
        "series_name": "_name",
        "floor": "_floor",
        "is_whole": "_is_whole",
    },
    "KernelRidge": _EXPANSION
    | {
        "intercepts": "_intercepts",
        "ridges": "_penalties",
        "amplitudes": "_amplitudes",
        "target_sds": "_spreads",
        "y_is_vector": "_is_flat",
    },
    "CentroidNovelty": _SPHERE | {"bound": "_bound"},
    "Hypersphere": _SPHERE,
    "CentroidClassifier": _EXPANSION
    | {"labels": "_codes", "half_square_norms": "_half_squares", "scores": "_training_scores"},
    "MarginClassifier": _EXPANSION,
    "SparsePCA": {"reconstruction": "_reconstruction"},
    "BayesianSparsePCA": {
        "varying_columns": "_varying",
        "rows": "_rows",
        "unit": "_unit",
        "loading_sds": "_spread",
        "is_sampled": "_sampled",
        "posterior_draws": "_tree",
    },
    "SparseDiscriminantAnalysis": {"centred_intercept": "_centred_intercept"},
    "SparseRepresentationClassifier": {"labels": "_labels"},
    "SparsityPreservingProjection": {},
}
"""The attribute behind each name in the file. The names are fixed; the attributes may change."""

_EIGEN = {
    "values": "values",
    "vectors": "vectors",
    "kernel_means": "row_means",
    "kernel_trace": "trace",
    "has_intercept": "has_intercept",
}


def write_state(name: str, estimator: Any, with_data: bool) -> Record:
    """Return the records of a fitted estimator."""
    if name in _SPARSE:
        return write_sparse(estimator, with_data)
    held = vars(estimator)
    record = {key: held[private] for key, private in _ATTRIBUTES[name].items() if private in held}
    if name == "Forecaster":
        record |= write_forecaster(estimator)
    if (spectrum := held.get("_spectrum")) is not None:
        record["eigen"] = {key: getattr(spectrum, field) for key, field in _EIGEN.items()}
    if (pairs := held.get("_pairs")) is not None:
        record["pairs"] = {"labels": pairs.classes_, "columns": pairs.pairwise_indices_}
    if (coder := held.get("_coder")) is not None:
        record["coding"] = {
            "method": coder.method,
            "epsilon": coder.epsilon,
            "n_nonzero": coder.n_nonzero,
            "error_weight": coder.error_weight,
        }
    return record


def read_state(name: str, fitted: Record) -> Record:
    """Take the records out of ``fitted``, and return the attributes that they stand for."""
    if name in _SPARSE:
        return read_sparse(fitted)
    names = _ATTRIBUTES[name].items()
    state = {private: fitted.pop(key) for key, private in names if key in fitted}
    if name == "Forecaster":
        state |= read_forecaster(fitted)
    if "eigen" in fitted:
        state["_spectrum"] = _spectrum(fitted.pop("eigen"))
    if "pairs" in fitted:
        state["_pairs"] = _pairs(fitted.pop("pairs"), fitted)
    if "coding" in fitted:
        state["_coder"] = _coder(fitted.pop("coding"), fitted["dictionary_"])
    return state


def _spectrum(record: Record) -> Any:
    from bayeskern.solvers.gaussian_process import Spectrum

    spectrum = object.__new__(Spectrum)  # its constructor would decompose the matrix again
    vars(spectrum).update({field: record[key] for key, field in _EIGEN.items()})
    return spectrum


def _pairs(record: Record, fitted: Record) -> Any:
    from sklearn.base import clone
    from sklearn.multiclass import OneVsOneClassifier

    pairs = OneVsOneClassifier(clone(fitted["estimators_"][0]))
    pairs.estimators_, pairs.n_features_in_ = fitted["estimators_"], fitted["n_features_in_"]
    pairs.classes_, pairs.pairwise_indices_ = record["labels"], record["columns"]
    return pairs


def _coder(record: Record, dictionary: np.ndarray) -> Any:
    from bayeskern.reduction.coding import Coder

    coder = Coder(dictionary.T, record["method"], record["epsilon"], record["n_nonzero"], None)
    coder.error_weight = record["error_weight"]
    return coder
