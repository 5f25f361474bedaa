"""Default fits to tables with detail that a sample of their rows hides."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayeskern as bk
from bayeskern.kernels import RBF, Laplacian


def steps(n_rows, seed=0):
    """A sum of staircases, which no smooth kernel suits. The noise's sd is 0.1."""
    rng, levels = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, 12))
    X = rng.random((n_rows, 3))
    f = sum(levels[d, (12 * X[:, d]).astype(int)] for d in range(3))
    return X, f + 0.1 * rng.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def rough():
    return bk.RVR().fit(*steps(700))


def test_the_default_is_rough_where_that_is_better_and_stays_honest(rough):
    new = steps(2_000, 1)
    assert rmse(rough, *new) < 0.8 * rmse(bk.RVR("rbf").fit(*steps(700)), *new)
    assert 0.91 < bk.metrics.coverage(new[1], *rough.predict_interval(new[0])) < 0.98


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_on_concrete_the_default_matches_laplacian_and_its_spread_is_the_posteriors():
    X, y = bk.datasets.load_concrete(return_X_y=True)
    table = bk.compare({"auto": bk.RVR(), "laplacian": bk.RVR("laplacian")}, X, y).table
    assert table["difference"]["auto"] > -0.01
    plain = {"likelihood": "gaussian", "noise": "constant"}
    full = bk.RVR(inference="mcmc", chains=1, draws=150, thin=1, random_state=0, **plain).fit(X, y)
    sds = [
        model.predict(X, return_std=True)[1].mean() for model in (full, bk.RVR(**plain).fit(X, y))
    ]
    assert sds[1] == pytest.approx(sds[0], rel=0.15)


def test_a_fit_by_batches_depends_on_neither_units_nor_order(rough):
    (X, y), order = steps(700), np.random.default_rng(0).permutation(700)
    other = bk.RVR().fit((X * [1e3, 1, 1e-3] + 5)[order], 7 * y[order] - 2)
    assert_allclose(other.predict(X * [1e3, 1, 1e-3] + 5), 7 * rough.predict(X) - 2, atol=0.05)


def test_a_dense_fit_is_saved_and_goes_on_with_new_rows(rough, tmp_path):
    bk.save(rough, tmp_path / "model.nc", data=True)
    loaded, new = bk.load(tmp_path / "model.nc"), steps(1_000, 1)
    assert_allclose(loaded.predict(new[0], return_std=True), rough.predict(new[0], return_std=True))
    assert rmse(loaded.partial_fit(*steps(500, 2)), *new) < rmse(rough, *new)


def test_detail_that_a_sample_hides_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    X, offsets = np.c_[rng.normal(size=7_000), rng.integers(300, size=7_000)], rng.normal(size=300)
    y = 3 * X[:, 0] + 0.5 * offsets[X[:, 1].astype(int)] + 0.2 * rng.normal(size=7_000)
    model = bk.RVR().fit(X[:6_000], y[:6_000])
    assert rmse(model, X[6_000:], y[6_000:]) < 0.27  # 0.54 without the offsets
    assert 0.91 < bk.metrics.coverage(y[6_000:], *model.predict_interval(X[6_000:])) < 0.98


@pytest.mark.parametrize("calibrate", [True, False])
def test_more_vectors_buy_accuracy_up_to_the_limit_given(calibrate):
    models = [bk.RVR("laplacian", max_vectors=n, calibrate=calibrate) for n in (3, 20, 80)]
    errors = [rmse(model.fit(*steps(520)), *steps(1_000, 1)) for model in models]
    assert all(0 < model.n_vectors_ <= model.max_vectors for model in models)
    assert errors[0] > errors[1] > errors[2]


def test_the_limit_holds_for_classes_and_for_later_rows():
    X, y = steps(300)
    model = bk.RVC(RBF(0.2), max_vectors=12).fit(X, np.digitize(y, np.quantile(y, [0.3, 0.7])))
    assert 0 < model.n_vectors_ <= 12
    stream = bk.RVR(RBF(0.2)).partial_fit(X[:250], y[:250]).set_params(max_vectors=5)
    assert stream.partial_fit(X[250:], y[250:]).n_vectors_ <= 5


def test_the_sparsity_curve_is_drawn_against_the_vectors_kept():
    curve = bk.sparsity_curve(bk.RVR(Laplacian(1.0)), *steps(300), [2, 30], cv=2)
    x, score = bk.plots.plot_sparsity_curve(curve).lines[0].get_data()
    assert x[0] <= 2 < x[1] <= 30
    assert score[0] < score[1]
    with pytest.raises(ValueError, match="whole numbers"):
        bk.sparsity_curve(bk.RVR(), *steps(150), [0.5])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_student_t_noise_is_sampled_under_a_rough_kernel():
    X, y = bk.datasets.load_concrete(return_X_y=True)
    model = bk.RVR(likelihood="student_t", inference="mcmc", draws=10, tune=10, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.85


@pytest.mark.slow
def test_a_process_past_its_sample_of_rows_uses_them_all():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (13_000, 2))
    logit = 3 * np.sin(4 * X[:, 0]) * X[:, 1]
    new, truth = X[12_000:], expit(logit[12_000:])
    labels = rng.random(12_000) < expit(logit[:12_000])
    lower, upper = (end[:, 1] for end in bk.GPC().fit(X[:12_000], labels).predict_band(new))
    assert bk.metrics.coverage(truth, lower, upper) > 0.85
    assert np.mean(upper - lower) < 0.15
    noisy = logit + rng.normal(0, 0.5, 13_000)
    ends = bk.GPR().fit(X[:12_000], noisy[:12_000]).predict_interval(new)
    assert bk.metrics.coverage(noisy[12_000:], *ends) == pytest.approx(0.95, abs=0.025)


@pytest.mark.slow
def test_a_process_past_its_sample_of_rows_sets_its_error_bars_among_them_all():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (41_000, 2))
    y = np.abs(np.sin(9 * X[:, 0] * X[:, 1]) + X[:, 0])
    mean, sd = bk.GPR().fit(X[1_000:], y[1_000:]).predict(X[:1_000], return_std=True)
    assert 0.3 < np.mean(sd**2) / np.mean((mean - y[:1_000]) ** 2) < 2  # a sample gives 4


def test_a_sparse_fit_to_thousands_of_rows_learns_its_own_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3_500, 2))
    y = np.abs(np.sin(4 * X[:, 0] * X[:, 1]) + X[:, 0])
    model = bk.RVR().fit(X[500:], y[500:])
    assert model.n_vectors_ < 200  # at the process's noise it keeps 610, for a fifth less error
    assert model.noise_std_ == pytest.approx(bk.metrics.rmse(y[:500], model.predict(X[:500])), 0.2)
