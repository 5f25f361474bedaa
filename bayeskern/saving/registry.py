"""The classes that a model file may name, and the format's history.

A file holds the names on the left, never a module path, so classes can move freely. Changing
the fields of any of them needs a new `FORMAT_VERSION` and an entry in `MIGRATIONS`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

FORMAT_VERSION = 2

type Migration = Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]]


def _from_version_1(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """It had no rival kernels, and did not record the cap that more than two classes imply."""
    if name != "Fit":
        return name, fields
    options, tuning = fields["options"], fields["tuning"]
    has_cap = options.calibrate and options.kernel is not None
    is_capped = has_cap and fields["model"].data.n_classes > 2
    curve = tuning.curve and tuning.curve | {"capped": np.full(len(tuning.curve["se"]), is_capped)}
    tuning = replace(tuning, curve=curve, capped=tuning.capped or is_capped)
    return name, fields | {"tuning": tuning}


MIGRATIONS: dict[int, Migration] = {1: _from_version_1}
"""For each older version, what turns an object's class name and fields into the next version's."""


def _within(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


ESTIMATORS = {
    **_within("bayeskern.estimators", "RVR RVC ARDRegressor ARDClassifier Forecaster"),
    **_within(
        "bayeskern.classical",
        "KernelRidge CentroidNovelty CentroidClassifier Hypersphere MarginClassifier",
    ),
    **_within(
        "bayeskern.reduction",
        "SparsePCA BayesianSparsePCA SparseDiscriminantAnalysis SparseRepresentationClassifier "
        "SparsityPreservingProjection",
    ),
}
_PARTS = {
    **_within(
        "bayeskern.kernels",
        "RBF Matern RationalQuadratic Laplacian Periodic LinearSpline Linear Polynomial Sigmoid "
        "Bilinear Precomputed Sum Product Scaled Power Exp PolynomialOf Normalized Centered "
        "Projected",
    ),
    **_within("bayeskern.model.priors", "ARD StudentT Horseshoe Lasso Ridge"),
    **_within("bayeskern.model.basis", "KernelBasis ColumnBasis"),
    **_within("bayeskern.model.data", "TrainingData"),
    **_within("bayeskern.graphs.declaration", "SparseModel"),
    **_within("bayeskern.tuning.calibration", "Calibration"),
    **_within("bayeskern.tuning.fitted", "Fit"),
    **_within("bayeskern.tuning.options", "Options"),
    **_within("bayeskern.inference.posterior", "Posterior"),
    **_within("bayeskern.tuning.search", "Tuning"),
    **_within("bayeskern.solvers.evidence", "Solution"),
    **_within("bayeskern.solvers.quadratic", "Quadratic"),
    **_within("bayeskern.solvers.mode", "Mode"),
    **_within("bayeskern.classical", "Bound"),
    **_within("bayeskern.solvers.gaussian_process", "Spectrum"),
    **_within("bayeskern.reduction.coding", "Coder"),
}
BORROWED = {
    **_within("sklearn.multiclass", "OneVsOneClassifier"),
    **_within(
        "sklearn.model_selection",
        "KFold StratifiedKFold GroupKFold StratifiedGroupKFold TimeSeriesSplit ShuffleSplit "
        "StratifiedShuffleSplit GroupShuffleSplit LeaveOneOut LeaveOneGroupOut PredefinedSplit",
    ),
}
"""scikit-learn's classes that an estimator may hold, such as its ``cv``."""

CLASSES = ESTIMATORS | _PARTS | BORROWED


def class_named(name: str) -> type:
    """Return an allowed class; any other name raises ``KeyError`` and imports nothing."""
    return resolve_name(CLASSES[name])


@cache
def name_of(cls: type) -> str | None:
    """Return the name that a class is saved under. A subclass does not inherit it."""
    alike = (name for name, path in CLASSES.items() if path.endswith(f":{cls.__name__}"))
    return next((name for name in alike if class_named(name) is cls), None)
