"""The default estimators beside tuned SVMs, Gaussian processes and logistic regression."""

import warnings
from typing import Any

import numpy as np
import problems
from harness import geometric_mean, print_table, timed
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import ARDRegression, LogisticRegressionCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import bayeskern as bk

SPLITS = 10


def tuned_svm(svm: Any, n_features: int) -> Any:
    grid = {"C": [1, 10, 100], "gamma": np.array([0.03, 0.1, 0.3, 1, 3]) / n_features}
    return GridSearchCV(svm, grid, cv=KFold(5, shuffle=True, random_state=0))


def standardized(regressor: Any) -> Any:
    return TransformedTargetRegressor(
        make_pipeline(StandardScaler(), regressor), transformer=StandardScaler()
    )


def regression_peers(
    X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[float]:
    """Return the SVR's error, the GP's, the SVR's vectors and its seconds."""
    svr = standardized(tuned_svm(SVR(), X.shape[1]))
    kernel = kernels.ConstantKernel() * kernels.RBF(X.shape[1] ** 0.5) + kernels.WhiteKernel(0.1)
    gp = standardized(GaussianProcessRegressor(kernel)).fit(X[train], y[train])
    seconds = timed(lambda: svr.fit(X[train], y[train]))
    errors = [root_mean_squared_error(y[test], model.predict(X[test])) for model in (svr, gp)]
    return [*errors, len(svr.regressor_[-1].best_estimator_.support_), seconds]


def regression_ours(
    X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[float]:
    """Return the error, the vectors, the coverage of 95% intervals and the seconds."""
    rvm = bk.RVR()
    seconds = timed(lambda: rvm.fit(X[train], y[train]))
    lower, upper = rvm.predict_interval(X[test])
    covered = np.mean((lower <= y[test]) & (y[test] <= upper))
    return [
        root_mean_squared_error(y[test], rvm.predict(X[test])),
        rvm.n_vectors_,
        covered,
        seconds,
    ]


def test_loss(
    model: Any, X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> float:
    return log_loss(
        y[test], model.fit(X[train], y[train]).predict_proba(X[test]), labels=np.unique(y)
    )


def classification_ours(
    X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[float]:
    """Return the log loss and the vectors."""
    rvm = bk.RVC()
    return [test_loss(rvm, X, y, train, test), rvm.n_vectors_]


def classification_peers(
    X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[float]:
    search = make_pipeline(StandardScaler(), tuned_svm(SVC(), X.shape[1])).fit(X[train], y[train])
    svc = CalibratedClassifierCV(clone(search[-1].best_estimator_), ensemble=False, cv=3)
    logistic = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000, cv=3)
    return [
        test_loss(make_pipeline(StandardScaler(), model), X, y, train, test)
        for model in (logistic, svc)
    ]


def over_splits(measure: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.mean([measure(X, y, *split) for split in problems.splits(X, SPLITS)], axis=0)


def regression(title: str, sets: dict[str, Any]) -> None:
    rows = []
    for name, load in sets.items():
        X, y = load()
        error, vectors, covered, seconds = over_splits(regression_ours, X, y)
        svr, gp, svr_vectors, svr_seconds = over_splits(regression_peers, X, y)
        rows.append(
            {
                "data": name,
                "rows": len(X),
                "RMSE": error,
                "SVR": svr,
                "GP": gp,
                "ratio": error / min(svr, gp),
            }
            | {"vectors": vectors, "× fewer": svr_vectors / vectors, "cover %": 100 * covered}
            | {"seconds": seconds, "SVR seconds": svr_seconds}
        )
    print_table(title, [*rows, geometric_mean(rows, "ratio", "× fewer")])


def classification(title: str, sets: dict[str, Any]) -> None:
    rows = []
    for name, load in sets.items():
        X, y = load()
        loss, vectors = over_splits(classification_ours, X, y)
        logistic, svc = over_splits(classification_peers, X, y)
        ratio = loss / min(logistic, svc)
        rows.append(
            {
                "data": name,
                "rows": len(X),
                "log loss": loss,
                "logistic": logistic,
                "SVC": svc,
                "ratio": ratio,
                "vectors": vectors,
            }
        )
    print_table(title, [*rows, geometric_mean(rows, "ratio")])


def friedman() -> None:
    X_test, y_test = make_friedman1(1000, random_state=1000)
    fits = [bk.RVR().fit(*make_friedman1(240, noise=1.0, random_state=seed)) for seed in range(20)]
    error = np.mean([(fit.predict(X_test) - y_test) ** 2 for fit in fits])
    row = {"noise-free MSE": error, "vectors": np.mean([fit.n_vectors_ for fit in fits])}
    print_table("Friedman 1, 240 rows, 20 seeds", [row])


def more_columns_than_rows() -> None:
    outcomes = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(530, 200))
        y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=len(X))
        models = [model.fit(X[:30], y[:30]) for model in (bk.ARDRegressor(), ARDRegression())]
        predictions = [model.predict(X[30:], return_std=True) for model in models]
        outcomes.append(
            [
                (root_mean_squared_error(y[30:], mean), np.mean(np.abs(y[30:] - mean) < 1.96 * sd))
                for mean, sd in predictions
            ]
        )
    rows = [
        {"model": name, "RMSE": error, "cover %": 100 * covered}
        for name, (error, covered) in zip(
            ("ARDRegressor", "scikit-learn"), np.mean(outcomes, axis=0), strict=True
        )
    ]
    print_table("30 rows, 200 columns, two true features, noise 0.5, 40 seeds", rows)


def main() -> None:
    warnings.simplefilter("ignore")  # the peers' optimisers warn at their bounds
    bk.RVR().fit(*bk.datasets.make_sinc(random_state=0))
    regression("Regression: sets used in development", problems.TUNING_REGRESSION)
    regression("Regression: sets held back", problems.HELD_BACK_REGRESSION)
    classification("Classification: sets used in development", problems.TUNING_CLASSIFICATION)
    classification("Classification: sets held back", problems.HELD_BACK_CLASSIFICATION)
    friedman()
    more_columns_than_rows()


if __name__ == "__main__":
    main()
