"""Moves on a model's hyperparameters, such as a dispersion or a kernel's widths.

Weights that were held would pin them, so the weights are integrated out under a conjugate
likelihood, and otherwise carried from one surrogate posterior to the next.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayeskern.mcmc.moves.coupling import Conditional, Coupling
from bayeskern.mcmc.moves.proposals import Proposal
from bayeskern.mcmc.moves.scales import ScaleMoves
from bayeskern.mcmc.sweeps.collapsed import (
    Collapsed,
    System,
    draw_noise,
    draw_noise_rates,
    log_marginal,
)
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import flattened, unflattened
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, shared_log_density

_ENTRIES_PER_MOVE = 4
_MOST_REMEMBERED = 2_000


class _Outcome(NamedTuple):
    """A point, its log density, and what gives the weights there."""

    target: Target
    level: float
    weights: np.ndarray
    factors: list[tuple[Conditional, tuple[System, Collapsed]]]


class Walk:
    """Moves some entries of a chain's point, together with each ridge block's τ.

    That τ is the function's amplitude, which trades closely against a kernel's widths.
    """

    def __init__(self, chain: ScaleMoves, names: Sequence[str]) -> None:
        self.chain, self.names, self.n_steps = chain, names, 0
        self.ridges = [
            (group, block)
            for group, priors in enumerate(chain.target.priors)
            for block, prior in enumerate(priors)
            if prior.family == RIDGE
        ]
        self._surrogate = chain.surrogate
        self.proposal = Proposal(len(self._values()))
        self.history: deque[np.ndarray] = deque(maxlen=_MOST_REMEMBERED)

    def recent(self) -> np.ndarray:
        """Return the values after each step, without the first third."""
        return np.array(self.history)[len(self.history) // 3 :]

    def _values(self) -> np.ndarray:
        point, scales = self.chain.target.point, self.chain.scales
        amplitudes = [scales[group][block].shared[GLOBAL] for group, block in self.ridges]
        return np.append(flattened(point, self.names), amplitudes)

    def _place(self, values: np.ndarray) -> tuple[dict[str, np.ndarray], float]:
        """Set the amplitudes; return the point and the log prior of both."""
        chain, count = self.chain, len(values) - len(self.ridges)
        like = {name: chain.target.point[name] for name in self.names}
        point = chain.target.point | unflattened(values[:count], like)
        log_prior = chain.target.model.log_prior(point, True)
        for (group, block), value in zip(self.ridges, values[count:], strict=True):
            shared = chain.scales[group][block].shared
            shared[GLOBAL] = value
            log_prior += shared_log_density(chain.target.priors[group][block], *shared)
        return point, log_prior

    def _posteriors(self, target: Target) -> list[Conditional]:
        chain, shared_surrogate, groups = self.chain, self._surrogate, range(len(target.groups))
        rows = (
            chain.surrogate_rows(group, chain.power, target, surrogate=shared_surrogate)
            for group in groups
        )
        return [chain.conditional(*pair, target, shared_surrogate) for pair in enumerate(rows)]

    def _integrated(self, target: Target, rates: list[np.ndarray]) -> _Outcome:
        factors = [(posterior, posterior.factorize()) for posterior in self._posteriors(target)]
        level = self.chain.power * target.log_likelihood(target.terms.y)
        for (posterior, (system, collapsed)), rate in zip(factors, rates, strict=True):
            level += log_marginal(collapsed, system.n_rows, posterior.noise, rate)
        return _Outcome(target, level, self.chain.weights, factors)

    def _excess(self, target: Target, at: list[Conditional], weights: np.ndarray) -> float:
        """Return the exact log likelihood less the surrogate's."""
        latent = target.latent(weights)
        parts = (latent - target.terms.offset) / target.terms.units[:, None]
        pairs = zip(at, parts, strict=True)
        surrogate = sum(function.log_likelihood(part[None]) for function, part in pairs)
        return self.chain.power * target.log_likelihood(latent) - surrogate

    def _carried(self, target: Target, couplings: list[Coupling]) -> _Outcome:
        at = self._posteriors(target)
        carried, log_z = zip(*map(Coupling.carry, couplings, at), strict=True)
        weights = np.concatenate(carried)
        return _Outcome(target, self._excess(target, at, weights) + sum(log_z), weights, [])

    def step(self) -> None:
        chain, target, rng = self.chain, self.chain.target, self.chain.rng
        noises = [chain.noise(group) for group in range(len(target.groups))]
        self._surrogate = chain.surrogate if target.rows else chain.loosened()
        learns_noise, values = target.terms.learns_noise, self._values()
        if target.rows:
            rates = [
                draw_noise_rates(noise, rng) if learns_noise else 0 * noise for noise in noises
            ]
            present = self._integrated(target, rates)
        else:
            at = self._posteriors(target)
            pairs = zip(at, target.groups, strict=True)
            couplings = [
                Coupling(posterior, chain.weights[group], rng) for posterior, group in pairs
            ]
            log_z = sum(coupling.log_z for coupling in couplings)
            level = self._excess(target, at, chain.weights) + log_z
            present = _Outcome(target, level, chain.weights, [])
        # Warm-up is too short to learn a shape in many dimensions, so learning only dies away.
        self.n_steps += 1
        rate = 2 * (self.n_steps + 4) ** -0.6 * bool(chain.adaptation or chain.n_adapted)
        level = present.level + self._place(values)[1]
        per_move = _ENTRIES_PER_MOVE if self.proposal.is_fitted else _ENTRIES_PER_MOVE // 2
        for _ in range(1 + len(values) // per_move):
            move = self.proposal.draw(values, rng)
            (point, trial_level), trial = self._place(move.values), present
            try:
                if trial_level > -np.inf:
                    moved = Target(target.model, point, present.target)
                    if target.rows:
                        trial = self._integrated(moved, rates)
                    else:
                        trial = self._carried(moved, couplings)
            except np.linalg.LinAlgError:
                trial_level = -np.inf
            trial_level += trial.level
            if accepted := chain.accepts(trial_level - level + move.log_odds):
                present, level, values = trial, trial_level, move.values
            self.proposal.learn(move, accepted, rate)
        self._place(values)
        self.history.append(values)
        chain.target, chain.weights = present.target, present.weights
        for group, (posterior, factors) in enumerate(present.factors):
            if learns_noise:
                draw_noise(posterior.noise, rates[group], factors[1].misfit, factors[0].n_rows, rng)
            chain.weights[target.groups[group]] = posterior.draw(factors, posterior.noise, rng)
