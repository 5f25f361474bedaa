"""What each estimator saves beyond its parameters and public attributes. See docs/saving.md."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from bayeskern.forecasting.regressors import Regressors
from bayeskern.forecasting.series.kalman import StateSpace
from bayeskern.forecasting.series.kernel import Season, SeriesKernel
from bayeskern.forecasting.series.posterior import Member
from bayeskern.forecasting.series.timeline import Timeline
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


def write_forecaster(forecaster: Any) -> Record:
    members, timeline, regressors = (
        getattr(forecaster, name) for name in ("_members", "_timeline", "_regressors")
    )
    return {
        "members": members and [_written(member) for member in members],
        "timeline": timeline and _written_timeline(timeline),
        "regressors": regressors and regressors._asdict(),
    }


def _written(member: Member) -> Record:
    kernel = member.kernel
    form = {key: getattr(kernel, key) for key in ("n_steps", "n_regressors", "trend")}
    form["seasons"] = [season._asdict() for season in kernel.seasons]
    return vars(member) | {"system": member.system._asdict(), "kernel": form}


def read_forecaster(fitted: Record) -> Record:
    """Take those records out of ``fitted``, and return the forecaster's private attributes."""
    members, timeline, regressors = (
        fitted.pop(key, None) for key in ("members", "timeline", "regressors")
    )
    return {
        "_members": members and [_read(member) for member in members],
        "_timeline": timeline and _read_timeline(timeline),
        "_regressors": regressors and Regressors(**regressors),
    }


def _read(record: Record) -> Member:
    seasons = tuple(Season(**season) for season in record["kernel"]["seasons"])
    kernel = SeriesKernel(**record["kernel"] | {"seasons": seasons})
    built: Record = {"kernel": kernel, "system": StateSpace(**record["system"])}
    return Member(**record | built)


def _written_timeline(timeline: Timeline) -> Record:
    last, freq, first, period, name, is_local = timeline
    zone = last.tz  # one that has neither a name nor a fixed offset is refused by the writer
    if zone and zone.utcoffset(None) is not None:
        zone = f"UTC{last.isoformat()[-6:]}"
    zone = getattr(last.tz, "key", None) or getattr(last.tz, "zone", zone)  # the latter is pytz's
    options = {key: value for key, value in freq.kwds.items() if value != timedelta(0)}
    options.pop("calendar", None)  # it follows from the weekmask and the holidays
    for key in options.keys() & {"holidays", "start", "end"}:
        options[key] = [
            str(time) if key == "holidays" else f"{time:%H:%M}" for time in options[key]
        ]
    return {
        "last": (last.tz_convert(None) if zone else last).isoformat(),
        "first": first and first.isoformat(),
        "zone": zone,
        "unit": last.unit,
        "kind": type(freq).__name__,
        "step": freq.n,
        "options": options,
        "period": period,
        "name": name,
        "is_local": is_local,
    }


def _read_timeline(record: Record) -> Timeline:
    """``kind`` is the class of a pandas offset, or in a record with no ``options``, a unit."""
    last, kind, step = pd.Timestamp(record["last"]), record["kind"], record["step"]
    first = record.get("first") and pd.Timestamp(record["first"])
    if record["zone"]:
        last = last.tz_localize("UTC").tz_convert(record["zone"])
        first = first and first.tz_convert(record["zone"])
    if "options" in record:
        freq = vars(pd.offsets)[kind](step, **record["options"])
    elif kind == "weekdays":
        freq = pd.offsets.CDay(weekmask=step)
    elif kind == "months":
        freq = pd.DateOffset(months=step, day=last.day)
    else:
        freq = step * to_offset({"days": "D", "nanoseconds": "ns"}.get(kind, kind))
    rest = first, record["period"], record["name"], record.get("is_local", False)
    return Timeline(last.as_unit(record["unit"]), freq, *rest)
