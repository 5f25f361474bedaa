"""Many independent jobs, in parallel and under one progress bar."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

from joblib import effective_n_jobs

from bayeskern.runtime.progress import Progress
from bayeskern.runtime.threads import run_all

_JOBS_PER_WORKER = 16


class _Counted:
    """A task that advances a bar. Another process receives the bare task."""

    def __init__(self, task: Callable[..., Any], progress: Progress) -> None:
        self.task, self.progress, self.lock = task, progress, threading.Lock()

    def __call__(self, item: Any) -> Any:
        result = self.task(item)
        with self.lock:
            self.progress.advance(1)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.task,)


def run_jobs[T](
    task: Callable[..., T],
    items: Sequence[Any],
    description: str,
    n_jobs: int | None,
    progressbar: bool | None,
) -> list[T]:
    """Return ``[task(item) for item in items]``."""
    results: list[T] = []
    with Progress(description, len(items), progressbar) as progress:
        for batch in batched(items, _JOBS_PER_WORKER * effective_n_jobs(n_jobs)):
            results += run_all(_Counted(task, progress), batch, n_jobs)
            progress.advance(len(results) - progress.done)
    return results
