"""Predictions, evidences and times over likelihood × engine × prior, to hold a change against.

Run it with a file's name on one commit to record them, and on another to compare.
"""

import json
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from harness import on_processor, print_table

import bayeskern as bk

X, Y = bk.datasets.make_sinc(80, random_state=0)
NEW = np.linspace(-9, 9, 13)[:, None]
_rng = np.random.default_rng(0)
TARGETS = {
    "gaussian": Y,
    "student_t": Y + 3.0 * (np.arange(len(Y)) % 10 == 0),
    "poisson": _rng.poisson(np.exp(1 + 2 * Y)),
    "2 classes": Y + 0.2 * _rng.normal(size=len(Y)) > 0.1,
    "3 classes": np.digitize(Y + 0.2 * _rng.normal(size=len(Y)), [0.0, 0.3]),
}
PRIORS = {
    "evidence": ["ard", "lasso", "ridge"],
    "mcmc": ["ard", "horseshoe"],
    "vi": ["student_t"],
    "nuts": ["ridge"],
}


def measure(likelihood: str, engine: str, prior: str) -> dict[str, list[float] | float]:
    is_labelled = likelihood.endswith("classes")
    make = bk.RVC if is_labelled else partial(bk.RVR, likelihood=likelihood)
    settings = {"chains": 2, "draws": 300, "thin": 1, "random_state": 0, "n_jobs": 1}
    model = make(bk.kernels.RBF(2.0), prior=prior, inference=engine, calibrate=False, **settings)
    _, seconds = on_processor(lambda: model.fit(X, TARGETS[likelihood]), 1 + (engine != "nuts"))
    if is_labelled:
        mean = model.predict_proba(NEW)[:, -1]
        sd = np.sqrt(mean * (1 - mean))
    else:
        mean, sd = model.predict(NEW, return_std=True)
    return {"mean": [*mean], "sd": [*sd], "evidence": model.log_evidence_, "seconds": seconds}


def main() -> None:
    warnings.simplefilter("ignore")
    path, found = Path(sys.argv[1]), {}
    for likelihood, engine in product(TARGETS, sys.argv[2:] or PRIORS):
        for prior in PRIORS[engine]:
            try:
                found[f"{likelihood}, {engine}, {prior}"] = measure(likelihood, engine, prior)
            except ValueError as refusal:
                print(refusal, file=sys.stderr)
    if not path.exists():
        path.write_text(json.dumps(found))
        return
    before = json.loads(path.read_text())
    rows = [
        {
            "case": case,
            "largest shift, in sd": np.max(abs(np.subtract(now["mean"], old["mean"]) / old["sd"])),
            "sd ratio": np.median(np.divide(now["sd"], old["sd"])),
            "evidence gained": now["evidence"] - old["evidence"],
            "time ratio": now["seconds"] / old["seconds"],
        }
        for case, now in found.items()
        if (old := before.get(case))
    ]
    print_table("Against the record", rows)


if __name__ == "__main__":
    main()
