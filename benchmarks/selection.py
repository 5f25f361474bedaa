"""Variable selection on wide, correlated columns, beside SuSiE. Run: python benchmarks/selection.py

Each problem has six real effects, which explain from a fifth to three fifths of y's variance.
"""

import argparse
import tracemalloc
from functools import partial

import numpy as np
import pysusie
from enumeration import enumerated
from harness import on_processor, print_setting, print_table
from scipy.signal import lfilter

import bayeskern as bk

SHARES = 0.2, 0.3, 0.45, 0.6


def problem(n_rows, n_columns, seed, n_real=6, correlation=0.95):
    rng, fresh = np.random.default_rng(seed), np.sqrt(1 - correlation**2)
    X = rng.standard_normal((n_rows, n_columns))
    X[:, 0] /= fresh
    X = lfilter([fresh], [1, -correlation], X, axis=1)
    real = rng.choice(n_columns, n_real, replace=False)
    f = X[:, real] @ (rng.choice([-1, 1], n_real) * rng.uniform(0.5, 1.5, n_real))
    noise = f.std() * np.sqrt(1 / SHARES[seed % len(SHARES)] - 1)
    return X, f + noise * rng.standard_normal(n_rows), real


def ours(X, y, **settings):
    model = bk.ARDRegressor(n_jobs=1, random_state=0, progressbar=False, **settings).fit(X, y)
    inclusion = model.summary()["inclusion"].sort_index().to_numpy()
    return inclusion, list(model.credible_sets()["features"])


def susie(X, y):
    fit = pysusie.susie(X, y)
    return fit.pip, fit.sets["cs"] or []


METHODS = {"SuSiE": susie, "default": ours, "mcmc": partial(ours, inference="mcmc")}


def copies_of_x(method, X, y):
    tracemalloc.start()
    method(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / X.nbytes


def wide(n_rows, n_columns, n_seeds):
    counts, seconds = {name: np.zeros(5, int) for name in METHODS}, {name: [] for name in METHODS}
    for seed in range(n_seeds):
        X, y, real = problem(n_rows, n_columns, seed)
        for name, method in METHODS.items():
            (inclusion, sets), time = on_processor(partial(method, X, y))
            sure, holds = inclusion >= 0.9, sum(np.isin(own, real).any() for own in sets)
            found = np.isin(real, np.concatenate([[], *sets])).sum()
            counts[name] += sure[real].sum(), sure.sum(), holds, len(sets), found
            seconds[name].append(time)
    rows = [
        {
            "method": name,
            "real, of columns at 0.9": "{} of {}".format(*counts[name][:2]),
            "sets that hold an effect": "{} of {}".format(*counts[name][2:4]),
            "effects found": counts[name][4],
            "median s": np.median(seconds[name]),
            "time over SuSiE's, median": np.median(np.divide(seconds[name], seconds["SuSiE"])),
            "worst": np.max(np.divide(seconds[name], seconds["SuSiE"])),
            "copies of X": copies_of_x(method, X, y),
        }
        for name, method in METHODS.items()
    ]
    print_table(f"{n_rows:,} × {n_columns:,}, {n_seeds} problems", rows)


def twelve(n_seeds):
    errors = {"default": [], "mcmc": []}
    for seed in range(n_seeds):
        X, y, _ = problem(60, 12, seed + 1, n_real=3, correlation=0.9)
        exact = enumerated(X, y)
        for name, own in errors.items():
            own.append(np.abs(METHODS[name](X, y)[0] - exact).max())
    rows = [{"method": n, "median": np.median(own), "worst": max(own)} for n, own in errors.items()]
    print_table(f"Largest error against enumeration of twelve columns, {n_seeds} problems", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=3, default=[20, 4, 3], help="for each table")
    small, large, narrow = parser.parse_args().seeds
    print_setting()
    for method in METHODS.values():  # which compiles the solvers
        method(*problem(100, 2_100, 3)[:2])
    if small:
        wide(500, 5_000, small)
    if large:
        wide(1_000, 50_000, large)
    if narrow:
        twelve(narrow)
