"""What is known of each observation beyond its row of X."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Conditions:
    """Each is None, or has an entry for each row."""

    y_std: Any = None
    censored: Any = None  # 1 where the real value is higher than y, −1 where it is lower, else 0
    exposure: Any = None
    trials: Any = None
    groups: Any = None  # numbered from 0; numbers past the training rows' are new groups
    noise_factor: Any = None  # on the likelihood's own noise

    @property
    def known(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    @property
    def offset(self) -> Any:
        """What the exposure adds to the log rate."""
        return 0.0 if self.exposure is None else np.log(self.exposure)

    def take(self, rows: Any) -> Self:
        known = self.known
        return replace(self, **{name: known[name][rows] for name in known}) if known else self


NO_CONDITIONS = Conditions()
