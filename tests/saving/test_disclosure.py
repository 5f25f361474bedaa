"""A file that was saved without its data gives no target away."""

import h5py
import numpy as np
import pyarrow as pa
import pytest

import bayeskern as bk
from bayeskern.saving.content import build, content_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
NOISE = 0.3 * RNG.normal(size=80)
Y = np.sin(2 * X[:, 0]) + X[:, 1] + NOISE


def arrays_in(path):
    with h5py.File(path) as file:
        return [variable[()] for name, variable in file.items() if name != "manifest"]


def noise_left(vectors):
    """The share of the noise's size that no linear combination of some vectors reproduces."""
    design = np.column_stack([np.ones(len(Y)), *vectors])
    return np.std(Y - design @ np.linalg.lstsq(design, Y)[0]) / np.std(NOISE)


def scattered(model, values):
    """One value for each kept row, at that row."""
    return np.bincount(model.relevance_, values, len(Y))


def test_the_weights_of_a_process_do_give_its_targets():
    model = bk.GPR("laplacian", likelihood="gaussian", noise="constant").fit(X, Y)
    assert noise_left([model.predict(X), scattered(model, model.dual_coef_)]) < 1e-3


@pytest.mark.parametrize("kernel", [None, "laplacian"])
def test_a_sparse_model_does_not(kernel, tmp_path):
    bk.save(bk.RVR(kernel, random_state=0).fit(X, Y), path := tmp_path / "model.nc")
    model, arrays = bk.load(path), arrays_in(path)
    numbers = np.concatenate([array.ravel() for array in arrays])
    assert np.abs(numbers - Y[:, None]).min() > 1e-9

    reference = model.fits_[0].reference
    basis = reference.model.basis
    assert len(basis.rows) == len(Y)  # so an exact process would give all the targets
    vectors = [
        *model.predict(X, return_std=True),
        scattered(model, model.dual_coef_),
        scattered(model, model.dual_coef_ * model.alpha_),
        reference.latent_mean(X)[0],
        np.bincount(basis.rows, basis.dual(reference.weights)[0]),
    ]
    assert noise_left(vectors) > 0.6
    for array in arrays:
        for vector in array.reshape(len(Y), -1).T if len(array) == len(Y) else ():
            assert noise_left([*vectors, vector]) > 0.6
            assert noise_left([*vectors, np.bincount(basis.rows, vector)]) > 0.6


def test_a_pyarrow_table_leaves_only_its_names(tmp_path):
    inputs, targets = pa.table({"a": X[:, 0], "b": X[:, 1]}), pa.table({"u": Y, "v": -Y})
    bk.save(bk.ARDRegressor().fit(inputs, targets), path := tmp_path / "model.nc")
    model = bk.load(path)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert model.output_names_.tolist() == ["u", "v"]
    assert not hasattr(model, "column_labels_")


def test_cells_that_were_saved_as_names_are_dropped():
    content = content_of(bk.ARDRegressor().fit(X, Y), with_data=False)
    content.fitted.update(column_labels_=X.T, output_names_=Y[None].astype(str))
    model = build(content)
    assert not hasattr(model, "column_labels_")
    assert model.output_names_.tolist() == [0]
