"""The parts of a self-contained HTML page. All text passes through `escape` here."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayeskern.cli.console import Section, formatted, tell
from bayeskern.support.folders import replacing

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.7rem; line-height: 1.25 }
h2 { font-size: 1.3rem; margin-top: 2.5rem; padding-top: 1rem; border-top: 1px solid #d5dae1 }
h3 { font-size: 1.05rem; margin-bottom: .3rem }
p { max-width: 48rem }
nav a { margin-right: 1rem; color: #1f62a5; white-space: nowrap; display: inline-block }
summary { cursor: pointer; color: #1f62a5; margin: .5rem 0 }
.table { overflow: auto; margin: 1rem 0 }
details .table { max-height: 36rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .55rem; text-align: right; border-bottom: 1px solid #e4e8ed }
td { white-space: nowrap }
thead th { position: sticky; top: 0; background: #f1f4f8; vertical-align: bottom }
th[scope=row], .name { text-align: left }
td.name { white-space: normal; min-width: 6.5rem }
th[scope=row] { font-weight: 500 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
          gap: 1rem 2rem; align-items: end }
figure { margin: 1rem 0 0; break-inside: avoid }
figcaption { font-size: .88rem; color: #4d5866; margin-bottom: .3rem }
figcaption b { color: #1c2430 }
img { max-width: 100% }
"""
_HEADINGS = {name: name.upper() for name in ("rmse", "mae", "mape", "ess")} | {
    "r_hat": "R-hat",
    "r2": "R²",
    "auc": "AUC",
    "brier": "Brier",
    "difference_se": "its se",
    "log_score": "log score",
    "log_evidence": "log evidence",
    "interval_width": "interval width",
    "top_probability": "top probability",
}
# The page holds no script and fetches nothing; this has the browser see to it.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def document(title: str, opening: list[str], chapters: dict[str, list[str]]) -> str:
    """Return the page, given the markup under each heading."""
    links = [f'<a href="#c{n}">{escape(name)}</a>' for n, name in enumerate(chapters)]
    body = [element("h1", title), *opening, f"<nav>{' '.join(links)}</nav>"]
    for n, (name, parts) in enumerate(chapters.items()):
        body += [f'<h2 id="c{n}">{escape(name)}</h2>', *parts]
    head = [
        '<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        element("title", title),
        f"<style>{_STYLE}</style>",
    ]
    parts = ["<!DOCTYPE html>", '<html lang="en"><head>', *head, "</head><body>", *body]
    return "\n".join([*parts, "</body></html>\n"])


def write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
    tell(f"Wrote the report to {path}.")


def element(tag: str, text: object, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(str(text))}</{tag}>"


def prose(*sections: Section) -> list[str]:
    """Return paragraphs and tables."""
    return [element("p", part) if isinstance(part, str) else _table(part) for part in sections]


def _table(frame: pd.DataFrame) -> str:
    cells = formatted(frame)
    header = [element("th", name or "", ' class="name"') for name in cells.index.names]
    is_text = [frame[name].dtype.kind == "O" for name in cells.columns]
    kinds = [' class="name"' * is_name for is_name in is_text]
    header += [
        element("th", _HEADINGS.get(name, name), kind)
        for name, kind in zip(cells.columns, kinds, strict=True)
    ]
    rows = []
    for key, *values in cells.itertuples(name=None):
        names = key if isinstance(key, tuple) else [key]
        row = [element("th", name, ' scope="row"') for name in names]
        row += [element("td", value, kind) for value, kind in zip(values, kinds, strict=True)]
        rows.append(f"<tr>{''.join(row)}</tr>")
    table = f"<thead><tr>{''.join(header)}</tr></thead><tbody>{''.join(rows)}</tbody>"
    return f'<div class="table"><table>{table}</table></div>'


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(element('li', item) for item in items)}</ul>"


def folded(summary: str, parts: list[str]) -> str:
    return f"<details>{element('summary', summary)}{''.join(parts)}</details>"


def grid(charts: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'


def chart(
    title: str,
    caption: str,
    draw: Callable[..., Any],
    size: tuple[float, float] = (5.0, 3.7),
    panels: tuple[int, int] = (1, 1),
) -> str:
    """Return a figure that ``draw(ax=...)`` fills, as an SVG picture inside the page."""
    figure, picture = Figure(size, layout="constrained"), io.BytesIO()
    # Text stays text, so the browser's fonts draw what matplotlib's lack, such as Chinese.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "bayeskern"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        draw(ax=figure.subplots(*panels))
        for ax in figure.axes:
            if not ax.has_data():
                ax.set_visible(False)
            for points in ax.collections:
                points.set_rasterized(np.size(points.get_offsets()) > 4_000)
        figure.savefig(picture, format="svg", dpi=150, metadata={"Date": None})
    # XML forbids most control characters, and a column's name may hold some.
    svg = picture.getvalue().translate(None, bytes(set(range(32)) - {9, 10, 13}))
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return (
        f"<figure><figcaption>{element('b', title + '.')} {escape(caption)}</figcaption>"
        f'<img alt="{escape(title)}" src="{source}"></figure>'
    )
