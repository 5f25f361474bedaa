"""What stands for the training data in a model that was saved without them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskern.model.data import TrainingData
from bayeskern.model.groups import Slope
from bayeskern.model.noise_shape import NoiseShape


class MissingDataError(ValueError):
    """A call needs the training rows, and the model was saved without them.

    Examples
    --------
    >>> import bayeskern as bk
    >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> bk.save(model, "model.nc")
    >>> try:
    ...     bk.load("model.nc").suggest([[0.0], [14.0]])
    ... except bk.io.MissingDataError as error:
    ...     print("data=True" in str(error))
    True
    """


@dataclass(frozen=True)
class WithheldData:
    """It knows a few totals, and refuses all else that `TrainingData` has."""

    n_classes: int
    weights: np.ndarray  # only their sum, as one entry
    variances: np.ndarray
    known: frozenset[str]
    group_keys: np.ndarray
    n_group_columns: int
    noise_shape: NoiseShape | None
    slopes: tuple[Slope, ...] = ()

    @property
    def n_groups(self) -> int:
        return len(self.group_keys)

    def __getattr__(self, name: str) -> Any:
        is_data = name in TrainingData.__dataclass_fields__ or hasattr(TrainingData, name)
        if name.startswith("_") or not is_data:
            raise AttributeError(name)
        raise MissingDataError(
            "This needs the training rows, and the model was saved without them. Save it with "
            "bk.save(model, path, data=True), or `bayeskern fit --with-data`."
        )
