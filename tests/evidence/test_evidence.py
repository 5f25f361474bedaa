"""Type-II ML against dense algebra, first-order conditions and quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, softmax
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import load_iris, make_friedman1, make_moons

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Periodic

X, y = bk.datasets.make_sinc(80, random_state=0)
NEW = np.linspace(-12, 12, 25)[:, None]
KERNEL = RBF(1.5)


def textbook(kernel=KERNEL, **settings):
    return bk.RVR(kernel, **{"calibrate": False, "fit_intercept": False} | settings)


def marginal_covariance(model, X):
    basis = model.kernel_(X, model.relevance_vectors_)
    return model.noise_std_**2 * np.eye(len(X)) + basis @ (basis / model.alpha_).T


@pytest.mark.parametrize(
    "settings",
    [{}, {"noise_std": 0.2}, {"solver": "reestimate"}, {"prior": "lasso"}, {"prior": "ridge"}],
    ids=str,
)
def test_evidence_posterior_and_predictions_match_dense_algebra(settings):
    model = textbook(**settings).fit(X, y)
    basis, noise = KERNEL(X, X[model.relevance_]), model.noise_std_**2
    covariance = np.linalg.inv(np.diag(model.alpha_) + basis.T @ basis / noise)
    weights, new = covariance @ basis.T @ y / noise, KERNEL(NEW, X[model.relevance_])
    evidence = multivariate_normal(cov=marginal_covariance(model, X)).logpdf(y)
    assert_allclose(model.log_evidence_, evidence, atol=1e-8)
    assert_allclose(model.dual_coef_, weights, atol=1e-8)
    assert_allclose(model.covariance_, covariance, atol=1e-8)
    mean, sd = model.predict(NEW, return_std=True)
    assert_allclose(mean, new @ weights, atol=1e-8)
    assert_allclose(sd**2, noise + np.sum(new @ covariance * new, axis=1), atol=1e-8)


def test_evidence_with_an_intercept_matches_dense_algebra():
    model = textbook(fit_intercept=True).fit(X, y + 5)
    basis = KERNEL(X, model.relevance_vectors_)
    centred, noise = basis - basis.mean(axis=0), model.noise_std_**2
    covariance = noise * (np.eye(len(X)) + 1) + centred @ (centred / model.alpha_).T
    assert_allclose(
        model.log_evidence_, multivariate_normal(cov=covariance).logpdf(y - y.mean()), atol=1e-8
    )
    assert_allclose(model.predict(X), basis @ model.dual_coef_ + model.intercept_, atol=1e-10)


def best_single_gain(model, X, y):
    """The most that changing one precision could add to the log evidence (Tipping and Faul)."""
    basis, inverse = model.kernel_(X), np.linalg.inv(marginal_covariance(model, X))
    S, Q = np.sum(basis * (inverse @ basis), axis=0), basis.T @ inverse @ y
    variance = np.zeros(len(X))
    variance[model.relevance_] = 1 / model.alpha_
    s, q = S / (1 - variance * S), Q / (1 - variance * S)

    def value(v):
        return 0.5 * (v * q**2 / (1 + v * s) - np.log1p(v * s))

    return np.max(value(np.maximum(q**2 - s, 0) / s**2) - value(variance))


@pytest.mark.parametrize(("n_rows", "slack"), [(80, 1.01e-3), (300, 1.01e-3), (900, 0.2)])
def test_no_single_change_improves_the_optimum(n_rows, slack):
    X, y = make_friedman1(n_rows, noise=1.0, random_state=0)
    model = textbook(RBF(1.0)).fit(X, y)
    assert best_single_gain(model, X, y) < slack
    # The noise is stationary too: tr C⁻¹ = ‖C⁻¹y‖².
    inverse = np.linalg.inv(marginal_covariance(model, X))
    assert_allclose(np.trace(inverse), np.sum((inverse @ y) ** 2), rtol=5e-3)


def test_the_classic_loop_reaches_the_same_optimum_where_there_is_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 6))
    y = X @ [2, -1, 0.3, 0, 0, 0] + rng.normal(size=100)
    fast, classic = (
        bk.ARDRegressor(calibrate=False, solver=solver, tol=1e-8).fit(X, y)
        for solver in ("sequential", "reestimate")
    )
    assert_allclose(classic.log_evidence_, fast.log_evidence_, atol=1e-5)
    assert_allclose(classic.coef_, fast.coef_, atol=1e-4)


def test_ridge_finds_the_best_shared_precision():
    model = textbook(prior="ridge", noise_std=0.1).fit(X, y)
    basis = KERNEL(X) / np.sqrt(np.mean(KERNEL(X) ** 2, axis=0))

    def loss(log_variance):
        covariance = 0.01 * np.eye(len(X)) + np.exp(log_variance) * basis @ basis.T
        return -multivariate_normal(cov=covariance).logpdf(y)

    assert_allclose(model.log_evidence_, -minimize_scalar(loss, bounds=(-20, 0)).fun, atol=1e-5)


def test_lasso_optimum_is_stationary_under_its_exponential_prior():
    model = textbook(prior="lasso", noise_std=0.1, tol=1e-10).fit(X, y)
    basis = KERNEL(X, model.relevance_vectors_)
    squares, inverse = np.mean(basis**2, axis=0), np.linalg.inv(marginal_covariance(model, X))
    slopes = (
        0.5 * ((basis.T @ inverse @ y) ** 2 - np.sum(basis * (inverse @ basis), axis=0)) / squares
    )
    assert_allclose(slopes, 1 / np.mean(squares / model.alpha_), rtol=0.02)


def test_history_replays_to_the_solution():
    model = textbook().fit(X, y)
    history, active = model.history_, set()
    for action, index in zip(history["action"], history["index"], strict=True):
        assert (index in active) == (action != "add")
        active = active - {index} if action == "delete" else active | {index}
    assert set(history["action"]) == {"add", "delete", "re-estimate"}
    assert sorted(active) == list(model.relevance_)
    assert np.all(np.diff(history["log_evidence"]) > -1e-9)
    assert_allclose(history["log_evidence"].iloc[-1], model.log_evidence_, atol=1e-7)


@pytest.mark.parametrize("inference", ["evidence", "mcmc"])
@pytest.mark.parametrize("width", [1e-9, 1e-3, 30.0, 1e4, 1e12])
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_extreme_widths_and_duplicate_rows_fit_and_predict(width, inference):
    doubled = np.vstack([X, X[:30]]), np.concatenate([y, y[:15], y[15:30] + 0.05])
    model = bk.RVR(
        RBF(width),
        calibrate=False,
        inference=inference,
        draws=20,
        tune=20,
        chains=1,
        random_state=0,
    )
    mean, sd = model.fit(*doubled).predict(X, return_std=True)
    assert np.all(np.isfinite(sd) & (sd > 0))
    assert np.mean((mean - y) ** 2) < 1.05 * y.var()


def test_an_empty_model_predicts_zero_with_the_spread_of_y():
    model = textbook(RBF(1e12)).fit(X, y - y.mean())
    mean, sd = model.predict(NEW, return_std=True)
    assert model.relevance_.size == 0
    assert not mean.any()
    assert_allclose(sd, y.std())
    assert_allclose(model.log_evidence_, norm(y.mean(), y.std()).logpdf(y).sum())
    assert not model.idata_.posterior["w"].any()


def test_collinear_spectra_do_not_stall_the_optimiser():
    meats = bk.datasets.load_meats()
    model = bk.RVR(RBF(35 * meats.data.std(axis=0)), calibrate=False).fit(
        meats.data, meats.target[:, 1]
    )
    assert model.noise_std_ < 3  # single steps alone stop near 9


def test_a_union_chooses_among_kernels_and_says_which():
    t = np.linspace(0, 30, 150)[:, None]
    series = (
        0.2 * t[:, 0]
        + np.sin(t[:, 0] * np.pi / 2)
        + 0.1 * np.random.default_rng(0).normal(size=150)
    )
    model = bk.RVR(Linear(1.0) + Periodic(4.0, 1.5) + Periodic(2.7, 1.0), union=True).fit(t, series)
    terms = model.kernel_.terms()
    parts = np.zeros((3, len(t)))
    for term, centre, weight in zip(
        model.relevance_terms_, model.relevance_vectors_, model.dual_coef_, strict=True
    ):
        parts[term] += weight * terms[term](t, centre[None])[:, 0]
    assert_allclose(parts.sum(axis=0) + model.intercept_, model.predict(t), atol=1e-9)
    assert_allclose(parts.std(axis=1), [0.2 * t.std(), 0.5**0.5, 0], atol=0.04)


def test_laplace_evidence_and_probabilities_match_quadrature():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(300, 1))
    labels = rng.random(300) < expit(1.5 * x[:, 0])
    model = bk.ARDClassifier(calibrate=False, fit_intercept=False).fit(x, labels)
    w, step = np.linspace(-1, 4, 2001, retstep=True)
    joint = np.exp(log_expit(np.outer(w, np.where(labels, x[:, 0], -x[:, 0]))).sum(axis=1))
    joint *= norm(0, model.alpha_[0] ** -0.5).pdf(w)
    assert_allclose(model.log_evidence_, np.log(joint.sum() * step), atol=0.01)
    laplace = norm(model.coef_[0, 0], model.covariance_[0, 0] ** 0.5).pdf(w) * step
    assert_allclose(
        model.predict_proba([[2.0], [-0.5]])[:, 1],
        expit(np.outer([2, -0.5], w)) @ laplace,
        atol=2e-5,
    )


def test_binary_optimum_is_a_fixed_point_of_the_classic_update():
    X, labels = make_moons(150, noise=0.3, random_state=0)
    model = bk.RVC(RBF(0.7), calibrate=False, fit_intercept=False, tol=1e-7).fit(X, labels)
    basis = model.kernel_(X, model.relevance_vectors_)
    gradient = basis.T @ (labels - expit(basis @ model.dual_coef_))
    assert_allclose(gradient, model.alpha_ * model.dual_coef_, atol=1e-4)
    assert_allclose(model.alpha_ * (model.dual_coef_**2 + np.diag(model.covariance_)), 1, atol=0.1)


def test_multinomial_evidence_uses_the_full_hessian():
    X, labels = load_iris(return_X_y=True)
    model = bk.RVC(RBF(2.0), calibrate=False, fit_intercept=False).fit(X, labels)
    basis, used = model.kernel_(X, model.relevance_vectors_), np.isfinite(model.alpha_).ravel()
    shares = softmax(basis @ model.dual_coef_.T, axis=1)
    hessian = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
        for p, row in zip(shares, basis, strict=True)
    )
    alpha, weights = model.alpha_.ravel()[used], model.dual_coef_.ravel()[used]
    log_det = np.linalg.slogdet(np.eye(used.sum()) + hessian[np.ix_(used, used)] / alpha)[1]
    expected = np.log(shares[np.arange(150), labels]).sum() - 0.5 * (alpha @ weights**2 + log_det)
    assert_allclose(model.log_evidence_, expected, atol=1e-6)
    draws = softmax(model.predict_draws(X).values, axis=-1).mean(axis=(0, 1))
    assert_allclose(model.predict_proba(X), draws, atol=0.04)
