"""How often each basis of a sparse block is active, and so how often a sweep should look at it."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bayeskern.mcmc.sweeps.spaces import Columns
from bayeskern.solvers.shrinkage import LEAST_CANDIDATES

_CANDIDATES_PER_ACTIVE, _NEIGHBOURS = 3, 10
_STEADY = 0.2
_PROMINENT, _CHANCE_PER_SHARE = 1.5, 12.0


class Usage:
    """``shares`` is a running mean of the indicators, which soon forgets the earliest ones."""

    def __init__(self, n_bases: int) -> None:
        self.shares, self.least_chances, self._count = np.zeros(n_bases), np.ones(n_bases), 0

    def add(self, included: np.ndarray) -> None:
        self._count += 1
        self.shares += 3 / (self._count + 2) * (included - self.shares)

    def focus(self, columns: Columns, n_rivals: int, is_named: bool) -> None:
        """Set the least chances, so that there are a few candidates for each active basis.

        Among many candidates, those most like a basis in steady use are always looked at.
        ``n_rivals`` functions are swept together, and share the least number of candidates.
        Where bases are ``is_named`` columns of X, it matters which of near twins is in.
        """
        size = len(self.shares)
        count = max(_CANDIDATES_PER_ACTIVE * self.shares.sum(), LEAST_CANDIDATES / n_rivals)
        self.least_chances[:] = min(count / size, 1.0)
        steady = np.flatnonzero(self.shares > _STEADY)
        is_few = is_named and 2 * count < size and len(steady) * _NEIGHBOURS < 2 * count
        if len(steady) and (is_few or count * _NEIGHBOURS < size / n_rivals):
            likeness = np.abs(columns[steady] @ columns[:].T)
            self.least_chances[np.argpartition(-likeness, _NEIGHBOURS)[:, :_NEIGHBOURS]] = 1.0

    def chances(self, pooled: Sequence[Self]) -> np.ndarray:
        """Return higher chances for the bases that some chains use far more than the rest.

        Such a basis has no twin, and it comes and goes only as often as it is looked at.
        """
        shares = np.mean([usage.shares for usage in pooled], axis=0)
        excess = np.maximum(shares - _PROMINENT * shares.mean(), 0.0)
        return np.minimum(self.least_chances + _CHANCE_PER_SHARE * excess, 1.0)
