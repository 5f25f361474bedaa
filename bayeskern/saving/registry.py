"""The public classes that a model file may name. It never holds a module's path."""

from pkgutil import resolve_name

from bayeskern import kernels, likelihoods, priors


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
