"""Inputs on which other tools fail. S is a noisy sine; L is linear in two of five columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_diabetes, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as gp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import bayeskern as bk
from bayeskern.kernels import RBF, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
REGRESSORS, CLASSIFIERS = [bk.RVR, bk.ARDRegressor], [bk.RVC, bk.ARDClassifier]
GRID = np.linspace(-2.8, 2.8, 40)[:, None]


def sine(n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (n_rows, 1))
    return X, np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=n_rows)


def linear(n_rows=60, n_columns=5, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, 2 * X[:, 0] - X[:, 1] + noise * rng.normal(size=n_rows)


def problem_for(estimator, seed=0):
    X, y = linear(noise=0.5, seed=seed)
    return X, y > 0 if is_classifier(estimator) else y


def outputs(model, X):
    return (
        model.predict_proba(X)
        if is_classifier(model)
        else np.array(model.predict(X, return_std=True))
    )


def coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower < y) & (y < upper))


@pytest.mark.slow
@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
def test_pure_noise_gives_the_mean_or_base_rate(kind):
    sizes = []
    for seed in range(25):
        X, noise = linear(seed=seed)[0], np.random.default_rng(100 + seed).normal(size=60)
        y = noise > 0.3 if kind in CLASSIFIERS else 7 + noise
        model = kind().fit(X, y)
        predicted = model.predict_proba(X)[:, 1] if kind in CLASSIFIERS else model.predict(X)
        sizes.append(model.n_vectors_)
        if not model.n_vectors_:
            assert_allclose(predicted, y.mean(), atol=0.02)
    # Any held-out test can pass on chance alone; this one does about one time in twenty-five.
    assert np.count_nonzero(sizes) <= 2


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("constant", [0.0, 0.1, -3e12])
@pytest.mark.parametrize("calibrate", [True, False])
def test_constant_y_gives_that_constant(kind, constant, calibrate):
    mean, sd = (
        kind(calibrate=calibrate)
        .fit(sine()[0], np.full(60, constant))
        .predict(GRID, return_std=True)
    )
    assert_array_equal(mean, constant)
    assert np.all(np.isfinite(sd) & (sd > 0))


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("data", [sine, linear])
@pytest.mark.parametrize(("factor", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e9), (-1, 0)])
def test_units_of_y_do_not_matter(kind, data, factor, shift):
    X, y = data()
    plain, moved = kind().fit(X, y), kind().fit(X, factor * y + shift)
    mean, sd = moved.predict(X, return_std=True)
    assert_array_equal(moved.relevance_, plain.relevance_)
    assert_allclose([(mean - shift) / factor, sd / abs(factor)], outputs(plain, X), atol=1e-4)


@given(
    kind=st.sampled_from(REGRESSORS + CLASSIFIERS),
    seed=st.integers(0, 100),
    powers=st.lists(st.integers(-6, 6), min_size=5, max_size=5),
    shift=st.sampled_from([0.0, -50.0, 1e4]),
    order=st.permutations(range(5)),
)
def test_units_and_order_of_columns_and_rows_do_not_matter(kind, seed, powers, shift, order):
    X, y = problem_for(kind(), seed)
    moved, rows = (
        ((X + shift) * 10.0 ** np.array(powers))[:, order],
        np.random.default_rng(0).permutation(60),
    )
    assert_allclose(
        outputs(kind().fit(moved[rows], y[rows]), moved), outputs(kind().fit(X, y), X), atol=1e-4
    )


@given(
    kind=st.sampled_from(REGRESSORS + CLASSIFIERS),
    dtype=st.sampled_from(["float32", "int16", "int64"]),
)
def test_narrow_and_integer_types_give_the_same_fit(kind, dtype):
    X, y = problem_for(kind())
    X, y = (1000 * X).astype(dtype), (100 * y).astype(dtype)
    assert_array_equal(
        outputs(kind().fit(X, y), X), outputs(kind().fit(X.astype(float), y.astype(float)), X)
    )


@given(
    kind=st.sampled_from(REGRESSORS + CLASSIFIERS),
    inference=st.sampled_from(["evidence", "mcmc"]),
    seed=st.integers(0, 9),
)
@pytest.mark.slow
def test_n_jobs_does_not_change_the_result(kind, inference, seed):
    model = kind(inference=inference, draws=10, tune=10, chains=2, random_state=seed)
    X, y = problem_for(model)
    serial, parallel = (
        clone(model).set_params(n_jobs=n_jobs).fit(X[:, :2], y) for n_jobs in (1, 2)
    )
    assert_array_equal(outputs(serial, X[:, :2]), outputs(parallel, X[:, :2]))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_timestamps_give_the_same_fit(kind):
    X, y = sine()
    assert_allclose(
        outputs(kind().fit(X + 1e9, y), GRID + 1e9), outputs(kind().fit(X, y), GRID), atol=1e-4
    )


def test_a_huge_noise_column_changes_little():
    errors, rng = [], np.random.default_rng(1)
    for X, y in (sine(seed=seed) for seed in range(12)):
        inside = np.linspace(X.min(), X.max(), 40)[:, None]
        padded, grid = (np.column_stack([x, 1e4 * rng.normal(size=len(x))]) for x in (X, inside))
        fits = bk.RVR().fit(X, y).predict(inside), bk.RVR().fit(padded, y).predict(grid)
        errors.append(np.sqrt(np.mean((fits - np.sin(2 * inside.T)) ** 2, axis=1)))
    plain, noisy = np.transpose(errors)
    assert noisy.mean() < 1.3 * plain.mean()
    assert noisy.max() < 0.1  # the noise's sd


@pytest.mark.parametrize(
    "model", [bk.RVR("linear"), bk.RVR("linear", calibrate=False), bk.ARDRegressor()], ids=repr
)
def test_linear_models_recover_the_slopes(model):
    X, y = linear()
    assert_allclose(model.fit(scale(X), y).coef_ / X.std(axis=0), [2, -1, 0, 0, 0], atol=0.05)


@pytest.mark.parametrize("model", [bk.ARDRegressor(), bk.RVR("linear"), bk.RVR()], ids=repr)
def test_more_columns_than_rows_keeps_intervals_honest(model):
    sets = [linear(330, 200, 0.5, seed) for seed in range(6)]
    assert np.mean([coverage(model.fit(X[:30], y[:30]), X[30:], y[30:]) for X, y in sets]) >= 0.88


def test_a_far_too_narrow_width_gives_wide_intervals_and_few_vectors():
    model = bk.RVR(RBF(1e-3)).fit(*sine())
    assert coverage(model, *sine(500, seed=1)) > 0.93
    assert model.n_vectors_ < 10


def test_the_default_width_does_not_interpolate_noise():
    X, y = load_diabetes(return_X_y=True)
    model = bk.RVR().fit(X[:250], y[:250])
    assert model.n_vectors_ < 25
    assert model.score(X[250:], y[250:]) > 0.45
    assert 0.91 < coverage(model, X[250:], y[250:]) < 0.99


@pytest.mark.parametrize(
    "model",
    [
        bk.RVR(),
        bk.RVR("rbf"),
        bk.RVR("linear"),
        bk.ARDRegressor(),
        bk.RVR(inference="mcmc", random_state=0),
    ],
    ids=repr,
)
def test_sd_far_from_the_data_is_at_least_the_spread_of_y(model):
    X, y = sine()
    far = [[50.0], [-1e6]]
    assert np.all(model.fit(X, y).predict(far, return_std=True)[1] >= y.std())
    assert_allclose(sum(model.predict_variance(far)), model.predict(far, return_std=True)[1] ** 2)
    assert np.all(model.unfamiliarity(far) > 0.99)
    assert np.all(model.unfamiliarity(GRID) < 0.01)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_two_rows_give_wide_intervals(kind):
    lower, upper = kind().fit([[0.0], [1.0]], [1.0, 2.0]).predict_interval([[0.0], [0.5]])
    assert np.all((lower < -1) & (upper > 4))


@pytest.mark.parametrize(
    "model",
    [
        bk.RVC(),
        bk.RVC(RBF(2), calibrate=False),
        bk.ARDClassifier(),
        bk.ARDClassifier(calibrate=False),
    ],
    ids=repr,
)
def test_two_labelled_rows_give_symmetric_probabilities(model):
    p = model.fit([[2.0], [6.0]], [0, 1]).predict_proba([[2.0], [4.0], [6.0]])[:, 1]
    assert_allclose([p[0] + p[2], p[1]], [1, 0.5], atol=1e-6)


def test_far_from_separable_classes_is_the_base_rate():
    X, y = make_blobs([40, 20], centers=[[0, 0], [8, 8]], random_state=0)
    model = bk.RVC().fit(X, y)
    assert_allclose(model.predict_proba([[200, 200], [-300, 100]])[:, 1], 1 / 3, atol=0.02)
    assert log_loss(y, model.predict_proba(X)) < 0.05


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_overlapping_classes_score_near_logistic_regression(kind):
    ratios = []
    for seed in range(12):
        X, y = make_blobs(1060, centers=[[0, 0], [2, 0], [1, 2]], random_state=seed)
        ours, theirs = (
            model.fit(X[:60], y[:60]).predict_proba(X[60:])
            for model in (kind(), LogisticRegression())
        )
        ratios.append(log_loss(y[60:], ours) / log_loss(y[60:], theirs))
        assert ours.min() > 1e-4
    assert np.mean(ratios) < 1.12


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
def test_weights_are_repeats(kind):
    (X, y), weights = problem_for(kind()), np.arange(60) % 4
    weighted, repeated = (
        kind().fit(X, y, weights),
        kind().fit(X.repeat(weights, axis=0), y.repeat(weights)),
    )
    assert_allclose(outputs(weighted, X), outputs(repeated, X), atol=1e-10)
    assert_allclose(weighted.log_evidence_, repeated.log_evidence_)


def test_weights_that_sum_to_one_are_not_read_as_one_row():
    X, y = sine()
    assert_allclose(
        outputs(bk.RVR().fit(X, y, np.full(60, 1 / 60)), X),
        outputs(bk.RVR().fit(X, y), X),
        atol=1e-6,
    )


def test_duplicate_rows_do_not_leak_into_the_intervals():
    X, y = sine()
    assert coverage(bk.RVR().fit(X.repeat(4, axis=0), y.repeat(4)), *sine(1000, seed=1)) > 0.9


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
def test_a_few_levels_measured_many_times_are_learnt(kind):
    X = (np.arange(400) % 2.0)[:, None]
    y = 2 * X[:, 0] - 1 + np.random.default_rng(0).normal(size=400)
    if kind in CLASSIFIERS:
        assert_allclose(
            kind().fit(X, y > 0).predict_proba([[0], [1]])[:, 1], [0.16, 0.84], atol=0.06
        )
    else:
        assert_allclose(outputs(kind().fit(X, y), [[0], [1]]), [[-1, 1], [1, 1]], atol=0.15)


def test_every_way_of_giving_a_kernel_agrees_in_cross_validation():
    X, y = sine()
    expected = cross_val_predict(bk.RVR(RBF(1), calibrate=False), X, y)
    for kernel, data in [
        (RBF(1.0), X),
        (gp.RBF(1.0), X),
        (RBF(1).__call__, X),
        ("precomputed", RBF(1)(X)),
    ]:
        assert (
            np.abs(cross_val_predict(bk.RVR(kernel, calibrate=False), data, y) - expected).max()
            < 0.02
        )
        assert np.median(np.abs(cross_val_predict(bk.RVR(kernel), data, y) - y)) < 0.1
    assert bk.RVR(Polynomial(2, 1, 3)).fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.999


@pytest.mark.parametrize("name", ["matern", "laplacian", "periodic", "poly", "sigmoid", "spline"])
def test_every_named_kernel_learns_a_curve(name):
    X, y = sine(80)
    assert (
        bk.RVR(name)
        .fit(X / 2, y if name != "poly" else X[:, 0] ** 3 + y)
        .score(GRID / 2, np.sin(2 * GRID[:, 0]) + (name == "poly") * GRID[:, 0] ** 3)
        > 0.95
    )


def test_kernels_choose_columns_by_name():
    X, y = sine()
    frame = pd.DataFrame({"junk": np.arange(60.0) % 7, "x": X[:, 0]})
    named = bk.RVR(RBF(0.8, columns=["x"]), calibrate=False).fit(frame, y)
    assert_allclose(named.predict(frame), bk.RVR(RBF(0.8), calibrate=False).fit(X, y).predict(X))


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
def test_too_few_iterations_warn(kind):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        kind(max_iter=2).fit(*problem_for(kind()))


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (np.where(X > 2, np.inf, X), y), "infinity"),
        (lambda X, y: (X, np.where(X[:, 0] > 1, np.nan, y)), "NaN"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X[:, :2], y[:-1]), "inconsistent numbers"),
        (lambda X, y: (X[:, :2], y, -np.ones(60)), "Negative"),
        (lambda X, y: (X[:, :2], y, np.zeros(60)), "zero"),
    ],
)
def test_bad_input_names_the_cause_and_keeps_the_earlier_fit(kind, spoil, message):
    X, y = problem_for(kind())
    model = kind().fit(X, y)
    before = outputs(model, X)
    with pytest.raises(ValueError, match=message):
        model.fit(*spoil(X, y))
    assert_array_equal(outputs(model, X), before)


def test_a_faint_signal_in_many_rows_is_kept():
    X, y = linear(60_000, 3, noise=40.0)
    assert_allclose(bk.ARDRegressor().fit(X, y).coef_, [2, -1, 0], atol=0.5)


@pytest.mark.slow
def test_a_rare_class_in_many_rows_is_learnt():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4))
    y = rng.logistic(size=len(X)) < 1.5 * X[:, 0] - 7.5
    assert y.sum() < 50
    assert np.corrcoef(bk.RVC().fit(X, y).decision_function(X), X[:, 0])[0, 1] > 0.7


def test_few_rows_keep_every_column_that_they_determine():
    X, _ = linear(6, 4)
    assert_allclose(bk.ARDRegressor().fit(X, X @ [1, 2, 3, 4]).coef_, [1, 2, 3, 4], atol=1e-3)


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="only one class"):
        bk.RVC().fit(sine()[0], np.ones(60))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "horseshoe"}, "'mcmc', 'nuts' and 'vi' fit every prior"),
        ({"prior": "spike"}, "Unknown prior"),
        ({"inference": "gibbs"}, "'inference' parameter"),
        ({"noise_std": -1}, "noise_std must be"),
        ({"kernel": "rbf", "union": True}, "sum of kernels"),
        ({"width_prior": 1.0}, "is for sampling"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": lambda a, b: np.full((len(a), len(b)), np.nan)}, "not finite"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        bk.RVR(**settings).fit(*sine())
