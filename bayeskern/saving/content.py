"""Between objects and a file's content: public names, never a module's path, records and arrays."""

from functools import partial
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from bayeskern import kernels, likelihoods, priors
from bayeskern.likelihoods import Likelihood
from bayeskern.saving.records import read_state, write_state
from bayeskern.saving.tree import Named, mapped


def _within(module: str, names: str, prefix: str = "") -> dict[str, str]:
    return {prefix + name: f"{module}:{name}" for name in names.split()}


ESTIMATORS = {
    **_within("bayeskern.estimators", "RVR RVC GPR GPC ARDRegressor ARDClassifier"),
    **_within("bayeskern.forecasting", "Forecaster"),
    **_within(
        "bayeskern.classical",
        "KernelRidge CentroidNovelty CentroidClassifier Hypersphere MarginClassifier",
    ),
    **_within(
        "bayeskern.reduction",
        "SparsePCA BayesianSparsePCA SparseDiscriminantAnalysis SparseRepresentationClassifier "
        "SparsityPreservingProjection",
    ),
}
_SPLITTERS = _within(
    "sklearn.model_selection",
    "KFold StratifiedKFold GroupKFold StratifiedGroupKFold TimeSeriesSplit ShuffleSplit "
    "StratifiedShuffleSplit GroupShuffleSplit LeaveOneOut LeaveOneGroupOut PredefinedSplit",
    "sklearn.",
)
_FAMILIES = {
    "kernels": (kernels, kernels.Kernel),
    "likelihoods": (likelihoods, likelihoods.Likelihood),
    "priors": (priors, priors.Prior),
}
_HOLDS_CODE = kernels.CallableKernel


def classes() -> dict[str, str]:
    """Return where each name leads. Kernels, likelihoods and priors are those that we export."""
    exported = {
        f"{family}.{name}": f"{module.__name__}:{name}"
        for family, (module, base) in _FAMILIES.items()
        for name, cls in vars(module).items()
        if isinstance(cls, type) and issubclass(cls, base) and cls not in (base, _HOLDS_CODE)
    }
    return ESTIMATORS | _SPLITTERS | exported | {"classical.Bound": "bayeskern.classical:Bound"}


def class_named(name: str) -> type:
    """Return an allowed class. Any other name imports nothing."""
    if (path := classes().get(name)) is None:
        raise ValueError(f"it names the class {name!r}, which is not allowed")
    return resolve_name(path)


def name_of(cls: type) -> str | None:
    """Return the name that a class is saved under. A subclass does not inherit it."""
    if cls.__module__ in ("builtins", "numpy"):
        return None
    alike = (name for name, path in classes().items() if path.endswith(f":{cls.__name__}"))
    return next((name for name in alike if class_named(name) is cls), None)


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
