"""Warnings, as the user meets them."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import bayeskern as bk
from bayeskern.kernels import RBF


@pytest.mark.parametrize(
    "model",
    [
        bk.RVR(RBF(1.0), max_iter=1, calibrate=False),
        make_pipeline(bk.RVR(RBF(1.0), max_iter=1, calibrate=False)),
        bk.CentroidNovelty(),
        bk.BayesianSparsePCA(max_iter=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_warnings_point_at_the_users_line(model):
    X = np.random.default_rng(0).normal(size=(40, 3))
    X[0, 2] = 9999
    with pytest.warns(UserWarning, match="converge|left out|max_iter") as caught:
        model.fit(X, np.sin(X[:, 0]))
    assert {warning.filename for warning in caught} == {__file__}
