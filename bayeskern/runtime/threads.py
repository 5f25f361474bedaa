"""The parallel map, and the limit on BLAS that keeps it from oversubscribing the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

from bayeskern.runtime.interrupts import Crew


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
    """Run BLAS on one thread, so that results and speed do not depend on ``n_jobs``."""
    with _blas_lock:
        for limit in (limits := _blas_limits()):
            limit.enter()
    try:
        yield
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
        parallel = Parallel(
            n_jobs=n_jobs, prefer=prefer, return_as="generator_unordered" if streams else "list"
        )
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
