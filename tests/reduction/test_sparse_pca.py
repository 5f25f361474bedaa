from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.decomposition import SparsePCA as DictionarySparsePCA
from sklearn.exceptions import ConvergenceWarning

from bayeskern import SparsePCA
from bayeskern.reduction.elastic_net import ElasticNets

PITPROPS = Path(__file__).parents[3] / "shared" / "data" / "pitprops.csv"
# Zou, Hastie and Tibshirani (2006).
PUBLISHED = [
    {
        "topdiam": -0.477,
        "length": -0.476,
        "ovensg": 0.177,
        "ringbut": -0.250,
        "bowmax": -0.344,
        "bowdist": -0.416,
        "whorls": -0.400,
    },
    {"moist": 0.785, "testsg": 0.620, "bowmax": -0.021, "knots": 0.013},
    {"ovensg": 0.640, "ringtop": 0.589, "ringbut": 0.492, "diaknot": -0.015},
    {"clear": -1},
    {"knots": -1},
    {"diaknot": 1},
]


def correlated(seed, n_rows=60, n_features=8):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)) @ rng.normal(size=(n_features, n_features))


@pytest.mark.skipif(not PITPROPS.exists(), reason="the pitprops correlations are not at hand")
@pytest.mark.parametrize("ridge", [1e-6, "auto"])
def test_pitprops_gives_the_published_loadings(ridge):
    S = pd.read_csv(PITPROPS, index_col=0)
    model = SparsePCA(l1=[0.06, 0.16, 0.1, 0.5, 0.5, 0.5], ridge=ridge).fit_covariance(S)
    expected = pd.DataFrame(PUBLISHED, columns=S.columns).fillna(0).to_numpy()
    signs = np.sign((expected * model.components_).sum(axis=1, keepdims=True))
    assert_array_equal(model.components_ != 0, expected != 0)
    assert_allclose(model.components_ * signs, expected, atol=0.01)
    assert round(100 * model.explained_variance_ratio_.sum(), 1) == 75.8


@pytest.mark.parametrize("method", ["elastic_net", "adaptive", "scotlass"])
@pytest.mark.parametrize("shape", [(60, 8), (10, 40)])
def test_no_penalty_gives_pca(method, shape):
    X = correlated(0, *shape)
    ours, pca = SparsePCA(3, l1=0, method=method).fit(X), PCA(3).fit(X)
    assert_allclose(ours.components_, pca.components_, atol=1e-6)
    assert_allclose(ours.explained_variance_ratio_, pca.explained_variance_ratio_, rtol=1e-6)
    rebuilt = ours.inverse_transform(ours.transform(X))
    assert_allclose(rebuilt, pca.inverse_transform(pca.transform(X)), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1": 2.0, "ridge": 10.0},
        {"l1": 0.3, "ridge": 10.0, "method": "adaptive"},
        {"positive": True},
        {"n_nonzero": 5},
        {"n_nonzero": 5, "positive": True},
        {"n_nonzero": 5, "ridge": 10.0, "refit": False},
        {"n_nonzero": 5, "method": "adaptive"},
        {"n_nonzero": 5, "method": "scotlass"},
        {"l1_bound": 2.23, "method": "scotlass"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("n_rows", "n_features"), [(400, 30), (150, 400)])
def test_planted_loadings_are_recovered(options, n_rows, n_features):
    rng = np.random.default_rng(0)
    truth = np.zeros((2, n_features))
    truth[0, :5], truth[1, 5:10] = 5**-0.5, 5**-0.5
    X = (rng.normal(size=(n_rows, 2)) * [4, 3]) @ truth + 0.3 * rng.normal(
        size=(n_rows, n_features)
    )
    found = SparsePCA(2, **options).fit(X).components_
    assert_array_equal(found != 0, truth != 0)
    assert_allclose(found, truth, atol=0.08)


@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from([np.inf, 0.1]), st.booleans())
def test_counts_and_adjusted_variance(seed, count, ridge, refit):
    X = correlated(seed)
    model = SparsePCA(2, n_nonzero=count, ridge=ridge, refit=refit, tol=1e-2).fit(X)
    triangle = np.linalg.qr(model.transform(X), mode="r")
    assert_array_equal(np.count_nonzero(model.components_, axis=1), count)
    assert_allclose(model.explained_variance_, triangle.diagonal() ** 2 / 59, atol=1e-9)
    assert model.explained_variance_.sum() <= PCA(2).fit(X).explained_variance_.sum() + 1e-9


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_data_and_their_covariance_agree_in_any_units(unit):
    X = correlated(1)
    expected = SparsePCA(3, l1=2.0).fit_covariance(np.cov(X.T)).components_
    found = SparsePCA(3, l1=2.0 * unit**2).fit((X + 1e6) * unit).components_
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("method", ["elastic_net", "adaptive", "scotlass"])
@pytest.mark.parametrize("options", [{"l1": 0}, {"l1": 0.1}, {"n_nonzero": 3}], ids=str)
def test_positive_loadings_are_never_negative(method, options):
    found = SparsePCA(2, method=method, positive=True, **options).fit(correlated(2)).components_
    assert found.min() >= 0
    assert_allclose(linalg.norm(found, axis=1), 1)


