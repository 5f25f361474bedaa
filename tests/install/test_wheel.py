"""Installs the built wheel in a new environment outside the checkout, as a stranger would."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]
UV = os.environ.get("UV") or shutil.which("uv")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHONS = list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(30)))


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
@pytest.mark.skipif(not UV or sys.platform == "win32", reason="needs uv and a POSIX layout")
def test_the_wheel_runs_the_main_job_on_the_lowest_versions_from_a_read_only_folder(tmp_path):
    run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run(UV, "venv", "--python", sys.executable, tmp_path / "env")
    lowest = "--resolution", "lowest-direct", *PROJECT["dependencies"]
    run(UV, "pip", "install", "--python", tmp_path / "env", *lowest, *tmp_path.glob("*.whl"))
    package = next(tmp_path.glob("env/lib/*/site-packages/bayeskern"))
    assert (package / "py.typed").exists()
    # Permissions do not bind root; a file in the cache folder's place binds everyone.
    for module in package.rglob("__init__.py"):
        shutil.rmtree(module.parent / "__pycache__", ignore_errors=True)
        (module.parent / "__pycache__").touch()

    command = [tmp_path / "env/bin/bayeskern", "compare", "--example", "concrete", "--json"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    brief = "--draws", "50", "--thin", "1"  # the sampler's own tests see that it converges
    done = run(*command, *brief, "-k", "rbf", "linear", cwd=tmp_path, env=environment)
    best, worst = json.loads(done.stdout)["models"]
    assert best["rmse"] < 7 < 10 < worst["rmse"]
    assert "compiling" in done.stderr
    assert any((tmp_path / "cache").rglob("*.nbi"))


@pytest.mark.slow
@pytest.mark.skipif(not UV, reason="needs uv")
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", ["linux", "windows", "aarch64-apple-darwin"])
def test_every_dependency_has_wheels(python, platform):
    target = ["--python-version", python, "--python-platform", platform, "--only-binary", ":all:"]
    done = run(UV, "pip", "compile", "pyproject.toml", "--all-extras", *target, cwd=ROOT)
    assert "numba==" in done.stdout


def test_the_readme_claims_the_pythons_that_may_install_it():
    assert f"Python {PYTHONS[0]} to {PYTHONS[-1]}" in (ROOT / "README.md").read_text("utf-8")
