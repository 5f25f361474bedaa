import numpy as np
import pandas as pd
import pytest

import bayeskern as bk

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.UnknownCellWarning")
_rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "x": np.where(np.arange(200) % 20, _rng.uniform(-3, 3, 200), np.nan),
        "site": _rng.choice(["a", "$b$", "c"], 200),
        "day": pd.date_range("2024-01-01", periods=200),
    }
)
Y = 2 * np.sin(X["x"].fillna(0)) + (X["site"] == "c") + 0.1 * _rng.normal(size=200)


def test_effects_follow_the_truth_with_the_largest_first(tmp_path):
    model = bk.RVR("rbf").fit(X, Y)
    curve, levels, day = bk.plots.plot_effects(model)
    assert [ax.get_xlabel() for ax in (curve, levels, day)] == list(X)
    x, mean = curve.lines[0].get_data()
    assert mean == pytest.approx(2 * np.sin(x) + 1 / 3, abs=0.2)
    assert curve.collections[0].get_paths()[0].contains_points(np.c_[x, mean][1:-1]).all()
    heights = levels.lines[0].get_ydata()
    assert heights - heights[0] == pytest.approx([0, 0, 1], abs=0.1)
    assert "relevance vector" in bk.plots.plot_fit(model, X, Y).get_legend_handles_labels()[1]
    bk.save(model, tmp_path / "m.nc")
    with pytest.raises(ValueError, match="Give X"):
        bk.plots.plot_effects(bk.load(tmp_path / "m.nc"))
    (again,) = bk.plots.plot_effects(bk.load(tmp_path / "m.nc"), X, features="x")
    assert again.lines[0].get_ydata() == pytest.approx(mean, abs=0.2)


def test_classes_get_probabilities_and_counts_get_rates():
    classes = bk.ARDClassifier().fit(X, np.digitize(Y, [-1, 1]))
    (ax,) = bk.plots.plot_effects(classes, features=["x"])
    assert np.sum([line.get_ydata() for line in ax.lines], axis=0) == pytest.approx(1)
    x = np.linspace(0, 2, 200)[:, None]
    counts = bk.ARDRegressor(likelihood="poisson").fit(x, _rng.poisson(np.exp(2 + x[:, 0])))
    grid, rate = bk.plots.plot_effects(counts)[0].lines[0].get_data()
    assert rate == pytest.approx(np.exp(2 + grid), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [int, "{} nm".format])
def test_a_spectrum_is_drawn_along_its_wavelengths(name):
    waves, rng = np.arange(900, 1100, 5), np.random.default_rng(0)
    peaks, amounts = np.exp(-(((waves - np.c_[[930, 1000, 1070]]) / 30) ** 2)), rng.random((80, 3))
    spectra = amounts @ peaks + 0.003 * rng.normal(size=(80, 40))
    frame = pd.DataFrame(spectra, columns=[name(wave) for wave in waves])
    model = bk.ARDRegressor().fit(frame, amounts[:, 1])
    (ax,) = bk.plots.plot_effects(model)
    x, effect = ax.lines[-1].get_data()
    assert np.array_equal(x, waves)
    assert abs(x[effect.argmax()] - 1000) <= 20
    assert model.summary().index[0] == name(int(x[effect.argmax()]))
    unrelated = pd.DataFrame(rng.normal(size=(80, 40)), columns=frame.columns)
    assert len(bk.plots.plot_effects(model.fit(unrelated, amounts[:, 1]))) == 6
