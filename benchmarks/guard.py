"""Default fits on real tables and on known functions, to hold a change against.

    python benchmarks/guard.py record FILE PART... [--data FOLDER] [--only TEXT]
    python benchmarks/guard.py compare BEFORE AFTER

Record once with another commit's package on PYTHONPATH, and once with this one. A part is an
estimator and a set of cases, such as RVR:small or RVR+mcmc:truths.
FOLDER may hold uci/ and more/, as tables.py reads.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import problems
import tables
from harness import Row, on_processor, print_table, summaries
from scipy.special import expit
from sklearn.metrics import log_loss, root_mean_squared_error

import bayeskern as bk

SMALL = 1_600  # training rows
MOST_TEST_ROWS = 2_000

# Chosen by their names and sizes alone, before the default was designed.
UNSEEN = {
    "regression": {
        "Boston": partial(tables.encoded, "MASS", "Boston", "medv"),
        "prestige": partial(tables.encoded, "carData", "Prestige", "prestige", "census"),
        "crime": partial(tables.encoded, "Ecdat", "Crime", "crmrte", "county"),
        "Windsor houses": partial(tables.encoded, "AER", "HousePrices", "price"),
        "teaching": partial(tables.encoded, "AER", "TeachingRatings", "eval", "prof"),
        "births": partial(tables.encoded, "openintro", "babies", "bwt", "case"),
        "young men's wages": partial(tables.encoded, "Ecdat", "Males", "wage", "nr"),
        "wives' hours": partial(tables.encoded, "Ecdat", "Workinghours", "hours"),
    },
    "classes": {
        "Titanic": partial(tables.encoded, "carData", "TitanicSurvival", "survived"),
        "arrests": partial(tables.encoded, "carData", "Arrests", "released"),
        "Chile": partial(tables.encoded, "carData", "Chile", "vote"),
        "scat": partial(tables.encoded, "modeldata", "scat", "Species"),
    },
}

# Name: a function on the unit cube, and its columns.
TRUTHS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "smooth": (lambda U: np.sin(6 * U[:, 0]) + 1.5 * U[:, 1], 2),
    "kink": (lambda U: 2 * np.abs(3 * U[:, 0] - 1) - 1.5, 1),
    "step": (lambda U: 2.0 * (U[:, 0] > 0.4) + U[:, 1] - 1.5, 2),
    "ridge": (lambda U: 1.5 * np.tanh(3 * (U[:, 0] - U[:, 1] + (U[:, 2] - 0.5) / 2)), 8),
}
TRUTH_ROWS, TRUTH_NOISE = {20: 48, 70: 24, 200: 16, 2_000: 8}, 0.3  # rows: seeds


def cases(name: str, folder: str | None) -> dict[str, Callable[[], tables.Split]]:
    """Return the tables of a set: small, large, classes, unseen or unseen-classes."""
    if name.startswith("unseen"):
        return UNSEEN["classes" if name.endswith("classes") else "regression"]
    if name == "classes":
        small = problems.TUNING_CLASSIFICATION | problems.HELD_BACK_CLASSIFICATION
        found = {key: partial(_split, load) for key, load in small.items() if key != "Pima"}
        whole = tables.CLASSIFICATION | tables.HELD_BACK_CLASSIFICATION
        return found | {f"{key}, whole": load for key, load in whole.items()}
    small = problems.TUNING_REGRESSION | problems.HELD_BACK_REGRESSION
    found = {key: partial(_split, load) for key, load in small.items()}
    found |= tables.REGRESSION | tables.HELD_BACK_REGRESSION
    if folder:
        found |= tables.uci_tables([f"{folder}/uci"]) | tables.plain_tables(Path(folder, "more"))
    return found


def _split(load: Callable[[], problems.Pair]) -> tables.Split:
    return tables.split(*load())


def on_table(estimator: str, data: tables.Split) -> Row:
    X, y, X_test, y_test = data
    tested = np.random.default_rng(0).permutation(len(X_test))[:MOST_TEST_ROWS]
    X_test, y_test = X_test[tested], y_test[tested]
    model = _estimator(estimator)
    row = {"rows": len(X), "seconds": on_processor(partial(model.fit, X, y))[1]}
    row["vectors"] = max(getattr(model, "n_vectors_", 1), 1)
    if hasattr(model, "predict_proba"):
        labels = np.union1d(y, y_test)
        chances = np.zeros((len(y_test), len(labels)))
        chances[:, np.searchsorted(labels, model.classes_)] = model.predict_proba(X_test)
        return row | {"error": log_loss(y_test, chances, labels=labels)}
    row["error"] = root_mean_squared_error(y_test, model.predict(X_test))
    if hasattr(model, "predict_interval"):
        row["log score"] = model.predict_distribution(X_test).log_density(y_test).mean()
        row["cover"] = bk.metrics.coverage(y_test, *model.predict_interval(X_test))
        row["likelihood"] = model.likelihood_.name
    return row


def _estimator(name: str) -> Any:
    if name.endswith("+mcmc"):
        short = {"inference": "mcmc", "draws": 200, "tune": 100, "thin": 1}
        return _estimator(name.removesuffix("+mcmc")).set_params(**short)
    if not name.startswith("CatBoost"):
        return getattr(bk, name)(random_state=0)
    import catboost

    return getattr(catboost, name)(thread_count=1, verbose=False, allow_writing_files=False)


def on_truth(estimator: str, truth: str, n_rows: int) -> Row:
    """Score the 95% band of the function, or of the logit."""
    (function, n_columns), found = TRUTHS[truth], []
    for seed in range(TRUTH_ROWS[n_rows]):
        rng, model = np.random.default_rng(seed), _estimator(estimator)
        X = rng.random((n_rows + 200, n_columns))
        f = function(X)
        y = f + TRUTH_NOISE * rng.standard_normal(len(X))
        if hasattr(model, "predict_proba"):
            y = rng.random(len(X)) < expit(f)
        model.set_params(chains=1).fit(X[:n_rows], y[:n_rows])
        draws = model.predict_draws(X[n_rows:]).values[0]
        band, f = np.quantile(draws, [0.025, 0.975], axis=0), f[n_rows:]
        square = np.mean((draws.mean(axis=0) - f) ** 2)
        found.append([bk.metrics.coverage(f, *band), square, draws.var(axis=0).mean()])
    cover, square, variance = np.mean(found, axis=0)
    return {"cover": cover, "error": square**0.5, "sd / error": (variance / square) ** 0.5}


def record(path: Path, parts: list[str], folder: str | None, only: str) -> None:
    found = json.loads(path.read_text()) if path.exists() else {}
    for part in parts:
        estimator, name = part.split(":")
        is_labelled = estimator in ("RVC", "GPC", "CatBoostClassifier")
        X, y = problems.ripley() if is_labelled else bk.datasets.make_sinc(random_state=0)
        _estimator(estimator).fit(X, y)  # loads the compiled code
        rows = found.setdefault(part, {})
        if name == "truths":
            for truth, count in product(TRUTHS, TRUTH_ROWS):
                rows[f"{truth}, {count} rows"] = on_truth(estimator, truth, count)
        for table, load in cases(name, folder).items() if name != "truths" else ():
            if not any(text in table for text in only.split(",")):
                continue
            data = load()
            if name not in ("small", "large") or (len(data[0]) < SMALL) == (name == "small"):
                rows[table] = on_table(estimator, data)
                path.write_text(json.dumps(found))
        path.write_text(json.dumps(found))


def compare(before: dict[str, Any], after: dict[str, Any]) -> None:
    for part, now in after.items():
        estimator, name = part.split(":")
        kind = "Regressor" if estimator.endswith("R") else "Classifier"
        old, peer = before.get(part, {}), before.get(f"CatBoost{kind}:{name}", {})
        rows = [{"case": case} | _beside(now[case], old.get(case), peer.get(case)) for case in now]
        ratios = [column for column in rows[0] if "×" in column and all(column in r for r in rows)]
        print_table(part, [*rows, *summaries(rows, *ratios)])


def _beside(now: Row, old: Row | None, peer: Row | None) -> Row:
    row = dict(now)
    if old:
        shared = [key for key in ("error", "seconds", "vectors") if key in now]
        row |= {f"{key} ×": now[key] / old[key] for key in shared}
        row |= {"old cover": old["cover"]} if "cover" in now else {}
        row |= {"score gained": now["log score"] - old["log score"]} if "log score" in now else {}
    if peer:
        row["error × CatBoost"] = max(now["error"] / peer["error"], tables.LEAST_RATIO)
        row["seconds × CatBoost"] = now["seconds"] / peer["seconds"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("rest", nargs="+")
    parser.add_argument("--data")
    parser.add_argument("--only", default="", help="parts of tables' names, between commas")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.command == "record":
        record(arguments.file, arguments.rest, arguments.data, arguments.only)
    else:
        compare(*(json.loads(Path(p).read_text()) for p in (arguments.file, arguments.rest[0])))


if __name__ == "__main__":
    main()
