"""Bridge sampling: the ratio of two normalising constants, from draws of both distributions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, gammaln, log_expit, logsumexp, softmax

from bayeskern.model.latent import Point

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


class Proposal:
    """A Student-t distribution fitted to draws of a point, which may have no entries."""

    def __init__(self, points: Sequence[Point], n_effective: float) -> None:
        self.shapes = {name: np.shape(value) for name, value in points[0].items()}
        draws = np.array([self.vector(point) for point in points])
        self.mean, self.size = draws.mean(axis=0), draws.shape[1]
        covariance = (draws - self.mean).T @ (draws - self.mean) / len(draws)
        # Few effective draws show correlations that are not there.
        shrinkage = self.size / (self.size + n_effective)
        diagonal = np.diag(np.diag(covariance) + 1e-24)
        self.root = np.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * diagonal)
        self.degrees = _DEGREES + self.size

    def vector(self, point: Point) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(np.ravel(point[name]) for name in self.shapes)])

    def draw(self, rng: np.random.Generator) -> Point:
        stretch = np.sqrt(self.degrees / rng.chisquare(self.degrees))
        vector = self.mean + stretch * self.root @ rng.standard_normal(self.size)
        edges = np.cumsum([np.prod(shape) for shape in self.shapes.values()], dtype=int)
        parts = zip(self.shapes.items(), np.split(vector, edges), strict=False)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def log_density(self, point: Point) -> float:
        scores, nu = np.linalg.solve(self.root, self.vector(point) - self.mean), self.degrees
        power = (nu + self.size) / 2
        constant = gammaln(power) - gammaln(nu / 2) - self.size / 2 * np.log(nu * np.pi)
        log_det = np.log(np.diag(self.root)).sum()
        return float(constant - log_det - power * np.log1p(scores @ scores / nu))
