"""Which periods a series may have, and which of their harmonics matter."""

from collections.abc import Sequence

import numpy as np
from scipy.fft import rfft
from scipy.ndimage import median_filter

from bayeskern.forecasting.series.kernel import MONTH_DAYS, Season, Times
from bayeskern.kernels.families.periodogram import likeliest_period, peak_periods

USUAL_PERIODS = 4, 7, 12, 24, 52
"""Those of calendars, which are likely beforehand and so need less support."""

_FIRST_HARMONICS = 12  # of each period; later ones must stand out
_CLEAR_CYCLES = 10  # with so many, any that matters does stand out, and half as many are kept
_MOST_HARMONICS = 32  # the filter's cost goes with the square of their number
_PADDING = 8
_LEAST_CYCLES = 2.5  # to find a period, as against being told it
_LONGEST_SOUGHT = 1_000
_GAIN = 10.0  # a harmonic's power over the background's, where it has any
_NOTABLE = 3.0  # nats
_SLIP = 0.1  # cycles over the whole series, within which a period is a whole number
_SURE = 30.0  # a ratio of powers, beyond which a harmonic counts for little more
_MOST = 0.75  # of a period's support, with which a divisor of it stands in for it
_DAY_HOURS = 24
_WILD = 8.0  # times the upper decile of the changes


