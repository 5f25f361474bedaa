"""What held-out residuals say of the noise: how heavy its tails are, and how it varies."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

from bayeskern.likelihoods import Gaussian, StudentT
from bayeskern.likelihoods.noise import robust_sd
from bayeskern.likelihoods.student_t import NU_PRIOR
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.solvers.active_set import Fixed
from bayeskern.solvers.design import Design, column_moments
from bayeskern.solvers.evidence import condition, maximize
from bayeskern.solvers.quadratic import Quadratic
from bayeskern.solvers.settings import Settings

_NUS = NU_PRIOR.least + np.array([0.05, 0.4, 0.9, 1.4, 2, 3, 4, 6, 8, 12, 18, 28])
_LEVEL_STEPS = 25
_LEAST_SQUARE = 1e-4  # of the usual, so that rows which are fitted exactly leave some noise
_KNOTS = np.array([0.005, *np.arange(1, 8) / 8, 0.995])
_MOST_COLUMNS, _FEW_INPUTS = 30, 3
_RAMP_PENALTY = 1.0  # nats
_LEAST_NU = 6.0  # for a shape that a normal distribution will predict with

CLEAR_NATS, _CLEAR_SE, _SURE_NATS = 5.0, 1.5, 25.0
_LEAST_GAIN = 0.005  # nats a row, below which a second fit is not worth its time


@dataclass(frozen=True)
class Errors:
    """Residuals, whose variances are ``fixed`` + a factor² · ``scaled``."""

    residuals: np.ndarray
    weights: np.ndarray
    scaled: np.ndarray
    fixed: np.ndarray
    squares: np.ndarray  # the residuals', or what they are expected to be where y is not exact

    def variances(self, factor: np.ndarray | float) -> np.ndarray:
        return self.fixed + factor**2 * self.scaled

    def is_clear(self, gains: np.ndarray) -> bool:
        """Whether gains in the rows' log scores are more than chance, and than one row's luck."""
        count, total = self.weights.sum(), gains @ self.weights
        se = np.sqrt((gains - total / count) ** 2 @ self.weights)
        return bool(total > max(CLEAR_NATS, min(_CLEAR_SE * se, _SURE_NATS)))


class Noise(NamedTuple):
    """Student-t noise, or normal noise where ν is infinite, and its factor at each residual."""

    nu: float
    factor: np.ndarray
    level: float  # the part of that which is not the shape's
    shape: NoiseShape | None = None
    optimism: float = 0.0  # the nats that it gains merely by being fitted to these residuals

    def log_densities(self, errors: Errors) -> np.ndarray:
        sd = np.sqrt(errors.variances(self.factor))
        likelihood = Gaussian(sd) if self.nu == np.inf else StudentT(sd, self.nu)
        return (
            likelihood.log_density(errors.residuals, 0 * sd) - self.optimism / errors.weights.sum()
        )

    def log_masses(self, errors: Errors) -> np.ndarray:
        """For whole numbers: the log probability of rounding to each."""
        ends = (np.array([[0.5], [-0.5]]) - np.abs(errors.residuals)) / np.sqrt(
            errors.variances(self.factor)
        )
        masses = np.subtract(*(ndtr(ends) if self.nu == np.inf else stdtr(self.nu, ends)))
        logs = np.log(masses + 1e-300) - self.optimism / errors.weights.sum()
        return np.where(masses > 1e-300, logs, self.log_densities(errors))


def shrinkage(squares: np.ndarray, nu: np.ndarray | float) -> np.ndarray:
    """Return a row's expected precision under Student-t noise, given its squared z-score."""
    return (1 + 1 / nu) / (1 + squares / nu)


def _levels(errors: Errors, shaped: np.ndarray, nus: np.ndarray) -> np.ndarray:
    """Return the likeliest factor on a shape under each ν, by expectation-maximisation."""
    scaled, squares, nus = errors.scaled * shaped**2, errors.squares, nus[:, None]
    if np.all(nus == np.inf) and not errors.fixed.any():
        return np.sqrt([np.average(squares / scaled, weights=errors.weights)])
    variances = robust_sd(np.sqrt(squares / scaled), errors.weights) ** 2 + 0 * (1 / nus)
    for _ in range(_LEVEL_STEPS):
        totals = errors.fixed + variances * scaled
        shares, scores = errors.weights * scaled / totals, squares / totals
        ratios = np.sum(shares * scores * shrinkage(scores, nus), axis=1) / shares.sum(axis=1)
        variances = variances * ratios[:, None]
        if np.abs(ratios - 1).max() < 1e-3:
            break
    return np.sqrt(variances[:, 0])


