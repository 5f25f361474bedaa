import pickle

import numpy as np
import pymc as pm
import pytest

import bayeskern as bk
from bayeskern.kernels import RBF

GRID = np.linspace(-9.5, 9.5, 2_000)[:, None]


def curve(X):
    return np.sinc(X[:, 0] / np.pi)


def observe(likelihood, X, rng):
    if likelihood != "student_t":
        return rng.poisson(np.exp(2 + 2 * curve(X)))
    return curve(X) + 0.1 * rng.standard_t(3, len(X))


def fitted(likelihood, n_rows=60, **options):
    rng = np.random.default_rng(0)
    X = rng.uniform(-10, 10, (n_rows, 1))
    return bk.RVR(likelihood=likelihood, **options).fit(X, observe(likelihood, X, rng))


@pytest.mark.parametrize("size", [3, 1e4])
def test_gross_outliers_wreck_neither_the_kernel_nor_the_fit(size):
    X, y = bk.datasets.make_sinc(150, random_state=1)
    y[::10] += size * np.random.default_rng(0).choice([-1, 1], 15)
    robust, plain = (
        bk.RVR(likelihood=name, noise="constant").fit(X, y) for name in ("student_t", "gaussian")
    )
    errors = [np.mean((model.predict(GRID) - curve(GRID)) ** 2) ** 0.5 for model in (robust, plain)]
    assert errors[0] < min(errors[1] / 2, 0.05)
    assert robust.noise_std_ == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize("likelihood", ["student_t", "poisson"])
def test_intervals_and_surprise_are_calibrated_and_survive_saving(likelihood, tmp_path):
    model, y = fitted(likelihood, 300), observe(likelihood, GRID, np.random.default_rng(1))
    for prob in (0.8, 0.99):
        lower, upper = model.predict_interval(GRID, prob)
        # An interval for counts includes its ends, so it holds more than it was asked to.
        slack = 0.45 * (1 - prob) + 0.003
        assert prob - slack < np.mean((lower <= y) & (y <= upper)) < prob + slack + 0.02
    mean, sd = model.predict(GRID, return_std=True)
    np.testing.assert_allclose(mean, model.predict(GRID))
    assert np.std((y - mean) / sd) == pytest.approx(1, abs=0.25)
    assert np.mean(model.surprise(GRID, y) > 3) == pytest.approx(0.05, abs=0.025)
    assert model.predict([[500.0]], return_std=True)[1] > 0.8 * y.std()
    bk.save(model, tmp_path / "model.nc")
    for copy in (pickle.loads(pickle.dumps(model)), bk.load(tmp_path / "model.nc")):
        np.testing.assert_array_equal(copy.predict_interval(GRID, 0.99)[1], upper)


def test_overdispersed_counts_widen_the_intervals():
    rng = np.random.default_rng(0)
    X = rng.uniform(-10, 10, (200, 1))
    y, new = (rng.poisson(np.exp(4 + 2 * curve(x)) * rng.gamma(5, 0.2, len(x))) for x in (X, GRID))
    lower, upper = bk.RVR(likelihood="poisson").fit(X, y).predict_interval(GRID)
    assert 0.91 < np.mean((lower <= new) & (new <= upper)) < 0.98


@pytest.mark.slow
@pytest.mark.parametrize(
    "likelihood",
    [pytest.param("student_t", marks=pytest.mark.slow), "poisson", "negative_binomial"],
)
def test_the_closed_forms_are_those_of_the_graph(likelihood):
    model = fitted(likelihood, kernel=RBF(2.0), calibrate=False, draws=3, chains=1)
    graph, tree = model.to_pymc(), model.idata_
    pointwise = pm.compute_log_likelihood(
        tree, model=graph, extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(tree["log_density"]["y"], pointwise["y"], rtol=1e-7)
    evidence = bk.maximize_evidence(graph, draws=2).attrs["log_evidence"]
    assert evidence == pytest.approx(model.log_evidence_, abs=1.5)  # greedy paths differ


@pytest.mark.parametrize("likelihood", ["student_t", "poisson"])
def test_weights_are_repeated_rows_and_constants_are_fitted(likelihood):
    rng, model = np.random.default_rng(0), bk.RVR(RBF(2.0), likelihood=likelihood, calibrate=False)
    X, counts = rng.uniform(-10, 10, (40, 1)), np.arange(40) % 3
    y = observe(likelihood, X, rng)
    weighted = model.fit(X, y, counts).predict(X)
    np.testing.assert_allclose(
        model.fit(X.repeat(counts, 0), y.repeat(counts)).predict(X), weighted
    )
    np.testing.assert_allclose(model.fit(X, np.full(40, 3)).predict(X), 3, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"likelihood": "cauchy"}, [1, 2, 3], "one of: .*poisson"),
        ({"likelihood": bk.likelihoods.StudentT(nu=2)}, [1, 2, 3], "nu must be above 2.1"),
        (
            {"likelihood": "student_t", "inference": "vi", "vi_method": "coordinate"},
            [1, 2, 3],
            "vi_method='advi'",
        ),
        ({"likelihood": "poisson", "noise_std": 1}, [1, 2, 3], "no noise_std"),
        ({"likelihood": "poisson"}, [1, 2.5, 3], "y has 2.5"),
        ({"likelihood": "poisson"}, [1, -2, 3], "y has -2"),
        ({"likelihood": "student_t", "multi_output": "shared"}, np.eye(3), "'independent'"),
    ],
)
def test_settings_that_make_no_sense_are_refused(options, y, message):
    with pytest.raises(ValueError, match=message):
        bk.RVR(**options).fit(np.eye(3), y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.parametrize(("likelihood", "engine"), [("poisson", "nuts"), ("student_t", "mcmc")])
def test_type_ii_agrees_with_sampling_within_its_posterior_sd(likelihood, engine):
    fast = fitted(likelihood, 80, kernel=RBF(2.0))
    short = {"draws": 200, "tune": 200, "chains": 2, "n_jobs": 1, "random_state": 0}
    full = fitted(likelihood, 80, kernel=RBF(2.0), inference=engine, max_centres=20, **short)
    gaps = (fast.predict(GRID) - full.predict(GRID)) ** 2 / full.predict_variance(GRID).weights
    assert np.mean(gaps) < 1
    assert full.idata_["log_likelihood"]["y"].shape == (2, 200, 80)
