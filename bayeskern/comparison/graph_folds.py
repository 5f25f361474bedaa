"""A PyMC model whose rows can be held out, and its predictions of them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.backends.arviz import find_observations
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.special import ndtri

from bayeskern.comparison.marginal.integration import Effort, of_graph
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions, output_names
from bayeskern.comparison.problem import Problem, Split
from bayeskern.graph_engines.evidence import maximize_evidence
from bayeskern.graph_engines.results import constant_data, sampled_tree
from bayeskern.graph_engines.sampling import GraphSampler, frozen_copy
from bayeskern.graphs.blocks import UnsupportedGraphError, row_weights
from bayeskern.graphs.linear import note_of
from bayeskern.graphs.structure import find_blocks, inputs_of, ordinary_names, quoted, row_counts
from bayeskern.inference.diagnostics import convergence
from bayeskern.inference.importance import log_mean_exp
from bayeskern.inference.variables import Variables
from bayeskern.likelihoods.distributions.derived import Empirical

FULL_RUN = {"chains": 4, "tune": 250, "draws": 250}
_SHORT_RUN = {"chains": 1, "tune": 200, "draws": 400}  # a fold needs only means and widths
_LEAST_RELATIVE_SD = 0.05
_WATCHED = 12
_KEPT = "bayeskern_kept"


class ObservedVariables:
    """A model's observed variables as functions of its free ones, compiled once."""

    def __init__(self, model: Any) -> None:
        given = model.rvs_to_initial_values
        model.rvs_to_initial_values = dict.fromkeys(model.free_RVs)
        try:  # PyMC copies no model with initial values
            plain = remove_value_transforms(model)
        finally:
            model.rvs_to_initial_values = given
        self.names, observed = [rv.name for rv in plain.free_RVs], plain.observed_RVs
        values = {rv: plain.rvs_to_values[rv] for rv in plain.free_RVs}
        replicas = replace_rvs_by_values(observed, rvs_to_values=values)
        outputs = [*plain.logp(observed, sum=False), *replicas]
        self.function = pm.compile(list(values.values()), outputs, on_unused_input="ignore")

    def __call__(
        self, draws: Variables, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each variable's log density and a replica of it, chain × draw × its own shape."""
        for shared in self.function.get_shared():
            if isinstance(shared.get_value(borrow=True), np.random.Generator):
                shared.set_value(rng.spawn(1)[0], borrow=True)
        shape = draws[self.names[0]].shape[:2]
        with np.errstate(all="ignore"):
            found = [self.function(*(draws[n][at] for n in self.names)) for at in np.ndindex(shape)]
        by_draw = zip(*found, strict=True)
        columns = [np.reshape(draws, (*shape, *draws[0].shape)) for draws in by_draw]
        return columns[: len(columns) // 2], columns[len(columns) // 2 :]


def _observed_rows(model: Any) -> dict[str, np.ndarray]:
    """Return the observed variables' values, if their rows can be held out together."""
    observed, names = find_observations(model), [rv.name for rv in model.observed_RVs]
    if not names or any(observed[name].ndim not in (1, 2) for name in names):
        raise UnsupportedGraphError(
            "To hold out rows, the model needs observed variables that are vectors, or matrices "
            "of rows × outputs."
        )
    if len({len(observed[name]) for name in names}) > 1:
        raise UnsupportedGraphError(
            f"{quoted(names)} differ in length, so they have no rows to be held out together."
        )
    weights = [block.variables["z"] for block in find_blocks(model)]
    for potential in model.potentials:
        if note_of(potential) not in names and not inputs_of(model, potential).isdisjoint(weights):
            raise UnsupportedGraphError(
                f"'{potential.name}' is a potential on the weights, whose rows cannot be held out. "
                f"Fold it into '{names[0]}', as pm.Censored and pm.CustomDist can."
            )
    return {name: observed[name] for name in names}


class FoldedGraph:
    """A `Contender`. A held-out row stays in the graph with a weight of 0, so no shape changes.

    Its compiled functions serve one thread.
    """

    is_parallel = False

    def __init__(self, model: Any) -> None:
        self.model, self.observed = model, _observed_rows(model)
        self.y = np.column_stack(list(self.observed.values()))
        rv = model.observed_RVs[0]
        is_discrete = isinstance(rv.owner.op, pm.Bernoulli | pm.Categorical)
        self.has_labels = self.y.shape[1] == 1 and is_discrete
        self.counts = {
            rv.name: row_counts(model.potentials, rv).eval(mode="FAST_COMPILE")
            for rv in model.observed_RVs
        }
        with frozen_copy(model) as self.held:
            for k, name in enumerate(self.observed):
                kept = pm.Data(f"{_KEPT}_{k}", np.ones(len(self.y)))
                row_weights(f"{_KEPT}_{k}_rows", self.held[name], kept)

    def problem(self, groups: Any) -> Problem:
        """Return the graph's own rows."""
        y = pd.DataFrame(self.y, columns=self._outputs())
        return Problem.of(np.arange(len(y))[:, None], y, self.has_labels, groups)

    def _outputs(self) -> list[Any]:
        outputs: list[Any] = []
        for name, values in self.observed.items():
            if values.ndim == 1:
                outputs.append(name)
                continue
            dim = (self.model.named_vars_to_dims.get(name) or (None, None))[1]
            labels = self.model.coords.get(dim) or range(values.shape[1])
            outputs += [
                label if len(self.observed) == 1 else f"{name}[{label}]" for label in labels
            ]
        return outputs

    def check_rows(self, problem: Problem) -> None:
        """Refuse a graph that observes other values than its rivals."""
        y = np.asarray(problem.y).reshape(len(problem.y), -1)
        forms = [y] if problem.classes is None else [y, np.searchsorted(problem.classes, y)]
        numeric = (form for form in forms if form.dtype.kind in "biuf" or problem.classes is None)
        if not any(
            variable.shape == self.y.shape and np.allclose(variable.astype(float), self.y, 1e-6, 0)
            for variable in numeric
        ):
            raise ValueError(
                "Its observed values are not those of the other models, in the same order and "
                "units, so their scores cannot be compared."
            )

    @cached_property
    def sampler(self) -> GraphSampler:
        return GraphSampler(self.held)

    @cached_property
    def _observations(self) -> ObservedVariables:
        return ObservedVariables(self.held)

    def keep(self, rows: np.ndarray | None = None) -> None:
        """Hold out all other rows; by default none."""
        is_out = np.full(len(self.y), rows is not None)
        is_out[rows] = False
        for k, counts in enumerate(self.counts.values()):
            self.held[f"{_KEPT}_{k}"].set_value(1.0 - counts.ravel() * is_out)

    def fit(self, problem: Problem, rng: np.random.Generator, **run: int) -> Any:
        """Return the posterior given all rows, with ``r_hat`` and ``ess`` in its ``attrs``."""
        self.keep()
        draws = self.sampler.variables(self.sampler.points(rng, **FULL_RUN | run))
        pointwise = dict(zip(self.observed, self._observations(draws, rng)[0], strict=True))
        ordinary = [draws[name] for name in ordinary_names(self.model)]
        flat = [v.reshape(*v.shape[:2], -1) for v in (*ordinary, *pointwise.values())]
        watched = [v[..., :: -(-v.shape[2] // _WATCHED)] for v in flat]
        diagnostics = convergence(np.concatenate(watched, axis=2).astype(float))
        is_weighted = any(np.any(counts != 1) for counts in self.counts.values())
        return sampled_tree(self.model, draws, {} if is_weighted else pointwise, diagnostics)

    def maximize(self, rng: np.random.Generator, rows: np.ndarray | None = None) -> Any:
        """Return the type-II fit to some rows, or to all."""
        self.keep(rows)
        tree = maximize_evidence(self.held, draws=_SHORT_RUN["draws"] // 2, random_seed=rng)
        tree["constant_data"] = constant_data(self.model)  # the copy has frozen its own
        return tree

    def integrate(
        self, problem: Problem, rng: np.random.Generator, effort: Effort
    ) -> MarginalLikelihood:
        """Return the marginal likelihood of all rows."""
        self.keep()
        return of_graph(self.model, rng, effort, self.sampler)

    def hold_out(self, problem: Problem, split: Split, rng: np.random.Generator) -> Predictions:
        """Sample given some rows, and predict others."""
        self.keep(split.train)
        draws = self.sampler.variables(self.sampler.points(rng, **_SHORT_RUN))
        return self.predict(draws, problem, split.test, rng)

    def predict(
        self, draws: Variables, problem: Problem, rows: np.ndarray, rng: np.random.Generator
    ) -> Predictions:
        """Summarise the predictive distribution at some rows, by simulating from it."""

        def at_rows(values: np.ndarray, width: int) -> np.ndarray:
            joined = np.concatenate(values[:, :, rows])
            selected = joined.reshape(-1, len(rows), values[0, 0, 0].size)
            return np.broadcast_to(selected, (*selected.shape[:2], width))

        widths = [values[0].size for values in self.observed.values()]
        observations = self._observations(draws, rng)
        densities, replicas = (list(map(at_rows, part, widths)) for part in observations)
        log_density = log_mean_exp(np.dstack(densities))
        for k, rv in enumerate(self.model.observed_RVs):
            if rv.owner.op.ndim_supp:  # its outputs have one joint density, which they split
                log_density[:, sum(widths[:k]) : sum(widths[: k + 1])] /= widths[k]
        simulated, observed = np.dstack(replicas), np.asarray(problem.y)[rows]
        outputs = output_names(problem.y)
        if (classes := problem.classes) is not None:
            chances = np.mean(simulated == np.unique(self.y), axis=0)
            labels = classes[chances.argmax(axis=1)]
            return Predictions(observed, labels, outputs, None, chances, log_density, classes)
        centre, sd = simulated.mean(axis=0), simulated.std(axis=0)
        if simulated.dtype.kind == "f":  # heavy tails would leave those two to chance
            lower, centre, upper = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
            sd = (upper - lower) / (2 * ndtri(0.975))
        sd = np.hypot(sd, _LEAST_RELATIVE_SD * sd.mean(axis=0)) + 1e-300
        y = observed.astype(float).reshape(len(rows), -1)
        return Predictions(y, centre, outputs, sd, None, log_density, None, [Empirical(simulated)])
