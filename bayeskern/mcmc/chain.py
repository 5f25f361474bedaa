"""One chain of the collapsed sampler, for any model and any likelihood.

The compiled sweeps need Gaussian rows. A likelihood is Gaussian already, or becomes so given
auxiliary variables, or else has its moves shaped by a surrogate and judged by itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Self

import numpy as np

from bayeskern.inference.variables import Draw
from bayeskern.likelihoods import Likelihood
from bayeskern.mcmc.moves.modes import Core, Jumps, scout
from bayeskern.mcmc.moves.scales import ScaleMoves
from bayeskern.mcmc.moves.walk import Walk
from bayeskern.mcmc.sweeps.collapsed import collapse, log_marginal
from bayeskern.mcmc.sweeps.spaces import Columns, GaussianRows
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import flattened
from bayeskern.solvers.greedy import data_term
from bayeskern.solvers.grouped import GroupMoves
from bayeskern.solvers.shrinkage import LEAST_CANDIDATES, RIDGE, Scales, log_prior, variances

WATCHED_ROWS = 12

_STEPS_PER_LESSON = 25  # of warm-up
_JUMP_SHARE, _PRIOR_SLICE_SHARE = 0.5, 0.2  # of the steps
_SLICES, _DRAWS_PER_SURROGATE = 3, 2
_USUAL_ACTIVE, _MOST_ACTIVE_IN_TEAM = 10, 80
_CANDIDATES_PER_ACTIVE, _NEIGHBOURS = 3, 10
_STEADY = 0.2
_PROMINENT, _CHANCE_PER_SHARE = 1.5, 12.0


class Chain(ScaleMoves):
    """``walked`` names the entries of the point that it moves; by default, all."""

    def __init__(
        self, target: Target, rng: np.random.Generator, walked: Sequence[str] | None = None
    ) -> None:
        super().__init__(target, rng)
        walked = list(target.point) if walked is None else walked
        self.walk = Walk(self, walked) if walked else None
        self.parameters = tuple(name for name in walked if name not in target.model.basis_inputs)
        self.cores: dict[tuple[int, int], list[Core]] = {}
        self.jumps: dict[tuple[int, int], Jumps] = {}
        self.usage = {
            (group, block): Usage(len(self.scales[group][block].local))
            for group, priors in enumerate(target.priors)
            for block, prior in enumerate(priors)
            if prior.exclusion
        }
        self._n_active, self._n_drawn = float(_USUAL_ACTIVE * len(self.scales)), 0
        self._group_moves = {
            block: GroupMoves(leaders, target.space(0, block).columns[:])
            for block, leaders in enumerate(target.leaders)
            if np.any(leaders >= 0)
        }

    @property
    def learning_rate(self) -> float:
        """The ``adaptation`` that suits the next step of warm-up."""
        return 2 * (self.n_adapted + 5) ** -0.6

    def step(self, power: float = 1.0, adaptation: float = 0.0) -> None:
        """Sweep once, with the likelihood raised to ``power``. Only warm-up should adapt."""
        self.power, self.adaptation = power, adaptation
        if adaptation and not self.target.rows:
            self.adapt(self.target.latent(self.weights))
        if self.walk:
            with np.errstate(all="ignore"):  # a proposal that overflows is rejected
                self.walk.step()
                if self.target.terms.likelihood.has_noise and not self.target.rows:
                    self.move_noise()
        for group, rows in enumerate(self.target.rows):
            self._sweep(group, rows, power)
        if not self.target.rows:
            with np.errstate(all="ignore"):
                self._update_functions()
        if adaptation:
            self._learn()

    def _update_functions(self) -> None:
        target, terms, rng = self.target, self.target.terms, self.rng
        latent, counts, unswept = target.latent(self.weights), self.power * terms.weights, []
        sparse = [block for block, prior in enumerate(target.priors[0]) if prior.exclusion]
        # Auxiliary variables slow the mixing, and repay that only where there are many weights.
        is_few = sparse and target.is_simple and self._n_active <= _MOST_ACTIVE_IN_TEAM
        augment = partial(terms.likelihood.augment, terms.y, latent, counts)
        for group, priors in enumerate(target.priors):
            if not is_few and (pseudo := augment(group, rng)):
                self._sweep(group, target.rows_of(pseudo, group), 1.0)
                continue
            unswept.append(group)
            for block, prior in enumerate(priors):
                attempt = None
                for jump in self._jumps(group, block):
                    attempt = attempt or self.carrier(group, block, latent)
                    attempt(*jump)
                if not prior.exclusion and not (self.walk and prior.family == RIDGE):
                    self.propose_scales(group, block, latent)
        if not unswept:
            return
        if len(unswept) < len(latent):
            latent = target.latent(self.weights)
        teams = self._teams(unswept) if sparse else []
        for block, groups in product(sparse, teams):
            self.shear(groups, block, latent)
        # One team that holds every weight has made its own moves on them all.
        is_one_team = target.is_simple and len(teams) == 1
        is_whole = is_one_team or self.leapfrog(latent)
        for group in () if is_one_team and self.power == 1 else unswept:
            if not (is_whole or target.is_simple):  # a single block's sweep moves all its weights
                self.slice_weights(group, latent, self.power, _SLICES)
            # A surrogate's tails can be lighter than the likelihood's, and would trap a chain.
            if self.power < 1 or rng.random() < _PRIOR_SLICE_SHARE:
                self.slice_weights(group, latent, 0.0)
        self.stretch(latent)

    def _teams(self, groups: list[int]) -> list[np.ndarray]:
        """Split functions by lot into those that are swept together, which helps rivals."""
        count = min(int(np.ceil(self._n_active / _MOST_ACTIVE_IN_TEAM)), (len(groups) + 1) // 2)
        count = max(count, 1) if self.surrogate.has_rivals else len(groups)
        if count == 1:
            return [np.array(groups)]
        return np.array_split(self.rng.permutation(groups), count)

    def _jumps(self, group: int, block: int) -> Iterator[tuple[Scales, float]]:
        """Yield other active sets with their log odds, each from the state that then stands."""
        prior, group_scales = self.target.priors[group][block], self.scales[group]
        # Among few columns a sweep costs less than a jump, and crosses between modes more easily.
        share = min(_JUMP_SHARE, 0.05 + len(self.scales[group][block].local) / 400)
        if (jumps := self.jumps.get((group, block))) and self.rng.random() < share:
            yield from filter(None, [jumps.propose(prior, group_scales[block], self.rng)])
        if moves := self._group_moves.get(block):
            yield from moves.propose(prior, lambda: group_scales[block], self.rng)

    def _sweep(self, group: int, rows: GaussianRows, power: float) -> None:
        """Update each block's scales with its weights integrated out, then draw the weights."""
        target, span, blocks = self.target, self.target.groups[group], self.scales[group]
        for block, prior in enumerate(target.priors[group]):
            space, left = target.space(group, block), self.beside(group, block, rows)
            levels: list[float] = []
            for jump in self._jumps(group, block):
                for scales in (blocks[block], jump[0])[len(levels) :]:
                    system = space.system(used := np.flatnonzero(scales.included), left, power)
                    variance = variances(prior, scales.local[used], scales.shared)
                    collapsed = collapse(system, variance)
                    levels.append(log_marginal(collapsed, 0.0, scales.noise, 0 * scales.noise))
                if accepted := self.accepts(levels[1] - levels[0] + jump[1]):
                    blocks[block] = jump[0]
                levels = [levels[accepted]]
            given = left, power, prior, blocks[block], target.terms.learns_noise
            drawn = space.sweep(*given, self.adaptation, self.rng)
            self.weights[span, slice(None) if target.is_simple else target.places[block]] = drawn
        if not target.is_simple:  # blocks that could stand in for each other would mix slowly
            self.redraw(group, rows.tempered(power))

    def _learn(self) -> None:
        """Keep up with a step of warm-up, and now and then fit the proposals to all so far."""
        self.n_adapted += 1
        is_lesson = self.n_adapted % _STEPS_PER_LESSON == 0
        self._note_usage()
        for key, usage in self.usage.items() if is_lesson or self.n_adapted == 1 else ():
            columns, n_rivals = self.target.space(*key).columns, min(len(self.scales), 3)
            usage.focus(columns, n_rivals, self._is_named(key[1]))
            self.scales[key[0]][key[1]].chances[:] = usage.least_chances
            self._n_active = sum(each.shares.sum() for each in self.usage.values())
        if self.n_adapted == _STEPS_PER_LESSON:
            for group, priors in enumerate(self.target.priors):
                for block, prior in enumerate(priors):
                    if prior.family != RIDGE:
                        self._scout(group, block)
        if is_lesson:
            self.learn_from([self])

    def _note_usage(self) -> None:
        for (group, block), usage in self.usage.items():
            usage.add(self.scales[group][block].included)

    def _is_named(self, block: int) -> bool:
        """Whether a block's bases are columns of data, and not a kernel's."""
        target, span = self.target, self.target.terms.blocks[block].span
        return not (target.model.basis_inputs or np.any(target.terms.design.home_rows[span] >= 0))

    def _scout(self, group: int, block: int) -> None:
        """Look for other modes. Kernel bases have near twins, by which the sweeps pass freely."""
        target, leaders = self.target, self.scales[group][block].leaders
        if not self._is_named(block):
            return
        rows = self.beside(group, block, self.surrogate_rows(group, 1.0))
        noise = self.noise(group) * (not target.terms.learns_noise)
        columns, prior = target.space(group, block).columns[:], target.priors[group][block]
        self.cores[group, block] = [
            {column: value for column, value in core.items() if leaders[column] < 0}
            for core in scout(columns, rows, prior, noise, self.rng)
        ]

    def learn_from(self, chains: Sequence["Chain"]) -> None:
        """Fit the proposals to what some chains of the same model have seen."""
        if self.n_adapted:
            self._pool(chains)
        for key in self.cores:
            faint = 1 / self.surrogate_rows(key[0], 1.0).weights.sum()
            self.jumps[key] = Jumps([core for chain in chains for core in chain.cores[key]], faint)
        if self.walk and len(self.walk.history) > _STEPS_PER_LESSON:
            states = np.vstack([chain.walk.recent() for chain in chains if chain.walk])
            self.walk.proposal.fit(states)

    def _pool(self, chains: Sequence["Chain"]) -> None:
        """Take the working sets' chances and the surrogate from the chains' running means."""
        for (group, block), usage in self.usage.items():
            pooled = [chain.usage[group, block] for chain in chains]
            self.scales[group][block].chances[:] = usage.chances(pooled)
        self._n_active = sum(usage.shares.sum() for usage in self.usage.values())
        if not self.target.rows:
            sums = np.mean([chain.average.sums for chain in chains], axis=0)
            self.surrogate = replace(self.average, sums=sums)

    def log_likelihood(self, power: float = 1.0) -> float:
        """Return log p(y | state)^power; a conjugate one has the weights integrated out."""
        target = self.target
        if not target.rows:
            return power * target.log_likelihood(target.latent(self.weights))
        (rows,), variance, noise = target.rows, self.variances(0), self.noise(0)
        if target.is_simple:
            used = np.flatnonzero(variance)
            collapsed = collapse(target.space(0, 0).system(used, rows, power), variance[used])
        else:
            collapsed = self.conditional(0, rows.tempered(power)).factorize()[1]
        fit = data_term(collapsed.misfit, power * rows.n_rows, noise)
        jacobian = power * np.log(target.terms.noise_sd).sum(axis=0) @ target.terms.weights
        jacobian -= power * target.terms.log_jacobian
        return fit - 0.5 * len(noise) * collapsed.log_det - jacobian

    def _watch(self, latent: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density of all but the scales, and the fit at some rows."""
        target, terms = self.target, self.target.terms
        level = target.model.log_prior(target.point, True)
        level += self.scales[0][0].evidence[0] if target.rows else target.log_likelihood(latent)
        return level, terms.likelihood.watched(terms.y, latent)[:, rows]

    def sample(self, count: int, thin: int = 1) -> Draw:
        """Advance a model with one block, and return ``count`` states ``thin`` sweeps apart."""
        n_groups, (n_functions, n_bases) = len(self.scales), self.weights.shape
        terms, is_plain = self.target.terms, bool(self.target.rows) and not self.walk
        rows = spread_rows(len(terms.weights), terms.likelihood)
        n_scales = len(self.scales[0][0].local)
        draws = Draw(
            np.empty((count, n_functions, n_bases)),
            np.empty((count, len(self.noise(0)))),
            np.empty((count, n_groups, n_scales)),
            np.empty((count, n_groups, n_scales), dtype=bool),
            np.empty((count, n_groups, 2)),
            np.empty((count, sum(map(np.size, self.target.point.values())))),
            np.empty(count),
        )
        units, fits = np.tile(terms.units, (count, 1)), []
        for index in range(count):
            for _ in range(thin):
                self.step()
                self._note_usage()
            draws.weights[index], draws.noise[index] = self.weights, self.noise(0)
            for group, (scales,) in enumerate(self.scales):
                draws.local[index, group] = scales.local
                draws.included[index, group] = scales.included
                draws.shared[index, group] = scales.shared
            if is_plain:
                draws.log_density[index] = scales.evidence[0]
                continue
            latent = self.target.latent(self.weights)
            draws.log_density[index], fit = self._watch(latent, rows)
            if not self.target.rows and self._n_drawn % _DRAWS_PER_SURROGATE == 0:
                self.adapt(latent)
            self._n_drawn += 1
            units[index] = self.target.terms.units
            fits.append(fit)
            draws.hyper[index] = flattened(self.target.point, self.target.point)
        for group, (prior,) in enumerate(self.target.priors):
            stored = draws.local[:, group], draws.included[:, group], draws.shared[:, group]
            draws.log_density[:] += log_prior(prior, *stored, self.scales[group][0].leaders)
        fit = draws.weights @ self.target.columns(0)[:][:, rows] if is_plain else np.array(fits)
        draws.weights[:] *= units[..., None]
        draws.noise[:] *= units[:, : draws.noise.shape[1]] ** 2
        return draws._replace(fit=fit.reshape(count, -1))


def spread_rows(n_rows: int, likelihood: Likelihood) -> np.ndarray:
    """Return rows spread over the data: more where most will be too certain to be worth a look."""
    count = WATCHED_ROWS * (10 if likelihood.is_separable else 1)
    return np.unique(((np.arange(count) + 0.5) / count * n_rows).astype(int))


class Usage:
    """``shares`` is a running mean of the indicators, which soon forgets the earliest ones."""

    def __init__(self, n_bases: int) -> None:
        self.shares, self.least_chances, self._count = np.zeros(n_bases), np.ones(n_bases), 0

    def add(self, included: np.ndarray) -> None:
        self._count += 1
        self.shares += 3 / (self._count + 2) * (included - self.shares)

    def focus(self, columns: Columns, n_rivals: int, is_named: bool) -> None:
        """Set the least chances, so that there are a few candidates for each active basis.

        Among many candidates, those most like a basis in steady use are always looked at.
        ``n_rivals`` functions are swept together, and share the least number of candidates.
        Where bases are ``is_named`` columns of X, it matters which of near twins is in.
        """
        size = len(self.shares)
        count = max(_CANDIDATES_PER_ACTIVE * self.shares.sum(), LEAST_CANDIDATES / n_rivals)
        self.least_chances[:] = min(count / size, 1.0)
        steady = np.flatnonzero(self.shares > _STEADY)
        is_few = is_named and 2 * count < size and len(steady) * _NEIGHBOURS < 2 * count
        if len(steady) and (is_few or count * _NEIGHBOURS < size / n_rivals):
            likeness = np.abs(columns[steady] @ columns[:].T)
            self.least_chances[np.argpartition(-likeness, _NEIGHBOURS)[:, :_NEIGHBOURS]] = 1.0

    def chances(self, pooled: Sequence[Self]) -> np.ndarray:
        """Return higher chances for the bases that some chains use far more than the rest.

        Such a basis has no twin, and it comes and goes only as often as it is looked at.
        """
        shares = np.mean([usage.shares for usage in pooled], axis=0)
        excess = np.maximum(shares - _PROMINENT * shares.mean(), 0.0)
        return np.minimum(self.least_chances + _CHANCE_PER_SHARE * excess, 1.0)
