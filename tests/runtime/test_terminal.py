"""Progress and Ctrl-C as users meet them: on a terminal with a real signal, and in a notebook."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

pty = pytest.importorskip("pty")
pytestmark = pytest.mark.slow

SETUP = """
import os, signal, time, warnings
import numpy as np
import bayeskern as bk
bk.compare, bk.backtest  # imported now, or that time would count as the call's
signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore", bk.SamplingWarning)
rng = np.random.default_rng(0)
X = rng.normal(size=(6_000, 8))
y = np.sin(3 * X).sum(axis=1)
wide = rng.normal(size=(2_500, 2_500))
"""
SCRIPT = """
model = {model}
model.fit({small})
before = dict(vars(model))
print("STARTED", flush=True)
try:
    {call}
except KeyboardInterrupt:
    print("STOPPED", flush=True)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    time.sleep(1.5)  # with the wait for workers, two seconds since the signal
    used = time.process_time()
    time.sleep(0.5)
    print("IDLE" if time.process_time() - used < 0.05 else "BUSY", flush=True)
"""
SMALL = "X[:60], y[:60]"
CALLS = {
    # Every call must last far beyond two seconds, which a default fit to these rows does not.
    "RVR.fit": ("bk.RVR(bk.kernels.RBF(0.7), calibrate=False, n_jobs=2)", SMALL, "model.fit(X, y)"),
    "RVR.predict_interval": (
        "bk.RVR(likelihood='student_t', inference='mcmc', draws=100)",
        SMALL,
        "model.predict_interval(X.repeat(50, axis=0))",
    ),
    "RVC.fit: Sampling": (
        "bk.RVC('rbf', inference='mcmc', draws=20, n_jobs=2)",
        "X[:60], y[:60] > 0",
        "before['tune'] = model.tune = 10**6; model.fit(X[:200], y[:200] > 0)",
    ),
    "compare": (
        "bk.RVR()",
        SMALL,
        "bk.compare([bk.RVR(), bk.RVR('laplacian')], X, y, n_jobs=2)",
    ),
    "backtest: Refitting": (
        "bk.Forecaster(lags=12)",
        "y[:60]",
        "bk.backtest(model, y, 2_000, n_jobs=2)",
    ),
    "MarginClassifier.fit": (
        "bk.MarginClassifier(nu=0.7)",
        "X[:60], y[:60] > 0",
        "model.fit(*(lambda X: (X, X[:, 0] * X[:, 1] > 0))(rng.normal(size=(100_000, 8))))",
    ),
    "SparsityPreservingProjection.fit: Coding rows": (
        "bk.SparsityPreservingProjection()",
        SMALL,
        "model.fit(wide[:, :300])",
    ),
    "SparsePCA.fit": ("bk.SparsePCA()", SMALL, "model.fit(wide)"),
}


class Terminal:
    def __init__(self, process, screen):
        self.process, self.screen, self.text = process, screen, b""

    def read_until(self, word, limit=300):
        """Return the seconds that passed before the word was shown."""
        started = time.monotonic()
        while word.encode() not in self.text:
            assert time.monotonic() - started < limit, self.text.decode()
            if select.select([self.screen], [], [], 0.02)[0]:
                self.text += os.read(self.screen, 65536)
        return time.monotonic() - started


@contextmanager
def on_terminal(code):
    screen, end = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen([sys.executable, "-c", code], stdout=end, stderr=end, env=env)
    try:
        yield Terminal(process, screen)
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(end)


@pytest.mark.parametrize("line", CALLS)
def test_a_long_call_is_shown_and_stops_at_ctrl_c(line):
    model, small, call = CALLS[line]
    with on_terminal(SETUP + SCRIPT.format(model=model, small=small, call=call)) as terminal:
        terminal.read_until("STARTED")
        terminal.text = b""
        assert 1.5 < terminal.read_until(line.partition(":")[0], 10) < 3.5
        terminal.read_until(line, 60)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.read_until("STOPPED", 30) < 2
        # A factorisation that was under way runs on unheeded, and must not hold up the exit.
        if line != "SparsePCA.fit":
            terminal.read_until("IDLE", 10)
        assert terminal.process.wait(10) == 0


def test_a_plain_notebook_shows_progress_in_the_calls_cell_and_can_interrupt_it():
    managers = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    manager, client = managers.start_new_kernel()

    def messages(cell):
        while True:
            message = client.get_iopub_msg(timeout=120)
            assert message["msg_type"] != "stream" or "compiling" in message["content"]["text"]
            if message["parent_header"].get("msg_id") == cell:
                if message["content"].get("execution_state") == "idle":
                    return
                yield message["content"]

    try:
        warm = "model = bk.Forecaster(lags=12).fit(y[:100])"
        list(messages(client.execute(SETUP + warm)))
        client.execute("model.predict(20)")  # whose thread lives on into the next cell
        interrupted, texts, errors = None, [], []
        for content in messages(client.execute("model.predict(20_000)")):
            texts += content.get("data", {}).values()
            errors += [content["ename"]] if "ename" in content else []
            if interrupted is None and texts and "%" in texts[-1]:
                interrupted = time.monotonic()
                manager.interrupt_kernel()
        assert time.monotonic() - interrupted < 2
        assert errors == ["KeyboardInterrupt"]
        assert texts[-2].startswith("Forecaster.predict: Steps")
        assert texts[-1] == ""
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
