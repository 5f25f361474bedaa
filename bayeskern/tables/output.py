"""Writing tables, with users' text kept as text."""

import os
import re
from typing import TextIO

import pandas as pd

from bayeskern.support.folders import replacing
from bayeskern.tables.errors import TableError

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(?:\.\d+)?")


def write_csv(frame: pd.DataFrame, file: str | os.PathLike[str] | TextIO) -> None:
    """Write a frame without its index, so that no cell runs as a formula in a spreadsheet.

    Names and text that begin with ``=``, ``+``, ``-`` or ``@`` get a leading apostrophe.
    Control characters, which would act on a terminal, are spelt out.

    Parameters
    ----------
    frame : DataFrame
        Missing values become empty cells.
    file : path or text stream
        A path is replaced atomically. It is UTF-8, with the byte-order mark that Excel needs if
        any text is not ASCII.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayeskern as bk
    >>> import sys
    >>> bk.io.write_csv(pd.DataFrame({"note": ["=1+1"], "value": [-2.5]}), sys.stdout)
    note,value
    '=1+1,-2.5
    """
    safe = frame.set_axis(range(frame.shape[1]), axis="columns")
    for position in safe.select_dtypes(exclude=["number", "bool", "datetime"]):
        safe[position] = safe[position].astype(object).map(_inert)
    header = [_inert(str(name)) for name in frame.columns]
    text = safe.to_csv(index=False, header=header, lineterminator="\n")
    if not isinstance(file, str | os.PathLike):
        file.write(text)
        return
    try:
        with replacing(file) as draft:
            draft.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig")
    except OSError as error:
        raise TableError(
            f"{file} cannot be written: {error.strerror}. Check the folder, and that no "
            "spreadsheet has the file open."
        ) from error


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        cell = "'" + cell
    # An unquoted carriage return would start a new row.
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", re.sub(r"\r\n?", "\n", cell))
