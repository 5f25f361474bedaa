"""Convergence checks on draws, and the warnings that say what to do about them."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayeskern.support.conventions import warn

HIGHEST_R_HAT, LEAST_ESS = 1.01, 400

_MOST_DISPUTED, _NEGLIGIBLE_ERROR = 8, 0.015


class SamplingWarning(ConvergenceWarning):
    """Draws or a variational approximation may not represent the posterior.

    Examples
    --------
    >>> import bayeskern as bk
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = bk.RVR("rbf(2.0)", inference="mcmc", draws=10, random_state=0)
    ...     model = model.fit(*bk.datasets.make_sinc(30, random_state=0))
    >>> caught[0].category is bk.SamplingWarning
    True
    """


def convergence(monitored: np.ndarray) -> dict[str, float]:
    """Return the worst R-hat and bulk ESS of quantities held as chain × draw × quantity.

    Constants are passed over. A single chain is judged by its two halves.
    """
    from arviz_stats.base import array_stats

    monitored = np.asarray(monitored, dtype=float)
    varying = np.moveaxis(monitored[..., np.ptp(monitored, axis=(0, 1)) > 0], -1, 0)
    if len(monitored) == 1:
        half = monitored.shape[1] // 2
        varying = varying[..., : 2 * half].reshape(len(varying), 2, half)
    if varying.shape[-1] < 4:
        return {"r_hat": np.nan, "ess": np.nan}
    if not len(varying):
        return {"r_hat": 1.0, "ess": float(monitored.shape[0] * monitored.shape[1])}
    with np.errstate(divide="ignore", invalid="ignore"):  # each chain may hold a value of its own
        r_hat, ess = np.max(array_stats.rhat(varying)), np.min(array_stats.ess(varying))
    return {"r_hat": float(np.inf if np.isnan(r_hat) else r_hat), "ess": float(ess)}


def disputed(indicators: np.ndarray) -> np.ndarray:
    """Return those of chain × draw × many indicators on whose mean the half-chains differ most.

    A rare event has a poor R-hat however well its small probability is known, so it is left out.
    """
    n_chains, n_draws, count = indicators.shape
    if n_draws < 2:
        return indicators[..., :0]
    halves = indicators[:, : n_draws - n_draws % 2].reshape(2 * n_chains, -1, count).mean(axis=1)
    errors = halves.std(axis=0, ddof=1) / np.sqrt(len(halves))
    worst = np.argsort(-errors, kind="stable")[:_MOST_DISPUTED]
    return indicators[..., worst[errors[worst] > _NEGLIGIBLE_ERROR]]


def least_agreed(watched: dict[str, np.ndarray]) -> str:
    """Say which of some named quantities has the highest R-hat."""
    worst = max(watched, key=lambda name: convergence(watched[name])["r_hat"])
    return f"They agree least on {worst}."


def has_converged(diagnostics: dict[str, float], least_ess: float = LEAST_ESS) -> bool:
    """R-hat's own noise falls with the effective draws, and so does its limit."""
    highest = 1 + (HIGHEST_R_HAT - 1) * LEAST_ESS / least_ess
    mixed = diagnostics["r_hat"] <= highest and diagnostics["ess"] >= least_ess
    return mixed and not diagnostics.get("divergences")


def warn_unless_converged(diagnostics: dict[str, float], advice: str) -> None:
    if has_converged(diagnostics):
        return
    divergent = diagnostics.get("divergences")
    warn(
        f"The chains may not have converged: R-hat is {diagnostics['r_hat']:.3f} (at most "
        f"{HIGHEST_R_HAT} is good), bulk ESS is {diagnostics['ess']:.0f} (at least {LEAST_ESS})"
        f"{f', and {divergent:.0f} draws diverged' if divergent else ''}. {advice}",
        SamplingWarning,
    )
