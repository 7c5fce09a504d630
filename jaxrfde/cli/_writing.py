"""Writes tables and messages, in which a user's text stays text."""

import re
import sys

import numpy as np
import pandas as pd
from rich.console import Console

NUMBER = r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*"
_FORMULA = r"[\t\r]|\s*[=+\-@]"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def tell(message: str) -> None:
    console.print(printable(message))


def printable(text: str) -> str:
    """Spells out what a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return cells.mask(cells.str.match(_FORMULA) & ~cells.str.fullmatch(NUMBER), "'" + cells)


def digits(values: np.ndarray) -> np.ndarray:
    """The shortest text for each number. Float32 results get no digits that they lack."""
    narrow = values.astype(np.float32)
    is_narrow = np.array_equal(narrow, values, equal_nan=True)
    return np.where(np.isnan(values), "", (narrow if is_narrow else values).astype(str))


def write_csv(cells: pd.DataFrame, has_header: bool = True, **added: np.ndarray) -> None:
    """Text cells, then columns of numbers, to standard output."""
    if taken := sorted(set(added) & set(cells)):
        raise ValueError(f"there is a column {taken[0]!r} already; use --drop {taken[0]}")
    names, table = as_text(cells.columns.to_series()), cells.apply(as_text)
    if sys.stdout.isatty():
        names, table = names.map(printable), table.map(printable)
    table = table.set_axis(names, axis=1).assign(**{k: digits(v) for k, v in added.items()})
    # With CRLF, a cell that holds either character is quoted.
    table.to_csv(
        sys.stdout.buffer, header=has_header, index=False, encoding="utf-8", lineterminator="\r\n"
    )
