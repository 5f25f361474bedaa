"""Reading a series, and the even grid of dates that it lies on."""

from collections.abc import Container
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas import offsets

from bayeskern.encoding.cells import as_pandas, as_table
from bayeskern.forecasting.series.kernel import MONTH_DAYS, Calendar, Times
from bayeskern.support.inputs import in_days
from bayeskern.support.times import indexed_by_date

_DAY = pd.Timedelta(days=1)
_YEAR_DAYS = 365.2425
_LEAP_CYCLE = 48  # months
_JITTER = 0.3  # of a step
_SPARSEST = 20  # steps for each row
_LONGEST_SEASON = 2_100  # steps, which is a week of five-minute values


class Timeline(NamedTuple):
    """A grid of dates. The series' last date is step 0."""

    last: pd.Timestamp
    freq: Any  # a pandas offset
    first: Any = None  # of an index with a freq, since some offsets cannot be run backwards
    period: str | None = None  # the frequency of a PeriodIndex
    name: str | None = None
    is_local: bool = True  # whether seasons follow the local clock, or only count steps

    def dates(self, steps: np.ndarray) -> pd.Index:
        """Return the dates of some steps, in the series' unit if it can hold them."""
        dates = self._stamps(steps).rename(self.name)
        with suppress(pd.errors.OutOfBoundsDatetime):  # nanoseconds end in 2262
            dates = dates.as_unit(self.last.unit)
        return dates.to_period(self.period) if self.period else dates

    def _stamps(self, steps: np.ndarray) -> pd.DatetimeIndex:
        before, after = -steps.min(initial=0), steps.max(initial=0)
        wall = self.last.tz_localize(None)
        has_nanoseconds = wall.nanosecond or (wall + self.freq).nanosecond
        grid = {"freq": self.freq, "unit": "ns" if has_nanoseconds else "us"}

        def around(first: Any, last: pd.Timestamp) -> pd.DatetimeIndex:
            start = {"start": first} if first and before else {"periods": before + 1}
            past = pd.date_range(end=last, **start, **grid)[:-1]
            if len(coming := pd.date_range(last, periods=after + 1, **grid)) <= after:
                raise ValueError(f"pandas cannot continue y's freq, {self.freq}. Resample y.")
            return past.append(coming)[len(past) + steps]

        try:
            return around(self.first, self.last)
        except ValueError:  # a clock change skips or repeats one of these times
            dates = around(self.first and self.first.tz_localize(None), wall)
            return dates.tz_localize(self.last.tz, ambiguous=True, nonexistent="shift_forward")

    @property
    def calendar(self) -> Calendar:
        """The steps in a day, a week, a month and a year, holidays included."""
        wall, freq = self.last.tz_localize(None), self.freq
        if isinstance(freq, offsets.BusinessDay | offsets.BusinessHour):
            kept = {key: freq.kwds[key] for key in freq.kwds.keys() & {"weekmask", "start", "end"}}
            steps = pd.date_range(wall, wall + 7 * _DAY, freq=type(freq)(**kept))[:-1]
            week = len(steps) / freq.n
            day, year = week / steps.day_of_week.nunique(), week * _YEAR_DAYS / 7
        elif len(gaps := self._gaps().unique()) == 1:
            day, week = _DAY / gaps[0], 7 * _DAY / gaps[0]
            year = _YEAR_DAYS * day
        else:
            months = round(12 * (self._gaps().sum() / _DAY) / _YEAR_DAYS)
            day, week, year = 0, 0, 12 * _LEAP_CYCLE / months
        lengths = day * (day % 1 == 0), week * (week % 1 == 0), year / 12 * bool(day), year
        return Calendar(*(float(steps) * (2 <= steps <= _LONGEST_SEASON) for steps in lengths))

    def _gaps(self) -> pd.TimedeltaIndex:
        """Those of the next steps, where no clock changes."""
        naive = Timeline(self.last.tz_localize(None), self.freq)
        return naive._stamps(np.arange(_LEAP_CYCLE + 1)).diff()[1:]

    def times(self, places: np.ndarray, last_place: int) -> Times:
        """Return where some steps fall on the local clock and in their months."""
        if not self.is_local:
            return Times(places)
        dates, calendar, local = self._stamps(places - last_place), self.calendar, places
        wall = dates.tz_localize(None)
        if dates.tz and any(calendar) and len(gaps := self._gaps().unique()) == 1:
            local = last_place + ((wall - self.last.tz_localize(None)) / gaps[0]).to_numpy()
        elif calendar.week and getattr(self.freq, "holidays", None):
            span = self.last.date(), wall.to_numpy().astype("M8[D]"), self.freq.weekmask
            holidays = np.busday_count(*span) - np.busday_count(*span, self.freq.holidays)
            local = places + holidays * calendar.week / self.freq.calendar.weekmask.sum()
        days = np.where(wall.day == wall.days_in_month, MONTH_DAYS, wall.day)
        return Times(places, calendar, local, days)


