"""The collapsed sampler's default runs, and its speed beside nutpie and ``pm.sample``.

Run ``python benchmarks/sampling.py [default_runs] [horseshoe] [graphs] [every_table]``. Times are
of the processor, on one thread, after compilation.
"""

import sys
import warnings
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import nutpie
import problems
import pymc as pm
from arviz_stats.base import array_stats
from harness import on_processor, print_table, summaries
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris

import bayeskern as bk
from bayeskern.kernels import RBF

CHAINS, TEST_ROWS = 4, 20
GRAPH_SIZES = (100, 30), (300, 100)


def hand_written(estimator: Any) -> pm.Model:
    """The horseshoe model as an expert would write it: non-centred, on a ready basis matrix."""
    model = estimator.fits_[0].model
    data, (columns, _, _) = model.data, model.standardized()
    with pm.Model() as graph:
        sigma = 1.0 if is_classifier(estimator) else pm.HalfCauchy("sigma", 1.0)
        spread = pm.HalfCauchy("tau", len(columns) ** -0.5) * pm.HalfCauchy(
            "local", 1.0, shape=len(columns)
        )
        w = pm.Deterministic("w", sigma * spread * pm.Normal("z", shape=len(columns)))
        latent = pm.Normal("level", 0.0, 10.0 if is_classifier(estimator) else sigma) + w @ columns
        if is_classifier(estimator):
            pm.Bernoulli("y", logit_p=latent, observed=data.y[0])
        else:
            pm.Normal("y", latent, sigma, observed=(data.y[0] - model.location) / model.scale)
    return graph


def with_nutpie(estimator: Any, X_test: np.ndarray, draws: int) -> tuple[float, np.ndarray, float]:
    """Return the seconds without compilation, the watched draws and the share that diverged."""
    compiled, model = nutpie.compile_pymc_model(hand_written(estimator)), estimator.fits_[0].model
    settings = {"draws": draws, "chains": CHAINS, "cores": 1, "seed": 0, "progress_bar": False}
    trace, seconds = on_processor(lambda: nutpie.sample(compiled, **settings))
    posterior = trace.posterior
    _, means, scales = model.standardized()
    latent = (
        posterior["level"].values[..., None]
        + posterior["w"].values @ ((model.basis.values(X_test) - means) / scales).T
    )
    sigma = None if is_classifier(estimator) else posterior["sigma"].values * model.scale
    values = watched(model.location + model.scale * latent, sigma)
    return seconds, values, float(trace.sample_stats["diverging"].mean())


