"""log p(y | model), with every parameter integrated out."""

from typing import Any

import numpy as np

from bayeskern.conventions import warn
from bayeskern.inference.annealing import LEAST_SWEEPS
from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.runtime.progress import reported
from bayeskern.validation import integration
from bayeskern.validation.engines import prepared
from bayeskern.validation.jobs import check_counts, is_graph, refuse_data
from bayeskern.validation.marginal_result import MarginalLikelihood

SEARCHED = "the settings that a search chose by their fit to y"


@reported
def marginal_likelihood(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    y_std: Any = None,
    censored: Any = None,
    exposure: Any = None,
    width_prior: float | None = None,
    method: str = "annealing",
    tolerance: float = 0.2,
    max_sweeps: int = 200_000,
    particles: int = 2_000,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> MarginalLikelihood:
    """Estimate log p(y | model), with the weights, the noise and the kernel integrated out.

    Parameters
    ----------
    estimator : one of bayeskern's Bayesian estimators, a pipeline that ends in one, or a pm.Model
        It names the model, and need not be fitted. Each parameter that its kernel leaves out gets
        the prior of ``sample_kernel=True``. A ``pm.Model`` needs no X and y.
    X, y, sample_weight : array or DataFrame
    groups, y_std, censored, exposure : array, optional
        As for the estimator's ``fit``.
    width_prior : float, optional
        Integrates out a factor on the kernel's given widths too, under a normal prior of this sd
        on its logarithm. By default the estimator's own.
    method : {"annealing", "smc"}
        Annealing of the collapsed sampler, or ``pm.sample_smc`` on the PyMC graph, which is
        independent of it but suits only a dozen bases or so.
    tolerance : float
        The standard error, in nats, at which annealing stops.
    max_sweeps : int
        The most sweeps of the sampler that annealing may spend on each output and kernel.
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
    rng, count = np.random.default_rng(random_state), particles if method == "smc" else None
    effort = integration.Effort(tolerance, int(max_sweeps), count, n_jobs, progressbar)
    facts = {"y_std": y_std, "censored": censored, "exposure": exposure}
    if is_graph(estimator):
        refuse_data(
            X=X, y=y, sample_weight=sample_weight, groups=groups, **facts, width_prior=width_prior
        )
        result = integration.of_graph(estimator, rng, effort)
    else:
        result = integration.of_estimator(
            *prepared(estimator, X, y, sample_weight, groups, **facts), rng, effort, width_prior
        )
        if hasattr(estimator, "best_estimator_"):
            result = integration.tuned_to(result, SEARCHED)
    if result.doubt:
        warn(f"The marginal likelihood is unreliable: {result.doubt}", SamplingWarning)
    return result
