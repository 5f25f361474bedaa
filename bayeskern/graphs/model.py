"""The one model behind all four estimators, and its PyMC graph."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayeskern.graphs.blocks import as_kernel_basis, row_weights, sparse_weights
from bayeskern.graphs.families import LEAST_NU, NU_RATE, NU_SHAPE, PoissonCounts, StudentNoise
from bayeskern.kernels.base import Tensor
from bayeskern.model.basis import Basis, KernelBasis
from bayeskern.model.data import TrainingData
from bayeskern.model.priors import Prior
from bayeskern.runtime import require_memory
from bayeskern.solvers.chain import Target
from bayeskern.solvers.design import Design, Standardized
from bayeskern.solvers.factor import LEAST_PRECISION
from bayeskern.solvers.likelihoods import Categorical, Gaussian
from bayeskern.solvers.shrinkage import Shrinkage

# Bases are centred, so the level is the function's mean over the training rows. Under Gaussian
# noise that lies within σ/√N of y's mean, and a prior sd of σ is already wide.
_LEVEL_SD, _WIDE_LEVEL_SD = 1.0, 10.0


@dataclass(frozen=True)
class SparseModel:
    """f(x) = intercept + Σⱼ wⱼ φⱼ(x), with Gaussian or Student-t noise, counts or classes."""

    data: TrainingData
    basis: Basis
    home_rows: np.ndarray  # the distinct row that each basis is centred on, or -1
    prior: Prior
    fit_intercept: bool = True
    noise_std: np.ndarray | None = None  # one per output, where fixed
    width_sd: float = 0.0  # of the logarithm of a factor on the kernel's widths; 0 holds them
    feature_names: np.ndarray | None = None
    target_names: np.ndarray | None = None  # of outputs or classes, where there are several
    family: str = "gaussian"  # or "student_t", with data.scale at the noise's, or "poisson"
    nu: float = 0.0  # Student-t's fitted degrees of freedom

    def take(self, chosen: np.ndarray) -> Self:
        """Return the model with only these bases."""
        return replace(self, basis=self.basis.take(chosen), home_rows=self.home_rows[chosen])

    @property
    def level_precision(self) -> float:
        """λ of the function's mean over the training rows; 0 without an intercept."""
        is_gaussian = self.family == "gaussian" and not self.data.n_classes
        return self.fit_intercept / (_LEVEL_SD if is_gaussian else _WIDE_LEVEL_SD) ** 2

    @property
    def likelihood(self) -> Gaussian | Categorical | StudentNoise | PoissonCounts:
        data = self.data
        if self.family == "student_t":
            return StudentNoise(data.y, data.weights, self.nu)
        if self.family == "poisson":
            return PoissonCounts(data.given_y[data.rows].T, data.weights, data.location[0])
        if data.n_classes:
            return Categorical(data.y[0], data.weights, data.n_classes)
        noise = 0 * data.scale if self.noise_std is None else (self.noise_std / data.scale) ** 2
        return Gaussian(data.y, data.weights, noise)

    def design(self, may_store: bool = False) -> Design:
        """Return the candidates on the distinct rows. Columns of X are always stored."""
        if self.basis.kernel is None:
            return Design.of(self.basis.by_basis(self.data.X), self.home_rows)
        return Design(
            lambda chosen: self.basis.take(chosen).by_basis(self.data.X),
            self.home_rows,
            may_store=may_store,
        )

    def standardized(self, log_width: float = 0.0) -> Standardized:
        """Return all bases, standardised, with the kernel's widths times exp(log_width)."""
        model = replace(self, basis=self.basis.widened(np.exp(log_width))) if log_width else self
        everything = np.arange(len(self.home_rows))
        return model.design().standardized(everything, self.data.weights, self.fit_intercept)

    def _columns_at(self, log_width: float) -> np.ndarray:
        columns = self.standardized(log_width).columns
        return np.vstack([np.ones(columns.shape[1]), columns]) if self.fit_intercept else columns

    @property
    def constants(self) -> Shrinkage:
        """The prior as the compiled solvers see it."""
        return self.prior.constants(len(self.home_rows))._replace(
            intercept_precision=self.level_precision,
            least_precision=LEAST_PRECISION * float(self.data.weights.sum()),
        )

    def target(self) -> Target:
        """Return the posterior as the compiled samplers see it."""
        likelihood = self.likelihood
        if not isinstance(likelihood, Gaussian | Categorical):
            raise ValueError(
                f"This needs likelihood='gaussian', not {self.family!r}. check_evidence, and "
                "PyMC's own tools on to_pymc(), take every likelihood."
            )
        return Target(self._columns_at, likelihood, self.constants, self.width_sd)

    def noise_variables(self, sigma: np.ndarray) -> dict[str, np.ndarray]:
        """Return the graph's variables for the noise, given draws of its scale."""
        if self.data.n_classes or self.family == "poisson":
            return {}
        nu = np.full(sigma.shape, self.nu)
        return {"sigma": sigma} | ({"nu": nu, "nu_excess": nu - LEAST_NU} if self.nu else {})

    @property
    def lead_dims(self) -> tuple[str, ...]:
        """The dimension over outputs or classes, if there is more than one function."""
        if self.data.n_classes:
            return ("class",) if self.data.n_classes > 2 else ()
        return ("output",) if len(self.data.scale) > 1 else ()

    def coords(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the labels of the graph's dimensions; ``prefix`` keeps submodels' bases apart."""
        names = self.target_names
        if names is None:
            names = np.arange(self.data.n_classes or len(self.data.scale))
        labels = self.basis.labels(self.feature_names)
        return {f"{prefix}basis": labels, **dict.fromkeys(self.lead_dims, names)}

    @property
    def observed(self) -> np.ndarray:
        y = self.data.given_y
        return y if y.shape[1] > 1 else y[:, 0]

    def declare(self, X: Tensor, prefix: str = "") -> None:
        """Add the model's variables to the PyMC model in context, given its ``pm.Data`` X."""
        import pymc as pm
        import pytensor.tensor as pt

        data, lead = self.data, self.lead_dims
        require_memory(
            3.0 * len(data.given_X) * len(self.home_rows), "The PyMC graph", "Lower max_centres."
        )
        pm.modelcontext(None).add_coords(self.coords(prefix))
        location, scale = (values if lead else values[0] for values in (data.location, data.scale))
        if data.n_classes or self.family == "poisson":
            sigma = pt.as_tensor(1.0)
        elif self.noise_std is None:
            sigma = pm.HalfCauchy("sigma", scale, dims=lead or None)
        else:
            fixed = pt.as_tensor(self.noise_std if lead else self.noise_std[0])
            sigma = pm.Deterministic("sigma", fixed, dims=lead or None)
        values, means, scales = self._declare_basis(X)
        if self.home_rows[0] >= 0:
            values = as_kernel_basis(values, self.basis.indices)
        w = sparse_weights(
            "w",
            self.prior,
            dims=(*lead, f"{prefix}basis"),
            scale=pt.shape_padright(sigma) / scales,
            shared=not data.n_classes,
        )
        level = pt.zeros_like(w[..., 0])
        if self.fit_intercept:
            level = pm.Normal(
                "level", location, sigma / self.level_precision**0.5, dims=lead or None
            )
        pm.Deterministic("intercept", level - w @ (means + self.basis.origin), dims=lead or None)
        self._observe(level + (values - means) @ w.T, sigma)

    def _declare_basis(self, X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the bases at X, and their means and scales on the training rows."""
        import pymc as pm
        import pytensor.tensor as pt

        if self.width_sd:
            basis = self.basis.widened(pm.LogNormal("width_factor", 0.0, self.width_sd))
            trained, shares = (
                basis.symbolic(self.data.X),
                self.data.weights / self.data.weights.sum(),
            )
            means = shares @ trained * float(self.fit_intercept)
            return basis.symbolic(X), means, pt.sqrt(shares @ (trained - means) ** 2)
        _, means, scales = self.standardized()
        if isinstance(self.basis, KernelBasis) and not self.basis.kernel.is_symmetric:
            # A Python function has no graph, so its values stand in as data.
            values = pm.Data("basis_values", self.basis.values(self.data.given_X))
            return values, means, scales
        return self.basis.symbolic(X), means, scales

    def _observe(self, latent: Tensor, sigma: Tensor) -> None:
        import pymc as pm

        data, observed = self.data, self.observed
        family: Any = pm.Normal
        parameters = {"mu": latent, "sigma": sigma}
        if data.n_classes:
            family = pm.Bernoulli if data.n_classes == 2 else pm.Categorical
            parameters = {"logit_p": latent}
        elif self.family == "poisson":
            family, parameters = pm.Poisson, {"mu": pm.math.exp(latent)}
        elif self.family == "student_t":
            nu = pm.Deterministic("nu", LEAST_NU + pm.Gamma("nu_excess", NU_SHAPE, NU_RATE))
            family, parameters = pm.StudentT, {**parameters, "nu": nu}
        dims = ("row", "output")[: observed.ndim]
        shape = (latent.shape[0], *observed.shape[1:])
        y = family("y", **parameters, observed=observed, dims=dims, shape=shape)
        if np.any(data.given_weights != 1):
            row_weights("repeats", y, data.given_weights)


def to_pymc(models: dict[str, SparseModel]) -> Any:
    """Return the graph of models on the same X. Each is a submodel, unless its name is empty."""
    import pymc as pm

    with pm.Model() as graph:
        X = pm.Data("X", next(iter(models.values())).data.given_X, dims=("row", "feature"))
        for name, model in models.items():
            with pm.Model(name):
                model.declare(X, prefix_of(name))
    return graph


def prefix_of(name: str) -> str:
    """Return what PyMC puts before the variables of the submodel of this name."""
    return f"{name}::" if name else ""
