"""Ranking models: by held-out log densities, with stacking weights, and by Bayes factors."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayeskern.comparison.marginal.result import FACTORS, MarginalLikelihood
from bayeskern.comparison.problem import Split
from bayeskern.support.lazy import xr

COLUMNS = ["log_score", "se", "difference", "difference_se", "weight"]

# Further below a row's best density than this, a model adds nothing to a mixture there.
_DEEPEST_GAP = 30.0
_LEAST_NATS = 2.0  # over all rows. The standard error of a smaller difference is itself unreliable
type Marginals = dict[Any, MarginalLikelihood | str]
"""Each model's marginal likelihood, or why it has none."""

VARIED = dict(zip(FACTORS, ["probability_halved", "probability_doubled"], strict=True))


def standard_error(values: np.ndarray, units: np.ndarray) -> float:
    """Return the standard error of a mean, where the rows of one unit may be correlated."""
    n_units = len(np.unique(units))
    if n_units < 2:
        return np.nan
    totals = np.bincount(units, values - values.mean())
    return float(np.sqrt(totals @ totals * n_units / (n_units - 1)) / len(values))


def _difference_se(gaps: np.ndarray, units: np.ndarray, splits: list[Split]) -> float:
    """Folds share training rows, so their refits' luck counts too (Nadeau and Bengio, 2003)."""
    if len(splits) < 2:
        return standard_error(gaps, units)
    n_train, n_test = np.transpose([[len(rows) for rows in split] for split in splits])
    means = [fold.mean() for fold in np.split(gaps, np.cumsum(n_test)[:-1])]
    refits = np.var(means, ddof=1) * n_test.sum() / n_train.sum()
    return float(np.sqrt(standard_error(gaps, units) ** 2 + refits))


def rank(
    densities: dict[Any, np.ndarray], units: np.ndarray, splits: list[Split]
) -> tuple[pd.DataFrame, list[list[Any]]]:
    """Return `COLUMNS` for each model, best first, and the sets of models that are tied."""
    if not densities:
        return pd.DataFrame(columns=COLUMNS, dtype=float), []
    names, pointwise = list(densities), np.array(list(densities.values()))
    order, weights = _stack(pointwise)

    def difference(model: int, leader: int) -> tuple[float, float]:
        gaps = pointwise[model] - pointwise[leader]
        return gaps.mean(), _difference_se(gaps, units, splits)

    def is_tied(model: int, leader: int) -> bool:
        gap, se = difference(model, leader)
        return bool(-gap <= max(_LEAST_NATS / len(units), 2 * se))

    ties, waiting = [], order
    while waiting:
        ties.append([model for model in waiting if is_tied(model, waiting[0])])
        weights[ties[-1]] = weights[ties[-1]].mean()
        waiting = [model for model in waiting if model not in ties[-1]]
    errors = [standard_error(values, units) for values in pointwise]
    table = [(pointwise[i].mean(), errors[i], *difference(i, order[0]), weights[i]) for i in order]
    index = pd.Index([names[i] for i in order], tupleize_cols=False)
    return pd.DataFrame(table, index, COLUMNS), [[names[i] for i in tie] for tie in ties if tie[1:]]


def _stack(pointwise: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return ArviZ's order of the models, and its stacking weights."""
    from arviz_stats import compare
    from arviz_stats.utils import ELPDData

    if len(pointwise) == 1:
        return [0], np.ones(1)
    # Stacking takes exponentials, which would overflow or vanish with the units of y.
    relative = np.maximum(pointwise - pointwise.max(axis=0), -_DEEPEST_GAP)
    unused: dict[str, Any] = dict.fromkeys(["se", "p"], np.nan)
    unused |= {"n_samples": 0, "warning": False, "good_k": None, "scale": "log"}
    scores = {
        str(i): ELPDData(elpd=total, elpd_i=xr.DataArray(row), n_data_points=len(row), **unused)
        for i, (total, row) in enumerate(zip(pointwise.sum(axis=1), relative, strict=True))
    }
    with warnings.catch_warnings():  # its caution about near ties would be of the floored scores
        warnings.simplefilter("ignore", UserWarning)
        table = compare(scores, method="stacking", round_to="none")
    weights = np.maximum(table["weight"][list(scores)].to_numpy(dtype=float), 0.0)
    return [int(name) for name in table.index], weights / weights.sum()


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
    results = [found for found in marginals.values() if isinstance(found, MarginalLikelihood)]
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
        changes = [marginal.sensitivity.get(factor, np.nan) for marginal in kept.values()]
        log_odds[column] = changes + odds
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
    lead = usual - usual[order[0]]
    shift = max(np.abs((odds - odds[order[0]]) - lead).max() for odds in varied)
    change = max(np.abs(softmax(odds) - softmax(usual)).max() for odds in varied)
    ranking = f"changes: {'; '.join(moves)}" if moves else "stays"
    return (
        f"With the priors' scales halved or doubled, a log Bayes factor moves by up to {shift:.1f} "
        f"and a probability by up to {change:.2f}. The order of the probabilities {ranking}."
    )
