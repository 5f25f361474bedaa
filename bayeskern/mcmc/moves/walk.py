"""Moves on a model's hyperparameters, such as a dispersion or a kernel's widths.

Weights that were held would pin them, so the weights are integrated out under a conjugate
likelihood, and otherwise carried from one surrogate posterior to the next.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayeskern.mcmc.moves.coupling import Conditional, Coupling
from bayeskern.mcmc.moves.scales import ScaleMoves
from bayeskern.mcmc.moves.weights import FIRST_STEP, TARGET_ACCEPTANCE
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

_JOINT_ACCEPTANCE = 0.25
_SINGLE_SHARE = 0.1  # of the moves, for a parameter that the fitted shape does not suit
_DEGREES = 8.0  # of freedom; the tails must not be lighter than the posterior's
_STATES_PER_INDEPENDENT = 4
_ENTRIES_PER_MOVE = 4
_MOST_REMEMBERED = 2_000


class Move(NamedTuple):
    values: np.ndarray
    log_odds: float  # the log of the reverse move's density over this one's
    entry: int  # the one that it changes, or -1 for all


class Proposal:
    """A random walk on one entry at a time, until `fit` has been given earlier states.

    From then on it is autoregressive around a multivariate t. Its step is 1, an independent
    draw, where the t fits the posterior well, and shrinks to a random walk of the posterior's own
    shape where it does not.
    """

    def __init__(self, size: int) -> None:
        self.steps = np.full(size + 1, FIRST_STEP)  # the joint step is the last
        self.mean, self.root = np.zeros(size), np.zeros((0, 0))

    @property
    def is_fitted(self) -> bool:
        return bool(len(self.root))

    def fit(self, states: np.ndarray) -> None:
        """Take the mean and the covariance of states, shrunk to the single steps if too few."""
        size, self.mean = len(self.mean), states.mean(axis=0)
        covariance = np.cov(states, rowvar=False, ddof=0).reshape(size, size)
        apart = np.maximum(covariance.diagonal(), (self.steps[:-1] / 2.4) ** 2)
        share = size / (size + len(states) / _STATES_PER_INDEPENDENT)
        self.root = np.linalg.cholesky((1 - share) * covariance + share * np.diag(apart))

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Move:
        size = len(values)
        if not self.is_fitted or rng.random() < _SINGLE_SHARE:
            entry, moved = int(rng.integers(size)), values.copy()
            moved[entry] += self.steps[entry] * rng.standard_normal()
            return Move(moved, 0.0, entry)
        old, step = solve_triangular(self.root, values - self.mean, lower=True), self.steps[-1]
        spread = np.sqrt((_DEGREES + old @ old) / rng.chisquare(_DEGREES + size))
        new = np.sqrt(1 - step**2) * old + step * spread * rng.standard_normal(size)
        log_odds = (_DEGREES + size) / 2 * np.log((_DEGREES + new @ new) / (_DEGREES + old @ old))
        return Move(self.mean + self.root @ new, float(log_odds), -1)

    def learn(self, move: Move, accepted: bool, rate: float) -> None:
        """Bring the step of a move towards its best rate of acceptance."""
        aim = _JOINT_ACCEPTANCE if move.entry < 0 else TARGET_ACCEPTANCE
        self.steps[move.entry] *= np.exp(rate * (accepted - aim) * (1 if move.entry < 0 else 2))
        self.steps[-1] = min(self.steps[-1], 1.0)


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
            chain.surrogate_rows(k, chain.power, target, None, shared_surrogate) for k in groups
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
            rates = [draw_noise_rates(v, rng) if learns_noise else 0 * v for v in noises]
            present = self._integrated(target, rates)
        else:
            at = self._posteriors(target)
            pairs = zip(at, target.groups, strict=True)
            couplings = [Coupling(posterior, chain.weights[span], rng) for posterior, span in pairs]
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
