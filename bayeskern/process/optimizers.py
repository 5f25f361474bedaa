"""The ways up a density: by its exact gradient, and by random ones."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize

from bayeskern.inference.importance import Laplace

_MOST_STEP = 40.0  # in units, which keeps a line search from overflowing
_LEG = 1  # evaluations beyond the first. On stale information, a long climb stalls
_LEAST_GAIN = 0.03  # nats, which is far below the error of Laplace's approximation


def climb(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    units: np.ndarray,
    tolerance: float,
    most_evaluations: int = 15_000,
    most_step: float = _MOST_STEP,
) -> tuple[np.ndarray, float]:
    """Maximise by L-BFGS, until a step gains under so many nats. Return the point and its value."""
    levels: list[float] = []

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(start + units * steps)
        # The stopping rule is relative, so the loss is held near a million.
        levels.append(levels[0] if levels else max(value, -1e12) + 1e6)
        return levels[0] - max(value, levels[0] - 1e7), -units * np.nan_to_num(gradient)

    options = {"ftol": tolerance / 1e6, "maxfun": most_evaluations, "maxcor": 30}
    bounds = [(-most_step, most_step)] * len(start)
    best = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return start + units * best.x, levels[0] - best.fun


def climb_informed(
    derivatives: Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]],
    start: np.ndarray,
    prior_sds: np.ndarray,
    reach: np.ndarray | float,
    most_evaluations: int,
) -> tuple[Laplace, float]:
    """`climb` where the value and its gradient come with Fisher's information.

    Each short leg sets out by Newton's step, shortened until no entry moves beyond its reach.
    Return Laplace's approximation at the end, and the nats that one more step promises, or 0 if the
    climb is over.
    """
    known: dict[bytes, tuple[float, np.ndarray, np.ndarray]] = {}

    def at(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        if (key := point.tobytes()) not in known:
            known[key] = derivatives(point)
        return known[key]

    def whitened(
        origin: np.ndarray, root: np.ndarray, steps: np.ndarray
    ) -> tuple[float, np.ndarray]:
        value, gradient, _ = at(origin + root @ steps)
        return value, gradient @ root

    point, last_value = start, -np.inf
    while True:
        value, gradient, information = at(point)
        found = Laplace.within_prior(point, value, information, prior_sds)
        step = found.covariance @ gradient
        if (gain := float(gradient @ step) / 2) < _LEAST_GAIN or value < last_value + _LEAST_GAIN:
            return found, 0.0
        if len(known) > most_evaluations:
            return found, gain
        root = np.linalg.cholesky(found.covariance / np.max(np.abs(step) / reach, initial=1.0))
        # A unit is at most a posterior sd, so with many rows the mode lies thousands of them away.
        limits = _LEAST_GAIN, _LEG, _MOST_STEP * np.max(prior_sds / root.diagonal())
        steps, _ = climb(partial(whitened, point, root), 0 * point, np.ones(len(point)), *limits)
        point, last_value = point + root @ steps, value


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
