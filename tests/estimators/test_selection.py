import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.signal import lfilter
from scipy.special import expit

import bayeskern as bk
from bayeskern.estimators import selection
from bayeskern.mcmc import screening, short_run
from bayeskern.solvers.design import column_moments
from bayeskern.solvers.shrinkage import draw_scales
from benchmarks.enumeration import enumerated


def correlated(n_rows, n_columns, rng, correlation=0.95):
    X = lfilter([1], [1, -correlation], rng.normal(size=(n_rows, n_columns + 50)), axis=1)
    return stats.zscore(X[:, 50:])


def table(n_rows=80, effect=0.35, seed=0):
    """A category, a number that nearly repeats it, and two other numbers."""
    rng = np.random.default_rng(seed)
    codes = np.arange(n_rows) % 3
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "rank"])
    X = X.assign(rank=codes + 0.3 * X["rank"], kind=np.array(list("xyz"))[codes])
    return X, X["a"] * 0.5 + effect * codes + rng.normal(size=n_rows)


def encoded(X):
    return np.column_stack([X[["a", "b", "rank"]], pd.get_dummies(X["kind"])]).astype(float)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    X = correlated(200, 1_200, rng)
    X[:, 900] = X[:, 100]
    y = X[:, 100] - X[:, 500] + rng.normal(size=200)
    return X, y, bk.ARDRegressor().fit(X, y)


def test_default_inclusion_matches_enumeration():
    rng = np.random.default_rng(1)
    X = correlated(50, 6, rng, 0.9)
    y = 0.7 * X[:, 2] + rng.normal(size=50)
    model = bk.ARDRegressor().fit(X, y)
    assert_allclose(model.inclusion_probability_, enumerated(X, y), atol=0.08)
    assert_array_equal(model.summary()["inclusion"].sort_index(), model.inclusion_probability_)


@pytest.mark.slow
def test_twelve_columns_match_enumeration_under_each_engine():
    rng = np.random.default_rng(2)
    X = correlated(60, 12, rng, 0.9)
    y = X[:, 2] - 0.6 * X[:, 8] + rng.normal(size=60)
    exact = enumerated(X, y)
    for inference, error in ("evidence", 0.1), ("vi", 0.1), ("mcmc", 0.03):
        model = bk.ARDRegressor(inference=inference, random_state=0).fit(X, y)
        assert_allclose(model.inclusion_probability_, exact, atol=error)


def test_copies_share_their_inclusion_and_one_credible_set(wide):
    X, _, model = wide
    summary, sets = model.summary(), model.credible_sets()
    assert_allclose(summary.loc[[100, 900], "inclusion"], 0.45, atol=0.15)
    assert np.all(summary.loc[[100, 900], "upper"] > 0.8)
    assert_array_equal(summary.loc[[100, 900], "lower"], 0)
    assert len(sets) == 2
    assert np.all(sets["probability"] >= 0.95)
    for real in {100, 900}, {500}:
        (row,) = (row for row in sets.itertuples() if real <= set(row.features))
        assert len(row.features) < 7
        assert_allclose(row.purity, np.abs(np.corrcoef(X[:, row.features].T)).min(), rtol=1e-5)
    assert model.credible_sets(0.95, min_purity=1.0).shape[1] == 3


def test_a_model_saved_without_its_rows_keeps_its_selection(wide, tmp_path):
    model = wide[2]
    bk.save(model, tmp_path / "m.nc")
    loaded = bk.load(tmp_path / "m.nc")
    pd.testing.assert_frame_equal(loaded.summary(0.8), model.summary(0.8))
    pd.testing.assert_frame_equal(loaded.credible_sets(0.8), model.credible_sets(0.8))


def test_a_set_needs_one_effect_in_enough_draws_among_alike_columns():
    places = np.repeat([0, 1, 2, 3], [50, 30, 16, 4])
    included = np.column_stack([places[:, None] == np.arange(4), np.arange(100) % 2 == 0])
    likeness = np.full((5, 5), 0.8) + 0.2 * np.eye(5)
    likeness[4, :4] = likeness[:4, 4] = 0.1
    assert selection.credible_sets(included, likeness, 0.95, 0.5) == [([0, 1, 2], 0.96, 0.8)]
    assert selection.credible_sets(included, likeness, 0.95, 0.9) == []


def test_noise_and_constants_give_no_set():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(60, 300)), np.full(60, 7.0)])
    for y in rng.normal(size=60), np.ones(60):
        model = bk.ARDRegressor().fit(X, y)
        assert model.summary()["inclusion"].max() < 0.5
        assert model.credible_sets().empty


