"""Marks in the plots that the notebooks' text points to."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.svm import SVR

import bayeskern as bk


def test_an_svm_has_its_support_vectors_ringed_on_the_training_rows_only():
    X, y = bk.datasets.make_sinc(40, random_state=0)
    svm = SVR().fit(X, y)
    rings = bk.plots.plot_fit(svm, X, y, ax=Figure().subplots()).collections[-1]
    assert rings.get_label() == "support vector"
    np.testing.assert_allclose(rings.get_offsets(), np.column_stack([X, y])[svm.support_])
    for other in (slice(10), slice(None, None, -1)):
        ax = bk.plots.plot_fit(svm, X[other], y[other], ax=Figure().subplots())
        assert ax.collections[-1].get_label() == "observed"


def test_scores_below_the_width_curves_floor_are_marked():
    scores = {"log_score": [-1e5, -2.0, -1.0], "se": [0.1] * 3, "vectors": [30, 5, 3]}
    curve = pd.DataFrame(scores, index=pd.Index([1, 2, 4], name="width")).to_xarray()
    ax = bk.plots.plot_width_curve(curve, ax=Figure().subplots())
    (marks,) = [line for line in ax.lines if line.get_marker() == "v"]
    assert marks.get_xydata().tolist() == [[1, ax.get_ylim()[0]]]
    assert np.nanmin(ax.lines[0].get_ydata()) == -2


def test_importance_under_a_link_is_not_called_a_change_in_y_itself():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.exp(0.3 * X[:, 0] + 0.1 * rng.normal(size=200))
    model = bk.ARDRegressor(likelihood="lognormal", prior="ridge").fit(X, y)
    ax = bk.plots.plot_relevance(model, ax=Figure().subplots())
    assert "link" in ax.get_xlabel()
    assert ax.patches[-1].get_width() == pytest.approx(0.3, abs=0.03)


def test_a_process_has_no_relevance_vectors_to_ring():
    X, y = bk.datasets.make_sinc(30, random_state=0)
    ax = bk.plots.plot_fit(bk.GPR(bk.kernels.RBF(2.0)).fit(X, y), X, y, ax=Figure().subplots())
    assert ax.collections[-1].get_label() == "observed"
