"""Gaussian processes beside CatBoost, GPBoost and scikit-learn's, with one thread each.

    python benchmarks/process.py PART... [--data FOLDER]

A part is catboost, classes, gpboost or scikit-learn. FOLDER may hold uci/ and more/, as for
guard.py. A time is that of the fit and of predictions at up to 2,000 rows.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import guard
import numpy as np
import problems
import tables
from harness import Row, on_processor, print_setting, print_table, summaries
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.metrics import log_loss, root_mean_squared_error

import bayeskern as bk

FEWEST_ROWS = 2_000
BOOSTING = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
# The slow peers get the first rows of a few tables.
GPBOOST_ROWS = {"computers": 3_000, "diamonds": 3_000, "power-plant": 3_000, "wages": 3_000}
SCIKIT_LEARN_ROWS = {"concrete": 500, "houses": 700, "computers": 1_000}

type Peer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def catboost_means(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(**BOOSTING).fit(X, y).predict(new)


def catboost_chances(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(**BOOSTING).fit(X, y).predict_proba(new)


def gpboost_means(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from gpboost import GPModel

    form = {"cov_function": "matern_ard", "cov_fct_shape": 1.5, "num_parallel_threads": 1}
    model = GPModel(gp_coords=X, gp_approx="vecchia", num_neighbors=20, **form)
    model.fit(y=y)
    return model.predict(gp_coords_pred=new)["mu"]


def scikit_learn_means(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1])) + WhiteKernel()
    return GaussianProcessRegressor(kernel).fit(X, y).predict(new)


def standardized(peer: Peer, X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    X, new = ((rows - X.mean(axis=0)) / (X.std(axis=0) + 1e-12) for rows in (X, new))
    return y.mean() + y.std() * peer(X, (y - y.mean()) / y.std(), new)


def beside(peer: Peer, ours: Any, name: str, data: tables.Split, n_rows: int | None) -> Row:
    rng = np.random.default_rng(0)
    train = rng.permutation(len(data[0]))[:n_rows]
    test = rng.permutation(len(data[2]))[: guard.MOST_TEST_ROWS]
    X, y, new, truth = data[0][train], data[1][train], data[2][test], data[3][test]
    is_labelled = hasattr(ours, "predict_proba")
    predict = ours.predict_proba if is_labelled else ours.predict
    found, seconds = on_processor(lambda: ours.fit(X, y) and predict(new))
    theirs, peer_seconds = on_processor(partial(peer, X, y, new))
    error = partial(log_loss, labels=ours.classes_) if is_labelled else root_mean_squared_error
    row = {"table": name, "rows": len(X), "columns": X.shape[1], "error": error(truth, found)}
    row["error ratio"] = max(row["error"] / error(truth, theirs), tables.LEAST_RATIO)
    row |= {"seconds": seconds, "time ratio": seconds / peer_seconds}
    if is_labelled:
        return row
    return row | {"cover": bk.metrics.coverage(truth, *ours.predict_interval(new))}


def rows_of(part: str, folder: str | None) -> Iterator[Row]:
    loaders = guard.cases("classes" if part == "classes" else "large", folder)
    if part in ("catboost", "classes"):
        peer, kind = (catboost_means, bk.GPR) if part == "catboost" else (catboost_chances, bk.GPC)
        for name, load in loaders.items():
            if len((data := load())[0]) >= FEWEST_ROWS:
                yield beside(peer, kind(), name, data, None)
        return
    peer = partial(standardized, gpboost_means if part == "gpboost" else scikit_learn_means)
    for name, n_rows in (GPBOOST_ROWS if part == "gpboost" else SCIKIT_LEARN_ROWS).items():
        if name in loaders:
            yield beside(peer, bk.GPR(), name, loaders[name](), n_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=["catboost", "classes", "gpboost", "scikit-learn"]
    )
    parser.add_argument("--data")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_setting()
    for kind in (bk.GPR, bk.GPC):  # loads the compiled code
        kind().fit(*problems.ripley())
    for part in arguments.parts:
        rows = list(rows_of(part, arguments.data))
        print_table(part, [*rows, *summaries(rows, "error ratio", "time ratio")])


if __name__ == "__main__":
    main()
