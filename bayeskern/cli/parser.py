"""The commands and their flags. This module imports nothing heavy."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bayeskern import __version__
from bayeskern.datasets.examples import EXAMPLES

PRIORS = ("ard", "student_t", "horseshoe", "regularized_horseshoe", "r2d2", "lasso", "ridge", "gp")
ENGINES = ("evidence", "mcmc", "nuts", "vi")
DEFAULT_KERNEL = "auto"
COMPARED_KERNELS = (DEFAULT_KERNEL, "rbf", "laplacian", "poly", "linear")

_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_FILE: dict[str, Any] = {"type": Path, "metavar": "FILE", "help": "CSV, TSV, xlsx or Parquet"}
_EXAMPLES = """\
examples:
  bayeskern compare --example concrete
  bayeskern fit tests.xlsx --target strength slump --out model.nc --report report.html
  bayeskern predict model.nc new.xlsx > predictions.csv
  bayeskern check tests.xlsx --target strength
  bayeskern forecast sales.xlsx --target units --steps 12

Results go to standard output; progress and notes go to standard error.
Exit codes: 0 done, 1 a fault in the data or a file, 2 wrong usage, 130 interrupted."""


def flag_of(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the arguments, or exit with the usage."""
    parser = argparse.ArgumentParser(
        prog="bayeskern",
        description="Predictions with honest intervals from a table, by sparse Bayesian models.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayeskern {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    summaries = {
        "fit": "fit a model, score it on held-out rows, and save it",
        "predict": "predict each row of a table with a saved model, as CSV",
        "compare": "rank kernels by held-out score, then sample the winner",
        "check": "test the fast type-II fit against the full posterior",
        "forecast": "forecast one series or many, with intervals, as CSV",
    }
    for name, summary in summaries.items():
        source = "MODEL FILE" if name == "predict" else "FILE --target COLUMN..."
        other = "MODEL --example NAME" if name == "predict" else "--example NAME"
        usage = f"bayeskern {name} {source} [options]\n       bayeskern {name} {other} [options]"
        if name == "forecast":
            usage = f"bayeskern {name} {source} --steps N [options]"
        sentence = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=sentence, usage=usage)
        command.prog = f"bayeskern {name}"
        adders = {"predict": _add_predicting, "forecast": _add_forecasting}
        adders.get(name, _add_learning)(command, name)
        _add_reading(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.add_argument("--debug", action="store_true", help="show the traceback of an error")
    args, unknown = parser.parse_known_args(argv)
    refuse = commands.choices[args.command].error
    if unknown:
        refuse(f"unrecognised arguments: {' '.join(unknown)}")
    if (args.file is None) == (args.example is None):
        refuse("give either FILE, before the options, or --example NAME")
    if args.command == "compare":
        fixed = "kernel", "prior", "likelihood", "engine", "baselines", "no_calibrate"
        more = "noise", "order", "y_std", "censored", "exposure", "trials"
        if args.search and (given := [name for name in fixed + more if getattr(args, name)]):
            refuse(f"--search chooses its own models: leave out {flag_of(given[0])}")
        if args.max_time and not args.search:
            refuse("--max-time needs --search")
    return args


def _number(kind: type, is_valid: Callable[[Any], bool], wanted: str, name: str) -> dict[str, Any]:
    def convert(text: str) -> Any:
        try:
            if is_valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return {"type": convert, "metavar": name}


def _from(least: int) -> dict[str, Any]:
    return _number(int, lambda value: value >= least, f"a whole number from {least} up", "N")


def _likelihood(name: str) -> str:
    """Stand in for ``choices``, which would make ``--help`` wait for the numerical libraries."""
    from bayeskern.likelihoods import NAMED_LIKELIHOODS

    if name not in (names := ["auto", *NAMED_LIKELIHOODS, "ordinal"]):
        choices = ", ".join(names)
        raise argparse.ArgumentTypeError(f"invalid choice: {name!r} (choose from {choices})")
    return name


def _add_table(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", nargs="?", **_FILE)
    command.add_argument("--example", choices=EXAMPLES, help="a bundled table in place of FILE")


def _add_csv(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--out", type=Path, metavar="CSV", help="write to a file, not to standard output")
    prob = _number(float, lambda value: 0 < value < 1, "between 0 and 1, such as 0.9", "P")
    add("--prob", default=0.95, help="the probability of the intervals (default: 0.95)", **prob)


def _add_forecasting(command: argparse.ArgumentParser, name: str) -> None:
    add, columns = command.add_argument, {"metavar": "COLUMN", **_SEVERAL}
    add("file", **_FILE)
    command.set_defaults(example=None)
    add("-t", "--target", required=True, help="one column, or one for each series", **columns)
    add("--steps", required=True, help="how many to forecast", **_from(1))
    add("--date", metavar="COLUMN", help="dates, years or cycles (default: the column of dates)")
    text = "what names each row's series (default: the labels that tell equal dates apart)"
    add("--group", "--by", help=text, **columns)
    add("--use", help="regressors; rows with no target give their future values", **columns)
    steps = _number(float, lambda value: value == 1 or value >= 2, "1, or from 2 up", "STEPS")
    text = "the steps in each season, or 1 for none (default: from the dates and the values)"
    add("--period", help=text, **steps, **_SEVERAL)
    text = "also give the chance that the series has reached this by each step"
    add("--threshold", help=text, **_number(float, math.isfinite, "a number", "VALUE"))
    _add_csv(command)
    add("--report", type=Path, metavar="HTML", help="one page that charts the forecasts")
    add("--seed", default=0, help="for the draws (default: 0)", **_from(0))


def _add_predicting(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="a file written by `bayeskern fit --out`")
    _add_table(command)
    _add_csv(command)
    prob = _number(float, lambda value: 0 <= value <= 1, "from 0 to 1, such as 0.2", "P")
    text = "of two classes, give the positive one wherever its probability reaches this"
    add("--threshold", help=text, **prob)
    add("--positive", metavar="LABEL", help="that class (default: the second, alphabetically)")
    add("--keep", metavar="COLUMN", default=[], help="columns to copy to the output", **_SEVERAL)
    add("--surprise", action="store_true", help="also score how surprising each observed target is")


def _add_learning(command: argparse.ArgumentParser, name: str) -> None:
    _add_table(command)
    add = command.add_argument_group("columns").add_argument
    columns = {"metavar": "COLUMN", **_SEVERAL}
    add("-t", "--target", help="what to predict: one column, or several of numbers", **columns)
    add("--use", help="what to predict from (default: all others but identifiers)", **columns)
    add("--ignore", help="columns to leave out", **columns)
    add("--categorical", help="columns of numbers that are codes, not amounts", **columns)
    text = "rows that share its value share their effects, and are held out together"
    add("--group", metavar="COLUMN", help=text)
    add("--no-group", action="store_true", help="take no repeated identifier for a group")
    add("--y-std", metavar="COLUMN", help="the known error bar of each row's target")
    text = "1 or true where the real value is higher than the target; -1 where it is lower"
    add("--censored", metavar="COLUMN", help=text)
    add("--exposure", metavar="COLUMN", help="the time or population behind each count")
    add("--trials", metavar="COLUMN", help="the trials of which the target counts the successes")
    add("--contrast", help="print the effect of each level, or of a rise, in these", **columns)
    add("--task", choices=("regression", "classification"), help="default: told from the target")

    add = command.add_argument_group("model").add_argument
    add(
        "-k",
        "--kernel",
        help="auto, which adapts to the data; rbf, matern12, matern32, matern52, laplacian, "
        "rational_quadratic, periodic, linear, poly, sigmoid, spline; a formula such as "
        "'rbf+linear' or 'periodic(period=12)'; or none, for a sparse linear model of the "
        "columns. Of several, the best is kept (default: "
        f"{' '.join(COMPARED_KERNELS) if name == 'compare' else DEFAULT_KERNEL})",
        **_SEVERAL,
    )
    command.set_defaults(search=False)
    if name == "compare":
        add("--search", action="store_true", help="find the kernel's structure, and explain it")
        seconds = _number(float, lambda value: value > 0, "a positive number of seconds", "SECONDS")
        add("--max-time", help="end the search by then", **seconds)
    add("--prior", choices=PRIORS, metavar="PRIOR", help=_listed(PRIORS, "ard"), **_SEVERAL)
    add(
        "--likelihood",
        type=_likelihood,
        help="auto, which is told from the data (default); gaussian; student_t for outliers; "
        "lognormal; poisson, negative_binomial or binomial for counts; beta for shares; or ordinal "
        "for classes in an order",
    )
    text = "whether its size depends on the inputs (default: auto)"
    add("--noise", choices=("auto", "constant", "varying"), help=text)
    add("--order", metavar="LABEL", help="ordinal classes, from the lowest up", **_SEVERAL)
    if name == "check":
        command.set_defaults(engine=None)
    else:
        default = "evidence, which is type-II ML, where the prior allows; else mcmc"
        text = _listed(ENGINES, default)
        add("--engine", choices=ENGINES, metavar="ENGINE", help=text, **_SEVERAL)
    add("--no-calibrate", action="store_true", help="the textbook fit and its textbook error bars")
    add("--draws", default=500, help="draws from each chain (default: 500)", **_from(4))
    add("--chains", default=4, help="chains to sample (default: 4)", **_from(1))
    add("--thin", help="sweeps for each draw (default: doubled until chains agree)", **_from(1))

    add = command.add_argument_group("running").add_argument
    add("--folds", help="folds for the held-out scores (default: 5)", **_from(2))
    add("--baselines", action="store_true", help="add elastic net, SVR and MLP on the same folds")
    if name == "compare":
        add("--no-sample", action="store_true", help="stop after the ranking")
    add("--seed", default=0, help="for the folds and the draws (default: 0)", **_from(0))
    add("-j", "--jobs", default=-1, help="cores to use (default: all)", **_from(1))
    add("--scheduler", metavar="ADDRESS", help="run on a Dask cluster, such as tcp://HOST:8786")

    add = command.add_argument_group("files to write").add_argument
    add("-o", "--out", type=Path, metavar="MODEL", help="the model, to predict with later")
    add("--report", type=Path, metavar="HTML", help="one self-contained page of tables and charts")
    add(
        "--with-data",
        action="store_true",
        help="keep the training rows in the model, and show rows and identifiers in the report. "
        "--out needs it for a Gaussian process, or a kernel with a weight on nearly every row",
    )
    if name == "check":
        command.set_defaults(no_check=False)
    else:
        add("--no-check", action="store_true", help="omit the report's slow evidence check")


def _listed(choices: Sequence[str], default: str) -> str:
    return f"{', '.join(choices)} (default: {default})"


def _add_reading(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading the file (needed only if a message asks)")
    add = group.add_argument
    add("--sheet", help="a sheet's name, or its position from 1")
    add("--header-row", help="the row of column names, from 1", **_from(1))
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--delimiter", metavar="CHAR", help="what parts the cells, such as ';' or tab")
    add("--encoding", metavar="NAME", help="such as utf-8, cp1252 or gbk")
    order = group.add_mutually_exclusive_group().add_argument
    flag: dict[str, Any] = {"dest": "dayfirst", "action": "store_const"}
    order("--dayfirst", const=True, help="01/02/2024 is in February", **flag)
    order("--monthfirst", const=False, help="01/02/2024 is in January", **flag)
