"""Simulation-based calibration: does an engine sample the posterior that the graph declares?

If y is drawn from the model, the parameters that made it are one more draw from its posterior, so
their rank among a sound engine's draws is uniform.
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import eval_legendre
from scipy.stats import chi2
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from bayeskern.estimators.base import SparseEstimator
from bayeskern.graphs.declaration import SparseModel, to_pymc
from bayeskern.inference.building import build_model
from bayeskern.inference.posterior import Posterior
from bayeskern.inference.variables import Variables
from bayeskern.model.data import TrainingData
from bayeskern.parameters import check_parameters
from bayeskern.solvers.quadratic import log_softmax
from bayeskern.tuning.fitting import fit
from bayeskern.tuning.options import Options
from bayeskern.validation.engines import require_collapsed
from bayeskern.validation.jobs import check_counts, run_jobs
from bayeskern.validation.metrics import normal_log_density

if TYPE_CHECKING:
    import xarray as xr

FALSE_ALARMS = 0.01
"""How often a sound engine fails."""

_LEAST_SIMULATIONS, _MOST_RANKED_DRAWS, _PROBED_ROWS, _POLYNOMIALS = 20, 99, 3, 4


def sbc(
    estimator: Any,
    X: Any,
    n_simulations: int = 200,
    *,
    n_classes: int = 2,
    n_outputs: int = 1,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> "xr.Dataset":
    """Draw y from the model's PyMC graph many times, refit, and rank the truth among the draws.

    Nothing is tuned on y: the priors stay those of standardised outputs, kernel parameters that
    are left out take a first guess from X, and every row is a centre.

    Parameters
    ----------
    estimator : RVR, RVC, ARDRegressor or ARDClassifier
        It names the model and the engine. ``draws``, ``chains`` and ``thin`` set the cost.
    X : array or DataFrame
    n_simulations : int
    n_classes : int
        For a classifier.
    n_outputs : int
        For a regressor; several outputs share their bases.
    random_state, n_jobs, progressbar
        As for `compare`.

    Returns
    -------
    xarray.Dataset
        ``rank`` (simulation × quantity) runs from 0 to ``n_draws``. ``p_value`` tests each
        quantity's ranks for uniformity, and ``passed`` is whether all do, at an overall 1% level.
        `bayeskern.plots.plot_ranks` draws it.
    """
    import xarray as xr

    if not isinstance(estimator, SparseEstimator):
        raise TypeError(f"sbc needs one of bayeskern's estimators; got {type(estimator).__name__}.")
    require_collapsed(estimator, "sbc")
    check_counts(_LEAST_SIMULATIONS, n_simulations=n_simulations)
    check_counts(2, n_classes=n_classes)
    check_counts(1, n_outputs=n_outputs)
    estimator, rng = clone(estimator), np.random.default_rng(random_state)
    check_parameters(estimator)
    X = validate_data(estimator, X, dtype=np.float64, ensure_min_samples=2)
    options = _untuned(estimator._options(X), X)
    n_classes, n_outputs = (n_classes, 1) if is_classifier(estimator) else (0, n_outputs)
    placeholder = _data(X, np.zeros((len(X), n_outputs), dtype=int), n_classes)
    model = build_model(options, placeholder, options.kernel)
    if options.inference in ("nuts", "vi"):
        model = replace(model, prior=model.prior.continuous())
    truths = _prior_draws(model, n_simulations, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the ranks are the test
        jobs = list(zip(truths, rng.spawn(n_simulations), strict=True))
        results = run_jobs(partial(_rank, options, model), jobs, "Simulating", n_jobs, progressbar)
    ranks, n_draws = np.array([list(own.values()) for own, _ in results]), results[0][1]
    p_values = uniformity((ranks + rng.random(ranks.shape)) / (n_draws + 1))
    variables = {
        "rank": (("simulation", "quantity"), ranks),
        "p_value": ("quantity", p_values),
        "passed": p_values.min() * len(p_values) > FALSE_ALARMS,
        "n_draws": n_draws,
    }
    described = {"prior": model.prior.name, "inference": options.inference}
    return xr.Dataset(variables, {"quantity": list(results[0][0])}, described)


def uniformity(values: np.ndarray) -> np.ndarray:
    """Return each column's p-value by Neyman's smooth test, which is keen on shifts and widths."""
    degrees = np.arange(1, _POLYNOMIALS + 1)
    means = eval_legendre(degrees, 2 * values[..., None] - 1).mean(axis=0)
    return chi2.sf(len(values) * means**2 @ (2 * degrees + 1), _POLYNOMIALS)


def _untuned(options: Options, X: np.ndarray) -> Options:
    kernel, n_terms = options.kernel, 1
    if kernel is not None:
        kernel, n_terms = kernel.initialized(X), len(kernel.terms())
    return replace(
        options,
        kernel=kernel,
        calibrate=False,
        max_centres=len(X) * n_terms,
        n_jobs=1,
        progressbar=False,
    )


def _data(X: np.ndarray, y: np.ndarray, n_classes: int) -> TrainingData:
    data = TrainingData.of(X, y if n_classes else y.astype(np.float64), n_classes=n_classes)
    return replace(data, location=np.zeros_like(data.location), scale=np.ones_like(data.scale))


def _prior_draws(model: SparseModel, count: int, rng: np.random.Generator) -> list[Variables]:
    """Draw from the graph, which shares no code with the compiled samplers."""
    import pymc as pm

    graph = to_pymc({"": model})
    named = [*graph.free_RVs, *graph.deterministics, *graph.observed_RVs]
    seed = int(rng.integers(2**31))
    values = pm.draw(named, count, random_seed=seed, mode="FAST_COMPILE")
    return [
        {v.name: own[i][None, None] for v, own in zip(named, values, strict=True)}
        for i in range(count)
    ]


def _rank(
    options: Options, model: SparseModel, job: tuple[Variables, np.random.Generator]
) -> tuple[dict[str, int], int]:
    """Return the truth's rank in each quantity, and the number of draws that it is among."""
    truth, rng = job
    data = _data(model.data.given_X, truth["y"][0, 0], model.data.n_classes)
    fitted = fit(options, data, int(rng.integers(2**63)))
    true = _quantities(model, truth, data)
    drawn = _quantities(fitted.graph_model, fitted.graph_draws(), data)
    total = options.chains * options.draws
    # Neighbouring draws are alike, which would pile the ranks up at both ends.
    kept = np.linspace(0, total - 1, min(max(total // 4, 1), _MOST_RANKED_DRAWS)).astype(int)
    ranks = {}
    for name, value in true.items():
        draws = drawn[name].ravel()[kept]
        ranks[name] = int(
            np.sum(draws < value.item()) + rng.integers(np.sum(draws == value.item()) + 1)
        )
    return ranks, len(kept)


def _quantities(model: SparseModel, variables: Variables, data: TrainingData) -> Variables:
    """Return functions of each draw, chain × draw, that do not depend on the order of the bases."""
    latent = Posterior.from_variables(model, variables).latent_draws(data.given_X)
    shape, y, result = latent.shape[:2], data.given_y.T, {}
    names = ["w_global", "w_slab", "width_factor"]
    if data.n_classes:
        pointwise = log_softmax(latent)[:, :, y, np.arange(y.shape[1])]
    else:
        pointwise = normal_log_density(y, latent, variables["sigma"].reshape(*shape, -1, 1))
        names += ["sigma"] * (model.noise_std is None)
    # Only a quantity that involves y catches an engine that ignores the data.
    result["log likelihood"] = pointwise.sum(axis=(2, 3))
    for name in names:
        if name in variables:
            result[name] = variables[name].reshape(*shape, -1)[..., 0]
    if "w_included" in variables:
        result["active bases"] = variables["w_included"].reshape(*shape, -1).sum(axis=-1)
    result["largest weight"] = np.abs(variables["w"]).reshape(*shape, -1).max(axis=-1)
    for row in np.linspace(0, y.shape[1] - 1, _PROBED_ROWS).astype(int):
        result[f"f at row {row}"] = latent[:, :, 0, row]
    return result
