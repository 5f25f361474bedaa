"""Time and peak memory of default fits on many rows, each in a new process."""

import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import problems
from harness import print_table, timed
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

import bayeskern as bk


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def friedman(kind: str, inference: str, n_rows: int) -> dict[str, Any]:
    warnings.simplefilter("ignore", bk.SamplingWarning)
    X, y = make_friedman1(n_rows, noise=1.0, random_state=0)
    y = y > np.median(y) if kind == "RVC" else y
    model = getattr(bk, kind)(inference=inference, random_state=0)
    getattr(bk, kind)().fit(X[:200], y[:200])  # loads the compiled code
    seconds = timed(lambda: model.fit(X, y))
    row = {"model": f"{kind}, {inference}", "rows": n_rows, "seconds": seconds}
    row |= {"vectors": model.n_vectors_, "peak GB": peak_gigabytes()}
    return row | {
        "draws in idata_": model.idata_.posterior["w"][..., 0].size,
        "GB with idata_": peak_gigabytes(),
    }


def real(name: str, n_rows: int) -> dict[str, Any]:
    X, y = problems.sample(getattr(problems, name)(), 10**6)
    model = bk.RVR().fit(X[:600], y[:600])  # loads the compiled code
    seconds = timed(lambda: model.fit(X[:n_rows], y[:n_rows]))
    error = root_mean_squared_error(y[-5000:], model.predict(X[-5000:]))
    row = {"table": name, "rows": n_rows, "seconds": seconds, "vectors": model.n_vectors_}
    return row | {"peak GB": peak_gigabytes(), "test RMSE": error}


def alone(task: Any, *arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def main() -> None:
    cases = [(kind, "evidence", size) for kind in ("RVR", "RVC") for size in (10_000, 100_000)]
    cases.append(("RVR", "mcmc", 100_000))
    print_table("Friedman 1, ten columns", [alone(friedman, *case) for case in cases])
    sizes = ("diamonds", 5_000), ("diamonds", 48_940), ("flights", 10_000), ("flights", 100_000)
    print_table("Real tables, with 5,000 test rows", [alone(real, *size) for size in sizes])


if __name__ == "__main__":
    main()
