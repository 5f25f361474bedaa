"""Bayes factors and posterior probabilities of the models in a comparison."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayeskern.estimators.base import SparseEstimator
from bayeskern.runtime.jobs import run_jobs
from bayeskern.validation.marginal import MarginalLikelihood, integrate
from bayeskern.validation.predictions import final_step


def check_prior_odds(prior_odds: Any, models: dict[Any, Any]) -> None:
    if not isinstance(prior_odds, dict):
        raise ValueError("prior_odds must be a dict from models' names to positive numbers.")
    for name, value in prior_odds.items():
        if name not in models:
            raise ValueError(f"prior_odds names {name!r}, but the models are {list(models)}.")
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"The prior odds of {name!r} must be positive; got {value!r}.")


def _attempt(seed: int, fitted: Any) -> MarginalLikelihood | Exception:
    try:
        return integrate(fitted, np.random.default_rng(seed), n_jobs=1, progressbar=False)
    except Exception as error:  # whatever one candidate raises, the others go on
        return error


def weigh(
    fits: dict[Any, Any],
    prior_odds: dict[Any, float],
    seed: int,
    n_jobs: int | None,
    progressbar: bool | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table's further columns, and notes on what they rest on."""
    names = [name for name, fit in fits.items() if isinstance(final_step(fit)[0], SparseEstimator)]
    jobs = [fits[name] for name in names]
    results = run_jobs(partial(_attempt, seed), jobs, "Annealing", n_jobs, progressbar)
    figures, notes, conditioned = [], [], dict[str, list[str]]()
    for name, result in zip(names, results, strict=True):
        if isinstance(result, Exception):
            figures.append((np.nan, np.nan))
            notes.append(f"{name} has no log_z. {result}")
            continue
        figures.append((result.log_z, result.se))
        if result.doubt:
            notes.append(f"The log_z of {name} is unreliable: {result.doubt}")
        for condition in result.conditional_on:
            conditioned.setdefault(condition, []).append(str(name))
    notes += [
        f"The log_z of {', '.join(own)} is conditional on {condition}."
        for condition, own in conditioned.items()
    ]
    index = pd.Index(names, name="model", tupleize_cols=False)
    table = pd.DataFrame(figures, index, ["log_z", "log_z_se"], dtype=float).dropna()
    table["log_bayes_factor"] = table["log_z"] - table["log_z"].max()
    log_odds = table["log_z"] + np.log([prior_odds.get(name, 1.0) for name in table.index])
    return table.assign(probability=softmax(log_odds) if len(table) else np.nan), notes
