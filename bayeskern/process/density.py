"""The one density of a process's parameters, with its values, level and noise integrated out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.model.groups import Membership
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.solvers.factor import LEAST_NOISE, LEAST_PRECISION

_NOISE_NODES = np.linspace(-8.0, 16.0, 49)  # in sds of log σ; few rows give a long upper tail
_ROUNDING = 1e-12


@dataclass(frozen=True)
class SolvedProcess:
    """The process at one K. P is the inverse of K + diag(1/weights), once the level is free."""

    value: float  # log p(y | K)
    factor: np.ndarray
    coefficients: np.ndarray  # Pr, as rows × outputs
    level: np.ndarray  # b, such that P is the plain inverse less bbᵀ
    variances: np.ndarray  # of each output's noise

    @cached_property
    def precision(self) -> np.ndarray:
        """P."""
        lower = lapack.dpotri(self.factor, lower=1)[0]
        lower = blas.dsyr(-1.0, self.level, lower=1, a=lower, overwrite_a=1)
        matrix = lower + lower.T
        matrix.flat[:: len(matrix) + 1] /= 2
        return matrix

    @property
    def scores(self) -> np.ndarray:
        """The coefficients, in units of the noise."""
        return self.coefficients / np.sqrt(self.variances)

    def left_out(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residual and its function's variance, given the other rows.

        Both are outputs × rows. ``noise`` is 1/weights.
        """
        total = 1 / self.precision.diagonal()
        variance = np.maximum(total - noise, _ROUNDING * total)
        return self.coefficients.T * total, np.outer(self.variances, variance)

    def gradient(self) -> np.ndarray:
        """Return the value's gradient by K."""
        scores = self.scores
        matrix = (-scores.shape[1] / 2) * self.precision
        return blas.dgemm(0.5, scores, scores, 1.0, matrix.T, trans_b=1, overwrite_c=1).T


@dataclass(frozen=True)
class ProcessLikelihood:
    """residuals ~ N(level, σ²(K + diag(1/weights))), with σ half-Cauchy unless it is fixed.

    As in `SparseModel`, the process is centred over the rows, and the level is N(0, σ²).
    """

    residuals: np.ndarray  # rows × outputs: y less its location, over its scale
    scale: np.ndarray
    weights: np.ndarray
    has_level: bool = True
    noise_sd: np.ndarray | None = None  # if it is fixed, in the units of the residuals
    hidden_noise: float = 0.0  # a variance that the rows count as having, beyond what they show
    n_observations: float | None = None  # that inform σ, if the weights do not count them

    @cached_property
    def count(self) -> float:
        return float(self.weights.sum() if self.n_observations is None else self.n_observations)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.column_stack([self.residuals, np.ones(len(self.weights))])

    @cached_property
    def _constants(self) -> tuple[float, np.ndarray]:
        """The parts of the log density, and of the misfit, that do not depend on K."""
        log_det, misfit = np.log(self.weights).sum(), np.asarray(self.hidden_noise * self.count)
        if self.has_level:
            total = self.weights.sum()
            log_det += np.log1p(1 / total)
            misfit = misfit + (self.weights @ self.residuals) ** 2 / total / (1 + total)
        sizes = np.broadcast_to(self.scale, self.residuals.shape[1:])
        return -np.sum(log_det / 2 + self.count * np.log(np.sqrt(2 * np.pi) * sizes)), misfit

    def _over_noise(self, misfit: np.ndarray) -> tuple[float, np.ndarray]:
        """Integrate σ^−N exp(−misfit/2σ²) under σ's prior. Return that, and 1/E[σ⁻²]."""
        count = self.count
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

    def solve(self, K: np.ndarray) -> SolvedProcess | None:
        """Return the process at a covariance, or None if that cannot be factorised."""
        total_covariance = K.copy()
        total_covariance.flat[:: len(K) + 1] += 1 / self.weights
        factor, failed = lapack.dpotrf(total_covariance.T, lower=1, overwrite_a=1)
        solved = lapack.dpotrs(factor, self._columns, lower=1)[0]
        coefficients, level = solved[:, :-1], solved[:, -1]
        if failed or not (total := level.sum()) > 0:
            return None
        level = level * (self.has_level / np.sqrt(total))
        coefficients = coefficients - level[:, None] * (level @ self.residuals)
        constant, misfit = self._constants
        value, variances = self._over_noise(misfit + np.sum(coefficients * self.residuals, axis=0))
        half_log_det = np.log(factor.diagonal()).sum() + self.has_level * np.log(total) / 2
        value += constant - len(variances) * half_log_det
        return SolvedProcess(float(value), factor, coefficients, level, variances)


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
                by_path = kernel_gradient(weights)
                gradient[: len(logs)] = signal * self.prior.gradient(kernel, by_path)
        return Evaluation(float(value), gradient, solutions)
