"""How an estimator takes a table: categories, times, missing cells and sparse matrices."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayeskern.encoding import Cells, Encoder
from bayeskern.encoding.cells import read_cells
from bayeskern.encoding.gaps import N_COMPLETIONS, Misses
from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods.predicting import Corrected
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import wild_rows, without_rounding
from bayeskern.support.rows import by_blocks, row_hashes

_MOST_LEVERAGE = 0.9
_MOST_ROWS = 2_000  # on which the variance of familiar gaps is measured


@documented()
class Tabular:
    """A mixin for the sparse estimators, which stands between the user's X and the fits' rows."""

    _most_indicators: ClassVar[int] = 24
    """Indicators show how categories interact, but many of them blur a kernel's distances."""

    fits_: list[Fit]
    calibrate: bool
    _derived: dict[str, Any]
    _encoder: Encoder | None = None  # None if the training rows were complete numbers
    _cells: Cells | None = None  # those rows, if they were not
    _gap_scales: np.ndarray | None = None  # a factor and a term for each function's gaps
    _schema: Any = None  # of the file that they came from; it reads later frames as that was read

    @property
    def encoder_(self) -> Encoder:
        """How the columns of X become those of ``kernel_``, ``coef_`` and the graph."""
        check_is_fitted(self)
        if self._encoder is None and "encoder" not in self._derived:
            self._derived["encoder"] = Encoder.plain(self.fits_[0].model.data.X)
        return self._encoder or self._derived["encoder"]

    @property
    def _input_names(self) -> np.ndarray:
        state = vars(self)
        return state.get(
            "feature_names_in_", state.get("column_labels_", np.arange(state["n_features_in_"]))
        )

    @property
    def _encoded_names(self) -> np.ndarray | None:
        names = getattr(self, "feature_names_in_", None)
        return names if self._encoder is None else self._encoder.feature_names(names)

    @property
    def _is_pairwise(self) -> bool:
        """Whether X is a kernel's matrix."""
        return False

    @property
    def _ties(self) -> np.ndarray | None:
        return None if self._encoder is None else self._encoder.ties

    def _read_training(self, X: Any, y: Any, reset: bool, **checks: Any) -> tuple[Cells, Any]:
        if reset:
            return read_cells(self, X, None, y, **checks)
        known = {} if self._cells is None else self._cells.labels
        return read_cells(self, self._as_in_file(X), known, y, **checks)

    def _skips_checks(self, X: Any, y: Any, kinds: str) -> bool:
        """Accept plain training arrays of these kinds of y, setting what scikit-learn would."""
        is_vector = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in kinds
        if not (is_vector and _is_plain(X) and len(X) == len(y) > 1 and np.isfinite(y).all()):
            return False
        for name in ("feature_names_in_", "column_labels_", "time_kinds_"):
            vars(self).pop(name, None)
        self.n_features_in_ = X.shape[1]
        return True

    def _encoded(
        self, cells: Cells, y: np.ndarray, weights: np.ndarray, groups: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn the encoder. Return the rows to fit, and weights that leave out the wild ones."""
        if cells.is_plain:
            self._encoder = self._cells = None
            X = cells.values
            return (X, weights) if self._is_pairwise else self._screened(X, y, weights)
        is_number = ~np.isnan(cells.values)
        is_number[:, list(cells.labels)] = False
        numbers, weights = self._screened(_without_gaps(cells.values, is_number), y, weights)
        levelled = Cells(np.where(is_number, numbers, cells.values), cells.labels)
        Y = (y == np.unique(y)).astype(float) if is_classifier(self) else y
        self._encoder, X = Encoder.learn(levelled, Y, weights, groups, self._most_indicators)
        self._cells = Cells(cells.values.copy(), cells.labels)
        return X, weights

    def _screened(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Leave out rows with a wild cell, and level columns that vary only by rounding."""

        def counted(values: np.ndarray) -> np.ndarray:
            """Rows of weight 0 have no say, but keep their places."""
            if weights.all():
                return values
            return values[np.where(weights, np.arange(len(X)), weights.argmax())]

        if self.calibrate:
            names, labels = getattr(self, "feature_names_in_", None), counted(y[:, 0])
            is_wild = wild_rows(counted(X), names, labels if is_classifier(self) else None)
            weights = weights * ~is_wild
        rows = counted(X)
        levelled = without_rounding(rows)
        return X if levelled is rows else np.where(weights[:, None], levelled, X), weights

    def _refuse_gaps_in_kernel(self, cells: Cells) -> None:
        if not cells.is_plain and self._is_pairwise:
            raise ValueError("A precomputed kernel must hold numbers, without NaN.")

    def _as_in_file(self, X: Any) -> Any:
        return X if self._schema is None else self._schema.input_for(X)

    def _cells_of(self, X: Any) -> Cells:
        check_is_fitted(self)
        known = {} if self._encoder is None else self._encoder.labels
        return read_cells(self, self._as_in_file(X), known)[0]

    def _read(self, X: Any) -> tuple[np.ndarray, Cells | None]:
        """Return the encoded rows and, if any of their cells is unknown, the cells."""
        state = vars(self)
        is_plain_fit = "fits_" in state and not (self._encoder and self._encoder.changes_numbers)
        if (
            is_plain_fit
            and "feature_names_in_" not in state
            and "time_kinds_" not in state
            and _is_plain(X)
            and X.shape[1] == self.n_features_in_
        ):
            return X, None
        cells = self._cells_of(X)
        if is_plain_fit and cells.is_plain:
            return cells.values, None
        self._refuse_gaps_in_kernel(cells)
        encoder = self.encoder_
        encoder.report(cells, state.get("feature_names_in_"))
        return encoder.transform(cells), cells if encoder.unknown(cells).any() else None

    def _check_X(self, X: Any) -> np.ndarray:
        return self._read(X)[0]

    def _fits_at(self, X: Any) -> tuple[np.ndarray, list[Fit]]:
        """Return the encoded rows, and fits to them alone whose variance allows for their gaps."""
        rows, cells = self._read(X)
        return rows, self.fits_ if cells is None else self._widened(cells)

    def _widened(self, cells: Cells) -> list[Fit]:
        return [
            fit.with_fields(corrected=fit.corrected._replace(scatter=fit.corrected.scatter + added))
            for fit, added in zip(self.fits_, self._gap_variances(cells), strict=True)
        ]

    def _spread(self, fit: Fit, cells: Cells) -> np.ndarray:
        """Return functions × rows: how much f varies over what the unknown cells might hold."""
        is_unknown = self.encoder_.unknown(cells)
        result = np.zeros((len(fit.posterior.mean), len(is_unknown)))
        if is_unknown.any():
            mean = fit.posterior.without_neighbours.latent_mean
            values = self._completed(cells, is_unknown, lambda X, _: mean(X).T)
            result[:, is_unknown.any(axis=1)] = values.var(axis=0).T
        return result

    def _gap_variances(self, cells: Cells) -> list[np.ndarray]:
        """Return what unknown cells add to each fit's variance."""
        variances = [self._spread(fit, cells) for fit in self.fits_]
        if self._gap_scales is None:
            return variances
        is_new = self.encoder_.unforeseen(cells)
        is_familiar = (self.encoder_.unknown(cells) & ~is_new).any(axis=1)
        factors, terms = self._gap_scales[..., None]
        scaled = np.where(is_new.any(axis=1), 1.0, factors) * np.vstack(variances)
        return np.split(scaled + terms * is_familiar, len(self.fits_))

    def _misses(self) -> Iterator[Misses]:
        """Yield how each function misses some of the training rows, if any have gaps."""
        if self._cells is None or not self.fits_[0].model.likelihood.has_noise:
            return
        rows = np.argsort(row_hashes(self._cells.values))[:_MOST_ROWS]
        cells = Cells(self._cells.values[rows], self._cells.labels)
        has_gap = np.isnan(cells.values).any(axis=1)
        for fit in self.fits_ if has_gap.any() else ():
            data = fit.model.data
            conditions, weights = data.given_conditions.take(rows), data.given_weights[rows]
            likelihood, latent = fit.at(data.given_X[rows], conditions)
            likelihood, y, _ = likelihood.transformed(data.given_y[rows].T)
            predictive = likelihood.predictive(latent)
            noise = fit.posterior.likelihood.typical().given(conditions).unit(1.0) ** 2 + 1e-300
            leverages = np.minimum(latent.variance * weights / noise, _MOST_LEVERAGE)
            squares = (y - predictive.mean) ** 2 * (1 + leverages) / (1 - leverages)
            for output in zip(squares, predictive.variance, self._spread(fit, cells), strict=True):
                parts = np.array([weights, *output])[:, weights > 0]
                misses = Misses(has_gap[weights > 0], *parts)
                yield misses._replace(noise_varies=data.noise_shape is not None)

    def _fit_with_gaps(self, fit: Callable[[np.ndarray], list[Fit]], weights: np.ndarray) -> None:
        """Set ``fits_`` from a function of the weights, and measure the variance of their gaps.

        If what the gaps hide is much of the noise, their rows count for less in a second fit.
        """
        self.fits_ = fit(weights)
        misses = list(self._misses())
        if misses and self.calibrate and self.fits_[0].options.engine.is_calibrated:
            noises = np.array([[miss.complete_noise()] for miss in misses])
            if np.isfinite(noises).any() and self._cells is not None:
                spreads = np.vstack([self._spread(each, self._cells) for each in self.fits_])
                lighter = weights / (1 + np.max(spreads / noises, axis=0))
                share = lighter.sum() / weights.sum()
                self.fits_ = [_recounted(each, share) for each in fit(lighter)]
                misses = list(self._misses())
        self._gap_scales = np.transpose([miss.scale() for miss in misses]) if misses else None

    def _completed(
        self, cells: Cells, chosen: np.ndarray, function: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """Return completions × rows × values of function(X, its rows), where a cell is chosen."""

        def block(rows: np.ndarray) -> np.ndarray:
            X = self.encoder_.completions(Cells(cells.values[rows], cells.labels), chosen[rows])
            values = function(X.reshape(-1, X.shape[-1]), np.tile(rows, len(X)))
            return values.reshape(*X.shape[:2], -1)

        width = N_COMPLETIONS * len(self.encoder_.sources) // 8
        return by_blocks(block, np.flatnonzero(chosen.any(axis=1)), width, axis=1)

    @documented()
    def unknown_cells(self, X: Any) -> np.ndarray:
        """Return which cells of X are missing, or hold a level that the model does not know.

        Returns
        -------
        ndarray of bool, of shape (n_samples, n_features)
            True at each such cell.

        Examples
        --------
        >>> model.unknown_cells([[0.0], [np.nan]])
        array([[False],
               [ True]])
        """
        return self.encoder_.unknown(self._cells_of(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.pairwise, tags.input_tags.sparse = self._is_pairwise, True
        tags.input_tags.allow_nan = not self._is_pairwise
        return tags


def _recounted(fit: Fit, share: float) -> Fit:
    """Weights count rows, so the noise's squares were divided by only this share of the rows."""
    likelihood, function, scatter, _ = fit.corrected
    if "sigma" in fit.model.parameter_priors:
        likelihood = likelihood.with_noise(np.sqrt(share * likelihood.latent_noise))
    return replace(fit, corrected=Corrected(likelihood, share * function, scatter))


def _without_gaps(values: np.ndarray, is_number: np.ndarray) -> np.ndarray:
    """Put a middle value of each column in its other cells, where it will not look wild."""
    numbers = np.where(is_number, values, np.where(is_number.any(axis=0), np.nan, 0.0))
    return np.where(is_number, values, np.nanquantile(numbers, 0.5, axis=0, method="lower"))


def _is_plain(X: Any) -> bool:
    """Whether X needs none of scikit-learn's checks, which take as long as a small job."""
    is_matrix = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2
    return is_matrix and X.size > 0 and bool(np.isfinite(X).all())
