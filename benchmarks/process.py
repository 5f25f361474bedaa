"""Gaussian processes beside scikit-learn's and beside CatBoost, with one thread each.

Give it a folder of UCI tables, as for tables.py, to add those.
"""

import sys
import warnings
from functools import partial

import numpy as np
import tables
from harness import Row, on_processor, print_setting, print_table, summaries
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk

ROWS = {"concrete": 500, "houses": 700, "computers": 1_000, "diamonds": 2_000, "wages": 3_000}


def beside_scikit_learn(name: str, n_rows: int) -> Row:
    X, y, X_test, y_test = tables.REGRESSION[name]()
    rows = np.random.default_rng(0).permutation(len(X))[:n_rows]
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1])) + WhiteKernel()
    peer = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    ours, X_test, y_test = bk.GPR(), X_test[:2_000], y_test[:2_000]
    seconds = [on_processor(partial(model.fit, X[rows], y[rows]))[1] for model in (ours, peer)]
    scores = (
        ours.predict_distribution(X_test).log_density(y_test).mean(),
        norm.logpdf(y_test, *peer.predict(X_test, return_std=True)).mean(),
    )
    return {
        "table": name,
        "rows": len(rows),
        "columns": X.shape[1],
        "seconds": seconds[0],
        "speed-up": seconds[1] / seconds[0],
        "log score": scores[0],
        "lead": scores[0] - scores[1],
    }


def main() -> None:
    warnings.simplefilter("ignore")
    print_setting()
    bk.GPR().fit(*tables.REGRESSION["concrete"]()[:2])  # loads the compiled code
    rows = [beside_scikit_learn(*pair) for pair in ROWS.items()]
    print_table("GPR beside scikit-learn", [*rows, *summaries(rows, "speed-up", worst=min)])
    real = tables.REGRESSION | tables.uci_tables(sys.argv[1:]) | tables.HELD_BACK_REGRESSION
    rows = [tables.race(name, load(), bk.GPR()) for name, load in real.items()]
    print_table("GPR beside CatBoost", [*rows, *summaries(rows, "error ratio", "time ratio")])


if __name__ == "__main__":
    main()
