"""The add, delete and re-weight updates that type-II ML and the collapsed sampler share.

With A the active bases and Σ = (G_AA + Λ)⁻¹ = TᵀT, the factor holds T·[G_A· | b_A | I]. Its
columns' squared norms and inner products give every quantity of Tipping and Faul (2003).
Updating this square root, not Σ, keeps twice the digits on nearly singular bases.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from bayeskern.runtime import compiled

LEAST_PRECISION = 1e-11
"""The floor on λ, relative to a basis's squared norm: near the Gram matrix's rounding error."""
LEAST_NOISE = 1e-13
"""The floor on the noise variance of standardised targets."""


class Products(NamedTuple):
    """All that a Gaussian likelihood needs to know of W bases and K targets."""

    gram: np.ndarray  # W × W
    projections: np.ndarray  # K × W
    totals: np.ndarray  # K sums of squares
    n_rows: float  # the total weight of the rows


class Factor(NamedTuple):
    """The state of an active set. Columns are W bases, K targets, then a slot per active basis."""

    rows: np.ndarray
    norms: np.ndarray
    cross: np.ndarray  # the inner product of each column with each target's column
    active: np.ndarray  # the basis in each slot
    slots: np.ndarray  # the slot of each basis, or -1
    precisions: np.ndarray  # λ of each active basis, by basis
    size: np.ndarray  # one entry: how many are active
    log_det: np.ndarray  # one entry: log |B|
    direction: np.ndarray  # scratch, one entry per row
    image: np.ndarray  # scratch, one entry per column


@compiled
def _empty(data: Products, capacity: int) -> Factor:
    n_targets, n_bases = data.projections.shape
    n_columns = n_bases + n_targets + capacity
    return Factor(
        np.empty((capacity, n_columns)),
        np.zeros(n_columns),
        np.zeros((n_targets, n_columns)),
        np.empty(capacity, np.int64),
        np.full(n_bases, -1),
        np.zeros(n_bases),
        np.zeros(1, np.int64),
        np.zeros(1),
        np.empty(capacity),
        np.empty(n_columns),
    )


@compiled
def factorize(data: Products, precisions: np.ndarray, capacity: int) -> Factor:
    """Return the factor in which the bases with a positive precision are active."""
    factor = _empty(data, capacity)
    for basis in range(len(precisions)):
        if precisions[basis] > 0:
            add(factor, data, basis, precisions[basis])
    return factor


def factorize_many(data: Products, precisions: np.ndarray, capacity: int) -> Factor:
    """As `factorize`, by LAPACK, which is many times as fast on hundreds of bases."""
    factor, active = _empty(data, capacity), np.flatnonzero(precisions)
    (n_targets, n_bases), size, gram = data.projections.shape, len(active), data.gram[active]
    cholesky = np.linalg.cholesky(gram[:, active] + np.diag(precisions[active]))
    rows = np.hstack([gram, data.projections[:, active].T, np.eye(size)])
    rows = blas.dtrsm(1.0, cholesky.T, rows.T, side=1, overwrite_b=1).T
    used = slice(rows.shape[1])
    factor.rows[:size, used], factor.norms[used] = rows, np.einsum("ij,ij->j", rows, rows)
    factor.cross[:, used] = rows[:, n_bases : n_bases + n_targets].T @ rows
    factor.active[:size], factor.precisions[:] = active, precisions
    factor.slots[active] = range(size)
    factor.size[0] = size
    factor.log_det[0] = np.log(cholesky.diagonal() ** 2 / precisions[active]).sum()
    return factor


@compiled
def combine_rows(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to weights @ rows, over the leading rows and columns that they span."""
    out[:] = 0.0
    whole = len(weights) - len(weights) % 4
    for r in range(0, whole, 4):  # four rows a pass, to store less often
        a, b, c, d = weights[r], weights[r + 1], weights[r + 2], weights[r + 3]
        for i in range(len(out)):
            out[i] += a * rows[r, i] + b * rows[r + 1, i] + c * rows[r + 2, i] + d * rows[r + 3, i]
    for r in range(whole, len(weights)):
        a = weights[r]
        for i in range(len(out)):
            out[i] += a * rows[r, i]


@compiled
def add_outer(rows: np.ndarray, scale: float, left: np.ndarray, right: np.ndarray) -> None:
    """Add scale · outer(left, right) to the leading rows and columns."""
    for r in range(len(left)):
        a = scale * left[r]
        for i in range(len(right)):
            rows[r, i] += a * right[i]


@compiled
def _account(factor: Factor, scale: float, row: np.ndarray) -> None:
    """Update the norms and inner products for a change of scale · rowᵀrow in FᵀF."""
    norms, n_bases = factor.norms, len(factor.slots)
    for i in range(len(row)):
        norms[i] += scale * row[i] * row[i]
    add_outer(factor.cross, scale, row[n_bases : n_bases + len(factor.cross)], row)


