"""Lets a numpydoc docstring take the entries that another has written already."""

import re
from collections.abc import Callable
from inspect import Parameter, cleandoc, isfunction, signature
from typing import Any

type Entries = dict[str, tuple[str, str]]
"""The type and the indented description of each name."""

_COMMON = """What these mean unless a docstring says otherwise.

Parameters
----------
X : array or DataFrame of shape (n_samples, n_features)
    The rows, with the columns that the model is fitted to.
y : array of shape (n_samples,) or (n_samples, n_outputs)
    Each row's target: a number for each output, or a label.
prob : float
    The probability of the central interval.
output : str or int
    Which of several outputs, by name or position.
ax : Axes
    Where to draw. By default, a new figure.
random_state : int or Generator
    Seeds the random numbers.
n_jobs : int
    Workers: threads, or those of the active joblib backend. Results do not depend on it.
progressbar : bool
    By default a bar appears in terminals and notebooks once a call takes two seconds.
sample_weight : array of shape (n_samples,)
    How many times each row counts.
return_std : bool
    Whether to return the sd too.
level : float
    Between 0 and 1.
delta : float
    The share of training sets for which the bound may fail.
chains : int
    The number of chains.

Attributes
----------
classes_ : ndarray of shape (n_classes,)
    The labels, sorted.
n_features_in_ : int
    The number of X's columns.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had any.

Examples
--------
>>> import numpy as np
>>> import pandas as pd
>>> import pymc as pm
>>> import bayeskern as bk
>>> rng = np.random.default_rng(0)
>>> X = rng.normal(size=(60, 3))
>>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
>>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
>>> table = bk.read_table(bk.datasets.EXAMPLES["concrete"].path)
"""
_RETURNS = {
    "Axes": "Axes\n    The plot.",
    "Bound": "Bound\n    With its terms.",
    "Panels": "ndarray of Axes\n    The panels.",
    "Self": "self\n    The fitted estimator.",
    "predict_proba": "ndarray of shape (n_samples, n_classes)\n    In the order of ``classes_``.",
    "predict_log_proba": "ndarray of shape (n_samples, n_classes)\n"
    "    In the order of ``classes_``.",
    "decision_function": "ndarray of shape (n_samples,) or (n_samples, n_classes)\n"
    "    A vector for two classes.",
    "predict": "ndarray of shape (n_samples,)\n    A label for each row.",
    "predict_interval": "lower, upper : ndarray of shape (n_samples,) or (n_samples, n_outputs)\n"
    "    The ends at each row.",
}
_EXAMPLES_BY_MODULE: dict[str, list[str]] = {}
_HEADING = re.compile(r"\n+^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?$((?:\n+ .*)*)", re.MULTILINE)
_STARS: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
_DEFAULT = re.compile(r", (optional|default=.*)$")
_SET_UP = re.compile(r"^>>> (?:import \w+ as (\w+)|([\w, ]+) = .*)$", re.MULTILINE)
_BOUND = re.compile(r"(?<=as )\w+(?=:)|(?<=\.\.\.     )\w+(?= = )")  # within a `with`
_NAME = re.compile(r"(?<![\w.\"'])[A-Za-z]\w*\b(?!=)")


def _sections(text: str) -> dict[str, str]:
    """The text under each heading. What comes before the first is under ""."""
    summary, *rest = _HEADING.split(cleandoc(text))
    return {"": summary} | dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(section: str) -> Entries:
    return {
        name: (_DEFAULT.sub("", kind), description)
        for names, kind, description in _ENTRY.findall(section)
        for name in names.split(", ")
    }


def _known(texts: list[str], heading: str) -> Entries:
    """The entries that any of these docstrings describes. A later one prevails."""
    each = (_entries(_sections(text).get(heading, "")) for text in texts)
    return {name: entry for section in each for name, entry in section.items() if entry[1]}


