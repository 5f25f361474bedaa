"""scikit-learn's usual rivals, scaled and tuned so that the comparison is fair to them."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNetCV, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from bayeskern.cli.console import tell
from bayeskern.cli.tables import Dataset
from bayeskern.inputs import in_days

_MOST_SVM_ROWS = 20_000
_MOST_TUNING_ROWS = 2_000


class _ScaledSVR(SVR):
    """An SVR of the standardised target, which still shows its support vectors."""

    def fit(self, X: Any, y: Any) -> Self:
        self.location_, self.scale_ = np.mean(y), np.std(y) or 1.0
        return super().fit(X, (np.asarray(y) - self.location_) / self.scale_)

    def predict(self, X: Any) -> np.ndarray:
        return self.location_ + self.scale_ * super().predict(X)


def _days(X: Any) -> Any:
    return in_days(X)[0]


def _encoder(X: Any) -> Any:
    """scikit-learn's usual treatment of categories and gaps."""
    labels = list(X.select_dtypes("category"))
    indicators = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    numbers = make_pipeline(FunctionTransformer(_days), SimpleImputer(add_indicator=True))
    return make_column_transformer((indicators, labels), remainder=numbers)


def baselines(data: Dataset, seed: int) -> dict[str, Any]:
    """Return an elastic net, a support vector machine and a neural network."""
    # Stopping at their budgets of iterations is intended, and no flag could change it.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module=r"sklearn\.")
    n_rows, n_features = _encoder(data.X).fit_transform(data.X).shape
    is_regression = data.schema.task == "regression"
    folds = (KFold if is_regression else StratifiedKFold)(3, shuffle=True, random_state=seed)
    if data.groups is not None:
        folds = GroupKFold(3)
    elif n_rows > _MOST_TUNING_ROWS:
        folds = ShuffleSplit(1, test_size=300, train_size=700, random_state=seed)

    def tuned(model: Any, grid: dict[str, Any], scoring: str | None = None) -> GridSearchCV:
        return GridSearchCV(model, grid, cv=folds, scoring=scoring, n_jobs=1)

    margins = {"C": [1, 10, 100, 1000], "gamma": np.array([0.03, 0.2, 1.0]) / n_features}
    network = {"hidden_layer_sizes": (32,), "solver": "lbfgs", "max_iter": 300}
    if is_regression:
        perceptron = TransformedTargetRegressor(
            MLPRegressor(**network), transformer=StandardScaler()
        )
        models = {
            "elastic net": ElasticNetCV(l1_ratio=[0.5, 1.0], alphas=30, eps=1e-4, cv=3, n_jobs=1),
            "SVR": tuned(_ScaledSVR(max_iter=200_000), margins),
            "MLP": tuned(perceptron, {"regressor__alpha": [0.03, 0.3, 3.0]}),
        }
    else:
        logistic = LogisticRegression(l1_ratio=0.5, solver="saga", max_iter=500)
        machine = CalibratedClassifierCV(SVC(max_iter=200_000), cv=3, ensemble=False, n_jobs=1)
        models = {
            "elastic net": tuned(logistic, {"C": np.logspace(-2, 2, 5)}, "neg_log_loss"),
            "SVC": tuned(
                machine, {f"estimator__{k}": v for k, v in margins.items()}, "neg_log_loss"
            ),
            "MLP": tuned(MLPClassifier(**network), {"alpha": [0.03, 0.3, 3.0]}, "neg_log_loss"),
        }
    if n_rows > _MOST_SVM_ROWS:
        del models["SVR" if is_regression else "SVC"]
        tell(f"Left out the support vector machine: it is too slow past {_MOST_SVM_ROWS:,} rows.")
    return {
        name: make_pipeline(_encoder(data.X), StandardScaler(), model)
        for name, model in models.items()
    }
