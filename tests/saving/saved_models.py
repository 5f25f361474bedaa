"""One small model of each kind, and the script that stores them as the format's fixtures.

After raising FORMAT_VERSION, run: python tests/saving/saved_models.py
Files of earlier versions stay. Add --replace only while a version has not been released.
"""

import inspect
import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import KFold

import bayeskern as bk
from bayeskern import kernels as k
from bayeskern.saving import content as saved_content
from bayeskern.saving.content import content_of
from bayeskern.saving.files import FORMAT_VERSION
from bayeskern.saving.tree import Named, mapped

FOLDER = Path(__file__).parent / "saved"

STEPS = np.arange(30.0)
X = np.column_stack([3 * np.sin(STEPS), np.cos(2.3 * STEPS), np.sin(0.7 * STEPS + 1)])
Y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * np.cos(17 * STEPS)
UNEVEN = Y + np.cos(STEPS % 5) / 3 + np.exp(2 * Y - 2) * np.cos(29 * STEPS)
SPIKED = np.where(STEPS == 3, 5000, np.round(np.exp(Y + 1)))
TWO = np.where(Y > 0, "high", "low")
THREE = np.digitize(Y, [-0.5, 0.5])
FRAME = pd.DataFrame(X, columns=["温度", "a/b", "c"])
TABLE = FRAME.assign(c=np.where(STEPS % 4 == 1, np.nan, X[:, 2]), kind=list("abc") * 10)
OUTPUTS = pd.DataFrame({"u": Y, "v": X[:, 2] - Y})
OPEN_RECORDS = {
    "categories",
    "labels",
    "kernel_prior",
    "draws",
    "sample_stats",
    "diagnostics",
    "diagnostics_",
    "log_parameters",
}
WITHOUT_DATA = {"ard_table", "rvr_table", "rvr_grouped", "rvr_sigmoid", "rvc_projected"}
NEED_DATA = {
    *("gpr", "gpr_mcmc", "gpc", "rvr_shared", "kernel_ridge"),
    *("centroid_classifier", "margin", "representation"),
}
FEW = {"draws": 12, "chains": 2, "tune": 20, "random_state": 0}

# Name: the estimator and the arguments of its fit.
QUICK = {
    "rvr": (bk.RVR(cv=KFold(3)), X, Y),
    "rvr_outputs": (bk.RVR(k.RBF(columns=["温度"]) + k.Linear(), union=True), FRAME, OUTPUTS),
    "rvr_shared": (bk.RVR("matern32", multi_output="shared", prior="ridge"), X, OUTPUTS),
    "rvr_precomputed": (bk.RVR("precomputed", calibrate=False), k.RBF(2.0)(X), Y),
    "rvr_sigmoid": (bk.RVR(k.Sigmoid()), X, Y),
    "rvr_outlier": (bk.RVR(k.RBF(2.0)), X, SPIKED),
    "rvr_mcmc": (bk.RVR(inference="mcmc", width_prior=0.3, **FEW), X, Y),
    "rvr_vi": (bk.RVR(k.RBF(2.0), prior="student_t", inference="vi", **FEW), X, Y),
    "rvr_student": (bk.RVR(k.RBF(2.0), likelihood="student_t"), X, Y),
    "rvr_poisson": (bk.RVR(k.RBF(2.0), likelihood="poisson"), X, np.round(np.exp(Y + 1))),
    "rvr_overdispersed": (
        bk.RVR(k.RBF(2.0), likelihood="negative_binomial", inference="mcmc", **FEW),
        X,
        np.round(np.exp(Y + 1)),
    ),
    "rvr_grouped": (bk.RVR(k.RBF(2.0), noise="varying"), X, UNEVEN, None, STEPS % 5),
    "rvr_lognormal": (
        bk.RVR(k.RBF(2.0), likelihood="lognormal", noise="varying"),
        X,
        np.exp(UNEVEN),
    ),
    "rvc_ordinal": (bk.RVC(k.RBF(2.0), likelihood="ordinal"), X, THREE),
    "rvc": (bk.RVC(k.Laplacian() * k.Polynomial()), X, TWO),
    "rvc_projected": (bk.RVC(k.Projected(k.RBF(), by="scatter")), X, THREE),
    "rvc_mcmc": (bk.RVC(k.RBF(2.0), inference="mcmc", **FEW), X, THREE),
    "gpr": (bk.GPR(), X, Y),
    "gpr_mcmc": (bk.GPR(k.RBF(), inference="mcmc", **FEW), X, Y),
    "gpc": (bk.GPC(k.Matern(2.0)), X, THREE),
    "ard_regressor": (bk.ARDRegressor(prior="horseshoe", inference="mcmc", **FEW), FRAME, Y),
    "rvr_table": (bk.RVR(k.RBF()), TABLE, Y),
    "ard_classifier": (bk.ARDClassifier(), X, THREE),
    "ard_table": (bk.ARDRegressor(feature_groups=[["a/b", "c"]]), TABLE, Y),
    "forecaster": (bk.Forecaster(period=6, n_paths=50), Y),
    "autoregression": (bk.Forecaster(lags=3, period=6, n_paths=50), Y),
    "kernel_ridge": (bk.KernelRidge(), FRAME, Y),
    "centroid_novelty": (bk.CentroidNovelty(), X),
    "centroid_classifier": (bk.CentroidClassifier(), X, THREE),
    "hypersphere": (bk.Hypersphere(nu=0.2), X),
    "margin": (bk.MarginClassifier(), X, THREE),
    "sparse_pca": (bk.SparsePCA(2, n_nonzero=2), X),
    "bayesian_pca": (bk.BayesianSparsePCA(2, random_state=0), X),
    "discriminant": (bk.SparseDiscriminantAnalysis(), X, THREE),
    "representation": (bk.SparseRepresentationClassifier(), X, TWO),
    "projection": (bk.SparsityPreservingProjection(2), X),
}
SLOW = {
    "rvr_nuts": (bk.RVR(k.RBF(2.0), prior="horseshoe", inference="nuts", **FEW), X, Y),
    "bayesian_pca_nuts": (bk.BayesianSparsePCA(1, inference="nuts", **FEW), X + Y[:, None]),
}


