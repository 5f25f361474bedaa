"""Ordinary data that once gave wrong answers, and the invariances behind them."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold

import bayeskern as bk
from bayeskern.kernels import RBF, Linear
from bayeskern.support.inputs import WildCellWarning

KINDS = [bk.RVR, bk.ARDRegressor, bk.RVC, bk.ARDClassifier]
kinds, seeds = st.sampled_from(KINDS), st.integers(0, 100)


def waves(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (n_rows, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=n_rows)


def problem(kind, seed):
    X, y = waves(60, seed)
    return X, y > 0 if is_classifier(kind()) else y


def outputs(model, X):
    distribution = model.predict_distribution(X)
    return np.array([distribution.mean, distribution.std])


def coverage(model, X, y):
    return bk.metrics.coverage(y, *model.predict_interval(X))


@given(kind=kinds, seed=seeds, pair=st.sampled_from([(0.3, 0.1 + 0.2), (0.0, 0.1 + 0.2 - 0.3)]))
@pytest.mark.slow
def test_a_column_that_differs_only_by_rounding_is_constant(kind, seed, pair):
    X, y = problem(kind, seed)
    exact, rounded, new = X.copy(), X.copy(), X.copy()
    exact[:, 2], rounded[:, 2], new[:, 2] = pair[0], np.resize([*pair, pair[0]], 60), pair[0] + 0.01
    assert_allclose(*(outputs(kind().fit(rows, y), new) for rows in (rounded, exact)), atol=1e-6)


def test_a_small_step_from_such_a_column_changes_little():
    X, y = waves()
    X[:, 2] = np.resize([0.3, 0.1 + 0.2], 300)
    assert bk.RVR().fit(X, y).predict([[1, 1, 0.31]]) == pytest.approx(1.34, abs=0.05)


@given(kind=kinds, seed=seeds, row=st.integers(0, 59), value=st.sampled_from([-99, 9999, 1e6]))
@pytest.mark.slow
def test_a_wild_cell_is_named_and_gives_the_fit_without_its_row(kind, seed, row, value):
    X, y = problem(kind, seed)
    spoilt, clean = X.copy(), kind().fit(np.delete(X, row, 0), np.delete(y, row))
    spoilt[row, seed % 3] = value
    with pytest.warns(WildCellWarning, match=f"row {row}, column {seed % 3}"):
        model = kind().fit(spoilt, y)
    assert_allclose(outputs(model, X), outputs(clean, X), atol=1e-6)


def test_a_sentinel_among_normal_columns_leaves_the_slopes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    y = X[:, :3] @ [1, 2, 3] + 0.3 * rng.normal(size=300)
    X[5, 0] = -99
    with pytest.warns(WildCellWarning, match="row 5, column 0"):
        assert_allclose(bk.ARDRegressor().fit(X, y).coef_, [1, 2, 3, 0, 0], atol=0.06)


@given(kind=kinds, units=st.permutations(["s", "ms", "us", "ns"]))
def test_the_unit_in_which_dates_are_stored_does_not_matter(kind, units):
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=80)})
    y = np.arange(80) / 40 + 0.3 * np.random.default_rng(0).normal(size=80)
    y = y > 1 if is_classifier(kind()) else y
    frames = [days.astype(f"datetime64[{unit}]") for unit in units]
    first, second = (kind().fit(frame, y) for frame in frames[:2])
    assert first.score(frames[2], y) > 0.7
    assert_array_equal(outputs(first, frames[2]), outputs(second, frames[3]))
    with pytest.warns(bk.UnknownCellWarning, match="'day' lacks 1"):
        first.predict(days.mask(days.index.to_series() == 3, axis=0))


@given(kind=kinds, seed=seeds, weight=st.sampled_from([0.01, 1.0, 3.0]), cut=st.integers(10, 30))
@pytest.mark.slow
def test_batches_give_the_result_of_one_fit(kind, seed, weight, cut):
    X, y = problem(kind, seed)
    weights = weight * (1 + np.arange(60) % 3)
    model = kind().fit(X[:cut], np.r_[y[: cut - 2], y.min(), y.max()], weights[:cut])
    y[cut - 2 : cut] = y.min(), y.max()
    model.partial_fit(X[cut:], y[cut:], sample_weight=weights[cut:])
    assert_allclose(outputs(model, X), outputs(kind().fit(X, y, weights), X), atol=1e-9)


def test_a_light_batch_counts_as_it_would_in_one_fit_without_a_new_search():
    (X, y), weights = waves(100), np.full(100, 0.01)
    model = bk.ARDRegressor(calibrate=False).fit(X[:70], y[:70], weights[:70])
    model.partial_fit(X[70:], y[70:], weights[70:])
    whole = bk.ARDRegressor(calibrate=False).fit(X, y, weights)
    assert_allclose(outputs(model, X), outputs(whole, X), atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_are_kept_and_new_ones_can_be_given(kind, cv):
    (X, y), groups = problem(kind, 0), np.arange(60) // 6
    model = kind(cv=cv).fit(X[:24], y[:24], groups=groups[:24])
    model.partial_fit(X[24:], y[24:], groups=groups[24:].astype(float))
    assert_allclose(outputs(model, X), outputs(kind(cv=cv).fit(X, y, groups=groups), X))
    if kind is bk.RVR:  # the groups did matter
        assert not np.allclose(outputs(model, X), outputs(kind().fit(X, y), X))


def test_rows_without_a_group_leave_the_earlier_groups_together():
    (X, y), groups = waves(60), np.r_[np.arange(24) // 6, 100 + np.arange(36)]
    seen = []

    class Recording(GroupKFold):
        def split(self, X, y, groups):
            seen.append(pd.factorize(groups)[0])
            return super().split(X, y, groups)

    model = bk.RVR(cv=Recording(3)).fit(X[:24], y[:24], groups=groups[:24])
    model.partial_fit(X[24:], y[24:])
    assert_array_equal(seen[-1], pd.factorize(groups)[0])


@pytest.mark.slow
def test_very_uneven_weights_keep_intervals_honest():
    covered = []
    for seed in range(4):
        weights = np.exp(3 * np.random.default_rng(seed).normal(size=300))
        covered.append(coverage(bk.RVR().fit(*waves(seed=seed), weights), *waves(2000, seed=9)))
    assert min(covered) > 0.91
    assert max(covered) < 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_step_past_a_straight_line_barely_widens_the_interval(seed):
    t = np.arange(1.0, 101)[:, None]
    y = 2 - 0.004 * t[:, 0] + 0.008 * np.random.default_rng(seed).normal(size=100)
    lower, upper = bk.RVR().fit(t, y).predict_interval([[100], [103]])
    assert_allclose((upper - lower) / 2, 0.017, atol=0.005)


@pytest.mark.parametrize("kind", [bk.RVR, bk.RVC])
def test_a_factor_on_the_kernel_changes_nothing(kind):
    (X, y), kernel = problem(kind, 0), RBF() + Linear()
    rows = np.vstack([X[:5], 30 * X[:5]])
    assert_allclose(*(outputs(kind(k).fit(X, y), rows) for k in (1.0 * kernel, kernel)), atol=1e-6)


@pytest.mark.parametrize("change", [{"expected_active": 5.01}, {"nu": 4.01}, {"scale": 1.01}])
def test_the_prior_that_stands_in_for_the_atom_does_not_jump(change):
    X, y = waves(30)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bk.SamplingWarning)
        plain, changed = (
            bk.ARDRegressor(prior=prior, inference="vi", draws=5).fit(X, y).prior_.constants(3)
            for prior in (bk.priors.ARD(), bk.priors.ARD(**change))
        )
    assert_allclose([changed.nu, changed.scale], [plain.nu, plain.scale], rtol=0.011)
    assert (changed.nu, changed.scale) != (plain.nu, plain.scale)


@pytest.mark.parametrize("kind", [bk.RVR, bk.ARDRegressor])
def test_spectra_with_noise_in_each_channel_are_flagged_and_covered(kind):
    X, Y = bk.datasets.load_meats(return_X_y=True)
    model = kind().fit(X[:160], Y[:160, 1])
    noisy = X[160:] + 0.003 * np.random.default_rng(0).normal(size=X[160:].shape)
    assert np.mean(model.unfamiliarity(X[160:]) > 0.5) < 0.05
    assert np.mean(model.unfamiliarity(noisy) > 0.5) > 0.95
    assert coverage(model, noisy, Y[160:, 1]) > 0.9


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_a_row_of_weight_zero_is_left_out_of_loo():
    (X, y), weights = waves(40), (np.arange(40) != 3).astype(float)
    model = bk.ARDRegressor(inference="mcmc", draws=100, random_state=0)
    held, dropped = (
        az.loo(model.fit(*rows).idata_)
        for rows in [(X, y, weights), (X[weights > 0], y[weights > 0])]
    )
    assert held.elpd == pytest.approx(dropped.elpd)
    assert 3 not in held.elpd_i["row"]
