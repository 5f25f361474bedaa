"""The default forecaster, on series whose truth is known."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from scipy.signal import lfilter

import bayeskern as bk

NOISE = np.random.default_rng(0).standard_normal(1_000)
TIME = np.arange(1_000)


def wave(period):
    return np.sin(2 * np.pi * TIME / period)


def rmse(found, truth):
    return np.sqrt(np.mean((np.asarray(found) - truth) ** 2))


def cover(forecaster, future):
    return bk.metrics.coverage(future, *forecaster.predict_interval(len(future)))


@pytest.mark.parametrize("period", [12, None])
def test_a_trend_and_a_season_are_carried_forward(period):
    truth = (0.05 * TIME + wave(12) + (TIME % 12 == 3))[:144]
    forecaster = bk.Forecaster(period=period).fit(truth[:120] + 0.1 * NOISE[:120])
    lower, upper = forecaster.predict_interval(24)
    assert forecaster.periods_ == [12]
    assert np.abs(forecaster.predict(24) - truth[120:]).max() < 0.25
    assert np.all((lower < truth[120:]) & (truth[120:] < upper) & (upper - lower < 0.9))


@pytest.mark.parametrize("weight", [0.8, 1.0])
def test_an_autoregression_gets_near_its_exact_distribution(weight):
    y, steps = lfilter([1.0], [1.0, -weight], stats.zscore(NOISE)), np.arange(1, 9)
    forecaster = bk.Forecaster().fit(y)
    mean, sd = forecaster.predict(8, return_std=True)
    exact_sd = np.sqrt(np.cumsum(weight ** (2.0 * steps - 2)))
    assert not forecaster.periods_
    assert np.all(np.abs(mean - y[-1] * weight**steps) < 0.35 * exact_sd)
    np.testing.assert_allclose(sd, exact_sd, rtol=0.15)


@pytest.mark.parametrize("place", [0, 200, 334])
def test_a_spike_is_set_aside(place):
    truth = 1_000 + 400 * wave(24)
    y = (truth + 50 * NOISE)[:336]
    y[place] = 300_000
    forecaster = bk.Forecaster().fit(y)
    lower, upper = forecaster.predict_interval(48)
    assert rmse(forecaster.predict(48), truth[336:384]) < 40
    assert np.max(upper - lower) < 400
    assert forecaster.outliers_.tolist() == [place]


def test_a_jump_moves_the_level_and_a_wild_last_value_is_named():
    y = NOISE[:100] + 30 * (TIME[:100] >= 96)
    forecaster = bk.Forecaster().fit(y)
    assert forecaster.breaks_.tolist() == [96]
    assert rmse(forecaster.predict(5), 30) < 1.5
    with pytest.warns(bk.WildCellWarning, match="last value, 900"):
        assert rmse(forecaster.fit([*y, 900]).predict(5), 30) < 1.5


@pytest.mark.parametrize("months", [12, 24])
@pytest.mark.parametrize("recovery", [np.linspace, np.geomspace])
def test_a_past_fall_and_recovery_is_set_aside(recovery, months):
    truth = 100 * np.exp(0.003 * TIME + 0.15 * wave(12))[:132]
    y, episode = (truth * np.exp(0.02 * NOISE[:132]))[:120], np.arange(84 - months, 84)
    y[episode] *= recovery(0.05, 1, months, endpoint=False)
    blank = bk.Forecaster(period=12).fit(np.where(np.isin(TIME[:120], episode), np.nan, y))
    forecaster = bk.Forecaster(period=12).fit(y)
    assert rmse(forecaster.predict(12), truth[120:]) < 1.5 * rmse(blank.predict(12), truth[120:])
    assert len(np.setxor1d(forecaster.outliers_, episode)) <= 4


def test_a_growing_season_is_covered():
    shares = []
    for noise in NOISE[:864].reshape(6, 144):
        y = 100 * np.exp((0.012 * TIME + 0.2 * wave(12))[:144] + 0.03 * noise)
        forecaster = bk.Forecaster(period=12).fit(y[:120])
        assert forecaster.likelihoods_["lognormal"] > 0.9
        assert rmse(forecaster.predict(24) / y[120:], 1) < 0.05
        shares.append(cover(forecaster, y[120:]))
    assert 0.9 <= np.mean(shares) <= 0.995


def test_a_series_that_was_never_negative_stays_so():
    y = np.maximum(30 - 0.5 * TIME + 2 * NOISE, 0)[:60]
    assert bk.Forecaster().fit(y).simulate(30).min() >= 0
    assert bk.Forecaster(lags=2, trend=True).fit(y).simulate(30).min() >= 0
    assert bk.Forecaster(likelihood="gaussian").fit(y).predict(30)[-1] < 0


@pytest.mark.parametrize("rate", [0.15, 3.0])
def test_counts_get_the_poisson_probabilities(rate):
    y = np.random.default_rng(1).poisson(rate, 400)
    y[100] = 5_000
    forecaster = bk.Forecaster(n_paths=20_000).fit(y)  # for a Monte Carlo error of 0.003
    paths = forecaster.simulate(3)
    assert np.all((paths >= 0) & (paths % 1 == 0))
    for count in (0, 2, 5):
        assert np.mean(paths <= count) == pytest.approx(stats.poisson(rate).cdf(count), abs=0.07)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0.0), (1e9, 0.0), (1.0, -1e6)])
def test_forecasts_follow_the_units(scale, shift):
    y, forecaster = (NOISE + wave(4))[:60], bk.Forecaster(period=4)
    expected = forecaster.fit(y).predict(4)
    found = forecaster.fit(scale * (y + shift)).predict(4) / scale - shift
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("truth", [0.0 * TIME, 0.5 - 0.25 * TIME, 1.0 * TIME, TIME % 4 + 0.5])
def test_an_exact_series_is_continued(truth):
    np.testing.assert_allclose(bk.Forecaster().fit(truth[:40]).predict(8), truth[40:48], atol=0.05)


def test_weekdays_with_holidays_keep_their_pattern_and_return_dates():
    days = pd.bdate_range("2024-01-01", periods=110)
    truth = pd.Series(np.array([10.0, 12, 11, 15, 20])[days.day_of_week], days, name="sales")
    y = (truth + 0.3 * NOISE[:110])[:100].drop(days[[23, 61]])
    forecaster = bk.Forecaster().fit(y)
    for found in (forecaster.predict(10), *forecaster.predict_interval(10)):
        pd.testing.assert_series_equal(found, truth[100:], atol=1.5, check_freq=False)
    result = bk.backtest(forecaster, y, 2, n_origins=2, start=60)
    assert len(result.forecasts) == 3  # one of the four is a holiday
    assert result.overall["rmse"] < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("source", ["given", "dates", "values", "day given"])
def test_several_seasons(source):
    truth = 5 * wave(24) + 3 * (TIME % 168 >= 120)
    hours = pd.date_range("2024-01-01", periods=832, freq="h") if source == "dates" else None
    y = pd.Series((truth + 0.5 * NOISE)[:832], hours)
    forecaster = bk.Forecaster(period={"given": [24, 168], "day given": 24}.get(source)).fit(y)
    assert 168 in forecaster.periods_
    assert rmse(forecaster.predict(168), truth[832:]) < 0.5


@pytest.mark.parametrize("settings", [{}, {"lags": 2, "period": 24}])
@pytest.mark.parametrize("end", ["2024-03-30", "2024-04-10", "2024-10-26"])
def test_hourly_seasons_follow_the_local_clock(end, settings):
    start = pd.Timestamp(end) - pd.Timedelta(days=20)
    hours = pd.date_range(start, periods=552, freq="h", tz="Europe/Berlin")
    truth = 50 + 20 * np.sin(2 * np.pi * hours.hour / 24) + 15 * np.isin(hours.hour, range(8, 18))
    y = pd.Series(truth + 0.5 * NOISE[:552], hours)[:480]
    assert rmse(bk.Forecaster(n_paths=200, **settings).fit(y).predict(72), truth[480:]) < 0.4


def test_a_declared_holiday_is_skipped_and_the_week_keeps_its_place():
    holidays = pd.date_range("2024-01-10", periods=12, freq="15D")
    days = pd.bdate_range("2024-01-01", periods=120, freq="C", holidays=list(holidays))
    truth = pd.Series(np.array([10.0, 12, 11, 15, 20])[days.day_of_week], days)
    y = (truth + 0.3 * NOISE[:120])[:100]
    found = bk.Forecaster().fit(y).predict(20)
    pd.testing.assert_series_equal(found, truth[100:], atol=0.5, check_freq=False)
    assert bk.backtest(bk.Forecaster(), y, 20, n_origins=1).overall["rmse"] < 0.5


@pytest.mark.parametrize(("freq", "day"), [("D", 1), ("D", -1), ("B", 15)])
def test_a_day_of_the_month_is_forecast(freq, day, tmp_path):
    days = pd.date_range("2021-01-01", periods=560, freq=freq)
    truth = 100 + 5 * (days.day_of_week == 4) + 60 * (days.day == day % (days.days_in_month + 1))
    y = pd.Series(truth + 2 * NOISE[:560], days)[:470]
    forecaster = bk.Forecaster(n_paths=200).fit(y)
    assert np.abs(forecaster.predict(90) - truth[470:]).max() < 3
    assert not len(forecaster.outliers_)
    bk.save(forecaster, tmp_path / "model.nc")
    assert bk.load(tmp_path / "model.nc").predict(90).equals(forecaster.predict(90))


@pytest.fixture(scope="module")
def shop():
    rng, months = np.random.default_rng(2), pd.date_range("2015-01", periods=90, freq="MS")
    X = pd.DataFrame({"price": rng.normal(size=90), "offer": rng.choice([*"abc"], 90)}, months)
    truth = 50 - 4 * X["price"] + 6 * (X["offer"] == "b") + 3 * wave(12)[:90]
    y = (truth + 0.5 * NOISE[:90])[:80].rename("$x$")
    return bk.Forecaster().fit(y, X[:80]), y, X, truth[80:]


def test_regressors_are_matched_by_date_and_by_name(shop):
    forecaster, y, X, truth = shop
    found = forecaster.predict(10, X[80:])
    assert rmse(found, truth) < 0.5
    for same in (X, X[80:].reset_index(drop=True)[["offer", "price"]]):
        pd.testing.assert_series_equal(forecaster.predict(horizon=10, X=same), found)
    assert bk.backtest(forecaster, y, 3, X=X[:80], n_origins=2).overall["rmse"] < 1.2
    lagged = bk.Forecaster(lags=0, period=12, n_paths=100).fit(y, X[:80])
    assert rmse(lagged.predict(10, X), truth) < 0.5


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.reset_index(),
        lambda X: X.to_period("M"),
        lambda X: X.to_period("M").reset_index(),
        lambda X: X.set_axis(X.index.date),
        lambda X: X.set_axis(X.index.astype("timestamp[ns][pyarrow]")),
        lambda X: X.set_axis(X.index.astype(str)).reset_index(),
        lambda X: X.tz_localize("Asia/Tokyo"),
        lambda X: pa.Table.from_pandas(X.reset_index()),
        lambda X: pl.from_pandas(X.reset_index()).lazy(),
    ],
)
def test_regressors_are_matched_whatever_the_form_and_order_of_their_dates(shop, convert):
    forecaster, y, X, _ = shop
    expected, newest_first = forecaster.predict(10, X[80:]), convert(X[::-1])
    pd.testing.assert_series_equal(forecaster.predict(10, newest_first), expected)
    for dated in (y, y.to_period()):
        refitted = bk.Forecaster().fit(dated, newest_first)
        np.testing.assert_allclose(refitted.predict(10, X), expected, atol=1e-6)
    assert bk.backtest(forecaster, y, 3, X=newest_first, n_origins=1).overall["rmse"] < 1.2


def test_missing_regressors_are_refused(shop):
    forecaster, y, X, _ = shop
    for future, message in [
        (None, r"\['price', 'offer'\], so X must give"),
        (X[:85], "future values for 2022-02-01"),
        (X[85:].reset_index(drop=True), "for 5 future steps"),
        (X[["price"]], "offer"),
        (pd.concat([X, X[-1:]]), "several rows for 2022-06-01"),
        (X.reset_index().assign(again=X.index), "Make one of them its index"),
        (X.assign(price=np.nan), "'price' is missing in row 0"),
        (X.assign(offer="z"), "'z', which the fit never saw"),
    ]:
        with pytest.raises(ValueError, match=message):
            forecaster.predict(10, future)
    with pytest.raises(ValueError, match="90 rows, and y has 80"):
        bk.Forecaster().fit(y, X.reset_index(drop=True))
    with pytest.raises(ValueError, match="regressors' values for 2015-01-01"):
        bk.Forecaster().fit(y, X[1:81])
    with pytest.raises(ValueError, match="no regressors"):
        bk.Forecaster().fit(y).predict(10, X)


def test_dates_and_regressors_survive_saving(shop, tmp_path):
    forecaster, _, X, _ = shop
    bk.save(forecaster, tmp_path / "model.nc")
    loaded = bk.load(tmp_path / "model.nc")
    pd.testing.assert_series_equal(
        loaded.predict(10, X), forecaster.predict(10, X), check_exact=True
    )
    pd.testing.assert_frame_equal(loaded.components(10, X), forecaster.components(10, X))


def test_the_components_add_up_and_are_drawn(shop):
    _, y, X, _ = shop
    forecaster = bk.Forecaster(likelihood="gaussian").fit(y, X[:80])
    parts, mean = forecaster.components(10, X), forecaster.predict(10, X)
    assert rmse(parts.sum(axis=1), np.append(y, mean)) < 0.6
    assert rmse(parts["season 12"], 3 * wave(12)[:90]) < 0.3
    panels = forecaster.plot(10, X)
    np.testing.assert_allclose(panels[0].lines[1].get_ydata(), mean)
    assert [panel.get_ylabel() for panel in panels[1:]] == list(parts)


def test_the_first_crossing_of_white_noise_is_geometric():
    found = bk.Forecaster(trend=False).fit(stats.zscore(NOISE)).time_to(1.5, 20)
    steps, chance = np.arange(1, 21), stats.norm.sf(1.5)
    np.testing.assert_allclose(found.cdf(steps), stats.geom(chance).cdf(steps), atol=0.07)
    assert found.probability_never == pytest.approx((1 - chance) ** 20, abs=0.07)
    assert found.interval() == (1, np.inf)
    assert "over 20" in repr(found)


def test_a_crossing_has_a_date_and_a_direction():
    days = pd.date_range("2024-01-01", periods=201)
    forecaster = bk.Forecaster().fit(pd.Series((1 - TIME / 1e3 + NOISE / 1e3)[:150], days[:150]))
    assert abs(forecaster.time_to(0.8).date() - days[200]).days <= 6
    assert forecaster.time_to(1.5, 50).probability == 0
    assert forecaster.time_to(0.9, 50, direction="below").median == 1
    with pytest.warns(UserWarning, match="below 0.9 already"):
        forecaster.time_to(0.9, 5)


def test_a_crossing_may_lie_beyond_the_last_date_in_nanoseconds():
    months = pd.date_range("1975-01-01", periods=600, freq="MS", unit="ns")
    y = pd.Series((1 - TIME / 5e3 + NOISE / 1e3)[:600], months)
    crossing = bk.Forecaster(n_paths=100).fit(y).time_to(0.86)
    assert abs(crossing.median - 101) < 10
    assert crossing.dates[-1] == pd.Timestamp("2274-12-01")


@pytest.mark.slow
@pytest.mark.parametrize("fade", [lambda t: t, np.sqrt, lambda t: 0.5 * t + 0.5 * t**4])
def test_intervals_for_the_end_of_life_cover(fade):
    rng, hits = np.random.default_rng(3), []
    for _ in range(50):
        life = rng.integers(150, 400)
        seen = int(life * rng.uniform(0.5, 0.85))
        y = 1 - 0.2 * fade(np.arange(1, seen + 1) / life) + rng.normal(0, 0.003, seen)
        lower, upper = bk.Forecaster(n_paths=600).fit(y).time_to(0.8, life).interval()
        assert lower > 0.1 * (life - seen)
        hits.append(lower <= life - seen <= upper)
    assert np.mean(hits) >= 0.9
