"""A fit in words: its methods paragraph, and what in it was tuned on the rows."""

from importlib.metadata import version

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.model.kernel_prior import LOG_SD
from bayeskern.support.conventions import in_series

_REFERENCES = {
    "Tipping, 2001": "Sparse Bayesian learning and the relevance vector machine, JMLR 1",
    "Rasmussen and Williams, 2006": "Gaussian Processes for Machine Learning, MIT Press",
    "Minka, 2001": "Expectation propagation for approximate Bayesian inference, UAI",
}
_ENGINES = {
    "evidence": "type-II maximum likelihood",
    "mcmc": "a collapsed Markov chain Monte Carlo sampler",
    "nuts": "PyMC's No-U-Turn sampler",
    "vi": "variational inference",
}


def held_fixed(fit: Fit) -> list[str]:
    """Name what was learnt from y and then held, so that the posterior leaves out its doubt."""
    form, model = fit.options.kernel, fit.model
    parts = {
        "the kernel's parameters": form and form.free_parameters() and not model.kernel_prior.paths,
        "the kernel's directions or change points": form and form.is_supervised,
        "the choice of the likelihood": fit.options.chooses_likelihood,
        "the places where the noise changes": model.noise_priors,
        "the noise's ratios": model.noise_priors and not fit.options.engine.is_exact,
        "the choice of the groups' slopes": model.data.slopes,
        "the weights' prior variances": fit.posterior.is_normal,
        "the likelihood's parameters": fit.posterior.is_normal and model.parameter_priors,
    }
    return [name for name, is_held in parts.items() if is_held]


def _model(fit: Fit) -> str:
    model, kernel = fit.model, fit.options.kernel  # without the many numbers that were learnt
    count = model.data.weights.sum().round()
    kind, release = fit.options.title, version("bayeskern")
    text = f"We fitted a {kind} to {count:,.0f} observations, with bayeskern {release}."
    return text if kernel is None else f"{text} Its kernel was {kernel}."


def _observations(fit: Fit) -> str:
    data, likelihood = fit.model.data, fit.corrected.likelihood.typical()
    values = {name: np.mean(getattr(likelihood, name)) for name in fit.model.parameter_priors}
    scalars = [f"{n} = {v:.3g}" for n, v in values.items() if n not in fit.model.vector_parameters]
    slopes = " and slopes" * bool(data.slopes)
    features = {
        "noise that varied with the input": data.noise_shape is not None,
        "known measurement errors": "y_std" in data.known,
        "censoring": "censored" in data.known,
        "the log exposure as an offset": "exposure" in data.known,
        f"normal random intercepts{slopes} for {data.n_groups:,} groups": data.n_groups,
        f"{len(fit.outliers)} of the rows treated as outliers": len(fit.outliers),
    }
    text = f"The likelihood was {likelihood.name.replace('_', ' ')}"
    text += f" ({', '.join(scalars)})" * bool(scalars)
    present = [name for name, is_present in features.items() if is_present]
    return f"{text}, with {in_series(present)}." if present else f"{text}."


def _priors(fit: Fit) -> str:
    model, form = fit.model, fit.options.kernel
    priors = [f"{model.prior!r} for the weights"]
    for name, prior in (model.parameter_priors | model.hyperpriors | model.noise_priors).items():
        if name not in model.basis_inputs:
            priors.append(f"{prior.family} for {name}")
    if form is not None and form.free_parameters():
        priors.append(
            f"log-normal for the kernel's parameters, with a log sd of {LOG_SD:g} for widths"
        )
    return f"The priors were {in_series(priors)}."


def _method(fit: Fit) -> str:
    options, posterior = fit.options, fit.posterior
    text = f"It was fitted by {_ENGINES[options.engine.name]}"
    if not posterior.is_normal:
        found = posterior.diagnostics
        text += f", with {len(posterior.averaged):,} draws"
        has_chains = "r_hat" in found
        diagnosis = f" (R-hat {found['r_hat']:.2f}, ESS {found['ess']:.0f})." if has_chains else "."
        return text + diagnosis
    has_process = options.calibrate and options.kernel is not None
    if not fit.model.is_conjugate:
        text += " and " + (
            "expectation propagation (Minka, 2001)" if has_process else "Laplace's method"
        )
    if fit.model.prior.method != "shared":
        text += f", which kept {posterior.n_vectors} basis functions"
    if fit.reference is not None:
        return (
            f"{text}. Its uncertainty is its expected error under a Gaussian process with the same "
            "kernel (Rasmussen and Williams, 2006)."
        )
    return (
        f"{text}. Rows that were left out set its error bars." if options.calibrate else f"{text}."
    )


def description(fit: Fit) -> str:
    sentences = [_model(fit), _observations(fit), _priors(fit), _method(fit)]
    if held := held_fixed(fit):
        sentences.append(
            f"We learnt {in_series(held)} from the same data, and then held them fixed."
        )
    text = " ".join(sentences)
    cited = [f"{source}, {title}" for source, title in _REFERENCES.items() if source in text]
    return f"{text} References: {'; '.join(cited)}."


def loo_refusal(fit: Fit) -> str | None:
    """Say why ``az.loo`` would be optimistic about this fit, if it would."""
    from bayeskern.inference.datatree import TYPE_II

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
    count = _n_tuned(fit) + (0 if shape is None else len(shape.log_ratios))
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
