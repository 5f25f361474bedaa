import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RepeatedKFold, TimeSeriesSplit
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

import bayeskern as bk
from bayeskern.comparison.loo import leave_one_out
from bayeskern.comparison.problem import Problem
from bayeskern.comparison.ranking import rank
from bayeskern.kernels import RBF

X, Y = bk.datasets.make_sinc(60, random_state=0)
MODELS = {
    "svr": SVR(),
    "bad": "no such kernel",
    "line": BayesianRidge(),
    "wide": RBF(3.0),
    "narrow": bk.RVR(RBF(1.0)),
}
SAMPLED = {"inference": "mcmc", "thin": 1, "calibrate": False}


@pytest.fixture(scope="module")
def result():
    return bk.compare(MODELS, X, Y)


def test_scores_are_those_of_refitting_each_fold(result):
    densities = {}
    for name in ("narrow", "wide"):
        densities[name] = np.concatenate(
            [
                stats.norm(
                    *clone(result.models[name]).fit(X[train], Y[train]).predict(X[test], True)
                ).logpdf(Y[test])
                for train, test in result.splits
            ]
        )
        row = result.table.loc[name]
        assert row["log_score"] == pytest.approx(densities[name].mean())
        assert row["se"] == pytest.approx(stats.sem(densities[name]))
    gap = densities[result.table.index[1]] - densities[result.best]
    refits = np.var(gap.reshape(len(result.splits), -1).mean(axis=1), ddof=1)
    refits /= len(result.splits) - 1  # the held-out rows over the training rows
    assert list(result.table.iloc[1][["difference", "difference_se"]]) == pytest.approx(
        [gap.mean(), np.sqrt(stats.sem(gap) ** 2 + refits)]
    )
    assert np.array_equal(result.held_out["svr"].observed[:, 0], Y[result.rows])


def test_gaps_stay_empty_and_a_failure_keeps_its_row(result):
    table = result.table
    assert list(table.index[2:]) == ["line", "svr", "bad"]
    assert list(table.loc["svr"].dropna().index) == ["rmse", "vectors", "seconds"]
    assert "Unknown kernel" in table.loc["bad", "error"]
    assert table["weight"].sum() == pytest.approx(1.0)
    assert not hasattr(MODELS["narrow"], "fits_")
    assert "bad failed" in str(pickle.loads(pickle.dumps(result)))


def test_names_stay_text_in_a_notebook():
    page = bk.compare({"<b>": Ridge(), "<i>": "nothing"}, X, Y)._repr_html_()
    assert "<b>" not in page
    assert "<i>" not in page


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("backend", ["threading", pytest.param("dask", marks=pytest.mark.slow)])
def test_workers_change_nothing(backend, request):
    if backend == "dask":
        from distributed import Client

        settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        client = Client(host="127.0.0.1", **settings)
        request.addfinalizer(client.close)
    models = [
        RBF(2.0),
        MLPRegressor(hidden_layer_sizes=4, max_iter=10),
        bk.RVR(RBF(3.0), draws=20, tune=10, **SAMPLED),
    ]
    serial = bk.compare(models, X, Y, cv=2).table.drop(columns="seconds")
    with joblib.parallel_config(backend=backend):
        parallel = bk.compare(models, X, Y, cv=2, n_jobs=2).table.drop(columns="seconds")
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)