@compiled
def _project(factor: Factor, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a column of the factor, and its inner products with all columns."""
    size = factor.size[0]
    direction = factor.direction[:size]
    for r in range(size):
        direction[r] = factor.rows[r, column]
    image = factor.image[: len(factor.slots) + len(factor.cross) + size]
    combine_rows(factor.rows, direction, image)
    return direction, image


@compiled
def add(factor: Factor, data: Products, basis: int, precision: float) -> None:
    """Make an inactive basis active."""
    n_targets, n_bases = data.projections.shape
    size = factor.size[0]
    _, image = _project(factor, basis)
    gram_row, last = data.gram[basis], len(image)
    sparsity = max(gram_row[basis] - image[basis], 0.0)
    scale = 1 / np.sqrt(precision + sparsity)
    row = factor.rows[size, : last + 1]
    for i in range(last):
        row[i] = -scale * image[i]
    for i in range(n_bases):
        row[i] += scale * gram_row[i]
    for k in range(n_targets):
        row[n_bases + k] += scale * data.projections[k, basis]
        factor.cross[k, last] = 0.0
    for r in range(size):
        factor.rows[r, last] = 0.0
    row[last], factor.norms[last] = scale, 0.0
    _account(factor, 1.0, row)
    factor.active[size], factor.slots[basis], factor.precisions[basis] = basis, size, precision
    factor.size[0] += 1
    factor.log_det[0] += np.log1p(sparsity / precision)


@compiled
def reweight(factor: Factor, basis: int, precision: float) -> None:
    """Change the precision of an active basis (Potter's square-root update)."""
    column = len(factor.slots) + len(factor.cross) + factor.slots[basis]
    direction, image = _project(factor, column)
    variance, old = image[column], factor.precisions[basis]
    sparsity = max(1 / variance - old, 0.0)
    ratio = (old + sparsity) / (precision + sparsity)
    add_outer(factor.rows, (np.sqrt(ratio) - 1) / variance, direction, image)
    _account(factor, (ratio - 1) / variance, image)
    factor.norms[column] = variance * ratio
    factor.precisions[basis] = precision
    factor.log_det[0] += np.log(old / (precision * ratio))


@compiled
def delete(factor: Factor, basis: int) -> None:
    """Make an active basis inactive, by reflecting its share into the last row."""
    rows, slot, top = factor.rows, factor.slots[basis], factor.size[0] - 1
    column = len(factor.slots) + len(factor.cross) + slot
    direction, image = _project(factor, column)
    variance, last = image[column], len(image) - 1
    _account(factor, -1 / variance, image)
    length = np.copysign(np.sqrt(variance), direction[top])
    for i in range(len(image)):
        image[i] += length * rows[top, i]
    add_outer(rows, -1 / (variance + length * direction[top]), direction[:top], image)
    for r in range(top):
        rows[r, column] = rows[r, last]
    for k in range(len(factor.cross)):
        factor.cross[k, column] = factor.cross[k, last]
    factor.norms[column] = factor.norms[last]
    factor.active[slot] = factor.active[top]
    factor.slots[factor.active[slot]] = slot
    factor.log_det[0] += np.log(variance * factor.precisions[basis])
    factor.slots[basis], factor.precisions[basis] = -1, 0.0
    factor.size[0] = top


@compiled
def misfits(factor: Factor, data: Products) -> np.ndarray:
    """Return g = yᵀB⁻¹y for each target."""
    result = np.empty(len(data.totals))
    for k in range(len(result)):
        explained = factor.norms[len(factor.slots) + k]
        result[k] = max(data.totals[k] - explained, LEAST_NOISE * data.n_rows)
    return result


@compiled
def scores(
    factor: Factor, data: Products, noise: np.ndarray, sparsity: np.ndarray, quality: np.ndarray
) -> None:
    """Fill in s and Σₖ qₖ²/σₖ² for every basis, each with itself left out of B."""
    n_targets, n_bases = data.projections.shape
    gram, projections, norms, cross = data.gram, data.projections, factor.norms, factor.cross
    for j in range(n_bases):
        sparsity[j], quality[j] = gram[j, j] - norms[j], 0.0
    for k in range(n_targets):
        weight = 1 / noise[k]
        for j in range(n_bases):
            quality[j] += weight * (projections[k, j] - cross[k, j]) ** 2
    for slot in range(factor.size[0]):
        basis, column = factor.active[slot], n_bases + n_targets + slot
        sparsity[basis], quality[basis] = 1 / norms[column] - factor.precisions[basis], 0.0
        for k in range(n_targets):
            quality[basis] += (cross[k, column] / norms[column]) ** 2 / noise[k]


@compiled
def contribution(variance: float, sparsity: float, quality: float, n_targets: int) -> float:
    """Return what a basis with prior variance σ² · variance adds to the log evidence."""
    spread = variance * max(sparsity, 0.0)
    return 0.5 * (variance * quality / (1 + spread) - n_targets * np.log1p(spread))


@compiled
def solve_lower(cholesky: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return L⁻¹v for each row v."""
    result = vectors.copy()
    for k in range(len(result)):
        for i in range(len(cholesky)):
            known = 0.0
            for j in range(i):
                known += cholesky[i, j] * result[k, j]
            result[k, i] = (result[k, i] - known) / cholesky[i, i]
    return result
