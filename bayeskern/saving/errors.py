"""The error for a model that cannot be written or read."""


class ModelFileError(ValueError):
    """A model cannot be saved, or a file cannot be loaded as one; the message says why.

    Examples
    --------
    >>> import bayeskern as bk
    >>> try:
    ...     bk.load("absent.nc")
    ... except bk.io.ModelFileError as error:
    ...     print("absent.nc" in str(error))
    True
    """


def refusal(value: object, where: str) -> ModelFileError:
    """Return the error for a value, at some place in a model, that is not plain data."""
    kind = type(value).__name__
    is_function = callable(value) and not hasattr(value, "stationary_part") and "kernel" in where
    if is_function or kind == "CallableKernel":
        return ModelFileError(
            "A model with a callable kernel cannot be saved, because a model file holds no code. "
            "Use a kernel from bayeskern.kernels, or kernel='precomputed'."
        )
    way_out = " The fit no longer needs it: call set_params(cv=None)." if where == "cv" else ""
    return ModelFileError(
        f"The model cannot be saved: {where} is a {kind}, and a model file holds only "
        f"bayeskern's own classes and plain data.{way_out}"
    )
