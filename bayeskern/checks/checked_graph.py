"""A PyMC model as `check_evidence` sees it: `maximize_evidence` beside the graph's sampler."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.checks.agreement import Support, band_mass, tallies
from bayeskern.checks.result import BAND_MASS, NOISE, Rows, Summary
from bayeskern.comparison.graph_folds import FULL_RUN, FoldedGraph
from bayeskern.comparison.marginal.integration import Effort
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.problem import Split
from bayeskern.comparison.refitting import refuse_data
from bayeskern.comparison.verdicts import ChosenBases, allows_verdict
from bayeskern.graphs.structure import find_blocks, ordinary_names
from bayeskern.mcmc.nuts import arrays_of

_LENGTHENINGS = 1, 4
_MOST_ENTRIES = 12  # of a variable whose entries are each judged


class CheckedGraph:
    """``rows`` are X, y, the weights and the groups, of which a graph takes only the last."""

    sampler, more_draws = "bayeskern.sample", "run bayeskern.sample for longer"
    n_jobs: int | None = 1  # the folds share one compiled graph

    def __init__(
        self,
        model: Any,
        rows: tuple[Any, ...],
        rng: np.random.Generator,
        n_jobs: int | None,
        progressbar: bool | None,
    ) -> None:
        X, y, weights, groups = rows
        refuse_data(X=X, y=y, sample_weight=weights)
        self.graph, self.rng = FoldedGraph(model), rng
        self.problem = self.graph.problem(groups)

    def fit(self) -> dict[str, Any]:
        type_ii = self.graph.maximize(self.rng)
        for factor in _LENGTHENINGS:
            sampled = self.graph.fit(self.problem, self.rng, draws=factor * FULL_RUN["draws"])
            self.diagnostics = [dict(sampled.attrs)]
            if allows_verdict(sampled.attrs["r_hat"], sampled.attrs["ess"]):
                break
        return {"type-II": type_ii, "MCMC": sampled}

    def hold_out(self, split: Split) -> dict[str, Predictions]:
        graph, problem, rng = self.graph, self.problem, self.rng
        draws = arrays_of(graph.maximize(rng, split.train)["posterior"])
        type_ii = graph.predict(draws, problem, split.test, rng)
        return {"type-II": type_ii, "MCMC": graph.hold_out(problem, split, rng)}

    def integrate(
        self, fits: dict[str, Any], rng: np.random.Generator, effort: Effort
    ) -> MarginalLikelihood:
        return self.graph.integrate(self.problem, rng, effort)

    def summarize(self, fits: dict[str, Any]) -> Summary:
        groups = {"type-II": fits["type-II"]["optimum"], "MCMC": fits["MCMC"]["posterior"]}
        sizes: Rows = {
            f"{block.name}: non-zero weights": {
                engine: float((group[block.name] != 0).mean()) * groups["type-II"][block.name].size
                for engine, group in groups.items()
            }
            for block in find_blocks(self.graph.model)
        }
        selections, vectors = self._selections(*groups.values())
        if not vectors.empty:
            sizes |= tallies({"type-II": vectors})
        sizes[BAND_MASS] = {"type-II": self._band_mass(fits)}
        evidence = {"maximised log evidence": {"type-II": fits["type-II"].attrs["log_evidence"]}}
        note = (
            "This is the graph's own type-II optimum, the textbook fit, and its predictions are "
            "simulated. Graphs get no VI."
        )
        parameters = self._parameters(groups)
        return Summary(evidence, parameters, sizes, {"type-II": selections}, vectors, [note])

    def _band_mass(self, fits: dict[str, Any]) -> float:
        """Compare each block's part of the function, on its bases at the chain's last point."""
        masses = []
        for block, columns in self._bases():
            draws = (fits[engine]["posterior"][block.name].values for engine in ("type-II", "MCMC"))
            parts = [each.reshape(each[..., :1].size, -1, len(columns)) @ columns for each in draws]
            masses.append(band_mass(*parts))
        return min(masses)

    def _bases(self) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield each block with its bases, less their means unless one is a constant."""
        for update in self.graph.sampler.updates:
            predictor = update.predictor
            bases = predictor.bases(update.chain.target.point)[0]
            for block, span in zip(predictor.blocks, predictor.spans, strict=True):
                is_centred = np.ptp(bases[span], axis=1).all()
                yield block, bases[span] - is_centred * bases[span].mean(axis=1, keepdims=True)

    def _parameters(self, groups: dict[str, Any]) -> Rows:
        """Return each entry of the small variables outside the sparse weights, draws × 1."""
        model, optimum = self.graph.model, groups["type-II"]
        result: Rows = {}
        updates = self.graph.sampler.updates
        noises = [getattr(update.predictor.noise, "name", None) for update in updates]
        for name in ordinary_names(model):
            if name not in optimum or (size := optimum[name].size) > _MOST_ENTRIES:
                continue
            draws = {
                engine: group[name].values.reshape(-1, size) for engine, group in groups.items()
            }
            if noises == [name] and size == self.graph.y.shape[1]:
                result[NOISE] = draws
                continue
            for k in range(size):
                result[name + f"[{k}]" * (size > 1)] = {n: v[:, [k]] for n, v in draws.items()}
        return result

    def _selections(self, optimum: Any, posterior: Any) -> tuple[list[ChosenBases], pd.DataFrame]:
        """Judge each block whose prior has an atom."""
        selections, tables, n_blocks = [], [], len(find_blocks(self.graph.model))
        for block, columns in self._bases():
            if "included" not in block.variables:
                continue
            weights = posterior[block.name]
            shape = weights.sizes["chain"] * weights.sizes["draw"], -1, len(columns)
            included = (weights.values != 0).reshape(shape).any(axis=1)
            support = Support(weights[weights.dims[-1]].values, columns, included)
            chosen = optimum[block.name].values.reshape(shape[1:]).any(axis=0)
            table = support.table(np.flatnonzero(chosen).tolist())
            selections.append(support.selection(block.name * (n_blocks > 1), table))
            tables.append(table.assign(output="all", block=block.name))
        return selections, pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
