"""The marginal likelihood, by annealing the collapsed sampler between prior and posterior.

A run up from the prior gives a log weight that falls short of log Z on average, and a run down
from the posterior gives one that overshoots. So the two bracket the answer, and their gap shows
when annealing was too quick, which runs in one direction would hide.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, softmax

from bayeskern.inference.chain import Chain
from bayeskern.inference.evidence import Optimum
from bayeskern.inference.target import Target
from bayeskern.model.sparse import SparseModel

WIDEST_GAP = 4.0
"""In nats. Beyond it the runs up and down overlap too little to be trusted."""
LEAST_SWEEPS = 2_000

_AIMED_GAP = 2.0
_PILOT_RUNGS, _PILOT_SWEEPS = 40, 6
_LEAST_WARM_UP, _LEAST_RUNGS = 50, 50
_FIRST_PAIRS, _LEAST_PAIRS = 4, 16
# The priors' tails are so heavy that even a millionth of one row cuts off a share of them.
_FIRST_ROWS = 1e-6
_FIRST_DRAWS = 8

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class Estimate(NamedTuple):
    """log Z, in the units of y."""

    log_z: float
    se: float
    lower: float  # the median log weight of the runs up
    upper: float  # and of the runs down
    sweeps: int = 0


class _Annealer:
    """Runs over a ladder of powers. Each is given whether it goes down, and its generator."""

    def __init__(self, target: Target, start: Optimum, rng: np.random.Generator) -> None:
        self.target, self.start, terms = target, start, target.terms
        # A move may not depend on where its run began, so all share one surrogate.
        chain, latent = Chain(target, rng), terms.offset + np.zeros(len(terms.weights))
        if not (target.rows or terms.likelihood.is_separable):
            n_bases = chain.weights.shape[1] - target.first
            weights = start.placed(start.weights, len(terms.units), n_bases)
            latent = target.latent(weights / terms.units[:, None])
        self.surrogate = chain.expansion(latent)

    def _chain(self, is_posterior: bool, rng: np.random.Generator) -> Chain:
        """Return a chain near the type-II optimum, or at a draw from the prior."""
        target, model = self.target, self.target.model
        assert isinstance(model, SparseModel)
        if target.point and not is_posterior:
            target = Target(model, model.draw(rng), target)
        chain = Chain(target, rng)
        chain.surrogate = self.surrogate
        if is_posterior:
            chain.start_near(self.start)
        return chain

    def _walk(self, chain: Chain, powers: np.ndarray, sweeps: int, is_down: bool) -> np.ndarray:
        """Pass over the rungs once, and return gains across each: rungs × sweeps, lowest first."""
        n_rungs = len(powers) - 1
        for _ in range(_warm_up(n_rungs) * is_down):
            chain.step(1.0)
        gains = np.empty((n_rungs, sweeps))
        for rung in reversed(range(n_rungs)) if is_down else range(n_rungs):
            for sweep in range(sweeps):
                chain.step(powers[rung + is_down])
                gains[rung, sweep] = _gain(chain, powers[rung], powers[rung + 1])
        return gains

    def _first_rung(self, chains: list[Chain], power: float, rng: Any) -> tuple[Chain, float]:
        """Fill up with draws from the prior; return one chosen by its weight, and the mean weight.

        Under a log link one draw in several is hopeless, and alone would waste a whole run.
        """
        chains = chains + [self._chain(False, rng) for _ in range(_FIRST_DRAWS - len(chains))]
        gains = np.maximum([_gain(chain, 0.0, power) for chain in chains], -1e12)
        chosen = chains[rng.choice(len(chains), p=softmax(gains))]
        return chosen, float(logsumexp(gains) - np.log(len(chains)))

    def gains(self, powers: np.ndarray, job: tuple[bool, Any]) -> np.ndarray:
        is_down, rng = job
        chain = self._chain(True, rng) if is_down else self._first_rung([], powers[0], rng)[0]
        return self._walk(chain, powers, _PILOT_SWEEPS, is_down)

    def log_weight(self, powers: np.ndarray, job: tuple[bool, Any]) -> float:
        is_down, rng = job
        chain, first = (
            (self._chain(True, rng), 0.0) if is_down else self._first_rung([], powers[0], rng)
        )
        rest = self._walk(chain, powers, 1, is_down).sum()
        if is_down:
            chain.step(powers[0])
            first = self._first_rung([chain], powers[0], rng)[1]
        return float(first + rest)


def _gain(chain: Chain, lower: float, upper: float) -> float:
    """Return the log of the state's tempered likelihood at one power over that at another."""
    if not chain.target.rows:  # nothing is integrated out, so it is linear in the power
        return (upper - lower) * chain.log_likelihood()
    return chain.log_likelihood(upper) - (chain.log_likelihood(lower) if lower else 0.0)


