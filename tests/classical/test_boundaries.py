import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

from bayeskern.classical import CentroidClassifier, CentroidNovelty, Hypersphere, MarginClassifier
from bayeskern.kernels import Linear
from bayeskern.plots.boundaries import plot_class_boundary, plot_novelty_boundary

X, y = make_blobs(60, centers=[[0, 0], [3, 1]], random_state=0)


def drawn_lines(ax):
    lines = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    return [path.vertices for line in lines for path in line.get_paths()]


def drawn_points(ax, label):
    return next(c.get_offsets() for c in ax.collections if c.get_label() == label)


@pytest.mark.parametrize("model", [Hypersphere(Linear(1.0), nu=0.2), CentroidNovelty(Linear(1.0))])
def test_the_whole_circle_is_drawn(model):
    (circle,) = drawn_lines(plot_novelty_boundary(model.fit(X), X))
    assert_allclose(np.ptp(circle, axis=0), 2 * model.radius_, rtol=1e-3)
    assert_allclose(model.decision_function(circle), 0, atol=0.01)


def test_margins_and_support_vectors_are_where_the_model_puts_them():
    model, (_, given) = MarginClassifier(nu=0.3).fit(X, y), plt.subplots()
    assert plot_class_boundary(model, X, y, ax=given) is given
    for line, level in zip(drawn_lines(given), (0, -1, 1), strict=True):
        assert_allclose(model.decision_function(line) / model.margin_, level, atol=0.01)
    assert_allclose(drawn_points(given, "support vector"), X[model.support_])


def test_names_stay_text_and_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["$a_$", "b"])
    labels = np.array(["$5^$", "_x", "y"])[np.arange(60) % 3]
    ax = plot_class_boundary(CentroidClassifier().fit(frame, labels), frame[["b", "$a_$"]], labels)
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 3
    assert_allclose(drawn_points(ax, "class y"), X[2::3])


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="two columns"):
        plot_novelty_boundary(Hypersphere().fit(X[:, :1]), X[:, :1])
    with pytest.raises(ValueError, match="precomputed"):
        plot_novelty_boundary(Hypersphere("precomputed").fit(X @ X.T), X)
    with pytest.raises(ValueError, match="not fitted to"):
        plot_class_boundary(CentroidClassifier().fit(X, y), X, y + 1)
