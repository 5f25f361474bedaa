"""Writing a kernel as a formula, such as ``linear + rbf*periodic(period=12)``, or as code."""

from inspect import signature
from typing import Any

import numpy as np

_MATERNS = {0.5: "matern12", 1.5: "matern", 2.5: "matern52"}
_PLACES = {"center", "location", "origin", "period"}  # whose later digits matter
_SHARED = {"lengthscale", "center", "period"}  # for which one number stands for a list of one
_MOST_SHOWN = 100  # entries of an array
_SUM, _PRODUCT, _POWER, _ATOM = range(4)


def as_formula(kernel: Any) -> str:
    """Return a kernel's formula, with its numbers rounded for reading."""
    return _write(kernel, False, _SUM)


def as_code(kernel: Any) -> str:
    """Return the Python expression of a kernel, with every digit."""
    return _write(kernel, True, _SUM)


def _symbol(kernel: Any) -> str | None:
    """A subclass is another kernel, so it does not inherit one."""
    return vars(type(kernel)).get("symbol")


def _write(kernel: Any, is_code: bool, least: int) -> str:
    """Write an operand, in brackets if it binds less tightly than ``least``."""
    if not hasattr(kernel, "operands"):
        return repr(kernel)

    def part(operand: Any, rank: int) -> str:
        return _write(operand, is_code, rank)

    symbol, times = _symbol(kernel), " * " if is_code else "*"
    if symbol == "+":
        right = kernel.right if kernel.balance is None else kernel.right * kernel.balance
        text, rank = f"{part(kernel.left, _SUM)} + {part(right, _PRODUCT)}", _SUM
    elif symbol == "*":
        text = part(kernel.left, _PRODUCT) + times + part(kernel.right, _POWER)
        rank = _PRODUCT
    elif symbol == "·":
        factor = _value(kernel.factor, "factor", is_code)
        text, rank = factor + times + part(kernel.kernel, _PRODUCT), _PRODUCT
    elif symbol == "**":
        exponent = _value(kernel.exponent, "exponent", is_code)
        text, rank = f"{part(kernel.kernel, _ATOM)}**{exponent}", _POWER
    else:
        text, rank = _call(kernel, is_code), _ATOM
    return text if rank >= least else f"({text})"


def _call(kernel: Any, is_code: bool) -> str:
    kind, given = type(kernel), kernel.get_params(deep=False)
    name = None if is_code else _symbol(kernel)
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
