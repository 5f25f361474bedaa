"""One predictor of a graph under the collapsed sampler, from PyMC's point to point."""

import numpy as np

from bayeskern.graphs.compiled import GraphModel, check_likelihood, check_numbers
from bayeskern.graphs.numeric import NumericPredictor, PointFunction
from bayeskern.graphs.reading import density_of, owned
from bayeskern.graphs.structure import WeightBlock
from bayeskern.inference.variables import scale_variables
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Point
from bayeskern.solvers.shrinkage import Scales, group_heads, variances

_MOST_WALKED_SIZE = 16  # larger variables are left to NUTS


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
        return [
            name
            for name, value in self.model.start().items()
            if value.dtype.kind == "f" and value.size <= _MOST_WALKED_SIZE
        ]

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
        given = [
            point[rv.name].reshape(predictor.n_functions, -1) for rv in predictor.predictor.normals
        ]
        coefficients = np.hstack([layout.parts.means[:, :0], *given]) - layout.parts.means
        fixed = coefficients[:, layout.fixed] * layout.fixed_sizes / layout.terms.units[:, None]
        chain.weights = np.hstack(
            [fixed, *(self._read(block, drawn, point) for block, drawn in by_block)]
        )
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
            scales.shared[:] = (
                2 * values["global"][index, 0],
                values.get("slab", values["global"])[index, 0],
            )
            if "local" in values:
                scales.local[first:] = values["local"][index] / block.prior.local_power
            if "included" in values:
                scales.included[first:] = values["included"][index]
                scales.included[:] = scales.included[group_heads(scales.leaders)]
            spreads.append(
                variances(constants, scales.local[first:], scales.shared) * scales.included[first:]
            )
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
        values["z"] = np.where(
            weights, weights * np.sqrt(precisions), rng.standard_normal(weights.shape)
        )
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
