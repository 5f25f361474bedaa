"""Rows that share a random intercept."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

import numpy as np
from scipy import sparse

GROUP_STD = "group_std"
"""The name of the intercepts' sd among a model's hyperparameters."""
MOST_COLUMNS = 1_000
"""The most groups for an engine that gives each a dense column."""


def group_keys(labels: Iterable[str]) -> np.ndarray:
    """Return a number by which a saved model knows each label, without holding the label."""
    digests = b"".join(blake2b(label.encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(digests, "<i8").copy()


@dataclass(frozen=True)
class Membership:
    """The group of each of N rows."""

    index: np.ndarray
    count: int

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        rows = np.arange(len(self.index))
        return sparse.csr_array((np.ones(len(rows)), (self.index, rows)), (self.count, len(rows)))

    @cached_property
    def columns(self) -> np.ndarray:
        """The indicators, groups × rows."""
        return self._matrix.toarray()

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis within each group."""
        flat = values.reshape(-1, values.shape[-1])
        return (self._matrix @ flat.T).T.reshape(*values.shape[:-1], self.count)
