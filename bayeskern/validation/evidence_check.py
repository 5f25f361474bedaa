"""Can type-II ML be trusted on these data? Fit every engine on one basis, and see."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.model.priors import as_prior
from bayeskern.runtime import one_blas_thread
from bayeskern.validation import agreement
from bayeskern.validation.engines import as_type_ii, own_step, prepared, with_engine
from bayeskern.validation.jobs import repeatable, run_jobs
from bayeskern.validation.marginal import MarginalLikelihood, integrate
from bayeskern.validation.predictions import Predictions, final_step
from bayeskern.validation.problem import Problem, Split
from bayeskern.validation.refitting import fit_rows
from bayeskern.validation.support import vector_support
from bayeskern.validation.verdicts import EvidenceCheck, allows_verdict

_ENOUGH_HELD_OUT = 400
# A fold needs only predictive means and widths, which a short run gives.
_SHORT_RUN = {"chains": 2, "draws": 150, "tune": 100, "progressbar": False, "n_jobs": 1}
_ANNEALING_TOLERANCE, _ANNEALING_SWEEPS, _LARGE_ANNEALING_SWEEPS = 0.5, 10_000, 2_500
_THINNINGS = (1, 3, 9)
_MOST_SMALL_ROWS = 500
_NOISE_TAIL = 0.005

type Engines = dict[str, dict[str, Any]]


def check_evidence(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    cv: Any = None,
    groups: Any = None,
    marginal_likelihood: bool = True,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> EvidenceCheck:
    """Fit by type-II ML, VI and MCMC on one basis, and say whether type-II ML can be trusted.

    Parameters
    ----------
    estimator : RVR, RVC, ARDRegressor or ARDClassifier, or a pipeline that ends in one
        It need not be fitted, and stays as it was. Its ``draws``, ``chains``, ``tune`` and
        ``thin`` set the sampler. A ``pm.Model`` with `sparse_weights` needs no X and y.
    X, y, sample_weight : array or DataFrame
    cv, groups
        The folds, as for `compare`. By default they stop once 400 rows have been held out.
    marginal_likelihood : bool
        Whether to spend a short annealing run on it. The verdict does not use it.
    random_state, n_jobs, progressbar
        As for `compare`.

    Returns
    -------
    EvidenceCheck
        With ``verdict``, ``advice``, ``table`` and ``plot()``.
    """
    rng = np.random.default_rng(random_state)
    likelihood = getattr(final_step(estimator)[0], "likelihood", "gaussian")
    if hasattr(estimator, "free_RVs") or likelihood in ("student_t", "poisson"):
        from bayeskern.validation.graph_check import check_graph, graph_of

        model, splits_of = graph_of(estimator, X, y, sample_weight), partial(_splits, cv, rng)
        return check_graph(model, splits_of, groups, rng, n_jobs, progressbar)
    if X is None or y is None:
        raise TypeError("check_evidence needs X and y, unless it is given a pm.Model.")
    estimator, problem = prepared(estimator, X, y, sample_weight, groups)
    step, splits = own_step(estimator), _splits(cv, rng, problem)
    engines, template = _engines(step), repeatable(as_type_ii(estimator), rng)
    watched = {"n_jobs": n_jobs or step.n_jobs, "progressbar": progressbar}
    with warnings.catch_warnings(), one_blas_thread():
        warnings.simplefilter("ignore", SamplingWarning)  # the verdict reports on convergence
        is_large = len(problem.y) > _MOST_SMALL_ROWS
        models = _fit_whole(template, engines, problem, watched, is_large and step.thin is None)
        thin = max(int(fit.diagnostics["thin"]) for fit in own_step(models["MCMC"]).fits_)
        task = partial(_hold_out, template, engines, problem, min(thin, 4))
        folds = run_jobs(task, splits, "Cross-validating", n_jobs, progressbar)
    predictions = {name: Predictions.joined([fold[name] for fold in folds]) for name in models}
    units = problem.units(splits)[np.concatenate([split.test for split in splits])]
    marginal = None
    if marginal_likelihood:
        marginal = integrate(
            models["MCMC"],
            rng,
            tolerance=_ANNEALING_TOLERANCE,
            max_sweeps=_LARGE_ANNEALING_SWEEPS if is_large else _ANNEALING_SWEEPS,
            n_jobs=n_jobs,
            progressbar=progressbar,
        )
    return _assemble(models, predictions, units, marginal)


def _splits(cv: Any, rng: np.random.Generator, problem: Problem) -> list[Split]:
    splits = problem.splits(cv, rng)
    if cv is None:
        held_out = np.cumsum([len(split.test) for split in splits])
        splits = splits[: np.searchsorted(held_out, _ENOUGH_HELD_OUT) + 1]
    return splits


def _engines(step: Any) -> Engines:
    """Return the changes to type-II's options that give each of the other engines."""
    prior, width_prior = as_prior(step.prior), getattr(step, "width_prior", None)
    engines: Engines = {"VI": {"inference": "vi", "prior": prior, "vi_method": "coordinate"}}
    if step.inference == "vi" and step.vi_method in ("advi", "fullrank_advi"):
        engines["VI"]["vi_method"] = step.vi_method
    elif prior.constants(1).slab_scale:  # only ADVI could fit it, at minutes for each fold
        del engines["VI"]
    return engines | {"MCMC": {"inference": "mcmc", "prior": prior, "width_prior": width_prior}}


