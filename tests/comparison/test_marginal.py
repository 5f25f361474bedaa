"""The marginal likelihood against quadrature, written here from the priors' definitions."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln, log_expit, logsumexp
from sklearn.linear_model import Ridge

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.mcmc.annealing import bridge

PRIORS = ["ard", "student_t", "horseshoe", "regularized_horseshoe", "lasso", "ridge"]
LOG_VARIANCES = np.linspace(-36, 20, 141)
EDGES = np.concatenate([[-np.inf], (LOG_VARIANCES[1:] + LOG_VARIANCES[:-1]) / 2, [np.inf]])
VARIANCES = np.concatenate([[0.0], np.exp(LOG_VARIANCES)])  # the atom comes first
QUADRATURE_ERROR = 0.01
LOCAL_CDF = {
    "ard": stats.invgamma(2, scale=2).cdf,
    "student_t": stats.invgamma(1, scale=1).cdf,
    "horseshoe": lambda value: stats.halfcauchy.cdf(np.sqrt(value)),
    "lasso": stats.expon(scale=2).cdf,
    "ridge": lambda value: value >= 1.0,
}


@cache
def variance_masses(prior, n_bases, are_labels=False):
    """The prior mass of one or two bases' variances on the grid, enumerating the active sets."""
    scale = 1.0 if prior == "ard" else n_bases**-0.5
    tau = stats.halfnorm(0, 3) if are_labels and prior == "ard" else stats.halfcauchy(0, scale)
    shared = np.diff(tau.cdf(np.exp(EDGES / 2)))
    cdf = LOCAL_CDF[prior.removeprefix("regularized_")]
    active = np.diff(cdf(np.exp(EDGES - LOG_VARIANCES[:, None])).astype(float))
    active = np.pad(active, ((0, 0), (1, 0)))
    inactive = np.eye(1, len(VARIANCES)) * np.ones((len(shared), 1))
    total = 0.0
    for included in np.ndindex(*[2] * n_bases):
        count = sum(included)
        chance = (
            np.exp(betaln(1 + count, 1 + n_bases - count)) if prior == "ard" else count == n_bases
        )
        parts = [active if own else inactive for own in included]
        total += chance * np.einsum("t,ti->i" if n_bases == 1 else "t,ti,tj->ij", shared, *parts)
    return total


def over_slabs(prior, log_z_at):
    if not prior.startswith("regularized"):
        return log_z_at(VARIANCES)
    slabs = stats.invgamma(2, scale=8).ppf((np.arange(20) + 0.5) / 20)
    return logsumexp([log_z_at(VARIANCES / (1 + VARIANCES / c)) for c in slabs]) - np.log(20)


def standardized(columns, center=True):
    columns = columns - center * columns.mean(axis=0)
    return columns / np.sqrt(np.mean(columns**2, axis=0))


def regression_log_z(columns, y, prior, intercept=True):
    """The level has prior N(mean of y, σ²), and σ is HalfCauchy(sd of y)."""
    n, y = len(y), y - intercept * y.mean()
    columns, scale = standardized(columns, intercept), np.sqrt(np.mean(y**2))
    gram, (p, q) = columns.T @ columns, columns.T @ y
    sigma = scale * np.exp(np.linspace(-8, 6, 400))
    misfits = np.geomspace(1e-4, 1, 500) * (y @ y)
    heights = -n / 2 * np.log(2 * np.pi * sigma**2) - misfits[:, None] / (2 * sigma**2)
    heights += stats.halfcauchy(scale=scale).logpdf(sigma) + np.log(sigma * 14 / 399)
    over_noise = logsumexp(heights, axis=1) - intercept * np.log(1 + n) / 2

    def log_z_at(variances):
        u, v = np.meshgrid(variances, variances, indexing="ij")
        det = (1 + u * n) * (1 + v * n) - u * v * gram[0, 1] ** 2
        explained = u * p**2 * (1 + v * n) + v * q**2 * (1 + u * n) - 2 * u * v * p * q * gram[0, 1]
        fit = np.interp(np.log(y @ y - explained / det), np.log(misfits), over_noise)
        return logsumexp(fit - np.log(det) / 2, b=variance_masses(prior, 2))

    return over_slabs(prior, log_z_at)