@given(st.integers(0, 1_000), st.integers(2, 6))
def test_folds_keep_duplicates_together_and_stratify(seed, count):
    rng = np.random.default_rng(seed)
    picks = np.concatenate([np.arange(60), rng.integers(60, size=30)])
    frame, labels = pd.DataFrame({"x": picks % 7, "text": (picks // 7).astype(str)}), picks % 3
    splits = Problem.of(frame, labels, True).splits(count, rng)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(90))
    for train, test in splits:
        assert not set(picks[train]) & set(picks[test])
        assert np.ptp(np.bincount(np.unique(picks[test]) % 3)) <= 1


def test_a_few_replicated_levels_are_in_every_fold():
    levels = np.tile([0.0, 1.0, 2.0], 20)
    for _, test in bk.compare([Ridge()], levels[:, None], levels + Y).splits:
        assert np.array_equal(np.bincount(levels[test].astype(int)), [4, 4, 4])


def test_repeating_rows_or_folds_does_not_shrink_the_error():
    def se(*data, **settings):
        return bk.compare([BayesianRidge()], *data, **settings).table["se"].item()

    once = se(X, Y)
    assert se(np.tile(X, (4, 1)), np.tile(Y, 4)) == pytest.approx(once, rel=0.2)
    assert se(X, Y, cv=RepeatedKFold(n_repeats=4, random_state=0)) == pytest.approx(once, rel=0.2)


def test_groups_and_splitters_are_obeyed():
    groups = np.repeat(list("abcdef"), 10)
    grouped = bk.compare([make_pipeline(StandardScaler(), bk.ARDRegressor())], X, Y, groups=groups)
    assert not any(set(groups[train]) & set(groups[test]) for train, test in grouped.splits)
    assert np.array_equal(
        bk.compare([Ridge()], X, Y, cv=TimeSeriesSplit(2)).rows, np.arange(20, 60)
    )


def test_a_precomputed_kernel_scores_as_the_kernel_does():
    def row(kernel, rows):
        return bk.compare([bk.RVR(kernel, calibrate=False)], rows, Y).table.iloc[0]

    direct, matrix = row(RBF(2.0), X), row("precomputed", pd.DataFrame(RBF(2.0)(X)))
    assert matrix["log_score"] == pytest.approx(direct["log_score"], abs=0.05)


def test_frames_pipelines_searches_and_several_outputs():
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(Y > 0.2, "high", "low")})
    targets = pd.DataFrame({"a": Y, "b": 1e3 * X[:, 0] + Y})
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    inner = {
        "ard": bk.ARDRegressor(),
        "bayes": GridSearchCV(BayesianRidge(), {"tol": [1e-3]}, cv=2),
        "ols": LinearRegression(),
    }
    found = bk.compare(
        {name: make_pipeline(encode, model) for name, model in inner.items()}, frame, targets, cv=3
    )
    assert found.table["error"].isna().all()
    for name in ("ard", "bayes"):
        scores = found.by_output.loc[name]
        assert list(scores.index) == ["a", "b"]
        assert scores["log_score"].sum() == pytest.approx(found.table.loc[name, "log_score"])
    assert found.average().predict_interval(frame)[0].shape == (60, 2)


def test_classes_with_one_too_rare_for_every_fold():
    labels = np.where(Y > 0.2, "peak", "tail").astype(object)
    labels[0] = "odd"
    models = {
        "rvc": RBF(3.0),
        "tree": DecisionTreeClassifier(),
        "svc": SVC(),
        "line": LogisticRegression(),
    }
    found = bk.compare(models, X, labels, cv=3)
    assert found.best == "rvc"
    assert list(np.isfinite(found.table["log_score"])) == [True, True, True, False]
    assert found.average().predict_proba(X).sum(axis=1) == pytest.approx(1.0)
    assert np.mean(found.average().predict(X) == labels) > 0.8


@given(st.floats(-1e3, 1e3))
def test_stacking_finds_the_mixture_in_any_units(shift):
    rng = np.random.default_rng(0)
    y = rng.normal(size=400) + 100 * (np.arange(400) < 100)
    densities = {
        name: stats.norm(mean).logpdf(y) + shift for name, mean in enumerate([100, 0, 900])
    }
    table = rank(densities, np.arange(400), [])[0]
    assert list(table.index) == [1, 0, 2]
    assert list(table["weight"]) == pytest.approx([0.75, 0.25, 0.0], abs=2e-3)


