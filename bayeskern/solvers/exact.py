"""The exact log likelihood, for compiled moves to call.

Classes, grades, counts, and normal or Student-t noise with any censoring, share one compiled form.
Any other is called back in Python.
"""

import ctypes
import math
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite.binding import add_symbol
from numba import types

from bayeskern.runtime import compiled
from bayeskern.solvers.primitives import exp, log, student_cdf

_NONE = np.zeros((0, 0))
_ROOT_TAU = math.sqrt(math.tau)
_FAR_TAIL = -35.0  # sds, just short of where erfc underflows


def _python(name: str, n_arguments: int) -> types.ExternalFunction:
    """Link a function of Python's C interface, whose arguments and result fit a pointer."""
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    add_symbol(f"bayeskern_{name}", address)
    return types.ExternalFunction(f"bayeskern_{name}", types.intp(*[types.intp] * n_arguments))


_take_lock, _release_lock = _python("PyGILState_Ensure", 0), _python("PyGILState_Release", 1)
_call, _forget = _python("PyObject_CallNoArgs", 1), _python("Py_DecRef", 1)
_take_exception = _python("PyErr_GetRaisedException", 0)
_VALUE, _GRADIENT, _EXCEPTION = range(3)


class Form(NamedTuple):
    """Σ linear · f − Σ rates · exp f − Σ trials · log(exp rivals + Σₖ exp fₖ), of K × N values f.

    ``trials`` and ``rivals`` have a row for each such term. Any ``noise`` adds a term for one
    function. Its rows are y, the scale, ν (0 for normal noise), the weights and censoring's sides.
    """

    linear: np.ndarray
    rates: np.ndarray
    trials: np.ndarray
    rivals: np.ndarray
    noise: np.ndarray
    values: np.ndarray  # where to evaluate it
    gradient: np.ndarray
    scratch: np.ndarray
    power: float
    addresses: np.ndarray  # of Python objects, by _VALUE and so on; 0 for none


class Exact:
    """A log likelihood of some functions' values, up to a constant."""

    def __init__(
        self,
        linear: np.ndarray,
        rates: np.ndarray = _NONE,
        trials: np.ndarray = _NONE,
        rivals: np.ndarray = _NONE,
        noise: np.ndarray = _NONE,
    ) -> None:
        parts = linear, rates, trials, rivals, noise
        given = [np.array(part, float, order="C") for part in parts]
        count, n_rows = linear.shape
        buffers = [np.empty((size, n_rows)) for size in (count, count, count + 2)]
        self.form = Form._make([*given, *buffers, 1.0, np.zeros(3, np.intp)])

    def __pow__(self, power: float) -> Self:
        result = copy(self)
        result.form = self.form._replace(power=float(power))
        return result

    def run(self, move: Callable[..., Any], *arguments: Any) -> Any:
        """Call a compiled function that takes the form first, and raise what it could not."""
        result = move(self.form, *arguments)
        if exception := int(self.form.addresses[_EXCEPTION]):
            self.form.addresses[_EXCEPTION] = 0
            ctypes.pythonapi.PyErr_SetRaisedException(ctypes.c_void_p(exception))
        return result

    def __call__(self, values: np.ndarray) -> float:
        self.form.values[:] = values
        return self.run(evaluate, False)


class CalledBack(Exact):
    """``total`` gives the log likelihood of values, and ``expand`` its gradient too."""

    def __init__(
        self,
        shape: tuple[int, int],
        total: Callable[[np.ndarray], float],
        expand: Callable[[np.ndarray], tuple[float, np.ndarray]],
    ) -> None:
        super().__init__(np.zeros(shape))
        form = self.form

        def value() -> None:
            form.scratch[0, 0] = total(form.values)

        def gradient() -> None:
            form.scratch[0, 0], form.gradient[:] = expand(form.values)

        self._kept = value, gradient
        form.addresses[[_VALUE, _GRADIENT]] = id(value), id(gradient)


