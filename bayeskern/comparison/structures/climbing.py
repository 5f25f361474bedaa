"""A structure's score: Laplace's approximation at the mode of its parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import Structure
from bayeskern.comparison.structures.rows import Rows
from bayeskern.process.optimizers import climb_informed

MOST_EVALUATIONS = 25
_GAIN_MARGIN = 4.0  # far from the mode, Newton's model promises too little


class Scored(NamedTuple):
    """A structure at the best values found."""

    structure: Structure
    log_z: float
    log_prior: float
    covariance: np.ndarray  # of its point
    gain: float = 0.0  # that one more step promises; 0 once the climb is over
    se: float = np.nan  # of log_z, if importance sampling has corrected it

    @property
    def score(self) -> float:
        """The log posterior probability, up to a constant."""
        return self.log_z + self.log_prior

    @property
    def best_case(self) -> float:
        """The most that the score is likely to reach."""
        return self.score + _GAIN_MARGIN * self.gain


def climb(
    starts: Sequence[Structure], rows: Rows, most_evaluations: int = MOST_EVALUATIONS
) -> Scored:
    """Climb from the best of some values of one structure."""
    density = StructureDensity(starts[0], rows)
    points = [density.bounded(start.point) for start in starts]
    point = max(points, key=density.value) if len(points) > 1 else points[0]
    mode, gain = climb_informed(
        density.derivatives, point, density.sd, density.reach, most_evaluations
    )
    structure = starts[0].at(density.bounded(mode.point))
    return Scored(structure, mode.log_z, structure.log_prior(rows), mode.covariance, gain)