def test_the_average_is_the_mixture(result):
    average = bk.validation.AveragedRegressor(result.models, {"line": 0.3, "wide": 0.7})
    means, sds = np.stack([result.models[name].predict(X, True) for name in average.weights], 1)
    lower, upper = average.predict_interval(X, 0.9)
    assert [0.3, 0.7] @ stats.norm(means, sds).cdf(lower) == pytest.approx(0.05)
    assert [0.3, 0.7] @ stats.norm(means, sds).cdf(upper) == pytest.approx(0.95)
    mean, sd = average.predict(X, return_std=True)
    assert mean**2 + sd**2 == pytest.approx([0.3, 0.7] @ (means**2 + sds**2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.parametrize("is_regression", [True, False])
def test_sampled_models_are_ranked_by_psis_loo(is_regression):
    from arviz_stats import loo

    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (80, 2))
    y = rows[:, 0] + rng.uniform(-2, 2, 80)
    kind, y = (bk.ARDRegressor, y) if is_regression else (bk.ARDClassifier, y > 0)
    found = bk.compare([kind(prior=p, chains=2, **SAMPLED) for p in ("ard", "ridge")], rows, y)
    assert found.method == "loo"
    for name, model in found.models.items():
        assert found.table.loc[name, "log_score"] == pytest.approx(
            loo(model.idata_).elpd / 80, abs=1e-3
        )


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_psis_loo_allows_for_each_rows_autocorrelation():
    import arviz_stats as az

    model = bk.RVR(RBF(2.0), chains=2, **SAMPLED).fit(X, Y)
    found = leave_one_out(model, Problem.of(X, Y, False))[0].log_density[:, 0]
    (pointwise,) = model.idata_.log_likelihood.data_vars.values()
    r_eff = az.ess(np.exp(pointwise), method="mean", relative=True).to_numpy().ravel()
    worst = r_eff.argmin()
    right, naive = (
        az.loo(model.idata_, pointwise=True, reff=value).elpd_i.to_numpy().ravel()[worst]
        for value in (r_eff[worst], 1.0)
    )
    assert abs(found[worst] - right) < 1e-3 * abs(naive - right)


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_high_pareto_k_falls_back_to_folds():
    y, model = (
        Y + 20 * (np.arange(60) == 0),
        bk.ARDRegressor(chains=1, draws=200, tune=20, **SAMPLED),
    )
    found = bk.compare([model], X, y)
    assert found.method == "kfold"
    assert "Pareto k" in found.notes[0]
    with pytest.raises(ValueError, match="Pareto k"):
        bk.compare([model], X, y, method="loo")


def test_prior_odds_weigh_the_bayes_factors():
    models = {"ard": bk.ARDRegressor(), "ridge": bk.ARDRegressor(prior="ridge"), "ols": Ridge()}
    found = bk.compare(models, X, Y, prior_odds={"ridge": 9.0}, cv=2)
    table = found.table.loc[["ard", "ridge"]]
    assert list(table["probability"]) == pytest.approx(softmax(table["log_z"] + np.log([1, 9])))
    assert table["log_bayes_factor"].max() == 0
    assert np.isnan(found.table.loc["ols", "probability"])
    assert found.average("probability").weights == pytest.approx(dict(table["probability"]))


@pytest.mark.slow
def test_a_narrow_kernel_loses_despite_its_evidence():
    rows, y = load_diabetes(return_X_y=True)
    models = {width: bk.RVR(RBF(width), calibrate=False) for width in (0.7, 8.0)}
    table = bk.compare(models, StandardScaler().fit_transform(rows)[:250], y[:250]).table
    assert list(table.index) == [8.0, 0.7]
    assert table.loc[0.7, "log_evidence"] > table.loc[8.0, "log_evidence"]


@pytest.mark.parametrize(
    ("models", "y", "settings", "message"),
    [
        ({}, Y, {}, "no models"),
        ([RBF], Y, {}, "instance"),
        ([Ridge(), SVC()], Y, {}, "cannot be mixed"),
        ([Ridge()], Y[:5], {}, "inconsistent"),
        ([Ridge()], np.where(Y > 0.5, np.nan, Y), {}, "missing"),
        (["nothing"], Y, {}, "No model could be fitted.*Unknown kernel"),
        ([Ridge()], Y, {"cv": 1}, "at least 2"),
        ([Ridge()], Y, {"cv": [([0, 1], [1, 2])]}, "also trains"),
        ([Ridge()], Y, {"groups": np.zeros(60)}, "one value"),
        ([bk.RVR(RBF(), inference="mcmc")], Y, {"method": "loo"}, "tuned on all rows"),
        ([Ridge()], Y, {"prior_odds": {"other": 1}}, "prior_odds names"),
    ],
)
def test_refusals(models, y, settings, message):
    with pytest.raises(ValueError, match=message):
        bk.compare(models, X, y, **settings)


@pytest.mark.filterwarnings("error::bayeskern.UnknownCellWarning")
def test_a_tables_own_gaps_raise_no_warning_in_its_folds():
    rows, target = bk.datasets.make_sinc(40, random_state=0)
    rows[::5] = np.nan
    result = bk.compare({"line": bk.ARDRegressor()}, rows, target, cv=2, n_jobs=2)
    assert np.isfinite(result.table["log_score"].item())
    with pytest.warns(bk.UnknownCellWarning):
        result.models["line"].predict(rows)


@pytest.mark.slow
def test_models_that_are_truly_equal_are_tied_and_seldom_two_errors_apart():
    models = {
        k: make_pipeline(make_column_transformer(("passthrough", [k])), BayesianRidge())
        for k in range(2)
    }
    apart = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 2))
        table = bk.compare(models, X, X.sum(axis=1) + 2 * rng.normal(size=60)).table
        apart.append(-table["difference"].iloc[1] > 2 * table["difference_se"].iloc[1])
        assert apart[-1] or table["weight"].tolist() == pytest.approx([0.5, 0.5])
    assert np.mean(apart) <= 0.07


def test_nearly_the_same_kernel_takes_half_the_weight():
    for seed in range(3):
        found = bk.compare([RBF(2.5), RBF(2.525)], *bk.datasets.make_sinc(60, random_state=seed))
        assert found.table["weight"].tolist() == pytest.approx([0.5, 0.5])
