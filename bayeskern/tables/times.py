"""Dates and clock times, as days since 30 December 1899: the numbers that spreadsheets use."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayeskern.tables.cells import matches, narrowed
from bayeskern.tables.numbers import AmbiguousCell

EPOCH = pd.Timestamp("1899-12-30", tz="UTC").as_unit("us")
_CLOCK = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_FIRST = rf"\d{{4}}[-/.年]\d\d?[-/.月]\d\d?日?{_CLOCK}|\d{{4}}(?:[-/](?:0\d|1[012])|年\d\d?月)"
# Codes such as 1.2.10 and 1-2-10 are not dates.
_YEAR_LAST = rf"(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d){_CLOCK}"
_MONTH_NAMED = (
    rf"(?:(?:{_DAY}[- ]{_MONTH}|{_MONTH} {_DAY}),?[- ](?:\d\d)?\d\d|{_MONTH}[- ]\d{{4}}){_CLOCK}"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)-\d\d"
)
_QUARTER = r"\d{4}[- ]?Q[1-4]|Q[1-4][- /]?\d{4}"
COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[012])(?:0[1-9]|[12]\d|3[01])"
_SHORT_YEAR = r"^(?P<a>\w+\.?[-/. ]\w+\.?,?[-/. ]|[A-Za-z]+-)(?P<year>\d\d)(?P<b>$|[ T,].*)"
# 1:20 could be a ratio, so it does not mark a column as times.
_CLOCK_ONLY = r"\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?|\d\d:[0-5]\d"
TIME = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}|{_QUARTER}|{_CLOCK_ONLY}"


def parse_times(text: pa.Array, dayfirst: bool | None) -> np.ndarray:
    """Each cell's day number, or NaN where it is not a time. Zoned times are taken to UTC.

    The text has been through `with_centuries`.
    """
    text = pc.replace_substring_regex(text, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    if matches(text, _QUARTER).any():
        text = pc.replace_substring_regex(text, r"(?i)^(Q\d)[- /]?(\d{4})$", r"\2\1")
        for quarter in range(4):
            pattern, month = rf"(?i)^(\d{{4}})[- ]?Q{quarter + 1}$", 3 * quarter + 1
            text = pc.replace_substring_regex(text, pattern, rf"\1-{month:02}-01")
    days = np.full(len(text), np.nan)
    year_first, year_last = matches(text, _YEAR_FIRST), matches(text, _YEAR_LAST)
    # A spreadsheet with the wrong locale converts some dates, swapping day and month, and
    # leaves the others as text. So a column may hold only one of the two forms.
    if year_first.any():
        year_leads = text.filter(year_first)
        iso = pc.replace_substring_regex(year_leads, r"^(\d+)\D(\d+)\D?(\d*)日?", r"\1-\2-\3")
        days[year_first] = _from_iso(pc.utf8_rtrim(iso, "-"))
    elif year_last.any():
        if dayfirst is None:
            dayfirst = day_comes_first(text)
        days[year_last] = _from_iso(_reordered(text.filter(year_last), bool(dayfirst)))

    if (named := matches(text, _MONTH_NAMED)).any():
        days[named] = _day_numbers(text.filter(named), "mixed")
    if np.isnan(days).all() and (clock := matches(text, rf"{_CLOCK_ONLY}|\d:[0-5]\d")).any():
        padded = pc.replace_substring_regex(text.filter(clock), r"^(\d+:\d+)$", r"\1:00")
        parts = pc.split_pattern(padded, ":").flatten().cast(pa.float64()).to_numpy()
        days[clock] = parts.reshape(-1, 3) @ [3600, 60, 1] / 86400
    return days


def as_timestamps(days: np.ndarray) -> pd.DatetimeIndex:
    """Day numbers as pandas times, to the millisecond."""
    elapsed = np.round(days * 86_400_000).astype("timedelta64[ms]")
    return pd.DatetimeIndex(EPOCH.to_datetime64() + elapsed)


def day_comes_first(text: pa.Array) -> bool | None:
    """The order in dates such as 31/01/2024, or None if there are none."""
    if not (dated := matches(text, _YEAR_LAST)).any():
        return None
    parts = pc.extract_regex(text.filter(dated), r"^(?P<a>\d+)(?P<sign>\D)(?P<b>\d+)")
    first, second = (parts.field(name).cast(pa.int64()).to_numpy() for name in "ab")
    for_day, for_month = np.sum(first > 12), np.sum(second > 12)
    if for_day or for_month:
        return bool(for_day >= for_month)
    if set(parts.field("sign").unique().to_pylist()) == {"."} or (first == second).all():
        return True
    raise AmbiguousCell(
        int(np.flatnonzero(dated)[np.argmax(first != second)]),
        "could have the day or the month first. Set `dayfirst`, or write dates as 2024-01-31.",
    )


def with_centuries(text: pa.Array, is_past: bool, near: int | None) -> tuple[pa.Array, str]:
    """The text with its two-digit years in full, and their span if there were any.

    They lie within 50 years of ``near``, or else as close together as they can.
    """
    text = narrowed(text)
    parts = pc.extract_regex(text, _SHORT_YEAR)
    is_short = matches(text, f"{_YEAR_LAST}|{_MONTH_NAMED}") & parts.is_valid().to_numpy(False)
    if not is_short.any():
        return text, ""
    before, short, after = parts.filter(is_short).flatten()
    years = short.cast(pa.int64()).to_numpy()
    if near is not None:
        earliest = near - 49
    elif is_past:
        earliest = pd.Timestamp.now().year - 99
    else:
        distinct = np.unique(years)
        first = distinct[np.diff(distinct, prepend=distinct[-1] - 100).argmax()]
        earliest = first + (2000 if first < 40 and distinct[-1] < 70 else 1900)
    years = earliest + (years - earliest) % 100
    full = pc.binary_join_element_wise(before, pa.array(years).cast(pa.string()), after, "")
    return pc.replace_with_mask(text, pa.array(is_short), full), f"{years.min()} to {years.max()}"


def _reordered(text: pa.Array, dayfirst: bool) -> pa.Array:
    order = r"\3-\2-\1" if dayfirst else r"\3-\1-\2"
    return pc.replace_substring_regex(text, r"^(\d+)\D(\d+)\D(\d+),?", order)


def _from_iso(text: pa.Array) -> np.ndarray:
    days = np.full(len(text), np.nan)
    for form in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %H:%M:%S UTC"):
        if (unread := np.isnan(days)).any():
            days[unread] = _day_numbers(text.filter(unread), form)
    return days


def _day_numbers(text: pa.Array, form: str) -> np.ndarray:
    times = pd.to_datetime(text.to_pylist(), format=form, utc=True, errors="coerce")
    return ((times.as_unit("us") - EPOCH) / pd.Timedelta(days=1)).to_numpy()
