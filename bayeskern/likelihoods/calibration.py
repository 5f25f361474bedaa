"""What held-out rows show about a type-II fit, and the one correction that follows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

if TYPE_CHECKING:
    from bayeskern.likelihoods.base import Likelihood


class Score(NamedTuple):
    """Held-out log densities, at the correction that they call for."""

    pointwise: np.ndarray
    correction: np.ndarray  # for each output; its meaning is the likelihood's own


class Calibration(NamedTuple):
    """A correction, and the share of it that is error in the function and not noise."""

    correction: np.ndarray
    function_share: np.ndarray
    n_held_out: float


class Corrected(NamedTuple):
    """The likelihood to predict with, and variances to add to the latent functions (K × 1)."""

    likelihood: "Likelihood"
    function: np.ndarray | float = 0.0  # shared by nearby rows, and so part of the draws
    scatter: np.ndarray | float = 0.0  # new with every observation


def student_widening(degrees: float) -> float:
    """Return the factor that makes a normal 95% interval Student's, for an estimated variance."""
    return stdtrit(max(degrees, 1), 0.975) / ndtri(0.975)


def maximize_on_grids(objective: Callable[[float], float], lower: float, upper: float) -> float:
    """Maximise a smooth function of one variable on nested grids, which is stable to rounding."""
    for _ in range(3):
        grid = np.linspace(lower, upper, 9)
        best = int(np.argmax([objective(value) for value in grid]))
        lower, upper = grid[max(best - 1, 0)], grid[min(best + 1, 8)]
    return (lower + upper) / 2
