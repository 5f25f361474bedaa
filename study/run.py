"""When can type-II ML stand in for the posterior? See docs/studies.md for the design.

The replicates are defined here in the script, so that Dask sends their code to its workers.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import summary
from joblib import parallel_config
from scipy import special  # a ufunc imported by name would not unpickle on a worker
from sklearn.exceptions import ConvergenceWarning

import bayeskern as bk
from bayeskern.checks import agreement
from bayeskern.checks.agreement import Support, places
from bayeskern.checks.checked_estimator import CheckedEstimator
from bayeskern.cli.commands import on_cluster
from bayeskern.comparison.marginal import integration
from bayeskern.comparison.verdicts import allows_verdict
from bayeskern.kernels import RBF, Kernel, Matern
from bayeskern.runtime.jobs import Checkpoints, run_jobs
from bayeskern.support.folders import replacing
from bayeskern.validation import Predictions

Record = dict[str, Any]  # nor would a `type` statement

RESULTS = Path(__file__).parent / "results"
TASKS = "regression", "classes"
ENGINES = {"textbook": "textbook", "type-II": "default", "VI": "VI", "MCMC": "MCMC"}
CENTRE = {"rows": 50, "noise": 0.4, "kernel": "RBF", "width": 1, "prior": "ard", "columns": None}
CENTRE["pipeline"] = None
LEVELS: dict[str, list[Any]] = {
    "rows": [20, 150],
    "noise": [0.1, 1],
    "kernel": ["Matérn 3/2", "Matérn 1/2"],
    "width": [0.25, 0.5, 2, "learnt"],
    "prior": ["lasso", "ridge", "horseshoe", "gp"],
    "columns": [10, 40, 160],
    "pipeline": ["default"],
}
TOO_SLOW = "classes", "columns", 160  # for chains this short to mix
SMOOTHNESS = {"Matérn 3/2": 1.5, "Matérn 1/2": 0.5}
TRUE_WIDTH, N_EFFECTS, N_TEST = 0.3, 3, 300
LOGISTIC_SD = np.pi / 3**0.5


class Size(NamedTuple):
    levels: dict[str, list[Any]]
    repeats: dict[str, int]
    draws: int  # of each of two chains; a run that fails its diagnostics is tried again, thinned
    thinning: tuple[int, ...]
    tolerance: float  # of a marginal likelihood, in nats
    max_sweeps: int


SIZES = {
    "full": Size(LEVELS, {"regression": 18, "classes": 9}, 250, (1, 3, 9), 0.7, 6_000),
    "small": Size({"columns": [10]}, {"regression": 2, "classes": 1}, 20, (1,), 5.0, 2_000),
}


def kernel_of(case: Record, factor: float | None) -> Kernel:
    """Return the truth's kind of kernel, at a multiple of its width or with that left to learn."""
    width, nu = factor and factor * TRUE_WIDTH, SMOOTHNESS.get(case["kernel"])
    return RBF(width, per_feature=False) if nu is None else Matern(width, nu, per_feature=False)


