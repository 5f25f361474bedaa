"""Rows so wild that Gaussian noise would have a structure built around them."""

import numpy as np

from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import Structure
from bayeskern.comparison.structures.rows import Rows
from bayeskern.likelihoods.noise import outlier_nats

_MOST_WILD = 0.03  # of the rows; more are a feature of the data


def without_outliers(structure: Structure, rows: Rows) -> Rows:
    """Drop, one by one, the rows that a structure cannot predict from the others."""
    for _ in range(0 if rows.are_labels else round(_MOST_WILD * len(rows.X))):
        solution = StructureDensity(structure, rows).evaluate(structure.point, False).solution
        if solution is None:
            break
        squares = np.max(solution.scores**2, axis=1) / solution.precision.diagonal()
        if not squares.max() / 2 > outlier_nats(len(squares)):
            break
        # An input's only other value would go with its row, and the structure may rest on it.
        fewer = rows.without(int(squares.argmax()))
        if [axis.kinds for axis in fewer.axes] != [axis.kinds for axis in rows.axes]:
            break
        rows = fewer
    return rows
