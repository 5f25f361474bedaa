"""What type-II ML takes, holds and returns: its settings, and sets of bases with precisions."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bayeskern.solvers.mode import Mode

WORKING_ENTRIES = 2**26
"""The budget for the working set's values on the rows (0.5 GB)."""
LEAST_WORKING_SET = 256


@dataclass(frozen=True)
class Settings:
    """What to optimise, and how far."""

    method: Literal["sequential", "reestimate", "shared"] = "sequential"
    penalty: float = 0.0  # nats for each active basis
    lasso: bool = False  # an exponential prior on the variances, with the mean of those kept
    max_variance: float = np.inf  # of a standardised basis's weight, relative to the noise
    groups: tuple[tuple[int, ...], ...] = ()  # of bases, each with one precision
    most_active: int = 2**31
    first_batch: int = 0  # bases that enter together at the start, to be pruned from there
    may_rank: bool = True  # whether to rank all candidates, if their values can be stored
    add_blocks: bool = True  # whether to try bases in batches once single steps gain nothing
    overshoot: bool = False  # whether to seek a higher optimum among more bases
    max_iter: int = 100_000
    tol: float = 1e-3  # the least gain, in nats, worth a step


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
