"""Kernels as text, such as ``linear + rbf*periodic(period=12)``: reading it and writing it."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.changepoint import ChangePoint
from bayeskern.kernels.composite import Constant, Power, Product, Scaled, Sum
from bayeskern.kernels.families.dot_product import Linear, Polynomial, Sigmoid
from bayeskern.kernels.families.radial import RBF, Matern, RationalQuadratic
from bayeskern.kernels.families.separable import Laplacian, LinearSpline, Periodic
from bayeskern.kernels.maps.columns import Augmented, Warped
from bayeskern.kernels.maps.projected import Projected

NAMED_KERNELS: dict[str, Callable[..., Kernel]] = {
    "rbf": RBF,
    "matern": Matern,
    "matern12": partial(Matern, nu=0.5),
    "matern32": partial(Matern, nu=1.5),
    "matern52": partial(Matern, nu=2.5),
    "laplacian": Laplacian,
    "rational_quadratic": RationalQuadratic,
    "periodic": Periodic,
    "linear": Linear,
    "poly": Polynomial,
    "polynomial": Polynomial,
    "sigmoid": Sigmoid,
    "spline": LinearSpline,
    "constant": Constant,
}
_WRAPPERS = {
    "augmented": Augmented,
    "changepoint": ChangePoint,
    "projected": Projected,
    "warped": Warped,
}
_MAKERS = NAMED_KERNELS | _WRAPPERS
_NAMES = {maker: name for name, maker in reversed(_MAKERS.items())}
_MATERNS = {0.5: "matern12", 1.5: "matern", 2.5: "matern52"}
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}
_PLACES = {"center", "location", "origin", "period"}  # whose later digits matter
_SHARED = {"lengthscale", "center", "period"}  # for which one number stands for a list of one
_MOST_SHOWN = 100  # entries of an array
_SUM, _PRODUCT, _POWER, _ATOM = range(4)


def parse_formula(formula: str) -> Kernel:
    """Return the kernel of a formula. The text is parsed, never evaluated."""
    kernel: Any
    try:
        kernel = _read(ast.parse(formula.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, KeyError, ArithmeticError) as error:
        kernel = error
    except (RecursionError, MemoryError):
        kernel = TypeError("it is nested too deeply")
    if not isinstance(kernel, Kernel):
        detail = f" ({kernel})" if isinstance(kernel, TypeError) else ""
        raise ValueError(
            f"Unknown kernel: {formula!r} is not a kernel{detail}. Choose from "
            f"{', '.join(NAMED_KERNELS)}, or write a formula such as 'rbf + linear', "
            "'periodic(period=12)' or 'changepoint(constant, linear)'."
        )
    return kernel


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            return _MAKERS[name.lower()]()
        case ast.Call(ast.Name(name), values, keywords):
            maker = _MAKERS[name.lower()]
            named = {str(keyword.arg): keyword.value for keyword in keywords}
            operands = getattr(maker, "operands", ())
            given = signature(maker).bind(*values, **named).arguments
            arguments = {
                key: _read(value) if key in operands else ast.literal_eval(value)
                for key, value in given.items()
            }
            if not all(isinstance(arguments[key], Kernel) for key in operands):
                raise TypeError(f"{name} takes kernels first")
            return maker(**arguments)
        case ast.BinOp(left, symbol, right):
            return _OPERATORS[type(symbol)](_read(left), _read(right))
        case ast.Constant(int() | float() as number):
            return float(number)
    raise ValueError("not part of a kernel's formula")


def as_formula(kernel: Kernel) -> str:
    """Return a kernel's formula, with its numbers rounded for reading."""
    return _write(kernel, False, _SUM)


def as_code(kernel: Kernel) -> str:
    """Return the Python expression of a kernel, with every digit."""
    return _write(kernel, True, _SUM)


def _write(kernel: Any, is_code: bool, least: int) -> str:
    """Write an operand, in brackets if it binds less tightly than ``least``."""
    if not isinstance(kernel, Kernel):
        return repr(kernel)

    def part(operand: Any, rank: int) -> str:
        return _write(operand, is_code, rank)

    settings, times = vars(kernel), " * " if is_code else "*"
    if type(kernel) is Sum:
        right = (
            settings["right"]
            if settings["balance"] is None
            else Scaled(settings["right"], settings["balance"])
        )
        text, rank = f"{part(settings['left'], _SUM)} + {part(right, _PRODUCT)}", _SUM
    elif type(kernel) is Product:
        text = part(settings["left"], _PRODUCT) + times + part(settings["right"], _POWER)
        rank = _PRODUCT
    elif type(kernel) is Scaled:
        factor = _value(settings["factor"], "factor", is_code)
        text, rank = factor + times + part(settings["kernel"], _PRODUCT), _PRODUCT
    elif type(kernel) is Power:
        exponent = _value(settings["exponent"], "exponent", is_code)
        text, rank = f"{part(settings['kernel'], _ATOM)}**{exponent}", _POWER
    else:
        text, rank = _call(kernel, is_code), _ATOM
    return text if rank >= least else f"({text})"


def _call(kernel: Kernel, is_code: bool) -> str:
    kind, given = type(kernel), kernel.get_params(deep=False)
    name = None if is_code else _NAMES.get(kind)
    if name == "matern" and isinstance(nu := given["nu"], float) and nu in _MATERNS:
        name = _MATERNS[given.pop("nu")]
    arguments = [_write(given.pop(key, None), is_code, _SUM) for key in kernel.operands]
    for key, parameter in signature(kind).parameters.items():
        if key in given and repr(given[key]) != repr(parameter.default):
            arguments.append(f"{key}={_value(given[key], key, is_code)}")
    return name if name and not arguments else f"{name or kind.__name__}({', '.join(arguments)})"


def _value(value: Any, name: str, is_code: bool) -> str:
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _MOST_SHOWN:
            return f"<{' × '.join(map(str, value.shape))} array>"
        value = value.tolist()
    if isinstance(value, list | tuple):
        if len(value) == 1 and isinstance(value[0], float) and not is_code and name in _SHARED:
            return _value(value[0], name, is_code)
        return f"[{', '.join(_value(item, name, is_code) for item in value)}]"
    if isinstance(value, float) and not is_code:
        return f"{value:.{8 if name in _PLACES else 4}g}"
    return repr(value)
