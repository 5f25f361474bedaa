"""The lasso path (LARS), followed only until the residual is small enough.

A projection codes every row, on paths of about as many steps as it has columns. scikit-learn's
LARS takes each step in Python, on every atom, and cannot stop at a given residual.
"""

from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayeskern.runtime import compiled
from bayeskern.support.conventions import warn

_OPERATIONS_PER_CALL = 2e8  # after which Ctrl-C gets a turn
_LEAST_PENALTY = 1e-10  # of the first; below it, correlations are rounding error
_LEAST_PIVOT = 1e-13  # of an atom's squared norm; with less, it lies in the span of those in use
_MOST_STEPS_PER_ATOM = 50


class Segment(NamedTuple):
    """The last two knots of a path, a row for each."""

    weights: np.ndarray
    residuals: np.ndarray
    penalties: np.ndarray

    def is_within(self, slack: float, is_affine: bool = False) -> bool:
        return _is_within(self.residuals[1], slack, is_affine)


class _Active(NamedTuple):
    """The atoms in use. Only the first ``size[0]`` entries count."""

    size: np.ndarray
    indices: np.ndarray
    signs: np.ndarray
    cholesky: np.ndarray  # the lower factor of their Gram matrix
    is_barred: np.ndarray  # for every atom: whether it is in use, or in the span of those that are


def lasso_until(
    atoms: np.ndarray, signal: np.ndarray, slack: float, is_affine: bool = False
) -> Segment:
    """Return the segment on which the squared residual falls to ``slack``, or else the last one.

    Atoms are rows, of norms near 1. If ``is_affine``, the residual leaves out its last entry, and
    is divided by that entry of the fit. Among many atoms the path is followed on a working set,
    which grows until no other atom could enter, so the result is that of the whole path.
    """
    batch = 2 * len(signal) + 32
    working = np.arange(len(atoms))
    if len(atoms) > 8 * batch:
        working = np.argpartition(-np.abs(atoms @ signal), batch)[:batch]
    while len(working) < len(atoms):
        part = _path(atoms[working], signal, slack, is_affine)
        excess = np.max(np.abs(part.residuals @ atoms.T) - part.penalties[:, None], axis=0)
        excess[working] = 0.0
        missed = np.flatnonzero(excess > 1e-13)
        if not len(missed):
            weights = np.zeros((2, len(atoms)))
            weights[:, working] = part.weights
            return part._replace(weights=weights)
        if len(missed) > batch:
            missed = missed[np.argpartition(-excess[missed], batch)[:batch]]
        working = np.append(working, missed)
    return _path(np.ascontiguousarray(atoms), signal, slack, is_affine)


def _path(atoms: np.ndarray, signal: np.ndarray, slack: float, is_affine: bool) -> Segment:
    correlations, most = atoms @ signal, min(atoms.shape)
    first = np.abs(correlations).max()
    segment = Segment(np.zeros((2, len(atoms))), np.array([signal, signal]), np.full(2, first))
    in_use = np.zeros(1, np.intp), np.empty(most, np.intp), np.empty(most)
    active = _Active(*in_use, np.empty((most, most)), np.zeros(len(atoms), np.bool_))
    limit = _MOST_STEPS_PER_ATOM * (most + 10)
    steps = min(int(_OPERATIONS_PER_CALL / atoms.size) + 1, limit)
    floor = _LEAST_PENALTY * first
    for _ in range(0, limit, steps):
        if _follow(atoms, correlations, active, segment, float(slack), is_affine, floor, steps):
            return segment
    warn("Rounding ended a lasso path early, so the code may not be optimal.", ConvergenceWarning)
    return segment


@compiled
def _is_within(residual: np.ndarray, slack: float, is_affine: bool) -> bool:
    square = 0.0
    for i in range(len(residual) - int(is_affine)):
        square += residual[i] ** 2
    if is_affine:
        return residual[-1] < 1 and square <= slack * (1 - residual[-1]) ** 2
    return square <= slack


