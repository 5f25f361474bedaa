"""An estimator's settings, checked and gathered for the engines."""

from dataclasses import dataclass
from typing import Any

from bayeskern.graphs.families import check_likelihood
from bayeskern.kernels import Kernel, Precomputed
from bayeskern.model.priors import ARD, Lasso, Prior, Ridge
from bayeskern.solvers.evidence import Settings


@dataclass(frozen=True)
class Options:
    """See `bayeskern.RVR` for each field. A kernel of None takes the columns of X as the basis."""

    prior: Prior
    kernel: Kernel | None = None
    union: bool = False
    width_prior: float | None = None
    max_centres: int | None = None
    inference: str = "evidence"
    calibrate: bool = True
    fit_intercept: bool = True
    noise_std: Any = None
    solver: str = "sequential"
    max_iter: int = 100_000
    tol: float = 1e-3
    draws: int = 500
    chains: int = 4
    tune: int | None = None
    thin: int | None = None
    vi_method: str = "auto"
    n_jobs: int | None = None
    progressbar: bool | None = None
    likelihood: str = "gaussian"
    rivals: tuple[Kernel, ...] = ()  # one takes the kernel's place if held-out rows prefer it

    def __post_init__(self) -> None:
        check_likelihood(self.likelihood, self.inference, self.noise_std)
        if self.inference == "evidence" and not isinstance(self.prior, ARD | Lasso | Ridge):
            raise ValueError(
                f"Type-II ML cannot fit prior={self.prior.name!r}. inference='evidence' fits "
                "'ard', 'lasso' and 'ridge'; 'mcmc', 'nuts' and 'vi' fit every prior."
            )
        if self.solver == "reestimate" and not isinstance(self.prior, ARD):
            raise ValueError("solver='reestimate' is the classic loop for prior='ard' alone.")
        if self.width_prior:
            if self.inference == "evidence":
                raise ValueError("width_prior is for sampling: use inference='mcmc' or 'nuts'.")
            if self.kernel is None or not self.kernel.widths() or not self.kernel.is_symmetric:
                raise ValueError(
                    "width_prior needs one of bayeskern's kernels with a length scale."
                )
        if self.union and (self.kernel is None or len(self.kernel.terms()) < 2):
            raise ValueError("union=True needs a sum of kernels, such as RBF() + Linear().")

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed)

    @property
    def learns_kernel(self) -> bool:
        return self.kernel is not None and self.kernel.is_unfinished

    @property
    def method(self) -> Any:
        """How type-II ML runs. Other engines start from the sequential optimum under ARD."""
        if self.inference != "evidence":
            return "sequential"
        return "tied" if isinstance(self.prior, Ridge) else self.solver

    def settings(self, level_precision: float) -> Settings:
        """Return the settings of the textbook type-II fit."""
        return Settings(
            level_precision,
            self.method,
            lasso=self.inference == "evidence" and isinstance(self.prior, Lasso),
            overshoot=self.kernel is not None and not self.calibrate,
            max_iter=self.max_iter,
            tol=self.tol,
        )
