"""Runs the Python in the README and in each page of the manual."""

import re
import warnings
from pathlib import Path

import pytest

import bayeskern as bk

ROOT = Path(__file__).parents[2]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_their_own_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(code_of(page), 1):
        with warnings.catch_warnings():
            # An example may give a warning of ours only if it tells the reader so.
            for name in set(re.findall(r"\w+Warning", block)) & set(bk.__all__):
                warnings.simplefilter("ignore", getattr(bk, name))
            exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)


def test_the_readme_lists_every_page():
    linked = set(
        re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8"))
    )
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
