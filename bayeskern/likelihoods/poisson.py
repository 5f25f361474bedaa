"""Poisson counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.counts import Counts, poisson_log_density, rate_of
from bayeskern.solvers.exact import Exact
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats


@documented()
@dataclass(frozen=True)
class Poisson(Counts):
    """Counts with mean and variance exp(f).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 1))
    >>> y = rng.poisson(np.exp(2 + 0.5 * X[:, 0]))
    >>> bk.ARDRegressor(likelihood=bk.likelihoods.Poisson()).fit(X, y).coef_.round(1)
    array([0.5])
    """

    name = "poisson"

    def distribution(self, f: Any) -> Any:
        return stats.poisson(rate_of(f))

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.Poisson(name, pm.math.exp(f), **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return poisson_log_density(y, f)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(f)
        return y - rate, rate

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        return Exact(weights * y, rates=weights[None])
