"""Moves on scales and weights that a surrogate shapes and the exact likelihood judges."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from bayeskern.mcmc.moves.coupling import Conditional, Coupling
from bayeskern.mcmc.moves.weights import FIRST_STEP, TARGET_ACCEPTANCE, Entries, move_weights
from bayeskern.mcmc.state import State
from bayeskern.mcmc.sweeps.carried import N_STEPS, carried_sweep
from bayeskern.mcmc.sweeps.spaces import DenseSpace, GaussianRows, combination
from bayeskern.mcmc.sweeps.team import Function, team_sweep
from bayeskern.mcmc.target import Target
from bayeskern.solvers.exact import Exact
from bayeskern.solvers.shrinkage import Scales, shared_log_density, variances

_HAMILTONIAN_ACCEPTANCE, _NOISE_PASSES = 0.75, 4
# The Hamiltonian move's mass matrix is dense, so it takes only so many weights.
_DENSE_IN_HAMILTONIAN, _MOST_IN_HAMILTONIAN = 48, 400


class ScaleMoves(State):
    """Each move keeps ``latent``, the functions at the rows, in step with the weights."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        super().__init__(target, rng)
        self.steps: dict[Any, Any] = defaultdict(partial(float, FIRST_STEP))

    def accepts(self, log_ratio: float, move: Any = None) -> bool:
        """Make a Metropolis decision, and adapt the step of any move that is named."""
        accepted = bool(np.inf > log_ratio > -self.rng.standard_exponential())
        if move is not None and self.adaptation:
            self.steps[move] *= np.exp(self.adaptation * (accepted - TARGET_ACCEPTANCE))
        return accepted

    def beside(self, group: int, block: int, rows: GaussianRows) -> GaussianRows:
        """Return what rows say of one block, given the weights outside it."""
        if self.target.is_simple:
            return rows
        others = self.weights[self.target.groups[group]].copy()
        others[:, self.target.places[block]] = 0.0
        return rows.less(combination(others, self.target.columns(group)))

    def _exact(self, groups: Any, latent: np.ndarray) -> Exact:
        """Return the tempered log likelihood of some functions, given the others."""
        terms, functions = self.target.terms, np.atleast_1d(groups)
        exact = terms.likelihood.given_others(terms.y, latent, terms.weights, functions)
        return exact**self.power

    def _leapt(self, move: Any, acceptance: float) -> None:
        factor = np.exp(self.adaptation * (acceptance - _HAMILTONIAN_ACCEPTANCE))
        self.steps[move] = min(self.steps[move] * factor, 1.0)

    def shear(self, groups: np.ndarray, block: int, latent: np.ndarray) -> None:
        """Add, drop and relocate the bases of a block with an atom, in some functions at once."""
        target, places, power = self.target, self.target.places[block], self.power
        functions = []
        for k in groups:
            bases = target.space(k, block).columns, target.terms.units[k], target.priors[k][block]
            functions.append(Function(*bases, self.scales[k][block], self.weights[k, places]))
        near, _ = self.loosened().near(latent, power, target.point)
        exact, values = self._exact(groups, latent), latent[groups]
        step = self.steps["team", block]
        acceptance = team_sweep(functions, values, near, groups, exact, step, self.rng)
        self._leapt(("team", block), acceptance)
        latent[groups] = values
        for k, function in zip(groups, functions, strict=True):
            self.weights[k, places] = function.weights

    def carrier(self, group: int, block: int, latent: np.ndarray) -> Callable[..., None]:
        """Return a function that tries other scales for a block, carrying its weights along."""
        target, places = self.target, self.target.places[block]
        unit = target.terms.units[group]
        prior, space = target.priors[group][block], self.space(group, block)
        rows = self.beside(group, block, self.surrogate_rows(group, self.power, latent=latent))

        def posterior(scales: Scales) -> Conditional:
            variance = variances(prior, scales.local, scales.shared) * scales.included
            return Conditional(space.columns, rows, variance, scales.noise, space)

        present, weights = posterior(self.scales[group][block]), self.weights[[group]][:, places]
        coupling, part = Coupling(present, weights, self.rng), present.function(weights)
        rest = latent[group] - unit * part[0]
        log_z, exact = coupling.log_z, self._exact(group, latent)
        level = exact(latent[[group]]) - present.log_likelihood(part)

        def attempt(trial: Scales, log_odds: float) -> None:
            nonlocal level, log_z
            carried, trial_log_z = coupling.carry(at := posterior(trial))
            values = rest + unit * (part := at.function(carried))[0]
            excess = exact(values[None]) - at.log_likelihood(part)
            if self.accepts(excess - level + trial_log_z - log_z + log_odds):
                level, log_z, latent[group] = excess, trial_log_z, values
                self.scales[group][block], self.weights[group, places] = trial, carried[0]

        return attempt

    def propose_scales(self, group: int, block: int, latent: np.ndarray) -> None:
        """Sweep a block with a continuous prior under the surrogate, and judge the outcome."""
        target, places, surrogate = self.target, self.target.places[block], self.loosened()
        space = self.space(group, block, surrogate=surrogate)
        assert isinstance(space, DenseSpace)
        rows = self.surrogate_rows(group, self.power, latent=latent, surrogate=surrogate)
        weights, owners = self.weights[group, places], np.zeros(len(places), int)
        arguments = target.terms.units[[group]], weights, latent[group, None], np.zeros(1)
        entries = Entries(space.columns, owners, *arguments)
        systems = space.both_forms(self.beside(group, block, rows))
        steps = self.steps.setdefault((group, block), np.full(N_STEPS, FIRST_STEP))
        prior, scales = target.priors[group][block], self.scales[group][block]
        state = prior, scales, steps, float(self.adaptation)
        self._exact(group, latent).run(carried_sweep, entries, *systems, *state, self.rng)
        self.weights[group, places] = weights

    def slice_weights(self, group: int, latent: np.ndarray, power: float, count: int = 1) -> None:
        """Elliptical slice sampling (Murray and others, 2010) around a surrogate's posterior.

        ``power`` is the surrogate's, so that 0 goes around the prior.
        """
        terms, rng, exact = self.target.terms, self.rng, self._exact(group, latent)
        posterior = self.conditional(group, self.surrogate_rows(group, power, latent=latent))
        factors = posterior.factorize() if power else None
        mean = posterior.draw(factors, np.zeros(1), rng)[0] if factors else 0 * posterior.variances
        for _ in range(count):
            if factors:
                axis = posterior.draw(factors, np.ones(1), rng)[0] - mean
            else:
                axis = rng.normal(0.0, np.sqrt(posterior.variances))
            axes = np.array([mean, self.weights[group] - mean, axis])
            functions, angle, threshold = posterior.function(axes), 0.0, None
            upper = 2 * np.pi * rng.random()
            lower = upper - 2 * np.pi
            while True:
                mixing = np.array([1.0, np.cos(angle), np.sin(angle)])
                part = mixing @ functions
                latent[group] = terms.offset[group] + terms.units[group] * part
                excess = exact(latent[group, None])
                excess -= posterior.log_likelihood(part[None])
                if threshold is None:
                    threshold = excess - rng.standard_exponential()
                elif excess > threshold or upper - lower < 1e-12:
                    break
                else:
                    lower, upper = (angle, upper) if angle < 0 else (lower, angle)
                angle = rng.uniform(lower, upper)
            self.weights[group] = mixing @ axes

    def _most_free(self, variance: np.ndarray) -> np.ndarray:
        """Return a mask of the included weights, or of those that let the functions vary most."""
        is_sparse = all(prior.exclusion for prior in self.target.priors[0])
        most = _MOST_IN_HAMILTONIAN
        most = most if is_sparse else min(_DENSE_IN_HAMILTONIAN * len(variance), most)
        if np.count_nonzero(variance) <= most:
            return variance > 0
        reach = variance * self.rng.uniform(0.5, 1.0, variance.shape)  # so that ties take turns
        if not is_sparse:
            columns = self.target.columns(0)[:]
            reach *= np.einsum("ij,ij->i", columns, columns)
        return reach > np.partition(reach, -most - 1, axis=None)[-most - 1]

    def leapfrog(self, latent: np.ndarray) -> bool:
        """Make a Hamiltonian move on all functions at once. Return whether it held no weight.

        The mass matrix is the Hessian of the surrogate's posterior.
        """
        target, terms, rng = self.target, self.target.terms, self.rng
        variance = np.array([self.variances(group) for group in range(len(latent))])
        is_free = self._most_free(variance)
        free = functions, _ = is_free.nonzero()
        if len(functions):
            columns = np.concatenate([target.columns(k)[mask] for k, mask in enumerate(is_free)])
            precisions, sizes = 1 / variance[free], terms.units[functions]
            mass = self.surrogate.near(None, self.power, {})[0].gram(columns, functions)
            mass *= sizes * sizes[:, None]
            mass.flat[:: len(mass) + 1] += precisions + 1e-10 * mass.diagonal()
            root = np.ascontiguousarray(dtrtri(np.linalg.cholesky(mass), lower=1)[0])
            exact = self._exact(np.arange(len(latent)), latent)
            level, weights = np.array([exact(latent)]), self.weights[free]
            entries = Entries(columns, functions.copy(), terms.units, weights, latent, level)
            given = np.arange(len(weights)), precisions, root, self.steps["leapfrog"], rng
            self._leapt("leapfrog", exact.run(move_weights, entries, *given))
            self.weights[free] = weights
        return len(functions) == np.count_nonzero(variance)

    def move_noise(self) -> None:
        """Move the parameters with the function held, as no surrogate suits heavy tails well."""
        actual = self.weights * self.target.terms.units[:, None]

        def level(target: Target) -> float:
            units, groups = target.terms.units[:, None], range(len(target.groups))
            variance = np.array([self.variances(group, target) for group in groups]) * units**2
            prior = np.sum(actual**2 / variance + np.log(variance), where=variance > 0) / 2
            fit = self.power * target.log_likelihood(target.latent(actual / units))
            return fit - prior + target.model.log_prior(target.point, True)

        present = level(self.target)
        for name in self.parameters * _NOISE_PASSES:
            model, point = self.target.model, self.target.point
            step = self.steps[name] * self.rng.standard_normal(np.shape(point[name]))
            moved = Target(model, point | {name: point[name] + step}, self.target)
            if self.accepts((trial := level(moved)) - present, name):
                self.target, present = moved, trial
        self.weights = actual / self.target.terms.units[:, None]

    def stretch(self, latent: np.ndarray) -> None:
        """Scale the weights together with their prior, along which separable classes drift."""
        target = self.target
        n_held = target.n_fixed * self.rng.integers(2)  # half the time, fixed columns stretch too
        held = self.weights[:, :n_held] @ target.terms.fixed[:n_held]
        level = target.terms.offset + target.terms.units[:, None] * held

        def objective(log_factor: float) -> float:
            stretched = level + np.exp(log_factor) * (latent - level)
            total = self.power * target.log_likelihood(stretched)
            for group, (priors, blocks) in enumerate(zip(target.priors, self.scales, strict=True)):
                for prior, scales in zip(priors, blocks, strict=True):
                    scales.shared[: 2 if prior.slab_scale else 1] += 2 * log_factor
                    total += shared_log_density(prior, *scales.shared)
                spread = self.variances(group)[n_held:] * np.exp(-2 * log_factor)
                weights, spread = self.weights[group, n_held:][spread > 0], spread[spread > 0]
                total -= 0.5 * np.sum(weights**2 / spread + np.log(spread))
            return total

        kept = [(scales, scales.shared.copy()) for blocks in self.scales for scales in blocks]
        move = "stretch", bool(n_held)
        before, log_factor = objective(0.0), self.steps[move] * self.rng.standard_normal()
        if self.accepts(objective(log_factor) - before, move):
            self.weights[:, n_held:] *= np.exp(log_factor)
            latent[:] = level + np.exp(log_factor) * (latent - level)
        else:
            for scales, shared in kept:
                scales.shared[:] = shared
