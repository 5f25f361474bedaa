"""From the flags to named estimators: ours, and scikit-learn's baselines."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import product
from typing import Any

from bayeskern.cli.console import tell
from bayeskern.cli.parser import DEFAULT_KERNEL
from bayeskern.cli.tables import Dataset
from bayeskern.estimators import GPC, GPR, RVC, RVR, ARDClassifier, ARDRegressor
from bayeskern.kernels import Kernel
from bayeskern.kernels.formulas import parse_formula
from bayeskern.likelihoods import Ordinal
from bayeskern.model.priors import NAMED_PRIORS

_TYPE_II_PRIORS = [name for name, prior in NAMED_PRIORS.items() if prior.method]


def parse_kernel(formula: str) -> Kernel | None:
    """Return the kernel of a formula such as ``rbf(2) + linear``; None for "none"."""
    try:
        return None if formula.strip().lower() == "none" else parse_formula(formula)
    except ValueError as error:
        raise ValueError(f"{error} --kernel also takes {DEFAULT_KERNEL} and none.") from None


def our_models(args: Namespace, data: Dataset, kernels: Sequence[str]) -> dict[str, Any]:
    """Return an estimator for each kernel, prior and engine, named by what was asked for."""
    is_regression = data.schema.task == "regression"
    models, passed_over = {}, {}
    for formula, prior, engine in product(kernels, args.prior or [None], args.engine or [None]):
        allows_type_ii = (prior or "ard") in _TYPE_II_PRIORS
        if engine == "evidence" and not allows_type_ii:
            passed_over[prior] = (
                f"--engine evidence fits the priors {', '.join(_TYPE_II_PRIORS)}, not {prior}. "
                "mcmc, nuts and vi fit every prior."
            )
            continue
        settings = {
            "prior": prior or "ard",
            "inference": engine or ("evidence" if allows_type_ii else "mcmc"),
            "calibrate": not args.no_calibrate,
            "draws": args.draws,
            "chains": args.chains,
            "thin": args.thin,
            "random_state": args.seed,
            "n_jobs": args.jobs,
        }
        is_default = formula.strip().lower() == DEFAULT_KERNEL
        kernel = None if is_default else parse_kernel(formula)
        is_linear = kernel is None and not is_default
        if args.likelihood == "ordinal" or args.order:
            if is_regression or args.likelihood not in (None, "ordinal"):
                raise ValueError("--likelihood ordinal and --order are for classes in an order.")
            order = args.order and [label.strip() for label in ",".join(args.order).split(",")]
            settings["likelihood"] = Ordinal(order=order or None)
        elif args.likelihood not in (None, "auto") and not is_regression:
            raise ValueError(
                f"--likelihood {args.likelihood} is for regression. If the target was taken for "
                "classes, add --task regression."
            )
        elif args.likelihood:
            settings["likelihood"] = args.likelihood
        if args.noise and not is_regression:
            raise ValueError("--noise is for regression.")
        if args.noise:
            settings["noise"] = args.noise
        if kernel is not None:
            kernel.with_column_names(data.schema.feature_names).validate(data.X.shape[1])
        if is_linear:
            model = (ARDRegressor if is_regression else ARDClassifier)(**settings)
        elif prior == "gp":
            model = (GPR if is_regression else GPC)(kernel, **settings)
        else:
            model = (RVR if is_regression else RVC)(kernel, **settings)
        label = "sparse linear" if is_linear else formula.strip()
        models[", ".join(part for part in (label, prior, engine) if part)] = model
    if not models:
        raise ValueError(" ".join(passed_over.values()))
    for message in passed_over.values():
        tell(message)
    return models