def test_a_screen_takes_in_columns_that_its_start_lacked(wide):
    fit = wide[2].fits_[0]
    optimum = fit.posterior.optimum
    empty = optimum._replace(
        **{name: getattr(optimum, name)[:0] for name in ("bases", "latents", "precisions")},
        weights=optimum.weights[:, :1],
    )
    small = screening.ScreenSize(least=4, per_active=4, most=100)
    model, *_ = screening.screened(fit.model, empty, np.random.default_rng(0), small)
    assert {100, 500, 900} <= set(model.basis.indices)
    assert model.n_bases < 200
    # The odds against a column are those among all 1,200.
    assert model.prior.constants(model.n_bases).exclusion + model.n_bases == 1_200 / 5 + 1_200


@pytest.mark.slow
def test_screening_hardly_moves_the_sampled_posterior(wide):
    X, y, model = wide
    whole = bk.ARDRegressor(inference="mcmc", random_state=0).fit(X, y)
    assert whole.prior_.left_out is None
    assert_allclose(model.inclusion_probability_, whole.inclusion_probability_, atol=0.1)


def test_many_sparse_columns_show_no_varying_noise_by_chance():
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 2_000), density=0.03, rng=rng, format="csr").ceil()
    model = bk.ARDRegressor().fit(X, X[:, [5, 77]] @ [2.0, -2.0] + rng.normal(size=500))
    assert not model.likelihood_.noise_varies
    assert list(model.credible_sets()["features"]) == [[5], [77]]


def test_moments_keep_the_digits_of_offset_columns():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(40, 3)), rng.random(40)
    variances = np.cov(X.T, aweights=weights, ddof=0).diagonal()
    assert_allclose(column_moments(X + 1e9, weights)[1], variances, rtol=1e-6)


def test_a_category_enters_and_leaves_whole():
    X, y = table()
    model = bk.ARDRegressor().fit(X, y)
    exact = enumerated(encoded(X), y, [[0], [1], [2], [3, 4, 5]], 1_000)
    assert_allclose(model.summary().loc[X.columns, "inclusion"], exact, atol=0.08)
    assert np.ptp(model.inclusion_probability_[3:]) == 0
    for effect, seed in (0.0, 0), (0.0, 1), (2.0, 0):
        X, y = table(effect=0.0, seed=seed)
        coef = bk.ARDRegressor().fit(X, y + effect * (X["kind"] == "y")).coef_
        assert np.count_nonzero(coef[3:]) == (3 if effect else 0)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["gaussian", bk.likelihoods.StudentT(nu=500.0)])
def test_sampled_groups_match_enumeration(likelihood):
    X, y = table()
    settings = {"likelihood": likelihood, "inference": "mcmc", "random_state": 0}
    model = bk.ARDRegressor(feature_groups={"both": ["a", "b"]}, **settings).fit(X, y)
    exact = enumerated(encoded(X), y, [[0, 1], [2], [3, 4, 5]], 2_000)
    assert_allclose(model.inclusion_probability_[1:4], exact, atol=0.05)
    assert model.credible_sets(0.8)["features"][0] == ["a", "b"]


@pytest.mark.slow
def test_sheared_moves_count_a_group_once():
    """Labels that say nothing of columns this constant leave the prior, under which each is ½."""
    X, labels = np.ones((20, 6)), np.arange(20) % 2
    settings = {"calibrate": False, "inference": "mcmc", "thin": 1, "random_state": 0}
    model = bk.ARDClassifier(feature_groups=[[0, 1, 2, 3]], **settings).fit(X, labels)
    included = model.fits_[0].posterior.variables["w_included"][..., 3:]
    counts = np.bincount(included.sum(axis=-1).ravel())
    assert_allclose(counts / counts.sum(), 0.25, atol=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_groups": ["a", "b"]}, "list or a dict of lists"),
        ({"feature_groups": [["a", "c"]]}, "'c', which is no column"),
        ({"feature_groups": [["a", "b"], ["b"]]}, "'b' twice"),
        ({"feature_groups": [["a", "b"]], "prior": "ridge"}, "needs prior='ard'"),
    ],
)
def test_bad_groups_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        bk.ARDRegressor(**settings).fit(*table())


