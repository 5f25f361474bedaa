"""log p(y | model), with the weights, their precisions and the noise all integrated out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy.special import logsumexp
from sklearn.pipeline import Pipeline

from bayeskern.conventions import warn
from bayeskern.graphs.declaration import to_pymc
from bayeskern.inference.annealing import LEAST_SWEEPS, WIDEST_GAP, Estimate, anneal
from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.inference.engines import ENGINES
from bayeskern.inference.target import Target
from bayeskern.model.priors import Prior, as_prior
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import one_blas_thread, require_memory
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.tuning.fitted import Fit
from bayeskern.validation.display import Displayed
from bayeskern.validation.engines import as_type_ii, engine_of, own_step, prepared, restated
from bayeskern.validation.jobs import check_counts, repeatable
from bayeskern.validation.refitting import fit_rows

HIGHEST_SE = 1.0

_SMC_CHAINS = 4
_WIDEST_SMC_SPREAD, _MOST_SMC_WEIGHTS = 0.5, 12


@dataclass(frozen=True, repr=False)
class MarginalLikelihood(Displayed):
    """An estimate of log p(y | model), in the units of y.

    Attributes
    ----------
    log_z, se : float
        The estimate and its Monte Carlo standard error, in nats.
    bounds : (float, float)
        Typical results of single runs up from the prior and down from the posterior, which err
        in opposite directions. For ``method="smc"``, the lowest and the highest chain.
    doubt : str or None
        Why the estimate is unreliable, if it is.
    conditional_on : list of str
        What was taken from the data and not integrated out.
    prior : Prior
    """

    log_z: float
    se: float
    bounds: tuple[float, float]
    doubt: str | None
    conditional_on: list[str]
    prior: Prior

    @property
    def reliable(self) -> bool:
        """Whether the runs agree well enough for ``se`` to be believed."""
        return self.doubt is None

    def _sections(self) -> list[str | pd.DataFrame]:
        sections: list[str | pd.DataFrame] = [
            f"log p(y | model) = {self.log_z:.2f} ± {self.se:.2f}, under the {self.prior.name} "
            "prior."
        ]
        if self.conditional_on:
            sections.append(f"Conditional on {'; '.join(self.conditional_on)}.")
        return sections + ([f"Unreliable: {self.doubt}"] if self.doubt else [])


@reported
def marginal_likelihood(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    width_prior: float | None = None,
    method: str = "annealing",
    tolerance: float = 0.2,
    max_sweeps: int = 200_000,
    particles: int = 2_000,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> MarginalLikelihood:
    """Estimate log p(y | model), with the weights, precisions and noise integrated out.

    Parameters
    ----------
    estimator : RVR, RVC, ARDRegressor or ARDClassifier, or a pipeline that ends in one
        It names the model, and need not be fitted. Independent outputs' results are summed.
    X, y, sample_weight : array or DataFrame
    width_prior : float, optional
        Integrates out the kernel's overall width too, under a normal prior of this sd on its
        logarithm. By default the estimator's own.
    method : {"annealing", "smc"}
        Annealing of the collapsed sampler, or ``pm.sample_smc`` on the PyMC graph, which is
        independent of it but suits only a dozen bases or so.
    tolerance : float
        The standard error, in nats, at which annealing stops.
    max_sweeps : int
        The most sweeps of the sampler that annealing may spend on each output.
    particles : int
        For each of SMC's four chains.
    random_state, n_jobs, progressbar
        As for `compare`.

    Returns
    -------
    MarginalLikelihood
        An unreliable estimate says so, and raises a `SamplingWarning`.
    """
    if method not in ("annealing", "smc"):
        raise ValueError(f"method must be 'annealing' or 'smc'; got {method!r}.")
    if not tolerance > 0:
        raise ValueError(f"tolerance must be a positive number of nats; got {tolerance!r}.")
    if not max_sweeps >= LEAST_SWEEPS:
        raise ValueError(f"max_sweeps must be at least {LEAST_SWEEPS:,}; got {max_sweeps!r}.")
    check_counts(2, particles=particles)
    if width_prior is not None and not 0 < width_prior <= 5:
        raise ValueError(f"width_prior must lie above 0 and at most 5; got {width_prior!r}.")
    estimator, problem = prepared(estimator, X, y, sample_weight)
    step, rng = own_step(estimator), np.random.default_rng(random_state)
    fitted = fit_rows(repeatable(as_type_ii(estimator), rng), problem, np.arange(len(problem.y)))
    result = integrate(
        fitted,
        rng,
        engine=engine_of(step, ENGINES[step.inference]),
        prior=as_prior(step.prior),
        width_prior=width_prior or getattr(step, "width_prior", None),
        tolerance=tolerance,
        max_sweeps=int(max_sweeps),
        particles=particles if method == "smc" else None,
        n_jobs=n_jobs,
        progressbar=progressbar,
    )
    if result.doubt:
        message = f"The marginal likelihood is unreliable: {result.doubt}"
        warn(message, SamplingWarning)
    return result


def integrate(
    fitted: Any,
    rng: np.random.Generator,
    *,
    tolerance: float = 0.2,
    max_sweeps: int = 200_000,
    particles: int | None = None,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
    **changes: Any,
) -> MarginalLikelihood:
    """Integrate a fitted estimator's model, on the same bases, with any changes to its options."""
    fits, estimates, conditions = own_step(fitted).fits_, [], []
    run = partial(run_jobs, description="Annealing", n_jobs=n_jobs, progressbar=progressbar)
    for fit in fits:
        options, model = restated(fit, **changes)
        model, start = options.engine.prepared(model, fit.posterior.optimum)
        size = 4.0 * model.n_bases * len(model.data.X)
        require_memory(size, f"Annealing {model.n_bases:,} bases", "Lower max_centres.")
        conditions += _conditions(fit, model)
        if particles is not None:
            estimates.append(_by_smc(model, particles, rng, n_jobs))
            continue
        with one_blas_thread():
            target = Target(model, model.start() | start.point)
            estimates.append(
                anneal(target, start, rng, tolerance / len(fits) ** 0.5, max_sweeps, run)
            )
    if isinstance(fitted, Pipeline) and len(fitted) > 1:
        conditions.append("the pipeline's earlier steps, as fitted")
    log_z, errors, lower, upper, _ = np.transpose(estimates)
    se, bounds, doubt = float(np.linalg.norm(errors)), (float(sum(lower)), float(sum(upper))), None
    if particles is not None:
        if model.n_bases * model.n_functions > _MOST_SMC_WEIGHTS:
            doubt = (
                f"with more than {_MOST_SMC_WEIGHTS} weights SMC's chains can agree on a value "
                "that is far too low. Use method='annealing'."
            )
        elif np.max(errors) * _SMC_CHAINS**0.5 > _WIDEST_SMC_SPREAD:
            doubt = (
                f"SMC's chains range from {bounds[0]:.1f} to {bounds[1]:.1f}, and may all be too "
                "low. Raise particles, or use method='annealing'."
            )
    elif np.max(np.abs(upper - lower)) > WIDEST_GAP:
        doubt = (
            f"annealing up from the prior gives {bounds[0]:.1f}, and down from the posterior "
            f"{bounds[1]:.1f}. Raise max_sweeps."
        )
    elif se > max(HIGHEST_SE, tolerance):
        doubt = f"its standard error is {se:.1f} nats. Raise max_sweeps."
    conditions = list(dict.fromkeys(conditions))
    return MarginalLikelihood(float(log_z.sum()), se, bounds, doubt, conditions, model.prior)


