"""``bayeskern forecast``: the next values of each series in a table."""

import warnings
from argparse import Namespace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeskern.cli.console import deliver, tell
from bayeskern.cli.tables import column_names, read
from bayeskern.forecasting import Forecaster
from bayeskern.forecasting.series.timeline import even_steps
from bayeskern.io import Table, TableError
from bayeskern.runtime.progress import counted as with_progress
from bayeskern.runtime.progress import reported
from bayeskern.tables.errors import at_rows, counted, listed, quoted
from bayeskern.tables.table import name_key

_CLOCKS = {"year", "cycle", "step", "time", "t", "day", "week", "month", "period"}
_MOST_CHARTS = 20


class SeriesColumns(NamedTuple):
    """The columns in use, by their role, and their values by the file's row numbers."""

    frame: pd.DataFrame
    date: str | None
    groups: list[str]
    targets: list[str]
    regressors: list[str]


class Result(NamedTuple):
    title: str
    forecaster: Forecaster
    X: pd.DataFrame | None  # the regressors' future
    rows: pd.DataFrame


@reported
def forecast(args: Namespace) -> None:
    table = read(args)
    layout, notes = _layout(table, args), table.notes
    for note in notes:
        tell(note)
    frame, results = layout.frame, []
    parts = list(frame.groupby(layout.groups, sort=False)) if layout.groups else [((), frame)]
    jobs = [(key, rows, target) for key, rows in parts for target in layout.targets]
    for key, rows, target in with_progress(jobs, "Series"):
        title = " ".join([quoted(target), *(["of", listed(key)] if key else [])])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                results.append(_forecast(args, layout, key, rows, target, title))
                told = [_description(results[-1])] * (len(jobs) <= _MOST_CHARTS)
            except ValueError as error:
                if len(jobs) == 1:
                    raise TableError(f"{table.source}, {title}: {error}") from error
                told = [f"Left out {title}: {error}"]
        for note in [*told, *(f"{title}: {warning.message}" for warning in caught)]:
            notes.append(note)
            tell(note)
    if not results:
        raise TableError(f"{table.source} has no series that can be forecast.")
    output = _joined([result.rows for result in results])
    dates = output.select_dtypes("datetime").astype(str)
    deliver(args, output, {"forecasts": output.assign(**dates), "notes": notes})
    if args.report:
        _write_report(args, results, notes)


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Stack the series, with the targets of each step side by side, as `predict` has them."""
    stacked = pd.concat(parts, ignore_index=True)
    keys = list(stacked.columns[: stacked.columns.get_loc("step") + 1])
    return stacked.groupby(keys, sort=False, as_index=False).first()


def _layout(table: Table, args: Namespace) -> SeriesColumns:
    targets, groups, regressors = (
        list(dict.fromkeys(map(table.find, column_names(table, given))))
        for given in (args.target, args.group, args.use)
    )
    free = [name for name in table.names if name not in targets + groups + regressors]
    date = table.find(args.date) if args.date else _date_column(table, free)
    used = [*targets, *groups, *regressors, *([date] if date else [])]
    if twice := [name for name in used if used.count(name) > 1]:
        raise TableError(f"Column {quoted(twice[0])} is given two roles. Give it one.")
    kinds: dict[str, Any] = dict.fromkeys(targets, "number") | dict.fromkeys(groups, "category")
    columns = [table.checked(table.column(name, kinds.get(name))) for name in used]
    table.notes.extend(note for column in columns for note in column.notes)
    frame = pd.DataFrame({column.name: column.series for column in columns}, table.rows)
    if date is None:
        table.notes.append("Found no dates, so the rows are taken as even steps, oldest first.")
    elif columns[-1].kind == "category":
        raise TableError(f"{table.source}: column {quoted(date)} holds neither dates nor numbers.")
    elif not groups and frame[date].dropna().duplicated().any():
        labels = {name: table.text(name) for name in free if name != date}
        if groups := _telling_apart(table, frame[date], labels):
            frame = frame.assign(**{name: labels[name] for name in groups})
            table.notes.append(f"Dates repeat, so each value of {listed(groups)} is a series.")
    if (is_lost := frame[groups + ([date] if date else [])].isna().any(axis="columns")).any():
        table.notes.append(f"Left out {at_rows(frame.index[is_lost])}, with no date or series.")
    return SeriesColumns(frame[~is_lost], date, groups, targets, regressors)


def _date_column(table: Table, names: list[str]) -> str | None:
    columns = [table.column(name) for name in names]
    dates = [column.name for column in columns if column.kind == "time"]
    if len(dates) > 1:
        raise TableError(f"Columns {listed(dates)} all hold dates. Choose one with --date.")
    numbers = [column.name for column in columns if column.kind == "number"]
    clocks = [name for name in numbers if name_key(name) in _CLOCKS]
    if dates or len(clocks) != 1:
        return dates[0] if dates else None
    # Months or days that start again each year are no clock.
    values = table.column(clocks[0]).values
    is_clock = name_key(clocks[0]) in ("year", "cycle") or np.all(np.diff(values) > 0)
    return clocks[0] if is_clock else None


def _telling_apart(table: Table, dates: pd.Series, labels: dict[str, np.ndarray]) -> list[str]:
    """Return the one column of labels, or else all of them, under which no date repeats."""
    names = [name for name in labels if table.column(name).kind == "category"]
    names = [name for name in names if 2 * len(set(labels[name])) <= len(dates)]
    for chosen in [*([name] for name in names), names]:
        keys = pd.DataFrame({0: dates} | {name: labels[name] for name in chosen}).dropna()
        if not keys.duplicated().any():
            return chosen
    return []


def _forecast(
    args: Namespace,
    layout: SeriesColumns,
    key: tuple[Any, ...],
    rows: pd.DataFrame,
    name: str,
    title: str,
) -> Result:
    """Rows after the target's last value hold the regressors' future."""
    date, step = layout.date, 1.0
    if date:
        rows = rows.sort_values(date, kind="stable")
        if (repeats := rows[date].duplicated(keep=False)).any():
            first = rows.index[rows[date] == rows[date][repeats].iloc[0]]
            raise ValueError(
                f"{quoted(date)} is the same in {at_rows(first)}. Name the column that tells the "
                "series apart with --group, or another column of dates with --date."
            )
    if not rows[name].count():
        raise ValueError("It has no values.")
    is_dated = date is not None and rows[date].dtype.kind == "M"
    if is_dated:
        rows = rows.set_index(date)
    elif date and len(rows) > 1:
        step, places = even_steps(rows[date].to_numpy(), rows[date].to_numpy())
        rows = rows.set_axis(places).reindex(range(places[-1] + 1))
    count = int(np.flatnonzero(rows[name].notna())[-1]) + 1
    past, used = rows.iloc[:count], layout.regressors
    future = rows[used].iloc[count:] if used else None
    if future is not None and len(future) < args.steps:
        raise ValueError(
            f"--use needs the future values of {listed(used)}: add {args.steps} rows after the "
            f"last target, and leave their target empty. There are {len(future)}."
        )
    forecaster = Forecaster(period=args.period, random_state=args.seed)
    forecaster.fit(past[name], past[used] if used else None)
    found, steps = forecaster.predict_distribution(args.steps, future), np.arange(args.steps) + 1
    labelled = list(zip(layout.groups, key, strict=True))
    if date and is_dated:
        labelled.append((date, forecaster._labels(forecaster._coming(args.steps))))
    elif date:
        coming = pd.to_numeric(past[date].iloc[-1] + step * steps, downcast="integer")
        labelled.append((date, coming))
    lower, upper = found.interval(args.prob)
    results = {"mean": found.mean, "sd": found.std, "lower": lower, "upper": upper}
    if args.threshold is not None:
        results["reached"] = forecaster.time_to(args.threshold, args.steps, future).cdf(steps)
    columns = {"step": steps} | {f"{name}_{key}": values for key, values in results.items()}
    labels = {
        f"{label} (given)" if label in columns else label: values for label, values in labelled
    }
    return Result(title, forecaster, future, pd.DataFrame(labels | columns))


def _description(result: Result) -> str:
    forecaster = result.forecaster
    periods = ", ".join(f"{period:.4g}" for period in forecaster.periods_)
    found = [
        counted(np.sum(~np.isnan(forecaster._series)), "value"),
        f"seasons of {periods} steps" if periods else "no season",
        f"mostly {next(iter(forecaster.likelihoods_))}",
    ]
    if len(wild := forecaster.outliers_):
        places = wild + 1 if forecaster._timeline is None else wild.astype(str)
        found.append(f"{counted(len(wild), 'outlier')} set aside, at {listed(places.tolist())}")
    return f"{result.title}: {'; '.join(found)}."


def _write_report(args: Namespace, results: list[Result], notes: list[str]) -> None:
    from bayeskern.cli import page
    from bayeskern.plots.components import PANEL_HEIGHT, WIDTH, n_panels, plot_forecast

    parts = []
    for title, forecaster, X, _ in results[:_MOST_CHARTS]:
        draw = partial(plot_forecast, forecaster, args.steps, X, prob=args.prob)
        count, caption = n_panels(forecaster), "The forecast, and the mean of each component."
        parts.append(page.chart(title, caption, draw, (WIDTH, PANEL_HEIGHT * count), (count, 1)))
    if len(results) > _MOST_CHARTS:
        parts += page.prose(f"Only the first {_MOST_CHARTS} of {len(results)} series are drawn.")
    chapters = {"Forecasts": parts, "Notes": [page.bullets(notes)]}
    page.write(args.report, page.document(f"Forecasts of {args.file.name}", [], chapters))
