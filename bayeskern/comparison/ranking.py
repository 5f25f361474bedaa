"""Ranks, differences and stacking weights from pointwise held-out log densities."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.comparison.problem import Split

COLUMNS = ["log_score", "se", "difference", "difference_se", "weight"]

# Further below a row's best density than this, a model adds nothing to a mixture there.
_DEEPEST_GAP = 30.0
_LEAST_NATS = 2.0  # over all rows. The standard error of a smaller difference is itself unreliable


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
    table = [
        (
            pointwise[i].mean(),
            standard_error(pointwise[i], units),
            *difference(i, order[0]),
            weights[i],
        )
        for i in order
    ]
    index = pd.Index([names[i] for i in order], tupleize_cols=False)
    return pd.DataFrame(table, index, COLUMNS), [[names[i] for i in tie] for tie in ties if tie[1:]]


def _stack(pointwise: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return ArviZ's order of the models, and its stacking weights."""
    import xarray as xr
    from arviz_stats import compare
    from arviz_stats.utils import ELPDData

    if len(pointwise) == 1:
        return [0], np.ones(1)
    # Stacking takes exponentials, which would overflow or vanish with the units of y.
    relative = np.maximum(pointwise - pointwise.max(axis=0), -_DEEPEST_GAP)
    unused: dict[str, Any] = {
        "se": np.nan,
        "p": np.nan,
        "n_samples": 0,
        "warning": False,
        "good_k": None,
    }
    scores = {
        str(i): ELPDData(
            elpd=pointwise[i].sum(),
            elpd_i=xr.DataArray(relative[i]),
            n_data_points=pointwise.shape[1],
            scale="log",
            **unused,
        )
        for i in range(len(pointwise))
    }
    with warnings.catch_warnings():  # its caution about near ties would be of the floored scores
        warnings.simplefilter("ignore", UserWarning)
        table = compare(scores, method="stacking", round_to="none")
    weights = np.maximum(table["weight"][list(scores)].to_numpy(dtype=float), 0.0)
    return [int(name) for name in table.index], weights / weights.sum()
