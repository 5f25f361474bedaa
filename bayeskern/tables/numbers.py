"""Numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12), 12-, 12% and $12."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayeskern.tables.cells import ColumnCells, matches, narrowed

# Any three capitals could start a part number, so the codes are listed.
_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN"
    "|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
CURRENCY = rf"(?:[A-Z]{{1,2}})?\p{{Sc}}|{_CODES}|Rs\.?|Rp|kr\.?|zł|Kč|元"
_SYMBOL = f"(?:%|{CURRENCY})"


def _pattern(decimal: str, group: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+"
    if group == ",":  # lakhs and crores
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"
    return rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class AmbiguousCell(Exception):
    """A cell has two readings, and nothing in the file says which is meant."""

    def __init__(self, position: int, advice: str) -> None:
        super().__init__(advice)
        self.position = position


@dataclass(frozen=True)
class NumberStyle:
    """The decimal mark to assume for 1.234 and for 1,234, where their column gives no clue."""

    with_point: str | None = "."
    with_comma: str | None = None
    forced: bool = False

    @property
    def mark(self) -> str | None:
        """The decimal mark, if it was given or the file shows it."""
        return self.with_comma


def find_style(text: pa.Array, delimiter: str | None, decimal: str | None) -> NumberStyle:
    """Learn the decimal mark from the typed cells of a whole file."""
    if decimal is not None:
        return NumberStyle(decimal, decimal, forced=True)
    if delimiter != ";" and not pc.any(pc.match_substring(text, ",")).as_py():
        return NumberStyle()
    point, comma = (matches(text, _NUMBER[mark]) for mark in ".,")
    points, commas = np.sum(point & ~comma), np.sum(comma & ~point)
    if points > 10 * commas:
        return NumberStyle(".", ".")
    if commas > 10 * points:
        return NumberStyle(",", ",")
    # Semicolons hint at a country where 1.234 is over a thousand.
    return NumberStyle(None if commas or delimiter == ";" else ".", None)


def parse_numbers(cells: ColumnCells, style: NumberStyle) -> np.ndarray:
    """Each cell's value, or NaN where it is not a finite number."""
    values = cells.stored.copy()
    typed = np.flatnonzero(np.isnan(values) & ~cells.missing)
    if len(typed):
        text = cells.text if len(typed) == len(values) else cells.text.take(typed)
        try:
            values[typed] = _parse(text, style)
        except AmbiguousCell as ambiguity:
            ambiguity.position = int(typed[ambiguity.position])
            raise
    return np.where(np.isfinite(values), values, np.nan)


def _parse(text: pa.Array, style: NumberStyle) -> np.ndarray:
    if style.with_point == ".":
        try:
            return text.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass  # Some cell is not a plain number.

    text, symbols = _undecorated(narrowed(text))
    valid = {mark: matches(text, _NUMBER[mark]) for mark in ".,"}
    mark = _decimal_mark(text, valid, style)
    for old, new in (("," if mark == "." else ".", ""), (" ", ""), ("'", ""), (",", ".")):
        text = pc.replace_substring(text, old, new)
    values = np.full(len(text), np.nan)
    values[valid[mark]] = text.filter(valid[mark]).cast(pa.float64()).to_numpy()

    if symbols is not None and valid[mark].any():
        # 15 among 12% and 20%, or €5 among dollars, has no safe reading.
        kinds, counts = np.unique(symbols[valid[mark]], return_counts=True)
        values[(symbols != kinds[counts.argmax()]) & (values != 0)] = np.nan
        values[symbols == "%"] /= 100
    return values


def _undecorated(text: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
    """The text with a leading minus for every negative, and each cell's % or currency sign."""
    if not matches(text, rf".*(?:{_SYMBOL}|\().*|.*-").any():
        return text, None
    symbols = pc.replace_substring_regex(text, r"\d[eE]|[\d.,'() +-]", "")
    for pattern, replacement in (
        (rf"^(?:{CURRENCY}) *-+$|^-+ *(?:{CURRENCY})$", "0"),  # as accountants write it
        (rf"^([(+-]?){_SYMBOL} *", r"\1"),
        (rf" *{_SYMBOL}(\)?)$", r"\1"),
        (r"^\((.*)\)$", r"-\1"),
        (r"^(.+)-$", r"-\1"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text, symbols.to_numpy(zero_copy_only=False)


def _decimal_mark(text: pa.Array, valid: dict[str, np.ndarray], style: NumberStyle) -> str:
    points, commas = np.sum(valid["."] & ~valid[","]), np.sum(valid[","] & ~valid["."])
    if style.forced:
        return str(style.with_point)
    if points or commas:
        return "." if points >= commas else ","
    for sign, assumed in ((",", style.with_comma), (".", style.with_point)):
        doubtful = valid["."] & pc.match_substring(text, sign).to_numpy(zero_copy_only=False)
        if doubtful.any():
            if assumed is None:
                raise AmbiguousCell(
                    int(doubtful.argmax()),
                    f"could use {sign!r} as a decimal mark or between thousands. "
                    "Set `decimal` to '.' or ','.",
                )
            return assumed
    return "."
