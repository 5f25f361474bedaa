"""Labels as the process sees them. Their sites depend so much on it that they are found with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.latent import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.process.density import Batch
from bayeskern.process.inducing import Inducing
from bayeskern.process.likelihood import ProcessLikelihood, Solution
from bayeskern.process.observations import Observations, Process

_DAMPING = 0.7  # of a sweep, which moves all the sites at once
_SETTLED, _MOST_SWEEPS = 0.15, 12  # a sweep's root mean square move of the cavities, in their sds
_FUNCTIONS_PER_STEP = 3
# About the base rates' logits. A flat prior would reward a large amplitude for its own sake.
_LEVEL_VARIANCE = 4.0

type LeftOut = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""`Solution.left_out`, for one function."""


@dataclass(frozen=True, kw_only=True)
class Labels(Observations):
    """Each sweep of expectation propagation changes the sites and the cavities in place."""

    are_labels = True
    unit = 1.0

    likelihood: Likelihood
    cavities: Latent

    @cached_property
    def _levels(self) -> np.ndarray:
        rates = self.data.base_rates[-self.likelihood.n_functions :]
        return np.log(rates / (1 - rates)) * (self.has_level and self.likelihood.is_softmax)

    def guides(self) -> np.ndarray:
        return self.likelihood.link(self.data.y).T

    def batch(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        functions, n_sweeps = np.arange(self.likelihood.n_functions), _MOST_SWEEPS
        if rng is not None:
            functions = rng.permutation(functions)[:_FUNCTIONS_PER_STEP]
            n_sweeps = 1 if len(rows) == len(self.data.X) else 2  # a fresh batch's sites are stale
        share = len(functions) / self.likelihood.n_functions
        parts = self.data.X[rows], self._likelihood(0, rows), self.groups(rows), share
        return _LabelBatch(*parts, solver=partial(self._solve, rows, functions, n_sweeps))

    def _likelihood(self, function: int, rows: np.ndarray) -> ProcessLikelihood:
        targets, precisions = (values[function, rows] for values in self.sites)
        residuals, one = targets[:, None] - self._levels[function], np.ones(1)
        return ProcessLikelihood(residuals, one, precisions * self.data.weights[rows], False, one)

    def _solve(
        self, rows: np.ndarray, functions: np.ndarray, n_sweeps: int, K: np.ndarray
    ) -> list[Solution | None]:
        K = K + _LEVEL_VARIANCE * self.has_level
        for _ in range(n_sweeps):
            found = [self._likelihood(function, rows).solve(K) for function in functions]
            solvers: list[LeftOut] = [solution.left_out for solution in found if solution]
            if len(solvers) < len(found) or self._sweep(solvers, rows, functions) < _SETTLED:
                break
        return found

    def _sweep(self, solvers: list[LeftOut], rows: np.ndarray, functions: np.ndarray) -> float:
        """Move some functions' sites towards what their cavities ask, and say how far those moved."""
        data, cavities, chosen = self.data, self.cavities, np.ix_(functions, rows)
        sites = Sites(self.sites.targets[chosen], self.sites.precisions[chosen])
        noises = 1 / (sites.precisions * data.weights[rows])
        parts = [left_out(noise) for left_out, noise in zip(solvers, noises, strict=True)]
        residuals, variances = np.concatenate(parts, axis=1)
        found = sites.observed_by(Latent(sites.targets - residuals, variances), data.others[rows])
        moves = (found.mean - cavities.mean[chosen]) ** 2 / (1 + found.variance)
        cavities.mean[chosen], cavities.variance[chosen] = found.mean, found.variance
        asked = Sites.of(self.likelihood, data.y[:, rows], cavities.take(rows))
        moved = sites.towards(Sites(*(values[functions] for values in asked)), _DAMPING)
        self.sites.targets[chosen], self.sites.precisions[chosen] = moved
        return float(np.sqrt(moves.mean()))

    def summary(
        self, solutions: list[Solution], rows: np.ndarray
    ) -> tuple[Latent, np.ndarray, np.ndarray]:
        return self.cavities.take(rows), np.ones(1), np.ones(1)

    def cavities_through(self, process: Process, n_inducing: int) -> Latent:
        inducing = Inducing(self.data, n_inducing, *process[:3], _LEVEL_VARIANCE * self.has_level)
        for _ in range(_MOST_SWEEPS):
            residuals = self.sites.targets - self._levels[:, None]
            solvers: list[LeftOut] = [partial(inducing.left_out, each[None]) for each in residuals]
            if (
                self._sweep(solvers, np.arange(len(self.data.X)), np.arange(len(solvers)))
                < _SETTLED
            ):
                break
        return self.cavities


@dataclass(frozen=True, kw_only=True)
class _LabelBatch(Batch):
    solver: Callable[[np.ndarray], list[Solution | None]]

    def solve(self, K: np.ndarray) -> list[Solution | None]:
        return self.solver(K)
