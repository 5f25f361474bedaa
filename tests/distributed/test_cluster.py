"""Work on a real cluster of two worker processes on loopback."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import bayeskern as bk
from bayeskern.cli import commands, main
from bayeskern.runtime import run_all

distributed = pytest.importorskip("distributed")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning"),
]

X, y = bk.datasets.make_sinc(120, random_state=0)
KERNELS = ["rbf", "matern32", "laplacian"]


def start(n_workers):
    return distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
    )


@pytest.fixture(scope="module")
def client():
    with start(2) as cluster, distributed.Client(cluster) as client:
        client.run(exec, "import bayeskern.validation")
        yield client


def tasks_done(client):
    counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    return np.array([counts[worker] for worker in sorted(counts)])


def on_workers(client, job, least_tasks):
    """Run a job on the cluster, and see that both workers took part."""
    before = tasks_done(client)
    with parallel_config(backend="dask"):
        result = job()
    done = tasks_done(client) - before
    assert done.min() > 0
    assert done.sum() >= least_tasks
    return result


def test_only_the_outermost_call_leaves_the_process(client):
    def nested(_):
        time.sleep(0.2)
        return os.getpid(), run_all(lambda _: os.getpid(), range(3), -1)

    results = on_workers(client, lambda: run_all(nested, range(4), None), 2)
    assert {pid for pid, _ in results} == set(client.run(os.getpid).values())
    assert all(inner == [pid] * 3 for pid, inner in results)
    with parallel_config(backend="dask"):
        assert run_all(lambda _: os.getpid(), range(2), 1) == [os.getpid()] * 2


@pytest.mark.parametrize(
    ("settings", "target", "least_tasks"),
    [
        pytest.param({"cv": 5}, y, 5, id="folds"),
        pytest.param({}, np.column_stack([y, y**2, X[:, 0] * y, -y]), 2, id="outputs"),
        pytest.param({"kernel": bk.kernels.RBF(2.0), "calibrate": False}, y, 4, id="chains"),
    ],
)
def test_estimators_run_on_the_workers_and_equal_serial(client, settings, target, least_tasks):
    if "kernel" in settings:  # nothing is tuned, so the chains are the only tasks
        settings = settings | {"inference": "mcmc", "draws": 100, "random_state": 0}
    serial = bk.RVR(n_jobs=1, **settings).fit(X, target)
    remote = on_workers(client, lambda: bk.RVR(**settings).fit(X, target), least_tasks)
    np.testing.assert_array_equal(remote.predict(X, True), serial.predict(X, True))


def test_a_sampled_classifier_equals_serial(client):
    model = bk.RVC(bk.kernels.RBF(2.0), inference="mcmc", draws=30, tune=30, random_state=0)
    remote = on_workers(client, lambda: model.fit(X, y > 0.2).predict_proba(X), 4)
    # Which copy of a compiled function runs, and so its rounding, depends on the order of loading.
    np.testing.assert_allclose(remote, model.fit(X, y > 0.2).predict_proba(X), rtol=1e-9)


@pytest.fixture(scope="module")
def serial_table():
    return bk.compare(KERNELS, X, y).table.drop(columns="seconds")


def test_compare_runs_on_the_workers_and_equals_serial(client, serial_table):
    remote = on_workers(client, lambda: bk.compare(KERNELS, X, y), 4)
    pd.testing.assert_frame_equal(remote.table.drop(columns="seconds"), serial_table)


def test_a_search_over_kernels_is_the_same_on_a_cluster(client):
    local = bk.search_kernels(X, y)
    spread = on_workers(client, lambda: bk.search_kernels(X, y, n_jobs=-1), 4)
    pd.testing.assert_frame_equal(*(own.table.drop(columns="seconds") for own in (local, spread)))


def test_the_command_line_uses_the_scheduler(client, tmp_path, capsys):
    path = tmp_path / "sinc.csv"
    pd.DataFrame({"x": X[:, 0], "y": y}).to_csv(path, index=False)
    command = f"compare {path} -t y -k rbf laplacian --draws 50 --json".split()
    assert main(command) == 0
    local, before = json.loads(capsys.readouterr().out), tasks_done(client)
    assert main([*command, "--scheduler", client.scheduler.address]) == 0
    captured = capsys.readouterr()
    remote = json.loads(captured.out)
    assert "Running on 2 Dask workers" in captured.err
    assert (tasks_done(client) - before).min() > 0
    assert remote["sampled"] == local["sampled"]
    assert remote["by_target"] == local["by_target"]


def test_killing_a_worker_loses_nothing(client, serial_table):
    """Last among the users of the cluster, since the worker comes back under a new address."""
    victim, pid = next(iter(client.run(os.getpid).items()))

    def kill_when_busy():
        for _ in range(3000):
            if client.processing()[victim]:
                os.kill(pid, signal.SIGKILL)
                return True
            time.sleep(0.01)
        return False

    with ThreadPoolExecutor(1) as pool, parallel_config(backend="dask"):
        killed = pool.submit(kill_when_busy)
        remote = bk.compare(KERNELS, X, y)
    assert killed.result()
    assert victim not in client.nthreads()
    pd.testing.assert_frame_equal(remote.table.drop(columns="seconds"), serial_table)


def test_a_scheduler_with_no_workers_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(commands, "PATIENCE_SECONDS", 1)
    with start(0) as cluster:
        assert main(["fit", "--example", "penguins", "--scheduler", cluster.scheduler_address]) == 1
    assert "has 0 worker threads" in capsys.readouterr().err
