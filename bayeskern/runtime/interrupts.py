"""Ctrl-C for the work that Python would not stop: other threads, and long compiled routines."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from typing import Any, Self

_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.02


class _Stopped(BaseException):
    """Ends a worker. A sampler would catch KeyboardInterrupt, keep its draws and go on."""


def _raise_in(thread: int, kind: type[BaseException] | None) -> None:
    """Have a thread raise at its next line of Python, or with None withdraw that."""
    error = None if kind is None else ctypes.py_object(kind)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)


class Crew:
    """The threads that work for one caller. They share its context, and stop if it gives up."""

    def __init__(self) -> None:
        self.context, self.caller = copy_context(), threading.get_ident()
        self.lock, self.is_stopped = threading.Lock(), False
        self.threads: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Crew, ()  # another process is stopped by its own backend

    def run[T](self, task: Callable[[], T]) -> T:
        thread = threading.get_ident()
        try:
            with self.lock:
                if self.is_stopped:
                    raise _Stopped
                self.threads.add(thread)
            return self.context.copy().run(task)
        finally:
            with self.lock:  # the thread goes back to its pool, where nothing may be raised
                if self.is_stopped and thread in self.threads:
                    _raise_in(thread, None)
                self.threads.discard(thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.is_stopped = True
            for thread in self.threads - {self.caller}:
                _raise_in(thread, _Stopped)
        # One that is inside compiled code stops when that returns, and need not be waited for.
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.threads and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def interruptible[T](operations: float, routine: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call a routine that cannot be cut up, of about so many operations, so that Ctrl-C is heard.

    A long one runs on another thread, which an interrupt leaves to finish it unheeded. It must
    release the interpreter's lock, as NumPy's factorisations do and SciPy's do not.
    """
    if operations < 1e9:
        return routine(*args, **kwargs)
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(crew.run(partial(routine, *args, **kwargs)))
        except BaseException as error:
            future.set_exception(error)

    with Crew() as crew:
        threading.Thread(target=work, daemon=True).start()
        while not future.done():  # on Windows, an endless wait would not hear it either
            wait([future], _GRACE_SECONDS)
    return future.result()
