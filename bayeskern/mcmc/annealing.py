"""The marginal likelihood, by annealing the collapsed sampler between prior and posterior.

A run up from the prior gives a log weight that falls short of log Z on average, and a run down
from the posterior gives one that overshoots. So the two bracket the answer, and their gap shows
when annealing was too quick, which runs in one direction would hide.

Each run holds the hyperparameters, so that it forms its bases once. A run down takes them from
the posterior, and a run up from a proposal fitted to it; both weights include the ratio of their
prior to that proposal. A narrow mode, such as a period's, then needs no finding from the prior.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayeskern.inference.importance import log_mean_exp
from bayeskern.mcmc.bridging import (
    HOPELESS,
    N_CHAINS,
    WIDEST_GAP,
    Estimate,
    Explorer,
    Mapper,
    Position,
    Snapshot,
    bridge,
)
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Held, Point

LEAST_SWEEPS = 2_000

_AIMED_GAP = 2.0
_PILOT_RUNGS, _PILOT_SWEEPS = 30, 4
_LEAST_RUNGS, _LEAST_PAIRS = 20, 12
# The priors' tails are so heavy that even a millionth of one row cuts off a share of them.
_FIRST_ROWS = 1e-6
_FIRST_DRAWS = 8


class _Pass(NamedTuple):
    """A run: down from some positions, or with none, up from the prior."""

    point: Point
    positions: list[Position] | None
    rng: np.random.Generator


class _Annealer:
    """Runs over a ladder of powers."""

    def __init__(self, explorer: Explorer) -> None:
        # A move may not depend on where its run began, so all share one surrogate.
        self.model, self.surrogates = explorer.model, explorer.surrogates()

    @cached_property
    def _usual(self) -> list[Target]:
        return [Target(Held(terms), {}) for terms in self.model.at(self.model.start())]

    def targets(self, point: Point) -> list[Target]:
        if not point:
            return self._usual
        pairs = zip(self.model.at(point), self._usual, strict=True)
        return [Target(Held(terms), {}, usual) for terms, usual in pairs]

    def _walk(
        self, index: int, target: Target, powers: np.ndarray, sweeps: int, job: _Pass
    ) -> tuple[float, np.ndarray]:
        """Return the gain up to the first rung, and those across each: rungs × sweeps."""

        def new_chain() -> Chain:
            chain = Chain(target, job.rng)
            chain.surrogate = self.surrogates[index]
            return chain

        def first_rung(chains: list[Chain]) -> tuple[Chain, float]:
            """Under a log link one draw in several is hopeless, and would waste a whole run."""
            chains = chains + [new_chain() for _ in range(_FIRST_DRAWS - len(chains))]
            gains = np.fmax([_gain(chain, 0.0, powers[0]) for chain in chains], HOPELESS)
            chosen = chains[job.rng.choice(len(chains), p=softmax(gains))]
            return chosen, float(log_mean_exp(gains))

        rungs, gains = range(len(powers) - 1), np.empty((len(powers) - 1, sweeps))
        is_down = job.positions is not None
        if job.positions is None:
            chain, first = first_rung([])
        else:
            chain = job.positions[index].restore(new_chain())
        for rung in reversed(rungs) if is_down else rungs:
            for sweep in range(sweeps):
                chain.step(powers[rung + is_down])
                gains[rung, sweep] = _gain(chain, powers[rung], powers[rung + 1])
        if is_down:
            chain.step(powers[0])
            first = first_rung([chain])[1]
        return first, gains

    def gains(self, powers: np.ndarray, job: _Pass) -> np.ndarray:
        targets = enumerate(self.targets(job.point))
        return sum(self._walk(*target, powers, _PILOT_SWEEPS, job)[1] for target in targets)  # type: ignore[return-value]

    def log_weight(self, powers: np.ndarray, job: _Pass) -> float:
        """Return one run's estimate of the log density of the data and its hyperparameters."""
        with np.errstate(all="ignore"):
            total = self.model.log_prior(job.point, True)
            try:
                for target in enumerate(self.targets(job.point) if total > HOPELESS else ()):
                    first, gains = self._walk(*target, powers, 1, job)
                    total += first + gains.sum()
            except np.linalg.LinAlgError:
                if job.positions is not None:
                    raise
                return HOPELESS  # the proposal's tail can lie where the sampler would not go
        return float(total)


def _gain(chain: Chain, lower: float, upper: float) -> float:
    """Return the log of the state's tempered likelihood at one power over that at another."""
    target = chain.target
    if target.terms.learns_noise:  # the noise is in the state, and the weights are integrated out
        return chain.log_likelihood(upper) - (chain.log_likelihood(lower) if lower else 0.0)
    return (upper - lower) * target.log_likelihood(target.latent(chain.weights))


