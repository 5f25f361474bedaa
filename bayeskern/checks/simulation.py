"""Simulation-based calibration: does an engine sample the posterior that the graph declares?

If y is drawn from the model, the parameters that made it are one more draw from its posterior, so
their rank among a sound engine's draws is uniform.
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import eval_legendre
from scipy.stats import chi2
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from bayeskern.checks.truths import Ranks, prior_draws, ranks_of
from bayeskern.comparison.refitting import is_graph, refuse_data
from bayeskern.estimators.base import SparseEstimator
from bayeskern.fitting.options import Options
from bayeskern.fitting.steps import fit
from bayeskern.graphs.declaration import to_pymc
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.inference.variables import Variables
from bayeskern.model.data import TrainingData
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.jobs import Checkpoints, Folder, run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import validated
from bayeskern.support.lazy import xr
from bayeskern.support.parameters import check_counts, check_parameters
from bayeskern.support.rows import evenly_spaced

FALSE_ALARMS = 0.01
"""How often a sound engine fails."""

_LEAST_SIMULATIONS, _PROBED_ROWS, _POLYNOMIALS = 20, 3, 4


@reported
@documented()
def sbc(
    estimator: Any,
    X: Any = None,
    n_simulations: int = 200,
    *,
    draws: int | None = None,
    tune: int | None = None,
    n_classes: int = 2,
    n_outputs: int = 1,
    folder: Folder | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> "xr.Dataset":
    """Draw y from the model's PyMC graph many times, refit, and rank the truth among the draws.

    Nothing is tuned on y: the priors stay those of standardised outputs, kernel parameters that
    are left out take a first guess from X, and every row is a centre.

    Parameters
    ----------
    estimator : estimator or pm.Model
        One of bayeskern's Bayesian estimators names the model and the engine; its ``draws``,
        ``chains`` and ``thin`` set the cost. A ``pm.Model`` is sampled as by `bayeskern.sample`,
        with its observed values replaced.
    X : array or DataFrame of shape (n_samples, n_features), optional
        The rows, for an estimator.
    n_simulations : int, default=200
        How many data sets are drawn and fitted.
    draws : int, optional
        For a ``pm.Model``, the draws of its one chain: by default 300.
    tune : int, optional
        For a ``pm.Model``, the warm-up before them: by default 150.
    n_classes : int, default=2
        For a classifier.
    n_outputs : int, default=1
        For a regressor; several outputs share their bases.
    folder : path, optional
        For an estimator: keeps each simulation as it ends, for a later call to go on from.
    random_state : int or Generator, default=0
        Seeds the simulations and the fits.

    Returns
    -------
    xarray.Dataset
        ``rank`` (simulation × quantity) runs from 0 to ``n_draws``. ``p_value`` tests each
        quantity's ranks for uniformity, and ``passed`` is whether all do, at an overall 1% level.
        `bayeskern.plots.plot_ranks` draws it.

    References
    ----------
    Talts, Betancourt, Simpson, Vehtari and Gelman (2018). Validating Bayesian inference algorithms
    with simulation-based calibration. arXiv:1804.06788.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10, 2))
    >>> model = bk.ARDRegressor(inference="mcmc", draws=50, chains=1, thin=1)
    >>> bk.sbc(model, X, n_simulations=20)["rank"].dims
    ('simulation', 'quantity')
    """
    check_counts(_LEAST_SIMULATIONS, n_simulations=n_simulations)
    rng = np.random.default_rng(random_state)
    if is_graph(estimator):
        from bayeskern.checks.truths import simulate

        refuse_data(X=X)
        if folder is not None:
            raise TypeError("folder is for estimators: it cannot tell if a pm.Model has changed.")
        results, described = simulate(estimator, n_simulations, draws, tune, rng, progressbar)
    elif not isinstance(estimator, SparseEstimator):
        raise TypeError(
            f"sbc needs a bayeskern estimator or a pm.Model; got {type(estimator).__name__}."
        )
    elif X is None or draws is not None or tune is not None:
        raise TypeError("For an estimator, give sbc an X, and set draws and tune on the estimator.")
    else:
        checkpoints = None if folder is None else Checkpoints(folder)
        sizes, running = (n_simulations, n_classes, n_outputs), (n_jobs, progressbar, checkpoints)
        results, described = _simulate(clone(estimator), X, sizes, rng, running)
    ranks, n_draws = np.array([list(by_name.values()) for by_name, _ in results]), results[0][1]
    p_values = uniformity((ranks + rng.random(ranks.shape)) / (n_draws + 1))
    variables = {
        "rank": (("simulation", "quantity"), ranks),
        "p_value": ("quantity", p_values),
        "passed": p_values.min() * len(p_values) > FALSE_ALARMS,
        "n_draws": n_draws,
    }
    return xr.Dataset(variables, {"quantity": list(results[0][0])}, described)


def _simulate(
    estimator: Any,
    X: Any,
    sizes: tuple[int, int, int],
    rng: np.random.Generator,
    running: tuple[int | None, bool | None, Checkpoints | None],
) -> tuple[list[Ranks], dict[str, str]]:
    n_simulations, n_classes, n_outputs = sizes
    check_counts(2, n_classes=n_classes)
    check_counts(1, n_outputs=n_outputs)
    check_parameters(estimator)
    X = validated(estimator, X, reset=True, ensure_min_samples=2)
    n_classes, n_outputs = (n_classes, 1) if is_classifier(estimator) else (0, n_outputs)
    if n_classes:
        estimator.classes_ = np.arange(n_classes)
    options, y = _untuned(estimator, X), np.ones((len(X), n_outputs), dtype=int)
    options.likelihood.check(y.T)
    model = options.model(TrainingData.of(X, y, n_classes=n_classes), options.kernel)
    model = replace(model, location=np.zeros(n_outputs), scale=np.ones(n_outputs))
    if not options.engine.crosses_atom:
        model = replace(model, prior=model.prior.continuous(model.n_bases))
    truths = prior_draws(to_pymc({"": (model, None)}), n_simulations, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the ranks are the test
        jobs = list(zip(truths, rng.spawn(n_simulations), strict=True))
        results = run_jobs(partial(_rank, options, model), jobs, "Simulating", *running)
    return results, {"prior": model.prior.name, "inference": options.engine.name}


def uniformity(values: np.ndarray) -> np.ndarray:
    """Return each column's p-value by Neyman's smooth test, which is keen on shifts and widths."""
    degrees = np.arange(1, _POLYNOMIALS + 1)
    means = eval_legendre(degrees, 2 * values[..., None] - 1).mean(axis=0)
    return chi2.sf(len(values) * means**2 @ (2 * degrees + 1), _POLYNOMIALS)


def _untuned(estimator: Any, X: np.ndarray) -> Options:
    options = estimator._options(X)
    kernel, n_terms, likelihood = options.kernel, 1, options.likelihood
    if kernel is not None:
        kernel, n_terms = kernel.initialized(X), len(kernel.terms())
    if (noise := getattr(estimator, "noise_std", None)) is not None:
        likelihood = likelihood.with_noise(np.reshape(noise, (-1, 1)).astype(np.float64))
    engine = replace(options.engine, max_centres=len(X) * n_terms, n_jobs=1, progressbar=False)
    options = replace(options, chooses_likelihood=False, noise="constant")
    return replace(options, kernel=kernel, calibrate=False, engine=engine, likelihood=likelihood)


def _rank(
    options: Options, model: SparseModel, job: tuple[Variables, np.random.Generator]
) -> Ranks:
    """Return the truth's rank in each quantity, and the number of draws that it is among."""
    (truth, rng), n_classes = job, model.data.n_classes
    y = truth["y"][0, 0].astype(int if n_classes else np.float64)
    data = TrainingData.of(model.data.given_X, y, n_classes=n_classes)
    placed = {"location": model.location, "scale": model.scale}
    posterior = fit(options, data, int(rng.integers(2**63)), **placed).graph_draws()  # type: ignore[arg-type]
    true = _quantities(SampledPosterior(model, posterior.optimum, truth), data)
    total = options.engine.chains * options.engine.draws
    return ranks_of(true, _quantities(posterior, data), total // 4, rng)


def _quantities(posterior: SampledPosterior, data: TrainingData) -> Variables:
    """Return functions of each draw that do not depend on the order of the bases."""
    latent = posterior.latent_draws(data.given_X, posterior.averaged)
    shape, variables, y = posterior.shape, posterior.variables, data.given_y.T
    # Only a quantity that involves y catches an engine that ignores the data.
    result = {"log likelihood": posterior.likelihood.log_density(y, latent).sum(axis=(1, 2))}
    names = ["w_global", "w_slab", *posterior.model.basis_inputs, *posterior.model.parameter_priors]
    for name in names:
        if name in variables:
            result[name] = variables[name].reshape(*shape, -1)[..., 0]
    if "w_included" in variables:
        result["active bases"] = variables["w_included"].reshape(*shape, -1).sum(axis=-1)
    result["largest weight"] = np.abs(variables["w"]).reshape(*shape, -1).max(axis=-1)
    for row in evenly_spaced(y.shape[1], _PROBED_ROWS):
        result[f"f at row {row}"] = latent[:, 0, row]
    return result
