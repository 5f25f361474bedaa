"""How the noise's scale varies with the input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.parameters import LogNormalPrior
from bayeskern.model.basis import MeanFunction
from bayeskern.support.rows import by_blocks

NOISE_RATIO = "noise_ratio"
_RISE_SD = 1.5  # so that a run seldom changes the noise more than twentyfold
_EVEN_RAMPS = 4  # in all, for few columns


@dataclass(frozen=True)
class NoiseShape:
    """A factor whose logarithm is level + Σ rises · ramps, with that sum kept within bounds.

    A ramp runs from 0 to 1 along one column of X, or along a first fit's mean, and is flat beyond.
    The bounds keep ramps that no row had together from adding up to more than any row showed.
    Neighbours with one rise make a run. Its ratio, by which the noise changes along it, is a
    variable of the graph.
    """

    sources: np.ndarray  # each ramp's column; −1 for the mean
    lows: np.ndarray
    highs: np.ndarray
    rises: np.ndarray
    bounds: np.ndarray
    level: float = 0.0
    mean: MeanFunction | None = None
    centres: Any = 0.0  # of the runs, so that their ratios leave the mean square noise alone

    @classmethod
    def even(cls, X: np.ndarray) -> Self:
        """Return level ramps between quantiles of every column, which owe nothing to y."""
        knots = np.quantile(X, np.linspace(0, 1, 1 + max(_EVEN_RAMPS // X.shape[1], 1)), axis=0).T
        used = sources, places = np.diff(knots).nonzero()
        return cls(sources, knots[used], knots[sources, places + 1], 0.0 * sources, np.zeros(2))

    @cached_property
    def _runs(self) -> np.ndarray:
        """Ramps × runs: whether each belongs to each."""
        is_new = (np.diff(self.sources) != 0) | (np.diff(self.rises) != 0) | (self.rises[1:] == 0)
        return np.eye(1 + is_new.sum())[np.cumsum(np.append(0, is_new))]

    @property
    def log_ratios(self) -> np.ndarray:
        return self.rises @ self._runs

    @property
    def prior(self) -> LogNormalPrior:
        return LogNormalPrior(_RISE_SD, np.ones(len(self.log_ratios)), np.exp(self.log_ratios))

    def parts(self, X: Tensor, xp: Any = np) -> tuple[Tensor, Tensor]:
        """Return the factor, and rows × runs: the slopes of its logarithm by the log ratios."""
        values = X[:, self.sources]
        if self.mean is not None:
            values = xp.where(self.sources < 0, self.mean.at(X, xp).T, values)
        ramps = xp.clip((values - self.lows) / (self.highs - self.lows), 0.0, 1.0)
        factor = xp.exp(self.level + xp.clip(ramps @ self.rises, *self.bounds))
        return factor, ramps @ (self._runs / self._runs.sum(axis=0)) - self.centres

    def conditions(self, X: np.ndarray) -> dict[str, np.ndarray]:
        """Return those parts, by their names in `Conditions`."""
        width = len(self.rises) + (0 if self.mean is None else self.mean.weights.size)
        both = by_blocks(lambda rows: np.column_stack(self.parts(rows)), X, width, least=256)
        return {"noise_factor": both[:, 0].copy(), "noise_runs": both[:, 1:]}

    def at(self, X: np.ndarray) -> np.ndarray:
        return self.conditions(X)["noise_factor"]

    def normalized(self, X: np.ndarray, weights: np.ndarray) -> Self:
        """Return a new shape with a mean square of 1 over these rows."""
        factor, runs = self.conditions(X).values()
        level = -np.log(np.average(factor**2, weights=weights)) / 2
        return replace(self, level=level, centres=np.average(runs, 0, weights * factor**2))
