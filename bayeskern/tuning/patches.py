"""Blocks of rows on which a kernel is learnt at the data's own density.

A process on a random sample of a large table cannot see short-range structure, and reads it as
noise. Patches of neighbouring rows show it.
"""

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.model.data import TrainingData
from bayeskern.tuning.kernel_learning import Block

_MOST_SCANNED_ROWS, _FEWEST_PATCH_ROWS = 50_000, 100
_FARTHEST = 1.5  # times the range of nearly all targets, so that a mistyped one cannot rule a block


def patches(
    likelihood: Likelihood,
    data: TrainingData,
    kernel: Kernel,
    n_sampled: int = 200,
    patch_rows: int = 100,
    most_patches: int = 16,
) -> list[Block]:
    """Return a random sample, then the rows that the kernel holds nearest to each of some rows."""
    data, rng = data.take(data.sample(_MOST_SCANNED_ROWS)), np.random.default_rng(0)
    order, local = rng.permutation(len(data.X)), kernel.stationary_part or kernel
    chosen, is_free = [order[:n_sampled]], np.ones(len(order), dtype=bool)
    is_free[chosen[0]] = False
    while len(chosen) <= most_patches and is_free.sum() >= _FEWEST_PATCH_ROWS:
        centre = order[is_free[order]][:1]
        # Rounding and a stable sort let ties fall the same way in any units.
        values = local.matrix(data.X[centre], data.X)[0]  # a polynomial's can be negative
        nearness = np.round(np.log(np.maximum(values, 1e-300)), 7)
        nearest = np.argsort(np.where(is_free, -nearness, np.inf), kind="stable")
        chosen.append(nearest[: min(patch_rows, is_free.sum())])
        is_free[chosen[-1]] = False
    rows = np.concatenate(chosen)
    X, weights = data.X[rows], data.precisions[rows]
    Y = likelihood.pilot_targets(X, data.y[:, rows], weights)
    Y = Y[:, np.ptp(Y, axis=0) > 0]
    reach = _FARTHEST * np.ptp(np.quantile(Y, [0.01, 0.99], axis=0), axis=0)
    reach[(reach == 0) | likelihood.is_separable] = np.inf
    Y = np.clip(Y - np.median(Y, axis=0), -reach, reach)
    Y = Y / np.abs(Y).max(axis=0)
    Y, noise = (Y - Y.mean(axis=0)) / Y.std(axis=0), weights.mean() / weights
    edges = np.cumsum([len(own) for own in chosen[:-1]])
    return list(map(Block, *(np.split(values, edges) for values in (X, Y, noise))))
