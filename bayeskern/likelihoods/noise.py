"""What likelihoods of the form link(y) = f + σ · noise share."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import Compound, Floored
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.parameters import HalfCauchy, Hyperprior
from bayeskern.likelihoods.predicting import Corrected, best_between, student_widening
from bayeskern.likelihoods.sites import Tilted, normalized
from bayeskern.solvers.exact import Exact
from bayeskern.support.docstrings import documented
from bayeskern.support.rows import by_blocks

_NODE_STEP = 3  # through a mixture's normals, which leaves the three digits that sites need
_MOST_WIDENING = 5.0
_FACTOR_REACH = 10.0  # of the logarithm of a factor on the variance


def weighted_quantile(values: np.ndarray, level: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def robust_sd(residuals: np.ndarray, weights: np.ndarray) -> float:
    """An sd that a fifth of the values cannot move, however wild they are."""
    distances = np.abs(residuals)
    spread = weighted_quantile(distances, 0.8, weights) / 1.2816
    return spread or float(np.average(distances, 0, weights))


def outlier_sds(count: float) -> float:
    """The one rule for outliers: 1.7 sds beyond the largest of so many normal scores."""
    return float(np.sqrt(2 * np.log(count)) + 1.7)


def normal_beyond_derivatives(
    y: np.ndarray, f: np.ndarray, sd: Any, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Likelihood.beyond_derivatives` for normal noise."""
    scores = sides * (f - y) / sd
    hazard = np.sqrt(2 / np.pi) / erfcx(-scores / np.sqrt(2))
    return sides * hazard / sd, np.clip(hazard * (scores + hazard), 0.0, 1.0) / sd**2


