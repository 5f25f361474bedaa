"""Gaussian sites, which stand in for any likelihood: expectation propagation (Minka, 2001).

A row's cavity is the normal belief about its f that the other rows give. Its site is the Gaussian
observation that would change that belief as the real one does.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bayeskern.likelihoods.conditions import Latent

_NODES, _SHARES = (np.reshape(values, (-1, 1, 1)) for values in hermegauss(9))
_NEWTON_STEPS = 4
_LEAST_SHARE = 1e-12  # of a variance, which keeps a site's precision positive and finite


class Tilted(NamedTuple):
    """The log probability of y under a cavity, with its derivatives by the cavity's mean."""

    log_score: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray  # minus the second derivative


class Sites(NamedTuple):
    """For one observation at each row, a pseudo-target and its precision: functions × rows."""

    targets: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(cls, likelihood: Any, y: np.ndarray, cavity: Latent) -> Self:
        likelihood, y, _ = likelihood.transformed(y)
        if likelihood.is_conjugate and likelihood.conditions.censored is None:
            return cls(y, np.broadcast_to(likelihood.sd**-2.0, y.shape))
        _, slope, curvature = likelihood.tilted(y, cavity)
        curvature = np.maximum(curvature, _LEAST_SHARE * np.abs(curvature).max() + 1e-300)
        left = np.maximum(1 - curvature * cavity.variance, _LEAST_SHARE)
        return cls(cavity.mean + slope / curvature, curvature / left)

    def take(self, rows: Any) -> "Sites":
        return Sites(self.targets[:, rows], self.precisions[:, rows])

    def towards(self, others: "Sites", share: float) -> "Sites":
        """Return a damped step, in the natural parameters."""
        kept, taken = (1 - share) * self.precisions, share * others.precisions
        return Sites((kept * self.targets + taken * others.targets) / (kept + taken), kept + taken)

    def observed_by(self, belief: Latent, counts: np.ndarray) -> Latent:
        """Return a belief after so many observations of each row's site."""
        gains = counts * self.precisions * belief.variance
        mean = belief.mean + gains / (1 + gains) * (self.targets - belief.mean)
        return Latent(mean, belief.variance / (1 + gains))


def log_scores(likelihood: Any, y: np.ndarray, cavity: Latent) -> np.ndarray:
    """Return the log probability of each row's y under its cavity."""
    likelihood, y, jacobians = likelihood.transformed(y)
    return np.sum(likelihood.tilted(y, cavity).log_score + jacobians, axis=0)


def normalized(logs: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log Σ shares · exp(logs) over the first axis, and each term's share of that sum."""
    top = logs.max(axis=0)
    terms = shares * np.exp(logs - top)
    total = terms.sum(axis=0)
    return top + np.log(total), terms / total


def by_quadrature(likelihood: Any, y: np.ndarray, cavity: Latent) -> Tilted:
    """Integrate by Gauss-Hermite nodes around the mode, which Newton's method finds from y."""
    mean, variance = cavity.mean, cavity.variance + 1e-300
    mode = likelihood.link(y) + likelihood.conditions.offset
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            gradient, curvature = likelihood.likelihood_derivatives(y, mode)
            precision = np.abs(curvature) + 1 / variance
            mode = mode + np.nan_to_num((gradient + (mean - mode) / variance) / precision)
        f = mode + _NODES / np.sqrt(precision)
        logs = likelihood.log_likelihood(y, f) + (_NODES**2 - (f - mean) ** 2 / variance) / 2
    log_score, shares = normalized(np.nan_to_num(logs, nan=-1e300, neginf=-1e300), _SHARES)
    shift = np.sum(shares * _NODES, axis=0)
    spread = np.sum(shares * (_NODES - shift) ** 2, axis=0) / precision
    log_score = log_score - np.log(2 * np.pi * variance * precision) / 2
    slope = (mode + shift / np.sqrt(precision) - mean) / variance
    return Tilted(log_score, slope, (1 - spread / variance) / variance)