@pytest.mark.parametrize("prior", ["ridge", "lasso"])
def test_a_prior_without_an_atom_gives_the_probability_of_the_sign(prior):
    model = bk.ARDRegressor(prior=prior).fit(*table(200))
    summary = model.summary()
    assert "inclusion" not in summary
    assert summary.loc["a", "sign_probability"] > 0.99 > summary.loc["b", "sign_probability"] >= 0.5
    assert not hasattr(model, "inclusion_probability_")
    with pytest.raises(ValueError, match="needs prior='ard'"):
        model.credible_sets()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["two classes", "three classes", "counts", "sparse", "outputs"])
def test_effects_are_found_among_many_columns_for_every_kind_of_data(kind):
    rng = np.random.default_rng(0)
    X = correlated(400, 1_100, rng)
    if kind == "sparse":
        X = 3.0 * (X > 1.2)
    f, model = X[:, 100] - X[:, 700], bk.ARDRegressor()
    y = f + rng.normal(size=400)
    if kind.endswith("classes"):
        model, y = bk.ARDClassifier(), rng.random(400) < expit(1.5 * f)
    if kind == "three classes":
        y = np.argmax(2 * X[:, [100, 700, 0]] * [1, 1, 0] + rng.gumbel(size=(400, 3)), axis=1)
    if kind == "counts":
        y = rng.poisson(np.exp(0.4 * f))
    if kind == "outputs":
        model.multi_output, y = "shared", np.column_stack([y, rng.normal(-f)])
    sets = model.fit(sparse.csr_array(X) if kind == "sparse" else X, y).credible_sets()
    assert sorted(np.intersect1d(own, [100, 700]).tolist() for own in sets["features"]) == [
        [100],
        [700],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["_MOST_GROUPS", "_MOST_VALUES"])
def test_the_quadratic_of_large_data_agrees_with_the_exact_likelihood(limit, monkeypatch):
    rng, groups = np.random.default_rng(0), np.arange(400) // 8
    X = np.column_stack([correlated(400, 3, rng), rng.normal(size=(50, 2))[groups]])
    y = rng.poisson(np.exp(1 + 0.15 * X[:, 1] + 0.2 * X[:, 3] + rng.normal(0, 0.5, 50)[groups]))
    model = bk.ARDRegressor(likelihood="poisson")
    exact = model.fit(X, y, groups=groups).summary().sort_index()
    monkeypatch.setattr(short_run, limit, 10)
    condensed = model.fit(X, y, groups=groups).summary().sort_index()
    assert_allclose(condensed["inclusion"], exact["inclusion"], atol=0.15)
    assert_allclose(condensed[["coef", "sd"]], exact[["coef", "sd"]], atol=0.04)


def test_r2d2_gives_r_squared_its_beta_distribution():
    prior, rng = bk.priors.R2D2(r2=0.3, concentration=5).constants(40), np.random.default_rng(0)
    draws = (draw_scales(prior, 40, np.ones(1), rng) for _ in range(1_500))
    ratios = np.array([np.exp(own.local + own.shared[0]).sum() for own in draws])
    assert stats.kstest(ratios / (1 + ratios), stats.beta(1.5, 3.5).cdf).pvalue > 0.01
    with pytest.raises(ValueError, match="between 0 and 1"):
        bk.priors.R2D2(r2=1.0)


def test_the_horseshoes_scale_follows_the_expected_number_of_effects():
    rng, prior = np.random.default_rng(0), bk.priors.Horseshoe(expected_active=2)
    X, settings = rng.normal(size=(36, 10)), {"inference": "mcmc", "draws": 4, "tune": 0}
    with pytest.warns(bk.SamplingWarning):
        model = bk.ARDRegressor(prior=prior, calibrate=False, **settings).fit(X, X[:, 0] + 1)
    assert model.prior_.constants(10).scale == pytest.approx(2 / 8 / 6)
    with pytest.raises(ValueError, match="not both"):
        bk.priors.Horseshoe(expected_active=2, scale=1.0)


def test_the_plot_marks_each_set_along_the_columns(wide):

    model = wide[2]
    ax = bk.plots.plot_credible_sets(model)
    marked = [own.get_offsets()[:, 0].tolist() for own in ax.collections[1:]]
    assert marked == list(model.credible_sets()["features"])


def test_a_fit_to_wide_data_keeps_two_copies_of_x():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 20_000))
    y = X[:, 7] + rng.normal(size=400)
    bk.ARDRegressor().fit(X[:, :2_100], y)  # loads the compiled code
    tracemalloc.start()
    bk.ARDRegressor().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.7 * X.nbytes
