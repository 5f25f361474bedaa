"""What held-out predictions show about a fit's honesty, and the correction that follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from bayeskern.solvers.factor import LEAST_NOISE

# The prior on the log exponent that sharpens or softens class probabilities.
_SHARPNESS_SD = 0.5


class Score(NamedTuple):
    """Held-out log densities, and the correction that they call for."""

    pointwise: np.ndarray
    weights: np.ndarray
    correction: np.ndarray  # each output's noise variance, or the exponent for classes

    @property
    def mean(self) -> float:
        return float(np.average(self.pointwise, weights=self.weights))

    @property
    def se(self) -> float:
        spread = np.average((self.pointwise - self.mean) ** 2, weights=self.weights)
        return float(np.sqrt(spread / max(len(self.weights) - 1, 1)))


def _refine(height: Callable[[np.ndarray], np.ndarray], lower: float, upper: float) -> float:
    """Maximise a smooth function of one variable on nested grids, which is stable to rounding."""
    for _ in range(3):
        grid = np.linspace(lower, upper, 9)
        best = int(np.argmax(height(grid)))
        lower, upper = grid[max(best - 1, 0)], grid[min(best + 1, 8)]
    return (lower + upper) / 2


def score_regression(residuals: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> Score:
    """Fit the noise variance that, added to the weights' ``variances``, explains the residuals."""
    fits = [_fit_noise(*pair, weights) for pair in zip(residuals**2, variances, strict=True)]
    noise, pointwise = zip(*fits, strict=True)
    return Score(np.sum(pointwise, axis=0), weights, np.array(noise))


def _fit_noise(
    squares: np.ndarray, known: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    def densities(log_noise: np.ndarray) -> np.ndarray:
        total = np.exp(log_noise)[..., None] + known
        return -0.5 * (np.log(2 * np.pi * total) + squares / total)

    level = np.log(np.average(squares, weights=weights) + LEAST_NOISE)
    best = _refine(lambda grid: densities(grid) @ weights, level - 5, level + 0.5)
    covering = np.quantile(
        squares / ndtri(0.975) ** 2 - known, 0.95, weights=weights, method="inverted_cdf"
    )
    # Real residuals are not normal, so the likeliest noise and the one that covers 95% differ.
    return (np.exp(best) + max(covering, 0.0)) / 2, densities(np.asarray(best))


def sharpen(
    probabilities: np.ndarray, exponent: float, base_rates: np.ndarray, n_rows: float
) -> np.ndarray:
    """Raise probabilities (rows × classes) to a power, and keep them off 0 and 1.

    N rows cannot show that an event is much rarer than 1/N.
    """
    powered = (probabilities + 1e-30) ** exponent
    doubt = 0.5 / (n_rows + 1)
    return (1 - doubt) * powered / powered.sum(axis=-1, keepdims=True) + doubt * base_rates


def score_classes(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, base_rates: np.ndarray
) -> Score:
    """Fit the exponent under which held-out probabilities score best."""

    def densities(log_exponent: float) -> np.ndarray:
        sharpened = sharpen(probabilities, np.exp(log_exponent), base_rates, weights.sum())
        return np.log(sharpened[np.arange(len(labels)), labels])

    def height(grid: np.ndarray) -> np.ndarray:
        return (
            np.array([densities(value) @ weights for value in grid])
            - 0.5 * (grid / _SHARPNESS_SD) ** 2
        )

    best = _refine(height, -2.5, 1.5)
    return Score(densities(best), weights, np.exp([best]))


@dataclass(frozen=True)
class Calibration:
    """A correction from held-out rows: to each output's noise, or to class probabilities."""

    correction: np.ndarray
    n_held_out: int

    def noise(self, fitted: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return noise variances that are no less than held-out rows showed.

        With few rows the level itself is uncertain, so a normal 95% interval is widened to
        Student's.
        """
        widening = stdtrit(max(self.n_held_out - 1, 1), 0.975) / ndtri(0.975)
        return np.maximum(fitted, self.correction * scale**2) * widening**2
