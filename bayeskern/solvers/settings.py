"""The settings of type-II maximum likelihood."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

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
