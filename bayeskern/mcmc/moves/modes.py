"""Finding sets of columns that explain the data in each other's place, and jumping between them.

A sweep changes one column at a time, and between two such sets lie only far worse models.
"""

import numpy as np

from bayeskern.mcmc.sweeps.spaces import GaussianRows, SparseSpace, combination
from bayeskern.mcmc.sweeps.sparse import sparse_sweep
from bayeskern.solvers import shrinkage
from bayeskern.solvers.factor import Products
from bayeskern.solvers.shrinkage import GLOBAL, LEAST_CANDIDATES, STUDENT, Scales, Shrinkage

_SCOUTS, _BANNED_SWEEPS, _FREE_SWEEPS, _STEADY_SWEEPS = 4, 6, 6, 4
_LARGEST_CORE = 60  # a dense fit has no few columns to exchange
_MOST_SEEN_WHOLE = 3 * LEAST_CANDIDATES
_LOG_VARIANCE_SD = 1.3  # that of a local scale's logarithm, given its weight

type Core = dict[int, float]
"""The columns that a mode always holds, with the logarithms of their weights' variances."""


def scout(
    columns: np.ndarray,
    rows: GaussianRows,
    prior: Shrinkage,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> list[Core]:
    """Return the cores of short sparse runs, each of which begins without an earlier core.

    A noise variance of 0 is learnt.
    """
    n_bases, first = len(columns), int(prior.intercept_precision > 0)
    space = SparseSpace(columns, rows if n_bases <= _MOST_SEEN_WHOLE else None)
    if not prior.exclusion:
        prior = prior._replace(
            family=STUDENT, scale=1.0, nu=4.0, slab_scale=0.0, exclusion=max(n_bases / 5, 1.0)
        )
    cores: list[Core] = []
    for index in range(_SCOUTS):
        scales = shrinkage.draw_scales(prior, n_bases, np.where(noise > 0, noise, 1.0), rng)
        scales.included[first:], scales.shared[:], scales.chances[:] = False, 0.0, 1.0
        # A whole core may hold columns that every mode needs, so later runs keep half.
        known = np.array(list(cores[rng.integers(index)] if index else ()), dtype=int)
        banned = known[rng.random(len(known)) < (1.0 if index == 1 else 0.5)]
        weights, squares = np.zeros((len(noise), n_bases)), []
        for sweep in range(_BANNED_SWEEPS + _FREE_SWEEPS):
            working = _promising(space, rows, weights, scales, rng)
            if sweep < _BANNED_SWEEPS:
                working = np.setdiff1d(working, banned, assume_unique=True)
            data = Products(*space.system(working, rows)[1:])
            weights = sparse_sweep(data, working, prior, scales, not noise.all(), 0.0, rng)
            squares.append(np.mean(weights**2 / scales.noise[:, None], axis=0))
            if scales.included.sum() > _LARGEST_CORE:
                return cores
        steady = np.array(squares[-_STEADY_SWEEPS:])
        held = first + np.flatnonzero(steady[:, first:].all(axis=0))
        cores.append(dict(zip(held.tolist(), np.log(steady[:, held].mean(axis=0)), strict=True)))
    return cores


def _promising(
    space: SparseSpace,
    rows: GaussianRows,
    weights: np.ndarray,
    scales: Scales,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the active columns, those most like the residuals, and some at random."""
    if len(space.columns) <= _MOST_SEEN_WHOLE:
        return np.arange(len(space.columns))
    pulls = rows.less(combination(weights, space.columns)).pull @ space.columns[:].T
    chosen = scales.included | (rng.random(len(pulls[0])) * len(pulls[0]) < LEAST_CANDIDATES / 2)
    chosen[np.argsort(-np.sum(pulls**2, axis=0))[:LEAST_CANDIDATES]] = True
    return np.flatnonzero(chosen)


class Jumps:
    """The exchanges that turn one core into another.

    Under a continuous prior a column counts as on while its variance is nearer to that of its
    core than to ``faint``, the variance at which the data begin to notice it.
    """

    def __init__(self, cores: list[Core], faint: float) -> None:
        merged = {column: value for core in cores for column, value in core.items()}
        self.columns = np.array(list(merged), dtype=int)
        self.log_variances = np.array(list(merged.values()))
        self.thresholds = (self.log_variances + np.log(faint)) / 2
        held = np.array([[column in core for column in merged] for core in cores], dtype=float)
        held = np.unique(held.reshape(len(cores), len(merged)), axis=0)
        signs = np.unique(np.reshape(held[:, None] - held, (len(held) ** 2, len(merged))), axis=0)
        # The sweeps already add, drop and exchange single columns.
        counts = np.abs(signs).sum(axis=1)
        is_far = (counts > 2) & (np.abs(signs.sum(axis=1)) < counts)
        self.signs, self.counts = signs[is_far], counts[is_far]

    def __len__(self) -> int:
        return len(self.signs)

    def _possible(self, prior: Shrinkage, scales: Scales) -> np.ndarray:
        """Return whether each exchange finds on all that it drops, and off all that it adds."""
        is_on = scales.included[self.columns]
        if not prior.exclusion:
            is_on = scales.local[self.columns] + scales.shared[GLOBAL] > self.thresholds
        return self.signs @ (1.0 - 2.0 * is_on) == self.counts

    def propose(
        self, prior: Shrinkage, scales: Scales, rng: np.random.Generator
    ) -> tuple[Scales, float] | None:
        """Return other scales and the log of their prior and proposal odds, if a jump applies."""
        (possible,) = self._possible(prior, scales).nonzero()
        if not len(possible):
            return None
        signs = self.signs[possible[rng.integers(len(possible))]]
        trial = scales._replace(local=scales.local.copy(), included=scales.included.copy())
        changed, is_added = self.columns[signs != 0], signs[signs != 0] > 0
        trial.local[changed] = shrinkage.draw_locals(prior, len(changed), rng)
        if prior.exclusion:
            trial.included[changed] = is_added
            log_odds = shrinkage.set_log_odds(prior, scales, trial)
        else:  # the prior would seldom give a large scale, so those come from around the core's
            centres = self.log_variances[signs != 0] - scales.shared[GLOBAL]
            drawn = rng.normal(centres, _LOG_VARIANCE_SD)
            trial.local[changed[is_added]] = drawn[is_added]
            large = np.where(is_added, drawn, scales.local[changed])
            log_odds = signs[signs != 0] @ _log_prior_over_normal(prior, large, centres)
        back = self._possible(prior, trial)
        if not np.any((self.signs[back] == -signs).all(axis=1)):
            return None
        return trial, float(log_odds + np.log(len(possible) / back.sum()))


def _log_prior_over_normal(prior: Shrinkage, local: np.ndarray, centres: np.ndarray) -> np.ndarray:
    logs = np.array([shrinkage.local_log_density(prior, value) for value in local])
    normal = -0.5 * ((local - centres) / _LOG_VARIANCE_SD) ** 2
    log_width = np.log(_LOG_VARIANCE_SD * (2 * np.pi) ** 0.5)
    return logs + shrinkage.local_log_normalizer(prior) - normal + log_width
