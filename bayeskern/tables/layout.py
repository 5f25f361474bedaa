"""Which row of a grid is the header, and which rows are data."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from bayeskern.tables.cells import DASHES, MISSING_VALUE, ColumnCells, Grid, matches, narrowed
from bayeskern.tables.errors import TableError, at_rows, counted, listed, quoted
from bayeskern.tables.numbers import CURRENCY, AmbiguousCell, NumberStyle, parse_numbers
from bayeskern.tables.times import TIME

_HEAD_ROWS = 200
_VALUE = rf"(?:[-+( ]|{CURRENCY})*[.,]?\d[\d.,' ]*(?:e[+-]?\d+)?(?:[-)% ]|{CURRENCY})*|{TIME}"
_UNIT_OF_TEXT = re.compile(r"|[-–—/]+|[(\[（].*[)\]）]|units?:?|einheit|unité|单位", re.IGNORECASE)
UNNAMED = "unnamed column {}"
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


@dataclass(frozen=True)
class Layout:
    """The named columns of a grid, the row numbers of its data, and what was skipped."""

    columns: list[tuple[str, ColumnCells]]
    rows: np.ndarray
    notes: list[str]


class _Head:
    """The first rows that hold anything, with each cell classed as a value, a word or neither."""

    def __init__(self, grid: Grid, rows: np.ndarray, filled: np.ndarray) -> None:
        width = filled.shape[1]
        self.rows = rows[:_HEAD_ROWS]
        self.filled = filled[self.rows]
        text = narrowed(grid.text.take((self.rows[:, None] * width + np.arange(width)).ravel()))
        self.value = matches(text, _VALUE).reshape(-1, width)
        self.word = ~self.value & ~ColumnCells(text, np.empty(0)).missing.reshape(-1, width)
        self.counts = self.filled.sum(axis=1)
        values, words = self.value[1:].sum(axis=0), self.word[1:].sum(axis=0)
        self.numeric = (values > 0) & (values >= words)


def find_layout(grid: Grid, style: NumberStyle, header_row: int | None) -> Layout:
    """Tell the header and the data from titles, units, totals and footnotes."""
    filled = grid.filled()
    used = np.flatnonzero(filled.any(axis=1))
    if not len(used):
        raise TableError(f"{grid.source} is empty. Check that the data were saved.")
    _check_delimiter(grid, used)
    if header_row is None:
        counts = filled[used].sum(axis=1)
        full = np.sort(counts)[-3:][0]  # A remark or two beside the table must not count.
        first_wide = np.argmax(2 * counts > full)
        header = _find_header(grid, _Head(grid, used[first_wide:], filled))
    elif (header := header_row - 1) not in used:
        raise TableError(
            f"{grid.source}, row {header_row} is empty. "
            "Set `header_row` to the row of column names, counted from 1."
        )

    head = _Head(grid, used[used >= header], filled)
    numeric = head.numeric
    rows = used[used > header]
    skipped = {"above the header": used[used < header]}
    if len(rows) > 1 and _is_units_row(grid.row(rows[0]), head.value[1], numeric):
        skipped["of units"], rows = rows[:1], rows[1:]
    end = _end_of_data(grid, rows, filled, numeric)
    skipped["of notes below the table"], rows = rows[end:], rows[:end]
    if not len(rows):
        raise TableError(
            f"{grid.source} has no data below the column names in row {header + 1}. "
            "Check that the data were saved."
        )

    summaries = _find_summary_rows(grid, rows, filled, numeric, style)
    skipped["of totals or statistics"], rows = rows[summaries], rows[~summaries]
    notes = [_skip_note(grid, what, found) for what, found in skipped.items() if len(found)]
    _check_field_counts(grid, header, rows, filled)
    names = _names(grid, header, filled[rows].any(axis=0))
    empty = np.setdiff1d(np.arange(rows[0], rows[-1]), used)
    if len(names) == 1:  # There an empty row is a missing value.
        rows = np.union1d(rows, empty)
    elif len(empty):
        notes.append(f"Skipped {counted(len(empty), 'empty row')}: {at_rows(empty + 1)}.")
    return Layout([(name, grid.column(j, rows)) for j, name in names.items()], rows + 1, notes)


def _find_header(grid: Grid, head: _Head) -> int:
    """The fullest row of words above the first full row of data."""
    typical = np.median(head.counts)
    gaps = np.diff(head.rows, append=head.rows[-1]) > 1
    has_value = head.value[:, head.numeric].any(axis=1)

    def fullness(row: int) -> tuple[int, int]:
        # The first column of an exported table often has no name.
        cells = [cell for cell in grid.row(head.rows[row])[1:] if cell]
        return len(cells), len(set(cells))

    best = 0
    for row in range(1, len(head.rows) if head.numeric.any() else 0):
        if has_value[row]:
            if head.counts[row] >= typical:
                break
        elif head.word[row, head.numeric].any():
            lead = grid.row(head.rows[best])[0]
            is_preamble = (
                # A label and its value, set off by an empty row.
                (head.counts[best] <= 2 and gaps[best:row].any() and not gaps[row])
                or lead.endswith((":", "："))
                or lead.startswith(("#", "sep=", "```"))
            )
            if fullness(row) > fullness(best) or (is_preamble and fullness(row) == fullness(best)):
                best = row

    header = int(head.rows[best])
    names = np.array(grid.row(header), object)[head.numeric]
    if len(names) and not head.word[best, head.numeric].any() and any(names) and not _axis(names):
        raise TableError(
            f"{grid.source}, row {header + 1} holds values ({listed(list(names), 3)}) where column "
            "names should be. Add a row of names, or point to it with `header_row`."
        )
    return header


def _axis(names: np.ndarray) -> bool:
    """Whether numeric names run evenly, like the wavelengths of a spectrum."""
    try:
        steps = np.diff([float(name.replace(",", ".")) for name in names if name])
    except ValueError:
        return False
    return len(steps) >= 9 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.1, atol=0)


def _is_units_row(cells: list[str], is_value: np.ndarray, numeric: np.ndarray) -> bool:
    units = np.array([cell in DASHES or cell not in MISSING_VALUE for cell in cells])
    return bool(
        (units & numeric).any()
        and not (is_value & numeric).any()
        and all(_UNIT_OF_TEXT.fullmatch(cells[j]) for j in np.flatnonzero(~numeric))
    )


def _end_of_data(grid: Grid, rows: np.ndarray, filled: np.ndarray, numeric: np.ndarray) -> int:
    """The count of rows before the footnotes: lone remarks at the left of the table."""
    columns = np.flatnonzero(filled[rows].any(axis=0))
    end = len(rows)
    while end > 1 and len(columns) > 1:
        row = rows[end - 1]
        if filled[row].sum() > 1 or not filled[row, columns[0]]:
            break
        text = grid.row(row)[columns[0]]
        is_prose = text.startswith(("#", "*", "```")) or re.search(r"[:：]|\S \S+ \S", text)
        stands_apart = numeric[columns[0]] or row - rows[end - 2] > 1
        is_value = matches(pa.array([text]), _VALUE)[0]
        if text in MISSING_VALUE or is_value or not (is_prose or stands_apart):
            break
        end -= 1
    return end


def _names(grid: Grid, header: int, has_data: np.ndarray) -> dict[int, str]:
    """The name of each column that has a name or data."""
    names_above = [" ".join(name.split()) for name in grid.row(header)]
    names_above[0] = names_above[0].removeprefix("# ")  # as numpy.savetxt writes headers
    above = grid.row(header - 1) if header else [""] * len(names_above)
    group = ""
    repeats = Counter(names_above)
    names = {}
    for j, name in enumerate(names_above):
        group = above[j] or group  # A merged heading has its text in its first cell.
        if name and repeats[name] > 1:
            names[j] = f"{group} {name}".strip()
        elif name or has_data[j]:
            # The cell above the first column is more often a title than a name.
            names[j] = name or (j and above[j]) or UNNAMED.format(j + 1)
    return names


def _check_delimiter(grid: Grid, used: np.ndarray) -> None:
    if grid.delimiter != "," or len(used) < 2:
        return
    lines = ["".join(grid.row(row)) for row in (used[0], *used[-20:])]
    for other in ";\t":
        if len({line.count(other) for line in lines}) == 1 and other in lines[0]:
            raise TableError(
                f"{grid.source}, row {used[0] + 1}: both ',' and {other!r} could separate the "
                "columns. Set `delimiter`."
            )


def _check_field_counts(grid: Grid, header: int, rows: np.ndarray, filled: np.ndarray) -> None:
    """Refuse lines whose values may have slipped into the wrong columns."""
    if grid.field_counts is None:
        return
    named = np.flatnonzero(filled[header])[-1] + 1
    counts = grid.field_counts[rows]
    wrong = (counts < named) | filled[rows, grid.field_counts[header] :].any(axis=1)
    if wrong.any():
        raise TableError(
            f"{grid.source}, row {rows[wrong][0] + 1} has {counted(counts[wrong][0], 'field')}, "
            f"but the header in row {header + 1} has {named}. Give each row one field for each "
            f"column, and put text that holds {grid.delimiter!r} in double quotes."
        )


def _skip_note(grid: Grid, what: str, rows: np.ndarray) -> str:
    sample = " | ".join(cell for cell in grid.row(rows[0]) if cell)
    return f"Skipped {counted(len(rows), 'row')} {what}: {at_rows(rows + 1)} ({quoted(sample)})."


def _find_summary_rows(
    grid: Grid, rows: np.ndarray, filled: np.ndarray, numeric: np.ndarray, style: NumberStyle
) -> np.ndarray:
    """Which of the rows summarise the others, and would pass for extreme measurements.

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
    row: np.ndarray, above: np.ndarray, statistic: Callable[..., float], strict: bool = False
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
