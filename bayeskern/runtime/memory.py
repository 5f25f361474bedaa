"""Refusing a job that would not fit in memory."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import psutil

_PROC = Path("/proc/self")
# By file system: the files of the limit and of the use, and the prefix of totals in memory.stat.
_CGROUP_NAMES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def require_memory(n_floats: float, job: str, way_out: str) -> None:
    """Raise ``MemoryError`` before a job starts if its arrays would not fit."""
    needed = 8 * n_floats
    if needed > 5e7 and needed > (available := available_memory()):
        raise MemoryError(
            f"{job} needs about {needed / 1e9:.1f} GB, and {available / 1e9:.1f} GB is "
            f"available. {way_out}"
        )


def available_memory() -> int:
    """Return the bytes that this process can still allocate, under any limit set on it."""
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
    for folder, kind in _known_cgroups(_PROC):
        with suppress(OSError, ValueError):  # without a limit, the file is absent or holds "max"
            room.append(_room_in(folder, *_CGROUP_NAMES[kind]))
    return max(min(room), 0)


@cache
def _known_cgroups(proc: Path) -> list[tuple[Path, str]]:
    return list(_cgroups(proc))  # reading every mount takes milliseconds


def _cgroups(proc: Path) -> Iterator[tuple[Path, str]]:
    """Yield the folders of this process's control groups and of their parents, which bind too."""
    if not (proc / "cgroup").exists():
        return
    groups = {}
    for line in (proc / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (proc / "mountinfo").read_text(errors="replace").splitlines():
        root, mount = line.split()[3:5]
        if (kind := line.partition(" - ")[2].split()[0]) in groups:
            # A container mounts its own group, and not the whole tree.
            group = groups[kind]
            inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from ((Path(mount, part), kind) for part in (inner, *inner.parents))


def _room_in(folder: Path, limit: str, usage: str, prefix: str) -> int:
    free = int((folder / limit).read_text()) - int((folder / usage).read_text())
    # The use counts cached files, which the kernel drops before it kills anything.
    with suppress(OSError):
        counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        free += sum(int(counts.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return free


@cache
def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it stops returning smaller ones to the system.

    Faulting each kernel matrix in afresh would otherwise take a third of a search's time.
    """
    np.empty(4_000_000)
