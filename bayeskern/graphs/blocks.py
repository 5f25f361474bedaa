"""Building blocks for use inside ``with pm.Model():``."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayeskern.kernels import Kernel, Precomputed, as_kernel
from bayeskern.kernels.base import Tensor, as_rows, is_symbolic
from bayeskern.model.priors import Prior, as_prior
from bayeskern.runtime import require_memory
from bayeskern.solvers.shrinkage import Shrinkage, group_heads
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import column_labels, in_days
from bayeskern.support.lazy import pm, pt

# A parameter that a kernel leaves out is within a factor of 7 of its first guess, 19 times in 20.
_FREE_LOG_SD = 1.0


class UnsupportedGraphError(ValueError):
    """A PyMC graph lacks the structure that an engine needs. The message names the variable.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayeskern as bk
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mean"), observed=[1.0, 2.0])
    >>> try:
    ...     bk.maximize_evidence(model)
    ... except bk.UnsupportedGraphError as error:
    ...     print("sparse_weights" in str(error))
    True
    """


class SparseNote(NamedTuple):
    """What `sparse_weights` declared."""

    name: str
    prior: Prior
    shared: bool


class KernelNote(NamedTuple):
    """The row that each basis is centred on, or -1, which guides the type-II search."""

    home_rows: np.ndarray
    order: np.ndarray | None  # in which that greedy search should meet the bases


def as_kernel_basis(
    values: Tensor, home_rows: np.ndarray, order: np.ndarray | None = None
) -> Tensor:
    """Return a matrix of rows × bases, marked as kernel functions."""
    return _noted_product(values, 1.0, KernelNote(home_rows, order))


def _noted_product(left: Tensor, right: Tensor, note: Any) -> Tensor:
    """Multiply, and leave a note for the engines.

    It goes on the operation, which outlives the variables when PyMC copies or freezes a model.
    """
    import pytensor.scalar as ps
    from pytensor.tensor.elemwise import Elemwise

    multiply = Elemwise(ps.mul)
    multiply.bayeskern_note = note
    return multiply(left, right)


@documented()
def sparse_weights(
    name: str,
    prior: str | Prior = "ard",
    *,
    basis: Any = None,
    dims: str | Sequence[str] | None = None,
    shape: int | Sequence[int] | None = None,
    scale: Tensor = 1.0,
    shared: bool = False,
) -> Tensor:
    """Declare weights under a shrinkage prior, in non-centred form.

    Parameters
    ----------
    name : str
        The weights' name. Their hyperparameters are ``name_z``, ``name_global``, ``name_local``
        and, where the prior has them, ``name_slab``, ``name_share`` and ``name_included``.
    prior : str or Prior, default='ard'
        A name such as ``"horseshoe"``, or an object from `bayeskern.priors`.
    basis : matrix of shape (n_samples, n_bases), optional
        The rows × bases matrix that the weights will multiply: an array, a DataFrame, ``pm.Data``
        or any tensor. It gives their number and labels, and each weight's prior is divided by
        the root mean square of its column, so that the columns' units do not matter. Those sizes
        are of the present rows, and stay when the data are changed.
    dims : str or tuple of str, optional
        Dimensions of the model. The last runs over the bases.
    shape : int or tuple of int, optional
        Instead of ``dims``.
    scale : float or tensor, default=1.0
        Multiplies the weights: their typical size before shrinkage. The estimators use the noise.
    shared : bool, default=False
        Whether leading dimensions share their hyperparameters, and so their active bases.

    Returns
    -------
    tensor
        The weights, as a ``pm.Deterministic``.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     w = bk.sparse_weights("w", "horseshoe", shape=3)
    >>> sorted(variable.name for variable in model.free_RVs)
    ['w_global', 'w_local', 'w_z']
    """
    prior, model = as_prior(prior), pm.modelcontext(None)
    for given in (basis, scale):
        refuse_named_dims(given, f"An argument of '{name}'")
    if basis is not None:
        sizes, n_columns = _column_sizes(model, name, basis)
        if dims is None and shape is None:
            dims = _basis_dim(model, name, basis, n_columns)
        scale = scale / sizes
        prior = prior.for_rows(int(_present(basis.shape[0])) if is_symbolic(basis) else len(basis))
    elif prior.for_rows(1) != prior:
        raise ValueError(f"{prior!r} needs the number of rows: give '{name}' a basis, or n_rows.")
    dims, lengths = _dims_and_lengths(model, name, dims, shape)
    if basis is not None and lengths[-1] != n_columns:
        raise ValueError(f"'{name}' has {lengths[-1]} weights for {n_columns} columns of basis.")
    local_dims = dims[-1:] if shared else dims
    global_dims = local_dims[:-1] or None
    constants = prior.constants(lengths[-1])
    spread = pt.shape_padright(_declare_global(f"{name}_global", constants, global_dims))
    local = prior.declare_local(f"{name}_local", dims=local_dims)
    if local is not None:
        spread = spread * local ** (0.5 / prior.local_power)
    if constants.slab_scale:
        half_df, rate = constants.slab_df / 2, constants.slab_df * constants.slab_scale**2 / 2
        slab = pm.InverseGamma(f"{name}_slab", half_df, rate, dims=global_dims)
        spread = spread / pt.sqrt(1 + spread**2 / pt.shape_padright(slab))
    if prior.max_variance:
        spread = spread / pt.sqrt(1 + spread**2 / prior.max_variance)
    if constants.exclusion:
        beta = pm.Beta(f"{name}_share", 1, constants.exclusion, dims=global_dims)
        share = pt.shape_padright(beta)
        included = pm.Bernoulli(f"{name}_included", share, dims=local_dims)
        if np.any((leaders := prior.leaders(lengths[-1])) >= 0):
            included = included[..., group_heads(leaders)]
        spread = spread * included
    note = SparseNote(model.name_for(name), prior, shared and len(dims) > 1)
    weights = _noted_product(pm.Normal(f"{name}_z", dims=dims) * spread, scale, note)
    return pm.Deterministic(name, weights, dims=dims)


def _declare_global(name: str, constants: Shrinkage, dims: tuple[str, ...] | None) -> Tensor:
    if not constants.global_shape:
        half = pm.HalfNormal if constants.half_normal else pm.HalfCauchy
        return half(name, constants.scale, dims=dims)
    parameters = constants.global_shape, constants.scale**2
    log = pm.distributions.transforms.log
    return pm.CustomDist(
        name, *parameters, dist=_root_of_inverse_gamma, default_transform=log, dims=dims
    )


def _root_of_inverse_gamma(shape: Tensor, rate: Tensor, size: Tensor) -> Tensor:
    return pm.math.sqrt(pm.InverseGamma.dist(shape, rate, size=size))


def _dims_and_lengths(
    model: Any, name: str, dims: Any, shape: Any
) -> tuple[tuple[str, ...], list[int]]:
    if (dims is None) == (shape is None):
        raise ValueError(f"Give '{name}' a basis, or exactly one of dims and shape.")
    if dims is None:
        lengths = np.atleast_1d(shape)
        if lengths.dtype.kind not in "iu" or not lengths.size or (lengths < 1).any():
            raise ValueError(f"The shape of '{name}' must be positive integers; got {shape!r}.")
        dims = [f"{model.name_for(name)}_dim_{axis}" for axis in range(len(lengths))]
        model.add_coords({dim: np.arange(n) for dim, n in zip(dims, lengths, strict=True)})
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    if unknown := [dim for dim in dims if dim not in model.dim_lengths]:
        raise ValueError(f"'{name}' has dims {unknown}, which are not among the model's coords.")
    return dims, [int(_present(model.dim_lengths[dim])) for dim in dims]


def _basis_dim(model: Any, name: str, basis: Any, n_columns: int) -> str:
    """Return the dimension of a basis's columns, after adding one if it has none."""
    if is_symbolic(basis):
        declared = model.named_vars_to_dims.get(basis.name) or (None,)
        if dim := getattr(basis.tag, "basis_dim", declared[-1]):
            return dim
    dim = f"{model.name_for(name)}_basis"
    model.add_coord(dim, list(column_labels(basis, range(n_columns))))
    return dim


