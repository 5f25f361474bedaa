"""Reading a series, and the even grid of dates that it lies on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeskern.encoding.frames import as_pandas
from bayeskern.inputs import in_days

_DAY = pd.Timedelta(days=1)
_YEAR_DAYS = 365.2425
_JITTER = 0.3  # of a step
_SPARSEST = 20  # steps for each row
_LONGEST_SEASON = 2_100  # steps, which is a week of five-minute values


class Timeline(NamedTuple):
    """A grid of dates, in plain values that can be saved."""

    last: str  # in UTC, if there is a zone
    zone: str | None
    unit: str
    kind: str  # "months" or its pandas alias, "weekdays", "days" or "nanoseconds"
    step: Any  # how many of those; for weekdays, a mask from Monday
    period: str | None = None  # the frequency of a PeriodIndex
    name: str | None = None

    def dates(self, steps: np.ndarray) -> pd.Index:
        """Return the dates of some steps. The series' last date is step 0."""
        last = pd.Timestamp(self.last)
        if self.zone:
            last = last.tz_localize("UTC").tz_convert(self.zone)
        if self.kind == "nanoseconds":
            dates = last + pd.to_timedelta(steps * self.step)
        else:
            dates = self._on_the_wall(last.tz_localize(None), steps)
            dates = dates.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
        dates = dates.as_unit(self.unit).rename(self.name)
        return dates.to_period(self.period) if self.period else dates

    def _on_the_wall(self, last: pd.Timestamp, steps: np.ndarray) -> pd.DatetimeIndex:
        if self.kind == "days":
            return last + pd.to_timedelta(steps * self.step, "D")
        if self.kind == "weekdays":
            days = np.busday_offset(last.date(), steps, weekmask=self.step)
            return pd.DatetimeIndex(days) + (last - last.normalize())
        is_plain = self.kind == "months"
        month = pd.DateOffset(months=1) if is_plain else pd.tseries.frequencies.to_offset(self.kind)
        return pd.DatetimeIndex([last + month * int(step * self.step) for step in steps])

    @property
    def periods(self) -> list[float]:
        """The steps in a day, a week and a year, where those are seasons."""
        if self.kind == "weekdays":
            week = self.step.count("1")
            found = [week, week * _YEAR_DAYS / 7]
        elif self.kind in ("days", "nanoseconds"):
            daily = (1 if self.kind == "days" else _DAY.value) / self.step
            found = [own for own in (daily, 7 * daily) if own % 1 == 0] + [_YEAR_DAYS * daily]
        else:
            found = [12 / self.step]
        return [float(own) for own in found if 2 <= own <= _LONGEST_SEASON]


class Series(NamedTuple):
    """Values at even steps, with NaN in the gaps. ``places`` holds the step of each row given."""

    values: np.ndarray
    places: np.ndarray
    timeline: Timeline | None
    name: str | None


def read_series(y: Any) -> Series:
    """Its dates are its index, or a column beside it. Values that are times count in days."""
    y = as_pandas(y)
    values, kinds = in_days(y)
    if kinds.count("date") == 1 and len(kinds) == 2:
        frame, column = pd.DataFrame(y), kinds.index("date")
        dates = pd.Index(frame.iloc[:, column])
        is_typed = isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex)
        return read_series(
            frame.iloc[:, 1 - column].set_axis(dates if is_typed else pd.to_datetime(dates))
        )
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
    name, index = name if isinstance(name, str) else None, getattr(y, "index", None)
    if isinstance(index, pd.Index) and index.inferred_type in ("date", "datetime"):
        index = pd.DatetimeIndex(index)
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) or len(index) < 2:
        return Series(values, np.arange(len(values)), None, name)
    places, timeline = _grid(index)
    filled = np.full(places[-1] + 1, np.nan)
    filled[places] = values
    return Series(filled, places, timeline, name)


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
    wall = dates.tz_localize(None)
    kind, step, places = _by_calendar(wall) or ("nanoseconds", *_by_clock(dates))
    if places[-1] > _SPARSEST * len(places):
        at = np.diff(places).argmax()
        raise ValueError(
            f"y's dates leave nearly every step empty: {index[at + 1]} follows {index[at]}. "
            "Correct the date, or resample the series."
        )
    zone = dates.tz and getattr(dates.tz, "key", None)
    if dates.tz and not zone:  # a fixed offset, or a zone that does not know its name
        zone = f"UTC{dates[-1].isoformat()[-6:]}"
    last = dates[-1].tz_convert(None) if zone else dates[-1]
    name = index.name if isinstance(index.name, str) else None
    return places, Timeline(last.isoformat(), zone, dates.unit, kind, step, period, name)


def _by_calendar(wall: pd.DatetimeIndex) -> tuple[str, Any, np.ndarray] | None:
    """Return the grid of dates that fall on different days, in months, weekdays or days."""
    days = wall.to_numpy().astype("M8[D]")
    gaps = np.diff(days).astype(int)
    if gaps.min() < 1 or np.median((wall[1:] - wall[:-1]) / _DAY) < 1 - _JITTER:
        return None
    months, is_even = days.astype("M8[M]").astype(int), not np.any(gaps % gaps.min())
    is_monthly = np.median(gaps) >= 28 and np.diff(months).min() > 0
    if is_monthly and (not is_even or wall.day.nunique() == 1):
        step, to_offset = int(np.gcd.reduce(np.diff(months))), pd.tseries.frequencies.to_offset
        aliases = (
            a for a in ("MS", "ME", "BMS", "BME") if all(map(to_offset(a).is_on_offset, wall))
        )
        return next(aliases, "months"), step, (months - months[0]) // step
    if np.median(gaps) < 6 and np.gcd.reduce(gaps) == 1:
        # Two weeks show that a weekday is always absent.
        mask = "".join(str(int(day in wall.day_of_week or gaps.sum() < 11)) for day in range(7))
        return "weekdays", mask, np.busday_count(days[0], days, weekmask=mask)
    length, places = even_steps(days.astype(int), wall)
    return "days", int(length), places


def _by_clock(dates: pd.DatetimeIndex) -> tuple[int, np.ndarray]:
    step, places = even_steps((dates - dates[0]).as_unit("ns").asi8, dates)
    return int(step), places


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
