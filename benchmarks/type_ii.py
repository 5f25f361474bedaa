"""Type-II fits and predictions beside fastrvm and scikit-learn."""

import compileall
import subprocess
import sys
from functools import partial

import numpy as np
import peers
from harness import geometric_mean, print_table, summaries, timed
from peers import REPEAT_SECONDS, elsewhere
from problems import standardized_split
from sklearn.linear_model import ARDRegression
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.svm import SVR

import bayeskern as bk
from bayeskern.kernels import RBF

GAMMAS = {
    "sinc": 3.7,
    "Friedman 1": 0.05,
    "concrete": 0.1,
    "two moons": 0.5,
    "credit": 0.05,
    "churn": 0.05,
    "quakes": 0.25,
    "houses": 0.1,
    "computers": 0.15,
    "diamonds": 0.1,
}


def like_fastrvm(kind: type, name: str) -> object:
    return kind(RBF((2 * GAMMAS[name]) ** -0.5), calibrate=False, fit_intercept=False)


def speeds(name: str, n_rows: int, ours: float, theirs: float) -> dict[str, object]:
    return {
        "data": name,
        "rows": n_rows,
        "ours, ms": 1e3 * ours,
        "peer, ms": 1e3 * theirs,
        "×": theirs / ours,
    }


def regression(title: str, sizes: dict[str, tuple[int, ...]]) -> None:
    rows = []
    for name, n_rows in ((key, size) for key in sizes for size in sizes[key]):
        X, y, X_test, y_test = standardized_split(name, n_rows)
        model = like_fastrvm(bk.RVR, name)
        ours = timed(partial(model.fit, X, y), REPEAT_SECONDS)
        theirs, evidence, predicted = elsewhere(peers.regression, X, y, GAMMAS[name], X_test)
        errors = [
            root_mean_squared_error(y_test, values) for values in (model.predict(X_test), predicted)
        ]
        quality = {
            "evidence gain a row": (model.log_evidence_ - evidence) / n_rows,
            "RMSE ratio": errors[0] / errors[1],
        }
        rows.append(speeds(name, n_rows, ours, theirs) | quality)
    print_table(title, [*rows, *summaries(rows, "×", worst=min)])


def classification(title: str, sizes: dict[str, tuple[int, ...]]) -> None:
    rows = []
    for name, n_rows in ((key, size) for key in sizes for size in sizes[key]):
        X, y, X_test, y_test = standardized_split(name, n_rows)
        model = like_fastrvm(bk.RVC, name)
        ours = timed(partial(model.fit, X, y), REPEAT_SECONDS)
        theirs, predicted = elsewhere(peers.classification, X, y, GAMMAS[name], X_test)
        ratio = log_loss(y_test, model.predict_proba(X_test)) / log_loss(y_test, predicted)
        rows.append(speeds(name, n_rows, ours, theirs) | {"log loss ratio": ratio})
    print_table(title, [*rows, *summaries(rows, "×", worst=min)])


def default_fit() -> None:
    rows = []
    for name, n_rows in [("sinc", 500), ("sinc", 2000), ("Friedman 1", 500), ("concrete", 500)]:
        X, y, X_test, y_test = standardized_split(name, n_rows)
        model = bk.RVR()
        ours = timed(partial(model.fit, X, y), REPEAT_SECONDS)
        theirs, predicted = elsewhere(peers.grid_search, X, y, X_test)
        errors = [
            root_mean_squared_error(y_test, values) for values in (model.predict(X_test), predicted)
        ]
        rows.append(speeds(name, n_rows, ours, theirs) | {"RMSE ratio": errors[0] / errors[1]})
    print_table(
        "Default RVR() beside fastrvm in a 7-width, 5-fold search",
        [*rows, geometric_mean(rows, "×")],
    )


def ard() -> None:
    rows, rng = [], np.random.default_rng(0)
    for n_rows, n_columns in [(500, 200), (300, 2000), (5000, 1000)]:
        X = rng.normal(size=(n_rows, n_columns))
        y = X[:, :10] @ rng.normal(size=10) + 0.5 * rng.normal(size=n_rows)
        ours, theirs = (
            timed(partial(model.fit, X, y), REPEAT_SECONDS)
            for model in (bk.ARDRegressor(calibrate=False), ARDRegression())
        )
        rows.append(speeds(f"{n_columns:,} columns", n_rows, ours, theirs))
    print_table("ARDRegressor(calibrate=False) beside scikit-learn's ARDRegression", rows)


def prediction() -> None:
    X, y, _, _ = standardized_split("Friedman 1", 2000)
    models, new = (
        (bk.RVR().fit(X, y), SVR().fit(X, y)),
        np.random.default_rng(0).normal(size=(10**6, 10)),
    )
    rows = [
        speeds(
            "Friedman 1",
            size,
            *(timed(partial(model.predict, new[:size]), REPEAT_SECONDS) for model in models),
        )
        for size in (1, 10**6)
    ]
    print_table("predict beside scikit-learn's SVR, both fitted to 2,000 rows", rows)


def fresh_process() -> None:
    compileall.compile_dir(bk.__path__[0], quiet=1)  # as an install does
    body = (
        "; import numpy as np; x = np.linspace(-9, 9, 200); X = x[:, None]"
        "; RVR().fit(X, np.sinc(x / 3) + np.sin(99 * x) / 7).predict(X)"
    )
    commands = [
        [sys.executable, "-c", f"from {name} import RVR{body}"] for name in ("bayeskern", "fastrvm")
    ]
    seconds = [timed(partial(subprocess.run, command, check=True), 4.0) for command in commands]
    print_table("A fresh process that imports, fits and predicts", [speeds("sinc", 200, *seconds)])


def main() -> None:
    for kind, name in ((bk.RVR, "sinc"), (bk.RVC, "two moons")):  # loads the compiled code
        kind().fit(*standardized_split(name, 500)[:2])
    real = {
        "concrete": (500, 900),
        "quakes": (800,),
        "houses": (1400,),
        "computers": (1000, 4000),
        "diamonds": (1000, 4000),
    }
    regression("Regression at a fixed kernel beside fastrvm", real)
    real = dict.fromkeys(("credit", "churn"), (500, 1000, 2000))
    classification("Classification at a fixed kernel beside fastrvm", real)
    regression("Small regression", dict.fromkeys(("sinc", "Friedman 1"), (100, 250)))
    classification("Small classification", dict.fromkeys(("two moons", "credit"), (100, 250)))
    default_fit()
    ard()
    prediction()
    fresh_process()


if __name__ == "__main__":
    main()
