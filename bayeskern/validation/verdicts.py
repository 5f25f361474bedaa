"""The rules that judge type-II ML against sampling, and the result that carries the verdict.

Nothing here knows how the fits were obtained.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayeskern.validation.display import Displayed
from bayeskern.validation.marginal import MarginalLikelihood
from bayeskern.validation.predictions import Predictions

type Verdict = Literal["agrees", "overconfident", "disagrees", "inconclusive"]

# The rules use means and widths, which need fewer draws than a posterior's tails do.
HIGHEST_R_HAT, LEAST_ESS = 1.05, 100
LEAST_WIDTH_RATIO = 0.8
LEAST_COVERAGE_LOSS = 0.05
FARTHEST_DISTANCE = 0.2
LEAST_SCORE_LOSS = 0.1
STANDARD_ERRORS = 2.0

NOISE = "noise sd"

_GRAVITY: tuple[Verdict, ...] = ("agrees", "disagrees", "overconfident", "inconclusive")
_ADVICE: dict[Verdict, str] = {
    "agrees": "Type-II ML predicts as the full posterior does, so the fast fit will serve.",
    "overconfident": "Do not rely on type-II ML's error bars here: sample, with {sampler}.",
    "disagrees": "Type-II ML predicts unlike the full posterior: sample, with {sampler}.",
    "inconclusive": "The sampler did not converge: {more_draws}.",
}


class Findings(NamedTuple):
    """What the rules read, for one output. No rule fires on a NaN, except that of convergence.

    Losses are MCMC's held-out figure less type-II's, with the standard error of that difference.
    """

    r_hat: float
    ess: float
    width_ratio: float  # of type-II's predictive sd to MCMC's
    distance: float  # Hellinger's, between their predictive distributions
    score_loss: float = np.nan
    score_loss_se: float = np.nan
    coverage_loss: float = np.nan
    coverage_loss_se: float = np.nan
    output: str = ""  # named where there are several


class Judgement(NamedTuple):
    verdict: Verdict
    reasons: list[str]


type Rows = dict[str, dict[str, Any]]
"""For each quantity, each engine's value."""


class Summary(NamedTuple):
    """What the engines' fits to all rows show."""

    evidence: Rows
    parameters: Rows  # draws × outputs, or × 1 for one that the outputs share
    sizes: Rows
    diagnostics: list[dict[str, float]]  # the sampler's, for each output or for all
    notes: list[str]
    vectors: pd.DataFrame
    marginal: MarginalLikelihood | None = None


def allows_verdict(r_hat: float, ess: float) -> bool:
    return r_hat <= HIGHEST_R_HAT and ess >= LEAST_ESS


def judge(outputs: Sequence[Findings]) -> Judgement:
    """Return the gravest verdict on any output, with every reason for it."""
    faults = [
        (verdict, f"{findings.output}: {reason}" if findings.output else reason)
        for findings in outputs
        for verdict, reason in _faults(findings)
    ]
    verdict = max((verdict for verdict, _ in faults), key=_GRAVITY.index, default=_GRAVITY[0])
    reasons = [reason for own, reason in faults if own == verdict or verdict != "inconclusive"]
    return Judgement(verdict, reasons)


def _faults(found: Findings) -> list[tuple[Verdict, str]]:
    def is_clear(loss: float, se: float, least: float) -> bool:
        return loss > least and loss > STANDARD_ERRORS * se

    rules: list[tuple[bool, Verdict, str]] = [
        (
            not allows_verdict(found.r_hat, found.ess),
            "inconclusive",
            f"R-hat is {found.r_hat:.3f} and ESS is {found.ess:.0f}; a verdict needs at most "
            f"{HIGHEST_R_HAT} and at least {LEAST_ESS}.",
        ),
        (
            found.width_ratio < LEAST_WIDTH_RATIO,
            "overconfident",
            f"Its predictions are {found.width_ratio:.2g} times as wide as MCMC's.",
        ),
        (
            is_clear(found.coverage_loss, found.coverage_loss_se, LEAST_COVERAGE_LOSS),
            "overconfident",
            f"Its 95% intervals miss {found.coverage_loss:.0%} of held-out rows beyond those "
            "that MCMC's miss.",
        ),
        (
            found.distance > FARTHEST_DISTANCE,
            "disagrees",
            f"Its predictions lie at a Hellinger distance of {found.distance:.2f} from MCMC's.",
        ),
        (
            is_clear(found.score_loss, found.score_loss_se, LEAST_SCORE_LOSS),
            "disagrees",
            f"Its held-out log score is {found.score_loss:.3g} nats a row below MCMC's.",
        ),
    ]
    return [(verdict, reason) for fires, verdict, reason in rules if fires]


@dataclass(frozen=True, repr=False)
class EvidenceCheck(Displayed):
    """Type-II ML, VI and MCMC side by side.

    Attributes
    ----------
    verdict : {"agrees", "overconfident", "disagrees", "inconclusive"}
    reasons : list of str
        The rules that fired.
    advice : str
    table : DataFrame
        A row for each quantity, and the columns ``"type-II"``, ``"VI"`` and ``"MCMC"``.
    findings : list of Findings
        The figures behind the verdict, for each output.
    predictions : dict of Predictions
        Each engine's predictions of the same rows.
    noise : dict of arrays, draws × outputs
        Each engine's noise sd. Type-II ML has a single draw.
    vectors : DataFrame
        The bases that type-II ML chose, and those that it missed, with inclusion probabilities.
    marginal : MarginalLikelihood or None
    models : dict
        Each engine's fit to all rows: an estimator or, for a ``pm.Model``, a DataTree.
    notes : list of str
    """

    table: pd.DataFrame
    findings: list[Findings]
    predictions: dict[str, Predictions]
    noise: dict[str, np.ndarray] = field(default_factory=dict)
    vectors: pd.DataFrame = field(default_factory=pd.DataFrame)
    marginal: MarginalLikelihood | None = None
    models: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _wording: dict[str, str] = field(default_factory=dict)  # of the ways to sample

    @property
    def verdict(self) -> Verdict:
        return judge(self.findings).verdict

    @property
    def reasons(self) -> list[str]:
        return judge(self.findings).reasons

    @property
    def advice(self) -> str:
        return _ADVICE[self.verdict].format(**self._wording)

    def plot(self, output: Any = 0, ax: Any = None) -> Any:
        """Draw the engines' predictions, calibration, noise and vectors; return the Axes."""
        from bayeskern.plots.checks import plot_evidence_check

        return plot_evidence_check(self, output=output, ax=ax)

    def _sections(self) -> list[str | pd.DataFrame]:
        verdict, reasons = judge(self.findings)
        return [" ".join([f"Verdict: {verdict}.", *reasons, self.advice]), self.table, *self.notes]
