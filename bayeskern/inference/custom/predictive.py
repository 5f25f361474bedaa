"""The distribution of a new observation under Student-t noise, or of a new count."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammainccinv, gammaincinv, log_ndtr, logsumexp, ndtr, stdtr, stdtrit

from bayeskern.graphs.families import poisson_log_density, student_log_density
from bayeskern.graphs.model import SparseModel
from bayeskern.inference.posterior import Posterior, by_blocks

_NORMAL_SCORES = np.linspace(-7.0, 7.0, 71)
_SHARES = np.exp(-(_NORMAL_SCORES**2) / 2) / np.exp(-(_NORMAL_SCORES**2) / 2).sum()
_FAR = 8.0
_LEAST_DISPERSION, _LEAST_RATE, _MOST_LOG_RATE = 1e-9, 1e-12, 36.0


@dataclass(frozen=True)
class Heavy:
    """mean + N(0, variance) + σ · Student-t(ν), held as a mixture of normals."""

    mean: np.ndarray
    variance: np.ndarray
    sigma: float
    nu: float

    @cached_property
    def _noise_variances(self) -> np.ndarray:
        half, tails = self.nu / 2, ndtr(-np.abs(_NORMAL_SCORES))
        gammas = np.where(_NORMAL_SCORES < 0, gammaincinv(half, tails), gammainccinv(half, tails))
        return self.sigma**2 * half / gammas

    def _mixed(self, y: np.ndarray, log_term: Any, far: np.ndarray) -> np.ndarray:
        def block(rows: np.ndarray) -> np.ndarray:
            sds = np.sqrt(rows[:, 1:] + self._noise_variances)
            return logsumexp(log_term(np.abs(rows[:, :1]) / sds, sds), axis=1, b=_SHARES)

        near = by_blocks(block, np.column_stack([y - self.mean, self.variance]), len(_SHARES))
        # The mixture has no component for the farthest tail, where the t alone is what counts.
        is_far = (y - self.mean) ** 2 > _FAR**2 * (self.sigma**2 + self.variance)
        return np.where(is_far, np.maximum(near, far), near)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        far = student_log_density(y - self.mean, self.sigma, self.nu)
        return self._mixed(y, lambda z, sd: -(z**2) / 2 - np.log(sd * np.sqrt(2 * np.pi)), far)

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        """The log chance of a value at least as far from the mean."""
        with np.errstate(divide="ignore"):
            far = np.log(stdtr(self.nu, -np.abs(y - self.mean) / self.sigma))
        return np.log(2) + self._mixed(y, lambda z, sd: log_ndtr(-z), far)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        tail = np.exp(self.log_tail(y)) / 2
        return np.where(y < self.mean, tail, 1 - tail)

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw an observation at each row, given the normal score of its uncertain mean."""
        noise = self.sigma * rng.standard_t(self.nu, len(scores))
        return self.mean + np.sqrt(self.variance) * scores + noise

    def interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        # The width depends on the variance alone, and smoothly, so a table of it serves all rows.
        scales = np.sqrt(self.sigma**2 + self.variance)
        table = np.geomspace(scales.min(), scales.max(), min(len(scales), 200))
        table = scales if len(scales) <= 200 else table
        centred = Heavy(0 * table, np.maximum(table**2 - self.sigma**2, 0), self.sigma, self.nu)
        lower, upper = 0 * table, 2 * stdtrit(self.nu, 0.5 + prob / 2) * table
        for _ in range(32):
            middle = (lower + upper) / 2
            is_short = centred.log_tail(middle) > np.log1p(-prob)
            lower, upper = np.where(is_short, middle, lower), np.where(is_short, upper, middle)
        reach = upper if table is scales else np.interp(scales, table, upper)
        return self.mean - reach, self.mean + reach


@dataclass(frozen=True)
class Counts:
    """Poisson counts whose rate is gamma with this mean and variance: negative binomial."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def _excess(self) -> np.ndarray:
        return np.maximum(self.variance / self.mean, _LEAST_DISPERSION)

    @cached_property
    def _law(self) -> Any:
        from scipy.stats import nbinom

        return nbinom(self.mean / self._excess, 1 / (1 + self._excess))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        # Near the Poisson limit the negative binomial's own formula cancels.
        is_poisson = (self.variance < 1e-6 * self.mean) & (y >= 0) & (y == np.round(y))
        plain = poisson_log_density(np.abs(y), np.log(self.mean))
        return np.where(is_poisson, plain, self._law.logpmf(y))

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        """The log of twice the chance of a count as far out on the same side."""
        with np.errstate(divide="ignore"):
            tail = np.minimum(self._law.logcdf(y), self._law.logsf(y - 1))
        return np.minimum(np.log(2) + np.maximum(tail, self.log_density(y)), 0.0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._law.cdf(y)

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a count at each row, given the normal score of its uncertain rate."""
        rates = self._excess * gammaincinv(self.mean / self._excess, ndtr(scores))
        return rng.poisson(np.minimum(rates, np.exp(_MOST_LOG_RATE)))

    def interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        return self._law.interval(prob)


