"""Writes tables and messages, in which a user's text stays text."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

NUMBER = r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*"
TEXT = pd.StringDtype("pyarrow")
_FORMULA = r"(?:[\t\r]|\s*[=+\-@])"
_SCORES = "log_prob", "anomaly_score", "p_value"  # a reader must never get stale ones
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def tell(message: str) -> None:
    console.print(printable(message))


def printable(text: str) -> str:
    """Spells out what a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return cells.mask(_is_formula(cells), "'" + cells)


def from_text(cells: pd.Series) -> pd.Series:
    """Undoes `as_text`."""
    is_marked = cells.str.startswith("'", na=False)
    return cells.mask(is_marked & _is_formula(cells), cells.str[1:]) if is_marked.any() else cells


def _is_formula(cells: pd.Series) -> pd.Series:
    """After any apostrophes, so that a label which has its own reads back with them."""
    bare = cells.str.lstrip("'")
    return bare.str.match(_FORMULA, na=False) & ~bare.str.fullmatch(NUMBER, na=False)


def digits(values: np.ndarray) -> np.ndarray:
    """The shortest text for each number. Float32 results get no digits that they lack."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    is_narrow = np.array_equal(narrow, values, equal_nan=True)
    return np.where(np.isnan(values), "", (narrow if is_narrow else values).astype(str))


def spelled(values: Any, date_format: str | None = None) -> np.ndarray:
    """Any column's cells as text. Whole numbers have no point, and dates no midnight."""
    cells = pd.Series(values)
    if cells.dtype.kind == "f":
        x = cells.to_numpy(na_value=np.nan)
        if (np.nan_to_num(x) % 1 != 0).any() or (abs(x) > 2**53).any():
            return digits(x)
        cells = cells.astype("Int64")
    elif cells.dtype.kind == "M" and date_format:
        cells = cells.dt.strftime(date_format)
    return np.where(cells.isna(), "", np.asarray(cells.astype(str), object))


def write_csv(cells: pd.DataFrame, added: Mapping[Any, Any], has_header: bool = True) -> None:
    """Text cells, and then more columns of text, to standard output."""
    table = cells.copy()
    for name, column in added.items():
        name = str(name)
        if name in table and name in _SCORES:
            raise ValueError(f"there is a column {name!r} already; use --drop {name}")
        while name in table:
            tell(f"There is a column {name!r} already, so the new one gains an underscore")
            name += "_"
        table[name] = column
    names, table = as_text(table.columns.to_series()), table.astype(TEXT).apply(as_text)
    if sys.stdout.isatty():
        names, table = names.map(printable), table.map(printable)
    table = table.set_axis(names, axis=1)
    # With CRLF, a cell that holds either character is quoted.
    table.to_csv(
        sys.stdout.buffer, header=has_header, index=False, encoding="utf-8", lineterminator="\r\n"
    )
