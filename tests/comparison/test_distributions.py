"""Student-t noise and counts keep their own distribution in every score, interval and picture."""

from functools import cache

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayeskern as bk
from bayeskern.comparison.averaging import AveragedRegressor
from bayeskern.kernels import RBF
from bayeskern.likelihoods.distributions.derived import Empirical
from bayeskern.validation import Predictions

both = pytest.mark.parametrize("likelihood", ["student_t", "poisson"])


def rows(likelihood, count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-10, 10, (count, 1))
    curve = np.sinc(X[:, 0] / np.pi)
    if likelihood == "poisson":
        return X, rng.poisson(np.exp(2 * curve)).astype(float)
    return X, curve + 0.1 * rng.standard_t(2.5, count)


@cache
def fitted(likelihood, width=2.0):
    return bk.RVR(RBF(width), likelihood=likelihood).fit(*rows(likelihood, 100, 0))


def exact(model, X, y, what):
    """Return the "density" or "cdf" from the variance's parts, by SciPy and quadrature."""
    mean, parts = model.predict(X), model.predict_variance(X)
    if model.likelihood == "gaussian":
        own = stats.norm(mean, np.sqrt(sum(parts)))
        return own.cdf(y) if what == "cdf" else own.pdf(y)
    if model.likelihood == "poisson":
        own = stats.nbinom(mean**2 / (sum(parts) - mean), mean / sum(parts))
        return own.cdf(y) if what == "cdf" else own.pmf(y)
    noise = stats.t(model.nu_, mean, model.noise_std_)
    sd = np.sqrt(parts.weights + parts.held_out + parts.unfamiliar)
    z = np.linspace(-8, 8, 801)[:, None]
    values = (noise.cdf if what == "cdf" else noise.pdf)(y - sd * z)
    return integrate.trapezoid(values * stats.norm.pdf(z), z, axis=0)


def assert_central(cdf, ends, prob, is_count):
    for end, level in zip(ends, [0.5 - prob / 2, 0.5 + prob / 2], strict=True):
        if is_count:
            assert_array_equal(end, np.round(end))
            assert np.all((cdf(end - 1) < level) & (level <= cdf(end)))
        else:
            assert_allclose(cdf(end), level, atol=1e-5)


@both
def test_the_estimators_intervals_and_surprise(likelihood):
    model, (X, y), is_count = fitted(likelihood), rows(likelihood, 50, 1), likelihood == "poisson"
    ends = model.predict_interval(X, 0.8)
    assert_central(lambda at: exact(model, X, at, "cdf"), ends, 0.8, is_count)
    tail = np.minimum(exact(model, X, y, "cdf"), 1 - exact(model, X, y - is_count, "cdf"))
    assert_allclose(model.surprise(X, y), -np.log(np.minimum(2 * tail, 1)), atol=1e-3)


@both
def test_report_scores_the_models_own_distribution(likelihood):
    model, (X, y) = fitted(likelihood), rows(likelihood, 200, 1)
    lower, upper = model.predict_interval(X, 0.8)
    right = {
        "log_score": np.log(exact(model, X, y, "density")).mean(),
        "coverage": np.mean((lower <= y) & (y <= upper)),
        "interval_width": np.mean(upper - lower),
    }
    several = MultiOutputRegressor(model)
    several.estimators_ = [model, model]
    piped = make_pipeline(FunctionTransformer(), model)
    for estimator, target in [(model, y), (piped, y), (several, np.column_stack([y, y]))]:
        table = bk.metrics.report(estimator, X, target, prob=0.8)
        for name, value in right.items():
            assert_allclose(table[name], value, atol=1e-4)


@both
def test_compare_keeps_each_folds_and_outputs_distribution(likelihood):
    X, y = rows(likelihood, 61, 2)
    Y, model = np.column_stack([y, 2 * y]), bk.RVR(RBF(2.0), likelihood=likelihood)
    result = bk.compare({"own": model}, X, Y, cv=2)
    folds = [(clone(model).fit(X[s.train], Y[s.train]), s.test) for s in result.splits]
    ends = np.hstack([fit.predict_interval(X[test]) for fit, test in folds])
    surprise = np.vstack([fit.surprise(X[test], Y[test]) for fit, test in folds])
    held_out = result.held_out["own"]
    assert_allclose(held_out.interval(), ends)
    assert_allclose(held_out.output(1).interval(), ends[..., 1:])
    assert_allclose(held_out.covering_prob(), 1 - np.exp(-surprise), atol=1e-12)


@pytest.mark.parametrize(
    ("likelihood", "other"), [("student_t", "gaussian"), ("poisson", "poisson")]
)
def test_the_average_mixes_the_models_own_distributions(likelihood, other):
    second = bk.RVR(RBF(8.0), likelihood=other).fit(*rows(likelihood, 30, 3))
    models, weights = {"a": fitted(likelihood), "b": second}, {"a": 0.7, "b": 0.3}
    average, (X, y) = AveragedRegressor(models, weights), rows(likelihood, 50, 1)

    def mixed(at, what="cdf"):
        return sum(weights[name] * exact(models[name], X, at, what) for name in models)

    assert_central(mixed, average.predict_interval(X, 0.9), 0.9, likelihood == "poisson")
    score = bk.metrics.report(average, X, y)["log_score"]
    assert_allclose(score, np.log(mixed(y, "density")).mean(), atol=1e-4)


