"""The kernels that a default fit makes from others: `Augmented` and `Squared`."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as gp
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import sigmoid_kernel

from bayeskern.fitting.options import default_kernel
from bayeskern.kernels import RBF, Augmented, Linear, Sigmoid
from bayeskern.kernels.adapters import Precomputed, Squared, process_form

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(40, 3)), rng.normal(size=(6, 3))
y = X @ [1.0, -2.0, 0.0] + rng.normal(0, 0.5, 40)
SLOPES, CENTER, WIDTHS = rng.normal(size=(3, 2)), rng.normal(size=3), np.arange(1.0, 6.0)
SQUARED = Squared(Sigmoid(2.0, -1.0), X[:9])


def extended(rows):
    return np.hstack([rows, (rows - CENTER) @ SLOPES])


def test_augmented_is_the_kernel_on_more_columns():
    kernel = Augmented(RBF(WIDTHS) + Linear(), SLOPES, center=CENTER)
    expected = gp.RBF(WIDTHS) + gp.DotProduct(0)
    assert_allclose(kernel(NEW, X), expected(extended(NEW), extended(X)))
    assert_allclose(kernel.diag(X), expected.diag(extended(X)))
    assert_allclose(Augmented(RBF(2.0))(X), gp.RBF(2.0)(X))


def test_the_further_column_is_a_ridge_regressions_prediction():
    rows = X * [1e-3, 1.0, 1e3] + 5
    kernel = Augmented(RBF()).initialized(rows, y)
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    predicted = RidgeCV(len(X) * np.logspace(-6, 2, 17)).fit(standard, y).predict(standard)
    expected = (predicted - predicted.mean()) / predicted.std()
    assert_allclose((rows - kernel.center) @ kernel.slopes[:, 0], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("rows", "targets"),
    [(X, None), (X[:, :1], y), (X, 0 * y), (rng.normal(size=(40, 60)), y)],
    ids=["no y", "one column", "constant y", "noise"],
)
def test_no_column_is_added_where_it_would_say_nothing(rows, targets):
    assert Augmented(RBF()).initialized(rows, targets).n_further == 0


@pytest.mark.parametrize("form", [Augmented(RBF() + Linear()), default_kernel(is_augmented=True)])
def test_augmenteds_gradient_matches_differences(form):
    kernel, weights = form.initialized(X, y), np.cov(np.random.default_rng(1).normal(size=(40, 5)))
    gradient = kernel.gradient(X, weights)
    for path in form.free_parameters():
        value = kernel.lookup(path)
        for place, step in enumerate(1e-6 * np.eye(np.size(value))):
            factor = np.exp(step).reshape(np.shape(value))
            up, down = (kernel.replace(**{path: value * factor**sign})(X) for sign in (1, -1))
            expected = np.vdot(weights, up - down) / 2e-6
            assert np.ravel(gradient[path])[place] == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    "kernel", [Augmented(RBF(WIDTHS), SLOPES, center=CENTER), Augmented(RBF(2.0)), SQUARED]
)
def test_the_graph_matches_the_matrix(kernel):
    rows = pt.matrix("rows", shape=(None, 3))
    found = kernel.symbolic(rows, X).eval({rows: NEW}, mode="FAST_COMPILE")
    assert_allclose(found, kernel(NEW, X), atol=1e-10)


def test_augmented_widths_may_be_symbolic():
    widths = pt.vector("widths", shape=(5,))
    graph = Augmented(RBF(widths), SLOPES, center=CENTER).symbolic(NEW, X)
    expected = gp.RBF(WIDTHS)(extended(NEW), extended(X))
    assert_allclose(graph.eval({widths: WIDTHS}, mode="FAST_COMPILE"), expected)


@pytest.mark.parametrize("settings", [{"slopes": SLOPES[:2]}, {"center": [0.0, 0.0]}])
def test_slopes_of_the_wrong_shape_are_refused(settings):
    with pytest.raises(ValueError, match="each of the 3 columns"):
        Augmented(RBF(1.0), **settings)(X)


def test_squared_is_the_covariance_of_its_bases():
    new, old = (sigmoid_kernel(rows, X[:9], 0.25, -1.0) for rows in (NEW, X))
    assert_allclose(SQUARED(NEW, X), new @ old.T)
    assert_allclose(SQUARED.diag(X), np.sum(old**2, axis=1))
    assert_allclose(Squared(Precomputed(), X[:0]).matrix(new, old), new @ old.T)


def test_squared_leaves_a_process_nothing_but_its_amplitude_to_learn():
    source, squared = process_form(Sigmoid(), X, y[:, None])
    assert np.linalg.eigvalsh(source(X)).min() < -1e-3
    assert_allclose(squared(X), source(X) @ source(X).T, atol=1e-10)
    assert squared.free_parameters() == []
    assert process_form(RBF(), X, y[:, None])[0] is None
