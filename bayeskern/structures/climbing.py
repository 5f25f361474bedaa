"""Newton's method on a structure's parameters, and Laplace's approximation where it ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayeskern.inference.importance import Laplace
from bayeskern.structures.density import StructureDensity
from bayeskern.structures.expressions import Structure
from bayeskern.structures.rows import Rows

MOST_STEPS = 25
_TOLERANCE = 0.03  # nats
_MOST_HALVINGS = 3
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
    starts: Sequence[Structure], rows: Rows, most_steps: int = MOST_STEPS, bar: float = -np.inf
) -> Scored:
    """Climb from the best of some values of one structure. Stop if it cannot score ``bar``."""
    density, log_prior = StructureDensity(starts[0], rows), starts[0].log_prior(rows)
    points = [np.clip(start.point, density.low, density.high) for start in starts]
    if len(points) > 1:
        points.sort(key=lambda own: -density.evaluate(own, with_derivatives=False).value)
    point = points[0]
    at = density.evaluate(point)
    if at.solution is None or not len(point):
        return Scored(starts[0], at.value, log_prior, np.outer(density.sd, density.sd))
    last: tuple[np.ndarray, np.ndarray] | None = None
    for count in range(most_steps + 1):
        gradient, information = density.derivatives(point, at)
        _, covariance, log_z = Laplace.within_prior(point, at.value, information, density.sd)
        inverse = covariance if last is None else _updated(covariance, last[0], last[1] - gradient)
        step = _within(inverse, gradient, density.reach)
        step = np.clip(point + step, density.low, density.high) - point
        gain = max(gradient @ inverse @ gradient, gradient @ covariance @ gradient) / 2
        if gain < _TOLERANCE or gradient @ step < _TOLERANCE:
            gain = 0.0
        if (
            not gain
            or count == most_steps
            or (count and log_z + log_prior + _GAIN_MARGIN * gain < bar)
        ):
            break
        for _ in range(_MOST_HALVINGS):
            if (trial := density.evaluate(point + step)).value > at.value:
                break
            step /= 3
        else:
            gain = 0.0
            break
        point, at, last = point + step, trial, (step, gradient)
    return Scored(starts[0].at(point), log_z, log_prior, covariance, float(gain))


def _updated(inverse: np.ndarray, step: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """Correct an inverse Hessian by the gradient's fall over the last step, as BFGS does."""
    if (curvature := step @ fall) <= 0:
        return 2 * inverse
    projection = np.eye(len(step)) - np.outer(step, fall) / curvature
    return projection @ inverse @ projection.T + np.outer(step, step) / curvature


def _within(inverse: np.ndarray, gradient: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Return Newton's step, damped along the parameters that it would move too far."""
    step, damping = inverse @ gradient, np.zeros(len(gradient))
    for _ in range(3):
        if (excess := np.abs(step) / reach - 1).max() <= 0:
            break
        damping += np.maximum(excess, 0) * (damping + 1 / inverse.diagonal())
        step = np.linalg.solve(np.eye(len(step)) + inverse * damping, inverse @ gradient)
    return step / max(np.max(np.abs(step) / reach), 1.0)
