"""What ``fit``, ``compare`` and ``check`` find out about a table, each part on first use."""

from argparse import Namespace
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import bayeskern as bk
from bayeskern.cli.console import tell
from bayeskern.cli.models import our_models
from bayeskern.cli.parser import COMPARED_KERNELS, DEFAULT_KERNEL
from bayeskern.cli.printing import Section
from bayeskern.cli.scores import Scored
from bayeskern.cli.tables import Dataset
from bayeskern.inference.engines import ENGINES
from bayeskern.inference.mcmc import Collapsed
from bayeskern.tables.errors import counted
from bayeskern.validation import Comparison
from bayeskern.validation.engines import with_engine


class Study:
    """``contenders`` may become the model; ``others`` only stand beside them in the comparison."""

    def __init__(self, args: Namespace, data: Dataset) -> None:
        self.args, self.data = args, data
        default = COMPARED_KERNELS if args.command == "compare" else [DEFAULT_KERNEL]
        self.contenders = our_models(args, data, args.kernel or default)
        self.others: dict[str, Any] = {}
        if args.report and not args.kernel and args.command != "compare":
            self.others |= our_models(args, data, [k for k in COMPARED_KERNELS if k not in default])
        if args.baselines:
            from bayeskern.cli.baselines import baselines

            self.others |= baselines(data, args.seed)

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
    def scored(self) -> list[Scored]:
        """Each target's held-out predictions, on all the rows that have it."""
        result = []
        for place, target in enumerate(self.data.schema.target_names):
            data = self.data.part([target]) if self.has_gaps else self.data
            chosen = {self.name: self.contenders[self.name]}
            found = self._sound(
                self._judged(bk.compare, chosen, data) if self.has_gaps else self.comparison
            )
            held_out = found.held_out[self.name].output(0 if self.has_gaps else place)
            # Without several folds, twenty runs of rows give nearly the same baseline.
            sizes = np.cumsum([len(split.test) for split in found.splits])[:-1]
            places = np.arange(len(found.rows))
            folds = np.split(places, sizes) if len(sizes) else [places[i::20] for i in range(20)]
            rows = np.searchsorted(self.data.rows, data.rows[found.rows])
            result.append(Scored(target, held_out, rows, folds))
        return result

    @property
    def beside_baseline(self) -> pd.DataFrame:
        """For each target, the model's held-out metrics and size, and the baseline's metrics."""
        rows = {"model": self.scores, "baseline": self.scores_of("baseline")}
        both = pd.concat(rows, names=["", "target"]).swaplevel()
        return both.loc[[(own.target, name) for own in self.scored for name in rows]]

    def scores_of(self, name: str) -> pd.DataFrame:
        rows = {own.target: own.table.loc[name] for own in self.scored}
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
            part if isinstance(part, str | dict) else part.drop(columns=hidden)
            for part in self.comparison._sections()
        ]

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
        data, targets = self.data, self.data.schema.target_names
        fast = self.model
        heavy = (fit for fit in fast.fits_ if not fit.model.likelihood.is_conjugate)
        if any(fit.options.has_slow_tails(fit.posterior.optimum) for fit in heavy):
            tell("Its heavy tails would take minutes to sample, so these fits have normal noise.")
            fast = self._fitted(clone(fast).set_params(likelihood="gaussian"))
        full = with_engine(fast, Collapsed.of(vars(fast), progressbar=None))
        tables = {"type-II": _summary(fast, data), "mcmc": _summary(full, data)}
        both = pd.concat(tables, names=["engine", "target"]).swaplevel()
        return both.loc[[(target, engine) for target in targets for engine in tables]]

    @cached_property
    def check(self) -> Any:
        """Type-II ML, VI and MCMC on the model's basis."""
        tell(f"Checking the type-II fit of {self.name} against sampling.")
        return self._judged(bk.check_evidence, self.contenders[self.name], self.common)


def per_target(value: Any, n_targets: int) -> list[Any]:
    """An attribute is a list for several targets, and bare for one."""
    return value if isinstance(value, list) else [value] * n_targets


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
