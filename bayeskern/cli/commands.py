"""What each command does, prints and writes."""

import os
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import parallel_config

from bayeskern.cli.console import Section, print_json, print_sections, tell
from bayeskern.cli.findings import NOTHING_PREDICTS, inputs_of, scale_of
from bayeskern.cli.forecasting import forecast
from bayeskern.cli.predicting import predict
from bayeskern.cli.searching import SearchStudy
from bayeskern.cli.study import Study
from bayeskern.cli.tables import likelihoods_of, source_path, training_data
from bayeskern.encoding import UnknownCellWarning
from bayeskern.io import save
from bayeskern.model.sparse import DENSE_CENTRES
from bayeskern.support.inputs import WildCellWarning
from bayeskern.tables.errors import counted, quoted
from bayeskern.tables.reader import BINARY_SUFFIXES

_WRITING_CSV = {"predict": predict, "forecast": forecast}

type Finding = tuple[dict[str, Any], list[Section]]
"""One step's result, for JSON and for reading."""
PATIENCE_SECONDS = 10


def run(args: Namespace) -> None:
    _check_outputs(args)
    warnings.simplefilter("ignore", UnknownCellWarning)  # the notes give them by the file's rows
    if args.command in _WRITING_CSV:
        _WRITING_CSV[args.command](args)
        return
    study = (SearchStudy if args.search else Study)(args, training_data(args))
    if unused := set(study.contrasted) - set(study.data.schema.feature_names):
        raise ValueError(
            f"--contrast needs an input of the model, and {quoted(min(unused))} is none."
        )
    if args.out and not args.with_data:
        _check_disclosure(study)
    # The table's own wild cells have been named, and a fold would count rows in its own way.
    warnings.simplefilter("ignore", WildCellWarning)
    schema = study.data.schema
    result = {
        "task": schema.task,
        "targets": schema.target_names,
        "features": [field.name for field in schema.features],
        "rows": len(study.data.X),
        "notes": study.data.notes,
    }
    with on_cluster(args.scheduler):
        if isinstance(study, SearchStudy):
            study.search()
        if args.out:  # first, so that no later step can lose the fit
            save(study.model, args.out, schema=schema, data=args.with_data)
            tell(f"Saved the {study.name} model to {args.out}.")
        for fields, sections in _findings(study):
            result |= fields
            if not args.json:
                print_sections(sections)
        if args.report:
            from bayeskern.cli.report import write_report

            write_report(study, args.report)
    if args.json:
        print_json(result | {"model": study.name})
    if args.command == "fit" and not study.is_contest and not args.kernel:
        tell("Another kernel may predict better; `bayeskern compare` tries five.")
    if args.command == "fit" and not args.out:
        tell("The model was not saved; --out model.nc would keep it.")


def _findings(study: Study) -> Iterator[Finding]:
    """Yield each result as soon as it is known."""
    args = study.args
    if isinstance(study, SearchStudy):
        found = study.comparison
        fields = {"kernel": str(found.kernel), "components": found.components}
        yield fields | {"findings": found.features}, found._explanation()
    if args.command == "compare" or study.is_contest:
        sections = study.ranking
        if len(study.data.schema.targets) > 1:
            sections += ["Held-out scores for each target.", study.by_target]
        yield {"models": study.comparison.table, "by_target": study.by_target}, sections
    if args.command == "compare":
        fields, _ = _scores(study)
        yield fields, [target.verdict for target in study.scored]
    if args.command == "fit":
        yield _scores(study)
        yield _inputs(study)
    if study.contrasts:
        yield {"contrasts": study.contrasts[1]}, study.contrasts
    if args.command in ("fit", "compare") and not args.search:
        schema = study.data.schema
        chosen, sentences = likelihoods_of(study.model, schema.target_names, study.data.rows)
        yield {"likelihood": chosen}, [*sentences]
    if args.command == "compare" and not args.no_sample and study.sampled is not None:
        heading = f"{study.name} by type-II ML, beside its full posterior."
        yield {"sampled": study.sampled}, [heading, study.sampled]
    if args.command == "check":
        check = study.check
        fields = {
            name: getattr(check, name) for name in ("verdict", "verdicts", "reasons", "advice")
        }
        yield fields | {"check": check.table}, check._sections()


