"""The collapsed sampler as a PyMC step method."""

from contextlib import suppress
from typing import Any, ClassVar

import joblib
import numpy as np
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.compiled import GraphModel, check_likelihood, check_numbers
from bayeskern.graphs.numeric import NumericPredictor, PointFunction
from bayeskern.graphs.reading import as_model, density_of, owned
from bayeskern.graphs.refusals import check_plain_tensors, check_whole_data
from bayeskern.graphs.structure import WeightBlock, find_blocks, group_blocks, quoted
from bayeskern.inference.variables import scale_variables
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Point
from bayeskern.solvers.shrinkage import Scales, group_heads, variances
from bayeskern.support.docstrings import documented

_MOST_WALKED_SIZE = 16  # larger variables are left to NUTS
_FEW_PARAMETERS = 4


class GraphChain:
    """Other step methods change the point between steps, so the chain reads it anew each time."""

    def __init__(self, predictor: NumericPredictor, start: Point) -> None:
        graph, self.predictor, self.start = predictor.model, predictor, start
        self.variables = owned(predictor)
        updated = [*self.variables, *predictor.predictor.terms]
        rest = [term for term in (*graph.basic_RVs, *graph.potentials) if term not in updated]
        density = PointFunction(graph, [density_of(graph, rest, jacobian=True)])
        names = predictor.inputs + ([] if predictor.family else predictor.derivatives.names)
        self.model = GraphModel([predictor], {name: start[name] for name in names}, density)
        # These also compile the functions, here and not again in each chain's process.
        check_numbers(predictor, start)
        check_likelihood(predictor, self.model.at(start)[0])
        density(start)

    @property
    def walked(self) -> list[str]:
        """The other variables of the predictor and its likelihood that the chain moves too."""
        sizes = {name: v.size for name, v in self.model.start().items() if v.dtype.kind == "f"}
        return [name for name, size in sizes.items() if size <= _MOST_WALKED_SIZE]

    def reset(self, rng: np.random.Generator) -> None:
        """Forget all that a chain has adapted."""
        self.chain = Chain(Target(self.model, self.start), rng, self.walked)

    def _names(self, block: WeightBlock) -> dict[str, str]:
        values = self.predictor.model.rvs_to_values
        return {suffix: values[variable].name for suffix, variable in block.variables.items()}

    def step(self, point: Point, is_tuning: bool) -> Point:
        chain, predictor = self.chain, self.predictor
        chain.target, layout = Target(self.model, point, chain.target), self.model.layout(0, point)
        by_block = zip(predictor.blocks, zip(*chain.scales, strict=True), strict=True)
        normals = predictor.predictor.normals
        given = [point[rv.name].reshape(predictor.n_functions, -1) for rv in normals]
        coefficients = np.hstack([layout.parts.means[:, :0], *given]) - layout.parts.means
        fixed = coefficients[:, layout.fixed] * layout.fixed_sizes / layout.terms.units[:, None]
        weights = (self._read(block, drawn, point) for block, drawn in by_block)
        chain.weights = np.hstack([fixed, *weights])
        chain.step(adaptation=chain.learning_rate * is_tuning)
        point = dict(chain.target.point)
        parts, terms, _, fixed, fixed_sizes = self.model.layout(0, point)
        coefficients = parts.sds * chain.rng.standard_normal(parts.sds.shape)
        coefficients[:, fixed] = chain.weights[:, : len(fixed)] * terms.units[:, None] / fixed_sizes
        point |= predictor.split_coefficients(parts.means + coefficients)
        for block, span, drawn in zip(
            predictor.blocks, predictor.spans, zip(*chain.scales, strict=True), strict=True
        ):
            self._write(block, drawn, chain.weights[:, len(fixed) :][:, span], point)
        return point

    def _read(self, block: WeightBlock, groups: tuple[Scales, ...], point: Point) -> np.ndarray:
        """Take a block's scales from a point, where they are logarithms; return weights / scale."""
        values = {k: point[name] for k, name in self._names(block).items()}
        z, first = values["z"].reshape(-1, values["z"].shape[-1]), self.chain.target.first
        values = {k: v.reshape(len(groups), -1) for k, v in values.items()}
        constants, spreads = block.prior.constants(z.shape[1]), []
        for index, scales in enumerate(groups):
            slab = values.get("slab", values["global"])
            scales.shared[:] = 2 * values["global"][index, 0], slab[index, 0]
            if "local" in values:
                scales.local[first:] = values["local"][index] / block.prior.local_power
            if "included" in values:
                scales.included[first:] = values["included"][index]
                scales.included[:] = scales.included[group_heads(scales.leaders)]
            prior_variances = variances(constants, scales.local[first:], scales.shared)
            spreads.append(prior_variances * scales.included[first:])
        return z * np.sqrt(spreads)

    def _write(
        self, block: WeightBlock, groups: tuple[Scales, ...], weights: np.ndarray, point: Point
    ) -> None:
        first, rng = self.chain.target.first, self.chain.rng
        local, included, shared = (np.array([scales[i] for scales in groups]) for i in range(3))
        hyper, precisions = scale_variables(
            block.prior, local[:, first:], included[:, first:], shared, rng
        )
        values = {k: v if k == "included" else np.log(v) for k, v in hyper.items()}
        idle = rng.standard_normal(weights.shape)
        values["z"] = np.where(weights, weights * np.sqrt(precisions), idle)
        if "share" in hyper:
            values["share"] -= np.log1p(-hyper["share"])
        for suffix, name in self._names(block).items():
            point[name] = values[suffix].reshape(point[name].shape).astype(point[name].dtype)

    @property
    def n_active(self) -> int:
        first = self.chain.target.first
        return sum(
            int(scales.included[first:].sum()) for group in self.chain.scales for scales in group
        )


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
        for_nuts = []
        for p in (
            update.predictor for update in self.updates if update.predictor.family == "softmax"
        ):
            reaches = p.split_coefficients(np.tile(p.parts(start).reaches_data, (p.n_functions, 1)))
            for_nuts += [name for name, mask in reaches.items() if mask.any()]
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
