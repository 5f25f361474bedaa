"""Carrying a draw of the weights from one Gaussian posterior to another.

A posterior draw is the posterior mean after the data and the prior's mean have been perturbed by
standard normal variables. Holding those while the scales or the bases change moves the function
little where the data bind it, and makes the change a Metropolis proposal with Jacobian 1.
"""

from typing import NamedTuple

import numpy as np

from bayeskern.mcmc.sweeps.collapsed import Collapsed, System, collapse, draw_weights
from bayeskern.mcmc.sweeps.spaces import Columns, GaussianRows, Space, combination, primal_system
from bayeskern.runtime import compiled
from bayeskern.solvers.factor import solve_lower


@compiled
def residuals(dual: System, weights: np.ndarray) -> np.ndarray:
    return dual.targets[0] - weights @ dual.matrix


@compiled
def carried_weights(
    dual: System, cheapest: System, at: Collapsed, normals: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the posterior mean after these perturbations of the prior's mean and of the data."""
    size = len(at.variances)
    shift = np.sqrt(at.variances) * normals[:size]
    target = residuals(dual, shift) + normals[size:]
    targets = (target if cheapest.is_dual else dual.matrix @ target).reshape(1, -1)
    system = System(cheapest.is_dual, cheapest.matrix, targets, cheapest.totals, 1.0)
    moved = Collapsed(at.variances, at.cholesky, solve_lower(at.cholesky, targets), 0.0, at.misfit)
    return shift + draw_weights(system, moved, np.zeros(1), rng)[0]


class Conditional(NamedTuple):
    """The weights' Gaussian posterior given rows. An excluded basis has variance 0."""

    columns: Columns
    rows: GaussianRows
    variances: np.ndarray
    noise: np.ndarray  # K
    space: Space | None = None  # of the same columns, where it is at hand

    def function(self, weights: np.ndarray) -> np.ndarray:
        return combination(weights, self.columns)

    def log_likelihood(self, function: np.ndarray) -> float:
        """Return that of the rows, without their constant."""
        weights, pull, totals, _ = self.rows
        misfit = totals + np.sum(function * (weights * function - 2 * pull), axis=1)
        return -0.5 * float(np.sum(misfit / self.noise))

    def factorize(self) -> tuple[System, Collapsed]:
        used, rows = np.flatnonzero(self.variances), self.rows
        if self.space is None:
            system = primal_system(self.columns[used], rows)
        else:
            system = self.space.system(used, rows)
        return system, collapse(system, self.variances[used])

    def draw(
        self, factors: tuple[System, Collapsed], noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a draw for each target; its mean where the noise is 0."""
        weights = np.zeros((len(noise), len(self.variances)))
        weights[:, self.variances > 0] = draw_weights(*factors, noise, rng)
        return weights


class Coupling:
    """Perturbations drawn given one function's weights. ``log_z`` is the present log evidence."""

    def __init__(self, present: Conditional, weights: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        self.on_rows = rng.standard_normal(len(present.rows.weights))
        self.on_prior = rng.standard_normal(len(present.variances))
        drawn, self.log_z = self.carry(present)
        # Project them onto the values that give the present weights.
        gap, used = weights - drawn, present.variances > 0
        self.on_rows += np.sqrt(present.rows.weights) * present.function(gap)[0]
        self.on_prior[used] += gap[0, used] / np.sqrt(present.variances[used])

    def carry(self, to: Conditional) -> tuple[np.ndarray, float]:
        """Return the weights under another posterior, and its log evidence."""
        (system, at), used, root = to.factorize(), to.variances > 0, np.sqrt(to.rows.weights)
        if system.is_dual:
            axes = to.space.whitened_axes(to.rows)  # type: ignore[union-attr]
            dual, on_rows = system, axes @ (root * self.on_rows)
        else:
            targets, on_rows = to.rows.pull / (root + 1e-150), self.on_rows
            dual = System(True, to.columns[used] * root, targets, system.totals, system.n_rows)
        weights, normals = np.zeros((1, len(used))), np.append(self.on_prior[used], on_rows)
        weights[0, used] = carried_weights(dual, system, at, normals, self.rng)
        return weights, -0.5 * (at.log_det + at.misfit[0])
