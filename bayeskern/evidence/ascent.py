"""Type-II maximum likelihood for any model: the precisions, in turn with the hyperparameters."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayeskern.evidence.groups import Effects, Marginal
from bayeskern.evidence.rounds import condition, maximize
from bayeskern.likelihoods.parameters import Hyperprior
from bayeskern.model.latent import LatentModel, Point, Terms, flattened, unflattened
from bayeskern.solvers.active_set import Fixed, Settings, Solution, Start
from bayeskern.solvers.design import Design
from bayeskern.solvers.greedy import GAIN
from bayeskern.solvers.quadratic import LeastSquares, Quadratic

type Objective = Callable[[np.ndarray], float]

_PROBE = 0.1  # in units
_DIFFERENCE = 1e-3
_MOST_ITERATIONS = 60
_MOST_ROUNDS = 200


class Optimum(NamedTuple):
    """One predictor's active bases, and the normal posterior of its weights.

    Weights are those of each function's fixed columns, and then of the standardised bases.
    """

    bases: np.ndarray
    latents: np.ndarray  # the function that each feeds; 0 where outputs share them
    precisions: np.ndarray  # a weight's prior variance is noise / precision
    means: np.ndarray  # taken from each basis to standardise it
    scales: np.ndarray
    weights: np.ndarray  # their posterior mean: one row, or one for each output that shares them
    root: np.ndarray  # their posterior covariance is noise · root rootᵀ; each row may have its own
    noise: np.ndarray
    point: Point
    log_evidence: float
    history: np.ndarray  # as `climb` gives, with the log evidence in place of the gain
    converged: bool
    effects: Effects | None = None

    @property
    def functions(self) -> Any:
        """What indexes the function of each basis: all of them, where they share the bases."""
        return slice(None) if len(self.weights) > 1 else self.latents

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        """Turn standard normal values, ... × the weights' shape, into their posterior's."""
        flat = normals.reshape(math.prod(normals.shape[:-2]), *self.weights.shape).swapaxes(0, 1)
        moved = flat @ self.root.swapaxes(-1, -2) * np.sqrt(self.noise)[:, None, None]
        return moved.swapaxes(0, 1).reshape(normals.shape)

    def placed(self, values: np.ndarray, n_functions: int, n_bases: int) -> np.ndarray:
        """Spread values shaped like the weights over functions × (fixed columns + all bases)."""
        n_targets, n_leading = len(self.weights), self.weights.shape[1] - len(self.bases)
        n_groups = n_functions // n_targets
        n_fixed = n_leading // n_groups
        result = np.zeros((*values.shape[:-1], n_groups, n_fixed + n_bases))
        result[..., :n_fixed] = values[..., :n_leading].reshape(result[..., :n_fixed].shape)
        result[..., self.latents, n_fixed + self.bases] = values[..., n_leading:]
        return result.reshape(*values.shape[:-2], n_functions, n_fixed + n_bases)


class _Local:
    """A predictor's likelihood as a function of its weights' part, in some unit."""

    def __init__(self, terms: Terms, unit: float) -> None:
        self.terms, self.unit = terms, unit
        self.n_latent, self.weights = len(terms.units), terms.weights

    def expand(self, latent: np.ndarray) -> Quadratic:
        terms, unit = self.terms, self.unit
        expanded = terms.likelihood.expand(terms.y, terms.offset + unit * latent, terms.weights)
        if unit == 1:
            return expanded
        gradient = unit * expanded.gradient
        return expanded._replace(gradient=gradient, curvature=unit**2 * expanded.curvature)


class Selection(NamedTuple):
    """An active set, in terms that outlast a change of the hyperparameters."""

    bases: np.ndarray
    latents: np.ndarray
    precisions: np.ndarray
    noise: float | None = None  # what they are relative to; None for whatever the noise then is
    latent: np.ndarray | None = None  # the functions at its mode
    unit: float | None = None  # the prior's unit at the time, if the precisions must follow it
    effects: np.ndarray | None = None  # the groups' effects at its mode


class EvidenceProblem:
    """A predictor as the optimiser takes it: exactly if Gaussian, otherwise by Laplace's method."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self.prior, self.jacobian = terms, terms.blocks[0].prior, 0.0
        self.likelihood: LeastSquares | _Local | Marginal
        n_groups = len(terms.units)
        is_exact = terms.likelihood.is_conjugate and terms.groups is None
        if is_exact and (terms.shared or n_groups == 1):
            sd, n_groups = terms.noise_sd, 1
            self.units = terms.units if terms.keeps_units else sd.max(axis=1)
            self.jacobian = float(np.log(sd).sum(axis=0) @ terms.weights)
            targets = (terms.y - terms.offset) / self.units[:, None]
            weights = terms.weights * (self.units[0] / sd[0]) ** 2
            noise = np.full(len(sd), float(not terms.learns_noise))
            self.likelihood = LeastSquares(targets, weights, noise, terms.weights)
        else:
            self.units = terms.units.max(keepdims=True)
            self.likelihood = _Local(terms, float(self.units[0]))
            if terms.groups is not None:
                variance = (terms.group_sd / self.units[0]) ** 2
                modes = np.zeros((n_groups, terms.groups.size))
                expand = self.likelihood.expand
                self.likelihood = Marginal(expand, terms.weights, terms.groups, variance, modes)
        precisions = (self.units[0] / terms.fixed_sds[:n_groups].ravel()) ** 2
        latents = np.repeat(np.arange(n_groups), len(terms.fixed))
        self.fixed = Fixed(np.tile(terms.fixed, (n_groups, 1)), latents, precisions)

    @property
    def design(self) -> Design:
        """Bases with a free precision each lose nothing by a common size, which suits the steps."""
        design = self.terms.design
        is_free = self.prior.name == "ard" and self.prior.max_variance is None
        return replace(design, rescale=True) if is_free and not design.rescale else design

    def start(self, selection: Selection) -> Start:
        bases, latents, precisions, noise, latent, unit, effects = selection
        if effects is not None and isinstance(self.likelihood, Marginal):
            self.likelihood.modes = effects / self.units[0]
        if latent is not None:
            latent = (latent - self.terms.offset) / self.units[0]
        factor = 1.0 if noise is None else self.units[0] ** 2 / noise
        if unit is not None:
            factor *= (unit / self.terms.units.max()) ** 2
        return Start(bases, latents, precisions * factor, latent)

    def condition(self, selection: Selection | None) -> Solution:
        start = selection and self.start(selection)
        return condition(self.design, self.likelihood, self.fixed, start)

    def maximize(self, settings: Settings, selection: Selection | None) -> Solution:
        settings = self.prior.penalized(settings)
        if settings.method == "shared" and len(self.terms.blocks) > 1:
            return self._maximize_ridges(settings.tol)
        if settings.max_variance < np.inf or self.terms.likelihood.is_separable:
            # A batch shares one variance, which heeds no bound and on labels needs one.
            cap = settings.max_variance * (self.terms.units.max() / self.units.max()) ** 2
            settings = replace(settings, max_variance=cap, add_blocks=False)
        start = selection and self.start(selection)
        return maximize(self.design, self.likelihood, settings, self.fixed, start)

    def _maximize_ridges(self, tol: float) -> Solution:
        """Give each of several blocks one precision."""
        sizes = np.array([span.stop - span.start for span, _ in self.terms.blocks])
        bases = np.arange(sizes.sum())

        def solved(logs: np.ndarray) -> Solution:
            start = Start(bases, 0 * bases, np.repeat(np.exp(logs), sizes))
            return condition(self.design, self.likelihood, self.fixed, start)

        def objective(logs: np.ndarray) -> float:
            return solved(logs).mode.log_evidence

        reach = np.full(len(sizes), Hyperprior.reach)
        best, converged = alternate(lambda _: True, objective, np.log(sizes), reach, tol)
        return solved(best)._replace(converged=converged)

    def selection(self, solution: Solution) -> Selection:
        is_relative = self.terms.learns_noise or len(self.units) > 1
        noise = None if is_relative else self.units[0] ** 2
        latent = self.terms.offset + self.units[:, None] * solution.mode.latent
        # A penalty or a bound on the variances stays constant only if they move with their unit.
        settings = self.prior.penalized(Settings())
        follows = not is_relative and (settings.lasso or settings.max_variance < np.inf)
        unit, modes = self.terms.units.max() if follows else None, None
        if isinstance(self.likelihood, Marginal):
            modes = self.units[0] * self.likelihood.modes
        return Selection(*solution[:3], noise, latent, unit, modes)

    def shortfall(self, solution: Solution) -> float:
        """Return what must be taken from the solver's log evidence to give that of the rows."""
        if not isinstance(self.likelihood, Marginal):
            return self.jacobian - self.terms.log_jacobian
        quadratic: Any = solution.mode.quadratic
        return self.likelihood.log_determinant(quadratic) / 2 - self.terms.log_jacobian

    def effects(self, solution: Solution) -> Effects | None:
        """Return the posterior of any groups' effects, in the units of f."""
        if not isinstance(self.likelihood, Marginal):
            return None
        bases = self.design.standardized(solution.bases, self.terms.weights).columns
        columns, mode = np.vstack([self.fixed.columns, bases]), solution.mode
        latents, unit = np.concatenate([self.fixed.latents, solution.latents]), self.units[0]
        found = self.likelihood.effects(mode.latent, columns, latents, mode.root())
        return Effects(*(unit * part for part in found))

    def optimum(
        self, solution: Solution, point: Point, log: np.ndarray, converged: bool
    ) -> Optimum:
        mode, effects = solution.mode, self.effects(solution)
        posterior = mode.means * self.units[:, None], mode.root(), mode.noise * self.units**2
        log_evidence = float(mode.log_evidence - self.shortfall(solution))
        return Optimum(*solution[:5], *posterior, point, log_evidence, log, converged, effects)


