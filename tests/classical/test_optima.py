"""Hyperspheres and margins against other solvers, their primal problems and the KKT conditions."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, minimize
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, NuSVC, OneClassSVM

from bayeskern.classical import Hypersphere, MarginClassifier, dual
from bayeskern.kernels import RBF, Laplacian, Linear, Matern, Polynomial

KERNELS = [RBF(0.7), Linear(1.0), Polynomial(2, 1.0, 1.0), Laplacian(1.0) + Linear(2.0)]


def slsqp(Q, p, A, b, cap):
    """Minimise aᵀQa − pᵀa with Aa = b and 0 ≤ a ≤ cap."""
    found = minimize(
        lambda a: (a @ Q @ a - p @ a, 2 * Q @ a - p),
        np.full(len(Q), 1 / len(Q)),
        jac=True,
        method="SLSQP",
        bounds=[(0, cap)] * len(Q),
        constraints={"type": "eq", "fun": lambda a: A @ a - b, "jac": lambda a: A},
        options={"ftol": 1e-13, "maxiter": 1_000},
    )
    assert_allclose(A @ found.x, b, atol=1e-7)
    return found.fun


def weights_of(model, n_rows):
    a = np.zeros(n_rows)
    a[model.support_] = np.abs(model.dual_coef_) / np.abs(model.dual_coef_).sum()
    return a


def assert_kkt(a, cap, room, tol):
    """``room`` is how far each row lies on the right side of the boundary."""
    assert a.max() <= cap * (1 + 1e-9)
    assert np.all(room[a < cap * (1 - 1e-9)] >= -tol)
    assert np.all(room[a > 0] <= tol)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("options", "cap"), [({}, 1), ({"C": 0.13}, 0.13), ({"nu": 0.4}, 1 / 16)])
def test_hypersphere_matches_a_general_solver_and_its_primal(kernel, options, cap):
    X = np.random.default_rng(0).normal(size=(40, 2)) + 0.5
    model, K = Hypersphere(kernel, **options).fit(X), kernel(X)
    a = weights_of(model, 40)
    best = -slsqp(K, np.diag(K), np.ones((1, 40)), [1], cap)
    assert_allclose(model.dual_coef_.sum(), 1)
    assert_allclose(a @ np.diag(K) - a @ K @ a, best, rtol=1e-6)
    assert_allclose(model.radius_**2 + cap * model.slack_.sum(), best, rtol=1e-5)
    assert_allclose(-model.score_samples(X), np.diag(K) - 2 * K @ a + a @ K @ a)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("options", "cap"), [({}, 1), ({"C": 0.07}, 0.07), ({"nu": 0.5}, 0.05)])
def test_margin_matches_a_general_solver_and_its_primal(kernel, options, cap):
    spread = 0.65 if options else 0.3
    X, y = make_blobs(40, centers=[[0, 0], [2, 1]], cluster_std=spread, random_state=0)
    model, signs = MarginClassifier(kernel, **options).fit(X, y), 2 * y - 1
    Q, a = kernel(X) * np.outer(signs, signs), weights_of(model, 40)
    best = slsqp(Q, np.zeros(40), np.array([np.ones(40), signs]), [1, 0], cap)
    assert_allclose([a @ Q @ a, a @ signs], [best, 0], rtol=1e-6, atol=1e-12)
    assert_allclose(model.margin_ - cap * model.slack_.sum(), np.sqrt(best), rtol=1e-4)
    by_hand = kernel(X, model.support_vectors_) @ model.dual_coef_ + model.intercept_
    assert_allclose(model.decision_function(X), by_hand, atol=1e-10)


@given(
    seed=st.integers(0, 10_000),
    rows=st.integers(1, 300),
    nu=st.sampled_from([0.001, 0.05, 0.1, 0.25, 1 / 3, 0.5, 0.9, 1.0]),
    kernel=st.sampled_from([*KERNELS, RBF(0.1), RBF(30.0)]),
    digits=st.sampled_from([0, 8]),
)
def test_hypersphere_meets_kkt_and_the_nu_property(seed, rows, nu, kernel, digits):
    X = np.random.default_rng(seed).normal(size=(rows, 2)).round(digits)  # 0 makes duplicates
    model = Hypersphere(kernel, nu=nu).fit(X)
    room, tol = model.decision_function(X), 3e-6 * -model.score_samples(X).min() + 1e-10
    assert_kkt(weights_of(model, rows), 1 / (nu * rows), room, tol)
    assert np.sum(model.predict(X) == -1) <= nu * rows <= np.sum(room <= tol)


@given(
    seed=st.integers(0, 10_000),
    half=st.integers(10, 200),
    nu=st.sampled_from([0.6, 0.75, 0.9, 1.0]),
    kernel=st.sampled_from([*KERNELS, RBF(0.1), RBF(5.0)]),
    digits=st.sampled_from([0, 8]),
)
def test_margin_meets_kkt_and_the_nu_property(seed, half, nu, kernel, digits):
    X, y = make_blobs(2 * half, centers=[[0, 0], [3, 1]], random_state=seed)
    X = X.round(digits)
    model = MarginClassifier(kernel, nu=nu).fit(X, y)
    room, tol = (2 * y - 1) * model.decision_function(X) - model.margin_, 2e-6 * model.margin_
    assert_kkt(weights_of(model, len(X)), 1 / (nu * len(X)), room, tol)
    assert np.sum(room < -tol) <= nu * len(X) <= np.sum(room <= tol)
    assert_allclose(model.slack_, np.maximum(-room, 0), atol=1e-9)


def test_shapes_whose_answers_are_known():
    ball = Hypersphere(Linear(1.0)).fit([[0, 0], [6, 0], [0, 8], [2, 2]])
    assert_allclose(ball.radius_, 5, rtol=1e-5)  # half the right triangle's hypotenuse
    assert_allclose(ball.score_samples([[3, 4]]), 0, atol=1e-8)
    plane = MarginClassifier(Linear(1.0)).fit([[0], [2], [6], [9]], ["a", "a", "b", "b"])
    assert_allclose([plane.margin_, *plane.decision_function([[4], [7]])], [2, 0, 3], atol=1e-9)
    assert_array_equal(plane.support_, [1, 2])


def test_the_same_functions_as_libsvm_where_the_problems_are_the_same():
    X, y = make_moons(1_500, noise=0.25, random_state=0)
    ball, svm = Hypersphere(RBF(1.0), nu=0.1).fit(X), OneClassSVM(gamma=0.5, nu=0.1, tol=1e-7)
    assert_allclose(ball.decision_function(X), svm.fit(X).decision_function(X) / 75, atol=1e-5)
    plane, svc = MarginClassifier(RBF(1.0), nu=0.3), NuSVC(gamma=0.5, nu=0.3, tol=1e-7)
    ours = plane.fit(X, y).decision_function(X) / plane.margin_
    assert_allclose(ours, svc.fit(X, y).decision_function(X), atol=2e-3)
    X, y = make_moons(300, noise=0.08, random_state=0)
    plane, svc = MarginClassifier(RBF(1.0)).fit(X, y), SVC(gamma=0.5, C=1e9, tol=1e-7).fit(X, y)
    assert_allclose(plane.decision_function(X) / plane.margin_, svc.decision_function(X), atol=2e-3)


@pytest.mark.parametrize("seed", range(20))
def test_a_hard_margin_is_refused_just_when_no_hyperplane_exists(seed):
    X, y = make_blobs(60, centers=[[0, 0, 0], [3.6, 0, 0]], random_state=seed)
    sides = (2 * y - 1)[:, None] * np.column_stack([X, np.ones(60)])
    if linprog(np.zeros(4), -sides, -np.ones(60), bounds=(None, None)).success:
        assert MarginClassifier("linear").fit(X, y).score(X, y) == 1
    else:
        with pytest.raises(ValueError, match="not separable by a hard margin"):
            MarginClassifier("linear").fit(X, y)


def test_the_least_nu_that_leaves_a_margin_is_the_least_mean_hinge_loss():
    X, y = make_moons(200, noise=0.3, random_state=0)
    sides = (2 * y - 1)[:, None] * np.column_stack([X, np.ones(200)])
    costs, bounds = np.r_[0, 0, 0, np.full(200, 1 / 200)], [(None, None)] * 3 + [(0, None)] * 200
    least = linprog(costs, -np.hstack([sides, np.eye(200)]), -np.ones(200), bounds=bounds).fun
    assert MarginClassifier("linear", nu=1.01 * least).fit(X, y).margin_ > 0
    with pytest.raises(ValueError, match="Raise nu"):
        MarginClassifier("linear", nu=0.99 * least).fit(X, y)


def test_a_thin_margin_is_found_and_none_is_refused():
    thin = MarginClassifier(Linear(1.0)).fit([[-1], [-1e-5], [1e-5], [1]], [0, 0, 1, 1])
    assert_allclose(thin.margin_, 1e-5, rtol=1e-3)
    with pytest.raises(ValueError, match="not separable by a hard margin"):
        MarginClassifier().fit([[0], [1], [1], [2]], [0, 0, 1, 1])


def test_many_classes_are_fitted_in_pairs_or_by_any_wrapper():
    X, y = make_blobs(150, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
    model, svc = MarginClassifier(RBF(1.0), nu=0.4), NuSVC(gamma=0.5, nu=0.4, tol=1e-7).fit(X, y)
    assert_array_equal(model.fit(X, y).predict(X), svc.predict(X))
    assert_array_equal(model.support_, np.sort(svc.support_))
    assert_allclose(
        model.margin_[2], MarginClassifier(RBF(1.0), nu=0.4).fit(X[y > 0], y[y > 0]).margin_
    )
    assert OneVsRestClassifier(model).fit(X, y).score(X, y) > 0.85


def test_more_free_rows_than_the_working_set_holds(monkeypatch):
    monkeypatch.setattr(dual, "_MOST_WORKING_ROWS", 64)
    X, y = make_moons(300, noise=0.3, random_state=0)
    model = MarginClassifier(Matern(0.1, 0.5)).fit(X, y)
    room = (2 * y - 1) * model.decision_function(X) - model.margin_
    assert len(model.support_) > 200
    assert_kkt(weights_of(model, 300), 1, room, 2e-6 * model.margin_)


def test_stopping_early_warns(monkeypatch):
    monkeypatch.setattr(dual, "_MOST_ROUNDS", 1)
    with pytest.warns(ConvergenceWarning):
        Hypersphere(RBF(0.2), nu=0.2).fit(make_moons(500, noise=0.3, random_state=0)[0])


def test_twenty_thousand_rows_need_no_whole_matrix():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    tracemalloc.start()
    model = Hypersphere(Polynomial(2), nu=0.05).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the matrix would take 3,200 MB
    assert np.sum(model.predict(X) == -1) <= 1_000 <= len(model.support_)
