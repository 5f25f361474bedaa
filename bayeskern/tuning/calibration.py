"""Dividing what held-out rows show between the noise and the function."""

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.calibration import Calibration
from bayeskern.model.priors import ARD
from bayeskern.model.sparse import SparseModel
from bayeskern.solvers.gaussian_process import Spectrum
from bayeskern.tuning.options import Sparsity
from bayeskern.tuning.trials import ROUGH, Trial, Trials

_NOISE_PENALTY = 0.8
"""Nats that keep out the bases which only fit noise. On real tables, the noise that is then left
lies inside the full posterior's 95% interval in 26 cases of 30, with rough kernels too."""
# For a process's bound on the noise variance, which needs only a digit.
_MOST_ROWS, _PLAUSIBLE_NATS, _NOISE_MARGIN = 200, 5.0, 4.0
_MOST_SHARE = 0.99  # so that some noise remains


def calibrate(
    trials: Trials, kernel: Kernel | None, sparsity: Sparsity, trial: Trial, judge: Trial
) -> Calibration:
    """Return the correction that ``judge`` found on all rows, divided as on those of ``trials``."""
    options, correction, share = trials.options, trial.correction, 0.0
    if options.likelihood.is_additive:
        model = options.model(trials.data, kernel)
        # From a dense start, it takes the sampler's own odds against a basis to keep those out.
        odds = ARD().constants(model.n_bases).exclusion
        least = float(np.log(odds)) if sparsity.dense else _NOISE_PENALTY
        strict = sparsity._replace(penalty=max(sparsity.penalty, least))
        start = trial.selection if sparsity.dense or options.is_wide(model.data) else None
        (optimum,) = options.ascent(model, strict, start, **ROUGH).run()
        noise = model.likelihood_at(optimum.point, optimum.noise).latent_noise
        share = 1 - np.minimum(np.ravel(noise), _most_noise(model)) / correction
    # Choosing each basis spends about as many degrees of freedom as fitting its weight, and that
    # is all that the weights' variance counts.
    choices = judge.variance * judge.n_vectors / (judge.n_vectors + 1)
    # Beside error bars, the noise can be too small to hold that.
    correction = np.maximum(judge.correction, choices * ("y_std" in trials.data.known))
    # Each learnt width spends one more.
    least_share = choices / correction + trials.candidate.optimism
    share = np.minimum(np.maximum(share, least_share), _MOST_SHARE)
    return Calibration(correction, share, len(judge.score.weights))


def _most_noise(model: SparseModel) -> np.ndarray | float:
    """Bound the noise variance by a smooth dense process's.

    What few bases miss of a simulator passes for noise, but such a process fits it exactly.
    """
    kernel, data = model.basis.kernel, model.data
    if kernel is None or kernel.is_rough or not kernel.is_mercer or len(data.X) < 3 or data.known:
        return np.inf
    data = data.take(data.sample(_MOST_ROWS))
    process = Spectrum(kernel.matrix(data.X, data.X), has_intercept=True)
    return _NOISE_MARGIN * process.profile((data.y - data.y[:, :1]).T).most_noise(_PLAUSIBLE_NATS)
