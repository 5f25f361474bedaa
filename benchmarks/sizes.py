"""Times every public estimator at a usual size and at ten times that: python benchmarks/sizes.py

Each size runs in a new process with a time limit. Words on the command line choose among the cases.
"""

import argparse
import multiprocessing
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from harness import on_processor, print_header, print_row, print_setting
from sklearn.datasets import make_blobs, make_friedman1

import bayeskern as bk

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


def cases() -> dict[str, Case]:
    margin, coder = bk.MarginClassifier(nu=0.3), bk.SparseRepresentationClassifier()
    discriminant = bk.SparseDiscriminantAnalysis()
    return {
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
