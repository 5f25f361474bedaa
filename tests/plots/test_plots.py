"""Each plot is rendered, with awkward labels, and its marks are held to the model's figures."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bayeskern as bk
from bayeskern.kernels import RBF

pytestmark = pytest.mark.filterwarnings("ignore:Glyph .*CJK")  # Matplotlib's own font has none

AWKWARD, CHINESE = r"$\frac{ cost $", "强度"
ROWS, VALUES = bk.datasets.make_sinc(50, random_state=0)
X = pd.DataFrame({AWKWARD: ROWS[:, 0], CHINESE: np.random.default_rng(0).normal(size=50)})
Y = pd.Series(VALUES, name=AWKWARD)
LABELS = np.where(VALUES > 0.1, AWKWARD, "_" + CHINESE)


@pytest.fixture(autouse=True)
def render():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()


@pytest.fixture(scope="module")
def model():
    return bk.RVR(RBF()).fit(X, Y)


@pytest.fixture(scope="module")
def comparison():
    models = {AWKWARD: RBF(2.5), CHINESE: bk.ARDRegressor(), "point": Ridge(), "bad": "nothing"}
    return bk.compare(models, X, Y, cv=2)


def marks(ax, text):
    (found,) = [own for own in ax.collections if own.get_label().startswith(text)]
    return np.asarray(found.get_offsets())


def test_fit_rings_the_vectors_of_the_training_rows_only():
    fitted, ax = bk.RVR(RBF(2.5)).fit(ROWS, VALUES), plt.subplots()[1]
    assert bk.plots.plot_fit(fitted, ROWS, VALUES, ax=ax) is ax
    grid, mean = ax.lines[0].get_data()
    assert mean == pytest.approx(fitted.predict(grid[:, None]))
    assert marks(ax, "relevance") == pytest.approx(np.c_[ROWS, VALUES][fitted.relevance_])
    other = bk.plots.plot_fit(fitted, ROWS[::-1], VALUES[::-1])
    assert "relevance vector" not in other.get_legend_handles_labels()[1]


def test_a_slice_through_a_pipeline_with_text():
    frame = X.assign(kind=LABELS)
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    fitted = make_pipeline(encode, Ridge()).fit(frame, Y)
    ax = bk.plots.plot_fit(fitted, frame, Y, feature=CHINESE)
    x, heights = marks(ax, "curve + residual").T
    residuals = heights - np.interp(x, *ax.lines[0].get_data())
    assert residuals == pytest.approx(VALUES - fitted.predict(frame))
    with pytest.raises(ValueError, match="not a number"):
        bk.plots.plot_fit(fitted, frame, Y, feature="kind")


def test_class_plots():
    fitted = bk.RVC(RBF(3.0)).fit(X, LABELS)
    ax = bk.plots.plot_decision_surface(fitted, X, LABELS)
    assert marks(ax, "relevance") == pytest.approx(fitted.relevance_vectors_)
    assert sum(CHINESE in text.get_text() for text in ax.get_legend().texts) == 1
    counts = bk.plots.plot_predictions(fitted, X, LABELS).images[0].get_array()
    assert np.trace(counts) / 50 == pytest.approx(fitted.score(X, LABELS))
    stated, shares = bk.plots.plot_calibration(fitted, X, LABELS).lines[1].get_data()
    assert shares == pytest.approx(stated, abs=0.2)


def test_relevance_puts_the_signal_on_top(model):
    noise, signal = (bar.get_width() for bar in bk.plots.plot_relevance(model).patches)
    assert signal > 5 * noise
    y = 3 * X[CHINESE] + 0.1 * VALUES
    for linear in (bk.ARDRegressor(), bk.RVR("linear")):
        ax = bk.plots.plot_relevance(linear.fit(X, y))
        assert ax.get_yticklabels()[-1].get_text() == CHINESE
        assert ax.patches[-1].get_width() == pytest.approx(1.0, abs=0.01)


def test_history(model):
    assert bk.plots.plot_history(model).lines[0].get_ydata() == pytest.approx(
        model.history_["log_evidence"].values
    )
    empty = bk.ARDRegressor().fit(X, np.ones(50))
    assert "No basis" in bk.plots.plot_history(empty).get_title()


def test_comparison_and_its_held_out_rows(comparison):
    ax = comparison.plot()
    assert ax.lines[-1].get_xdata()[:2] == pytest.approx(comparison.table["difference"].values[:2])
    assert [text.get_text() for text in ax.texts] == ["gives no log score", "failed"]
    name, coverage = comparison.best, comparison.table["coverage"].iloc[0]
    inside = marks(bk.plots.plot_predictions(comparison.held_out[name]), "inside")
    assert len(inside) / 50 == pytest.approx(coverage)
    ax = bk.plots.plot_calibration(comparison.held_out)
    assert ax.lines[1].get_ydata()[95] == pytest.approx(coverage)


def test_the_check_has_a_panel_for_each_finding():
    targets = pd.DataFrame({CHINESE: X[CHINESE] + VALUES, AWKWARD: X[AWKWARD] + VALUES})
    estimator = bk.ARDRegressor(draws=30, tune=20)
    check = bk.check_evidence(estimator, X, targets, cv=2, marginal_likelihood=False)
    panels = check.plot(AWKWARD)
    assert marks(panels[0], "type-II")[:, 1] == pytest.approx(
        check.predictions["type-II"].predicted[:, 1]
    )
    assert panels[2].lines[0].get_xdata()[0] == check.models["type-II"].noise_std_[1]
    with pytest.raises(ValueError, match="no output"):
        check.plot("other")


def test_studies():
    models, settings = {AWKWARD: bk.ARDRegressor(calibrate=False)}, {"n_repeats": 2}
    study = bk.coverage_study(models, (X, Y), 20, **settings)
    drawn = bk.plots.plot_coverage(study).lines[1].get_ydata()
    assert list(drawn) == pytest.approx(study["coverage"].mean("repeat").values[0])
    curve = bk.size_curve(models, (X, Y), [10, 20], **settings)
    drawn = bk.plots.plot_size_curve(curve).lines[0].get_ydata()
    assert list(drawn) == pytest.approx(curve["rmse"].mean("repeat").values[0])
    curve = bk.width_curve(bk.RVR(RBF(), calibrate=False), X, Y, [2, 4], cv=2)
    ax, twin = bk.plots.plot_width_curve(curve).figure.axes
    assert ax.lines[0].get_ydata() == pytest.approx(curve["log_score"].values)
    assert twin.lines[0].get_ydata() == pytest.approx(curve["log_evidence"].values)
    with pytest.raises(TypeError, match=r"result of bayeskern\.width_curve"):
        bk.plots.plot_width_curve(bk.RVR())


def test_uniform_ranks_are_flat():
    variables = {
        "rank": (("simulation", "quantity"), np.arange(20)[:, None] % 10),
        "p_value": ("quantity", [0.5]),
    }
    result = xr.Dataset(variables | {"n_draws": 9, "passed": True}, {"quantity": [AWKWARD]})
    assert bk.plots.plot_ranks(result).lines[0].get_ydata() == pytest.approx(0.0)
