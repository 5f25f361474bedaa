"""Kernel parameters as variables of the graph."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime

import bayeskern as bk
from bayeskern.kernels import RBF, Laplacian, Linear, Periodic
from bayeskern.model.kernel_prior import KernelPrior

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (40, 2))
y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(40)
SHORT = {"inference": "mcmc", "draws": 20, "chains": 2, "tune": 20, "random_state": 0, "n_jobs": 1}


def prior_of(form, X):
    return KernelPrior.on_parameters(form.free_parameters(), form.initialized(X), X)


@pytest.fixture(scope="module")
def stated():
    """A prior, with the normal distribution of its logarithms written out in full."""
    prior = prior_of(RBF() + Laplacian(), X)
    assert list(prior.paths.values()) == ["left__lengthscale", "right__lengthscale", "balance"]
    same_term, same_column = np.kron(np.eye(2), np.ones((2, 2))), np.tile(np.eye(2), (2, 2))
    widths = 2.0**2 * (0.6 * same_term + 0.3 * same_column + 0.1 * np.eye(4))
    medians = [*X.std(axis=0) * 2**0.5, *X.std(axis=0) * 4, 1.0]
    return prior, stats.multivariate_normal(np.log(medians), block_diag(widths, 4.0**2))


def test_the_density_and_its_gradient_are_the_stated_ones(stated):
    prior, normal = stated
    logs = normal.rvs(3, random_state=0)
    assert_allclose(prior.log_density(logs), normal.logpdf(logs))
    expected = approx_fprime(logs[0], normal.logpdf, 1e-7)
    assert_allclose(prior.log_density_gradient(logs[0]), expected, atol=1e-5)
    wider = stats.multivariate_normal(normal.mean, 9 * normal.cov)
    assert_allclose(prior.scaled(3).log_density(logs), wider.logpdf(logs))


def test_draws_have_the_stated_moments(stated):
    (prior, normal), rng = stated, np.random.default_rng(0)
    logs = prior.means + rng.standard_normal((3_000, prior.loadings.shape[1])) @ prior.loadings.T
    white = np.linalg.solve(np.linalg.cholesky(normal.cov), (logs - normal.mean).T)
    assert_allclose(white.mean(axis=1), 0, atol=4 / 3_000**0.5)
    assert_allclose(np.cov(white), np.eye(5), atol=4 * (2 / 3_000) ** 0.5)


def test_the_graph_has_the_stated_density_in_the_logarithms(stated):
    prior, normal = stated
    coords = {f"kernel_{side}_lengthscale_column": range(2) for side in ("left", "right")}
    with pm.Model(coords=coords) as model:
        prior.declare("")
    log_density = model.compile_logp(mode="FAST_COMPILE")
    for logs in normal.rvs(2, random_state=0):
        values = zip(model.value_vars, [logs[:2], logs[2:4], logs[4]], strict=True)
        found = log_density({variable.name: value for variable, value in values})
        assert found == pytest.approx(normal.logpdf(logs))


def test_the_prior_follows_the_units_of_x_and_covers_only_what_is_left_out():
    form = RBF() + Linear(2.0) * Periodic(lengthscale=1.0, columns=[0])
    plain, scaled = (prior_of(form, X * units) for units in (1, [10, 0.1]))
    assert set(plain.paths.values()) == {"left__lengthscale", "right__right__period", "balance"}
    ratios = {n: scaled.hyperpriors[n].median / p.median for n, p in plain.hyperpriors.items()}
    assert_allclose(ratios["kernel_left_lengthscale"], [10, 0.1])
    assert_allclose(ratios["kernel_right_right_period"], 10)


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_sampled_widths_are_the_graphs_and_predictions_use_each_draws_own():
    model = bk.RVR(RBF(), sample_kernel=True, calibrate=False, **SHORT).fit(X, y)
    posterior, new = model.idata_.posterior, rng.uniform(-3, 3, (5, 2))
    widths = posterior["kernel_lengthscale"]
    assert widths.dims == ("chain", "draw", "kernel_lengthscale_column")
    centres, draws = X[posterior["basis"].values], model.predict_draws(new)
    for draw in (0, 19):
        at = posterior.isel(chain=1, draw=draw)
        f = RBF(at["kernel_lengthscale"].values)(new, centres) @ at["w"].values
        assert_allclose(draws[1, draw], f + at["intercept"].item(), atol=1e-6)
    variable, value = model.to_pymc()["kernel_lengthscale"], widths.values[0, 0]
    logs = stats.multivariate_normal(np.log(X.std(axis=0) * 2**0.5), 4 * (0.6 + 0.4 * np.eye(2)))
    expected = logs.logpdf(np.log(value)) - np.log(value).sum()
    assert_allclose(pm.logp(variable, value).eval(), expected)


def test_one_factor_and_every_parameter_exclude_each_other():
    with pytest.raises(ValueError, match="leave out width_prior"):
        bk.RVR(sample_kernel=True, width_prior=1.0, **SHORT).fit(X, y)
