"""The same table, in any container or unit, gives the same result in every call."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
CODES = np.arange(60) % 6
Y = X[:, 0] + RNG.normal(size=6)[CODES] + 0.1 * RNG.normal(size=60)
DAYS = np.datetime64("2024-01-01") + CODES
TABLE = pd.DataFrame({"x": X[:, 0], "site": list("abc") * 20, "day": DAYS.astype("M8[us]")})
CONTAINERS = {
    "pandas with Arrow types": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "nanoseconds": lambda table: table.astype({"day": "M8[ns]"}),
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "pyarrow": pa.Table.from_pandas,
}
QUICK = {"chains": 2, "draws": 50, "tune": 50, "random_state": 0}
CALLS = {
    "fit": lambda X, y: bk.ARDRegressor().fit(X, y).predict(X),
    "compare": lambda X, y: bk.compare([bk.ARDRegressor()], X, y, cv=2).table["log_score"],
    "width_curve": lambda X, y: bk.width_curve(bk.RVR("rbf"), X, y, [2.0], cv=2)["log_score"],
}
SLOW_CALLS = {
    "check": lambda X, y: bk.check_evidence(bk.ARDRegressor(**QUICK), X, y).table["type-II"],
    "search": lambda X, y: bk.search_kernels(X, y).table["log_z"].iloc[0],
}


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.parametrize(
    "call", [*CALLS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CALLS)]
)
def test_every_call_reads_every_container_alike(call):
    call = (CALLS | SLOW_CALLS)[call]
    expected = np.asarray(call(TABLE, Y), dtype=float)
    for convert, y in zip(CONTAINERS.values(), [Y, Y, pl.Series(Y), Y, pa.array(Y)], strict=True):
        assert_allclose(np.asarray(call(convert(TABLE), y), dtype=float), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "respell",
    [
        lambda days: days.astype("M8[ns]"),
        lambda days: days.astype("M8[s]"),
        lambda days: pd.Series(days.astype("M8[ms]")).astype(object),
        lambda days: days.astype(datetime.date),
    ],
)
def test_groups_of_dates_are_matched_in_any_unit(respell):
    model = bk.ARDRegressor().fit(X, Y, groups=DAYS.astype("M8[us]"))
    assert np.std(model.predict(X, groups=respell(DAYS)) - Y) < 0.15


def test_groups_of_two_columns_each_have_effects():
    pairs = np.column_stack([CODES // 3, CODES % 3])
    assert len(bk.ARDRegressor().fit(X, Y, groups=pairs).group_effects_) == 2 + 3
    results = [bk.compare([bk.ARDRegressor()], X, Y, groups=g) for g in (pairs, CODES)]
    assert_allclose(*(result.rows for result in results))
    assert results[0].models[results[0].best].group_std_.shape == (2,)


@pytest.mark.parametrize(
    "convert",
    [
        lambda grades: grades,
        lambda grades: pl.Series(list(grades), dtype=pl.Enum(list(grades.categories))),
        pa.array,
    ],
)
def test_the_order_of_grades_is_kept(convert):
    order = ["low", "middle", "high"]
    y = convert(pd.Categorical.from_codes(np.digitize(X[:, 0], [-0.5, 0.5]), order, ordered=True))
    model = bk.ARDClassifier(likelihood="ordinal")
    assert model.fit(X, y).score(X, y) > 0.9
    assert bk.compare([model], X, y, cv=2).table["accuracy"].iloc[0] > 0.8


def test_a_score_takes_what_predict_takes():
    exposure = RNG.uniform(1, 100, 60)
    counts = RNG.poisson(exposure * np.exp(X[:, 0] / 2))
    assert (
        bk.ARDRegressor().fit(X, counts, exposure=exposure).score(X, counts, exposure=exposure)
        > 0.9
    )
    with sklearn.config_context(enable_metadata_routing=True):
        model = bk.ARDRegressor().set_fit_request(exposure=True).set_score_request(exposure=True)
        search = GridSearchCV(model, {"tol": [1e-3]}, cv=2).fit(X, counts, exposure=exposure)
    assert search.best_score_ > 0.9


def test_censored_targets_are_scored_by_concordance():
    y, limit = X[:, 0] + 0.5 * RNG.normal(size=60), 0.5
    model = bk.ARDRegressor().fit(X, np.minimum(y, limit), censored=y > limit)
    mean = model.predict(X)
    pairs = [mean[i] < mean[j] for i in range(60) for j in range(60) if y[i] < min(y[j], limit)]
    assert model.score(X, np.minimum(y, limit), censored=y > limit) == pytest.approx(np.mean(pairs))


def test_wrappers_in_a_comparison_are_given_groups_and_exposures():
    exposure, plain = RNG.uniform(1, 100, 60), bk.ARDRegressor()
    counts = RNG.poisson(exposure * np.exp(X[:, 0] / 2))
    models = [plain, make_pipeline(StandardScaler(), plain), TransformedTargetRegressor(plain)]
    errors = bk.compare(models, X, counts, exposure=exposure, cv=2).table["rmse"]
    assert_allclose(errors, errors.iloc[0], rtol=1e-4)
    models = [bk.ARDClassifier(), make_pipeline(StandardScaler(), bk.ARDClassifier())]
    with pytest.warns(UserWarning, match="groups"):
        scores = bk.compare(models, X, Y > 0, groups=CODES, cv=KFold(2)).table["log_score"]
    assert_allclose(scores, scores.iloc[0], rtol=1e-4)


def test_a_category_of_many_levels_is_fitted_under_pandas_output():
    table = pd.DataFrame({"x": X[:, 0], "level": [f"l{k % 30}" for k in range(60)]})
    with sklearn.config_context(transform_output="pandas"):
        ours = bk.RVR("linear").fit(table, Y).predict(table)
    assert_allclose(ours, bk.RVR("linear").fit(table, Y).predict(table))


@pytest.mark.parametrize("kind", [bk.ARDRegressor, bk.KernelRidge])
def test_columns_labelled_by_numbers_cannot_be_swapped_and_may_be_sparse(kind):
    table = pd.DataFrame(X, columns=[400, 500])
    model = kind().fit(table, Y)
    with pytest.raises(ValueError, match="Put them in that order"):
        model.predict(table[[500, 400]])
    assert_allclose(
        kind().fit(sparse.csr_array(X), Y).predict(sparse.csr_array(X)), model.predict(X)
    )


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_targets_that_are_durations_count_in_days(unit):
    y = pd.Series(pd.to_timedelta(Y + 10, "D")).dt.as_unit(unit)
    model = bk.ARDRegressor().fit(X, y)
    assert_allclose(model.predict(X), bk.ARDRegressor().fit(X, Y + 10).predict(X), atol=1e-4)
    assert model.score(X, y) == pytest.approx(model.score(X, Y + 10), abs=1e-4)


def test_periods_in_parquet_are_dates(tmp_path):
    months = pd.period_range("2020-01", periods=60, freq="M")
    for name, column in {"periods": months, "dates": months.to_timestamp()}.items():
        pd.DataFrame({"month": column, "y": Y}).to_parquet(tmp_path / f"{name}.parquet")
    tables = (bk.read_table(tmp_path / f"{name}.parquet") for name in ("periods", "dates"))
    pd.testing.assert_frame_equal(*(table.frame for table in tables))


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: bk.compare([bk.ARDRegressor()], X, y, cv=2),
        pytest.param(bk.search_kernels, marks=pytest.mark.slow),
    ],
)
def test_rows_that_lack_one_target_are_fitted_but_not_scored(call):
    targets = pd.DataFrame({"a": Y, "b": np.where(CODES == 0, np.nan, -Y)})
    found = call(X, targets)
    assert np.isfinite(found.table["log_score"].iloc[0])
    assert 0 not in CODES[found.rows]
    assert found.models[found.best].fits_[0].model.data.weights.sum() == len(Y)
    with pytest.raises(ValueError, match="No held-out row has every target"):
        call(X, targets.assign(a=np.where(CODES == 0, Y, np.nan)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_a_check_takes_gaps_among_several_targets():
    targets = np.column_stack([Y, np.where(CODES == 0, np.nan, -Y)])
    check = bk.check_evidence(bk.ARDRegressor(**QUICK), X, targets, cv=2)
    assert len(check.predictions["MCMC"].observed) == np.count_nonzero(CODES)
