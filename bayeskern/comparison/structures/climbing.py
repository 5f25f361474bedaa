"""A structure's score: Laplace's approximation at its parameters' mode, without wild rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import Structure
from bayeskern.comparison.structures.rows import Rows
from bayeskern.likelihoods.noise import outlier_nats
from bayeskern.process.optimizers import climb_informed

MOST_EVALUATIONS = 25
_GAIN_MARGIN = 4.0  # far from the mode, Newton's model promises too little
_MOST_WILD = 0.03  # of the rows; more are a feature of the data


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


def without_outliers(structure: Structure, rows: Rows) -> Rows:
    """Drop, one by one, the rows that a structure cannot predict from the others."""
    for _ in range(0 if rows.are_labels else round(_MOST_WILD * len(rows.X))):
        solution = StructureDensity(structure, rows).evaluate(structure.point, False).solution
        if solution is None:
            break
        squares = np.max(solution.scores**2, axis=1) / solution.precision.diagonal()
        if not squares.max() / 2 > outlier_nats(len(squares)):
            break
        # An input's only other value would go with its row, and the structure may rest on it.
        fewer = rows.without(int(squares.argmax()))
        if [axis.kinds for axis in fewer.axes] != [axis.kinds for axis in rows.axes]:
            break
        rows = fewer
    return rows
