"""The records of the RVM, Gaussian-process and ARD estimators, as docs/saving.md lists them."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.encoding import Cells, Encoder
from bayeskern.encoding.encoder import Category
from bayeskern.encoding.gaps import Imputer
from bayeskern.estimators.conditions import for_training, with_lone_groups
from bayeskern.estimators.effects import Importance
from bayeskern.estimators.selection import ColumnDraws, has_atom, needs_chain
from bayeskern.evidence.ascent import Optimum
from bayeskern.evidence.groups import Effects
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.options import Options
from bayeskern.fitting.process_options import options_for
from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.likelihoods.predicting import Corrected
from bayeskern.model.basis import Basis, ColumnBasis, KernelBasis
from bayeskern.model.data import TrainingData
from bayeskern.model.groups import Slope
from bayeskern.model.priors import GaussianProcess, Prior
from bayeskern.model.sparse import SparseModel
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.process.neighbours import KrigedPosterior, Seen
from bayeskern.saving import format3, process, withheld
from bayeskern.saving.conventions import ConvertedFit, Format3Fit
from bayeskern.saving.process import read_shape, write_shape
from bayeskern.saving.tree import Record

_SETTINGS = (
    *("likelihood", "prior", "kernel", "has_default_trend"),
    *("union", "width_prior", "sample_kernel", "calibrate", "fit_intercept", "max_vectors"),
    *("chooses_likelihood", "noise"),
)
_ENGINE_SETTINGS = (
    *("solver", "max_iter", "tol", "draws", "chains", "tune", "thin"),
    *("vi_method", "max_centres", "n_jobs", "progressbar"),
)
_OPTIMUM = {
    "bases": "bases",
    "functions": "latents",
    "precisions": "precisions",
    "basis_means": "means",
    "basis_scales": "scales",
    "weights": "weights",
    "covariance_root": "root",
    "variance_unit": "noise",
    "log_parameters": "point",
    "log_evidence": "log_evidence",
    "history": "history",
    "converged": "converged",
}


_ROWS = "X", "y", "y_gaps", "sample_weight", "groups", "row_weights", "conditions"


def write_sparse(estimator: Any, with_data: bool) -> Record:
    """Return a record of each fit, with the training rows or with what it reads from them."""
    fits = [
        _write_fit(fit) | {"derived": None if with_data else withheld.write_derived(fit)}
        for fit in estimator.fits_
    ]
    rows = _write_rows(estimator) if with_data else dict.fromkeys(_ROWS)
    record = {"y_is_vector": getattr(estimator, "_y_is_vector", None), "fits": fits}
    return rows | write_encoding(estimator, with_data) | record


def _write_rows(estimator: Any) -> Record:
    given, groups = [fit.model.data for fit in estimator.fits_], estimator._groups
    return {
        "X": given[0].given_X,
        "y": np.hstack([data.given_y for data in given]),
        "y_gaps": estimator._y_gaps,
        "sample_weight": estimator._sample_weight,
        "groups": None if groups is None else [g[1:] if g else None for g in groups.tolist()],
        "row_weights": np.max([data.given_weights for data in given], axis=0),
        "conditions": estimator._given,
    }


def read_sparse(fitted: Record) -> Record:
    """Take those records out of ``fitted``, and return the estimator's private attributes."""
    format3.drop_cells(fitted)
    X, y, gaps, given_weights, groups, weights, facts = (fitted.pop(key, None) for key in _ROWS)
    if groups is not None:
        groups = np.array(["" if group is None else f"={group}" for group in groups])
    state = {"_sample_weight": given_weights, "_groups": groups, "_y_gaps": gaps, "_derived": {}}
    state |= {"_given": facts or {}} | read_encoding(fitted)
    if (is_vector := fitted.pop("y_is_vector")) is not None:
        state["_y_is_vector"] = is_vector
    fits, start, classes, records = [], 0, fitted.get("classes_"), fitted.pop("fits")
    features, n_classes = fitted.get("feature_names_in_"), 0 if classes is None else len(classes)
    if X is not None and state["_encoder"] is not None:
        features = state["_encoder"].feature_names(features)
    for record in records:
        part = slice(start, start := start + len(record["scale"]))
        shape = read_shape(record.get("noise_shape"))
        if X is None:
            data = withheld.withheld_data(record["derived"], n_classes, shape)
        else:
            used = weights if gaps is None or len(records) == 1 else weights * ~gaps[:, part.start]
            labels = with_lone_groups(groups) if record["optimum"].get("group_effects") else None
            known = for_training(facts or {}, labels, y[:, part], used, part.start)
            data = TrainingData.of(X, y[:, part], used, n_classes, None, *known)
            if "tuning" in record and len(set_aside := record["tuning"]["set_aside"]):
                data = data.without(set_aside)
            data = data.with_noise(shape)
        data = replace(data, slopes=tuple(Slope(**each) for each in record.get("group_slopes", ())))
        targets = fitted["output_names_"][part] if classes is None else classes
        if "tuning" in record:
            fits.append(_read_fit(record, data, features, targets))
        else:
            fits.append(_read_fit(format3.converted(record, data), data, features, targets))
            format3.complete(fits[-1], record)
    return state | {"fits_": fits}


