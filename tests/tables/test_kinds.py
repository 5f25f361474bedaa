"""Cells that look like one kind and are another."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeskern.io import Schema, TableError, prepare, read_table


def text(cells, name="x"):
    return "\n".join([f"{name}\ty", *(f"{cell}\t{i}.5" for i, cell in enumerate(cells))])


def schema_of(table, target="y"):
    saved = json.dumps(prepare(table, target, as_frame=True).schema.to_dict())
    return Schema.from_dict(json.loads(saved))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        *(([f"{s}100", f"{s}2,500.5"], [100, 2500.5]) for s in ("₹", "R$ ", "USD ", "CHF ", "US$")),
        (["100 zł", "-7 zł"], [100, -7]),
        (["1,23,456", "12,34,56,789", "999"], [123456, 123456789, 999]),
        (["$ 5.25", "$ -", "$ (3.00)"], [5.25, 0, -3]),
        (["1.5", "None", "Null", r"\N", "#NV", "2"], [1.5, *[np.nan] * 4, 2]),
        (["350", "-99.99", "351", "-99.99", "349"], [350, np.nan, 351, np.nan, 349]),
        (["-99", "-60", "-99", "40", "10"], [-99, -60, -99, 40, 10]),
        (["01", "02", "12"], [1, 2, 12]),
        (["20231231", "20231341"], [20231231, 20231341]),
    ],
)
def test_numbers(table, cells, values):
    np.testing.assert_array_equal(table(text(cells)).frame["x"], values)


@pytest.mark.parametrize(
    ("name", "cells", "dates"),
    [
        ("x", ["Jan-22", "Dec-99"], ["2022-01-01", "1999-12-01"]),
        ("x", ["2021Q3", "2022-Q1", "Q4 2022"], ["2021-07-01", "2022-01-01", "2022-10-01"]),
        ("x", ["20231231", "20240229"], ["2023-12-31", "2024-02-29"]),
        ("x", ["3/14/55", "1/20/02"], ["1955-03-14", "2002-01-20"]),
        ("x", ["3/14/24", "3/14/54"], ["2024-03-14", "2054-03-14"]),
        ("x", ["14 Mar 55", "1 May 61"], ["1955-03-14", "1961-05-01"]),
        ("birth date", ["3/14/38", "3/14/55"], ["1938-03-14", "1955-03-14"]),
    ],
)
def test_times(table, name, cells, dates):
    assert table(text(cells, name)).frame[name].tolist() == [pd.Timestamp(day) for day in dates]


@given(st.integers(1940, 2005), st.lists(st.integers(0, 30), min_size=2, max_size=8))
def test_two_digit_years_stay_together(tmp_path_factory, first, steps):
    years, path = [first, *(first + step for step in steps)], tmp_path_factory.mktemp("t") / "t.tsv"
    path.write_text(text([f"6/20/{year % 100:02}" for year in years]))
    assert read_table(path).frame["x"].dt.year.tolist() == years


def test_codes_and_regions_are_labels(table):
    codes = table(text(["02134", "94110", "02134"]))
    assert codes.frame["x"].tolist() == ["02134", "94110", "02134"]
    assert schema_of(codes).input_for(pd.DataFrame({"x": [2134]}))["x"].tolist() == ["02134"]
    assert table(text(["NA", "EU", "APAC", ""])).frame["x"].isna().tolist() == [0, 0, 0, 1]
    assert table(text(["NA", "YES", "NO"])).frame["x"].isna().tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["<0.01", "ND"] * 6 + ["0.04", "0.2"], "limit"), (["$100K", "$85K", "$1.2M"] * 3, "in full")],
)
def test_limits_and_abbreviations_are_named(table, cells, cause):
    with pytest.raises(TableError, match=cause):
        prepare(table(text(cells)), "y")


def test_a_later_file_is_read_as_the_first_was(table):
    schema = schema_of(table("x;y\n1.234,5;1,5\n2.000,0;2,5\n900;3,5\n"))
    assert schema.encode(table("x\n1.500\n2.500\n")).X["x"].tolist() == [1500, 2500]
    assert schema.encode(table("x\n1.500,5\n2.500\n")).X["x"].tolist() == [1500.5, 2500]
    assert schema.encode(table("x,z\n1.500,0.25\n2.500,1.5\n")).X["x"].tolist() == [1.5, 2.5]
    schema = schema_of(table(text(["14/03/24", "20/05/54"])))
    assert schema.encode(table("x\n01/02/45\n")).X["x"][0] == pd.Timestamp("2045-02-01")
    read = table(text([350, -99.99, 351, -99.99, 352]))
    assert "-99.99 in column 'x' as missing" in prepare(read, "y").notes[0]
    assert schema_of(read).encode(table("x\n-99.99\n")).X["x"].isna().all()


@pytest.mark.parametrize("lines", ["Total,12,7.5\n{}", "{}Overall average,4,2.5\n"])
def test_summaries_are_skipped_at_either_end(table, lines):
    read = table("shop,x,y\n" + lines.format("a,2,1.5\nb,4,2.5\nc,6,3.5\n"))
    assert read.frame["shop"].tolist() == ["a", "b", "c"]


def test_equal_names_matter_only_in_use(table):
    read = table("k,x,k,y\n1.5,1.5,2.5,1\n2.5,2.5,1.5,2.5\n")
    for choice in ({"use": "x"}, {"ignore": "k"}):
        assert prepare(read, "y", **choice).schema.feature_names == ["x"]
    with pytest.raises(TableError, match="columns 1, 3 are all named 'k'"):
        prepare(read, "y")


@pytest.mark.parametrize(
    ("lines", "first"),
    [
        ("   x     y\n 1.5    20\n12.0     3\n 7.0   400\n", {"x": 1.5, "y": 20}),
        (
            "body mass   site\n1,5         a b\n2,5         c\n3,5         a b\n",
            {"body mass": 1.5, "site": "a b"},
        ),
        ('x site\n1 "a b"\n2 c\n3 d\n', {"x": 1, "site": "a b"}),
        ("body mass\n1 234\n2 345\n3 456\n", {"body mass": 1234}),
        ("taken at\n" + "2024-01-31 10:00\n" * 3, {"taken at": pd.Timestamp("2024-01-31 10:00")}),
    ],
)
def test_columns_aligned_by_spaces(table, lines, first):
    assert table(lines).frame.iloc[0].to_dict() == first


def test_a_very_long_cell(table):
    assert len(table(f"x,remark\n1,{'a' * 200_000}\n2,b\n").text("remark")[0]) == 200_000


def test_a_folder_of_parquet_parts_with_dates_as_its_index(tmp_path):
    frame = pd.DataFrame({"x": np.arange(6.0)}, pd.date_range("2024-01-01", periods=6))
    for part in range(2):
        frame[3 * part : 3 * part + 3].to_parquet(tmp_path / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    found = read_table(tmp_path).frame
    assert found["index"].tolist() == frame.index.tolist()
    assert found["x"].tolist() == frame["x"].tolist()
