"""Gaussian noise."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri

from bayeskern.docstrings import documented
from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import PseudoData
from bayeskern.likelihoods.calibration import Score, maximize_on_grids
from bayeskern.likelihoods.conditions import NO_CONDITIONS
from bayeskern.likelihoods.latent import Latent
from bayeskern.likelihoods.noise import AdditiveNoise, weighted_quantile
from bayeskern.likelihoods.predictive import Normal, Predictive, normal_log_density
from bayeskern.solvers.factor import LEAST_NOISE


@documented()
@dataclass(frozen=True, repr=False)
class Gaussian(AdditiveNoise):
    """y = f + N(0, sigma²).

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> print(bk.RVR("rbf", likelihood=bk.likelihoods.Gaussian(0.1)).fit(X, y).likelihood_)
    Gaussian(sigma=0.1)
    """

    name = "gaussian"
    is_conjugate = True

    def distribution(self, f: Any) -> Any:
        from scipy.stats import norm

        return norm(f, self.sd)

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        import pymc as pm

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
        scores = sides * (f - y) / (sd := self.sd)
        hazard = np.sqrt(2 / np.pi) / erfcx(-scores / np.sqrt(2))
        return sides * hazard / sd, np.clip(hazard * (scores + hazard), 0.0, 1.0) / sd**2

    def level_sd(self, scale: Tensor) -> Tensor:
        # The level lies within σ/√N of y's mean, so σ is already wide, and keeps it conjugate.
        return self.unit(scale)

    def augment(
        self,
        y: np.ndarray,
        f: np.ndarray,
        weights: np.ndarray,
        function: int,
        rng: np.random.Generator,
    ) -> PseudoData:
        precision = np.broadcast_to(weights / self.sd**2, y.shape)[function]
        return PseudoData(precision, precision * y[function])

    def absorb(self, variance: np.ndarray) -> tuple[Self, float]:
        return replace(self, sigma=np.sqrt(self.sd**2 + variance), conditions=NO_CONDITIONS), 0.0

    def predictive(self, latent: Latent) -> Predictive:
        if not latent.is_normal:
            return super().predictive(latent)
        variance = latent.variance + latent.added + self.sd**2
        return Normal(latent.mean, variance)

    def score(
        self, summary: np.ndarray, y: np.ndarray, weights: np.ndarray, scale: np.ndarray
    ) -> Score:
        if self.conditions.known.keys() - {"noise_factor"}:
            return super().score(summary, y, weights, scale)
        (mean, variance), factor = summary, self.conditions.noise_factor
        units = scale[:, None] * (1.0 if factor is None else factor)
        squares, known = ((y - mean) / units) ** 2, variance / units**2
        fits = [_fit_noise(*pair, weights) for pair in zip(squares, known, strict=True)]
        noise, pointwise = zip(*fits, strict=True)
        return Score(np.sum(pointwise, axis=0) - np.log(units).sum(axis=0), noise * scale**2)


def _fit_noise(
    squares: np.ndarray, known: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit the noise variance that, added to the ``known`` variances, explains the residuals."""

    def densities(log_noise: float) -> np.ndarray:
        total = np.exp(log_noise) + known
        return -0.5 * (np.log(2 * np.pi * total) + squares / total)

    level = np.log(np.average(squares, weights=weights) + LEAST_NOISE)
    best = maximize_on_grids(lambda value: densities(value) @ weights, level - 5, level + 0.5)
    covering = weighted_quantile(squares / ndtri(0.975) ** 2 - known, 0.95, weights)
    # Real residuals are not normal, so the likeliest noise and the one that covers 95% differ.
    return (np.exp(best) + max(covering, 0.0)) / 2, densities(best)
