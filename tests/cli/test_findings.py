import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import bayeskern as bk

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.UnknownCellWarning")
QUICK = "-k none --folds 3 -j 1"


def test_a_model_from_a_file_scores_the_raw_frame(run):
    rng = np.random.default_rng(0)
    price, day, zone = rng.uniform(500, 5000, 60), rng.integers(0, 300, 60), rng.integers(0, 3, 60)
    pd.DataFrame(
        {
            "Order ID": [f"A{i}" for i in range(60)],
            "price": [f"₹{value:,.0f}" if i % 7 else "" for i, value in enumerate(price)],
            "day": (pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y"),
            "zip": np.array(["02134", "10001", "94110"])[zone],
            "member": rng.random(60) < 0.5,
            "y": price / 1000 + day / 100 + zone + 0.1 * rng.normal(size=60),
        }
    ).to_csv("raw.csv", index=False)
    assert run(f"fit raw.csv -t y {QUICK} -o m.nc --json").json["rows"] == 60
    rows = pd.DataFrame(run("predict m.nc raw.csv --json").json["predictions"])
    assert rows["problem"][0] == "column 'price' has no value"
    assert rows["y_sd"][::7].min() > rows["y_sd"][1::7].max()
    bk.save(bk.load("m.nc"), "again.nc")
    for frame in (pd.read_csv("raw.csv").iloc[:, ::-1], pl.read_csv("raw.csv")):
        found = bk.load("again.nc").predict(frame, return_std=True)
        np.testing.assert_allclose(found, rows[["y_mean", "y_sd"]].T)
    with pytest.raises(ValueError, match=r"row 0 .*'free'"):
        bk.load("m.nc").predict(pd.read_csv("raw.csv")[:3].assign(price=["free", "5", "6"]))


def test_a_model_of_a_frame_in_python_reads_a_file(run, samples):
    X = samples[["温度", "mix"]].assign(hot=samples["温度"] > 3)
    bk.save(model := bk.ARDRegressor().fit(X, samples["strength"]), "m.nc")
    X.to_csv("new.csv", index=False)
    rows = run("predict m.nc new.csv --json").json["predictions"]
    np.testing.assert_allclose([row["y_mean"] for row in rows], model.predict(X))


@pytest.mark.parametrize("name", ["patient_id", "patient name"])
def test_a_repeated_identifier_is_held_out_together(run, name):
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(20), 4)
    values = rng.normal(size=(20, 3))[patients] + 0.02 * rng.normal(size=(80, 3))
    frame = pd.DataFrame(values, columns=["a", "b", "y"])
    frame.assign(**{name: [f"P{i}" for i in patients]}).to_csv("p.csv", index=False)
    line = "fit p.csv -t y -k 'rbf(0.2)' --folds 3 -j 1 --json"
    done = run(line)
    assert f"{name!r} is an identifier that repeats" in done.err
    assert done.json["scores"][0]["r2"] < 0.1
    assert run(f"{line} --no-group").json["scores"][0]["r2"] > 0.5


@pytest.mark.slow
def test_rare_positives_stand_beside_always_saying_no(run):
    x = np.random.default_rng(0).normal(size=200)
    label = np.where(
        x + np.random.default_rng(1).normal(0, 0.4, 200) > 1.5, "\x1b[31mill\x9b", "well"
    )
    pd.DataFrame({"x": x, "y": label}).to_csv("r.csv", index=False)
    result = run(f"fit r.csv -t y {QUICK} -o m.nc --json").json
    assert result["baseline"][0]["accuracy"] == np.mean(label == "well")
    assert result["scores"][0]["auc"] == pytest.approx(roc_auc_score(label != "well", x), abs=0.05)
    ill = result["confusion"][0]
    assert (
        result["scores"][0]["recall"] == ill["recall"] == 1 - ill["as well"] / sum(label != "well")
    )
    for line in (f"fit r.csv -t y {QUICK}", "predict m.nc r.csv", "predict m.nc r.csv --json"):
        done = run(line)
        assert not {"\x1b", "\x9b"} & set(done.out + done.err)
    found = pd.read_csv(io.StringIO(run("predict m.nc r.csv --threshold 0.95").out))
    assert (found["y_class"] == "well").equals(found["y_prob_well"] >= 0.95)


@pytest.mark.slow
def test_a_gap_in_one_target_costs_only_that_target(run, samples):
    samples.loc[:19, "slump"] = np.nan
    samples.to_csv("samples.csv", index=False)
    line = f"fit samples.csv --use 温度 mix {QUICK} --json -t"
    both = run(f"{line} strength slump --report r.html --no-check").json
    for name, row in zip(("strength", "slump"), both["scores"], strict=True):
        assert row == run(f"{line} {name}").json["scores"][0]


def test_data_are_kept_and_shown_only_when_asked(run, samples):
    samples.loc[7, "slump"] += 3
    table = samples.drop(columns=["strength", "grade"]).to_csv(index=False)
    Path("s.csv").write_text(f"Exported for Ada Example\n{table}", encoding="utf-8")
    line = "fit s.csv -t slump -k 'rbf(2)' -j 1 -o m.nc --report r.html --no-check"
    for flag, is_shown in (("", False), (" --with-data", True)):
        run(line + flag)
        page = Path("r.html").read_text(encoding="utf-8")
        assert '<th scope="row">10</th><td class="name">too high' in page
        assert [">S007<" in page, "Ada Example" in page] == [is_shown] * 2
        assert page.index("R² is") < page.index("raises it") < page.index("The priors were ARD")
        assert (len(bk.load("m.nc").fits_[0].model.data.weights) == 50) == is_shown


def test_the_model_is_saved_before_the_folds(run, samples, monkeypatch):
    def failing(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr("bayeskern.validation.compare", failing)
    run("fit samples.csv -t slump --use 温度 -o m.nc --report r.html", 1)
    assert bk.load("m.nc").score(samples, samples["slump"]) > 0.99
