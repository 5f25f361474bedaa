"""The time until a series first crosses a threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskern.conventions import checked_prob
from bayeskern.display import Displayed, Section


@dataclass(frozen=True, repr=False)
class Crossing(Displayed):
    """What `Forecaster.time_to` returns. Times count steps after the series' last, from 1.

    Attributes
    ----------
    draws : array
        The first crossing of each simulated future, or infinity if it has none in the horizon.
    threshold : float
    direction : {"below", "above"}
    horizon : int
        The steps that were simulated.
    dates : Index or None
        Those steps' dates, if the series had any.
    """

    draws: np.ndarray
    threshold: float
    direction: str
    horizon: int
    dates: Any = None

    @property
    def probability(self) -> float:
        """The chance of a crossing within the horizon."""
        return float(self.cdf(self.horizon))

    @property
    def probability_never(self) -> float:
        """The chance that there is none within the horizon."""
        return 1 - self.probability

    @property
    def median(self) -> float:
        return self.quantile(0.5)

    def cdf(self, steps: Any) -> Any:
        """Return the chance of a crossing within so many steps, up to the horizon."""
        if np.any(np.asarray(steps) > self.horizon):
            raise ValueError(f"Only {self.horizon} steps were simulated. Give time_to more.")
        return np.searchsorted(np.sort(self.draws), steps, side="right") / len(self.draws)

    def quantile(self, level: Any) -> Any:
        """Return the first step by which the chance reaches a level, or else infinity."""
        return np.quantile(self.draws, level, method="inverted_cdf")

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """Return the ends of the central interval. One beyond the horizon is infinite."""
        lower, upper = self.quantile([0.5 - checked_prob(prob) / 2, 0.5 + prob / 2])
        return float(lower), float(upper)

    def date(self, level: float = 0.5) -> Any:
        """Return the date of a `quantile`, or None if that lies beyond the horizon."""
        if self.dates is None:
            raise ValueError("The series had no dates. Use quantile, which counts steps.")
        step = self.quantile(level)
        return self.dates[int(step) - 1] if np.isfinite(step) else None

    def _sections(self) -> list[Section]:
        median, lower, upper = (
            f"{step:.0f}" if np.isfinite(step) else f"over {self.horizon}"
            for step in (self.median, *self.interval())
        )
        return [
            f"Steps until it is at or {self.direction} {self.threshold:g}: median {median}, 95% "
            f"interval {lower} to {upper}. The chance of no crossing in {self.horizon} steps is "
            f"{self.probability_never:.1%}."
        ]
