"""Error bars, limits, exposures, groups and ordered classes, against independent algebra."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import optimize, stats
from scipy.special import expit

import bayeskern as bk
from bayeskern.kernels import RBF

N = 90
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2))
F, NOISE = X @ [1.0, -0.5], RNG.normal(size=N)
GROUPS, BARS, SPANS = np.arange(N) % 15, np.resize([0.05, 1.0], N), RNG.uniform(1e3, 1e4, N)
EFFECTS = RNG.normal(size=15)[GROUPS]
Y = F + 0.5 * NOISE
SIDES = (Y > 1).astype(int) - (Y < -1.5)
COUNTS, GRADES = (
    RNG.poisson(SPANS * np.exp(F / 2 - 7)),
    np.digitize(2 * F + RNG.logistic(size=N), [-2, 0, 1]),
)
CASES = {
    "y_std": ({}, F + BARS * NOISE, {"y_std": BARS}),
    "groups": ({}, Y + EFFECTS, {"groups": GROUPS}),
    "censored": ({}, np.clip(Y, -1.5, 1), {"censored": SIDES}),
    "lifetimes": ({"likelihood": "lognormal"}, np.exp(np.minimum(Y, 1)), {"censored": Y > 1}),
    "exposure": ({"likelihood": "poisson"}, COUNTS, {"exposure": SPANS, "groups": GROUPS}),
    "capped": ({"likelihood": "poisson"}, np.minimum(COUNTS, 8), {"censored": COUNTS > 8}),
    "varying": ({"noise": "varying"}, F + np.exp(X[:, 0] - 1) * NOISE, {}),
    "ordinal": ({"likelihood": "ordinal"}, GRADES, {"groups": GROUPS}),
    "classes": (
        {"likelihood": "categorical"},
        np.digitize(Y + EFFECTS, [-1, 1]),
        {"groups": GROUPS},
    ),
}


def fitted(name, **settings):
    own, y, facts = CASES[name]
    kind = bk.ARDClassifier if name in ("ordinal", "classes") else bk.ARDRegressor
    return kind(**own, **settings, random_state=0).fit(X, y, **facts)


def test_error_bars_give_the_process_with_that_noise():
    y = F + BARS * NOISE
    model = bk.GPR(RBF(2.0), noise_std=0, calibrate=False, fit_intercept=False).fit(
        X, y, y_std=BARS
    )
    K = model.signal_std_**2 * RBF(2.0)(X, X)
    total = K + np.diag(BARS**2)
    assert model.log_evidence_ == pytest.approx(
        stats.multivariate_normal(cov=total).logpdf(y), abs=1e-4
    )
    mean, covariance = model.predict(X, return_cov=True, y_std=BARS)
    np.testing.assert_allclose(mean, K @ np.linalg.solve(total, y), atol=1e-5)
    np.testing.assert_allclose(covariance, total - K @ np.linalg.solve(total, K), atol=1e-5)


def test_error_bars_let_the_precise_rows_decide():
    rng, grid = np.random.default_rng(0), np.linspace(-2.8, 2.8, 200)[:, None]
    x, bars = rng.uniform(-3, 3, (60, 1)), BARS[:60]
    model = bk.RVR().fit(x, np.sin(2 * x[:, 0]) + bars * rng.normal(size=60), y_std=bars)
    assert np.sqrt(np.mean((model.predict(grid) - np.sin(2 * grid[:, 0])) ** 2)) < 0.045


def test_groups_give_the_process_with_a_term_for_each():
    y, same = Y + EFFECTS, GROUPS[:, None] == GROUPS
    model = bk.GPR(RBF(2.0), calibrate=False, fit_intercept=False).fit(X, y, groups=GROUPS)
    K, noise = model.signal_std_**2 * RBF(2.0)(X, X), model.noise_std_**2 * np.eye(N)

    def log_evidence(sd):
        return stats.multivariate_normal(cov=K + sd**2 * same + noise).logpdf(y)

    sd = model.group_std_
    assert model.log_evidence_ == pytest.approx(log_evidence(sd), abs=1e-4)
    assert log_evidence(sd) > max(log_evidence(0.85 * sd), log_evidence(1.2 * sd))
    total = K + sd**2 * same + noise
    for groups, cross in ((GROUPS, K + sd**2 * same), (GROUPS + 100, K)):
        mean, covariance = model.predict(X, return_cov=True, groups=groups)
        exact = total - cross @ np.linalg.solve(total, cross)
        np.testing.assert_allclose(mean, cross @ np.linalg.solve(total, y), atol=1e-5)
        np.testing.assert_allclose(covariance, exact, atol=1e-5)
        draws = model.predict_draws(X, groups=groups).values.reshape(-1, N)
        np.testing.assert_allclose(draws.var(axis=0), np.diag(exact - noise), rtol=0.15)
    np.testing.assert_allclose(model.predict(X, True)[1] ** 2, exact.diagonal(), atol=1e-5)


@pytest.mark.slow
def test_columns_of_noise_that_vary_by_group_are_not_found():
    found, groups = [], np.arange(300) // 10
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = np.column_stack([rng.normal(size=300), rng.normal(size=(30, 2))[groups]])
        y = x[:, 0] + rng.normal(size=30)[groups] + rng.normal(0, 0.5, 300)
        table = bk.ARDRegressor().fit(x, y, groups=groups).summary().loc[[1, 2]]
        found += list(table["lower"] * table["upper"] > 0)
    assert sum(found) <= 7  # of 60; without the intercepts, about half


def test_thousands_of_groups_are_fitted():
    rng, groups = np.random.default_rng(0), np.arange(9_000) // 3
    x = rng.normal(size=(9_000, 2))
    y = x[:, 0] + 2 * rng.normal(size=3_000)[groups] + rng.normal(size=9_000)
    model = bk.ARDRegressor().fit(x, y, groups=groups)
    assert (model.group_std_, model.noise_std_) == pytest.approx((2, 1), rel=0.05)
    with pytest.raises(ValueError, match="3,000 groups"):
        model.set_params(inference="mcmc").fit(x, y, groups=groups)


def _tobit(f, rest):
    normal, y = stats.norm(f, np.exp(rest[0])), CASES["censored"][1]
    return np.choose(SIDES + 1, [normal.logcdf(y), normal.logpdf(y), normal.logsf(y)])


def _cumulative(f, rest):
    edges = np.array([-np.inf, 0, *np.cumsum(np.exp(rest)), np.inf])
    return np.log(expit(edges[GRADES + 1] - f) - expit(edges[GRADES] - f))


@pytest.mark.parametrize(
    ("model", "y", "facts", "log_likelihood"),
    [
        (bk.ARDRegressor(), *CASES["censored"][1:], _tobit),
        (
            bk.ARDRegressor(),
            COUNTS,
            {"exposure": SPANS},
            lambda f, _: stats.poisson.logpmf(COUNTS, SPANS / 1e3 * np.exp(f)),
        ),
        (bk.ARDClassifier(likelihood="ordinal"), GRADES, {}, _cumulative),
    ],
)
def test_strong_effects_are_those_of_maximum_likelihood(model, y, facts, log_likelihood):
    best = optimize.minimize(lambda p: -log_likelihood(p[0] + X @ p[1:3], p[3:]).sum(), np.zeros(5))
    np.testing.assert_allclose(np.ravel(model.fit(X, y, **facts).coef_), best.x[1:3], rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["evidence", pytest.param("mcmc", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_each_is_its_graph_and_survives_saving(name, inference, tmp_path):
    model = fitted(name, inference=inference, draws=5, chains=1, tune=5)
    facts = {key: value for key, value in CASES[name][2].items() if key != "censored"}
    expected = model.predict_distribution(X, **facts)
    bk.save(model, tmp_path / "model.nc", data=inference == "mcmc")
    found = bk.load(tmp_path / "model.nc").predict_distribution(X, **facts)
    np.testing.assert_allclose([found.mean, found.std], [expected.mean, expected.std], rtol=1e-12)
    if inference == "mcmc":
        tree = model.idata_
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            pointwise = pm.compute_log_likelihood(
                tree, model=model.to_pymc(), extend_inferencedata=False, progressbar=False
            )
        own = tree["log_density" if "log_density" in tree else "log_likelihood"]
        np.testing.assert_allclose(own["y"], pointwise["y"], rtol=1e-6, atol=1e-9)


def test_a_saved_model_knows_its_groups_without_their_labels(tmp_path):
    labels = np.array([f"patient {group}" for group in GROUPS])
    model = bk.ARDRegressor().fit(X, Y + EFFECTS, groups=labels)
    assert np.corrcoef(model.group_effects_.loc[labels, "effect"], EFFECTS)[0, 1] > 0.9
    bk.save(model, tmp_path / "model.nc")
    with xr.open_dataset(tmp_path / "model.nc", engine="h5netcdf") as file:
        assert b"patient" not in file["manifest"].values.tobytes()
    np.testing.assert_array_equal(
        bk.load(tmp_path / "model.nc").predict(X, groups=labels), model.predict(X, groups=labels)
    )


def test_batches_keep_their_conditions():
    y, model = F + BARS * NOISE, bk.ARDRegressor(calibrate=False)
    whole = model.fit(X, y, y_std=BARS).predict(X)
    model.fit(X[:60], y[:60], y_std=BARS[:60]).partial_fit(X[60:], y[60:], y_std=BARS[60:])
    np.testing.assert_allclose(model.predict(X), whole, atol=1e-3)


def test_ordered_labels_keep_their_order():
    words = np.array(["poor", "fair", "good", "best"])
    y = pd.Series(pd.Categorical(words[GRADES], words, ordered=True))
    by_number = (
        bk.ARDClassifier(likelihood="ordinal", calibrate=False)
        .fit(X, GRADES)
        .predict_distribution(X)
    )
    for likelihood, labels in (
        ("ordinal", y),
        (bk.likelihoods.Ordinal(order=list(words)), words[GRADES]),
    ):
        found = (
            bk.ARDClassifier(likelihood=likelihood, calibrate=False)
            .fit(X, labels)
            .predict_distribution(X)
        )
        np.testing.assert_allclose(found.cdf(words[GRADES]), by_number.cdf(GRADES), atol=1e-3)
        assert np.mean(found.quantile(0.5) == words[by_number.quantile(0.5)]) > 0.95
    with pytest.raises(ValueError, match="do not show their order"):
        bk.ARDClassifier(likelihood="ordinal").fit(X, words[GRADES])


@pytest.mark.parametrize(
    ("settings", "y", "facts", "message"),
    [
        ({"likelihood": "lognormal"}, np.arange(N) - 0.0, {}, "has 0 in row 0"),
        ({}, np.arange(N) / 2, {"exposure": SPANS}, "has 0.5 in row 1"),
        ({}, Y, {"y_std": BARS - 0.1}, "y_std must be 0 or more, but is -0.05 in row 0"),
        ({}, Y, {"y_std": BARS[1:]}, "y_std has shape"),
        ({}, Y, {"censored": GROUPS}, "censored must be .* in row 2"),
        ({}, Y, {"censored": True}, "Every row is censored"),
        ({"likelihood": "gaussian"}, Y, {"exposure": SPANS}, "exposure needs"),
        ({"likelihood": "poisson"}, COUNTS, {"y_std": BARS}, "y_std needs"),
        ({"likelihood": "poisson", "noise": "varying"}, COUNTS, {}, "noise='varying' needs"),
        ({"multi_output": "shared"}, X, {"y_std": BARS}, "multi_output='shared'"),
    ],
)
def test_what_cannot_be_fitted_is_refused(settings, y, facts, message):
    with pytest.raises(ValueError, match=message):
        bk.ARDRegressor(**settings).fit(X, y, **facts)


def test_compare_scores_a_censored_row_by_its_tail():
    (_, y, facts), model = CASES["censored"], bk.ARDRegressor(likelihood="gaussian")
    train, test = np.arange(60), np.arange(60, N)
    table = bk.compare([model], X, y, cv=[(train, test)], **facts).table
    model.fit(X[train], y[train], censored=SIDES[train])
    normal = stats.norm(*model.predict(X, return_std=True))
    scores = np.choose(SIDES + 1, [normal.logcdf(y), normal.logpdf(y), normal.logsf(y)])
    assert table["log_score"].item() == pytest.approx(scores[test].mean())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["y_std", "groups", "lifetimes", "varying", "ordinal"])
def test_check_evidence_takes_each(name):
    _, y, facts = CASES[name]
    check = bk.check_evidence(fitted(name), X, y, cv=2, marginal_likelihood=False, **facts)
    assert check.verdict != "disagrees"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["y_std", "groups", "lifetimes"])
def test_the_marginal_likelihood_lies_a_little_below_the_maximised_one(name):
    (_, y, facts), model = CASES[name], fitted(name, prior="ridge", calibrate=False)
    found = bk.marginal_likelihood(model, X, y, tolerance=0.5, **facts)
    assert 0 < model.log_evidence_ - found.log_z < 8


def test_groups_without_noise_are_fitted_exactly():
    model = bk.ARDRegressor().fit(X, F + EFFECTS, groups=GROUPS)
    np.testing.assert_allclose(model.predict(X, groups=GROUPS), F + EFFECTS, atol=1e-4)
