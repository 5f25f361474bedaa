"""The process's density, its rows left out and its optimisers, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import rosen, rosen_der
from scipy.special import logsumexp

from bayeskern.fitting.options import default_kernel
from bayeskern.kernels import RBF, Linear, Matern
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.model.data import TrainingData
from bayeskern.model.groups import Membership
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.process.density import Batch, ProcessDensity, ProcessLikelihood
from bayeskern.process.inducing import ScaledProcess
from bayeskern.process.optimizers import adam, climb, climb_informed
from bayeskern.support.rows import fixed_sample

N_ROWS, SIGNAL_SCALE = 24, 3.0
rng = np.random.default_rng(0)
X = rng.normal(size=(N_ROWS, 3))
Y = np.column_stack([X @ [1.0, -1.0, 0.5], np.sin(X[:, 0]) + X[:, 1]])
Y += rng.normal(0.4, 0.2, Y.shape)
WEIGHTS, GROUPS = rng.integers(1, 4, N_ROWS) * 1.0, np.arange(N_ROWS) % 4
SCALE, NOISE_SD = np.array([2.0, 0.5]), np.array([0.3, 0.6])
FORMS = {
    "rbf": RBF(),
    "sum": Matern() + Linear(),
    "default": default_kernel(is_augmented=True),
}
SETTINGS = {
    "plain": {},
    "weights": {"weights": WEIGHTS},
    "groups": {"groups": GROUPS},
    "level": {"has_level": True},
    "all": {"weights": WEIGHTS, "groups": GROUPS, "has_level": True, "anchor": 3 * X[:1]},
}


def problem(form, noise_sd, weights=1 + 0 * WEIGHTS, groups=None, has_level=False, anchor=None):
    """Return a density, a batch of all the rows, and a point."""
    kernel = form.initialized(X, Y)
    prior = KernelPrior.on_parameters(form.free_parameters(), kernel, X)
    likelihood = ProcessLikelihood(Y / SCALE, SCALE, weights, has_level, noise_sd)
    members = None if groups is None else Membership.of(groups, 4, X, ())
    point = np.append(prior.start, [1.0, -0.5][: 1 + (groups is not None)])
    point += np.random.default_rng(1).normal(0, 0.3, len(point))
    return ProcessDensity(kernel, prior, SIGNAL_SCALE, anchor), Batch(X, likelihood, members), point


def by_scipy(density, batch, point, noise_sds):
    """Return log p(τ), and each output's log density at its noise_sds, where weights are copies."""
    logs, log_taus = np.split(point, [len(density.prior.means)])
    kernel, taus = density.prior.kernel_at(density.kernel, logs), np.exp(log_taus)
    rows = np.repeat(np.arange(N_ROWS), batch.likelihood.weights.astype(int))
    size = kernel.diag(X if density.anchor is None else density.anchor).max()
    K = taus[0] ** 2 * kernel(X[rows]) / size
    if batch.groups is not None:
        K += taus[1] ** 2 * np.equal.outer(GROUPS[rows], GROUPS[rows])
    if batch.likelihood.has_level:
        centring = np.eye(len(rows)) - 1 / len(rows)
        K = centring @ K @ centring + 1
    normal, sds = stats.multivariate_normal(cov=K + np.eye(len(rows))), noise_sds * SCALE
    outputs = normal.logpdf(Y[rows].T / sds[..., None]) - len(rows) * np.log(sds)
    return np.sum(stats.halfcauchy.logpdf(taus, scale=SIGNAL_SCALE) + log_taus), outputs


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("form", FORMS)
def test_the_value_is_a_multivariate_normals(form, setting):
    density, batch, point = problem(FORMS[form], NOISE_SD, **SETTINGS[setting])
    log_prior, outputs = by_scipy(density, batch, point, NOISE_SD)
    assert density(point, batch).value == pytest.approx(log_prior + outputs.sum(), abs=1e-5)


@pytest.mark.parametrize("setting", SETTINGS)
def test_an_unknown_noise_is_integrated_out(setting):
    density, batch, point = problem(FORMS["default"], None, **SETTINGS[setting])
    log_sds, step = np.linspace(-5, 4, 400, retstep=True)
    sds = np.exp(log_sds)[:, None]
    log_prior, outputs = by_scipy(density, batch, point, sds)
    outputs = logsumexp(outputs + stats.halfcauchy.logpdf(sds), axis=0, b=step * sds)
    assert density(point, batch).value == pytest.approx(log_prior + outputs.sum(), abs=1e-4)


@pytest.mark.parametrize("noise_sd", [NOISE_SD, None], ids=["fixed", "integrated"])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("form", FORMS)
def test_the_gradient_matches_differences(form, setting, noise_sd):
    density, batch, point = problem(FORMS[form], noise_sd, **SETTINGS[setting])
    steps = 1e-5 * np.eye(len(point))
    rises = [density(point + s, batch).value - density(point - s, batch).value for s in steps]
    gradient = density(point, batch, with_gradient=True).gradient
    assert_allclose(gradient, np.divide(rises, 2e-5), rtol=1e-4, atol=1e-4)


