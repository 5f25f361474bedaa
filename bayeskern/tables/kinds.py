"""What a column holds: numbers, times or labels, and which of its cells hold nothing."""

import re
import unicodedata
from string import ascii_letters, digits
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from bayeskern.tables.cells import MISSING_TEXT, ColumnCells, matches, narrowed
from bayeskern.tables.numbers import CURRENCY
from bayeskern.tables.times import COMPACT_DATE, TIME

Kind = Literal["number", "time", "category"]

_QUANTITY = r"[<>~≈≤≥]? ?[+-]?\d[\d.,]*(?: ?[^\d\s][^\d]{0,11}[23]?| ?± ?[\d.,]+)?"
LIMIT = r"[<>≤≥]=? ?(?:[\d.,]+(?:e-?\d+)?|lo[dq]|m?dl)|n\.?d\.?|b[dq]l|lo[dq]|not detected|trace"
ABBREVIATED = rf"-?(?:{CURRENCY}) ?\d[\d.,]* ?(?:k|m|mm|mn|b|bn)"
_NARROW = {ord(sign) + 0xFEE0: sign for sign in ascii_letters + digits}  # from full width
_REGIONS = {"EU", "APAC", "EMEA", "LATAM", "APJ", "ANZ", "MEA", "MENA"}
_SENTINEL = re.compile(r"-?99+\.(?:0|9+|25)|-9\.(?:0|9+)|-(?:777+|888+|32768)\.0")


def likely_kind(cells: ColumnCells, is_number: np.ndarray, present: np.ndarray) -> Kind:
    """The kind that most of a column's cells have."""
    if 2 * is_number.sum() >= present.sum():
        return _kind_of_digits(cells, present)
    text = narrowed(cells.text.filter(present))
    if 2 * matches(text, TIME).sum() >= len(text):
        return "time"
    # Many copies of one remark ("<0.01", "not measured") do not make numbers into categories,
    # and nor does a unit typed after each of them.
    distinct, n_numbers = text.unique(), pc.count_distinct(cells.text.filter(is_number)).as_py()
    n_limits = matches(distinct, LIMIT).sum()
    if 2 * (n_numbers + matches(distinct, ABBREVIATED).sum()) > len(distinct):
        return "number"
    if n_numbers and n_numbers + n_limits == len(distinct):
        return "number"
    if len(distinct) > 10 and 2 * matches(distinct, _QUANTITY).sum() > len(distinct):
        return "number"
    return "category"


def _kind_of_digits(cells: ColumnCells, present: np.ndarray) -> Kind:
    """20231231 is a date, and 02134 a code."""
    first = cells.text[int(present.argmax())].as_py()
    if not (present.any() and first.isdigit() and len(first) > 2):
        return "number"
    text = cells.text.filter(present)
    if matches(text, COMPACT_DATE).all():
        return "time"
    is_padded = matches(text, r"0\d\d+").any() and matches(text, r"\d{3,}(?:-\d+)?").all()
    return "category" if is_padded else "number"


def sentinels(values: np.ndarray, least: int) -> tuple[float, ...]:
    """Codes for "no reading", such as -99.99, that occur so often and lie apart from the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ends = {*range(min(2, len(distinct))), *range(max(len(distinct) - 2, 0), len(distinct))}
    texts = {i: np.format_float_positional(distinct[i], 4, trim="0") for i in sorted(ends)}
    found = [i for i, text in texts.items() if _SENTINEL.fullmatch(text)]
    rest = np.delete(distinct, found)
    if len(rest) < 2:
        return ()
    low, high, reach = rest[0], rest[-1], 2 * np.ptp(rest)
    return tuple(
        float(value)
        for value, count in zip(distinct[found], counts[found], strict=True)
        if count >= least and (not low - reach < value < high + reach or value <= -99 < 0 <= low)
    )


def labels_of(cells: ColumnCells) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's label, and whether it is missing."""
    coded = cells.text.dictionary_encode()
    typed = [_label(text) for text in coded.dictionary.to_pylist()]
    words = {label for label in typed if label[-1:].isalpha()}
    labels = np.array([bare if (bare := unstopped(t)) in words else t for t in typed], object)
    others = set(labels).difference(MISSING_TEXT)
    # Among regions it is North America, and among countries Namibia.
    are_countries = len(others) > 4 and all(re.fullmatch("[A-Z]{2}", label) for label in others)
    kept = "NA" if are_countries or others & _REGIONS else None
    missing = np.array([label in MISSING_TEXT and label != kept for label in labels])
    return labels[codes := coded.indices.to_numpy()], missing[codes]


def unstopped(label: str) -> str:
    """A label without the full stop that someone may have typed after it."""
    return label.rstrip(".。")


def _label(text: str) -> str:
    """One spelling for a label, whichever program saved it."""
    text = text.translate(_NARROW)
    if text.lower() in ("true", "false"):
        return text.lower()
    if whole := re.fullmatch(r"(-?\d+)[.,]00?", text):
        return whole[1]
    return " ".join(unicodedata.normalize("NFC", text).split())
