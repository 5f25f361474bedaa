"""Timing and Markdown tables for the benchmarks."""

import csv
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

RESULTS = Path(__file__).parent / "results"
MOST_NAME_WORDS = 8
type Row = dict[str, Any]

_files: list[Path] = []


def measured[T](
    task: Callable[[], T],
    budget: float = 0.0,
    repeats: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[T, float]:
    """Return a task's result and its least seconds on one BLAS thread.

    It runs ``repeats`` times, and on until ``budget`` seconds are spent.
    """
    durations: list[float] = []
    with threadpool_limits(1):
        while len(durations) < repeats or sum(durations) < budget:
            started = clock()
            result = task()
            durations.append(clock() - started)
    return result, min(durations)


def timed(task: Callable[[], Any], budget: float = 0.0) -> float:
    """Return a task's least seconds by the wall clock."""
    return measured(task, budget)[1]


def on_processor[T](task: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """Return a task's result and its least processor time."""
    return measured(task, repeats=repeats, clock=time.process_time)


def geometric_mean(rows: list[Row], *columns: str) -> Row:
    """Return a closing row with these columns' geometric means."""
    means = {name: float(np.exp(np.mean(np.log([row[name] for row in rows])))) for name in columns}
    return {next(iter(rows[0])): "geometric mean", **means}


def summaries(rows: list[Row], *columns: str, worst: Callable[[Any], Any] = max) -> list[Row]:
    """Return closing rows with these columns' geometric means, medians and worst cases."""
    others = [
        {next(iter(rows[0])): label} | {name: of([row[name] for row in rows]) for name in columns}
        for label, of in (("median", np.median), ("worst", worst))
    ]
    return [geometric_mean(rows, *columns), *others]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if abs(value) >= 100 or value % 1 == 0 else f"{value:.3g}"


def print_row(*cells: Any) -> None:
    """Print a row of the latest table, and keep it in that table's file."""
    print(f"| {' | '.join(map(_cell, cells))} |", flush=True)
    with _files[-1].open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(map(_cell, cells))


def print_header(*names: str, title: str = "") -> None:
    """Start a table, in a file named for the script and for the title or else the first columns."""
    words = re.findall(r"\w+", f"{Path(sys.argv[0]).stem} {title or ' '.join(names[:3])}".lower())
    _files.append(RESULTS / f"{'_'.join(words[:MOST_NAME_WORDS])}.csv")
    _files[-1].write_text("")
    print(f"\n### {title}\n" if title else "")
    print_row(*names)
    print("|" + " --- |" * len(names))


def print_table(title: str, rows: list[Row]) -> None:
    print_header(*rows[0], title=title)
    for row in rows:
        print_row(*(row.get(name, "") for name in rows[0]))


def print_setting() -> None:
    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"OPENBLAS_CORETYPE={os.environ.get('OPENBLAS_CORETYPE', 'unset')}, BLAS kernels "
        f"{sorted(map(str, kernels))}, one BLAS thread."
    )
