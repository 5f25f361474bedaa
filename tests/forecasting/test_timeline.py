import json
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dateutil.tz import tzlocal
from pandas import offsets

import bayeskern as bk
from bayeskern.forecasting.series.timeline import read_series
from bayeskern.saving.records import read_forecaster, write_forecaster


def dates(freq, start="2021-01-01", **options):
    return pd.date_range(start, periods=70, freq=freq, **options)


@pytest.mark.parametrize(
    ("whole", "periods"),
    [
        *((dates(freq), [12]) for freq in ("MS", "ME", "BME")),
        (dates("MS") + pd.Timedelta(days=14), [12]),
        (dates("QE-NOV"), [4]),
        (dates("YS"), []),
        (dates("SMS"), [24]),
        (dates("WOM-1FRI"), [12]),
        (dates("36h"), [243.5]),
        (dates("bh"), [8, 40, 2087.1]),
        (dates("W-WED"), [52.18]),
        (dates("28D"), [13.04]),
        (dates("D", "2021-02-01 09:00", tz="Europe/Berlin"), [7, 365.24]),
        (dates("B"), [5, 260.89]),
        (dates(pd.offsets.CDay(weekmask="1111110")), [6, 313.07]),
        (dates("h", "2021-10-29 22:00", tz="Europe/Berlin"), [24, 168]),
        (dates("30min", tz="UTC"), [48, 336]),
        (pd.period_range("2021Q1", periods=70, freq="Q"), [4]),
        (pd.period_range("2021-01-04", periods=70, freq="W"), [52.18]),
    ],
)
def test_the_grid_is_found_through_gaps(whole, periods):
    kept = np.delete(np.arange(60), [3, 17, 18, 40])
    values, places, _, timeline, _ = read_series(pd.Series(1.0 * kept, whole[kept]))
    np.testing.assert_array_equal(places, kept)
    assert np.isnan(values).sum() == 4
    assert timeline.dates(np.arange(-59, 11)).tolist() == whole.tolist()
    day, week, _, year = timeline.calendar
    assert [span for span in (day, week, year) if span] == pytest.approx(periods, abs=0.01)


@pytest.mark.parametrize(
    ("hours", "message"),
    [
        ([0, 2, 4, 7, 9], "even steps"),
        ([0, 1, 1, 2], "one value"),
        ([0, 1, 2, 999], "nearly every"),
    ],
)
def test_dates_off_any_grid_are_refused(hours, message):
    with pytest.raises(ValueError, match=message):
        read_series(pd.Series(1.0, pd.Timestamp("2024") + pd.to_timedelta(hours, "h")))


# Those that the dates alone give away, and those that only an index's freq can tell.
EVIDENT = [
    *("ms", "s", "7min", "30min", "h", "5h", "17h", "23h", "25h", "36h", "49h", "bh"),
    *("D", "3D", "10D", "B", "W-SUN", "2W-TUE", "13W-MON", "SMS", "SME", "SMS-20", "SME-10"),
    *("MS", "ME", "5MS", "BMS", "BME", "WOM-1FRI", "WOM-4SUN", "2WOM-2MON", "LWOM-THU"),
    *("QS-FEB", "QE", "BQS", "BQE-NOV", "YS-JUL", "YE", "BYS", "BYE", "3YS"),
]
HOLIDAYS = pd.date_range("2015-01-01", "2035-01-01", freq="17D")
DECLARED = [
    *("ns", "24h", "2B", "3bh", "C", "cbh", "CBMS", "CBME", "RE-N-DEC-FRI", "REQ-L-JAN-SAT-4"),
    offsets.CDay(weekmask="Sun Mon Tue Wed Thu", holidays=HOLIDAYS),
    offsets.CustomBusinessHour(start=["08:30", "14:00"], end=["12:30", "17:00"], holidays=HOLIDAYS),
    offsets.BusinessHour(start="22:00", end="06:00"),
    offsets.CBMonthEnd(holidays=HOLIDAYS),
    offsets.Easter(),
    pd.DateOffset(months=1),
    pd.DateOffset(hours=6),
]
ZONES = [None, "UTC", "UTC+05:45", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]


def drawn_ranges(freq):
    """Yield pandas' own 100 dates in each zone, from a seeded start and in a seeded unit."""
    rng = np.random.default_rng(list(str(freq).encode()))
    for zone in ZONES:
        day = rng.choice(["2019-03-25", "2020-01-31", "2021-10-01", "2022-09-05", "2023-10-24"])
        start = pd.Timestamp(day) + pd.Timedelta(hours=rng.choice([9, 10, 15]))
        unit = "ns" if freq == "ns" else str(rng.choice(["ms", "us"]))
        yield pd.date_range(start, periods=100, freq=freq, tz=zone, unit=unit)