def with_tails(errors: Errors, noise: Noise, nus: np.ndarray = _NUS) -> Noise:
    """Return noise of the same shape, with the likeliest of these ν and its level."""
    shaped = noise.factor / noise.level
    each = [
        noise._replace(nu=float(nu), factor=level * shaped, level=float(level))
        for nu, level in zip(nus, _levels(errors, shaped, nus), strict=True)
    ]
    if len(each) == 1:
        return each[0]
    return max(each, key=lambda own: round(own.log_densities(errors) @ errors.weights, 6))


def normal_noise(errors: Errors, noise: Noise | None = None) -> Noise:
    noise = noise or Noise(np.inf, np.ones(len(errors.weights)), 1.0)
    return with_tails(errors, noise, np.array([np.inf]))


def _heavy(errors: Errors, normal: Noise) -> Noise | None:
    """Return Student-t noise of the same shape, if the residuals clearly prefer it."""
    scores, count = errors.squares / errors.variances(normal.factor), errors.weights.sum()
    kurtosis = count * (scores**2 @ errors.weights) / (scores @ errors.weights) ** 2
    if kurtosis - 3 < np.sqrt(2 * 24 / count):  # then the lead is under a nat
        return None
    heavy = with_tails(errors, normal)
    gains = heavy.log_densities(errors) - normal.log_densities(errors)
    is_worth = gains @ errors.weights > min(_LEAST_GAIN * count, 4 * _SURE_NATS)
    return heavy if is_worth and errors.is_clear(gains) else None


@dataclass(frozen=True)
class _LogFactor:
    """The residuals' likelihood as a function of the log factor, as the optimiser takes it."""

    errors: Errors
    nu: float
    weights: np.ndarray

    n_latent = 1

    def expand(self, latent: np.ndarray) -> Quadratic:
        nu, varying = self.nu, self.errors.scaled * np.exp(2 * np.clip(latent, -50, 50))
        totals = self.errors.fixed + varying
        scores, shares = self.errors.squares / totals, varying / totals
        misfits = scores if nu == np.inf else (nu + 1) * np.log1p(scores / nu)
        pulls = scores * shrinkage(scores, nu)
        value = -0.5 * (misfits + np.log(totals))[0] @ self.weights
        # Half is its expectation, since alone it is near 0 at small residuals, and steps overshoot.
        curvature = shares**2 * (pulls / (1 + scores / nu) + 1 / (1 + 3 / nu))
        return Quadratic.concave(
            value, self.weights * shares * (pulls - 1), self.weights * curvature
        )


