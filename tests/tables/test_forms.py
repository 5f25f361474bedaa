"""One table in every ordinary way of saving or typing it: read alike or refused, never misread."""

import csv
import datetime as dt
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bayeskern.io import TableError, prepare, read_table

_rng = np.random.default_rng(0)
N = 16
DATES = [dt.date(2024, 1, 5) + dt.timedelta(days=9 * i) for i in range(N)]
HEAT = _rng.normal(5, 20, N).round(2).tolist()
LOAD = _rng.uniform(500, 30_000, N).round(1).tolist()
STRENGTH = _rng.uniform(0, 80, N).round(3).tolist()
CHINESE = ("温度", "材料", ["水泥", "粉煤灰"])
WESTERN = ("température", "matériau", ["béton", "grès, rosé"])


def rows(words=CHINESE, number=None, date=None):
    heat, material, labels = words
    number, date = number or (lambda v: v), date or (lambda v: v)
    return [["sample id", "date", heat, "load", material, "strength"]] + [
        [f"S{i}", date(DATES[i]), number(HEAT[i]), number(LOAD[i]), labels[i % 2], number(s)]
        for i, s in enumerate(STRENGTH)
    ]


def edited(row, column, value):
    table = rows()
    table[row - 1][column] = value
    return table


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def dated(form):
    return rows(date=lambda day: day.strftime(form))


HEADER, *BODY = rows()
SUMS = [None, None, round(sum(HEAT), 2), round(sum(LOAD), 1), None, round(sum(STRENGTH), 3)]
MEANS = [None if total is None else round(total / N, 1) for total in SUMS]
UNITS = [None, None, "°C", "kN", None, "MPa"]
SUBTOTAL = ["Jan total", None, sum(HEAT[:3]), sum(LOAD[:3]), None, sum(STRENGTH[:3])]
PADDING = [None] * 5

# The same in a CSV file and in a workbook.
TYPED = {
    "plain": rows(),
    "title": [["Test report", *PADDING], [], *rows()],
    "export details": [["Operator:", "Li"], ["Batch", 7], *rows()],
    "long preamble": [*([f"setting {i}", i] for i in range(60)), *rows()],
    "group names": [["Specimen", None, "Inputs", None, None, "Output"], *rows()],
    "units": [HEADER, UNITS, *BODY],
    "units after a gap": [HEADER, [], ["-", "-", "°C", "kN", "-", "MPa"], *BODY],
    "units in brackets": [HEADER, [f"[{unit or '-'}]" for unit in UNITS], *BODY],
    "total": [*rows(), ["Total", *SUMS[1:]]],
    "total in Chinese": [*rows(), ["合计", *SUMS[1:]]],
    "total without a label": [*rows(), SUMS],
    "total and rounded mean": [*rows(), ["Sum", *SUMS[1:]], ["Average", *MEANS[1:]]],
    "subtotal": [HEADER, *BODY[:3], SUBTOTAL, *BODY[3:]],
    "footnote": [*rows(), [], ["Source: site laboratory"]],
    "title, units, total": [["Report"], HEADER, UNITS, *BODY, ["TOTAL", *SUMS[1:]], ["* dry"]],
    "empty rows": [HEADER, *BODY[:4], [], *BODY[4:], [None, *PADDING]],
    "offset": [[], *([None, *row] for row in rows())],
    "header case": [[name.upper() for name in HEADER], *BODY],
    "header spaces": [[f" {name}  " for name in HEADER], *BODY],
    "columns reversed": [row[::-1] for row in rows()],
    "padded cells": [[f" {cell} " for cell in row] for row in rows()],
    "exponents": rows(number="{:.9E}".format),
    "thousands commas": rows(number="{:,}".format),
    "decimal commas": rows(number=lambda v: str(v).replace(".", ",")),
    "thousands points": rows(number=european),
    "thousands spaces": rows(number=lambda v: european(v).replace(".", "\u202f")),
    "thousands apostrophes": rows(number=lambda v: f"{v:,}".replace(",", "’")),
    "typographic minus": rows(number=lambda v: str(v).replace("-", "−")),
    "bracketed negatives": rows(number=lambda v: f"({-v})" if v < 0 else v),
    "trailing minus": rows(number=lambda v: f"{-v}-" if v < 0 else v),
    "currency": rows(number="${:,}".format),
    "per cent": rows(number=lambda v: f"{100 * v:.1f}%"),
    "full-width digits": rows(number=lambda v: "".join(chr(ord(c) + 0xFEE0) for c in str(v))),
    **{
        f"dates {form}": dated(form)
        for form in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%Y年%m月%d日", "%d-%b-%y"]
    },
    "dates in words": dated("%B %d, %Y"),
    "dates with a clock": dated("%m/%d/%Y 12:00 AM"),
}
TYPED_AND_REFUSED = {
    "stray word": (edited(6, 3, "broken"), r"row 6, column 'load': 'broken'"),
    "stray word in the first row": (edited(2, 3, "tbd"), r"row 2, column 'load': 'tbd'"),
    "stray word in the target": (edited(17, 5, "<5"), r"row 17, column 'strength': '<5'"),
    "infinity": (edited(4, 3, "inf"), r"row 4, column 'load'"),
    "a power typed raised": (edited(4, 3, "10²"), r"row 4, column 'load'"),
    "one decimal comma": (
        [[str(cell) for cell in row] for row in edited(4, 3, "12,5")],
        r"row 4, column 'load': '12,5'",
    ),
    "units in cells": (rows(number="{} kN".format), r"units belong in the header"),
    "impossible date": (edited(3, 1, "2024-02-30"), r"row 3, column 'date'"),
    "half-converted dates": (edited(3, 1, "14/01/2024"), r"row 3, column 'date'"),
    "ambiguous dates": (dated("%m/01/%Y"), r"row 5, column 'date'.*`dayfirst`"),
    "no header": (BODY, r"row 1 holds values"),
    "no data": ([HEADER], r"no data"),
    "repeated name": (edited(1, 2, "load"), r"columns 3, 4 are all named 'load'"),
    "two tables": ([*rows(), [], *rows()], r"row 19, column"),
    "empty": ([], r"is empty"),
}