def weight_cells(variances, grid):
    edges = np.concatenate([[-np.inf], (grid[1:] + grid[:-1]) / 2, [np.inf]])
    return np.diff(stats.norm.cdf(edges / np.sqrt(variances[:, None] + 1e-300)))


def binary_log_z(columns, y, prior):
    levels, grid = np.linspace(-6, 6, 41), np.linspace(-9, 9, 121)
    b, u, v = np.meshgrid(levels, grid, grid, indexing="ij", sparse=True)
    rows = zip(standardized(columns), 2 * y - 1, strict=True)
    logs = sum(log_expit(sign * (b + u * x[0] + v * x[1])) for x, sign in rows)
    likelihood = np.tensordot(stats.norm(0, 10).pdf(levels) * 0.3, np.exp(logs), 1)

    def log_z_at(variances):
        cells = weight_cells(variances, grid)
        return np.log(np.sum(variance_masses(prior, 2, True) * (cells @ likelihood @ cells.T)))

    return over_slabs(prior, log_z_at)


@pytest.fixture(scope="module")
def tiny():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(24, 2)) @ [[1.0, 0.5], [0.0, 1.0]]
    signal = 1.2 * X[:, 0]
    labels = (signal + rng.logistic(size=24) > 0).astype(int)
    return X, 50 + 7 * (signal + rng.normal(size=24)), labels


def assert_close(found, exact):
    assert found.reliable
    assert found.se < 0.2
    assert abs(found.log_z - exact) < 3 * found.se + QUADRATURE_ERROR


def every_prior(quick):
    return [p if p in quick else pytest.param(p, marks=pytest.mark.slow) for p in PRIORS]


@pytest.mark.parametrize("prior", every_prior(["ard", "horseshoe", "ridge"]))
def test_regression_matches_quadrature(tiny, prior):
    X, y, _ = tiny
    found = bk.marginal_likelihood(bk.ARDRegressor(prior=prior), X, y, tolerance=0.15)
    assert_close(found, regression_log_z(X, y, prior))


@pytest.mark.parametrize("prior", every_prior(["ard"]))
def test_classification_matches_quadrature(tiny, prior):
    X, _, labels = tiny
    found = bk.marginal_likelihood(bk.ARDClassifier(prior=prior), X, labels, tolerance=0.15)
    assert_close(found, binary_log_z(X, labels, prior))


@pytest.mark.slow
def test_three_classes_match_quadrature(tiny):
    X, y, _ = tiny
    labels, x = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3])), standardized(X[:, 0], False)
    grid = np.sinh(np.linspace(-3.5, 3.5, 91))
    w = np.stack(np.meshgrid(grid, grid, grid, indexing="ij"))
    logs = sum(w[k] * at - logsumexp(w * at, axis=0) for at, k in zip(x, labels, strict=True))
    masses = variance_masses("ard", 1, True) @ weight_cells(VARIANCES, grid)
    exact = np.log(np.exp(logs) @ masses @ masses @ masses)
    model = bk.ARDClassifier(fit_intercept=False)
    assert_close(bk.marginal_likelihood(model, X[:, :1], labels, tolerance=0.15), exact)


@pytest.mark.slow
def test_the_width_is_integrated_out():
    X = np.repeat([[0.0], [1.0]], 8, axis=0)
    y = 3 - 6 * X[:, 0] + np.random.default_rng(0).normal(size=16)
    widths = 3.0 * np.exp(stats.norm.ppf((np.arange(100) + 0.5) / 100))
    each = [regression_log_z(RBF(width)(X, X[[0, -1]]), y, "ard", False) for width in widths]
    exact, model = logsumexp(each) - np.log(100), bk.RVR(RBF(3.0), fit_intercept=False)
    found = bk.marginal_likelihood(model, X, y, width_prior=1.0, tolerance=0.15)
    assert_close(found, exact)
    assert abs(exact - each[50]) > 6 * found.se  # holding the width would have failed


