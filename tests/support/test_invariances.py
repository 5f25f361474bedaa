"""Changes to X that must leave the classical and reduction estimators' answers alone."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, LinearSpline, Projected
from bayeskern.kernels.leaf import column_spread
from bayeskern.support.inputs import WildCellWarning

KERNEL_METHODS = [
    bk.KernelRidge(calibrate=False),
    bk.CentroidClassifier(),
    bk.MarginClassifier(nu=0.4),
    bk.MarginClassifier("linear", nu=0.6),
    bk.CentroidNovelty(),
    bk.Hypersphere(nu=0.2),
]
REDUCTIONS = [
    bk.SparsePCA(2),
    bk.BayesianSparsePCA(),
    bk.SparseDiscriminantAnalysis(),
    bk.SparsityPreservingProjection(2),
    bk.SparseRepresentationClassifier(),
]
every_model = pytest.mark.parametrize("model", KERNEL_METHODS + REDUCTIONS, ids=repr)
few = settings(max_examples=4)
seeds = st.integers(0, 1000)


def table(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(50, 1)) + 0.5 * rng.normal(size=(50, 4))


def fit(model, X, clean):
    y = clean[:, 0] + np.sin(3 * clean[:, 1])
    return clone(model).fit(X, y if is_regressor(model) else y > np.quantile(y, 0.5))


def answer(model, X):
    methods = ("decision_function", "predict", "transform")
    return getattr(model, next(name for name in methods if hasattr(model, name)))(X)


@pytest.mark.parametrize("model", [*KERNEL_METHODS, REDUCTIONS[2]], ids=repr)
@few
@given(seeds, st.lists(st.integers(-20, 20), min_size=4, max_size=4))
def test_units(model, seed, powers):
    X, units = table(seed), 10.0 ** np.array(powers)
    expected = answer(fit(model, X, X), X)
    assert_allclose(answer(fit(model, X * units, X), X * units), expected, atol=1e-3)


@every_model
@few
@given(seeds, st.sampled_from(["float32", "int16", "Int64", "Float32", "int64[pyarrow]"]))
def test_dtypes(model, seed, dtype):
    X = np.round(10 * table(seed))
    frame = pd.DataFrame(X).astype(dtype)
    assert_allclose(answer(fit(model, frame, X), frame), answer(fit(model, X, X), X), atol=1e-4)


@every_model
@few
@given(seeds, st.permutations(["s", "ms", "us", "ns"]))
def test_storage_units_of_dates(model, seed, units):
    X = np.round(10 * table(seed))
    numbers = pd.DataFrame(X, columns=list("tabc"))
    dates = pd.to_datetime(numbers["t"], unit="D")
    first, second = (numbers.assign(t=dates.dt.as_unit(unit)) for unit in units[:2])
    expected = answer(fit(model, numbers, X), numbers)
    assert_allclose(answer(fit(model, first, X), second), expected, atol=1e-4)


@every_model
@few
@given(seeds, st.sampled_from([0.3, -7e11, 1e-9]))
def test_a_column_that_varies_by_rounding(model, seed, value):
    X = table(seed)
    exact, new = np.c_[X, np.full(50, value)], np.c_[X, np.full(50, 1.03 * value)]
    rounded = np.c_[X, np.where(X[:, 0] > 0, value, np.nextafter(value, -np.inf))]
    expected = answer(fit(model, exact, X), new)
    assert_allclose(answer(fit(model, rounded, X), new), expected, rtol=1e-3, atol=1e-3)


@every_model
@few
@given(seeds, st.integers(0, 49), st.integers(0, 3), st.sampled_from([-999, 9999, 1e6]))
def test_a_wild_cell(model, seed, row, column, value):
    X = table(seed)
    y = X[:, 0] if is_regressor(model) else X[:, 0] > np.median(X[:, 0])
    spoilt, kept = X.copy(), np.arange(50) != row
    spoilt[row, column] = value
    with pytest.warns(WildCellWarning, match=f"row {row}, column {column}"):
        result = clone(model).fit(spoilt, y)
    clean = clone(model).fit(X[kept], y[kept])
    assert_allclose(answer(result, X), answer(clean, X), atol=1e-8)
    for name in {"slack_", "distances_", "loo_residuals_", "dictionary_"} & set(vars(clean)):
        assert_allclose(getattr(result, name)[kept], getattr(clean, name), atol=1e-8)
    if hasattr(clean, "support_vectors_"):
        assert_array_equal(spoilt[result.support_], clean.support_vectors_)
    if hasattr(clean, "codes_"):
        assert_allclose(result.codes_.toarray()[kept][:, kept], clean.codes_.toarray())


def test_a_hard_hypersphere_holds_a_wild_row_and_is_otherwise_the_same():
    X, new = table(0), 1.5 * table(1)
    spoilt = np.r_[X, [[1e6, 0, 0, 0]]]
    ball = bk.Hypersphere().fit(spoilt)
    assert_array_equal(ball.predict(spoilt), 1)
    assert_array_equal(ball.predict(new), bk.Hypersphere().fit(X).predict(new))


def test_a_small_class_far_from_the_others_is_kept():
    X, y = table(0), np.r_[2, 2, np.arange(48) % 2]
    X[:2] += 500
    for model in (bk.MarginClassifier(), bk.CentroidClassifier(), bk.SparseDiscriminantAnalysis()):
        assert_array_equal(model.fit(X, y).predict(X[:2]), 2)


def test_given_folds_count_the_rows_left_out():
    X = table(0)
    y, spoilt, rows = X[:, 0] > 0, np.r_[[[1e6, 0, 0, 0]], X], np.arange(51)
    with pytest.warns(WildCellWarning):
        model = bk.SparseDiscriminantAnalysis(cv=[(rows[:31], rows[31:])]).fit(spoilt, [0, *y])
    clean = bk.SparseDiscriminantAnalysis(cv=[(rows[:30], rows[30:50])]).fit(X, y)
    assert_allclose(model.cv_results_["log_loss"], clean.cv_results_["log_loss"])


@pytest.mark.parametrize("kernel", [RBF(), Linear(), LinearSpline(), Projected(RBF())], ids=repr)
def test_first_guesses_pass_over_a_wild_cell(kernel):
    X = table(0)
    clean, spoilt = (np.r_[X, [X.mean(axis=0) - [step, 0, 0, 0]]] for step in (0, 1e6))
    assert_allclose(kernel.initialized(spoilt)(X), kernel.initialized(clean)(X))
    assert_array_equal(column_spread(spoilt)[1:], (spoilt - spoilt[0]).std(axis=0)[1:])


def test_functions_and_saved_models_read_dates_as_days(tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("1970-01-01", periods=20), "x": table(0)[:20, 0]})
    X, other = np.c_[:20, frame["x"]], frame.astype({"t": "M8[s]"})
    assert_array_equal(RBF(3.0)(frame, other), RBF(3.0)(X))
    assert_allclose(bk.sparse_code(other, frame), bk.sparse_code(X, X))
    with pm.Model():
        assert_allclose(bk.kernel_basis(RBF(3.0), frame).eval(), RBF(3.0)(X))
    bk.save(ball := bk.Hypersphere().fit(frame), tmp_path / "ball.nc")
    assert_array_equal(answer(bk.load(tmp_path / "ball.nc"), other), answer(ball, frame))
    assert_allclose(bk.plots.plot_novelty_boundary(ball, other).get_xlim(), (0, 19), atol=10)


def test_a_factor_on_the_kernel_changes_nothing():
    X = table(0)
    y, new = X[:, 0] + 0.5 * table(1)[:, 0] > 0, np.r_[X, 50 * X]
    plain, scaled = (
        bk.RVC(kernel, random_state=0).fit(X, y).predict_proba(new)
        for kernel in (RBF() + Linear(), 4.0 * (RBF() + Linear()))
    )
    assert_allclose(scaled, plain, atol=1e-3)
    for model in (bk.Hypersphere(2.0 * Linear(1.0), nu=0.2), bk.Hypersphere(Linear(1.0), nu=0.2)):
        assert_array_equal(clone(model).fit(X + 1e9).predict(new + 1e9), model.fit(X).predict(new))