@compiled
def _call_back(form: Form, with_gradient: bool) -> float:
    if not form.addresses[_EXCEPTION]:
        function = form.addresses[_GRADIENT if with_gradient else _VALUE]
        lock = _take_lock()
        result = _call(function)
        if result != 0:
            _forget(result)
        else:
            form.addresses[_EXCEPTION] = _take_exception()
        _release_lock(lock)
    return np.nan if form.addresses[_EXCEPTION] else form.scratch[0, 0]


@compiled
def _normalizers(form: Form, term: int, with_gradient: bool) -> float:
    """Return one term of log-sum-exps, and take its part from the gradient."""
    (count, n_rows), total = form.values.shape, 0.0
    tops, sums = form.scratch[count], form.scratch[count + 1]
    trials, rivals = form.trials[term], form.rivals[term]
    for i in range(n_rows):
        tops[i] = rivals[i]
    for values in form.values:
        for i in range(n_rows):
            tops[i] = max(tops[i], values[i])
    for i in range(n_rows):
        sums[i] = exp(rivals[i] - tops[i])
    for k in range(count):
        values, odds = form.values[k], form.scratch[k]
        for i in range(n_rows):
            odds[i] = exp(values[i] - tops[i])
            sums[i] += odds[i]
    for i in range(n_rows):
        total += trials[i] * (tops[i] + log(sums[i]))
    for k in range(count * with_gradient):
        gradient, odds = form.gradient[k], form.scratch[k]
        for i in range(n_rows):
            gradient[i] -= trials[i] * odds[i] / sums[i]
    return total


@compiled
def _noise_term(form: Form) -> float:
    """Return the term of ``noise``, and add its part to the gradient."""
    noise, total = form.noise, 0.0
    for i in range(noise.shape[1]):
        sd, nu, weight, side = noise[1, i], noise[2, i], noise[3, i], noise[4, i]
        z = (form.values[0, i] - noise[0, i]) / sd
        value, slope = -z * z / 2, -z
        if nu:
            value, slope = -(nu + 1) / 2 * math.log1p(z * z / nu), -(nu + 1) * z / (nu + z * z)
            if side:
                tail = student_cdf(nu, side * z, 0)
                value += math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2)
                value, slope = math.log(tail), side * math.exp(value) / (math.pi * nu) ** 0.5 / tail
        elif side and side * z > _FAR_TAIL:
            tail = math.erfc(-side * z / math.sqrt(2.0)) / 2
            value, slope = math.log(tail), side * math.exp(value) / (_ROOT_TAU * tail)
        elif side:  # by the series of Mills' ratio
            ratio = (1 - (1 - 3 / z**2) / z**2) / abs(z)
            value, slope = value + math.log(ratio / _ROOT_TAU), side / ratio
        total += weight * value
        form.gradient[0, i] += weight * slope / sd
    return total


@compiled
def _in_closed_form(form: Form, with_gradient: bool) -> float:
    total = 0.0
    for k in range(len(form.values)):
        values, linear, gradient = form.values[k], form.linear[k], form.gradient[k]
        for i in range(len(values)):
            total += linear[i] * values[i]
            gradient[i] = linear[i]
        if len(form.rates):
            rates = form.rates[k]
            for i in range(len(values)):
                mean = rates[i] * exp(values[i])
                total -= mean
                gradient[i] -= mean
    for term in range(len(form.trials)):
        total -= _normalizers(form, term, with_gradient)
    return total + _noise_term(form)


@compiled
def evaluate(form: Form, with_gradient: bool) -> float:
    """Return the log likelihood of ``form.values``, and if asked fill in ``form.gradient``."""
    is_python = form.addresses[_VALUE]
    total = _call_back(form, with_gradient) if is_python else _in_closed_form(form, with_gradient)
    for k in range(len(form.gradient) * (with_gradient and form.power != 1)):
        for i in range(form.gradient.shape[1]):
            form.gradient[k, i] *= form.power
    return form.power * total
