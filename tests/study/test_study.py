"""The study's command, at its small size, and the arithmetic of its summary."""

import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

STUDY = Path(__file__).parents[2] / "study"
N_REPLICATES = 6


def command(folder, *flags):
    return [sys.executable, STUDY / "run.py", "--size", "small", "--out", folder, *flags]


def finished(folder, *flags):
    subprocess.run(command(folder, *flags), check=True, capture_output=True, timeout=600)
    return (folder / "small.csv").read_text(encoding="utf-8")


def kept(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("replicates/*.json")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("study"), "--jobs", "1")


@pytest.mark.slow
def test_a_killed_run_resumes_on_other_workers_to_the_same_numbers(unbroken, tmp_path):
    with subprocess.Popen(command(tmp_path, "--jobs", "1")) as process:
        while not kept(tmp_path) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    before = kept(tmp_path)
    assert 0 < len(before) < N_REPLICATES
    assert not (tmp_path / "small.csv").exists()
    assert finished(tmp_path, "--jobs", "2") == unbroken
    assert before.items() < kept(tmp_path).items()
    assert len(kept(tmp_path)) == N_REPLICATES


@pytest.mark.slow
def test_a_cluster_gives_the_same_numbers(unbroken, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert finished(tmp_path, "--scheduler", cluster.scheduler_address) == unbroken
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(counts.values()) >= 2


def test_the_summary_pairs_each_engine_with_the_posterior_of_its_own_data_set():
    summary, path = runpy.run_path(str(STUDY / "summary.py")), STUDY / "results" / "full.csv"
    raw = pd.read_csv(path).query("task == 'regression' and factor == 'rows' and level == '20'")
    factors = raw.pivot(index="repeat", columns="engine", values="log_bayes_factor")
    errors = (factors["textbook"] - factors["MCMC"]).to_numpy()
    mean, se = summary["means"](summary["load"](path), "regression", "bayes_factor_error")
    assert mean.loc["20 rows", "textbook"] == pytest.approx(errors.mean())
    assert se.loc["20 rows", "textbook"] == pytest.approx(errors.std(ddof=1) / np.sqrt(len(errors)))


@pytest.mark.parametrize("task", ["regression", "classes"])
def test_the_simulated_noise_has_the_stated_size(task, monkeypatch):
    monkeypatch.syspath_prepend(STUDY)
    study = runpy.run_path(str(STUDY / "run.py"))
    case = study["CENTRE"] | {"task": task, "rows": 20_000, "columns": 3}
    _, f, y = study["simulate"](case, np.random.default_rng(0))
    if task == "regression":
        assert np.std(y - f) == pytest.approx(0.4, abs=0.01)
    else:  # a label is wrong as often as logistic noise of sd 0.4 outweighs the signal
        assert np.mean(y != (f > 0)) == pytest.approx(np.mean(1 / (1 + np.exp(abs(f)))), abs=0.01)
        assert f[:300].std() == pytest.approx(np.pi / 3**0.5 / 0.4)
