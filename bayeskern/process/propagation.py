"""Labels, counts and limits, whose sites depend so much on the process that they are found with it.

Held still while the kernel moved, a limit that the process is far beyond would say nothing, and a
rare event would be a vast target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.process.density import Batch, ProcessLikelihood, SolvedProcess
from bayeskern.process.inducing import ScaledProcess
from bayeskern.process.observations import Observations, Process

_DAMPING = 0.5  # of a sweep, which moves all the sites at once
_SETTLED, _MOST_SWEEPS = 0.15, 12  # a sweep's root mean square move of the cavities, in their sds
_FUNCTIONS_PER_STEP = 3
_LEVEL_SD = 2.0  # times f's scale. A flat prior would reward a large amplitude for its own sake

type LeftOut = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""`SolvedProcess.left_out`, for one function."""


@dataclass(frozen=True, kw_only=True)
class Propagated(Observations):
    """Each sweep of expectation propagation changes the sites and the cavities in place."""

    is_propagated = True

    likelihood: Likelihood  # given the rows' conditions
    cavities: Latent

    @cached_property
    def unit(self) -> float:
        """A logit or a log rate varies by about 1, however little each row says of it."""
        if self.likelihood.has_noise:
            return float(np.median(self.likelihood.sd**2))  # type: ignore[attr-defined]
        return min(super().unit, 1.0)

    @cached_property
    def _level(self) -> tuple[np.ndarray, float]:
        """The prior's mean at each function and row, and its variance."""
        data, likelihood = self.data, self.likelihood
        mean, scale = likelihood.locate(data.y, data.weights, self.has_level)
        if likelihood.is_softmax:
            mean = data.base_logits * self.has_level
        variance = self.has_level * (_LEVEL_SD * scale[0] ** likelihood.has_noise) ** 2
        return mean[:, None] + data.conditions.offset + np.zeros(len(data.X)), variance

    def guides(self) -> np.ndarray:
        return self.likelihood.link(self.data.y).T

    def batch(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        functions, n_sweeps = np.arange(self.likelihood.n_functions), _MOST_SWEEPS
        if rng is not None:
            functions = rng.permutation(functions)[:_FUNCTIONS_PER_STEP]
            n_sweeps = 1 if len(rows) == len(self.data.X) else 2  # a fresh batch's sites are stale
        share = len(functions) / self.likelihood.n_functions
        parts = self.data.X[rows], self._likelihood(0, rows), self.groups(rows), share
        return _SweptBatch(*parts, solver=partial(self._solve, rows, functions, n_sweeps))

    def _likelihood(self, function: int, rows: np.ndarray) -> ProcessLikelihood:
        targets, precisions = (values[function, rows] for values in self.sites)
        residuals = (targets - self._level[0][function, rows])[:, None]
        weights, sd = self.unit * precisions * self.data.weights[rows], np.sqrt([self.unit])
        return ProcessLikelihood(residuals, np.ones(1), weights, False, sd)

    def _solve(
        self, rows: np.ndarray, functions: np.ndarray, n_sweeps: int, K: np.ndarray
    ) -> list[SolvedProcess | None]:
        K = K + self._level[1] / self.unit
        for _ in range(n_sweeps):
            found = [self._likelihood(function, rows).solve(K) for function in functions]
            solvers: list[LeftOut] = [partial(self._left_out, each) for each in found if each]
            if len(solvers) < len(found) or self._sweep(solvers, rows, functions) < _SETTLED:
                break
        return found

    def _left_out(
        self, solution: SolvedProcess, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return solution.left_out(noise / self.unit)

    def _sweep(self, solvers: list[LeftOut], rows: np.ndarray, functions: np.ndarray) -> float:
        """Move some functions' sites as their cavities ask, and say how far those moved."""
        data, cavities, chosen = self.data, self.cavities, np.ix_(functions, rows)
        sites = Sites(self.sites.targets[chosen], self.sites.precisions[chosen])
        noises = 1 / (sites.precisions * data.weights[rows])
        parts = [left_out(noise) for left_out, noise in zip(solvers, noises, strict=True)]
        residuals, variances = np.concatenate(parts, axis=1)
        found = sites.observed_by(Latent(sites.targets - residuals, variances), data.others[rows])
        moves = (found.mean - cavities.mean[chosen]) ** 2 / (self.unit + found.variance)
        cavities.mean[chosen], cavities.variance[chosen] = found.mean, found.variance
        likelihood = self.likelihood.given(data.conditions.take(rows))
        asked = Sites.of(likelihood, data.y[:, rows], cavities.take(rows))
        moved = sites.towards(Sites(*(values[functions] for values in asked)), _DAMPING)
        self.sites.targets[chosen], self.sites.precisions[chosen] = moved
        return float(np.sqrt(moves.mean()))

    def summary(
        self, solutions: list[SolvedProcess], rows: np.ndarray
    ) -> tuple[Latent, np.ndarray, np.ndarray]:
        return self.cavities.take(rows), np.full(1, self.unit), np.full(1, np.inf)

    def cavities_through(self, process: Process, sizes: tuple[int, int]) -> Latent:
        inducing = ScaledProcess(self.data, sizes, *process[:3], self._level[1])
        rows = np.arange(len(self.data.X))
        for _ in range(_MOST_SWEEPS):
            residuals = self.sites.targets - self._level[0]
            solvers: list[LeftOut] = [partial(inducing.left_out, each[None]) for each in residuals]
            if self._sweep(solvers, rows, np.arange(len(solvers))) < _SETTLED:
                break
        return self.cavities


@dataclass(frozen=True, kw_only=True)
class _SweptBatch(Batch):
    solver: Callable[[np.ndarray], list[SolvedProcess | None]]

    def solve(self, K: np.ndarray) -> list[SolvedProcess | None]:
        return self.solver(K)
