"""The result of a search over kernels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeskern.comparison.averaging import AveragedClassifier, AveragedRegressor
from bayeskern.comparison.structures.explanation import Reading, features, share_in_words
from bayeskern.comparison.structures.search import StructurePosterior
from bayeskern.comparison.table import Comparison
from bayeskern.kernels import Kernel
from bayeskern.support.display import Section
from bayeskern.support.docstrings import documented

_LEAST_SHOWN, _MOST_SHOWN = 0.05, 8  # a feature's probability, and structures
_LONGEST_NAME = 60  # beyond which the table would not fit a screen
_SHOWN = ["probability", "log_z", "log_score", "se", "rmse", "coverage", "accuracy"]


@documented()
@dataclass(frozen=True, repr=False)
class KernelSearch(Comparison):
    """A `Comparison` of structures, by their formulas and in order of posterior probability.

    Attributes
    ----------
    table : DataFrame
        As for `Comparison`. ``probability`` comes from ``log_z`` and ``log_prior``, the structure's
        own. Where ``log_z_se`` is NaN, ``log_z`` is Laplace's approximation. The held-out columns
        are for the one fold of ``splits``, which the search did not see.
    models : dict
        A `GPR` or `GPC` for each structure, fitted to all rows.
    posterior : StructurePosterior
        The scored structures, from which the properties are read.
    held_out, rows, splits, notes, marginals

    Examples
    --------
    >>> t = np.linspace(0, 5, 20)
    >>> search = bk.search_kernels(t, t + np.random.default_rng(0).normal(0, 0.2, 20))
    >>> search.best, search.components["share"].round(1).tolist()
    ('linear', [1.0, 0.0])
    """

    posterior: StructurePosterior = field(kw_only=True)

    @classmethod
    def of(cls, comparison: Comparison, posterior: StructurePosterior) -> Self:
        names = [scored.structure.formula(posterior.rows) for scored in posterior.scored]
        log_z = np.array([scored.log_z for scored in posterior.scored])
        columns = {
            "probability": posterior.probabilities,
            "log_z": log_z,
            "log_z_se": [scored.se for scored in posterior.scored],
            "log_bayes_factor": log_z - log_z.max(),
            "log_prior": [scored.log_prior for scored in posterior.scored],
        }
        table = comparison.table
        order = pd.Index([*names, *table.index.difference(names)], name=table.index.name)
        changes = {
            "table": pd.DataFrame(columns, names).reindex(order).join(table),
            "models": {name: comparison.models[name] for name in names},
            "held_out": {name: comparison.held_out[name] for name in names},
        }
        return cls(**vars(comparison) | changes, posterior=posterior)

    @property
    def kernel(self) -> Kernel:
        """The best structure's kernel, with its fitted parameters."""
        return self.models[self.best].kernel

    @cached_property
    def features(self) -> pd.DataFrame:
        """The posterior ``probability`` of each feature of the data, by its description.

        ``kind`` and ``columns`` classify it. ``value`` and ``sd`` are a period's or a location's.
        """
        found, inputs = features(self.posterior), self.posterior.rows.inputs
        records = []
        for feature, probability in found:
            names = [inputs[j].name for j in feature.inputs]
            records.append((probability, feature.kind, names, feature.value, feature.sd))
        index = pd.Index([feature.text for feature, _ in found], name="feature")
        return pd.DataFrame(records, index, ["probability", "kind", "columns", "value", "sd"])

    @property
    def inputs(self) -> pd.DataFrame:
        """Each column's probability of three roles: ``alone``, ``interacts`` and ``no_effect``."""
        posterior, names = self.posterior, [column.name for column in self.posterior.rows.inputs]
        table = pd.DataFrame(0.0, pd.Index(names, name="column"), ["alone", "no effect"])
        for scored, probability in zip(posterior.scored, posterior.probabilities, strict=True):
            for role in Reading(scored, posterior.rows).roles():
                if role.kind in table:
                    table.loc[names[role.inputs[0]], role.kind] += probability
        table.insert(1, "interacts", (1 - table.sum(axis=1)).clip(lower=0.0))
        return table.rename(columns={"no effect": "no_effect"})

    @cached_property
    def components(self) -> pd.DataFrame:
        """A ``sentence`` for each part of the best structure, and its ``share`` of the variance.

        The last is the noise, with which the shares sum to 1.
        """
        reading = Reading(self.posterior.scored[0], self.posterior.rows)
        parts = self.posterior.processes[0].components
        records = [(reading.sentence(part), part.share) for part in parts]
        rest = 1 - sum(part.share for part in parts)
        noise = f"Noise makes up {share_in_words(rest)}."
        noise = noise if parts else "No structure stands out from the noise."
        varies = " Its size varies with the input." * bool(self.posterior.rows.noise_shape)
        records.append((noise + varies, rest))
        return pd.DataFrame(records, columns=["sentence", "share"])

    @documented(Comparison.average)
    def average(self, by: str = "probability") -> AveragedRegressor | AveragedClassifier:
        """Return the structures as one predictor, by default mixed by their probabilities.

        Examples
        --------
        >>> search.average().predict([[3.0]]).round()
        array([3.])
        """
        return super().average(by)

    @documented()
    def plot_components(self, ax: Any = None, output: Any = 0) -> Any:
        """Draw each of the best structure's components with its band.

        Parameters
        ----------
        ax : array of Axes, optional
            One for each panel. By default, a new figure.

        Examples
        --------
        >>> len(search.plot_components())
        2
        """
        from bayeskern.plots.components import plot_components

        return plot_components(self, ax=ax, output=output)

    def _structures(self) -> list[Section]:
        shown = self.table.head(_MOST_SHOWN).filter(_SHOWN).round({"probability": 3})
        key: list[str] = []
        if shown.index.str.len().max() > _LONGEST_NAME:
            key = [f"{number}: {name}" for number, name in enumerate(shown.index, 1)]
            shown = shown.set_axis(pd.RangeIndex(1, len(shown) + 1, name="model"))
        return [
            f"The most probable of {len(self.table)} structures. Scores after log_z are for "
            f"{len(self.rows):,} rows that the search did not see.",
            shown,
            *key,
            *(f"{name} failed. {error}" for name, error in self.table["error"].dropna().items()),
            *self.notes,
        ]

    def _explanation(self) -> list[Section]:
        likely = self.features[self.features["probability"] >= _LEAST_SHOWN]
        is_idle = (likely["kind"] == "no effect") & (likely["probability"] > 1 - _LEAST_SHOWN)
        idle = ", ".join(repr(names[0]) for names in likely.loc[is_idle, "columns"])
        return [
            f"The best structure is {self.best}.",
            " ".join(self.components["sentence"]),
            *[likely.loc[~is_idle, ["probability"]].round(2)] * int((~is_idle).any()),
            *[f"With a probability over 0.95, each of these columns has no effect: {idle}."]
            * bool(idle),
        ]

    def _sections(self) -> list[Section]:
        return [*self._explanation(), *self._structures()]