def _column_sizes(model: Any, name: str, basis: Any) -> tuple[Tensor, int]:
    """Return each column's root mean square on the present rows (1 if 0), and their number."""
    if np.ndim(basis) != 2:
        raise ValueError(f"The basis of '{name}' must be a matrix of rows × bases.")
    held = _held(model, basis)
    if is_symbolic(held):
        squares = pt.mean(held**2, axis=0)
        return pt.sqrt(squares + pt.eq(squares, 0)), int(_present(basis.shape[1]))
    if not np.isfinite(held).all():
        raise ValueError(f"The basis of '{name}' holds NaN or infinity.")
    squares = np.mean(held**2, axis=0)
    return np.sqrt(squares + (squares == 0)), len(squares)


def refuse_named_dims(value: Any, label: str) -> None:
    """Raise an error if the value is a tensor of ``pymc.dims``."""
    if hasattr(getattr(value, "type", None), "dims"):
        raise UnsupportedGraphError(
            f"{label} is built with pymc.dims, whose labelled tensors bayeskern cannot read. Use "
            "pm.Data, pm.Normal and so on, with dims=."
        )


def _present(value: Any) -> np.ndarray:
    """Return the numbers that a tensor, an array or a frame holds now."""
    refuse_named_dims(value, "An argument")
    if hasattr(value, "get_value"):
        return value.get_value()
    if is_symbolic(value):
        return value.eval(mode="FAST_COMPILE")
    return np.asarray(in_days(value)[0], dtype=float)


