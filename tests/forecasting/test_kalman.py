"""The filter and the smoother, against the dense Gaussian process that they stand for."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from bayeskern.forecasting.series.kalman import StateSpace, Steps, run_filter, run_smoother

COUNT, SIZE, DIFFUSE = 25, 6, 1e7


def problem(seed, lanes):
    rng = np.random.default_rng(seed)
    decay = rng.uniform(0.5, 1.1, (SIZE, lanes))
    decay[[0, 2, 5]] = 1.0
    system = StateSpace(
        *rng.uniform(0.1, 1, (2, SIZE, lanes)), decay, rng.uniform(0.1, 1, lanes), 2
    )
    design, y = rng.normal(size=(COUNT, SIZE)), rng.normal(size=COUNT)
    design[:, :3], y[[5, 6, 20]] = [1, 0, 0], np.nan
    is_break = np.isin(np.arange(COUNT), [0, 12])
    return system, Steps(design, y, rng.uniform(0, 1, COUNT), is_break)


def dense(system, data, lane):
    """Return the covariances of all states with y, and of y."""
    step = np.diag(system.decay[:, lane])
    step[0, 1:3] = 1.0
    loads = np.zeros((COUNT, SIZE, COUNT, SIZE))
    for t in range(COUNT):
        for s in range(t + 1):
            loads[t, :, s] = np.linalg.matrix_power(step, t - s)
    shocks = np.vstack([system.variance[:, lane], *[system.innovation[:, lane]] * (COUNT - 1)])
    shocks[data.is_break, 0] += DIFFUSE
    on_y = np.einsum("ti,tisj->tsj", data.design, loads)
    cross = np.einsum("tisj,sj,usj->tiu", loads, shocks, on_y)
    noise = np.diag(data.known_noise + system.noise[lane])
    return cross, np.einsum("ti,tiu->tu", data.design, cross) + noise


@pytest.mark.parametrize(("seed", "lanes"), [(0, 1), (1, 17), (2, 150)])
def test_the_filter_gives_the_dense_density(seed, lanes):
    system, data = problem(seed, lanes)
    found, known = run_filter(system, data), ~np.isnan(data.y)
    terms = norm(found.predicted[:, -1], found.variance[:, -1] ** 0.5).logpdf(data.y)
    K = dense(system, data, -1)[1][np.ix_(known, known)]
    expected = multivariate_normal(cov=K).logpdf(data.y[known]) + np.log(2 * np.pi * DIFFUSE)
    assert terms[data.is_scored].sum() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_smoother_gives_the_dense_states_and_shocks(seed):
    system, data = problem(seed, 1)
    found, known = run_smoother(system, data), ~np.isnan(data.y)
    cross, K = dense(system, data, 0)
    precision = np.linalg.inv(K[np.ix_(known, known)])
    pulls, scored = precision @ data.y[known], data.is_scored[known]
    np.testing.assert_allclose(found.states, cross[..., known] @ pulls, atol=1e-4)
    after = np.triu(np.ones(precision.shape))[scored]
    for scores, shapes in [(found[1], np.eye(len(pulls))[scored]), (found[2], after)]:
        expected = shapes @ pulls / np.sqrt(np.sum(shapes @ precision * shapes, axis=1))
        np.testing.assert_allclose(scores[data.is_scored], expected, atol=1e-4)
