"""`check_evidence` for a PyMC model: type-II ML against `bayeskern.sample`, on held-out rows."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy.special import logsumexp, ndtri

from bayeskern.graphs.blocks import row_weights
from bayeskern.graphs.errors import UnsupportedGraphError
from bayeskern.graphs.linear import note_of, unwrapped
from bayeskern.graphs.structure import find_blocks, inputs_of, quoted
from bayeskern.inference.graph_evidence import maximize_evidence
from bayeskern.inference.graph_sampling import run_chains
from bayeskern.inference.progress import Progress
from bayeskern.validation import agreement
from bayeskern.validation.engines import as_type_ii, own_step, prepared
from bayeskern.validation.laws import Simulated
from bayeskern.validation.predictions import Predictions
from bayeskern.validation.problem import Problem, Split
from bayeskern.validation.refitting import fit_rows
from bayeskern.validation.verdicts import EvidenceCheck

_FULL_RUN: dict[str, Any] = {"chains": 4, "draws": 500, "tune": 400}
_SHORT_RUN: dict[str, Any] = {"chains": 2, "draws": 250, "tune": 300}
_LEAST_RELATIVE_SD = 0.05
_KEPT = "bayeskern_kept"


def graph_of(given: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    """Return a ``pm.Model`` as it is, or that of an estimator fitted to the rows."""
    if isinstance(given, pm.Model):
        if not (X is None and y is None and sample_weight is None):
            raise TypeError("A pm.Model holds its own data: give it no X, y or sample_weight.")
        return given
    if X is None or y is None:
        raise TypeError("check_evidence needs X and y, unless it is given a pm.Model.")
    estimator, problem = prepared(given, X, y, sample_weight)
    fitted = fit_rows(as_type_ii(estimator), problem, np.arange(len(problem.y)))
    return own_step(fitted).to_pymc()


def _observed_variable(model: Any) -> Any:
    """Return the one observed variable, if its rows can be held out."""
    if len(model.observed_RVs) != 1:
        raise UnsupportedGraphError(
            "check_evidence holds out rows of one observed variable, and the model has "
            f"{quoted(model.observed_RVs) or 'none'}. Check each in a model of its own."
        )
    (rv,) = model.observed_RVs
    weights = [block.variables["z"] for block in find_blocks(model)]
    for potential in model.potentials:
        if note_of(potential) != rv.name and not inputs_of(model, potential).isdisjoint(weights):
            raise UnsupportedGraphError(
                f"'{potential.name}' is a potential on the weights, whose rows cannot be held out. "
                f"Fold it into '{rv.name}', as pm.Censored and pm.CustomDist can."
            )
    return rv


@contextmanager
def _unannounced() -> Iterator[None]:
    """Keep PyMC from logging a line for each simulation."""
    logger = logging.getLogger("pymc.sampling.forward")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _predictions(model: Any, tree: Any, rows: np.ndarray, rng: np.random.Generator) -> Predictions:
    """Summarise a fit's predictive distribution at some rows, by simulating from it."""
    (rv,) = model.observed_RVs
    quiet = {"model": model, "extend_inferencedata": False, "progressbar": False}
    with warnings.catch_warnings(), _unannounced():
        warnings.filterwarnings("ignore", "The effect of Potentials")  # only row weights remain
        simulated = pm.sample_posterior_predictive(tree, random_seed=rng, **quiet)

    def at_rows(values: Any) -> np.ndarray:
        return np.concatenate(values.values[:, :, rows]).reshape(
            -1, len(rows), values[0, 0, 0].size
        )

    draws = at_rows(simulated["posterior_predictive"][rv.name])
    pointwise = at_rows(pm.compute_log_likelihood(tree, **quiet)[rv.name])
    log_density = logsumexp(pointwise, axis=0) - np.log(len(pointwise))
    everything = tree["observed_data"][rv.name]
    observed = everything.values[rows].reshape(len(rows), -1)
    outputs = np.array([rv.name]) if everything.ndim == 1 else everything[everything.dims[1]].values
    if isinstance(rv.owner.op, pm.Bernoulli | pm.Categorical) and everything.ndim == 1:
        classes = np.arange(max(everything.values.max(), 1) + 1)
        chances = np.mean(draws == classes, axis=0)
        labels = chances.argmax(axis=1)
        return Predictions(observed[:, 0], labels, outputs, None, chances, log_density, classes)
    centre, sd = draws.mean(axis=0), draws.std(axis=0)
    if rv.dtype.startswith("float"):  # heavy tails would leave those two to chance
        lower, centre, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
        sd = (upper - lower) / (2 * ndtri(0.975))
    sd = np.hypot(sd, _LEAST_RELATIVE_SD * sd.mean(axis=0)) + 1e-300
    laws = [(len(rows), [Simulated(own.astype(float)) for own in np.moveaxis(draws, -1, 0)])]
    return Predictions(observed.astype(float), centre, outputs, sd, None, log_density, laws=laws)


