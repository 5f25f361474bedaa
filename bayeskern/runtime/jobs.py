"""Many independent jobs, in parallel and under one progress bar."""

from collections.abc import Callable, Sequence
from typing import Any

from bayeskern.runtime.checkpoints import Checkpoints
from bayeskern.runtime.progress import Progress
from bayeskern.runtime.threads import run_all


def run_jobs[T](
    task: Callable[..., T],
    items: Sequence[Any],
    description: str,
    n_jobs: int | None,
    progressbar: bool | None,
    checkpoints: Checkpoints | None = None,
) -> list[T]:
    """Return ``[task(item) for item in items]``, doing only what ``checkpoints`` lacks.

    The caller alone reads and writes them, so a cluster needs no shared disk.
    """
    results: list[Any] = [None] * len(items)
    if checkpoints:
        paths = [checkpoints.path(task, item) for item in items]
        results = [checkpoints.read(path) for path in paths]
    waiting = [place for place, result in enumerate(results) if result is None]
    with Progress(description, len(waiting), progressbar) as progress:

        def finish(turn: int, result: T) -> None:
            results[waiting[turn]] = result
            if checkpoints:
                checkpoints.write(paths[waiting[turn]], result)
            progress.advance()

        run_all(task, [items[place] for place in waiting], n_jobs, on_result=finish)
    return results