def _held(model: Any, value: Any) -> Tensor:
    """Return a value that later changes to ``pm.Data`` leave alone: an array, unless random."""
    from pytensor.graph.traversal import ancestors

    from bayeskern.graphs.linear import substitute

    random = model.basic_RVs
    sources = set(ancestors([value], blockers=random)) if is_symbolic(value) else set()
    if sources.isdisjoint(random):
        return np.asarray(_present(value), dtype=float)
    data = {v: pt.constant(v.get_value()) for v in sources if hasattr(v, "get_value")}
    return substitute([value], {**data, **{rv: rv for rv in random}})[0]


@documented()
def kernel_basis(
    kernel: Any, X: Any, centres: Any = None, dim: str = "basis", *, center: bool = False
) -> Tensor:
    """Return κ(X, centres) as a tensor of rows × bases, and add the dimension ``dim`` for them.

    Parameters
    ----------
    kernel : Kernel or str
        Its parameters may be random variables. One that it leaves out becomes a log-normal
        variable named after ``dim``, such as ``basis_lengthscale``, around a guess from X.
    X : pm.Data or array of shape (n_samples, n_features)
        The rows. A vector is one feature.
    centres : array or int, optional
        The centres, or how many of X's distinct rows to take, evenly spaced in sorted order. By
        default they are all of X's present rows. They stay when X is changed.
    dim : str, default='basis'
        The name of the bases' dimension.
    center : bool, default=False
        Whether to take from each basis its mean over the present rows, as the estimators do
        beside an intercept. The intercept is then the function's mean over those rows.

    Returns
    -------
    tensor of shape (n_samples, n_centres)
        The ``basis`` for `sparse_weights`.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     basis = bk.kernel_basis("rbf", np.linspace(0, 1, 20), centres=5)
    >>> len(model.coords["basis"]), model.free_RVs
    (5, [basis_lengthscale])
    """
    model, rows = pm.modelcontext(None), as_rows(_present(X))
    if not (len(rows) and np.isfinite(rows).all()):
        raise ValueError("X must have at least one row, and no NaN or infinity.")
    are_rows = centres is None or isinstance(centres, Integral)
    labels, centres = _centres(rows, centres)
    require_memory(3.0 * len(rows) * len(centres), "The kernel basis", "Give fewer centres.")
    kernel = as_kernel(kernel)
    if isinstance(kernel, Precomputed):
        raise ValueError("A precomputed kernel is a basis already: give it to sparse_weights.")
    names = column_labels(X)
    if is_symbolic(X) and X.ndim == 2 and X.name in model.named_vars_to_dims:
        names = model.coords.get(model.named_vars_to_dims[X.name][-1])
    kernel = kernel.with_column_names(names)
    kernel.validate(rows.shape[1])
    if dim in model.dim_lengths and len(centres) != _present(model.dim_lengths[dim]):
        raise ValueError(f"The dimension '{dim}' has another length; give this basis its own dim.")
    if dim not in model.dim_lengths:
        model.add_coord(dim, labels)
    kernel = _with_priors(kernel, rows, dim)
    if is_symbolic(X):
        values = kernel.symbolic(X[:, None] if X.ndim == 1 else X, centres)
    elif kernel.is_symmetric:
        values = kernel.symbolic(rows, centres)
    else:  # a Python function has no graph, and fixed rows need none
        values = pt.as_tensor(kernel.matrix(rows, centres))
    values = as_kernel_basis(values, labels if are_rows else np.full(len(labels), -1))
    if center:
        values = values - _held(model, values).mean(axis=0)
    values.tag.basis_dim = dim
    return values


