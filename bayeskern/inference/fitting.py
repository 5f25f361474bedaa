"""One fit from start to finish: the search, type-II ML, then the engine that was asked for."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayeskern.conventions import warn
from bayeskern.graphs.model import SparseModel
from bayeskern.inference.building import build_model, design_for
from bayeskern.inference.diagnostics import warn_unless_converged
from bayeskern.inference.fitted import Fit, sampled_part
from bayeskern.inference.guards import guarded
from bayeskern.inference.options import Options
from bayeskern.inference.posterior import Posterior
from bayeskern.model.data import TrainingData
from bayeskern.runtime import one_blas_thread
from bayeskern.solvers.evidence import Solution, maximize
from bayeskern.tuning.folds import make_folds
from bayeskern.tuning.search import Tuning, tune


def fit(
    options: Options,
    data: TrainingData,
    seed: int,
    *,
    cv: Any = None,
    groups: Any = None,
    earlier: Fit | None = None,
    **names: np.ndarray | None,
) -> Fit:
    """Fit the model. An ``earlier`` fit to the leading rows lends its tuning and its optimum."""
    with one_blas_thread():
        if earlier is not None and not earlier.tuning.serves(data):
            earlier = None
        if earlier is not None:
            tuning = earlier.tuning
        elif options.calibrate or options.learns_kernel:
            tuning = tune(options, data, make_folds(data, cv, groups), thrifty=cv is None)
        else:
            tuning = Tuning(options.kernel, n_rows=len(data.X))
        model = replace(build_model(options, data, tuning.kernel), **names)  # type: ignore[arg-type]
        settings = guarded(options, model, tuning.cost, len(data.X), tuning.capped)
        start = None if earlier is None else _carried_over(earlier, model)
        if options.inference != "evidence":  # max_iter is then for the engine, not for its start
            settings = replace(settings, max_iter=Options.max_iter)
        solution = maximize(design_for(model, options), model.likelihood, settings, start)
        if options.inference != "evidence":
            return run_engine(options, model, tuning, solution, seed)
        warn_unless_settled(solution)
        return Fit(options, model, tuning, solution, Posterior.at_optimum(model, solution), seed)


def warn_unless_settled(solution: Solution) -> None:
    if not solution.converged:
        message = f"Type-II ML had not converged after {len(solution.log)} steps. Raise max_iter."
        warn(message, ConvergenceWarning)


def run_engine(
    options: Options, model: SparseModel, tuning: Tuning, pilot: Solution, seed: int
) -> Fit:
    """Sample or approximate the posterior, starting from a type-II optimum."""
    from bayeskern.inference.mcmc import sample_collapsed
    from bayeskern.inference.nuts import sample_nuts
    from bayeskern.inference.vi import approximate

    prior = options.prior if options.inference == "mcmc" else options.prior.continuous()
    model, pilot = sampled_part(replace(model, prior=prior), pilot, options.max_centres)
    rng, elbo = np.random.default_rng(seed), None
    statistics: dict[str, np.ndarray] = {}
    if options.inference == "mcmc":
        variables, diagnostics = sample_collapsed(model, pilot, options, rng)
        warn_unless_converged(diagnostics, "Raise draws, or thin (the sweeps for each draw).")
    elif options.inference == "nuts":
        variables, statistics, diagnostics = sample_nuts(model, options, rng)
        warn_unless_converged(diagnostics, "Use inference='mcmc', or raise tune and draws.")
    else:
        variables, elbo, diagnostics = approximate(model, pilot, options, rng)
    posterior = Posterior.from_variables(model, variables)
    return Fit(
        options, model, tuning, pilot, posterior, seed, variables, statistics, diagnostics, elbo
    )


def _carried_over(earlier: Fit, model: SparseModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an earlier optimum in terms of a model with more rows."""
    solution, data = earlier.solution, model.data
    bases = solution.bases
    if model.home_rows[0] >= 0:
        old = earlier.model.basis.take(bases)
        bases = data.groups[data.places[old.indices]]
        if old.terms is not None:
            bases = bases + old.terms * (data.groups.max() + 1)
    return bases, solution.latents, solution.precisions
