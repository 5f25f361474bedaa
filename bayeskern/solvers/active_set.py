"""Sets of bases with their precisions, as type-II ML takes, holds and returns them."""

from typing import NamedTuple

import numpy as np

from bayeskern.solvers.mode import Mode


class Fixed(NamedTuple):
    """Columns that are always in, such as intercepts. Each feeds one latent function."""

    columns: np.ndarray
    latents: np.ndarray
    precisions: np.ndarray


class Start(NamedTuple):
    """An active set to go on from."""

    bases: np.ndarray
    latents: np.ndarray
    precisions: np.ndarray
    # The functions at a nearby mode. From zero, every row looks like an outlier to heavy tails.
    latent: np.ndarray | None = None


class Solution(NamedTuple):
    """An optimum. Weights in ``mode`` are those of the fixed columns, then of ``bases``."""

    bases: np.ndarray
    latents: np.ndarray  # the latent function that each basis feeds
    precisions: np.ndarray
    means: np.ndarray  # taken from each basis to standardise it
    scales: np.ndarray
    mode: Mode
    log: np.ndarray  # as `climb` gives, with the log evidence in place of the gain
    converged: bool


class Bases(NamedTuple):
    """Standardised bases with their precisions. Fixed columns come first, with candidate -1."""

    candidates: np.ndarray
    latents: np.ndarray
    precisions: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    columns: np.ndarray

    def take(self, indices: np.ndarray) -> "Bases":
        return Bases(*(field[indices] for field in self))

    def join(self, other: "Bases") -> "Bases":
        return Bases(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))
