"""Counts that vary more than a Poisson's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.counts import Counts, negative_binomial_log_density, rate_of
from bayeskern.likelihoods.parameters import Gamma, Hyperprior
from bayeskern.solvers.exact import Exact
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats


@documented()
@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with mean μ = exp(f) and variance μ + dispersion · μ².

    Parameters
    ----------
    dispersion : float, optional
        Learnt if left out.

    Examples
    --------
    >>> counts = bk.likelihoods.NegativeBinomial(0.5).distribution(np.log([4.0]))
    >>> counts.mean().round(2), counts.var().round(2)
    (array([4.]), array([12.]))
    """

    name = "negative_binomial"

    dispersion: Any = None

    @property
    def overdispersion(self) -> Any:
        return self.dispersion

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {"dispersion": Gamma(1.0, 1.0, start=0.3)}

    def distribution(self, f: Any) -> Any:
        return stats.nbinom(1 / self.dispersion, 1 / (1 + self.dispersion * rate_of(f)))

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.NegativeBinomial(name, mu=pm.math.exp(f), alpha=1 / self.dispersion, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return negative_binomial_log_density(y, f, self.dispersion)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        trials, logit = y + 1 / self.dispersion, f + np.log(self.dispersion)
        return y - trials * expit(logit), trials * expit(logit) * expit(-logit)

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        size = np.ones(y.shape) / self.dispersion
        return Exact(weights * y, trials=weights * (y + size), rivals=np.log(size))
