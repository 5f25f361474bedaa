"""The models that the flags ask for, and what is found out about them, each part on first use."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNetCV, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

import bayeskern as bk
from bayeskern.cli.console import Section, tell
from bayeskern.cli.findings import ScoredTarget, contrasts_of
from bayeskern.cli.parser import COMPARED_KERNELS, DEFAULT_KERNEL
from bayeskern.cli.tables import Dataset, column_names
from bayeskern.comparison.engines import with_engine
from bayeskern.estimators import GPC, GPR, RVC, RVR, ARDClassifier, ARDRegressor
from bayeskern.fitting.engines import ENGINES
from bayeskern.kernels import Kernel
from bayeskern.kernels.formulas import parse_formula
from bayeskern.likelihoods import Ordinal
from bayeskern.mcmc.engine import CollapsedSampler
from bayeskern.model.priors import NAMED_PRIORS
from bayeskern.support.inputs import in_days
from bayeskern.tables.errors import counted
from bayeskern.validation import Comparison

_TYPE_II_PRIORS = [name for name, prior in NAMED_PRIORS.items() if prior.method]
_MOST_SVM_ROWS = 20_000
_MOST_TUNING_ROWS = 2_000


class Study:
    """``contenders`` may become the model; ``others`` only stand beside them in the comparison."""

    def __init__(self, args: Namespace, data: Dataset) -> None:
        self.args, self.data = args, data
        default = COMPARED_KERNELS if args.command == "compare" else [DEFAULT_KERNEL]
        self.contenders = _our_models(args, data, args.kernel or default)
        self.others: dict[str, Any] = {}
        if args.report and not args.kernel and args.command != "compare":
            rivals = [kernel for kernel in COMPARED_KERNELS if kernel not in default]
            self.others |= _our_models(args, data, rivals)
        if args.baselines:
            self.others |= _baselines(data, args.seed)

    @property
    def is_contest(self) -> bool:
        """Whether there is more than one model to rank."""
        return len(self.contenders | self.others) > 1

    @cached_property
    def common(self) -> Dataset:
        """The rows on which models are compared: those with every target, if that is most."""
        targets = self.data.schema.target_names
        complete = self.data.part(targets)
        if 2 * len(complete.X) >= len(self.data.X):
            return complete
        return self.data.part([self.data.y.count().idxmax()])

    @property
    def has_gaps(self) -> bool:
        """Whether some rows lack some of the targets."""
        return bool(pd.DataFrame(self.data.y).isna().any(axis=None))

    def _judged(self, judge: Callable[..., Any], models: Any, data: Dataset) -> Any:
        """Call `compare` or `check_evidence`, on the same folds."""
        args = self.args
        settings = {"cv": args.folds, "random_state": args.seed, "n_jobs": args.jobs}
        return judge(models, data.X, data.y, groups=data.groups, **data.facts, **settings)

    @cached_property
    def comparison(self) -> Comparison:
        models = self.contenders | self.others
        tell(f"Cross-validating {counted(len(models), 'model')}: {'; '.join(models)}.")
        return self._judged(bk.compare, models, self.common)

    @cached_property
    def name(self) -> str:
        """The best of the contenders."""
        if len(self.contenders) == 1:
            return next(iter(self.contenders))
        table = self.comparison.table
        return next(name for name in table.index if name in self.contenders)

    @cached_property
    def model(self) -> Any:
        """That model, fitted to all rows. One that is to be saved waits for no held-out score."""
        if self.has_gaps or (self.args.out and len(self.contenders) == 1):
            return self._fitted(clone(self.contenders[self.name]))
        return self._sound(self.comparison).models[self.name]

    def _fitted(self, model: Any) -> Any:
        data = self.data
        return model.fit(data.X, data.y, groups=data.groups, **data.facts)

    def _sound(self, comparison: Comparison) -> Comparison:
        if self.name not in comparison.models:
            error = comparison.table.loc[self.name, "error"]
            raise ValueError(f"{self.name} could not be fitted. {error}")
        return comparison

    @cached_property
    def scored(self) -> list[ScoredTarget]:
        """Each target's held-out predictions, on all the rows that have it."""
        result = []
        for place, target in enumerate(self.data.schema.target_names):
            data = self.data.part([target]) if self.has_gaps else self.data
            chosen = {self.name: self.contenders[self.name]}
            compared = self._judged(bk.compare, chosen, data) if self.has_gaps else self.comparison
            found = self._sound(compared)
            held_out = found.held_out[self.name].output(0 if self.has_gaps else place)
            # Without several folds, twenty runs of rows give nearly the same baseline.
            sizes = np.cumsum([len(split.test) for split in found.splits])[:-1]
            places = np.arange(len(found.rows))
            folds = np.split(places, sizes) if len(sizes) else [places[i::20] for i in range(20)]
            rows = np.searchsorted(self.data.rows, data.rows[found.rows])
            result.append(ScoredTarget(target, held_out, rows, folds))
        return result

    @property
    def beside_baseline(self) -> pd.DataFrame:
        """For each target, the model's held-out metrics and size, and the baseline's metrics."""
        return _by_target({"model": self.scores, "baseline": self.scores_of("baseline")}, "")

    def scores_of(self, name: str) -> pd.DataFrame:
        rows = {target.target: target.table.loc[name] for target in self.scored}
        return pd.DataFrame(rows).T.rename_axis("target")

    @property
    def scores(self) -> pd.DataFrame:
        """Its held-out metrics and its size, with a row for each target."""
        scores = self.scores_of("model")
        diagnostics = pd.DataFrame(per_target(self.model.diagnostics_, len(scores)), scores.index)
        diagnostics = diagnostics.filter(["r_hat", "ess"])
        return scores.assign(vectors=self.model.n_vectors_).join(diagnostics)

    @property
    def ranking(self) -> list[Section]:
        """The ranking, for reading. Targets may differ in units, so their RMSE is not averaged."""
        hidden = ["rmse"] if self.common.y.ndim > 1 else []
        return [
            part if isinstance(part, str | dict) else part.drop(columns=hidden, errors="ignore")
            for part in self.comparison._sections()
        ]

    @property
    def contrasted(self) -> list[str]:
        table = self.data.table
        return [table.find(name) for name in column_names(table, self.args.contrast)]

    @cached_property
    def contrasts(self) -> list[Section]:
        """Those that are asked for, under their heading."""
        if not self.contrasted:
            return []
        subject = "target's mean" if self.data.schema.task == "regression" else "probability"
        heading = (
            f"The change in the {subject} if every row had one value in place of the other, with "
            "its 95% interval and the probability of a rise."
        )
        tables = [contrasts_of(self.model, self.data.X, name) for name in self.contrasted]
        outputs = getattr(self.model, "output_names_", ())
        names = dict(zip(outputs, self.data.schema.target_names, strict=False))
        return [heading, pd.concat(tables).rename(names, level=1)]

    @property
    def by_target(self) -> pd.DataFrame:
        """Every model's held-out metrics on every target."""
        return self.comparison.by_output.rename_axis(["model", "target"])

    @cached_property
    def sampled(self) -> pd.DataFrame | None:
        """A type-II model beside the collapsed sampler's posterior, for each target."""
        if not ENGINES[self.model.inference].is_calibrated:
            return None
        tell(f"Sampling the posterior of {self.name}.")
        data, fast = self.data, self.model
        full = with_engine(fast, CollapsedSampler.of(vars(fast), progressbar=None).for_summaries())
        return _by_target({"type-II": _summary(fast, data), "mcmc": _summary(full, data)}, "engine")

    @cached_property
    def check(self) -> Any:
        """Type-II ML, VI and MCMC on the model's basis."""
        tell(f"Checking the type-II fit of {self.name} against sampling.")
        return self._judged(bk.check_evidence, self.contenders[self.name], self.common)


