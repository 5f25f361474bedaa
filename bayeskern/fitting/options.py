"""An estimator's settings, and the model and type-II optimum that they give."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayeskern.evidence.ascent import Ascent, Optimum, Selection
from bayeskern.inference.engine import Engine
from bayeskern.kernels import (
    RBF,
    Augmented,
    Kernel,
    Laplacian,
    Linear,
    Precomputed,
    RationalQuadratic,
    Warped,
)
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis, ColumnBasis, KernelBasis
from bayeskern.model.data import TrainingData
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.priors import ARD, Prior
from bayeskern.model.sparse import MOST_STORED_ENTRIES, WIDE, SparseModel
from bayeskern.process import effort
from bayeskern.runtime import require_memory
from bayeskern.solvers.active_set import LEAST_WORKING_SET, WORKING_ENTRIES, Settings

_USUAL_MOST_VECTORS = 600  # time grows with their square, and the error hardly falls beyond
_PENALTY = 0.5  # nats for each kernel basis: a third fewer vectors, for 1% more error
# Adding one basis at a time stalls under a rough kernel, so a fit comes down from so many.
_FIRST_BATCH = 1_000
_USUAL_WORKING_SET = 1_500  # bases, for the estimate of memory


def default_kernel(is_augmented: bool) -> Kernel:
    """Return a smooth and a rough term on warped columns, and a trend on the columns themselves."""
    local = Warped(RBF() + Laplacian())
    return (Augmented(local) if is_augmented else local) + Linear()


@dataclass(frozen=True)
class Options:
    """See `bayeskern.RVR` for each field. A kernel of None takes the columns of X as the basis."""

    likelihood: Likelihood
    prior: Prior
    engine: Engine
    kernel: Kernel | None = None
    union: bool = False
    width_prior: float | None = None
    sample_kernel: bool = False
    calibrate: bool = True
    fit_intercept: bool = True
    max_vectors: int | None = None
    chooses_likelihood: bool = False  # whether rows left out may put another in its place
    noise: str = "constant"
    has_default_trend: bool = False  # whether the kernel's last term is there by default

    def __post_init__(self) -> None:
        kernel = self.kernel
        if self.width_prior and not (
            kernel is not None and kernel.widths() and kernel.is_symmetric
        ):
            raise ValueError("width_prior needs one of bayeskern's kernels with a length scale.")
        if self.width_prior and self.sample_kernel:
            raise ValueError("sample_kernel=True samples every width, so leave out width_prior.")
        if self.union and (kernel is None or len(kernel.terms()) < 2):
            raise ValueError("union=True needs a sum of kernels, such as RBF() + Linear().")

    @staticmethod
    def default_kernels(calibrate: bool, is_sampled: bool) -> dict[str, Any]:
        """Return the ``kernel``, and any ``union``, of an estimator that names none.

        The ridge column was fitted to y, so a posterior that held it would be too sure of itself.
        And a few bases can put a corner where it belongs only if the rough term has its own.
        """
        if not calibrate:  # it holds the RBF as a limit, and its wide members are well conditioned
            return {"kernel": RationalQuadratic()}
        if is_sampled:
            return {"kernel": Warped(RBF()) + Warped(Laplacian()) + Linear(), "union": True}
        return {"kernel": default_kernel(is_augmented=True)}

    @property
    def title(self) -> str:
        """What a paper would call the model."""
        kind = "sparse Bayesian linear model" if self.kernel is None else "relevance vector machine"
        return f"{kind} (Tipping, 2001)"

    def under(self, family: Likelihood) -> "Options":
        """Return them with another likelihood. A log link would make a trend exponential."""
        if self.has_default_trend and family.has_log_link:
            local = self.kernel.left  # type: ignore[union-attr]
            if not self.union or len(local.terms()) > 1:
                return replace(self, likelihood=family, kernel=local, has_default_trend=False)
        return replace(self, likelihood=family)

    @property
    def learns_noise(self) -> bool:
        return self.likelihood.has_noise and "sigma" in self.likelihood.free_priors(np.ones(1))

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed)

    @property
    def is_sequential(self) -> bool:
        """Whether type-II ML takes one basis at a time, and so can heed a penalty."""
        return self.engine.optimizer(self.prior)[1].method == "sequential"

    def is_wide(self, data: TrainingData) -> bool:
        """Whether, without a penalty, some of so many columns would fit all the noise."""
        has_penalty = self.calibrate and self.is_sequential
        return has_penalty and self.kernel is None and data.X.shape[1] > WIDE

    def first_penalty(self, data: TrainingData) -> float:
        """On wide data, each column's penalty is the default prior's log odds against it."""
        odds = ARD().constants(data.X.shape[1]).exclusion if self.is_wide(data) else 1.0
        return float(np.log(odds))

    @property
    def is_process(self) -> bool:
        """Whether the fit is the reference process itself."""
        return False

    def is_exact(self, data: TrainingData) -> bool:
        """Whether the reference process predicts each row from all the others."""
        return len(data.X) <= effort.exact_rows(self.likelihood.n_functions)

    def sizes(self, data: TrainingData) -> tuple[int, int]:
        """Return its inducing rows beyond that, and the neighbours in each block."""
        has_blocks = self.is_process and not data.n_groups  # groups would tie the blocks together
        n_inducing = effort.inducing_rows(self.likelihood.n_functions)
        return n_inducing, effort.NEIGHBOURS if has_blocks else 1

    def counted_rows(self, data: TrainingData) -> TrainingData:
        """Return the rows as a fit counts them. A kernel could learn copies by heart."""
        if self.kernel is None or not self.calibrate:
            return data
        is_regression = self.engine.is_calibrated and not data.n_classes
        return data.counted_once() if is_regression else data.without_copies()

    def learns_noise_shape(self, data: TrainingData) -> bool:
        """Error bars already say how the noise varies, and limits hide it."""
        is_open = self.calibrate and self.learns_noise and not data.known & {"y_std", "censored"}
        return self.noise == "varying" or (self.noise == "auto" and is_open and len(data.y) == 1)

    def check(self, data: TrainingData) -> None:
        """Refuse rows that the likelihood cannot have."""
        conditions = data.given_conditions
        if self.noise == "varying":
            conditions = replace(conditions, noise_factor=np.ones(len(data.given_y)))
        if conditions.known and len(data.y) > 1:
            raise ValueError(
                "multi_output='shared' needs constant noise, and neither y_std nor censored. Use "
                "multi_output='independent'."
            )
        self.likelihood.given(conditions).check(data.given_y.T)

    def basis_kernel(self, learnt: Any) -> Kernel:
        """Return the kernel of the bases, given the process's.

        A sum of bases is √2 times as wide as one. A sampled sum that was smoother than the process
        would be too sure of itself, so its learnt widths are narrower by that much.
        """
        if self.engine.is_calibrated or self.kernel is None:
            return learnt
        paths = [path for path in self.kernel.free_parameters() if path in learnt.widths()]
        return learnt.widened(0.5**0.5, paths) if paths else learnt

    def kernel_prior(self, data: TrainingData, learnt: Kernel | None) -> KernelPrior:
        """Return the prior of the kernel's parameters; it is empty if they are held."""
        is_sampled = self.sample_kernel and not self.engine.is_calibrated
        if not is_sampled or learnt is None or learnt.is_unfinished:
            return KernelPrior.on_factor(self.width_prior)
        assert self.kernel is not None
        return KernelPrior.on_parameters(self.kernel.free_parameters(), learnt, data.X)

    def bases(self, data: TrainingData, kernel: Kernel | None) -> tuple[Basis, np.ndarray]:
        """Return every candidate basis, and the distinct row that each is centred on, or −1."""
        rows, terms, n_columns = data.centre_rows, None, data.X.shape[1]
        if kernel is None:
            basis = ColumnBasis(np.arange(n_columns), data.X[0] * self.fit_intercept)
            return basis, np.full(n_columns, -1)
        if self.is_precomputed:
            return ColumnBasis(data.rows[rows], np.zeros(len(rows))), rows
        if self.union:
            terms = np.repeat(np.arange(len(kernel.terms())), len(rows))
            rows = np.resize(rows, len(terms))
        return KernelBasis(kernel, data.X[rows], data.rows[rows], terms), rows

    def model(self, data: TrainingData, kernel: Kernel | None) -> SparseModel:
        """Return the model with every candidate basis."""
        basis, home_rows = self.bases(data, kernel)
        prior = self.prior.for_rows(data.weights.sum() * self.likelihood.row_worth)
        prior = prior.for_likelihood(self.likelihood)
        bound = self.likelihood.given(data.conditions)
        place = bound.locate(data.y, data.weights, self.fit_intercept)
        parts = data, self.likelihood, basis, home_rows, prior, *place, self.fit_intercept
        model = SparseModel(*parts, self.kernel_prior(data, kernel))
        if self.is_sequential:
            return model
        return model.take(model.spread_centres(self.engine.max_centres))

    def restated(self, model: SparseModel, start: Optimum) -> tuple[SparseModel, Optimum]:
        """Return another engine's model and its type-II optimum, on the bases for this one."""
        return model, start

    def optimizer(
        self, model: SparseModel, penalty: float = 0.0, **changes: Any
    ) -> tuple[SparseModel, Settings]:
        """Return the model under the prior that type-II ML optimises, and the settings for that."""
        prior, settings = self.engine.optimizer(self.prior)
        _require_room(model, settings)
        most = min(self.max_vectors or settings.most_active, settings.most_active)
        settings = replace(settings, most_active=most, add_blocks=not self.is_wide(model.data))
        if self.kernel is not None and not self.calibrate:
            settings = replace(settings, overshoot=True)
        elif self.kernel is not None and self.is_sequential:
            n_rows, n_functions = len(model.data.X), model.likelihood.n_functions
            if not self.max_vectors:
                most = min(most, _USUAL_MOST_VECTORS + 10 * n_functions)
            penalty = max(penalty, _PENALTY)
            may_rank, tol = n_rows * n_functions <= effort.WHOLE_ROWS, 100 * settings.tol
            settings = replace(settings, most_active=most, may_rank=may_rank, tol=tol)
            settings = replace(settings, add_blocks=False, first_batch=_FIRST_BATCH)
        if penalty > prior.penalty:
            prior = replace(prior, penalty=penalty)
        optimized = replace(model, prior=prior, kernel_prior=KernelPrior())
        if "design" in vars(model):
            vars(optimized)["design"] = model.design
        return optimized, replace(settings, **changes)

    def optimum(
        self,
        model: SparseModel,
        penalty: float = 0.0,
        start: Selection | None = None,
        **changes: Any,
    ) -> Optimum:
        """Return the textbook's optimum, at which the likelihood's parameters are free too."""
        optimized, settings = self.optimizer(model, penalty, **changes)
        return Ascent(optimized, settings, None if settings.method == "shared" else start).run()[0]


def _require_room(model: SparseModel, settings: Settings) -> None:
    n_bases, n_rows = model.n_bases, len(model.data.X)
    working = min(n_bases, _USUAL_WORKING_SET, max(WORKING_ENTRIES // n_rows, LEAST_WORKING_SET))
    job, way_out = f"A fit to {n_rows:,} rows", "Fit to a sample of the rows."
    if settings.method != "sequential":
        working = n_bases * model.likelihood.n_functions
        way_out = "Lower max_centres, or use prior='ard' with the default solver."
        job = f"A dense fit of {working:,} weights"
        require_memory(6.0 * working**2, job, way_out)
    stored = n_bases * (n_bases * n_rows <= MOST_STORED_ENTRIES)
    require_memory((2.5 * working + stored) * n_rows, job, way_out)
