import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeskern as bk
from bayeskern.graphs.linear import columns_of, linear_parts
from bayeskern.graphs.structure import find_blocks
from bayeskern.kernels import RBF, Periodic

X = np.random.default_rng(0).normal(size=(12, 2)) * [1, 1e3]


def test_weights_take_their_size_and_labels_from_a_basis_dims_or_a_shape():
    with pm.Model(coords={"out": ["a", "b", "c"]}) as model:
        bk.sparse_weights("framed", basis=pd.DataFrame(X, columns=["u", "v"]))
        bk.sparse_weights("plain", "lasso", shape=(3, 4))
        basis = bk.kernel_basis(RBF(1.0), X[:, 0], centres=5)
        bk.sparse_weights("many", basis=basis, dims=("out", "basis"), shared=True)
    shapes = {name: value.shape for name, value in model.initial_point().items()}
    assert model.coords["framed_basis"] == ("u", "v")
    assert (shapes["plain_z"], shapes["many_z"], shapes["many_included"]) == ((3, 4), (3, 5), (5,))


@pytest.mark.parametrize("is_random", [False, True])
def test_centres_means_and_scales_stay_when_the_data_change(is_random):
    with pm.Model() as model:
        rows = pm.Data("X", X)
        width = pm.HalfNormal("width") if is_random else pt.scalar("width")
        basis = bk.kernel_basis(RBF(width * X.std(0) if is_random else X.std(0)), rows, center=True)
        bk.sparse_weights("w", basis=basis)
        pm.set_data({"X": X[:3] + 1})
    evaluate = {"inputs_to_values": {width: 1.0}, "on_unused_input": "ignore"}
    trained = RBF(X.std(0))(X)
    np.testing.assert_allclose(
        basis.eval(**evaluate), RBF(X.std(0))(X[:3] + 1, X) - trained.mean(0)
    )
    np.testing.assert_allclose(find_blocks(model)[0].scale.eval(**evaluate), 1 / trained.std(0))


def test_a_width_that_is_left_out_gets_a_prior_in_the_units_of_x():
    with pm.Model() as model:
        bk.kernel_basis("rbf", X)
    start = model.initial_point()["basis_lengthscale_log__"]
    assert np.diff(start) == pytest.approx(np.diff(np.log(X.std(0))))


def test_blocks_are_found_in_copies_and_submodels():
    with pm.Model() as model, pm.Model("inner"):
        pm.Deterministic("alias", bk.sparse_weights("w", "horseshoe", shape=3))
    assert [(b.name, b.prior.name) for b in find_blocks(model.copy())] == [
        ("inner::w", "horseshoe")
    ]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: bk.sparse_weights("w"), "exactly one of dims and shape"),
        (lambda: bk.sparse_weights("w", dims="nowhere"), "not among the model's coords"),
        (lambda: bk.sparse_weights("w", shape=0), "positive integers"),
        (lambda: bk.sparse_weights("w", basis=X, shape=3), "3 weights for 2 columns"),
        (lambda: bk.sparse_weights("w", basis=X[:, 0]), "must be a matrix"),
        (lambda: bk.sparse_weights("w", basis=X * np.nan), "NaN"),
        (lambda: bk.kernel_basis(RBF(1.0), X, np.zeros((2, 3))), "X's 2 columns"),
        (lambda: bk.kernel_basis(Periodic(), X), "its period"),
        (lambda: [bk.kernel_basis(RBF(1.0), X, n) for n in (3, 4)], "its own dim"),
        (lambda: bk.row_weights("r", pm.Normal("y", observed=[1.0]), [-1]), "0 or more"),
    ],
)
def test_bad_declarations_are_refused(declare, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        declare()


SQUARE = np.random.default_rng(1).normal(size=(4, 4))
AFFINE_STEPS = [
    lambda v: SQUARE @ v,
    lambda v: v @ SQUARE,
    lambda v: 3 - v,
    lambda v: v * SQUARE[0] / 2 + SQUARE[1],
    lambda v: v[np.array([2, 2, 0, 1])],
    lambda v: v.cumsum(),
    lambda v: v - v.mean(),
    lambda v: (SQUARE * v).sum(axis=1),
    lambda v: pt.concatenate([v[:3], np.ones(1)]),
    lambda v: pt.switch(SQUARE[0] > 0, v, 1.0),
    lambda v: v[1:3].set(5.0),
    lambda v: v + SQUARE.T @ v,
]


@given(st.lists(st.sampled_from(AFFINE_STEPS), min_size=1, max_size=3))
def test_the_bases_of_any_affine_graph_are_its_jacobian(steps):
    output = w = pt.vector("w", shape=(4,))
    for step in steps:
        output = step(output)
    values = np.array([output.eval({w: unit}) for unit in np.eye(5, 4)])
    columns = columns_of(output, w, (4,), 4).eval({w: np.ones(4)}, on_unused_input="ignore")
    np.testing.assert_allclose(columns, values[:4] - values[4], atol=1e-10)
    for bent in (output * output, 1 / output, pt.maximum(output, 0), pt.switch(output > 0, w, 0)):
        assert linear_parts([bent], {w: w})[bent] is None