def text(table, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(table)
    return buffer.getvalue()


def workbook(*tables):
    book = openpyxl.Workbook(write_only=True)
    for table in tables:
        sheet = book.create_sheet()
        for row in table:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


PLAIN = text(rows())
READ = {
    **{f"{name}.csv": text(table).encode() for name, table in TYPED.items()},
    **{f"{name}.xlsx": workbook(table) for name, table in TYPED.items()},
    **{f"{code}.csv": PLAIN.encode(code) for code in ["utf-8-sig", "utf-16", "gbk"]},
    "cp1252.csv": text(rows(WESTERN)).encode("cp1252"),
    "cp1252 semicolons.csv": text(rows(WESTERN, european), delimiter=";").encode("cp1252"),
    "unicode text.txt": text(rows(), delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "tabs.tsv": text(rows(), delimiter="\t").encode(),
    "bars.csv": text(rows(), delimiter="|").encode(),
    "semicolons.csv": text(rows(), delimiter=";").encode(),
    "semicolons and title.csv": (
        "Lab, 2024\n" + text(TYPED["decimal commas"], delimiter=";")
    ).encode(),
    "sep line.csv": ("sep=;\n" + text(rows(), delimiter=";")).encode(),
    "all quoted.csv": text(rows(), quoting=csv.QUOTE_ALL).encode(),
    "Windows lines.CSV": text(rows(), lineterminator="\r\n").encode(),
    "old Mac lines.csv": text(rows(), lineterminator="\r").encode(),
    "doubled line ends.csv": text(TYPED["units"], lineterminator="\r\r\n").encode(),
    "trailing commas.csv": PLAIN.replace("\n", ",\n").encode(),
    "spaces after commas.csv": PLAIN.replace(",", ", ").encode(),
    "pandas index.csv": pd.DataFrame(BODY, columns=HEADER).to_csv().encode(),
    "notes sheet first.xlsx": workbook([["Read me"], ["Ask the laboratory"]], rows()),
    "notes sheet last.xlsx": workbook(rows(), [["Read me"]]),
    "pandas.parquet": pd.DataFrame(BODY, columns=HEADER, index=STRENGTH).to_parquet(),
}
REFUSED = {
    **{f"{name}.csv": (text(t).encode(), cause) for name, (t, cause) in TYPED_AND_REFUSED.items()},
    **{f"{name}.xlsx": (workbook(t), cause) for name, (t, cause) in TYPED_AND_REFUSED.items()},
    "unquoted comma.csv": (PLAIN.replace("S3,", "S,3,").encode(), "row 5 has 7 fields"),
    "cut short.csv": (PLAIN[:-12].encode(), "row 17 has 4 fields"),
    "open quote.csv": (PLAIN.replace("S3", '"S3').encode(), "row 5: a quotation mark"),
    "two sheets.xlsx": (workbook(rows(), rows()), "several sheets.*`sheet`"),
    "cut short.xlsx": (workbook(rows())[:-200], "cannot be opened as a workbook"),
    "text.xlsx": (PLAIN.encode(), "cannot be opened as a workbook"),
    "workbook.csv": (workbook(rows()), "is not text"),
    "text.parquet": (PLAIN.encode(), "cannot be opened as Parquet"),
}


@pytest.mark.parametrize("form", READ)
def test_form_gives_the_same_arrays(form, tmp_path):
    path = tmp_path / f"table.{form.rpartition('.')[2]}"
    path.write_bytes(READ[form])
    data = prepare(read_table(path), "strength")

    heat, material, labels = WESTERN if "cp1252" in form else CHINESE
    expected = {
        "date": [45296 + 9 * i for i in range(N)],  # A spreadsheet's number for 5 January 2024.
        heat: HEAT,
        "load": LOAD,
        f"{material}={labels[0]}": [1, 0] * (N // 2),
        f"{material}={labels[1]}": [0, 1] * (N // 2),
    }
    names = [name.lower() for name in data.schema.feature_names]
    assert sorted(names) == sorted(expected)
    np.testing.assert_allclose(data.X.T, [expected[name] for name in names], rtol=1e-12)
    np.testing.assert_allclose(data.y, STRENGTH, rtol=1e-12)


@pytest.mark.parametrize("form", REFUSED)
def test_form_is_refused_with_its_cause(form, tmp_path):
    content, cause = REFUSED[form]
    path = tmp_path / form
    path.write_bytes(content)
    with pytest.raises(TableError, match=cause) as refusal:
        prepare(read_table(path), "strength")
    assert str(path) in str(refusal.value)
