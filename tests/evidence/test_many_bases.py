"""The routes that the optimiser takes with many bases agree with the plain ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayeskern as bk
from bayeskern.solvers.factor import factorize, factorize_many
from bayeskern.solvers.quadratic import LeastSquares, weighted_gram
from bayeskern.support.rows import row_hashes


@given(st.integers(0, 1_000), st.integers(1, 3))
def test_both_factorisations_and_a_partly_known_gram_matrix_agree(seed, n_targets):
    rng = np.random.default_rng(seed)
    columns, weights = rng.normal(size=(12, 20)), rng.random(20)
    gram = columns * weights @ columns.T
    assert_allclose(weighted_gram(columns, weights, gram[:5, :5]), gram, atol=1e-12)
    data = LeastSquares(rng.normal(size=(n_targets, 20)), weights, np.zeros(1)).products(columns)
    precisions = rng.exponential(size=12) * (np.arange(12) % 3 > 0)
    first, second = (make(data, precisions, 10) for make in (factorize, factorize_many))
    for name in ("norms", "cross", "slots", "precisions", "log_det"):
        assert_allclose(getattr(first, name), getattr(second, name), atol=1e-10)


def test_joint_reestimates_end_at_an_optimum_of_the_dense_evidence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 150)) @ (np.eye(150) + 0.1 * rng.normal(size=(150, 150)))
    y = X[:, :80] @ rng.normal(size=80) + rng.normal(size=200)
    model = bk.ARDRegressor(calibrate=False, fit_intercept=False).fit(X, y)
    assert (model.history_["index"] == -1).any()
    kept = X[:, model.relevance_]
    C = model.noise_std_**2 * np.eye(200) + kept / model.alpha_ @ kept.T
    assert model.log_evidence_ == pytest.approx(stats.multivariate_normal(cov=C).logpdf(y))
    assert model.history_["log_evidence"].iloc[-1] == pytest.approx(model.log_evidence_)
    s, q = np.sum(kept * np.linalg.solve(C, kept), axis=0), kept.T @ np.linalg.solve(C, y)
    assert np.max(q**2 / s - 1 - np.log(q**2 / s)) / 2 < 2e-3  # the most that one step could gain


def test_a_mode_of_many_weights_is_the_one_that_a_general_optimiser_finds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 90))
    y = rng.random(300) < special.expit(X @ rng.normal(0, 0.3, 90))
    model = bk.ARDClassifier(prior="ridge", calibrate=False, fit_intercept=False).fit(X, y)

    def loss(w):
        f = X @ w
        value = np.sum(np.logaddexp(0, f) - y * f) + model.alpha_ @ w**2 / 2
        return value, (special.expit(f) - y) @ X + model.alpha_ * w

    best = optimize.minimize(loss, np.zeros(90), jac=True, tol=1e-9).x
    assert_allclose(np.ravel(model.coef_), best, atol=1e-5)


def test_rows_share_a_hash_just_when_they_are_equal():
    grid = np.array(np.meshgrid(*[[-2.0, -1.0, 0.0, 1.0, 2.0]] * 7)).reshape(7, -1).T
    assert len(np.unique(row_hashes(grid))) == len(grid)
    assert row_hashes(np.array([[0.0, 1.0]])) == row_hashes(np.array([[-0.0, 1.0]]))
