"""Default fits to tables with detail that a sample of their rows hides."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeskern as bk
from bayeskern.kernels import RBF, Laplacian, Linear
from bayeskern.likelihoods import Gaussian
from bayeskern.model.data import TrainingData
from bayeskern.tuning.kernel_learning import Block, _Objective
from bayeskern.tuning.patches import patches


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


def test_the_default_takes_a_rough_kernel_where_it_is_better_and_stays_honest(rough):
    new = steps(2_000, 1)
    assert isinstance(rough.kernel_, Laplacian)
    assert rmse(rough, *new) < 0.8 * rmse(bk.RVR("rbf").fit(*steps(700)), *new)
    assert 0.91 < bk.metrics.coverage(new[1], *rough.predict_interval(new[0])) < 0.98


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_on_concrete_the_default_matches_laplacian_and_gaussian_noise_is_the_posteriors():
    X, y = bk.datasets.load_concrete(return_X_y=True)
    table = bk.compare({"auto": bk.RVR(), "laplacian": bk.RVR("laplacian")}, X, y).table
    assert table["difference"]["auto"] > -0.01
    plain = {"likelihood": "gaussian", "noise": "constant"}
    full = bk.RVR(inference="mcmc", chains=1, draws=150, thin=1, random_state=0, **plain).fit(X, y)
    lower, upper = np.quantile(full.idata_["posterior"]["sigma"], [0.005, 0.995])
    assert lower < bk.RVR(**plain).fit(X, y).noise_std_ < upper


def test_patches_share_no_row_under_a_kernel_with_negative_values():
    X, y = steps(600)
    blocks = patches(Gaussian(), TrainingData.of(X - 0.5, y), Linear(1.0))
    assert len(np.unique(np.vstack([block.X for block in blocks]), axis=0)) == 600


def test_a_dense_start_depends_on_neither_units_nor_order(rough):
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


def test_the_loss_on_blocks_and_its_gradient_match_dense_algebra():
    (X, y), kernel = steps(50), Laplacian(np.array([0.5, 1.0, 2.0]))
    parts = slice(30), slice(30, 50)
    blocks = [Block(X[own], y[own, None], np.ones(len(y[own]))) for own in parts]
    objective, together = _Objective(kernel, ["lengthscale"], blocks), np.arange(50) < 30

    def exact(point):
        K = np.exp(-np.abs(X[:, None] - X) @ (np.exp(-point[:3]) / kernel.lengthscale))
        C = (np.exp(point[3]) * K + 1 + np.eye(50)) * (together[:, None] == together)
        best = y @ np.linalg.solve(C, y) / 50 * C
        prior = 3 * point[:3].var() / 1.5**2 + point[:3].mean() ** 2 / 9 + point[3] ** 2 / 64
        return prior / 2 - stats.multivariate_normal(cov=best).logpdf(y)

    point = np.array([0.3, -0.2, 0.1, 1.5])
    loss, gradient = objective._loss_and_gradient(point)
    assert loss + 25 * np.log(2 * np.pi * np.e) == pytest.approx(exact(point))
    differences = [(exact(point + step) - exact(point - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert_allclose(gradient, differences, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_a_search_that_tried_no_width_still_fits_under_student_t_noise():
    """A dense start can win on the first fold, which leaves the width curve empty."""
    X, y = bk.datasets.load_concrete(return_X_y=True)
    model = bk.RVR(likelihood="student_t", inference="mcmc", draws=10, tune=10, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.85
