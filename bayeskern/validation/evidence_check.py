"""Can type-II ML be trusted on these data? Fit every engine on one basis, and see."""

import warnings
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.validation import agreement
from bayeskern.validation.checked_estimator import CheckedEstimator
from bayeskern.validation.predictions import Predictions
from bayeskern.validation.problem import Problem, Split
from bayeskern.validation.verdicts import NOISE, EvidenceCheck, Rows, Summary

_ENOUGH_HELD_OUT = 400
_PARAMETER_TAIL = 0.005


class Checked(Protocol):
    """What the check asks of a model. Each dictionary has an entry for each engine."""

    problem: Problem
    n_jobs: int | None  # how many folds may run at once
    sampler: str  # for the advice: how the user samples this model,
    more_draws: str  # and samples it for longer

    def fit(self) -> dict[str, Any]:
        """Fit to all rows. This comes first."""

    def hold_out(self, split: Split) -> dict[str, Predictions]:
        """Fit to some rows, and predict others."""

    def summarize(
        self, fits: dict[str, Any], rng: np.random.Generator, marginal_likelihood: bool
    ) -> Summary:
        """Describe the fits to all rows."""


@reported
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
    kind: Any = CheckedEstimator
    if hasattr(estimator, "free_RVs"):
        from bayeskern.validation.checked_graph import CheckedGraph as kind

    checked: Checked = kind(estimator, (X, y, sample_weight, groups), rng, n_jobs, progressbar)
    splits = _splits(cv, rng, checked.problem)
    with warnings.catch_warnings(), one_blas_thread():
        warnings.simplefilter("ignore", SamplingWarning)  # the verdict reports on convergence
        fits = checked.fit()
        folds = run_jobs(checked.hold_out, splits, "Cross-validating", checked.n_jobs, progressbar)
    predictions = {name: Predictions.joined([fold[name] for fold in folds]) for name in fits}
    units = checked.problem.units(splits)[np.concatenate([split.test for split in splits])]
    summary = checked.summarize(fits, rng, marginal_likelihood)
    diagnostics = summary.diagnostics * (
        len(predictions["MCMC"].outputs) // len(summary.diagnostics)
    )
    return EvidenceCheck(
        _table(summary, predictions, units),
        agreement.findings(predictions["type-II"], predictions["MCMC"], diagnostics, units),
        predictions,
        summary.parameters.get(NOISE, {}),
        summary.vectors,
        summary.marginal,
        fits,
        _notes(summary, len(units)),
        {"sampler": checked.sampler, "more_draws": checked.more_draws},
    )


def _splits(cv: Any, rng: np.random.Generator, problem: Problem) -> list[Split]:
    splits = problem.splits(cv, rng)
    if cv is None:
        held_out = np.cumsum([len(split.test) for split in splits])
        splits = splits[: np.searchsorted(held_out, _ENOUGH_HELD_OUT) + 1]
    return splits


def _quantiles(draws: dict[str, np.ndarray]) -> np.ndarray:
    """Return where type-II ML's value lies in the posterior; nothing for a given parameter."""
    quantiles = np.mean(draws["MCMC"] < draws["type-II"], axis=0)
    return quantiles if len(draws["MCMC"]) > 1 else quantiles[:0]


def _table(
    summary: Summary, predictions: dict[str, Predictions], units: np.ndarray
) -> pd.DataFrame:
    outputs, rows = predictions["MCMC"].outputs, dict(summary.evidence)
    if summary.marginal is not None:
        rows["log marginal likelihood"] = {"MCMC": summary.marginal.log_z}
        rows["its Monte Carlo error"] = {"MCMC": summary.marginal.se}
    frames = agreement.side_by_side(predictions, units)
    for name, draws in summary.parameters.items():
        frames[name] = pd.DataFrame({engine: own.mean(axis=0) for engine, own in draws.items()})
        owner = "" if name == NOISE else f"{name}: "
        frames[f"{owner}its posterior quantile"] = pd.DataFrame({"type-II": _quantiles(draws)})
    shared: Rows = {}
    for k, output in enumerate(outputs):
        for quantity, frame in frames.items():
            if len(frame) == len(outputs):
                rows[f"{output}: " * (len(outputs) > 1) + quantity] = dict(frame.iloc[k])
            elif len(frame):
                shared[quantity] = dict(frame.iloc[0])
    rows |= shared | summary.sizes
    rows["R-hat"] = {"MCMC": np.max([own["r_hat"] for own in summary.diagnostics])}
    rows["ESS"] = {"MCMC": np.round(np.min([own["ess"] for own in summary.diagnostics]))}
    index = pd.Index(list(rows), name="quantity")
    return pd.DataFrame(list(rows.values()), index, ["type-II", "VI", "MCMC"], dtype=float)


def _notes(summary: Summary, n_held_out: int) -> list[str]:
    notes = [f"Predictions are compared at {n_held_out:,} held-out rows.", *summary.notes]
    for name, draws in summary.parameters.items():
        if np.any(np.abs(_quantiles(draws) - 0.5) > 0.5 - _PARAMETER_TAIL):
            notes.append(f"Type-II ML's {name} lies outside the posterior's central 99% interval.")
    marginal = summary.marginal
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
