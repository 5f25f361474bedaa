import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayeskern as bk
from bayeskern.estimators import suggestion
from bayeskern.kernels import RBF, Sigmoid

X, y = bk.datasets.make_sinc(80, random_state=0)
GRID = np.linspace(-10, 10, 201)[:, None]


@pytest.fixture(scope="module")
def model():
    return bk.RVR().fit(X, y)


def test_surprise_is_the_log_of_the_two_sided_tail(model):
    mean, sd = model.predict(X[:4], return_std=True)
    scores = np.array([0.0, 1.96, -3.0, 30.0])
    expected = -np.log(2 * stats.norm.sf(np.abs(scores)))
    np.testing.assert_allclose(model.surprise(X[:4], mean + scores * sd), expected, atol=1e-9)
    assert np.isfinite(model.surprise(X[:1], [1e9])).all()


def test_about_one_new_row_in_twenty_passes_three(model):
    share = np.mean(model.surprise(*bk.datasets.make_sinc(4000, random_state=1)) > 3)
    assert 0.01 < share < 0.09


def test_surprise_points_at_the_wrong_output():
    outputs = pd.DataFrame({"a": y, "b": 100 - y})
    two = bk.RVR(RBF(2.0)).fit(X, outputs)
    outputs.loc[7, "b"] += 2
    assert np.unravel_index(two.surprise(X, outputs).argmax(), (80, 2)) == (7, 1)
    with pytest.raises(ValueError, match="shape"):
        two.surprise(X, y)


def test_surprise_of_classes_sums_those_no_more_likely():
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [0.0, 0.5])]
    classifier = bk.RVC(RBF(2.0)).fit(X, labels)
    chances = classifier.predict_proba(X[:1])[0]
    order = np.argsort(chances)
    found = classifier.surprise(X[[0] * 4], [*classifier.classes_[order], "new"])
    np.testing.assert_allclose(found, [*-np.log(np.cumsum(chances[order])), np.inf], atol=1e-12)


def test_suggest_equals_greedy_variance_reduction_by_dense_algebra(monkeypatch):
    monkeypatch.setattr(suggestion, "_RIDGES", np.array([1 / 50]))
    rng = np.random.default_rng(0)
    train, pool = rng.normal(size=(15, 2)), rng.normal(size=(40, 2))
    known, expected = train, []

    def variance(rows):
        gram, cross = (50 * (RBF(1.0)(rows, other) + 1) for other in (rows, pool))
        return -np.sum(cross * np.linalg.solve(gram + np.eye(len(rows)), cross))

    for _ in range(6):
        after = np.array([variance(np.vstack([known, row])) for row in pool])
        after[expected] = np.inf
        expected.append(np.argmin(after))
        known = np.vstack([known, pool[expected[-1]]])
    assert bk.RVR(RBF(1.0)).fit(train, train[:, 0]).suggest(pool, 6).tolist() == expected


def test_a_batch_spreads_over_the_unlabelled_half():
    left = X[:, 0] < 0
    candidates = np.repeat(GRID, 3, axis=0)
    chosen = candidates[bk.RVR(RBF(1.5)).fit(X[left], y[left]).suggest(candidates, 4), 0]
    assert chosen.min() > 0
    assert np.diff(np.sort(chosen)).min() > 1


def test_a_classifier_asks_near_its_boundary():
    chosen = GRID[bk.ARDClassifier().fit(X, X[:, 0] > 3).suggest(GRID, 3)]
    assert np.abs(chosen - 3).max() < 2


@given(n=st.integers(1, 12), copies=st.integers(1, 12))
def test_suggestions_are_distinct_and_extend_each_other(model, n, copies):
    pool = GRID[np.arange(12) % copies * 15]
    chosen = model.suggest(pool, n).tolist()
    assert len(set(chosen)) == n
    assert model.suggest(pool, 12).tolist()[:n] == chosen


@pytest.mark.parametrize(
    "estimator",
    [bk.RVR(Sigmoid()), bk.RVR(lambda A, B: A @ B.T), bk.RVR("poly"), bk.ARDRegressor()],
)
def test_suggest_ignores_the_units_of_y_for_any_basis(estimator):
    rows, pool = X[X[:, 0] < 0], np.random.default_rng(0).uniform(-10, 10, (50, 1))
    target = rows[:, 0] + y[X[:, 0] < 0]
    chosen = estimator.fit(rows, target).suggest(pool, 3)
    assert pool[chosen[0]] > 0
    np.testing.assert_array_equal(estimator.fit(rows, 1e6 * target + 1e7).suggest(pool, 3), chosen)


@pytest.mark.parametrize("n", [0, 202, 1.5])
def test_an_impossible_batch_is_refused(model, n):
    with pytest.raises(ValueError, match="201 candidates"):
        model.suggest(GRID, n)


@pytest.mark.slow
def test_suggest_needs_fewer_labels_than_random_choice_over_twenty_seeds(monkeypatch):
    folder = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    study = runpy.run_path(str(folder / "decisions.py"))

    def errors(way, rounds):
        curve, problem = study["learning_curve"], study["surface"]
        return [curve(problem, bk.RVR(), study[way], 20, rounds, seed)[-1] for seed in range(20)]

    assert np.mean(errors("by_suggest", 4)) < np.mean(errors("at_random", 5))