def _centres(rows: np.ndarray, centres: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres' labels, which are row numbers where they are rows, and their values."""
    if centres is None:
        return np.arange(len(rows)), rows.copy()
    if isinstance(centres, Integral):
        if centres < 1:
            raise ValueError(f"centres must be at least 1; got {centres}.")
        distinct = np.unique(rows, axis=0, return_index=True)[1]
        places = np.linspace(0, len(distinct) - 1, min(int(centres), len(distinct)))
        chosen = np.sort(distinct[places.round().astype(int)])
        return chosen, rows[chosen]
    centres = as_rows(_present(centres)).copy()
    if centres.shape[1] != rows.shape[1] or not (len(centres) and np.isfinite(centres).all()):
        raise ValueError(
            f"centres must be finite rows with X's {rows.shape[1]} columns; got shape "
            f"{centres.shape}."
        )
    return np.arange(len(centres)), centres


def _with_priors(kernel: Kernel, rows: np.ndarray, dim: str) -> Kernel:
    """Return the kernel with a random variable for each parameter that it leaves out."""
    paths, guess = kernel.free_parameters(), kernel.initialized(rows)
    if any(path.endswith("period") for path in paths):
        raise ValueError("Give Periodic its period, as a number or as a variable with a prior.")
    variables = {
        path: pm.LogNormal(f"{dim}_{path}", np.log(guess.lookup(path)).squeeze(), _FREE_LOG_SD)
        for path in paths
    }
    return guess.replace(**variables)


@documented()
def row_weights(name: str, observed: Tensor, weights: Any) -> Tensor:
    """Make each row of an observed variable count ``weights`` times; 0 holds it out.

    Parameters
    ----------
    name : str
        The name of the term that it adds to the model.
    observed : tensor
        An observed variable of the model in context.
    weights : array or tensor of shape (n_samples,)
        Each 0 or more.

    Returns
    -------
    tensor
        That term, a ``pm.Potential``.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mean"), observed=[1.0, 2.0, 9.0])
    ...     term = bk.row_weights("counted", y, [2, 1, 0])
    >>> model.potentials
    [counted]
    """
    from bayeskern.graphs.linear import evaluated

    model = pm.modelcontext(None)
    if observed not in model.observed_RVs:
        raise ValueError(f"'{name}' must be given an observed variable of the model.")
    if not np.all(np.isfinite(_present(weights)) & (_present(weights) >= 0)):
        raise ValueError(f"The weights of '{name}' must be finite, and 0 or more.")
    density = evaluated(pm.logp, observed, model.rvs_to_values[observed], model.basic_RVs)
    extra = pt.as_tensor(weights if is_symbolic(weights) else _present(weights)) - 1.0
    extra = pt.shape_padright(extra, density.ndim - extra.ndim)
    return pm.Potential(name, _noted_product(extra, density, observed.name))
