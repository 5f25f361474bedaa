"""The numbers that a paper reports: bands for the mean, and contrasts between two settings."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.encoding.cells import Cells, label_of
from bayeskern.estimators.conditions import for_prediction
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.joint import band, function_draws, mean_of_y, unshrinking
from bayeskern.likelihoods.distributions.predictive import by_row
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.progress import Reporting, reported_method
from bayeskern.support.conventions import abridged, central_levels, position
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import in_days
from bayeskern.support.lazy import pd
from bayeskern.support.parameters import check_values, one_of
from bayeskern.support.rows import fixed_sample

_MOST_ROWS = 1_000  # whose average gives an effect to 3% of its spread between rows
_MOST_NAMED = 10


@documented()
class Answers(Reporting):
    """A mixin for the sparse estimators."""

    @reported_method
    @documented()
    def predict_band(
        self: Any, X: ArrayLike, prob: float = 0.95, **conditions: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval for the mean of y, which leaves out the noise.

        Parameters
        ----------
        **conditions : dict
            The keywords of `predict_distribution`. New groups are averaged over.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            For a classifier, (n_samples, n_classes): the ends for each class's probability.

        Examples
        --------
        >>> np.round(model.predict_band([[0.0]]), 1)
        array([[1. ],
               [1.2]])
        """
        (rows, widened), levels = self._fits_at(X), central_levels(prob)
        given = for_prediction(widened, len(rows), **conditions)
        parts = [
            band(self._for_bands(k, fit, rows), rows, given[k], levels, plain.corrected.scatter)
            for k, (fit, plain) in enumerate(zip(widened, self.fits_, strict=True))
        ]
        lower, upper = by_row(parts, getattr(self, "_y_is_vector", False))
        return lower, upper

    @reported_method
    @documented()
    def contrast(
        self: Any,
        X: ArrayLike,
        column: Any,
        baseline: Any,
        value: Any,
        scale: str = "difference",
        prob: float = 0.95,
    ) -> Any:
        """Return the change in the mean of y when every row has ``value`` in place of ``baseline``.

        For a classifier it is the change in each class's probability. Counts are for one unit of
        exposure or one trial, and groups are averaged over.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The rows to average over; of more than 1,000, a fixed sample.
        column : str or int
            A column of X, by name or position.
        baseline : number, label or date
            Its value before the change.
        value : number, label or date
            Its value after the change.
        scale : {"difference", "ratio", "link"}, default='difference'
            The difference of the two means, their ratio, or the mean difference in the latent
            function: a log odds ratio for two classes, and a log rate ratio for counts.

        Returns
        -------
        DataFrame
            The ``estimate``, its interval from ``lower`` to ``upper``, and the ``probability`` that
            the change is upwards. It has a row for each output or class; two classes give one, for
            the second.

        Examples
        --------
        >>> X = np.column_stack([rng.normal(size=100), np.arange(100) % 2])
        >>> y = np.sin(X[:, 0]) + 2 * X[:, 1] + rng.normal(0, 0.5, 100)
        >>> bk.RVR().fit(X, y).contrast(X, 1, 0, 1).round()
                estimate  lower  upper  probability
        output
        0            2.0    2.0    2.0          1.0
        """
        check_values("contrast", {"scale": one_of("difference", "ratio", "link")}, locals())
        cells, levels = self._cells_of(X), central_levels(prob)
        if self._is_pairwise:
            raise ValueError("A precomputed kernel has no columns to contrast.")
        place = position(column, self._input_names, "column")
        cells = replace(cells, values=cells.values[fixed_sample(len(cells.values), _MOST_ROWS)])
        rows = np.vstack([self._with_value(cells, place, each) for each in (baseline, value)])
        with one_blas_thread():
            changes = [self._changes(output, rows, scale) for output in range(len(self.fits_))]
        records, is_ratio = [], scale == "ratio"
        for draws, vague in (pair for part in changes for pair in part):
            middle = np.median(draws) if is_ratio else draws.mean()
            above = np.mean(1 + np.sign(vague - is_ratio)) / 2
            lower, upper = np.quantile(vague, levels)
            records.append((middle, min(lower, middle), max(upper, middle), above))
        if hasattr(self, "classes_"):
            records = records[-1:] if len(self.classes_) == 2 else records
            index = pd.Index(self.classes_[-len(records) :], name="class")
        else:
            index = pd.Index(self.output_names_, name="output")
        return pd.DataFrame(records, index, ["estimate", "lower", "upper", "probability"])

    def _for_effects(self, output: int, fit: Fit, X: np.ndarray) -> Fit:
        """Return what stands for one of the fits, in the effects of columns at these rows."""
        return fit

    def _for_bands(self, output: int, fit: Fit, X: np.ndarray) -> Fit:
        """Other engines, and the textbook fit, keep their own posterior."""
        is_default = fit.options.calibrate and fit.options.engine.is_calibrated
        return self._for_effects(output, fit, X) if is_default else fit

    def _effect_draws(self: Any, output: int, X: np.ndarray) -> np.ndarray:
        """Return draws × functions × rows of one fit's f."""
        return function_draws(self._for_effects(output, self.fits_[output], X), X)

    def _changes(self: Any, output: int, rows: np.ndarray, scale: str) -> np.ndarray:
        """Return outputs × priors × draws: the model's for the estimate, and a vague one."""
        fit, values = self.fits_[output], self._effect_draws(output, rows)
        shifts = unshrinking(fit, rows, len(values))[..., None]
        both = values, values + shifts * np.repeat([-0.5, 0.5], len(rows) // 2)
        return np.stack([_change(fit, rows, each, scale).T for each in both], axis=1)

    def _with_value(self: Any, cells: Cells, place: int, value: Any) -> np.ndarray:
        """Return the encoded rows, with one value throughout one of the user's columns."""
        name, values = self._input_names.tolist()[place], cells.values.copy()
        kind = getattr(self, "time_kinds_", ["number"] * (place + 1))[place]
        if (labels := cells.labels.get(place)) is not None:
            if label_of(value) not in (known := self._encoder.labels[place]):
                levels = abridged(known, _MOST_NAMED)
                raise ValueError(f"Column {name!r} has no level {value!r}; it has {levels}.")
            values[:, place] = labels.index(label_of(value))
        else:
            read: Any = {"date": pd.Timestamp, "duration": pd.Timedelta}.get(kind, float)
            try:
                values[:, place] = np.asarray(in_days(pd.DataFrame([read(value)]))[0]).item()
            except (TypeError, ValueError):
                values[:, place] = np.nan
            if not np.isfinite(values[0, place]):
                raise ValueError(f"Column {name!r} holds {kind}s; got {value!r}.")
        changed = replace(cells, values=values)
        is_plain = self._encoder is None and changed.is_plain
        return values if is_plain else self.encoder_.transform(changed)


def _change(fit: Fit, rows: np.ndarray, values: np.ndarray, scale: str) -> np.ndarray:
    """Return draws × outputs of the change from the first half of the rows to the second."""
    if scale != "link":
        values = mean_of_y(fit, rows, values)
    elif fit.model.likelihood.n_functions > 1:  # what moves all classes alike means nothing
        values = values - values.mean(axis=1, keepdims=True)
    before, after = (half.mean(axis=-1) for half in np.split(values, 2, axis=-1))
    if scale == "ratio" and min(before.min(), after.min()) <= 0:
        raise ValueError(
            "A ratio needs positive means, and these could be zero or negative. Use "
            "scale='difference', or a likelihood such as 'lognormal'."
        )
    return after / before if scale == "ratio" else after - before