def watched(latent: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
    """The noise and the function, or the probabilities: quantity × chain × draw."""
    return np.moveaxis(expit(latent) if sigma is None else np.dstack([latent, sigma]), -1, 0)


def race(
    name: str, estimator: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, draws: int = 500
) -> dict[str, Any]:
    estimator.set_params(
        prior="horseshoe", inference="mcmc", calibrate=False, thin=1, n_jobs=1, random_state=0
    )
    estimator.set_params(draws=10).fit(X, y)  # loads the compiled code
    seconds = on_processor(lambda: estimator.set_params(draws=draws).fit(X, y))[1]
    sigma = None if is_classifier(estimator) else estimator.fits_[0].posterior.variables["sigma"]
    ours = watched(estimator.predict_draws(X_test[:TEST_ROWS]).values, sigma)
    their_seconds, theirs, diverged = with_nutpie(estimator, X_test[:TEST_ROWS], draws)
    rates = array_stats.ess(ours).min() / seconds, array_stats.ess(theirs).min() / their_seconds
    gaps = np.abs(ours.mean(axis=(1, 2)) - theirs.mean(axis=(1, 2)))
    errors = np.hypot(array_stats.mcse(ours), array_stats.mcse(theirs))
    row = {
        "data": name,
        "rows": len(X),
        "ours, ESS/s": rates[0],
        "nutpie, ESS/s": rates[1],
        "×": rates[0] / rates[1],
    }
    return row | {
        "nutpie diverged, %": 100 * diverged,
        "largest gap in means, MC errors": np.max(gaps / errors),
    }


def horseshoe() -> None:
    grid = np.linspace(-9.5, 9.5, TEST_ROWS)[:, None]
    rows = [
        race("sinc", bk.RVR(RBF(2.1)), *bk.datasets.make_sinc(size, random_state=0), grid)
        for size in (100, 200)
    ]
    rows.append(
        race(
            "Friedman 1",
            bk.RVR(RBF(3.2)),
            *problems.standardized_split("Friedman 1", 240)[:3],
        )
    )
    rows.append(
        race(
            "diabetes, ARD",
            bk.ARDRegressor(),
            *problems.standardized_split("diabetes", 420)[:3],
            draws=1000,
        )
    )
    rows.append(
        race(
            "Ripley",
            bk.RVC(RBF(0.35)),
            *problems.ripley(),
            problems.ripley("te")[0][::50],
        )
    )
    print_table(
        "Horseshoe: the worst effective draws a second, on one core",
        [*rows, *summaries(rows, "×", worst=min)],
    )


def correlated_columns() -> problems.Pair:
    """500 × 5,000, with neighbours correlated 0.95 and six true columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5_000))
    for j in range(1, X.shape[1]):
        X[:, j] = 0.95 * X[:, j - 1] + (1 - 0.95**2) ** 0.5 * X[:, j]
    weights = np.array([1.0, -1.0, 0.8, -0.6, 0.5, 0.4])
    return X, X[:, 300::820] @ weights + rng.normal(size=500)


def default_run(name: str, model: Any, X: np.ndarray, y: np.ndarray, **given: Any) -> dict:
    model.set_params(inference="mcmc", random_state=0, n_jobs=1)
    brief = {key: values[::5] for key, values in given.items()}
    clone(model).set_params(draws=4, tune=30).fit(X[::5], y[::5], **brief)  # loads compiled code
    seconds, found = on_processor(partial(model.fit, X, y, **given))[1], model.diagnostics_
    row = {"data": name, "rows": len(X), "likelihood": model.likelihood_.name, "seconds": seconds}
    row |= {"R-hat": f"{found['r_hat']:.3f}", "ESS": found["ess"], "thin": found["thin"]}
    print(row, file=sys.stderr)
    return row | {"ESS/s": found["ess"] / seconds}


def default_runs() -> None:
    concrete = problems.sample(bk.datasets.load_concrete(return_X_y=True), 927)
    boston = problems.sample(problems.from_r("MASS", "Boston", "medv"), 455)
    rows = [
        default_run("iris", bk.RVC(), *load_iris(return_X_y=True)),
        default_run("penguins", bk.RVC(), *bk.datasets.load_penguins(return_X_y=True)),
        default_run("concrete", bk.RVR(), *concrete),
        default_run("Boston, horseshoe", bk.RVR(prior="horseshoe"), *boston),
        default_run("5,000 correlated columns", bk.ARDRegressor(), *correlated_columns()),
    ]
    print_table('Default inference="mcmc"', [*rows, *summaries(rows, "ESS/s", worst=min)])


def every_table() -> None:
    """The small tables of the other benchmarks, and the likelihoods that none of them takes."""
    stations = problems.from_r("datasets", "quakes", "stations")
    X, europe = problems.from_r("carData", "BEPS", "Europe")
    cars, mpg = problems.from_r("ISLR", "Auto", "mpg")
    rows = [
        default_run("stations", bk.RVR(likelihood="poisson"), *stations),
        default_run("views on Europe", bk.RVC(likelihood="ordinal"), X, europe // 3),
        default_run("auto mpg, to 30", bk.RVR(), cars, mpg.clip(max=30), censored=mpg > 30),
        default_run("sinc, no noise", bk.RVR(), *bk.datasets.make_sinc(noise=0, random_state=0)),
    ]
    for kind, tables in (
        (bk.RVR, problems.TUNING_REGRESSION | problems.HELD_BACK_REGRESSION),
        (bk.RVC, problems.HELD_BACK_CLASSIFICATION | problems.TUNING_CLASSIFICATION),
    ):
        rows += [default_run(name, kind(), *load()) for name, load in tables.items()]
    print_table("Every table", [*rows, *summaries(rows, "seconds")])


def declared(family: str, n_rows: int, n_bases: int) -> pm.Model:
    """The horseshoe on kernel bases, as a user would declare it."""
    (X, y), rng = bk.datasets.make_sinc(n_rows, random_state=0), np.random.default_rng(0)
    with pm.Model() as model:
        basis = bk.kernel_basis(RBF(2.0), X, n_bases)
        f = basis @ bk.sparse_weights("w", "horseshoe", basis=basis)
        f = pm.Deterministic("f", f if family == "ordinal" else f + pm.Normal("level"))
        if family == "counts":
            pm.Poisson("y", pm.math.exp(f), observed=rng.poisson(np.exp(1 + 2 * y)))
        elif family == "ordinal":
            cuts = pm.Normal("cuts", [-1, 1], 2, transform=pm.distributions.transforms.ordered)
            # The noise shares its seed with X, which makes the grades nearly separable.
            grades = np.digitize(5 * y + rng.logistic(size=n_rows), [0, 2])
            pm.OrderedLogistic("y", f, cuts, observed=grades, compute_p=False)
        else:
            noise = pm.Normal.dist(f, pm.HalfNormal("sigma"))
            pm.Censored("y", noise, 0, None, observed=y.clip(0))
    return model


def graphs() -> None:
    rows = []
    settings = {"draws": 500, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    for (n_rows, n_bases), family in product(GRAPH_SIZES, ("counts", "ordinal", "censored")):
        model = declared(family, n_rows, n_bases)
        row: dict[str, Any] = {"likelihood": family, "rows": n_rows, "bases": n_bases}
        for name, sample in (
            ("bk.sample", bk.sample),
            ("pm.sample", partial(pm.sample, quiet=True)),
        ):
            sample(model=model, **settings | {"draws": 10, "tune": 30})  # fills PyTensor's cache
            tree, seconds = on_processor(partial(sample, model=model, **settings))
            ess = array_stats.ess(np.moveaxis(tree["posterior"]["f"].values, -1, 0)).min()
            row |= {f"{name}, s": seconds, f"{name}, ESS/s": ess / seconds}
        rows.append(row | {"×": row["bk.sample, ESS/s"] / row["pm.sample, ESS/s"]})
    print_table("Users' graphs: the worst effective draws of the function", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bk.SamplingWarning)
    for part in (default_runs, horseshoe, graphs, every_table):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