def test_scotlass_is_as_good_as_a_general_optimiser():
    S, rng = np.cov(correlated(3, n_features=6).T), np.random.default_rng(0)
    found = SparsePCA(3, method="scotlass", l1_bound=1.6, tol=1e-7).fit_covariance(S).components_
    assert_allclose(found @ found.T, np.eye(3), atol=1e-9)
    assert np.abs(found).sum(axis=1).max() <= 1.6 + 1e-9
    fold = np.hstack([np.eye(6), -np.eye(6)])
    for j, loading in enumerate(found):
        constraints = [
            {"type": "ineq", "fun": lambda u: 1.6 - u.sum()},
            {
                "type": "eq",
                "fun": lambda u, j=j: np.append(found[:j] @ fold @ u, np.sum((fold @ u) ** 2) - 1),
            },
        ]
        runs = [
            optimize.minimize(
                lambda u: -(fold @ u) @ S @ (fold @ u),
                start,
                method="SLSQP",
                bounds=[(0, 1)] * 12,
                constraints=constraints,
            )
            for start in rng.uniform(size=(8, 12))
        ]
        assert loading @ S @ loading >= max(-run.fun for run in runs if run.success) - 1e-4


def test_digits_keep_more_variance_than_scikit_learn_at_equal_sparsity():
    X = load_digits().data
    theirs = DictionarySparsePCA(5, alpha=40, method="cd", random_state=0).fit(X)
    _, triangle, order = linalg.qr(
        (X - X.mean(axis=0)) @ theirs.components_.T, mode="economic", pivoting=True
    )
    ours = SparsePCA(n_nonzero=np.count_nonzero(theirs.components_[order], axis=1)).fit(X)
    assert ours.explained_variance_.sum() >= np.sum(triangle.diagonal() ** 2) / (len(X) - 1)


@given(st.integers(0, 1000), st.sampled_from([(30, 10), (15, 300)]), st.booleans(), st.booleans())
def test_elastic_nets_meet_the_optimality_conditions(seed, shape, positive, smooth):
    rng = np.random.default_rng(seed)
    F, y = rng.normal(size=shape), rng.normal(size=shape[0])
    steps = np.diff(np.eye(shape[1]), axis=0)
    omega = steps.T @ steps if smooth else 0.1 * np.eye(shape[1])
    nets = ElasticNets(F, sparse.csr_array(omega) if smooth else 0.1, positive)
    thresholds = rng.uniform(0.5, 3, shape[1])
    coef = nets.solve(y @ F, thresholds, np.abs(rng.normal(size=shape[1])), y @ y)
    pull = (y - F @ coef) @ F - omega @ coef
    assert_allclose(pull[coef != 0], (thresholds * np.sign(coef))[coef != 0], atol=1e-6)
    assert ((pull if positive else np.abs(pull)) <= thresholds + 1e-6).all()
    assert_allclose(nets._without_gram(y @ F, thresholds, 0 * coef), coef, atol=1e-3)


def test_unfinished_and_empty_fits_warn():
    with pytest.warns(ConvergenceWarning):
        SparsePCA(3, l1=1.0, max_iter=2).fit(correlated(0))
    with pytest.warns(UserWarning, match=r"Components \[0\] have no"):
        model = SparsePCA(l1=[1e6, 0.1]).fit(correlated(0))
    assert model.explained_variance_[0] == 0
    assert model.explained_variance_[1] == pytest.approx(
        model.transform(correlated(0))[:, 1].var(ddof=1)
    )


@pytest.mark.parametrize(
    ("options", "S", "message"),
    [
        ({"l1": 1, "n_nonzero": 1}, np.eye(3), "one way"),
        ({"l1_bound": 2}, np.eye(3), "scotlass"),
        ({"l1": -1}, np.eye(3), "at least 0"),
        ({"n_nonzero": [1.5]}, np.eye(3), "whole"),
        ({"n_components": 2, "l1": [1, 1, 1]}, np.eye(3), "3 entries for 2"),
        ({"n_components": 2}, np.ones((3, 3)), "rank"),
        ({}, np.zeros((3, 3)), "does not vary"),
        ({}, np.ones((4, 3)), "square"),
        ({}, [[1, 0.5], [0, 1]], "symmetric"),
        ({}, [[1, 2], [2, 1]], "semi-definite"),
    ],
)
def test_bad_input_is_refused(options, S, message):
    with pytest.raises(ValueError, match=message):
        SparsePCA(**options).fit_covariance(S)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_the_default_keeps_most_of_the_variance_of_unscaled_data(load):
    model = SparsePCA().fit(load().data)
    found = model.components_
    assert found.any(axis=1).all()
    assert model.explained_variance_ratio_.sum() > 0.9
    assert np.mean(found == 0) > 0.5


@pytest.mark.parametrize("shape", [(200, 90), (12, 90)])
def test_each_refitted_loading_is_the_best_on_its_features(shape):
    X = np.random.default_rng(0).normal(size=shape) * np.linspace(1, 3, shape[1])
    model, residual = SparsePCA().fit(X), X - X.mean(axis=0)
    for loading, variance in zip(model.components_, model.explained_variance_, strict=True):
        best = np.linalg.norm(residual[:, loading != 0], 2) ** 2
        assert variance * (len(X) - 1) == pytest.approx(best, rel=1e-7)
        score = residual @ loading
        residual -= np.outer(score, score @ residual) / (score @ score)
