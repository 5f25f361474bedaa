import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist

from bayeskern.kernels import RBF, Linear, Projected

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
INDEX = X @ [1.0, -1.0, 0.5, 0.0]


def metric(kernel):
    product = kernel.projection @ kernel.projection.T
    return product / np.trace(product)


def test_a_given_projection_is_a_mahalanobis_distance():
    P = RNG.normal(size=(4, 2))
    distances = cdist(X[:5], X[5:9], "mahalanobis", VI=P @ P.T)
    assert_allclose(Projected(RBF(2.0), P)(X[:5], X[5:9]), np.exp(-(distances**2) / 8))
    assert_allclose(Projected(RBF(2.0))(X[:5]), RBF(2.0)(X[:5]))


def test_slopes_find_the_direction_that_matters():
    projection = Projected(RBF()).initialized(X, np.tanh(INDEX)).projection
    assert abs(np.corrcoef(X @ projection[:, 0], INDEX)[0, 1]) > 0.999
    variances = (X @ projection).var(axis=0)
    assert variances[0] > 0.8
    assert_allclose(variances.sum(), 1.0)


def test_scatter_whitens_the_classes_halfway():
    within = np.array([[1.0, 0.9], [0.9, 1.0]])
    labels = np.arange(600) % 2
    rows = RNG.multivariate_normal([0, 0], within, 600) + 0.5 * labels[:, None] * [1, -1]
    kernel = Projected(RBF(), by="scatter").initialized(rows, labels)
    expected = fractional_matrix_power(within, -0.5)
    assert_allclose(metric(kernel), expected / np.trace(expected), atol=0.03)


@given(
    by=st.sampled_from(["slopes", "scatter"]),
    powers=st.lists(st.integers(-6, 6), min_size=4, max_size=4),
    order=st.permutations(range(4)),
)
def test_the_projection_does_not_depend_on_units_or_order(by, powers, order):
    rows, y, kernel = X[:80], INDEX[:80] > 0, Projected(RBF() + Linear(), by=by)
    moved = ((rows + 1e4) * 10.0 ** np.array(powers))[:, order]
    assert_allclose(
        kernel.initialized(moved, 1e6 * y)(moved),
        kernel.initialized(rows, 1.0 * y)(rows),
        atol=1e-6,
    )


@pytest.mark.parametrize("by", ["slopes", "scatter"])
@pytest.mark.parametrize(
    ("rows", "y"),
    [(X[:1], INDEX[:1]), (X[:2], INDEX[:2]), (0 * X, INDEX), (X, 0 * INDEX), (X.T, INDEX[:4])],
    ids=["one row", "two rows", "constant X", "constant y", "wide"],
)
def test_degenerate_data_give_a_usable_kernel(by, rows, y):
    K = Projected(RBF(), by=by).initialized(rows, y)(rows)
    assert_allclose(np.diag(K), 1.0)
    assert np.all((K > 0) & (K <= 1))


def test_every_parameter_left_out_gets_a_value():
    kernel = Projected(RBF() + Linear())
    finished = kernel.initialized(X, INDEX)
    assert [np.shape(float(finished.lookup(path))) for path in kernel.free_parameters()] == [()] * 3
    assert kernel.is_unfinished
    assert not finished.is_unfinished


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Projected(RBF(), np.ones((3, 2))), "each of the 4 columns"),
        (Projected(RBF(), np.full((4, 2), np.nan)), "finite"),
        (Projected(RBF([1, 2, 3]), np.ones((4, 2))), "3 values for 2 columns"),
        (Projected(RBF(), center=[0, 0]), "center"),
        (Projected(RBF(), by="pca"), "slopes"),
    ],
)
def test_bad_projections_name_the_cause(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel(X)
