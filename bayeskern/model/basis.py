"""The sparse kinds of basis: kernel functions, and columns of X."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.kernels.base import Tensor
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.runtime import compiled
from bayeskern.support.lazy import pt


@compiled
def _transposed(X: np.ndarray, columns: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return (X[:, columns] − origin)ᵀ, by bands of rows that stay in the cache."""
    result = np.empty((len(columns), len(X)))
    for top in range(0, len(X), 32):
        for j in range(len(columns)):
            for i in range(top, min(top + 32, len(X))):
                result[j, i] = X[i, columns[j]] - origin[j]
    return result


class _Plain:
    """Bases whose weights are the ones that users read."""

    indices: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        """What puts the bases in order: that of the user's rows or columns."""
        return self.indices

    @property
    def vectors(self) -> np.ndarray:
        """The user's rows or columns that a fit may choose among."""
        return self.indices

    def needed_for(self, indices: np.ndarray) -> np.ndarray:
        """Return the places of the bases without which those cannot be evaluated."""
        return np.flatnonzero(np.isin(self.indices, indices))

    def values(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def dual(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def combine(self, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return weights · bases at each row."""
        return weights @ self.values(X).T


@dataclass(frozen=True)
class KernelBasis(_Plain):
    """κ(·, centre) for each centre. In a union, each basis takes one term of the kernel's sum."""

    kernel: Kernel
    centres: np.ndarray
    indices: np.ndarray  # each centre's row in the user's X
    terms: np.ndarray | None = None

    origin = 0.0

    def take(self, chosen: np.ndarray) -> Self:
        terms = None if self.terms is None else self.terms[chosen]
        centres = self.centres[chosen]
        return replace(self, centres=centres, indices=self.indices[chosen], terms=terms)

    def _parts(self) -> list[tuple[Kernel, Any]]:
        if self.terms is None:
            return [(self.kernel, slice(None))]
        return [(self.kernel.terms()[k], self.terms == k) for k in np.unique(self.terms)]

    def values(self, X: np.ndarray) -> np.ndarray:
        """Return a new array of rows × bases."""
        if self.terms is None:
            return self.kernel.matrix(X, self.centres)
        result = np.empty((len(X), len(self.centres)))
        for kernel, in_term in self._parts():
            result[:, in_term] = kernel.matrix(X, self.centres[in_term])
        return result

    def by_basis(self, X: np.ndarray) -> np.ndarray:
        """Return a new array of bases × rows."""
        if self.terms is None and self.kernel.is_symmetric:
            return self.kernel.matrix(self.centres, X)
        return np.ascontiguousarray(self.values(X).T)

    def symbolic(self, X: Tensor) -> Tensor:
        """Return `values` as a PyTensor graph."""
        blocks = [kernel.symbolic(X, self.centres[in_term]) for kernel, in_term in self._parts()]
        if self.terms is None:
            return blocks[0]
        return pt.concatenate(blocks, axis=1)[:, np.argsort(np.argsort(self.terms, kind="stable"))]

    def labels(self, feature_names: np.ndarray | None) -> np.ndarray:
        if self.terms is None:
            return self.indices
        pairs = zip(self.indices, self.terms, strict=True)
        return np.array([f"{row}:{term}" for row, term in pairs])


@dataclass(frozen=True)
class ColumnBasis(_Plain):
    """Columns of X, less an origin that keeps the digits of offset columns."""

    indices: np.ndarray
    origin: np.ndarray

    kernel = None
    terms = None

    def take(self, chosen: np.ndarray) -> Self:
        return replace(self, indices=self.indices[chosen], origin=self.origin[chosen])

    def values(self, X: Tensor) -> Tensor:
        return X[:, self.indices] - self.origin

    symbolic = values

    def by_basis(self, X: np.ndarray) -> np.ndarray:
        return _transposed(np.ascontiguousarray(X), self.indices, self.origin)

    def labels(self, feature_names: np.ndarray | None) -> np.ndarray:
        return self.indices if feature_names is None else feature_names[self.indices].astype(str)


type Basis = KernelBasis | ColumnBasis | WhitenedBasis


class MeanFunction(NamedTuple):
    """A fit's mean of each latent function, level + weights · bases."""

    level: np.ndarray  # K × 1
    weights: np.ndarray
    basis: Basis

    def at(self, X: Tensor, xp: Any = np) -> Tensor:
        if not self.weights.size:
            return self.level + xp.zeros(X.shape[0])
        if xp is np:
            return self.level + self.basis.combine(self.weights, X)
        return self.level + self.weights @ self.basis.symbolic(X).T
