"""The frozen converter from formats 1 and 2, which named internal classes, to format 3.

It works on a file's content alone, and its constants are those of the release that wrote the file.
Nothing here follows the rest of the package: a later format gets a converter from format 3.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, stdtrit

from bayeskern.saving.tree import Named, Record, mapped

type Build = Callable[[Any], Any]

_PREFIXES = {
    "": "RVR RVC ARDRegressor ARDClassifier Forecaster KernelRidge CentroidNovelty "
    "CentroidClassifier Hypersphere MarginClassifier SparsePCA BayesianSparsePCA "
    "SparseDiscriminantAnalysis SparseRepresentationClassifier SparsityPreservingProjection",
    "kernels.": "RBF Matern RationalQuadratic Laplacian Periodic LinearSpline Linear Polynomial "
    "Sigmoid Bilinear Precomputed Sum Product Scaled Power Exp PolynomialOf Normalized Centered "
    "Projected",
    "priors.": "ARD StudentT Horseshoe Lasso Ridge",
    "classical.": "Bound",
    "sklearn.": "KFold StratifiedKFold GroupKFold StratifiedGroupKFold TimeSeriesSplit "
    "ShuffleSplit StratifiedShuffleSplit GroupShuffleSplit LeaveOneOut LeaveOneGroupOut "
    "PredefinedSplit",
}
_PREFIX_OF = {name: prefix for prefix, names in _PREFIXES.items() for name in names.split()}
_INTERNAL = (
    *("Fit", "Options", "SparseModel", "TrainingData", "KernelBasis", "ColumnBasis", "Tuning"),
    *("Calibration", "Posterior", "Solution", "Mode", "Quadratic"),
    *("Spectrum", "Coder", "OneVsOneClassifier"),
)
_NO_PARAMETERS = {
    "PredefinedSplit": ("unique_folds",),
    "TimeSeriesSplit": ("shuffle", "random_state"),
}
_RENAMED = {
    "_centre_square": "centre_square_norm",
    "_codes": "labels",
    "_half_squares": "half_square_norms",
    "_is_flat": "y_is_vector",
    "_penalties": "ridges",
    "_period": "fitted_period",
    "_sampled": "is_sampled",
    "_spread": "loading_sds",
    "_spreads": "target_sds",
    "_training_scores": "scores",
    "_tree": "posterior_draws",
    "_varying": "varying_columns",
}
"""Other private attributes only lose their underscore."""

_PARAMETERS = (
    "C alpha calibrate chains cv delta draws epsilon error_weight estimator fit_intercept "
    "inference kernel l1 l1_bound lags likelihood max_centres max_iter method multi_output "
    "n_components n_jobs n_nonzero n_paths n_principal noise_std nu penalty_matrix period positive "
    "prior progressbar random_state refit ridge solver standardize supervision thin tol trend tune "
    "union vi_method width_prior"
)
_LIKELIHOODS = {"gaussian": "Gaussian", "student_t": "StudentT", "poisson": "Poisson"}
_LEAST_NU = 2.1
_MOST_CLASS_DRAWS = 1_024
_MOST_LANDMARKS, _MOST_ROWS, _NUGGET, _REACH, _HIGHEST_USUAL_SHARE = 128, 4_000, 1e-2, 3.0, 0.4


def converted(content: Any, version: int, build: Build) -> Any:
    """Return format 3's content. ``build`` makes a public kernel from its name and parameters."""

    def change(node: Any) -> Any:
        if not isinstance(node, Named):
            return node
        fields = mapped(node.parameters, change)
        if node.name in _INTERNAL:
            return fields
        if node.name not in _PREFIX_OF:
            raise ValueError(f"it names the class {node.name!r}, which is not allowed")
        if prefix := _PREFIX_OF[node.name]:
            derived = _NO_PARAMETERS.get(node.name, ())
            given = {k: v for k, v in fields.items() if k[0] != "_" and k not in derived}
            return Named(prefix + node.name, given)
        parameters = {key: fields.pop(key) for key in _PARAMETERS.split() if key in fields}
        if "fits_" in fields:
            return Named(node.name, parameters, _sparse(fields, version, build))
        return Named(node.name, parameters, _other(fields) or None)

    return mapped(content, change)


