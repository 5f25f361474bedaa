"""Bridge sampling: the ratio of two normalising constants, from draws of both distributions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logsumexp, softmax

from bayeskern.inference.importance import MultivariateT
from bayeskern.model.latent import Point, flattened, unflattened

WIDEST_GAP = 4.0
"""In nats. Beyond it, only many draws show that the two sides overlap."""
HOPELESS = -1e12
"""Stands for a log weight of −∞."""

_LEAST_OVERLAP = 5.0  # draws of each side that could have come from the other
_DEGREES = 6.0  # of freedom, for tails that are heavier than a posterior's


class Estimate(NamedTuple):
    """log Z, in the units of y."""

    log_z: float
    se: float
    lower: float  # the median log weight of the runs up
    upper: float  # and of the runs down
    has_met: bool = True  # whether the two overlap enough for `se` to be believed


def bridge(up: np.ndarray, down: np.ndarray, n_chains: int = 1) -> Estimate:
    """Join equal numbers of log weights from both sides, by Bennett's acceptance ratio.

    Those ``up`` are independent. Those ``down`` may come from several Markov chains, in turn.
    """
    up, down = (np.fmax(side, HOPELESS) for side in (up, down))

    def imbalance(log_z: float) -> float:
        return logsumexp(log_expit(up - log_z)) - logsumexp(log_expit(log_z - down))

    both = np.concatenate([up, down])
    log_z = brentq(imbalance, both.min() - 1, both.max() + 1, maxiter=500)
    shares = softmax(log_expit(up - log_z)), softmax(log_expit(log_z - down))
    variances = [len(up) * np.var(share, ddof=1) for share in shares]
    if n_chains > 1:  # a chain's draws may be alike
        totals = np.bincount(np.arange(len(down)) % n_chains, shares[1] - 1 / len(down))
        variances[1] = max(variances[1], n_chains * np.var(totals, ddof=1))
    lower, upper = float(np.median(up)), float(np.median(down))
    has_met = abs(upper - lower) <= WIDEST_GAP or expit(up - log_z).sum() >= _LEAST_OVERLAP
    # Where the two sides hardly meet, all that is known is that log Z lies between them.
    se = max(float(np.sqrt(sum(variances))), 0.0 if has_met else abs(upper - lower) / 4)
    return Estimate(log_z, se, lower, upper, bool(has_met))


class BridgeProposal:
    """A Student-t distribution fitted to draws of a point, which may have no entries."""

    def __init__(self, points: Sequence[Point], n_effective: float) -> None:
        self.template = points[0]
        draws = np.array([flattened(point, self.template) for point in points])
        mean, self.size = draws.mean(axis=0), draws.shape[1]
        covariance = (draws - mean).T @ (draws - mean) / len(draws)
        # Few effective draws show correlations that are not there.
        shrinkage = self.size / (self.size + n_effective)
        diagonal = np.diag(np.diag(covariance) + 1e-24)
        root = np.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * diagonal)
        self.student = MultivariateT(mean, root, _DEGREES + self.size)

    def draw(self, rng: np.random.Generator) -> Point:
        return unflattened(self.student.draw(1, rng)[0], self.template)

    def log_density(self, point: Point) -> float:
        return float(self.student.log_density(flattened(point, self.template)))
