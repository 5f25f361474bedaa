import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

import bayeskern as bk
from bayeskern.plots.coefficients import plot_loadings, plot_path

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)


def curves(ax):
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    return np.array([lines[name] for name in X.columns])


@pytest.mark.parametrize("unit", [1, 1e-10])
def test_diabetes_features_enter_in_the_published_order(unit):
    entry = (curves(plot_path(X, y * unit, "lar")) != 0).argmax(axis=1)
    assert_array_equal(np.argsort(entry) + 1, [3, 9, 4, 7, 2, 10, 5, 8, 6, 1])


@pytest.mark.parametrize("method", ["lasso", "lar", "ridge"])
def test_paths_run_to_least_squares_and_mark_ard(method):
    _, given = plt.subplots()
    assert plot_path(X, y, method, ax=given) is given
    standard, target = ((X - X.mean()) / X.std(ddof=0)).to_numpy(), y - y.mean()
    assert_allclose(curves(given)[:, -1], np.linalg.lstsq(standard, target)[0], rtol=0.01)
    ard = bk.ARDRegressor(calibrate=False, fit_intercept=False).fit(standard, target).coef_
    assert_allclose(given.collections[0].get_offsets()[:, 1], ard[ard != 0], rtol=1e-3)


def test_loadings_are_drawn_with_their_names_and_blank_zeros():
    model = bk.SparsePCA(3, n_nonzero=3).fit(X.rename(columns={"age": "$_$"}))
    ax = plot_loadings(model)
    ax.figure.canvas.draw()
    assert_array_equal(ax.images[0].get_array().mask, model.components_.T == 0)
    assert [label.get_text() for label in ax.get_yticklabels()][1:] == list(X.columns[1:])


def test_unused_features_of_wide_data_are_left_out():
    model = bk.SparsePCA(2, n_nonzero=4).fit(np.random.default_rng(0).normal(size=(20, 500)))
    assert plot_loadings(model).images[0].get_array().shape == (8, 2)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="constant"):
        plot_path(X, 0 * y)
    with pytest.raises(ValueError, match="method"):
        plot_path(X, y, "forward")
    with pytest.raises(ValueError, match="1 names for 10"):
        plot_path(X, y, feature_names=["a"])
