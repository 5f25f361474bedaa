"""Dividing what held-out rows show between the noise and the function."""

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.calibration import Calibration
from bayeskern.tuning.options import Sparsity
from bayeskern.tuning.trials import ROUGH, Trial, Trials

_NOISE_PENALTY = 0.8
"""Nats that keep out the bases which only fit noise. On real tables, the noise that is then left
lies inside the full posterior's 95% interval 19 times in 20, with rough kernels too."""
_MOST_SHARE = 0.99  # so that some noise remains


def calibrate(
    trials: Trials, kernel: Kernel | None, sparsity: Sparsity, trial: Trial, judge: Trial
) -> Calibration:
    """Return the correction that ``judge`` found on all rows, divided as on those of ``trials``."""
    options, correction, share = trials.options, trial.correction, 0.0
    if options.likelihood.is_additive:
        model = options.model(trials.data, kernel)
        strict = sparsity._replace(penalty=max(sparsity.penalty, _NOISE_PENALTY))
        ascent = options.ascent(model, strict, **ROUGH)
        (optimum,) = ascent.run(ascent.template)
        noise = model.likelihood_at(optimum.point, optimum.noise).latent_noise
        share = 1 - np.ravel(noise) / correction
    # Choosing each basis spends about as many degrees of freedom as fitting its weight, and that
    # is all that the weights' variance counts.
    choices = judge.variance * judge.n_vectors / (judge.n_vectors + 1)
    share = np.minimum(np.maximum(share, choices / judge.correction), _MOST_SHARE)
    return Calibration(judge.correction, share, len(judge.score.weights))
