"""The limits under which a calibrated fit maximises the evidence."""

from dataclasses import replace

import numpy as np

from bayeskern.graphs.model import SparseModel
from bayeskern.inference.options import Options
from bayeskern.solvers.evidence import Settings

PROHIBITIVE_COST = np.inf
"""Leaves the intercept alone."""

_ROWS_PER_LOGIT_VARIANCE = 200
_MOST_ACTIVE_SHARE = 0.6


def guarded(
    options: Options, model: SparseModel, cost: float, n_rows: int, capped: bool = False
) -> Settings:
    """Return type-II settings; calibrated fits pay for each basis, and cannot interpolate.

    Where classes part cleanly, the evidence rests each boundary on a few huge weights, unless
    their variances are ``capped``.
    """
    settings = options.settings(model.level_precision)
    if not options.calibrate:
        return settings
    if cost == PROHIBITIVE_COST:
        return replace(settings, most_active=0)
    most_active = max(int(_MOST_ACTIVE_SHARE * n_rows), 1) * model.likelihood.n_latent
    if options.kernel is None and len(model.home_rows) <= n_rows - 2:  # too few to interpolate
        most_active = settings.most_active
    most_variance = max(n_rows / _ROWS_PER_LOGIT_VARIANCE, 1.0) if capped else np.inf
    return replace(settings, cost=cost, most_active=most_active, most_variance=most_variance)
