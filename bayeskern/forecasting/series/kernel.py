"""The kernel of a series: a fixed sum of Markov kernels, and the prior on their sizes.

| Part | Kernel | States |
|---|---|---|
| Level | Brownian | The level |
| Trend | Integrated Matérn-1/2, plus linear | A slope that decays, and one that lasts |
| Knee | Linear in exp(rate · t) | A slope that grows |
| Transient | Matérn-1/2 | One |
| Season | Periodic, with Brownian or Matérn-1/2 weights | A cosine and a sine for each harmonic |
| Regressors | Linear | A weight for each |
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeskern.forecasting.series.kalman import StateSpace

# The mean of each normal prior for 50 steps, its change with log(steps / 50), and its sd. Sizes
# are logarithms of sds, and spans are logarithms of steps.
PRIORS = {
    "noise": (0.0, 0.0, 1.5),
    "level": (-0.6, -0.7, 1.1),
    "transient": (-0.5, 0.2, 1.3),
    "transient span": (1.2, 0.4, 0.8),
    "slope": (-1.5, -1.3, 1.0),
    "slope span": (1.3, 0.9, 0.7),
    "drift": (-1.6, -0.8, 1.1),
    "season": (-0.5, 0.0, 1.7),
    "season drift": (-2.7, -0.4, 1.2),
    "season roll-off": (0.5, 0.2, 0.6),
    "regressor": (0.0, 0.0, 2.0),
}
# Wear and growth are smoother than economic series, and their slope is not damped.
STEADY_PRIORS = PRIORS | {
    "level": (-4.0, -0.5, 1.5),
    "transient": (-2.0, 0.0, 1.5),
    "slope": (-1.5, -1.0, 2.0),
    "slope span": (6.5, 1.0, 0.3),
    "drift": (-0.5, -1.0, 1.5),
    "knee": (-0.5, -1.0, 1.5),
    "knee rate": (1.2, 0.0, 0.7),
}
MONTH_DAYS = 31
_BASE = ["noise", "level", "transient", "transient span"]
_MOST_OWN_SIZES = 12  # more regressors share one
_LONGEST_SCALED = 1_000  # steps; the priors stay as they are for longer series
_FARTHEST = 12.0  # from a prior's mean; beyond it the filter would lose its precision


class Calendar(NamedTuple):
    """The steps in each span, or 0 where it cannot be a season."""

    day: float = 0.0
    week: float = 0.0
    month: float = 0.0
    year: float = 0.0


class Times(NamedTuple):
    """Some steps of a series and, if it has dates, where they fall in the calendar."""

    steps: np.ndarray
    calendar: Calendar = Calendar()
    local: Any = None  # the steps on the local clock, which may change, and counts holidays
    days: Any = None  # of the month, whose last day always counts as the 31st


class Season(NamedTuple):
    """A cycle's waves fade, as a stationary process. A season's keep their last shape."""

    period: float
    harmonics: np.ndarray
    is_cycle: bool = False
    is_monthly: bool = False  # whether its phase is the day of the month

    @property
    def orders(self) -> np.ndarray:
        """Of the cosines and then the sines. At half the period, a sine is zero at every step."""
        has_sine = (2 * self.harmonics < self.period) | self.is_monthly
        return np.concatenate([self.harmonics, self.harmonics[has_sine]])

    def waves(self, times: Times) -> np.ndarray:
        """A season that divides the day, the week or the year keeps to the local clock."""
        is_local = any(span and span % self.period == 0 for span in times.calendar)
        clock = times.local if is_local and not self.is_cycle else times.steps
        clock, period = (times.days, MONTH_DAYS) if self.is_monthly else (clock, self.period)
        phases, count = 2 * np.pi / period * np.outer(clock, self.orders), len(self.harmonics)
        return np.hstack([np.cos(phases[:, :count]), np.sin(phases[:, count:])])


@dataclass(frozen=True)
class SeriesKernel:
    """A point holds a value for each of `names`."""

    n_steps: int
    seasons: tuple[Season, ...] = ()
    n_regressors: int = 0
    trend: str = "damped"  # or "none", "steady", or "knee", which is steady with a knee

    @property
    def has_trend(self) -> bool:
        return self.trend != "none"

    @property
    def has_knee(self) -> bool:
        return self.trend == "knee"

    @property
    def is_steady(self) -> bool:
        return self.trend in ("steady", "knee")

    @property
    def n_slopes(self) -> int:
        return 2 * self.has_trend + self.has_knee

    @cached_property
    def names(self) -> list[str]:
        names = _BASE + ["slope", "slope span", "drift"] * self.has_trend
        names += ["knee", "knee rate"] * self.has_knee
        names += ["season", "season drift", "season roll-off"] * len(self.seasons)
        count = self.n_regressors
        return names + ["regressor"] * (count if count <= _MOST_OWN_SIZES else 1)

    @cached_property
    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and the sds."""
        priors = STEADY_PRIORS if self.is_steady else PRIORS
        count = self.n_steps if self.is_steady else min(self.n_steps, _LONGEST_SCALED)
        mean, change, sd = np.transpose([priors[name] for name in self.names])
        return mean + change * np.log(count / 50), sd

    @cached_property
    def parts(self) -> dict[str, slice]:
        """The states of each part that adds to an observation."""
        parts = {"trend": slice(0, 1), "transient": slice(self.n_slopes + 1, self.n_slopes + 2)}
        first = self.n_slopes + 2
        for season in self.seasons:
            name = f"{'cycle' if season.is_cycle else 'season'} {season.period:.5g}"
            parts[name] = slice(first, first := first + len(season.orders))
        if self.n_regressors:
            parts["regressors"] = slice(first, first + self.n_regressors)
        return parts

    def design(self, times: Times, X: np.ndarray) -> np.ndarray:
        """Return the weight of each state in the observations at these steps."""
        first = np.tile([1.0, *[0.0] * self.n_slopes, 1.0], (len(X), 1))
        return np.hstack([first, *(season.waves(times) for season in self.seasons), X])

    def system(self, points: np.ndarray) -> StateSpace:
        """Return the system at each of points × names."""
        mean = self.prior[0]
        logs = np.clip(points, mean - _FARTHEST, mean + _FARTHEST).T
        values, zero = iter(np.exp(logs)), np.zeros(len(points))

        def fading(sd: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, ...]:
            return sd**2, -np.expm1(-2 / span) * sd**2, np.exp(-1 / span)

        noise, level = next(values), next(values)
        transient = fading(next(values), next(values))
        states: list[tuple[np.ndarray, ...]] = [(zero, level**2, zero + 1)]
        if self.has_trend:
            states += [fading(next(values), next(values)), (next(values) ** 2, zero, zero + 1)]
        if self.has_knee:  # its size is that at the last step, and its rate is over the whole span
            sd, rate = next(values), np.minimum(next(values), 30.0)
            states.append(((sd * np.exp(-rate)) ** 2, zero, np.exp(rate / self.n_steps)))
        blocks = [np.transpose([*states, transient], (1, 0, 2))]
        for season in self.seasons:
            sd, drift, roll_off = next(values), next(values), np.log(next(values))
            shape = season.orders[:, None] ** (-2 * np.clip(roll_off, -1, 3))
            shape[2 * season.orders == season.period] /= 2
            kept = sd**2 / (sd**2 + drift**2) if season.is_cycle else zero + 1
            decay = np.sqrt(kept) * (1 - 1e-12 * season.is_cycle)
            blocks.append(np.array([shape * sd**2, shape * kept * drift**2, 0 * shape + decay]))
        if self.n_regressors:
            variance = np.array(list(values)) ** 2 + np.zeros((self.n_regressors, 1))
            blocks.append(np.array([variance, 0 * variance, 0 * variance + 1]))
        variance, innovation, decay = np.concatenate(blocks, axis=1)
        return StateSpace(variance, innovation, decay, noise**2, self.n_slopes)
