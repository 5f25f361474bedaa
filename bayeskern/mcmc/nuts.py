"""NUTS on a PyMC graph, through ``pm.sample``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from bayeskern.evidence.ascent import Optimum
from bayeskern.graphs.declaration import to_pymc
from bayeskern.inference.diagnostics import convergence, warn_unless_converged
from bayeskern.inference.engine import Engine
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.inference.variables import Variables
from bayeskern.mcmc.engine import LEAST_DRAWS_TO_KEEP, monitored
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.progress import Progress, lending_screen, may_end_early
from bayeskern.support.lazy import pm

DEFAULT_TUNE = 600


def sample_with_progress(progressbar: Any = None, total: int = 0, **settings: Any) -> Any:
    """Call ``pm.sample``. A ``total`` of steps has them counted, which rules out nutpie."""
    with lending_screen(progressbar) as is_shown, Progress("Sampling", total) as progress:
        defaults: dict[str, Any] = {"quiet": not is_shown}
        if total:
            defaults["callback"] = lambda **_: progress.advance()
        tree = pm.sample(progressbar=is_shown, **defaults | settings)
        # PyMC answers Ctrl-C with the draws that it has, however few.
        sizes = tree["posterior"].sizes if "posterior" in tree else {}
        chains, draws = sizes.get("chain", 0), sizes.get("draw", 0)
        is_cut = draws < settings.get("draws", 0) or chains < (settings.get("chains") or 0)
        if is_cut and (draws < LEAST_DRAWS_TO_KEEP or not may_end_early()):
            raise KeyboardInterrupt
    return tree


def run_nuts(graph: Any, rng: np.random.Generator, **settings: Any) -> Any:
    """Return ``pm.sample``'s DataTree. Callers check convergence, since nutpie runs do not."""
    defaults: dict[str, Any] = {"progressbar": False, "target_accept": 0.95}
    seed = int(rng.integers(2**31))
    return sample_with_progress(
        model=graph, random_seed=seed, compute_convergence_checks=False, **defaults | settings
    )


def arrays_of(group: Any, graph: Any = None) -> Variables:
    """Return a DataTree group's arrays; with a graph, only those of its own variables."""
    names = [name for name in group.data_vars if graph is None or name in graph.named_vars]
    return {name: group[name].values for name in names}


@dataclass(frozen=True, kw_only=True)
class NUTS(Engine):
    """``pm.sample`` on the graph without its remainder, which the data leave at its prior."""

    name = "nuts"
    is_exact = True
    crosses_atom = False

    tune: int | None = None

    def run(self, model: SparseModel, start: Optimum, rng: np.random.Generator) -> SampledPosterior:
        model, start = self.prepared(model, start)
        graph = to_pymc({"": (model, None)})
        tune = DEFAULT_TUNE if self.tune is None else self.tune
        lengths: dict[str, Any] = {"draws": self.draws, "tune": tune, "chains": self.chains}
        cores = effective_n_jobs(-1 if self.n_jobs is None else self.n_jobs)
        tree = run_nuts(graph, rng, **lengths, cores=cores, progressbar=self.progressbar)
        statistics = arrays_of(tree.sample_stats)
        variables = arrays_of(tree.posterior, graph)
        posterior = SampledPosterior(model, start, variables, statistics=statistics)
        divergences = float(statistics["diverging"].sum())
        posterior.diagnostics.update(convergence(monitored(posterior)), divergences=divergences)
        advice = "Use inference='mcmc', or raise tune and draws."
        warn_unless_converged(posterior.diagnostics, advice)
        return posterior