class Ramps:
    """The candidates for a shape: rises between quantiles of the mean and of each column."""

    def __init__(
        self, mean: np.ndarray | None, X: np.ndarray, rows: np.ndarray, errors: Errors
    ) -> None:
        self.sources = np.arange(X.shape[1])
        # A search among so many gains this much on constant noise, one time in fifty.
        self.chance = 2.0 + np.log(15 * (X.shape[1] + 1)) / 2
        self.penalty = _RAMP_PENALTY
        if X.shape[1] > _MOST_COLUMNS:
            # The same residuals choose these columns, so each would gain by chance.
            self.penalty += float(np.log(X.shape[1] / _MOST_COLUMNS))
            sizes = np.log1p(errors.squares / np.median(errors.squares))
            variances = column_moments(X, np.bincount(rows, minlength=len(X)) * 1.0)[1]
            promise = np.abs(np.bincount(rows, sizes - sizes.mean(), len(X)) @ X)
            promise /= np.sqrt(np.where(variances > 0, variances, np.inf))
            self.sources = np.sort(np.argsort(-promise.astype(np.float32))[:_MOST_COLUMNS])
        values = X[np.ix_(rows, self.sources)].T
        if mean is not None:
            self.sources, values = np.append(-1, self.sources), np.vstack([mean, values])
        self.knots = np.sort(values, axis=1)[:, np.rint(_KNOTS * (len(rows) - 1)).astype(int)]
        widths = np.diff(self.knots, axis=1)
        self.is_real = widths > 1e-9 * np.ptp(self.knots, axis=1, keepdims=True)
        slopes = 1 / np.where(self.is_real, widths, np.inf)
        self.fine = np.clip((values[:, None] - self.knots[:, :-1, None]) * slopes[..., None], 0, 1)
        # Each candidate is the sum of a run of neighbouring ramps.
        places, is_few = np.arange(len(_KNOTS) - 1), len(values) <= _FEW_INPUTS
        self.runs = np.array(
            [
                (start <= places) & (places < start + length)
                for length in (places + 1 if is_few else (1, 2, 4, 8))
                for start in range(0, len(places) - length + 1, 1 if is_few else length)
            ],
            dtype=float,
        )

    def _promise(self, quadratic: Quadratic, weights: np.ndarray) -> float:
        """Return the most that one candidate would gain, by the score test."""
        centred = self.fine - (self.fine @ weights / weights.sum())[..., None]
        pulls = centred @ quadratic.gradient[0] @ self.runs.T
        grams = (centred * weights) @ centred.swapaxes(1, 2)
        sizes = (
            np.sum(self.runs @ grams * self.runs, axis=-1)
            * quadratic.curvature.sum()
            / weights.sum()
        )
        return float(np.max(pulls**2 / (2 * sizes + 1e-9), initial=0.0))

    def learn(self, errors: Errors, flat: Noise, is_forced: bool) -> Noise | None:
        """Return noise with these tails whose factor varies, if the residuals clearly prefer it."""
        weights, count = errors.weights, errors.weights.sum()
        likelihood = _LogFactor(
            replace(errors, scaled=errors.scaled * flat.level**2), flat.nu, weights
        )
        null = likelihood.expand(np.zeros((1, len(weights))))
        # Under tails that are heavier than assumed, chance gains that many times more.
        dispersion = max(np.sum(null.gradient**2 / weights) / (null.curvature.sum() or np.inf), 1.0)
        if not is_forced and self._promise(null, weights) < self.chance * dispersion:
            return None
        likelihood = replace(likelihood, weights=weights / dispersion)
        design = Design.of((self.runs @ self.fine).reshape(-1, len(weights)), center=True)
        fixed = Fixed(np.ones((1, len(weights))), np.zeros(1, int), np.full(1, 0.1))
        settings = Settings(penalty=self.penalty, add_blocks=False, tol=0.02)
        found, empty = (
            maximize(design, likelihood, settings, fixed),
            condition(design, likelihood, fixed, None),
        )
        gain = found.mode.log_evidence - empty.mode.log_evidence - self.penalty * len(found.bases)
        if not len(found.bases) or not (is_forced or gain > max(self.chance, _LEAST_GAIN * count)):
            return None
        rises = np.zeros((len(self.fine), len(self.runs)))
        rises.flat[found.bases] = found.mode.means[0, 1:] / found.scales
        rises = rises @ self.runs * self.is_real
        used = inputs, places = rises.nonzero()
        ends = self.knots[used], self.knots[inputs, places + 1]
        bounds = np.quantile(logs := rises[used] @ self.fine[used], _KNOTS[[0, -1]])
        shape = NoiseShape(self.sources[inputs], *ends, rises[used], bounds)
        optimism = dispersion * len(found.bases) * (1 + _RAMP_PENALTY)
        shaped = Noise(flat.nu, np.exp(np.clip(logs, *bounds)), 1.0, shape, optimism)
        return with_tails(errors, shaped, np.array([flat.nu]))


def learn_noise(
    errors: Errors, ramps: Ramps | None, may_be_heavy: bool, is_forced: bool = False
) -> Noise:
    """Return the simplest noise that the residuals do not clearly refuse."""
    errors = replace(errors, squares=errors.squares + _LEAST_SQUARE * np.median(errors.squares))
    flat = normal_noise(errors)
    heavy = _heavy(errors, flat)
    first = heavy or flat
    if heavy and not may_be_heavy:
        first = with_tails(errors, flat, np.array([max(heavy.nu, _LEAST_NU)]))
    shaped = ramps and ramps.learn(errors, first, is_forced)
    if not shaped:
        return first if may_be_heavy else flat
    # Noise that varies looks heavy-tailed until its shape is known.
    normal = normal_noise(errors, shaped)
    return (may_be_heavy and _heavy(errors, normal)) or normal
