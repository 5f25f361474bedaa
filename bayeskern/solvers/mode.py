"""The weights' Gaussian posterior at fixed precisions: exact, or Laplace's approximation."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayeskern.solvers.factor import LEAST_NOISE, Products
from bayeskern.solvers.greedy import data_term
from bayeskern.solvers.quadratic import LeastSquares, LocalLikelihood, Quadratic

_NEWTON_STEPS = 100
_MANY_WEIGHTS, _HESSIAN_REUSES = 64, 6


class Mode(NamedTuple):
    """The posterior of M weights for each of K targets (K = 1 unless Gaussian)."""

    means: np.ndarray  # K × M
    cholesky: np.ndarray  # lower; the covariance is noise · (LLᵀ)⁻¹
    noise: np.ndarray  # K variances; 1 unless Gaussian
    log_evidence: float
    latent: np.ndarray  # the fitted functions at the rows
    quadratic: Quadratic  # if Gaussian, with a row of gradients for each target, scaled by 1/σ
    gram: np.ndarray | None = None  # if Gaussian, where it outlasts a change of the precisions
    decrement: float = 0.0  # Newton's, at the last step: about 0 if this is the mode

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Return right · (LLᵀ)⁻¹."""
        return _solve(self.cholesky, right)

    def root(self) -> np.ndarray:
        """Return R with RRᵀ = (LLᵀ)⁻¹."""
        return lapack.dtrtri(self.cholesky, lower=1)[0].T if len(self.cholesky) else self.cholesky


def _solve(cholesky: np.ndarray, right: np.ndarray) -> np.ndarray:
    return lapack.dpotrs(cholesky, right.T, lower=1)[0].T if len(cholesky) else right


def _factorize(gram: np.ndarray, precisions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the Cholesky factor of G + Λ, and log |B|."""
    matrix = gram.copy()
    matrix.flat[:: len(gram) + 1] += precisions
    cholesky = np.linalg.cholesky(matrix)
    return cholesky, float(np.log(cholesky.diagonal() ** 2 / precisions).sum())


def evaluate(
    weights: np.ndarray, columns: np.ndarray, latents: np.ndarray, n_latent: int
) -> np.ndarray:
    """Return the latent functions, ... × L × N, of weights whose bases each feed one of them."""
    if n_latent == 1:
        return (weights @ columns)[..., None, :]
    spread = weights[..., None, :] * (latents == np.arange(n_latent)[:, None])
    return np.tensordot(spread, columns, axes=1)


def project(values: np.ndarray, columns: np.ndarray, latents: np.ndarray) -> np.ndarray:
    """The transpose of `evaluate`."""
    products = values.reshape(-1, values.shape[-1]) @ columns.T
    return products.reshape(*values.shape[:-1], len(columns))[..., latents, np.arange(len(columns))]


def gaussian_mode(
    likelihood: LeastSquares, columns: np.ndarray, precisions: np.ndarray, data: Products
) -> Mode:
    """Return the exact posterior, with the noise profiled out where it is not fixed."""
    cholesky, log_det = _factorize(data.gram, precisions)
    means = _solve(cholesky, data.projections)
    latent = means @ columns
    residuals = likelihood.targets - latent
    # From the residuals, since yᵀy − bᵀΣb cancels when the fit is close.
    misfit = residuals**2 @ likelihood.weights + means**2 @ precisions
    misfit = np.maximum(misfit, LEAST_NOISE * data.n_rows)
    noise = np.where(likelihood.noise > 0, likelihood.noise, misfit / data.n_rows)
    log_evidence = data_term(misfit, data.n_rows, noise) - 0.5 * len(noise) * log_det
    gradient = (residuals * likelihood.weights / np.sqrt(noise)[:, None])[:, None]
    quadratic = Quadratic(0.0, gradient, likelihood.weights[None])
    return Mode(means, cholesky, noise, log_evidence, latent, quadratic, data.gram)


def laplace_mode(
    likelihood: LocalLikelihood,
    columns: np.ndarray,
    latents: np.ndarray,
    precisions: np.ndarray,
    start: np.ndarray,
    tol: float,
) -> Mode:
    """Find the posterior mode by Newton's method, halving any step that does not climb."""

    def assess(weights: np.ndarray) -> tuple[np.ndarray, Quadratic, float]:
        latent = evaluate(weights, columns, latents, likelihood.n_latent)
        quadratic = likelihood.expand(latent)
        return latent, quadratic, quadratic.value - 0.5 * precisions @ weights**2

    weights = start
    latent, quadratic, objective = assess(weights)
    # With many weights the Hessian costs far more than a gradient, so it serves for several steps.
    n_reuses = _HESSIAN_REUSES if len(weights) >= _MANY_WEIGHTS else 0

    def gradient_now() -> np.ndarray:
        return project(quadratic.gradient, columns, latents) - precisions * weights

    for _ in range(_NEWTON_STEPS):
        cholesky, log_det = _factorize(quadratic.gram(columns, latents), precisions)
        gradient, before = gradient_now(), objective
        step = direction = _solve(cholesky, gradient)
        if (decrement := float(gradient @ step)) < tol:
            break
        for reuse in range(n_reuses + 1):
            if reuse:  # conjugate gradients, with that Hessian as the preconditioner
                earlier, size, gradient = gradient, gradient @ direction, gradient_now()
                direction = _solve(cholesky, gradient)
                if gradient @ direction < tol / 4:
                    break
                step = direction + max((gradient - earlier) @ direction / size, 0.0) * step
            for _ in range(3 if reuse else 30):
                trial = assess(weights + step)
                if trial[2] > objective:
                    break
                step = step / 2
            else:
                break
            weights = weights + step
            latent, quadratic, objective = trial
        if objective == before:
            break
    evidence = objective - 0.5 * log_det
    return Mode(weights[None], cholesky, np.ones(1), evidence, latent, quadratic, None, decrement)


def pseudo_data(
    quadratic: Quadratic, latent: np.ndarray, columns: np.ndarray, latents: np.ndarray
) -> Products:
    """Return the Gaussian problem, with unit noise, that matches a likelihood at latent values."""
    pull = quadratic.gradient + quadratic.couple(quadratic.curvature * latent)
    projections = project(pull, columns, latents)[None]
    # Only differences in the misfit matter; this total keeps it positive.
    total = 1e3 * (1.0 + abs(quadratic.value)) + np.vdot(pull, latent)
    return Products(quadratic.gram(columns, latents), projections, np.array([total]), 1.0)
