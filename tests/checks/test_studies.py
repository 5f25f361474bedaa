import numpy as np
import pytest
from sklearn.datasets import make_regression
from sklearn.linear_model import LogisticRegression, Ridge

import bayeskern as bk
from bayeskern.kernels import RBF

X, Y = bk.datasets.make_sinc(80, random_state=0)


def linear(n, random_state):
    return make_regression(n, 3, n_informative=2, noise=5.0, random_state=random_state)


def test_a_right_model_covers_and_a_fixed_small_noise_does_not():
    models = {
        "right": bk.ARDRegressor(calibrate=False),
        "half": bk.ARDRegressor(noise_std=2.5, calibrate=False),
        "point": Ridge(),
    }
    study = bk.coverage_study(models, linear, 200, probs=[0.5, 0.95], n_repeats=10)
    coverage = study["coverage"].mean("repeat")
    assert coverage.sel(model="right").values == pytest.approx([0.5, 0.95], abs=0.03)
    assert coverage.sel(model="half").values == pytest.approx([0.264, 0.673], abs=0.03)
    assert "no predictive sd" in study["error"].sel(model="point").values[0]


def test_error_falls_to_the_noise_whatever_the_workers():
    serial, threaded = (
        bk.size_curve(RBF(2.5), bk.datasets.make_sinc, [200, 15], n_repeats=3, n_jobs=n).drop_vars(
            "seconds"
        )
        for n in (1, 2)
    )
    assert serial.identical(threaded)
    few, many = serial["rmse"].mean("repeat").values[0]
    assert few > 0.125
    assert many == pytest.approx(0.1, abs=0.01)


def test_a_fixed_data_set_of_classes():
    curve = bk.size_curve(LogisticRegression(), (X, X[:, 0] > 0), [30, 60], n_repeats=2)
    assert curve["accuracy"].dims == ("model", "n_train", "repeat")
    assert curve["accuracy"].min() > 0.8
    with pytest.raises(ValueError, match="64 remain"):
        bk.size_curve(Ridge(), (X, Y), [70])


def test_the_width_curve_peaks_at_a_sound_width():
    curve = bk.width_curve(bk.RVR(RBF()), X, Y, [50.0, 0.1, 2.5], cv=3)
    assert curve["log_score"].idxmax() == 2.5
    assert curve["log_evidence"].sel(width=2.5) == bk.RVR(RBF(2.5)).fit(X, Y).log_evidence_
    relative = bk.width_curve(bk.RVR(RBF(1.25)), X, Y, factors=[2.0], cv=3)
    assert relative["log_score"].item() == curve["log_score"].sel(width=2.5)


def test_factors_multiply_the_learnt_width():
    curve = bk.width_curve(bk.RVR(RBF()), X, Y, factors=[0.05, 1.0], cv=2)
    learnt = bk.RVR(bk.RVR(RBF()).fit(X, Y).kernel_).fit(X, Y)
    assert curve["log_evidence"].sel(width_factor=1.0).item() == pytest.approx(learnt.log_evidence_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bk.width_curve(bk.ARDRegressor(), X, Y), "length scale"),
        (lambda: bk.width_curve(bk.RVR(), X, Y, [0.0, np.inf]), "positive and finite"),
        (lambda: bk.coverage_study(bk.RVR(), linear, probs=[95]), "between 0 and 1"),
        (lambda: bk.size_curve(bk.RVR(), X), "pair"),
        (lambda: bk.size_curve(bk.RVR(), linear, n_repeats=0), "n_repeats"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class Counting(Ridge):
    fits = 0

    def fit(self, X, y):
        Counting.fits += 1
        if self.alpha == 13:
            raise MemoryError
        return super().fit(X, y)


def test_a_folder_spares_the_fits_that_it_holds_and_no_others(tmp_path):
    def fits_for(models, **changes):
        before, settings = Counting.fits, {"sizes": [10, 20], "n_repeats": 2, "n_test": 9} | changes
        kept = bk.size_curve(models, linear, folder=tmp_path, **settings)
        count, fresh = Counting.fits - before, bk.size_curve(models, linear, **settings)
        assert kept.drop_vars("seconds").identical(fresh.drop_vars("seconds"))
        return count

    assert [fits_for(Counting()), fits_for(Counting(), n_jobs=2)] == [4, 0]
    assert fits_for(Counting(), n_repeats=3) == 2
    assert fits_for(Counting(2.0)) == fits_for(Counting(), random_state=1) == 4
    # Only the failed fits are tried again.
    assert fits_for([Counting(), Counting(13)]) == fits_for([Counting(), Counting(13)]) == 4


def test_coverage_at_other_probabilities_is_not_taken_from_the_folder(tmp_path):
    model, settings = bk.ARDRegressor(calibrate=False), {"n_repeats": 1, "folder": tmp_path}
    low, high, again = (
        bk.coverage_study(model, linear, probs=[prob], **settings) for prob in (0.2, 0.9, 0.9)
    )
    assert low["coverage"].item() < 0.3 < 0.8 < high["coverage"].item()
    assert again.identical(high)


def test_a_known_function_is_scored_against_the_band():
    def sine(n, random_state):
        rng = np.random.default_rng(random_state)
        x = rng.uniform(0, 6, (n, 1))
        return x, np.sin(x[:, 0]) + rng.normal(0, 0.5, n), np.sin(x[:, 0])

    models = {"right": bk.GPR("rbf"), "line": bk.ARDRegressor(), "no band": bk.KernelRidge()}
    study = bk.coverage_study(models, sine, probs=[0.95], n_repeats=10).mean("repeat").squeeze()
    assert np.all(study["coverage"] > 0.92)  # the noise hides the line's error
    right, line, none = study["band_coverage"].values
    assert right > 0.88
    assert line < 0.6
    assert np.isnan(none)
    with pytest.raises(ValueError, match="f must have y's shape"):
        bk.coverage_study(bk.RVR(), (X, Y, Y[1:]), 20)
