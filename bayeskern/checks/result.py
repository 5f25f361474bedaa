"""The result of `check_evidence`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.verdicts import ChosenBases, Findings, Judgement, Verdict
from bayeskern.support.conventions import in_series
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented

NOISE, BAND_MASS = "noise sd", "posterior in its 95% band of f"

_ADVICE: dict[str, dict[Verdict, str]] = {
    "predictions": {
        "agrees": "Type-II ML predicts as the full posterior does.",
        "overconfident": "Do not rely on type-II ML's error bars here: sample, with {sampler}.",
        "disagrees": "Type-II ML predicts unlike the full posterior: sample, with {sampler}.",
        "inconclusive": "The sampler did not converge: {more_draws}.",
    },
    "function": {
        "agrees": "Its bands and contrasts can stand in for the posterior's.",
        "overconfident": "Do not report its bands or contrasts: sample, with {sampler}.",
        "inconclusive": "Nothing is known of its bands.",
    },
    "parameters": {
        "agrees": "Its noise, size and choice of bases are among the posterior's.",
        "disagrees": "Do not report its parameters or its choice of bases: sample, with {sampler}.",
        "inconclusive": "Nothing is known of its parameters.",
    },
    "evidence": {
        "agrees": "Its maximised evidence is near the marginal likelihood.",
        "disagrees": "Do not compare models by its evidence: use marginal_likelihood.",
        "inconclusive": "Whether its evidence can compare models is not known.",
    },
}

type Rows = dict[str, dict[str, Any]]
"""For each quantity, each engine's value."""


class Summary(NamedTuple):
    """What the engines' fits to all rows show."""

    evidence: Rows
    parameters: Rows  # draws × outputs, or × 1 for one that the outputs share
    sizes: Rows
    selections: dict[str, list[ChosenBases]]  # of each fit that maximises the evidence
    vectors: pd.DataFrame
    notes: list[str]


@documented()
@dataclass(frozen=True, repr=False)
class EvidenceCheck(Displayed):
    """Type-II ML, VI and MCMC side by side, as `bayeskern.check_evidence` returns them.

    Attributes
    ----------
    verdicts : dict
        One each for ``"predictions"``, ``"function"``, ``"parameters"`` and ``"evidence"``.
    verdict : {"agrees", "overconfident", "disagrees", "inconclusive"}
        The first of those. Only the first two can be ``"overconfident"``.
    reasons : list of str
        The rules that fired on the predictions.
    judgements : dict
        The ``verdict`` and the ``reasons`` for each question.
    advice : str
        On them all.
    table : DataFrame
        A row for each quantity, and the columns ``"type-II"``, ``"VI"`` and ``"MCMC"``. Beside a
        calibrated type-II fit is the ``"textbook"`` one.
    textbook : dict
        The textbook fit's verdicts, if it has a column of its own.
    findings : list of Findings
        The figures behind the verdict on the predictions, for each output.
    predictions : dict of Predictions
        Each engine's predictions of the same rows.
    noise : dict of arrays, draws × outputs
        Each engine's noise sd. Type-II ML has a single draw.
    vectors : DataFrame
        The bases that type-II ML chose, and those that it missed, with inclusion probabilities.
    models : dict
        Each engine's fit to all rows: an estimator or, for a ``pm.Model``, a DataTree.
    marginal : MarginalLikelihood or None
        That of the model that was sampled, if it was asked for.
    notes : list of str
        What a reader of the table should know.

    Examples
    --------
    >>> check = bk.check_evidence(bk.ARDRegressor(), X, y, cv=2, marginal_likelihood=False)
    >>> check.verdicts["function"], check.table.columns.tolist()
    ('agrees', ['type-II', 'textbook', 'VI', 'MCMC'])
    """

    table: pd.DataFrame
    judgements: dict[str, Judgement]
    findings: list[Findings]
    predictions: dict[str, Predictions]
    textbook: dict[str, Verdict] = field(default_factory=dict)
    noise: dict[str, np.ndarray] = field(default_factory=dict)
    vectors: pd.DataFrame = field(default_factory=pd.DataFrame)
    marginal: MarginalLikelihood | None = None
    models: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _wording: dict[str, str] = field(default_factory=dict)  # of the ways to sample

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {question: judgement.verdict for question, judgement in self.judgements.items()}

    @property
    def verdict(self) -> Verdict:
        return self.verdicts["predictions"]

    @property
    def reasons(self) -> list[str]:
        return self.judgements["predictions"].reasons

    @property
    def advice(self) -> str:
        return " ".join(map(self._advice, self.judgements))

    @property
    def headline(self) -> str:
        """All the verdicts in a line."""
        return _in_words(self.verdicts)

    def _advice(self, question: str) -> str:
        return _ADVICE[question][self.verdicts[question]].format(**self._wording)

    @documented()
    def plot(self, output: Any = 0, ax: Any = None) -> Any:
        """Draw the engines' predictions, calibration, noise and vectors.

        Parameters
        ----------
        ax : array of four Axes, optional
            One for each panel that the check has figures for. By default, a new figure.

        Examples
        --------
        >>> len(check.plot())
        4
        """
        from bayeskern.plots.checks import plot_evidence_check

        return plot_evidence_check(self, output=output, ax=ax)

    def _sections(self) -> list[Section]:
        sections: list[Section] = [f"Verdict: {self.headline}."]
        for question, (_, reasons) in self.judgements.items():
            if question != "predictions":
                reasons = [reason for reason in reasons if reason not in self.reasons]
            sentences = [f"{question.capitalize()}.", *reasons, self._advice(question)]
            sections.append(" ".join(sentences))
        sections.append(self.table)
        if self.textbook:
            sections.append(f"The textbook fit (calibrate=False): {_in_words(self.textbook)}.")
        return [*sections, *self.notes]


def _in_words(verdicts: dict[str, Verdict]) -> str:
    """The gravest comes first, so that no line opens with a pass that another takes back."""
    parts = []
    for verdict in ("overconfident", "disagrees", "inconclusive", "agrees"):
        if questions := [f"the {name}" for name, given in verdicts.items() if given == verdict]:
            parts.append(f"{verdict} on {in_series(questions)}")
    return "; ".join(parts)
