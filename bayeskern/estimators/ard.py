"""Automatic relevance determination: the columns of X are the basis."""

from bayeskern.estimators.classification import SparseClassifier
from bayeskern.estimators.linear import LinearModel
from bayeskern.estimators.regression import SparseRegressor
from bayeskern.estimators.rvm import RVC, RVR
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters


@documented(RVR)
@with_parameters
class ARDRegressor(LinearModel, SparseRegressor):
    """Sparse Bayesian linear regression. There may be more columns than rows.

    Parameters
    ----------
    prior : str or Prior, default='ard'
        ``"ard"``, ``"student_t"``, ``"horseshoe"``, ``"regularized_horseshoe"``, ``"r2d2"``,
        ``"lasso"``, ``"ridge"``, or an object from `bayeskern.priors`.
    feature_groups : list or dict of lists, optional
        Columns, by name or position, that enter and leave together. A category's always do.
    calibrate : bool, default=True
        Whether held-out rows set type-II ML's sparsity and correct its error bars. ``False`` gives
        the textbook fit.
    multi_output : {"independent", "shared"}, default='independent'
        A model for each output, or one set of columns for all with a noise level for each.
    cv : int or splitter, optional
        The inner folds. By default five, which keep equal inputs together.

    Attributes
    ----------
    coef_ : ndarray of shape (n_encoded,) or (n_functions, n_encoded)
        The posterior mean of each encoded column's coefficient. A classifier, or a regressor of
        several outputs, has a row for each function.
    relevance_ : ndarray of int
        The columns that type-II ML keeps or, for draws, whose inclusion probability passes ½.
    feature_relevance_ : ndarray of shape (n_encoded,)
        The root mean square change in y, in its own sd, or in the logit, for one sd of each column.
    inclusion_probability_ : ndarray of shape (n_encoded,)
        Under ``prior="ard"``, the posterior probability that each coefficient is not zero.
    n_vectors_, intercept_, alpha_, covariance_, prior_, likelihood_, noise_std_, nu_, outliers_
    group_std_, group_effects_, log_evidence_, history_, n_iter_, idata_, diagnostics_
    elbo_trace_, encoder_, output_names_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = rng.normal(size=(60, 3))
    >>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
    >>> model = bk.ARDRegressor().fit(X, y)
    >>> model.coef_.round(1)
    array([1.9, 0. , 0.2])
    """


@documented(RVC, ARDRegressor)
@with_parameters
class ARDClassifier(LinearModel, SparseClassifier):
    """Sparse Bayesian logistic or multinomial regression.

    Parameters
    ----------
    likelihood : {"auto", "categorical", "ordinal"} or Ordinal, default='auto'
        ``"auto"`` is categorical. ``"ordinal"`` is the proportional-odds model.

    Attributes
    ----------
    classes_, coef_, relevance_, feature_relevance_, inclusion_probability_, n_vectors_, intercept_
    alpha_, covariance_, prior_, likelihood_, group_std_, group_effects_, log_evidence_, history_
    n_iter_, idata_, diagnostics_, elbo_trace_, encoder_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = bk.ARDClassifier().fit(X, y > 0)
    >>> model.predict([[2, 0, 0], [-2, 0, 0]])
    array([ True, False])
    """
