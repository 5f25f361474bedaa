"""What scikit-learn, and its users, expect of every estimator."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayeskern as bk

TRANSFORMERS = [
    bk.SparsePCA(),
    bk.BayesianSparsePCA(),
    bk.SparseDiscriminantAnalysis(),
    bk.SparsityPreservingProjection(),
]
DEFAULTS = [*TRANSFORMERS, bk.SparseRepresentationClassifier()]
VARIANTS = [
    bk.SparsePCA(l1=0.01),
    bk.SparsePCA(n_nonzero=2, positive=True),
    bk.SparsePCA(method="scotlass"),
    bk.SparseRepresentationClassifier("omp"),
    bk.SparseRepresentationClassifier("bayesian"),
]


@pytest.mark.parametrize(
    "estimator", [*DEFAULTS, *(pytest.param(e, marks=pytest.mark.slow) for e in VARIANTS)], ids=repr
)
def test_scikit_learn_checks(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("estimator", DEFAULTS, ids=repr)
def test_a_failed_fit_leaves_the_last_one_usable(estimator):
    X, y = load_wine(return_X_y=True)
    model = clone(estimator).fit(X[::5], y[::5])
    answer = getattr(model, "predict", None) or model.transform
    before = answer(X[:5])
    with pytest.raises(ValueError, match=r"one class|does not vary"):
        model.fit(np.ones((6, 2)), np.zeros(6))
    assert_array_equal(answer(X[:5]), before)


@pytest.mark.slow
@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
def test_transformers_feed_an_rvm(transformer):
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), clone(transformer), bk.RVC(calibrate=False))
    assert pipeline.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85
