"""What a flexible kernel could get wrong: gaps, trends, wild rows and too narrow a likelihood."""

import numpy as np
import pytest
from sklearn.metrics import r2_score, root_mean_squared_error

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.process.learning import learn_kernel

GRID = np.linspace(-9.5, 9.5, 200)[:, None]


@pytest.mark.parametrize("noise", [0.1, 0.02, 0.0])
@pytest.mark.parametrize(("n_rows", "gap"), [(80, 6), (40, 11)])
def test_the_mean_in_a_gap_stays_near_the_range_of_y(noise, n_rows, gap):
    covered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 5, n_rows) + (5 + gap) * (np.arange(n_rows) >= n_rows / 2)
        y = np.sin(2 * x) + noise * rng.normal(size=n_rows)
        model = bk.RVR().fit(x[:, None], y)
        inside = np.linspace(5, 5 + gap, 100)[:, None]
        assert np.abs(model.predict(inside)).max() < 1.7  # the rows alone would allow 3.5
        covered.append(
            bk.metrics.coverage(np.sin(2 * inside.T[0]), *model.predict_interval(inside))
        )
        assert r2_score(np.sin(2 * x), model.predict(x[:, None])) > 0.98
    assert np.mean(covered) > (0.8 if noise else 0.6)  # the kernel's width is held at its mode


@pytest.mark.parametrize("curve", [lambda t: 2 - 0.05 * t**0.5, lambda t: 0.1 * np.log(t + 3)])
def test_a_slowing_trend_does_not_turn_back(curve):
    t = np.arange(1.0, 101)[:, None]
    for seed in range(8):
        y = curve(t[:, 0]) + 0.008 * np.random.default_rng(seed).normal(size=100)
        last, later = bk.RVR().fit(t, y).predict([[100], [200]])
        assert np.sign(later - last) == np.sign(curve(200) - curve(100))


@pytest.mark.parametrize("kind", [bk.RVR, bk.ARDRegressor])
@pytest.mark.parametrize(("cell", "slip"), [(-15, 0), (-30, 0), (None, 10), (None, 30)])
def test_one_wild_row_does_not_give_the_empty_model(kind, cell, slip):
    for seed in (0, 4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(650, 3))
        f = X[:, 0] + 2 * X[:, 1]
        y = f + 0.2 * rng.normal(size=650)
        X[5, 0], y[5] = cell or X[5, 0], y[5] + slip * y.std()
        # Least squares, which is told the form, reaches about 0.85 with the worst of these.
        assert kind().fit(X[:150], y[:150]).score(X[150:], f[150:]) > 0.6


@pytest.mark.parametrize("slip", [10, 30])
def test_a_mistyped_y_leaves_the_learnt_width_alone(slip):
    X, y = bk.datasets.make_sinc(100, random_state=0)
    y[0] += slip * y.std()
    without = learn_kernel(RBF(), X[1:], y[1:]).lengthscale
    assert learn_kernel(RBF(), X, y).lengthscale == pytest.approx(without, rel=0.05)


def test_a_narrow_peak_is_not_taken_for_wild_rows():
    x = np.linspace(-10, 10, 200)
    f = np.exp(-0.5 * (x / 0.15) ** 2)
    y = f + 0.01 * np.random.default_rng(0).normal(size=200)
    assert np.abs(bk.RVR().fit(x[:, None], y).predict(x[:, None]) - f).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "draw"),
    [
        ("student_t", lambda rng: rng.normal(size=60)),
        ("poisson", lambda rng: rng.poisson(5, 60)),
        ("negative_binomial", lambda rng: rng.poisson(rng.gamma(2, 2.5, 60))),
    ],
)
def test_pure_noise_gives_no_vectors_under_any_likelihood(likelihood, draw):
    rngs = map(np.random.default_rng, range(12))
    fits = [bk.RVR(likelihood=likelihood).fit(rng.normal(size=(60, 1)), draw(rng)) for rng in rngs]
    assert sum(fit.n_vectors_ > 0 for fit in fits) <= 1


@pytest.mark.parametrize("size", [3, 1e4])
def test_student_t_ignores_a_tenth_of_the_rows(size):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-10, 10, (150, 1))
        y = np.sinc(X[:, 0] / np.pi) + 0.1 * rng.normal(size=150)
        y[:15] += size * rng.choice([-1, 1], 15)
        mean = bk.RVR(likelihood="student_t").fit(X, y).predict(GRID)
        assert root_mean_squared_error(np.sinc(GRID[:, 0] / np.pi), mean) < 0.05  # half the noise


def test_overdispersed_counts_keep_few_vectors_under_a_poisson_likelihood():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-10, 10, (150, 1))
        y = rng.poisson(np.exp(4 + np.sin(X[:, 0] / 2)) * rng.gamma(2, 0.5, 150))
        model = bk.RVR(likelihood="poisson").fit(X, y)
        assert model.n_vectors_ < 8
        assert r2_score(np.exp(4 + np.sin(GRID[:, 0] / 2)), model.predict(GRID)) > 0.6
