"""Gaussian noise."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Latent
from bayeskern.likelihoods.distributions.predictive import Normal, Predictive, normal_log_density
from bayeskern.likelihoods.noise import AdditiveNoise, normal_beyond_derivatives
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats


@documented()
@dataclass(frozen=True, repr=False)
class Gaussian(AdditiveNoise):
    """y = f + N(0, sigma²).

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> print(bk.RVR("rbf", likelihood=bk.likelihoods.Gaussian(0.1)).fit(X, y).likelihood_)
    Gaussian(sigma=0.1)
    """

    name = "gaussian"
    is_conjugate = True

    def distribution(self, f: Any) -> Any:
        return stats.norm(f, self.sd)

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.Normal(name, f, self.sd, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return normal_log_density(y, f, self.sd)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision = self.sd**-2.0
        return (y - f) * precision, np.ones(f.shape) * precision

    def log_beyond(self, y: np.ndarray, f: np.ndarray, sides: np.ndarray) -> np.ndarray:
        return log_ndtr(sides * (f - y) / self.sd)

    def beyond_derivatives(
        self, y: np.ndarray, f: np.ndarray, sides: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return normal_beyond_derivatives(y, f, self.sd, sides)

    def level_sd(self, scale: Tensor) -> Tensor:
        # The level lies within σ/√N of y's mean, so σ is already wide, and keeps it conjugate.
        return self.unit(scale)

    def absorb(self, variance: np.ndarray) -> tuple[Self, float]:
        return replace(self, sigma=np.sqrt(self.sd**2 + variance), conditions=NO_CONDITIONS), 0.0

    def predictive(self, latent: Latent) -> Predictive:
        if not latent.is_normal:
            return super().predictive(latent)
        variance = latent.variance + latent.added + self.sd**2
        return Normal(latent.mean, variance)