@pytest.mark.slow
@pytest.mark.parametrize("is_regression", [True, False])
def test_smc_on_the_graph_agrees(tiny, is_regression):
    X, y, labels = tiny
    model, y = (bk.ARDRegressor(), y) if is_regression else (bk.ARDClassifier(), labels)
    ours, theirs = (bk.marginal_likelihood(model, X, y, method=m) for m in ("annealing", "smc"))
    assert theirs.reliable
    assert abs(ours.log_z - theirs.log_z) < 3 * np.hypot(ours.se, theirs.se)


@pytest.mark.slow
def test_standard_errors_are_honest(tiny):
    X, y, _ = tiny
    runs = [bk.marginal_likelihood(bk.ARDRegressor(), X, y, random_state=s) for s in range(30)]
    scores = np.array([(run.log_z - regression_log_z(X, y, "ard")) / run.se for run in runs])
    assert abs(scores.mean()) < 3 / np.sqrt(30)
    assert 0.6 < scores.std() < 1.45


@pytest.mark.slow
def test_sinc_reaches_a_fifth_of_a_nat():
    found = bk.marginal_likelihood(bk.RVR(RBF(2.0)), *bk.datasets.make_sinc(100, random_state=0))
    assert found.reliable
    assert found.se <= 0.2


def test_outputs_add_and_threads_change_nothing(tiny):
    X, y, _ = tiny
    Y = np.column_stack([y, 1e-4 * y[::-1]])
    serial, threaded = (bk.marginal_likelihood(bk.ARDRegressor(), X, Y, n_jobs=n) for n in (1, 2))
    assert serial.log_z == threaded.log_z
    assert_close(serial, sum(regression_log_z(X, column, "ard") for column in Y.T))


def test_a_starved_run_says_so_and_states_its_priors():
    X, y = bk.datasets.make_sinc(300, noise=1e-3, random_state=0)
    with pytest.warns(bk.SamplingWarning, match="Raise max_sweeps"):
        found = bk.marginal_likelihood(bk.RVR(RBF(), max_centres=60), X, y, max_sweeps=2_000)
    assert not found.reliable
    assert not found.is_tuned
    assert "kernel_lengthscale log-normal" in " ".join(found.stated)
    assert "Unreliable" in str(found)


@given(st.floats(-1e4, 1e4), st.floats(0.1, 2.0))
def test_the_bridge_recovers_gaussian_work(log_z, sd):
    noise = sd * np.random.default_rng(0).normal(size=(2, 400))
    found = bridge(log_z - sd**2 / 2 + noise[0], log_z + sd**2 / 2 + noise[1])
    assert abs(found.log_z - log_z) < 3 * found.se < 0.2 * sd


