"""Mean-field coordinate ascent: the variational RVM of Bishop and Tipping (2000).

The approximation is q(w) q(σ) q(τ) Π q(ξⱼ), with a full covariance in q(w). Each factor's optimum
is known given the others, and the scales' factors need only one-dimensional integrals. Classes
use the Jaakkola-Jordan bound on each pair (true class, rival), whose product bounds the softmax.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayeskern.mcmc.sweeps.collapsed import Collapsed, System, collapse, draw_weights
from bayeskern.mcmc.sweeps.spaces import DenseSpace, GaussianRows
from bayeskern.runtime import compiled
from bayeskern.solvers import shrinkage
from bayeskern.solvers.active_set import Start
from bayeskern.solvers.factor import LEAST_NOISE
from bayeskern.solvers.quadratic import with_reference_class
from bayeskern.solvers.shrinkage import HORSESHOE, RIDGE, STUDENT, Shrinkage

_GRID_POINTS = 160
_HALF_CAUCHY = Shrinkage(HORSESHOE, 1.0)


class VariationalProblem(NamedTuple):
    """A posterior to approximate: of Gaussian ``rows``, or else of class ``labels``."""

    space: DenseSpace
    prior: Shrinkage
    weights: np.ndarray
    n_latent: int
    learns_noise: bool
    rows: GaussianRows | None
    labels: np.ndarray


@compiled
def _tilt(prior: Shrinkage, count: float, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For q(x) ∝ prior(x) exp(−count·x/2 − rate·e⁻ˣ/2), return log normalisers and E e⁻ˣ."""
    log_totals, precisions = np.empty(len(rates)), np.empty(len(rates))
    objectives, family, nu = np.empty(_GRID_POINTS), prior.family, prior.nu
    for j in range(len(rates)):
        rate = max(rates[j], 1e-100)
        peak = np.log((rate + nu) / (count + nu) if family == STUDENT else rate / count)
        lower, upper = min(peak, 0.0) - 5, max(peak, 0.0) + 5 + 20 / count
        if count > 8:  # the tilt outweighs a half-Cauchy or Student prior
            lower, upper = peak - 8 * np.sqrt(2 / count), peak + 16 * np.sqrt(2 / count)
            lower, upper = (lower, upper) if family <= HORSESHOE else (min(lower, -2.0), upper)
        step = (upper - lower) / _GRID_POINTS
        for i in range(_GRID_POINTS):
            x = lower + i * step
            misfit = count * x + rate * np.exp(-x)
            objectives[i] = shrinkage.local_log_density(prior, x) - 0.5 * misfit
        highest, total, moment = objectives.max(), 0.0, 0.0
        for i in range(_GRID_POINTS):
            mass = np.exp(objectives[i] - highest)
            total, moment = total + mass, moment + mass * np.exp(-lower - i * step)
        log_totals[j], precisions[j] = highest + np.log(total * step), moment / total
    return log_totals, precisions


class _Point(NamedTuple):
    """What fixes q(w): logarithms of expected precisions, and the bound's variational means."""

    local: np.ndarray  # latent functions × bases
    shared: np.ndarray  # latent functions × 1
    noise: np.ndarray
    latent_means: np.ndarray  # latent functions × rows; classes only
    log_latent_variances: np.ndarray


class Approximation(NamedTuple):
    """A fitted q, and the ELBO after each iteration."""

    point: _Point
    factors: list[tuple[System, Collapsed]]
    elbo: np.ndarray
    converged: bool


class _Ascent:
    def __init__(self, problem: VariationalProblem) -> None:
        self.problem, self.space, self.prior = problem, problem.space, problem.prior
        self.first = int(self.prior.intercept_precision > 0)

    def update(self, point: _Point) -> tuple[float, _Point, list[tuple[System, Collapsed]]]:
        """Build q(w) from a point, then optimise all other factors. Return the ELBO."""
        new, elbo, factors = _Point(*(field.copy() for field in point)), 0.0, []
        problem, noise = self.problem, np.exp(point.noise)
        for index in range(problem.n_latent):
            rows = problem.rows or _bounding_rows(problem, new, index)
            system = self.space.dual(rows)
            precisions = self._precisions(point, index)
            collapsed = collapse(system, 1 / precisions)
            factors.append((system, collapsed))
            whitened = solve_triangular(collapsed.cholesky, system.matrix.T, lower=True)
            means = collapsed.whitened @ whitened / precisions
            determined = np.minimum(np.sum(whitened**2, axis=0) / precisions, 1.0)
            squares = means**2 + (1 - determined) / precisions / noise[:, None]
            log_det = -np.log(precisions).sum() - collapsed.log_det
            elbo += 0.5 * np.sum(log_det + len(precisions) * (1 - point.noise))
            elbo += self._update_scales(new, index, noise @ squares[:, self.first :], len(noise))
            energy = squares @ self._precisions(new, index)
            if problem.rows is None:
                axes = self.space.whitened_axes(rows)
                unexplained = solve_triangular(collapsed.cholesky, axes, lower=True)
                variances = np.sum(axes**2 - unexplained**2, axis=0)
                new.latent_means[index] = means[0] @ self.space.columns
                new.log_latent_variances[index] = np.log(np.maximum(variances, 1e-12))
                elbo -= 0.5 * energy[0]
            else:
                residual = collapsed.misfit - means**2 @ precisions + determined.sum() / noise
                elbo += self._update_noise(new, residual + energy, rows.n_rows, len(precisions))
        if problem.rows is None:
            margins, sizes, pairs = _margins(problem, new)
            elbo += np.sum(pairs * (margins / 2 - np.logaddexp(sizes / 2, -sizes / 2)))
        return elbo, new, factors

    def _precisions(self, point: _Point, index: int) -> np.ndarray:
        free = np.exp(point.local[index] + point.shared[index]) + self.prior.least_precision
        return np.concatenate([[self.prior.intercept_precision] * self.first, free])

    def _update_scales(
        self, point: _Point, index: int, squares: np.ndarray, n_targets: int
    ) -> float:
        """Update q(ξ) and q(τ). Return their share of the ELBO, without the terms in w²."""
        prior, share = self.prior, 0.0
        if prior.family != RIDGE:
            rates = squares * np.exp(point.shared[index])
            log_totals, local = _tilt(prior, float(n_targets), rates)
            point.local[index] = np.log(local)
            share += np.sum(log_totals + shrinkage.local_log_normalizer(prior) + rates * local / 2)
        count = n_targets * len(squares)
        rate = squares @ np.exp(point.local[index]) / prior.scale**2
        log_total, precision = _tilt(_HALF_CAUCHY, float(count), np.array([rate]))
        point.shared[index] = np.log(precision / prior.scale**2)
        share += log_total[0] + rate * precision[0] / 2 - count * np.log(prior.scale)
        return share + (n_targets / 2 * np.log(prior.intercept_precision) if self.first else 0.0)

    def _update_noise(self, point: _Point, rates: np.ndarray, n_rows: float, n_bases: int) -> float:
        count, constant = n_rows + n_bases, -0.5 * len(rates) * n_rows * np.log(2 * np.pi)
        if not self.problem.learns_noise:
            return constant + 0.5 * np.sum(count * point.noise - rates * np.exp(point.noise))
        log_totals, precisions = _tilt(_HALF_CAUCHY, count, np.maximum(rates, LEAST_NOISE * count))
        point.noise[:] = np.log(precisions)
        return constant + log_totals.sum()


