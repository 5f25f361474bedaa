"""How results, settings and fitted estimators read as text and in a notebook."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config

from bayeskern.support.lazy import pd

type Section = str | dict[str, str] | pd.DataFrame
"""A paragraph, values by their labels, or a table."""

_WIDTH = 100
_MOST_LISTED = 10


def format_number(value: float) -> str:
    """Three significant digits, but a tenth of a nat on large totals."""
    if abs(value) < 1e9 and value == round(value):
        return f"{value:.0f}"
    if 1 < value < 1.1:  # R-hat is read to its third decimal
        return f"{value:.3f}"
    return f"{value:.1f}" if 10 <= abs(value) < 1e9 else f"{value:.3g}"


_TABLE_STYLE: dict[str, Any] = {"na_rep": "", "float_format": format_number, "index_names": False}


def format_value(value: Any, *, exact: bool = False) -> str:
    """Write a value with no NumPy types and no long lists, rounded unless ``exact``."""
    if hasattr(value, "tolist"):  # NumPy's values, and pandas's dates
        if value.ndim > 1 and value.size > _MOST_LISTED:
            return f"<{' × '.join(map(str, value.shape))} array>"
        value = (value.astype(str) if value.dtype.kind == "M" else value).tolist()
    if isinstance(value, Mapping):
        entries = (f"{key} {format_value(entry, exact=exact)}" for key, entry in value.items())
        return ", ".join(entries)
    if isinstance(value, list | tuple):
        items = [format_value(item, exact=exact) for item in value[:_MOST_LISTED]]
        return f"[{', '.join(items + ['...'] * (len(value) > _MOST_LISTED))}]"
    if exact or isinstance(value, str):
        return repr(value)
    return format_number(value) if isinstance(value, float) else " ".join(str(value).split())


def as_text(sections: list[Section]) -> str:
    """Return sections as plain text."""

    def written(part: Section) -> str:
        if isinstance(part, str):
            return textwrap.fill(part, _WIDTH)
        if not isinstance(part, dict):
            return part.to_string(**_TABLE_STYLE)
        margin = max(map(len, part)) + 2
        return "\n".join(
            textwrap.fill(f"{label:{margin}}{text}", _WIDTH, subsequent_indent=" " * margin)
            for label, text in part.items()
        )

    return "\n\n".join(map(written, sections))


def as_html(sections: list[Section]) -> str:
    """Return sections as HTML, in which all text stays text."""

    def written(part: Section) -> str:
        if isinstance(part, str):
            return f"<p>{html.escape(part)}</p>"
        if not isinstance(part, dict):
            return part.to_html(**_TABLE_STYLE)
        left = 'style="text-align: left"'
        rows = (
            f"<tr><th {left}>{html.escape(label)}</th><td {left}>{html.escape(text)}</td></tr>"
            for label, text in part.items()
        )
        return "\n".join(["<table>", *rows, "</table>"])

    # Without these classes a notebook typesets whatever stands between two dollar signs.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return "\n".join([opening, *map(written, sections), "</div>"])


class Displayed:
    """A result made of paragraphs and tables."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


class DisplayedAsCall:
    """A dataclass shown by the fields that are not at their defaults; ``str`` rounds them."""

    def __init_subclass__(cls, **settings: Any) -> None:
        # A dataclass writes a repr of its own unless it finds one in the class itself.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]
        super().__init_subclass__(**settings)

    def _call(self: Any, exact: bool) -> str:
        shown = sorted((each for each in fields(self) if each.repr), key=lambda f: bool(f.kw_only))
        given = [
            f"{each.name}={format_value(getattr(self, each.name), exact=exact)}"
            for each in shown
            if repr(getattr(self, each.name)) != repr(each.default)
        ]
        return f"{type(self).__name__}({', '.join(given)})"

    def __repr__(self) -> str:
        return self._call(exact=True)

    def __str__(self) -> str:
        return self._call(exact=False)

    def _repr_html_(self) -> str:
        return as_html([str(self)])


class DisplayedEstimator:
    """Its ``repr`` is scikit-learn's. ``print`` and notebooks add what a fit found."""

    _shown: ClassVar[tuple[str, ...]] = ()
    """The fitted attributes to show, of which an estimator may lack some."""

    def _sections(self) -> list[Section]:
        names = "n_features_in_", "feature_names_in_", "classes_", *self._shown
        texts = {name: format_value(getattr(self, name, None)) for name in names}
        found = {name: text for name, text in texts.items() if not _is_blank(text)}
        return [repr(self), found] if found else [repr(self)]

    def __dir__(self) -> list[str]:
        # scikit-learn's reads every property, and some of ours sample or need the training rows.
        return [
            name
            for name in object.__dir__(self)
            if isinstance(getattr(type(self), name, None), property) or hasattr(self, name)
        ]

    def __repr__(self, *args: Any, **options: Any) -> str:
        with np.printoptions(legacy="1.25"):  # which writes np.float64(0.5) as 0.5
            return super().__repr__(*args, **options)

    def __str__(self) -> str:
        sections = self._sections()
        return as_text(sections) if len(sections) > 1 else repr(self)

    def _repr_html_(self) -> str:
        return as_html(self._sections())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = {"text/plain": str(self)}
        if get_config()["display"] == "diagram":
            bundle["text/html"] = as_html(self._sections())
        return bundle


def _is_blank(text: str) -> bool:
    """Whether a value, or that of every output, is absent."""
    return set(text.strip("[]").split(", ")) <= {"", "None", "nan"}
