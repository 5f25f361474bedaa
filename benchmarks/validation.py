"""The check's error rates and cost, and the speed and calibration of marginal likelihoods.

Run ``python benchmarks/validation.py [study ...]``. The studies are ``verdicts``, ``cost``,
``marginal`` and ``calibration``, which run by default, and ``kernels``. ``REPEATS=4`` in the
environment gives ``verdicts`` and ``calibration`` four times as many data sets.
"""

import logging
import os
import sys
import warnings
from dataclasses import replace
from functools import partial

import dynesty
import numpy as np
import pandas as pd
import pymc as pm
from harness import on_processor, print_setting, print_table, summaries
from scipy import linalg, special, stats
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1

import bayeskern as bk
from bayeskern.graphs.declaration import to_pymc
from bayeskern.kernels import RBF, Matern, Periodic

SEEDS, REPEATS = 20, int(os.environ.get("REPEATS", "1"))
TRUTHS = {
    "periodic": Periodic(lengthscale=0.7, period=1.7),
    "smooth": RBF(1.0),
    "rough": Matern(2.0, nu=0.5),
}
QUIET = {"n_jobs": 1, "progressbar": False}


def linear(n_columns, n_true, count, rng):
    X = rng.normal(size=(count, n_columns))
    return X, X[:, :n_true] @ np.array([2.0, -1.5, 1.0])[:n_true] + rng.normal(size=count)


def waves(count, rng):
    X = rng.uniform(-3, 3, (count, 3))
    return X, 2 * np.sin(X[:, 0]) + X[:, 1] + rng.normal(size=count)


def sinc(count, rng):
    X = rng.uniform(-10, 10, (count, 1))
    return X, 10 * np.sinc(X[:, 0] / np.pi) + rng.normal(size=count)


# An estimator, its number of rows, their source with noise of sd 1, and the true columns.
FAMILIES = [
    (bk.ARDRegressor(), 200, partial(linear, 10, 3), 3),
    (bk.ARDRegressor(noise_std=1.0), 60, partial(linear, 2, 1), 1),
    (bk.ARDRegressor(prior="ridge", noise_std=1.0), 100, partial(linear, 3, 3), 3),
    (bk.RVR(RBF(2.5)), 100, sinc, None),
    (bk.RVR(Matern(3.0, nu=0.5)), 100, waves, None),
    (bk.ARDRegressor(calibrate=False), 40, partial(linear, 100, 3), 3),
    (bk.ARDRegressor(calibrate=False), 80, partial(linear, 60, 3), 3),
    (bk.RVR(RBF(0.6), calibrate=False), 80, waves, None),
]


def known_answers(model, X, y, source, n_true, rng):
    """Return whether each question is sound (0), a failure (1) or between (NaN).

    The check has no part in it: new rows judge the predictions, the truth and a sampled fit's size
    judge the parameters, and a longer estimate of the marginal likelihood judges the evidence.
    """
    fast, exact = (
        clone(model).fit(X, y),
        clone(model).set_params(inference="mcmc", thin=1).fit(X, y),
    )
    fresh = source(1_000, rng)
    densities = [own.predict_distribution(fresh[0]).log_density(fresh[1]) for own in (exact, fast)]
    loss, noise = np.mean(densities[0] - densities[1]), abs(np.log(fast.noise_std_))
    n_wrong = 0 if n_true is None else len(set(fast.relevance_) ^ set(range(n_true)))
    size = fast.n_vectors_ / exact.n_vectors_
    gap = abs(fast.log_evidence_ - bk.marginal_likelihood(model, X, y, tolerance=0.5).log_z)
    answers = {
        "predictions": (abs(loss) < 0.05, loss > 0.2),
        "parameters": (
            noise < 0.15 and not n_wrong and size < 1.5,
            fast.noise_std_ < 0.6 or n_wrong >= 10 or size > 3,
        ),
        "evidence": (gap < 3.5, gap > 7),
    }
    return {
        name: 0 if sound else 1 if failed else np.nan for name, (sound, failed) in answers.items()
    }


