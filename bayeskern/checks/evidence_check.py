"""Can type-II ML be trusted on these data? Fit every engine on one basis, and see."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayeskern.checks import agreement
from bayeskern.checks.checked_estimator import CheckedEstimator
from bayeskern.checks.result import BAND_MASS, NOISE, EvidenceCheck, Rows, Summary
from bayeskern.comparison import verdicts
from bayeskern.comparison.comparing import compare
from bayeskern.comparison.marginal.integration import Effort
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.problem import Problem, Split
from bayeskern.comparison.refitting import is_graph, refuse_data
from bayeskern.comparison.verdicts import Findings, Judgement, Parameter
from bayeskern.estimators.conditions import among
from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.support.docstrings import documented

_ENOUGH_HELD_OUT, _FIRST_HELD_OUT, _FIRST_FOLDS = 400, 40, 2
# The evidence is usually tens of nats too high, which a short run shows.
_ANNEALING_TOLERANCE, _ANNEALING_SWEEPS = 0.5, (1_600, 16_000)
_EVIDENCE = "maximised log evidence"


class Checked(Protocol):
    """What the check asks of a model. Each dictionary has an entry for each engine."""

    problem: Problem
    n_jobs: int | None  # how many folds may run at once
    sampler: str  # for the advice: how the user samples this model,
    more_draws: str  # and samples it for longer
    diagnostics: list[dict[str, float]]  # the sampler's on all rows, for each output or for all

    def fit(self) -> dict[str, Any]:
        """Fit to all rows. This comes first."""

    def hold_out(self, split: Split) -> dict[str, Predictions]:
        """Fit to some rows, and predict others."""

    def summarize(self, fits: dict[str, Any]) -> Summary:
        """Describe the fits to all rows."""

    def integrate(
        self, fits: dict[str, Any], rng: np.random.Generator, effort: Effort
    ) -> MarginalLikelihood:
        """Return the marginal likelihood of the model that was sampled."""


@reported
@documented(compare)
def check_evidence(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    cv: Any = None,
    groups: Any = None,
    y_std: Any = None,
    censored: Any = None,
    exposure: Any = None,
    trials: Any = None,
    marginal_likelihood: bool = True,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> EvidenceCheck:
    """Fit by type-II ML, VI and MCMC on one basis, and say whether type-II ML can be trusted.

    Parameters
    ----------
    estimator : estimator, pipeline or pm.Model
        One of bayeskern's Bayesian estimators, alone or at the end of a pipeline. It need not be
        fitted, and stays as it was. Its ``draws``, ``chains``, ``tune`` and ``thin`` set the
        sampler. A ``pm.Model`` with `sparse_weights` needs no X and y.
    cv : int, splitter or list of (train, test), optional
        The folds, as for `compare`. By default they stop once 400 rows have been held out, or after
        two if the verdict is clear.
    marginal_likelihood : bool, default=True
        Whether to spend a short annealing run on it. Without it, the verdict on the evidence is
        ``"inconclusive"``.

    Returns
    -------
    EvidenceCheck
        With ``verdicts``, ``advice``, ``table`` and ``plot()``.

    References
    ----------
    Tipping (2001). Sparse Bayesian learning and the relevance vector machine. *Journal of Machine
    Learning Research* 1, 211–244.

    Examples
    --------
    >>> X = rng.normal(size=(60, 3))
    >>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
    >>> check = bk.check_evidence(bk.ARDRegressor(), X, y, cv=2, marginal_likelihood=False)
    >>> check.verdict
    'agrees'
    """
    rng = np.random.default_rng(random_state)
    facts = among(locals())
    kind: Any = partial(CheckedEstimator, **facts)
    if is_graph(estimator):
        from bayeskern.checks.checked_graph import CheckedGraph as kind

        refuse_data(**facts)
    checked: Checked = kind(estimator, (X, y, sample_weight, groups), rng, n_jobs, progressbar)
    splits = checked.problem.splits(cv, rng)
    with warnings.catch_warnings(), one_blas_thread():
        warnings.simplefilter("ignore", SamplingWarning)  # the verdicts report on convergence
        fits = checked.fit()
        predictions, units = _cross_validate(checked, splits, cv is None, progressbar)
        summary = checked.summarize(fits)
        marginal: MarginalLikelihood | str = "The marginal likelihood was not estimated."
        if marginal_likelihood:
            tolerance = _ANNEALING_TOLERANCE
            effort = Effort(tolerance, n_jobs=n_jobs, progressbar=progressbar, factors=())
            marginal = _marginal(checked, fits, summary.evidence[_EVIDENCE]["type-II"], rng, effort)

    def judged(engine: str) -> dict[str, Judgement]:
        found = _findings(checked, predictions, units, engine)
        parameters = _parameters(summary, engine, predictions["MCMC"].outputs)
        return {
            "predictions": verdicts.judge(found),
            "function": verdicts.judge_function(found, summary.sizes[BAND_MASS][engine]),
            "parameters": verdicts.judge_parameters(found, parameters, summary.selections[engine]),
            "evidence": verdicts.judge_evidence(summary.evidence[_EVIDENCE][engine], marginal),
        }

    estimate = None if isinstance(marginal, str) else marginal
    textbook = judged("textbook") if "textbook" in fits else {}
    return EvidenceCheck(
        _table(summary, estimate, checked.diagnostics, predictions, units),
        judged("type-II"),
        _findings(checked, predictions, units, "type-II"),
        predictions,
        {question: judgement.verdict for question, judgement in textbook.items()},
        summary.parameters.get(NOISE, {}),
        summary.vectors,
        estimate,
        fits,
        _notes(summary, estimate, len(units)),
        {"sampler": checked.sampler, "more_draws": checked.more_draws},
    )


def _cross_validate(
    checked: Checked, splits: list[Split], may_stop: bool, progressbar: bool | None
) -> tuple[dict[str, Predictions], np.ndarray]:
    """Return each engine's held-out predictions, and the independent unit of each row."""
    held_out = np.cumsum([len(split.test) for split in splits])
    if may_stop:
        splits = splits[: np.searchsorted(held_out, _ENOUGH_HELD_OUT) + 1]
    folds: list[dict[str, Predictions]] = []
    first = max(_FIRST_FOLDS, int(np.searchsorted(held_out, _FIRST_HELD_OUT)) + 1)
    for count in [first] * (may_stop and first < len(splits)) + [None]:
        rest = splits[len(folds) : count]
        folds += run_jobs(checked.hold_out, rest, "Cross-validating", checked.n_jobs, progressbar)
        predictions = {name: Predictions.joined([f[name] for f in folds]) for name in folds[0]}
        rows = np.concatenate([split.test for split in splits[:count]])
        units = checked.problem.units(splits)[rows]
        if count and verdicts.is_clear(_findings(checked, predictions, units, "type-II")):
            break
    return predictions, units


