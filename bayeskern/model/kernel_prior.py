"""The prior of a kernel's parameters, under which they are learnt, sampled and integrated out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from bayeskern.kernels import Kernel
from bayeskern.kernels.ties import tied_guess, width_inputs
from bayeskern.likelihoods.parameters import LogNormalPrior
from bayeskern.model.latent import Point, flattened, unflattened
from bayeskern.support.lazy import pm, pt

WIDTH = "width_factor"
LOG_SD = 2.0
"""So that 95% of a parameter's prior lies within a factor of 50 of its median."""
_SHARES = 0.6, 0.3, 0.1
"""Of a log width's variance: common to its term, to its column, and to neither."""


def period_prior(longest: Any, n_values: int) -> tuple[Any, Any]:
    """Return a median and a log sd. Two sds reach from the longest period to 1/n_values of it."""
    reach = np.log(max(n_values, 8))
    return longest * np.exp(-reach / 2), reach / 4


@dataclass(frozen=True)
class KernelPrior:
    """Jointly log-normal variables, by their names in the graph. An empty one holds the kernel.

    Methods take the variables' logarithms end to end, along the last axis.
    """

    hyperpriors: dict[str, LogNormalPrior] = field(default_factory=dict)  # each variable's alone
    paths: dict[str, str] = field(default_factory=dict)  # the parameter that a variable sets
    inputs: dict[str, np.ndarray] = field(default_factory=dict)  # that a width's entries read

    def __bool__(self) -> bool:
        return bool(self.hyperpriors)

    @classmethod
    def on_factor(cls, sd: float | None) -> Self:
        """Return the prior of one factor on all the widths."""
        return cls({WIDTH: LogNormalPrior(float(sd))} if sd else {})

    @classmethod
    def on_parameters(
        cls, paths: list[str], kernel: Kernel, X: np.ndarray, ties: np.ndarray | None = None
    ) -> Self:
        """Return the prior of some of a finished kernel's parameters, which start at their values.

        Each is centred on its first guess from X alone. Columns with equal ``ties`` share a width.
        """
        guess = tied_guess(kernel.replace(**dict.fromkeys(paths)).initialized(X), paths, ties)
        by_path, prior = width_inputs(guess, ties), cls()
        for path in paths:
            median, sd = np.asarray(guess.lookup(path), dtype=np.float64), np.asarray(LOG_SD)
            if path.endswith("balance"):  # a ratio of variances, and so of squares
                sd = 2 * sd
            elif path.endswith("period"):  # whose guess is twice the span
                median, sd = period_prior(median, len(np.unique(X, axis=0)))
            start = kernel.lookup(path) * np.ones(median.shape)
            name = "_".join(["kernel", *(step for step in path.split("__") if step != "kernel")])
            prior.hyperpriors[name] = LogNormalPrior(float(sd), median, start)
            prior.paths[name] = path
            if path in by_path:
                prior.inputs[name] = by_path[path]
        return prior

    def scaled(self, factor: float) -> Self:
        """Return the prior with the sd of each logarithm times a factor."""
        wider = {name: replace(p, sd=factor * p.sd) for name, p in self.hyperpriors.items()}
        return replace(self, hyperpriors=wider)

    @cached_property
    def _medians(self) -> Point:
        return {name: np.asarray(prior.median) for name, prior in self.hyperpriors.items()}

    def joined(self, values: dict[str, Any]) -> np.ndarray:
        """Return a value for each entry, given one for each variable or for its entries."""
        full = {name: values[name] * np.ones(like.shape) for name, like in self._medians.items()}
        return flattened(full, self.hyperpriors)

    @cached_property
    def means(self) -> np.ndarray:
        return np.log(self.joined(self._medians))

    @cached_property
    def sds(self) -> np.ndarray:
        return self.joined({name: prior.sd for name, prior in self.hyperpriors.items()})

    @property
    def start(self) -> np.ndarray:
        return np.log(self.joined({name: prior.start for name, prior in self.hyperpriors.items()}))

    @cached_property
    def loadings(self) -> sparse.csr_array:
        """The matrix that turns independent standard normal factors into the logarithms."""
        factors: dict[tuple[Any, ...], int] = {}
        entries, row = [], 0
        for name, median in self._medians.items():
            for place in range(median.size):
                shares: dict[tuple[Any, ...], float] = {(name, place): 1.0}
                if name in self.inputs:
                    column = int(self.inputs[name][place])
                    shares = dict(zip([(name,), (column,), (name, column)], _SHARES, strict=True))
                for key, share in shares.items():
                    factor = factors.setdefault(key, len(factors))
                    entries.append((self.sds[row] * share**0.5, row, factor))
                row += 1
        values, rows, columns = np.reshape(entries, (-1, 3)).T
        places = rows.astype(int), columns.astype(int)
        return sparse.csr_array((values, places), (row, len(factors)))

    @cached_property
    def covariance(self) -> np.ndarray:
        return (self.loadings @ self.loadings.T).toarray()

    @cached_property
    def _factor(self) -> tuple[np.ndarray, bool]:
        return cho_factor(self.covariance)

    def log_density_gradient(self, logs: np.ndarray) -> np.ndarray:
        return cho_solve(self._factor, (self.means - logs).T, check_finite=False).T

    def log_density(self, logs: np.ndarray) -> Any:
        constant = np.log(np.sqrt(2 * np.pi) * self._factor[0].diagonal()).sum()
        return np.vecdot(logs - self.means, self.log_density_gradient(logs)) / 2 - constant

    def declare(self, prefix: str) -> dict[str, Any]:
        """Add the variables to the PyMC model in context, each given those before it."""
        from pymc.logprob.transforms import LogTransform

        def exp_of_normal(mean: Any, root: Any, size: Any) -> Any:
            return pt.exp(pm.MvNormal.dist(mean, chol=root, size=size))

        class VectorLog(LogTransform):  # PyMC's is for one entry at a time
            def log_jac_det(self, value: Any, *inputs: Any) -> Any:
                return pt.sum(value, axis=-1)

        variables, spans = {}, unflattened(np.arange(len(self.means)), self._medians)
        for name, prior in self.hyperpriors.items():
            dims = f"{prefix}{name}_column" if np.ndim(prior.median) else None
            if name not in self.inputs:
                variables[name] = prior.declare(name, dims=dims)
                continue
            earlier, span = [other for other in variables if other in self.inputs], spans[name]
            known = flattened(spans, earlier).astype(int)
            cross = self.covariance[np.ix_(known, span)]
            slopes = np.linalg.solve(self.covariance[np.ix_(known, known)], cross).T
            mean = self.means[span]
            if earlier:
                logs = pt.log(pt.concatenate([variables[other] for other in earlier]))
                mean = mean + slopes @ (logs - self.means[known])
            root = np.linalg.cholesky(self.covariance[np.ix_(span, span)] - slopes @ cross)
            form = {"signature": "(n),(n,n)->(n)", "default_transform": VectorLog(), "dims": dims}
            variables[name] = pm.CustomDist(name, mean, root, dist=exp_of_normal, **form)
        return variables

    def gradient(self, kernel: Kernel, by_path: dict[str, np.ndarray]) -> np.ndarray:
        """Turn `Kernel.gradient` into that by the logarithms."""
        by_name = {name: by_path[path] for name, path in self.paths.items()}
        if WIDTH in self.hyperpriors:
            by_name[WIDTH] = np.hstack([by_path[path] for path in kernel.widths()]).sum()
        return flattened(by_name, self.hyperpriors)

    def applied(self, kernel: Kernel, values: dict[str, Any]) -> Kernel:
        """Return the kernel at these values of the variables, which may be symbolic."""
        kernel = kernel.replace(**{path: values[name] for name, path in self.paths.items()})
        return kernel.widened(values[WIDTH]) if WIDTH in self.hyperpriors else kernel

    def kernel_at(self, kernel: Kernel, logs: np.ndarray) -> Kernel:
        values = unflattened(np.exp(logs), self._medians)
        return self.applied(kernel, {name: value[()] for name, value in values.items()})