def verdicts():
    records = []
    for k, (model, count, source, n_true) in enumerate(FAMILIES):
        for seed in range(5 * REPEATS):
            rng, own = (
                np.random.default_rng([k, seed]),
                clone(model).set_params(random_state=0, **QUIET),
            )
            X, y = source(count, rng)
            found = bk.check_evidence(own, X, y, random_state=seed, **QUIET).verdicts
            for question, answer in known_answers(own, X, y, source, n_true, rng).items():
                records.append((question, answer, found[question]))
    rows = []
    for question, own in pd.DataFrame(records, columns=["q", "answer", "verdict"]).groupby(
        "q", sort=False
    ):
        sound, failed = (own["verdict"][own["answer"] == answer] for answer in (0, 1))
        alarms = ["overconfident", "disagrees"]
        row = {"question": question, "sound": len(sound), "false alarms": sound.isin(alarms).sum()}
        row |= {"failures": len(failed), "caught": failed.isin(alarms).sum()}
        rows.append(row | {"inconclusive": sum(own["verdict"] == "inconclusive")})
    print_table(f"Verdicts on {len(records) // 3} data sets", rows)


def sinc_graph(X, y):
    with pm.Model() as model:
        basis = bk.kernel_basis(RBF(2.5), X, center=True)
        sigma = pm.HalfNormal("sigma", y.std())
        f = pm.Normal("level", y.mean(), y.std()) + basis @ bk.sparse_weights(
            "w", basis=basis, scale=sigma
        )
        pm.Normal("y", f, sigma, observed=y)
    return model


def cost():
    rng = np.random.default_rng(0)
    cases = {
        "Linear, 300 × 10": (bk.ARDRegressor(), linear(10, 3, 300, rng)),
        "Sinc, 300 rows": (bk.RVR(RBF(2.5)), sinc(300, rng)),
        "Friedman 1, 300 rows, default": (bk.RVR(), make_friedman1(300, noise=1, random_state=0)),
        "Sinc, 100 rows, `GPR`": (bk.GPR(RBF()), sinc(100, rng)),
        "Iris": (bk.RVC(), load_iris(return_X_y=True)),
    }
    times = {}
    for name, (model, (X, y)) in cases.items():
        sampler = clone(model.set_params(random_state=0, **QUIET)).set_params(inference="mcmc")
        bk.check_evidence(
            clone(model).set_params(draws=8, tune=8), X[::5], y[::5], cv=2
        )  # loads code
        times[name] = partial(sampler.fit, X, y), partial(bk.check_evidence, model, X, y)
    data, running = sinc(100, rng), {"cores": 1, "progressbar": False, "random_seed": 0}
    times["Sinc, 100 rows, a graph"] = (
        lambda: bk.sample(sinc_graph(*data), **running),
        lambda: bk.check_evidence(sinc_graph(*data)),
    )
    rows = []
    for name, tasks in times.items():
        fit, check = (on_processor(task)[1] for task in tasks)
        rows.append({"data": name, "sampled fit, s": fit, "check, s": check, "ratio": check / fit})
    print_table("The check beside one sampled fit", rows + summaries(rows, "ratio")[1:])


def by_smc(model, X, y, exact, most_seconds):
    """Double the particles until two chains are within 0.3 nats. Return one's error and time."""
    fit = clone(model).fit(X, y).fits_[0]
    evenly = fit.model.take(fit.model.spread_centres(fit.options.engine.max_centres))
    graph, particles = to_pymc({"": (replace(evenly, prior=fit.options.prior), None)}), 500
    settings = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
    while True:
        task = partial(pm.sample_smc, particles, model=graph, chains=2, random_seed=0, **settings)
        tree, seconds = on_processor(task)
        stages = tree.sample_stats["log_marginal_likelihood"].values.reshape(2, -1)
        chains = [np.hstack(list(chain)).astype(float) for chain in stages]
        error = np.sqrt(np.mean([(own[~np.isnan(own)][-1] - exact) ** 2 for own in chains]))
        if error <= 0.3 or seconds > most_seconds / 2:
            return error, seconds / 2
        particles *= 2


