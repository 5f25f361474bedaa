"""Many chains on one graph whose data change between them, with everything compiled once."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep

from bayeskern.graph_engines.chain import GraphChain
from bayeskern.graph_engines.step import CollapsedStep
from bayeskern.graphs.errors import UnsupportedGraphError
from bayeskern.graphs.numeric import PointFunction
from bayeskern.graphs.refusals import check_whole_data
from bayeskern.inference.variables import Variables
from bayeskern.model.latent import Point
from bayeskern.runtime.progress import counted

_TARGET_ACCEPTANCE = 0.9


class GraphSampler:
    """The step methods of `bayeskern.sample`, which ``pm.sample`` would compile for every run."""

    def __init__(self, model: Any) -> None:
        check_whole_data(model)
        if not model.free_RVs:
            raise UnsupportedGraphError("The model has no free variable to sample.")
        self.model, self.start = model, model.initial_point(0)
        collapsed: list[CollapsedStep] = []
        with suppress(UnsupportedGraphError):
            collapsed.append(CollapsedStep(model=model, initial_point=self.start))
        self.updates: list[GraphChain] = collapsed[0].updates if collapsed else []
        chosen = assign_step_methods(model, collapsed)[1]
        settings = {"nuts": {"target_accept": _TARGET_ACCEPTANCE}} if pm.NUTS in chosen else {}
        others = instantiate_steppers(
            model, [], chosen, step_kwargs=settings, initial_point=self.start
        )
        # The collapsed step comes last, so that its state is that of the point.
        self.step = CompoundStep([*(others if isinstance(others, list) else [others]), *collapsed])

    def chain(self, rng: np.random.Generator, tune: int) -> Iterator[Point]:
        """Warm up on the present data, and yield draws until the next chain is begun."""
        for update in self.updates:
            update.model.forget()
        self.step.setup_chain(rng.spawn(1)[0], tune, 0)
        self.step.reset_tuning()
        point = self.start
        for _ in counted(range(tune), "Warming up"):
            point = self.step.step(point)[0]
        self.step.stop_tuning()
        for _ in count():
            point = self.step.step(point)[0]
            yield point

    def points(
        self, rng: np.random.Generator, chains: int, tune: int, draws: int
    ) -> list[list[Point]]:
        """Return chains × draws of the value variables."""
        runs = (self.chain(rng, tune) for _ in counted(range(chains), "Sampling"))
        return [list(islice(run, draws)) for run in runs]

    @cached_property
    def _derived(self) -> tuple[list[str], PointFunction]:
        named = [*self.model.free_RVs, *self.model.deterministics]
        function = PointFunction(self.model, self.model.replace_rvs_by_values(named))
        return [variable.name for variable in named], function

    def variables(self, points: list[list[Point]]) -> Variables:
        """Return the free variables and deterministics, chain × draw × each one's own shape."""
        (names, function), shape = self._derived, (len(points), len(points[0]))
        values = [function.run(*function.arguments(point)) for chain in points for point in chain]
        columns = (np.array(column) for column in zip(*values, strict=True))
        return {n: v.reshape(*shape, *v.shape[1:]) for n, v in zip(names, columns, strict=True)}
