"""The Gaussian process's bases: those whose weights are independent under its prior."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from bayeskern.kernels import Kernel
from bayeskern.kernels.adapters import is_covariance
from bayeskern.kernels.base import Tensor, is_symbolic
from bayeskern.runtime.threads import interruptible
from bayeskern.support.lazy import pt
from bayeskern.support.rows import by_blocks

JITTER = 1e-10
"""Of the kernel's variance: enough for a Cholesky factor of thousands of rows to exist."""

_CHECKED_ROWS = 500
BLOCK_ROWS = 1_024  # on fewer, a triangular solve is slow


def _refusal(kernel: Kernel) -> str:
    return (
        f"A Gaussian process needs a finite, positive semi-definite kernel, and {kernel!r} is not "
        "one on these rows. RVR and RVC take any."
    )


def spanning_rows(kernel: Kernel, X: np.ndarray) -> np.ndarray:
    """Return the positions of the rows at which the process determines its values at the others."""
    if not (is_covariance(kernel, X) and np.isfinite(K := kernel.matrix(X, X)).all()):
        raise ValueError(_refusal(kernel))
    _, pivots, rank, _ = lapack.dpstrf(K.T, tol=JITTER * K.diagonal().max(), overwrite_a=1)
    return np.sort(pivots[: max(rank, 1)] - 1)


@dataclass(frozen=True)
class WhitenedBasis:
    """φ(x) = L⁻¹κ(Z, x), where LLᵀ = κ(Z, Z) at the inducing rows Z.

    The kernel is scaled to a largest variance of 1 there. With standard normal weights, φ(x) · w is
    the process at Z, and its conditional mean everywhere else.
    """

    kernel: Kernel
    centres: np.ndarray
    rows: np.ndarray  # each centre's row in the user's X
    chosen: np.ndarray | None = None  # the bases in use, if not all
    nugget: float = JITTER  # the variance of the noise under which the process is seen at Z

    origin = 0.0
    terms = None
    vectors = np.zeros(0, int)  # no fit chooses among inducing rows

    @property
    def indices(self) -> np.ndarray:
        return self.rows if self.chosen is None else self.rows[self.chosen]

    @property
    def ranks(self) -> np.ndarray:
        """Each basis depends on those before it, so they keep their own order."""
        return np.arange(len(self.rows)) if self.chosen is None else self.chosen

    def needed_for(self, indices: np.ndarray) -> np.ndarray:
        return np.arange(len(self.indices))

    @cached_property
    def _factor(self) -> tuple[np.ndarray, float]:
        """The lower factor that whitens the unscaled kernel, and that kernel's largest variance."""
        K = self.kernel.matrix(self.centres, self.centres)
        size = float(K.diagonal().max()) or 1.0
        K *= size
        # Distances among many columns, or a user's function, can have more rounding error.
        for jitter in self.nugget * np.array([1, 1e2, 1e4]):
            K.flat[:: len(K) + 1] += jitter * size**2
            with suppress(np.linalg.LinAlgError):
                return interruptible(len(K) ** 3 / 3, np.linalg.cholesky, K), size
        raise np.linalg.LinAlgError(_refusal(self.kernel))

    @property
    def size(self) -> float:
        return self._factor[1]

    def take(self, chosen: np.ndarray) -> Self:
        chosen = chosen if self.chosen is None else self.chosen[chosen]
        is_all = np.array_equal(chosen, np.arange(len(self.rows)))
        if is_all and self.chosen is None:
            return self
        result = replace(self, chosen=chosen)
        vars(result)["_factor"] = self._factor
        return result

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """Return L⁻¹ · values, which are overwritten, for centres × anything."""
        return blas.dtrsm(1.0, self._factor[0].T, values.T, side=1, overwrite_b=1).T

    def by_basis(self, X: np.ndarray) -> np.ndarray:
        """Return a new array of bases × rows."""

        def block(rows: np.ndarray) -> np.ndarray:
            values = self.whiten(self.kernel.matrix(self.centres, rows))
            return values if self.chosen is None else values[self.chosen]

        return by_blocks(block, X, len(self.rows), axis=1, least=BLOCK_ROWS)

    def values(self, X: np.ndarray) -> np.ndarray:
        return self.by_basis(X).T

    def dual(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights of κ(·, centre) that give the same functions."""
        padded = np.zeros((len(self.rows), weights.size // weights.shape[-1]))
        places = slice(None) if self.chosen is None else self.chosen
        padded[places] = weights.reshape(-1, weights.shape[-1]).T
        solved = solve_triangular(self._factor[0].T, padded, check_finite=False)
        return solved.T.reshape(*weights.shape[:-1], -1)

    def combine(self, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.dual(weights) @ self.kernel.matrix(self.centres, X)

    def symbolic_parts(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Return `values` and `size` as PyTensor graphs, for all the bases."""
        if any(map(is_symbolic, self.kernel.get_params().values())):
            K = self.kernel.symbolic(self.centres, self.centres)
            size = pt.max(pt.diagonal(K))
            factor = pt.linalg.cholesky(size * K + JITTER * size**2 * np.eye(len(self.rows)))
        else:
            factor, size = self._factor
        cross = self.kernel.symbolic(X, self.centres).T
        return pt.linalg.solve_triangular(factor, cross, lower=True).T, size

    def symbolic(self, X: Tensor) -> Tensor:
        return self.symbolic_parts(X)[0]

    def labels(self, feature_names: np.ndarray | None) -> np.ndarray:
        return self.indices
