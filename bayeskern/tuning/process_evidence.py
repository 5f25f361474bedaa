"""A Gaussian process's marginal likelihood under Gaussian noise, with every parameter integrated.

The weights and the level integrate out exactly, and the noise by quadrature. That leaves the
kernel's parameters and τ, for Laplace's method and then importance sampling.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import minimize

from bayeskern.inference.importance import BATCH, Laplace, WeightedDraws, importance_sample
from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.likelihoods.predictive import normal_log_density
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.latent import unflattened
from bayeskern.model.sparse import SparseModel
from bayeskern.solvers.factor import LEAST_PRECISION
from bayeskern.tuning.process_likelihood import ProcessLikelihood

MOST_ROWS = 2_000
"""Each of some thousand evaluations costs the cube of the distinct rows."""

_DIFFERENCE = 1e-5
_LEAST_BATCH = 32  # a loose tolerance in few dimensions needs no more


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
        medians = {name: own.median for name, own in self.kernel_prior.hyperpriors.items()}
        values = unflattened(np.exp(point[:-1]), medians)
        return self.kernel_prior.applied(self.kernel, {name: v[()] for name, v in values.items()})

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
        value += normal_log_density(point[:-1], means, sds).sum()
        value += HalfCauchy(self.signal_scale).log_density(tau) + point[-1]
        if with_gradient:
            by_K = signal * solution.gradient()
            by_size = np.vdot(by_K, K)
            by_K[peak, peak] -= by_size / K[peak, peak]
            by_path = kernel.gradient(self.X, by_K) if self.kernel_prior else {}
            parts = self.kernel_prior.gradient(self.kernel, by_path)
            gradient[:-1] = np.hstack([np.zeros(0), *parts]) - (point[:-1] - means) / sds**2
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

    def mode(self, start: np.ndarray) -> Laplace:
        """Climb from a start, and return Laplace's approximation there."""
        # A period is known far more sharply than a width, so each entry goes by its own curvature.
        units = 1 / np.sqrt(np.maximum(self._hessian(start).diagonal(), 1.0))

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.with_gradient(start + units * steps)
            return min(-value, 1e12), -units * gradient

        found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options={"gtol": 0.01})
        point, sds = start + units * found.x, np.append(self._prior_moments[2], 2.0)
        return Laplace.within_prior(point, -found.fun, self._hessian(point), sds)


def log_marginal_likelihood(
    model: SparseModel, rng: np.random.Generator, tolerance: float = 0.1
) -> WeightedDraws:
    """Return that of a model under the prior "gp" and Gaussian noise, with its kernel's prior.

    It climbs from the kernel prior's start and from its medians, and weighs both modes.
    """
    density = ProcessDensity.of(model)
    starts = density.start(), np.append(density._prior_moments[1], 0.0)
    first, second = sorted(map(density.mode, starts), key=lambda mode: -mode.log_z)
    offset = second.point - first.point
    is_apart = offset @ np.linalg.solve(first.covariance, offset) > 1
    is_needed = is_apart and second.log_z > first.log_z + np.log(tolerance / 100)
    batch = int(np.clip(len(first.point) / tolerance**2, _LEAST_BATCH, BATCH))
    modes = [second, first] if is_needed else [first]
    return importance_sample(density, modes, rng, tolerance, batch)
