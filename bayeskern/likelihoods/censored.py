"""Observations of which only a limit is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.noise import AdditiveNoise
from bayeskern.solvers.exact import Exact
from bayeskern.support.rows import by_blocks


@dataclass(frozen=True)
class Censored(Likelihood):
    """What the engines fit in place of a likelihood whose conditions hold censored rows."""

    inner: Likelihood

    def unit(self, scale: Tensor) -> Tensor:
        return self.inner.unit(scale)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return self.inner.log_likelihood(y, f)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.inner.likelihood_derivatives(y, f)

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        if len(f) == 1 and isinstance(self.inner, AdditiveNoise):  # whose form heeds limits
            return self.inner.given_others(y, f, weights, functions)
        return super().given_others(y, f, weights, functions)

    def easier(self, y: np.ndarray, weights: np.ndarray) -> list[Any]:
        return [Censored(stage) for stage in self.inner.easier(y, weights)]


def for_engines(likelihood: Likelihood, y: np.ndarray) -> tuple[Likelihood, np.ndarray]:
    """Return the simplest likelihood, and its observations, that say the same of f."""
    simpler, y, _ = likelihood.transformed(y)
    return simpler if likelihood.conditions.censored is None else Censored(simpler), y


def concordance(y: np.ndarray, sides: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """Return the share of pairs of known order that the scores put in that order (Harrell's C)."""

    def block(rows: np.ndarray) -> np.ndarray:
        is_known = (y[rows, None] < y) & (sides[rows, None] <= 0) & (sides >= 0)
        agreement = (1 + np.sign(scores - scores[rows, None])) / 2
        return np.array([is_known * agreement @ weights, is_known @ weights])

    agreeing, known = by_blocks(block, np.arange(len(y)), len(y), axis=-1) @ weights
    return float(agreeing / known) if known else np.nan
