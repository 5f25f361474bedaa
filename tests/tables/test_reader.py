import csv
import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayeskern.io import TableError, read_table
from bayeskern.tables import cells
from bayeskern.tables.kinds import sentinels

# A repeated code such as 99 or -999 is read as missing, on purpose.
NUMBERS = (st.floats(-1e12, 1e12) | st.integers(-5000, 5000).map(float)).filter(
    lambda number: not sentinels(np.array([0.0, 1.0, number]), 1)
)
LABELS = st.sampled_from(["水泥", "grès", 'a "b"', "x, y", "p; q", "it's", "=A1", "none"])
DAYS = st.dates(dt.date(1900, 3, 1), dt.date(2200, 1, 1))


@settings(max_examples=150)
@given(
    records=st.lists(
        st.tuples(NUMBERS, st.none() | NUMBERS, LABELS, DAYS), min_size=1, max_size=12
    ),
    order=st.permutations(range(4)),
    delimiter=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.booleans(),
    units=st.booleans(),
)
def test_what_is_written_is_read_back(
    tmp_path_factory, records, order, delimiter, decimal, encoding, title, units
):
    records = [*records, (0.5, 0.25, "水泥", dt.date(2024, 1, 31))]
    names = ["load", "温度", "kind", "day"]
    typed = [[str(v).replace(".", decimal) if type(v) is float else v for v in r] for r in records]
    lines = [names] + [["kN", "°C", "", ""]] * units + typed
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        file.write("Results, 2024\r\n\r\n" * title)
        csv.writer(file, delimiter=delimiter).writerows([[row[j] for j in order] for row in lines])

    frame = read_table(path).frame
    load, heat, kind, day = zip(*records, strict=True)
    assert list(frame.columns) == [names[j] for j in order]
    assert frame.index[0] == 2 + 2 * title + units
    np.testing.assert_array_equal(frame["load"], load)
    np.testing.assert_array_equal(frame["温度"], np.array(heat, float))
    assert tuple(frame["kind"]) == kind
    assert tuple(frame["day"].dt.date) == day


@settings(max_examples=200)
@given(
    st.binary(max_size=60)
    | st.lists(
        st.sampled_from([*',,,;\t\n\n\n".-%( :/e', "1", "234", "x", "Total", "NA", "1/2/2024"]),
        max_size=40,
    ).map(lambda parts: "".join(parts).encode())
)
def test_any_file_gives_a_table_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content)
    try:
        outcome = read_table(path).frame.size > 0
    except TableError as error:
        outcome = str(path) in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n\n2.5\n", [1.5, np.nan, 2.5]),
        ("x;y\n1,5;2,5\n4,5;5,5\n", [1.5, 4.5]),
        ("x;y\n1.234;2,5\n512;5,5\n", [1234, 512]),
        ("x,y\n1.234,2\n2.500,3\n", [1.234, 2.5]),
        ("# x,y\n1,2\n3,4\n", [1, 3]),
        ("x,y\nNA,NA\n1,#DIV/0!\n-,4\n", [np.nan, 1, np.nan]),
        ("Operator,Smith\n\nx,y\n1,2\n3,4\n", [1, 3]),
        ("x,y,,,\n1,2,,,\n3,4,see,the,log\n5,7,,,\n", [1, 3, 5]),
        ("id,x,y\nS1,1,2\nS2,2,2\nS3,,\n", [1, 2, np.nan]),
        ("n,g,x\n1,A,1\n2,B,2\n3,C,4\n3,Total,7\n", [1, 2, 4]),
        ("name,x,y\nAl,1,2\nBo,2,5\nMax,7,9\n", [1, 2, 7]),
        ("assay,x\nTotal,5\nFree,2\nTotal,9\nFree,1\nTotal,4\n", [5, 2, 9, 1, 4]),
        ("g,x\nA,1\nA,2\nA Total,3\nB,4\nB,5\nB Total,9\nGrand Total,12\n", [1, 2, 4, 5]),
        ("x\n1\n1\n2\n4\n8\n16\n", [1, 1, 2, 4, 8, 16]),
    ],
)
def test_data_rows_are_told_from_the_rest(table, text, expected):
    np.testing.assert_array_equal(table(text).column("x").values, expected)