def simulate(case: Record, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, the latent function and y, with the test rows first."""
    count = N_TEST + case["rows"]
    if case["columns"]:
        X = rng.normal(size=(count, case["columns"]))
        f = X[:, :N_EFFECTS].sum(axis=1)
    elif case["pipeline"]:  # a kink beside an oblique ramp, which no kernel here would draw
        X = rng.random((count, 3))
        f = np.abs(3 * X[:, 0] - 1) + np.tanh(4 * (X[:, 1] - X[:, 2]))
    else:
        X = rng.random((count, 2))
        covariance = kernel_of(case, 1)(X, X) + 1e-8 * np.eye(count)
        f = np.linalg.cholesky(covariance) @ rng.normal(size=count)
    f = (f - f[:N_TEST].mean()) / f[:N_TEST].std()
    if case["task"] == "regression":
        return X, f, f + case["noise"] * rng.normal(size=count)
    logits = f * LOGISTIC_SD / case["noise"]  # the label is the sign of f plus noise of that sd
    return X, logits, (logits + rng.logistic(size=count) > 0).astype(int)


def estimator_of(case: Record, widening: float = 1) -> Any:
    """But for the default pipeline, every engine is told the right kind of noise."""
    settings = {"prior": case["prior"], "n_jobs": 1}
    if case["pipeline"]:
        return (bk.RVR if case["task"] == "regression" else bk.RVC)(**settings)
    if is_regression := case["task"] == "regression":
        settings |= {"likelihood": "gaussian", "noise": "constant"}
    if case["columns"]:
        return (bk.ARDRegressor if is_regression else bk.ARDClassifier)(**settings)
    is_learnt = case["width"] == "learnt"
    kernel = kernel_of(case, None if is_learnt else widening * case["width"])
    return (bk.RVR if is_regression else bk.RVC)(kernel, sample_kernel=is_learnt, **settings)


def predictive_scores(fit: Any, exact: Predictions, X: np.ndarray, f: np.ndarray) -> Record:
    own = Predictions.of(fit, X, exact.observed)
    ends = np.quantile(fit.predict_draws(X).values, [0.025, 0.975], axis=(0, 1))
    record = {
        "function_coverage": bk.metrics.coverage(f, *ends),
        "distance": agreement.distances(own, exact).mean(),
        "log_score": own.log_density.mean(),
    }
    if own.probabilities is None:
        return record | {"coverage": own.scores()["coverage"].item()}
    stated = own.probabilities[:, 1]
    errs = np.where(stated > 0.5, special.expit(-f), special.expit(f))
    return record | {"stated_error": np.minimum(stated, 1 - stated).mean(), "error": errs.mean()}


def selection_scores(case: Record, fit: Any, sampled: Any) -> Record:
    """Columns are judged by the truth. Kernel bases have none, so the posterior judges them."""
    if case["columns"]:
        real = np.sum(fit.relevance_ < N_EFFECTS)
        return {"false_columns": len(fit.relevance_) - real, "missed_columns": N_EFFECTS - real}
    if case["prior"] != "ard" or fit.inference == "vi":  # no atom at zero
        return {}
    record = {"vectors": fit.n_vectors_}
    if fit is not sampled:
        exact = sampled.fits_[0]
        chosen = places(fit.fits_[0].posterior.basis, exact.model.basis)
        record["unlikely_vectors"] = np.sum(Support.of(exact).together[chosen] < 0.5)
    return record


def evidence_of(fit: Any) -> float:
    return fit.elbo_trace_[-1] if fit.inference == "vi" else fit.log_evidence_


def replicate(job: tuple[Record, int, Record]) -> list[Record]:
    """Return a row for each engine on one data set. A repeat's cases share their random numbers."""
    case, repeat, effort = job
    X, f, y = simulate(case, np.random.default_rng([repeat, TASKS.index(case["task"])]))
    rng = np.random.default_rng([repeat, len(TASKS)])
    test, train = np.split(np.arange(len(y)), [N_TEST])

    def checked(widening: float, columns: int | None) -> CheckedEstimator:
        estimator = estimator_of(case, widening).set_params(chains=2, draws=effort["draws"])
        return CheckedEstimator(estimator, (X[train, :columns], y[train]), rng, 1, False)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the table holds the diagnostics
        own = checked(1, None)
        fits = own.approximations(np.arange(len(train)), own.vi)
        slowness = 2 if case["width"] == "learnt" else 1  # a sampled width mixes more slowly
        for thin in (slowness * own for own in effort["thinning"]):
            fits = own.sampled(fits, thin=thin, tune=effort["draws"] * thin // 3)
            diagnostics = fits["MCMC"].diagnostics_
            if has_mixed := allows_verdict(diagnostics["r_hat"], diagnostics["ess"]):
                break
        exact = Predictions.of(fits["MCMC"], X[test], y[test])
        records = {
            name: predictive_scores(fit, exact, X[test], f[test])
            | selection_scores(case, fit, fits["MCMC"])
            | {"noise_ratio": getattr(fit, "noise_std_", np.nan) / case["noise"]}
            for name, fit in fits.items()
        }
        records["MCMC"] |= {"r_hat": diagnostics["r_hat"], "ess": diagnostics["ess"]}
        records["MCMC"]["has_mixed"] = int(has_mixed)
        if case["width"] != "learnt" and not case["pipeline"]:
            # The rival is simpler: twice the width, or the first half of the columns.
            rival = checked(2, case["columns"] and case["columns"] // 2)
            for name, fit in rival.approximations(np.arange(len(train)), rival.vi).items():
                records[name]["log_evidence"] = evidence_of(fits[name])
                records[name]["log_bayes_factor"] = evidence_of(fits[name]) - evidence_of(fit)
            budget = integration.Effort(
                effort["tolerance"], effort["max_sweeps"], n_jobs=1, progressbar=False, factors=()
            )
            first, second = (
                integration.of_estimator(estimator_of(case, widening), one.problem, rng, budget)
                for one, widening in ((own, 1), (rival, 2))
            )
            records["MCMC"] |= {
                "log_evidence": first.log_z,
                "log_bayes_factor": first.log_z - second.log_z,
                "bayes_factor_se": np.hypot(first.se, second.se),
                "is_reliable": int(first.reliable and second.reliable),
            }
    return [{"engine": ENGINES[name]} | records[name] for name in ENGINES if name in records]


def study(size: Size, folder: Path, n_jobs: int) -> pd.DataFrame:
    """Vary one factor at a time about the centre."""
    changes = [("centre", "centre")]
    changes += [(factor, level) for factor, levels in size.levels.items() for level in levels]
    effort = {name: getattr(size, name) for name in Size._fields[2:]}
    labels = [
        {"task": task, "factor": factor, "level": level, "repeat": repeat}
        for task in TASKS
        for repeat in range(size.repeats[task])
        for factor, level in changes
        if (task, factor, level) != TOO_SLOW
    ]
    # So that a run which is cut short has done the same share of every case.
    labels.sort(key=lambda own: own["repeat"] / size.repeats[own["task"]])
    jobs = [
        (CENTRE | {"task": own["task"], own["factor"]: own["level"]}, own["repeat"], effort)
        for own in labels
    ]
    checkpoints = Checkpoints(folder, settings=Path(__file__).read_bytes())
    found = run_jobs(replicate, jobs, "Studying", n_jobs, None, checkpoints)
    return pd.DataFrame(own | row for own, rows in zip(labels, found, strict=True) for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=SIZES, default="full", help="small is for tests")
    parser.add_argument("--repeats", type=int, nargs=2, metavar=TASKS, help="data sets for a case")
    parser.add_argument("--jobs", type=int, default=-1, help="local processes; by default, all")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder to write to")
    args = parser.parse_args()
    size = SIZES[args.size]
    if args.repeats:
        if min(args.repeats) < 1:
            parser.error("--repeats must be 1 or more.")
        size = size._replace(repeats=dict(zip(TASKS, args.repeats, strict=True)))
    with parallel_config(backend="loky"), on_cluster(args.scheduler):
        results = study(size, args.out / "replicates", args.jobs)
    with replacing(path := args.out / f"{args.size}.csv") as draft:
        results.to_csv(draft, index=False, float_format="%.5g")
    rows = summary.load(path)
    summary.headline(rows).savefig(path.with_suffix(".png"), dpi=100)
    print(summary.references(rows).to_string())


if __name__ == "__main__":
    main()