def fitted(name):
    estimator, *data = (QUICK | SLOW)[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bk.SamplingWarning)  # so few draws never converge
        return estimator.__sklearn_clone__().fit(*data)


def outputs(model):
    """What a model says of a few new rows, as arrays of numbers by method."""
    if isinstance(model, bk.Forecaster):
        return {"predict": np.array(model.predict(3, return_std=True))}
    rows = np.cos(np.arange(4.0 * model.n_features_in_)).reshape(4, -1)
    if hasattr(model, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=model.feature_names_in_)
    if "kind" in getattr(model, "feature_names_in_", ()):
        rows = rows.assign(c=[0.5, np.nan, 0, 0], kind=["a", "b", None, "new"])
    methods = ("predict_proba", "decision_function", "transform", "unfamiliarity")
    result = {name: getattr(model, name)(rows) for name in methods if hasattr(model, name)}
    if is_classifier(model):
        result["predict"] = np.searchsorted(model.classes_, model.predict(rows))
    elif hasattr(model, "predict"):
        has_sd = "return_std" in inspect.signature(model.predict).parameters
        result["predict"] = model.predict(rows, return_std=True) if has_sd else model.predict(rows)
    return {name: np.asarray(values, dtype=float) for name, values in result.items()}


def saved_fields(models):
    """The names that the format holds: each class's parameters, and the records of these models."""
    found = {
        name: set(inspect.signature(saved_content.class_named(name)).parameters)
        for name in saved_content.classes()
        if not name.startswith("sklearn.")
    }

    def paths(record, prefix=""):
        for key, value in record.items():
            yield prefix + key
            for inner in value if key == "fits" else [value]:
                if isinstance(inner, dict) and key not in OPEN_RECORDS:
                    yield from paths(inner, f"{prefix}{key}.")

    def visit(node):
        if isinstance(node, Named) and node.fitted is not None:
            found[node.name] |= set(paths(node.fitted))
            mapped(node.fitted, visit)

    models = list(models)
    mapped([content_of(models, with_data) for with_data in (True, False)], visit)
    return {name: " ".join(sorted(found[name])) for name in sorted(found)}


def main():
    folder = FOLDER / f"v{FORMAT_VERSION}"
    if folder.exists() and "--replace" not in sys.argv:
        sys.exit(f"{folder} exists, and users may hold files like these. Raise FORMAT_VERSION.")
    models = {name: fitted(name) for name in QUICK | SLOW}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    layout = saved_fields([models[name] for name in QUICK])
    (folder / "fields.json").write_text(json.dumps(layout, indent=0) + "\n")
    for name, model in models.items():
        bk.save(model, folder / f"{name}.nc", data=name not in WITHOUT_DATA)
    expected = {
        name: {method: values.tolist() for method, values in outputs(model).items()}
        for name, model in models.items()
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
