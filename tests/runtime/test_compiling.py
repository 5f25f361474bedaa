import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from bayeskern.runtime import compiled
from bayeskern.support import folders

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
HEAD = "from bayeskern.runtime import compiled\n"
FILES = {
    "constant.py": "STEP = 1\n",
    "callee.py": HEAD + "from bayeskern.constant import STEP\n@compiled\ndef g(): return STEP\n",
    "caller.py": HEAD
    + "from bayeskern import (\n  callee,\n)\n@compiled\ndef f(): return callee.g()\n",
}
CALL = "from bayeskern.caller import f; print(f(), len(f.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    """A copy of the package, in which compiled code reads a constant two files away."""
    copy = tmp_path / "bayeskern"
    shutil.copytree(folders.PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in FILES.items():
        (copy / name).write_text(source)
    return copy


def run(package, code, **variables):
    ignored = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "PYTENSOR_FLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in ignored}
    done = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=package.parent,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_code_is_recompiled_when_and_only_when_a_source_of_it_changes(package):
    assert run(package, CALL) == ["1", "0"]
    (package / "estimators/base.py").write_text("")
    assert run(package, CALL) == ["1", "1"]
    (package / "constant.py").write_text("STEP = 2\n")
    assert run(package, CALL) == ["2", "0"]


@posix_only
def test_a_read_only_install_with_no_home_runs_numba_and_pytensor(package, tmp_path):
    # Permissions do not bind root; a file in a folder's place binds everyone.
    (blocked := package / "__pycache__").touch()
    (temporary := tmp_path / "temporary, with a comma").mkdir()
    graph = "; import pytensor.tensor as pt; x = pt.scalar(); print((x + 1).eval({x: 2.0}))"
    assert run(package, CALL + graph, HOME=str(blocked), TMPDIR=str(temporary)) == ["1", "0", "3.0"]
    assert any(temporary.glob("bayeskern-*/caller.f-*.nbi"))


def test_code_runs_with_nowhere_to_cache_it(monkeypatch):
    monkeypatch.setattr("bayeskern.runtime.compiling.cache_folder", lambda: None)
    function = compiled(lambda: 1)
    assert (function(), function.stats.cache_path) == (1, None)


def test_other_packages_keep_numbas_own_cache():
    ours, theirs = compiled(lambda: 1), numba.njit(cache=True)(lambda: 1)
    assert Path(ours.stats.cache_path) == folders.cache_folder() != Path(theirs.stats.cache_path)


@posix_only
@pytest.mark.parametrize("flaw", ["group", "others", "parent", "link", "owner"])
def test_a_folder_that_another_user_could_write_is_passed_over(flaw, tmp_path, monkeypatch):
    places = [tmp_path / "first", tmp_path / "second"]
    for place in places:
        place.mkdir(0o700)
    monkeypatch.setattr(folders, "_places", lambda: places)
    find = folders.cache_folder.__wrapped__
    folder = find()
    assert folder.parent == places[0]
    if flaw == "link":
        folder.rmdir()
        folder.symlink_to(tmp_path)
    elif flaw == "owner":
        if os.geteuid():
            pytest.skip("only root can give a folder away")
        os.chown(folder, 12345, -1)
    else:
        (folder.parent if flaw == "parent" else folder).chmod(0o770 if flaw == "group" else 0o707)
    assert find().parent == places[1]
