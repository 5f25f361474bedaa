"""The posterior over a shortlist of structures, and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from bayeskern.comparison.structures.climbing import Scored, climb
from bayeskern.comparison.structures.components import AdditiveProcess
from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.outliers import without_outliers
from bayeskern.comparison.structures.rows import Rows
from bayeskern.comparison.structures.search import Budget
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
        return softmax([scored.score for scored in self.scored])

    @cached_property
    def processes(self) -> list[AdditiveProcess]:
        return [AdditiveProcess(scored.structure, self.rows) for scored in self.scored]

    def predictive(self, X: np.ndarray) -> Mixture:
        """Return new observations' distribution, outputs × rows, averaged over the structures."""
        return Mixture([process.predictive(X) for process in self.processes], self.probabilities)


def _refit(rows: Rows, scored: Scored) -> Scored:
    return climb([scored.structure], rows)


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
        rows = without_outliers(shortlist[0].structure, rows)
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
