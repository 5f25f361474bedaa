"""Reading a kernel from its formula."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.families.dot_product import Polynomial
from bayeskern.kernels.families.radial import Matern

_ALIASES: dict[str, Callable[..., Kernel]] = {
    "matern12": partial(Matern, nu=0.5),
    "matern32": partial(Matern, nu=1.5),
    "matern52": partial(Matern, nu=2.5),
    "polynomial": Polynomial,
}
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}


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
        names = [name for name, kind in Kernel.kinds.items() if not kind.operands] + [*_ALIASES]
        raise ValueError(
            f"Unknown kernel: {formula!r} is not a kernel{detail}. Choose from "
            f"{', '.join(sorted(names))}, or write a formula such as 'rbf + linear', "
            "'periodic(period=12)' or 'changepoint(constant, linear)'."
        )
    return kernel


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            return (Kernel.kinds | _ALIASES)[name.lower()]()
        case ast.Call(ast.Name(name), values, keywords):
            maker = (Kernel.kinds | _ALIASES)[name.lower()]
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
