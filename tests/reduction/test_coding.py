"""Sparse codes, and the classifier and projection that are built on them."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from bayeskern import SparseRepresentationClassifier, SparsityPreservingProjection, sparse_code
from bayeskern.reduction.coding import least_l1
from bayeskern.reduction.preserving import affine_code

METHODS = ["basis_pursuit", "denoising", "robust", "omp", "bayesian"]


def planted(seed, n_features=50, n_atoms=120, size=5):
    rng = np.random.default_rng(seed)
    code = np.zeros(n_atoms)
    code[rng.choice(n_atoms, size, False)] = rng.choice([-1, 1], size) * rng.uniform(1, 2, size)
    return rng.normal(size=(n_atoms, n_features)), code, rng


def subspaces(rng, n_rows, n_features=60):
    bases = np.random.default_rng(9).normal(size=(3, 3, n_features))
    labels = np.arange(n_rows) % 3
    rows = np.einsum("nk,nkp->np", rng.normal(size=(n_rows, 3)), bases[labels])
    return rows + 0.02 * rng.normal(size=rows.shape), labels


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("signal_unit", "atom_unit"), [(1, 1), (1e-9, 1e7), (1e9, 1e-7)])
def test_planted_codes_are_recovered_in_any_units(method, signal_unit, atom_unit):
    options = {"epsilon": 0} if method == "denoising" else {}
    for seed in range(3):
        atoms, code, _ = planted(seed)
        found = sparse_code(code @ atoms * signal_unit, atoms * atom_unit, method, **options)
        assert_array_equal(found != 0, code != 0)
        assert_allclose(found * atom_unit / signal_unit, code, atol=1e-5)


def test_basis_pursuit_matches_enumeration_of_vertices():
    rng = np.random.default_rng(0)
    atoms, signal = rng.normal(size=(8, 3)), rng.normal(size=3)
    norms = [
        np.abs(linalg.solve(atoms[list(s)].T, signal)).sum() for s in combinations(range(8), 3)
    ]
    assert np.abs(sparse_code(signal, atoms)).sum() == pytest.approx(min(norms))


@given(st.integers(0, 1000), st.floats(0.02, 0.9), st.booleans())
def test_denoising_closes_the_duality_gap(seed, share, with_ties):
    rng = np.random.default_rng(seed)
    atoms, signal = rng.normal(size=(30, 8)), rng.normal(size=8)
    if with_ties:
        atoms = np.vstack([np.eye(8), np.eye(8), np.sign(atoms[:6])])
        signal = np.sign(signal)
    epsilon = share * linalg.norm(signal)
    code = sparse_code(signal, atoms, "denoising", epsilon=epsilon)
    residual = signal - code @ atoms
    dual = residual / np.abs(atoms @ residual).max()
    assert linalg.norm(residual) == pytest.approx(epsilon)
    assert np.abs(code).sum() == pytest.approx(dual @ signal - epsilon * linalg.norm(dual), 1e-4)


def test_the_error_term_absorbs_gross_errors():
    atoms, code, _ = planted(1, n_features=80)
    signal = code @ atoms
    signal[:5] += 100
    assert_allclose(sparse_code(signal, atoms, "robust"), code, atol=1e-7)


def test_the_bayesian_coder_separates_noise_unaided():
    atoms, code, rng = planted(2)
    found = sparse_code(code @ atoms + 0.1 * rng.normal(size=(10, 50)), atoms, "bayesian")
    assert_allclose(found, np.tile(code, (10, 1)), atol=0.1)
    assert np.count_nonzero(found[:, code == 0]) <= 10


def test_greedy_codes_stop_at_either_limit():
    atoms, code, _ = planted(0)
    signal = code @ atoms
    for count in (1, 3):
        assert np.count_nonzero(sparse_code(signal, atoms, "omp", n_nonzero=count)) == count
    loose = sparse_code(signal, atoms, "omp", epsilon=0.6 * linalg.norm(signal), n_nonzero=20)
    assert 0 < np.count_nonzero(loose) < 5
    assert linalg.norm(signal - loose @ atoms) <= 0.6 * linalg.norm(signal)


@pytest.mark.parametrize("method", METHODS)
def test_zero_signals_and_zero_atoms_get_zero_weights(method):
    atoms, code, _ = planted(0)
    found = sparse_code([np.zeros(50), code @ atoms], np.vstack([np.zeros(50), atoms]), method)
    assert not found[0].any()
    assert found[1, 0] == 0
    assert_allclose(found[1, 1:], code, atol=0.3)


@pytest.mark.parametrize(
    ("signal", "options", "message"),
    [
        ([1, 1, 1], {}, "lies 1 from the span"),
        ([1, 1, 1], {"method": "denoising", "epsilon": 0.9}, "from the span"),
        ([1, 1], {}, "2 features"),
        ([1, np.nan, 0], {}, "NaN"),
        ([1, 1, 0], {"epsilon": 0.1}, "epsilon applies to"),
        ([1, 1, 0], {"method": "magic"}, "method"),
    ],
)
def test_impossible_codes_are_refused(signal, options, message):
    with pytest.raises(ValueError, match=message):
        sparse_code(signal, np.eye(2, 3), **options)


def test_epsilon_counts_the_distance_from_the_span():
    code = sparse_code([3, 0, 3], np.eye(2, 3), "denoising", epsilon=np.sqrt(10))
    assert_allclose(code, [2, 0])


@pytest.mark.parametrize("method", METHODS)
def test_every_coder_classifies_subspaces_with_more_features_than_rows(method):
    rng = np.random.default_rng(0)
    model = SparseRepresentationClassifier(method).fit(*subspaces(rng, 30))
    assert model.score(*subspaces(rng, 15)) == 1


def test_residuals_use_only_each_class_own_weights():
    rng = np.random.default_rng(0)
    X, y, row = rng.normal(size=(30, 8)), np.arange(30) % 3, rng.normal(size=8)
    atoms, unit = X / linalg.norm(X, axis=1, keepdims=True), row / linalg.norm(row)
    code = sparse_code(unit, atoms)
    expected = [linalg.norm(unit - code[y == k] @ atoms[y == k]) for k in range(3)]
    assert_allclose(
        SparseRepresentationClassifier("basis_pursuit").fit(X, y).residuals([row])[0], expected
    )


@pytest.mark.slow
def test_the_classifier_reads_digits():
    train, test, y, truth = train_test_split(*load_digits(return_X_y=True), random_state=1)
    assert SparseRepresentationClassifier().fit(train, y).score(test, truth) >= 0.97


@pytest.mark.parametrize("seed", range(5))
def test_affine_codes_match_a_general_optimiser(seed):
    offsets = np.random.default_rng(seed).normal(size=(6, 12)) + 0.8
    both = np.hstack([offsets, -offsets])
    oracle = optimize.minimize(
        np.sum,
        np.full(24, 0.1),
        method="SLSQP",
        bounds=[(0, None)] * 24,
        constraints=[
            {"type": "eq", "fun": lambda s: s[:12].sum() - s[12:].sum() - 1},
            {"type": "ineq", "fun": lambda s: 0.2**2 - np.sum((both @ s) ** 2)},
        ],
        options={"ftol": 1e-10, "maxiter": 500},
    )
    code = affine_code(offsets, 0.2)
    assert code.sum() == pytest.approx(1)
    assert linalg.norm(offsets @ code) <= 0.2 + 1e-9
    assert np.abs(code).sum() == pytest.approx(oracle.fun, rel=1e-4)


@pytest.mark.parametrize("options", [{"epsilon": 0.2}, {"method": "robust", "error_weight": 0.5}])
def test_the_projection_solves_its_eigenproblem(options):
    X = np.random.default_rng(0).normal(size=(40, 6)) * np.arange(1, 7) + 5
    model = SparsityPreservingProjection(3, **options).fit(X)
    S, centred = model.codes_.toarray(), X - X.mean(axis=0)
    values, vectors = linalg.eigh(centred.T @ (S + S.T - S.T @ S) @ centred, centred.T @ centred)
    assert_allclose(S.sum(axis=1), 1)
    assert not S.diagonal().any()
    assert_allclose(model.eigenvalues_, values[:-4:-1])
    assert_allclose(np.abs(model.components_), np.abs(vectors[:, :-4:-1].T) * 39**0.5, atol=1e-7)


def test_labels_restrict_the_dictionary():
    X, y = np.random.default_rng(0).normal(size=(45, 5)), np.arange(45) % 3 - 1
    differ, known = y[:, None] != y, y != -1

    def used(supervision):
        return SparsityPreservingProjection(supervision=supervision).fit(X, y).codes_.toarray() != 0

    assert not used("full")[differ].any()
    semi = used("semi")
    assert not semi[differ & np.outer(known, known)].any()
    assert semi[np.ix_(known, ~known)].any()
    assert semi[np.ix_(~known, known)].any()
    assert used("none")[differ & np.outer(known, known)].any()


@pytest.mark.parametrize("supervision", ["none", "full"])
def test_the_projection_generalises_with_more_columns_than_rows(supervision):
    rng = np.random.default_rng(0)
    y = np.arange(160) % 4
    X = 0.5 * rng.normal(size=(4, 500))[y] + rng.normal(size=(160, 500))
    scores = (
        SparsityPreservingProjection(3, supervision=supervision).fit(X[:60], y[:60]).transform(X)
    )
    assert_allclose(np.cov(scores[:60].T), np.eye(3), atol=1e-8)
    assert KNeighborsClassifier(1).fit(scores[:60], y[:60]).score(scores[60:], y[60:]) > 0.95


@pytest.mark.parametrize("n_features", [1, 2, 3, 5])
@pytest.mark.parametrize("on_grid", [False, True])
def test_affine_codes_are_optimal_among_many_tied_atoms(n_features, on_grid):
    rows = np.random.default_rng(0).normal(size=(60, n_features))
    rows = np.round(2 * rows) / 2 if on_grid else rows
    for i, row in enumerate(rows[:30]):
        offsets = (np.delete(rows, i, axis=0) - row).T
        code, exact = affine_code(offsets, 0.01), least_l1(offsets, 0 * row, sum_to_one=True)
        assert linalg.norm(offsets @ code) <= 0.01 + 1e-9
        assert np.abs(code).sum() <= np.abs(exact).sum() + 1e-5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0, 1], "Class 1 has one row"),
        ([0.5, 0.1, 0.2], "continuous"),
        ([0] * 20_001, "limit is 20,000"),
    ],
)
def test_the_projection_refuses_what_it_cannot_code(labels, message):
    with pytest.raises(ValueError, match=message):
        SparsityPreservingProjection(supervision="full").fit(
            np.arange(len(labels))[:, None], labels
        )


@pytest.mark.parametrize("offset", [0.0, 0.5])
def test_a_working_set_of_atoms_finds_the_optimum_among_them_all(offset):
    offsets = (
        np.random.default_rng(0).normal(size=(12, 1_500)) + offset * np.arange(12)[:, None] / 3
    )
    code, exact = affine_code(offsets, 1e-6), least_l1(offsets, np.zeros(12), sum_to_one=True)
    assert linalg.norm(offsets @ code) <= 1.01e-6
    assert np.abs(code).sum() == pytest.approx(np.abs(exact).sum(), rel=1e-5)


def test_denoising_among_many_atoms_closes_the_duality_gap():
    atoms, *signals = np.split(np.random.default_rng(0).normal(size=(2_002, 30)), [2_000, 2_001])
    for (signal,) in signals:
        code = sparse_code(signal, atoms, "denoising", epsilon=0.3)
        dual = (signal - code @ atoms) / np.abs(atoms @ (signal - code @ atoms)).max()
        assert np.abs(code).sum() == pytest.approx(dual @ signal - 0.3 * linalg.norm(dual), 1e-6)


def test_a_row_that_cannot_be_coded_closely_gets_epsilon_beyond_its_least_residual():
    offsets = np.random.default_rng(0).normal(size=(20, 8))
    least = 1 / linalg.inv(offsets.T @ offsets).sum()
    assert np.sum((offsets @ affine_code(offsets, 0.1)) ** 2) == pytest.approx(least + 0.1**2)
