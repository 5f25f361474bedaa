"""The time until a series first crosses a threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskern.support.conventions import central_levels
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented


@documented()
@dataclass(frozen=True, repr=False)
class Crossing(Displayed):
    """What `Forecaster.time_to` returns. Times count steps after the series' last, from 1.

    Attributes
    ----------
    draws : ndarray of shape (n_paths,)
        The first crossing of each simulated future, or infinity if it has none in the horizon.
    threshold : float
        The value to reach.
    direction : {"below", "above"}
        The side of it that counts as a crossing.
    horizon : int
        The steps that were simulated.
    dates : Index or None
        Those steps' dates, if the series had any.
    median : float
        The median of ``draws``.

    Examples
    --------
    >>> y = np.arange(30.0) + np.random.default_rng(0).normal(0, 0.3, 30)
    >>> crossing = bk.Forecaster(period=1, likelihood="gaussian").fit(y).time_to(34.5, 20)
    >>> crossing.median, round(crossing.probability, 1)
    (6.0, 1.0)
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
        return float(self.quantile(0.5))

    def cdf(self, steps: Any) -> Any:
        """Return the chance of a crossing within so many steps, up to the horizon.

        Parameters
        ----------
        steps : int or array of int
            At most ``horizon``.

        Returns
        -------
        float or ndarray
            Shaped like ``steps``.

        Examples
        --------
        >>> crossing.cdf([2, 12]).round(1)
        array([0., 1.])
        """
        if np.any(np.asarray(steps) > self.horizon):
            raise ValueError(f"Only {self.horizon} steps were simulated. Give time_to more.")
        return np.searchsorted(np.sort(self.draws), steps, side="right") / len(self.draws)

    def quantile(self, level: Any) -> Any:
        """Return the first step by which the chance reaches a level, or else infinity.

        Parameters
        ----------
        level : float or array
            Between 0 and 1.

        Returns
        -------
        float or ndarray
            Shaped like ``level``.

        Examples
        --------
        >>> float(crossing.quantile(0.5))
        6.0
        """
        return np.quantile(self.draws, level, method="inverted_cdf")

    @documented()
    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """Return the ends of the central interval.

        Returns
        -------
        lower, upper : float
            In steps. One beyond the horizon is infinite.

        Examples
        --------
        >>> crossing.interval(0.2)
        (6.0, 6.0)
        """
        lower, upper = self.quantile(central_levels(prob))
        return float(lower), float(upper)

    @documented()
    def date(self, level: float = 0.5) -> Any:
        """Return the date of a `quantile`, for a series with dates.

        Returns
        -------
        Timestamp or None
            None if it lies beyond the horizon.

        Examples
        --------
        >>> series = pd.Series(y, pd.date_range("2024-01-01", periods=30))
        >>> bk.Forecaster(period=1, likelihood="gaussian").fit(series).time_to(34.5).date()
        Timestamp('2024-02-05 00:00:00')
        """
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