def _fit_all(
    template: Any, engines: Engines, problem: Problem, rows: np.ndarray, settings: dict[str, Any]
) -> dict[str, Any]:
    type_ii = fit_rows(template, problem, rows)
    others = {name: with_engine(type_ii, **own | settings) for name, own in engines.items()}
    return {"type-II": type_ii, **others}


def _fit_whole(
    template: Any, engines: Engines, problem: Problem, settings: dict[str, Any], is_thrifty: bool
) -> dict[str, Any]:
    """Fit to all rows. Thrift samples only for as long as a verdict needs."""
    rows = np.arange(len(problem.y))
    if not is_thrifty:
        return _fit_all(template, engines, problem, rows, settings)
    models = _fit_all(
        template, {n: e for n, e in engines.items() if n != "MCMC"}, problem, rows, settings
    )
    step = own_step(template)
    brief = {
        "draws": -(-step.draws // 2),
        "tune": _SHORT_RUN["tune"] if step.tune is None else step.tune,
    }
    for thin in _THINNINGS:
        models["MCMC"] = with_engine(
            models["type-II"], thin=thin, **engines["MCMC"] | settings | brief
        )
        fits = own_step(models["MCMC"]).fits_
        if all(allows_verdict(fit.diagnostics["r_hat"], fit.diagnostics["ess"]) for fit in fits):
            break
    return models


def _hold_out(
    template: Any, engines: Engines, problem: Problem, thin: int, split: Split
) -> dict[str, Predictions]:
    models = _fit_all(template, engines, problem, split.train, _SHORT_RUN | {"thin": thin})
    X, y = problem.take(template, split.test, split.train)
    return {name: Predictions.of(model, X, y, problem.classes) for name, model in models.items()}


def _noise_draws(step: Any) -> np.ndarray:
    if step.inference == "evidence":
        return np.reshape(step.noise_std_, (1, -1))
    draws = [np.concatenate(fit.variables["sigma"]) for fit in step.fits_]
    count = min(map(len, draws))
    return np.column_stack([own[:count] for own in draws])


def _assemble(
    models: dict[str, Any],
    predictions: dict[str, Predictions],
    units: np.ndarray,
    marginal: MarginalLikelihood | None,
) -> EvidenceCheck:
    steps = {name: own_step(model) for name, model in models.items()}
    type_ii, sampled, outputs = (
        steps["type-II"].fits_,
        steps["MCMC"].fits_,
        predictions["MCMC"].outputs,
    )
    owners = outputs if len(sampled) == len(outputs) else ["all"]
    vectors = pd.concat(
        vector_support(*pair).assign(output=owner)
        for owner, *pair in zip(owners, type_ii, sampled, strict=True)
    ).reset_index(drop=True)
    diagnostics = [fit.diagnostics for fit in sampled] * (len(outputs) // len(sampled))
    found = agreement.findings(predictions["type-II"], predictions["MCMC"], diagnostics, units)
    by_output, noise = agreement.side_by_side(predictions, units), {}
    if predictions["MCMC"].classes is None:
        noise = {name: _noise_draws(step) for name, step in steps.items()}
        by_output["noise sd"] = pd.DataFrame({name: v.mean(axis=0) for name, v in noise.items()})
        if steps["MCMC"].noise_std is None:
            quantiles = np.mean(noise["MCMC"] < noise["type-II"], axis=0)
            by_output["its posterior quantile"] = pd.DataFrame({"type-II": quantiles})
    is_likely = vectors["group_inclusion"] > 0.5
    rows: dict[str, Any] = {
        "maximised log evidence": {"type-II": sum(f.log_evidence for f in type_ii)}
    }
    if "VI" in steps:
        rows["ELBO"] = {"VI": sum(fit.elbo[-1] for fit in steps["VI"].fits_)}
    if marginal is not None:
        rows["log marginal likelihood"] = {"MCMC": marginal.log_z}
        rows["its Monte Carlo error"] = {"MCMC": marginal.se}
    for k, name in enumerate(outputs):
        prefix = f"{name}: " if len(outputs) > 1 else ""
        rows |= {prefix + quantity: dict(own.iloc[k]) for quantity, own in by_output.items()}
    rows |= {
        "vectors": {name: np.sum(step.n_vectors_) for name, step in steps.items()},
        "of them, probably included": {"type-II": np.sum(is_likely & vectors["chosen"])},
        "probable groups missed": {"type-II": np.sum(~vectors["chosen"])},
        "R-hat": {"MCMC": np.max([own.r_hat for own in found])},
        "ESS": {"MCMC": np.round(np.min([own.ess for own in found]))},
    }
    index = pd.Index(list(rows), name="quantity")
    table = pd.DataFrame(list(rows.values()), index, ["type-II", "VI", "MCMC"], dtype=float)
    notes = _notes(steps, by_output, marginal, len(units))
    return EvidenceCheck(table, found, predictions, noise, vectors, marginal, models, notes)


def _notes(
    steps: dict[str, Any],
    by_output: dict[str, pd.DataFrame],
    marginal: MarginalLikelihood | None,
    n_held_out: int,
) -> list[str]:
    priors = {name: step.prior_.name for name, step in steps.items()}
    notes = [f"Predictions are compared at {n_held_out:,} held-out rows."]
    if "VI" not in steps:
        notes.append("VI is left out: coordinate ascent has no update for a slab.")
    elif priors["VI"] != priors["MCMC"]:
        notes.append(
            f"VI fits the {priors['VI']} prior, which has no atom at zero, so its ELBO is a bound "
            "on that model's marginal likelihood and not on MCMC's."
        )
    if priors["type-II"] != priors["MCMC"]:
        notes.append(f"Type-II ML uses the {priors['type-II']} prior, and MCMC {priors['MCMC']}.")
    quantiles = by_output.get("its posterior quantile")
    if quantiles is not None and (quantiles["type-II"] < _NOISE_TAIL).any():
        notes.append("Type-II ML's noise_std_ lies below the posterior's central 99% interval.")
    if marginal is not None and marginal.conditional_on:
        notes.append(
            f"The marginal likelihood is conditional on {'; '.join(marginal.conditional_on)}."
        )
    if marginal is not None and marginal.doubt:
        notes.append(
            f"The marginal likelihood is rough: short runs each way gave {marginal.bounds[0]:.1f} "
            f"and {marginal.bounds[1]:.1f}. marginal_likelihood() runs for longer."
        )
    return notes
