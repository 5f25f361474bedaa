import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning

import bayeskern as bk
from bayeskern.kernels import RBF

RNG = np.random.default_rng(0)
X, Y = bk.datasets.make_sinc(60, random_state=0)
NEW = np.linspace(-9, 9, 7)[:, None]
KERNEL = RBF(2.0)
PHI = KERNEL(X)
TWO = np.column_stack([Y, 5 * np.cos(X[:, 0] / 2) + RNG.normal(size=60)])
LABELS = (Y + RNG.normal(0, 0.2, 60) > 0.2).astype(int)


def by_hand(is_logistic):
    with pm.Model() as model:
        basis = bk.kernel_basis(KERNEL, pm.Data("X", X, dims=("row", "feature")), center=True)
        sigma = 1.0 if is_logistic else pm.HalfNormal("sigma", 5)
        level = pm.Normal("level", 0, 10) if is_logistic else pm.Normal("level", Y.mean(), sigma)
        f = pm.Deterministic("f", level + basis @ bk.sparse_weights("w", dims="basis"), dims="row")
        if is_logistic:
            pm.Bernoulli("y", logit_p=f, observed=LABELS, dims="row")
        else:
            pm.Normal("y", f, sigma, observed=Y, dims="row")
    return model


@pytest.mark.slow
@pytest.mark.parametrize("is_logistic", [False, True])
def test_graphs_by_hand_match_the_estimators_and_predict_new_rows(is_logistic):
    estimator = (bk.RVC if is_logistic else bk.RVR)(KERNEL, calibrate=False)
    estimator.fit(X, LABELS if is_logistic else Y)
    model = by_hand(is_logistic)
    tree = bk.maximize_evidence(model, draws=150, random_seed=0)
    assert tree.attrs["log_evidence"] == pytest.approx(estimator.log_evidence_, abs=0.05)
    pm.set_data({"X": NEW}, model=model)
    new = pm.sample_posterior_predictive(
        tree, model, var_names=["f", "y"], progressbar=False, random_seed=0
    )
    draws = new["posterior_predictive"]["f"].values.reshape(-1, len(NEW))
    mean, variance = (part[0] for part in estimator.fits_[0].posterior.latent_moments(NEW))
    assert np.all(np.abs(draws.mean(0) - mean) < 0.3 * variance**0.5)
    np.testing.assert_allclose(draws.std(0), variance**0.5, rtol=0.2)


@pytest.mark.parametrize(
    ("estimator", "y", "weights"),
    [
        (bk.RVR(KERNEL), Y, np.arange(60) % 3),
        (bk.RVR(KERNEL, prior="lasso", fit_intercept=False), Y, None),
        (bk.RVR(KERNEL, prior="ridge", noise_std=0.2), Y, None),
        (bk.RVR(KERNEL, multi_output="shared"), TWO, None),
        pytest.param(bk.RVR(KERNEL), TWO, None, marks=pytest.mark.slow),
        (bk.ARDClassifier(), np.digitize(X[:, 0] + RNG.normal(0, 3, 60), [-3, 3]), None),
    ],
)
def test_an_estimators_own_graph_has_its_evidence(estimator, y, weights):
    estimator.set_params(calibrate=False).fit(X, y, weights)
    tree = bk.maximize_evidence(estimator.to_pymc(), draws=2)
    assert tree.attrs["log_evidence"] == pytest.approx(np.sum(estimator.log_evidence_), abs=0.02)


THREE = np.digitize(X[:, 0] + RNG.normal(0, 3, 60), [-3, 3])
HELD_OUT = np.arange(60) % 3 * (X[:, 0] < 6)  # the remainder is not zero at some of these rows


@pytest.mark.parametrize(
    ("estimator", "y", "weights"),
    [
        (bk.RVR(), Y, None),
        (bk.RVR(KERNEL), TWO, None),
        (bk.RVR(KERNEL, multi_output="shared"), TWO, HELD_OUT),
        (bk.RVC(KERNEL), THREE, HELD_OUT),
    ],
)
@pytest.mark.slow
def test_a_default_fits_graph_bounds_its_evidence_and_has_a_remainder(estimator, y, weights):
    """The fit holds the noise at the process's error, where the graph's optimum is free."""
    model = estimator.fit(X, y, weights).to_pymc()
    tree = bk.maximize_evidence(model, random_seed=0)
    assert 0 < tree.attrs["log_evidence"] - np.sum(estimator.log_evidence_) < len(X) / 2
    names = [rv.name for rv in model.free_RVs if rv.name.endswith("remainder_z")]
    assert tree["posterior"][names[0]].values.std() == pytest.approx(1, abs=0.02)
    assert set(names) <= set(bk.CollapsedStep(model=model).var_names)


