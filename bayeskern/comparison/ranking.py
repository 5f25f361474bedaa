"""Ranks, differences and stacking weights from pointwise held-out log densities."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

COLUMNS = ["log_score", "se", "difference", "difference_se", "weight"]

# Further below a row's best density than this, a model adds nothing to a mixture there.
_DEEPEST_GAP = 30.0


def standard_error(values: np.ndarray, units: np.ndarray) -> float:
    """Return the standard error of a mean, where the rows of one unit may be correlated."""
    n_units = len(np.unique(units))
    if n_units < 2:
        return np.nan
    totals = np.bincount(units, values - values.mean())
    return float(np.sqrt(totals @ totals * n_units / (n_units - 1)) / len(values))


def rank(densities: dict[Any, np.ndarray], rows: np.ndarray, units: np.ndarray) -> pd.DataFrame:
    """Return `COLUMNS` for each model, best first. Entry i of its densities is for ``rows[i]``."""
    if not densities:
        return pd.DataFrame(columns=COLUMNS, dtype=float)
    names, pointwise = list(densities), np.array(list(densities.values()))
    order, weights = _stack(pointwise)
    units, gaps = units[rows], pointwise - pointwise[order[0]]
    table = [
        (
            pointwise[i].mean(),
            standard_error(pointwise[i], units),
            gaps[i].mean(),
            standard_error(gaps[i], units),
            weights[i],
        )
        for i in order
    ]
    return pd.DataFrame(table, pd.Index([names[i] for i in order], tupleize_cols=False), COLUMNS)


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
