"""What a fitted regressor says of new rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.estimators.conditions import among, checked, for_prediction
from bayeskern.fitting.fitted import Fit, VarianceParts
from bayeskern.fitting.joint import covariance
from bayeskern.likelihoods.censored import concordance
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.likelihoods.distributions.predictive import Outputs, by_row
from bayeskern.runtime.progress import Reporting
from bayeskern.support.conventions import check_spread_request
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import in_days


@documented()
class RegressionMethods(Reporting):
    """A mixin for the sparse regressors."""

    def _fits_given(
        self: Any, X: Any, **given: Any
    ) -> tuple[np.ndarray, list[tuple[Fit, Conditions]]]:
        rows, fits = self._fits_at(X)
        each = for_prediction(fits, len(rows), **given)
        return rows, list(zip(fits, each, strict=True))

    @documented()
    def predict_distribution(
        self: Any,
        X: ArrayLike,
        *,
        groups: Any = None,
        exposure: Any = None,
        y_std: Any = None,
        trials: Any = None,
    ) -> Outputs:
        """Return the distribution of a new observation at each row.

        Parameters
        ----------
        groups : array of shape (n_samples,), optional
            A group that the fit has seen takes its own effect. By default each row's is new.
        exposure : float or array of shape (n_samples,), optional
            That of each count. By default 1, which gives rates.
        y_std : float or array of shape (n_samples,), optional
            The error bar that each will be measured with. By default none.
        trials : int or array of shape (n_samples,), optional
            Those of each binomial count. By default 1, whose mean is the chance of a success.

        Returns
        -------
        Predictive
            With ``mean``, ``std``, ``interval``, ``cdf``, ``log_density`` and ``sample``.

        Examples
        --------
        >>> model.predict_distribution([[0.0], [5.0]]).cdf(0.5).round(2)
        array([0., 1.])
        """
        rows, fits = self._fits_given(X, groups=groups, **among(locals()))
        return Outputs([fit.predictive(rows, given) for fit, given in fits], self._y_is_vector)

    @documented(predict_distribution)
    def predict(
        self: Any,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        groups: Any = None,
        exposure: Any = None,
        y_std: Any = None,
        trials: Any = None,
    ) -> Any:
        """Return the predictive mean and, if asked, the sd or the covariance of new observations.

        Parameters
        ----------
        return_std : bool, default=False
            Whether to return the sd too, which includes the noise.
        return_cov : bool, default=False
            Whether to return the covariance instead, with the noise on its diagonal.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Several outputs add a last axis, here and below.
        spread : ndarray of shape (n_samples,) or (n_samples, n_samples)
            The sd or the covariance, if one was asked for.

        Examples
        --------
        >>> model.predict([[0.0]]).round(1)
        array([1.1])
        """
        given = among(locals()) | {"groups": groups}
        if return_std and not return_cov:
            distribution = self.predict_distribution(X, **given)
            return distribution.mean, distribution.std
        rows, fits = self._fits_given(X, **given)
        if return_cov:
            check_spread_request(return_std, return_cov, len(rows), len(self.output_names_))
        mean = by_row([fit.mean(rows, given) for fit, given in fits], self._y_is_vector)
        if not return_cov:
            return mean
        joint = np.concatenate([covariance(fit, rows, given) for fit, given in fits])
        return mean, joint[0] if self._y_is_vector else np.moveaxis(joint, 0, -1)

    @documented()
    def predict_interval(
        self: Any, X: ArrayLike, prob: float = 0.95, **conditions: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for a new observation.

        Parameters
        ----------
        **conditions : dict
            The keywords of `predict_distribution`.

        Examples
        --------
        >>> np.round(model.predict_interval([[0.0]], prob=0.9), 1)
        array([[0.9],
               [1.3]])
        """
        return self.predict_distribution(X, **conditions).interval(prob)

    @documented(predict_interval)
    def predict_variance(self: Any, X: ArrayLike, **conditions: Any) -> VarianceParts:
        """Return the parts that add up to the variance of a new observation.

        Returns
        -------
        named tuple of ndarray
            ``noise``; ``weights``, from their uncertainty; ``held_out``, for a type-II fit's gap
            from its reference process, or for ARD what folds showed it to miss; and
            ``unfamiliar``, which grows away from the training rows.

        Examples
        --------
        >>> parts = model.predict_variance([[0.0], [30.0]])
        >>> parts.unfamiliar > parts.noise
        array([False,  True])
        """
        rows, cells = self._read(X)
        given = for_prediction(self.fits_, len(rows), **conditions)

        def parts(fits: list[Fit]) -> VarianceParts:
            pairs = zip(fits, given, strict=True)
            each = zip(*(fit.variance_parts(rows, known) for fit, known in pairs), strict=True)
            return VarianceParts(*(by_row(part, self._y_is_vector) for part in each))

        known = parts(self.fits_)
        if cells is None:
            return known
        added = sum(parts(self._widened(cells))) - sum(known)
        return known._replace(unfamiliar=known.unfamiliar + added)

    @documented(predict_distribution)
    def score(
        self: Any,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> float:
        """Return the R² of `predict`, or for censored targets Harrell's concordance.

        Parameters
        ----------
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The true values.
        censored : array shaped like y, optional
            As in ``fit``.

        Returns
        -------
        float
            The mean over any outputs.

        Examples
        --------
        >>> X, y = bk.datasets.make_sinc(60, random_state=0)
        >>> bk.RVR("rbf").fit(X, y).score(X, y) > 0.8
        True
        """
        from sklearn.metrics import r2_score  # slow to import

        mean, y = self.predict(X, groups=groups, exposure=exposure, trials=trials), in_days(y)[0]
        if censored is None:
            return float(r2_score(y, mean, sample_weight=sample_weight))
        mean, y = (np.reshape(values, (len(mean), -1)) for values in (mean, np.asarray(y, float)))
        sides = checked(y.shape, censored=censored)["censored"]
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        each = zip(y.T, sides.T, mean.T, strict=True)
        return float(np.mean([concordance(*output, weights) for output in each]))
