"""What an engine is, and the simplest one."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayeskern.evidence.ascent import Optimum
from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.inference.variables import restricted
from bayeskern.model.priors import ARD, Prior
from bayeskern.model.sparse import SparseModel
from bayeskern.solvers.active_set import Settings
from bayeskern.support.conventions import warn


@dataclass(frozen=True, kw_only=True)
class Engine:
    """Turns a model and a type-II optimum of it into a posterior. Fields are as for `RVR`."""

    name: ClassVar[str]
    is_exact: ClassVar[bool] = False
    """Whether its draws are those of the posterior itself, given long enough."""
    crosses_atom: ClassVar[bool] = True
    is_calibrated: ClassVar[bool] = False
    """Whether its predictions take the correction that held-out type-II fits call for."""
    resumes: ClassVar[bool] = False
    """Whether it can go on from an earlier fit when rows are added."""

    draws: int = 500
    chains: int = 4
    max_centres: int | None = None
    tol: float = Settings.tol
    n_jobs: int | None = None
    progressbar: bool | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any], **changes: Any) -> Self:
        """Return the engine with those of an estimator's settings that it has."""
        names = fields(cls)
        chosen = {field.name: settings[field.name] for field in names if field.name in settings}
        return cls(**chosen | changes)

    def refusal(self, model: SparseModel) -> str | None:
        """Say why it cannot fit this model, if it cannot."""
        return None

    def optimizer(self, prior: Prior) -> tuple[Prior, Settings]:
        """Return the prior and the settings under which type-II ML finds its start."""
        start: Any = prior.as_start(ARD())
        return start, Settings(method=start.method, tol=self.tol)

    def prepared(self, model: SparseModel, start: Optimum) -> tuple[SparseModel, Optimum]:
        """Return the model that it samples, and the start in terms of that model."""
        if self.crosses_atom:
            return restricted(model, start, self.max_centres)
        continuous = replace(model, prior=model.prior.continuous(1))
        part, start = restricted(continuous, start, self.max_centres)
        return replace(part, prior=model.prior.continuous(part.n_bases)), start

    def run(self, model: SparseModel, start: Optimum, rng: np.random.Generator) -> Posterior:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Evidence(Engine):
    """Type-II ML, which stays at the optimum."""

    name = "evidence"
    is_calibrated = True
    resumes = True

    solver: Any = "sequential"
    max_iter: int = Settings.max_iter

    def refusal(self, model: SparseModel) -> str | None:
        if model.prior.method is None:
            return (
                f"Type-II ML cannot fit prior={model.prior.name!r}. inference='evidence' fits "
                "'ard', 'lasso', 'ridge' and 'gp'; 'mcmc', 'nuts' and 'vi' fit every prior."
            )
        if self.solver == "reestimate" and not isinstance(model.prior, ARD):
            return "solver='reestimate' is the classic loop for prior='ard' alone."
        if model.kernel_prior:
            return "width_prior is for sampling: use inference='mcmc' or 'nuts'."
        return None

    def optimizer(self, prior: Prior) -> tuple[Prior, Settings]:
        method: Any = "shared" if prior.method == "shared" else self.solver
        return prior, Settings(method=method, max_iter=self.max_iter, tol=self.tol)

    def run(self, model: SparseModel, start: Optimum, rng: np.random.Generator) -> Posterior:
        if not start.converged:
            message = f"Type-II ML had not converged after {len(start.history)} steps."
            warn(f"{message} Raise max_iter.", ConvergenceWarning)
        return NormalPosterior(model, start)
