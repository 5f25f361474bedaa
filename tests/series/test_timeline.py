import numpy as np
import pandas as pd
import pytest

from bayeskern.series.timeline import read_series


def dates(freq, start="2021-01-01", **options):
    return pd.date_range(start, periods=70, freq=freq, **options)


@pytest.mark.parametrize(
    ("whole", "periods"),
    [
        *((dates(freq), [12]) for freq in ("MS", "ME", "BME")),
        (dates("MS") + pd.Timedelta(days=14), [12]),
        (dates("QE-NOV"), [4]),
        (dates("YS"), []),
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
    values, places, timeline, _ = read_series(pd.Series(1.0 * kept, whole[kept]))
    np.testing.assert_array_equal(places, kept)
    assert np.isnan(values).sum() == 4
    assert timeline.dates(np.arange(-59, 11)).tolist() == whole.tolist()
    assert timeline.periods == pytest.approx(periods, abs=0.01)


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