def test_coefficients_offsets_and_uneven_noise_give_the_dense_evidence_at_a_maximum():
    groups, spread = np.arange(60) % 4, np.linspace(0.5, 2, 60)
    y = Y + 0.05 * X[:, 0] + np.array([0.3, -0.2, 0.0, 0.4])[groups] + 7
    with pm.Model() as model:
        sigma, between = pm.HalfFlat("sigma"), pm.HalfFlat("between")
        effects = pm.Normal("effects", 0, between, shape=4)
        f = 6 + pm.Normal("level", 1, 2) + pm.Normal("slope") * X[:, 0] + effects[groups]
        f += PHI[:, :30] @ bk.sparse_weights("u", shape=30)
        f += bk.sparse_weights("v", shape=30) @ PHI[30:]
        pm.Normal("y", f, sigma * spread, observed=y)
    tree = bk.maximize_evidence(model, draws=2)
    best = tree["optimum"]

    def dense(variances, sigma, between):
        covariance = 4 + X @ X.T + between**2 * (groups[:, None] == groups)
        covariance += (PHI * variances) @ PHI + np.diag((sigma * spread) ** 2)
        return stats.multivariate_normal.logpdf(y, np.full(60, 7.0), covariance)

    variances = 1 / np.concatenate([best["u_precision"], best["v_precision"]])
    point = variances, float(best["sigma"]), float(best["between"])
    assert tree.attrs["log_evidence"] == pytest.approx(dense(*point), abs=1e-6)
    rivals = [(variances + 0.02 * unit, *point[1:]) for unit in np.eye(60)]
    rivals += [np.array(point, dtype=object) * (1 + s * e) for e in np.eye(3) for s in (-0.2, 0.2)]
    assert max(dense(*rival) for rival in rivals) < dense(*point) + 0.02


@pytest.mark.parametrize("name", ["poisson", "student_t", "censored"])
def test_laplaces_evidence_is_near_quadrature(name):
    x, rng = np.linspace(-1, 1, 60), np.random.default_rng(1)
    y = rng.poisson(np.exp(2 * x)) if name == "poisson" else 2 * x + 0.5 * rng.standard_t(3, 60)
    with pm.Model() as model:
        f = x[:, None] @ bk.sparse_weights("w", shape=1)
        if name == "poisson":
            pm.Poisson("y", pt.exp(f), observed=y)
        elif name == "student_t":
            pm.StudentT("y", nu=3, mu=f, sigma=pm.HalfNormal("sigma"), observed=y)
        else:
            latent = pm.Normal.dist(f, pm.HalfNormal("sigma"))
            pm.Censored("y", latent, lower=None, upper=1.0, observed=np.minimum(y, 1))
    tree = bk.maximize_evidence(model, draws=2)
    grid, sigma = np.linspace(0, 4, 2001)[:, None], float(tree["optimum"].get("sigma", 1))
    if name == "poisson":
        terms = stats.poisson.logpmf(y, np.exp(grid * x))
    elif name == "student_t":
        terms = stats.t.logpdf(y, 3, grid * x, sigma)
    else:
        noise = stats.norm(grid * x, sigma)
        terms = np.where(y < 1, noise.logpdf(y), noise.logsf(1))
    prior = stats.norm.logpdf(grid[:, 0], 0, tree["optimum"]["w_precision"].item() ** -0.5)
    exact = logsumexp(terms.sum(axis=1) + prior) + np.log(0.002)
    assert tree.attrs["log_evidence"] == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_robust_fit_finds_a_sharp_curve_in_any_units(unit):
    truth = np.sinc(X[:, 0] / np.pi)
    y = unit * (
        truth + 0.01 * np.random.default_rng(0).normal(size=60) + 5 * (np.arange(60) % 10 == 0)
    )
    with pm.Model() as model:
        f = pm.Deterministic(
            "f", pm.Normal("level", 0, unit) + PHI @ bk.sparse_weights("w", shape=60)
        )
        pm.StudentT("y", nu=2, mu=f, sigma=pm.HalfNormal("sigma", unit), observed=y)
    fitted = bk.maximize_evidence(model, draws=2)["optimum"]["f"] / unit
    assert np.std(fitted - truth) < 0.01


@pytest.mark.slow
def test_a_learnt_width_does_not_interpolate_the_noise():
    rows, y = load_diabetes(return_X_y=True)
    with pm.Model() as model:
        basis = bk.kernel_basis(RBF(per_feature=False), pm.Data("X", rows[:250]), center=True)
        sigma = pm.HalfNormal("sigma", 100)
        f = pm.Normal("level", 150, 100) + basis @ bk.sparse_weights("w", basis=basis, scale=sigma)
        pm.Normal("y", f, sigma, observed=y[:250], shape=f.shape)
    tree = bk.maximize_evidence(model, random_seed=0)
    pm.set_data({"X": rows[250:]}, model=model)
    new = pm.sample_posterior_predictive(
        tree, model, predictions=True, progressbar=False, random_seed=0
    )
    lower, upper = new["predictions"]["y"].quantile([0.025, 0.975], ["chain", "draw"]).values
    assert tree["optimum"]["w_included"].sum() < 25
    assert np.mean((lower < y[250:]) & (y[250:] < upper)) > 0.9


