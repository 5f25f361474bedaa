import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayeskern.solvers import factor as updates
from bayeskern.solvers.quadratic import LeastSquares

N_BASES, N_ROWS = 7, 12


@given(
    seed=st.integers(0, 1000),
    n_targets=st.integers(1, 3),
    moves=st.lists(
        st.tuples(st.integers(0, N_BASES - 1), st.sampled_from([0, 1e-3, 0.5, 40.0])), max_size=40
    ),
)
def test_any_sequence_of_updates_matches_dense_algebra(seed, n_targets, moves):
    rng = np.random.default_rng(seed)
    columns, targets = rng.normal(size=(N_BASES, N_ROWS)), rng.normal(size=(n_targets, N_ROWS))
    noise, precisions = rng.uniform(0.5, 2, n_targets), np.zeros(N_BASES)
    data = LeastSquares(targets, np.ones(N_ROWS), noise).products(columns)
    factor = updates.factorize(data, precisions, N_BASES)
    for basis, precision in moves:
        if precision and precisions[basis]:
            updates.reweight(factor, basis, precision)
        elif precision:
            updates.add(factor, data, basis, precision)
        elif precisions[basis]:
            updates.delete(factor, basis)
        precisions[basis] = precision

    def covariance(without=-1):
        used = [j for j in np.flatnonzero(precisions) if j != without]
        return np.eye(N_ROWS) + columns[used].T @ (columns[used] / precisions[used, None])

    sparsity, quality = np.empty(N_BASES), np.empty(N_BASES)
    updates.scores(factor, data, noise, sparsity, quality)
    for j in range(N_BASES):
        solved = np.linalg.solve(covariance(without=j), columns[j])
        assert_allclose(sparsity[j], columns[j] @ solved, rtol=1e-8)
        assert_allclose(quality[j], np.sum((targets @ solved) ** 2 / noise), rtol=1e-7, atol=1e-10)
    assert_allclose(factor.log_det[0], np.linalg.slogdet(covariance())[1], atol=1e-8)
    expected = np.sum(targets.T * np.linalg.solve(covariance(), targets.T), axis=0)
    assert_allclose(updates.misfits(factor, data), expected, rtol=1e-8)
