"""What likelihoods of the form y = f + σ · noise share."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.calibration import Calibration, Corrected
from bayeskern.likelihoods.compound import Compound
from bayeskern.likelihoods.latent import Latent
from bayeskern.likelihoods.parameters import HalfCauchy, Hyperprior
from bayeskern.likelihoods.predictive import Predictive


@dataclass(frozen=True)
class AdditiveNoise(Likelihood):
    """Its correction is the σ² that held-out rows show."""

    is_additive = True

    sigma: Any = None

    @property
    def noise_variance(self) -> Any:
        raise NotImplementedError

    @property
    def latent_noise(self) -> Any:
        return self.sigma**2

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {"sigma": HalfCauchy(scale)}

    def with_noise(self, noise_std: Any) -> Self:
        return replace(self, sigma=noise_std)

    def typical(self) -> Self:
        if np.ndim(self.sigma) < 3:
            return super().typical()
        return replace(super().typical(), sigma=np.sqrt(np.mean(self.sigma**2, axis=0)))

    def admits(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def unit(self, scale: Tensor) -> Tensor:
        return scale if self.sigma is None else self.sigma

    def mean(self, latent: Latent) -> np.ndarray:
        return latent.mean

    def noise(self, latent: Latent) -> np.ndarray:
        noise = self.noise_variance
        return np.broadcast_to(noise.mean(axis=0) if np.ndim(noise) == 3 else noise, latent.shape)

    def predictive(self, latent: Latent) -> Predictive:
        variance = latent.variance + latent.added + self.noise(latent)
        return Compound(self, latent, (latent.mean, variance))

    def corrected(
        self, given: Self, calibration: Calibration, y: np.ndarray, weights: np.ndarray
    ) -> Corrected:
        # With few rows the level itself is uncertain, so a normal interval is widened to Student's.
        widening = stdtrit(max(calibration.n_held_out - 1, 1), 0.975) / ndtri(0.975)
        total = np.maximum(self.sigma**2, calibration.correction[:, None]) * widening**2
        if given.sigma is not None:
            return Corrected(self, total - self.sigma**2)
        function = calibration.function_share[:, None] * total
        return Corrected(replace(self, sigma=np.sqrt(total - function)), function)
