"""Times the estimators, functions and commands at a usual size and at ten times that.

Each size runs in a new process with a time limit. Words on the command line choose among the cases.
"""

import argparse
import io
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import on_processor, print_header, print_row, print_setting
from sklearn.datasets import make_blobs, make_friedman1

import bayeskern as bk
from bayeskern import cli

type Job = Callable[[], Any]


class Case(NamedTuple):
    prepare: Callable[[int], Job]  # from a size to the job that is timed
    usual: int


def friedman(n_rows: int, n_columns: int = 10) -> tuple[np.ndarray, np.ndarray]:
    return make_friedman1(n_rows, n_columns, noise=1.0, random_state=0)


def two_classes(n_rows: int, n_columns: int = 10) -> tuple[np.ndarray, np.ndarray]:
    X, y = friedman(n_rows, n_columns)
    return X, y > np.median(y)


def classes(count: int) -> tuple[np.ndarray, np.ndarray]:
    return make_blobs(2_000, 10, centers=count, cluster_std=4.0, random_state=0)


def levels(count: int) -> tuple[np.ndarray, np.ndarray]:
    (X, y), rng = friedman(2_000, 5), np.random.default_rng(0)
    level = rng.integers(count, size=len(X))
    return np.hstack([X, np.eye(count)[level]]), y + rng.normal(0, 2, count)[level]


def factors(n_rows: int, n_columns: int = 20) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(n_rows, 10))
    X = scores @ rng.normal(size=(10, n_columns)) + rng.normal(size=(n_rows, n_columns))
    return X, scores[:, :3].argmax(axis=1)