def check_graph(
    model: Any,
    splits_of: Any,
    groups: Any,
    rng: np.random.Generator,
    n_jobs: int | None,
    progressbar: bool | None,
) -> EvidenceCheck:
    """Return the check of a model. ``splits_of`` gives the folds of a `Problem`."""
    from joblib import effective_n_jobs

    rv, cores = _observed_variable(model), effective_n_jobs(n_jobs)
    fits = {"type-II": maximize_evidence(model, random_seed=rng)}
    y = fits["type-II"]["observed_data"][rv.name].values
    if y.ndim not in (1, 2):
        raise UnsupportedGraphError(f"'{rv.name}' must be a vector, or a matrix of rows × outputs.")
    is_label = isinstance(rv.owner.op, pm.Bernoulli | pm.Categorical) and y.ndim == 1
    problem = Problem.of(np.arange(len(y))[:, None], y, is_label, groups, None)
    splits: list[Split] = splits_of(problem)
    # A held-out row stays in the graph with a weight of 0, so that no shape changes.
    given = [unwrapped(p).owner.inputs[0] for p in model.potentials if note_of(p) == rv.name]
    counts = 1 + sum(extra.eval(mode="FAST_COMPILE").ravel() for extra in given)
    with freeze_dims_and_data(model) as held:
        row_weights(f"{_KEPT}_rows", held[rv.name], pm.Data(_KEPT, np.ones(len(y))))
    folds: dict[str, list[Predictions]] = {"type-II": [], "MCMC": []}
    with Progress("Checking", 1 + len(splits), progressbar) as progress:
        fits["MCMC"], diagnostics = run_chains(
            model, rng, cores=cores, progressbar=False, **_FULL_RUN
        )
        for split in splits:
            progress.advance(1)
            pm.set_data({_KEPT: 1 - counts * ~np.isin(np.arange(len(y)), split.train)}, model=held)
            sampled = run_chains(held, rng, cores=cores, progressbar=False, **_SHORT_RUN)[0]
            trees = maximize_evidence(held, random_seed=rng), sampled
            for own, tree in zip(folds.values(), trees, strict=True):
                own.append(_predictions(model, tree, split.test, rng))
    predictions = {name: Predictions.joined(own) for name, own in folds.items()}
    units = problem.units(splits)[np.concatenate([split.test for split in splits])]
    return _assemble(model, fits, predictions, units, diagnostics)


def _assemble(
    model: Any,
    fits: dict[str, Any],
    predictions: dict[str, Predictions],
    units: np.ndarray,
    diagnostics: dict[str, float],
) -> EvidenceCheck:
    outputs, blocks = predictions["MCMC"].outputs, find_blocks(model)
    rows: dict[str, Any] = {
        "maximised log evidence": {"type-II": fits["type-II"].attrs["log_evidence"]}
    }
    for quantity, own in agreement.side_by_side(predictions, units).items():
        for k, output in enumerate(outputs):
            rows[f"{output}: {quantity}" if len(outputs) > 1 else quantity] = dict(own.iloc[k])
    hyper = {variable.name for block in blocks for variable in block.variables.values()}
    optimum, posterior = fits["type-II"]["optimum"], fits["MCMC"]["posterior"]
    for name in [rv.name for rv in model.free_RVs if rv.name not in hyper]:
        if optimum[name].size == 1:
            best = optimum[name].item()
            rows[name] = {"type-II": best, "MCMC": float(posterior[name].mean())}
            rows[f"{name}: its posterior quantile"] = {
                "type-II": float((posterior[name] < best).mean())
            }
    for block in blocks:
        rows[f"{block.name}: non-zero weights"] = {
            "type-II": np.count_nonzero(optimum[block.name]),
            "MCMC": float((posterior[block.name] != 0).mean()) * optimum[block.name].size,
        }
    rows |= {"R-hat": {"MCMC": diagnostics["r_hat"]}, "ESS": {"MCMC": np.round(diagnostics["ess"])}}
    table = pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="quantity"), list(fits), dtype=float
    )
    found = agreement.findings(
        predictions["type-II"], predictions["MCMC"], [diagnostics] * len(outputs), units
    )
    notes = [
        f"Predictions are compared at {len(units):,} held-out rows, by simulation.",
        "This is the graph's own type-II optimum, without the estimators' calibration. Graphs get "
        "no VI and no marginal likelihood.",
    ]
    return GraphCheck(table, found, predictions, models=fits, notes=notes)


class GraphCheck(EvidenceCheck):
    """An `EvidenceCheck` whose ``models`` are the engines' DataTrees."""

    @property
    def advice(self) -> str:
        return _for_graphs(super().advice)

    def _sections(self) -> list[str | pd.DataFrame]:
        first, *rest = super()._sections()
        return [_for_graphs(str(first)), *rest]


def _for_graphs(advice: str) -> str:
    advice = advice.replace("inference='mcmc'", "bayeskern.sample")
    return advice.replace("raise draws or thin, and check again", "run bayeskern.sample for longer")
