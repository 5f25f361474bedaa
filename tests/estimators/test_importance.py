"""The intervals of importances and effects, against the true function."""

import numpy as np
import pytest

import bayeskern as bk
from bayeskern.estimators.effects import effect

N_COLUMNS = 5


def function(X):
    return np.sin(2 * np.pi * X[:, 0]) + X[:, 1] + 0.3 * X[:, 2]


@pytest.fixture(scope="module")
def fits():
    models = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.random((150, N_COLUMNS))
        models.append((X, bk.RVR().fit(X, function(X) + 0.5 * rng.normal(size=len(X)))))
    return models


def test_the_intervals_of_importance_hold_the_truth_and_zero_for_idle_columns(fits):
    truth = np.array([0.5**0.5, 12**-0.5, 0.3 * 12**-0.5, 0, 0])
    tables = np.array([model.summary().sort_index() for _, model in fits])
    lower, upper = tables[..., 1], tables[..., 2]
    is_held = (lower <= truth) & (truth <= upper)
    assert is_held[:, :3].mean() > 0.85
    assert is_held[:, 3:].mean() > 0.75  # 0.9 over many seeds, less three standard errors
    assert np.all(lower >= 0)
    assert np.mean(upper - lower) < 0.3  # narrow enough to tell the first three apart


def test_the_band_of_an_effect_holds_the_true_partial_dependence(fits):
    held = []
    for X, model in fits[:6]:
        for column in (0, 1, 4):
            rows = X[:100].copy()
            found = effect(model, column, X=rows)
            for value, lower, upper in zip(
                found.values, found.lower[0], found.upper[0], strict=True
            ):
                rows[:, column] = value
                held.append(lower <= function(rows).mean() <= upper)
    assert 0.88 < np.mean(held) < 1


def test_a_straight_lines_importance_has_the_textbook_standard_error():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    table = bk.RVR("linear", calibrate=False).fit(x, 5 * x[:, 0] + rng.normal(size=400)).summary()
    width = table["importance_upper"] - table["importance_lower"]
    assert width.item() == pytest.approx(2 * 1.96 / 400**0.5, rel=0.25)
