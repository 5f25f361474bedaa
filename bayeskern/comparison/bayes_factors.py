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
    results = [
        marginal for marginal in marginals.values() if isinstance(marginal, MarginalLikelihood)
    ]
    most = np.nanmax([0.0, *(marginal.n_rows for marginal in results if not marginal.is_tuned)])
    kept, notes = {}, []
    for name, marginal in marginals.items():
        if isinstance(marginal, str):
            notes.append(f"{name} has no log_z. {marginal}")
        elif marginal.is_tuned:
            notes.append(
                f"{name} has no log_z: it would be conditional on {marginal.conditional_on[0]}."
            )
        elif marginal.n_rows < most * (1 - 1e-9):
            notes.append(
                f"{name} has no log_z: it counts {marginal.n_rows:g} rows, and others {most:g}."
            )
        else:
            kept[name] = marginal
            notes += [f"The log_z of {name} is unreliable: {marginal.doubt}"] * bool(marginal.doubt)
    return kept, notes


def weigh(marginals: Marginals, prior_odds: dict[Any, float]) -> tuple[pd.DataFrame, list[str]]:
    """Return the table's further columns, and notes on what they rest on."""
    kept, notes = _comparable(marginals)
    index = pd.Index(list(kept), name="model", tupleize_cols=False)
    figures = [(marginal.log_z, marginal.se) for marginal in kept.values()]
    table = pd.DataFrame(figures, index, ["log_z", "log_z_se"], dtype=float)
    table["log_bayes_factor"] = table["log_z"] - table["log_z"].max()
    if not kept:
        return table.reindex(columns=[*table, "probability", *VARIED.values()]), notes
    odds = np.log([prior_odds.get(name, 1.0) for name in kept])
    log_odds = {"probability": table["log_z"].to_numpy() + odds}
    for factor, column in VARIED.items():
        log_odds[column] = [
            marginal.sensitivity.get(factor, np.nan) for marginal in kept.values()
        ] + odds
    table = table.assign(**{column: softmax(values) for column, values in log_odds.items()})
    if len(kept) > 1 and table.notna().all(axis=None):
        notes.append(_sensitivity(index, *log_odds.values()))
    return table, notes


def _sensitivity(names: pd.Index, usual: np.ndarray, *varied: np.ndarray) -> str:
    """Say how far the ranking moves with the priors' scales."""
    order, moves = np.argsort(-usual, kind="stable"), []
    for word, odds in zip(("halved", "doubled"), varied, strict=True):
        if (varied_order := np.argsort(-odds, kind="stable")).tolist() != order.tolist():
            moves.append(f"{word}, it is {' > '.join(str(names[i]) for i in varied_order)}")
    shift = max(
        np.abs((odds - odds[order[0]]) - (usual - usual[order[0]])).max() for odds in varied
    )
    change = max(np.abs(softmax(odds) - softmax(usual)).max() for odds in varied)
    ranking = f"changes: {'; '.join(moves)}" if moves else "stays"
    return (
        f"With the priors' scales halved or doubled, a log Bayes factor moves by up to {shift:.1f} "
        f"and a probability by up to {change:.2f}. The order of the probabilities {ranking}."
    )
