"""A Gaussian process's marginal likelihood under Gaussian noise, with every parameter integrated.

The weights and the level integrate out exactly, and the noise by quadrature. That leaves the
kernel's parameters and τ, for Laplace's method and then importance sampling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp, softmax

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.progress import counted
from bayeskern.solvers.factor import LEAST_PRECISION
from bayeskern.tuning.process_likelihood import ProcessLikelihood

MOST_ROWS = 2_000
"""Each of some thousand evaluations costs the cube of the distinct rows."""

_DIFFERENCE = 1e-5
_BATCH, _MOST_BATCHES, _FEWEST_EFFECTIVE = 250, 40, 50
_LEAST_BATCH = 32  # a loose tolerance in few dimensions needs no more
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
    likelihood: ProcessLikelihood
    signal_scale: float  # of τ's half-Cauchy prior

    @classmethod
    def of(cls, model: SparseModel) -> Self:
        kernel, data, scale = model.basis.kernel, model.data, model.scale
        assert kernel is not None
        residuals = (data.y.T - model.location) / scale
        noise = None if model.parameter_priors else np.ravel(model.likelihood.unit(1.0)) / scale
        likelihood = ProcessLikelihood(residuals, scale, data.weights, model.fit_intercept, noise)
        return cls(kernel, model.kernel_prior, data.X, likelihood, model.prior.constants(1).scale)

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

    def _evaluate(self, point: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        kernel, gradient = self.kernel_at(point), np.zeros(len(point))
        K, tau = kernel.matrix(self.X, self.X), np.exp(point[-1])
        peak = int(np.argmax(K.diagonal()))
        # The samplers' bound on a variance.
        damping = 1 / (1 + LEAST_PRECISION * self.likelihood.count * tau**2)
        signal = damping * tau**2 / K[peak, peak]
        if (solution := self.likelihood.solve(signal * K)) is None:
            return -np.inf, gradient
        value = solution.value
        _, means, sds = self._prior_moments
        scores = (point[:-1] - means) / sds
        value -= np.sum(scores**2 / 2 + np.log(np.sqrt(2 * np.pi) * sds))
        value += HalfCauchy(self.signal_scale).log_density(tau) + point[-1]
        if with_gradient:
            by_K = signal * solution.gradient()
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
    density: Callable[[np.ndarray], Any],
    modes: list[Mode],
    rng: np.random.Generator,
    tolerance: float = 0.1,
    batch: int = _BATCH,
    most_batches: int = _MOST_BATCHES,
    is_vectorized: bool = False,
) -> Estimate:
    """Draw from Student-t proposals until the standard error is within a tolerance.

    The first lie at the modes, and each later one follows the weighted draws so far. A draw is
    weighed against their mixture (Cornuet and others, 2012), so that no one proposal's tail rules.
    A density that ``is_vectorized`` takes a whole batch of points.
    """
    size, proposals = len(modes[0].point), []
    points, values, by_proposal = np.zeros((0, size)), np.zeros(0), np.zeros((0, 0))
    coming = [(mode.point, mode.covariance) for mode in modes]
    for _ in counted(range(most_batches), "Importance sampling"):
        centre, covariance = coming.pop(0)
        proposals.append((centre, root := np.linalg.cholesky(covariance)))
        radii = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (batch, 1)))
        new = centre + radii * rng.standard_normal((batch, size)) @ root.T
        by_proposal = np.hstack(
            [
                np.vstack([by_proposal, _student_log_density(points, centre, root)]),
                [_student_log_density(new, *own) for own in proposals],
            ]
        )
        found = density(new) if is_vectorized else list(map(density, new))
        points, values = np.vstack([points, new]), np.append(values, found)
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
    batch = int(np.clip(len(first.point) / tolerance**2, _LEAST_BATCH, _BATCH))
    modes = [second, first] if is_needed else [first]
    return importance_sample(density, modes, rng, tolerance, batch)
