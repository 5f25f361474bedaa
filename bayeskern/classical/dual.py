"""The quadratic programme behind hyperspheres and margins.

Minimise ½ Σ aᵢaⱼyᵢyⱼκᵢⱼ − Σ aᵢpᵢ for 0 ≤ a ≤ cap, where the rows of each sign y share an equal part
of a total weight of 1. A hypersphere has one sign and p = diag(K)/2; a margin has two and p = 0.

libsvm has no term p, takes other kernels than its own only as whole matrices, and holds them in
single precision, which cannot tell a small margin from none. This solver works on a few rows
at a time, so its memory is linear in the number of rows.

Each function lowers a convex quadratic with Hessian ``Q`` and keeps ``gradient`` up to date, in
place. Weights stay in [0, cap], and those of each group, ``edges[k]:edges[k + 1]``, keep their sum.
"""

from numbers import Real

import numpy as np
from scipy.linalg.lapack import dpotrf
from sklearn.exceptions import ConvergenceWarning

from bayeskern.classical.base import Gram
from bayeskern.runtime import compiled
from bayeskern.support.conventions import warn

RESOLUTION = 1e-12
"""Squared lengths below this share of the largest κ(x, x) are lost in rounding."""

_LEAST_NEW_ROWS = 96
_MOST_WORKING_ROWS = 4_000
_MOST_ROUNDS = 2_000
_MOST_SWEEPS = 30
_ENTRIES_PER_CALL = 50_000_000  # of Q, read in compiled code before Ctrl-C gets a turn


def weight_cap(C: float | None, nu: float | None, n_rows: int) -> float:
    """Return the upper bound on the dual weights; 1, which cannot bind, for a hard problem."""
    if C is not None and nu is not None:
        raise ValueError("Give C or nu, not both: C = 1 / (nu × rows).")
    if nu is not None:
        if not (isinstance(nu, Real) and 0 < nu <= 1):
            raise ValueError(f"nu must be above 0 and at most 1; got {nu!r}.")
        return min(1 / (float(nu) * n_rows), 1.0)
    if C is not None and not (isinstance(C, Real) and C * n_rows >= 1 - 1e-12):
        raise ValueError(
            f"C caps weights that sum to 1, so with n_samples={n_rows} it must be at least "
            f"{1 / n_rows:.3g}; got {C!r}."
        )
    return 1.0 if C is None else min(float(C), 1.0)


