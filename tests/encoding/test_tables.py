import pickle

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import bayeskern as bk
from bayeskern.encoding.gaps import Imputer
from bayeskern.kernels import RBF

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.UnknownCellWarning")


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "dose": rng.uniform(-2, 2, n),
            "site": rng.choice(["north", "south", "west"], n),
            "treated": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, n), "D"),
            "noise": rng.normal(size=n),
        }
    )
    level = X["site"].map({"north": 1.0, "south": 0.0, "west": -1.0})
    return X, (2 * X["dose"] + level - 0.5 * X["treated"] + 0.2 * rng.normal(size=n)).to_numpy()


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def cover(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower < y) & (y < upper))


@pytest.fixture(scope="module", params=[bk.RVR(RBF()), bk.ARDRegressor()], ids=["RVR", "ARD"])
def model(request):
    return clone(request.param).fit(*table(150))


def test_a_mixed_frame_is_fitted_as_it_comes(model):
    X, y = table(300, 1)
    assert rmse(model.predict(X), y) < 0.3
    assert list(model.feature_names_in_) == list(X)
    assert [len(group) for group in model.encoder_.groups] == [1, 3, 1, 1, 1]


def test_the_kind_of_frame_and_of_column_does_not_matter(model):
    X, y = table(150)
    other = X.astype({"site": "category", "treated": "boolean", "dose": "Float64", "day": str})
    for frame in (pl.from_pandas(X), other, X.astype(object)):
        assert_allclose(model.predict(frame), model.predict(X))
    assert_allclose(clone(model).fit(pl.from_pandas(X), y).predict(X), model.predict(X))
    order = np.random.default_rng(0).permutation(150)
    assert_allclose(clone(model).fit(other.iloc[order], y[order]).predict(X), model.predict(X))


@pytest.mark.parametrize(("column", "value"), [("dose", None), ("site", None), ("site", "east")])
def test_an_unknown_cell_widens_the_interval_and_is_reported(model, column, value):
    X, y = table(400, 1)
    with pytest.warns(bk.UnknownCellWarning, match=f"400 of 400 rows.*'{column}'"):
        _, wide = model.predict(gapped := X.assign(**{column: value}), return_std=True)
    assert np.all(wide > 2 * model.predict(X, return_std=True)[1])
    assert cover(model, gapped, y) > 0.92
    assert_allclose(sum(model.predict_variance(gapped)), wide**2)
    assert_allclose(model.predict(gapped[:3], return_std=True)[1], wide[:3])
    assert_array_equal(model.unknown_cells(gapped)[0], X.columns == column)


def test_a_category_has_one_width_and_can_change_a_slope():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": rng.normal(size=400), "g": rng.choice(list("abcd"), 400, p=[0.1, 0.2, 0.3, 0.4])}
    )
    y = X["x"] * X["g"].map({"a": 1, "b": -1, "c": 2, "d": -2}) + 0.1 * rng.normal(size=400)
    model = bk.RVR(RBF()).fit(X[:200], y[:200])
    assert np.ptp(model.kernel_.lengthscale[model.encoder_.groups[1]]) == 0
    assert rmse(model.predict(X[200:]), y[200:]) < 0.3
    chosen = bk.RVR(RBF([2.0, 1.0], columns=["x", "g"])).fit(X[:200], y[:200])
    assert_array_equal(chosen.kernel_.lengthscale, [2, 1, 1, 1, 1])


@pytest.mark.parametrize("effect", [0.0, 1.0])
def test_many_levels_are_one_column_that_leaks_no_target(effect):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 300, 3000), rng.normal(size=3000)
    y = 3 * x + effect * rng.normal(size=300)[codes] + 0.5 * rng.normal(size=3000)
    X = pd.DataFrame({"x": x, "shop": [f"s{code}" for code in codes]})
    model = bk.ARDRegressor().fit(X[:1500], y[:1500])
    assert len(model.coef_) == 2
    assert rmse(model.predict(X[1500:]), y[1500:]) < 0.53 + 0.12 * effect
    assert 0.93 < cover(model, X[1500:], y[1500:]) < 0.975


def test_a_table_of_nothing_but_many_levels_is_learnt():
    codes = np.arange(300) % 60
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    assert bk.ARDClassifier().fit(X, codes % 3).score(X, codes % 3) == 1
    noise = np.random.default_rng(0).integers(0, 2, 300)
    assert np.ptp(bk.ARDClassifier().fit(X, noise).predict_proba(X)[:, 0]) < 0.2


def test_levels_that_are_the_groups_have_no_effect_on_held_out_rows():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(60), 5)
    X = pd.DataFrame({"x": rng.normal(size=300), "patient": [f"p{code}" for code in codes]})
    y = rng.normal(size=60)[codes] + 0.1 * rng.normal(size=300)
    assert bk.ARDRegressor().fit(X, y, groups=codes).group_std_ > 0.7


