"""Chains on a posterior, and bridge sampling from their draws to those of a proposal."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logsumexp, softmax

from bayeskern.evidence.ascent import Optimum
from bayeskern.inference.diagnostics import convergence
from bayeskern.inference.importance import MultivariateT, log_mean_exp
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import LatentModel, Point, flattened, unflattened
from bayeskern.solvers.shrinkage import Scales, Shrinkage, shared_log_density
from bayeskern.support.rows import evenly_spaced

WIDEST_GAP = 4.0
"""In nats. Beyond it, only many draws show that the two sides overlap."""
HOPELESS = -1e12
"""Stands for a log weight of −∞."""

_LEAST_OVERLAP = 5.0  # draws of each side that could have come from the other
_DEGREES = 6.0  # of freedom, for tails that are heavier than a posterior's
N_CHAINS = 4

_LEAST_WARM_UP, _LEAST_SPACING = 30, 5
_WARM_UP_PER_ENTRY = 10
_ENOUGH_DRAWS, _MOST_LENGTHENING = 20, 4  # effective ones, to fit a proposal to
_LEAST_REWEIGHTED, _LEAST_EFFICIENCY = 120, 0.7

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""``run(task, items)`` maps a task over independent items."""


class Estimate(NamedTuple):
    """log Z, in the units of y."""

    log_z: float
    se: float
    lower: float  # the median log weight of the runs up
    upper: float  # and of the runs down
    has_met: bool = True  # whether the two overlap enough for `se` to be believed


def bridge(up: np.ndarray, down: np.ndarray, n_chains: int = 1) -> Estimate:
    """Join equal numbers of log weights from both sides, by Bennett's acceptance ratio.

    Those ``up`` are independent. Those ``down`` may come from several Markov chains, in turn.
    """
    up, down = (np.fmax(side, HOPELESS) for side in (up, down))

    def imbalance(log_z: float) -> float:
        return logsumexp(log_expit(up - log_z)) - logsumexp(log_expit(log_z - down))

    both = np.concatenate([up, down])
    log_z = brentq(imbalance, both.min() - 1, both.max() + 1, maxiter=500)
    shares = softmax(log_expit(up - log_z)), softmax(log_expit(log_z - down))
    variances = [len(up) * np.var(share, ddof=1) for share in shares]
    if n_chains > 1:  # a chain's draws may be alike
        totals = np.bincount(np.arange(len(down)) % n_chains, shares[1] - 1 / len(down))
        variances[1] = max(variances[1], n_chains * np.var(totals, ddof=1))
    lower, upper = float(np.median(up)), float(np.median(down))
    has_met = abs(upper - lower) <= WIDEST_GAP or expit(up - log_z).sum() >= _LEAST_OVERLAP
    # Where the two sides hardly meet, all that is known is that log Z lies between them.
    se = max(float(np.sqrt(sum(variances))), 0.0 if has_met else abs(upper - lower) / 4)
    return Estimate(log_z, se, lower, upper, bool(has_met))


class BridgeProposal:
    """A Student-t distribution fitted to draws of a point, which may have no entries."""

    def __init__(self, points: Sequence[Point], n_effective: float) -> None:
        self.template = points[0]
        draws = np.array([flattened(point, self.template) for point in points])
        mean, self.size = draws.mean(axis=0), draws.shape[1]
        covariance = (draws - mean).T @ (draws - mean) / len(draws)
        # Few effective draws show correlations that are not there.
        shrinkage = self.size / (self.size + n_effective)
        diagonal = np.diag(np.diag(covariance) + 1e-24)
        root = np.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * diagonal)
        self.student = MultivariateT(mean, root, _DEGREES + self.size)

    def draw(self, rng: np.random.Generator) -> Point:
        return unflattened(self.student.draw(1, rng)[0], self.template)

    def log_density(self, point: Point) -> float:
        return float(self.student.log_density(flattened(point, self.template)))


class Position(NamedTuple):
    """What a chain holds of one predictor."""

    scales: list[list[Scales]]
    weights: np.ndarray
    priors: list[list[Shrinkage]]

    @classmethod
    def of(cls, chain: Chain) -> Self:
        scales = [[Scales(*map(np.copy, block)) for block in group] for group in chain.scales]
        return cls(scales, chain.weights.copy(), chain.target.priors)

    def restore(self, chain: Chain) -> Chain:
        """Move a chain here. What warm-up tuned stays behind, so that all runs move alike."""
        chain.weights = self.weights.copy()
        for group, kept in zip(chain.scales, self.scales, strict=True):
            for scales, earlier in zip(group, kept, strict=True):
                for name in ("local", "included", "shared", "noise"):
                    getattr(scales, name)[:] = getattr(earlier, name)
        return chain

    def log_prior_ratio(self, factor: float) -> float:
        """Return what the log prior gains if the scale of each τ's prior is multiplied."""
        return sum(
            shared_log_density(prior._replace(scale=factor * prior.scale), *scales.shared)
            - shared_log_density(prior, *scales.shared)
            for priors, group in zip(self.priors, self.scales, strict=True)
            for prior, scales in zip(priors, group, strict=True)
        )


class Snapshot(NamedTuple):
    """A draw from the posterior: the hyperparameters, and each predictor's position."""

    point: Point
    positions: list[Position]