def test_an_impossible_count_scores_very_badly_but_finitely():
    seen = Predictions.of(fitted("poisson"), np.zeros((2, 1)), [-1.0, 2.5])
    assert np.all(np.isfinite(seen.log_density) & (seen.log_density < -1e9))


def test_simulated_counts_have_whole_ends_that_are_never_negative():
    draws = np.random.default_rng(0).poisson([0.5, 4.0], (20_000, 2))
    assert_array_equal(Empirical(draws).interval(0.9), stats.poisson([0.5, 4.0]).interval(0.9))


@pytest.mark.parametrize("exact", [stats.gamma(3), stats.poisson(1.5), stats.poisson(900)])
def test_draws_give_a_density_near_the_true_one(exact):
    found = Empirical(exact.rvs((2_000, 1), random_state=0))
    y = exact.rvs((1_000, 1), random_state=1)
    right = (exact.logpmf if found.is_discrete else exact.logpdf)(y)
    assert abs(np.mean([found.log_density(value) for value in y]) - right.mean()) < 0.02
    assert -30 < found.log_density(exact.ppf(0.5) + 1_000) < -10


def test_kernel_ridge_predicts_students_distribution():
    X, y = rows("student_t", 12, 0)
    Y = np.column_stack([y, 3 * y])
    model = bk.KernelRidge(RBF(2.0)).fit(X, Y)
    found, (mean, sd) = model.predict_distribution(X), model.predict(X, return_std=True)
    right = stats.t(11, mean, sd)  # the intercept takes one degree of freedom
    assert_allclose([found.mean, found.std], [mean, sd])
    assert_allclose(found.interval(0.9), right.interval(0.9))
    assert_allclose([found.cdf(Y), found.log_density(Y)], [right.cdf(Y), right.logpdf(Y)])
    assert_allclose(bk.metrics.report(model, X, Y)["log_score"], right.logpdf(Y).mean(axis=0))
    assert stats.kstest(right.cdf(found.sample(100, 0)).ravel(), "uniform").pvalue > 0.01


def test_every_classifier_with_probabilities_has_a_distribution():
    X, y = rows("student_t", 60, 0)
    labels = np.where(X[:, 0] + 30 * y > 5, "high", "low")
    result = bk.compare(
        [bk.ARDClassifier(), bk.SparseDiscriminantAnalysis(l1=0.01)], X, labels, cv=2
    )
    for model in [*result.models.values(), result.average()]:
        own = model.predict_proba(X)[labels[:, None] == model.classes_]
        assert_allclose(model.predict_distribution(X).log_density(labels), np.log(own))


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.parametrize("likelihood", ["student_t", "negative_binomial"])
@pytest.mark.slow
def test_psis_loo_predicts_as_a_refit_without_the_row(likelihood):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (30, 1))
    y = (
        X[:, 0] + rng.standard_t(5, 30)
        if likelihood == "student_t"
        else rng.poisson(np.exp(2 + X[:, 0]))
    )
    model = bk.ARDRegressor(
        likelihood=likelihood, inference="mcmc", chains=2, thin=1, random_state=0
    )
    found = bk.compare({"own": model}, X, y, method="loo").held_out["own"]
    row = found.log_density.argmin()
    refit = model.fit(np.delete(X, row, 0), np.delete(y, row)).predict_distribution(X[[row]])
    # Two runs of 1,000 draws give these to a few hundredths of an sd.
    assert found.predicted[row, 0] == pytest.approx(refit.mean[0], abs=0.1 * refit.std[0])
    assert found.log_density[row, 0] == pytest.approx(refit.log_density(y[[row]])[0], abs=0.3)
    ends = np.array(found.interval(0.8))[:, row]
    assert_allclose(ends, refit.interval(0.8), atol=max(0.15 * refit.std[0], refit.is_discrete))


@both
def test_pictures_show_the_models_own_intervals(likelihood):
    model, (X, y) = fitted(likelihood), rows(likelihood, 200, 1)
    ax = bk.plots.plot_fit(model, X, y, prob=0.8, ax=Figure().subplots())
    x, height = ax.collections[0].get_paths()[0].vertices.T
    gaps = np.abs(np.array(model.predict_interval(x[:, None], 0.8)) - height)
    assert gaps.min(axis=0).max() < 1e-4
    levels, shares = (
        bk.plots.plot_calibration(model, X, y, ax=Figure().subplots()).lines[1].get_data()
    )
    for at in (30, 60, 90):
        assert shares[at] == bk.metrics.coverage(y, *model.predict_interval(X, levels[at]))


@both
def test_forecasts_draw_the_models_own_noise(likelihood):
    rng, is_count = np.random.default_rng(0), likelihood == "poisson"
    series = rng.poisson(1.5, 200) if is_count else rng.standard_t(2.5, 200)
    inner = bk.RVR("linear", likelihood=likelihood)
    forecaster = bk.Forecaster(inner, lags=1, n_paths=20_000).fit(series)
    paths, last = forecaster.simulate(3), series[-1:, None].astype(float)
    for value in (-1.0, 0.0, 1.0, 3.0):
        chance = exact(forecaster.estimator_, last, value, "cdf")[0]
        assert np.mean(paths[:, 0] <= value) == pytest.approx(chance, abs=0.012)  # 3.4 se at most
    assert not is_count or np.all((paths >= 0) & (paths == np.round(paths)))
