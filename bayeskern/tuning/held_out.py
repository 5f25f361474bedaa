"""Type-II fits to folds, for rows or columns that leaving out one row at a time would flatter."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayeskern.inference.posterior import NormalPosterior
from bayeskern.likelihoods.latent import Latent
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import run_all
from bayeskern.solvers.settings import Settings
from bayeskern.tuning.folds import Fold
from bayeskern.tuning.options import Options
from bayeskern.tuning.type_ii import latent_at_rows, telling_variance

_ROUGH_TOL = 0.02  # a fold is scored only to a nat or so


class HeldOut(NamedTuple):
    """The rows that some folds hold out, fold after fold, with their fits' predictions."""

    rows: np.ndarray
    weights: np.ndarray
    latent: Latent
    n_vectors: float


def _predicted(
    options: Options, model_for: Callable[[Fold], SparseModel], penalty: float, fold: Fold
) -> HeldOut:
    model, rows = model_for(fold).for_fold(fold.train), np.flatnonzero(fold.test)
    optimum = options.optimum(model, penalty, tol=_ROUGH_TOL, max_iter=Settings.max_iter)
    latent = latent_at_rows(NormalPosterior(model, optimum), rows)
    found = Latent(latent.mean, telling_variance(latent))
    return HeldOut(rows, fold.test[rows], found, len(optimum.bases))


def held_out(
    options: Options, model_for: Callable[[Fold], SparseModel], penalty: float, folds: list[Fold]
) -> HeldOut:
    found = run_all(partial(_predicted, options, model_for, penalty), folds, options.engine.n_jobs)
    rows, weights, latents, sizes = zip(*found, strict=True)
    means, variances = zip(*((each.mean, each.variance) for each in latents), strict=True)
    latent = Latent(np.hstack(means), np.hstack(variances))
    return HeldOut(np.hstack(rows), np.hstack(weights), latent, float(np.mean(sizes)))
