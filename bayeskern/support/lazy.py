"""Libraries that are slow to import, and that a type-II fit of arrays never needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["pd", "pm", "pt", "stats", "xr"]


class _OnFirstUse:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # as doctest and pickle probe for
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


pm, pt, stats = map(_OnFirstUse, ["pymc", "pytensor.tensor", "scipy.stats"])
if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
else:
    pd, xr = map(_OnFirstUse, ["pandas", "xarray"])
