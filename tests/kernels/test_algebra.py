import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics.pairwise import cosine_similarity

from bayeskern.kernels import (
    RBF,
    Bilinear,
    Centered,
    Exp,
    Laplacian,
    Linear,
    Matern,
    Normalized,
    Polynomial,
    PolynomialOf,
    Projected,
    RationalQuadratic,
    Sigmoid,
)

RNG = np.random.default_rng(0)
X, Y, Z = RNG.normal(size=(9, 3)), RNG.normal(size=(7, 3)), RNG.normal(size=(5, 3))
FACTOR = RNG.normal(size=(3, 2))
B = FACTOR @ FACTOR.T
LEARNT = [
    Exp(Linear()),
    PolynomialOf(RBF(), [0.5, 0, 2, 1]),
    Normalized(Polynomial(2, offset=None)),
    Normalized(Linear() + Matern()),
    Centered(RBF()),
    Projected(RationalQuadratic() + Linear()),
    Centered(Laplacian(), Z),
    Normalized(Centered(RBF())) * Exp(Matern()),
    Bilinear(B[:2, :2], columns=[2, 0]) + RBF(),
]


def test_values_match_explicit_feature_maps():
    assert_allclose(Bilinear(B)(X, Y), (X @ FACTOR) @ (Y @ FACTOR).T)
    assert_allclose(Normalized(Linear())(X, Y), cosine_similarity(X, Y))
    assert_allclose(Centered(Linear(), Z)(X, Y), (X - Z.mean(0)) @ (Y - Z.mean(0)).T)

    def features(rows):
        squares = np.einsum("ni,nj->nij", rows, rows).reshape(len(rows), -1)
        return np.hstack([np.full((len(rows), 1), 2.0), 3 * rows, 0.5 * squares])

    assert_allclose(PolynomialOf(Linear(), [4, 9, 0.25])(X, Y), features(X) @ features(Y).T)


def test_the_gaussian_kernel_is_the_normalised_exponential_of_the_linear():
    assert_allclose(Normalized(Exp(Linear(1.5)))(X, Y), RBF(1.5)(X, Y))


def test_a_point_at_the_origin_has_cosine_zero():
    rows = np.array([[0.0, 0.0], [3.0, 4.0]])
    assert_allclose(Normalized(Linear())(rows), [[0, 0], [0, 1]])
    assert_allclose(Normalized(Linear()).diag(rows), [0, 1])


@pytest.mark.parametrize("kernel", LEARNT, ids=range(len(LEARNT)))
def test_pytensor_diagonal_and_large_calls_agree_with_small_ones(kernel):
    kernel = clone(kernel).initialized(X)
    assert_allclose(kernel.symbolic(X, Y).eval(mode="FAST_COMPILE"), kernel(X, Y), atol=1e-10)
    many = np.vstack([X, np.random.default_rng(1).normal(size=(600, 3))])
    assert_allclose(kernel(many)[:9, :9], kernel(X), atol=1e-12)
    assert_allclose(kernel.diag(many), np.diag(kernel(many)), atol=1e-12)


def test_parameters_may_be_symbolic():
    import pytensor.tensor as pt

    c = pt.scalar("c")
    graph = Normalized(PolynomialOf(Bilinear(c * B), [c, 1])).symbolic(X, Y)
    expected = Normalized(PolynomialOf(Bilinear(2 * B), [2, 1]))(X, Y)
    assert_allclose(graph.eval({c: 2.0}, mode="FAST_COMPILE"), expected)


@pytest.mark.parametrize("kernel", LEARNT, ids=range(len(LEARNT)))
@pytest.mark.parametrize("n_rows", [9, 250])
def test_gradient_predicts_the_change_along_a_random_direction(kernel, n_rows):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(n_rows, 3))
    fitted, weights = kernel.initialized(X), np.cov(rng.normal(size=(n_rows, 4)))
    moves = {
        path: rng.normal(size=np.shape(fitted.lookup(path))) for path in kernel.free_parameters()
    }
    assert moves

    def total(step):
        moved = {path: fitted.lookup(path) * np.exp(step * move) for path, move in moves.items()}
        return np.vdot(weights, fitted.replace(**moved)(X))

    gradient = fitted.gradient(X, weights)
    slope = sum(np.vdot(gradient[path], move) for path, move in moves.items())
    assert_allclose(slope, (total(1e-5) - total(-1e-5)) / 2e-5, rtol=1e-4)


@given(
    kernel=st.recursive(
        st.sampled_from([RBF(), Linear(), Laplacian(), Bilinear(B / 10)]),
        lambda part: st.one_of(
            st.builds(lambda k: Exp(Normalized(k)), part),
            st.builds(Centered, part),
            st.builds(PolynomialOf, part, st.lists(st.floats(0.1, 2), min_size=2, max_size=3)),
            st.builds(lambda a, b: a * b + a, part, part),
        ),
        max_leaves=4,
    )
)
def test_the_algebra_keeps_kernels_mercer(kernel):
    eigenvalues = np.linalg.eigvalsh(kernel.initialized(X)(np.vstack([X, Y])))
    assert kernel.is_mercer
    assert eigenvalues[0] > -1e-10 * eigenvalues[-1]


def test_the_stationary_part_of_a_sum_keeps_its_balance():
    kernel = (Linear() + RBF(2.0) + Matern(1.0)).replace(left__balance=3.0, balance=5.0)
    assert_allclose(kernel.stationary_part(X), 3 * RBF(2.0)(X) + 5 * Matern(1.0)(X))
    projected = Projected(RBF(2.0) + Linear(), FACTOR)
    assert_allclose(projected.stationary_part(X), RBF(2.0)(X @ FACTOR))
    assert (Linear() * RBF()).stationary_part is None


def test_properties_pass_through():
    assert not Normalized(Exp(Sigmoid())).is_mercer
    assert Exp(RBF()).is_stationary
    assert not Centered(RBF()).is_stationary


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (PolynomialOf(RBF(), [1, -1]), "none negative"),
        (PolynomialOf(RBF(), [0, 0]), "one positive"),
        (PolynomialOf(RBF(), 2), "must be a list"),
        (Bilinear(np.diag([1e12, 1, -1e-3])), "positive semi-definite"),
        (Bilinear(np.triu(np.ones((3, 3)))), "symmetric"),
        (Bilinear(np.eye(2)), "3 × 3"),
        (Centered(RBF()), r"Centered\(kernel, X\)"),
        (Centered(RBF(), Z[:, :2]), "3 columns"),
        (Exp("rbf"), "as_kernel"),
        (Normalized(RBF(-1)), "positive"),
    ],
)
def test_bad_kernels_name_the_cause(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel(X)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda k: 3.0 * k,
        lambda k: Matern(2.0) + 2.0 * (0.5 * k),
        lambda k: k * Laplacian(2.0),
        lambda k: k**2,
        lambda k: Normalized(2.0 * k),
        lambda k: Exp(k),
        lambda k: Projected(2.0 * k, np.array([[1.0], [2.0]])),
    ],
)
def test_the_stationary_part_is_found_inside_any_expression(wrap):
    rows = np.random.default_rng(0).normal(size=(6, 2))
    part = wrap(RBF(1.0) + Linear(1.0)).stationary_part
    assert part.is_stationary
    assert_allclose(part(rows), wrap(RBF(1.0))(rows))
    assert (wrap(RBF(1.0)) * Linear(1.0)).stationary_part is None
