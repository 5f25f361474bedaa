"""Ranking models by how well they predict rows that they have not seen."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.validation import bayes_factors, loo, refitting
from bayeskern.validation.comparison_table import Comparison
from bayeskern.validation.jobs import repeatable
from bayeskern.validation.predictions import Predictions
from bayeskern.validation.problem import Problem, Split
from bayeskern.validation.ranking import rank
from bayeskern.validation.refitting import Outcome, message_of


@reported
def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    method: str = "auto",
    task: str | None = None,
    marginal_likelihood: bool = False,
    prior_odds: dict[Any, float] | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> Comparison:
    """Rank models by held-out log score, with every tuning step redone in each fold.

    Parameters
    ----------
    models : dict or list
        Estimators, ours or scikit-learn's, pipelines, or bare kernels, which go into an `RVR` or
        an `RVC`. They are copied, and stay as they were.
    X, y : array or DataFrame
    cv : int, splitter or list of (train, test), optional
        By default five folds, which keep equal inputs together and stratify classes.
    groups : array, optional
        Rows of one group stay together, and count as one observation in standard errors.
    method : {"auto", "kfold", "loo"}
        ``"auto"`` is PSIS-LOO if every model is sampled, with a given kernel, on distinct rows,
        and the Pareto k values allow; otherwise K-fold. ``"loo"`` raises where that would not do.
    task : {"regression", "classification"}, optional
        Needed only for bare kernels, where y leaves it open. Text, booleans, zeros and ones, and
        integers of ten values or fewer are taken for classes.
    marginal_likelihood : bool
        Adds ``log_z``, ``log_z_se``, ``log_bayes_factor`` and ``probability`` for our estimators.
        The order of the rows stays that of the held-out score.
    prior_odds : dict, optional
        Each model's prior weight, by name; 1 for those left out. It implies the above.
    random_state : int or Generator
        Seeds the folds, and each model that has no seed of its own.
    n_jobs : int, optional
        Workers: threads, or those of the active joblib backend. Results do not depend on it.
    progressbar : bool, optional
        By default a bar appears in terminals and notebooks after two seconds.

    Returns
    -------
    Comparison
        Its ``table`` has a row for each model, best first.
    """
    if method not in ("auto", "kfold", "loo"):
        raise ValueError(f"method must be 'auto', 'kfold' or 'loo'; got {method!r}.")
    models, rng = refitting.named(models), np.random.default_rng(random_state)
    bayes_factors.check_prior_odds(prior_odds or {}, models)
    problem = Problem.of(X, y, refitting.is_classification(models, y, task), groups)
    splits, seed = problem.splits(cv, rng), int(rng.integers(2**63))
    estimators, errors = {}, {}
    for name, model in models.items():
        try:
            estimator = refitting.as_estimator(model, problem)
            estimators[name] = repeatable(estimator, np.random.default_rng(seed))
        except Exception as error:
            errors[name] = error

    def run(parts: list[Split] | list[None], description: str) -> dict[Any, list[Outcome]]:
        """Return each sound model's outcomes, and set aside those that fail."""
        names = [name for name in estimators if name not in errors]
        jobs = [(estimators[name], part) for name in names for part in parts]
        done = iter(
            run_jobs(partial(refitting.attempt, problem), jobs, description, n_jobs, progressbar)
        )
        outcomes = {name: [next(done) for _ in parts] for name in names}
        for name, own in outcomes.items():
            errors.update((name, outcome.error) for outcome in own if outcome.error is not None)
        if len(errors) == len(models):
            name, first = next(iter(errors.items()))
            raise ValueError(f"No model could be fitted. {name!r}: {message_of(first)}") from first
        return {name: own for name, own in outcomes.items() if name not in errors}

    obstacle = loo.obstacle(estimators, problem)
    if cv is not None or groups is not None:
        obstacle = "cv or groups asks for folds"
    if method == "loo" and obstacle:
        raise ValueError(f"PSIS-LOO cannot be used: {obstacle}. Use method='kfold'.")
    whole = {name: own[0] for name, own in run([None], "Fitting").items()}
    held_out: dict[Any, Predictions] = {}
    notes = []
    if method != "kfold" and not obstacle:
        results = {name: loo.leave_one_out(fit.value, problem) for name, fit in whole.items()}
        worst = max(results, key=lambda name: results[name][1])
        if n_unsafe := results[worst][1]:
            notes.append(f"Pareto k is too high for PSIS-LOO at {n_unsafe} rows of {worst!r}.")
            if method == "loo":
                raise ValueError(f"{notes[0]} Use method='kfold'.")
        else:
            held_out = {name: predictions for name, (predictions, _) in results.items()}
    if held_out:
        splits, rows, units = [], np.arange(len(problem.y)), problem.inputs
    else:
        rows, units = np.concatenate([split.test for split in splits]), problem.units(splits)
        for name, own in run(splits, "Cross-validating").items():
            held_out[name] = Predictions.joined([outcome.value for outcome in own])
    table = _tabulate(held_out, whole, errors, rows, units)
    fits = {name: whole[name].value for name in table.index if name in held_out}
    if marginal_likelihood or prior_odds is not None:
        columns, remarks = bayes_factors.weigh(fits, prior_odds or {}, seed, n_jobs, progressbar)
        table, notes = table.drop(columns="error").join([columns, table["error"]]), notes + remarks
    return Comparison(table, fits, {name: held_out[name] for name in fits}, rows, splits, notes)


def _tabulate(
    held_out: dict[Any, Predictions],
    whole: dict[Any, Outcome],
    errors: dict[Any, Exception],
    rows: np.ndarray,
    units: np.ndarray,
) -> pd.DataFrame:
    """Models with a log score come first, then the others by their error, then the failures."""
    densities = {
        name: own.log_density.sum(axis=1)
        for name, own in held_out.items()
        if own.log_density is not None
    }
    ranked = rank(densities, rows, units)
    records: dict[Any, dict[str, Any]] = {}
    for name, own in held_out.items():
        records[name] = dict(own.scores().mean()) | refitting.describe(whole[name].value)
        records[name]["seconds"] = whole[name].seconds
    for name, record in ranked.iterrows():
        records[name] |= dict(record)
    is_regression = next(iter(held_out.values())).classes is None
    unscored = sorted(
        (name for name in held_out if name not in densities),
        key=lambda name: records[name]["rmse"] if is_regression else -records[name]["accuracy"],
    )
    names = [*ranked.index, *unscored, *errors]
    columns = ["log_score", "se", "difference", "difference_se", "log_evidence"]
    columns += ["rmse", "coverage"] if is_regression else ["accuracy"]
    columns += ["vectors", "seconds", "weight"]
    index = pd.Index(names, name="model", tupleize_cols=False)
    table = pd.DataFrame([records.get(name, {}) for name in names], index, columns, dtype=float)
    messages = [message_of(errors[name]) if name in errors else None for name in names]
    return table.assign(error=pd.array(messages, dtype="str"))
