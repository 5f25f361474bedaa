"""Are the function's band, the noise and a sampled fit's intervals as wide as they should be?"""

import sys
import warnings
from collections.abc import Callable

import numpy as np
import problems
from harness import print_header, print_row

import bayeskern as bk

SEEDS, SPLITS = 10, 3


def borehole(U: np.ndarray) -> np.ndarray:
    lowest = np.array([0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855])
    highest = np.array([0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045])
    well, reach, upper, upper_head, lower, lower_head, length, conductivity = (
        lowest + U * (highest - lowest)
    ).T
    log = np.log(reach / well)
    losses = 1 + 2 * length * upper / (log * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log * losses)


def ishigami(U: np.ndarray) -> np.ndarray:
    a, b, c = (np.pi * (2 * U - 1)).T
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def branin(U: np.ndarray) -> np.ndarray:
    a, b = 15 * U[:, 0] - 5, 15 * U[:, 1]
    return (b - 0.1292 * a**2 + 1.5915 * a - 6) ** 2 + 9.602 * np.cos(a) + 10


def friedman(U: np.ndarray) -> np.ndarray:
    a, b, c, d, e = U.T
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


# Name: a function on the unit cube, its columns, the rows, and the noise's sd.
FUNCTIONS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int, int, float]] = {
    "sinc, 40 rows": (lambda U: np.sinc((20 * U[:, 0] - 10) / np.pi), 1, 40, 0.1),
    "sinc, 120 rows": (lambda U: np.sinc((20 * U[:, 0] - 10) / np.pi), 1, 120, 0.1),
    "sinc, 1,000 rows": (lambda U: np.sinc((20 * U[:, 0] - 10) / np.pi), 1, 1_000, 0.1),
    "sine, 60 rows": (lambda U: np.sin(12 * U[:, 0]), 1, 60, 0.1),
    "kink, 150 rows": (lambda U: np.abs(3 * U[:, 0] - 1), 1, 150, 0.1),
    "chirp, 200 rows": (lambda U: np.sin(20 * U[:, 0] ** 2), 1, 200, 0.3),
    "line, 100 rows": (lambda U: U[:, 0], 1, 100, 0.1),
    "Friedman 1, 240 rows": (friedman, 5, 240, 1.0),
    "borehole, 80 runs": (borehole, 8, 80, 0.0),
    "Ishigami, 150 runs": (ishigami, 3, 150, 0.0),
    "Branin, 40 runs": (branin, 2, 40, 0.0),
    "Friedman 1, 100 runs": (friedman, 5, 100, 0.0),
}


def function_bands() -> None:
    print_header("function", "band covers %", "worst seed %", "interval covers %", "noise / truth")
    for name, (function, n_columns, n_rows, noise) in FUNCTIONS.items():
        found = []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            X = rng.random((n_rows + 300, n_columns))
            f = function(X)
            y = f + noise * rng.standard_normal(len(X))
            model = bk.RVR(random_state=0, chains=2).fit(X[:n_rows], y[:n_rows])
            band = np.quantile(model.predict_draws(X[n_rows:]), [0.025, 0.975], axis=(0, 1))
            found.append(
                [
                    100 * bk.metrics.coverage(f[n_rows:], *band),
                    100 * bk.metrics.coverage(y[n_rows:], *model.predict_interval(X[n_rows:])),
                    model.noise_std_ / (noise or np.nan),
                ]
            )
        band, interval, ratio = np.mean(found, axis=0)
        print_row(name, band, np.min(found, axis=0)[0], interval, ratio if noise else "")


def sampled_tables(sets: dict, kernel: str | None = None) -> None:
    print_header(
        "data", "sampled cover %", "type-II cover %", "type-II noise", "posterior's 95% range"
    )
    short = {"chains": 2, "draws": 150, "tune": 150, "thin": 1, "random_state": 0, "n_jobs": 1}
    for name, load in sets.items():
        X, y = load()
        found = []
        for train, test in problems.splits(X, SPLITS):
            fast = bk.RVR(kernel).fit(X[train], y[train])
            full = bk.RVR(kernel, inference="mcmc", **short).fit(X[train], y[train])
            covers = (
                100 * bk.metrics.coverage(y[test], *model.predict_interval(X[test]))
                for model in (full, fast)
            )
            ends = np.quantile(full.idata_["posterior"]["sigma"], [0.025, 0.975])
            found.append([*covers, fast.noise_std_, *ends])
        *figures, lower, upper = np.mean(found, axis=0)
        print_row(name, *figures, f"{lower:.3g} to {upper:.3g}")


def main() -> None:
    warnings.simplefilter("ignore")  # short chains
    parts = {
        "bands": function_bands,
        "tables": lambda: sampled_tables(problems.TUNING_REGRESSION),
        "rough": lambda: sampled_tables(problems.TUNING_REGRESSION, "matern12"),
        "held-back": lambda: sampled_tables(problems.HELD_BACK_REGRESSION),
    }
    for name in sys.argv[1:] or parts:
        print(f"\n### {name}")
        parts[name]()


if __name__ == "__main__":
    main()
