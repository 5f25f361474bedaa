"""The PyMC graph of the estimators' model."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.graphs.blocks import as_kernel_basis, row_weights, sparse_weights
from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis
from bayeskern.model.process_remainder import AnyRemainder
from bayeskern.model.remainder import N_WAVES
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import require_memory


def to_pymc(parts: dict[str, tuple[SparseModel, AnyRemainder | None]]) -> Any:
    """Return the graph of models on the same X. Each is a submodel, unless its name is empty."""
    import pymc as pm

    with pm.Model() as graph:
        X = pm.Data("X", next(iter(parts.values()))[0].data.given_X, dims=("row", "feature"))
        for name, (model, remainder) in parts.items():
            with pm.Model(name):
                _declare(model, remainder, X, prefix_of(name))
    return graph


def prefix_of(name: str) -> str:
    """Return what PyMC puts before the variables of the submodel of this name."""
    return f"{name}::" if name else ""


def _declare(model: SparseModel, remainder: AnyRemainder | None, X: Tensor, prefix: str) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    data, lead, observed = model.data, model.lead_dims, model.observed
    require_memory(3.0 * len(data.given_X) * model.n_bases, "The PyMC graph", "Lower max_centres.")
    pm.modelcontext(None).add_coords(model.coords(prefix))
    location, scale = (v if len(v) > 1 else v[0] for v in (model.location, model.scale))
    likelihood = _declare_parameters(model, scale)
    basis, values, means, sizes = _declare_basis(model, X, prefix)
    if model.home_rows[0] >= 0:
        terms = [] if model.basis.terms is None else [model.basis.terms]
        values = as_kernel_basis(values, model.basis.indices, np.lexsort([model.home_rows, *terms]))
    w = sparse_weights(
        "w",
        model.prior,
        dims=(*lead, f"{prefix}basis"),
        scale=pt.shape_padright(pt.as_tensor(likelihood.unit(scale))) / sizes,
        shared=likelihood.n_functions == 1,
    )
    level = pt.zeros_like(w[..., 0])
    if model.fit_intercept:
        level = pm.Normal("level", location, likelihood.level_sd(scale), dims=lead or None)
    pm.Deterministic("intercept", level - w @ (means + model.basis.origin), dims=lead or None)
    latent = level + (values - means) @ w.T
    if remainder is not None:
        pm.modelcontext(None).add_coord(f"{prefix}wave", range(N_WAVES))
        z = pm.Normal("remainder_z", dims=(*lead, f"{prefix}wave"))
        amplitude = (pm.modelcontext(None)["w_global"] * likelihood.unit(scale)) ** 2
        variance, waves = remainder.declare(X, basis, amplitude)
        # Where the variance is zero, its root would have no gradient.
        sd = (pt.sqrt(pt.where(variance > 0, variance, 1.0)) * (variance > 0)).T
        latent += (sd if lead else sd[:, 0]) * (waves @ z.T)
    dims, shape = ("row", "output")[: observed.ndim], (latent.shape[0], *observed.shape[1:])
    y = likelihood.declare("y", latent, observed=observed, dims=dims, shape=shape)
    if np.any(data.given_weights != 1):
        row_weights("repeats", y, data.given_weights)


def _declare_parameters(model: SparseModel, scale: Any) -> Likelihood:
    """Return the likelihood with a variable of the graph for each of its parameters."""
    import pymc as pm
    import pytensor.tensor as pt

    variables, dims = {}, model.lead_dims or None
    for name, prior in model.likelihood.priors(scale).items():
        if (given := getattr(model.likelihood, name)) is not None:
            value = pt.as_tensor(np.squeeze(given) * np.ones(np.shape(scale)))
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
    import pymc as pm
    import pytensor.tensor as pt

    basis, data = model.basis, model.data
    if model.kernel_prior:
        variables = {
            name: prior.declare(
                name, dims=f"{prefix}{name}_column" if np.ndim(prior.median) else None
            )
            for name, prior in model.kernel_prior.hyperpriors.items()
        }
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
