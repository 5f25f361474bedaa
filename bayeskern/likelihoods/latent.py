"""What a posterior tells a likelihood about the latent functions at some rows."""

import copy
from typing import Self

import numpy as np


class Latent:
    """Normal values of K functions at N rows. Arrays are K × N."""

    is_normal = True
    mean: np.ndarray
    variance: np.ndarray
    """What the weights' posterior gives."""
    added: np.ndarray | float = 0.0
    """The variance of a normal term that is independent of the weights."""
    between: np.ndarray | float = 0.0
    """The part of that which is the effect of a group that the fit has not seen."""
    unfamiliarity: np.ndarray | float = 0.0
    """For each row, the share by which it is too far from the data for local bases to speak."""

    def __init__(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.mean, self.variance = mean, variance

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def n_draws(self) -> int:
        raise NotImplementedError

    def draws(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        """Return every ``step``-th draw at some rows, without the added term: S × K × rows."""
        raise NotImplementedError

    def take(self, rows: np.ndarray) -> "Latent":
        return Latent(self.mean[:, rows], self.variance[:, rows])

    def with_added(self, added: np.ndarray | float) -> Self:
        result = copy.copy(self)
        result.added = added
        return result
