"""An estimator's settings, and the model and type-II optimum that they give."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayeskern.inference.engine import Engine
from bayeskern.inference.evidence import Ascent, Optimum, Selection
from bayeskern.inference.mcmc import MANY_VECTORS
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.kernels import Kernel, Precomputed
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis, ColumnBasis, KernelBasis
from bayeskern.model.data import TrainingData
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.priors import ARD, Prior
from bayeskern.model.sparse import DENSE_CENTRES, MOST_STORED_ENTRIES, WIDE, SparseModel
from bayeskern.model.whitened import WhitenedBasis, spanning_rows
from bayeskern.runtime import require_memory
from bayeskern.solvers.settings import LEAST_WORKING_SET, WORKING_ENTRIES, Settings
from bayeskern.subsets import evenly_spaced

MANY_ROWS, LARGE = 500, 2_000
"""From the first, neighbouring rows can show detail that a random sample of them hides. Past the
second, a fit goes on from a fold's optimum."""

_USUAL_MOST_VECTORS = 600  # time grows with their square, and the error hardly falls beyond
# The most inducing rows of a Gaussian process, whose time grows with their cube.
_MOST_EXACT_ROWS, _MOST_LAPLACE_ROWS, _MOST_LAPLACE_WEIGHTS = 4_000, 1_000, 1_500
_ROWS_TO_SETTLE_NOISE = 100  # of a process; with more, a penalty would only shrink the amplitude
_MANY_PROCESS_ROWS = 250  # the time of a process's search grows with their cube
_FIRST_BATCH, _MANY_FUNCTIONS = 1_000, 6
_USUAL_WORKING_SET = 1_500  # bases, for the estimate of memory
# More rows can show a sharper boundary. Under a fixed cap, they take up to three times the vectors.
_ROWS_PER_LOGIT_VARIANCE = 200


class Sparsity(NamedTuple):
    """What the search sets in the prior of type-II ML.

    Where classes part cleanly, the evidence rests each boundary on a few huge weights, unless
    their variances are ``capped``. A ``dense`` start comes down from many bases, where a fit
    otherwise climbs from none.
    """

    penalty: float = 0.0
    capped: bool = False
    dense: bool = False