def _margins(
    problem: VariationalProblem, point: _Point
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean and root mean square of (true logit − each logit), and each pair's weight."""
    means = with_reference_class(point.latent_means)
    variances = with_reference_class(np.exp(point.log_latent_variances))
    true = problem.labels, np.arange(len(problem.labels))
    margins = means[true] - means
    pairs = problem.weights * (np.arange(len(means))[:, None] != problem.labels)
    return margins, np.sqrt(margins**2 + variances[true] + variances + 1e-12), pairs


def _bounding_rows(problem: VariationalProblem, point: _Point, index: int) -> GaussianRows:
    """Return the Gaussian observations of one class's function that the bound implies."""
    _, sizes, pairs = _margins(problem, point)
    means, label = with_reference_class(point.latent_means), index + (problem.n_latent == 1)
    curvature, is_true = pairs * np.tanh(sizes / 2) / (2 * sizes), problem.labels == label
    true_means = means[problem.labels, np.arange(len(is_true))]
    as_true = np.sum(pairs / 2 + curvature * means, axis=0)
    pull = np.where(is_true, as_true, curvature[label] * true_means - pairs[label] / 2)
    precisions = np.where(is_true, curvature.sum(axis=0), curvature[label])
    return GaussianRows(precisions, pull[None], np.zeros(1), 1.0)


def _start(
    problem: VariationalProblem, bases: np.ndarray, latents: np.ndarray, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    n_bases, n_rows = problem.space.columns.shape
    typical = np.median(np.log(precisions)) if len(bases) else 0.0
    shared = np.full((problem.n_latent, 1), typical + np.log(n_bases * n_rows))
    local = np.zeros((problem.n_latent, n_bases - (problem.prior.intercept_precision > 0)))
    if problem.prior.family > HORSESHOE:
        return local, shared - np.log(n_rows)
    # Heavy tails give many optima, and type-II ML points to a good one.
    local[latents, bases] = np.log(precisions) - shared[0]
    return local, shared


def ascend(
    problem: VariationalProblem, start: Start, noise: np.ndarray, max_iter: int, tol: float
) -> Approximation:
    """Climb the ELBO. Steps are lengthened while that helps, since plain ascent crawls."""
    means = start.latent if problem.rows is None else np.zeros((problem.n_latent, 0))
    assert means is not None
    ascent = _Ascent(problem)
    point = _Point(*_start(problem, *start[:3]), -np.log(noise), means, np.zeros(means.shape))
    elbo, proposal, factors = ascent.update(point)
    trace, stride = [elbo], 1.0
    while len(trace) < max_iter:
        pairs = zip(point, proposal, strict=True)
        trial = _Point(*(new + np.clip((stride - 1) * (new - old), -2, 2) for old, new in pairs))
        outcome = ascent.update(trial)
        if stride > 1 and not outcome[0] >= trace[-1]:
            stride = 1.0
            continue
        point, (elbo, proposal, factors), stride = trial, outcome, min(1.5 * stride, 1e3)
        trace.append(elbo)
        if len(trace) > 10 and trace[-1] - trace[-11] < 10 * tol:
            return Approximation(point, factors, np.array(trace), True)
    return Approximation(point, factors, np.array(trace), False)


def draw(
    problem: VariationalProblem, approximation: Approximation, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the weights and the noise variances from q."""
    noise = np.exp(-approximation.point.noise)
    weights = [
        np.concatenate([draw_weights(*factor, noise, rng) for factor in approximation.factors])
        for _ in range(count)
    ]
    noises = np.tile(noise, (count, 1))
    if problem.learns_noise:
        shape = (problem.weights.sum() + len(problem.space.columns)) / 2
        noises *= shape / rng.standard_gamma(shape, noises.shape)
    return np.array(weights), noises