def wide_factors(n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    return factors(1_000, n_columns)


def series(length: int) -> tuple[np.ndarray]:
    times, rng = np.arange(length), np.random.default_rng(0)
    level = np.convolve(rng.normal(0, 0.2, length), 0.8 ** np.arange(30))[:length]
    return (0.01 * times + np.sin(np.pi * times / 6) + level,)


def fitting(model: Any, data: Callable[[int], tuple], usual: int) -> Case:
    def prepare(size: int) -> Job:
        arrays = data(size)
        return lambda: model.fit(*arrays)

    return Case(prepare, usual)


def predicting(model: Any, data: Callable[[int], tuple], method: str, usual: int) -> Case:
    def prepare(size: int) -> Job:
        X, y = data(1_000 + size)
        predict = getattr(model.fit(X[:1_000], y[:1_000]), method)
        return lambda: predict(X[1_000:])

    return Case(prepare, usual)


def forecasting(model: Any) -> Case:
    def prepare(horizon: int) -> Job:
        model.fit(*series(300))
        return lambda: model.predict(horizon)

    return Case(prepare, 100)


def calling(function: Callable[..., Any], data: Callable[[int], tuple], usual: int) -> Case:
    return Case(lambda size: partial(function, *data(size)), usual)


def asking(model: Any, data: Callable[[int], tuple], question: Callable[..., Any]) -> Case:
    def prepare(size: int) -> Job:
        X, y = data(size)
        return partial(question, model.fit(X, y), X)

    return Case(prepare, 1_000)


def command(words: str, data: Callable[[int], tuple], usual: int) -> Case:
    """``predict`` takes a model that was fitted to the same file."""

    def run(words: str) -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            assert not cli.main(words.split())

    def prepare(size: int) -> Job:
        os.chdir(tempfile.mkdtemp())
        *X, y = data(size)
        pd.DataFrame(*X).add_prefix("x").assign(y=y).to_csv("rows.csv", index=False)
        if words.startswith("predict"):
            run("fit rows.csv --target y --out model.nc")
        return partial(run, words)

    return Case(prepare, usual)


def interfaces() -> dict[str, Case]:
    contrast, fit = (lambda model, X: model.contrast(X, 0, 0.2, 0.8)), "fit rows.csv --target y"
    models = {"RVR": bk.RVR(), "GPR": bk.GPR(), "ARD": bk.ARDRegressor()}
    return {
        "contrast of RVR, rows": asking(bk.RVR(), friedman, contrast),
        "contrast of GPR, rows": asking(bk.GPR(), friedman, contrast),
        "contrast of GPC, rows": asking(bk.GPC(), two_classes, contrast),
        "predict_band of RVC, rows": asking(bk.RVC(), two_classes, bk.RVC.predict_band),
        "predict_band of GPR, rows": asking(bk.GPR(), friedman, bk.GPR.predict_band),
        "summary of RVR, rows": asking(bk.RVR(), friedman, lambda model, X: model.summary()),
        "summary of GPR, rows": asking(bk.GPR(), friedman, lambda model, X: model.summary()),
        "compare of three, rows": calling(partial(bk.compare, models), friedman, 500),
        "check_evidence, rows": calling(partial(bk.check_evidence, bk.RVR()), friedman, 50),
        "search_kernels, rows": calling(bk.search_kernels, friedman, 200),
        "command fit, rows": command(fit, friedman, 1_000),
        "command fit of classes, rows": command(fit, two_classes, 1_000),
        "command fit of a process, rows": command(f"{fit} --prior gp", friedman, 1_000),
        "command fit with a report, rows": command(f"{fit} --report page.html", friedman, 300),
        "command predict, rows": command("predict model.nc rows.csv", friedman, 3_000),
        "command compare, rows": command("compare rows.csv --target y --no-sample", friedman, 300),
        "command forecast, values": command("forecast rows.csv --target y --steps 12", series, 300),
    }


def cases() -> dict[str, Case]:
    margin, coder = bk.MarginClassifier(nu=0.3), bk.SparseRepresentationClassifier()
    discriminant = bk.SparseDiscriminantAnalysis()
    return interfaces() | {
        "RVR, rows": fitting(bk.RVR(), friedman, 1_000),
        "RVR, columns": fitting(bk.RVR(), lambda size: friedman(1_000, size), 50),
        "RVR, category levels": fitting(bk.RVR(), levels, 30),
        "RVR, rows predicted": predicting(bk.RVR(), friedman, "predict_interval", 10_000),
        "RVC, rows": fitting(bk.RVC(), two_classes, 1_000),
        "RVC, a few classes": fitting(bk.RVC(), classes, 3),
        "RVC, many classes": fitting(bk.RVC(), classes, 10),
        "RVC, rows predicted": predicting(bk.RVC(), two_classes, "predict_proba", 10_000),
        "GPR, rows": fitting(bk.GPR(), friedman, 400),
        "GPC, rows": fitting(bk.GPC(), two_classes, 400),
        "ARDRegressor, rows": fitting(bk.ARDRegressor(), friedman, 1_000),
        "ARDRegressor, columns": fitting(bk.ARDRegressor(), lambda size: friedman(1_000, size), 50),
        "ARDClassifier, rows": fitting(bk.ARDClassifier(), two_classes, 1_000),
        "ARDClassifier, columns": fitting(bk.ARDClassifier(), wide_factors, 50),
        "Forecaster, values": fitting(bk.Forecaster(period=12), series, 300),
        "Forecaster, steps": forecasting(bk.Forecaster(period=12)),
        "Forecaster with Student-t noise, steps": forecasting(
            bk.Forecaster(bk.ARDRegressor(likelihood="student_t"), period=12)
        ),
        "KernelRidge, rows": fitting(bk.KernelRidge(), friedman, 400),
        "MarginClassifier, rows": fitting(margin, two_classes, 1_000),
        "MarginClassifier, classes": fitting(margin, classes, 3),
        "CentroidClassifier, rows": fitting(bk.CentroidClassifier(), two_classes, 1_000),
        "Hypersphere, rows": fitting(bk.Hypersphere(nu=0.05), friedman, 1_000),
        "CentroidNovelty, rows": fitting(bk.CentroidNovelty(), friedman, 1_000),
        "SparsePCA, rows": fitting(bk.SparsePCA(), factors, 1_000),
        "SparsePCA, columns": fitting(bk.SparsePCA(), wide_factors, 100),
        "SparsePCA of 5 components, columns": fitting(bk.SparsePCA(5), wide_factors, 100),
        "BayesianSparsePCA, rows": fitting(bk.BayesianSparsePCA(), factors, 1_000),
        "BayesianSparsePCA, columns": fitting(bk.BayesianSparsePCA(), wide_factors, 100),
        "SparseDiscriminantAnalysis, rows": fitting(discriminant, factors, 1_000),
        "SparseDiscriminantAnalysis, columns": fitting(discriminant, wide_factors, 100),
        "SparsityPreservingProjection, rows": fitting(
            bk.SparsityPreservingProjection(), factors, 200
        ),
        "SparseRepresentationClassifier, rows": fitting(coder, factors, 1_000),
        "SparseRepresentationClassifier, rows predicted": predicting(
            coder, factors, "predict", 100
        ),
    }


def _time(name: str, factor: int, results: Any) -> None:
    warnings.simplefilter("ignore")
    case = cases()[name]
    case.prepare(max(case.usual // 5, 3))()  # loads the compiled code
    results.send(on_processor(case.prepare(factor * case.usual))[1])


def seconds(name: str, factor: int, limit: float) -> float | str:
    """Return a case's processor time, or why there is none."""
    context = multiprocessing.get_context("spawn")
    results, sender = context.Pipe(duplex=False)
    process = context.Process(target=_time, args=(name, factor, sender))
    process.start()
    sender.close()
    try:
        return results.recv() if results.poll(limit) else f"over {limit:g}"
    except EOFError:
        return "failed"
    finally:
        process.kill()
        process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names start with one")
    parser.add_argument("--limit", type=float, default=180, help="seconds for each process")
    args = parser.parse_args()
    print_setting()
    print_header("Case", "Usual size", "Seconds", "At ten times the size", "Growth")
    for name, case in cases().items():
        if name.startswith(tuple(args.words or [""])):
            small, large = (seconds(name, factor, args.limit) for factor in (1, 10))
            is_timed = isinstance(small, float) and isinstance(large, float)
            print_row(name, case.usual, small, large, f"{large / small:.1f}×" if is_timed else "")


if __name__ == "__main__":
    main()