def test_rows_with_gaps_are_learnt_from_and_covered():
    (X, y), rng = table(2000), np.random.default_rng(1)
    is_gap = rng.random(2000) < 0.25
    X["dose"], y = X["dose"].mask(is_gap), y + 3 * is_gap
    model = bk.ARDRegressor().fit(X[:800], y[:800])
    new = is_gap & (np.arange(2000) >= 800)
    assert abs(np.mean(model.predict(X[new]) - y[new])) < 0.4
    assert 0.91 < cover(model, X[new], y[new]) < 0.99
    complete = ~is_gap & (np.arange(2000) >= 800)
    assert 0.91 < cover(model, X[complete], y[complete]) < 0.98


def test_a_gap_is_filled_from_the_columns_that_move_with_it():
    X = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 1.8], [1.8, 4]], 2000)
    imputer, row = Imputer.of(X), np.array([[1.0, np.nan]])
    assert_allclose(imputer.filled(row), [[1, 6.8]], atol=0.1)
    assert_allclose(imputer.completions(row)[:, 0, 1].std(), np.sqrt(4 - 1.8**2), rtol=0.1)


def test_a_classifier_is_less_sure_of_a_gap_and_takes_a_threshold():
    X, y = table(200)
    model = bk.ARDClassifier().fit(X, np.where(y > 0, "yes", "no"))
    sure, unsure = (model.predict_proba(own) for own in (X, X.assign(dose=np.nan)))
    assert unsure.max(axis=1).mean() < 0.7 < 0.9 < sure.max(axis=1).mean()
    assert_array_equal(model.predict(X, threshold=0.1) == "yes", sure[:, 1] >= 0.1)
    with pytest.raises(ValueError, match="threshold"):
        model.predict(X, threshold=10)


@pytest.mark.parametrize("multi_output", ["independent", "shared"])
def test_a_gap_in_one_target_costs_the_others_nothing(multi_output, tmp_path):
    X, y = table(120)
    Y = pd.DataFrame({"a": y, "b": np.where(np.arange(120) % 3, -y, np.nan)})
    model = bk.ARDRegressor(multi_output=multi_output).fit(X, Y)
    assert rmse(model.predict(X), np.column_stack([y, -y])) < 0.25
    if multi_output == "independent":
        assert_allclose(model.predict(X)[:, 0], bk.ARDRegressor().fit(X, y).predict(X))
    bk.save(model, tmp_path / "m.nc", data=True)
    again = bk.load(tmp_path / "m.nc").partial_fit(X[:9], Y[:9])
    assert_allclose(again.predict(X), model.partial_fit(X[:9], Y[:9]).predict(X))
    with pytest.raises(ValueError, match="'b' of y is missing"):
        model.fit(X, Y.assign(b=np.nan))


def test_a_later_batch_may_bring_new_levels():
    X, y = table(120)
    first = X["site"] != "north"
    model = bk.ARDRegressor().fit(X[first], y[first]).partial_fit(X[~first], y[~first])
    assert_allclose(model.predict(X), bk.ARDRegressor().fit(X, y).predict(X), atol=1e-6)


def test_sparse_matrices_give_the_dense_fit():
    X = sparse.random_array((80, 12), density=0.4, rng=0, format="csr")
    y = X @ np.arange(12.0)
    expected = bk.ARDRegressor().fit(X.toarray(), y).predict(X.toarray())
    assert_array_equal(bk.ARDRegressor().fit(X, y).predict(X.tocoo()), expected)


def test_text_among_numbers_is_named(model):
    X, y = table(150)
    X["dose"] = X["dose"].astype(object).mask(X.index == 3, "<0.01")
    for call in (model.predict, lambda X: clone(model).fit(X, y)):
        with pytest.raises(ValueError, match=r"'dose'.*'<0\.01'"):
            call(X)


def test_the_summary_ranks_the_users_own_columns(model):
    summary = model.summary()
    assert list(summary.index[:3]) == ["dose", "site", "treated"]
    assert_allclose(summary["importance"][:3], [8 / 12**0.5, (2 / 3) ** 0.5, 0.25], rtol=0.2)
    assert np.all(summary["importance_lower"] <= summary["importance"])
    assert np.all(summary["importance"] <= summary["importance_upper"])
    assert_allclose(summary["direction"][:3], [1, np.nan, -1], atol=0.05)


def test_a_saved_model_holds_no_target_and_few_rows(tmp_path):
    (X, y), path = table(1000), tmp_path / "m.nc"
    model = bk.RVR(RBF()).fit(X, y)
    bk.save(model, path)
    with h5py.File(path) as file:
        numbers = np.concatenate([np.ravel(own[()]) for own in file.values()])
    assert not np.isin(y, numbers).any()
    assert np.isin(X["dose"], numbers).mean() < 0.25
    bk.save(pickle.loads(pickle.dumps(bk.load(path))), path)
    loaded, rows = bk.load(path), X[:20].assign(dose=[None, 50.0] * 10)
    assert_array_equal(loaded.predict(rows, True), model.predict(rows, True))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    for call in (
        lambda: loaded.partial_fit(X, y),
        lambda: loaded.idata_,
        lambda: loaded.suggest(X),
        lambda: bk.save(loaded, path, data=True),
        loaded.to_pymc,
    ):
        with pytest.raises(ValueError, match="data=True"):
            call()