@documented()
@dataclass(frozen=True, repr=False)
class AdditiveNoise(Likelihood):
    """The base of likelihoods whose noise is a mixture of normals.

    Parameters
    ----------
    sigma : float, optional
        The noise's scale. Learnt if left out.
    noise_varies : bool, default=False
        Set by a fit: whether the noise varies with the input. Then ``sigma`` is its root mean
        square over the training rows.
    outliers : tuple of int, default=()
        Set by a fit: the training rows that it treated as outliers, counting from 0.
    noise_tilts : ndarray, optional
        Set by a sampler: how far the noise's log ratios are from those that it set out with.
    """

    is_additive = True
    has_noise = True
    takes = frozenset({"y_std", "censored", "groups", "noise_factor", "noise_runs"})

    sigma: Any = None
    noise_varies: bool = field(default=False, kw_only=True, compare=False)
    outliers: tuple[int, ...] = field(default=(), kw_only=True, compare=False)
    noise_tilts: Any = field(default=None, kw_only=True, repr=False)  # … × runs × 1

    @property
    def sd(self) -> Any:
        """The noise's scale at each row, with any error bars."""
        factor, known = self.conditions.noise_factor, self.conditions.y_std
        if self.noise_tilts is not None and (runs := self.conditions.noise_runs) is not None:
            factor = factor * np.exp(np.sum(self.noise_tilts * runs.T, axis=-2, keepdims=True))
        learnt = self.sigma if factor is None else self.sigma * factor
        return learnt if known is None else (learnt**2 + known**2) ** 0.5

    @property
    def degrees(self) -> Any:
        """Those of freedom, or 0 for normal noise."""
        return 0.0

    @property
    def variance_ratio(self) -> Any:
        """The noise's variance over its squared scale."""
        return 1.0

    @property
    def half_width(self) -> Any:
        """That of its central 95%, over its scale."""
        return ndtri(0.975)

    @property
    def mixture(self) -> tuple[np.ndarray, np.ndarray]:
        """The noise as a mixture of normals: their variances over `sd`², and their shares."""
        return np.ones(1), np.ones(1)

    @property
    def latent_noise(self) -> Any:
        return self.sigma**2

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {"sigma": HalfCauchy(scale)}

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        if len(f) > 1:
            return super().given_others(y, f, weights, functions)
        sides = 0.0 if self.conditions.censored is None else self.conditions.censored
        parts = y, self.sd, self.degrees, weights, sides
        return Exact(np.zeros(y.shape), noise=np.vstack(np.broadcast_arrays(*parts)))

    def with_noise(self, noise_std: Any) -> Self:
        return replace(self, sigma=noise_std)

    def described(self, noise_varies: bool, outliers: np.ndarray) -> Self:
        rows = tuple(outliers.tolist())
        return replace(self, noise_varies=noise_varies, outliers=rows, noise_tilts=None)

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

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        return f

    def noise(self, latent: Latent) -> np.ndarray:
        def variance(rows: np.ndarray) -> np.ndarray:
            each = self.at_rows(rows).sd ** 2 * self.variance_ratio
            each = each.mean(axis=0) if np.ndim(each) == 3 else each
            return np.broadcast_to(each, (latent.shape[0], len(rows)))

        width = np.size(self.sigma) + np.size(self.noise_tilts) if self.conditions.known else 1
        return by_blocks(variance, np.arange(latent.shape[1]), width, axis=-1)

    def predictive(self, latent: Latent) -> Predictive:
        variance = latent.variance + latent.added + self.noise(latent)
        return Compound(self, latent, (latent.mean, variance))

    def floored(self, latent: Latent) -> Predictive:
        whole, typical = self.predictive(latent), self.typical()
        return Floored(whole, latent.variance + latent.added, typical.sd**2, *typical.mixture)

    def tilted(self, y: np.ndarray, cavity: Latent) -> Tilted:
        """Each normal of the mixture is exact.

        Their curvatures are averaged, so an outlier's site is weak and never negative.
        """
        multiples, shares = (values[::_NODE_STEP, None, None] for values in self.mixture)
        variances, residuals = cavity.variance + self.sd**2 * multiples, y - cavity.mean
        curvatures = 1 / variances
        slopes = residuals * curvatures
        logs = -0.5 * (residuals * slopes + np.log(2 * np.pi * variances))
        if (sides := self.conditions.censored) is not None:
            sds = np.sqrt(variances)
            beyond = normal_beyond_derivatives(y, cavity.mean, sds, sides)
            slopes, curvatures = np.where(sides, beyond, [slopes, curvatures])
            logs = np.where(sides, log_ndtr(-sides * residuals / sds), logs)
        log_score, shares = normalized(logs, shares / shares.sum())
        return Tilted(log_score, np.sum(shares * slopes, 0), np.sum(shares * curvatures, 0))

    def calibrated(
        self, y: np.ndarray, held_out: Latent, weights: np.ndarray, learns_noise: bool
    ) -> Corrected:
        """For each output, a factor on the function's variance and, if it is learnt, the noise."""
        plain, y, _ = self.transformed(y)
        sigmas = np.broadcast_to(self.sigma, (len(y), 1))

        def score(k: int, log_factor: float) -> float:
            factor = np.exp(log_factor)
            cavity = Latent(held_out.mean[[k]], factor * held_out.variance[[k]])
            noise = plain.with_noise(sigmas[k] * factor ** (learns_noise / 2))
            prior = -2 * min(log_factor, 0.0) ** 2  # a few rows that happen to agree prove little
            return noise.tilted(y[[k]], cavity).log_score[0] @ weights + prior

        reach = _FACTOR_REACH if learns_noise else 0.0
        logs = [[best_between(partial(score, k), -reach, _FACTOR_REACH)] for k in range(len(y))]
        factors = np.exp(logs)
        if learns_noise:
            sigmas = sigmas * np.sqrt(factors) * student_widening(weights.sum() - 1)
            variance = factors * held_out.variance
            noise: Any = plain.with_noise(sigmas)
            sigmas *= noise._shortfall(y - held_out.mean, variance, weights)
        return Corrected(self.with_noise(sigmas), factor=factors)

    def _shortfall(self, residuals: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> Any:
        """Return the factor on σ at which 95% intervals cover, where they clearly do not.

        Real tails can be heavier than the likelihood allows. If covering them takes too much, they
        are mistakes, and intervals describe the other rows.
        """
        if self.conditions.censored is not None:
            return 1.0
        beyond = np.maximum(residuals**2 - ndtri(0.975) ** 2 * variance, 0.0)
        ratios = np.sqrt(beyond) / (self.sd * self.half_width)
        missed = np.average(ratios > 1, axis=1, weights=weights, keepdims=True)
        covering = np.array([[weighted_quantile(each, 0.95, weights)] for each in ratios])
        is_short = missed > 0.05 + 2 * np.sqrt(0.05 * 0.95 / weights.sum())
        return np.where(is_short & (covering < _MOST_WIDENING), covering, 1.0)