@pytest.mark.slow
def test_a_width_and_a_dispersion_are_learnt_from_too_wide_a_start():
    rate = np.exp(1 + np.sin(X[:, 0]))
    with pm.Model() as model:
        basis = bk.kernel_basis("rbf", X)
        f = pm.Deterministic("f", pm.Normal("level") + basis @ bk.sparse_weights("w", basis=basis))
        counts = np.random.default_rng(0).poisson(rate)
        pm.NegativeBinomial("y", mu=pt.exp(f), alpha=pm.Exponential("k", 0.05), observed=counts)
    best = bk.maximize_evidence(model, draws=2)["optimum"]
    assert best["k"] > 5
    assert np.corrcoef(best["f"], np.log(rate))[0, 1] > 0.85


def test_a_kept_reading_follows_the_model_and_is_not_pickled():
    with pm.Model() as model:
        f = PHI @ bk.sparse_weights("w", shape=60)
        pm.Normal("y", f, pm.HalfFlat("sigma"), observed=pm.Data("targets", Y))
        first = bk.maximize_evidence(draws=2).attrs["log_evidence"]
        pm.set_data({"targets": 2 * Y})
        second = bk.maximize_evidence(draws=2).attrs["log_evidence"]
        pm.Normal("extra", observed=0.0)
    third = bk.maximize_evidence(pickle.loads(cloudpickle.dumps(model)), draws=2)
    assert second == pytest.approx(first - 60 * np.log(2))
    assert third.attrs["log_evidence"] == pytest.approx(second + stats.norm.logpdf(0))
    with pytest.warns(ConvergenceWarning):
        bk.maximize_evidence(model, draws=2, max_iter=2)


def weights(prior="ard", name="w", **options):
    return bk.sparse_weights(name, prior, **{"shape": 60} | options)


def normal(mu, sigma=1.0, y=Y):
    return pm.Normal("y", mu, sigma, observed=y)


def twice(use):
    w = weights()
    use(PHI @ w, w)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: normal(pm.Normal("b")), "no sparse weights"),
        (lambda: normal(PHI @ weights("horseshoe")), "horseshoe prior of 'w'"),
        (lambda: normal(PHI @ weights() + PHI @ weights("lasso", "v")), "'v' has the lasso"),
        (lambda: (weights(), normal(0)), "'w' feeds no observed"),
        (lambda: normal(PHI @ pt.exp(weights())), "'w' must reach 'y' through one"),
        (lambda: twice(lambda f, w: normal(f, pt.exp(PHI.T**2 @ w))), "more than one predictor"),
        (
            lambda: normal(PHI @ weights(), pt.exp(PHI @ weights(name="v"))),
            "'w' and 'v' must reach",
        ),
        (lambda: normal(pm.Normal("h", PHI @ weights())), "'h' is unobserved"),
        (lambda: normal(PHI @ weights(), 1 + pm.Poisson("k", 2)), "'k' is discrete"),
        (lambda: normal(PHI @ weights(), pm.HalfNormal("s", shape=(2, 60)).sum(0)), "'s' brings"),
        (lambda: normal(PHI @ weights(), pm.modelcontext(None)["w_global"]), "'y' uses 'w_global'"),
        (lambda: normal(PHI @ weights() + pm.Normal.dist()), "not one of the model's"),
        (
            lambda: pm.MvNormal("y", PHI @ weights(), PHI + np.eye(60), observed=Y),
            "'y' is not a sum",
        ),
        (lambda: pm.Laplace("y", PHI @ weights(), 1, observed=Y), "'y' has no curvature"),
        (lambda: pm.Poisson("y", PHI @ weights(), observed=LABELS), "'y' or its derivatives"),
        (lambda: normal(PHI @ weights(shape=(2, 60), shared=True).T, [1, 9], TWO), "proportional"),
        (lambda: normal(PHI @ weights(shape=(2, 60)).T * [1, 2], 1, TWO), "its own function"),
    ],
)
def test_graphs_that_it_cannot_handle_are_refused_by_name(declare, message):
    with pm.Model() as model:
        declare()
    with pytest.raises(bk.UnsupportedGraphError, match=message):
        bk.maximize_evidence(model)


def test_several_ridge_blocks_each_get_the_variance_of_highest_evidence():
    rng = np.random.default_rng(0)
    strong, weak = np.hsplit(rng.normal(size=(50, 9)), [4])
    y = strong @ rng.normal(0, 2, 4) + weak @ rng.normal(0, 0.3, 5) + rng.normal(0, 0.5, 50)
    with pm.Model():
        a, b = bk.sparse_weights("a", "ridge", shape=4), bk.sparse_weights("b", "ridge", shape=5)
        pm.Normal("y", strong @ a + weak @ b, pm.HalfFlat("sigma"), observed=y)
        tree = bk.maximize_evidence()
    parts = np.array([strong @ strong.T, weak @ weak.T, np.eye(50)])

    def loss(log_sds):
        return -stats.multivariate_normal.logpdf(y, cov=np.tensordot(np.exp(2 * log_sds), parts, 1))

    best = optimize.minimize(loss, np.zeros(3))
    assert tree.attrs["log_evidence"] == pytest.approx(-best.fun, abs=0.01)
    sds = [tree["optimum"][name].item() for name in ("a_global", "b_global", "sigma")]
    assert sds == pytest.approx(np.exp(best.x), rel=0.05)