@dataclass(frozen=True)
class Options:
    """See `bayeskern.RVR` for each field. A kernel of None takes the columns of X as the basis."""

    likelihood: Likelihood
    prior: Prior
    engine: Engine
    kernel: Kernel | None = None
    rivals: tuple[Kernel, ...] = ()  # one takes the kernel's place if held-out rows prefer it
    union: bool = False
    width_prior: float | None = None
    sample_kernel: bool = False
    calibrate: bool = True
    fit_intercept: bool = True
    max_vectors: int | None = None
    chooses_likelihood: bool = False  # whether held-out rows may put another in its place
    noise: str = "constant"
    group_std: float | None = None  # if it is held

    def __post_init__(self) -> None:
        kernel = self.kernel
        if self.width_prior and not (
            kernel is not None and kernel.widths() and kernel.is_symmetric
        ):
            raise ValueError("width_prior needs one of bayeskern's kernels with a length scale.")
        if self.width_prior and self.sample_kernel:
            raise ValueError("sample_kernel=True samples every width, so leave out width_prior.")
        if self.prior.is_whitened and (kernel is None or self.is_precomputed or self.union):
            raise ValueError(
                "prior='gp' needs one kernel that can be evaluated at any rows: not a precomputed "
                "one, a union, or the columns of X."
            )
        if self.union and (kernel is None or len(kernel.terms()) < 2):
            raise ValueError("union=True needs a sum of kernels, such as RBF() + Linear().")

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed)

    @property
    def needs_search(self) -> bool:
        return self.calibrate or (self.kernel is not None and self.kernel.is_unfinished)

    @property
    def has_many_functions(self) -> bool:
        """Whether there are so many classes that ranking every basis for each would rule a fit."""
        return self.likelihood.n_functions > _MANY_FUNCTIONS

    @property
    def is_sequential(self) -> bool:
        """Whether type-II ML takes one basis at a time, and so can heed a penalty."""
        return self.engine.optimizer(self.prior)[1].method == "sequential"

    def is_wide(self, data: TrainingData) -> bool:
        """Whether, without a penalty, some of so many columns would fit all the noise."""
        has_penalty = self.calibrate and self.is_sequential
        return has_penalty and self.kernel is None and data.X.shape[1] > WIDE

    def first_sparsity(self, data: TrainingData) -> Sparsity:
        """On wide data, each column's penalty is the default prior's log odds against it."""
        odds = ARD().constants(data.X.shape[1]).exclusion if self.is_wide(data) else 1.0
        return Sparsity(float(np.log(odds)))

    def is_cheap_to_search(self, data: TrainingData) -> bool:
        return len(data.X) < (_MANY_PROCESS_ROWS if self.prior.is_whitened else MANY_ROWS)

    def has_slow_tails(self, optimum: Optimum) -> bool:
        """Whether heavy-tailed noise, which nobody asked for, would take minutes to sample."""
        may_be_heavy = self.chooses_likelihood and self.likelihood.is_additive
        return may_be_heavy and len(optimum.bases) > MANY_VECTORS

    def counted_rows(self, data: TrainingData) -> TrainingData:
        """Return the rows as a fit counts them. Exact copies would send a process's noise to 0."""
        is_at_risk = self.prior.is_whitened and self.calibrate and self.likelihood.has_noise
        return data.without_copies() if is_at_risk else data

    def learns_noise_shape(self, data: TrainingData) -> bool:
        """Error bars already say how the noise varies, and limits hide it."""
        is_free = self.likelihood.has_noise and "sigma" in self.likelihood.free_priors(np.ones(1))
        is_open = self.calibrate and is_free and not data.known & {"y_std", "censored"}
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

    def form_of(self, learnt: Kernel) -> Kernel:
        """Return the kernel, with its parameters left out, that the search finished as this."""
        assert self.kernel is not None
        forms = [self.kernel, *self.rivals, self.kernel.stationary_part]
        return next(form for form in forms if form and form.structure == learnt.structure)

    def kernel_prior(self, data: TrainingData, learnt: Kernel | None) -> KernelPrior:
        """Return the prior of the kernel's parameters; it is empty if they are held."""
        is_sampled = self.sample_kernel and not self.engine.is_calibrated
        if not is_sampled or learnt is None or learnt.is_unfinished:
            return KernelPrior.on_factor(self.width_prior)
        return KernelPrior.on_parameters(self.form_of(learnt), data.X, learnt)

    def model(self, data: TrainingData, kernel: Kernel | None) -> SparseModel:
        """Return the model with every candidate basis."""
        home_rows = data.centre_rows
        basis: Basis
        if kernel is None:
            home_rows = np.full(data.X.shape[1], -1)
            basis = ColumnBasis(np.arange(len(home_rows)), data.X[0] * self.fit_intercept)
        elif self.prior.is_whitened:
            basis = self._whitened(data, kernel)
            home_rows = np.full(len(basis.rows), -1)
        elif self.is_precomputed:
            basis = ColumnBasis(data.rows[home_rows], np.zeros(len(home_rows)))
        else:
            terms = None
            if self.union:
                terms = np.repeat(np.arange(len(kernel.terms())), len(home_rows))
                home_rows = np.resize(home_rows, len(terms))
            basis = KernelBasis(kernel, data.X[home_rows], data.rows[home_rows], terms)
        prior = self.prior.for_rows(data.weights.sum())
        if self.likelihood.is_separable:  # a label says at most a quarter as much
            prior = self.prior.for_rows(data.weights.sum() / 4).for_separable()
        model = SparseModel(
            data,
            self.likelihood,
            basis,
            home_rows,
            prior,
            *self.likelihood.given(data.conditions).locate(
                data.y, data.weights, self.fit_intercept
            ),
            self.fit_intercept,
            self.kernel_prior(data, kernel),
            group_std=self.group_std,
        )
        return (
            model
            if self.is_sequential
            else model.take(model.spread_centres(self.engine.max_centres))
        )

    def _whitened(self, data: TrainingData, kernel: Kernel) -> WhitenedBasis:
        """Return a process's bases, on all the rows that it needs if they can be afforded."""
        rows, engine = data.centre_rows, self.engine
        limit = _MOST_EXACT_ROWS
        if not (engine.is_calibrated and self.likelihood.is_conjugate and not data.known):
            limit = _MOST_LAPLACE_ROWS if engine.is_calibrated else DENSE_CENTRES
            limit = min(limit, max(_MOST_LAPLACE_WEIGHTS // self.likelihood.n_functions, 20))
        limit = engine.max_centres or min(limit, max(WORKING_ENTRIES // len(data.X), DENSE_CENTRES))
        rows = rows[evenly_spaced(len(rows), min(limit, len(rows)))]
        if not kernel.is_unfinished:
            require_memory(
                3.0 * len(rows) ** 2, f"{len(rows):,} inducing rows", "Lower max_centres."
            )
            # A sampler will try narrower kernels, which need more rows.
            is_varied = bool(self.kernel_prior(data, kernel))
            rows = rows[spanning_rows(kernel.widened(0.25) if is_varied else kernel, data.X[rows])]
        return WhitenedBasis(kernel, data.X[rows], data.rows[rows])

    def ascent(
        self,
        model: SparseModel,
        sparsity: Sparsity,
        start: Selection | None = None,
        keeps_bases: bool = False,
        **changes: Any,
    ) -> Ascent:
        """Return type-II ML on a copy of the model, under the prior that it optimises."""
        prior, settings = self.engine.optimizer(self.prior)
        n_rows = int(np.count_nonzero(model.data.weights))
        _require_room(model, settings)
        if any(sparsity):
            cap = max(n_rows / _ROWS_PER_LOGIT_VARIANCE, 1.0) if sparsity.capped else None
            penalty = max(prior.penalty, sparsity.penalty)
            prior = replace(prior, penalty=penalty, max_variance=prior.max_variance or cap)
        changes.setdefault("overshoot", self.kernel is not None and not self.calibrate)
        optimized = replace(model, prior=prior, kernel_prior=KernelPrior())
        if "design" in vars(model):
            vars(optimized)["design"] = model.design
        settings = self._bounded(replace(settings, **changes), model, sparsity)
        return Ascent(optimized, settings, None if self.prior.is_whitened else start, keeps_bases)

    def _bounded(self, settings: Settings, model: SparseModel, sparsity: Sparsity) -> Settings:
        """A default kernel fit stops where held-out rows would see no more gain."""
        is_small_process = self.prior.is_whitened and len(model.data.X) < _ROWS_TO_SETTLE_NOISE
        if is_small_process and self.likelihood.has_noise and model.parameter_priors:
            # A level fitted to y's own mean gains a nat whenever σ falls by e, which is taken back.
            # Few rows can then leave the evidence flat down to no noise, and τ's prior decides.
            nats = self.fit_intercept * model.n_functions + self.calibrate
            settings = replace(settings, shared_penalty=nats / 2)
        most = min(self.max_vectors or settings.most_active, settings.most_active)
        if self.is_wide(model.data) and sparsity.penalty:
            settings = replace(settings, add_blocks=False)
        if not self.calibrate or self.kernel is None or self.prior.is_whitened:
            return replace(settings, most_active=most)
        if not self.max_vectors:
            most = min(most, _USUAL_MOST_VECTORS + 10 * model.likelihood.n_functions)
        # Sampled candidates predict as well as ranked ones, which need the whole kernel matrix.
        may_rank = len(model.data.X) < MANY_ROWS and not self.has_many_functions
        is_large, tol = len(model.data.X) > LARGE, self.engine.tol
        settings = replace(settings, most_active=most, may_rank=may_rank)
        if sparsity.dense:
            return replace(settings, first_batch=_FIRST_BATCH, add_blocks=False, tol=100 * tol)
        return replace(settings, tol=max(settings.tol, 20 * tol * is_large))

    def posterior(
        self, data: TrainingData, kernel: Kernel | None, sparsity: Sparsity, **changes: Any
    ) -> NormalPosterior:
        """Return the type-II fit to all the rows."""
        model = self.model(data, kernel)
        return NormalPosterior(model, *self.ascent(model, sparsity, **changes).run())


def _require_room(model: SparseModel, settings: Settings) -> None:
    n_bases, n_rows = model.n_bases, len(model.data.X)
    working = min(n_bases, _USUAL_WORKING_SET, max(WORKING_ENTRIES // n_rows, LEAST_WORKING_SET))
    job, way_out = f"A fit to {n_rows:,} rows", "Fit to a sample of the rows."
    if settings.method != "sequential":
        working = n_bases * model.likelihood.n_functions
        job, way_out = (
            f"A dense fit of {working:,} weights",
            "Lower max_centres, or use prior='ard' with the default solver.",
        )
        require_memory(6.0 * working**2, job, way_out)
    stored = n_bases * (n_bases * n_rows <= MOST_STORED_ENTRIES)
    require_memory((2.5 * working + stored) * n_rows, job, way_out)
