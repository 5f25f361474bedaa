import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def sales(tmp_path):
    """Two shops' months, shuffled. The last three have a price and no sales."""
    rng, months = np.random.default_rng(0), pd.date_range("2020-01", periods=51, freq="MS")
    frame = pd.DataFrame({"month": [*months, *months], "shop": ["=A"] * 51 + ["B"] * 51})
    frame["price"] = rng.uniform(1, 2, 102).round(2)
    frame["truth"] = 100 * (1 + (frame["shop"] == "B")) - 20 * frame["price"]
    frame["units"] = (frame["truth"] + rng.normal(size=102)).where(frame["month"] < "2024").round(2)
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "sales.csv", index=False)
    return frame


@pytest.mark.slow
def test_many_series_with_regressors(run, sales):
    result = run("forecast sales.csv --target units --steps 3 --use price --report page.html")
    found = pd.read_csv(io.StringIO(result.out)).sort_values(["shop", "step"])
    assert "each value of 'shop' is a series" in result.err
    assert found["shop"].unique().tolist() == ["'=A", "B"]
    assert found["month"].tolist() == ["2024-01-01", "2024-02-01", "2024-03-01"] * 2
    np.testing.assert_allclose(found["units_mean"], sales["truth"][sales["units"].isna()], atol=1.5)
    assert Path("page.html").read_text().count("<img") == 2


def test_columns_of_cycles_with_a_gap_and_a_threshold(run):
    cycles = np.delete(np.arange(10, 610, 10), 20)
    noise = np.random.default_rng(0).normal(0, 0.001, (2, 59))
    cells = {"cycle": cycles, "a": 1 - cycles / 3_250 + noise[0], "b": 1 + noise[1]}
    pd.DataFrame(cells).to_csv("cells.csv", index=False)
    rows = run("forecast cells.csv -t a b --steps 10 --threshold 0.8 --json").json["forecasts"]
    assert [row["cycle"] for row in rows] == list(range(610, 710, 10))
    assert rows[0]["a_reached"] == rows[-1]["b_reached"] == 0
    assert rows[-1]["a_reached"] > 0.95


def test_a_short_series_is_left_out_and_named(run, sales):
    sales[:55].to_csv("sales.csv", index=False)
    result = run("forecast sales.csv -t units --steps 2 --group shop -o out.csv")
    assert "Left out 'units' of 'B': The series is too short" in result.err
    assert len(pd.read_csv("out.csv")) == 2


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--steps 4 --use price", 1, "add 4 rows after the last target"),
        ("--steps 2 --period 52", 1, "needs at least 78"),
        ("--steps 2 --date shop", 1, "neither dates nor numbers"),
        ("--steps 2 --use units", 1, "two roles"),
        ("--steps 2 --out sales.csv", 1, "would overwrite"),
        ("--steps 0", 2, "from 1 up"),
    ],
)
def test_refusals_name_the_cause(run, sales, flags, code, message):
    assert message in run(f"forecast sales.csv -t units {flags}", code).err
