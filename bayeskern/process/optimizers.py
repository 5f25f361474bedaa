"""Two ways up a density: by its exact gradient, and by random ones."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

_MOST_STEP = 40.0  # in units, which keeps a line search from overflowing


def climb(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    units: np.ndarray,
    tolerance: float,
    most_evaluations: int = 15_000,
) -> tuple[np.ndarray, float]:
    """Maximise by L-BFGS, until a step gains under so many nats. Return the point and its value."""
    levels: list[float] = []

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(start + units * steps)
        # The stopping rule is relative, so the loss is held near a million.
        levels.append(levels[0] if levels else max(value, -1e12) + 1e6)
        return levels[0] - max(value, levels[0] - 1e7), -units * np.nan_to_num(gradient)

    options = {"ftol": tolerance / 1e6, "maxfun": most_evaluations, "maxcor": 30}
    bounds = [(-_MOST_STEP, _MOST_STEP)] * len(start)
    best = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return start + units * best.x, levels[0] - best.fun


def adam(
    gradient: Callable[[np.ndarray, int], np.ndarray],
    start: np.ndarray,
    rates: np.ndarray,
    n_steps: int,
) -> np.ndarray:
    """Climb by Adam (Kingma and Ba, 2015), slowing down, and average the last quarter's points."""
    point, mean, square, points = start, 0 * start, 0 * start, []
    for step in range(1, n_steps + 1):
        slope = gradient(point, step)
        mean, square = 0.8 * mean + 0.2 * slope, 0.95 * square + 0.05 * slope**2
        direction = mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.95**step)) + 1e-9)
        point = point + rates * min(1, 2.1 - 2 * step / n_steps) * direction
        points.append(point)
    return np.mean(points[-n_steps // 4 :], axis=0)
