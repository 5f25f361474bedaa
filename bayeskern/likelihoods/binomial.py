"""Successes out of a known number of trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, expit, logit

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood, Placement
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import NORMAL_SCORES, NORMAL_SHARES
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.solvers.exact import Exact
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, pt, stats

_SHIFTS = 6  # of the logit, each of which leaves under half of the error


def _logit_of_mean(f: np.ndarray, variance: Any) -> np.ndarray:
    """Return the logit of the mean chance, where the logit is normal."""
    values = np.clip(f[..., None] + np.sqrt(variance)[..., None] * NORMAL_SCORES, -300, 300)
    return np.log((expit(values) @ NORMAL_SHARES) / (expit(-values) @ NORMAL_SHARES))


@documented()
@dataclass(frozen=True)
class Binomial(Likelihood):
    """Successes in ``trials``, each with the chance logistic(f).

    Examples
    --------
    >>> doses, deaths = [[0], [1], [2], [3], [4]], [1, 4, 10, 16, 19]
    >>> bk.ARDRegressor().fit(doses, deaths, trials=20).predict([[2]], trials=100).round()
    array([50.])
    """

    name = "binomial"
    takes = frozenset({"trials", "groups"})

    @property
    def _trials(self) -> Any:
        return 1 if self.conditions.trials is None else self.conditions.trials

    def check(self, y: np.ndarray) -> None:
        if len(rows := np.flatnonzero(np.any(y > self._trials, axis=0))):
            raise ValueError(
                f"y has more successes than trials in row {rows[0]}, counting from 0. Without "
                "trials=, each row has one."
            )
        super().check(y)

    def admits(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y == np.round(y))

    def link(self, y: np.ndarray) -> np.ndarray:
        return logit((y + 0.5) / (self._trials + 1))

    def locate(self, y: np.ndarray, weights: np.ndarray, center: bool) -> Placement:
        share = (y @ weights + 0.5) / (np.sum(self._trials * weights) + 1)
        return logit(share) * center, np.ones(1)

    def distribution(self, f: Any) -> Any:
        return stats.binom(np.asarray(self._trials, dtype=int), expit(f))

    def predictive(self, latent: Latent) -> Predictive:
        """As for counts, the mode gives the mean, so a wider spread moves no expected total."""
        if not latent.is_normal:
            return super().predictive(latent)
        f, variance = latent.mean, latent.variance + latent.added
        aim = _logit_of_mean(f, latent.between)
        for _ in range(_SHIFTS):
            f = f + (aim - _logit_of_mean(f, variance)) * (1 + np.pi * variance / 8) ** 0.25
        return super().predictive(Latent(f, variance))

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        return self._trials * expit(f)

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.Binomial(name, pt.cast(self._trials, "int64"), logit_p=f, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        ways = -betaln(y + 1, self._trials - y + 1) - np.log1p(self._trials)
        return ways + y * f - self._trials * np.logaddexp(0, f)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = self.mean_given(f)
        return y - mean, mean * expit(-f)

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        return Exact(weights * y, trials=(weights * self._trials)[None], rivals=0 * y)
