"""The posterior over a shortlist of structures, and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from bayeskern.comparison.structures.climbing import Scored, climb
from bayeskern.comparison.structures.components import Process
from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.outliers import without_outliers
from bayeskern.comparison.structures.rows import Rows
from bayeskern.comparison.structures.search import Effort
from bayeskern.inference.importance import Laplace, importance_sample
from bayeskern.likelihoods.distributions.predictive import Mixture
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.progress import remark

_LEAST_SAMPLED = 0.03  # probability. Below it, Laplace's error of a nat or so changes little
_TOLERANCE, _BATCH, _MOST_BATCHES = 0.2, 60, 4


@dataclass(frozen=True)
class StructurePosterior:
    """Structures, the most probable first."""

    rows: Rows
    scored: list[Scored]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return softmax([own.score for own in self.scored])

    @cached_property
    def processes(self) -> list[Process]:
        return [Process(own.structure, self.rows) for own in self.scored]

    def predictive(self, X: np.ndarray) -> Mixture:
        """Return new observations' distribution, outputs × rows, averaged over the structures."""
        return Mixture([own.predictive(X) for own in self.processes], self.probabilities)


def _refit(rows: Rows, own: Scored) -> Scored:
    return climb([own.structure], rows)


def _sampled(rows: Rows, seed: int, own: Scored) -> Scored:
    density, point = StructureDensity(own.structure, rows), own.structure.point
    if not len(point):
        return own._replace(se=0.0)
    modes, rng = [Laplace(point, own.covariance, own.log_z)], np.random.default_rng(seed)
    found = importance_sample(density, modes, rng, _TOLERANCE, _BATCH, _MOST_BATCHES)
    return own._replace(log_z=found.log_z, se=found.se)


def weigh(shortlist: Sequence[Scored], rows: Rows, effort: Effort, seed: int) -> StructurePosterior:
    """Score structures on these rows, which may be more than they were found on.

    Importance sampling corrects Laplace's method for those that matter, if there is time for all.
    """
    with one_blas_thread():
        rows = without_outliers(shortlist[0].structure, rows)
        scored = [_refit(rows, shortlist[0])]
        try:
            remark("weighing the best")
            for own in effort.run(partial(_refit, rows), shortlist[1:]):
                scored += [own] * bool(np.isfinite(own.score))
            shares = softmax([own.score for own in scored])
            places = np.flatnonzero(shares > _LEAST_SAMPLED).tolist()
            better = list(effort.run(partial(_sampled, rows, seed), [scored[i] for i in places]))
            if len(better) == len(places):
                changes = dict(zip(places, better, strict=True))
                scored = [changes.get(place, own) for place, own in enumerate(scored)]
        except KeyboardInterrupt:
            effort.stopped_by = "Ctrl-C"
    return StructurePosterior(rows, sorted(scored, key=lambda own: -own.score))
