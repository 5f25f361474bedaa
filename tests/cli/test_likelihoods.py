"""The command line says which likelihood it chose, and takes what else is known of each row."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from bayeskern.cli import main

LINEAR = ["--kernel", "none", "--folds", "2"]


@pytest.fixture
def table(tmp_path):
    rng, site = np.random.default_rng(0), np.arange(120) % 10
    x, years = rng.normal(size=120), rng.uniform(10, 100, 120)
    y = x + rng.normal(0, 0.1, 120)
    columns = {
        "x": x,
        "site": [f"s{own}" for own in site],
        "years": years,
        "typed": np.where(np.arange(120) == 7, 500, y),
        "cases": rng.poisson(years * np.exp(x / 2 + site / 5)),
        "reading": np.minimum(y, 0.5),
        "is over": np.where(y > 0.5, "yes", "no"),
        "grade": np.array(["poor", "fair", "good"])[np.digitize(y + rng.normal(size=120), [-1, 1])],
    }
    pd.DataFrame(columns).to_csv(path := tmp_path / "table.csv", index=False)
    return path


def fit(capsys, table, target, *flags):
    words = ["fit", str(table), "--target", target, "--use", "x", *LINEAR, *flags, "--json"]
    assert main(words) == 0
    return json.loads(capsys.readouterr().out)


def test_an_outlier_is_named_by_its_row_in_the_file(table, capsys):
    found = fit(capsys, table, "typed")["likelihood"]["typed"]
    assert (found["name"], found["outliers"]) == ("student_t", [9])


@pytest.mark.slow
def test_predictions_use_the_exposures_and_groups_of_the_file(table, capsys):
    model = str(table.with_suffix(".nc"))
    fit(capsys, table, "cases", "--exposure", "years", "--group", "site", "--out", model)
    assert main(["predict", model, str(table)]) == 0
    means, cases = (
        pd.read_csv(io.StringIO(capsys.readouterr().out))["cases_mean"],
        pd.read_csv(table)["cases"],
    )
    assert np.mean((cases - means) ** 2 / means) < 1.3  # as for Poisson counts of a known mean


def test_limits_and_ordered_classes_are_read(table, capsys):
    plain, limited = (
        fit(capsys, table, "reading", *flags) for flags in ([], ["--censored", "is over"])
    )
    assert limited["inputs"] != plain["inputs"]
    assert limited["likelihood"]["reading"]["name"] == "gaussian"
    assert (
        fit(capsys, table, "grade", "--order", "poor,fair,good")["likelihood"]["grade"]["name"]
        == "ordinal"
    )


def test_a_bad_exposure_is_refused_with_its_rows(table, capsys):
    assert main(["fit", str(table), "--target", "cases", "--exposure", "x", "--use", "years"]) != 0
    assert "--exposure must be above 0, and is not in" in capsys.readouterr().err