def by_nesting(log_likelihood, from_cube, size):
    """Return dynesty's log Z, and its time to an error of 0.3. That falls as 1/√(live points)."""
    sampler = dynesty.NestedSampler(
        log_likelihood, from_cube, size, nlive=100, rstate=np.random.default_rng(0)
    )
    _, seconds = on_processor(partial(sampler.run_nested, print_progress=False))
    return sampler.results.logz[-1], seconds * (sampler.results.logzerr[-1] / 0.3) ** 2


def half_cauchy(cube):
    return np.tan(np.pi * cube / 2)


def nested_process(X, y, median):
    """The model of ``GPR(RBF())``, with f and the level integrated out."""
    squares, centre, residuals = (X - X.T) ** 2, np.eye(len(y)) - 1 / len(y), y - y.mean()

    def log_likelihood(values):
        width, tau, sigma = values
        K = np.exp(-squares / (2 * width**2))
        K += K.mean() - K.mean(axis=0) - K.mean(axis=1)[:, None]
        try:
            root = linalg.cholesky(
                tau**2 * K + 1 + centre + 1 / len(y), lower=True, check_finite=False
            )
        except linalg.LinAlgError:
            return -1e300
        scores = linalg.solve_triangular(root, residuals, lower=True, check_finite=False) / sigma
        return -scores @ scores / 2 - np.log(sigma * np.sqrt(2 * np.pi) * root.diagonal()).sum()

    def from_cube(u):
        return (
            median * np.exp(2 * special.ndtri(u[0])),
            3 * half_cauchy(u[1]),
            y.std() * half_cauchy(u[2]),
        )

    return by_nesting(log_likelihood, lambda u: np.array(from_cube(u)), 3)


def nested_ard(X, y):
    """The model of ``ARDRegressor()`` on standardised columns."""
    columns, size = stats.zscore(X), X.shape[1]

    def log_likelihood(values):
        scores = (y - values[1] - columns @ values[2 : 2 + size]) / values[0]
        return -scores @ scores / 2 - len(y) * np.log(values[0] * np.sqrt(2 * np.pi))

    def from_cube(u):
        sigma, tau, share = (
            y.std() * half_cauchy(u[0]),
            half_cauchy(u[-2]),
            1 - (1 - u[-1]) ** (5 / size),
        )
        # The middle of each unit interval is the atom.
        tails = np.minimum(np.minimum(u[2:-2], 1 - u[2:-2]) / share, 0.5)
        w = sigma * tau * special.stdtrit(4, tails) * np.sign(0.5 - u[2:-2])
        return np.array([sigma, y.mean() + sigma * special.ndtri(u[1]), *w, tau, share])

    return by_nesting(log_likelihood, from_cube, size + 4)


def marginal():
    rng = np.random.default_rng(0)
    table, curve = linear(10, 3, 300, rng), sinc(300, rng)
    cases = [
        ("10 columns, `ARDRegressor()`", bk.ARDRegressor(), table, ["dynesty"]),
        ("10 columns, ridge prior", bk.ARDRegressor(prior="ridge"), table, ["SMC"]),
        ("Sinc, `GPR(RBF())`", bk.GPR(RBF()), curve, ["dynesty"]),
        ("Sinc, `RVR(RBF(2.5))`, 40 centres", bk.RVR(RBF(2.5), max_centres=40), curve, ["SMC"]),
    ]
    rows = []
    for name, model, (X, y), peers in cases:
        estimate = partial(bk.marginal_likelihood, model, X, y, **QUIET)
        exact = estimate(tolerance=0.15).log_z
        runs = [on_processor(partial(estimate, tolerance=0.3, random_state=s)) for s in range(1, 6)]
        seconds = [own for _, own in runs]
        ours = {"our error": np.sqrt(np.mean([(own.log_z - exact) ** 2 for own, _ in runs]))}
        ours |= {"median s": np.median(seconds), "worst s": max(seconds)}
        for peer in peers:
            if peer == "SMC":
                error, theirs = by_smc(model, X, y, exact, 20)
            else:
                is_process = isinstance(model, bk.GPR)
                log_z, theirs = nested_process(X, y, X.std()) if is_process else nested_ard(X, y)
                error = abs(log_z - exact)
            is_short = bool(error > (0.3 if peer == "SMC" else 1.0))
            ratio = f"{'over ' * is_short}{theirs / np.median(seconds):.0f}"
            rows.append(
                {"model": name}
                | ours
                | {"peer": peer, "its error": error, "its s": theirs, "ratio": ratio}
            )
    print_table("A marginal likelihood to 0.3 nats, at 300 rows", rows)