def _parameters(thing: Any, known: Entries) -> str:
    lines = []
    for name, parameter in signature(thing).parameters.items():
        if (name := _STARS.get(parameter.kind, "") + name) in known:
            kind, description = known[name]
            if (default := parameter.default) is not parameter.empty:
                is_literal = isinstance(default, str | int | float | tuple)
                kind += f", default={default!r}" if is_literal else ", optional"
            lines.append(f"{name} : {kind}{description}")
    return "\n".join(lines)


def _returns(function: Any, sources: tuple[Any, ...]) -> str:
    """What any function of this name returns, or its last source, or any of this annotation."""
    if isinstance(function, type):
        return ""
    usual = _RETURNS.get(getattr(signature(function).return_annotation, "__name__", ""), "")
    usual = usual or _RETURNS["Panels"] * function.__name__.startswith("plot")
    given = _sections(sources[-1].__doc__).get("Returns", usual) if sources else usual
    return _RETURNS.get(function.__name__, given)


def _with_set_up(docstring: str, earlier: list[str]) -> str:
    """Start its example with the lines of earlier ones that define what it uses."""
    head, heading, example = cleandoc(docstring).partition("Examples\n--------\n")
    needed: set[str] = set()
    own = re.findall(r"(?m)^(?:>>> |\.\.\.     (?! |def )).*", example)  # but a class's methods
    set_up = [found[0] for text in earlier for found in _SET_UP.finditer(cleandoc(text))]
    for position, line in reversed(list(enumerate(set_up + own))):
        found = _SET_UP.match(line)
        defined = set(_NAME.findall(found[1] or found[2])) if found else set()
        if position < len(set_up):
            if not defined & needed:
                continue
            example = f"{line}\n{example}"
        needed = (needed | set(_NAME.findall(line))) - defined - set(_BOUND.findall(line))
    return head + heading + example


def documented[T](*sources: Any) -> Callable[[T], T]:
    """Complete the docstring of a function or a class.

    A parameter that it leaves out, or an attribute that it only names, is described as in
    ``sources``, its base classes or the entries above, with the default of its own signature. So is
    what a function returns, and what a class cites. An example continues theirs and those above it
    in its file, and is given the lines that let it run alone.
    """

    def complete(thing: Any) -> Any:
        if thing.__doc__ is None:  # under python -OO
            return thing
        bases = [base for base in getattr(thing, "__mro__", ())[:0:-1] if _is_ours(base)]
        texts = [_COMMON, *(each.__doc__ or "" for each in (*bases, *sources, thing))]
        written = _sections(thing.__doc__)
        sections = {
            "": written[""],
            "Parameters": "",
            "Returns": _returns(thing, sources),
        } | written
        sections["Parameters"] = _parameters(thing, _known(texts, "Parameters"))
        cited = filter(None, (_sections(text).get("References") for text in reversed(texts)))
        sections["References"] = next(cited, "") if bases else written.get("References", "")
        sections["Examples"] = sections.pop("Examples", "")  # which come last
        if "Attributes" in written:
            known = _known(texts, "Attributes")
            sections["Attributes"] = "\n".join(
                "{} : {}{}".format(name, *known[name]) for name in _entries(written["Attributes"])
            )
        thing.__doc__ = "\n\n".join(
            f"{heading}\n{'-' * len(heading)}\n{text}" if heading else text
            for heading, text in sections.items()
            if text
        )
        above = _EXAMPLES_BY_MODULE.setdefault(thing.__module__, [])
        # A method waits for its class, whose example comes first.
        methods = filter(isfunction, vars(thing).values()) if isinstance(thing, type) else ()
        for each in (thing, *methods) if "." not in thing.__qualname__ else ():
            if "Examples" in (each.__doc__ or ""):
                each.__doc__ = _with_set_up(each.__doc__, texts[:-1] + above)
                above.append(each.__doc__)
        return thing

    return complete


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("bayeskern.")
