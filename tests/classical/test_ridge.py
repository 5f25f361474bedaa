import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import kernel_ridge
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from bayeskern.classical import KernelRidge
from bayeskern.kernels import RBF, Exp, Linear, Normalized

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(-3, 3, (60, 1)), RNG.uniform(-3, 3, (400, 1))
y, y_new = (np.sin(2 * rows[:, 0]) + 0.1 * RNG.normal(size=len(rows)) + 2 for rows in (X, Z))
KERNEL = RBF(0.8)
either_way = pytest.mark.parametrize("intercept", [True, False])


def coverage(model, rows, truth):
    lower, upper = model.predict_interval(rows)
    return np.mean((lower <= truth) & (truth <= upper))


@either_way
@pytest.mark.parametrize("columns", [5, 100])
def test_the_linear_kernel_gives_primal_ridge(intercept, columns):
    rows = np.random.default_rng(1).normal(size=(70, columns)) + 1
    ours = KernelRidge(Linear(1.0), 2.5, fit_intercept=intercept).fit(rows[:60], y)
    primal = Ridge(2.5, fit_intercept=intercept).fit(rows[:60], y)
    assert_allclose(ours.predict(rows), primal.predict(rows), atol=1e-9)
    assert_allclose(ours.dual_coef_ @ rows[:60], primal.coef_, atol=1e-9)


def test_weights_match_scikit_learn():
    theirs = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(X, y)
    ours = KernelRidge(RBF(1), 0.1, fit_intercept=False).fit(X, y)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_)


@either_way
def test_evidence_and_error_bars_are_the_gaussian_process(intercept):
    model = KernelRidge(KERNEL, fit_intercept=intercept).fit(X, y)
    both = np.vstack([X, Z[:5], [[50]]])
    C = model.noise_std_**2 * (KERNEL(both) / model.alpha_ + np.eye(66))
    density = multivariate_normal(
        np.full(60, intercept * y.mean()), C[:60, :60] + intercept * y.var()
    )
    assert_allclose(model.log_evidence_, density.logpdf(y))
    C += intercept * 1e6  # an all but flat prior
    gain = np.linalg.solve(C[:60, :60], C[:60, 60:]).T
    mean, sd = model.predict(both[60:], return_std=True)
    assert_allclose(mean, gain @ y, rtol=1e-4, atol=1e-8)
    assert_allclose(sd**2, np.diag(C[60:, 60:] - gain @ C[:60, 60:]), rtol=1e-4)


def test_the_penalty_and_noise_maximise_the_evidence():
    model = KernelRidge(KERNEL, fit_intercept=False).fit(X, y)
    for penalty, noise in [(1.05, 1), (0.95, 1), (1, 1.02), (1, 0.98), (1e3, 10), (1e-3, 1)]:
        C = (noise * model.noise_std_) ** 2 * (KERNEL(X) / (penalty * model.alpha_) + np.eye(60))
        assert multivariate_normal(cov=C).logpdf(y) < model.log_evidence_


@either_way
def test_closed_form_loo_equals_refitting_and_is_minimised(intercept):
    def fixed(alpha):
        return KernelRidge(KERNEL, alpha, fit_intercept=intercept)

    model = fixed("loo").fit(X, y)
    refitted = cross_val_predict(fixed(model.alpha_), X, y, cv=LeaveOneOut())
    assert_allclose(model.loo_residuals_, y - refitted, atol=1e-8)
    for factor in (1e-3, 0.9, 1.1, 1e3):
        other = fixed(model.alpha_ * factor).fit(X, y)
        assert np.sum(other.loo_residuals_**2) > np.sum(model.loo_residuals_**2)


@pytest.mark.parametrize("kernel", [None, Normalized(Exp(Linear()))], ids=repr)
def test_a_learnt_kernel_predicts_well_and_covers(kernel):
    model = KernelRidge(kernel).fit(X, y)
    assert np.std(model.predict(Z) - y_new) < 0.125
    assert 0.88 < coverage(model, Z, y_new) < 0.995
    assert model.predict([[12]], return_std=True)[1] > y.std()


@pytest.mark.parametrize(("factor", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e9)])
def test_the_fit_follows_the_units_of_y(factor, shift):
    model, moved = KernelRidge().fit(X, y), KernelRidge().fit(X, factor * y + shift)
    (mean, sd), (moved_mean, moved_sd) = (m.predict(Z, return_std=True) for m in (model, moved))
    assert_allclose([(moved_mean - shift) / factor, moved_sd / factor], [mean, sd], atol=1e-4)
    assert_allclose(moved.log_evidence_ + 60 * np.log(factor), model.log_evidence_, atol=1e-3)


@pytest.mark.parametrize("alpha", ["evidence", "loo", 1])
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_a_constant_is_predicted_with_a_finite_sd(alpha, level):
    model = KernelRidge(alpha=alpha).fit(X, np.full(60, level))
    mean, sd = model.predict(Z, return_std=True)
    assert_allclose(mean, level)
    assert np.all((sd > 0) & (sd < 1e-9))
    assert np.isfinite(model.log_evidence_)


def test_intervals_are_wide_where_little_is_known():
    assert coverage(KernelRidge().fit(X[:2], y[:2]), Z, y_new) > 0.9
    assert coverage(KernelRidge(RBF(1e-3)).fit(X, y), Z, y_new) > 0.9
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(530, 200))
    target = 2 * rows[:, 0] - rows[:, 1] + 0.5 * rng.normal(size=530)
    for kernel in ("linear", "rbf"):
        model = KernelRidge(kernel).fit(rows[:30], target[:30])
        assert coverage(model, rows[30:], target[30:]) > 0.88


def test_each_target_is_fitted_as_if_alone():
    Y = np.column_stack([y, 100 * np.random.default_rng(3).normal(size=60) + 80 * X[:, 0]])
    model, alone = KernelRidge(KERNEL).fit(X, Y), [KernelRidge(KERNEL).fit(X, t) for t in Y.T]
    separate = np.stack([m.predict(Z, return_std=True) for m in alone], axis=-1)
    assert_allclose(model.predict(Z, return_std=True), separate, rtol=1e-5)
    assert_allclose(model.log_evidence_, sum(m.log_evidence_ for m in alone))


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="RVR"):
        KernelRidge().fit(np.zeros((20_001, 1)), np.zeros(20_001))
