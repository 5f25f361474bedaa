"""PyMC models in comparisons, marginal likelihoods and simulation-based calibration."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayeskern as bk
from bayeskern.graph_engines.step import CollapsedStep

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
Y = 1.5 * X[:, 0] + RNG.normal(size=30)


def plain(columns, y=Y):
    with pm.Model() as model:
        pm.Normal("y", X[:, columns] @ pm.Normal("b", shape=len(columns)), 1.0, observed=y)
    return model


def plain_log_z(columns, rows=slice(None)):
    part = X[rows][:, columns]
    return stats.multivariate_normal(cov=part @ part.T + np.eye(len(part))).logpdf(Y[rows])


@pytest.mark.slow
def test_plain_graphs_match_their_closed_forms():
    found = bk.compare(
        {"right": plain([0]), "wrong": plain([1, 2])}, cv=2, marginal_likelihood=True
    )
    assert found.best == "right"
    for name, columns in {"right": [0], "wrong": [1, 2]}.items():
        assert found.table.loc[name, "log_z"] == pytest.approx(plain_log_z(columns), abs=0.05)
        exact = [
            plain_log_z(columns, [*train, row]) - plain_log_z(columns, train)
            for train, test in found.splits
            for row in test
        ]
        assert found.table.loc[name, "log_score"] == pytest.approx(np.mean(exact), abs=0.03)
    with pytest.raises(ValueError, match="cannot predict from X"):
        found.average()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regression", "labels"])
def test_an_estimator_and_its_graph_agree(kind):
    model, y = (
        (bk.ARDRegressor(), Y)
        if kind == "regression"
        else (bk.ARDClassifier(), np.where(Y > 0, "up", "down"))
    )
    model.set_params(inference="mcmc", calibrate=False, random_state=0)
    models = {"estimator": model, "graph": model.fit(X, y).to_pymc(), "other": plain([0], 2 * Y)}
    found = bk.compare(models, X, y, cv=2, marginal_likelihood=True)
    ours, graph = found.table.loc["estimator"], found.table.loc["graph"]
    assert graph["log_score"] == pytest.approx(ours["log_score"], abs=0.05)
    assert graph["log_z"] == pytest.approx(
        ours["log_z"], abs=3 * np.hypot(ours["log_z_se"], graph["log_z_se"])
    )
    assert "observed values are not those" in found.table.loc["other", "error"]


@pytest.mark.slow
def test_two_blocks_and_a_given_noise_match_quadrature():
    with pm.Model() as model:
        blocks = [X[:, [k]] @ bk.sparse_weights(f"w{k}", "ridge", shape=1) for k in (0, 1)]
        pm.Normal("y", sum(blocks) + pm.Normal("b", 0, 2) * X[:, 2], 0.9, observed=Y)
    taus = stats.halfcauchy.ppf((np.arange(40) + 0.5) / 40)
    each = [
        stats.multivariate_normal(cov=X * [u**2, v**2, 4] @ X.T + 0.81 * np.eye(30)).logpdf(Y)
        for u in taus
        for v in taus
    ]
    found = bk.marginal_likelihood(model)
    assert found.log_z == pytest.approx(logsumexp(each) - np.log(len(each)), abs=3 * found.se)


@pytest.mark.slow
def test_sparse_weights_on_the_mean_and_on_the_noise_match_the_priors_average():
    x, y, rng, count = X[:12, :1], Y[:12], np.random.default_rng(0), 400_000
    with pm.Model() as model:
        noise = pm.math.exp(x @ bk.sparse_weights("v", bk.priors.Ridge(scale=0.2), shape=1))
        pm.Normal("y", x @ bk.sparse_weights("w", shape=1), noise, observed=y)
    w = rng.integers(2, size=count) * rng.standard_cauchy(count) * rng.standard_t(4, count)
    v = np.clip(0.2 * rng.standard_cauchy(count) * rng.normal(size=count), -50, 50)
    exact = logsumexp(stats.norm.logpdf(y, (x * w).T, np.exp(x * v).T).sum(axis=1)) - np.log(count)
    found = bk.marginal_likelihood(model, tolerance=0.3)
    assert found.log_z == pytest.approx(exact, abs=3 * found.se)


@pytest.mark.slow
def test_an_ordered_prior_is_renormalised():
    y = np.array([-1.0, 1.0])
    with pm.Model() as model:
        means = pm.Normal(
            "means", shape=2, transform=pm.distributions.transforms.ordered, initval=y
        )
        pm.Normal("y", means, observed=y)
    ordered = np.sort(np.random.default_rng(0).normal(size=(200_000, 2)))
    exact = np.log(stats.norm.pdf(y - ordered).prod(axis=1).mean())
    assert bk.marginal_likelihood(model).log_z == pytest.approx(exact, abs=0.08)


@pytest.mark.slow
def test_sbc_passes_a_graph_and_fails_it_without_its_sampler(monkeypatch):
    with pm.Model() as model:
        w = bk.sparse_weights("w", bk.priors.ARD(scale=0.3), shape=3)
        pm.Normal("y", pm.Normal("level") + X[:8] @ w, 1.0, observed=Y[:8])
    result = bk.sbc(model, n_simulations=60, draws=60, tune=20)
    assert result["passed"]
    assert {"log likelihood", "level", "active in w"} <= set(result["quantity"].values)
    monkeypatch.setattr(CollapsedStep, "step", lambda self, point: (point, [{}]))
    assert not bk.sbc(model, n_simulations=30, draws=6, tune=6)["passed"]


def test_refusals():
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("level"), observed=Y)
    with pm.Model() as weighted:
        bk.row_weights("repeats", pm.Normal("y", pm.Normal("level"), observed=Y), 1 + Y**2)
    with pytest.raises(bk.UnsupportedGraphError, match="'level' has a flat prior"):
        bk.marginal_likelihood(flat)
    with pytest.raises(bk.UnsupportedGraphError, match="'repeats' is a potential"):
        bk.sbc(weighted)
    with pytest.raises(TypeError, match="holds its own data"):
        bk.marginal_likelihood(flat, X, Y)
    with pytest.raises(TypeError, match="needs X and y"):
        bk.compare([flat, bk.ARDRegressor()])
    with pytest.raises(TypeError, match="needs X and y"):
        bk.marginal_likelihood(bk.ARDRegressor())
