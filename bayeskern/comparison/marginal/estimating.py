"""log p(y | model), with every parameter integrated out."""

from typing import Any

import numpy as np

from bayeskern.comparison.engines import prepared
from bayeskern.comparison.marginal import integration
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.refitting import is_graph, refuse_data
from bayeskern.estimators.conditions import among
from bayeskern.estimators.regression import SparseRegressor
from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.mcmc.annealing import LEAST_SWEEPS
from bayeskern.runtime.progress import reported
from bayeskern.support.conventions import warn
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import check_counts


@reported
@documented(SparseRegressor.fit)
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
    trials: Any = None,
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
    estimator : estimator, pipeline or pm.Model
        One of bayeskern's Bayesian estimators, alone or at the end of a pipeline. It names the
        model, and need not be fitted. Each parameter that its kernel leaves out gets the prior of
        ``sample_kernel=True``. A ``pm.Model`` needs no X and y.
    groups : array of shape (n_samples,), optional
        Each group has a random intercept.
    width_prior : float, optional
        Integrates out a factor on the kernel's given widths too, under a normal prior of this sd
        on its logarithm. By default the estimator's own.
    method : {"annealing", "smc"}, default='annealing'
        Annealing of the collapsed sampler, or ``pm.sample_smc`` on the PyMC graph, which is
        independent of it but suits only a dozen bases or so.
    tolerance : float, default=0.2
        The standard error, in nats, at which annealing stops.
    max_sweeps : int, default=200000
        The most sweeps of the sampler that annealing may spend on each output and kernel.
    particles : int, default=2000
        For each of SMC's four chains.
    random_state : int or Generator, default=0
        Seeds the runs.

    Returns
    -------
    MarginalLikelihood
        An unreliable estimate says so, and raises a `SamplingWarning`.

    References
    ----------
    Neal (2001). Annealed importance sampling. *Statistics and Computing* 11, 125–139.

    Grosse, Ghahramani and Adams (2015). Sandwiching the marginal likelihood using bidirectional
    Monte Carlo. arXiv:1511.02543.

    Examples
    --------
    >>> X = rng.normal(size=(60, 3))
    >>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
    >>> real, idle = (bk.marginal_likelihood(bk.ARDRegressor(), X[:, [j]], y) for j in (0, 1))
    >>> real.log_z - idle.log_z > 50
    True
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
    facts = among(locals())
    if is_graph(estimator):
        refuse_data(
            X=X, y=y, sample_weight=sample_weight, groups=groups, **facts, width_prior=width_prior
        )
        result = integration.of_graph(estimator, rng, effort)
    else:
        given = prepared(estimator, X, y, sample_weight, groups, **facts)
        result = integration.of_estimator(*given, rng, effort, width_prior)
        if hasattr(estimator, "best_estimator_"):
            result = integration.tuned_to(result, integration.SEARCHED)
    if result.doubt:
        warn(f"The marginal likelihood is unreliable: {result.doubt}", SamplingWarning)
    return result
