"""Hold the engines for declared graphs to the estimators, to NUTS and to the truth.

Run ``python benchmarks/graphs.py [speed] [outliers] [nuts] [step]``. Times are of the processor,
on one thread, after compilation.
"""

import sys
import warnings

import arviz as az
import numpy as np
import pymc as pm
from harness import on_processor, print_header, print_row
from sklearn.datasets import make_friedman1, make_moons
from threadpoolctl import threadpool_limits

import bayeskern as bk
from bayeskern.kernels import RBF

GRID = np.linspace(-9.5, 9.5, 200)[:, None]


def curve(X):
    return np.sinc(X[:, 0] / np.pi)


def seconds(job):
    return on_processor(job, 5)[1]


def by_hand(kernel, X, y, is_logistic):
    with pm.Model() as model:
        basis = bk.kernel_basis(kernel, pm.Data("X", X), center=True)
        w = bk.sparse_weights("w", dims="basis")
        if is_logistic:
            pm.Bernoulli("y", logit_p=pm.Normal("level", 0, 10) + basis @ w, observed=y)
        else:
            sigma = pm.HalfCauchy("sigma", y.std())
            pm.Normal("y", pm.Normal("level", y.mean(), sigma) + basis @ w, sigma, observed=y)
    return model


def speed():
    print_header(
        "Data", "Rows", "Evidence: graph − estimator", "Predictions apart, in posterior sd",
        "Evidence, bases in another order", "Graph, ms", "× `fit`", "× `fit` and `idata_`",
    )  # fmt: skip
    for n_rows in (100, 300, 1_000):
        problems = {
            "sinc": (RBF(2.0), *bk.datasets.make_sinc(n_rows, random_state=1)),
            "Friedman 1": (RBF(1.5), *make_friedman1(n_rows, noise=1, random_state=1)),
            "two moons": (RBF(0.7), *make_moons(n_rows, noise=0.3, random_state=1)),
        }
        for name, (kernel, X, y) in problems.items():
            is_logistic = name == "two moons"
            estimator = (bk.RVC if is_logistic else bk.RVR)(kernel, calibrate=False, chains=2)
            reordered = bk.maximize_evidence(by_hand(kernel, X, y, is_logistic)).attrs
            # The greedy path depends on the order of the bases, and estimators sort their rows.
            order = estimator.fit(X, y).fits_[0].model.data.rows
            X, y = X[order], y[order]
            model = by_hand(kernel, X, y, is_logistic)
            tree, draws = bk.maximize_evidence(model), estimator.fit(X, y).predict_draws(X)
            best, basis = tree["optimum"], kernel(X)
            latent = float(best["level"]) + (basis - basis.mean(axis=0)) @ best["w"].values
            mean = estimator.fits_[0].posterior.latent_mean(X)[0]
            apart = np.sqrt(np.mean((latent - mean) ** 2 / draws.var(["chain", "draw"]).values))
            graph = seconds(lambda model=model: bk.maximize_evidence(model))
            fit = seconds(lambda e=estimator, X=X, y=y: e.fit(X, y))
            both = seconds(lambda e=estimator, X=X, y=y: e.fit(X, y).idata_)
            gap, other = (
                round(own["log_evidence"] - estimator.log_evidence_, 3)
                for own in (tree.attrs, reordered)
            )
            print_row(
                name,
                n_rows,
                gap,
                round(apart, 3),
                other,
                round(1e3 * graph),
                graph / fit,
                graph / both,
            )


def outliers():
    print_header(
        "Rows, 10% of them outliers", "Gaussian RMSE", "Student-t RMSE", "Worst ratio of 8 seeds"
    )
    for n_rows in (100, 400):
        errors = []
        for seed in range(8):
            rng = np.random.default_rng(seed)
            X, y = bk.datasets.make_sinc(n_rows, random_state=rng)
            y[::10] += rng.choice([-1, 1], len(y[::10])) * rng.uniform(2, 6, len(y[::10]))
            fits = [bk.RVR(likelihood=name).fit(X, y) for name in ("gaussian", "student_t")]
            errors.append([np.mean((fit.predict(GRID) - curve(GRID)) ** 2) ** 0.5 for fit in fits])
        plain, robust = np.transpose(errors)
        print_row(n_rows, plain.mean(), robust.mean(), (robust / plain).max())


def nuts():
    print_header("Likelihood", "Type-II from NUTS, in posterior sd: RMS", "Largest", "R-hat")
    rng = np.random.default_rng(0)
    X = rng.uniform(-10, 10, (100, 1))
    targets = {
        "poisson": rng.poisson(np.exp(1 + 2 * curve(X))),
        "student_t": curve(X) + 0.1 * rng.standard_t(3, 100),
    }
    for name, y in targets.items():
        options = {"likelihood": name, "max_centres": 30, "chains": 2, "n_jobs": 1}
        fast = bk.RVR(RBF(2.0), **options).fit(X, y)
        full = bk.RVR(RBF(2.0), inference="nuts", random_state=0, **options).fit(X, y)
        gaps = (fast.predict(GRID) - full.predict(GRID)) ** 2 / full.predict_variance(GRID).weights
        print_row(name, gaps.mean() ** 0.5, gaps.max() ** 0.5, f"{full.diagnostics_['r_hat']:.3f}")


def step():
    print_header(
        "Sampler", "Seconds", "Least ESS", "Divergences", "Largest gap, in Monte Carlo errors"
    )
    X, y = bk.datasets.make_sinc(100, random_state=0)
    with pm.Model():
        basis = bk.kernel_basis(RBF(2.0), X, centres=25, center=True)
        w = bk.sparse_weights("w", "lasso", basis=basis, scale=0.1)
        f = pm.Deterministic("f", pm.Normal("level") + basis @ w)
        noise = pm.HalfNormal("sigma") * pm.math.exp(pm.Normal("tilt", 0, 0.1) * X[:, 0])
        pm.Normal("y", f, noise, observed=y)
        options = {"chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
        trees = bk.sample(**options), pm.sample(target_accept=0.95, **options)
    tables = [az.summary(tree, ["f", "sigma", "tilt"], round_to="none") for tree in trees]
    errors = np.hypot(tables[0]["mcse_mean"], tables[1]["mcse_mean"])
    gap = (np.abs(tables[0]["mean"] - tables[1]["mean"]) / errors).max()
    for name, tree, table in zip(("`bk.sample`", "`pm.sample`"), trees, tables, strict=True):
        spent, diverged = (
            tree["posterior"].attrs["sampling_time"],
            tree["sample_stats"]["diverging"],
        )
        print_row(name, float(spent), round(table["ess_bulk"].min()), int(diverged.sum()), gap)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bk.SamplingWarning)
    with threadpool_limits(1):
        for part in (speed, outliers, nuts, step):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