def _scores(study: Study) -> Finding:
    fields = {"scores": study.scores, "baseline": study.scores_of("baseline")}
    heading = f"{study.name}, on held-out rows, beside a baseline that ignores the inputs."
    sections: list[Section] = [heading, study.beside_baseline]
    if study.data.schema.task == "classification":
        fields["confusion"] = study.scored[0].confusion
        sections += ["Rows of each observed class, by the class predicted.", fields["confusion"]]
    return fields, [*sections, *(target.verdict for target in study.scored)]


def _inputs(study: Study) -> Finding:
    targets = study.data.schema.target_names
    tables = {name: inputs_of(study.model, place) for place, name in enumerate(targets)}
    sections: list[Section] = []
    for place, (name, table) in enumerate(tables.items()):
        scale = scale_of(study.model, place)
        heading = f"The inputs that matter most to {quoted(name)}, with 95% intervals."
        heading += f" Each importance is an sd {scale}."
        sections += [heading, table] if len(table) else [NOTHING_PREDICTS.format(quoted(name))]
    return {"inputs": pd.concat(tables, names=["target"])}, sections


def _check_outputs(args: Namespace) -> None:
    """Refuse, before any work, a path that cannot be written or that would destroy an input."""
    taken = {"the table": source_path(args), "the model": getattr(args, "model", None)}
    for flag, path in {"--out": args.out, "--report": getattr(args, "report", None)}.items():
        if path is None:
            continue
        for role, other in taken.items():
            if other is not None and _is_same(path, other):
                raise ValueError(f"{flag} {path} would overwrite {role}. Choose another name.")
        is_csv = args.command in _WRITING_CSV and flag == "--out"
        if path.suffix.lower() in BINARY_SUFFIXES | (set() if is_csv else {".csv", ".tsv"}):
            example = "out.csv" if is_csv else "model.nc" if flag == "--out" else "report.html"
            raise ValueError(f"{flag} writes no {path.suffix} file. Use a name such as {example}.")
        if path.is_dir():
            raise ValueError(f"{flag} {path} is a folder. Name a file in it.")
        if not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"{flag} {path}: the folder {path.parent} is missing or read-only.")
        taken[f"the file of {flag}"] = path


def _check_disclosure(study: Study) -> None:
    """Refuse, before any fit, a contender that `save` is sure to refuse."""
    causes = ["--search"] if isinstance(study, SearchStudy) else []
    for model in () if causes else study.contenders.values():
        weighs_every_row = model.inference == "evidence" and len(study.data.X) <= DENSE_CENTRES
        is_dense = model.prior == "gp" or (model.prior == "ridge" and weighs_every_row)
        if is_dense and hasattr(model, "kernel"):
            causes.append(f"--prior {model.prior}")
    if causes:
        raise ValueError(
            f"{causes[0]} fits a model from whose weights the targets can be worked out, so --out "
            "needs --with-data. Share that file as you would share the table."
        )


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return path.resolve() == other.resolve()


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send folds, outputs and chains to the workers of a scheduler, if one is named."""
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install 'bayeskern[dask]'.") from error
    if not address.strip():  # Dask would start a cluster of its own
        raise ValueError("--scheduler is empty. Give an address such as tcp://HOST:8786.")
    try:
        client = Client(address, timeout=PATIENCE_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (threads := sum(client.nthreads().values())) < 2:  # with one, joblib stays at home
            if time.monotonic() > deadline:
                raise ValueError(
                    f"The cluster at {address} has {counted(threads, 'worker thread')}, and needs "
                    "two or more. Start more workers."
                )
            time.sleep(0.1)
        try:
            client.run(__import__, "bayeskern")
        except Exception as error:
            raise ValueError(f"The workers need bayeskern installed ({error}).") from error
        tell(f"Running on {counted(len(client.nthreads()), 'Dask worker')} at {address}.")
        try:
            with parallel_config(backend="dask"):
                yield
        except (KilledWorker, CancelledError) as error:
            raise ValueError(f"The cluster at {address} lost the work: {error}") from error
