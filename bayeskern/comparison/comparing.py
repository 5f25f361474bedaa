"""Ranking models by how well they predict rows that they have not seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.comparison import loo, ranking, refitting
from bayeskern.comparison.contenders import Contenders
from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.problem import Problem, Split
from bayeskern.comparison.ranking import rank
from bayeskern.comparison.refitting import message_of
from bayeskern.comparison.table import Comparison
from bayeskern.comparison.verdicts import allows_verdict
from bayeskern.estimators.conditions import among
from bayeskern.runtime.progress import reported
from bayeskern.support.conventions import in_series
from bayeskern.support.docstrings import documented


@reported
@documented()
def compare(
    models: Any,
    X: Any = None,
    y: Any = None,
    *,
    cv: Any = None,
    groups: Any = None,
    y_std: Any = None,
    censored: Any = None,
    exposure: Any = None,
    trials: Any = None,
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
        Estimators, ours or scikit-learn's, pipelines, PyMC models, or bare kernels, which go into
        an `RVR` or an `RVC`. They are copied, and stay as they were.
    X : array or DataFrame of shape (n_samples, n_features), optional
        The rows. They are not needed if every model is a ``pm.Model``.
    y : array of shape (n_samples,) or (n_samples, n_outputs), optional
        The targets or labels. PyMC models must all observe the same y.
    cv : int, splitter or list of (train, test), optional
        By default five folds, which keep equal inputs together and stratify classes.
    groups : array of shape (n_samples,), optional
        Rows of one group stay together, and count as one observation in standard errors.
    y_std : float or array shaped like y, optional
        The known sd of each y's measurement error, for the estimators that take it.
    censored : array shaped like y, optional
        True where the real value is higher than y, and −1 where it is lower. Such a row is scored
        by the probability of a value beyond its limit.
    exposure : float or array of shape (n_samples,), optional
        That of each count, for the estimators that take it.
    trials : int or array of shape (n_samples,), optional
        Those of which y counts the successes, for the estimators that take them.
    method : {"auto", "kfold", "loo"}, default='auto'
        ``"auto"`` is PSIS-LOO if every model is sampled, with a given kernel, on distinct rows,
        and the Pareto k values allow; otherwise K-fold. ``"loo"`` raises where that would not do.
    task : {"regression", "classification"}, optional
        Needed only for bare kernels, where y leaves it open. Text, booleans, zeros and ones, and
        integers of ten values or fewer are taken for classes.
    marginal_likelihood : bool, default=False
        Adds ``log_z``, ``log_z_se``, ``log_bayes_factor`` and ``probability`` for our estimators
        and PyMC models, with that probability under priors of half and twice the scale.
        The order of the rows stays that of the held-out score.
    prior_odds : dict, optional
        Each model's prior weight, by name; 1 for those left out. It implies the above.
    random_state : int or Generator, default=0
        Seeds the folds, and each model that has no seed of its own.

    Returns
    -------
    Comparison
        Its ``table`` has a row for each model, best first.

    References
    ----------
    Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC. *Statistics and Computing* 27, 1413–1432.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> result = bk.compare({"curve": bk.RVR("rbf"), "line": bk.RVR("linear")}, X, y)
    >>> result.best, result.table["log_score"].round(1).to_dict()
    ('curve', {'curve': 0.8, 'line': -0.4})
    """
    if method not in ("auto", "kfold", "loo"):
        raise ValueError(f"method must be 'auto', 'kfold' or 'loo'; got {method!r}.")
    models, rng = refitting.named(models), np.random.default_rng(random_state)
    ranking.check_prior_odds(prior_odds or {}, models)
    facts = among(locals())
    field = Contenders(models, n_jobs, progressbar)
    problem = field.read(X, y, groups, task, **facts)
    splits = problem.splits(cv, rng)
    field.prepare(problem, int(rng.integers(2**63)))
    estimators = {name: getattr(each, "estimator", None) for name, each in field.candidates.items()}
    obstacle = loo.obstacle(estimators, problem)
    if cv is not None or groups is not None:
        obstacle = "cv or groups asks for folds"
    whole = {}
    if not (method == "loo" and obstacle):
        whole = {name: outcomes[0] for name, outcomes in field.run([None], "Fitting").items()}
        fitted = {name: outcome.value for name, outcome in whole.items()}
        obstacle = obstacle or loo.tuned_noise(fitted)
    if method == "loo" and obstacle:
        raise ValueError(f"PSIS-LOO cannot be used: {obstacle}. Use method='kfold'.")
    held_out: dict[Any, Predictions] = {}
    measures = {name: whole[name].value.attrs for name in field.graphs if name in whole}
    notes = [
        f"The chains of {name} disagree (R-hat {found['r_hat']:.2f}, ESS {found['ess']:.0f}), so "
        "its scores are rough."
        for name, found in measures.items()
        if not allows_verdict(found["r_hat"], found["ess"])
    ]
    if method != "kfold" and not obstacle:
        results = {name: loo.leave_one_out(fit.value, problem) for name, fit in whole.items()}
        worst = max(results, key=lambda name: results[name][1])
        if n_unsafe := results[worst][1]:
            notes.append(f"Pareto k is too high for PSIS-LOO at {n_unsafe} rows of {worst!r}.")
            if method == "loo":
                raise ValueError(f"{notes[-1]} Use method='kfold'.")
        else:
            held_out, splits = {name: predicted for name, (predicted, _) in results.items()}, []
    if splits:
        for name, outcomes in field.run(splits, "Cross-validating").items():
            held_out[name] = Predictions.joined([outcome.value for outcome in outcomes])
    fits = {name: whole[name].value for name in held_out}
    is_weighed = marginal_likelihood or prior_odds is not None
    found: dict[str, Any] = {"errors": field.errors, "prior_odds": prior_odds, "notes": notes}
    found["seconds"] = {name: whole[name].seconds for name in fits}
    marginals = field.marginals(fits) if is_weighed else None
    return assemble(problem, splits, held_out, fits, marginals=marginals, **found)


