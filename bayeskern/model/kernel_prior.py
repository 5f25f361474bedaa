"""Proper priors on a kernel's parameters, for sampling them and for marginal likelihoods."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import LogNormal

WIDTH = "width_factor"
LOG_SD = 2.0
"""So that 95% of a parameter's prior lies within a factor of 50 of its median."""


def period_prior(longest: Any, n_values: int) -> tuple[Any, Any]:
    """Return a median and a log sd. Two sds reach from the longest period to 1/n_values of it."""
    reach = np.log(max(n_values, 8))
    return longest * np.exp(-reach / 2), reach / 4


@dataclass(frozen=True)
class KernelPrior:
    """Log-normal priors, by the name of the graph's variable. An empty one holds the kernel."""

    hyperpriors: dict[str, LogNormal] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # the parameter that a variable sets

    def __bool__(self) -> bool:
        return bool(self.hyperpriors)

    @classmethod
    def on_factor(cls, sd: float | None) -> Self:
        """Return the prior of one factor on all the widths."""
        return cls({WIDTH: LogNormal(float(sd))} if sd else {})

    @classmethod
    def on_parameters(cls, form: Kernel, X: np.ndarray, learnt: Kernel | None = None) -> Self:
        """Return priors for all that ``form`` leaves out, which depend on X alone.

        Each is centred on the kernel's first guess. Engines start at the ``learnt`` values.
        """
        guess, hyperpriors, paths = form.initialized(X), {}, {}
        for path in form.free_parameters():
            median, sd = np.asarray(guess.lookup(path), dtype=np.float64), np.asarray(LOG_SD)
            if path.endswith("balance"):  # a ratio of variances, and so of squares
                sd = 2 * sd
            elif path.endswith("period"):  # whose guess is twice the span
                median, sd = period_prior(median, len(np.unique(X, axis=0)))
            start = median if learnt is None else learnt.lookup(path) * np.ones(median.shape)
            name = "_".join(["kernel", *(step for step in path.split("__") if step != "kernel")])
            hyperpriors[name], paths[name] = LogNormal(float(sd), median, start), path
        return cls(hyperpriors, paths)

    def scaled(self, factor: float) -> Self:
        """Return the priors with the sd of each logarithm times a factor."""
        wider = {name: replace(own, sd=factor * own.sd) for name, own in self.hyperpriors.items()}
        return replace(self, hyperpriors=wider)

    def gradient(self, kernel: Kernel, by_path: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Turn `Kernel.gradient` into that by each variable's logarithm."""
        if WIDTH in self.hyperpriors:
            return [np.hstack([by_path[path] for path in kernel.widths()]).sum(keepdims=True)]
        return [np.ravel(by_path[path]) for path in self.paths.values()]

    def applied(self, kernel: Kernel, values: dict[str, Any]) -> Kernel:
        """Return the kernel at these values of the variables, which may be symbolic."""
        kernel = kernel.replace(**{path: values[name] for name, path in self.paths.items()})
        return kernel.widened(values[WIDTH]) if WIDTH in self.hyperpriors else kernel
