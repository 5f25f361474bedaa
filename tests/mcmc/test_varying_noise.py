"""The noise function as a part of the posterior and of the marginal likelihood."""

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import logsumexp

import bayeskern as bk

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 10, (120, 1))
NOISE = np.exp(0.3 * (X[:, 0] - 5)) * RNG.normal(size=120)
Y = X[:, 0] / 3 + NOISE


def line(**settings):
    settings = {"likelihood": "gaussian", "chains": 2, "n_jobs": 1} | settings
    return bk.ARDRegressor(prior="ridge", noise="varying", random_state=0, **settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")  # a few divergences of NUTS
@pytest.mark.parametrize("likelihood", ["gaussian", "student_t", "lognormal"])
def test_the_collapsed_sampler_and_nuts_agree_on_it(likelihood):
    y = np.exp(Y / 10) if likelihood == "lognormal" else Y
    trees = [
        line(likelihood=likelihood, inference=engine, draws=1000).fit(X, y).idata_.posterior
        for engine in ("mcmc", "nuts")
    ]
    for name in "noise_ratio", "sigma", "w":
        pair = [np.log(np.abs(tree[name].values.reshape(2, 1000, -1)[..., 0])) for tree in trees]
        error = np.hypot(*map(array_stats.mcse, pair))
        assert pair[0].mean() == pytest.approx(pair[1].mean(), abs=4 * error)
        assert pair[0].std() == pytest.approx(pair[1].std(), rel=0.15)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_each_draw_has_a_noise_function_of_its_own_in_scores_and_in_files(tmp_path):
    model = line(inference="mcmc", draws=50, thin=1).fit(X, Y)
    tree = model.idata_
    assert 0.1 < np.log(tree.posterior["noise_ratio"]).std() < 1
    by_graph = pm.compute_log_likelihood(
        tree, model=model.to_pymc(), extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(tree["log_likelihood"]["y"], by_graph["y"], rtol=1e-6)
    densities = model.predict_distribution(X).log_density(Y)
    np.testing.assert_allclose(densities, logsumexp(by_graph["y"], (0, 1), 1 / 100), rtol=1e-6)
    bk.save(model, tmp_path / "model.nc")
    opened = bk.load(tmp_path / "model.nc")
    np.testing.assert_allclose(opened.predict_distribution(X).log_density(Y), densities)


@pytest.mark.slow
def test_its_marginal_likelihood_is_that_of_plain_monte_carlo():
    x, y, count = X[:25], Y[:25], 400_000
    found = bk.marginal_likelihood(line(), x, y, random_state=0, tolerance=0.1)
    rng, knots = np.random.default_rng(1), np.quantile(x, np.linspace(0, 1, 5))
    ramps = np.clip((x - knots[:-1]) / np.diff(knots), 0, 1)
    logs = rng.normal(0, 1.5, (count, 4)) @ (ramps - ramps.mean(axis=0)).T
    sigma = y.std() * np.abs(rng.standard_cauchy((count, 1)))
    tau = bk.priors.Ridge().constants(1).scale * np.abs(rng.standard_cauchy((count, 1)))
    level, slope = sigma * rng.standard_normal((2, count, 1))
    f = y.mean() + level + tau * slope * stats.zscore(x[:, 0])
    exact = logsumexp(stats.norm.logpdf(y, f, sigma * np.exp(logs)).sum(axis=1), b=1 / count)
    assert not found.is_tuned
    assert found.log_z == pytest.approx(exact, abs=4 * found.se + 0.1)


@pytest.mark.slow
def test_kernels_get_bayes_factors_under_it():
    models = {"rvm": bk.RVR("rbf"), "process": bk.GPR("rbf"), "line": bk.RVR("linear")}
    y = np.sin(X[:, 0]) + 0.3 * NOISE
    log_z = bk.compare(models, X, y, marginal_likelihood=True).table["log_z"]
    assert abs(log_z["rvm"] - log_z["process"]) < 8  # constant noise would lose 40 nats
    assert log_z["line"] < log_z["rvm"] - 30
