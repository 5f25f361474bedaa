"""Bayes factors and posterior probabilities of the models in a comparison."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayeskern.comparison.marginal.result import FACTORS, MarginalLikelihood

type Marginals = dict[Any, MarginalLikelihood | str]
"""Each model's marginal likelihood, or why it has none."""

VARIED = dict(zip(FACTORS, ["probability_halved", "probability_doubled"], strict=True))


def check_prior_odds(prior_odds: Any, models: dict[Any, Any]) -> None:
    if not isinstance(prior_odds, dict):
        raise ValueError("prior_odds must be a dict from models' names to positive numbers.")
    for name, value in prior_odds.items():
        if name not in models:
            raise ValueError(f"prior_odds names {name!r}, but the models are {list(models)}.")
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"The prior odds of {name!r} must be positive; got {value!r}.")


def _comparable(marginals: Marginals) -> tuple[dict[Any, MarginalLikelihood], list[str]]:
    """Set aside those that would give a false Bayes factor, and say why."""
    results = [own for own in marginals.values() if isinstance(own, MarginalLikelihood)]
    most = np.nanmax([0.0, *(own.n_rows for own in results if not own.is_tuned)])
    kept, notes = {}, []
    for name, own in marginals.items():
        if isinstance(own, str):
            notes.append(f"{name} has no log_z. {own}")
        elif own.is_tuned:
            notes.append(
                f"{name} has no log_z: it would be conditional on {own.conditional_on[0]}."
            )
        elif own.n_rows < most * (1 - 1e-9):
            notes.append(
                f"{name} has no log_z: it counts {own.n_rows:g} rows, and others {most:g}."
            )
        else:
            kept[name] = own
            notes += [f"The log_z of {name} is unreliable: {own.doubt}"] * bool(own.doubt)
    return kept, notes


def weigh(marginals: Marginals, prior_odds: dict[Any, float]) -> tuple[pd.DataFrame, list[str]]:
    """Return the table's further columns, and notes on what they rest on."""
    kept, notes = _comparable(marginals)
    index = pd.Index(list(kept), name="model", tupleize_cols=False)
    figures = [(own.log_z, own.se) for own in kept.values()]
    table = pd.DataFrame(figures, index, ["log_z", "log_z_se"], dtype=float)
    table["log_bayes_factor"] = table["log_z"] - table["log_z"].max()
    if not kept:
        return table.reindex(columns=[*table, "probability", *VARIED.values()]), notes
    odds = np.log([prior_odds.get(name, 1.0) for name in kept])
    log_odds = {"probability": table["log_z"].to_numpy() + odds}
    for factor, column in VARIED.items():
        log_odds[column] = [own.sensitivity.get(factor, np.nan) for own in kept.values()] + odds
    table = table.assign(**{column: softmax(values) for column, values in log_odds.items()})
    if len(kept) > 1 and table.notna().all(axis=None):
        notes.append(_sensitivity(index, *log_odds.values()))
    return table, notes


def _sensitivity(names: pd.Index, usual: np.ndarray, *varied: np.ndarray) -> str:
    """Say how far the ranking moves with the priors' scales."""
    order, moves = np.argsort(-usual, kind="stable"), []
    for word, own in zip(("halved", "doubled"), varied, strict=True):
        if (own_order := np.argsort(-own, kind="stable")).tolist() != order.tolist():
            moves.append(f"{word}, it is {' > '.join(str(names[i]) for i in own_order)}")
    shift = max(np.abs((own - own[order[0]]) - (usual - usual[order[0]])).max() for own in varied)
    change = max(np.abs(softmax(own) - softmax(usual)).max() for own in varied)
    ranking = f"changes: {'; '.join(moves)}" if moves else "stays"
    return (
        f"With the priors' scales halved or doubled, a log Bayes factor moves by up to {shift:.1f} "
        f"and a probability by up to {change:.2f}. The order of the probabilities {ranking}."
    )
