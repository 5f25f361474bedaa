import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Periodic, Projected
from bayeskern.process.learning import learn_kernel

TIMES = {
    "seasons": lambda rng: np.concatenate([365 * k + rng.uniform(0, 60, 30) for k in range(3)]),
    "even": lambda rng: np.arange(150.0),
    "jittered": lambda rng: np.arange(120) + rng.uniform(-0.05, 0.05, 120),
    "sparse": lambda rng: rng.uniform(0, 8_000, 150),
    "thousands": lambda rng: rng.uniform(0, 20_000, 3_000),
}
SHAPES = {
    "sine": np.sin,
    "square": lambda angle: np.sign(np.sin(angle)),
    "pulse": lambda angle: 2 * np.exp(8 * (np.cos(angle) - 1)),
    "overtone": lambda angle: 0.4 * np.sin(angle) + np.sin(2 * angle + 1),
}


def series(times="seasons", shape="sine", period=3.7, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    t = TIMES[times](rng)
    return t[:, None], SHAPES[shape](2 * np.pi * t / period) + rng.normal(0, noise, len(t))


@pytest.mark.parametrize(("seed", "period"), [(0, 3.7), (1, 3.7), (2, 7.0)])
@pytest.mark.parametrize("estimator", [bk.RVR, bk.RVC, bk.KernelRidge])
def test_estimators_find_the_period_in_seasons(estimator, seed, period):
    t, y = series(period=period, seed=seed)
    model = estimator("periodic").fit(t, y > 0 if estimator is bk.RVC else y)
    assert_allclose(model.kernel_.period, period, rtol=0.003)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("times", TIMES)
def test_the_phase_holds_over_all_cycles(times, shape):
    t, y = series(times, shape, period=7.3)
    assert np.ptp(t) * abs(1 / learn_kernel(Periodic(), t, y).period - 1 / 7.3) < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_no_multiple_wins_without_noise(seed):
    assert_allclose(learn_kernel(Periodic(), *series(seed=seed, noise=0)).period, 3.7, rtol=1e-4)


def test_a_weekly_pattern_is_not_taken_for_its_alias():
    t, y = series("even", "overtone", period=7)
    assert_allclose(learn_kernel(Periodic(), t, y).period, 7, rtol=0.003)


@pytest.mark.parametrize("times", ["seasons", "even"])
@pytest.mark.parametrize(
    ("kernel", "combine"),
    [
        (Linear() + Periodic(), lambda u, y: y + 10 * u),
        (RBF() + Periodic(), lambda u, y: y + 3 * np.sin(9 * u)),
        (RBF() * Periodic(), lambda u, y: y * (1 + 0.6 * np.sin(7 * u))),
    ],
)
def test_other_parts_of_a_kernel_explain_a_drift(kernel, combine, times):
    t, y = series(times)
    learnt = learn_kernel(kernel, t, combine(t[:, 0] / t.max(), y))
    assert_allclose(learnt.right.period, 3.7, rtol=0.005)


def test_the_period_follows_the_unit_and_the_column():
    t, y = series()
    X = np.column_stack([np.random.default_rng(1).normal(size=len(t)), 1.7e9 + 86_400 * t])
    found = learn_kernel(Periodic(columns=[1]), X, 1e6 * y).period
    assert_allclose(found / 86_400, learn_kernel(Periodic(), t, y).period, rtol=1e-5)


def test_a_projected_period_is_in_the_projection_s_units():
    t, y = series()
    learnt = learn_kernel(Projected(Periodic()), np.hstack([t, t]), y)
    assert_allclose(learnt(np.zeros((1, 2)), np.full((1, 2), 37.0)), 1, atol=0.01)


@pytest.mark.parametrize("shape", [np.ones_like, np.square, lambda t: (-1) ** t])
def test_degenerate_targets_give_a_period_of_two_steps_or_more(shape):
    t = np.arange(8.0)
    assert 1.99 < Periodic().initialized(t[:, None], shape(t)).period < 15


def test_the_gradient_holds_over_thousands_of_cycles():
    rng = np.random.default_rng(0)
    t, weights = rng.uniform(0, 20_000, (50, 1)), np.cov(rng.normal(size=(50, 5)))
    up, down = (np.vdot(weights, Periodic(3.7 * np.exp(h), 0.7)(t)) for h in (1e-8, -1e-8))
    gradient = Periodic(3.7, 0.7).gradient(t, weights)["period"]
    assert_allclose(gradient, (up - down) / 2e-8, rtol=1e-5)
