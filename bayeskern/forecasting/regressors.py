"""Outside regressors, read alike for the past and for the future."""

from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.encoding.cells import Cells, read_cells
from bayeskern.encoding.encoder import Category, Encoder
from bayeskern.support.conventions import warn

_MOST_COLUMNS = 100  # the filter's cost goes with their square


class Regressors(NamedTuple):
    """Numbers and an indicator for each level of a category, standardised."""

    names: list[str]  # of the user's columns
    labels: dict[str, list[str]]  # by the position of a category
    centres: np.ndarray
    scales: np.ndarray  # 0 for a column that never varied

    @classmethod
    def learn(cls, owner: Any, X: Any, dates: Any, is_known: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return them with their rows, which are needed wherever y is known."""
        from bayeskern.forecasting.series.timeline import rows_at  # pandas is slow to import

        cells, _ = read_cells(owner, rows_at(X, dates), None)
        if len(cells.values) != len(is_known):
            raise ValueError(f"X has {len(cells.values)} rows, and y has {len(is_known)}.")
        names = getattr(owner, "feature_names_in_", range(cells.values.shape[1]))
        labels = {str(j): levels for j, levels in cells.labels.items()}
        result = cls(list(map(str, names)), labels, np.zeros(0), np.zeros(0))
        if (count := len(result.columns)) > _MOST_COLUMNS:
            raise ValueError(
                f"X makes {count} columns, with one for each level of a category, and at most "
                f"{_MOST_COLUMNS} are taken. Leave out identifiers and dates."
            )
        known = result._columns(cells, is_known)[is_known]
        scales = np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), 0.0)
        result = result._replace(centres=known.mean(axis=0), scales=scales)
        return result, result._standardized(result._columns(cells, is_known))

    @property
    def _encoder(self) -> Encoder:
        categories = {int(j): Category.of_levels(labels) for j, labels in self.labels.items()}
        return Encoder(len(self.names), categories, [], None)  # type: ignore[arg-type]

    @property
    def columns(self) -> list[str]:
        return list(self._encoder.feature_names(self.names)[np.hstack(self._encoder.groups)])

    def future(self, owner: Any, X: Any, steps: int, dates: Any) -> np.ndarray:
        """Return the rows of the next steps: those of their dates, or else the first."""
        from bayeskern.forecasting.series.timeline import rows_at

        if X is None:
            raise ValueError(
                f"The fit used the regressors {self.names}, so X must give their future values, "
                f"with a row for each of the {steps} steps."
            )
        X = rows_at(X, dates, self.names, "future values")
        if hasattr(owner, "feature_names_in_") and hasattr(X, "columns"):
            if lacking := [name for name in self.names if name not in X.columns]:
                raise ValueError(f"X lacks the future values of the regressors {lacking}.")
            X = X[self.names]
        cells, _ = read_cells(owner, X, {int(j): levels for j, levels in self.labels.items()})
        if len(cells.values) < steps:
            raise ValueError(
                f"X has the regressors for {len(cells.values)} future steps, and {steps} are "
                "asked for."
            )
        rows = self._columns(cells, np.arange(len(cells.values)) < steps)[:steps]
        if (is_new := (self.scales == 0) & ~np.isclose(rows, self.centres).all(axis=0)).any():
            name = self.columns[is_new.argmax()]
            warn(f"The regressor {name!r} never varied in the fit, so its changes have no effect.")
        return self._standardized(rows)

    def _columns(self, cells: Cells, is_needed: np.ndarray) -> np.ndarray:
        encoder = self._encoder
        for j, row in np.argwhere(encoder.unknown(cells).T & is_needed)[:1]:
            name, value = self.names[j], cells.values[row, j]
            if np.isnan(value):
                raise ValueError(f"The regressor {name!r} is missing in row {row} of X.")
            label = cells.labels[j][int(value)]
            raise ValueError(f"The regressor {name!r} has {label!r}, which the fit never saw.")
        return encoder.with_gaps(cells)[:, np.hstack(encoder.groups)]

    def _standardized(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num((rows - self.centres) / np.where(self.scales, self.scales, np.inf))
