"""``compare --search``."""

import signal
from pathlib import Path

import pytest

import bayeskern as bk
from bayeskern.comparison.structures import search

SEARCH = "compare samples.csv --use 温度 mix --search -j 1"


@pytest.mark.slow
def test_it_explains_reports_and_saves_a_formula_that_fit_takes(run, samples):
    found = run(f"{SEARCH} -t strength --json --report r.html -o m.nc --with-data").json
    chances = {row["feature"]: row["probability"] for row in found["findings"]}
    assert chances["'mix' acts alone"] > 0.5
    assert found["model"] == found["models"][0]["model"]
    assert str(bk.load("m.nc").kernel_) == found["kernel"]
    page = Path("r.html").read_text(encoding="utf-8")
    assert "A difference between the levels of &#x27;mix&#x27; explains" in page
    assert 'alt="Components"' in page
    refit = run(f'fit samples.csv --use 温度 mix -t strength -j 1 --json -k "{found["model"]}"')
    assert refit.json["scores"][0]["rmse"] < 0.2


def test_an_interrupt_ends_only_the_search(run, samples, monkeypatch):
    climb, calls = search._climb, iter(range(100))

    def interrupted(*given):
        if next(calls) == 4:
            signal.raise_signal(signal.SIGINT)
        return climb(*given)

    monkeypatch.setattr(search, "_climb", interrupted)
    assert "Ctrl-C cut the search short" in run(f"{SEARCH} -t grade").out


@pytest.mark.parametrize("flags", ["--search -k rbf", "--max-time 3", "--search --max-time 0"])
def test_flags_that_do_not_go_together_are_refused(run, flags):
    assert "error" in run(f"compare --example concrete {flags}", 2).err
