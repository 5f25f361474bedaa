"""Columns whose effect oscillates, which look irrelevant at the first guess of their widths."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

import bayeskern as bk


def one_wave(X):
    return np.sin(8 * np.pi * X[:, 0]) + 2 * X[:, 1] + X[:, 2] ** 2


def two_waves(X):
    return np.sin(6 * np.pi * X[:, 0]) + np.sin(5 * np.pi * X[:, 3]) + 2 * X[:, 1]


@pytest.mark.parametrize(("function", "n_rows", "seed"), [(one_wave, 200, 1), (two_waves, 400, 0)])
def test_the_default_finds_waves_among_other_columns_in_any_units(function, n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 7))
    y, new = function(X) + 0.3 * rng.normal(size=n_rows), rng.random((1000, 7))
    units = np.logspace(-3, 3, 7)
    assert r2_score(function(new), bk.RVR().fit(X * units, y).predict(new * units)) > 0.93
