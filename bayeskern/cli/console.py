"""Messages on standard error, and results on standard output, as text or as JSON."""

import json
import math
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.cli.parser import flag_of
from bayeskern.support.display import as_text, format_number
from bayeskern.tables.errors import counted
from bayeskern.tables.output import write_csv

_OPTION = re.compile(
    r"`(sheet|header_row|decimal|dayfirst|delimiter|encoding|use|ignore|categorical|task)`"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SHARES = ("mape", "coverage", "accuracy", "recall")
_FORMATS = {
    "r_hat": "{:.3f}",
    "ess": "{:.0f}",
    "weight": "{:.2f}",
    "probability": "{:.2f}",
    "r2": "{:.3f}",
    "auc": "{:.3f}",
    "concordance": "{:.3f}",
    "seconds": "{:.2f}",
}
_FORMATS |= dict.fromkeys(("log_score", "se", "difference", "difference_se"), "{:.3f}")
_FORMATS |= dict.fromkeys(_SHARES, "{:.1%}")

type Section = str | pd.DataFrame


def with_flags(message: str) -> str:
    """Name the table reader's options as the flags that stand for them."""
    flagged = _OPTION.sub(lambda option: flag_of(option[1]), message)
    return flagged.replace("--dayfirst", "--dayfirst or --monthfirst")


def printable(text: str) -> str:
    """Keep control characters in users' names from acting on the terminal."""
    return _CONTROL.sub("\ufffd", text)


def tell(message: str) -> None:
    """Print progress, a note or an error."""
    print(printable(with_flags(message)), file=sys.stderr, flush=True)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Show each kind of warning once, without the file and line of code that raised it."""
    seen: set[str] = set()

    def show(message: Any, *origin: Any, **stream: Any) -> None:
        if (kind := re.sub(r"[\d.]+", "", str(message).split(". ")[0])) not in seen:
            seen.add(kind)
            tell(f"bayeskern: warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        warnings.simplefilter("ignore", FutureWarning)  # they speak to programmers
        yield


def formatted(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table as text, rounded for reading and without the columns that are empty."""

    def cell(value: Any, column: str) -> str:
        if pd.isna(value):
            return ""
        if not isinstance(value, float | np.floating) or not np.isfinite(value):
            return str(value)
        return _FORMATS[column].format(value) if column in _FORMATS else format_number(float(value))

    filled = frame.dropna(axis="columns", how="all")
    cells = {name: [cell(value, str(name)) for value in filled[name]] for name in filled}
    return pd.DataFrame(cells, filled.index)


def print_sections(sections: list[Section]) -> None:
    """Print paragraphs and tables, with a blank line after each."""
    with pd.option_context("display.unicode.east_asian_width", True):
        for part in sections:
            text = as_text([part if isinstance(part, str) else formatted(part)])
            print(printable(text), end="\n\n", flush=True)


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON: a table is a list of its rows, and what is not a number is null."""
    text = json.dumps(_plain(result), ensure_ascii=False, allow_nan=False)
    # JSON lets these control characters stand, and a terminal would act on them.
    print(re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text))


def deliver(args: Namespace, frame: pd.DataFrame, fields: dict[str, Any]) -> None:
    """Write rows to ``--out``, and print either ``fields`` as JSON or the rows not so written."""
    if args.out:
        write_csv(frame, args.out)
        tell(f"Wrote {counted(len(frame), 'row')} to {args.out}.")
    if args.json:
        print_json(fields)
    elif not args.out:
        write_csv(frame, sys.stdout)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.reset_index(drop=not any(value.index.names)).to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
