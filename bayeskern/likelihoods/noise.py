"""What likelihoods of the form link(y) = f + σ · noise share."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayeskern.docstrings import documented
from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.calibration import (
    Calibration,
    Corrected,
    Score,
    maximize_on_grids,
    student_widening,
)
from bayeskern.likelihoods.compound import Compound
from bayeskern.likelihoods.floored import Floored
from bayeskern.likelihoods.latent import Latent
from bayeskern.likelihoods.parameters import HalfCauchy, Hyperprior
from bayeskern.likelihoods.predictive import Predictive


def weighted_quantile(values: np.ndarray, level: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def robust_sd(residuals: np.ndarray, weights: np.ndarray) -> float:
    """An sd that a fifth of the values cannot move, however wild they are."""
    distances = np.abs(residuals)
    return weighted_quantile(distances, 0.8, weights) / 1.2816 or float(
        np.average(distances, 0, weights)
    )


@documented()
@dataclass(frozen=True, repr=False)
class AdditiveNoise(Likelihood):
    """Its correction is the σ² that held-out rows show.

    Parameters
    ----------
    sigma : float, optional
        The noise's scale. Learnt if left out.
    noise_varies : bool, default=False
        Set by a fit: whether the noise varies with the input. Then ``sigma`` is its root mean
        square over the training rows.
    outliers : tuple of int, default=()
        Set by a fit: the training rows that it treated as outliers, counting from 0.
    """

    is_additive = True
    has_noise = True
    takes = frozenset({"y_std", "censored", "groups", "noise_factor"})

    sigma: Any = None
    noise_varies: bool = field(default=False, kw_only=True, compare=False)
    outliers: tuple[int, ...] = field(default=(), kw_only=True, compare=False)

    @property
    def sd(self) -> Any:
        """The noise's scale at each row, with any error bars."""
        factor, known = self.conditions.noise_factor, self.conditions.y_std
        own = self.sigma if factor is None else self.sigma * factor
        return own if known is None else (own**2 + known**2) ** 0.5

    @property
    def variance_ratio(self) -> Any:
        """The noise's variance over its squared scale."""
        return 1.0

    @property
    def width_ratio(self) -> Any:
        """The width of its central 95%, over that of normal noise of the same scale."""
        return 1.0

    @property
    def mixture(self) -> tuple[np.ndarray, np.ndarray]:
        """The noise as a mixture of normals: their variances over `sd`², and their shares."""
        return np.ones(1), np.ones(1)

    @property
    def latent_noise(self) -> Any:
        return self.sigma**2

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {"sigma": HalfCauchy(scale)}

    def with_noise(self, noise_std: Any) -> Self:
        return replace(self, sigma=noise_std)

    def described(self, noise_varies: bool, outliers: np.ndarray) -> Self:
        return replace(self, noise_varies=noise_varies, outliers=tuple(outliers.tolist()))

    def typical(self) -> Self:
        if np.ndim(self.sigma) < 3:
            return super().typical()
        return replace(super().typical(), sigma=np.sqrt(np.mean(self.sigma**2, axis=0)))

    def admits(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def unit(self, scale: Tensor) -> Tensor:
        return scale if self.sigma is None else self.sd

    def mean(self, latent: Latent) -> np.ndarray:
        return latent.mean

    def noise(self, latent: Latent) -> np.ndarray:
        ratio, own = self.variance_ratio, self.sigma**2 * self.variance_ratio
        if np.ndim(own) == 3:
            ratio, own = np.mean(ratio), own.mean(axis=0)
        at_rows = replace(self, sigma=np.sqrt(own / ratio)).sd if self.conditions.known else None
        return np.broadcast_to(own if at_rows is None else ratio * at_rows**2, latent.shape)

    def predictive(self, latent: Latent) -> Predictive:
        variance = latent.variance + latent.added + self.noise(latent)
        return Compound(self, latent, (latent.mean, variance))

    def floored(self, latent: Latent) -> Predictive:
        whole, typical = self.predictive(latent), self.typical()
        return Floored(whole, latent.variance + latent.added, typical.sd**2, *typical.mixture)

    def score(
        self, summary: np.ndarray, y: np.ndarray, weights: np.ndarray, scale: np.ndarray
    ) -> Score:
        def densities(log_square: float) -> np.ndarray:
            own = replace(self, sigma=np.exp(log_square / 2))
            return own.scored(own.predictive(Latent(*summary)), y)[0]

        factor = self.conditions.noise_factor
        residuals = (self.link(y) - summary[0])[0] / (1.0 if factor is None else factor)
        level = np.log(robust_sd(residuals, weights) ** 2 + (1e-5 * scale[0]) ** 2)
        # Error bars or groups can account for nearly all of it.
        depth = 16 if self.conditions.known.keys() & {"y_std", "groups"} else 6
        best = maximize_on_grids(lambda value: densities(value) @ weights, level - depth, level + 2)
        return Score(densities(best), np.exp([best]))

    def corrected(
        self, given: Self, calibration: Calibration, y: np.ndarray, weights: np.ndarray
    ) -> Corrected:
        widening = student_widening(calibration.n_held_out - 1)
        total = np.maximum(self.sigma**2, calibration.correction[:, None]) * widening**2
        if given.sigma is not None:
            return Corrected(self, total - self.sigma**2)
        # What goes to the function is normal, and counts for less where the noise has heavy tails.
        function = calibration.function_share[:, None] * total
        noise = np.sqrt(total - function / self.width_ratio**2)
        return Corrected(replace(self, sigma=noise), function)
