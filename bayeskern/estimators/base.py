"""What all four estimators do alike: check their input, fit, and expose the graph and draws."""

from collections.abc import Callable
from dataclasses import KW_ONLY, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayeskern.encoding import Cells
from bayeskern.estimators import conditions
from bayeskern.estimators.answers import Answers
from bayeskern.estimators.effects import SummaryMethods
from bayeskern.estimators.suggestion import Suggestion
from bayeskern.estimators.tabular import Tabular
from bayeskern.fitting.description import description, held_fixed, loo_refusal
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.options import Options
from bayeskern.fitting.process_options import options_for
from bayeskern.graphs.declaration import to_pymc
from bayeskern.likelihoods import Likelihood
from bayeskern.model.priors import Prior, as_prior
from bayeskern.runtime import require_memory
from bayeskern.runtime.progress import reported_method
from bayeskern.support import parameters
from bayeskern.support.conventions import drafting
from bayeskern.support.display import DisplayedEstimator
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import xr
from bayeskern.support.parameters import BOOLEAN, COUNT, CV, INTEGER, POSITIVE, Rules


@parameters.with_parameters
class CommonParameters:
    _: KW_ONLY
    likelihood: str | Likelihood = "auto"
    prior: str | Prior = "ard"
    inference: str = "evidence"
    calibrate: bool = True
    fit_intercept: bool = True
    cv: Any = None
    max_iter: int = 100_000
    tol: float = 1e-3
    draws: int = 500
    chains: int = 4
    tune: int | None = None
    thin: int | None = None
    vi_method: str = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    progressbar: bool | None = None

    _rules: ClassVar[Rules] = {
        "inference": parameters.one_of(*ENGINES),
        "calibrate": BOOLEAN,
        "fit_intercept": BOOLEAN,
        "multi_output": parameters.one_of("independent", "shared"),
        "noise": parameters.one_of("auto", "constant", "varying"),
        "class_weight": parameters.one_of("balanced")
        | parameters.instance_of(dict, "a dict")
        | None,
        "union": BOOLEAN,
        "sample_kernel": BOOLEAN,
        "width_prior": parameters.number(above=0, at_most=5) | None,
        "max_centres": COUNT | None,
        "max_vectors": COUNT | None,
        "cv": CV,
        "solver": parameters.one_of("sequential", "reestimate"),
        "max_iter": COUNT,
        "tol": POSITIVE,
        "draws": COUNT,
        "chains": COUNT,
        "tune": parameters.integer(0) | None,
        "thin": COUNT | None,
        "vi_method": parameters.one_of("auto", "coordinate", "advi", "fullrank_advi"),
        "n_jobs": INTEGER | None,
        "progressbar": BOOLEAN | None,
    }


class Job(NamedTuple):
    """The encoded rows of one call to ``fit``, with any fits to the leading ones."""

    options: Options
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    seed: int
    groups: Any
    earlier: list[Fit] | None