def _other(fields: Record) -> Record:
    if spectrum := fields.pop("_spectrum", None):
        fields["eigen"] = {key: spectrum[key] for key in ("values", "vectors", "has_intercept")}
        fields["eigen"] |= {
            "kernel_means": spectrum["row_means"],
            "kernel_trace": spectrum["trace"],
        }
    if pairs := fields.pop("_pairs", None):
        fields["pairs"] = {"labels": pairs["classes_"], "columns": pairs["pairwise_indices_"]}
    if coder := fields.pop("_coder", None):
        fields["coding"] = {k: coder[k] for k in ("method", "epsilon", "n_nonzero", "error_weight")}
    return {_RENAMED.get(key, key.removeprefix("_")): value for key, value in fields.items()}


def _sparse(fields: Record, version: int, build: Build) -> Record:
    fits = fields["fits_"]
    given = [fit["model"]["data"] for fit in fits]
    return {key: value for key, value in fields.items() if key[0] != "_" and key != "fits_"} | {
        "X": given[0]["given_X"],
        "y": np.hstack([data["given_y"] for data in given]),
        "y_is_vector": fields.get("_y_is_vector"),
        "sample_weight": given[0]["given_weights"],
        "groups": None,
        "row_weights": given[0]["given_weights"],
        "fits": [_fit(fit, version, build) for fit in fits],
    }


def _fit(fit: Record, version: int, build: Build) -> Record:
    model, options = fit["model"], fit["options"]
    data, basis = model["data"], model["basis"]
    settings = {key: value for key, value in options.items() if key != "noise_std"}
    return {
        "settings": {"rivals": (), "max_vectors": None, "sample_kernel": False}
        | settings
        | {"likelihood": _likelihood(model)},
        "seed": fit["seed"],
        "kernel": basis.get("kernel", fit["tuning"]["kernel"]),
        "prior": model["prior"],
        "location": data["location"],
        "scale": data["scale"],
        "bases": {
            "indices": basis["indices"],
            "terms": basis.get("terms"),
            "origins": basis.get("origin"),
        },
        "search": _search(fit, version),
        "optimum": _optimum(fit),
        "draws": fit["variables"],
        "sample_stats": fit["statistics"],
        "diagnostics": fit["diagnostics"],
        "elbo": fit["elbo"],
        "correction": _correction(fit),
        "conventions": _conventions(fit, build),
    }


def _likelihood(model: Record) -> Named:
    if n_classes := model["data"]["n_classes"]:
        return Named("likelihoods.Categorical", {"n_classes": n_classes})
    noise = model["noise_std"]
    fixed = {} if noise is None else {"sigma": np.reshape(noise, (-1, 1))}
    return Named(f"likelihoods.{_LIKELIHOODS[model['family']]}", fixed)


def _optimum(fit: Record) -> Record:
    """Undo the standardisation of y. For Student-t noise, its unit was the noise's scale."""
    model, solution = fit["model"], fit["solution"]
    mode, scale = solution["mode"], model["data"]["scale"]
    jacobian = model["data"]["weights"].sum() * np.log(scale).sum()
    cholesky, point = mode["cholesky"], {}
    if model["family"] == "student_t":
        if model["noise_std"] is None:
            point["sigma"] = np.log(scale[0])
        point["nu"] = np.log(max(model["nu"] - _LEAST_NU, 1e-12))
    return {
        "bases": solution["bases"],
        "functions": solution["latents"],
        "precisions": solution["precisions"],
        "basis_means": solution["means"],
        "basis_scales": solution["scales"],
        "weights": mode["means"] * scale[:, None],
        "covariance_root": solve_triangular(cholesky, np.eye(len(cholesky)), lower=True).T,
        "variance_unit": mode["noise"] * scale**2,
        "log_parameters": point,
        "log_evidence": float(mode["log_evidence"] - jacobian),
        "history": solution["log"] - [0, 0, 0, jacobian],
        "converged": solution["converged"],
    }


