"""The bundled files by name. Imports nothing heavy, so a command's help can list them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Example:
    """A bundled CSV file.

    Attributes
    ----------
    name : str
        Its key in `EXAMPLES`.
    targets : tuple of str
        The columns to predict by default.
    features : tuple of str or None
        The columns to predict from by default; None means all the others.

    Examples
    --------
    >>> import bayeskern as bk
    >>> example = bk.datasets.EXAMPLES["meats"]
    >>> example.targets, example.path.name
    (('water', 'fat', 'protein'), 'meats.csv')
    """

    name: str
    targets: tuple[str, ...]
    features: tuple[str, ...] | None = None

    @property
    def path(self) -> Path:
        """The CSV file."""
        return Path(__file__).parent / "data" / f"{self.name}.csv"

    @property
    def description(self) -> str:
        """What the data are, with their credit and licence."""
        return self.path.with_suffix(".txt").read_text(encoding="utf-8")


EXAMPLES = {
    example.name: example
    for example in (
        Example("concrete", ("compressive_strength",)),
        Example("meats", ("water", "fat", "protein")),
        Example(
            "penguins",
            ("species",),
            ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"),
        ),
    )
}
"""Each bundled `Example`, by its name."""
