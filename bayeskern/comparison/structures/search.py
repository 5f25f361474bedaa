"""A best-first search over structures, and the posterior over its shortlist."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.special import softmax

from bayeskern.comparison.structures import scoring
from bayeskern.comparison.structures.components import AdditiveProcess
from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import Structure
from bayeskern.comparison.structures.moves import Edits, Starts
from bayeskern.comparison.structures.rows import Rows
from bayeskern.comparison.structures.scoring import MOST_EVALUATIONS, Scored
from bayeskern.inference.importance import Laplace, importance_sample
from bayeskern.likelihoods.distributions.predictive import Mixture
from bayeskern.runtime import leaves_process, one_blas_thread, run_all
from bayeskern.runtime.progress import remark

_FIRST_EVALUATIONS = 2  # that every candidate is given, before the hopeless ones are left
_WINDOW = 6.0  # nats behind the best, beyond which a structure has no say
_PATIENCE, _MOST_ROUNDS = 2, 60  # rounds
_SHORTLIST = 4, 16
_JOBS_PER_WORKER, _START_SECONDS = 16, 3.0
_LEAST_SAMPLED = 0.03  # probability. Below it, Laplace's error of a nat or so changes little
_TOLERANCE, _BATCH, _MOST_BATCHES = 0.2, 60, 4


@dataclass
class Budget:
    """The workers, and when to stop. ``stopped_by`` records what cut the work short."""

    n_jobs: int | None = None
    deadline: float = np.inf  # by `time.time`, which other machines share
    stopped_by: str | None = None
    started: float = field(default_factory=time.time)

    def _workers(self) -> int | None:
        """Small matrices keep threads waiting on each other, and processes are slow to start."""
        is_long = self.started + _START_SECONDS < time.time() < self.deadline - 2 * _START_SECONDS
        return self.n_jobs if is_long or leaves_process(self.n_jobs) else 1

    def run[T](
        self, task: Callable[[Any], T], items: Sequence[Any], prefer: str = "processes"
    ) -> Iterator[T]:
        """Yield the results in order, leaving out those that the deadline overtook."""
        count = effective_n_jobs(n_jobs := self._workers())
        for batch in batched(items, 1 if count == 1 else _JOBS_PER_WORKER * count):
            for result in run_all(partial(_in_time, task, self.deadline), batch, n_jobs, prefer):
                if result is None:
                    self.stopped_by = self.stopped_by or "max_time"
                else:
                    yield result


def _in_time[T](task: Callable[[Any], T], deadline: float, item: Any) -> T | None:
    return task(item) if time.time() < deadline else None


def _climb(rows: Rows, most_evaluations: int, starts: Starts) -> Scored:
    return scoring.climb(starts, rows, most_evaluations)


class _Search:
    def __init__(self, rows: Rows, budget: Budget) -> None:
        self.budget = budget
        self._begin(rows)

    def _begin(self, rows: Rows) -> None:
        self.rows, self.found = rows, {Structure().key: scoring.climb([Structure()], rows)}
        self.expanded: dict[Any, float] = {}  # each at the score that it then had

    @property
    def ranked(self) -> list[Scored]:
        return sorted(self.found.values(), key=lambda scored: -scored.score)

    def _try(self, candidates: list[Starts], most_evaluations: int) -> list[Scored]:
        results = []
        for scored in self.budget.run(partial(_climb, self.rows, most_evaluations), candidates):
            known = self.found.get(key := scored.structure.key)
            if np.isfinite(scored.score):
                results.append(scored)
                self.found[key] = scored if known is None or scored.score > known.score else known
        return results

    def _is_new(self, starts: Starts, best: float) -> bool:
        """A structure that fared badly is tried again, since its start may have been to blame."""
        known = self.found.get(starts[0].key)
        if known is None or known.score < best - _WINDOW:
            return True
        has_cycle = any(term.of_kind("periodic") for term in known.structure.terms)
        return bool(known.structure.changes) or has_cycle

    def expand(self, parent: Scored) -> None:
        best = self.ranked[0].score
        self.expanded[parent.structure.key] = parent.score
        moves = {tuple(move): move for move in Edits(parent.structure, self.rows)}
        candidates = [starts for starts in moves.values() if self._is_new(starts, best)]
        tried = self._try(candidates, _FIRST_EVALUATIONS)
        bar = self.ranked[0].score - _WINDOW
        hopeful = [[scored.structure] for scored in tried if scored.gain and scored.best_case > bar]
        self._try(hopeful, MOST_EVALUATIONS)

    def run(self) -> None:
        # The best single term judges outliers, before a longer structure is bent to fit them.
        self.expand(self.ranked[0])
        tamer, idle = scoring.without_outliers(self.ranked[0].structure, self.rows), 0
        if tamer is not self.rows and not self.budget.stopped_by:
            self._begin(tamer)
        for _ in range(_MOST_ROUNDS):
            best = (ranked := self.ranked)[0]
            remark(f"{len(ranked):,} tried; best {best.structure.formula(self.rows)[:60]}")
            open_ = (s for s in ranked if s.score > self.expanded.get(s.structure.key, -np.inf) + 1)
            parent = next(open_, None)
            if parent is None or parent.score < best.score - _WINDOW or self.budget.stopped_by:
                return
            if parent is not best and idle >= _PATIENCE:
                return
            self.expand(parent)
            idle = 0 if self.ranked[0].score > best.score + 1 else idle + 1


def shortlist(ranked: list[Scored]) -> list[Scored]:
    """Return those that could matter, and a few of the nearest rivals in any case."""
    count = sum(scored.score > ranked[0].score - _WINDOW for scored in ranked)
    return ranked[: int(np.clip(count, *_SHORTLIST))]


def explore(rows: Rows, budget: Budget) -> tuple[list[Scored], Rows]:
    """Return every structure that was scored, the best first, and the rows less any outliers.

    Noise that seems to vary may be a structure that the default kernel missed, so constant noise
    gets a search too. Ctrl-C ends them early.
    """
    rivals = [rows] + [replace(rows, noise_shape=None, optimism=0.0)] * bool(rows.noise_shape)
    with one_blas_thread():
        searches = [_Search(each, budget) for each in rivals]
        try:
            for search in searches if rows.usable else ():
                search.run()
        except KeyboardInterrupt:
            budget.stopped_by = "Ctrl-C"
        outliers, best = [row for search in searches for row in search.rows.outliers], searches[0]
        if len(searches) > 1:  # judged on the same rows
            best = max(searches, key=lambda s: _refit(s.rows.without(outliers), s.ranked[0]).score)
    return best.ranked, best.rows


@dataclass(frozen=True)
class StructurePosterior:
    """Structures, the most probable first."""

    rows: Rows
    scored: list[Scored]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return softmax([scored.score for scored in self.scored])

    @cached_property
    def processes(self) -> list[AdditiveProcess]:
        return [AdditiveProcess(scored.structure, self.rows) for scored in self.scored]

    def predictive(self, X: np.ndarray) -> Mixture:
        """Return new observations' distribution, outputs × rows, averaged over the structures."""
        return Mixture([process.predictive(X) for process in self.processes], self.probabilities)


