"""A process's marginal likelihood, against its own graph and against quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Periodic
from bayeskern.mcmc.engine import CollapsedSampler
from bayeskern.process.marginal import JointDensity, log_marginal_likelihood

rng = np.random.default_rng(0)
x = rng.uniform(-3, 3, (14, 1))
y = 5 + 2 * np.sin(x[:, 0]) + 0.4 * rng.standard_normal(14)


def sampled_model(estimator, weights=None):
    fit = estimator.fit(x, y, sample_weight=weights).fits_[0]
    return replace(fit.options, engine=CollapsedSampler()).model(fit.model.data, fit.tuning.kernel)


@pytest.mark.parametrize("settings", [{}, {"noise_std": 0.5}, {"fit_intercept": False}])
def test_the_gradient_is_the_densitys(settings):
    kernel = RBF() * Periodic() + Linear()
    model = sampled_model(bk.GPR(kernel, calibrate=False, **settings), 1 + np.arange(14) % 3)
    density = JointDensity.of(model)
    point = density.start() + 0.1
    expected = approx_fprime(point, density, 1e-6)
    np.testing.assert_allclose(density.with_gradient(point)[1], expected, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def grid():
    """The joint density of y with log width, log τ and log σ, from the stated priors."""
    axes = np.linspace(-7, 8, 61), np.linspace(-7, 9, 65), np.linspace(-6, 3, 73)
    tau, sigma = np.meshgrid(*map(np.exp, axes[1:]), indexing="ij")
    centring, logs = np.eye(14) - 1 / 14, []
    for log_width in axes[0]:
        values, vectors = np.linalg.eigh(centring @ RBF(np.exp(log_width))(x) @ centring)
        spread = sigma[..., None] * np.sqrt(tau[..., None] ** 2 * np.maximum(values, 0) + 1)
        log = stats.norm.logpdf((y - y.mean()) @ vectors, 0, spread).sum(axis=-1)
        log += (
            stats.norm.logpdf(log_width, np.log(x.std()), 2) - np.log1p(14) / 2
        )  # the level's share
        log += stats.halfcauchy.logpdf(tau, scale=3) + stats.halfcauchy.logpdf(sigma, scale=y.std())
        logs.append(log + np.log(tau * sigma))
    return axes, np.array(logs)


def test_importance_sampling_matches_quadrature(grid):
    axes, logs = grid
    exact = logsumexp(logs) + np.log([own[1] - own[0] for own in axes]).sum()
    found = log_marginal_likelihood(sampled_model(bk.GPR(RBF())), np.random.default_rng(0), 0.02)
    assert found.se <= 0.02
    assert found.log_z == pytest.approx(exact, abs=4 * found.se)


@pytest.mark.parametrize("inference", ["mcmc", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_samplers_find_the_posterior_of_the_width_and_the_noise(grid, inference):
    axes, logs = grid
    shares = np.exp(logs - logsumexp(logs))
    model = bk.GPR(RBF(), inference=inference, chains=2, random_state=0, n_jobs=1).fit(x, y)
    for axis, name in enumerate(["kernel_lengthscale", "w_global", "sigma"]):
        marginal = shares.sum(axis=tuple({0, 1, 2} - {axis}))
        mean = marginal @ axes[axis]
        sd = np.sqrt(marginal @ (axes[axis] - mean) ** 2)
        found = np.log(model.idata_.posterior[name].values)
        assert found.mean() == pytest.approx(mean, abs=0.3 * sd)  # four errors at an ESS of 180