def per_target(value: Any, n_targets: int) -> list[Any]:
    """An attribute is a list for several targets, and bare for one."""
    return value if isinstance(value, list) else [value] * n_targets


def _by_target(tables: dict[str, pd.DataFrame], level: str) -> pd.DataFrame:
    """Stack tables that have a row for each target, with each target's rows together."""
    stacked = pd.concat(tables, names=[level, "target"]).swaplevel()
    return stacked.loc[list(product(stacked.index.unique("target"), tables))]


def _summary(model: Any, data: Dataset) -> pd.DataFrame:
    targets = data.schema.target_names
    table = pd.DataFrame(index=targets)
    if data.schema.task == "regression":
        width = bk.metrics.interval_width(*model.predict_interval(data.X))
        if hasattr(model, "noise_std_"):
            table = table.assign(noise=model.noise_std_)
        table = table.assign(vectors=model.n_vectors_, interval_width=width)
    else:
        confidence = np.mean(model.predict_proba(data.X).max(axis=1))
        table = table.assign(vectors=model.n_vectors_, top_probability=confidence)
    diagnostics = pd.DataFrame(per_target(model.diagnostics_, len(targets)), targets)
    return table.join(diagnostics.reindex(columns=["r_hat", "ess"])).astype(float)


def parse_kernel(formula: str) -> Kernel | None:
    """Return the kernel of a formula such as ``rbf(2) + linear``; None for "none"."""
    try:
        return None if formula.strip().lower() == "none" else parse_formula(formula)
    except ValueError as error:
        raise ValueError(f"{error} --kernel also takes {DEFAULT_KERNEL} and none.") from None


