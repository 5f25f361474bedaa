"""Metropolis proposals for a few dozen continuous parameters, learnt from a chain's own past."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

FIRST_STEP, TARGET_ACCEPTANCE = 0.3, 0.4

_JOINT_ACCEPTANCE = 0.25
_SINGLE_SHARE = 0.1  # of the moves, for a parameter that the fitted shape does not suit
_DEGREES = 8.0  # of freedom; the tails must not be lighter than the posterior's
_STATES_PER_INDEPENDENT = 4


class Move(NamedTuple):
    values: np.ndarray
    log_odds: float  # the log of the reverse move's density over this one's
    entry: int  # the one that it changes, or -1 for all


class Proposal:
    """A random walk on one entry at a time, until `fit` has been given earlier states.

    From then on it is autoregressive around a multivariate t. Its step is 1, an independent
    draw, where the t fits the posterior well, and shrinks to a random walk of the posterior's own
    shape where it does not.
    """

    def __init__(self, size: int) -> None:
        self.steps = np.full(size + 1, FIRST_STEP)  # the joint step is the last
        self.mean, self.root = np.zeros(size), np.zeros((0, 0))

    @property
    def is_fitted(self) -> bool:
        return bool(len(self.root))

    def fit(self, states: np.ndarray) -> None:
        """Take the mean and the covariance of states, shrunk to the single steps if too few."""
        size, self.mean = len(self.mean), states.mean(axis=0)
        covariance = np.cov(states, rowvar=False, ddof=0).reshape(size, size)
        apart = np.maximum(covariance.diagonal(), (self.steps[:-1] / 2.4) ** 2)
        share = size / (size + len(states) / _STATES_PER_INDEPENDENT)
        self.root = np.linalg.cholesky((1 - share) * covariance + share * np.diag(apart))

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Move:
        size = len(values)
        if not self.is_fitted or rng.random() < _SINGLE_SHARE:
            entry, moved = int(rng.integers(size)), values.copy()
            moved[entry] += self.steps[entry] * rng.standard_normal()
            return Move(moved, 0.0, entry)
        old, step = solve_triangular(self.root, values - self.mean, lower=True), self.steps[-1]
        spread = np.sqrt((_DEGREES + old @ old) / rng.chisquare(_DEGREES + size))
        new = np.sqrt(1 - step**2) * old + step * spread * rng.standard_normal(size)
        log_odds = (_DEGREES + size) / 2 * np.log((_DEGREES + new @ new) / (_DEGREES + old @ old))
        return Move(self.mean + self.root @ new, float(log_odds), -1)

    def learn(self, move: Move, accepted: bool, rate: float) -> None:
        """Bring the step of a move towards its best rate of acceptance."""
        aim = _JOINT_ACCEPTANCE if move.entry < 0 else TARGET_ACCEPTANCE
        self.steps[move.entry] *= np.exp(rate * (accepted - aim) * (1 if move.entry < 0 else 2))
        self.steps[-1] = min(self.steps[-1], 1.0)