def _jobs(ups: list[Point], downs: list[Snapshot], rng: np.random.Generator) -> list[_Pass]:
    starts: list[tuple[Point, list[Position] | None]] = [(point, None) for point in ups]
    starts += downs
    return [
        _Pass(*start, stream) for start, stream in zip(starts, rng.spawn(len(starts)), strict=True)
    ]


def _survey(
    annealer: _Annealer, start: Snapshot, rng: np.random.Generator, run: Mapper
) -> tuple[np.ndarray, np.ndarray]:
    """Return log powers, and the thermodynamic length up to each, from a short run each way."""
    sizes = [
        max(target.terms.weights.sum(), sum(float(np.sum(rows.totals)) for rows in target.rows))
        for target in annealer.targets(start.point)
    ]
    # Little happens at the lowest powers, so the grid is coarser there.
    log_powers = np.log(_FIRST_ROWS / max(sizes)) * np.linspace(1, 0, _PILOT_RUNGS + 1) ** 1.5
    jobs = _jobs([start.point], [start], rng)
    gains = np.hstack(run(partial(annealer.gains, np.exp(log_powers)), jobs))
    # Both runs are pooled, so that a stretch where they lag behind counts as long.
    lengths = np.convolve(np.pad(gains.std(axis=1), 1, "edge"), [0.25, 0.5, 0.25], "valid")
    lengths += 0.1 * lengths.mean() + 1e-9
    return log_powers, np.concatenate([[0.0], np.cumsum(lengths)])


def anneal(
    explorer: Explorer, rng: np.random.Generator, tolerance: float, max_sweeps: int, run: Mapper
) -> Estimate:
    """Lengthen the runs until both directions meet, then add runs until se ≤ ``tolerance``.

    The bridge takes the runs down for the runs up in reverse. Sweeps keep one order of moves, so
    that holds only as annealing becomes slow, which a small gap confirms.
    """
    explorer.warm_up()
    annealer, proposal = _Annealer(explorer), explorer.proposal(max_sweeps / 3)
    starts = explorer.spaced(N_CHAINS)
    log_powers, length = _survey(annealer, starts[0], rng, run)
    spent = 2 * _PILOT_RUNGS * _PILOT_SWEEPS

    def log_weights(n_rungs: int, ups: list[Point], downs: list[Snapshot]) -> list[np.ndarray]:
        nonlocal spent
        powers = np.exp(np.interp(np.linspace(0, length[-1], n_rungs), length, log_powers))
        jobs = _jobs(ups, downs, rng)
        found = np.array(run(partial(annealer.log_weight, powers), jobs))
        spent += len(jobs) * n_rungs
        return np.split(found - [proposal.log_density(job.point) for job in jobs], [len(ups)])

    def most_rungs(share: float) -> int:
        return max(int(share * (max_sweeps - spent - explorer.sweeps) / 2 / N_CHAINS), _LEAST_RUNGS)

    # Trial runs share their hyperparameters in pairs, so that their gap is the ladder's alone.
    n_rungs = max(int(length[-1] ** 2), _LEAST_RUNGS)
    up, down = np.empty((2, 0))
    if n_rungs > most_rungs(1 / 4):  # too small a budget for a trial goes whole into the estimate
        n_rungs = min(2 * n_rungs, most_rungs(1))
    else:
        while True:
            up, down = log_weights(n_rungs, [start.point for start in starts], starts)
            gap = float(np.median(down - up))
            longer = min(int(n_rungs * gap / _AIMED_GAP), most_rungs(1 / 2))
            if gap < (WIDEST_GAP + _AIMED_GAP) / 2 or longer < 1.5 * n_rungs:
                break
            n_rungs = longer
        up, starts = up[: 0 if proposal.size else None], []
    # Stopping as soon as a few runs happen to agree would understate the error.
    least = _LEAST_PAIRS if tolerance < 0.5 else N_CHAINS
    while True:
        ups = [proposal.draw(rng) for _ in range(len(down) + len(starts) - len(up))]
        more = log_weights(n_rungs, ups, starts)
        up, down = np.append(up, more[0]), np.append(down, more[1])
        estimate = bridge(up, down, N_CHAINS if proposal.size else 1)
        if estimate.has_met and estimate.se <= tolerance and len(up) >= least:
            return estimate
        needed = max(len(up) * min((estimate.se / tolerance) ** 2, 2.0), least) - len(up)
        affordable = (max_sweeps - spent - explorer.sweeps) // (2 * n_rungs + explorer.spacing)
        if affordable < N_CHAINS:
            return estimate
        starts = explorer.spaced(min(max(int(needed), 1), affordable // N_CHAINS * N_CHAINS))