def _our_models(args: Namespace, data: Dataset, kernels: Sequence[str]) -> dict[str, Any]:
    """Return an estimator for each kernel, prior and engine, named by what was asked for."""
    is_regression = data.schema.task == "regression"
    models, passed_over = {}, {}
    for formula, prior, engine in product(kernels, args.prior or [None], args.engine or [None]):
        allows_type_ii = (prior or "ard") in _TYPE_II_PRIORS
        if engine == "evidence" and not allows_type_ii:
            passed_over[prior] = (
                f"--engine evidence fits the priors {', '.join(_TYPE_II_PRIORS)}, not {prior}. "
                "mcmc, nuts and vi fit every prior."
            )
            continue
        settings = {
            "prior": prior or "ard",
            "inference": engine or ("evidence" if allows_type_ii else "mcmc"),
            "calibrate": not args.no_calibrate,
            "draws": args.draws,
            "chains": args.chains,
            "thin": args.thin,
            "random_state": args.seed,
            "n_jobs": args.jobs,
        }
        is_default = formula.strip().lower() == DEFAULT_KERNEL
        kernel = None if is_default else parse_kernel(formula)
        is_linear = kernel is None and not is_default
        if args.likelihood == "ordinal" or args.order:
            if is_regression or args.likelihood not in (None, "ordinal"):
                raise ValueError("--likelihood ordinal and --order are for classes in an order.")
            order = args.order and [label.strip() for label in ",".join(args.order).split(",")]
            settings["likelihood"] = Ordinal(order=order or None)
        elif args.likelihood not in (None, "auto") and not is_regression:
            raise ValueError(
                f"--likelihood {args.likelihood} is for regression. If the target was taken for "
                "classes, add --task regression."
            )
        elif args.likelihood:
            settings["likelihood"] = args.likelihood
        if args.noise and not is_regression:
            raise ValueError("--noise is for regression.")
        if args.noise:
            settings["noise"] = args.noise
        if kernel is not None:
            kernel.with_column_names(data.schema.feature_names).validate(data.X.shape[1])
        if is_linear:
            model = (ARDRegressor if is_regression else ARDClassifier)(**settings)
        elif prior == "gp":
            model = (GPR if is_regression else GPC)(kernel, **settings)
        else:
            model = (RVR if is_regression else RVC)(kernel, **settings)
        label = "sparse linear" if is_linear else formula.strip()
        models[", ".join(part for part in (label, prior, engine) if part)] = model
    if not models:
        raise ValueError(" ".join(passed_over.values()))
    for message in passed_over.values():
        tell(message)
    return models