class Explorer:
    """Several chains. ``history`` holds the draws since warm-up, a chain's at every `N_CHAINS`."""

    def __init__(self, model: LatentModel) -> None:
        self.model, self.history = model, list[Snapshot]()
        self.size = sum(map(np.size, model.start().values()))
        self.n_warm_up = _LEAST_WARM_UP + _WARM_UP_PER_ENTRY * self.size
        self.spacing = _LEAST_SPACING + self.size
        self.sweeps = 0

    def _advance(self, count: int, is_warm_up: bool) -> list[list[Snapshot]]:
        """Move every chain this many steps, and return where each has been."""
        raise NotImplementedError

    def surrogates(self) -> list[Any]:
        """Return the Gaussian stand-in for each predictor's likelihood that warm-up has found."""
        raise NotImplementedError

    def warm_up(self) -> None:
        self._advance(self.n_warm_up, True)
        self.sweeps += N_CHAINS * self.n_warm_up

    def advance(self, count: int) -> list[Snapshot]:
        """Return every draw of this many more steps."""
        draws = [draw for step in zip(*self._advance(count, False), strict=True) for draw in step]
        self.history += draws
        self.sweeps += len(draws)
        return draws

    def spaced(self, count: int) -> list[Snapshot]:
        """Return at least this many new draws, far enough apart to be nearly independent."""
        rounds = (self.advance(self.spacing) for _ in range(-(-count // N_CHAINS)))
        return [draw for draws in rounds for draw in draws[-N_CHAINS:]]

    def proposal(self, most_sweeps: float) -> BridgeProposal:
        """Return a distribution like the hyperparameters' posterior, from draws of its own."""
        if not self.size:
            return BridgeProposal([{}], 1.0)
        count = self.n_warm_up
        while True:
            self.advance(count)
            points = [draw.point for draw in self.history]
            flat = np.array([flattened(point, point) for point in points])
            ess = convergence(flat.reshape(-1, N_CHAINS, self.size).swapaxes(0, 1))["ess"]
            count = len(points) // N_CHAINS
            is_long = count >= _MOST_LENGTHENING * self.n_warm_up
            if not ess < _ENOUGH_DRAWS or is_long or self.sweeps + len(points) > most_sweeps:
                return BridgeProposal(points, ess)

    def sensitivity(self, factor: float, other: LatentModel | None = None) -> float:
        """Return the change in log Z when the scale of each τ's prior is multiplied by a factor.

        ``other`` is the model with other priors on its hyperparameters too.
        """

        def on_scales(draws: list[Snapshot]) -> np.ndarray:
            return np.array([sum(p.log_prior_ratio(factor) for p in d.positions) for d in draws])

        def on_points(draws: list[Snapshot]) -> np.ndarray:
            pairs = ((other or self.model, 1), (self.model, -1))
            return np.array([sum(s * m.log_prior(d.point, True) for m, s in pairs) for d in draws])

        if (missing := _LEAST_REWEIGHTED - len(self.history)) > 0:
            self.advance(-(-missing // N_CHAINS))
        ratios = np.zeros(len(self.history)) if other is None else on_points(self.history)
        if other is None or np.sum(softmax(ratios) ** 2) * len(ratios) < 1 / _LEAST_EFFICIENCY:
            return float(log_mean_exp(ratios + on_scales(self.history)))
        # The data leave some hyperparameter to its prior, so these draws cannot stand for those.
        moved = self.under(other)
        moved.warm_up()
        draws = moved.advance(self.n_warm_up)
        change = bridge(ratios[evenly_spaced(len(ratios), len(draws))], on_points(draws))
        return float(change.log_z + log_mean_exp(on_scales(draws)))

    def under(self, model: LatentModel) -> Self:
        """Return chains that go on from these, on a model that differs only in its priors."""
        raise NotImplementedError


def _steps(count: int, is_warm_up: bool, chain: Chain) -> tuple[Chain, list[Snapshot]]:
    draws = []
    for _ in range(count):
        chain.step(adaptation=is_warm_up * chain.learning_rate)
        if not is_warm_up:
            draws.append(Snapshot(chain.target.point, [Position.of(chain)]))
    return chain, draws


class ChainExplorer(Explorer):
    """The collapsed sampler on a model with one predictor, from a type-II optimum of it."""

    def __init__(
        self, model: LatentModel, start: Optimum, rng: np.random.Generator, run: Mapper
    ) -> None:
        super().__init__(model)
        target, self.run = Target(model, model.start() | start.point), run
        self.chains = [Chain(target, stream) for stream in rng.spawn(N_CHAINS)]
        for chain in self.chains:
            chain.start_near(start)

    def _advance(self, count: int, is_warm_up: bool) -> list[list[Snapshot]]:
        outcomes = self.run(partial(_steps, count, is_warm_up), self.chains)
        self.chains = [chain for chain, _ in outcomes]
        for chain in self.chains if is_warm_up else ():
            chain.learn_from(self.chains)
        return [draws for _, draws in outcomes]

    def surrogates(self) -> list[Any]:
        return [self.chains[0].surrogate]

    def under(self, model: LatentModel) -> Self:
        result = copy.copy(self)
        result.model, result.history, result.chains = model, [], []
        for chain in self.chains:
            moved = Chain(Target(model, chain.target.point), chain.rng.spawn(1)[0])
            result.chains.append(Position.of(chain).restore(moved))
        return result
