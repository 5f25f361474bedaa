"""The process beside a sparse fit, by whose measure that fit's error is judged."""

from dataclasses import replace

import numpy as np

from bayeskern.fitting.type_ii import Noise, Solved, conditioned
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods.sites import Sites
from bayeskern.model.basis import KernelBasis, MeanFunction
from bayeskern.model.data import TrainingData
from bayeskern.model.priors import GaussianProcess
from bayeskern.model.sparse import SparseModel
from bayeskern.model.whitened import WhitenedBasis, spanning_rows
from bayeskern.process.effort import PROCESS_ROWS, exact_rows
from bayeskern.process.observations import Process
from bayeskern.support.rows import fixed_sample

_MOST_ROWS = 3_000  # whose inputs stand for all the rows'
_FEWEST_SPARE_ROWS = 100  # inducing rows beside a fit's own vectors
_MOST_DIRECTIONS, _ROWS_PER_DIRECTION = 48, 4


def inducing_basis(
    model: SparseModel, kernel: Kernel, vectors: np.ndarray | slice = np.s_[:0], most: int = 0
) -> WhitenedBasis:
    """Return the process's bases on every input or, among many, on some and on a fit's."""
    data = model.data
    rows, most = data.centre_rows, most or exact_rows(model.likelihood.n_functions)
    if len(rows) > most:
        kept = np.unique(model.home_rows[vectors])[:most]
        spare = max(most - len(kept), _FEWEST_SPARE_ROWS)
        rows = np.union1d(kept, rows[fixed_sample(len(rows), spare)])
    rows = rows[spanning_rows(kernel, data.X[rows])]
    return WhitenedBasis(kernel, data.X[rows], data.rows[rows])


def smoothed(
    kernel: Kernel, data: TrainingData, values: np.ndarray, weights: np.ndarray
) -> MeanFunction:
    """Return the least-squares fit of a few bases to functions × rows, which gives no row away."""
    rows = data.centre_rows
    rows = rows[fixed_sample(len(rows), min(len(rows) // _ROWS_PER_DIRECTION, _MOST_DIRECTIONS))]
    basis = KernelBasis(kernel, data.X[rows], data.rows[rows])
    columns = basis.by_basis(data.X)
    means = columns.mean(axis=1, keepdims=True)
    columns = np.vstack([np.ones(len(data.X)), columns - means])
    solved = []
    for value, weight in zip(values, np.broadcast_to(weights, values.shape), strict=True):
        gram = columns * weight @ columns.T
        gram += np.diag(1e-9 * gram.diagonal() + 1e-300)
        solved.append(np.linalg.solve(gram, columns @ (weight * value)))
    level, slopes = np.hsplit(np.array(solved), [1])
    return MeanFunction(level - slopes @ means, slopes, basis)


def process_on(
    model: SparseModel, basis: WhitenedBasis, noise: Noise, process: Process
) -> NormalPosterior:
    """Return the process's posterior on some of its bases, given a model's rows."""
    home_rows = np.full(len(basis.rows), -1)
    model = replace(model, basis=basis, home_rows=home_rows, prior=GaussianProcess())
    return conditioned(model, noise, process.amplitude)


def reference(
    solved: Solved, process: Process, noise: Noise, basis: WhitenedBasis | None
) -> NormalPosterior:
    """Return the process's posterior beside a sparse fit, on a basis if one is at hand.

    A process's mean gives its targets away, but its covariance does not depend on them. So it is
    given the sparse fit's f, plus only the smooth part of the residuals.
    """
    sparse, f = solved.posterior, solved.f
    model, data, (targets, precisions) = sparse.model, sparse.model.data, noise.sites
    rows = data.sample(PROCESS_ROWS)
    weights = precisions[:, rows] * data.weights[rows] * data.sampled_shares(rows)
    residuals = smoothed(process.kernel, data.take(rows), (targets - f)[:, rows], weights)
    rows = data.sample(len(data.X) if data.n_groups else _MOST_ROWS)
    part = replace(data.take(rows), weights=data.weights[rows] * len(data.X) / len(rows))
    noise = noise._replace(sites=Sites(f[:, rows] + residuals.at(part.X), precisions[:, rows]))
    basis = basis or inducing_basis(model, process.kernel, sparse.optimum.bases)
    return process_on(replace(model, data=part), basis, noise, process)