def _warm_up(n_rungs: int) -> int:
    return max(_LEAST_WARM_UP, n_rungs // 5)


def _survey(
    annealer: _Annealer, rng: np.random.Generator, run: Mapper
) -> tuple[np.ndarray, np.ndarray]:
    """Return log powers, and the thermodynamic length up to each, from a short run each way."""
    target = annealer.target
    precision = sum(float(np.sum(rows.totals)) for rows in target.rows)
    lowest = _FIRST_ROWS / max(target.terms.weights.sum(), precision)
    # Little happens at the lowest powers, so the grid is coarser there.
    log_powers = np.log(lowest) * np.linspace(1, 0, _PILOT_RUNGS + 1) ** 1.5
    jobs = list(zip((False, True), rng.spawn(2), strict=True))
    gains = np.hstack(run(partial(annealer.gains, np.exp(log_powers)), jobs))
    # Both runs are pooled, so that a stretch where they lag behind counts as long.
    lengths = np.convolve(np.pad(gains.std(axis=1), 1, "edge"), [0.25, 0.5, 0.25], "valid")
    lengths += 0.1 * lengths.mean() + 1e-9
    return log_powers, np.concatenate([[0.0], np.cumsum(lengths)])


def bridge(up: np.ndarray, down: np.ndarray) -> Estimate:
    """Join equal numbers of log weights from both directions, by Bennett's acceptance ratio.

    The rule takes the runs down for the runs up in reverse. Sweeps keep one order of moves, so
    that holds only as annealing becomes slow, which a small gap confirms.
    """

    def imbalance(log_z: float) -> float:
        return logsumexp(log_expit(up - log_z)) - logsumexp(log_expit(log_z - down))

    both = np.concatenate([up, down])
    log_z = brentq(imbalance, both.min() - 1, both.max() + 1, maxiter=500)
    shares = softmax(log_expit(up - log_z)), softmax(log_expit(log_z - down))
    variance = sum(len(up) * np.var(share, ddof=1) for share in shares)
    lower, upper = float(np.median(up)), float(np.median(down))
    # Where the two sets hardly meet, all that is known is that log Z lies between them.
    apart = (upper - lower) / 2 if upper - lower > WIDEST_GAP else 0.0
    return Estimate(log_z, max(float(np.sqrt(variance)), apart / 2), lower, upper)


def anneal(
    target: Target,
    start: Optimum,
    rng: np.random.Generator,
    tolerance: float,
    max_sweeps: int,
    run: Mapper,
) -> Estimate:
    """Lengthen the runs until both directions meet, then add runs until se ≤ ``tolerance``.

    ``start`` is a type-II optimum, and ``run(task, items)`` maps a task over independent items.
    """
    annealer = _Annealer(target, start, rng)
    log_powers, length = _survey(annealer, rng, run)
    spent = 2 * _PILOT_RUNGS * _PILOT_SWEEPS + _LEAST_WARM_UP

    def cost(n_rungs: int) -> int:
        return 2 * n_rungs + _warm_up(n_rungs)

    def most_rungs(sweeps: float) -> int:
        return int(sweeps / _FIRST_PAIRS / 2.2)

    n_rungs = int(2 * length[-1] ** 2)
    # A budget too small for a trial and a longer sequel goes whole into one round.
    if n_rungs > most_rungs((max_sweeps - spent) / 3):
        n_rungs = most_rungs(max_sweeps - spent)
    n_rungs, n_pairs, weights = max(n_rungs, _LEAST_RUNGS), _FIRST_PAIRS, np.empty((0, 2))
    while True:
        places = np.linspace(0, length[-1], n_rungs)
        powers = np.exp(np.interp(places, length, log_powers))
        jobs = list(zip((False, True) * n_pairs, rng.spawn(2 * n_pairs), strict=True))
        found = run(partial(annealer.log_weight, powers), jobs)
        weights = np.vstack([weights, np.reshape(found, (-1, 2))])
        spent += n_pairs * cost(n_rungs)
        estimate, left = bridge(*weights.T)._replace(sweeps=spent), max_sweeps - spent
        gap = estimate.upper - estimate.lower
        if gap > (WIDEST_GAP + _AIMED_GAP) / 2:
            wanted = n_rungs * gap / _AIMED_GAP
            longer = int(min(wanted, most_rungs(left / (1 if gap > WIDEST_GAP else 2))))
            if longer > 1.5 * n_rungs:
                n_rungs, n_pairs, weights = longer, _FIRST_PAIRS, weights[:0]
                continue
        # Stopping as soon as a few runs happen to agree would understate the error.
        least = _LEAST_PAIRS if tolerance < 0.5 else _LEAST_PAIRS // 2
        if estimate.se <= tolerance and len(weights) >= least:
            return estimate
        needed = len(weights) * min(1.1 * (estimate.se / tolerance) ** 2, 2.0)
        n_pairs = min(int(max(needed, least)) - len(weights) + 1, left // cost(n_rungs))
        if n_pairs < 1:
            return estimate
