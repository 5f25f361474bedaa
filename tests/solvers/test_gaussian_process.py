import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from bayeskern.solvers.gaussian_process import LowRank, Spectrum, choose_landmarks

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(40, 2)), rng.normal(size=(7, 2))
Y = np.column_stack([np.sin(X[:, 0]), 5 * X[:, 1] ** 2]) + rng.normal(size=(40, 2)) * [0.1, 0.5]
KERNEL, RIDGE = kernels.RBF(1.3), 0.05
K = KERNEL(X)
FEATURES = KERNEL(X, X[:9])


def reference(X, y, amplitude=1.0, ridge=RIDGE):
    model = GaussianProcessRegressor(amplitude * KERNEL, alpha=amplitude * ridge, optimizer=None)
    return model.fit(X, y)


def test_the_loss_is_scikit_learns_evidence():
    profile = Spectrum(K.copy()).profile(Y)
    fits = [reference(X, y, size) for y, size in zip(Y.T, profile.amplitudes(RIDGE), strict=True)]
    evidence = sum(fit.log_marginal_likelihood_value_ for fit in fits)
    assert_allclose(profile.losses(RIDGE) + Y.size / 2 * np.log(2 * np.pi * np.e), -evidence)


@pytest.mark.parametrize("features", [FEATURES, np.tile(FEATURES, 6), np.linalg.cholesky(K)])
def test_both_factorisations_agree_with_dense_algebra(features):
    ridges, matrix = np.array([1e-3, 0.1, 30.0]), features @ features.T
    totals = matrix + ridges[:, None, None] * np.eye(len(Y))
    amplitudes = np.mean(Y * np.linalg.solve(totals, Y), axis=1)
    losses = np.linalg.slogdet(totals)[1] + len(Y) / 2 * np.log(amplitudes).sum(axis=1)
    for process in (Spectrum(matrix.copy()), LowRank(features)):
        profile = process.profile(Y)
        assert_allclose(profile.losses(ridges), losses, rtol=1e-6)
        assert_allclose(profile.amplitudes(ridges), amplitudes, rtol=1e-6)


def test_spectrum_predicts_as_scikit_learn():
    spectrum, cross = Spectrum(K.copy()), KERNEL(NEW, X)
    mean, sd = reference(X, Y[:, 0]).predict(NEW, return_std=True)
    assert_allclose(cross @ spectrum.coefficients(Y[:, 0], RIDGE), mean)
    assert_allclose(spectrum.variances(cross, np.ones(7), np.array([RIDGE]))[:, 0], sd**2 + RIDGE)


def test_low_rank_root_is_the_weights_covariance():
    root = LowRank(FEATURES).root(RIDGE)
    assert_allclose(root @ root.T, np.linalg.inv(FEATURES.T @ FEATURES + RIDGE * np.eye(9)))


def test_the_best_ridge_maximises_the_likelihood_of_the_contrasts():
    contrasts = null_space(np.ones((1, 40)))

    def loss(logs):
        covariance = contrasts.T @ (K + np.exp(logs[0]) * np.eye(40)) @ contrasts
        return -sum(
            multivariate_normal.logpdf(y @ contrasts, cov=np.exp(log) * covariance)
            for y, log in zip(Y.T, logs[1:], strict=True)
        )

    profile = Spectrum(K, has_intercept=True).profile(Y + 1e3)
    found = [profile.best_ridge(), *profile.amplitudes(profile.best_ridge())]
    assert_allclose(np.log(found), minimize(loss, np.zeros(3)).x, atol=1e-3)


def test_constant_targets_have_no_amplitude():
    profile = Spectrum(K, has_intercept=True).profile(np.zeros((40, 1)))
    assert np.isfinite(profile.best_ridge())
    assert profile.amplitudes(profile.best_ridge()) == 0


@pytest.mark.parametrize("most", [6, 100])
def test_landmarks_give_the_posterior_covariance(most):
    rows, whitener, unexplained = choose_landmarks(K.__getitem__, K.diagonal(), most, RIDGE)
    given, features = reference(X[rows], Y[rows, 0]), KERNEL(NEW, X[rows]) @ whitener
    covariance = given.predict(NEW, return_cov=True)[1]
    assert_allclose(KERNEL(NEW) - features @ features.T, covariance, atol=1e-10)
    variances = np.delete(given.predict(X, return_std=True)[1] ** 2, rows)
    assert_allclose(np.delete(unexplained, rows), variances)
    assert len(rows) == most if most == 6 else variances.max() <= RIDGE
    others = reference(X[rows[:-1]], Y[rows[:-1], 0]).predict(X, return_std=True)[1] ** 2
    assert_allclose(unexplained[rows[-1]], others[rows[-1]])
    assert_allclose(others[rows[-1]], others.max(), rtol=1e-3)


def test_landmarks_stop_at_the_rank():
    low = X @ X.T
    assert len(choose_landmarks(low.__getitem__, low.diagonal(), 10, 1e-9).rows) == 2
    assert choose_landmarks(np.zeros((3, 3)).__getitem__, np.zeros(3), 10, 0.0).whitener.size == 0
