"""Latent variables of a predictor are integrated out, or refused by name."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp, ndtr

import bayeskern as bk

RNG = np.random.default_rng(3)
G, NOISE = 12, 0.5
GROUPS = np.repeat(np.arange(G), 5)
X = RNG.normal(size=(60, 2))
TRUTH = 0.5 * RNG.normal(size=G)
ERRORS = NOISE * RNG.normal(size=60)
Y = X[:, 0] + TRUTH[GROUPS] + ERRORS
EYE, STEPS = np.eye(G), np.arange(G)
WALK = np.minimum.outer(STEPS, STEPS)
SMOOTH = np.exp(-np.abs(STEPS - STEPS[:, None]))
RING = np.roll(EYE, 1, axis=0) + np.roll(EYE, -1, axis=0)
DECAY = np.linalg.inv(EYE - 0.5 * np.eye(G, k=-1))


def fit(effects, y=Y, draws=2):
    with pm.Model():
        f = effects(pm.HalfFlat("tau"))[GROUPS] + X @ bk.sparse_weights("w", shape=2)
        pm.Normal("y", f, NOISE, observed=y)
        return bk.maximize_evidence(draws=draws, random_seed=0)


def row_covariance(tree, covariance):
    weights = (X / tree["optimum"]["w_precision"].values) @ X.T
    return covariance[GROUPS][:, GROUPS] + weights + NOISE**2 * np.eye(60)


def best_of(log_evidence):
    options = {"bounds": (0.02, 4), "options": {"xatol": 1e-3}}
    return minimize_scalar(lambda tau: -log_evidence(tau), **options).x


def process(tau, **options):
    kernel = tau**2 * pm.gp.cov.Matern12(1, ls=1.0)
    return pm.gp.Latent(cov_func=kernel).prior("u", STEPS[:, None], jitter=0, **options)


def nested(tau):
    regions = pm.Normal("regions", pm.Normal("mu", 0, 2), 0.2, shape=3)
    return pm.Normal("u", regions[STEPS // 4], tau)


NORMAL = {
    "centred": (lambda t: pm.Normal("u", 0, t, shape=G), EYE, 0),
    "non-centred": (lambda t: pm.Deterministic("u", t * pm.Normal("z", shape=G)), EYE, 0),
    "chol": (lambda t: pm.MvNormal("u", np.zeros(G), chol=t * EYE), EYE, 0),
    "precision": (lambda t: pm.MvNormal("u", pm.Normal("mu"), tau=EYE / t**2), EYE, 1),
    "zero sum": (lambda t: pm.ZeroSumNormal("u", t, shape=G), EYE - 1 / G, 0),
    "walk": (
        lambda t: pm.GaussianRandomWalk("u", sigma=t, init_dist=pm.Normal.dist(), shape=G),
        WALK,
        1,
    ),
    "ar": (
        lambda t: pm.AR("u", [0.5], t, init_dist=pm.Normal.dist(0, t), shape=G),
        DECAY @ DECAY.T,
        0,
    ),
    "car": (
        lambda t: pm.CAR("u", np.zeros(G), RING, 0.5, t**-2),
        np.linalg.inv(2 * EYE - 0.5 * RING),
        0,
    ),
    "process": (process, SMOOTH, 0),
    "centred process": (lambda t: process(t, reparameterize=False), SMOOTH, 0),
    "nested": (nested, EYE, 4 + 0.04 * (STEPS[:, None] // 4 == STEPS // 4)),
}


@pytest.mark.parametrize("name", NORMAL)
def test_jointly_normal_effects_give_the_dense_evidence_and_posterior(name):
    effects, scaled, rest = NORMAL[name]
    tree = fit(effects, draws=500)
    tau = float(tree["optimum"]["tau"])

    def dense(tau):
        return stats.multivariate_normal.logpdf(Y, cov=row_covariance(tree, tau**2 * scaled + rest))

    assert tree.attrs["log_evidence"] == pytest.approx(dense(tau), abs=1e-4)
    assert tau == pytest.approx(best_of(dense), rel=0.05)
    prior = tau**2 * scaled + rest
    gain = np.linalg.solve(row_covariance(tree, prior), prior[GROUPS]).T
    np.testing.assert_allclose(tree["optimum"]["u"], gain @ Y, atol=1e-4)
    sds = np.diag(prior - gain @ prior[GROUPS]) ** 0.5
    np.testing.assert_allclose(tree["posterior"]["u"].std(["chain", "draw"]), sds, rtol=0.1)


def test_a_flat_location_gives_the_restricted_likelihood():
    tree = fit(lambda tau: pm.Normal("u", pm.Flat("mu"), tau, shape=G), Y + 1e4)
    covariance = row_covariance(tree, float(tree["optimum"]["tau"]) ** 2 * EYE + 1e4)
    wide = stats.multivariate_normal.logpdf(Y, cov=covariance) - stats.norm.logpdf(0, 0, 100)
    assert tree.attrs["log_evidence"] == pytest.approx(wide, abs=1e-3)


OTHER = {
    "student_t": (lambda t: pm.StudentT("u", nu=4, sigma=t, shape=G), stats.t(4)),
    "non-centred": (lambda t: t * pm.StudentT("u", nu=4, shape=G), stats.t(4)),
    "cauchy": (lambda t: pm.Cauchy("u", 0, t, shape=G), stats.cauchy()),
    "laplace": (lambda t: pm.Laplace("u", 0, t, shape=G), stats.laplace()),
    "logistic": (lambda t: pm.Logistic("u", 0, t, shape=G), stats.logistic()),
    "half normal": (lambda t: pm.HalfNormal("u", t, shape=G), stats.halfnorm()),
    "gamma": (lambda t: pm.Gamma("u", 2, 1 / t, shape=G), stats.gamma(2)),
    "uniform": (lambda t: t * pm.Uniform("u", -1, 1, shape=G), stats.uniform(-1, 2)),
}


@pytest.mark.parametrize("name", OTHER)
def test_other_effects_are_near_quadrature(name):
    effects, prior = OTHER[name]
    y = (np.abs(TRUTH) if prior.support()[0] == 0 else TRUTH)[GROUPS] + ERRORS
    with pm.Model():
        w = bk.sparse_weights("w", bk.priors.ARD(penalty=np.inf), shape=2)
        pm.Normal("y", effects(pm.HalfFlat("tau"))[GROUPS] + X @ w, NOISE, observed=y)
        tree = bk.maximize_evidence(random_seed=0)
    nodes = prior.ppf((np.arange(4_000) + 0.5) / 4_000)

    def exact(tau):
        terms = stats.norm.logpdf(y.reshape(G, 5, 1), tau * nodes, NOISE).sum(axis=1)
        return logsumexp(terms, axis=1, b=1 / len(nodes)).sum()

    tau = float(tree["optimum"]["tau"])
    assert tau == pytest.approx(best_of(exact), rel=0.25 if name == "cauchy" else 0.1)
    assert tree.attrs["log_evidence"] == pytest.approx(exact(tau), abs=0.4)
    assert tree["posterior"]["u"].min() > prior.support()[0]


@pytest.mark.parametrize("prior", [pm.Normal, pm.Laplace])
def test_centred_and_non_centred_forms_agree_when_the_scale_has_another_use(prior):
    def evidence(is_centred):
        with pm.Model():
            tau, mu = pm.HalfNormal("tau"), pm.Normal("mu", 0, 5)
            if is_centred:
                u = prior("u", mu, tau, shape=G)
            else:
                u = pm.Deterministic("u", mu + tau * prior("z", 0, 1, shape=G))
            f = u[GROUPS] + X @ bk.sparse_weights("w", shape=2)
            pm.Normal("y", f, tau, observed=Y)
            return bk.maximize_evidence(draws=2).attrs["log_evidence"]

    assert evidence(True) == pytest.approx(evidence(False), abs=1e-3)


def test_correlated_slopes_and_intercepts_agree_in_both_forms():
    def evidence(is_centred):
        with pm.Model():
            root = pm.HalfNormal("tau") * np.array([[1.0, 0.0], [0.3, 0.4]])
            if is_centred:
                u = pm.MvNormal("u", np.zeros(2), chol=root, shape=(G, 2))
            else:
                u = pm.Normal("z", shape=(G, 2)) @ root.T
            observe(u[GROUPS, 0] + u[GROUPS, 1] * X[:, 1])
            return bk.maximize_evidence(draws=2).attrs["log_evidence"]

    assert evidence(True) == pytest.approx(evidence(False), abs=1e-6)


def test_a_normal_scale_is_not_taken_for_the_effect():
    with pm.Model():
        u = pm.Normal("tau", 0, 10, initval=1.0) * pm.Normal("z", shape=G)
        pm.Normal("y", u[GROUPS] + X @ bk.sparse_weights("w", shape=2), NOISE, observed=Y)
        tau = abs(float(bk.maximize_evidence(draws=2)["optimum"]["tau"]))
    assert tau == pytest.approx(float(fit(NORMAL["centred"][0])["optimum"]["tau"]), rel=0.05)


def test_several_outputs_may_hold_their_effects_by_column():
    other = 2 * Y[::-1]
    with pm.Model():
        u = pm.Logistic("u", 0, pm.HalfFlat("tau", shape=2), shape=(G, 2))
        f = u[GROUPS] + X @ bk.sparse_weights("w", shape=(2, 2)).T
        pm.Normal("y", f, NOISE, observed=np.column_stack([Y, other]))
        both = bk.maximize_evidence(draws=2)
    apart = [fit(OTHER["logistic"][0], y) for y in (Y, other)]
    total = sum(tree.attrs["log_evidence"] for tree in apart)
    assert both.attrs["log_evidence"] == pytest.approx(total, abs=0.05)
    np.testing.assert_allclose(both["optimum"]["u"][:, 1], apart[1]["optimum"]["u"], atol=0.05)


@pytest.mark.parametrize(("family", "cdf"), [(pm.OrderedLogistic, expit), (pm.OrderedProbit, ndtr)])
def test_ordered_categories_are_near_quadrature(family, cdf):
    grades = np.digitize(Y, [-1, 0, 1])
    with pm.Model():
        ordered = {"transform": pm.distributions.transforms.ordered, "initval": [-1, 0, 1]}
        cuts = pm.Normal("cuts", 0, 3, shape=3, **ordered)
        family("y", eta=X[:, :1] @ bk.sparse_weights("w", shape=1), cutpoints=cuts, observed=grades)
        tree = bk.maximize_evidence(draws=2)
    best, grid = tree["optimum"], np.linspace(0, 6, 601)[:, None]
    edges, f = np.r_[-np.inf, best["cuts"], np.inf], grid * X[:, 0]
    terms = np.log(cdf(edges[grades + 1] - f) - cdf(edges[grades] - f) + 1e-300).sum(axis=1)
    prior = stats.norm.logpdf(grid[:, 0], 0, best["w_precision"].item() ** -0.5)
    assert tree.attrs["log_evidence"] == pytest.approx(logsumexp(terms + prior, b=0.01), abs=0.05)


def observe(mean=0.0, sigma=NOISE):
    pm.Normal("y", mean + X @ bk.sparse_weights("w", shape=2), sigma, observed=Y)


def used_twice(tau):
    u = pm.Normal("u", 0, tau, shape=G)
    pm.Normal("again", u, observed=TRUTH)
    observe(u[GROUPS])


def cox(_):
    f = (X @ bk.sparse_weights("w", shape=2))[np.argsort(Y)]
    pm.Potential("partial", (f - pt.log(pt.exp(f).cumsum())).sum())


def batches(_):
    rows, y = pm.Minibatch(X, Y, batch_size=10)
    pm.Normal("y", rows @ bk.sparse_weights("w", basis=rows), observed=y, total_size=60)


def labelled(_):
    import pymc.dims as pmd

    pm.modelcontext(None).add_coord("row", range(60))
    f = pmd.as_xtensor(X @ bk.sparse_weights("w", shape=2), dims=("row",))
    pmd.Normal("y", f, 1.0, observed=pmd.as_xtensor(Y, dims=("row",)))


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (used_twice, "'u' enters .* also used outside"),
        (lambda t: observe(t * pm.SkewNormal("u", shape=G)[GROUPS]), "'u' enters .* no quantile"),
        (lambda t: observe(pm.Normal("u", 0, t, shape=2_001)[GROUPS]), "'u' enters .* 2,000"),
        (lambda t: observe(pt.exp(pm.Normal("u", 0, t, shape=G))[GROUPS]), "'u' .* scale 'tau'"),
        (lambda t: observe(0, pt.exp(t * pm.Normal("u", shape=G))[GROUPS]), "'u' .* scale 'tau'"),
        (lambda t: observe(0, pm.LogNormal("u", 0, t, shape=G)[GROUPS]), "'u' .* scale 'tau'"),
        (lambda t: observe(pm.Flat("a") + pm.Flat("b"), t), "do not determine 'a' and 'b'"),
        (cox, "'partial' .* rows interact"),
        (batches, "'y' uses pm.Minibatch"),
        (labelled, "'y' is built with pymc.dims"),
    ],
)
def test_what_cannot_be_integrated_out_is_refused_with_its_cause(declare, message):
    with pm.Model() as model:
        declare(pm.HalfNormal("tau"))
    with pytest.raises(bk.UnsupportedGraphError, match=message):
        bk.maximize_evidence(model)
