"""Student-t noise, which withstands outliers."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy import special

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Placement, PseudoData
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import NORMAL_SCORES, NORMAL_SHARES
from bayeskern.likelihoods.distributions.predictive import Predictive, normal_log_density
from bayeskern.likelihoods.noise import AdditiveNoise, outlier_sds, robust_sd, weighted_quantile
from bayeskern.likelihoods.parameters import Gamma, HalfCauchy, Hyperprior
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, stats
from bayeskern.support.rows import by_blocks

# Degrees of freedom stay above 2, so that a new observation has a variance.
NU_PRIOR = Gamma(2.0, 0.1, start=4.0, least=2.1)

_FAR = 8.0  # sds, beyond which the quadrature has no component
_TABLE_SIZE = 200


@lru_cache(maxsize=8)
def _multiples(nu: float) -> np.ndarray:
    """Return the inverses of the noise's gamma precision, at the quantiles of the normal scores."""
    half, tails = nu / 2, special.ndtr(-np.abs(NORMAL_SCORES))
    lower = special.gammaincinv(half, tails)
    return half / np.where(NORMAL_SCORES < 0, lower, special.gammainccinv(half, tails))


@documented()
@dataclass(frozen=True, repr=False)
class StudentT(AdditiveNoise):
    """y = f + sigma · Student-t(nu), which sets outliers aside.

    Parameters
    ----------
    nu : float, optional
        The degrees of freedom. Learnt if left out.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> y[7] += 5
    >>> bk.RVR("rbf", likelihood=bk.likelihoods.StudentT()).fit(X, y).outliers_
    array([7])
    """

    name = "student_t"

    nu: Any = None

    @property
    def degrees(self) -> Any:
        return self.nu

    @property
    def variance_ratio(self) -> Any:
        return self.nu / (self.nu - 2)

    @property
    def half_width(self) -> Any:
        return special.stdtrit(self.nu, 0.975)

    @property
    def mixture(self) -> tuple[np.ndarray, np.ndarray]:
        return _multiples(np.asarray(self.nu).item()), NORMAL_SHARES

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        return {**super().priors(scale), "nu": NU_PRIOR}

    def distribution(self, f: Any) -> Any:
        return stats.t(self.nu, f, self.sd)

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        return pm.StudentT(name, nu=self.nu, mu=f, sigma=self.sd, **observed)

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        nu, sigma = self.nu, self.sd
        constant = -special.betaln(0.5, nu / 2) - np.log(sigma * np.sqrt(nu))
        return constant - (nu + 1) / 2 * np.log1p(((y - f) / sigma) ** 2 / nu)

    def log_beyond(self, y: np.ndarray, f: np.ndarray, sides: np.ndarray) -> np.ndarray:
        return np.log(special.stdtr(self.nu, sides * (f - y) / self.sd) + 1e-300)

    def beyond_derivatives(
        self, y: np.ndarray, f: np.ndarray, sides: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        slope = sides * np.exp(self.log_density(y, f) - self.log_beyond(y, f, sides))
        return slope, slope * (slope - self.derivatives(y, f)[0])

    def outlying(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        sides = 0 if self.conditions.censored is None else self.conditions.censored
        scores = (y - f) / (self.sd * special.stdtrit(self.nu, special.ndtr(1.0)))
        return (np.abs(scores) > outlier_sds(y.shape[-1])) & (sides * scores >= 0)

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual, knee = y - f, self.nu * self.sd**2
        total = knee + residual**2
        precision = (self.nu + 1) / total
        return precision * residual, precision * (2 * knee / total - 1)

    def locate(self, y: np.ndarray, weights: np.ndarray, center: bool) -> Placement:
        median = weighted_quantile(y[0], 0.5, weights)
        location = median * center
        spread = np.hypot(robust_sd(y[0] - median, weights), median - location)
        return np.array([location]), np.array([spread or abs(median) or 1.0])

    def easier(self, y: np.ndarray, weights: np.ndarray) -> list[Self]:
        """Come down to a small noise by stages, as a learnt one does."""
        ratio = self.locate(y, weights, True)[1][0] / np.max(self.sd)
        stages = np.arange(np.log(ratio), HalfCauchy.reach / 2, -HalfCauchy.reach)
        return [replace(self, sigma=self.sigma * np.exp(stage)) for stage in stages]

    def augment(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator
    ) -> PseudoData:
        """The noise is normal, given a gamma precision for each row."""
        shapes = np.broadcast_to(weights * (self.nu + 1) / 2, y.shape)[k]
        rates = (self.nu * self.sd**2 + (y - f) ** 2)[k] / 2
        precision = rng.standard_gamma(shapes) / rates
        return PseudoData(precision, precision * y[k])

    def predictive(self, latent: Latent) -> Predictive:
        if not latent.is_normal:
            return super().predictive(latent)
        variance = latent.variance + latent.added
        return _NormalPlusStudent(latent.mean, variance, self)


class _NormalPlusStudent(Predictive):
    """A mixture of normals over the noise's gamma precision, which is exact at any ratio of sds."""

    def __init__(self, mean: np.ndarray, latent_variance: np.ndarray, noise: StudentT) -> None:
        self.mean, self.latent_variance, self.noise = mean, latent_variance, noise
        self.sigma, self.nu = noise.sd + 0 * mean, np.asarray(noise.nu).item()
        self.variance = latent_variance + self.sigma**2 * noise.variance_ratio

    def _mixed(self, y: np.ndarray, log_term: Any, far: np.ndarray) -> np.ndarray:
        multiples, shares = self.noise.mixture

        def block(rows: np.ndarray) -> np.ndarray:
            sds = np.sqrt(rows[:, 1:2] + rows[:, 2:] * multiples)
            return special.logsumexp(log_term(np.abs(rows[:, :1]), sds), axis=1, b=shares)

        residuals, variance = y - self.mean, self.latent_variance
        near = by_blocks(block, np.vstack([residuals, variance, self.sigma**2]).T, len(shares))
        is_far = residuals**2 > _FAR**2 * (self.sigma**2 + variance)
        return np.where(is_far, np.maximum(near, far), near)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        far = self.noise.log_density(y, self.mean)
        return self._mixed(y, lambda gap, sd: normal_log_density(gap, 0 * gap, sd), far)

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            far = np.log(special.stdtr(self.nu, -np.abs(y - self.mean) / self.sigma))
        return np.log(2) + self._mixed(y, lambda gap, sd: special.log_ndtr(-gap / sd), far)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        tail = np.exp(self.log_tail(y)) / 2
        return np.where(y < self.mean, tail, 1 - tail)

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = self.sigma * rng.standard_t(self.nu, scores.shape)
        return self.mean + np.sqrt(self.latent_variance) * scores + noise

    def quantile(self, level: float) -> np.ndarray:
        if self.mean.size <= _TABLE_SIZE:
            return super().quantile(level)
        # In units of sigma the distance depends on one ratio alone, so a table serves all rows.
        scales = np.sqrt(1 + self.latent_variance / self.sigma**2)
        table = np.geomspace(scales.min(), scales.max(), _TABLE_SIZE)[None]
        centred = _NormalPlusStudent(0 * table, np.maximum(table**2 - 1, 0), StudentT(1.0, self.nu))
        return self.mean + self.sigma * np.interp(scales, table[0], centred.quantile(level)[0])
