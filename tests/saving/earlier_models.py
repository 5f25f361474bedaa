"""What the last release of format 2 said of its own files, near the data and far from it.

Only that release can run this script, which wrote saved/earlier. Tests use `observed`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bayeskern as bk
from bayeskern import kernels as k

FOLDER = Path(__file__).parent / "saved"
NEAR = np.array([[0.3, -0.5, 0.8], [-2.0, 0.9, 0.1]])
ROWS = np.vstack([NEAR * factor for factor in (1, 2, 4, 7, 40)])
METHODS = "predict_proba", "predict_interval", "predict_variance", "unfamiliarity"
ATTRIBUTES = "noise_std_", "nu_", "alpha_", "log_evidence_", "relevance_", "history_"


def flat(value):
    if isinstance(value, pd.DataFrame):
        value = value.drop(columns="action", errors="ignore").iloc[[0, -1]]
    if isinstance(value, list):
        return [number for part in value for number in flat(part)]
    return np.asarray([] if value is None else value, dtype=float).ravel().tolist()


def rows_for(model, rows):
    if hasattr(model, "feature_names_in_"):
        return pd.DataFrame(rows, columns=model.feature_names_in_)
    return np.resize(rows, (len(rows), model.n_features_in_))


def observed(model):
    """Return lists of numbers by name."""
    if isinstance(model, bk.Forecaster):
        return {"paths": flat(model.simulate(4)[:3]), "predict": flat(model.predict(4, True))}
    rows = rows_for(model, ROWS)
    result = {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}
    result |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if not hasattr(model, "classes_"):
        result["predict"] = model.predict(rows, return_std=True)
    result["predict_draws"] = model.predict_draws(rows)[-1, -1]
    for name, draws in model.idata_.posterior.items():
        if name.split("::")[-1] in ("w", "intercept", "sigma", "nu"):
            result[name] = draws.mean("draw")[-1]
    return {name: flat(value) for name, value in result.items()}


def main():
    rng, few = np.random.default_rng(0), {"draws": 12, "chains": 2, "tune": 20, "random_state": 0}
    X = rng.normal(size=(30, 3))
    counts = rng.poisson(np.exp(1.5 + np.sin(X[:, 0])) * rng.gamma(2, 0.5, 30))
    y, kernel = 50 + 10 * np.sin(X[:, 0]) + rng.standard_t(3, 30), k.RBF(2.0)
    robust = {"kernel": kernel, "likelihood": "student_t", "max_centres": 6}
    more = {
        "poisson_nuts": bk.RVR(
            kernel, likelihood="poisson", inference="nuts", max_centres=6, **few
        ).fit(X, counts),
        "student_mcmc": bk.RVR(**robust, inference="mcmc", **few).fit(X, y),
        "wide": bk.RVR(k.RBF(6.0), noise_std=0.01).fit(X, X[:, 0] ** 2, np.arange(30) % 3),
        "scaled_sum": bk.RVC(2 * (kernel + k.Linear(1.0))).fit(X, y > 50),
        "long_chains": bk.ARDClassifier(inference="mcmc", thin=1, **few | {"draws": 513}).fit(
            X[:, :1], y > 50
        ),
        "student_forecaster": bk.Forecaster(bk.RVR(**robust), lags=2, n_paths=20).fit(y),
    }
    for name, model in more.items():
        bk.save(model, FOLDER / "earlier" / f"{name}.nc")
    paths = [
        path
        for pattern in ("v2/rv*", "v2/ard*", "v2/forecaster*", "earlier/*")
        for path in sorted(FOLDER.glob(f"{pattern}.nc"))
    ]
    expected = {f"{p.parent.name}/{p.name}": observed(bk.load(p)) for p in paths}
    (FOLDER / "earlier" / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
