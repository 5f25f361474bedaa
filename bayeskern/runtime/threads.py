"""Threads: the parallel map, the limit on BLAS, and Ctrl-C where Python cannot hear it."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import Any, Self

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.02


class _Limit:
    """Holds one BLAS library at one thread, until the last of its holders leaves."""

    def __init__(self, get: Callable[[], int], set_to: Callable[[int], Any]) -> None:
        self.get, self.set_to = get, set_to
        self.holders, self.usual = 0, 1

    def enter(self) -> None:
        self.holders += 1
        if (threads := self.get()) != 1:
            self.usual = threads
            self.set_to(1)

    def leave(self) -> None:
        self.holders -= 1
        if self.holders == 0 and self.usual != 1:
            if self.get() == 1:  # otherwise the user has set a limit since, which stands
                self.set_to(self.usual)
            self.usual = 1


class _ThreadLimit(_Limit, threading.local):
    """For a library in which each calling thread has a setting of its own."""


def _limit_of(library: Any) -> _Limit:
    is_openblas = library.internal_api == "openblas"
    if library.internal_api == "mkl" or (is_openblas and library.threading_layer == "openmp"):
        return _ThreadLimit(library.get_num_threads, library.set_num_threads)
    if not is_openblas:
        return _Limit(library.get_num_threads, library.set_num_threads)
    # threadpoolctl lets only one thread set OpenBLAS. That right is left to the user's own limits.
    name = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    return _Limit(library.dynlib[name], library.dynlib[name.replace("_get_", "_set_")])


@cache
def _blas_limits() -> list[_Limit]:
    import scipy.linalg  # noqa: F401  (loads SciPy's own copy of BLAS, so that it is found)

    return list(map(_limit_of, ThreadpoolController().select(user_api="blas").lib_controllers))


_blas_lock = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run BLAS on one thread, so that results and speed do not depend on ``n_jobs``.

    All long work passes through here. So it also unwraps the SystemError that numba makes of a
    Ctrl-C, if that comes while a function hands back several values.
    """
    with _blas_lock:
        for limit in (limits := _blas_limits()):
            limit.enter()
    try:
        yield
    except SystemError as error:
        cause: BaseException = error
        while isinstance(cause, SystemError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None
    finally:
        with _blas_lock:
            for limit in limits:
                limit.leave()


_this_thread = threading.local()


def run_all[T](
    task: Callable[..., T],
    items: Iterable[Any],
    n_jobs: int | None,
    prefer: str = "threads",
    on_result: Callable[[int, T], None] | None = None,
) -> list[T]:
    """Return ``[task(item) for item in items]``, on threads or on the active joblib backend.

    Only the outermost call with several items spreads out, so workers never multiply. Ctrl-C or
    an error stops them all. ``prefer="processes"`` suits tasks that hold the interpreter's lock.
    ``on_result`` is given each item's place and result as it arrives, on the caller's thread.
    """
    items, results = list(items), dict[int, T]()

    def collect(arrivals: Iterable[tuple[int, T]]) -> list[T]:
        for place, result in arrivals:
            results[place] = result
            if on_result:
                on_result(place, result)
        return [results[place] for place in range(len(items))]

    with one_blas_thread():
        if len(items) < 2 or _is_serial(n_jobs):  # spares joblib's set-up, which rivals a small fit
            return collect((place, task(item)) for place, item in enumerate(items))
        config = get_config()
        streams = on_result and get_active_backend(prefer=prefer)[0].supports_return_generator
        order = "generator_unordered" if streams else "list"
        parallel = Parallel(n_jobs=n_jobs, prefer=prefer, return_as=order)
        with Crew() as crew:
            # Dask would park a large argument on one worker, and lose it if that worker died.
            work = (partial(_as_worker, task, config, *job) for job in enumerate(items))
            return collect(parallel(delayed(partial(crew.run, job))() for job in work))


def _is_serial(n_jobs: int | None) -> bool:
    # Dask's backend counts its workers whatever n_jobs says.
    return n_jobs == 1 or getattr(_this_thread, "is_worker", False) or effective_n_jobs(n_jobs) == 1


def leaves_process(n_jobs: int | None) -> bool:
    """Whether `run_all` would copy its items to other processes."""
    backend = get_active_backend(prefer="threads")[0]
    return not (_is_serial(n_jobs) or getattr(backend, "uses_threads", False))


def _as_worker[T](
    task: Callable[..., T], config: dict[str, Any], place: int, item: Any
) -> tuple[int, T]:
    _this_thread.is_worker = True
    try:
        with one_blas_thread(), config_context(**config):  # scikit-learn's is a thread's own
            return place, task(item)
    finally:
        _this_thread.is_worker = False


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
