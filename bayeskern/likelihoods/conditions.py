"""What a likelihood is told of some rows: their conditions, and the latent functions there."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Conditions:
    """Each is None, or has an entry for each row."""

    y_std: Any = None
    censored: Any = None  # 1 where the real value is higher than y, −1 where it is lower, else 0
    exposure: Any = None
    trials: Any = None
    groups: Any = None  # numbered from 0; numbers past the training rows' are new groups
    noise_factor: Any = None  # on the likelihood's own noise
    noise_runs: Any = None  # rows × the slopes of that factor's logarithm by `noise_tilts`

    @property
    def known(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    @property
    def offset(self) -> Any:
        """What the exposure adds to the log rate."""
        return 0.0 if self.exposure is None else np.log(self.exposure)

    def take(self, rows: Any) -> Self:
        known = self.known
        return replace(self, **{name: known[name][rows] for name in known}) if known else self


NO_CONDITIONS = Conditions()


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
