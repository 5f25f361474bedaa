"""A Gaussian process's marginal likelihood under Gaussian noise, with every parameter integrated.

The weights and the level integrate out exactly, and the noise by quadrature. That leaves the
kernel's parameters and τ, for Laplace's method and then importance sampling.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayeskern.inference.importance import BATCH, Laplace, WeightedDraws, importance_sample
from bayeskern.model.sparse import SparseModel
from bayeskern.process.density import Batch, ProcessDensity, ProcessLikelihood
from bayeskern.process.optimizers import climb

MOST_ROWS = 2_000
"""Each of some thousand evaluations costs the cube of the distinct rows."""

_DIFFERENCE = 1e-5
_LEAST_BATCH = 32  # a loose tolerance in few dimensions needs no more


@dataclass(frozen=True)
class JointDensity:
    """log p(y, θ), where θ holds the logarithms of the kernel's variables and then of τ.

    It is that of the estimator's graph, with the weights, the level and σ integrated out.
    """

    density: ProcessDensity
    batch: Batch

    @classmethod
    def of(cls, model: SparseModel) -> Self:
        kernel, data, scale = model.basis.kernel, model.data, model.scale
        assert kernel is not None
        residuals = (data.y.T - model.location) / scale
        noise = None if model.parameter_priors else np.ravel(model.likelihood.unit(1.0)) / scale
        likelihood = ProcessLikelihood(residuals, scale, data.weights, model.fit_intercept, noise)
        density = ProcessDensity(kernel, model.kernel_prior, model.prior.constants(1).scale)
        return cls(density, Batch(data.X, likelihood))

    def start(self) -> np.ndarray:
        """Return the kernel prior's start, with the best of a few values of τ."""
        return max((np.append(self.density.prior.start, t) for t in range(-2, 9, 2)), key=self)

    def __call__(self, point: np.ndarray) -> float:
        return self.density(point, self.batch).value + self.density.prior.log_density(point[:-1])

    def with_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        prior, found = self.density.prior, self.density(point, self.batch, with_gradient=True)
        pull = np.append(prior.log_density_gradient(point[:-1]), 0.0)
        return found.value + prior.log_density(point[:-1]), found.gradient + pull

    def _hessian(self, point: np.ndarray) -> np.ndarray:
        at = self.with_gradient(point)[1]
        steps = _DIFFERENCE * np.eye(len(point))
        rows = np.array([at - self.with_gradient(point + step)[1] for step in steps]) / _DIFFERENCE
        return (rows + rows.T) / 2

    def mode(self, start: np.ndarray) -> Laplace:
        """Climb from a start, and return Laplace's approximation there."""
        # A period is known far more sharply than a width, so each entry goes by its own curvature.
        units = 1 / np.sqrt(np.maximum(self._hessian(start).diagonal(), 1.0))
        point, value = climb(self.with_gradient, start, units, tolerance=1e-4)
        sds = np.append(self.density.prior.sds, 2.0)
        return Laplace.within_prior(point, value, self._hessian(point), sds)


def log_marginal_likelihood(
    model: SparseModel, rng: np.random.Generator, tolerance: float = 0.1
) -> WeightedDraws:
    """Return that of a model under the prior "gp" and Gaussian noise, with its kernel's prior.

    It climbs from the kernel prior's start and from its medians, and weighs both modes.
    """
    density = JointDensity.of(model)
    starts = density.start(), np.append(model.kernel_prior.means, 0.0)
    first, second = sorted(map(density.mode, starts), key=lambda mode: -mode.log_z)
    offset = second.point - first.point
    is_apart = offset @ np.linalg.solve(first.covariance, offset) > 1
    is_needed = is_apart and second.log_z > first.log_z + np.log(tolerance / 100)
    batch = int(np.clip(len(first.point) / tolerance**2, _LEAST_BATCH, BATCH))
    modes = [second, first] if is_needed else [first]
    return importance_sample(density, modes, rng, tolerance, batch)
