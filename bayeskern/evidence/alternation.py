"""Climbing the evidence in a few ordinary parameters, such as a noise level or a width."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

type Objective = Callable[[np.ndarray], float]

_PROBE = 0.1  # in units
_DIFFERENCE = 1e-3
_MOST_ITERATIONS = 60
_MOST_ROUNDS = 200


def _local_shape(
    objective: Objective, point: np.ndarray, level: float, axis: int, reach: float
) -> tuple[float, float]:
    """Return an axis's unit, which bends the objective by about a nat, and the gradient."""
    unit, largest = min(0.3, reach), reach / 3
    for _ in range(24):
        step = _PROBE * unit * (np.arange(len(point)) == axis)
        above, below = objective(point + step), objective(point - step)
        bend = abs(above + below - 2 * level) / _PROBE**2
        gradient = (above - below) / (2 * _PROBE)
        if not np.isfinite(bend):
            unit = largest = unit / 10
            continue
        factor = min(np.clip((bend + 1e-300) ** -0.5, 1e-3, 1e3), largest / unit)
        if 0.05 < factor < 20:
            return unit * factor, gradient * factor
        unit *= factor
    return unit, 0.0


def ascend(
    objective: Objective, start: np.ndarray, reach: np.ndarray, tol: float
) -> np.ndarray | None:
    """Return a point that is higher by ``tol``, or None. Each axis moves by at most its reach.

    Gradients come from differences: Laplace's evidence has a mode search inside it, and its exact
    gradient would need third derivatives of the likelihood. Axes are scaled by their curvature
    first, so their units do not matter.
    """
    if not len(start):
        return None
    level = objective(start)
    shapes = [_local_shape(objective, start, level, axis, far) for axis, far in enumerate(reach)]
    units, gradients = np.transpose(shapes)
    if gradients @ gradients < tol:
        return None

    def loss(scaled: np.ndarray) -> float:
        # The logarithm keeps one wild trial from wrecking the line search.
        drop = level - objective(start + units * scaled)
        return drop if drop < 1e3 else 1e3 * (1 + np.log(np.fmin(drop / 1e3, 1e30)))

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        if not scaled.any():
            return 0.0, -gradients
        value = loss(scaled)
        steps = _DIFFERENCE * np.where(scaled > 0, -1.0, 1.0)  # inwards from the bounds
        return value, (np.array([loss(scaled + step) for step in np.diag(steps)]) - value) / steps

    options = {"gtol": 0.3 * tol**0.5, "maxiter": _MOST_ITERATIONS}
    bounds = np.column_stack([-reach / units, reach / units])
    best = minimize(
        loss_and_gradient, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return start + units * best.x if best.fun < -tol else None


def alternate(
    select: Callable[[np.ndarray], bool],
    objective: Objective,
    start: np.ndarray,
    reach: np.ndarray,
    tol: float,
    most_rounds: int = _MOST_ROUNDS,
) -> tuple[np.ndarray, bool]:
    """Take turns between ``select``, which optimises the precisions at a point, and the point.

    Return the last point, and whether both had converged there.
    """
    point = start
    for _ in range(most_rounds):
        converged = select(point)
        higher = ascend(objective, point, reach, tol) if converged else None
        if higher is None:
            return point, converged
        point = higher
    select(point)
    return point, False
