"""Automatic relevance determination: the columns of X are the basis."""

from typing import Any, ClassVar

import numpy as np

from bayeskern.estimators.attributes import one_or_all, per_fit
from bayeskern.estimators.classification import SparseClassifier
from bayeskern.estimators.regression import SparseRegressor
from bayeskern.likelihoods import Likelihood
from bayeskern.model.priors import Prior
from bayeskern.tuning.fitted import Fit


def _by_feature(fit: Fit, values: np.ndarray) -> np.ndarray:
    """Spread values for the posterior's bases over all columns, with 0 for the pruned."""
    result = np.zeros((len(values), len(fit.model.data.variances)))
    result[:, fit.posterior.basis.indices] = values
    return result


def _coefficients(fit: Fit) -> np.ndarray:
    """The weights' posterior mean. As in scikit-learn, two classes give one row."""
    weights = _by_feature(fit, fit.posterior.weights)
    return weights if fit.model.data.n_classes else one_or_all(weights)


def _intercept(fit: Fit) -> np.ndarray:
    intercept = fit.posterior.intercept
    return intercept if fit.model.data.n_classes else one_or_all(intercept)


def _relevances(fit: Fit) -> np.ndarray:
    """The root mean square change in y (in its sd), or in the logit, for one sd of each column."""
    data, posterior = fit.model.data, fit.posterior
    squares = _by_feature(fit, posterior.weights**2 + posterior.weight_variances)
    return np.sqrt(squares * data.variances) / fit.model.scale[:, None]


def _summarize(fit: Fit, prob: float) -> dict[str, np.ndarray]:
    posterior, sd = fit.posterior, np.sqrt(fit.posterior.weight_variances)
    lower, upper = posterior.weight_interval(prob)
    columns = {
        "coef": posterior.weights,
        "sd": sd,
        "lower": lower,
        "upper": upper,
        "inclusion": fit.posterior.inclusion(),
    }
    return {name: _by_feature(fit, values) for name, values in columns.items()} | {
        "relevance": _relevances(fit)
    }


class _LinearModel:
    _most_indicators: ClassVar[int] = 1_000

    encoder_: Any
    _importance_columns: Any
    fits_: list[Fit]

    coef_ = per_fit(_coefficients, stack=True)
    intercept_ = per_fit(_intercept, stack=True)
    feature_relevance_ = per_fit(lambda fit: one_or_all(_relevances(fit)), stack=True)
    inclusion_probability_ = per_fit(
        lambda fit: one_or_all(_by_feature(fit, fit.posterior.inclusion())), stack=True
    )

    def _summary_columns(self, prob: float) -> dict[str, np.ndarray]:
        """A category of several encoded columns has no one coefficient; see ``coef_``."""
        importances, encoder = self._importance_columns(prob, by_class=True), self.encoder_
        parts = [_summarize(fit, prob) for fit in self.fits_]
        encoded = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        columns = {name: values[:, : encoder.n_inputs].copy() for name, values in encoded.items()}
        for j, group in enumerate(encoder.groups):
            if len(group) > 1:
                columns["inclusion"][:, j] = encoded["inclusion"][:, group].max(axis=1)
                columns["relevance"][:, j] = np.linalg.norm(encoded["relevance"][:, group], axis=1)
            if j in encoder.categories and not encoder.categories[j].is_binary:
                for name in ("coef", "sd", "lower", "upper"):
                    columns[name][:, j] = np.nan
        return columns | importances


class ARDRegressor(_LinearModel, SparseRegressor):
    """Sparse Bayesian linear regression. There may be more columns than rows.

    Parameters are those of `RVR`, without the kernel's.

    Attributes
    ----------
    coef_, intercept_, noise_std_
    relevance_ : array
        The columns that type-II ML keeps or, for draws, whose inclusion probability passes ½.
    feature_relevance_ : array
        The root mean square change in y, in its own sd, for one sd of each column.
    inclusion_probability_ : array
        Exact for ``prior="ard"`` with ``inference="mcmc"``; otherwise from each z-score.
    """

    def __init__(
        self,
        *,
        likelihood: str | Likelihood = "auto",
        noise: str = "auto",
        prior: str | Prior = "ard",
        inference: str = "evidence",
        calibrate: bool = True,
        fit_intercept: bool = True,
        noise_std: Any = None,
        multi_output: str = "independent",
        cv: Any = None,
        solver: str = "sequential",
        max_iter: int = 100_000,
        tol: float = 1e-3,
        draws: int = 500,
        chains: int = 4,
        tune: int | None = None,
        thin: int | None = None,
        vi_method: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        progressbar: bool | None = None,
    ) -> None:
        self._store(locals())


class ARDClassifier(_LinearModel, SparseClassifier):
    """Sparse Bayesian logistic or multinomial regression. Otherwise as `ARDRegressor`."""

    def __init__(
        self,
        *,
        likelihood: str | Likelihood = "auto",
        prior: str | Prior = "ard",
        inference: str = "evidence",
        calibrate: bool = True,
        fit_intercept: bool = True,
        cv: Any = None,
        solver: str = "sequential",
        max_iter: int = 100_000,
        tol: float = 1e-3,
        draws: int = 500,
        chains: int = 4,
        tune: int | None = None,
        thin: int | None = None,
        vi_method: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        progressbar: bool | None = None,
    ) -> None:
        self._store(locals())
