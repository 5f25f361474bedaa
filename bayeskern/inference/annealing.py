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

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class Estimate(NamedTuple):
    """log Z, in the units of y."""

    log_z: float
    se: float
    lower: float  # the median log weight of the runs up
    upper: float  # and of the runs down
    sweeps: int = 0


def _started(target: Target, start: Optimum | None, sweeps: int, rng: Any) -> Chain:
    """Return a draw from the prior or, given an optimum, a chain warmed up at the posterior."""
    model = target.model
    assert isinstance(model, SparseModel)
    if target.point:
        target = Target(
            model, model.draw(rng) if start is None else target.point | start.point, target
        )
    chain = Chain(target, rng)
    if start is not None:
        chain.start_near(start)
        for _ in range(sweeps):
            chain.step()
    return chain


def _gain(chain: Chain, lower: float, upper: float) -> float:
    """Return the log of the state's tempered likelihood at one power over that at another."""
    if not chain.target.rows:  # nothing is integrated out, so it is linear in the power
        return (upper - lower) * chain.log_likelihood()
    return chain.log_likelihood(upper) - (chain.log_likelihood(lower) if lower else 0.0)


def _walk(
    target: Target, powers: np.ndarray, sweeps: int, job: tuple[Optimum | None, Any]
) -> np.ndarray:
    """Pass over the rungs once, and return gains across each: rungs × sweeps, lowest first."""
    (start, rng), n_rungs = job, len(powers) - 1
    chain = _started(target, start, _warm_up(n_rungs), rng)
    gains = np.empty((n_rungs, sweeps))
    for rung in range(n_rungs) if start is None else reversed(range(n_rungs)):
        power = powers[rung + (start is not None)]
        for sweep in range(sweeps):
            if power:
                chain.step(power)
            gains[rung, sweep] = _gain(chain, powers[rung], powers[rung + 1])
    return gains


def _log_weight(target: Target, powers: np.ndarray, job: tuple[Optimum | None, Any]) -> float:
    return float(_walk(target, powers, 1, job).sum())


def _warm_up(n_rungs: int) -> int:
    return max(_LEAST_WARM_UP, n_rungs // 5)


def _survey(
    target: Target, start: Optimum, rng: np.random.Generator, run: Mapper
) -> tuple[np.ndarray, np.ndarray]:
    """Return log powers, and the thermodynamic length up to each, from a short run each way."""
    precision = sum(float(np.sum(rows.totals)) for rows in target.rows)
    lowest = _FIRST_ROWS / max(target.terms.weights.sum(), precision)
    # Little happens at the lowest powers, so the grid is coarser there.
    log_powers = np.log(lowest) * np.linspace(1, 0, _PILOT_RUNGS + 1) ** 1.5
    jobs = list(zip((None, start), rng.spawn(2), strict=True))
    gains = np.hstack(run(partial(_walk, target, np.exp(log_powers), _PILOT_SWEEPS), jobs))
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
    log_powers, length = _survey(target, start, rng, run)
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
        powers = np.concatenate([[0.0], np.exp(np.interp(places, length, log_powers))])
        jobs = list(zip((None, start) * n_pairs, rng.spawn(2 * n_pairs), strict=True))
        found = run(partial(_log_weight, target, powers), jobs)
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