def drawn_from(kind, X, rng):
    """Draw y from a candidate's own priors, by their definitions."""
    columns, sigma, tau = stats.zscore(X), half_cauchy(rng.random()), half_cauchy(rng.random())
    if kind == "ard":
        included = rng.random(X.shape[1]) < rng.beta(1, X.shape[1] / 5)
        f = columns @ (tau * included * rng.standard_t(4, X.shape[1]))
    elif kind == "ridge":
        f = columns @ rng.normal(0, tau / np.sqrt(X.shape[1]), X.shape[1])
    else:
        width = X[:, 0].std() * rng.lognormal(0, 2)
        f = 3 * tau * rng.multivariate_normal(np.zeros(len(X)), RBF(width)(X[:, :1]), method="eigh")
    return sigma * (f - f.mean() + rng.normal() + rng.normal(size=len(X)))


def calibration():
    models = {
        "ard": bk.ARDRegressor(),
        "ridge": bk.ARDRegressor(prior="ridge"),
        "gp": bk.GPR(RBF(columns=[0])),
    }
    chances, is_true = [], []
    for seed in range(60 * REPEATS):
        rng, truth = np.random.default_rng(seed), list(models)[seed % 3]
        y = drawn_from(truth, X := rng.normal(size=(25, 6)), rng)
        found = [
            bk.marginal_likelihood(own, X, y, tolerance=0.3, **QUIET) for own in models.values()
        ]
        chances += list(special.softmax([own.log_z for own in found]))
        is_true += [name == truth for name in models]
    frame = pd.DataFrame({"p": chances, "true": is_true})
    rows = [
        {
            "probability": f"{own.left:g}–{own.right:g}",
            "models": len(part),
            "mean": part["p"].mean(),
            "right": part["true"].mean(),
        }
        for own, part in frame.groupby(
            pd.cut(frame["p"], [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0001], right=False), observed=True
        )
    ]
    print_table(
        f"Model probabilities on {len(frame) // 3} data sets from three models in turn", rows
    )


def kernel_trial(truth, seed):
    """Return the table for 100 noisy values of one draw of a Gaussian process."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (100, 1))
    y = rng.multivariate_normal(np.zeros(100), TRUTHS[truth](X) + 0.1**2 * np.eye(100))
    kernels = {"periodic": Periodic(), "smooth": RBF(), "rough": Matern(nu=0.5)}
    return bk.compare(kernels, X, y, progressbar=False).table


def kernels():
    rows = []
    for truth in TRUTHS:
        tables = [kernel_trial(truth, seed) for seed in range(SEEDS)]
        own = pd.DataFrame([table.loc[truth] for table in tables])
        rows.append(
            {
                "function": truth,
                "first": sum(own["difference"] == 0),
                "within one se of the paired difference": sum(
                    -own["difference"] <= own["difference_se"]
                ),
                "within one se of its score": sum(-own["difference"] <= own["se"]),
            }
        )
    print_table(f"Where compare puts the matching kernel, in {SEEDS} seeds", rows)


if __name__ == "__main__":
    print_setting()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    studies = {study.__name__: study for study in (verdicts, cost, marginal, calibration, kernels)}
    for chosen in sys.argv[1:] or list(studies)[:-1]:
        studies[chosen]()
