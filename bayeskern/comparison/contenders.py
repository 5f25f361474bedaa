"""The models of a comparison, estimators and PyMC graphs alike, and the work done on each."""

from functools import partial
from typing import Any

import numpy as np

from bayeskern.comparison import refitting
from bayeskern.comparison.bayes_factors import Marginals
from bayeskern.comparison.jobs import is_graph, refuse_data, repeatable
from bayeskern.comparison.marginal import integration
from bayeskern.comparison.marginal.estimating import SEARCHED
from bayeskern.comparison.predictions import final_step
from bayeskern.comparison.problem import Problem, Split
from bayeskern.comparison.refitting import Outcome, message_of, outcome_of
from bayeskern.comparison.verdicts import allows_verdict
from bayeskern.estimators.base import SparseEstimator
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.jobs import run_jobs


def _integrate(problem: Problem, seed: int, estimator: Any) -> Outcome:
    rng, effort = np.random.default_rng(seed), integration.Effort(n_jobs=1, progressbar=False)
    return outcome_of(integration.of_estimator, estimator, problem, rng, effort)


def _is_search(estimator: Any) -> bool:
    steps = [step for _, step in getattr(estimator, "steps", [])]
    return hasattr(estimator, "best_estimator_") or any(map(_is_search, steps))


class Contenders:
    """A model that fails is set aside in ``errors``, and the others go on."""

    def __init__(
        self,
        models: dict[Any, Any],
        rows: tuple[Any, Any, Any],
        task: str | None,
        n_jobs: int | None,
        progressbar: bool | None,
        **facts: Any,
    ) -> None:
        (X, y, groups), self.models, self.running = rows, models, (n_jobs, progressbar)
        self.errors: dict[Any, Exception] = {}
        self.candidates: dict[Any, Any] = {}
        self.graphs: dict[Any, Any] = {}
        others = {name: model for name, model in models.items() if not is_graph(model)}
        for name in (name for name in models if name not in others):
            from bayeskern.comparison.graph_folds import FoldedGraph

            if graph := self._kept(name, outcome_of(FoldedGraph, models[name])):
                self.graphs[name] = graph
        self._check_some_remain()
        if X is None and y is None and not others:
            refuse_data(**facts)
            self.problem: Problem = next(iter(self.graphs.values())).problem(groups)
            return
        if X is None or y is None:
            raise TypeError("compare needs X and y, unless every model is a pm.Model.")
        if task is None and self.graphs and not any(hasattr(m, "fit") for m in others.values()):
            has_labels = next(iter(self.graphs.values())).has_labels
            task = "classification" if has_labels else "regression"
        self.problem = Problem.of(
            X, y, refitting.is_classification(others, y, task), groups, **facts
        )

    def _kept(self, name: Any, outcome: Outcome) -> Any:
        if outcome.error is not None:
            self.errors[name] = outcome.error
        return outcome.value

    def _check_some_remain(self) -> None:
        if len(self.errors) == len(self.models):
            name, first = next(iter(self.errors.items()))
            raise ValueError(f"No model could be fitted. {name!r}: {message_of(first)}") from first

    def prepare(self, seed: int) -> None:
        """Seed each estimator, and see that each graph observes the same y."""
        self.seed = seed

        def prepared(name: Any) -> Any:
            if name in self.graphs:
                self.graphs[name].check_rows(self.problem)
                return self.graphs[name]
            estimator = refitting.as_estimator(self.models[name], self.problem)
            return repeatable(estimator, np.random.default_rng(seed))

        for name in [name for name in self.models if name not in self.errors]:
            if (candidate := self._kept(name, outcome_of(prepared, name))) is not None:
                self.candidates[name] = candidate

    def _sample(self, job: tuple[Any, Split | None]) -> Outcome:
        (graph, split), rng = job, np.random.default_rng(self.seed)
        with one_blas_thread():
            if split is None:
                return outcome_of(graph.sample, rng)
            rng = np.random.default_rng([self.seed, split.test[0]])
            return outcome_of(graph.hold_out, self.problem, split, rng)

    def run(self, parts: list[Split] | list[None], description: str) -> dict[Any, list[Outcome]]:
        """Fit each sound model to all rows, given None, or predict each split's held-out rows."""
        names = [name for name in self.candidates if name not in self.errors]
        outcomes: dict[Any, list[Outcome]] = {}
        n_jobs, progressbar = self.running
        refit = partial(refitting.attempt, self.problem)
        for are_graphs, task, workers in ((False, refit, n_jobs), (True, self._sample, 1)):
            batch = [name for name in names if (name in self.graphs) == are_graphs]
            jobs = [(self.candidates[name], part) for name in batch for part in parts]
            done = iter(run_jobs(task, jobs, description, workers, progressbar) if jobs else ())
            outcomes |= {name: [next(done) for _ in parts] for name in batch}
        for name, each in outcomes.items():
            for outcome in each:
                self._kept(name, outcome)
        self._check_some_remain()
        return {name: outcomes[name] for name in names if name not in self.errors}

    def doubts(self, whole: dict[Any, Outcome]) -> list[str]:
        """Name the graphs whose chains disagree. An estimator warns of its own."""
        measures = {name: whole[name].value.attrs for name in self.graphs if name in whole}
        return [
            f"The chains of {name} disagree (R-hat {found['r_hat']:.2f}, ESS {found['ess']:.0f}), "
            "so its scores are rough."
            for name, found in measures.items()
            if not allows_verdict(found["r_hat"], found["ess"])
        ]

    def marginals(self, fits: dict[Any, Any]) -> Marginals:
        """Integrate each fitted model that has a prior."""
        ours = [
            name for name, fit in fits.items() if isinstance(final_step(fit)[0], SparseEstimator)
        ]
        names = [name for name in ours if not _is_search(fits[name])]
        jobs = [self.candidates[name] for name in names]
        task = partial(_integrate, self.problem, self.seed)
        outcomes = dict(zip(names, run_jobs(task, jobs, "Annealing", *self.running), strict=True))
        for name in (name for name in fits if name in self.graphs):
            graph, rng = self.graphs[name], np.random.default_rng(self.seed)
            outcomes[name] = outcome_of(graph.integrate, rng, integration.Effort())
        searches = {
            name: f"It would be conditional on {SEARCHED}." for name in ours if name not in names
        }
        return searches | {
            name: outcome.value if outcome.error is None else message_of(outcome.error)
            for name, outcome in outcomes.items()
        }
