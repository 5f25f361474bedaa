"""Centroid methods against explicit feature maps, and every bound against simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import PolynomialFeatures

from bayeskern.classical import (
    CentroidClassifier,
    CentroidNovelty,
    Hypersphere,
    KernelRidge,
    MarginClassifier,
)
from bayeskern.kernels import RBF, Centered, Exp, Linear, Polynomial


def quadratic_features(X):
    """The feature map of (xᵀy + 1)² on two columns."""
    return PolynomialFeatures(2).fit_transform(X) * np.sqrt([1, 2, 2, 1, 2, 1])


def alarm_rate(model, n_rows, n_columns, repeats):
    """The mean rate of false alarms over training sets, and its standard error."""
    rng = np.random.default_rng(0)
    sets = (rng.normal(size=(n_rows + 300, n_columns)) for _ in range(repeats))
    rates = [np.mean(model.fit(X[:n_rows]).predict(X[n_rows:]) == -1) for X in sets]
    return np.mean(rates), np.std(rates) / np.sqrt(repeats)


def test_centroid_novelty_follows_its_definition():
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(200, 2)), 3 * rng.normal(size=(200, 2))
    model, F = CentroidNovelty(Polynomial(2, 1.0, 1.0), delta=0.1).fit(X), quadratic_features(X)
    training, new = (np.linalg.norm(G - F.mean(0), axis=1) for G in (F, quadratic_features(Z)))
    epsilon = np.linalg.norm(F, axis=1).max() / np.sqrt(200) * (2 + np.sqrt(2 * np.log(10)))
    assert_allclose(model.distances_, training)
    assert_allclose([model.epsilon_, model.radius_], [epsilon, training.max() + 2 * epsilon])
    assert_array_equal(model.predict(Z) == -1, new > training.max() + 2 * epsilon)
    assert set(model.predict(Z)) == {-1, 1}


def test_epsilon_bounds_the_error_of_the_centroid():
    samples = np.random.default_rng(0).choice([-1.0, 1.0], size=(2_000, 50))
    epsilon = CentroidNovelty(Linear(1.0), delta=0.05).fit(samples[0][:, None]).epsilon_
    assert np.mean(np.abs(samples.mean(axis=1)) > epsilon) <= 0.05


@pytest.mark.parametrize(
    ("model", "columns", "least"),
    [
        (CentroidNovelty(), 2, 0),
        (CentroidNovelty(), 100, 0),
        (CentroidNovelty(Linear(1.0), delta=None), 2, 0.5),
        (CentroidNovelty(RBF(10.0), delta=None), 30, 0.2),
        (CentroidNovelty(RBF()), 2, 0.3),
        (CentroidNovelty(RBF()), 30, 0),
        (CentroidNovelty(delta=None), 100, 0),
        (CentroidNovelty(delta=None, nu=0.1), 2, 0.5),
    ],
    ids=repr,
)
def test_centroid_false_alarms_stay_within_the_bound(model, columns, least):
    rate, error = alarm_rate(model, 39, columns, 200)
    bound = model.generalization_bound()
    assert bound.value == (4 if model.nu else 1) / 40
    assert least * bound.value <= rate <= bound.value + 3 * error


@pytest.mark.parametrize("detector", [CentroidNovelty, Hypersphere])
@pytest.mark.parametrize("n_rows", [20, 100, 1000])
@pytest.mark.parametrize(
    "kernel",
    [
        *["rbf", "matern12", "laplacian", "rational_quadratic", "linear", "poly", rbf_kernel],
        *[3 * RBF(1.0), Exp(RBF()), Centered(RBF()), RBF() + Linear()],
    ],
    ids=lambda kernel: getattr(kernel, "__name__", str(kernel)),
)
def test_far_rows_are_novel(detector, kernel, n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    model = detector(kernel).fit(X)
    assert_array_equal(model.predict([[100, 0], [0, -100], [70, 70]]), -1)
    assert_array_equal(model.predict(X), 1)


def test_far_rows_are_novel_under_a_precomputed_kernel():
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = CentroidNovelty("precomputed").fit(rbf_kernel(X))
    assert_array_equal(model.predict(rbf_kernel([[100, 0], [0, 0]], X)), [-1, 1])


def test_a_detector_that_could_never_fire_is_refused():
    with pytest.raises(ValueError, match=r"No row could be called novel.*wider kernel"):
        CentroidNovelty(RBF(0.01)).fit(np.random.default_rng(0).normal(size=(100, 2)))


def test_hypersphere_false_alarms_are_near_nu():
    rate, error = alarm_rate(Hypersphere(nu=0.1), 500, 2, 40)
    assert abs(rate - 0.1) < 0.01 + 3 * error


def test_hard_hypersphere_false_alarms_follow_its_support():
    # On a line the ball is the rows' range, which a new row leaves with probability 2/(ℓ + 1).
    rate, error = alarm_rate(Hypersphere("linear"), 39, 1, 200)
    assert abs(rate - 2 / 40) < 3 * error


def test_hypersphere_bound_has_its_terms_and_holds():
    X, Z = np.random.default_rng(0).normal(size=(2, 10_000, 2))
    model = Hypersphere(Linear(1.0), nu=0.05).fit(X)
    bound = model.generalization_bound(0.01, gamma=3.0)
    slack, R2 = np.maximum(-model.decision_function(X), 0).sum(), np.sum(X**2, axis=1).max()
    assert_allclose(bound.value, slack / 3e4 + 6 * R2 / 300 + 3 * np.sqrt(np.log(200) / 2e4))
    assert 0 < np.mean(model.decision_function(Z) < -3) < bound.value < 1
    assert "vacuous" not in str(bound)
    assert Hypersphere().fit(X[:50]).generalization_bound().vacuous
    beyond = Hypersphere().fit(X).generalization_bound(gamma=5.0)
    assert beyond.value < 1
    assert "no row can lie so far out" in str(beyond)


def test_margin_bound_has_its_terms():
    X, y = make_blobs(200, centers=[[-2, 0], [2, 0]], random_state=0)
    model = MarginClassifier(Linear(1.0), nu=0.2).fit(X, y)
    slack = np.maximum(model.margin_ - (2 * y - 1) * model.decision_function(X), 0).sum()
    expected = (slack + 4 * np.linalg.norm(X)) / (200 * model.margin_)
    assert_allclose(
        float(model.generalization_bound(0.1)), expected + 3 * np.sqrt(np.log(20) / 400)
    )


@pytest.mark.parametrize(
    "model", [MarginClassifier("linear", nu=0.3), CentroidClassifier("linear")]
)
@pytest.mark.parametrize("centres", [[[-2, 0], [2, 0]], [[-2, 0], [2, 0], [0, 4]]])
def test_classifier_bounds_hold_and_say_when_they_are_vacuous(model, centres):
    X, y = make_blobs(40_000, centers=centres, random_state=0)
    bound = model.fit(X[:30_000], y[:30_000]).generalization_bound()
    assert 0.01 < 1 - model.score(X[30_000:], y[30_000:]) < bound.value < 1
    assert not bound.vacuous
    assert model.generalization_bound(1e-6).value > bound.value
    assert "vacuous" in str(model.fit(X[:30], y[:30]).generalization_bound())


def test_ridge_bound_has_its_terms_and_holds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 1))
    y = X[:, 0] + 0.4 * rng.normal(size=5_000)
    model = KernelRidge(Linear(1.0)).fit(X[:600], y[:600])
    errors, bound = np.abs(y - model.predict(X)), model.generalization_bound(gamma=1.0)
    capacity = 4 * abs(model.dual_coef_ @ X[:600, 0]) * np.linalg.norm(X[:600]) / 600
    expected = np.minimum(errors[:600], 1).mean() + capacity + 3 * np.sqrt(np.log(40) / 1_200)
    assert_allclose(bound.value, expected)
    assert 0 < np.mean(errors[600:] > 1) < bound.value < 1


@pytest.mark.parametrize("sizes", [[30, 70], [10, 30, 40, 20]])
def test_centroid_classifier_is_nearest_centroid_on_the_feature_map(sizes):
    X, y = make_blobs(sizes, cluster_std=4, random_state=0)
    model, F = CentroidClassifier(Polynomial(2, 1.0, 1.0)).fit(X, y), quadratic_features(X)
    explicit = NearestCentroid().fit(F[:, 1:], y)
    assert_array_equal(model.predict(X), explicit.predict(F[:, 1:]))
    first, second = explicit.centroids_[:2]
    assert_allclose(model.centroid_distances_[0, 1], np.linalg.norm(second - first))
    if len(sizes) == 2:
        normal = (second - first) / np.linalg.norm(second - first)
        assert_allclose(model.decision_function(X), (F[:, 1:] - (first + second) / 2) @ normal)