@pytest.mark.parametrize(
    ("estimator", "settings", "message"),
    [
        (Ridge(), {}, "needs an RVR"),
        (bk.RVR(), {"method": "ais"}, "method must be"),
        (bk.RVR(), {"tolerance": 0}, "tolerance"),
        (bk.RVR(), {"max_sweeps": 5}, "max_sweeps"),
        (bk.ARDRegressor(), {"width_prior": 1.0}, "length scale"),
    ],
)
def test_refusals(tiny, estimator, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bk.marginal_likelihood(estimator, *tiny[:2], **settings)


def one_basis_log_z(x, prior, log_likelihood, weights, unit=1.0):
    """For f = w·x with no intercept. ``log_likelihood`` takes f as weights × rows."""
    masses = variance_masses(prior, 1) @ weight_cells(VARIANCES * unit**2, weights)
    return logsumexp(log_likelihood(np.outer(weights, standardized(x, False))), b=masses)


def quantiles(distribution, count):
    return distribution.ppf((np.arange(count) + 0.5) / count)


def counts_log_z(x, y, prior, dispersions):
    """The level has prior N(log of the mean count, 10²), and a dispersion of 0 is Poisson."""
    centre, grid = np.log((y.sum() + 0.5) / len(y)), np.linspace(-3, 3, 121)
    rates = np.exp(centre + grid[:, None, None] + np.outer(grid, standardized(x)))
    masses = variance_masses(prior, 1) @ weight_cells(VARIANCES, grid)
    masses = np.outer(stats.norm(0, 10).pdf(grid) * 0.05, masses)
    counts = (
        stats.nbinom(1 / d, 1 / (1 + d * rates)) if d else stats.poisson(rates) for d in dispersions
    )
    each = [logsumexp(own.logpmf(y).sum(axis=-1), b=masses) for own in counts]
    return logsumexp(each) - np.log(len(each))


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["ard", "horseshoe"])
@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_counts_match_quadrature(tiny, likelihood, prior):
    x = tiny[0][:, 0]
    y = np.random.default_rng(0).negative_binomial(3, 3 / (3 + np.exp(1.5 + 0.8 * x)))
    dispersions = [0.0] if likelihood == "poisson" else quantiles(stats.expon, 100)
    model = bk.ARDRegressor(likelihood=likelihood, prior=prior)
    found = bk.marginal_likelihood(model, x[:, None], y, tolerance=0.12)
    assert_close(found, counts_log_z(x, y, prior, dispersions))


@pytest.mark.slow
def test_student_t_noise_matches_quadrature(tiny):
    x = tiny[0][:, 0]
    y = 7 * (1.2 * x + np.random.default_rng(0).standard_t(3, len(x)))
    model = bk.ARDRegressor(likelihood="student_t", fit_intercept=False).fit(x[:, None], y)
    scale, weights = model.fits_[0].model.scale[0], np.linspace(-30, 30, 301)
    nus = 2.1 + quantiles(stats.gamma(2, scale=10), 30)[:, None, None]

    def given(sigma):
        def log_likelihood(f):
            return logsumexp(stats.t.logpdf(y, nus, f, sigma).sum(axis=-1), axis=0, b=1 / 30)

        return one_basis_log_z(x, "ard", log_likelihood, weights, sigma)

    exact = logsumexp([given(sigma) for sigma in quantiles(stats.halfcauchy(0, scale), 60)])
    assert_close(bk.marginal_likelihood(model, x[:, None], y, tolerance=0.18), exact - np.log(60))


@pytest.mark.slow
def test_the_width_is_integrated_out_for_three_classes():
    """With two distinct inputs, each class's two values of f are normal given the variances."""
    X, counts = np.repeat([[0.0], [1.0]], 12, axis=0), np.array([[10, 1, 1], [1, 9, 2]])
    labels = np.repeat(np.tile([0, 1, 2], 2), counts.ravel())
    rng, size = np.random.default_rng(0), (2_000_000, 3, 2)
    included = rng.random(size) < rng.random((*size[:2], 1))
    w = included * rng.standard_t(4, size) * np.abs(rng.normal(0, 3, (*size[:2], 1)))

    def log_z(widths):
        near = np.exp(-0.5 / widths**2)
        f = (w + near * w[..., ::-1]) / np.sqrt((1 + near**2) / 2)
        logs = np.sum((f - logsumexp(f, axis=1, keepdims=True)) * counts.T, axis=(1, 2))
        return logsumexp(logs) - np.log(len(logs))

    exact, model = (
        log_z(3.0 * rng.lognormal(size=(size[0], 1, 1))),
        bk.RVC(RBF(3.0), fit_intercept=False),
    )
    found = bk.marginal_likelihood(model, X, labels, width_prior=1.0, tolerance=0.18)
    assert_close(found, exact)
    assert abs(exact - log_z(3.0)) > 6 * found.se  # holding the width would have failed
