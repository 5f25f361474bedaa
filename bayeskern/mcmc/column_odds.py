"""How probable each of very many columns is, given a few sets that explain the data."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

_MOST_EXCHANGED = 48  # of a set's columns, the strongest
_LEAST_CORRELATION = 0.5  # of a column that could stand in for another
_LEAST_SIGNAL = 9.0  # a typical weight's variance over its sampling variance


class Sketch(NamedTuple):
    """The products of P columns, each of unit length, with U of them and with K targets."""

    columns: np.ndarray  # U, sorted
    cross: np.ndarray  # U × P
    norms: np.ndarray  # P; below 1 where the groups' intercepts take a part
    projections: np.ndarray  # K × P
    totals: np.ndarray | None  # K sums of squares, if the noise is learnt
    n_rows: float


def chances(sketch: Sketch, active: np.ndarray, exclusion: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's chance of joining an active set or of replacing one of its columns.

    Also return the part of that which is the chance of replacing a correlated one. All weights
    have one prior variance here, which is enough to choose the columns that a sampler should see.
    """
    cross, targets = sketch.cross[np.searchsorted(sketch.columns, active)], sketch.projections
    gram, variance, noise = cross[:, active], sketch.n_rows, np.ones(len(targets))
    for _ in range(3):
        covariance = np.linalg.inv(gram + np.eye(len(active)) / variance)
        means = targets[:, active] @ covariance
        if sketch.totals is not None:
            misfit = sketch.totals - np.sum(means * targets[:, active], axis=1)
            noise = np.maximum(misfit, 1e-12 * sketch.totals + 1e-300) / sketch.n_rows
        strengths = (1 / noise) @ means**2 / len(noise)
        used, variance = variance, max(strengths.sum() / max(len(active), 1), _LEAST_SIGNAL)
    slopes = covariance @ cross
    sparsity = sketch.norms - np.einsum("ij,ij->j", slopes, cross)
    quality, norms = targets - means @ cross, sketch.norms
    prior = np.log((1 + len(active)) / (exclusion + len(norms)))

    def log_odds(sparsity: np.ndarray, quality: np.ndarray) -> np.ndarray:
        spread = 1 + used * np.maximum(sparsity, 0.0)
        return (
            prior + (used * ((1 / noise) @ quality**2) / spread - len(noise) * np.log(spread)) / 2
        )

    total, near = expit(log_odds(sparsity, quality)), np.zeros(len(norms))
    for a in np.argsort(-strengths)[:_MOST_EXCHANGED]:
        lifted = slopes[a] / covariance[a, a]
        logs = log_odds(sparsity + lifted * slopes[a], quality + np.outer(means[:, a], lifted))
        logs[np.delete(active, a)] = -np.inf
        shares = np.exp(logs - (highest := max(logs.max(), 0.0)))
        shares /= shares.sum() + np.exp(-highest)
        is_near = cross[a] ** 2 > _LEAST_CORRELATION**2 * norms * norms[active[a]]
        total, near = np.maximum(total, shares), near + shares * is_near
    return total, near