def test_the_default_kernel_is_tested_with_its_further_columns():
    assert FORMS["default"].initialized(X, Y).left.n_further == 2


def test_a_point_that_overflows_has_no_density():
    density, batch, point = problem(Linear(), None)
    value, gradient, solutions = density(point - 1e3, batch, with_gradient=True)
    assert (value, gradient.any(), solutions) == (-np.inf, False, [])


def refitted(K, noise, targets):
    """Return each row's residuals and its function's variance, from a fit to the other rows."""
    residuals, variances = np.zeros(targets.shape), np.zeros(len(K))
    for row, others in enumerate(~np.eye(len(K), dtype=bool)):
        gains = np.linalg.solve((K + np.diag(noise))[np.ix_(others, others)], K[others, row])
        residuals[:, row] = targets[:, row] - targets[:, others] @ gains
        variances[row] = K[row, row] - K[row, others] @ gains
    return residuals, variances


@pytest.mark.parametrize("has_level", [False, True])
def test_a_row_left_out_matches_a_refit(has_level):
    K = 4 * RBF(1.5)(X)
    solution = ProcessLikelihood(Y, np.ones(2), WEIGHTS, has_level, NOISE_SD).solve(K)
    residuals, variances = solution.left_out(1 / WEIGHTS)
    expected = refitted(K + 1e7 * has_level, 1 / WEIGHTS, Y.T)  # a level that is all but flat
    assert_allclose(residuals, expected[0], atol=1e-6)
    assert_allclose(variances, np.outer(NOISE_SD**2, expected[1]), rtol=1e-6)


@pytest.mark.parametrize("level_variance", [0.0, 9.0])
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["no groups", "groups"])
@pytest.mark.parametrize("count", [7, N_ROWS])
def test_a_row_left_out_through_inducing_rows_matches_a_refit(count, groups, level_variance):
    names = None if groups is None else np.unique(groups)
    data = TrainingData.of(X, Y, conditions=Conditions(groups=groups), group_names=names)
    kernel, noise = Matern(1.5) + Linear(2.0), 0.1 / WEIGHTS
    inducing = ScaledProcess(data, (count, 1), kernel, np.array([2.0]), 0.7, level_variance)
    exact, chosen = 2 * kernel(data.X), data.centre_rows[fixed_sample(N_ROWS, count)]
    K = exact[:, chosen] @ np.linalg.solve(exact[np.ix_(chosen, chosen)], exact[chosen])
    np.fill_diagonal(K, exact.diagonal())
    if groups is not None:
        K += 0.7**2 * np.equal.outer(data.conditions.groups, data.conditions.groups)
    residuals, variances = inducing.left_out(data.y, noise)
    expected = refitted(K + level_variance, noise, data.y)
    assert_allclose(residuals, expected[0], atol=1e-6)
    assert_allclose(variances, [expected[1]] * 2, rtol=1e-6)


@pytest.mark.parametrize("height", [0.0, -1e8])
def test_climbing_follows_a_curved_ridge_in_any_units(height):
    units = np.array([1e-4, 1e3])

    def objective(point):
        return height - rosen(point / units), -rosen_der(point / units) / units

    point, value = climb(objective, np.array([-1.2, 1.0]) * units, units, tolerance=1e-7)
    assert_allclose(point, units, rtol=5e-3)
    assert value == pytest.approx(height, abs=1e-5)


def test_climbing_steps_back_from_where_there_is_no_density():
    def objective(point):
        return (
            (-np.inf, np.zeros(1)) if point[0] > 2 else (-5 * (point[0] - 1) ** 2, 10 - 10 * point)
        )

    point, value = climb(objective, np.zeros(1), np.ones(1), tolerance=1e-6)
    assert_allclose([*point, value], [1, 0], atol=1e-3)


@pytest.mark.parametrize("reach", [0.5, np.inf])
def test_an_informed_climb_integrates_a_normal_density(reach):
    normal = stats.multivariate_normal([3.0, -2.0], [[1.0, 0.0099], [0.0099, 1e-4]])
    precision, visited = np.linalg.inv(normal.cov), []

    def derivatives(point):
        visited.append(point)
        return 7 + normal.logpdf(point), precision @ (normal.mean - point), precision

    mode, gain = climb_informed(derivatives, np.zeros(2), np.full(2, 10.0), reach, 25)
    assert np.abs(visited[1]).max() == pytest.approx(min(reach, 3))
    assert_allclose([*mode.point, mode.log_z, gain], [3, -2, 7, 0], atol=1e-4)
    assert_allclose(mode.covariance, normal.cov)


def test_adam_finds_the_top_from_noisy_gradients():
    top, curvatures, rng = np.array([2.0, -3.0]), np.array([1e3, 1e-3]), np.random.default_rng(0)

    def gradient(point, step):
        return curvatures * (top - point + rng.normal(0, 0.5, 2))

    # The last quarter's 100 gradients place the top to 0.05.
    assert_allclose(adam(gradient, np.zeros(2), np.full(2, 0.1), 400), top, atol=0.15)
