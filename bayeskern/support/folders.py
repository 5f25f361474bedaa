"""The disk: writing a file whole or not at all, and a private folder for machine code.

That code is run when loaded, so no other user may write there.
"""

import os
import shlex
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


@cache
def cache_folder() -> Path | None:
    """Return the first of the usual places in which this user can have a private folder."""
    user = os.geteuid() if os.name == "posix" else os.environ.get("USERNAME")
    for place in _places():
        with suppress(OSError):
            folder = Path(place).resolve() / f"bayeskern-{user}"
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and (os.name != "posix" or _is_private(folder)):
                return folder
    return None


def _places() -> Iterator[str | Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield chosen
    yield PACKAGE / "__pycache__"
    with suppress(RuntimeError):  # no home
        variable = "XDG_CACHE_HOME" if os.name == "posix" else "LOCALAPPDATA"
        yield os.environ.get(variable) or Path.home() / ".cache"
    with suppress(OSError):  # no temporary folder
        yield tempfile.gettempdir()


def _is_private(folder: Path) -> bool:
    # In a user namespace, root's files show another owner.
    owners = (os.geteuid(), 0, os.stat("/").st_uid)
    for path in (folder, *folder.parents):
        status = path.lstat()
        # Whoever can write to a parent can swap the folder, unless the parent is sticky, like /tmp.
        is_sticky = path != folder and status.st_mode & stat.S_ISVTX
        if status.st_uid not in owners or (status.st_mode & 0o022 and not is_sticky):
            return False
    return not folder.is_symlink()


def house_pytensor() -> None:
    """Give PyTensor a folder if its usual one, in the user's home, cannot be written."""
    home = os.path.expanduser("~")
    is_settled = (
        os.name != "posix"
        or (os.path.isdir(home) and os.access(home, os.W_OK))
        or os.access(f"{home}/.pytensor", os.W_OK)
        or os.path.exists(f"{home}/.pytensorrc")
        or "PYTENSORRC" in os.environ
        or "base_compiledir" in os.environ.get("PYTENSOR_FLAGS", "")
    )
    if not is_settled and (folder := cache_folder()):
        flag = f"base_compiledir={shlex.quote(str(folder / 'pytensor'))}"
        os.environ["PYTENSOR_FLAGS"] = f"{flag},{os.environ.get('PYTENSOR_FLAGS', '')}"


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
