"""Carrying a draw of the weights from one Gaussian posterior to another.

A posterior draw is the posterior mean after the data and the prior's mean have been perturbed by
standard normal variables. Holding those while the scales or the bases change moves the function
little where the data bind it, and makes the change a Metropolis proposal with Jacobian 1.
"""

from typing import NamedTuple

import numpy as np

from bayeskern.mcmc.sweeps.collapsed import Collapsed, System, collapse, draw_weights
from bayeskern.mcmc.sweeps.spaces import Columns, GaussianRows, Space, combination, primal_system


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

    def factorize(self, rows: GaussianRows | None = None) -> tuple[System, Collapsed]:
        used, rows = np.flatnonzero(self.variances), rows or self.rows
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
    """Perturbations drawn given the present weights. ``log_z`` is the present log evidence."""

    def __init__(self, present: Conditional, weights: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        self.on_rows = rng.standard_normal(present.rows.pull.shape)
        self.on_prior = rng.standard_normal(weights.shape)
        drawn, self.log_z = self.carry(present)
        # Project them onto the values that give the present weights.
        gap, used = (weights - drawn) / np.sqrt(present.noise)[:, None], present.variances > 0
        self.on_rows += np.sqrt(present.rows.weights) * present.function(gap)
        self.on_prior[:, used] += gap[:, used] / np.sqrt(present.variances[used])

    def carry(self, to: Conditional) -> tuple[np.ndarray, float]:
        """Return the weights under another posterior, and its log evidence."""
        (weights, pull, totals, n_rows), sd = to.rows, np.sqrt(to.noise)[:, None]
        shift = sd * np.sqrt(to.variances) * self.on_prior
        perturbed = pull + sd * np.sqrt(weights) * self.on_rows - weights * to.function(shift)
        pulls = np.concatenate([pull, perturbed])
        both = GaussianRows(weights, pulls, np.concatenate([totals, totals]), n_rows)
        factors, count = to.factorize(both), len(pull)
        means = to.draw(factors, np.zeros(2 * count), self.rng)
        log_z = -0.5 * (count * factors[1].log_det + np.sum(factors[1].misfit[:count] / to.noise))
        return shift + means[count:], log_z