class Series(NamedTuple):
    """Values at even steps, with NaN in the gaps. Each row given has a place, and any date."""

    values: np.ndarray
    places: np.ndarray
    dates: pd.Index | None
    timeline: Timeline | None
    name: str | None


def read_series(y: Any) -> Series:
    """Its dates are its index, or a column beside it. Values that are times count in days."""
    y = as_pandas(y)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 2:
        y = y.reset_index(drop=True)  # one of the two must be its dates
    y, dates = indexed_by_date(y, "y")
    values, _ = in_days(y)
    is_pandas = isinstance(values, pd.Series | pd.DataFrame)
    values = values.to_numpy(float, True, np.nan) if is_pandas else np.array(values, dtype=float)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(
            f"y must be one series; got an array of shape {values.shape}. Give regressors as X."
        )
    if len(wild := np.flatnonzero(np.isinf(values))):
        raise ValueError(f"y is infinite at position {wild[0]}. Make that value NaN.")
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    name = name if isinstance(name, str) else None
    if dates is None or len(dates) < 2:
        return Series(values, np.arange(len(values)), None, None, name)
    places, timeline = _grid(dates)
    filled = np.full(places[-1] + 1, np.nan)
    filled[places] = values
    return Series(filled, places, dates, timeline, name)


def rows_at(X: Any, dates: Any, names: Container[str] = (), what: str = "values") -> Any:
    """Return the regressors' rows for some dates, or all of them if either side has no dates.

    ``names`` are columns that are known to be regressors, even if they hold dates.
    """
    X = as_table(as_pandas(X))
    X, given = (X, None) if dates is None else indexed_by_date(X, "X", names)
    if given is None:
        return X
    sides = [given, dates]
    if not all(getattr(side, "tz", None) for side in sides):  # so both are read off one clock
        sides = [side.tz_localize(None) if hasattr(side, "tz") else side for side in sides]
    if spans := [side.freq for side in sides if isinstance(side, pd.PeriodIndex)]:
        sides = [pd.PeriodIndex(side, freq=spans[0]) for side in sides]
    given, wanted = sides
    X, given = X[given.isin(wanted)], given[given.isin(wanted)]
    if given.has_duplicates:
        raise ValueError(f"X has several rows for {given[given.duplicated()][0]}. Keep one.")
    if (rows := given.get_indexer(wanted)).min() < 0:
        raise ValueError(f"X lacks the regressors' {what} for {dates[rows.argmin()]}.")
    return X.iloc[rows]


def _grid(index: pd.DatetimeIndex | pd.PeriodIndex) -> tuple[np.ndarray, Timeline]:
    if index.hasnans:
        raise ValueError(f"y has no date at position {index.isna().argmax()}.")
    period = index.freqstr if isinstance(index, pd.PeriodIndex) else None
    dates = index.to_timestamp() if period else index
    if (is_back := dates[1:] <= dates[:-1]).any():
        at = is_back.argmax()
        raise ValueError(
            f"y's dates must run forwards, but {index[at + 1]} follows {index[at]}. Sort the "
            "series, and keep one value for each date."
        )
    if dates.freq and not period:
        first, freq, places = dates[0], dates.freq, np.arange(len(dates))
    else:
        first, (freq, places) = None, _by_calendar(dates) or _by_clock(dates)
    if places[-1] > _SPARSEST * len(places):
        at = np.diff(places).argmax()
        raise ValueError(
            f"y's dates leave nearly every step empty: {index[at + 1]} follows {index[at]}. "
            "Correct the date, or resample the series."
        )
    name = index.name if isinstance(index.name, str) else None
    return places, Timeline(dates[-1], freq, first, period, name)