class _ScaledSVR(SVR):
    """An SVR of the standardised target, which still shows its support vectors."""

    def fit(self, X: Any, y: Any) -> Self:
        self.location_, self.scale_ = np.mean(y), np.std(y) or 1.0
        return super().fit(X, (np.asarray(y) - self.location_) / self.scale_)

    def predict(self, X: Any) -> np.ndarray:
        return self.location_ + self.scale_ * super().predict(X)


def _days(X: Any) -> Any:
    return in_days(X)[0]


def _encoder(X: Any) -> Any:
    """scikit-learn's usual treatment of categories and gaps."""
    labels = list(X.select_dtypes("category"))
    indicators = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    numbers = make_pipeline(FunctionTransformer(_days), SimpleImputer(add_indicator=True))
    return make_column_transformer((indicators, labels), remainder=numbers)


def _baselines(data: Dataset, seed: int) -> dict[str, Any]:
    """Return an elastic net, a support vector machine and a neural network, scaled and tuned."""
    # Stopping at their budgets of iterations is intended, and no flag could change it.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module=r"sklearn\.")
    n_rows, n_features = _encoder(data.X).fit_transform(data.X).shape
    is_regression = data.schema.task == "regression"
    folds = (KFold if is_regression else StratifiedKFold)(3, shuffle=True, random_state=seed)
    if data.groups is not None:
        folds = GroupKFold(3)
    elif n_rows > _MOST_TUNING_ROWS:
        folds = ShuffleSplit(1, test_size=300, train_size=700, random_state=seed)

    def tuned(model: Any, grid: dict[str, Any], scoring: str | None = None) -> GridSearchCV:
        return GridSearchCV(model, grid, cv=folds, scoring=scoring, n_jobs=1)

    margins = {"C": [1, 10, 100, 1000], "gamma": np.array([0.03, 0.2, 1.0]) / n_features}
    network = {"hidden_layer_sizes": (32,), "solver": "lbfgs", "max_iter": 300}
    if is_regression:
        network_model = MLPRegressor(**network)
        perceptron = TransformedTargetRegressor(network_model, transformer=StandardScaler())
        models = {
            "elastic net": ElasticNetCV(l1_ratio=[0.5, 1.0], alphas=30, eps=1e-4, cv=3, n_jobs=1),
            "SVR": tuned(_ScaledSVR(max_iter=200_000), margins),
            "MLP": tuned(perceptron, {"regressor__alpha": [0.03, 0.3, 3.0]}),
        }
    else:
        logistic = LogisticRegression(l1_ratio=0.5, solver="saga", max_iter=500)
        machine = CalibratedClassifierCV(SVC(max_iter=200_000), cv=3, ensemble=False, n_jobs=1)
        models = {
            "elastic net": tuned(logistic, {"C": np.logspace(-2, 2, 5)}, "neg_log_loss"),
            "SVC": tuned(
                machine, {f"estimator__{k}": v for k, v in margins.items()}, "neg_log_loss"
            ),
            "MLP": tuned(MLPClassifier(**network), {"alpha": [0.03, 0.3, 3.0]}, "neg_log_loss"),
        }
    if n_rows > _MOST_SVM_ROWS:
        del models["SVR" if is_regression else "SVC"]
        tell(f"Left out the support vector machine: it is too slow past {_MOST_SVM_ROWS:,} rows.")
    return {
        name: make_pipeline(_encoder(data.X), StandardScaler(), model)
        for name, model in models.items()
    }
