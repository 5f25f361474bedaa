import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

from bayeskern.kernels import (
    RBF,
    Laplacian,
    Linear,
    LinearSpline,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
    Sigmoid,
    as_kernel,
)

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(9, 3)), RNG.normal(size=(7, 3))
WIDTHS = [0.5, 1.0, 2.0]
LEARNT = [
    RBF(),
    RBF(per_feature=False),
    Matern(nu=0.5),
    Matern(nu=2.5, columns=[0, 2]),
    RationalQuadratic(),
    Laplacian(),
    Periodic(columns=[1]),
    Periodic(),
    Linear(),
    Polynomial(2, offset=None),
    Sigmoid(),
    LinearSpline(),
    (RBF() + Linear(columns=1)) * Matern() ** 2,
    3 * RBF() + Laplacian(),
]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(WIDTHS), gp.RBF(WIDTHS)),
        (RBF(2), gp.RBF(2.0)),
        *[(Matern(WIDTHS, nu), gp.Matern(WIDTHS, nu=nu)) for nu in (0.5, 1.5, 2.5)],
        (RationalQuadratic(1.3, 0.7), gp.RationalQuadratic(1.3, 0.7)),
        (Laplacian(2.0), lambda a, b: pairwise.laplacian_kernel(a, b, gamma=0.5)),
        (Linear(), pairwise.linear_kernel),
        (Polynomial(3, 2.0, 2.0), lambda a, b: pairwise.polynomial_kernel(a, b, 3, 0.25, 2.0)),
        (Sigmoid(2.0, -1.0), lambda a, b: pairwise.sigmoid_kernel(a, b, 0.25, -1.0)),
        (
            Periodic(1.7, 0.8, columns=[1]),
            lambda a, b: gp.ExpSineSquared(0.8, 1.7)(a[:, [1]], b[:, [1]]),
        ),
        (
            (RBF(1) + 2 * Linear()) * Matern(2) ** 2,
            (gp.RBF(1) + 2 * gp.DotProduct(0)) * gp.Matern(2) ** 2,
        ),
    ],
)
def test_values_match_scikit_learn(ours, theirs):
    assert_allclose(ours(X, Y), theirs(X, Y), atol=1e-12)
    assert_allclose(ours.diag(X), np.diag(theirs(X, X)), atol=1e-7)


def test_linear_spline_is_the_integral_over_its_knots():
    u, v = 0.7, 1.9
    knots = quad(lambda t: (u - t) * (v - t), 0, min(u, v))[0]
    assert_allclose(LinearSpline()([u], [v]), 1 + u * v + knots)


def test_many_columns_and_many_rows_match_scikit_learn():
    wide = RNG.normal(size=(300, 40))
    assert_allclose(Matern(5.0, 0.5)(wide), gp.Matern(5.0, nu=0.5)(wide), atol=1e-12)


@pytest.mark.parametrize("kernel", LEARNT, ids=repr)
def test_pytensor_gives_the_same_matrix(kernel):
    kernel = kernel.initialized(X)
    assert_allclose(kernel.symbolic(X, Y).eval(mode="FAST_COMPILE"), kernel(X, Y), atol=1e-10)


@pytest.mark.parametrize("kernel", LEARNT, ids=repr)
def test_gradient_matches_central_differences(kernel):
    paths, kernel = kernel.free_parameters(), kernel.initialized(X)
    weights = np.cov(np.random.default_rng(1).normal(size=(9, 4)))
    gradient = kernel.gradient(X, weights)
    for path in paths:
        value = np.asarray(kernel.lookup(path))
        for index in np.ndindex(value.shape):
            step = np.zeros(value.shape)
            step[index] = 1e-5
            up, down = (kernel.replace(**{path: value * np.exp(s)})(X) for s in (step, -step))
            expected = np.vdot(weights, up - down) / 2e-5
            assert_allclose(np.reshape(gradient[path], value.shape)[index], expected, 1e-3, 1e-5)


@given(
    kernel=st.sampled_from([k for k in LEARNT if getattr(k, "per_feature", True)]),
    powers=st.lists(st.integers(-6, 6), min_size=3, max_size=3),
    shift=st.floats(-1e4, 1e4),
)
def test_first_guesses_do_not_depend_on_units(kernel, powers, shift):
    moved = (X + shift) * 10.0 ** np.array(powers)
    assert_allclose(kernel.initialized(moved)(moved), kernel.initialized(X)(X), 1e-6, 1e-8)


def test_timestamps_keep_their_digits():
    assert_allclose(RBF(1)(X + 1.7e9, Y + 1.7e9), RBF(1)(X, Y), atol=1e-6)


def test_first_guess_of_a_period_is_the_fundamental():
    x = np.random.default_rng(2).uniform(0, 20, (150, 1))
    y = np.sin(2 * np.pi * x / 2.5) + 1.2 * np.sin(4 * np.pi * x / 2.5) + 0.3 * x
    assert_allclose(Periodic().initialized(x, y).period, 2.5, rtol=0.02)


def test_a_sum_of_given_parts_leaves_nothing_to_learn():
    assert (RBF(1) + RBF(3)).free_parameters() == []
    assert clone(RBF(1) + RBF()).free_parameters() == ["right__lengthscale", "balance"]


def test_pymc_covariances_are_accepted_on_timestamps():
    import pymc as pm

    kernel = as_kernel(pm.gp.cov.ExpQuad(3, ls=1.5))
    assert_allclose(kernel(X + 1.7e9, Y + 1.7e9), RBF(1.5)(X, Y), atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF(-1), "positive"),
        (RBF([1, 2]), "2 values for 3 columns"),
        (RBF(columns=[3]), "X has 3 columns"),
        (RBF(columns=["age"]), "DataFrame"),
        (Matern(nu=1), "nu must be"),
        (Polynomial(2.5), "degree"),
        (-2 * RBF(), "positive"),
        (lambda a, b: 1.0, "must return a 9 × 9"),
        ("gauss", "Unknown kernel"),
        (RBF, r"write RBF\(\)"),
    ],
)
def test_bad_kernels_name_the_cause(kernel, message):
    with pytest.raises(ValueError, match=message):
        as_kernel(kernel)(X)
