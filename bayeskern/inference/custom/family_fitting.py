"""One fit from start to finish, under a Student-t or Poisson likelihood."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.graphs.model import to_pymc
from bayeskern.inference.building import design_for
from bayeskern.inference.custom.family_optimum import optimum
from bayeskern.inference.custom.family_tuning import family_model, tune_family
from bayeskern.inference.custom.predictive import posterior_of
from bayeskern.inference.diagnostics import warn_unless_converged
from bayeskern.inference.fitted import Fit, sampled_part
from bayeskern.inference.fitting import warn_unless_settled
from bayeskern.inference.guards import guarded
from bayeskern.inference.nuts import DEFAULT_TUNE, arrays_of
from bayeskern.inference.options import Options
from bayeskern.inference.posterior import Posterior
from bayeskern.model.data import TrainingData
from bayeskern.runtime import one_blas_thread
from bayeskern.tuning.folds import make_folds


def fit_family(
    options: Options,
    data: TrainingData,
    seed: int,
    *,
    cv: Any = None,
    groups: Any = None,
    earlier: Fit | None = None,
    **names: Any,
) -> Fit:
    """As `fit`. An ``earlier`` fit lends its tuning."""
    _check_targets(options.likelihood, data.given_y)
    with one_blas_thread():
        if earlier is not None and earlier.tuning.serves(data):
            tuning = earlier.tuning
        else:
            tuning = tune_family(options, data, make_folds(data, cv, groups), thrifty=cv is None)
        model = replace(family_model(options, data, tuning.kernel), **names)
        settings = guarded(options, model, tuning.cost, len(data.X))
        model, solution = optimum(model, design_for(model, options), settings)
        fit = Fit(options, model, tuning, solution, Posterior.at_optimum(model, solution), seed)
    if options.inference != "evidence":
        return _sampled(fit)
    warn_unless_settled(solution)
    return fit


def _check_targets(likelihood: str, y: np.ndarray) -> None:
    if y.shape[1] > 1:
        raise ValueError(
            f"multi_output='shared' needs likelihood='gaussian'. With {likelihood!r}, use "
            "multi_output='independent'."
        )
    if likelihood == "poisson" and (wrong := y[(y < 0) | (y != np.round(y))]).size:
        raise ValueError(
            f"likelihood='poisson' needs counts: whole numbers from 0, and y has {wrong[0]:g}."
        )


def _sampled(fit: Fit) -> Fit:
    from joblib import effective_n_jobs

    from bayeskern.inference.custom.sampling import run_chains

    options = fit.options
    prior = options.prior if options.inference == "mcmc" else options.prior.continuous()
    model, pilot = sampled_part(replace(fit.model, prior=prior), fit.solution, options.max_centres)
    graph, thin = to_pymc({"": model}), options.thin or 1 if options.inference == "mcmc" else 1
    tree, diagnostics = run_chains(
        graph,
        np.random.default_rng(fit.seed),
        collapse=options.inference == "mcmc",
        draws=options.draws * thin,
        tune=DEFAULT_TUNE if options.tune is None else options.tune,
        chains=options.chains,
        cores=effective_n_jobs(-1 if options.n_jobs is None else options.n_jobs),
        progressbar=options.progressbar,
    )
    warn_unless_converged(diagnostics, "Raise draws.")
    tree = tree.isel(draw=slice(None, None, thin), missing_dims="ignore")
    variables, statistics = arrays_of(tree.posterior, graph), arrays_of(tree.sample_stats)
    if "nu" in variables:
        model = replace(model, nu=float(np.median(variables["nu"])))
    posterior = posterior_of(model, variables)
    return Fit(
        options, model, fit.tuning, pilot, posterior, fit.seed, variables, statistics, diagnostics
    )