def _findings(
    checked: Checked, predictions: dict[str, Predictions], units: np.ndarray, engine: str
) -> list[Findings]:
    exact, diagnostics = predictions["MCMC"], checked.diagnostics
    each = diagnostics * (len(exact.outputs) // len(diagnostics))
    return agreement.findings(predictions[engine], exact, each, units)


def _marginal(
    checked: Checked,
    fits: dict[str, Any],
    evidence: float,
    rng: np.random.Generator,
    effort: Effort,
) -> MarginalLikelihood | str:
    """Spend only what the verdict needs."""
    for sweeps in _ANNEALING_SWEEPS:
        try:
            found = checked.integrate(fits, rng, replace(effort, max_sweeps=sweeps))
        except UnsupportedGraphError as error:
            return f"There is no marginal likelihood. {error}"
        if not verdicts.is_too_rough(evidence, found):
            break
    return found


def _parameters(summary: Summary, engine: str, outputs: np.ndarray) -> list[Parameter]:
    """Return those that are learnt; a given one has a single draw."""
    return [
        Parameter(
            name + f" of {outputs[k]}" * (draws["MCMC"].shape[1] > 1), value, draws["MCMC"][:, k]
        )
        for name, draws in summary.parameters.items()
        for k, value in enumerate(draws[engine][0])
        if len(draws["MCMC"]) > 1
    ]


def _table(
    summary: Summary,
    marginal: MarginalLikelihood | None,
    diagnostics: list[dict[str, float]],
    predictions: dict[str, Predictions],
    units: np.ndarray,
) -> pd.DataFrame:
    outputs, rows = predictions["MCMC"].outputs, dict(summary.evidence)
    if marginal is not None:
        rows["log marginal likelihood"] = {"MCMC": marginal.log_z}
        rows["its Monte Carlo error"] = {"MCMC": marginal.se}
    frames, maximized = agreement.side_by_side(predictions, units), list(summary.selections)
    for name, draws in summary.parameters.items():
        frames[name] = pd.DataFrame({engine: drawn.mean(axis=0) for engine, drawn in draws.items()})
        if len(exact := draws["MCMC"]) > 1:
            owner = "" if name == NOISE else f"{name}: "
            quantiles = {engine: np.mean(exact < draws[engine], axis=0) for engine in maximized}
            frames[f"{owner}its posterior quantile"] = pd.DataFrame(quantiles)
    shared: Rows = {}
    for k, output in enumerate(outputs):
        for quantity, frame in frames.items():
            if len(frame) == len(outputs):
                rows[f"{output}: " * (len(outputs) > 1) + quantity] = dict(frame.iloc[k])
            elif len(frame):
                shared[quantity] = dict(frame.iloc[0])
    rows |= shared | summary.sizes
    rows["R-hat"] = {"MCMC": np.max([measured["r_hat"] for measured in diagnostics])}
    rows["ESS"] = {"MCMC": np.round(np.min([measured["ess"] for measured in diagnostics]))}
    index = pd.Index(list(rows), name="quantity")
    return pd.DataFrame(list(rows.values()), index, [*maximized, "VI", "MCMC"], dtype=float)


def _notes(summary: Summary, marginal: MarginalLikelihood | None, n_held_out: int) -> list[str]:
    notes = [f"Predictions are compared at {n_held_out:,} held-out rows.", *summary.notes]
    if marginal is not None and marginal.conditional_on:
        warning = " It is no basis for a Bayes factor." * marginal.is_tuned
        conditions = "; ".join(marginal.conditional_on)
        notes.append(f"The marginal likelihood is conditional on {conditions}.{warning}")
    if marginal is not None and marginal.doubt:
        notes.append(
            f"The marginal likelihood is rough: short runs each way gave {marginal.bounds[0]:.1f} "
            f"and {marginal.bounds[1]:.1f}. marginal_likelihood() runs for longer."
        )
    return notes
