"""A Gaussian process's marginal likelihood under Gaussian noise, with every parameter integrated.

The weights and the level integrate out exactly, and the noise by quadrature. That leaves the
kernel's parameters and τ, for Laplace's method and then importance sampling.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp, softmax

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.progress import counted
from bayeskern.solvers.factor import LEAST_NOISE, LEAST_PRECISION
from bayeskern.solvers.gaussian_process import Cholesky

MOST_ROWS = 2_000
"""Each of some thousand evaluations costs the cube of the distinct rows."""

_NOISE_NODES = np.linspace(-8.0, 16.0, 49)  # in sds of log σ; few rows give a long upper tail
_DIFFERENCE = 1e-5
_BATCH, _MOST_BATCHES, _FEWEST_EFFECTIVE = 250, 40, 50
_DEGREES = 5.0  # of the proposals, so that their tails are heavier than the posterior's


class Mode(NamedTuple):
    """Laplace's approximation."""

    point: np.ndarray
    covariance: np.ndarray
    log_z: float


class Estimate(NamedTuple):
    """A log marginal likelihood, with the weighted draws that gave it."""

    log_z: float
    se: float
    points: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class ProcessDensity:
    """log p(y, θ), where θ holds the logarithms of the kernel's variables and then of τ.

    It is the density of `SparseModel` under the prior "gp", with every row an inducing row.
    """

    kernel: Kernel
    kernel_prior: KernelPrior
    X: np.ndarray
    residuals: np.ndarray  # rows × outputs: y less its location, over its scale
    scale: np.ndarray
    weights: np.ndarray
    signal_scale: float  # of τ's half-Cauchy prior
    has_level: bool = True
    noise_sd: np.ndarray | None = None  # if it is fixed, in the units of the residuals

    @classmethod
    def of(cls, model: SparseModel) -> Self:
        kernel, data, scale = model.basis.kernel, model.data, model.scale
        assert kernel is not None
        residuals = (data.y.T - model.location) / scale
        noise = None if model.parameter_priors else np.ravel(model.likelihood.unit(1.0)) / scale
        parts = scale, data.weights, model.prior.constants(1).scale, model.fit_intercept, noise
        return cls(kernel, model.kernel_prior, data.X, residuals, *parts)

    @cached_property
    def _prior_moments(self) -> np.ndarray:
        """The start, the prior mean and the prior sd of each of the kernel's entries in θ."""
        parts = [
            np.reshape(np.broadcast_arrays(np.log(own.start), np.log(own.median), own.sd), (3, -1))
            for own in self.kernel_prior.hyperpriors.values()
        ]
        return np.hstack([np.zeros((3, 0)), *parts])

    def start(self) -> np.ndarray:
        """Return the kernel prior's start, with the best of a few values of τ."""
        return max((np.append(self._prior_moments[0], t) for t in range(-2, 9, 2)), key=self)

    def kernel_at(self, point: np.ndarray) -> Kernel:
        values, first = {}, 0
        for name, prior in self.kernel_prior.hyperpriors.items():
            own = point[first : (first := first + np.size(prior.median))]
            values[name] = np.exp(own).reshape(np.shape(prior.median))[()]
        return self.kernel_prior.applied(self.kernel, values)

    def _centred(self, matrix: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Return HMHᵀ, or HᵀMH, where H takes the weighted mean from each value."""
        if not self.has_level:
            return matrix
        left, right = np.ones(len(matrix)), self.weights / self.weights.sum()
        left, right = (right, left) if transposed else (left, right)
        means = matrix @ right
        half = np.outer(left, means - left * (means @ right) / 2)
        return matrix - half - half.T

    def _over_noise(self, misfit: np.ndarray) -> tuple[float, np.ndarray]:
        """Integrate σ^−N exp(−misfit/2σ²) under σ's prior. Return that, and 1/E[σ⁻²]."""
        count = self.weights.sum()
        misfit = np.maximum(misfit, LEAST_NOISE * count)
        if self.noise_sd is not None:
            logs = -count * np.log(self.noise_sd) - misfit / self.noise_sd**2 / 2
            return float(logs.sum()), self.noise_sd**2 + 0 * misfit
        nodes = _NOISE_NODES[:, None] / np.sqrt(2 * count)
        log_sd = np.log(misfit / count) / 2 + nodes
        logs = HalfCauchy(1.0).log_density(np.exp(log_sd)) + (1 - count) * log_sd
        logs += np.log(nodes[1] - nodes[0]) - misfit * np.exp(-2 * log_sd) / 2
        shares = np.exp(logs - (top := logs.max(axis=0)))
        totals = shares.sum(axis=0)
        return float(np.sum(top + np.log(totals))), totals / np.sum(shares * np.exp(-2 * log_sd), 0)

    def _evaluate(self, point: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        kernel, gradient, count = self.kernel_at(point), np.zeros(len(point)), self.weights.sum()
        K, tau = kernel.matrix(self.X, self.X), np.exp(point[-1])
        peak = int(np.argmax(K.diagonal()))
        damping = 1 / (1 + LEAST_PRECISION * count * tau**2)  # the samplers' bound on a variance
        signal = damping * tau**2 / K[peak, peak]
        process = Cholesky(
            self._centred(signal * K), self.residuals, 1 / self.weights, float(self.has_level)
        )
        if not np.isfinite(process.loss):
            return -np.inf, gradient
        value, process.amplitudes = self._over_noise(process.amplitudes * len(K))
        log_det = np.sum(np.log(process.factor.diagonal() ** 2 * self.weights))
        value -= np.sum(log_det / 2 + count * np.log(np.sqrt(2 * np.pi) * self.scale))
        _, means, sds = self._prior_moments
        scores = (point[:-1] - means) / sds
        value -= np.sum(scores**2 / 2 + np.log(np.sqrt(2 * np.pi) * sds))
        value += HalfCauchy(self.signal_scale).log_density(tau) + point[-1]
        if with_gradient:
            by_K = -signal * self._centred(process.gradient(), transposed=True)
            by_size = np.vdot(by_K, K)
            by_K[peak, peak] -= by_size / K[peak, peak]
            by_path = kernel.gradient(self.X, by_K) if self.kernel_prior else {}
            parts = self.kernel_prior.gradient(self.kernel, by_path)
            gradient[:-1] = np.hstack([np.zeros(0), *parts]) - scores / sds
            gradient[-1] = 2 * damping * by_size - np.tanh(point[-1] - np.log(self.signal_scale))
        return float(value), gradient

    def __call__(self, point: np.ndarray) -> float:
        with np.errstate(all="ignore"):  # a point that overflows has no density
            return float(
                np.nan_to_num(self._evaluate(point, False)[0], nan=-np.inf, neginf=-np.inf)
            )

    def with_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            value, gradient = self._evaluate(point, True)
        is_sound = np.isfinite(value + gradient.sum())
        return (value, gradient) if is_sound else (-np.inf, np.zeros(len(point)))

    def _hessian(self, point: np.ndarray) -> np.ndarray:
        at = self.with_gradient(point)[1]
        steps = _DIFFERENCE * np.eye(len(point))
        rows = np.array([at - self.with_gradient(point + step)[1] for step in steps]) / _DIFFERENCE
        return (rows + rows.T) / 2

    def mode(self, start: np.ndarray) -> Mode:
        """Climb from a start, and return Laplace's approximation there."""
        # A period is known far more sharply than a width, so each entry goes by its own curvature.
        units = 1 / np.sqrt(np.maximum(self._hessian(start).diagonal(), 1.0))

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.with_gradient(start + units * steps)
            return min(-value, 1e12), -units * gradient

        found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options={"gtol": 0.01})
        point, sds = start + units * found.x, np.append(self._prior_moments[2], 2.0)
        # No direction is wider than the prior.
        values, axes = np.linalg.eigh(self._hessian(point) * np.outer(sds, sds))
        values, axes = np.maximum(values, 1.0), axes * sds[:, None]
        log_volume = np.sum(np.log(2 * np.pi / values) / 2 + np.log(sds))
        return Mode(point, axes / values @ axes.T, float(log_volume - found.fun))


def _student_log_density(points: np.ndarray, centre: np.ndarray, root: np.ndarray) -> np.ndarray:
    size, squares = len(centre), np.sum(np.linalg.solve(root, (points - centre).T) ** 2, axis=0)
    constant = gammaln((_DEGREES + size) / 2) - gammaln(_DEGREES / 2)
    constant -= size * np.log(_DEGREES * np.pi) / 2 + np.log(root.diagonal()).sum()
    return constant - (_DEGREES + size) / 2 * np.log1p(squares / _DEGREES)


def importance_sample(
    density: ProcessDensity, modes: list[Mode], rng: np.random.Generator, tolerance: float = 0.1
) -> Estimate:
    """Draw from Student-t proposals until the standard error is within a tolerance.

    The first lie at the modes, and each later one follows the weighted draws so far. A draw is
    weighed against their mixture (Cornuet and others, 2012), so that no one proposal's tail rules.
    """
    size, proposals = len(modes[0].point), []
    points, values, by_proposal = np.zeros((0, size)), np.zeros(0), np.zeros((0, 0))
    coming = [(mode.point, mode.covariance) for mode in modes]
    for _ in counted(range(_MOST_BATCHES), "Importance sampling"):
        centre, covariance = coming.pop(0)
        proposals.append((centre, root := np.linalg.cholesky(covariance)))
        radii = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (_BATCH, 1)))
        new = centre + radii * rng.standard_normal((_BATCH, size)) @ root.T
        by_proposal = np.hstack(
            [
                np.vstack([by_proposal, _student_log_density(points, centre, root)]),
                [_student_log_density(new, *own) for own in proposals],
            ]
        )
        points, values = np.vstack([points, new]), np.append(values, list(map(density, new)))
        logs = values - logsumexp(by_proposal, axis=0) + np.log(len(proposals))
        shares = softmax(logs)
        se = float(np.sqrt(max(np.sum(shares**2) - 1 / len(shares), 0.0)))
        if coming:
            continue
        if len(proposals) > len(modes) and se <= min(tolerance, _FEWEST_EFFECTIVE**-0.5):
            break
        # With few effective draws, their moments are blended with the last proposal's.
        trust = 1 / (1 + size * np.sum(shares**2))
        mean = centre + trust * (shares @ points - centre)
        spread = (points - mean).T * shares @ (points - mean)
        coming.append((mean, trust * spread + (1 - trust) * covariance))
    return Estimate(float(logsumexp(logs) - np.log(len(logs))), se, points, shares)


def log_marginal_likelihood(
    model: SparseModel, rng: np.random.Generator, tolerance: float = 0.1
) -> Estimate:
    """Return that of a model under the prior "gp" and Gaussian noise, with its kernel's prior.

    It climbs from the kernel prior's start and from its medians, and weighs both modes.
    """
    density = ProcessDensity.of(model)
    starts = density.start(), np.append(density._prior_moments[1], 0.0)
    first, second = sorted(map(density.mode, starts), key=lambda mode: -mode.log_z)
    offset = second.point - first.point
    is_apart = offset @ np.linalg.solve(first.covariance, offset) > 1
    is_needed = is_apart and second.log_z > first.log_z + np.log(tolerance / 100)
    return importance_sample(density, [second, first] if is_needed else [first], rng, tolerance)