def _write_fit(fit: Fit) -> Record:
    model, posterior, engine = fit.model, fit.posterior, fit.options.engine
    likelihood, function, scatter, _ = fit.corrected
    return {
        "settings": {name: getattr(fit.options, name) for name in _SETTINGS}
        | {"inference": engine.name}
        | {name: getattr(engine, name) for name in _ENGINE_SETTINGS if hasattr(engine, name)},
        "seed": fit.seed,
        "kernel": fit.tuning.kernel,
        "prior": model.prior,
        "location": model.location,
        "scale": model.scale,
        "bases": {
            "indices": model.basis.indices,
            "terms": model.basis.terms,
            "origins": model.basis.origin if model.basis.kernel is None else None,
        },
        "tuning": process.write_tuning(fit.tuning),
        "kernel_prior": process.write_kernel_prior(model.kernel_prior),
        "noise_shape": write_shape(model.data.noise_shape),
        "group_slopes": [slope._asdict() for slope in model.data.slopes],
        "is_nonnegative": model.is_nonnegative,
        "outliers": fit.outliers,
        "optimum": _write_optimum(posterior.optimum),
        "reference": fit.reference
        and {
            "basis": process.write_basis(fit.reference.model.basis),
            "optimum": _write_optimum(fit.reference.optimum),
        },
        "remainder": process.write_remainder(fit),
        "draws": posterior.variables if isinstance(posterior, SampledPosterior) else None,
        "sites": posterior.seen._asdict() if isinstance(posterior, KrigedPosterior) else None,
        "sample_stats": posterior.statistics,
        "diagnostics": posterior.diagnostics,
        "elbo": posterior.elbo,
        "correction": {
            "likelihood": None if likelihood is posterior.likelihood else likelihood,
            "function_variance": function,
            "scatter_variance": scatter,
        },
        "conventions": getattr(fit, "conventions", None),
    }


def _read_fit(
    record: Record, data: TrainingData, features: np.ndarray | None, targets: np.ndarray
) -> Fit:
    options, derived = _read_options(record["settings"]), record.get("derived")
    model = SparseModel(
        data,
        options.likelihood,
        *_read_bases(record["bases"], record["kernel"], data, derived, record["prior"]),
        prior=record["prior"],
        location=record["location"],
        scale=record["scale"],
        fit_intercept=options.fit_intercept,
        kernel_prior=process.read_kernel_prior(record["kernel_prior"]),
        feature_names=features,
        target_names=targets,
        is_nonnegative=record.get("is_nonnegative", False),
    )
    optimum = _read_optimum(record["optimum"])
    notes = {
        "statistics": record["sample_stats"],
        "diagnostics": record["diagnostics"],
        "elbo": record["elbo"],
    }
    posterior: Posterior = NormalPosterior(model, optimum, **notes)
    if record["draws"] is not None:
        shape = (*record["draws"]["w"].shape[:2], 1)  # before format 4 the noise's ratios were held
        held = {name: np.tile(prior.start, shape) for name, prior in model.noise_priors.items()}
        posterior = SampledPosterior(model, optimum, held | record["draws"], **notes)
    elif sites := record.get("sites"):
        seen = Seen(**sites)
        posterior = KrigedPosterior(model, optimum, seen=seen, n_jobs=options.engine.n_jobs)
    correction = record["correction"]
    variances = correction["function_variance"], correction["scatter_variance"]
    corrected = Corrected(correction["likelihood"] or posterior.likelihood, *variances)
    tuning = process.read_tuning(record["tuning"], record["kernel"])
    reference = record["reference"] and _read_reference(record["reference"], model)
    parts = options, tuning, posterior, corrected, record["seed"], reference
    if (conventions := record["conventions"]) is None:
        fit = Fit(*parts)
    else:
        fit = (ConvertedFit if conventions else Format3Fit)(*parts, conventions=conventions)
    if derived:
        withheld.restore_derived(fit, derived)
    remainder = process.read_remainder(record["remainder"], fit)
    vars(fit).update(remainder=remainder, outliers=record["outliers"])
    return fit