def assemble(
    problem: Problem,
    splits: list[Split],
    held_out: dict[Any, Predictions],
    fits: dict[Any, Any],
    *,
    seconds: dict[Any, float] | None = None,
    errors: dict[Any, Exception] | None = None,
    marginals: ranking.Marginals | None = None,
    prior_odds: dict[Any, float] | None = None,
    notes: Sequence[str] = (),
) -> Comparison:
    """Return the comparison of finished results, each by its model's name.

    ``held_out`` runs fold after fold or, with no ``splits``, over all rows left out singly.
    """
    rows, units = np.arange(len(problem.y)), problem.inputs
    if splits:
        rows, units = np.concatenate([split.test for split in splits]), problem.units(splits)
    if held_out and "censored" not in problem.conditions:
        is_counted = np.any([predicted.is_discrete for predicted in held_out.values()], axis=0)
        held_out = {name: seen.by_probabilities(is_counted) for name, seen in held_out.items()}
    logs = {name: predicted.log_density for name, predicted in held_out.items()}
    densities = {name: values.sum(axis=1) for name, values in logs.items() if values is not None}
    ranked, ties = rank(densities, units[rows], splits)
    table = _tabulate(held_out, ranked, fits, seconds or {}, errors or {})
    notes = [
        *notes,
        *(f"{in_series([*map(str, tie)])} are tied, and share their weight." for tie in ties),
    ]
    if marginals is not None:
        columns, remarks = ranking.weigh(marginals, prior_odds or {})
        table = table.drop(columns="error").join([columns, table["error"]])
        notes = [*notes, *remarks]
    names = [name for name in table.index if name in held_out]
    fits, held_out = {n: fits[n] for n in names}, {n: held_out[n] for n in names}
    results = {n: found for n, found in (marginals or {}).items() if not isinstance(found, str)}
    return Comparison(table, fits, held_out, rows, splits, list(notes), results)


def _tabulate(
    held_out: dict[Any, Predictions],
    ranked: pd.DataFrame,
    fits: dict[Any, Any],
    seconds: dict[Any, float],
    errors: dict[Any, Exception],
) -> pd.DataFrame:
    """Models with a log score come first, then the others by their error, then the failures."""
    records: dict[Any, dict[str, Any]] = {}
    for name, predicted in held_out.items():
        records[name] = dict(predicted.scores().mean()) | refitting.describe(fits[name])
        records[name]["seconds"] = seconds.get(name, np.nan)
    for name, record in ranked.iterrows():
        records[name] |= dict(record)
    first = next(iter(held_out.values()))
    scores = ["accuracy"] if first.classes is not None else ["rmse", "coverage"]
    scores = scores if first.censored is None else ["concordance"]
    unscored = [name for name in held_out if name not in ranked.index]
    unscored.sort(key=lambda name: records[name][scores[0]], reverse=scores[0] != "rmse")
    names = [*ranked.index, *unscored, *errors]
    columns = ["log_score", "se", "difference", "difference_se", "log_evidence", *scores]
    columns += ["vectors", "seconds", "weight"]
    index = pd.Index(names, name="model", tupleize_cols=False)
    table = pd.DataFrame([records.get(name, {}) for name in names], index, columns, dtype=float)
    messages = [message_of(errors[name]) if name in errors else None for name in names]
    return table.assign(error=pd.array(messages, dtype="str"))
