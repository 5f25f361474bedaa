"""The models that cannot be saved without giving their targets away."""

from typing import Any

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.model.withheld import WithheldData
from bayeskern.saving.errors import ModelFileError

_MOST_WEIGHTED = 0.9  # of the rows: each weight gives one equation in the targets
_WEIGHTS = "it has a weight for each training row, from which the targets can be worked out"
_LABELS = "it keeps training rows with their labels"
_REASONS = {
    "KernelRidge": _WEIGHTS,
    "CentroidClassifier": _LABELS,
    "MarginClassifier": _LABELS,
    "SparseRepresentationClassifier": _LABELS,
}


def _is_dense(fit: Fit) -> bool:
    model = fit.model
    if model.basis.kernel is None or model.prior.is_whitened:
        return model.prior.is_whitened
    bases = np.s_[:] if model.prior.name == "ridge" else fit.posterior.optimum.bases
    weighted = np.unique(model.basis.indices[bases])
    n_inputs = fit.tuning.n_rows if _lacks_rows(fit) else len(model.data.centre_rows)
    return len(weighted) > _MOST_WEIGHTED * n_inputs


def _lacks_rows(fit: Fit) -> bool:
    return isinstance(fit.model.data, WithheldData)


def writes_rows(name: str, estimator: Any, data: bool) -> bool:
    """Return whether to write the rows. Refuse a model that gives its targets away unasked."""
    fits = getattr(estimator, "fits_", [])
    reason = _WEIGHTS if any(map(_is_dense, fits)) else _REASONS.get(name)
    if reason and not data:
        raise ModelFileError(
            f"This {name} gives its training data away: {reason}. Save it with data=True, or "
            "`bayeskern fit --with-data`, and share the file as you would share the data."
        )
    # Earlier formats let such a model be saved without its rows, and it can be saved again.
    return data and not (reason and any(map(_lacks_rows, fits)))
