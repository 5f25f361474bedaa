"""Rows of totals and statistics, which would pass for extreme measurements."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from bayeskern.tables.cells import Grid, matches
from bayeskern.tables.numbers import AmbiguousCell, NumberStyle, parse_numbers

_TOTAL = (
    r"(?:.* )?(?:sub-?)?totals?(?: .*)?:?|(?:sum|summe|gesamt|zwischensumme|somme|suma|totale"
    r"|totaal|итого|合 *计|总 *计|小 *计|合計|總計|总和)[:：]?"
)
_STATISTIC = (
    r"(?:(?:overall|grand|column|all) )?"
    r"(?:overall|mean|average|avg|median|min|minimum|max|maximum|sd|std|stdev|std\.? dev|count"
    r"|standard deviation|variance|mittelwert|moyenne|平均值?|均值|标准差|最大值|最小值)"
    r"(?: overall| of all.*| \(all\))?[.:：]?"
)
_STATISTICS: list[Callable[..., float]] = [np.sum, np.mean, np.median, np.min, np.max, len]
_STATISTICS += [partial(f, ddof=ddof) for f in (np.std, np.var) for ddof in (0, 1)]
_COLUMNS_CHECKED = 12


def find_summary_rows(
    grid: Grid, rows: np.ndarray, filled: np.ndarray, numeric: np.ndarray, style: NumberStyle
) -> np.ndarray:
    """Which of the rows summarise the others.

    "Total" and "Max" can also be categories, so a label counts only with a second sign: the
    numbers agree, it stands among numbers, or it is the only total and closes the table.
    """
    # The label is a row's first cell or, after a count or a date, its first cell of text.
    starts, lead = rows * filled.shape[1], filled[rows].argmax(axis=1)
    leads = matches(grid.text.take(starts + lead), f"{_TOTAL}|{_STATISTIC}")
    lead = np.where(leads, lead, (filled[rows] & ~numeric).argmax(axis=1))
    labels = grid.text.take(starts + lead)
    total, statistic = matches(labels, _TOTAL), matches(labels, _STATISTIC)
    values = _numbers(grid, rows, np.flatnonzero(numeric)[:_COLUMNS_CHECKED], style)
    found = (total | statistic) & numeric[lead]

    start = 0
    for row in np.flatnonzero(total).tolist():
        found[row] |= row - start > 1 and _agrees(values[row], values[start:row], np.sum)
        start = row + 1

    unlabelled = np.flatnonzero(~(total | statistic))
    if not len(unlabelled):
        return np.zeros(len(rows), bool)
    end = unlabelled[-1] + 1
    body = values[:end][~found[:end]]
    if len(body) > 1 and len(rows) - end <= 20:
        total_is_category = (total & ~found)[:end].any()
        for row in range(end, len(rows)):
            bare_total = matches(labels[row : row + 1], r"(?:grand )?\S+")[0] and total[row]
            found[row] |= bare_total and not total_is_category
            if statistic[row] and labels[row] not in labels[:end].unique():
                found[row] |= any(_agrees(values[row], body, f) for f in _STATISTICS)
            elif total[row]:
                found[row] |= _agrees(values[row], body, np.sum)

    # Some programs put the total first.
    if (total | statistic)[0] and labels[0] not in labels[1:].unique() and len(body) > 2:
        below = values[1:end][~found[1:end]]
        found[0] |= _agrees(values[0], below, np.sum if total[0] else np.mean)

    # Without a label, ask for more: many terms, and a gap in the row or several exact sums.
    if end == len(rows):
        summed = ((np.nan_to_num(body[:-1]) != 0).sum(axis=0) >= 4) & ~np.isnan(values[-1])
        has_gap = (filled[rows[:-1]].all(axis=0) & ~filled[rows[-1]]).any()
        if summed.sum() >= (1 if has_gap else 2):
            found[-1] = _agrees(values[-1], body[:-1], np.sum, strict=True)
    return found


def _numbers(grid: Grid, rows: np.ndarray, columns: np.ndarray, style: NumberStyle) -> np.ndarray:
    values = np.full((len(rows), len(columns)), np.nan)
    for position, column in enumerate(columns):
        with suppress(AmbiguousCell):  # It is reported if the column is used.
            values[:, position] = parse_numbers(grid.column(column, rows), style)
    return values


def _agrees(
    row: np.ndarray,
    above: np.ndarray,
    statistic: Callable[..., float],
    strict: bool = False,
) -> bool:
    """Whether most numbers in the row are their column's statistic, rounded (strictly: all)."""
    checks = []
    for value, column in zip(row, above.T, strict=True):
        known = column[~np.isnan(column)]
        if not np.isnan(value):
            with np.errstate(over="ignore", invalid="ignore"):
                miss = abs(statistic(known) - value) if len(known) > 1 else np.inf
            decimals = len(np.format_float_positional(value).partition(".")[2])
            rounding = max(5e-3 * abs(value), 0.5 * 10.0**-decimals)
            checks.append(miss <= (1e-5 * abs(value) if strict else rounding))
    return bool(checks) and sum(checks) >= (1 if strict else 0.6) * len(checks)
