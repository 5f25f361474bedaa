"""Type-II maximum likelihood for any model: the precisions, in turn with the hyperparameters."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayeskern.evidence.alternation import alternate
from bayeskern.evidence.groups import Effects, Marginal
from bayeskern.evidence.rounds import condition, maximize
from bayeskern.model.latent import LatentModel, Point, Terms, flattened, unflattened
from bayeskern.solvers.active_set import Fixed, Solution, Start
from bayeskern.solvers.design import Design
from bayeskern.solvers.greedy import GAIN
from bayeskern.solvers.quadratic import LeastSquares, Quadratic
from bayeskern.solvers.settings import Settings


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
        return expanded._replace(
            gradient=unit * expanded.gradient, curvature=unit**2 * expanded.curvature
        )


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
            self.likelihood = LeastSquares(
                (terms.y - terms.offset) / self.units[:, None],
                terms.weights * (self.units[0] / sd[0]) ** 2,
                np.full(len(sd), float(not terms.learns_noise)),
                terms.weights,
            )
        else:
            self.units = terms.units.max(keepdims=True)
            self.likelihood = _Local(terms, float(self.units[0]))
            if terms.groups is not None:
                variance = (terms.group_sd / self.units[0]) ** 2
                modes = np.zeros((n_groups, terms.groups.size))
                self.likelihood = Marginal(
                    self.likelihood.expand, terms.weights, terms.groups, variance, modes
                )
        self.fixed = Fixed(
            np.tile(terms.fixed, (n_groups, 1)),
            np.repeat(np.arange(n_groups), len(terms.fixed)),
            (self.units[0] / terms.fixed_sds[:n_groups].ravel()) ** 2,
        )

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
        return condition(
            self.design, self.likelihood, self.fixed, selection and self.start(selection)
        )

    def maximize(self, settings: Settings, selection: Selection | None) -> Solution:
        settings = self.prior.penalized(settings)
        if settings.max_variance < np.inf or self.terms.likelihood.is_separable:
            # A batch shares one variance, which heeds no bound and on labels needs one.
            cap = settings.max_variance * (self.terms.units.max() / self.units.max()) ** 2
            settings = replace(settings, max_variance=cap, add_blocks=False)
        start = selection and self.start(selection)
        return maximize(self.design, self.likelihood, settings, self.fixed, start)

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
        return Optimum(
            *solution[:5],
            solution.mode.means * self.units[:, None],
            solution.mode.root(),
            solution.mode.noise * self.units**2,
            point,
            float(solution.mode.log_evidence - self.shortfall(solution)),
            log,
            converged,
            self.effects(solution),
        )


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
        return self.vector(
            {n: np.full(v.shape, self.model.reach(n)) for n, v in self.template.items()}
        )

    def select(self, point: Point) -> bool:
        """Optimise the precisions, on from the present ones. Return whether that converged."""
        self.solved = []
        for index, terms in enumerate(self.model.at(point)):
            easier = (
                [] if index in self.selections else terms.likelihood.easier(terms.y, terms.weights)
            )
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