def _conditions(fit: Fit, model: SparseModel) -> list[str]:
    kernel, fitted, data, conditions = fit.options.kernel, model.basis.kernel, model.data, []
    if kernel is not None and fitted is not None:
        kernel = fit.options.form_of(fitted)
        if kernel.awaits_data:
            conditions.append("the kernel's projection or centre, learnt from these rows")
        learnt = kernel.free_parameters()
        widths = [path for path in learnt if path in kernel.widths()]
        if widths and model.kernel_prior:
            conditions.append("the learnt width as the centre of the width's prior")
            if np.hstack([fitted.lookup(path) for path in widths]).size > 1:
                conditions.append("the learnt ratios between the kernel's widths")
            learnt = [path for path in learnt if path not in widths]
        if learnt:
            conditions.append(f"the kernel's {', '.join(learnt)}, learnt from these rows")
        n_all = len(data.centre_rows) * (len(kernel.terms()) if fit.options.union else 1)
        if model.n_bases < n_all:
            conditions.append(
                f"a choice of {model.n_bases:,} of the {n_all:,} centres, which may favour "
                "those that type-II ML kept"
            )
    if not data.n_classes and (model.fit_intercept or model.parameter_priors):
        conditions.append("y's mean and sd, which place the priors of the level and the noise")
    return conditions


def _by_smc(
    model: SparseModel, particles: int, rng: np.random.Generator, n_jobs: int | None
) -> Estimate:
    import pymc as pm

    tree = pm.sample_smc(
        particles,
        model=to_pymc({"": (model, None)}),
        chains=_SMC_CHAINS,
        cores=effective_n_jobs(n_jobs),
        random_seed=int(rng.integers(2**31)),
        progressbar=False,
        compute_convergence_checks=False,
    )
    stages = tree.sample_stats["log_marginal_likelihood"].values.reshape(_SMC_CHAINS, -1)
    padded = [np.hstack(list(chain)).astype(np.float64) for chain in stages]
    chains = np.array([values[~np.isnan(values)][-1] for values in padded])
    log_z = logsumexp(chains) - np.log(_SMC_CHAINS)
    return Estimate(log_z, chains.std(ddof=1) / _SMC_CHAINS**0.5, chains.min(), chains.max())