def _by_calendar(dates: pd.DatetimeIndex) -> tuple[Any, np.ndarray] | None:
    """Return the grid of dates that fall on different days, in months, weekdays or days."""
    wall, elapsed = dates.tz_localize(None), np.diff(dates.asi8)
    days = wall.to_numpy().astype("M8[D]")
    gaps = np.diff(days).astype(int)
    if gaps.min() < 1 or np.median((wall[1:] - wall[:-1]) / _DAY) < 1 - _JITTER:
        return None
    if len(set(wall.time)) > 1 and not np.any(elapsed % elapsed.min()):  # such as every 36 hours
        return None
    last, months = wall[-1], days.astype("M8[M]").astype(int)
    if np.any(gaps % gaps.min()) or wall.day.nunique() == 1:
        anchors = [
            *map(pd.tseries.frequencies.to_offset, ["MS", "ME", "BMS", "BME"]),
            offsets.WeekOfMonth(week=min((last.day - 1) // 7, 3), weekday=last.day_of_week),
            offsets.LastWeekOfMonth(weekday=last.day_of_week),
            offsets.SemiMonthBegin(day_of_month=np.clip(wall.day.max(), 2, 27)),
            offsets.SemiMonthEnd(day_of_month=min(wall.day.min(), 27)),
        ]
        for anchor in anchors:
            if found := _on_grid(anchor, wall.normalize()):
                return found
        if np.median(gaps) >= 28 and np.diff(months).min() > 0:
            step = int(np.gcd.reduce(np.diff(months)))
            return pd.DateOffset(months=step, day=last.day), (months - months[0]) // step
    if np.median(gaps) < 6 and np.gcd.reduce(gaps) == 1:
        mask = _weekmask(wall)
        return offsets.CDay(weekmask=mask), np.busday_count(days[0], days, weekmask=mask)
    length, places = even_steps(days.astype(int), wall)
    return offsets.Day(length), places


def _by_clock(dates: pd.DatetimeIndex) -> tuple[Any, np.ndarray]:
    """Return the grid of dates in business hours, or else in elapsed time."""
    wall = dates.tz_localize(None)
    gaps, hour = wall.diff()[1:], pd.Timedelta(hours=1)
    is_hourly = gaps.min() == hour and not any(gaps % hour) and wall[0] == wall[0].floor("min")
    # Three days show that some hours are always absent.
    if is_hourly and np.ptp(wall.hour) < 23 and wall.normalize().nunique() > 2:
        hours = {"start": min(wall.time), "end": (wall[wall.hour.argmax()] + hour).time()}
        if found := _on_grid(offsets.CustomBusinessHour(weekmask=_weekmask(wall), **hours), wall):
            return found
    step, places = even_steps((dates - dates[0]).as_unit("ns").asi8, dates)
    return pd.tseries.frequencies.to_offset(pd.Timedelta(step)), places


def _weekmask(wall: pd.DatetimeIndex) -> str:
    """Return the weekdays that occur, from Monday. Under two weeks, only a weekend is ruled out."""
    days = set(wall.day_of_week)
    if (wall[-1].date() - wall[0].date()).days < 11:
        days = set(range(7 if max(days) >= 5 else 5))
    return "".join(str(int(day in days)) for day in range(7))


def _on_grid(freq: Any, wall: pd.DatetimeIndex) -> tuple[Any, np.ndarray] | None:
    """Return the largest multiple of a frequency that holds every date, and their places."""
    if not all(map(freq.is_on_offset, wall)):
        return None
    places = pd.date_range(wall[0], wall[-1], freq=freq).get_indexer(wall)
    step = int(np.gcd.reduce(places))
    return freq * step, places // step


def even_steps(times: np.ndarray, labels: Any) -> tuple[float, np.ndarray]:
    """Return the step between increasing times, and each one's place. Some jitter is allowed."""
    gaps = np.diff(times)
    for step in (np.quantile(gaps, 0.5, method="lower"), gaps.min()):
        counts = np.maximum(np.rint(gaps / step), 1)
        if (misses := np.abs(gaps / step - counts)).max() < _JITTER:
            return step, np.append(0, np.cumsum(counts)).astype(int)
    at = misses.argmax()
    raise ValueError(
        f"y's dates must lie on even steps, gaps aside, but {labels[at + 1]} follows "
        f"{labels[at]}. Resample the series, or fit bk.GPR to the dates."
    )
