"""scikit-learn's conventions, several outputs, new rows and inner folds."""

import pickle
import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayeskern as bk
from bayeskern.kernels import RBF, Periodic

X, y = bk.datasets.make_sinc(120, random_state=0)
Y = np.column_stack([y, np.cos(X[:, 0] / 2) + 0.3 * np.random.default_rng(1).normal(size=120)])


@parametrize_with_checks([bk.RVR(), bk.RVC(), bk.ARDRegressor(), bk.ARDClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_grid_search_reaches_into_the_kernel_and_the_result_pickles():
    pipeline = make_pipeline(StandardScaler(), bk.RVR(RBF(), calibrate=False))
    search = GridSearchCV(pipeline, {"rvr__kernel__lengthscale": [0.01, 0.4, 30]}).fit(X, y)
    assert search.best_params_ == {"rvr__kernel__lengthscale": 0.4}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_type_ii_imports_no_heavy_library():
    script = (
        "import sys, bayeskern as bk; X, y = bk.datasets.make_sinc(50);"
        "bk.RVR().fit(X, y).predict(X, return_std=True);"
        "heavy = 'pymc pytensor arviz xarray matplotlib pandas scipy.stats'.split();"
        "print(sorted(set(heavy) & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_independent_outputs_are_separate_fits():
    model = bk.RVR().fit(X, pd.DataFrame(Y, columns=["a", "b"]))
    for k in range(2):
        alone = bk.RVR().fit(X, Y[:, k])
        assert_array_equal(model.relevance_[k], alone.relevance_)
        assert_allclose(
            model.predict(X, return_std=True)[1][:, k], alone.predict(X, return_std=True)[1]
        )
    assert list(model.predict_draws(X[:3])["output"]) == ["a", "b"]


def test_shared_outputs_match_dense_algebra_and_count_equally():
    settings = {"multi_output": "shared", "calibrate": False, "fit_intercept": False}
    model, units = bk.RVR(RBF(2.0), **settings).fit(X, Y), np.array([1e-6, 1e6])
    basis = model.kernel_(X, model.relevance_vectors_)
    covariances = [
        sd**2 * np.eye(120) + basis @ (basis / a).T
        for sd, a in zip(model.noise_std_, model.alpha_, strict=True)
    ]
    evidence = sum(
        multivariate_normal(cov=C).logpdf(column)
        for C, column in zip(covariances, Y.T, strict=True)
    )
    assert_allclose(model.log_evidence_, evidence, atol=1e-8)
    assert_allclose(model.noise_std_, [0.1, 0.3], rtol=0.2)
    assert_allclose(
        bk.RVR(RBF(2.0), **settings).fit(X, Y * units).predict(X),
        model.predict(X) * units,
        rtol=1e-6,
    )


@pytest.mark.parametrize("form", ["independent", "shared"])
def test_meats_targets_are_predicted_with_intervals(form):
    X, Y = bk.datasets.load_meats(return_X_y=True)
    model = bk.RVR(multi_output=form).fit(X[:160], Y[:160])
    lower, upper = model.predict_interval(X[160:])
    assert np.all(np.std(model.predict(X[160:]) - Y[160:], axis=0) < 0.45 * Y.std(axis=0))
    assert np.all(np.mean((lower < Y[160:]) & (Y[160:] < upper), axis=0) > 0.85)


def test_any_label_type_gives_the_same_probabilities():
    X, y = load_iris(return_X_y=True)
    names = np.array(["a", "b", "c"], dtype=object)
    model = bk.ARDClassifier().fit(X, names[y])
    assert_allclose(model.predict_proba(X), bk.ARDClassifier().fit(X, 10 * y - 5).predict_proba(X))
    assert np.mean(model.predict(X) == names[y]) > 0.95
    assert model.summary().index.names == ["class", "feature"]


@pytest.mark.parametrize("inference", ["evidence", "mcmc", "vi"])
def test_ard_summary_is_labelled_and_finds_the_true_features(inference):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(50, 80)) * 10, columns=[f"x{i}" for i in range(80)])
    target = 0.2 * frame["x3"] - 0.1 * frame["x7"] + 0.3 * rng.normal(size=50)
    table = bk.ARDRegressor(inference=inference, random_state=0).fit(frame, target).summary(0.999)
    assert list(table.index[table["inclusion"] > 0.95]) == ["x3", "x7"]
    assert table.loc["x3", "lower"] < 0.2 < table.loc["x3", "upper"] < 0.23
    assert_allclose(table.loc["x3", "relevance"], 0.2 * frame["x3"].std() / target.std(), rtol=0.1)


def test_partial_fit_reaches_the_batch_optimum_in_fewer_steps():
    X, y = bk.datasets.make_sinc(300, random_state=0)
    model, batch = bk.RVR(RBF(2.0), calibrate=False), bk.RVR(RBF(2.0), calibrate=False).fit(X, y)
    model.partial_fit(X[:290], y[:290])
    before = set(model.relevance_)
    model.partial_fit(X[290:], y[290:])
    assert abs(model.log_evidence_ - batch.log_evidence_) < 1.5
    assert model.n_iter_ < batch.n_iter_ / 2
    assert before & set(model.relevance_)


def test_partial_fit_learns_classes_that_arrive_late():
    X, y = load_iris(return_X_y=True)
    model = bk.RVC().partial_fit(X[:30], y[:30], classes=[0, 1, 2])
    for rows in np.array_split(np.arange(30, 150), 4):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.93
    with pytest.raises(ValueError, match="beyond the classes"):
        model.partial_fit(X[:1], [7])


def test_groups_expose_an_error_that_plain_folds_hide():
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 10
    X = rng.uniform(0, 10, (20, 3))[groups] + 0.01 * rng.normal(size=(200, 3))
    y = rng.normal(size=20)[groups] + 0.05 * rng.normal(size=200)
    plain, grouped = bk.RVR().fit(X, y), bk.RVR().fit(X, y, groups=groups)
    assert plain.predict(X, return_std=True)[1].mean() < 0.2
    assert grouped.predict(X, return_std=True)[1].mean() > 0.7 * y.std()


def test_periods_are_learnt_with_folds_in_time_order():
    t = np.arange(200.0)[:, None]
    series = np.exp(np.sin(2 * np.pi * t[:, 0] / 17.3)) + 0.1 * np.random.default_rng(0).normal(
        size=200
    )
    model = bk.RVR(Periodic(), cv=TimeSeriesSplit(3)).fit(t[:160], series[:160])
    assert_allclose(model.kernel_.period, 17.3, rtol=0.005)
    assert model.score(t[160:], series[160:]) > 0.95


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("bayeskern", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300
