"""Where a line of progress is drawn: on standard error by rich, or in a notebook's cell."""

import multiprocessing
import sys
from datetime import timedelta
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

_BAR_WIDTH = 24


class Line(NamedTuple):
    text: str
    share: float | None  # of the work that is done, if that is known
    seconds: float

    @property
    def figures(self) -> str:
        clock = str(timedelta(seconds=int(self.seconds)))
        return clock if self.share is None else f"{self.share:.0%} {clock}"


class Screen(Protocol):
    def draw(self, line: Line) -> None: ...

    def close(self) -> None: ...


def _is_notebook() -> bool:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell is not None and hasattr(get_shell(), "kernel")


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is no stream, or it is closed
        return False


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook. Worker processes only share theirs."""
    return (_is_terminal() or _is_notebook()) and multiprocessing.parent_process() is None


def draws_live() -> bool:
    """Whether rich can animate here, for which a notebook needs ipywidgets."""
    return is_watched() and not (_is_notebook() and find_spec("ipywidgets") is None)


def open_screen(stays: bool) -> Screen:
    """Return a place for one line, which is wiped on closing unless it ``stays``."""
    return _Cell(stays) if _is_notebook() else _Stream(stays)


class _Stream:
    """Warnings pass above the line. A file gets only its last state."""

    def __init__(self, stays: bool) -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(file=sys.stderr, force_terminal=_is_terminal(), soft_wrap=True)
        self.live = Live(
            console=console, auto_refresh=False, transient=not stays, redirect_stdout=False
        )
        self.live.start()
        console.show_cursor()  # a process that is killed could not bring it back

    def draw(self, line: Line) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = ProgressBar(None if line.share is None else 1.0, line.share or 0.0, _BAR_WIDTH)
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(line.text, no_wrap=True), bar, Text(line.figures, no_wrap=True))
        self.live.update(row, refresh=True)

    def close(self) -> None:
        self.live.stop()


class _Cell:
    """An output that is updated in place, which needs no widgets."""

    def __init__(self, stays: bool) -> None:
        self.stays, self.text = stays, ""
        self.output: Any = sys.modules["IPython.display"].DisplayHandle()
        self.output.display({"text/plain": ""}, raw=True)

    def draw(self, line: Line) -> None:
        filled = round((line.share or 0) * _BAR_WIDTH)
        bar = "" if line.share is None else "#" * filled + "·" * (_BAR_WIDTH - filled) + " "
        self._write(f"{line.text} {bar}{line.figures}")

    def close(self) -> None:
        if not self.stays:
            self._write("")

    def _write(self, text: str) -> None:
        if text != self.text:
            self.text = text
            self.output.update({"text/plain": text}, raw=True)
