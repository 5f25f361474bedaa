"""Whether reweighting a fit's draws can stand for refitting it without a row."""

import numpy as np

from bayeskern.fitting.fitted import Fit


def loo_refusal(fit: Fit) -> str | None:
    """Say why ``az.loo`` would be optimistic about this fit, if it would."""
    from bayeskern.inference.unscored import TYPE_II

    engine = fit.options.engine
    if engine.is_calibrated:
        return TYPE_II
    if not engine.is_exact:
        return (
            "These draws only approximate the posterior, and are too narrow to be reweighted. Use "
            "bayeskern.compare, which refits, or inference='mcmc'."
        )
    # Each number that was tuned adds about a nat, and the score's standard error is about √(N/2).
    shape = fit.model.data.noise_shape
    count = _n_tuned(fit) + (0 if shape is None else len(np.unique(shape.rises)))
    if count**2 > fit.model.data.weights.sum() / 2:
        return (
            f"The {'kernel' if shape is None else 'model'} holds {count} numbers that were tuned "
            "on every row, so leaving one out of these draws would flatter the fit. Use "
            "bayeskern.compare, which refits, or give a kernel and sample_kernel=True."
        )
    return None


def _n_tuned(fit: Fit) -> int:
    """Count what was learnt of the kernel and the sampler then held."""
    learnt, form = fit.model.basis.kernel, fit.options.kernel
    if learnt is None or form is None:
        return 0
    free = [name for name, value in form.get_params().items() if value is None]
    paths = [name for name in free if name.endswith(("projection", "slopes"))]
    paths += [] if fit.model.kernel_prior.paths else form.free_parameters()
    return sum(np.size(learnt.lookup(path)) for path in paths)