def _search(fit: Record, version: int) -> Record:
    options, tuning = fit["options"], fit["tuning"]
    trials, capped, calibration = tuning["curve"], tuning["capped"], tuning["calibration"]
    if version == 1:  # it did not record the cap that more than two classes imply
        has_cap = options["calibrate"] and options["kernel"] is not None
        is_capped = bool(has_cap and fit["model"]["data"]["n_classes"] > 2)
        trials = trials and trials | {"capped": np.full(len(trials["se"]), is_capped)}
        capped = capped or is_capped
    if calibration is not None:
        correction = _held_out(fit)
        calibration = calibration | {"correction": correction, "function_share": 0 * correction}
    return {
        "penalty": tuning["cost"],
        "capped": capped,
        "dense": False,
        "n_rows": tuning["n_rows"],
        "trials": trials,
        "calibration": calibration,
    }


def _held_out(fit: Record) -> np.ndarray:
    """Return an exponent, the noise's squared scale in y's units, or a variance of log rates."""
    model, correction = fit["model"], fit["tuning"]["calibration"]["correction"]
    if model["family"] == "poisson":
        return np.log1p(correction)
    return correction * model["data"]["scale"] ** 2 if model["family"] == "gaussian" else correction


def _correction(fit: Record) -> Record:
    """Every engine's predictions took the held-out correction, and the fitted noise stayed."""
    result: Record = {"likelihood": None, "function_variance": 0.0, "scatter_variance": 0.0}
    model, calibration = fit["model"], fit["tuning"]["calibration"]
    if calibration is None:
        return result
    data, held_out = model["data"], _held_out(fit)
    if n_classes := data["n_classes"]:
        exponent = float(held_out[0] if fit["variables"] is None else min(held_out[0], 1.0))
        counts = np.bincount(data["given_y"][data["rows"], 0], data["weights"], n_classes)
        tempered = {"n_classes": n_classes, "exponent": exponent, "counts": counts}
        return result | {"likelihood": Named("likelihoods.Categorical", tempered)}
    if model["family"] != "poisson":
        fitted = fit["posterior"]["noise"]
        widening = stdtrit(max(calibration["n_held_out"] - 1, 1), 0.975) / ndtri(0.975)
        held_out = np.maximum(fitted, held_out) * widening**2 - fitted
    return result | {"scatter_variance": held_out[:, None]}


def _conventions(fit: Record, build: Build) -> Record:
    model, variables, basis = fit["model"], fit["variables"], fit["posterior"]["basis"]
    local = _local_part(build(basis["kernel"])) if "kernel" in basis else None
    result: Record = {"is_local": local is not None, "thin": None, "far": None}
    result["familiarity"] = _familiarity(fit, local, build)
    if not model["data"]["n_classes"]:
        result["far"] = _far(fit)
    elif variables is not None:
        count = 0 if model["width_sd"] else int(np.prod(variables["w"].shape[:2]))
        result["thin"] = count // _MOST_CLASS_DRAWS + 1
    return result


def _local_part(kernel: Any) -> Any:
    """Return the stationary terms of a sum. Unlike today, none was sought within a product."""
    kind = type(kernel).__name__
    if kind == "Projected":
        part = _local_part(kernel.kernel)
        return part and kernel.replace(kernel=part)
    if kind != "Sum":
        return kernel if kernel.is_stationary else None
    left, right = _local_part(kernel.left), _local_part(kernel.right)
    if left and right:
        return kernel.replace(left=left, right=right)
    return left or (right if right is None or kernel.balance is None else right * kernel.balance)


def _far(fit: Record) -> Record:
    """Return the centre and the sd of y, which set a regressor's variance far from the data."""
    data, family = fit["model"]["data"], fit["model"]["family"]
    y, weights = data["given_y"][data["rows"], 0], data["weights"]
    centre, sd = data["location"], data["scale"]
    if family == "poisson":
        centre, sd = np.average(y, weights=weights), y.std()
    elif family == "student_t":
        centre = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
        sd = np.quantile(abs(y - centre), 0.8, weights=weights, method="inverted_cdf") / 1.2816
        sd = sd or np.average(abs(y - centre), weights=weights)
    return {
        "centre": np.reshape(centre, (-1, 1)),
        "sd": np.reshape(sd, (-1, 1)),
        "drift_power": 2 if family == "gaussian" else 1,
        "is_rate": family == "poisson",
    }