def _refit(rows: Rows, scored: Scored) -> Scored:
    return scoring.climb([scored.structure], rows)


def _sampled(rows: Rows, seed: int, scored: Scored) -> Scored:
    density, point = StructureDensity(scored.structure, rows), scored.structure.point
    if not len(point):
        return scored._replace(se=0.0)
    modes, rng = [Laplace(point, scored.covariance, scored.log_z)], np.random.default_rng(seed)
    found = importance_sample(density, modes, rng, _TOLERANCE, _BATCH, _MOST_BATCHES)
    return scored._replace(log_z=found.log_z, se=found.se)


def weigh(shortlist: Sequence[Scored], rows: Rows, budget: Budget, seed: int) -> StructurePosterior:
    """Score structures on these rows, which may be more than they were found on.

    Importance sampling corrects Laplace's method for those that matter, if there is time for all.
    """
    with one_blas_thread():
        rows = scoring.without_outliers(shortlist[0].structure, rows)
        scored = [_refit(rows, shortlist[0])]
        try:
            remark("weighing the best")
            for entry in budget.run(partial(_refit, rows), shortlist[1:]):
                scored += [entry] * bool(np.isfinite(entry.score))
            shares = softmax([entry.score for entry in scored])
            places = np.flatnonzero(shares > _LEAST_SAMPLED).tolist()
            better = list(budget.run(partial(_sampled, rows, seed), [scored[i] for i in places]))
            if len(better) == len(places):
                changes = dict(zip(places, better, strict=True))
                scored = [changes.get(place, entry) for place, entry in enumerate(scored)]
        except KeyboardInterrupt:
            budget.stopped_by = "Ctrl-C"
    return StructurePosterior(rows, sorted(scored, key=lambda entry: -entry.score))
