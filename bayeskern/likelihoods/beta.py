"""Shares between 0 and 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, expit, logit, zeta

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood, Placement
from bayeskern.likelihoods.parameters import Hyperprior, LogNormalPrior
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats

_MOST_LOGIT = 30.0  # beyond which a mean rounds to 1
_MOST_PRECISION = 1e10  # beyond which the log density's terms cancel


@documented()
@dataclass(frozen=True)
class Beta(Likelihood):
    """Shares with mean μ = logistic(f) and variance μ(1 − μ) / (1 + precision).

    Parameters
    ----------
    precision : float, optional
        Learnt if left out.

    References
    ----------
    Ferrari and Cribari-Neto (2004). Beta regression for modelling rates and proportions. *Journal
    of Applied Statistics* 31, 799–815.

    Examples
    --------
    >>> shares = bk.likelihoods.Beta(24.0).distribution(0.0)
    >>> float(shares.mean()), round(float(shares.std()), 3)
    (0.5, 0.1)
    """

    name = "beta"

    precision: Any = None

    def _shapes(self, f: Any) -> tuple[np.ndarray, np.ndarray]:
        f = np.clip(f, -_MOST_LOGIT, _MOST_LOGIT)
        total = np.minimum(self.precision, _MOST_PRECISION)
        return total * expit(f), total * expit(-f)

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {"precision": LogNormalPrior(3.0, 20.0, 5.0)}

    def admits(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < 1)

    def link(self, y: np.ndarray) -> np.ndarray:
        return logit(y)

    def locate(self, y: np.ndarray, weights: np.ndarray, center: bool) -> Placement:
        return logit(y @ weights / weights.sum()) * center, np.ones(1)

    def distribution(self, f: Any) -> Any:
        return stats.beta(*self._shapes(f))

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        return expit(f)

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.Beta(name, mu=pm.math.sigmoid(f), nu=self.precision, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        a, b = self._shapes(f)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - betaln(a, b)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b = self._shapes(f)
        slope = a * b / (a + b)  # of a, by f
        gradient = slope * (logit(y) - digamma(a) + digamma(b))
        return gradient, slope**2 * (zeta(2, a) + zeta(2, b)) + gradient * np.tanh(f / 2)
