"""The converter from a fit of format 3 to one of format 4.

A file with its rows left some things to be computed from them. The formulas and constants for those
are the release's that wrote it, and do not follow those of new fits.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayeskern.fitting.fitted import Fit, Tuning
from bayeskern.inference.latent_at import LatentAt
from bayeskern.kernels import Kernel
from bayeskern.kernels.leaf import column_spread
from bayeskern.likelihoods import StudentT
from bayeskern.likelihoods.counts import Counts
from bayeskern.likelihoods.noise import robust_sd
from bayeskern.model.data import TrainingData
from bayeskern.model.familiarity import Cover, as_correlation
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.remainder import N_WAVES, Remainder, local_widths
from bayeskern.model.whitened import JITTER
from bayeskern.saving.process import read_remainder, write_kernel_prior
from bayeskern.saving.tree import Record
from bayeskern.saving.withheld import as_record
from bayeskern.solvers.gaussian_process import Spectrum
from bayeskern.support.rows import by_blocks

_MOST_ROWS, _LEAST_NUGGET, _MOST_NUGGET, _NEIGHBOURS, _FAR_SDS = 300, 1e-9, 0.5, 7, 3.0


def drop_cells(fitted: Record) -> None:
    """Take out what was saved as the names of a pyarrow table's columns: all their cells."""
    if np.ndim(fitted.get("column_labels_", ())) > 1:
        del fitted["column_labels_"]
    if np.ndim(names := fitted.get("output_names_", ())) > 1:
        fitted["output_names_"] = np.arange(len(names))


def converted(record: Record, data: TrainingData) -> Record:
    """Return format 4's record, but for the remainder and the outliers, which `complete` adds."""
    search, kernel, derived = record["search"], record["kernel"], record.get("derived")
    settings = record["settings"] | {"kernel": _form(record["settings"], kernel)}
    conventions = record["conventions"] or {}
    if conventions.get("far") and search["calibration"] is None:  # it gained no variance far away
        conventions |= {"is_local": False, "far": conventions["far"] | {"sd": 0.0}}
    tuning = as_record(Tuning(kernel, search["n_rows"], search["penalty"]), "kernel")
    if derived:
        prior = {name: [*entry, None] for name, entry in derived["kernel_prior"].items()}
    else:
        prior = write_kernel_prior(_kernel_prior(settings, kernel, data.X))
    return record | {
        "settings": settings,
        "tuning": tuning,
        "kernel_prior": prior,
        "conventions": conventions,
        **dict.fromkeys(["reference", "remainder", "outliers"]),
    }


def _structure(kernel: Kernel) -> tuple[Any, ...]:
    return type(kernel), *(_structure(getattr(kernel, name)) for name in kernel.operands)


def _form(settings: Record, fitted: Kernel | None) -> Kernel | None:
    """Return the one that was fitted, of the unfinished kernels that the search chose between."""
    if (given := settings["kernel"]) is None or fitted is None:
        return given
    forms = filter(None, [given, *settings["rivals"], given.stationary_part])
    return next((form for form in forms if _structure(form) == _structure(fitted)), given)


def _kernel_prior(settings: Record, kernel: Kernel | None, X: np.ndarray) -> KernelPrior:
    """Its variables were independent."""
    if kernel is None or not settings["sample_kernel"] or settings["inference"] == "evidence":
        return KernelPrior.on_factor(settings["width_prior"])
    prior = KernelPrior.on_parameters(settings["kernel"].free_parameters(), kernel, X)
    return replace(prior, inputs={})


def complete(fit: Fit, record: Record) -> None:
    """Give a converted fit the outliers and the remainder of its record in format 3."""
    derived = record.get("derived")
    vars(fit)["outliers"] = derived.get("outliers", np.zeros(0, int)) if derived else _outliers(fit)
    is_process = fit.model.prior.is_whitened
    if record["conventions"] or not (is_process or fit.options.calibrate):
        return
    if not is_process:
        remainder = _as_process(derived["remainder"] if derived else _sparse_remainder(fit))
    else:
        remainder = derived["remainder"] if derived else _process_remainder(fit)
        remainder["origin"] = fit.model.basis.centres[0]  # type: ignore[union-attr]
    vars(fit)["remainder"] = read_remainder(remainder, fit)


def _outliers(fit: Fit) -> np.ndarray:
    data, likelihood = fit.model.data, fit.corrected.likelihood.typical()
    if likelihood.is_conjugate or not likelihood.has_noise:
        return np.zeros(0, dtype=int)
    noise = np.sqrt(likelihood.latent_noise + fit.corrected.function)
    f = LatentAt(fit.posterior, data.X, conditions=data.conditions).mean
    is_far = likelihood.with_noise(noise).given(data.conditions).outlying(data.y, f)[0]
    return np.flatnonzero(is_far[data.places] & (data.places >= 0))


