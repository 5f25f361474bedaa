"""The process on many rows, through inducing rows (Snelson and Ghahramani, 2006).

What those leave of the function is taken to be independent from row to row.
"""

import numpy as np
from scipy.linalg import blas, cholesky

from bayeskern.kernels import Kernel
from bayeskern.model.data import TrainingData
from bayeskern.model.groups import Membership
from bayeskern.model.whitened import WhitenedBasis, spanning_rows
from bayeskern.support.subsets import fixed_sample

_ROUNDING = 1e-12


class Inducing:
    """A covariance of amplitude · kernel + ``level_variance``, plus ``group_std``² in a group."""

    def __init__(
        self,
        data: TrainingData,
        count: int,
        kernel: Kernel,
        amplitudes: np.ndarray,
        group_std: float,
        level_variance: float,
    ) -> None:
        amplitude = amplitudes[0]  # other outputs differ only in their units
        rows = data.centre_rows
        rows = rows[fixed_sample(len(rows), count)]
        rows = rows[spanning_rows(kernel, data.X[rows])]
        basis = WhitenedBasis(kernel, data.X[rows], data.rows[rows])
        values = np.sqrt(amplitude * basis.size) * basis.by_basis(data.X)
        self.left = np.maximum(amplitude * kernel.diag(data.X) - np.vecdot(values.T, values.T), 0.0)
        self.values = np.vstack([values, np.full(len(data.X), np.sqrt(level_variance))])
        self.groups = Membership(data.conditions.groups, data.n_groups) if data.n_groups else None
        self.group_variance = group_std**2

    def left_out(self, targets: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Solution.left_out`, for outputs × rows of targets whose noise has these variances."""
        precisions = 1 / (noise + self.left)
        columns = np.vstack([self.values, targets]) * precisions
        diagonal = precisions
        if (groups := self.groups) is not None:
            totals = 1 / self.group_variance + groups.sums(precisions)
            shares = precisions / totals[groups.index]
            columns -= groups.sums(columns)[:, groups.index] * shares
            diagonal = precisions * (1 - shares)
        weighted, coefficients = np.split(columns, [len(self.values)])
        inner = weighted @ self.values.T
        inner.flat[:: len(inner) + 1] += 1 + _ROUNDING * inner.diagonal()
        roots = blas.dtrsm(1.0, cholesky(inner), weighted.T, side=1, overwrite_b=1)
        total = 1 / np.maximum(diagonal - np.vecdot(roots, roots), _ROUNDING * diagonal)
        residuals = (coefficients - targets @ roots @ roots.T) * total
        return residuals, np.maximum(total - noise, _ROUNDING * total) * np.ones((len(targets), 1))
