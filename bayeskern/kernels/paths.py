"""Reading and changing a kernel's parameters by paths, such as ``left__lengthscale``."""

from __future__ import annotations

import copy
from inspect import signature
from typing import Any, Self


# Not a BaseEstimator, which scikit-learn prints by its parameters whatever its own repr says.
class Parameterized:
    """An object whose constructor's arguments are its attributes, and may be others like it."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name and, if ``deep``, those of its parts by their paths."""
        parameters = {name: getattr(self, name) for name in signature(type(self)).parameters}
        parts = {k: part for k, part in parameters.items() if deep and hasattr(part, "get_params")}
        for name, part in parts.items():
            parameters |= {f"{name}__{path}": value for path, value in part.get_params().items()}
        return parameters

    def set_params(self, **values: Any) -> Self:
        """Change parameters in place, as scikit-learn's searches do."""
        known = list(self.get_params(deep=False))
        for path in sorted(values, key=len):  # a part comes before its own parameters
            name, _, rest = path.partition("__")
            if name not in known:
                raise ValueError(f"Invalid parameter {name!r} for {self!r}, which has {known}.")
            if rest:
                getattr(self, name).set_params(**{rest: values[path]})
            else:
                setattr(self, name, values[path])
        return self

    def replace(self, **values: Any) -> Self:
        """Return a copy with parameters changed.

        Parameters
        ----------
        **values : dict
            By name. ``left__lengthscale`` reaches into a part.

        Returns
        -------
        Kernel
            The copy.

        Examples
        --------
        >>> import bayeskern as bk
        >>> print(bk.kernels.as_kernel("rbf + linear").replace(left__lengthscale=2.0))
        rbf(lengthscale=2) + linear
        """
        result = copy.copy(self)
        nested: dict[str, dict[str, Any]] = {}
        for path, value in values.items():
            name, _, rest = path.partition("__")
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                setattr(result, name, value)
        for name, changes in nested.items():
            setattr(result, name, getattr(result, name).replace(**changes))
        return result

    def lookup(self, path: str) -> Any:
        """Return the parameter at a path such as ``left__lengthscale``."""
        name, _, rest = path.partition("__")
        return getattr(self, name).lookup(rest) if rest else getattr(self, name)