def _familiarity(fit: Record, local: Any, build: Build) -> Record:
    """Return what judged distance: the columns' ranges, and one or two processes at landmarks."""
    data, basis = fit["model"]["data"], fit["posterior"]["basis"]
    X = data["X"][np.unique(data["groups"], return_index=True)[1]]
    columns = np.arange(X.shape[1])
    if "kernel" not in basis:  # a precomputed kernel's values have no usual range
        columns = basis["indices"] if fit["options"]["kernel"] is None else columns[:0]
    lowest, halves, sds = X.min(axis=0), np.ptp(X, axis=0) / 2, (X - X[:1]).std(axis=0)
    columns, sds = columns[halves[columns] > 0], np.where(sds > 0, sds, np.maximum(abs(X[0]), 1.0))
    kernel = build(Named("kernels.RBF", {"lengthscale": _REACH * np.sqrt(X.shape[1]) * sds}))
    if len(X) > _MOST_ROWS:
        spaced = np.linspace(0, len(X) - 1, _MOST_ROWS).astype(int)
        X = X[np.unique(np.concatenate([spaced, X.argmin(axis=0), X.argmax(axis=0)]))]
    fine = None
    if local is not None and local.is_mercer:
        height = float(local.diag(X[:1])[0])
        kernel = kernel * (local * (1 / height))
        if (amplitude := 0.5 * _energy(fit, local) * height) > 1:
            noise = np.mean(fit["posterior"]["noise"] / data["scale"] ** 2)
            nugget = float(np.clip(noise / amplitude, 1e-10, _NUGGET))
            fine = _cover(X, local * (1 / height), nugget) | {"amplitude": amplitude}
    for _ in range(8):
        coarse = _cover(X, kernel, _NUGGET)
        if coarse["usual"] <= _HIGHEST_USUAL_SHARE:
            break
        kernel = kernel.widened(2.0)
    ranges = {"middles": (lowest + halves)[columns], "half_ranges": halves[columns]}
    return {"columns": columns, **ranges, "coarse": coarse, "fine": fine}


def _energy(fit: Record, local: Any) -> float:
    """Return the function's squared norm for each basis, relative to the variance of y."""
    data, posterior = fit["model"]["data"], fit["posterior"]
    if not len(posterior["noise"]) or posterior["basis"]["terms"] is not None:
        return 0.0
    weights = posterior["mean"][:, 1:] / data["scale"][:, None]
    centres = data["given_X"][posterior["basis"]["indices"]]
    norms = np.sum(weights @ local.matrix(centres, centres) * weights, axis=1)
    return float(norms.mean()) / max(len(fit["solution"]["bases"]), 1)


def _cover(X: np.ndarray, kernel: Any, nugget: float) -> Record:
    """Choose landmarks by a pivoted Cholesky factorisation."""
    factor, left = np.empty((0, len(X))), np.ones(len(X))
    chosen: list[int] = []
    while len(chosen) < min(len(X), _MOST_LANDMARKS) and left.max() > nugget:
        chosen.append(pivot := int(np.argmax(np.round(left / left.max(), 3))))
        row = kernel.matrix(X[pivot : pivot + 1], X)[0] - factor[:, pivot] @ factor
        factor = np.vstack([factor, row / np.sqrt(left[pivot] + nugget)])
        left -= factor[-1] ** 2
    landmarks, identity = X[chosen], np.eye(len(chosen))
    cholesky = np.linalg.cholesky(kernel.matrix(landmarks, landmarks) + nugget * identity)
    whitener = solve_triangular(cholesky, identity, lower=True).T
    left[chosen] = 1 / np.sum(whitener**2, axis=1) - nugget  # judged by the other landmarks
    usual = min(float(np.quantile(left, 0.95)), 0.99) if len(X) > 1 else nugget
    return {"kernel": kernel, "landmarks": landmarks, "whitener": whitener, "usual": usual}