class Ascent:
    """The search for a model's optimum. It holds each predictor's present selection.

    The first predictor goes on from any ``start``.
    """

    def __init__(
        self, model: LatentModel, settings: Settings, start: Selection | None = None
    ) -> None:
        self.model, self.settings, self.template = model, settings, model.start()
        self.selections: dict[int, Selection] = {}
        # Hyperparameters have to be found again by stages, from no bases.
        if start is not None and not self.template:
            self.selections[0] = start
        self.solved: list[tuple[EvidenceProblem, Solution]] = []
        self.logs: dict[int, list[np.ndarray]] = {}

    def vector(self, point: Point) -> np.ndarray:
        return flattened(point, self.template)

    def point(self, vector: np.ndarray) -> Point:
        return unflattened(vector, self.template)

    @property
    def reach(self) -> np.ndarray:
        reaches = {n: np.full(v.shape, self.model.reach(n)) for n, v in self.template.items()}
        return self.vector(reaches)

    def select(self, point: Point) -> bool:
        """Optimise the precisions, on from the present ones. Return whether that converged."""
        self.solved = []
        for index, terms in enumerate(self.model.at(point)):
            is_begun = index in self.selections
            easier = [] if is_begun else terms.likelihood.easier(terms.y, terms.weights)
            for stage in [*(replace(terms, likelihood=likelihood) for likelihood in easier), terms]:
                problem = EvidenceProblem(stage)
                settings, earlier = self.settings, self.selections.get(index)
                if earlier is not None and settings.overshoot:  # once is enough
                    settings = replace(settings, overshoot=False)
                solution = problem.maximize(settings, earlier)
                self.selections[index] = problem.selection(solution)
                solution.log[:, GAIN] -= problem.shortfall(solution)
                self.logs.setdefault(index, []).append(solution.log)
            self.solved.append((problem, solution))
        return all(solution.converged for _, solution in self.solved)

    def objective(self, point: Point) -> float:
        """Return the log evidence at the present selections, plus the log prior."""
        total = self.model.log_prior(point, False)
        try:
            for index, terms in enumerate(self.model.at(point) if np.isfinite(total) else ()):
                problem = EvidenceProblem(terms)
                solution = problem.condition(self.selections.get(index))
                total += solution.mode.log_evidence - problem.shortfall(solution)
        except np.linalg.LinAlgError:
            return -np.inf
        return total if np.isfinite(total) else -np.inf

    def run(self, point: Point | None = None) -> list[Optimum]:
        """Return each predictor's optimum, from a point or else from the model's own start."""
        point = self.template if point is None else point
        if self.template:
            with np.errstate(all="ignore"):  # a trial that overflows just loses
                vector, converged = alternate(
                    lambda vector: self.select(self.point(vector)),
                    lambda vector: self.objective(self.point(vector)),
                    self.vector(point),
                    self.reach,
                    10 * self.settings.tol,
                )
            point = self.point(vector)
        else:
            converged = self.select(point)
        return [
            problem.optimum(solution, point, np.concatenate(self.logs[index]), converged)
            for index, (problem, solution) in enumerate(self.solved)
        ]


