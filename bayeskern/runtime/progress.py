"""One line of progress for any call that proves long.

The outermost `Progress` is the call, and those opened within it, on any of `run_all`'s threads,
are its stages. They only keep counts. A thread of its own draws them, so that the clock runs on
while the work is in compiled code.
"""

import inspect
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, Self, cast

from bayeskern.runtime.screens import Line, Screen, draws_live, is_watched, open_screen

_PATIENCE_SECONDS = 2.0
_LEAST_STAGE_SECONDS = 0.4  # briefer stages would only flicker
_TICK_SECONDS = 0.1

_call: ContextVar["Progress | None"] = ContextVar("call", default=None)


class Progress:
    """A call or one of its stages, with a ``total`` if its work can be counted.

    A call is drawn after two seconds where someone watches. If ``show`` is True it is drawn at
    once, anywhere, and stays. If False, it is left out, and a call's stages with it.
    """

    def __init__(self, description: str, total: float = 0, show: bool | None = None) -> None:
        self.description, self.total, self.show = description, total, show
        self.done, self.remark, self.is_paused = 0.0, "", False
        self.stages: list[Progress] = []
        self.ended: Progress | None = None  # the last stage that was asked for

    def __enter__(self) -> Self:
        self.started, self.outer = time.monotonic(), _call.get()
        if self.outer is not None:
            self.outer.stages.append(self)
            return self
        self.is_drawn = is_watched() if self.show is None else self.show
        if self.is_drawn:
            _painter.add(self)
        _call.set(self)
        return self

    def advance(self, amount: float = 1) -> None:
        self.done += amount

    def __exit__(self, *exception: object) -> None:
        if self.outer is not None:
            self.outer.stages.remove(self)
            if self.show:
                self.outer.ended = self
            return
        _call.set(None)
        if self.is_drawn:
            _painter.remove(self)

    def line(self) -> Line:
        """Describe the call by its outermost stage, which best tells how much is left."""
        now = time.monotonic()
        lasting = (
            stage
            for stage in self.stages.copy()
            if stage.show or (stage.show is None and now - stage.started > _LEAST_STAGE_SECONDS)
        )
        stage = self if self.total else next(lasting, self.ended or self)
        names = self.description, "" if stage is self else stage.description
        text = ": ".join(filter(None, names))
        if self.remark and not stage.total:
            text += f" ({self.remark})"
        share = min(stage.done / stage.total, 1.0) if stage.total else None
        return Line(text, share, now - self.started)


class _Painter:
    """Draws the oldest call that is due. Its thread lives only while there are calls."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.is_running = threading.RLock(), False
        self.calls: dict[Progress, Any] = {}  # each one's context, which names a notebook's cell
        self.screens: dict[Progress, Screen] = {}

    def add(self, call: Progress) -> None:
        with self.lock:
            self.calls[call] = copy_context()
            if not self.is_running:
                threading.Thread(target=self._run, name="bayeskern progress", daemon=True).start()
                self.is_running = True

    def remove(self, call: Progress) -> None:
        with self.lock:
            if call.show and not call.is_paused:
                self._draw(call)
            self.calls.pop(call, None)
            self.close(call)

    def close(self, call: Progress) -> None:
        with self.lock, suppress(OSError, ValueError):
            if (screen := self.screens.pop(call, None)) is not None:
                screen.close()

    def _draw(self, call: Progress) -> None:
        with suppress(OSError, ValueError):  # a closed stream must not cost the result
            if not self.screens:
                self.screens[call] = open_screen(stays=bool(call.show))
            if call in self.screens:
                self.screens[call].draw(call.line())

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self.lock:
                if not self.calls:
                    self.is_running = False
                    return
                for call, context in self.calls.items():
                    is_due = call.show or time.monotonic() - call.started > _PATIENCE_SECONDS
                    if is_due and not call.is_paused:
                        context.run(self._draw, call)


_painter = _Painter()
if hasattr(os, "register_at_fork"):  # a child has no such thread, and might find the lock held
    os.register_at_fork(after_in_child=_painter.reset)


def remark(text: str) -> None:
    """Say how the present call is getting on, where there is nothing to count."""
    if (call := _call.get()) is not None:
        call.remark = text


def may_end_early() -> bool:
    """Whether the present stage is all that a fit has left, so that Ctrl-C may keep its work."""
    call = _call.get()
    return call is None or (call.description.endswith(("fit", "sample")) and len(call.stages) < 2)


def counted[T](items: Collection[T], description: str) -> Iterator[T]:
    """Yield the items of a collection, as a stage that counts them."""
    if _call.get() is None:
        yield from items
        return
    with Progress(description, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()


@contextmanager
def lending_screen(show: Any) -> Iterator[Any]:
    """Yield PyMC's ``progressbar``, and draw nothing meanwhile if PyMC will.

    Only its own bar can count nutpie's draws. Where that cannot be drawn, ours keeps the time.
    """
    call = _call.get()
    if show is None:
        show = draws_live() and (call is None or (call.is_drawn and not call.stages))
    if call is None or not show:
        yield show
        return
    call.is_paused = True
    _painter.close(call)
    try:
        yield show
    finally:
        call.is_paused = False


def reported[F: Callable[..., Any]](function: F) -> F:
    """Make a public function a call with progress, which obeys its ``progressbar``."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _call.get() is not None:
            return function(*args, **kwargs)
        with Progress(function.__name__, show=kwargs.get("progressbar")):
            return function(*args, **kwargs)

    return cast(F, call)


def reported_method[F: Callable[..., Any]](method: F) -> F:
    """As `reported`. An estimator's ``progressbar=True`` insists on a line for its fits alone."""

    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _call.get() is not None:
            return method(self, *args, **kwargs)
        name, show = method.__name__, getattr(self, "progressbar", None)
        show = None if show is None or (show and not name.endswith("fit")) else bool(show)
        with Progress(f"{type(self).__name__}.{name}", show=show):
            return method(self, *args, **kwargs)

    return cast(F, call)


class Reporting:
    """Makes every public method that a subclass defines a `reported_method`."""

    def __init_subclass__(cls, **settings: Any) -> None:
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, reported_method(member))
        super().__init_subclass__(**settings)
