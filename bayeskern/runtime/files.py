"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must stay one.
        yield Path(path)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
