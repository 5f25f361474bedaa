"""The one density of a process's parameters, with its gradient."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.model.groups import Membership
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.process.likelihood import ProcessLikelihood, SolvedProcess
from bayeskern.solvers.factor import LEAST_PRECISION


@dataclass(frozen=True)
class Batch:
    """Some rows, and the likelihood of the process's covariance among them."""

    X: np.ndarray
    likelihood: ProcessLikelihood
    groups: Membership | None = None
    share: float = 1.0  # of the functions, where it solves only some

    def solve(self, K: np.ndarray) -> list[SolvedProcess | None]:
        """Return the process of each function, or one that the functions share."""
        return [self.likelihood.solve(K)]


class Evaluation(NamedTuple):
    value: float
    gradient: np.ndarray
    solutions: list[SolvedProcess]


@dataclass(frozen=True)
class ProcessDensity:
    """log p(y | θ) p(τ). A point holds the logs of the kernel's variables θ, and then of each τ.

    Over the noise's variance, the covariance is τ₁² κ / size, plus a τ² for each kind of groups'
    effect. The size is the kernel's largest variance. Each τ is half-Cauchy. Callers add the prior
    of θ, in whichever coordinates suit them.
    """

    kernel: Kernel
    prior: KernelPrior
    signal_scale: float
    anchor: np.ndarray | None = None  # a row that joins each batch, to give them all one size

    def variances(self, point: np.ndarray, n_rows: float) -> np.ndarray:
        """Return each τ², under the solvers' bound on a variance."""
        return 1 / (np.exp(-2 * point[len(self.prior.means) :]) + LEAST_PRECISION * n_rows)

    def __call__(self, point: np.ndarray, batch: Batch, with_gradient: bool = False) -> Evaluation:
        with np.errstate(all="ignore"):  # a point that overflows has no density
            found = self._evaluate(point, batch, with_gradient)
        if found and np.isfinite(found.value + found.gradient.sum()):
            return found
        return Evaluation(-np.inf, np.zeros(len(point)), [])

    def _evaluate(self, point: np.ndarray, batch: Batch, with_gradient: bool) -> Evaluation | None:
        logs, log_taus = np.split(point, [len(self.prior.means)])
        kernel, n_rows = self.prior.kernel_at(self.kernel, logs), len(batch.X)
        X = batch.X if self.anchor is None else np.vstack([batch.X, self.anchor])
        K, kernel_gradient = kernel.differentiated(X) if self.prior else (kernel.matrix(X, X), None)
        peak = np.argmax(K.diagonal()) if self.anchor is None else n_rows
        variances = self.variances(point, batch.likelihood.count)
        signal = variances[0] / K[peak, peak]
        terms = [signal * K[:n_rows, :n_rows]]
        if batch.groups is not None:
            terms += map(np.multiply, variances[1:], batch.groups.covariances())
        found = batch.solve(sum(terms[1:], terms[0]))
        solutions = [solution for solution in found if solution is not None]
        if len(solutions) < len(found):
            return None
        value = sum(solution.value for solution in solutions)
        value += np.sum(HalfCauchy(self.signal_scale).log_density(np.exp(log_taus)) + log_taus)
        gradient = np.zeros(len(point))
        if with_gradient:
            by_K = sum((other.gradient() for other in solutions[1:]), solutions[0].gradient())
            by_term = np.array([np.vdot(by_K, term) for term in terms])
            gradient[len(logs) :] = 2 * by_term * variances * np.exp(-2 * log_taus)
            gradient[len(logs) :] -= np.tanh(log_taus - np.log(self.signal_scale))
            if kernel_gradient is not None:
                weights = np.zeros(K.shape)
                weights[:n_rows, :n_rows] = by_K
                weights[peak, peak] -= by_term[0] / variances[0]
                gradient[: len(logs)] = signal * self.prior.gradient(
                    kernel, kernel_gradient(weights)
                )
        return Evaluation(float(value), gradient, solutions)
