import ast
import io
import sys

import numpy as np
import pandas as pd

import bayeskern as bk
from bayeskern.cli import main
from bayeskern.support.folders import PACKAGE


def test_all_our_own_words_fit_a_windows_code_page():
    # Of the readers' strings, only errors are printed. The rest match what users' files hold.
    found = []
    for file in PACKAGE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        if file.parent.name in ("tables", "plots", "cli"):
            nodes = [n for node in nodes if isinstance(node, ast.Raise) for n in ast.walk(node)]
        for node in set(nodes) - docstrings:
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and text.encode("cp1252", "replace").decode("cp1252") != text:
                found.append((file.name, text))
    assert found == []


def test_a_bound_prints_to_a_cp1252_stream():
    bound = (
        bk.Hypersphere().fit(np.random.default_rng(0).normal(size=(30, 2))).generalization_bound()
    )
    print(bound, file=(stream := io.TextIOWrapper(io.BytesIO(), "cp1252")), flush=True)
    assert b") <= " in stream.buffer.getvalue()


def test_the_command_line_escapes_what_a_terminal_cannot_show(tmp_path, monkeypatch):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    x = np.random.default_rng(0).normal(size=(2, 30))
    pd.DataFrame({"x": x[0], "温": x[0] + 0.1 * x[1]}).to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(sys, "stdout", terminal := Terminal(io.BytesIO(), "cp1252"))
    assert main(["fit", str(tmp_path / "t.csv"), "--target", "温", "-k", "linear"]) == 0
    assert rb"\u6e29" in terminal.buffer.getvalue()
