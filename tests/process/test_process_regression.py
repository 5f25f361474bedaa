"""Gaussian processes against scikit-learn's, PyMC's and dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayeskern as bk
from bayeskern.kernels import RBF, Laplacian, Linear, Matern, Sigmoid, Warped

rng = np.random.default_rng(0)
X, NEW = rng.uniform(-3, 3, (70, 2)), rng.uniform(-5, 5, (25, 2))
y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.standard_normal(70)
TEXTBOOK = {"calibrate": False, "fit_intercept": False}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF([1.5, 4.0]), sk.RBF([1.5, 4.0], "fixed")),
        (Matern(2.0, nu=0.5), sk.Matern(2.0, "fixed", nu=0.5)),
        (sk.Matern(2.0, nu=2.5), sk.Matern(2.0, "fixed", nu=2.5)),
    ],
)
def test_it_is_scikit_learns_process(ours, theirs):
    model = bk.GPR(ours, **TEXTBOOK).fit(X, y)
    kernel = model.signal_std_**2 * theirs + sk.WhiteKernel(model.noise_std_**2, (1e-12, 10))
    peer = GaussianProcessRegressor(kernel, optimizer=None).fit(X, y)
    for found, expected in zip(
        model.predict(NEW, return_cov=True), peer.predict(NEW, return_cov=True), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=2e-5)  # the root of the jitter
    np.testing.assert_allclose(model.predict(NEW, True)[1], peer.predict(NEW, True)[1], atol=2e-5)
    assert model.log_evidence_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-4)
    amplitude_slope = peer.log_marginal_likelihood(kernel.theta, eval_gradient=True)[1][0]
    assert abs(amplitude_slope) < 0.02
    in_dual_form = model.kernel_(NEW, model.relevance_vectors_) @ model.dual_coef_
    np.testing.assert_allclose(in_dual_form + model.intercept_, peer.predict(NEW), atol=2e-5)


@pytest.mark.slow
def test_it_is_pymcs_process():
    import pymc as pm

    model = bk.GPR(Matern([1.5, 4.0]), **TEXTBOOK).fit(X, y)
    with pm.Model() as graph:
        process = pm.gp.Marginal(cov_func=model.signal_std_**2 * pm.gp.cov.Matern32(2, [1.5, 4.0]))
        process.marginal_likelihood("y", X, y, sigma=model.noise_std_, jitter=0.0)
        mean, covariance = process.predict(NEW, point={}, pred_noise=True, jitter=0.0)
    np.testing.assert_allclose(model.predict(NEW), mean, atol=1e-6)
    np.testing.assert_allclose(model.predict(NEW, return_cov=True)[1], covariance, atol=1e-6)
    assert model.log_evidence_ == pytest.approx(graph.compile_logp()({}), abs=1e-5)


def test_with_an_intercept_it_is_kernel_ridge_regression():
    model = bk.GPR(Matern(2.0), calibrate=False).fit(X, y)
    ridge = bk.KernelRidge(Matern(2.0), (model.noise_std_ / model.signal_std_) ** 2).fit(X, y)
    (mean, covariance), (expected, dense) = (
        m.predict(NEW, return_cov=True) for m in (model, ridge)
    )
    np.testing.assert_allclose(mean, expected, atol=1e-6)
    ratio = (model.noise_std_ / ridge.noise_std_) ** 2  # one has a degree of freedom more
    np.testing.assert_allclose(covariance, ratio * dense, atol=1e-5)


def test_two_classes_have_scikit_learns_laplace_approximation():
    labels = y + 0.7 * np.random.default_rng(1).standard_normal(70) > 0
    model = bk.GPC(RBF(2.0), **TEXTBOOK).fit(X, labels)
    peer = GaussianProcessClassifier(model.signal_std_**2 * sk.RBF(2.0), optimizer=None)
    peer.fit(X, labels)
    np.testing.assert_allclose(model.predict_proba(NEW), peer.predict_proba(NEW), atol=2e-3)
    assert model.log_evidence_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-4)


def borehole(count, seed):
    unit = qmc.LatinHypercube(8, seed=seed).random(count)
    lowest = [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855]
    X = qmc.scale(unit, lowest, [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045])
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log_ratio = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return X, 2 * np.pi * upper * (upper_head - lower_head) / (log_ratio * resistance)


def test_a_simulator_is_interpolated_with_honest_error_bars():
    (X_new, truth), covers = borehole(500, 99), []
    for seed in range(2, 5):
        runs, values = borehole(80, seed)
        model = bk.GPR().fit(runs, values)
        assert np.std(model.predict(X_new) - truth) < 0.01 * truth.std()
        mean, sd = model.predict(runs, return_std=True)
        assert max(np.abs(mean - values).max(), sd.max()) < 0.005 * values.std()
        covers.append(bk.metrics.coverage(truth, *model.predict_interval(X_new)))
    assert 0.88 <= np.mean(covers) <= 0.995


def test_twenty_noisy_rows_are_not_taken_for_noise_free_ones():
    (X_new, y_new), scores = bk.datasets.make_sinc(400, noise=0.3, random_state=99), []
    for seed in range(25):
        model = bk.GPR(RBF()).fit(*bk.datasets.make_sinc(20, noise=0.3, random_state=seed))
        scores.append(model.predict_distribution(X_new).log_density(y_new).mean())
    assert np.median(scores) > -0.7  # the truth scores −0.21, and y's own spread −0.65
    assert np.sort(scores)[1] > -1
    assert min(scores) > -10  # with no noise at all, it is thousands


@pytest.mark.parametrize("count", range(2, 9))
def test_a_few_rows_give_wide_intervals_of_the_size_of_y(count):
    sd = bk.GPR().fit(X[:count], y[:count]).predict(NEW, return_std=True)[1]
    assert 0.3 < np.median(sd) / y[:count].std() < 20


@pytest.mark.slow
@parametrize_with_checks([bk.GPR(), bk.GPC()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("row", range(0, 70, 14))
def test_one_mistyped_target_is_set_aside(row):
    model = bk.GPR().fit(X, np.where(np.arange(70) == row, -999.0, y))
    assert model.outliers_.tolist() == [row]
    assert model.score(X, y) > 0.95


def test_copies_of_rows_do_not_collapse_the_noise():
    noisy = y + 0.3 * np.random.default_rng(2).standard_normal(70)
    once = bk.GPR("laplacian").fit(X, noisy)
    twice = bk.GPR("laplacian").fit(np.tile(X, (2, 1)), np.tile(noisy, 2))
    np.testing.assert_allclose(twice.predict(NEW, True), once.predict(NEW, True), atol=1e-6)
    rows = np.r_[0:70, 0:70:3]
    assert bk.GPR("matern").fit(X[rows], noisy[rows]).noise_std_ == pytest.approx(0.32, rel=0.3)


def test_replicates_that_disagree_all_count():
    levels = np.repeat(np.arange(5.0), 200)[:, None]
    scores = np.rint(levels[:, 0] + np.random.default_rng(3).standard_normal(1_000))
    parts = bk.GPR(RBF(2.0)).fit(levels, scores).predict_variance([[2.0]])
    assert parts.noise == pytest.approx(1.08, rel=0.15)
    assert parts.weights < parts.noise / 200


def test_inducing_rows_give_the_projected_process():
    model = bk.GPR(Matern(2.0), max_centres=20, **TEXTBOOK).fit(X, y)
    kernel, Z = model.signal_std_**2 * Matern(2.0), model.relevance_vectors_
    cross = kernel(Z, X)
    weights = np.linalg.solve(model.noise_std_**2 * kernel(Z) + cross @ cross.T, cross @ y)
    assert len(Z) == 20
    np.testing.assert_allclose(model.predict(NEW), kernel(NEW, Z) @ weights, atol=1e-6)
    assert not model.predict_variance(X).unfamiliar.any()
    far = model.predict([[99.0, 99.0]], return_std=True)[1]
    assert far == pytest.approx(np.hypot(model.signal_std_, model.noise_std_), rel=1e-4)


def test_draws_have_the_predictive_covariance():
    model = bk.GPR(Matern(2.0), random_state=0).fit(X, y)
    draws = model.predict_draws(NEW).values.reshape(-1, len(NEW))
    latent = model.predict(NEW, return_cov=True)[1] - model.noise_std_**2 * np.eye(len(NEW))
    sd = np.sqrt(latent.diagonal())
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.07)  # 4.4 standard errors
    errors = np.corrcoef(draws.T) - latent / np.outer(sd, sd)
    assert np.abs(errors).max() < 0.1  # 4.5 standard errors


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(-6, 6), st.floats(-6, 6))
def test_the_fit_follows_units_and_ignores_the_order_of_rows(seed, log_x, log_y):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(0, 1, 40), rng.uniform(-2, 2, 40)])
    y, order = np.log(X[:, 0]) + X[:, 1] ** 2 + 0.2 * rng.standard_normal(40), rng.permutation(40)
    units, size = np.array([10**log_x, 1.0]), 10**log_y
    mean, sd = bk.GPR(calibrate=False).fit(X, y).predict(X + 0.1, return_std=True)
    other = bk.GPR(calibrate=False).fit(X[order] * units, size * (y[order] + 7))
    moved = np.array(other.predict((X + 0.1) * units, return_std=True)) / size
    np.testing.assert_allclose(moved, [mean + 7, sd], atol=0.01)


def test_a_warp_straightens_only_skewed_columns():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(0, 1, 300), rng.random(300), -rng.lognormal(0, 1, 300)])
    kernel = Warped(Linear(1.0)).initialized(X)
    mapped = kernel._mapped(X)
    np.testing.assert_allclose(mapped[:, 1], X[:, 1] - X[:, 1].min(), atol=1e-6)
    assert np.corrcoef(mapped[:, 0], np.log(X[:, 0]))[0, 1] > 0.98
    assert np.corrcoef(mapped[:, 2], -np.log(-X[:, 2]))[0, 1] > 0.98
    np.testing.assert_allclose(kernel.symbolic(X[:5], X[:7]).eval(), kernel(X[:5], X[:7]))
    with pytest.raises(ValueError, match="both a finite origin"):
        Warped(RBF(), scale=1.0)(X)


@pytest.mark.parametrize("likelihood", ["student_t", "poisson", "negative_binomial"])
def test_other_likelihoods_find_the_function(likelihood):
    X = np.random.default_rng(3).uniform(-3, 3, (200, 2))
    f = 2 + np.sin(X[:, 0])
    targets = np.random.default_rng(4).poisson(np.exp(f))
    targets[3] += 999 * (likelihood == "student_t")
    model = bk.GPR(RBF(), likelihood=likelihood).fit(X, targets)
    assert np.sqrt(np.mean((np.log(model.predict(X)) - f) ** 2)) < 0.15


def test_three_classes_and_two_outputs():
    rows = np.random.default_rng(5).uniform(-3, 3, (500, 2))
    labels = np.digitize(np.sin(rows[:, 0]) + rows[:, 1] / 2, [-0.7, 0.7])
    assert bk.GPC(Laplacian()).fit(rows[:100], labels[:100]).score(rows, labels) >= 0.85
    for how in ("shared", "independent"):
        model = bk.GPR(RBF(), multi_output=how).fit(X, np.column_stack([y, -10 * y]))
        mean, covariance = model.predict(NEW, return_cov=True)
        np.testing.assert_allclose(mean[:, 1], -10 * mean[:, 0], atol=1e-3)
        np.testing.assert_allclose(covariance[..., 1], 100 * covariance[..., 0], atol=1e-2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kernel": Sigmoid()}, "positive semi-definite"),
        ({"kernel": lambda A, B: np.abs(A[:, :1] - B[:, 0])}, "positive semi-definite"),
        ({"prior": "horseshoe"}, "RVR and RVC take the others"),
    ],
)
def test_what_defines_no_process_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        bk.GPR(**settings).fit(X, y)
