"""Progress and Ctrl-C, within one process. test_terminal.py has the real thing."""

import io
import sys
import threading
import time

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import bayeskern as bk
from bayeskern.mcmc.chain import Chain
from bayeskern.runtime import progress, run_all
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import Progress
from bayeskern.runtime.threads import interruptible

X = np.random.default_rng(0).normal(size=(40, 3))
y = X[:, 0] + 0.1 * np.sin(np.arange(40))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def drawn(monkeypatch):
    """The lines that a watcher would see, with no wait."""
    lines = []

    class Screen:
        draw, close = staticmethod(lines.append), staticmethod(lambda: None)

    monkeypatch.setattr(progress, "open_screen", lambda stays: Screen)
    monkeypatch.setattr(progress, "is_watched", lambda: True)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1.0)
    monkeypatch.setattr(progress, "_LEAST_STAGE_SECONDS", -1.0)
    return lines


def test_workers_count_on_the_outermost_line(drawn):
    def job(item):
        with Progress("Inner call", 7):
            until(lambda: item == 0 or any(line.share == 0.5 for line in drawn))

    with Progress("Outer"):
        run_jobs(job, range(2), "Jobs", 2, None)
    assert ("Outer: Jobs", 0.5) in {line[:2] for line in drawn}
    assert not any("Inner" in line.text for line in drawn)


def test_a_call_waits_its_time_and_a_refusal_silences_its_stages(drawn, monkeypatch):
    with Progress("Refused", show=False), Progress("Stage", 1, show=True):
        time.sleep(0.25)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 1e6)
    with Progress("Brief"):
        time.sleep(0.25)
    assert not drawn
    until(lambda: not any("bayeskern" in thread.name for thread in threading.enumerate()))


def test_a_log_gets_a_line_only_for_a_fit_that_asks(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1.0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    bk.ARDRegressor().fit(X, y)
    capsys.readouterr()  # a notice of compiling
    with Progress("Unwatched"):
        time.sleep(0.25)
    assert not capsys.readouterr().err
    bk.ARDRegressor(progressbar=True).fit(X, y).predict(X)
    (line,) = capsys.readouterr().err.splitlines()
    assert "ARDRegressor.fit" in line


@pytest.mark.parametrize("show", [None, True])
def test_a_closed_stream_costs_no_result(show, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.close()
    assert run_jobs(abs, [-1, -2], "Jobs", 1, show) == [1, 2]


def test_every_estimator_reports_its_fits_and_predictions(monkeypatch):
    calls, enter = [], Progress.__enter__
    monkeypatch.setattr(Progress, "__enter__", lambda own: calls.append(own) or enter(own))
    kinds = [getattr(bk, name) for name in bk.__all__ if name[0].isupper()]
    for kind in (kind for kind in kinds if issubclass(kind, BaseEstimator)):
        for name in ("fit", "partial_fit", "predict", "predict_interval", "transform"):
            if hasattr(kind(), name):
                with pytest.raises((ValueError, TypeError)):
                    getattr(kind(), name)(None)
                assert calls.pop().description == f"{kind.__name__}.{name}"


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_one_workers_end_stops_the_others(error):
    started, stopped = threading.Event(), threading.Event()

    def job(item):
        if item:
            started.wait()
            raise error
        try:
            started.set()
            until(lambda: False)
        finally:
            stopped.set()

    with pytest.raises(error):
        run_all(job, range(2), 2)
    assert stopped.wait(30)
    assert run_all(abs, [-1, -2], 2) == [1, 2]


def test_a_routine_on_another_thread_returns_and_raises_as_usual():
    assert interruptible(np.inf, threading.get_ident) != interruptible(0, threading.get_ident)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interruptible(np.inf, np.log, 0.0)


def test_ctrl_c_in_one_of_several_samplers_ends_the_whole_call(monkeypatch):
    sample, calls = Chain.sample, []

    def interrupted(chain, count, thin):
        calls.append(count)
        if sum(calls[:-1]) > 50 and min(calls) > 0:
            calls.append(0)
            raise KeyboardInterrupt
        return sample(chain, count, thin)

    monkeypatch.setattr(Chain, "sample", interrupted)
    model = bk.ARDRegressor(inference="mcmc", draws=20_000, chains=1, n_jobs=1, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, np.column_stack([y, -y]))
    assert not hasattr(model, "fits_")
