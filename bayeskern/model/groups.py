"""Rows that share random effects: an intercept, and any slopes, for each group."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

GROUP_STD = "group_std"
"""The name of the effects' sds among a model's hyperparameters."""
MOST_COLUMNS = 1_000
"""The most effects where their matrices are dense: in a sampler, or under several columns."""
_JITTER = 1e-12  # of a precision, since the effects of crossed columns can stand in for each other


def group_keys(labels: Iterable[str]) -> np.ndarray:
    """Return a number by which a saved model knows each label, without holding the label."""
    digests = b"".join(blake2b(label.encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(digests, "<i8").copy()


class Slope(NamedTuple):
    """Each group has a multiple of (x − origin) / scale, for one encoded column x."""

    column: int
    origin: float
    scale: float
    is_bend: bool = False  # whether it is 0 below the origin, as a piece of a curve

    def at(self, X: Any) -> Any:
        values = (X[:, self.column] - self.origin) / self.scale
        return values * (values > 0) if self.is_bend else values

    def label(self, names: np.ndarray | None) -> str:
        name = f"column {self.column}" if names is None else names[self.column]
        return f"slope in {name} {'beyond' if self.is_bend else 'about'} {self.origin:.4g}"


def block_diagonal(blocks: np.ndarray) -> sparse.bsr_array:
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))


def covariance_roots(precisions: np.ndarray) -> np.ndarray:
    """Return upper triangular roots of the inverses of some matrices."""
    if precisions.shape[-1] == 1:
        return precisions**-0.5
    steadied = precisions * (1 + _JITTER * np.eye(precisions.shape[-1]))
    return np.linalg.inv(np.linalg.cholesky(steadied)).swapaxes(-1, -2)


@dataclass(frozen=True)
class Membership:
    """N rows' groups under C columns of labels. A group has T effects, numbered group · T + t.

    A *component* is one kind of effect under one column, and has one sd. A *block* is a set of
    effects that share no row with any other set.
    """

    index: np.ndarray  # N × C
    count: int  # of the groups, over all the columns
    covariates: np.ndarray  # N × T: what each effect multiplies

    @classmethod
    def of(cls, groups: np.ndarray, count: int, X: np.ndarray, slopes: Iterable[Slope]) -> Self:
        covariates = np.column_stack([np.ones(len(X)), *(slope.at(X) for slope in slopes)])
        return cls(groups.reshape(len(X), -1), count, covariates)

    def take(self, rows: np.ndarray) -> "Membership":
        return Membership(self.index[rows], self.count, self.covariates[rows])

    @cached_property
    def _places(self) -> np.ndarray:
        """N × components: each row's effects."""
        width = self.covariates.shape[1]
        return (self.index[..., None] * width + np.arange(width)).reshape(len(self.index), -1)

    @cached_property
    def _values(self) -> np.ndarray:
        return np.tile(self.covariates, self.index.shape[1])

    @property
    def n_components(self) -> int:
        return self._places.shape[1]

    @property
    def size(self) -> int:
        return self.count * self.covariates.shape[1]

    @property
    def n_blocks(self) -> int:
        return self.count if self.index.shape[1] == 1 else 1

    @cached_property
    def components(self) -> np.ndarray:
        """That of each effect."""
        result = np.zeros(self.size, dtype=int)
        result[self._places] = np.arange(self.n_components)
        return result

    def sds(self, group_std: Any) -> np.ndarray:
        """Return each effect's prior sd, given each component's."""
        return np.ravel(group_std)[self.components]

    @cached_property
    def design(self) -> sparse.csr_array:
        """Rows × effects."""
        return sparse_rows(self._values, self._places, self.size)

    @cached_property
    def _pairs(self) -> sparse.csr_array:
        """Rows × the entries of all blocks: the products of two of a row's covariates."""
        width = self.size // self.n_blocks
        places = self._places[..., None] * width + self._places[:, None] % width
        products = self._values[..., None] * self._values[:, None]
        return sparse_rows(products, places, self.size * width)

    def covariances(self) -> list[np.ndarray]:
        """Return each component's between the rows, at an sd of 1."""
        pairs = zip(self._places.T, self._values.T, strict=True)
        return [(places[:, None] == places) * np.outer(values, values) for places, values in pairs]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Turn a last axis over the rows into one over the effects."""
        return along_last(self.design.T, values)

    def at_rows(self, effects: np.ndarray) -> np.ndarray:
        """Turn a last axis over the effects into their total at each row."""
        return along_last(self.design, effects)

    def grams(self, weights: np.ndarray) -> np.ndarray:
        """Return the blocks of designᵀ · diag(weights) · design, for the last axis."""
        width = self.size // self.n_blocks
        return along_last(self._pairs.T, weights).reshape(*weights.shape[:-1], -1, width, width)

    def posterior_root(self, precisions: np.ndarray, sds: np.ndarray) -> sparse.csr_array:
        """Return rows × effects: a root of the effects' covariance, given Gaussian rows."""
        grams = self.grams(precisions)
        prior = np.eye(grams.shape[-1]) / sds.reshape(len(grams), 1, -1) ** 2
        return self.design @ block_diagonal(covariance_roots(grams + prior)).tocsr()


def sparse_rows(values: np.ndarray, places: np.ndarray, width: int) -> sparse.csr_array:
    """Return the matrix that has so many values in each row, at these places."""
    starts = np.arange(0, values.size + 1, values.size // len(values))
    return sparse.csr_array((values.ravel(), places.ravel(), starts), (len(values), width))


def along_last(matrix: Any, values: np.ndarray) -> np.ndarray:
    """Apply a sparse matrix to the last axis."""
    flat = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    return (matrix @ flat.T).T.reshape(*values.shape[:-1], matrix.shape[0])