class Dual:
    """One programme, with feasible ``weights`` and their ``gradient``, which `solve` improves."""

    def __init__(self, gram: Gram, signs: np.ndarray, linear: np.ndarray, cap: float) -> None:
        self.gram, self.signs, self.linear, self.cap = gram, signs, linear, cap
        self.groups = [np.flatnonzero(self.signs == sign) for sign in np.unique(self.signs)]
        self.floor = RESOLUTION * self.gram.diagonal.max()
        self.weights: np.ndarray = self._first_weights()
        self.gradient: np.ndarray = self._pull(self.weights) - self.linear

    def solve(self, tol: float) -> None:
        """Descend until the KKT conditions hold within ``tol`` times the objective's size."""
        if not (isinstance(tol, Real) and 0 < tol < 1):
            raise ValueError(f"tol must be between 0 and 1; got {tol!r}.")
        for _ in range(_MOST_ROUNDS):
            gap = max(high - low for low, high in self._levels())
            target = max(tol * self.size, self.floor / 100)
            if gap <= target or (self.is_collapsed and not self.linear.any()):
                return
            rows = self._working_rows()
            # Precision is wasted on a part while other rows wait to come in.
            part = len(rows) < len(self.gram)
            self._improve(rows, max(target / 2, gap * (1e-2 if part else 1e-6)))
        warn(
            f"The optimum was reached only within {gap / self.size:.1g}, not tol={tol:g}. "
            "A larger nu or a narrower kernel makes the problem easier.",
            ConvergenceWarning,
        )

    @property
    def size(self) -> float:
        """Twice the objective's size: a sphere's r² with its slack, or a margin's ‖w‖²."""
        return abs(float(self.weights @ (self.gradient - self.linear)))

    @property
    def is_collapsed(self) -> bool:
        """Whether the objective is zero as far as rounding lets one tell."""
        return self.size <= self.floor

    def boundaries(self) -> list[float]:
        """For each group, the slope at its boundary. Only rows at the cap have a lesser one."""
        levels = self._levels()
        return [high if low == np.inf else min(low, (low + high) / 2) for low, high in levels]

    def _levels(self) -> list[tuple[float, float]]:
        """For each group, the least slope of a row that can gain weight, and the greatest of one
        that can lose it. At the optimum they meet, or leave room for the boundary between them.
        """
        can_gain = np.where(self.weights < self.cap, self.gradient, np.inf)
        can_lose = np.where(self.weights > 0, self.gradient, -np.inf)
        return [(can_gain[rows].min(), can_lose[rows].max()) for rows in self.groups]

    def _is_free(self, weights: np.ndarray) -> np.ndarray:
        return (weights > 0) & (weights < self.cap)

    def _pull(self, weights: np.ndarray) -> np.ndarray:
        return self.signs * self.gram.times(self.signs * weights)

    def _first_weights(self) -> np.ndarray:
        """Fill the rows that look farthest out, as seen from the centroids of a sample."""
        rough, weights = np.zeros((2, len(self.gram)))
        share, rng = 1 / len(self.groups), np.random.default_rng(0)
        for rows in self.groups:
            chosen = rng.permutation(rows)[: 16 + len(rows) // 100]
            rough[chosen] = share / len(chosen)
        slopes = self._pull(rough) - self.linear
        for rows in self.groups:
            ranked = rows[np.argsort(slopes[rows])]
            weights[ranked] = np.clip(share - self.cap * np.arange(len(rows)), 0, self.cap)
        return self._snapped(weights)

    def _snapped(self, weights: np.ndarray) -> np.ndarray:
        """Put on its bound each weight that only rounding keeps from it."""
        weights[weights < 4e-16] = 0.0
        weights[weights > self.cap - 4e-16] = self.cap
        return weights

    def _working_rows(self) -> np.ndarray:
        """Rows inside their bounds, and those on a bound that most want to leave it, by group."""
        # With so many rows inside, one round on all the rows costs less than several on some.
        if len(self.gram) <= min(_MOST_WORKING_ROWS, 6 * self._is_free(self.weights).sum()):
            return np.concatenate(self.groups)
        chosen = []
        most = _MOST_WORKING_ROWS // len(self.groups)
        for rows in self.groups:
            weights, slopes = self.weights[rows], self.gradient[rows]
            empty, full = weights == 0, weights == self.cap
            free = self._is_free(weights)
            wanted = max(_LEAST_NEW_ROWS // len(self.groups), free.sum(), full.sum() // 8)
            extra = min(wanted, most // 8)
            chosen += [
                _least(rows[empty], slopes[empty], extra),
                _least(rows[full], -slopes[full], extra),
                _extremes(rows[free], slopes[free], most - 2 * extra),
            ]
        return np.concatenate(chosen)

    def _improve(self, rows: np.ndarray, tol: float) -> None:
        """Solve for some rows' weights with the others fixed."""
        signs, weights, gradient = self.signs[rows], self.weights[rows], self.gradient[rows]
        Q = self.gram.block(rows)
        if len(self.groups) > 1:
            Q *= signs
            Q *= signs[:, None]
        edges = np.array([0, *np.flatnonzero(np.diff(signs)) + 1, len(rows)])
        for _ in range(_MOST_SWEEPS):
            # Spend about as long on pair steps as the factorisation in a Newton step takes.
            budget = 4 * len(rows) + int(self._is_free(weights).sum()) ** 3 // (100 * len(rows))
            most = _ENTRIES_PER_CALL // len(rows)
            pieces = (min(most, left) for left in range(budget, 0, -most))
            if any(pair_steps(Q, gradient, weights, edges, self.cap, tol, n) for n in pieces):
                break
            self._newton(Q, gradient, weights, signs)
        change = np.zeros(len(self.gram))
        change[rows] = self._snapped(weights) - self.weights[rows]
        self.weights[rows] = weights
        if len(rows) < len(self.gram):
            self.gradient += self._pull(change)
        else:
            self.gradient[rows] = gradient

    def _newton(
        self, Q: np.ndarray, gradient: np.ndarray, weights: np.ndarray, signs: np.ndarray
    ) -> None:
        """Cross the long flat valleys of smooth kernels, along which pair steps crawl."""
        free = np.flatnonzero(self._is_free(weights))
        if len(free) < 3:
            return
        groups = (signs[free] == np.unique(signs[free])[:, None]).astype(np.float64)
        hessian = Q[np.ix_(free, free)]
        # A constant added within a group changes no step that keeps the group's sum.
        hessian += (groups.T * hessian.diagonal().mean()) @ groups
        hessian.flat[:: len(free) + 1] += self.floor * len(free) / 1_000
        lower, failed = dpotrf(hessian.T, lower=True, overwrite_a=True)
        if failed:
            return
        slopes, moved = gradient[free], weights[free]
        slopes -= (groups @ slopes / groups.sum(axis=1)) @ groups
        is_free, most = np.ones(len(free), dtype=bool), _ENTRIES_PER_CALL // hessian.size + 1
        while not newton_steps(lower.T, slopes, moved, groups, self.cap, is_free, most):
            pass
        change = np.zeros(len(weights))
        change[free] = moved - weights[free]
        pull = change @ Q
        if change @ (gradient + pull / 2) < 0:
            weights[free] = moved
            gradient += pull


def _least(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) <= count else rows[np.argpartition(values, count)[:count]]


def _extremes(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    if len(rows) <= count:
        return rows
    return np.union1d(_least(rows, values, count // 2), _least(rows, -values, count // 2))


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