def _as_process(remainder: Record) -> Record:
    """Return amplitude · (what a cover leaves − floor) in terms of whitened bases."""
    floor, basis = remainder["floor"] - JITTER, None
    floor, is_kept = floor * (floor < 1), floor < 1
    if cover := remainder["cover"]:
        basis = {
            "kernel": cover["kernel"],
            "centres": cover["landmarks"],
            "rows": np.full(len(cover["landmarks"]), -1),
            "nugget": cover["whitener"][0, 0] ** -2 - 1,
        }
    amplitudes = (remainder["amplitude"] * (1 - floor) * is_kept).T
    return remainder | {"basis": basis, "amplitudes": amplitudes, "floor": floor}


def _process_remainder(fit: Fit) -> Record:
    """Its floor was as it is now. Its waves' frequencies only shape draws."""
    bases: list[Any] = fit.posterior.typical_bases()
    return vars(Remainder.of(fit.model.data, bases, fit.posterior.shared_variances()))


def _sparse_remainder(fit: Fit) -> Record:
    model, data = fit.model, fit.model.data
    X = data.X[data.centre_rows]
    local, cover = as_correlation(fit.local_kernel, X), None
    amplitude = floor = np.zeros((model.n_functions, 1))
    if local is not None and len(X) > 2:
        nugget, amplitude = _nugget_and_amplitude(fit)
        cover = Cover.of(X, local, float(np.clip(nugget, _LEAST_NUGGET, _MOST_NUGGET)))
        largest = 1.001 * by_blocks(cover.unexplained, X, len(cover.landmarks)).max() + 1e-9
        noise = _usual_noise(fit)
        is_small = noise < 2 * amplitude
        share = np.divide(noise, amplitude, out=np.full(is_small.shape, 2.0), where=is_small)
        floor = np.maximum(share - nugget, largest)
    directions = np.random.default_rng(0).standard_normal((X.shape[1], N_WAVES // 2))
    return {
        "moments": model.bound.moments(data.y, data.weights),
        "cover": as_record(cover),
        "amplitude": amplitude,
        "floor": floor,
        "origin": X[0],
        "frequencies": directions / local_widths(local, X)[:, None],
    }


def _usual_noise(fit: Fit) -> Any:
    likelihood, function, scatter, _ = fit.corrected
    factor = fit.model.data.conditions.noise_factor
    usual = 1.0 if factor is None else np.median(factor) ** 2
    return usual * (likelihood.typical().latent_noise + function) + scatter


def _nugget_and_amplitude(fit: Fit) -> tuple[float, np.ndarray]:
    """Return those of the kernel's local part, in a process fitted to a sample of the rows."""
    data = fit.model.data
    kernel: Any = fit.model.basis.kernel
    local = kernel.stationary_part
    priority = np.random.default_rng(0).random(len(data.X))
    if data.n_classes:
        priority *= np.minimum(5 * data.n_classes * data.base_rates, 1.0)[data.y[0]]
    data = data.take(np.sort(np.argsort(priority)[:_MOST_ROWS]))
    K = (kernel if kernel.is_mercer else local).matrix(data.X, data.X)
    spectrum, Y = Spectrum(K, has_intercept=True), _targets(fit, data).T
    profile = spectrum.profile(Y - Y[0])._replace(trace=float(spectrum.values.sum()) or 1.0)
    ridge, variance = profile.best_ridge(), float(local.diag(data.X[:1])[0])
    return ridge / variance, profile.amplitudes(ridge)[:, None] * variance


def _targets(fit: Fit, data: TrainingData) -> np.ndarray:
    """Return rough values of the functions at the rows, with outliers drawn in."""
    likelihood, y = fit.model.likelihood.given(data.conditions), data.y
    if isinstance(likelihood, Counts):
        exposure = 1.0 if data.conditions.exposure is None else data.conditions.exposure
        return np.log(y / exposure + 0.5 / np.mean(exposure))
    if not isinstance(likelihood, StudentT):
        return likelihood.link(y)
    rows = (data.X - data.X[0]) / column_spread(data.X)
    nearest = KDTree(rows).query(rows, [*range(1, min(_NEIGHBOURS, len(rows)) + 1)])[1]
    curve = np.median(y[0, nearest], axis=1)
    residuals = y - curve
    sd = robust_sd(residuals[0], np.ones(len(rows)))
    return np.where(np.abs(residuals) > _FAR_SDS * sd, curve + np.sign(residuals) * sd, y)
