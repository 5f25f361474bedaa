"""Holds the API page to the package's names, and their docstrings to their signatures."""

import inspect
import re
from dataclasses import is_dataclass
from doctest import DocTestParser
from operator import attrgetter
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import bayeskern as bk
from bayeskern.support.docstrings import documented

ROOT = Path(__file__).parents[2]
ENTRIES = dict(
    re.findall(
        r"^::: bayeskern\.(\S+)\n(?: +options: \{members: (false|\[.*\]))?",
        (ROOT / "docs" / "api.md").read_text(encoding="utf-8"),
        re.M,
    )
)
# What a subclass writes is shown by the example of its base class.
EXTENDED = "likelihoods.Likelihood.", "priors.ScaleMixture."
STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def find(path):
    return attrgetter(path)(bk)


def exported(module):
    own = [
        name
        for name, thing in vars(module).items()
        if getattr(thing, "__module__", None) == module.__name__ and not name.startswith("_")
    ]
    for name in getattr(module, "__all__", own):
        thing = getattr(module, name)
        yield from exported(thing) if inspect.ismodule(thing) else [(name, thing)]


def shown(path):
    """The entry, and the methods that the page shows with it."""
    thing = find(path)
    names = re.findall(r"\w+", ENTRIES[path]) if ENTRIES[path] else dir(thing)
    if callable(thing):
        yield path, thing
    for name in names if inspect.isclass(thing) else ():
        member = getattr(thing, name, None)
        is_ours = inspect.isroutine(member) and "bayeskern" in str(inspect.getmodule(member))
        if is_ours and (ENTRIES[path] or not name.startswith("_")):
            yield f"{path}.{name}", member


def faults(thing, needs_example=True):
    doc = NumpyDocString(inspect.getdoc(thing) or "")
    is_class = inspect.isclass(thing)
    if not "".join(doc["Summary"]):
        yield "no summary"
    examples = DocTestParser().get_examples("\n".join(doc["Examples"]))
    if needs_example and not any(example.want for example in examples):
        yield "no example with output"
    for section in ("Parameters", "Attributes", "Returns"):
        yield from (f"{e.name} is not described" for e in doc[section] if not (e.type and e.desc))
    if is_class and issubclass(thing, Exception):
        return
    signature = inspect.signature(thing)
    if not is_class and signature.return_annotation not in (None, "None") and not doc["Returns"]:
        yield "no Returns"
    defaults = {
        STARS.get(own.kind, "") + name: own.default
        for name, own in signature.parameters.items()
        if name != "self" and not name.startswith("_")
    }
    if is_dataclass(thing) and not doc["Parameters"]:  # a result, which users only read
        described = [name for entry in doc["Attributes"] for name in entry.name.split(", ")]
        yield from (f"{name} is left out" for name in defaults if name not in described)
        return
    if [entry.name for entry in doc["Parameters"]] != list(defaults):
        yield f"the parameters are {list(defaults)}"
    for name, kind, _ in doc["Parameters"]:
        default = defaults.get(name, inspect.Parameter.empty)
        expected = (
            "optional" if default is None or is_dataclass(default) else f"default={default!r}"
        )
        stated = re.findall(r", (optional|default=.*)$", kind)
        if stated != [expected] * (default is not inspect.Parameter.empty):
            yield f"{name} has another default"


def test_the_page_lists_every_public_name_by_a_public_path():
    public, listed = list(exported(bk)), {path: find(path) for path in ENTRIES}
    assert [name for name, own in public if all(own is not v for v in listed.values())] == []
    assert [path for path, own in listed.items() if all(own is not v for _, v in public)] == []
    assert {path.split(".")[0] for path in ENTRIES} <= set(bk.__all__)


@pytest.mark.parametrize("path", ENTRIES)
def test_docstrings_are_whole(path):
    found = {
        name: list(faults(thing, not name.startswith(EXTENDED))) for name, thing in shown(path)
    }
    assert {name: own for name, own in found.items() if own} == {}


def test_every_fitted_attribute_is_described():
    for file in (ROOT / "tests" / "saving" / "saved" / "v3").glob("*.nc"):
        model = bk.load(file)
        described = {entry.name for entry in NumpyDocString(inspect.getdoc(model))["Attributes"]}
        fitted = {name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name)}
        assert fitted - described - {"fits_"} == set(), file.name


def first(size=1, unit="m"):
    """Measure.

    Parameters
    ----------
    size : int, default=2
        How large.
    """
    return size, unit


def test_faults_are_found():
    assert list(faults(first)) == [
        "no example with output",
        "no Returns",
        "the parameters are ['size', 'unit']",
        "size has another default",
    ]


def test_a_shared_entry_takes_the_order_and_the_default_of_its_new_signature():
    @documented(first)
    def second(prob, size=3, unknown=None):
        """Measure again."""

    entries = NumpyDocString(second.__doc__)["Parameters"]
    assert [entry[:2] for entry in entries] == [("prob", "float"), ("size", "int, default=3")]
    assert entries[1].desc == ["How large."]