class PowerSpectrum:
    """The power of a series' changes, over that at neighbouring frequencies."""

    def __init__(self, values: np.ndarray, times: Times) -> None:
        self.times = np.flatnonzero(~np.isnan(values))
        self.count, self.month = len(values), times.calendar.month
        filled = np.interp(np.arange(self.count), self.times, values[self.times])
        changes = np.diff(filled)
        # One wild value would put the same power at every frequency.
        limit = _WILD * np.quantile(np.abs(changes), 0.9) or np.inf
        changes = np.clip(changes, -limit, limit)
        self.values = np.append(0.0, np.cumsum(changes))[self.times]
        clock = np.rint(times.steps if times.local is None else times.local).astype(int)
        changes = np.bincount(clock[1:] - clock[1:].min(), changes - changes.mean())
        power = np.abs(rfft(changes, _PADDING * self.count)) ** 2
        width = int(np.clip(self.count // 8, 15, 61))
        background = median_filter(power[::_PADDING], width, mode="mirror") / np.log(2)
        background = np.interp(np.arange(len(power)) / _PADDING, range(len(background)), background)
        self.ratios = power / (background + 1e-12 * power.mean() + 1e-300)

    def at(self, frequencies: np.ndarray) -> np.ndarray:
        return self.ratios[np.rint(frequencies * _PADDING * self.count).astype(int)]

    def _harmonics(self, period: float, taken: np.ndarray) -> np.ndarray:
        """Those that lie apart from the frequencies of other seasons."""
        orders = np.arange(1, int(period / 2) + 1)
        gaps = np.abs(orders[:, None] / period - taken).min(axis=1, initial=1.0)
        return orders[gaps * self.count > 0.5]

    def seasons(self, periods: Sequence[float], cycles: Sequence[float] = ()) -> tuple[Season, ...]:
        """Return the seasons of these periods. A shared harmonic goes to the shorter one."""
        found, taken = [], np.zeros(0)
        for period in sorted({*periods, *cycles}):
            orders = self._harmonics(period, taken)
            ratios = self.at(orders / period)
            is_clear = self.count >= _CLEAR_CYCLES * period
            first = 2 if period in cycles else _FIRST_HARMONICS // (1 + is_clear)
            ranks = np.where(orders <= first, 1e300 / orders, ratios * (ratios > _NOTABLE))
            if period == self.month:  # all of them, so that one day can differ from the next
                orders = np.arange(1, MONTH_DAYS // 2 + 1)
                ranks = 1e300 / orders
            found.append((period, orders, ranks))
            taken = np.append(taken, orders / period)
        ranks_found = (harmonics[2] for harmonics in found)
        ranked = np.sort(np.hstack([np.zeros(_MOST_HARMONICS), *ranks_found]))
        least = max(ranked[-_MOST_HARMONICS], _NOTABLE)
        return tuple(
            Season(float(period), orders[ranks >= least], period in cycles, period == self.month)
            for period, orders, ranks in found
            if np.any(ranks >= least)
        )

    def _support(self, period: float, taken: np.ndarray, most: int | None = None) -> float:
        """Rough log odds for a period, each of whose harmonics may or may not have power."""
        ratios = self.at(self._harmonics(period, taken)[:most] / period)
        ratios = np.minimum(ratios, _SURE) + _GAIN * np.log(np.maximum(ratios / _SURE, 1))
        odds = ratios * _GAIN / (1 + _GAIN) - np.log1p(_GAIN)
        return float(np.sum(np.logaddexp(0, odds) - np.log(2)) - np.log(period))

    def proposals(self, known: Sequence[float]) -> list[tuple[Season, ...]]:
        """Return sets of seasons that add to the known ones, for the evidence to judge."""
        taken = np.hstack([[], *(np.arange(1, period // 2 + 1) / period for period in known)])
        longest = int(min(self.count / _LEAST_CYCLES, _LONGEST_SOUGHT))
        support = {period: self._support(period, taken) for period in range(2, longest + 1)}
        sets: list[list[int]] = []
        result, top = [], max(support, key=support.__getitem__, default=0)
        if support.get(top, 0.0) > _NOTABLE:
            # A multiple of a period has all of its harmonics, and gains a little more by chance.
            parts = [part for part in support if top % part == 0 and support[part] > _NOTABLE]
            best = next(part for part in parts if support[part] >= _MOST * support[top])
            parts = [part for part in parts if best % part == 0 and part < best]
            sets = [[best]] * (not parts or best < _DAY_HOURS * 2)
            if parts:
                part = max(parts, key=lambda part: support[part] / part**0.75)
                sets += [[part], [part, best]]
            result = [self.seasons([*known, *extra]) for extra in sets]
        supported = [period for period in USUAL_PERIODS if period in support]
        usual = max(supported, key=support.__getitem__, default=0)
        if usual and not known and support[usual] + np.log(usual) > 0 and [usual] not in sets:
            sets.append([usual])
            result.append(self.seasons([usual]))
        times = self.times.astype(float)
        peaks = [peak for peak in peak_periods(times, self.values[:, None]) if 2 < peak <= longest]
        if peaks and self._support(peaks[0], taken, 1) > 0:
            sharp = likeliest_period(times, self.values)
            is_same = abs(1 / sharp - 1 / peaks[0]) * self.count < 1 and sharp > 2
            period = sharp if is_same else float(peaks[0])
            if abs(1 / period - 1 / round(period)) * self.count < _SLIP:
                period = float(round(period))
            # A rhythm that has kept time for so long is a season.
            if period % 1 or self.count < _CLEAR_CYCLES * period:
                result.append(self.seasons(known, [period]))
            if not period % 1 and not any(period in periods for periods in sets):
                result.append(self.seasons([*known, period]))
        # The month's harmonics are among the year's, so none counts as taken.
        if 0 < self.month <= longest and self._support(self.month, taken[:0], MONTH_DAYS // 2) > 0:
            result.append(self.seasons([*known, self.month]))
        return result

    def weeks(self, given: Sequence[float]) -> list[tuple[Season, ...]]:
        """Propose a week, if the one period given looks like the hours of a day."""
        if len(given) != 1 or given[0] % _DAY_HOURS or self.count < _LEAST_CYCLES * 7 * given[0]:
            return []
        taken = np.arange(1, given[0] // 2 + 1) / given[0]
        is_notable = self._support(7 * given[0], taken) > _NOTABLE
        return [self.seasons([*given, 7 * given[0]])] if is_notable else []
