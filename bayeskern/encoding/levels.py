"""A category with many levels, as each level's effect on the targets.

The effects are shrunk as a random intercept's are. A training row gets those that the other folds
give, so that the search scores them as it would on new rows.
"""

from typing import NamedTuple

import numpy as np

_N_FOLDS, _MOST_DIRECTIONS = 10, 3
_MOST_PILOT_ROWS, _MOST_SPLINES = 4_000, 100
_TAIL = 0.002  # of the targets, clipped at each end so that a wild one cannot mark its level


class LevelEffects(NamedTuple):
    by_level: np.ndarray  # levels × directions
    by_row: np.ndarray  # rows × directions, each without the row's own fold


def residuals(X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the main directions of what an additive fit to the other columns leaves of Y."""
    from sklearn.linear_model import RidgeCV  # slow to import
    from sklearn.preprocessing import SplineTransformer, StandardScaler

    used = np.flatnonzero(weights)
    Y = np.clip(Y, *np.nanquantile(Y[used], [_TAIL, 1 - _TAIL], axis=0, method="nearest"))
    scaler = StandardScaler().set_output(transform="default")  # whatever the user's setting
    Y = np.nan_to_num(scaler.fit(Y[used]).transform(Y))
    X = X[:, np.ptp(X[used], axis=0) > 0]
    if X.shape[1]:
        is_curved = np.array([len(np.unique(column)) > 4 for column in X.T])
        X = scaler.fit(X[used]).transform(X)
        if 0 < is_curved.sum() <= _MOST_SPLINES:
            splines = SplineTransformer(degree=2, knots="quantile", n_knots=6)
            X = np.hstack([X, 3 * splines.fit(X[used][:, is_curved]).transform(X[:, is_curved])])
        rows = used[:: len(used) // _MOST_PILOT_ROWS + 1]
        pilot = RidgeCV(np.logspace(-1, 5, 13)).fit(X[rows], Y[rows])
        Y = Y - pilot.predict(X).reshape(Y.shape)
    variances, axes = np.linalg.eigh(Y[used].T @ Y[used])
    axes = axes[:, ::-1][
        :, : np.clip(np.sum(variances > 1e-3 * variances[-1]), 1, _MOST_DIRECTIONS)
    ]
    return Y @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]))


def folds_of(units: np.ndarray) -> np.ndarray:
    """Return a fold for each row, the same for the rows of one unit."""
    distinct, inverse = np.unique(units, return_inverse=True)
    return np.random.default_rng(0).permutation(len(distinct))[inverse] % _N_FOLDS


def effects(
    codes: np.ndarray, Y: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> LevelEffects:
    """Return the effects of levels 0, 1, … on each column of Y."""
    n_levels, cells = codes.max() + 1, codes * _N_FOLDS + folds
    counts = np.bincount(cells, weights, n_levels * _N_FOLDS).reshape(n_levels, -1)
    by_level, by_row = [], []
    for y in Y.T:
        y = y - np.average(y, weights=weights)
        sums = np.bincount(cells, weights * y, counts.size).reshape(counts.shape)
        n, total = counts.sum(axis=1), sums.sum(axis=1)
        prior = _prior_rows(n[n > 0], total[n > 0], float(weights @ y**2))
        by_level.append(total / (n + prior))
        n, total = n[:, None] - counts, total[:, None] - sums
        level = total.sum(axis=0) / np.maximum(n.sum(axis=0), 1e-300)
        by_row.append(((total - n * level) / (n + prior))[codes, folds])
    return LevelEffects(np.transpose(by_level), np.transpose(by_row))


def _prior_rows(counts: np.ndarray, sums: np.ndarray, squares: float) -> float:
    """Return the variance within levels over that between them, by the method of moments.

    It is infinite unless the levels differ by more than chance would make them.
    """
    n_rows, n_levels = counts.sum(), len(counts)
    if n_levels < 2 or n_rows <= n_levels:
        return np.inf
    between = float(np.sum(sums**2 / counts))
    within = max(squares - between, 1e-9 * squares) / (n_rows - n_levels)
    excess = between - within * (n_levels - 1)
    if excess <= within * np.sqrt(2 * (n_levels - 1)):
        return np.inf
    return within * (n_rows - counts @ counts / n_rows) / excess
