"""Rules that judge type-II ML against sampling: its predictions, function, parameters, evidence.

Nothing here knows how the fits were obtained.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.support.conventions import abridged

type Verdict = Literal["agrees", "overconfident", "disagrees", "inconclusive"]

# The rules use means and widths, which need fewer draws than a posterior's tails do.
HIGHEST_R_HAT, LEAST_ESS = 1.05, 100
LEAST_WIDTH_RATIO = 0.8
LEAST_COVERAGE_LOSS = 0.05
FARTHEST_DISTANCE = 0.2
LEAST_SCORE_LOSS = 0.1
STANDARD_ERRORS = 2.0

LEAST_BAND_MASS = 0.85  # of the posterior of f, within a 95% band

PARAMETER_TAIL = 0.005
LEAST_PARAMETER_ERROR = 0.05  # relative. Among very many rows, a posterior excludes less than that
PROBABLE, IMPROBABLE = 0.95, 0.1  # inclusion probabilities
LEAST_SPURIOUS = 3
WIDEST_EVIDENCE_GAP = 5.0  # nats: an error of 150 times in a Bayes factor

_MARGIN, _MOST_NAMED = 0.7, 5
_GRAVITY: tuple[Verdict, ...] = ("agrees", "disagrees", "overconfident", "inconclusive")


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


class Parameter(NamedTuple):
    """Type-II ML's value of one number, and the posterior's draws of it."""

    name: str
    value: float
    draws: np.ndarray


class ChosenBases(NamedTuple):
    """The bases that type-II ML chose from one set, against the posterior's."""

    owner: str  # named where there are several
    n_chosen: int
    sizes: np.ndarray | None  # draws of the number of active bases, under an atom
    missed: list[str]  # probable groups of near-duplicates, of which it chose none
    spurious: list[str]  # chosen, though improbable even with their near-duplicates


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
    reasons = [reason for kind, reason in faults if kind == verdict or verdict != "inconclusive"]
    return Judgement(verdict, reasons)


def _faults(found: Findings) -> list[tuple[Verdict, str]]:
    def is_shown(loss: float, se: float, least: float) -> bool:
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
            is_shown(found.coverage_loss, found.coverage_loss_se, LEAST_COVERAGE_LOSS),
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
            is_shown(found.score_loss, found.score_loss_se, LEAST_SCORE_LOSS),
            "disagrees",
            f"Its held-out log score is {found.score_loss:.3g} nats a row below MCMC's.",
        ),
    ]
    return [(verdict, reason) for fires, verdict, reason in rules if fires]


def is_clear(outputs: Sequence[Findings]) -> bool:
    """Whether the predictions are so far from every rule's limit that more folds are needless."""

    def is_sound(findings: Findings) -> bool:
        score = findings.score_loss / LEAST_SCORE_LOSS
        losses = score, findings.coverage_loss / LEAST_COVERAGE_LOSS
        is_near = findings.distance < FARTHEST_DISTANCE * _MARGIN and not any(v > 1 for v in losses)
        return is_near and findings.width_ratio > LEAST_WIDTH_RATIO**_MARGIN

    is_narrow = any(findings.width_ratio < LEAST_WIDTH_RATIO**2 for findings in outputs)
    return is_narrow or all(map(is_sound, outputs))


def judge_function(outputs: Sequence[Findings], mass: float) -> Judgement:
    """Say whether the 95% band of f, which holds this much of the posterior, can stand for it."""
    if (judgement := judge(outputs)).verdict == "inconclusive":
        return judgement
    if mass >= LEAST_BAND_MASS:
        return Judgement("agrees", [])
    return Judgement("overconfident", [f"Its 95% band of f holds {mass:.0%} of the posterior."])


def judge_parameters(
    outputs: Sequence[Findings], parameters: Sequence[Parameter], selections: Sequence[ChosenBases]
) -> Judgement:
    """Say whether the noise and its like, the model's size and its bases are the posterior's."""
    if (judgement := judge(outputs)).verdict == "inconclusive":
        return judgement
    reasons = []
    for name, value, draws in parameters:
        lower, median, upper = np.quantile(draws, [PARAMETER_TAIL, 0.5, 1 - PARAMETER_TAIL])
        is_far = abs(value - median) > LEAST_PARAMETER_ERROR * abs(median)
        if is_far and not lower <= value <= upper:
            reasons.append(
                f"Its {name} is {value:.3g}, outside the posterior's central 99% interval of "
                f"{lower:.3g} to {upper:.3g}."
            )
    for owner, n_chosen, sizes, missed, spurious in selections:
        start = f"{owner}: It" if owner else "It"
        # The posterior also holds weights too small to matter, so having fewer is no fault.
        if sizes is not None and n_chosen > np.quantile(sizes, 1 - PARAMETER_TAIL) + 1:
            reasons.append(f"{start} keeps {n_chosen} bases, and the posterior {sizes.mean():.3g}.")
        if missed:
            names = abridged(missed, _MOST_NAMED)
            reasons.append(f"{start} leaves out bases that the posterior needs: {names}.")
        if len(spurious) >= max(LEAST_SPURIOUS, n_chosen / 3):
            names = abridged(spurious, _MOST_NAMED)
            reasons.append(f"{start} keeps bases that the posterior rejects: {names}.")
    return Judgement("disagrees" if reasons else "agrees", reasons)


def is_too_rough(log_evidence: float, marginal: MarginalLikelihood) -> bool:
    """Whether an unreliable estimate could lie on either side of the rule's limit."""
    margin = abs(abs(log_evidence - marginal.log_z) - WIDEST_EVIDENCE_GAP)
    return bool(marginal.doubt) and margin <= STANDARD_ERRORS * marginal.se


def judge_evidence(log_evidence: float, marginal: MarginalLikelihood | str) -> Judgement:
    """Say whether the maximised evidence is near the marginal likelihood, if that is known."""
    if isinstance(marginal, str):
        return Judgement("inconclusive", [marginal])
    gap = log_evidence - marginal.log_z
    if is_too_rough(log_evidence, marginal):
        return Judgement("inconclusive", ["The marginal likelihood is too rough to tell."])
    # Averaging over what y has tuned lowers the marginal likelihood, so only an excess stands.
    if marginal.is_tuned and gap <= WIDEST_EVIDENCE_GAP:
        reason = (
            f"It is not too high given {marginal.conditional_on[0]}, but that is tuned too. "
            "marginal_likelihood() integrates a kernel out."
        )
        return Judgement("inconclusive", [reason])
    if abs(gap) <= WIDEST_EVIDENCE_GAP:
        return Judgement("agrees", [])
    reason = (
        f"Its maximised log evidence is {abs(gap):.1f} ± {marginal.se:.1f} nats "
        f"{'above' if gap > 0 else 'below'} the log marginal likelihood."
    )
    return Judgement("disagrees", [reason])
