"""The models of a comparison. Estimators and PyMC graphs meet one protocol, and share one loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np

from bayeskern.comparison import refitting
from bayeskern.comparison.marginal import integration
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions, final_step
from bayeskern.comparison.problem import Problem, Split
from bayeskern.comparison.ranking import Marginals
from bayeskern.comparison.refitting import Outcome, is_graph, message_of, outcome_of
from bayeskern.estimators.base import SparseEstimator
from bayeskern.runtime.jobs import run_jobs


class Contender(Protocol):
    """What a comparison asks of a model."""

    is_parallel: ClassVar[bool]  # whether several of its jobs may run at once

    def fit(self, problem: Problem, rng: np.random.Generator) -> Any:
        """Return the fit to all rows."""

    def hold_out(self, problem: Problem, split: Split, rng: np.random.Generator) -> Predictions:
        """Fit to some rows, and predict others."""

    def integrate(
        self, problem: Problem, rng: np.random.Generator, effort: integration.Effort
    ) -> MarginalLikelihood:
        """Return the marginal likelihood of all rows."""


@dataclass(frozen=True)
class Refitted:
    """An estimator as a `Contender`. It has its own seed."""

    estimator: Any
    is_parallel: ClassVar[bool] = True

    def fit(self, problem: Problem, rng: np.random.Generator) -> Any:
        return refitting.fit_rows(self.estimator, problem, np.arange(len(problem.y)))

    def hold_out(self, problem: Problem, split: Split, rng: np.random.Generator) -> Predictions:
        fitted = refitting.fit_rows(self.estimator, problem, split.train)
        return refitting.predictions_of(fitted, problem, split)

    def integrate(
        self, problem: Problem, rng: np.random.Generator, effort: integration.Effort
    ) -> MarginalLikelihood:
        return integration.of_estimator(self.estimator, problem, rng, effort)


type Part = Split | integration.Effort | None
"""A job: to predict a fold, to integrate, or to fit all rows."""


def attempt(problem: Problem, seed: int, job: tuple[Contender, Part]) -> Outcome:
    (candidate, part), rng = job, np.random.default_rng(seed)
    if isinstance(part, Split):
        rng = np.random.default_rng([seed, part.test[0]])
        return outcome_of(candidate.hold_out, problem, part, rng)
    if part is None:
        return outcome_of(candidate.fit, problem, rng)
    return outcome_of(candidate.integrate, problem, rng, part)


def _is_search(estimator: Any) -> bool:
    steps = [step for _, step in getattr(estimator, "steps", [])]
    return hasattr(estimator, "best_estimator_") or any(map(_is_search, steps))


class Contenders:
    """A model that fails is set aside in ``errors``, and the others go on."""

    def __init__(
        self, models: dict[Any, Any], n_jobs: int | None, progressbar: bool | None
    ) -> None:
        self.models, self.n_jobs, self.progressbar = models, n_jobs, progressbar
        self.errors: dict[Any, Exception] = {}
        self.graphs: dict[Any, Any] = {}
        for name in (name for name in models if is_graph(models[name])):
            from bayeskern.comparison.graph_folds import FoldedGraph

            self.graphs |= self._sound({name: outcome_of(FoldedGraph, models[name])})

    def _sound(self, outcomes: dict[Any, Outcome]) -> dict[Any, Any]:
        """Return the values of the outcomes that are no errors."""
        self.errors |= {name: each.error for name, each in outcomes.items() if each.error}
        if len(self.errors) == len(self.models):
            name, first = next(iter(self.errors.items()))
            raise ValueError(f"No model could be fitted. {name!r}: {message_of(first)}") from first
        return {name: each.value for name, each in outcomes.items() if not each.error}

    def read(self, X: Any, y: Any, groups: Any, task: str | None, **facts: Any) -> Problem:
        """Return the rows that are given, or else the graphs' own."""
        others = {name: model for name, model in self.models.items() if not is_graph(model)}
        graph = next(iter(self.graphs.values()), None)
        if X is None and y is None and graph and not others:
            refitting.refuse_data(**facts)
            return graph.problem(groups)
        if X is None or y is None:
            raise TypeError("compare needs X and y, unless every model is a pm.Model.")
        if task is None and graph and not any(hasattr(model, "fit") for model in others.values()):
            task = "classification" if graph.has_labels else "regression"
        return Problem.of(X, y, refitting.is_classification(others, y, task), groups, **facts)

    def prepare(self, problem: Problem, seed: int) -> None:
        """Seed each estimator, and see that each graph observes the same y."""

        def prepared(name: Any) -> Contender:
            if name in self.graphs:
                self.graphs[name].check_rows(problem)
                return self.graphs[name]
            estimator = refitting.as_estimator(self.models[name], problem)
            return Refitted(refitting.repeatable(estimator, np.random.default_rng(seed)))

        names = [name for name in self.models if name not in self.errors]
        self.candidates = self._sound({name: outcome_of(prepared, name) for name in names})
        self._attempt = partial(attempt, problem, seed)

    def _outcomes(self, names: list[Any], parts: Sequence[Part], stage: str) -> dict[Any, Any]:
        outcomes: dict[Any, Any] = {}
        for is_parallel, n_jobs in ((True, self.n_jobs), (False, 1)):
            batch = [name for name in names if self.candidates[name].is_parallel == is_parallel]
            jobs = [(self.candidates[name], part) for name in batch for part in parts]
            results = run_jobs(self._attempt, jobs, stage, n_jobs, self.progressbar) if jobs else ()
            done = iter(results)
            outcomes |= {name: [next(done) for _ in parts] for name in batch}
        return {name: outcomes[name] for name in names}

    def run(self, parts: Sequence[Part], stage: str) -> dict[Any, list[Outcome]]:
        """Return the outcomes of each model that is sound in all these parts."""
        names = [name for name in self.candidates if name not in self.errors]
        outcomes = self._outcomes(names, parts, stage)
        worst = {name: min(each, key=lambda one: not one.error) for name, each in outcomes.items()}
        return {name: outcomes[name] for name in self._sound(worst)}

    def marginals(self, fits: dict[Any, Any]) -> Marginals:
        """Integrate each fitted model that has a prior."""
        ours = [
            n
            for n in fits
            if n in self.graphs or isinstance(final_step(fits[n])[0], SparseEstimator)
        ]
        result: Marginals = {
            name: f"It would be conditional on {integration.SEARCHED}."
            for name in ours
            if name not in self.graphs and _is_search(fits[name])
        }
        names = [name for name in ours if name not in result]
        effort = integration.Effort(n_jobs=1, progressbar=False)
        for name, (found,) in self._outcomes(names, [effort], "Annealing").items():
            result[name] = message_of(found.error) if found.error else found.value
        return result
