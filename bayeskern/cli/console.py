"""Messages on standard error, worded for the command line."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_OPTION = re.compile(
    r"`(sheet|header_row|decimal|dayfirst|delimiter|encoding|use|ignore|categorical|task)`"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def flag_of(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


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
