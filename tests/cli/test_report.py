import base64
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import bayeskern as bk

MARKUP = '<script>document.title="ran"</script>'


class Page(HTMLParser):
    """The tags, the text, the table rows and the text of each chart."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.rows, self.charts, self.links = [], "", [], {}, []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        named = dict(attributes)
        self.links += [named[key] for key in ("src", "href") if key in named]
        if tag == "tr":
            self.rows.append([])
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(named["src"].partition(",")[2]))
            self.charts[named["alt"]] = " ".join(svg.itertext())

    def handle_data(self, text):
        self.text += text
        if self.tags[-1:] in (["td"], ["th"]) and text.strip():
            self.rows[-1].append(text)


def read(path):
    return Page(Path(path).read_text(encoding="utf-8"))


@pytest.fixture
def awkward(run, samples):
    names = {"strength": MARKUP, "mix": "$a$ & <i>b"}
    samples.rename(columns=names).drop(columns="slump").to_csv("samples.csv", index=False)
    line = f"fit samples.csv -t '{MARKUP}' --ignore grade -k rbf none --folds 2 --draws 40"
    return run(f"{line} --report report.html -o model.nc --with-data --json")


def test_the_report_has_every_part_and_keeps_names_as_text(awkward, samples):
    page = read("report.html")
    titles = {"Ranking", "Predicted against observed", "Calibration", "Feature relevance"}
    assert page.charts.keys() == titles | {MARKUP, "Effect of 温度", "Effect of $a$ & <i>b"}
    assert re.search("Verdict: (agrees|overconfident|disagrees|inconclusive)", page.text)
    assert not {"script", "i", "link"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "温度" in page.charts["Feature relevance"]
    assert "$a$ & <i>b" in page.charts["Feature relevance"]
    shown = next(row for row in page.rows if row[0] == "model" and row[1][0].isdigit())
    assert float(shown[1]) == pytest.approx(awkward.json["scores"][0]["rmse"], rel=0.01)
    vectors = {row[2]: int(row[0]) for row in page.rows if row[0].isdigit() and row[2][0] == "S"}
    assert vectors == {samples["Sample ID"][i]: i + 2 for i in bk.load("model.nc").relevance_}


def test_a_linear_classifier_gets_a_report_too(run, samples):
    run("compare samples.csv -t grade --use 温度 -k none --no-sample --no-check --report r.html")
    page = read("r.html")
    assert "=high" in page.charts["Predicted against observed"]
    assert all(part in page.text for part in ("Coefficients", "--no-check"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_markup_and_does_not_run_it(awkward, tmp_path):
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "report.html"]
    shown = Page(
        subprocess.run(command, capture_output=True, check=True, timeout=90).stdout.decode()
    )
    assert f"{MARKUP} from samples.csv" in shown.text
    assert "script" not in shown.tags
    assert len(shown.charts) == 7


@pytest.mark.slow
def test_meats_from_a_workbook_to_a_report_a_model_and_predictions(run):
    meats, targets = pd.read_csv(bk.datasets.EXAMPLES["meats"].path), ["water", "fat", "protein"]
    is_new = meats.groupby(list(meats.columns[:5])).ngroup() % 5 == 0  # duplicates stay together
    with pd.ExcelWriter("meats.xlsx") as book:
        meats[~is_new].to_excel(book, sheet_name="known", index=False, startrow=2)
        book.sheets["known"]["A1"] = "Spectra of minced meat"
        meats[is_new].drop(columns=targets).iloc[:, ::-1].to_excel(
            book, sheet_name="new", index=False
        )

    line = "fit meats.xlsx --sheet known -t water fat protein --draws 100 --thin 1"
    scores = run(f"{line} -o meats.nc --report meats.html --json").json["scores"]
    assert [row["target"] for row in scores] == targets
    page = read("meats.html")
    assert "Verdict" in page.text
    assert all(f"Target: {name}" in page.text for name in targets)
    assert page.tags.count("img") == 1 + 3 * 5  # the ranking, then each target

    found = pd.read_csv(io.StringIO(run("predict meats.nc meats.xlsx --sheet new").out))
    assert len(found) == is_new.sum()
    for name, row in zip(targets, scores, strict=True):
        truth = meats.loc[is_new, name].to_numpy()
        rmse = np.sqrt(np.mean((found[f"{name}_mean"] - truth) ** 2))
        assert max(rmse, row["rmse"]) < 0.3 * truth.std()
        inside = (found[f"{name}_lower"] < truth) & (truth < found[f"{name}_upper"])
        assert inside.mean() > 0.85  # three standard errors below 0.95, on 41 rows