def _local_shape(
    objective: Objective, point: np.ndarray, level: float, axis: int, reach: float
) -> tuple[float, float]:
    """Return an axis's unit, which bends the objective by about a nat, and the gradient."""
    unit, largest = min(0.3, reach), reach / 3
    for _ in range(24):
        step = _PROBE * unit * (np.arange(len(point)) == axis)
        above, below = objective(point + step), objective(point - step)
        bend = abs(above + below - 2 * level) / _PROBE**2
        gradient = (above - below) / (2 * _PROBE)
        if not np.isfinite(bend):
            unit = largest = unit / 10
            continue
        factor = min(np.clip((bend + 1e-300) ** -0.5, 1e-3, 1e3), largest / unit)
        if 0.05 < factor < 20:
            return unit * factor, gradient * factor
        unit *= factor
    return unit, 0.0


def ascend(
    objective: Objective, start: np.ndarray, reach: np.ndarray, tol: float
) -> np.ndarray | None:
    """Return a point that is higher by ``tol``, or None. Each axis moves by at most its reach.

    Gradients come from differences: Laplace's evidence has a mode search inside it, and its exact
    gradient would need third derivatives of the likelihood. Axes are scaled by their curvature
    first, so their units do not matter.
    """
    if not len(start):
        return None
    level = objective(start)
    shapes = [_local_shape(objective, start, level, axis, far) for axis, far in enumerate(reach)]
    units, gradients = np.transpose(shapes)
    if gradients @ gradients < tol:
        return None

    def loss(scaled: np.ndarray) -> float:
        # The logarithm keeps one wild trial from wrecking the line search.
        drop = level - objective(start + units * scaled)
        return drop if drop < 1e3 else 1e3 * (1 + np.log(np.fmin(drop / 1e3, 1e30)))

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        if not scaled.any():
            return 0.0, -gradients
        value = loss(scaled)
        steps = _DIFFERENCE * np.where(scaled > 0, -1.0, 1.0)  # inwards from the bounds
        return value, (np.array([loss(scaled + step) for step in np.diag(steps)]) - value) / steps

    options = {"gtol": 0.3 * tol**0.5, "maxiter": _MOST_ITERATIONS}
    bounds = np.column_stack([-reach / units, reach / units])
    best = minimize(
        loss_and_gradient, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return start + units * best.x if best.fun < -tol else None


def alternate(
    select: Callable[[np.ndarray], bool],
    objective: Objective,
    start: np.ndarray,
    reach: np.ndarray,
    tol: float,
    most_rounds: int = _MOST_ROUNDS,
) -> tuple[np.ndarray, bool]:
    """Take turns between ``select``, which optimises the precisions at a point, and the point.

    Return the last point, and whether both had converged there.
    """
    point = start
    for _ in range(most_rounds):
        converged = select(point)
        higher = ascend(objective, point, reach, tol) if converged else None
        if higher is None:
            return point, converged
        point = higher
    select(point)
    return point, False
