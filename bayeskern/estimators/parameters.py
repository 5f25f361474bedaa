"""The Bayesian estimators' parameters, with their defaults and rules. `RVR` describes them."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from bayeskern.fitting.engines import ENGINES
from bayeskern.likelihoods import Likelihood
from bayeskern.model.priors import Prior
from bayeskern.support import parameters
from bayeskern.support.parameters import BOOLEAN, COUNT, CV, INTEGER, POSITIVE, Rules


@parameters.with_parameters
class CommonParameters:
    _: KW_ONLY
    likelihood: str | Likelihood = "auto"
    prior: str | Prior = "ard"
    inference: str = "evidence"
    calibrate: bool = True
    fit_intercept: bool = True
    cv: Any = None
    max_iter: int = 100_000
    tol: float = 1e-3
    draws: int = 500
    chains: int = 4
    tune: int | None = None
    thin: int | None = None
    vi_method: str = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    progressbar: bool | None = None

    _rules: ClassVar[Rules] = {
        "inference": parameters.one_of(*ENGINES),
        "calibrate": BOOLEAN,
        "fit_intercept": BOOLEAN,
        "multi_output": parameters.one_of("independent", "shared"),
        "noise": parameters.one_of("auto", "constant", "varying"),
        "class_weight": parameters.one_of("balanced")
        | parameters.instance_of(dict, "a dict")
        | None,
        "union": BOOLEAN,
        "sample_kernel": BOOLEAN,
        "width_prior": parameters.number(above=0, at_most=5) | None,
        "max_centres": COUNT | None,
        "max_vectors": COUNT | None,
        "cv": CV,
        "solver": parameters.one_of("sequential", "reestimate"),
        "max_iter": COUNT,
        "tol": POSITIVE,
        "draws": COUNT,
        "chains": COUNT,
        "tune": parameters.integer(0) | None,
        "thin": COUNT | None,
        "vi_method": parameters.one_of("auto", "coordinate", "advi", "fullrank_advi"),
        "n_jobs": INTEGER | None,
        "progressbar": BOOLEAN | None,
    }