def rate_moments(posterior: Posterior, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of a Poisson rate at each row."""
    if posterior.draws is None:
        # Laplace's method is exact for a gamma rate if its result is read as the gamma of that
        # mode and curvature. A log-normal reading would explode where every count is 0.
        log_rate, variance = (part[:, 0] for part in posterior.latent_moments(X))
        rate = np.maximum(np.exp(np.minimum(log_rate, _MOST_LOG_RATE)), _LEAST_RATE)
        return rate, rate**2 * variance

    def moments(rows: np.ndarray) -> np.ndarray:
        rates = np.exp(np.minimum(posterior.latent_draws(rows)[:, :, 0], _MOST_LOG_RATE))
        return np.column_stack([rates.mean(axis=(0, 1)), rates.var(axis=(0, 1))])

    mean, variance = by_blocks(moments, X, posterior.draws[..., 0].size).T
    return np.maximum(mean, _LEAST_RATE), variance


def predictive_mean(fit: Any, X: np.ndarray) -> np.ndarray:
    """Return a `Fit`'s mean for a new observation, rows × outputs."""
    if fit.model.family == "poisson":
        return rate_moments(fit.posterior, X)[0][:, None]
    return fit.posterior.latent_mean(X)


def noise_scale(fit: Any) -> Any:
    """The noise's sd or, for Student-t noise, its scale, which outliers leave alone."""
    if fit.model.family == "poisson":
        raise AttributeError("noise_std_ does not exist for likelihood='poisson'.")
    return np.sqrt(fit.posterior.noise).squeeze()[()]


def degrees_of_freedom(fit: Any) -> float:
    """The degrees of freedom of Student-t noise."""
    if fit.model.family != "student_t":
        raise AttributeError("nu_ exists only for likelihood='student_t'.")
    return fit.model.nu


def forecast(fit: Any, X: np.ndarray) -> tuple[Heavy | Counts, tuple[np.ndarray, ...]]:
    """Return a `Fit`'s predictive distribution at X, and the four parts of its variance."""
    model, calibration = fit.model, fit.tuning.calibration
    data, is_count = model.data, model.family == "poisson"
    if is_count:
        mean, weights = rate_moments(fit.posterior, X)
    else:
        mean, weights = (part[:, 0] for part in fit.posterior.latent_moments(X))
    unfamiliar = 0 * mean
    if calibration is not None:
        y = data.given_y[data.rows, 0]
        centre, spread = (
            (np.average(y, weights=data.weights), y.std()) if is_count else bulk(y, data.weights)
        )
        drift = (mean - centre) ** 2 if fit.local_kernel else 0.0
        unfamiliar = fit.familiarity.unfamiliarity(X) * (spread**2 + drift)
    if is_count:
        held_out = mean**2 * (0.0 if calibration is None else calibration.correction[0])
        return Counts(mean, weights + held_out + unfamiliar), (mean, weights, held_out, unfamiliar)
    squared, nu = fit.posterior.noise, model.nu
    widened = squared if calibration is None else calibration.noise(squared, np.ones(1))
    noise, held_out = squared * nu / (nu - 2), (widened - squared) * nu / (nu - 2)
    law = Heavy(mean, weights + unfamiliar, float(np.sqrt(widened[0])), nu)
    return law, (noise, weights, held_out, unfamiliar)


def bulk(y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the median, and an sd that a fifth of the values cannot move however wild they are."""
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    distances = np.abs(y - median)
    spread = np.quantile(distances, 0.8, weights=weights, method="inverted_cdf") / 1.2816
    return float(median), float(spread or np.average(distances, weights=weights))


def pointwise_log_likelihood(model: SparseModel, variables: dict[str, np.ndarray]) -> np.ndarray:
    """Return log p(yᵢ | draw) for each of the user's rows, times the row's weight."""
    data = model.data
    latent = posterior_of(model, variables).latent_draws(data.given_X)[:, :, 0]
    if model.family == "poisson":
        density = poisson_log_density(model.observed, latent)
    else:
        sigma, nu = variables["sigma"][..., None], variables["nu"][..., None]
        density = student_log_density(model.observed - latent, sigma, nu)
    return density * data.given_weights


def posterior_of(model: SparseModel, variables: dict[str, np.ndarray]) -> Posterior:
    """Return the posterior of draws of the graph's variables. Counts take a noise of 1."""
    return Posterior.from_variables(
        model, {"sigma": np.ones(variables["w"].shape[:2]), **variables}
    )
