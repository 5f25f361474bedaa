"""From options, data and a finished kernel to the model that an engine fits."""

import numpy as np

from bayeskern.graphs.model import SparseModel
from bayeskern.inference.options import Options
from bayeskern.kernels import Kernel
from bayeskern.model.basis import Basis, ColumnBasis, KernelBasis
from bayeskern.model.data import TrainingData
from bayeskern.runtime import require_memory
from bayeskern.solvers.design import Design
from bayeskern.solvers.evidence import LEAST_WORKING_SET, WORKING_ENTRIES

MOST_STORED_ENTRIES = 2**25
"""Up to this many rows × centres, type-II ML may rank every centre in every round."""
_USUAL_WORKING_SET = 1_500
SPARSE_CENTRES, DENSE_CENTRES = 2_000, 500
"""Default limits on the centres, for the atom's sampler and for engines that use all bases."""


def build_model(options: Options, data: TrainingData, kernel: Kernel | None) -> SparseModel:
    """Return the model with every candidate basis."""
    home_rows = data.centre_rows
    basis: Basis
    if kernel is None:
        n_features = data.X.shape[1]
        home_rows = np.full(n_features, -1)
        basis = ColumnBasis(np.arange(n_features), data.X[0] * options.fit_intercept)
    elif options.is_precomputed:
        basis = ColumnBasis(data.rows[home_rows], np.zeros(len(home_rows)))
    else:
        terms = None
        if options.union:
            n_terms = len(kernel.terms())
            terms, home_rows = (
                np.repeat(np.arange(n_terms), len(home_rows)),
                np.tile(home_rows, n_terms),
            )
        basis = KernelBasis(kernel, data.X[home_rows], data.rows[home_rows], terms)
    noise_std = options.noise_std
    if noise_std is not None:
        noise_std = np.broadcast_to(np.asarray(noise_std, dtype=float), data.scale.shape).copy()
    width_sd = float(options.width_prior or 0.0)
    model = SparseModel(
        data, basis, home_rows, options.prior, options.fit_intercept, noise_std, width_sd
    )
    if options.method == "sequential":
        return model
    return model.take(spread_centres(model, options.max_centres, DENSE_CENTRES))


def spread_centres(
    model: SparseModel, limit: int | None, default: int, keep: np.ndarray | None = None
) -> np.ndarray:
    """Choose at most ``limit`` bases: ``keep``, and others spread evenly over the rows.

    They come in the order of the user's rows. The columns of X are never thinned.
    """
    n_bases = len(model.home_rows)
    limit = limit or min(default, max(WORKING_ENTRIES // len(model.data.X), LEAST_WORKING_SET))
    chosen = np.arange(n_bases)
    if n_bases > limit and model.home_rows[0] >= 0:
        keep = chosen[:0] if keep is None else np.unique(keep)
        others = np.setdiff1d(chosen, keep)
        places = np.linspace(0, len(others) - 1, max(limit - len(keep), 0)).astype(int)
        chosen = np.union1d(keep, others[places])
    return chosen[np.argsort(model.basis.indices[chosen], kind="stable")]


def design_for(model: SparseModel, options: Options) -> Design:
    """Return the type-II optimiser's candidates, if the fit has room in memory."""
    n_bases, n_rows = len(model.home_rows), len(model.data.X)
    working = min(n_bases, _USUAL_WORKING_SET, max(WORKING_ENTRIES // n_rows, LEAST_WORKING_SET))
    job, way_out = f"A fit to {n_rows:,} rows", "Fit to a sample of the rows."
    if options.method != "sequential":
        working = n_bases * model.likelihood.n_latent
        job, way_out = (
            f"A dense fit of {working:,} weights",
            "Use prior='ard' with the default solver.",
        )
        require_memory(6.0 * working**2, job, way_out)
    may_store = n_bases * n_rows <= MOST_STORED_ENTRIES
    require_memory((2.5 * working + may_store * n_bases) * n_rows, job, way_out)
    return model.design(may_store)
