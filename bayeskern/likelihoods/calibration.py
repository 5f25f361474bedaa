"""What held-out rows show about a type-II fit, and the one correction that follows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtri, stdtrit

if TYPE_CHECKING:
    from bayeskern.likelihoods.base import Likelihood


class Corrected(NamedTuple):
    """The likelihood to predict with, and variances to add to the latent functions (K × 1)."""

    likelihood: "Likelihood"
    function: np.ndarray | float = 0.0  # shared by nearby rows, and so part of the draws
    scatter: np.ndarray | float = 0.0  # new with every observation
    factor: np.ndarray | float = 1.0  # on the functions' variances, until a fit has taken it in


def student_widening(degrees: float) -> float:
    """Return the factor that makes a normal 95% interval Student's, for an estimated variance."""
    return stdtrit(max(degrees, 1), 0.975) / ndtri(0.975)


def best_between(objective: Callable[[float], float], lower: float, upper: float) -> float:
    """Return where a smooth function of one variable is highest."""
    found = minimize_scalar(
        lambda step: -objective(lower + step), bounds=(0, upper - lower), options={"xatol": 1e-3}
    )
    return lower + float(found.x)
