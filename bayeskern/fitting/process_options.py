"""The settings of an estimator whose prior is a Gaussian process."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.evidence.ascent import Optimum
from bayeskern.fitting.options import Options, default_kernel
from bayeskern.kernels import Kernel
from bayeskern.model.basis import Basis
from bayeskern.model.data import TrainingData
from bayeskern.model.priors import Prior
from bayeskern.model.sparse import DENSE_CENTRES, SparseModel
from bayeskern.model.whitened import WhitenedBasis, spanning_rows
from bayeskern.process import effort
from bayeskern.runtime import require_memory
from bayeskern.solvers.active_set import WORKING_ENTRIES
from bayeskern.support.rows import evenly_spaced

# The most inducing rows, whose time grows with their cube.
_MOST_EXACT_ROWS, _MOST_LAPLACE_WEIGHTS = 4_000, 1_500


def options_for(prior: Prior) -> type[Options]:
    return ProcessOptions if prior.is_whitened else Options


class ProcessOptions(Options):
    title = "Gaussian process (Rasmussen and Williams, 2006)"

    def __post_init__(self) -> None:
        if self.kernel is None or self.is_precomputed or self.union:
            raise ValueError(
                "prior='gp' needs one kernel that can be evaluated at any rows: not a precomputed "
                "one, a union, or the columns of X."
            )
        super().__post_init__()

    @staticmethod
    def default_kernels(calibrate: bool, is_sampled: bool) -> dict[str, Any]:
        return {"kernel": default_kernel(is_augmented=not is_sampled)}

    @property
    def is_process(self) -> bool:
        return self.engine.is_calibrated and self.calibrate

    def is_exact(self, data: TrainingData) -> bool:
        most = effort.kept_rows if self.engine.is_calibrated else effort.exact_rows
        return len(data.X) <= most(self.likelihood.n_functions)

    def basis_kernel(self, learnt: Any) -> Kernel:
        return learnt

    def most_inducing_rows(self, data: TrainingData) -> int:
        engine, n_functions = self.engine, self.likelihood.n_functions
        if self.is_process:
            most = effort.kept_rows(n_functions)
            is_exact = len(data.centre_rows) <= most
            return engine.max_centres or (most if is_exact else self.sizes(data)[0])
        if engine.is_calibrated and self.likelihood.is_conjugate and not data.known:
            most = _MOST_EXACT_ROWS
        else:  # where the functions' weights are solved for together
            most = effort.kept_rows(1) if engine.is_calibrated else DENSE_CENTRES
            most = min(most, max(_MOST_LAPLACE_WEIGHTS // n_functions, 20))
        return engine.max_centres or min(most, max(WORKING_ENTRIES // len(data.X), DENSE_CENTRES))

    def bases(self, data: TrainingData, kernel: Any) -> tuple[Basis, np.ndarray]:
        """They rest on all the rows that the process needs, if those can be afforded."""
        rows, limit = data.centre_rows, self.most_inducing_rows(data)
        rows = rows[evenly_spaced(len(rows), min(limit, len(rows)))]
        if not kernel.is_unfinished:
            size = 3.0 * len(rows) ** 2
            require_memory(size, f"{len(rows):,} inducing rows", "Lower max_centres.")
            # A sampler will try narrower kernels, which need more rows.
            is_varied = bool(self.kernel_prior(data, kernel))
            rows = rows[spanning_rows(kernel.widened(0.25) if is_varied else kernel, data.X[rows])]
        return WhitenedBasis(kernel, data.X[rows], data.rows[rows]), np.full(len(rows), -1)

    def restated(self, model: SparseModel, start: Optimum) -> tuple[SparseModel, Optimum]:
        """Each engine has inducing rows of its own."""
        basis, home_rows = self.bases(model.data, model.basis.kernel)
        model = replace(model, basis=basis, home_rows=home_rows)
        return model, self.optimum(model)
