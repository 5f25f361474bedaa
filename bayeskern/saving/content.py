"""Between objects and a file's content: public names, plain records and arrays."""

from functools import partial
from inspect import signature
from typing import Any

from bayeskern.likelihoods import Likelihood
from bayeskern.saving.records import read_state, write_state
from bayeskern.saving.registry import ESTIMATORS, class_named, name_of
from bayeskern.saving.tree import Named, mapped


def content_of(value: Any, with_data: bool = True) -> Any:
    """Replace each object of a public class by its name, its parameters and what it learnt."""
    return mapped(value, partial(_named, with_data=with_data))


def _named(value: Any, with_data: bool) -> Any:
    if (name := name_of(type(value))) is None:
        return value
    parameters = {key: getattr(value, key) for key in signature(type(value)).parameters}
    if isinstance(value, Likelihood):  # which is saved apart from any rows
        del parameters["conditions"]
    if name not in ESTIMATORS or not any(key.endswith("_") for key in vars(value)):
        return Named(name, content_of(parameters))
    public = {
        key: item
        for key, item in vars(value).items()
        if not key.startswith("_") and key not in parameters and key != "fits_"
    }
    state = write_state(name, value, with_data) | public
    return Named(name, content_of(parameters), content_of(state))


def build(content: Any) -> Any:
    """Return the objects that some content stands for."""
    return mapped(content, _built)


def _built(content: Any) -> Any:
    if not isinstance(content, Named):
        return content
    cls = class_named(content.name)
    result = cls(**build(content.parameters))
    if content.fitted is None:
        return result
    if content.name not in ESTIMATORS:
        raise ValueError(f"{content.name} is no estimator")
    fitted = build(content.fitted)
    state = read_state(content.name, fitted)
    for key in fitted:
        if key.startswith("_") or hasattr(cls, key):
            raise ValueError(f"{content.name} cannot have a field {key!r}")
    vars(result).update(fitted | state)
    return result
