"""A PyMC model as `check_evidence` sees it: `maximize_evidence` beside `bayeskern.sample`."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from joblib import effective_n_jobs
from scipy.special import logsumexp, ndtri

from bayeskern.graphs.blocks import row_weights
from bayeskern.graphs.errors import UnsupportedGraphError
from bayeskern.graphs.linear import note_of
from bayeskern.graphs.structure import find_blocks, inputs_of, quoted, row_counts
from bayeskern.inference.graph_evidence import maximize_evidence
from bayeskern.inference.graph_sampling import frozen_copy, log_likelihood, run_chains
from bayeskern.likelihoods.empirical import Empirical
from bayeskern.validation.predictions import Predictions
from bayeskern.validation.problem import Problem, Split
from bayeskern.validation.verdicts import Summary

_FULL_RUN: dict[str, Any] = {"chains": 4, "draws": 500, "tune": 400}
_SHORT_RUN: dict[str, Any] = {"chains": 2, "draws": 250, "tune": 300}
_LEAST_RELATIVE_SD = 0.05
_KEPT = "bayeskern_kept"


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


def _is_label(rv: Any) -> bool:
    return isinstance(rv.owner.op, pm.Bernoulli | pm.Categorical) and rv.ndim == 1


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
    pointwise = at_rows(log_likelihood(tree, model)[rv.name])
    log_density = logsumexp(pointwise, axis=0) - np.log(len(pointwise))
    everything = tree["observed_data"][rv.name]
    observed = everything.values[rows].reshape(len(rows), -1)
    outputs = np.array([rv.name]) if everything.ndim == 1 else everything[everything.dims[1]].values
    if _is_label(rv):
        classes = np.arange(max(everything.values.max(), 1) + 1)
        chances = np.mean(draws == classes, axis=0)
        labels = chances.argmax(axis=1)
        return Predictions(observed[:, 0], labels, outputs, None, chances, log_density, classes)
    centre, sd = draws.mean(axis=0), draws.std(axis=0)
    if rv.dtype.startswith("float"):  # heavy tails would leave those two to chance
        lower, centre, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
        sd = (upper - lower) / (2 * ndtri(0.975))
    sd = np.hypot(sd, _LEAST_RELATIVE_SD * sd.mean(axis=0)) + 1e-300
    y = observed.astype(float)
    return Predictions(y, centre, outputs, sd, None, log_density, None, [Empirical(draws)])


class CheckedGraph:
    """``rows`` are X, y, the weights and the groups, of which a graph takes only the last."""

    sampler, more_draws = "bayeskern.sample", "run bayeskern.sample for longer"
    n_jobs: int | None = 1  # the folds share one graph, so the chains take the cores

    def __init__(
        self,
        model: Any,
        rows: tuple[Any, ...],
        rng: np.random.Generator,
        n_jobs: int | None,
        progressbar: bool | None,
    ) -> None:
        *data, groups = rows
        if any(part is not None for part in data):
            raise TypeError("A pm.Model holds its own data: give it no X, y or sample_weight.")
        self.model, self.rng, self.cores = model, rng, effective_n_jobs(n_jobs)
        rv, self.progressbar = _observed_variable(model), progressbar
        self.type_ii = maximize_evidence(model, random_seed=rng)
        y = self.type_ii["observed_data"][rv.name].values
        if y.ndim not in (1, 2):
            raise UnsupportedGraphError(
                f"'{rv.name}' must be a vector, or a matrix of rows × outputs."
            )
        self.problem = Problem.of(np.arange(len(y))[:, None], y, _is_label(rv), groups, None)
        # A held-out row stays in the graph with a weight of 0, so that no shape changes.
        self.counts = row_counts(model.potentials, rv).eval(mode="FAST_COMPILE").ravel()
        with frozen_copy(model) as self.held:
            row_weights(f"{_KEPT}_rows", self.held[rv.name], pm.Data(_KEPT, np.ones(len(y))))

    def fit(self) -> dict[str, Any]:
        running = {"cores": self.cores, "progressbar": self.progressbar, **_FULL_RUN}
        sampled, self.diagnostics = run_chains(self.model, self.rng, **running)
        return {"type-II": self.type_ii, "MCMC": sampled}

    def hold_out(self, split: Split) -> dict[str, Predictions]:
        held, rng = self.held, self.rng
        is_out = ~np.isin(np.arange(len(self.problem.y)), split.train)
        pm.set_data({_KEPT: 1 - self.counts * is_out}, model=held)
        sampled = run_chains(held, rng, cores=self.cores, progressbar=False, **_SHORT_RUN)[0]
        fits = {"type-II": maximize_evidence(held, random_seed=rng), "MCMC": sampled}
        return {name: _predictions(self.model, fit, split.test, rng) for name, fit in fits.items()}

    def summarize(
        self, fits: dict[str, Any], rng: np.random.Generator, marginal_likelihood: bool
    ) -> Summary:
        blocks = find_blocks(self.model)
        hyper = {variable.name for block in blocks for variable in block.variables.values()}
        groups = {"type-II": fits["type-II"]["optimum"], "MCMC": fits["MCMC"]["posterior"]}
        optimum = groups["type-II"]
        parameters = {
            name: {engine: own[name].values.reshape(-1, 1) for engine, own in groups.items()}
            for name in (rv.name for rv in self.model.free_RVs)
            if name not in hyper and name in optimum and optimum[name].size == 1
        }
        sizes = {
            f"{block.name}: non-zero weights": {
                engine: float((own[block.name] != 0).mean()) * optimum[block.name].size
                for engine, own in groups.items()
            }
            for block in blocks
        }
        evidence = {"maximised log evidence": {"type-II": fits["type-II"].attrs["log_evidence"]}}
        note = (
            "This is the graph's own type-II optimum, without the estimators' calibration, and "
            "its predictions are simulated. Graphs get no VI and no marginal likelihood."
        )
        return Summary(evidence, parameters, sizes, [self.diagnostics], [note], pd.DataFrame())
