"""Draws that ArviZ must not cross-validate, and that tell it why."""

from typing import Any

import xarray as xr

REASON = "why_no_log_likelihood"
TYPE_II = (
    "Type-II ML tuned its precisions on every row, so leaving one out of these draws would "
    "flatter the fit. Use bayeskern.compare, which refits, or sample the model."
)


class OptimisticScoreError(TypeError):
    """Leave-one-out scores from these draws would be better than the model deserves."""

    def __str__(self) -> str:
        # az.compare raises an error of the same class in words of its own, from the first.
        return f"{super().__str__()} {self.__cause__ or ''}".strip()


class UnscoredTree(xr.DataTree):
    """A DataTree with no ``log_likelihood``. ArviZ's own error would not give the reason."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name == "log_likelihood" and REASON in self.attrs:
            raise OptimisticScoreError(self.attrs[REASON])
        return super().__getattr__(name)


def unscored(tree: xr.DataTree, reason: str) -> UnscoredTree:
    """Return the same groups in a tree that refuses to give a log likelihood."""
    return UnscoredTree(xr.Dataset(attrs=tree.attrs | {REASON: reason}), dict(tree.children))
