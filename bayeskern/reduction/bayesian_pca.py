"""Bayesian sparse PCA."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from bayeskern.reduction import projection
from bayeskern.reduction.alternation import Eigensystem
from bayeskern.reduction.projection import LinearProjection
from bayeskern.reduction.sparse_pca import SparsePCA
from bayeskern.reduction.variational import fit_factors
from bayeskern.support import parameters
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import usable_rows, validated
from bayeskern.support.parameters import BOOLEAN, COUNT, INTEGER, POSITIVE, SEED, Rules


@documented()
@parameters.with_parameters
class BayesianSparsePCA(LinearProjection):
    """Probabilistic PCA with ARD on the loadings, which finds how many components there are.

    A row is mean + Wᵀz + noise, with z standard normal and one noise level for all features, so
    put the features on a common scale first. Constant features are left out of the model.

    Parameters
    ----------
    n_components : int, optional
        The most components to keep. Data that are only noise keep none.
    inference : {"evidence", "nuts"}, default='evidence'
        "evidence" maximises a variational bound on the evidence, and gives exact zeros. "nuts"
        then samples that many components, with Student-t loadings since it cannot cross an atom.
    draws : int, default=1000
        The draws of each chain.
    tune : int, default=600
        The length of NUTS's warm-up.
    n_jobs : int, optional
        Workers for NUTS's chains. By default, every core.
    max_iter : int, default=5000
        The most sweeps of one ascent of the bound.
    tol : float, default=0.0001
        Stop when a sweep gains fewer nats per row than this.

    Attributes
    ----------
    loadings_ : ndarray of shape (n_components_, n_features)
        The posterior mean of W in the units of X, longest first, each largest entry positive.
    components_ : ndarray of shape (n_components_, n_features)
        The loadings at unit norm, on which `transform` projects.
    alpha_ : ndarray of shape (n_components_, n_features)
        The deterministic fit's ARD precisions, infinite for a loading that is zero.
    lower_bound_ : float
        The deterministic fit's bound on the log density of X and the chosen support.
    diagnostics_ : dict
        For NUTS, the worst R-hat and bulk ESS of the aligned draws, and the divergences.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance of each score after the earlier ones are regressed out.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Its share of the total variance.
    n_components_ : int
        The number of components that were kept.
    noise_std_ : float
        The noise's sd, which all features share.
    idata_ : xarray.DataTree
        The aligned NUTS draws, or draws from the variational posterior.
    n_iter_ : int
        The number of sweeps.
    mean_, n_features_in_, feature_names_in_

    References
    ----------
    Bishop (1999). Variational principal components. *ICANN*, 509–514.

    Examples
    --------
    >>> X = rng.normal(size=(100, 1)) * [3, 3, 0, 0] + rng.normal(size=(100, 4))
    >>> bk.BayesianSparsePCA().fit(X).components_.round(1)
    array([[0.7, 0.7, 0. , 0. ]])
    """

    _rules: ClassVar[Rules] = {
        **dict.fromkeys(["draws", "tune", "chains", "max_iter"], COUNT),
        "n_components": COUNT | None,
        "inference": parameters.one_of("evidence", "nuts"),
        "n_jobs": INTEGER | None,
        "progressbar": BOOLEAN | None,
        "random_state": SEED,
        "tol": POSITIVE,
    }

    n_components: int | None = None
    _: KW_ONLY
    inference: str = "evidence"
    draws: int = 1000
    tune: int = 600
    chains: int = 4
    n_jobs: int | None = None
    progressbar: bool | None = None
    random_state: Any = None
    max_iter: int = 5000
    tol: float = 1e-4

    @projection.guarded_fit
    @documented(SparsePCA.fit)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the components, and sample them if `inference="nuts"`.

        Examples
        --------
        >>> bk.BayesianSparsePCA().fit(X).n_components_
        1
        """
        rows = validated(self, X, reset=True, ensure_min_samples=3, ensure_min_features=2)
        rows, _ = usable_rows(self, rows)
        centred, self.mean_ = projection.centre(rows)
        self._varying = np.flatnonzero(centred.any(axis=0))
        if len(self._varying) < 2:
            raise ValueError(
                "X does not vary in two or more columns, so noise cannot be told apart."
            )
        self._rows, centred = rows[:, self._varying], centred[:, self._varying]
        self._unit = float(np.sqrt(np.mean(centred**2)))
        squares, axes = projection.principal_axes(centred / self._unit)
        # One dimension must be left over to measure the noise in.
        most = min(self.n_components or len(rows), len(rows) - 2, len(self._varying) - 1)
        spectrum = Eigensystem(squares / len(rows), axes)
        factors = fit_factors(spectrum, len(rows), most, self.max_iter, self.tol)
        if not factors.converged:
            projection.warn_unconverged("The evidence was still rising", self.max_iter, "sweeps")
        self.n_components_, self.n_iter_ = len(factors.means), factors.n_iter
        self.lower_bound_ = factors.bound - centred.size * np.log(self._unit)
        self.noise_std_ = float(np.sqrt(factors.noise_variance) * self._unit)
        signs = projection.leading_signs(factors.means.T)
        loadings = factors.means * signs[:, None] * self._unit + 0.0
        self._spread = np.sqrt(factors.variances) * self._unit
        self._tree, self._sampled = None, self.inference == "nuts"
        self.diagnostics_: dict[str, float] = {}
        precisions = 1 / (factors.prior_variances[:, None] * self._unit**2)
        self.alpha_ = np.full((len(loadings), rows.shape[1]), np.inf)
        self.alpha_[:, self._varying] = np.where(loadings != 0, precisions, np.inf)
        if self._sampled:
            loadings = self._sample(loadings)
        self.loadings_ = np.zeros_like(self.alpha_)
        self.loadings_[:, self._varying] = loadings
        self.components_ = projection.unit_columns(self.loadings_.T).T
        explained = projection.adjusted_variance(centred @ self.components_.T[self._varying])
        self.explained_variance_ = explained / (len(rows) - 1)
        self.explained_variance_ratio_ = explained / np.sum(centred**2)
        return self

    @documented()
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return each row's log density at `loadings_` and `noise_std_`.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats.

        Examples
        --------
        >>> bk.BayesianSparsePCA().fit(X).score_samples([[3, 3, 0, 0], [3, -3, 0, 0]]).round()
        array([ -6., -14.])
        """
        white = self._centred(X)[:, self._varying] / self.noise_std_
        _, lengths, axes = np.linalg.svd(self.loadings_[:, self._varying] / self.noise_std_, False)
        along = white @ axes.T
        outside = projection.column_norms((white - along @ axes).T)
        distances = outside**2 + along**2 @ (1 / (1 + lengths**2))
        volume = np.log1p(lengths**2).sum() + axes.shape[1] * np.log(2 * np.pi * self.noise_std_**2)
        return -(distances + volume) / 2

    @documented(fit)
    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean log density of the rows.

        Returns
        -------
        float
            In nats.

        Examples
        --------
        >>> round(bk.BayesianSparsePCA().fit(X).score(X), 1)
        -7.2
        """
        return float(self.score_samples(X).mean())

    def to_pymc(self) -> Any:
        """Return the PyMC model that was fitted.

        Returns
        -------
        pm.Model
            The factor model of the training rows.

        Examples
        --------
        >>> type(bk.BayesianSparsePCA().fit(X).to_pymc()).__name__
        'Model'
        """
        from bayeskern.graphs.declaration import factor_model

        check_is_fitted(self)
        if not self.n_components_:
            raise ValueError(
                "X looks like noise alone, so there is no component to model or sample."
            )
        mean = self.mean_[self._varying]
        return factor_model(
            self._rows, mean, self.n_components_, self._names(), atom=not self._sampled
        )

    @property
    def idata_(self) -> Any:
        """The aligned NUTS draws, or draws from the variational posterior, as a DataTree."""
        if not hasattr(self, "_tree"):
            raise AttributeError("idata_ exists after fit.")
        from bayeskern.inference.datatree import unscored

        reason = "This model keeps no density of single rows. Cross-validate its score instead."
        return unscored(self._approximate_draws() if self._tree is None else self._tree, reason)

    def _names(self) -> list[Any]:
        names = getattr(self, "feature_names_in_", np.arange(len(self.mean_)))
        return names[self._varying].tolist()

    def _sample(self, start: np.ndarray) -> np.ndarray:
        from joblib import effective_n_jobs

        from bayeskern.inference.diagnostics import convergence, warn_unless_converged
        from bayeskern.mcmc.nuts import run_nuts

        settings = {key: getattr(self, key) for key in ("draws", "tune", "chains", "progressbar")}
        settings["cores"] = effective_n_jobs(-1 if self.n_jobs is None else self.n_jobs)
        settings["initvals"] = {"w_relative": start / self._unit, "sigma": self.noise_std_}
        rng = np.random.default_rng(self.random_state)
        tree = run_nuts(self.to_pymc(), rng, target_accept=0.9, **settings)
        posterior = tree.posterior
        order, signs = align(posterior["w"].values, start)
        for name in ("w", "w_relative"):
            draws = posterior[name].values
            draws[:] = np.take_along_axis(draws, order[..., None], axis=2) * signs[..., None]
        posterior["w_scale"].values[:] = np.take_along_axis(posterior["w_scale"].values, order, 2)
        loadings, noise = posterior["w"].values, posterior["sigma"].values
        self._tree, self.noise_std_ = tree, float(noise.mean())
        self.diagnostics_ = convergence(np.dstack([loadings.reshape(*noise.shape, -1), noise]))
        self.diagnostics_["divergences"] = float(tree.sample_stats["diverging"].sum())
        warn_unless_converged(self.diagnostics_, "Raise draws, or lower n_components.")
        return loadings.mean(axis=(0, 1))

    def _approximate_draws(self) -> Any:
        from arviz_base import from_dict

        from bayeskern.graphs.declaration import LOADING_DIMS

        means, shape = self.loadings_[:, self._varying], (self.chains, self.draws)
        # The seed is fixed, so that the property gives the same draws each time.
        noise = np.random.default_rng(0).standard_normal((*shape, *means.shape))
        return from_dict(
            {
                "posterior": {
                    "w": means + self._spread * noise,
                    "sigma": np.full(shape, self.noise_std_),
                },
                "observed_data": {"X": self._rows},
            },
            dims={"w": list(LOADING_DIMS), "X": ["row", "feature"]},
            coords={"feature": self._names()},
        )


def align(draws: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order and signs that bring each draw closest to a common centre.

    A factor model cannot tell sign flips and reorderings of its components apart.
    `draws` has shape (..., n_components, n_features). The centre starts at `reference` and moves
    to the mean of the aligned draws. Aligned component k is `signs[k] * draw[order[k]]`.
    """
    flat = draws.reshape(-1, *reference.shape)
    order = np.zeros(flat.shape[:2], dtype=int)
    signs = np.zeros(flat.shape[:2])
    for _ in range(20):
        overlaps = reference @ flat.transpose(0, 2, 1)
        previous = (order + 1) * signs
        order = np.array([linear_sum_assignment(-np.abs(overlap))[1] for overlap in overlaps])
        signs = np.where(np.take_along_axis(overlaps, order[..., None], 2)[..., 0] < 0, -1.0, 1.0)
        if np.array_equal((order + 1) * signs, previous):
            break
        reference = np.mean(np.take_along_axis(flat, order[..., None], 1) * signs[..., None], 0)
    return order.reshape(draws.shape[:-1]), signs.reshape(draws.shape[:-1])
