"""Ordinary tables with one thing wrong: a gross value, rare events, a censored level, a far row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, root_mean_squared_error
from sklearn.utils.class_weight import compute_sample_weight

import bayeskern as bk

BOTH = pytest.mark.parametrize("kind", [bk.RVR, bk.GPR])


def plane(seed, n_rows=100):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 3))
    return rng, X, 0.8 * X[:, 0] + 0.4 * X[:, 1]


@BOTH
def test_two_values_a_hundred_times_too_large_are_named_and_change_nothing(kind):
    rng, X, _ = plane(0, 300)
    f = 6 + np.sin(2 * X[:, 0])
    y = f + 0.1 * rng.normal(size=300)
    y[[7, 200]] *= 100
    model = kind().fit(X, y)
    assert root_mean_squared_error(f, model.predict(X)) < 0.04
    assert model.outliers_.tolist() == [7, 200]


@BOTH
def test_a_code_for_a_missing_value_does_not_spoil_a_censored_fit(kind):
    rng, X, f = plane(0)
    y = f + 0.3 * rng.normal(size=100)
    is_censored, y = y > 1, np.minimum(y, 1)
    y[np.argmin(is_censored)] = -999
    model = kind().fit(X, y, censored=is_censored)
    assert root_mean_squared_error(f, model.predict(X)) < 0.2


@BOTH
@pytest.mark.parametrize(("rate", "gross"), [(3.0, 9_999), (0.1, 999)])
def test_one_impossible_count_is_named_and_set_aside(kind, rate, gross):
    rng, X, f = plane(1)
    exposure = rng.uniform(0.01, 1, 100)
    y = rng.poisson(rate * exposure * np.exp(f))
    clean = kind().fit(np.delete(X, 4, 0), np.delete(y, 4), exposure=np.delete(exposure, 4))
    y[4] = gross
    model = kind().fit(X, y, exposure=exposure)
    assert model.outliers_.tolist() == [4]
    assert_allclose(model.predict(X), clean.predict(X), rtol=0.05)


@pytest.mark.slow
def test_rare_events_under_small_exposures_give_a_fit():
    for seed in range(16):
        rng, X, f = plane(seed)
        exposure = rng.uniform(0.01, 1, 100)
        y = rng.poisson(0.1 * exposure * np.exp(f))
        expected = bk.RVR().fit(X, y, exposure=exposure).predict(X, exposure=exposure)
        assert expected.sum() == pytest.approx(y.sum(), rel=0.35)


@pytest.mark.slow
@BOTH
def test_rare_events_are_not_interpolated(kind):
    errors, totals = [], []
    for seed in range(30):
        rng, X, f = plane(seed, 600)
        rate = 0.06 * np.exp(f)
        y = rng.poisson(rate[:100])
        means = kind().fit(X[:100], y).predict(X), np.full(600, y.mean())
        errors.append([root_mean_squared_error(rate, mean) for mean in means])
        totals.append(means[0][100:].mean() / y.mean())
    ours, level = np.transpose(errors)
    assert np.mean(totals) == pytest.approx(1, abs=0.07)
    assert ours.mean() < level.mean()
    assert np.all(ours < 2 * level)


@BOTH
def test_few_events_add_up_in_any_unit_of_exposure(kind):
    rng, X, f = plane(8)
    exposure = rng.uniform(500, 1_500, 100)
    y = rng.poisson(1e-4 * exposure * np.exp(f))
    model = kind(likelihood="poisson").fit(X, y, exposure=exposure)
    assert model.predict(X, exposure=exposure).sum() == pytest.approx(y.sum(), abs=1)
    assert model.predict(X) @ exposure == pytest.approx(y.sum(), abs=1)


@BOTH
def test_a_wholly_censored_level_is_wide_above_its_limit(kind):
    found = []
    for seed in range(4):
        rng, X, f = plane(seed)
        X[:, 2] = np.arange(100) < 20
        y = f / 2 + 5 * X[:, 2] + 0.3 * rng.normal(size=100)
        model = kind().fit(X, np.minimum(y, 2), censored=y > 2)
        found.append(bk.metrics.coverage(y[:20], *model.predict_interval(X[:20])))
    assert np.mean(found) > 0.7


@pytest.mark.parametrize("kind", [bk.RVC, bk.GPC])
def test_balanced_weights_are_no_evidence_of_repetition(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4_400, 6))
    y = 2 * X[:, 0] + X[:, 1] + rng.logistic(size=4_400) > 5
    weights = compute_sample_weight("balanced", y[:400])
    models = (
        m.fit(X[:400], y[:400], sample_weight=weights) for m in (kind(), LogisticRegression())
    )
    ours, linear = (balanced_accuracy_score(y[400:], m.predict(X[400:])) for m in models)
    assert ours > linear - 0.05


@pytest.mark.parametrize("kind", [bk.RVC, bk.GPC])
def test_a_far_off_member_of_a_class_is_taken_for_one(kind):
    for seed in range(3):
        rng, y = np.random.default_rng(seed), np.arange(30) % 2
        X = rng.normal(size=(30, 2)) + 2 * y[:, None]
        X[1] = 15, 15
        assert kind().fit(X, y).predict_proba(X[[1]])[0, 1] > 0.5


@BOTH
def test_a_row_far_out_in_a_skewed_column_is_predicted_near_the_range_of_y(kind):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(180, 6))
    y = np.log(X[:, :3]).sum(axis=1) / 2 + 0.3 * rng.normal(size=180)
    far = np.median(X, axis=0) + 12 * np.diag(X.std(axis=0))
    assert np.abs(kind().fit(X, y).predict(far)).max() < 3 * np.ptp(y)


@BOTH
def test_student_t_noise_is_one_fit_whether_chosen_or_asked_for(kind):
    rng, X, f = plane(0, 200)
    y = f + 0.2 * rng.standard_t(2, 200)
    chosen, asked = kind().fit(X, y), kind(likelihood="student_t").fit(X, y)
    assert (chosen.nu_, chosen.log_evidence_) == (asked.nu_, asked.log_evidence_)
