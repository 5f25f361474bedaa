import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference
from sklearn.linear_model import LinearRegression, LogisticRegression

import bayeskern as bk


def test_values_worked_by_hand():
    y, mean = [1.0, 2.0, 4.0], [2.0, 2.0, 2.0]
    assert bk.metrics.rmse(y, mean) == pytest.approx((5 / 3) ** 0.5)
    assert bk.metrics.mae(y, mean) == pytest.approx(1.0)
    assert bk.metrics.mape(y, mean) == pytest.approx(0.5)
    assert bk.metrics.picp(y, [1, 0, 0], [2, 1, 5]) == pytest.approx(2 / 3)
    assert bk.metrics.interval_width([1, 0, 0], [2, 1, 5]) == pytest.approx(7 / 3)
    assert np.isnan(bk.metrics.mape([0.0, 1.0], [1.0, 1.0]))


@given(st.integers(0, 1_000), st.floats(1e-6, 1e6))
def test_each_output_is_scored_alone_in_its_own_units(seed, scale):
    y, mean, sd = np.random.default_rng(seed).uniform(1, 2, (3, 9, 1)) * [1.0, scale]
    assert bk.metrics.rmse(y, mean)[1] == pytest.approx(
        scale * bk.metrics.rmse(y[:, 0], mean[:, :1])
    )
    assert bk.metrics.log_score(y, mean, sd) == pytest.approx(
        stats.norm(mean, sd).logpdf(y).mean(0)
    )


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("rmse", ([1, 2], [1, 2, 3]), "shapes differ"),
        ("mae", ([1, np.nan], [1, 2]), "NaN"),
        ("coverage", ([1], [2], [0]), "swapped"),
        ("log_score", ([1], [1], [0]), "positive"),
    ],
)
def test_refusals(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(bk.metrics, name)(*arguments)


def test_a_report_names_outputs_and_leaves_gaps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = pd.DataFrame(X * [1, 100] + rng.normal(size=(60, 2)), columns=["a", "b"])
    model = bk.ARDRegressor().fit(X, y)
    table, ends = bk.metrics.report(model, X, y, prob=0.5), model.predict_interval(X, 0.5)
    assert list(table.index) == ["a", "b"]
    assert table["coverage"].to_numpy() == pytest.approx(
        ((y > ends[0]) & (y < ends[1])).mean().values
    )
    plain = bk.metrics.report(LinearRegression().fit(X, y), X, y)
    assert list(plain.dropna(axis=1)) == ["rmse", "mae", "mape"]


def test_a_classifier_report_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.choice(list("cab"), 60)
    model = LogisticRegression().fit(X, y)
    row, chances = bk.metrics.report(model, X, y).iloc[0], model.predict_proba(X)
    assert row["log_score"] == pytest.approx(-reference.log_loss(y, chances))
    assert row["brier"] == pytest.approx(reference.brier_score_loss(y, chances))
    assert row["accuracy"] == model.score(X, y)
