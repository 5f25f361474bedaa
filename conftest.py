"""The set-up of the docstrings' examples: ``pytest --doctest-modules bayeskern``."""

import sys

import pytest


@pytest.fixture(autouse=True)
def tidy_example(request):
    """Run each example in a folder of its own, and close the figures that it leaves."""
    is_example = isinstance(request.node, pytest.DoctestItem)
    if is_example:
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield
    if is_example and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close("all")
