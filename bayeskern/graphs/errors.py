"""The error for a graph that an engine cannot handle."""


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
