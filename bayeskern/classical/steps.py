"""Compiled descent on a dense piece of a dual problem.

Each function lowers a convex quadratic with Hessian ``Q`` and keeps ``gradient`` up to date, in
place. Weights stay in [0, cap], and those of each group, ``edges[k]:edges[k + 1]``, keep their sum.
"""

import numpy as np

from bayeskern.runtime import compiled


@compiled
def pair_steps(
    Q: np.ndarray,
    gradient: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    cap: float,
    tol: float,
    max_steps: int,
) -> bool:
    """Move weight between pairs of rows (SMO); return whether slopes agree within ``tol``."""
    diagonal = np.diag(Q).copy()
    for _ in range(max_steps):
        gap, i, group = tol, -1, 0
        for k in range(len(edges) - 1):
            low, high, lowest = np.inf, -np.inf, -1
            for t in range(edges[k], edges[k + 1]):
                if gradient[t] < low and weights[t] < cap:
                    low, lowest = gradient[t], t
                if gradient[t] > high and weights[t] > 0:
                    high = gradient[t]
            if high - low > gap:
                gap, i, group = high - low, lowest, k
        if i < 0:
            return True

        # The partner is the row that lowers the objective most. Duplicates have no curvature.
        least_curvature = 1e-6 * gap
        gain, step, j = -1.0, 0.0, -1
        for t in range(edges[group], edges[group + 1]):
            if weights[t] > 0 and gradient[t] > gradient[i]:
                slope = gradient[t] - gradient[i]
                reach = slope / max(diagonal[i] + diagonal[t] - 2 * Q[i, t], least_curvature)
                if slope * reach > gain:
                    gain, step, j = slope * reach, reach, t
        room = cap - weights[i]
        step = min(step, room, weights[j])
        weights[i] = cap if step == room else weights[i] + step
        weights[j] -= step
        for t in range(len(weights)):
            gradient[t] += step * (Q[i, t] - Q[j, t])
    return False


@compiled
def newton_steps(
    upper: np.ndarray,
    gradient: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    cap: float,
    free: np.ndarray,
    max_steps: int,
) -> bool:
    """Go to the optimum over rows that start inside their bounds, fixing those that hit one.

    ``upper`` is the Cholesky factor U of their Hessian UᵀU, and ``groups`` holds a row of
    indicators for each group. ``free`` marks the rows not yet fixed. Returns whether it got there;
    if not, another call goes on from the same arrays.
    """
    for _ in range(max_steps):
        direction = -_solve(upper, gradient, free)
        members = groups * free
        members = members[members.sum(axis=1) > 0]
        if free.sum() <= len(members):
            return True
        pulls = np.empty_like(members)
        for k in range(len(members)):
            pulls[k] = _solve(upper, members[k], free)
        direction -= np.linalg.solve(members @ pulls.T, members @ direction) @ pulls
        direction -= (members @ direction / members.sum(axis=1)) @ members  # rounding's share

        step, blocked = 1.0, -1
        for t in np.flatnonzero(direction):
            reach = ((cap if direction[t] > 0 else 0.0) - weights[t]) / direction[t]
            if reach < step:
                step, blocked = reach, int(t)
        weights[:] = np.clip(weights + step * direction, 0.0, cap)
        if blocked < 0:
            return True
        weights[blocked] = cap if direction[blocked] > 0 else 0.0
        gradient *= 1 - step  # true up to a constant in each group, which moves nothing
        free[blocked] = False
        _drop(upper, blocked, free)
    return False


@compiled
def _solve(upper: np.ndarray, right: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Solve UᵀUx = right on the free rows, leaving zeros in the others."""
    x = right.copy()
    for i in range(len(x)):
        x[i] = x[i] / upper[i, i] if free[i] else 0.0
        known, row, rest = x[i], upper[i, i + 1 :], x[i + 1 :]
        for t in range(len(rest) if free[i] else 0):
            rest[t] -= known * row[t]
    for i in range(len(x) - 1, -1, -1):
        if free[i]:
            x[i] = (x[i] - upper[i, i + 1 :] @ x[i + 1 :]) / upper[i, i]
    return x


@compiled
def _drop(upper: np.ndarray, dropped: int, free: np.ndarray) -> None:
    """Rotate one row of the factor into the free rows below it."""
    spare = upper[dropped]
    for i in range(dropped + 1, len(free)):
        if free[i]:
            length = np.hypot(upper[i, i], spare[i])
            cos, sin = upper[i, i] / length, spare[i] / length
            row, rest = upper[i, i:], spare[i:]
            for t in range(len(row)):
                row[t], rest[t] = cos * row[t] + sin * rest[t], cos * rest[t] - sin * row[t]
