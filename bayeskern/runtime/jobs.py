"""Many independent jobs in parallel, kept in a folder if asked, so that a killed run can go on."""

import hashlib
import json
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib

from bayeskern.runtime.progress import Progress
from bayeskern.runtime.threads import run_all
from bayeskern.support.folders import PACKAGE, replacing

type Folder = str | os.PathLike[str]

_LIBRARIES = "numpy", "scipy", "scikit-learn", "numba", "pymc"


@cache
def _code() -> str:
    """Return a digest of the package's source and of the versions that it computes with."""
    sources = [file.read_bytes() for file in sorted(PACKAGE.rglob("*.py"))]
    return hashlib.sha256(b"".join(sources) + str([*map(version, _LIBRARIES)]).encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoints:
    """A file for each job, named by a hash of its task, its item and the code.

    So a result of other settings is never found. The files are JSON, since reading a pickle
    would run whatever is in it. ``settings`` is whatever else the results depend on, and
    ``is_final`` says which results are worth keeping.
    """

    folder: Folder
    settings: Any = None
    is_final: Callable[[Any], bool] = lambda _: True

    def path(self, task: Callable[..., Any], item: Any) -> Path:
        """Return the job's file. The folder is made now, so that a bad one costs no work."""
        try:
            key = joblib.hash((_code(), self.settings, task, item), hash_name="sha1")
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(
                "A folder knows its results by their pickled models, so these may hold no lambda "
                "or local function. Define it at the top level of a module."
            ) from error
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        return Path(self.folder) / f"{key}.json"

    def read(self, path: Path) -> Any:
        """Return a job's result, or None if it is still to do."""
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave an empty file
            return None

    def write(self, path: Path, result: Any) -> None:
        if self.is_final(result):
            with replacing(path) as draft:
                draft.write_text(json.dumps(result, default=lambda number: number.item()))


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
