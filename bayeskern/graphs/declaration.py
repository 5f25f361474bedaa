"""The estimators' models as PyMC graphs, and the factor model behind Bayesian sparse PCA."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.graphs.blocks import as_kernel_basis, row_weights, sparse_weights
from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.model.basis import Basis
from bayeskern.model.groups import GROUP_STD
from bayeskern.model.noise_shape import NOISE_RATIO
from bayeskern.model.remainder import N_WAVES, Remainder
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import require_memory
from bayeskern.support.lazy import pm, pt

LOADING_DIMS = ("component", "feature")


def to_pymc(parts: dict[str, tuple[SparseModel, Remainder | None]]) -> Any:
    """Return the graph of models on the same X. Each is a submodel, unless its name is empty."""
    with pm.Model() as graph:
        X = pm.Data("X", next(iter(parts.values()))[0].data.given_X, dims=("row", "feature"))
        for name, (model, remainder) in parts.items():
            with pm.Model(name):
                _declare(model, remainder, X, prefix_of(name))
    return graph


def prefix_of(name: str) -> str:
    """Return what PyMC puts before the variables of the submodel of this name."""
    return f"{name}::" if name else ""


def _declare(model: SparseModel, remainder: Remainder | None, X: Tensor, prefix: str) -> None:
    data, lead, observed = model.data, model.lead_dims, model.observed
    require_memory(3.0 * len(data.given_X) * model.n_bases, "The PyMC graph", "Lower max_centres.")
    pm.modelcontext(None).add_coords(model.coords(prefix))
    location, scale = (v if len(v) > 1 else v[0] for v in (model.location, model.scale))
    likelihood = _declare_parameters(model, scale, prefix)
    unit = model.unit(likelihood, scale)
    basis, values, means, sizes = _declare_basis(model, X, prefix)
    if model.home_rows[0] >= 0:
        terms = [] if model.basis.terms is None else [model.basis.terms]
        values = as_kernel_basis(values, model.basis.indices, np.lexsort([model.home_rows, *terms]))
    w = sparse_weights(
        "w",
        model.prior,
        dims=(*lead, f"{prefix}basis"),
        scale=pt.shape_padright(pt.as_tensor(unit)) / sizes,
        shared=likelihood.n_functions == 1,
    )
    level = pt.zeros_like(w[..., 0])
    if model.fit_intercept:
        level = pm.Normal("level", location, model.level_sd(likelihood, scale), dims=lead or None)
    pm.Deterministic("intercept", level - w @ (means + model.basis.origin), dims=lead or None)
    latent = level + (values - means) @ w.T
    if remainder is not None:
        pm.modelcontext(None).add_coord(f"{prefix}wave", range(N_WAVES))
        z = pm.Normal("remainder_z", dims=(*lead, f"{prefix}wave"))
        amplitude = (pm.modelcontext(None)["w_global"] * unit) ** 2
        variance, waves = remainder.declare(X, basis, amplitude)
        # Where the variance is zero, its root would have no gradient.
        sd = (pt.sqrt(pt.where(variance > 0, variance, 1.0)) * (variance > 0)).T
        latent += (sd if lead else sd[:, 0]) * (waves @ z.T)
    dims, shape = ("row", "output")[: observed.ndim], (latent.shape[0], *observed.shape[1:])
    conditions = _declare_conditions(model, X, prefix)
    if conditions.exposure is not None:
        latent += pt.log(conditions.exposure)
    if data.n_groups:
        latent += _declare_effects(model, X, conditions.groups, prefix)
    # The floor changes no training row's density, and so goes with the remainder.
    is_floored = model.is_nonnegative and remainder is not None
    y = _observe(model, likelihood.given(conditions), latent, is_floored, dims=dims, shape=shape)
    if np.any(data.given_weights != 1):
        row_weights("repeats", y, data.given_weights)


def _declare_effects(model: SparseModel, X: Tensor, index: Tensor, prefix: str) -> Tensor:
    """Return what the groups' effects add to each row's functions."""
    data, dims = model.data, (*model.lead_dims, f"{prefix}group")
    z, is_vector = pm.Normal("group_z", dims=dims), model.n_components > 1
    sd_dims = f"{prefix}{GROUP_STD}_column" if is_vector else None
    sd = model.hyperpriors[GROUP_STD].declare(GROUP_STD, dims=sd_dims)
    if is_vector and data.membership is not None:
        sd = sd[data.membership.components]
    effects, width = pm.Deterministic("group_effect", sd * z, dims=dims), 1 + len(data.slopes)
    columns = [index] if index.ndim == 1 else [index[:, c] for c in range(data.n_group_columns)]
    covariates = [1.0, *(slope.at(X) for slope in data.slopes)]
    return sum(
        (effects[..., column * width + t] * covariate).T
        for column in columns
        for t, covariate in enumerate(covariates)
    )


def _declare_conditions(model: SparseModel, X: Tensor, prefix: str) -> Conditions:
    """Return the rows' conditions as data of the graph, which new rows replace along with X."""
    given, shape = model.data.given_conditions, model.data.noise_shape
    names = {"y_std": "y_std", "exposure": "exposure", "trials": "trials", "groups": "group_index"}
    known = {
        name: pm.Data(names[name], values, dims=("row", "group_column")[: values.ndim])
        for name, values in given.known.items()
        if name in names
    }
    if shape is not None:
        ratios = shape.prior.declare(NOISE_RATIO, dims=f"{prefix}{NOISE_RATIO}_column")
        factor, runs = shape.parts(X, pt)
        known["noise_factor"] = factor * pt.exp(runs @ (pt.log(ratios) - shape.log_ratios))
    return Conditions(**known)


