"""Which rows a kernel puts near each other."""

import numpy as np
from scipy.spatial import KDTree

from bayeskern.kernels import Kernel
from bayeskern.process.effort import GUESSING_ROWS
from bayeskern.support.subsets import fixed_sample

_SLACK = 1.0  # a neighbour may be twice as far as the true one, which is rare and spares most work


class Nearness:
    """A k-d tree of some rows, on the principal axes of the kernel's coordinates."""

    def __init__(self, kernel: Kernel, X: np.ndarray) -> None:
        self.kernel = kernel
        sample = self._coordinates(X[fixed_sample(len(X), GUESSING_ROWS)])
        self.centre = sample.mean(axis=0)
        _, sizes, axes = np.linalg.svd(sample - self.centre, full_matrices=False)
        axes = axes[sizes >= 1e-6 * sizes[0]].T
        # Each axis points to its longer tail, so that the tree is the same in any units.
        self.axes = axes * np.where(np.sum(((sample - self.centre) @ axes) ** 3, axis=0) < 0, -1, 1)
        self.tree = KDTree(self._placed(X))

    def _coordinates(self, X: np.ndarray) -> np.ndarray:
        found = self.kernel.coordinates(X)
        return found if found.size else X

    def _placed(self, X: np.ndarray) -> np.ndarray:
        return (self._coordinates(X) - self.centre) @ self.axes

    def blocks(self, most_rows: int) -> list[np.ndarray]:
        """Return all the rows in compact sets, the largest first."""
        n_halvings = max(int(np.ceil(np.log2(self.tree.n / most_rows))), 0)
        return np.array_split(self.tree.indices, 2**n_halvings)

    def nearest(self, X: np.ndarray, count: int) -> np.ndarray:
        """Return new rows × so many of the rows, in their own order."""
        ranks = np.arange(min(count, self.tree.n)) + 1
        return np.sort(self.tree.query(self._placed(X), ranks, eps=_SLACK)[1], axis=1)