@pytest.mark.parametrize("freq", EVIDENT + DECLARED, ids=str)
def test_the_dates_to_come_are_pandas_own_continuation(freq):
    for whole in drawn_ranges(freq):
        gapped = whole[:60].delete([7, 30, 31])  # which has no freq
        for past in [whole[:60], gapped] if freq in EVIDENT else [whole[:60]]:
            timeline = read_series(pd.Series(1.0, past)).timeline
            for found in (timeline, saved_and_read(timeline)):
                assert found.dates(np.arange(-59, 41)).tolist() == whole.tolist()
                assert found.dates(np.arange(1, 3)).unit == whole.unit


def test_a_freq_that_pandas_cannot_continue_is_refused():
    past = dates(pd.DateOffset(months=2, days=3), "2023-10-24")
    with pytest.raises(ValueError, match="cannot continue"):
        read_series(pd.Series(1.0, past)).timeline.dates(np.arange(500))


def test_a_zone_without_a_name_is_not_saved_as_a_fixed_offset(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "daylight", 1)
    monkeypatch.setattr(time, "altzone", time.timezone - 3600)
    y = pd.Series(np.arange(70.0), dates("D", tz=tzlocal()))
    with pytest.raises(bk.io.ModelFileError, match="zone"):
        bk.save(bk.Forecaster().fit(y), tmp_path / "model.nc")


def saved_and_read(timeline):
    fitted = SimpleNamespace(_members=None, _timeline=timeline, _regressors=None)
    return read_forecaster(json.loads(json.dumps(write_forecaster(fitted))))["_timeline"]


@pytest.mark.parametrize("freq", ["h", "36h", "D", "3D", "W-WED", "M", "2M", "Q-NOV", "Y"])
def test_periods_are_continued(freq):
    whole = pd.period_range("2021-01-01", periods=30, freq=freq)
    timeline = read_series(pd.Series(1.0, whole[:20])).timeline
    assert timeline.dates(np.arange(1, 11)).equals(whole[20:])


@pytest.mark.parametrize("freq", ["D", "W-SUN"])
def test_a_time_that_the_clock_skips_moves_forward(freq):
    past = pd.date_range(end="2024-03-24 02:30", periods=20, freq=freq, tz="Europe/Berlin")
    coming = read_series(pd.Series(1.0, past)).timeline.dates(np.arange(1, 15))
    assert coming[coming.day_of_week == 6].strftime("%d %H:%M")[:2].tolist() == [
        "31 03:00",
        "07 02:30",
    ]


@pytest.mark.parametrize(
    ("kind", "step", "expected"),
    [
        ("months", 1, ["2024-02-29 09:00", "2024-03-31 09:00"]),
        ("BME", 2, ["2024-03-29 09:00", "2024-05-31 09:00"]),
        ("weekdays", "1010000", ["2024-02-05 09:00", "2024-02-07 09:00"]),
        ("days", 35, ["2024-03-06 09:00", "2024-04-10 09:00"]),
        ("nanoseconds", 35 * 86_400 * 10**9, ["2024-03-06 09:00", "2024-04-10 10:00"]),
    ],
)
def test_a_timeline_saved_in_units_keeps_its_dates_and_counts_steps(kind, step, expected):
    record = {"last": "2024-01-31T08:00:00", "zone": "Europe/Berlin", "unit": "s", "kind": kind}
    record |= {"step": step, "period": None, "name": None}
    timeline = saved_and_read(read_forecaster({"timeline": record})["_timeline"])
    assert timeline.dates(np.arange(1, 3)).strftime("%Y-%m-%d %H:%M").tolist() == expected
    assert timeline.times(np.arange(3), 0).local is None


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days.astype("timestamp[us][pyarrow]"),
        lambda days: pd.Index(days.date).astype("date32[pyarrow]"),
        lambda days: pd.Index(days.date),
        lambda days: days.astype(str),
        pd.CategoricalIndex,
    ],
)
def test_dates_are_read_in_any_form(convert):
    days = dates("B")
    y = pd.Series(1.0, convert(days[:60]))
    for same in (y, y.reset_index()):
        assert read_series(same).timeline.dates(np.arange(1, 11)).tolist() == days[60:].tolist()