def _observe(
    model: SparseModel, likelihood: Likelihood, latent: Tensor, is_floored: bool, **size: Any
) -> Tensor:
    """Add y, within any limits at which it is censored."""
    y, sides = model.observed, model.data.given_conditions.censored
    if sides is None and not is_floored:
        return likelihood.declare("y", latent, observed=y, **size)
    with pm.Model(model=None):
        unlimited = likelihood.declare("y", latent)
    if sides is None:
        floor = 0.0 if y.all() else -np.finfo(float).tiny  # so that a y of 0 keeps its density
        return pm.Censored("y", unlimited, floor, None, observed=y, **size)
    y = y + sides * unlimited.dtype.startswith("int")  # PyMC's limits include themselves
    lower, upper = (
        pm.Data(name, np.where(sides == s, y, s * np.inf), dims="row") if s in sides else None
        for name, s in (("lower", -1), ("upper", 1))
    )
    return pm.Censored("y", unlimited, lower, upper, observed=y, **size)


def _declare_parameters(model: SparseModel, scale: Any, prefix: str) -> Likelihood:
    """Return the likelihood with a variable of the graph for each of its parameters."""
    variables = {}
    for name, prior in model.likelihood.priors(scale).items():
        is_vector = name in model.vector_parameters
        dims = f"{prefix}{name}_column" if is_vector else model.lead_dims or None
        if (given := getattr(model.likelihood, name)) is not None:
            shape = np.shape(prior.start) or np.shape(scale)
            value = pt.as_tensor(np.squeeze(given) * np.ones(shape))
            variables[name] = pm.Deterministic(name, value, dims=dims)
        elif prior.least:
            variables[name] = pm.Deterministic(name, prior.least + prior.declare(f"{name}_excess"))
        else:
            variables[name] = prior.declare(name, dims=dims)
    return replace(model.likelihood, **variables)


def _declare_basis(
    model: SparseModel, X: Tensor, prefix: str
) -> tuple[Basis, Tensor, Tensor, Tensor]:
    """Return the bases, their values at X, and their means and scales on the training rows."""
    basis, data = model.basis, model.data
    if model.kernel_prior:
        variables = model.kernel_prior.declare(prefix)
        basis = model.basis_at(variables)
        trained, shares = basis.symbolic(data.X), data.weights / data.weights.sum()
        means = shares @ trained * float(model.fit_intercept)
        sizes = 1.0 if model.prior.is_whitened else pt.sqrt(shares @ (trained - means) ** 2)
        return basis, basis.symbolic(X), means, sizes
    _, means, sizes = model.standardized()
    if basis.kernel is not None and not basis.kernel.is_symmetric:
        # A Python function has no graph, so its values stand in as data.
        return basis, pm.Data("basis_values", basis.values(data.given_X)), means, sizes
    return basis, basis.symbolic(X), means, sizes


def factor_model(
    X: np.ndarray, mean: np.ndarray, n_components: int, features: Sequence[Any], *, atom: bool
) -> Any:
    """Declare x = mean + Wᵀz + noise, with z standard normal and integrated out.

    Each loading is normal with an ARD precision. With `atom`, that precision is either infinite
    or its component's own, and each component has its own share of finite ones. Without it, each
    is a Gamma multiple of its component's, so the loadings are Student-t: NUTS can sample that.
    """
    unit = float(np.sqrt(np.mean((X - mean) ** 2)))
    coords = {"row": range(len(X)), "component": range(n_components), "feature": list(features)}
    with pm.Model(coords=coords) as model:
        # Free variables are in units of the data's spread, where the sampler's jitter makes sense.
        scale = pt.shape_padright(pm.HalfNormal("w_scale", 2, dims="component"))
        if atom:
            share = pt.shape_padright(pm.Beta("w_share", 1, 1, dims="component"))
            included = pm.Bernoulli("w_included", share, dims=LOADING_DIMS)
            relative = included * pm.Normal("w_relative", 0, scale, dims=LOADING_DIMS)
        else:
            relative = pm.StudentT("w_relative", nu=1, sigma=scale, dims=LOADING_DIMS)
        loadings = pm.Deterministic("w", unit * relative, dims=LOADING_DIMS)
        sigma = pm.HalfNormal("sigma", unit)
        form = {"logp": _log_density, "random": _draw_rows, "signature": "(p),(k,p),()->(p)"}
        pm.CustomDist("X", mean, loadings, sigma, **form, observed=X, dims=("row", "feature"))
    return model


def _log_density(rows: Tensor, mean: Tensor, loadings: Tensor, sigma: Tensor) -> Tensor:
    """log N(x; mean, WᵀW + σ²I), by Woodbury's identity: no features × features matrix."""
    # PyMC pads the parameters with an axis for the rows.
    sigma = sigma.squeeze()
    relative = loadings.reshape(loadings.shape[-2:], ndim=2) / sigma
    white = (rows - mean) / sigma
    factor = pt.linalg.cholesky(pt.eye(relative.shape[0]) + relative @ relative.T)
    explained = white @ pt.linalg.solve_triangular(factor, relative, lower=True).T
    constant = pt.log(pt.diag(factor)).sum() + rows.shape[-1] * pt.log(np.sqrt(2 * np.pi) * sigma)
    return ((explained**2).sum(axis=-1) - (white**2).sum(axis=-1)) / 2 - constant


def _draw_rows(
    mean: np.ndarray, loadings: np.ndarray, sigma: np.ndarray, rng: Any = None, size: Any = None
) -> np.ndarray:
    batch = () if size is None else tuple(size)
    scores = rng.standard_normal((*batch, 1, loadings.shape[-2]))
    noise = rng.standard_normal((*batch, loadings.shape[-1]))
    return mean + (scores @ loadings)[..., 0, :] + np.asarray(sigma)[..., None] * noise
