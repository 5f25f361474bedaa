"""What ``fit``, ``compare`` and ``check`` find out about a table, each part on first use."""

from argparse import Namespace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

import bayeskern as bk
from bayeskern.cli.console import tell
from bayeskern.cli.models import our_models
from bayeskern.cli.parser import COMPARED_KERNELS, DEFAULT_KERNEL
from bayeskern.cli.printing import Section
from bayeskern.cli.tables import Dataset
from bayeskern.inference.engines import ENGINES
from bayeskern.inference.mcmc import Collapsed
from bayeskern.tables.errors import counted
from bayeskern.validation import Comparison, Predictions
from bayeskern.validation.engines import engine_of, with_engine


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
    def comparison(self) -> Comparison:
        args, data, models = self.args, self.data, self.contenders | self.others
        tell(f"Cross-validating {counted(len(models), 'model')}: {'; '.join(models)}.")
        return bk.compare(
            models,
            data.X,
            data.y,
            cv=args.folds,
            groups=data.groups,
            random_state=args.seed,
            n_jobs=args.jobs,
        )

    @cached_property
    def name(self) -> str:
        """The best of the contenders."""
        if not self.is_contest:
            return next(iter(self.contenders))
        table = self.comparison.table
        best = next(name for name in table.index if name in self.contenders)
        if best not in self.comparison.models:
            raise ValueError(f"{best} could not be fitted. {table.loc[best, 'error']}")
        return best

    @property
    def model(self) -> Any:
        """That model, fitted to all rows."""
        return self.comparison.models[self.name]

    @property
    def held_out(self) -> Predictions:
        return self.comparison.held_out[self.name]

    @property
    def scores(self) -> pd.DataFrame:
        """Its held-out metrics and its size, with a row for each target."""
        scores = self.held_out.scores().rename_axis("target")
        diagnostics = pd.DataFrame(per_target(self.model.diagnostics_, len(scores)), scores.index)
        diagnostics = diagnostics.filter(["r_hat", "ess"])
        return scores.assign(vectors=self.model.n_vectors_).join(diagnostics)

    @property
    def ranking(self) -> list[Section]:
        """The ranking, for reading. Targets may differ in units, so their RMSE is not averaged."""
        hidden = ["rmse"] if len(self.data.schema.targets) > 1 else []
        return [
            part if isinstance(part, str) else part.drop(columns=hidden)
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
        full = with_engine(self.model, engine_of(self.model, Collapsed, progressbar=None))
        tables = {"type-II": _summary(self.model, data), "mcmc": _summary(full, data)}
        both = pd.concat(tables, names=["engine", "target"]).swaplevel()
        return both.loc[[(target, engine) for target in targets for engine in tables]]

    @cached_property
    def check(self) -> Any:
        """Type-II ML, VI and MCMC on the model's basis."""
        args, data, model = self.args, self.data, self.contenders[self.name]
        tell(f"Checking the type-II fit of {self.name} against sampling.")
        return bk.check_evidence(
            model,
            data.X,
            data.y,
            cv=args.folds,
            groups=data.groups,
            # A report needs only the verdict, which does not rest on this slow figure.
            marginal_likelihood=args.command == "check",
            random_state=args.seed,
            n_jobs=args.jobs,
        )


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
