"""The collapsed sampler as a PyMC step method."""

from contextlib import suppress
from typing import Any, ClassVar

import joblib
import numpy as np
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from bayeskern.graph_engines.chain import GraphChain
from bayeskern.graphs.errors import UnsupportedGraphError
from bayeskern.graphs.numeric import NumericPredictor
from bayeskern.graphs.reading import as_model
from bayeskern.graphs.refusals import check_plain_tensors, check_whole_data
from bayeskern.graphs.structure import WeightBlock, find_blocks, group_blocks, quoted
from bayeskern.model.latent import Point
from bayeskern.support.docstrings import documented

_FEW_PARAMETERS = 4


def _chain(model: Any, blocks: list[WeightBlock], start: Point) -> GraphChain:
    return GraphChain(NumericPredictor(model, blocks, start), start)


def _data_key(model: Any) -> str:
    """A frozen model's data are constants, which cannot change."""
    changing = (data for data in model.data_vars if hasattr(data, "get_value"))
    return joblib.hash([data.get_value(borrow=True) for data in changing])


def _possible_chains(model: Any, start: Point) -> list[GraphChain]:
    """Return one for every predictor that the collapsed sampler can update."""
    chains = []
    for group in group_blocks(model, find_blocks(model)):
        try:
            chains.append(_chain(model, group, start))
        except UnsupportedGraphError:
            # Each block may still have a predictor given the others, as a mean has given its noise.
            for block in group if len(group) > 1 else ():
                with suppress(UnsupportedGraphError):
                    chains.append(_chain(model, [block], start))
    return chains


@documented()
class CollapsedStep(BlockedStep):
    """A step method for `sparse_weights` that reach the data through a linear predictor.

    It draws the weights' scales with the weights integrated out, then the weights and any normal
    coefficients of their predictor. Pass it to ``pm.sample(step=...)``, which gives the remaining
    variables to NUTS. `bayeskern.sample` does that for you. By default it also takes a few
    parameters of a likelihood such as the ordinal, if no other variable is left.

    Parameters
    ----------
    vars : list of tensors, optional
        Results of `sparse_weights`. By default, all that it can update.
    model : pm.Model, optional
        By default the one in context.
    initial_point : dict, optional
        Values of the model's variables at which to read it. By default, its initial point.
    compile_kwargs : dict, optional
        Accepted, as by every PyMC step method, and unused.
    blocked : bool, default=True
        Leave it True: the variables are updated together.
    rng : int or Generator, optional
        Seeds the step until ``pm.sample`` gives each chain its own.

    Raises
    ------
    UnsupportedGraphError
        If it cannot update weights that were named, or any at all.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     w = bk.sparse_weights("w", basis=X)
    ...     observed = pm.Normal("y", X @ w, 0.5, observed=y)
    >>> "w_included" in bk.CollapsedStep([w], model=model).var_names
    True
    """

    name = "collapsed"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"n_active": (np.int64, [])}
    default_tune_steps = 300

    def __init__(
        self,
        vars: Any = None,
        *,
        model: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: Any = None,
        blocked: bool = True,
        rng: Any = None,
    ) -> None:
        model = as_model(model)
        check_whole_data(model)
        check_plain_tensors(model)
        start, blocks = initial_point or model.initial_point(0), find_blocks(model)
        self.updates = [] if vars is not None else _possible_chains(model, start)
        if vars is not None:
            wanted = list(vars) if isinstance(vars, list | tuple) else [vars]
            if strangers := [v for v in wanted if all(v is not b.weights for b in blocks)]:
                raise UnsupportedGraphError(
                    f"{quoted(strangers)} did not come from sparse_weights."
                )
            blocks = [block for block in blocks if block.weights in wanted]
        if not blocks:
            raise UnsupportedGraphError("The model has no variable from sparse_weights.")
        if not self.updates:
            self.updates = [_chain(model, group, start) for group in group_blocks(model, blocks)]
        # Only the prior holds a level that all classes share, which sweeps would move slowly.
        for_nuts = [
            name
            for p in (update.predictor for update in self.updates)
            for name, reaches in p.split_coefficients(
                np.tile(p.parts(start).reaches_data, (p.n_functions, 1))
            ).items()
            if p.family == "softmax" and reaches.any()
        ]
        updated = dict.fromkeys(v for update in self.updates for v in update.variables)
        self.vars = [model.rvs_to_values[v] for v in updated if v.name not in for_nuts]
        # NUTS would take longer to compile than the walk takes to move a few parameters.
        rest = [value for value in model.value_vars if value not in self.vars]
        walked = {name for u in self.updates if not u.predictor.family for name in u.walked}
        is_few = sum(start[value.name].size for value in rest) <= _FEW_PARAMETERS
        if vars is None and is_few and walked.issuperset(value.name for value in rest):
            self.vars += rest
        self.var_names = [value.name for value in self.vars]
        self._model, self._data = model, _data_key(model)
        self.setup_chain(get_random_generator(rng), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        if self._data != (key := _data_key(self._model)):  # after ``pm.set_data``
            self.updates = [_chain(self._model, u.predictor.blocks, u.start) for u in self.updates]
            self._data = key
        for update in self.updates:
            update.reset(self.rng)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        with np.errstate(all="ignore"):
            for update in self.updates:
                point = update.step(point, self.tune)
        return point, [{"n_active": sum(update.n_active for update in self.updates)}]