def _write_optimum(optimum: Optimum) -> Record:
    record = {key: getattr(optimum, field) for key, field in _OPTIMUM.items()}
    return record | {"group_effects": optimum.effects and optimum.effects._asdict()}


def _read_optimum(record: Record) -> Optimum:
    fields = {field: record[key] for key, field in _OPTIMUM.items()}
    if (effects := record.get("group_effects")) and "variance" in effects:  # as in format 3
        effects["spread"] = np.sqrt(effects.pop("variance"))[..., None, None]
    return Optimum(**fields, effects=effects and Effects(**effects))


def _read_reference(record: Record, model: SparseModel) -> NormalPosterior:
    basis = process.read_basis(record["basis"])
    home_rows = np.full(len(basis.rows), -1)
    model = replace(model, basis=basis, home_rows=home_rows, prior=GaussianProcess())
    return NormalPosterior(model, _read_optimum(record["optimum"]))


def _read_options(settings: Record) -> Options:
    engine = ENGINES[settings["inference"]].of(settings)
    known = {name: settings[name] for name in _SETTINGS if name in settings}
    return options_for(known["prior"])(engine=engine, **known)


def _read_bases(
    record: Record, kernel: Any, data: TrainingData, derived: Record | None, prior: Prior
) -> tuple[Basis, np.ndarray]:
    """Return the bases, and the distinct row that each is centred on."""
    indices = record["indices"]
    home_rows = nowhere = np.full(len(indices), -1)
    if kernel is not None:
        home_rows = np.arange(len(indices)) if derived else data.places[indices]
    if record["origins"] is not None:
        return ColumnBasis(indices, record["origins"]), home_rows
    centres = withheld.read_centres(derived, len(indices)) if derived else data.given_X[indices]
    if prior.is_whitened:
        return WhitenedBasis(kernel, centres, indices), nowhere
    return KernelBasis(kernel, centres, indices, record["terms"]), home_rows


def write_encoding(estimator: Any, with_data: bool) -> Record:
    """Without the rows, even a fit to plain numbers needs its encoder, and keeps its summary."""
    encoder, cells, importance = estimator._encoder, estimator._cells, None
    if not (with_data or estimator._is_pairwise):
        encoder, importance = estimator.encoder_, estimator._importances()._asdict()
    return {
        "encoder": encoder
        and {
            "n_inputs": encoder.n_inputs,
            "categories": {str(j): each._asdict() for j, each in encoder.categories.items()},
            "marked": encoder.marked,
            "imputer": withheld.as_record(encoder.imputer),
        },
        "cells": {"values": cells.values, "labels": {str(j): v for j, v in cells.labels.items()}}
        if with_data and cells
        else None,
        "gap_scales": estimator._gap_scales,
        "importance": importance,
        "selection": _write_selection(estimator) if importance else None,
    }


def _write_selection(estimator: Any) -> list[Record | None] | None:
    """Return the draws behind an ARD summary, where the saved posterior could not give them."""
    if not estimator.fits_[0].model.is_on_columns:
        return None
    return [
        {
            "columns": draws.columns,
            "places": np.argwhere(draws.weights).astype(np.int32),
            "weights": draws.weights[draws.weights != 0],
            "shape": list(draws.weights.shape),
            "correlations": draws.correlations,
            "centre": draws.centre,
        }
        if needs_chain(fit) or has_atom(fit.options.prior)
        else None
        for fit, draws in zip(estimator.fits_, estimator._draws(), strict=True)
    ]


def _read_selection(records: list[Record | None] | None) -> list[ColumnDraws | None] | None:
    def read(record: Record) -> ColumnDraws:
        weights = np.zeros(record["shape"])
        weights[tuple(record["places"].T)] = record["weights"]
        return ColumnDraws(record["columns"], weights, record["correlations"], record.get("centre"))

    return None if records is None else [None if each is None else read(each) for each in records]


def read_encoding(fitted: Record) -> Record:
    """Take those records out of ``fitted``, and return the estimator's private attributes."""
    encoder, cells, importance = (fitted.pop(k, None) for k in ("encoder", "cells", "importance"))
    return {
        "_encoder": encoder
        and Encoder(
            encoder["n_inputs"],
            {int(j): Category(**each) for j, each in encoder["categories"].items()},
            encoder["marked"],
            Imputer(**encoder["imputer"]),
        ),
        "_cells": cells and Cells(cells["values"], {int(j): v for j, v in cells["labels"].items()}),
        "_importance": importance and Importance(**importance),
        "_saved_draws": _read_selection(fitted.pop("selection", None)),
        "_gap_scales": fitted.pop("gap_scales", None),
        "_schema": None,
    }
