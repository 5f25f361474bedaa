import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator

from bayeskern.support.inputs import (
    WildCellWarning,
    validated,
    wild_cells,
    wild_rows,
    without_rounding,
)

DATES = pd.Series(pd.date_range("2021-03-01", periods=40))
DAYS = 18_687.0 + np.arange(40)
DATE_FORMS = {
    **{unit: DATES.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    "zoned": DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "periods": DATES.dt.to_period("D"),
    "arrow": DATES.astype("timestamp[ms][pyarrow]"),
    "arrow zoned": DATES.dt.tz_localize("UTC").astype(pd.ArrowDtype(pa.timestamp("s", "CET"))),
    "arrow dates": DATES.astype("date32[pyarrow]"),
    "date objects": DATES.dt.date,
    "datetime objects": DATES.astype(object),
    "categories": DATES.astype("category"),
}
SPANS = DATES - pd.Timestamp("1970-01-01")
FORMS = DATE_FORMS | {
    "durations": SPANS.dt.as_unit("ms"),
    "arrow durations": SPANS.astype("duration[s][pyarrow]"),
    "duration objects": SPANS.astype(object),
}


def read(X):
    return validated(BaseEstimator(), X, reset=True)


def fitted_to(X):
    validated(model := BaseEstimator(), X, reset=True)
    return model


@pytest.mark.parametrize("form", FORMS)
def test_times_become_days_and_missing_ones_are_refused(form):
    frame = pd.DataFrame({"t": FORMS[form], "n": pd.array(range(40), dtype="Int64")})
    for X in (frame, frame.to_numpy(), frame.to_numpy().tolist(), pa.table(frame)):
        np.testing.assert_array_equal(read(X), np.c_[DAYS, range(40)])
    assert frame["t"].dtype == FORMS[form].dtype
    frame.loc[3, "t"] = None
    with pytest.raises(ValueError, match="NaN"):
        read(frame)


@pytest.mark.parametrize("kind", "Mm")
def test_arrays_of_times_give_the_same_bits_in_any_unit(kind):
    times = np.random.default_rng(0).integers(-2e12, 2e12, (500, 2)).astype(f"{kind}8[ms]")
    for unit in ("us", "ns"):
        np.testing.assert_array_equal(read(times.astype(f"{kind}8[{unit}]")), read(times))
    days = times.astype(f"{kind}8[D]")
    np.testing.assert_array_equal(read(days), days.astype(int))
    assert read(np.array([["1970-02"]], "M8[M]")) == read([[datetime.date(1970, 2, 1)]]) == 31


def test_columns_must_keep_their_kind():
    frame = pd.DataFrame({"t": DATES, "x": DAYS})
    for other in (frame.assign(t=DAYS), frame.assign(t=SPANS), frame.assign(x=DATES)):
        with pytest.raises(ValueError, match=r"Column '.' of X holds"):
            validated(fitted_to(frame), other, reset=False)
    with pytest.raises(ValueError, match="fitted to numbers"):
        validated(fitted_to(frame.assign(t=DAYS)), frame, reset=False)
    model = fitted_to(dates := DATES.to_numpy()[:, None])
    np.testing.assert_array_equal(validated(model, DAYS[:, None], reset=False)[:, 0], DAYS)
    with pytest.raises(ValueError, match="holds numbers, but held dates"):
        validated(model, dates.astype(int), reset=False)
    validated(model, DAYS[:, None], reset=True)
    assert not hasattr(model, "time_kinds_")


def test_a_model_from_before_times_were_days_reads_storage_counts():
    frame = pd.DataFrame({"t": DATES.dt.as_unit("s")})
    model = fitted_to(frame)
    del model.time_kinds_
    with pytest.warns(UserWarning, match="counts"):
        np.testing.assert_array_equal(validated(model, frame, reset=False)[:, 0], DAYS * 86_400)
    with pytest.warns(UserWarning, match="counts"), pytest.raises(ValueError, match="NaN"):
        validated(model, frame.shift(), reset=False)


x = np.random.default_rng(0).normal(size=300)
coin = x > 0.3


@pytest.mark.parametrize(
    "column",
    [
        np.where(coin, 0.3, 0.1 + 0.2),
        np.where(coin, 0.3, 0.1 + 0.2) * 2.0**80,
        np.where(coin, 0.3, float(np.float32(0.3))),
        np.where(coin, 0, 0.1 + 0.2 - 0.3),
        (100 * x + 0.3) - 100 * x,
        np.sin(x) ** 2 + np.cos(x) ** 2,
        np.sin(x, dtype="f4") ** 2 + np.cos(x, dtype="f4") ** 2,
    ],
)
def test_a_column_that_varies_by_rounding_becomes_constant(column):
    X = np.c_[x, column]
    result = without_rounding(X)
    assert np.ptp(result[:, 1]) == 0 < np.ptp(X[:, 1])
    np.testing.assert_array_equal(result[:, 0], x)
    np.testing.assert_allclose(result, X, rtol=1e-6, atol=1e-15)


def test_offsets_and_tiny_units_are_not_rounding():
    offset = [x + 1e9, x + 1e13, coin + 1e7, coin + 1e14, coin / 10 + 1e9, x.astype("f4") + 1e5]
    X = np.column_stack([*offset, x * 1e-20, coin * 1e-20, 1.7e18 + 1e3 * np.arange(300)])
    assert without_rounding(X) is X


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        ((5, 0), -99),
        ((5, 2), -99),
        ((5, 3), 9999),
        ((5, 4), 9999),
        (7, 1000000.0),
        (([1, 2, 3, 8], 1), -999),
        (([1, 2, 3], 0), [-99, 9999, 1000000.0]),
    ],
)
def test_wild_cells_are_found_in_any_order_and_units_and_with_repeats(cells, value):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(300, 2)), rng.integers(1, 6, 300), coin, np.exp(x)]
    X[cells] = value
    expected = np.zeros(X.shape, dtype=bool)
    expected[cells] = True
    np.testing.assert_array_equal(wild_cells(X), expected)
    rows = rng.permutation(np.r_[:300, :100, np.tile(np.arange(9), 50)])
    np.testing.assert_array_equal(wild_cells(3e-9 - 1e-12 * X[rows]), expected[rows])


def test_the_warning_names_the_cell():
    X = np.c_[x, x**2]
    X[5, 0] = -99
    with pytest.warns(WildCellWarning, match=r"row 5, column 'age' \(-99\)"):
        assert np.flatnonzero(wild_rows(X, ["age", "dose"])) == [5]


@pytest.mark.parametrize("n", [8, 30, 300, 3000])
def test_real_columns_are_seldom_wild(n):
    rng = np.random.default_rng(0)
    columns = {
        "rare dummy": lambda: rng.random(n) < 0.01,
        "sparse counts": lambda: rng.negative_binomial(0.05, 0.1, n),
        "zero-inflated": lambda: (rng.random(n) < 0.1) * rng.lognormal(size=n),
        "zero or large": lambda: (rng.random(n) < 0.7) * rng.normal(100, size=n),
        "clusters": lambda: rng.normal(size=n) + 1e3 * (np.arange(n) < n / 10),
        "log-normal": lambda: rng.lognormal(0, 2, n),
        "Student": lambda: rng.standard_t(2, n),
    }
    for name, draw in columns.items():
        fired = [wild_cells(np.c_[draw(), np.arange(n)].astype(float)).any() for _ in range(200)]
        assert np.mean(fired) <= 0.015, name