@documented()
class SparseEstimator(
    CommonParameters,
    Tabular,
    SummaryMethods,
    Answers,
    Suggestion,
    DisplayedEstimator,
    BaseEstimator,
):
    """Holds ``fits_``: one `Fit`, or one for each of several independent outputs."""

    _shown = (
        "kernel_",
        "signal_std_",
        "coef_",
        "n_vectors_",
        "likelihood_",
        "prior_",
        "log_evidence_",
        "diagnostics_",
    )
    fits_: list[Fit]
    _sample_weight: np.ndarray  # as given, before any scaling
    _groups: np.ndarray | None  # as text; empty for a row that was given none
    _given: conditions.Given
    _y_gaps: np.ndarray | None = None  # rows × outputs, if any target was missing

    def _commit(self, change: Callable[[Self], None]) -> Self:
        parameters.check_parameters(self)
        with drafting(self) as draft:
            change(draft)
            draft._derived = {}
        return self

    def _learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        groups: Any = None,
        extend: bool = False,
        classes: Any = None,
        **facts: Any,
    ) -> None:
        earlier = self.fits_ if extend and hasattr(self, "fits_") else None
        given = [fit.model.data for fit in earlier or ()]
        old_X = given[0].given_X if given else None
        cells, y = self._check_training(X, y, earlier is None, classes)
        self._refuse_gaps_in_kernel(cells)
        weights = parameters.checked_weights(sample_weight, len(y))
        groups = conditions.group_labels(groups, len(y))
        facts = conditions.checked(y.shape, ~np.isnan(y), **facts)
        if old_X is not None:
            old_y = np.hstack([data.given_y for data in given])
            if old_y.shape[1] != y.shape[1]:
                raise ValueError(
                    f"y has {y.shape[1]} outputs, but the earlier rows had {old_y.shape[1]}."
                )
            if groups is not None or self._groups is not None:
                batches = (self._groups, old_y), (groups, y)
                labels = [np.full(len(v), "") if g is None else g for g, v in batches]
                groups = np.concatenate(labels)
            facts = conditions.joined([(self._given, old_y.shape), (facts, y.shape)])
            if self._y_gaps is not None:
                old_y = np.where(self._y_gaps, np.nan, old_y)
            cells = cells.after(old_X if self._cells is None else self._cells.values)
            y, weights = np.vstack([old_y, y]), np.concatenate([self._sample_weight, weights])
        if not weights.any():
            raise ValueError("Every sample weight is zero, which leaves no rows to fit.")
        self._sample_weight, self._groups = weights.copy(), groups
        self._importance = self._saved_draws = None
        self._y_gaps = np.isnan(y) if np.isnan(y).any() else None
        self._schema = self._schema if given else None
        self._given, groups = facts, conditions.with_lone_groups(groups)
        X, weights = self._encoded(cells, y, weights, groups)
        if given and self._is_pairwise:
            raise ValueError("partial_fit cannot add rows to a precomputed kernel.")
        options = self._options(X)
        weights = weights / min(weights[weights > 0].mean(), 1.0)
        seed = int(_generator(self.random_state).integers(2**63))
        # More rows change what the encoded columns mean.
        earlier = earlier if cells.is_plain else None
        job = Job(options, X, y, weights, seed, groups, earlier)
        self._fit_with_gaps(lambda counted: self._fit_parts(job._replace(weights=counted)), weights)

    def _check_training(
        self, X: Any, y: Any, reset: bool, classes: Any
    ) -> tuple[Cells, np.ndarray]:
        """Return X, and y as rows × outputs or as one column of class numbers."""
        raise NotImplementedError

    def _fit_parts(self, job: Job) -> list[Fit]:
        raise NotImplementedError

    def _kernels(self, X: np.ndarray) -> dict[str, Any]:
        """Return the fields of `Options` that are kernels."""
        return {}

    def _likelihood(self) -> Likelihood:
        raise NotImplementedError

    @property
    def _chooses_likelihood(self) -> bool:
        return False

    def _options(self, X: np.ndarray) -> Options:
        given = {f.name: vars(self)[f.name] for f in fields(Options) if f.name in vars(self)}
        likelihood = self._likelihood()
        parts: dict[str, Any] = {
            "engine": ENGINES[self.inference].of(vars(self)),
            "prior": as_prior(self.prior),
            "likelihood": likelihood,
            "chooses_likelihood": self._chooses_likelihood,
        }
        settings = given | parts | self._kernels(X)
        return options_for(settings["prior"])(**settings).under(likelihood)

    def __sklearn_is_fitted__(self) -> bool:
        return "fits_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_derived": {}} if "_derived" in state else state

    def _named_fits(self) -> dict[str, Fit]:
        check_is_fitted(self)
        if len(self.fits_) == 1:
            return {"": self.fits_[0]}
        pairs = zip(self._function_names(), self.fits_, strict=True)
        return {str(name).replace("/", "_"): fit for name, fit in pairs}

    def _function_names(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def _held_fixed(self) -> list[str]:
        return list(dict.fromkeys(part for fit in self.fits_ for part in held_fixed(fit)))

    def describe(self) -> str:
        """Return a paragraph for a methods section.

        Returns
        -------
        str
            The model, its priors, what was learnt and then held, how it was fitted, and references.
            Independent outputs have a paragraph each.

        Examples
        --------
        >>> model.describe()[:59]
        'We fitted a relevance vector machine (Tipping, 2001) to 60 '
        """
        fits = self._named_fits().items()
        return "\n\n".join(f"{name}: " * bool(name) + description(fit) for name, fit in fits)

    def to_pymc(self) -> Any:
        """Return the PyMC model that was fitted.

        Returns
        -------
        pm.Model
            Independent outputs are named submodels.

        Examples
        --------
        >>> [variable.name for variable in model.to_pymc().observed_RVs]
        ['y']
        """
        return to_pymc({name: fit.graph_parts for name, fit in self._named_fits().items()})

    @property
    @reported_method
    def idata_(self) -> Any:
        """The draws of that graph's variables as an ``xarray.DataTree``, built on first use."""
        from bayeskern.inference.datatree import to_datatree  # xarray is slow to import

        fits = self._named_fits()
        if "idata" not in self._derived:
            parts = {name: fit.graph_draws() for name, fit in fits.items()}
            refusal = next(filter(None, map(loo_refusal, fits.values())), None)
            self._derived["idata"] = tree = to_datatree(parts, refusal)
            tree.attrs["held_fixed"] = "; ".join(self._held_fixed)
        return self._derived["idata"]

    @documented()
    def predict_draws(self, X: ArrayLike, *, groups: Any = None, exposure: Any = None) -> Any:
        """Return draws of the latent function.

        They hold all the uncertainty of `predict_distribution` but the noise, and a sparse model's
        draw is the same function in every call.

        Parameters
        ----------
        groups : array of shape (n_samples,), optional
            The draws hold the effects of groups only if this is given.
        exposure : float or array of shape (n_samples,), optional
            That of each count. By default 1.

        Returns
        -------
        xarray.DataArray
            Chain × draw × row. Several outputs, or three or more classes, add a dimension.

        Examples
        --------
        >>> dict(model.predict_draws([[0.0], [5.0]]).sizes)
        {'chain': 4, 'draw': 500, 'row': 2}
        """
        rows, cells = self._read(X)
        engine, names = self.fits_[0].options.engine, self._function_names()
        size = 2.0 * len(rows) * engine.chains * engine.draws * len(names)
        require_memory(size, f"Draws for {len(rows):,} rows", "Predict fewer rows at a time.")
        given = conditions.for_prediction(self.fits_, len(rows), groups, exposure=exposure)
        fits = self.fits_
        if not hasattr(fits[0], "conventions"):  # an earlier release's model keeps its draws
            fits = [self._for_bands(output, fit, rows) for output, fit in enumerate(fits)]
        parts = [fit.latent_draws(rows, known) for fit, known in zip(fits, given, strict=True)]
        if cells is not None:
            for fit, part, added in zip(self.fits_, parts, self._gap_variances(cells), strict=True):
                scores = np.random.default_rng([fit.seed, 2]).standard_normal(part.shape[:-1])
                part += scores[..., None] * np.sqrt(added)
        n_draws = min(part.shape[1] for part in parts)
        draws = np.concatenate([part[:, :n_draws] for part in parts], axis=2).swapaxes(2, 3)
        if draws.shape[-1] == 1:
            return xr.DataArray(draws[..., 0], dims=("chain", "draw", "row"), name="f")
        last = "class" if hasattr(self, "classes_") else "output"
        return xr.DataArray(draws, {last: names}, ("chain", "draw", "row", last), name="f")

    @documented()
    def surprise(self: Any, X: ArrayLike, y: ArrayLike, **conditions: Any) -> np.ndarray:
        """Return −log of the chance of an outcome at least as unlikely as each observed one.

        Parameters
        ----------
        **conditions : dict
            The keywords of `predict_distribution`.

        Returns
        -------
        ndarray shaped like y
            If the model is right, one row in 20 passes 3 and one in 1,000 passes 6.9. A class that
            the model has never seen gets infinity.

        Examples
        --------
        >>> model.surprise([[0.0], [0.0]], [1.0, 0.0]) > 6.9
        array([False,  True])
        """
        return 0.0 - self.predict_distribution(X, **conditions).log_tail(y)

    @documented()
    def unfamiliarity(self, X: ArrayLike) -> np.ndarray:
        """Say how far each row lies from the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            0 for a row that is like them, rising to 1 far from them all.

        Examples
        --------
        >>> model.unfamiliarity([[0.0], [100.0]]).round(1)
        array([0., 1.])
        """
        rows = self._check_X(X)
        return np.max([fit.unfamiliarity(rows) for fit in self.fits_], axis=0)


def _generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def can_resume(estimator: SparseEstimator) -> bool:
    """Whether the estimator's engine can go on from an earlier fit."""
    engine = ENGINES.get(estimator.inference) if isinstance(estimator.inference, str) else None
    if engine is None or not engine.resumes:
        able = [name for name, each in ENGINES.items() if each.resumes]
        raise AttributeError(f"partial_fit needs inference={' or '.join(map(repr, able))}.")
    return True