@compiled
def _follow(
    atoms: np.ndarray,
    correlations: np.ndarray,
    active: _Active,
    segment: Segment,
    slack: float,
    is_affine: bool,
    floor: float,
    max_steps: int,
) -> bool:
    """Move the segment on by some knots; return whether it is the last."""
    weights, residuals, penalties = segment
    n_atoms, n_features = atoms.shape
    direction, change = np.empty(len(active.signs)), np.empty(n_features)
    for _ in range(max_steps):
        size, penalty = active.size[0], penalties[1]
        if penalty <= floor or _is_within(residuals[1], slack, is_affine):
            return True
        _solve(active.cholesky, active.signs, size, direction)
        change[:] = 0.0
        for k in range(size):
            atom, amount = atoms[active.indices[k]], direction[k]
            for i in range(n_features):
                change[i] += amount * atom[i]
        rates = atoms @ change

        step, entering, sign, leaving = penalty, -1, 0.0, -1
        for j in range(n_atoms if size < len(direction) else 0):
            # Only an atom that would pass the penalty within the step is worth a division.
            reached = correlations[j] - step * rates[j]
            if abs(reached) > penalty - step + 1e-16 and not active.is_barred[j]:
                side = 1.0 if reached > 0 else -1.0
                closing = 1 - side * rates[j]
                if closing > 1e-12:
                    reach = max(penalty - side * correlations[j], 0.0) / closing
                    if reach < min(step, penalty - floor):
                        step, entering, sign = reach, j, side
        for k in range(size):
            if direction[k] * active.signs[k] < 0:
                reach = max(-weights[1, active.indices[k]] / direction[k], 0.0)
                if reach < step:
                    step, leaving = reach, k

        penalties[0], penalties[1] = penalty, penalty - step
        for j in range(n_atoms):
            weights[0, j] = weights[1, j]
            correlations[j] -= step * rates[j]
        for k in range(size):
            weights[1, active.indices[k]] += step * direction[k]
        for i in range(n_features):
            residuals[0, i] = residuals[1, i]
            residuals[1, i] -= step * change[i]
        if leaving >= 0:
            weights[1, active.indices[leaving]] = 0.0
            _remove(active, leaving)
        elif entering >= 0:
            _add(active, atoms, entering, sign)
    return False


@compiled
def _solve(cholesky: np.ndarray, right: np.ndarray, size: int, out: np.ndarray) -> None:
    """Solve LLᵀx = right."""
    for k in range(size):
        out[k] = (right[k] - _dot(cholesky[k], out, k)) / cholesky[k, k]
    for k in range(size - 1, -1, -1):
        out[k] /= cholesky[k, k]
        row, known = cholesky[k], out[k]
        for i in range(k):
            out[i] -= known * row[i]


@compiled
def _dot(left: np.ndarray, right: np.ndarray, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += left[i] * right[i]
    return total


@compiled
def _add(active: _Active, atoms: np.ndarray, index: int, sign: float) -> None:
    size, cholesky, atom = active.size[0], active.cholesky, atoms[index]
    row, norm = cholesky[size], _dot(atom, atom, len(atom))
    for k in range(size):
        product = _dot(atoms[active.indices[k]], atom, len(atom))
        row[k] = (product - _dot(cholesky[k], row, k)) / cholesky[k, k]
    active.is_barred[index] = True
    pivot = norm - _dot(row, row, size)
    if pivot > _LEAST_PIVOT * norm:
        row[size] = np.sqrt(pivot)
        active.indices[size], active.signs[size] = index, sign
        active.size[0] += 1


@compiled
def _remove(active: _Active, place: int) -> None:
    """Delete a row of the factor, and rotate the columns until it is triangular again."""
    size, cholesky = active.size[0] - 1, active.cholesky
    for k in range(place, size):
        active.indices[k], active.signs[k] = active.indices[k + 1], active.signs[k + 1]
        for i in range(k + 2):
            cholesky[k, i] = cholesky[k + 1, i]
    for k in range(place, size):
        length = np.hypot(cholesky[k, k], cholesky[k, k + 1])
        cos, sin = cholesky[k, k] / length, cholesky[k, k + 1] / length
        for i in range(k, size):
            left, right = cholesky[i, k], cholesky[i, k + 1]
            cholesky[i, k], cholesky[i, k + 1] = cos * left + sin * right, cos * right - sin * left
    active.size[0] = size
    active.is_barred[:] = False
    for k in range(size):
        active.is_barred[active.indices[k]] = True
