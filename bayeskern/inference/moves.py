"""The collapsed sampler's Metropolis and slice moves, which need only a likelihood's density."""

from collections import defaultdict
from typing import Any

import numpy as np

from bayeskern.inference.state import State
from bayeskern.inference.target import Target
from bayeskern.solvers.collapsed import shift_global
from bayeskern.solvers.coupling import Conditional, Coupling
from bayeskern.solvers.shrinkage import RIDGE, Scales, shared_log_density, variances
from bayeskern.solvers.spaces import Rows

_TARGET_ACCEPTANCE, _HAMILTONIAN_ACCEPTANCE = 0.4, 0.75  # the usual optima
_FIRST_STEP = 0.3
# Hyperparameters beyond these are left to later steps, or in a graph to NUTS.
_MOST_WALKED_SIZE, _WALKS_PER_STEP = 16, 3
_MOST_PROPOSALS = 4  # of local scales in a step
_MOST_IN_HAMILTONIAN = 64  # weights, since its mass matrix is dense


def _first_step() -> float:
    return _FIRST_STEP


class Moves(State):
    """``power`` tempers the likelihood, and step sizes learn at the rate ``adaptation``."""

    power, adaptation = 1.0, 0.0

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        super().__init__(target, rng)
        self.steps: dict[Any, float] = defaultdict(_first_step)
        self.walks = [
            (name, entry)
            for name, value in target.model.start().items()
            if value.dtype.kind == "f" and value.size <= _MOST_WALKED_SIZE
            for entry in range(value.size)
        ]

    def _accepts(self, move: Any, log_ratio: float) -> bool:
        accepted = bool(np.inf > log_ratio > -self.rng.standard_exponential())
        self.steps[move] *= np.exp(self.adaptation * (accepted - _TARGET_ACCEPTANCE))
        return accepted

    def _beside(self, group: int, block: int, rows: Rows) -> Rows:
        """Return what rows say of one block, given the weights outside it."""
        if self.target.is_simple:
            return rows
        others = self.weights[self.target.groups[group]].copy()
        others[:, self.target.places[block]] = 0.0
        return rows.less(others @ self.target.columns(group))

    def walk(self) -> None:
        """Change some hyperparameters, carrying the weights along, which would pin them if held."""
        model, groups = self.target.model, range(len(self.scales))

        def posteriors(target: Target) -> list[Conditional]:
            rows = (self.surrogate_rows(group, self.power, target) for group in groups)
            return [
                self.conditional(*own, target, not model.basis_inputs) for own in enumerate(rows)
            ]

        def objective(target: Target, at: list[Conditional], weights: np.ndarray) -> float:
            """The exact log likelihood less the surrogate's."""
            if target.rows:
                return self.power * target.log_likelihood(target.terms.y)
            latent = target.latent(weights)
            parts = (latent - target.terms.offset) / target.terms.units[:, None]
            surrogate = sum(
                own.log_likelihood(part[None]) for own, part in zip(at, parts, strict=True)
            )
            return self.power * target.log_likelihood(latent) - surrogate

        present = posteriors(self.target)
        pairs = zip(present, self.target.groups, strict=True)
        couplings = [Coupling(own, self.weights[group], self.rng) for own, group in pairs]
        level = objective(self.target, present, self.weights) + sum(c.log_z for c in couplings)
        level += model.log_prior(self.target.point, True)
        for walk in self.rng.permutation(len(self.walks))[:_WALKS_PER_STEP]:
            name, entry = move = self.walks[walk]
            point = self.target.point | {name: np.array(self.target.point[name])}
            point[name].flat[entry] += self.steps[move] * self.rng.standard_normal()
            trial = model.log_prior(point, True)
            try:
                if trial > -np.inf:
                    at = posteriors(target := Target(model, point, self.target))
                    carried, log_z = zip(*map(Coupling.carry, couplings, at), strict=True)
                    trial += objective(target, at, weights := np.concatenate(carried)) + sum(log_z)
            except np.linalg.LinAlgError:
                trial = -np.inf
            if self._accepts(move, trial - level):
                self.target, self.weights, level = target, weights, trial

    def propose_scales(self, group: int, block: int, latent: np.ndarray) -> None:
        """Sweep a block under the surrogate, and accept the outcome by the exact likelihood."""
        target, rng, places = self.target, self.rng, self.target.places[block]
        prior, space = target.priors[group][block], target.space(group, block)
        rows = self._beside(group, block, self.surrogate_rows(group, self.power))

        def posterior(scales: Scales) -> Conditional:
            variance = variances(prior, scales.local, scales.shared) * scales.included
            return Conditional(space.columns, rows, variance, scales.noise, space)

        scales, weights = self.scales[group][block], self.weights[group : group + 1, places]
        present, unit = posterior(scales), target.terms.units[group]
        coupling, part = Coupling(present, weights, rng), present.function(weights)
        rest, log_z = latent[group] - unit * part[0], coupling.log_z
        level = self.power * target.log_likelihood(latent) - present.log_likelihood(part)

        def attempt(move: Any, trial: Scales, counts_evidence: bool, log_odds: float = 0.0) -> None:
            nonlocal scales, level, log_z
            at, values = posterior(trial), latent.copy()
            carried, trial_log_z = coupling.carry(at)
            values[group] = rest + unit * (part := at.function(carried))[0]
            excess = self.power * target.log_likelihood(values) - at.log_likelihood(part)
            if self._accepts(
                move, excess - level + counts_evidence * (trial_log_z - log_z) + log_odds
            ):
                scales, level, log_z, latent[group] = trial, excess, trial_log_z, values[group]
                self.weights[group, places] = carried[0]

        if prior.family != RIDGE:
            move = "effort", group, block
            for _ in range(min(int(np.ceil(1 / self.steps[move])), _MOST_PROPOSALS)):
                trial = scales._replace(local=scales.local.copy(), included=scales.included.copy())
                space.propose(rows, prior, trial, min(self.steps[move], 1.0), rng)
                attempt(move, trial, False)
            self.steps[move] = min(self.steps[move], 1.0)
            local = scales.local[scales.included]
            shift_global(prior, local, scales.shared, rng)
            scales.local[scales.included] = local
        for which in range(2 if prior.slab_scale else 1):
            walk, shared = ("shared", group, block, which), scales.shared.copy()
            shared[which] += self.steps[walk] * rng.standard_normal()
            log_odds = shared_log_density(prior, *shared) - shared_log_density(
                prior, *scales.shared
            )
            attempt(walk, scales._replace(shared=shared), True, log_odds)
        self.scales[group][block] = scales

    def slice_weights(self, group: int, latent: np.ndarray, power: float) -> None:
        """Elliptical slice sampling (Murray and others, 2010) around a surrogate's posterior.

        ``power`` is the surrogate's, so that 0 goes around the prior.
        """
        target, rng = self.target, self.rng
        posterior = self.conditional(group, self.surrogate_rows(group, power))
        factors = posterior.factorize()
        mean, drawn = (posterior.draw(factors, np.full(1, size), rng)[0] for size in (0.0, 1.0))
        axes = np.array([mean, self.weights[group] - mean, drawn - mean])
        functions, angle, threshold = posterior.function(axes), 0.0, None
        upper = 2 * np.pi * rng.random()
        lower = upper - 2 * np.pi
        while True:
            mixing = np.array([1.0, np.cos(angle), np.sin(angle)])
            part = mixing @ functions
            latent[group] = target.terms.offset[group] + target.terms.units[group] * part
            excess = self.power * target.log_likelihood(latent) - posterior.log_likelihood(
                part[None]
            )
            if threshold is None:
                threshold = excess - rng.standard_exponential()
            elif excess > threshold or upper - lower < 1e-12:
                break
            else:
                lower, upper = (angle, upper) if angle < 0 else (lower, angle)
            angle = rng.uniform(lower, upper)
        self.weights[group] = mixing @ axes

    def leapfrog(self, group: int, latent: np.ndarray) -> None:
        """Let the likelihood move the weights of largest prior variance by a method of its own."""
        terms, variance, move = self.target.terms, self.variances(group), ("leapfrog", group)
        free = np.flatnonzero(variance)
        if len(free) > _MOST_IN_HAMILTONIAN:
            shuffled = self.rng.permutation(free)
            free = shuffled[np.argsort(-variance[shuffled], kind="stable")[:_MOST_IN_HAMILTONIAN]]
        if not len(free):
            return
        unit, columns = terms.units[group], self.target.columns(group)[free]
        moved, step = (
            unit * self.weights[group, free],
            self.steps[move] * self.rng.uniform(0.3, 1.0),
        )
        accepted = terms.likelihood.move_weights(
            terms.y,
            latent,
            self.power * terms.weights,
            group,
            moved,
            columns,
            1 / (unit**2 * variance[free]),
            step,
            self.power * self.surrogate.precision[group],
            self.rng,
        )
        if accepted:
            latent[group] += (moved - unit * self.weights[group, free]) @ columns
            self.weights[group, free] = moved / unit
        if accepted is not None:
            self.steps[move] *= np.exp(self.adaptation * (accepted - _HAMILTONIAN_ACCEPTANCE))

    def stretch(self, latent: np.ndarray) -> None:
        """Scale the weights with their prior, which augmentation alone does slowly."""
        target = self.target
        n_held = target.n_fixed * self.rng.integers(2)  # half the time, fixed columns stretch too
        units = target.terms.units[:, None]
        level = target.terms.offset + units * (
            self.weights[:, :n_held] @ target.terms.fixed[:n_held]
        )

        def objective(log_factor: float) -> float:
            total = self.power * target.log_likelihood(
                level + np.exp(log_factor) * (latent - level)
            )
            for group, (priors, blocks) in enumerate(zip(target.priors, self.scales, strict=True)):
                for prior, scales in zip(priors, blocks, strict=True):
                    scales.shared[: 2 if prior.slab_scale else 1] += 2 * log_factor
                    total += shared_log_density(prior, *scales.shared)
                if not any(prior.least_precision for prior in priors):
                    continue  # the variances stretch exactly as the weights do
                spread = self.variances(group)[n_held:] * np.exp(-2 * log_factor)
                weights, spread = self.weights[group, n_held:][spread > 0], spread[spread > 0]
                total -= 0.5 * np.sum(weights**2 / spread + np.log(spread))
            return total

        kept = [(scales, scales.shared.copy()) for blocks in self.scales for scales in blocks]
        before, log_factor = objective(0.0), self.steps["stretch"] * self.rng.standard_normal()
        if self._accepts("stretch", objective(log_factor) - before):
            self.weights[:, n_held:] *= np.exp(log_factor)
        else:
            for scales, shared in kept:
                scales.shared[:] = shared
