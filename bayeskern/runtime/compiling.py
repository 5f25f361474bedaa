"""numba's settings, and a cache that notices a change in any file that a function is built from."""

import hashlib
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba
from numba.core import event

from bayeskern.support.folders import PACKAGE, cache_folder

# Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(rb"\n(?:from|import) (bayeskern[\w.]*)(?: import (\([^)]*|.*))?")
_config_lock = threading.Lock()


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call, and cache it if there is anywhere to do so."""
    is_cached = cache_folder() is not None and Path(function.__code__.co_filename).is_file()
    with _config_lock:  # the setting is numba's own, so other packages must get it back
        usual = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{Locator.__name__}"
        try:
            return numba.njit(function, cache=is_cached, fastmath=_FASTMATH, **_OPTIONS)
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = usual


@cache
def _read(file: Path, modified: int) -> tuple[bytes, set[Path]]:
    """Return a file's digest, and the package's files that it imports at its top level."""
    source = file.read_bytes()
    stems = {
        PACKAGE.parent.joinpath(*module.decode().split("."), name)
        for module, names in _IMPORT.findall(source)
        for name in ["", *re.findall(r"\b[a-z]\w*", names.decode())]
    }
    files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
    return hashlib.sha256(source).digest(), set(filter(Path.is_file, files))


def source_digests(file: Path) -> dict[Path, bytes]:
    """Return the digests of a file and of all that it imports from the package, however remotely.

    numba builds callees and constants into their caller, yet watches only the caller's file.
    """
    digests, waiting = {}, {file}
    while waiting:
        file = waiting.pop()
        digests[file], imported = _read(file, file.stat().st_mtime_ns)
        waiting |= imported - digests.keys()
    return digests


@dataclass
class Locator:
    """Tells numba where a function's machine code is kept, and under what key."""

    _py_file: str  # numba names it in warnings
    key: str

    @classmethod
    def from_function(cls, function: Any, file: str) -> Self:
        digests = sorted(source_digests(Path(file)).values())
        digest = hashlib.sha256(b"".join([Path(file).name.encode(), *digests]))
        return cls(file, digest.hexdigest()[:16])

    def get_cache_path(self) -> str:
        return str(cache_folder())

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(0o700, parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self.key

    # With the key in the files' names, a process of the old version cannot overwrite the new code.
    get_disambiguator = get_source_stamp


class _CompileNotice(event.Listener):
    """Explains the pause of a first run. Loading from numba's cache raises no event."""

    shown = False

    def on_start(self, compilation: Any) -> None:
        ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("bayeskern.")
        if ours and not self.shown:
            self.shown = True
            later = (
                "later runs reuse them" if cache_folder() else "set NUMBA_CACHE_DIR to keep them"
            )
            print(f"bayeskern: compiling its solvers; {later}.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