def test_skipped_rows_are_reported(table):
    read = table("Report\nx,y\nmm,kg\n1,2\n\n3,4\nTotal,6\n")
    assert read.rows.tolist() == [4, 6]
    assert read.notes == [
        "Skipped 1 row above the header: row 1 ('Report').",
        "Skipped 1 row of units: row 3 ('mm | kg').",
        "Skipped 1 row of totals or statistics: row 7 ('Total | 6').",
        "Skipped 1 empty row: row 5.",
    ]


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("x;y\n1.234;2\n", {"decimal": ","}, 1234),
        ("x;y\n1.234;2\n", {"decimal": "."}, 1.234),
        ('x,y\n"1,234",2\n', {"decimal": "."}, 1234),
        ("x,y\n01/02/2024,1\n", {"dayfirst": True}, pd.Timestamp("2024-02-01")),
        ("x,y\n01/02/2024,1\n", {"dayfirst": False}, pd.Timestamp("2024-01-02")),
        ("2019,2020\n7,8\n", {"header_row": 1}, 7),
        ("a, kg;b, m\n1,5;2,5\n4,5;5,5\n", {"delimiter": ";"}, 1.5),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(table, text, option, expected):
    with pytest.raises(TableError, match=f"`{next(iter(option))}`"):
        _ = table(text).frame
    assert table(text, **option).frame.iloc[0, 0] == expected


def test_times_keep_their_clock_and_zone(table):
    frame = table("a,b\n2024-01-01T10:00+02:00,17:45\n2024-03,9:15\n2024/1/5 9:05,10:00\n").frame
    assert frame["a"].dt.strftime("%m-%d %H:%M").tolist() == [
        "01-01 08:00",
        "03-01 00:00",
        "01-05 09:05",
    ]
    assert frame["b"].dt.strftime("%H:%M").tolist() == ["17:45", "09:15", "10:00"]


def test_a_frequent_remark_does_not_make_categories(table):
    with pytest.raises(TableError, match=r"row 5, column 'x': '<0\.1'"):
        _ = table("x,y\n1.5,1\n2.5,1\n3.5,2\n" + "<0.1,3\n" * 9).frame


def test_wavelengths_can_be_names(table):
    names = [str(nm) for nm in range(850, 870, 2)]
    assert table(",".join(names) + "\n" + ",".join(["0.5"] * 10)).names == names


def test_sheets_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.active.append([1, 2])
    sheet = book.create_sheet("Run 2")
    for row in [["mix", "A", None, "B"], [None, "lo", "hi", "lo", "hi"], ["wet", 1, 2, 3, 4]]:
        sheet.append(row)
    sheet.append([None, 5, 6, 7, 9])
    for span in ["A1:A2", "B1:C1", "D1:E1", "A3:A4"]:
        sheet.merge_cells(span)
    book.save(path := tmp_path / "book.xlsx")

    assert read_table(path, 1).names == ["x", "y"]
    frame = read_table(path, "run 2").frame
    assert list(frame.columns) == ["mix", "A lo", "A hi", "B lo", "B hi"]
    assert frame["mix"].tolist() == ["wet", "wet"]
    with pytest.raises(TableError, match=r"no sheet 'Run 3'.*'Run 2'"):
        read_table(path, "Run 3")


def test_parquet_types(tmp_path):
    when = pd.to_datetime(["2024-01-01 12:00", None]).tz_localize("Asia/Shanghai")
    saved = {"n": pd.array([1, None]), "c": pd.Categorical(["a", None]), "b": [True, False]}
    pd.DataFrame({**saved, "t": when}).to_parquet(path := tmp_path / "t.parquet")
    frame = read_table(path).frame
    assert frame.loc[1].tolist() == [1, "a", "true", pd.Timestamp("2024-01-01 04:00")]
    assert frame.loc[2].isna().tolist() == [True, True, False, True]


def test_a_given_encoding_is_used(tmp_path):
    (path := tmp_path / "ru.csv").write_bytes("масса,y\n1,2\n".encode("cp1251"))
    assert read_table(path, encoding="cp1251").names == ["масса", "y"]
    with pytest.raises(TableError, match="cannot be read as utf-8"):
        read_table(path, encoding="utf-8")


@pytest.mark.parametrize("name", ["absent.csv", "absent.xlsx", "absent.parquet", ""])
def test_unreadable_paths(tmp_path, name):
    with pytest.raises(TableError, match="cannot be read"):
        read_table(tmp_path / name)


def test_a_table_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 5)
    with pytest.raises(TableError, match="limit of 5 cells"):
        table("x,y\n1,2\n3,4\n")
