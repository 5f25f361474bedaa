"""Kernels as text, change points, and lines within products."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import bayeskern as bk
from bayeskern import kernels
from bayeskern.kernels import RBF, ChangePoint, Constant, Linear, Matern, Periodic, Sum, as_kernel

rng = np.random.default_rng(0)
X = rng.uniform(0, 4, (12, 2))
sizes = st.floats(0.5, 3.0).map(np.float64)
leaves = st.one_of(
    st.just(Constant()),
    st.builds(RBF, st.one_of(sizes, st.just(np.array([1.25, 2.5])))),
    st.builds(Matern, sizes, st.sampled_from([0.5, 1.5, 2.5]), columns=st.just([1])),
    st.builds(Linear, sizes, center=st.just(-1.0)),
    st.builds(Periodic, sizes, sizes),
)
trees = st.recursive(
    leaves,
    lambda part: st.one_of(
        st.builds(Sum, part, part, st.one_of(st.none(), sizes)),
        st.builds(kernels.Product, part, part),
        st.builds(kernels.Scaled, part, sizes),
        st.builds(kernels.Power, part, st.just(2)),
        st.builds(ChangePoint, part, part, sizes, sizes, sizes, column=st.just(1)),
    ),
    max_leaves=4,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(trees)
def test_a_kernel_reads_back_from_what_it_prints(kernel):
    expected = kernel(X)
    assert "np." not in repr(kernel) + str(kernel)
    np.testing.assert_allclose(eval(repr(kernel), vars(kernels).copy())(X), expected, atol=1e-9)
    found = as_kernel(str(kernel))(X)
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


def test_formulas_print_as_they_are_written():
    for text in ["linear + rbf*periodic", "(rbf + linear)*matern12", "changepoint(constant, rbf)"]:
        assert str(as_kernel(text)) == text


@pytest.mark.parametrize(
    "text", ["changepoint(1, rbf)", "changepoint", "rbf(**{})", "2", "rbf - linear", "(" * 500]
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a kernel"):
        as_kernel(text)


def test_a_change_point_follows_its_formula_and_has_its_gradient():
    kernel = ChangePoint(RBF(1.0), Linear(2.0), 2.0, 0.3, 0.7, column=1)
    s = expit((X[:, 1] - 2) / 0.3)
    expected = np.outer(1 - s, 1 - s) * RBF(1.0)(X) + 0.7 * np.outer(s, s) * Linear(2.0)(X)
    np.testing.assert_allclose(kernel(X), expected, atol=1e-12)
    np.testing.assert_allclose(kernel.diag(X), expected.diagonal())
    weights = np.cov(rng.standard_normal((12, 5)))
    for path, slope in kernel.gradient(X, weights).items():
        moved = kernel.replace(**{path: kernel.lookup(path) * (1 + 1e-6)})
        assert slope == pytest.approx(np.vdot(weights, moved(X) - expected) / 1e-6, rel=1e-3)


@pytest.mark.parametrize("estimator", [bk.RVR, bk.GPR])
def test_a_change_point_is_located_and_saved(estimator, tmp_path):
    t = np.linspace(0, 10, 80)
    frame = pd.DataFrame({"other": np.cos(7 * t), "t": t})
    y = np.where(t < 3.7, 2.0, np.sin(t)) + np.random.default_rng(1).normal(0, 0.1, 80)
    formula = "changepoint(constant, rbf(columns=['t']), column='t')"
    model = estimator(formula, likelihood="gaussian").fit(frame, y)
    assert model.kernel_.location == pytest.approx(3.7, abs=0.13)
    assert np.std(model.predict(frame) - y) < 0.15
    bk.save(model, tmp_path / "model.nc", data=estimator is bk.GPR)
    np.testing.assert_allclose(bk.load(tmp_path / "model.nc").predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"column": 2}, "column"), ({"location": "x"}, "location"), ({"width": 0.0}, "width")],
)
def test_a_bad_change_point_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ChangePoint(RBF(), RBF(), **settings)(X)


def test_a_line_in_a_product_need_not_vanish_at_the_mean():
    t = np.linspace(0, 10, 100)
    f = (1 + t) * np.sin(2 * np.pi * t / 1.3)
    y = f + np.random.default_rng(2).normal(0, 0.2, 100)
    model = bk.GPR("linear*periodic", likelihood="gaussian").fit(t[:, None], y)
    assert np.std(model.predict(t[:, None]) - f) < 0.15


def test_a_constant_predicts_the_mean():
    y = np.random.default_rng(3).normal(5, 1, 12)
    for estimator in (bk.RVR, bk.GPR):
        found = estimator("constant", likelihood="gaussian").fit(X, y).predict(X)
        np.testing.assert_allclose(found, y.mean(), atol=0.01)
    assert not bk.RVC("constant").fit(X, np.arange(12) < 3).predict(X).any()
