"""Writes tables and messages, in which a user's text stays text."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import Progress

from jaxrfde._core.names import printable

NUMBER = r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*"
SPACES = " \u00a0\u202f'’"  # between thousands
UNITS = "$€£¥₹%"
TEXT = pd.StringDtype("pyarrow")
_FORMULA = r"(?:[\t\r]|\s*[=+\-@])"
_AMOUNT = rf"(?:{NUMBER}|\s*[+-][0-9.,{SPACES}{UNITS}]*)"  # a sign, but nothing to run

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Spelling(NamedTuple):
    """How a column's cells are written, so that a filled one looks like the rest."""

    time_format: str | None = None
    mark: str = "."
    unit: str = ""


def tell(message: str) -> None:
    console.print(printable(message))


def with_bar(title: str, batches: Iterable[Any], total: int | None) -> Iterator[Any]:
    """Shows how many rows are done, from the second batch on."""
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    task, done = bar.add_task(title, total=total), 0
    try:
        for batch in batches:
            if done and console.is_terminal:
                bar.start()
            yield batch
            bar.update(task, completed=(done := done + len(batch)))
    finally:
        if bar.live.is_started:
            bar.stop()


def about(cells: Any, problem: str) -> str:
    """A message that names the first of these cells of a column."""
    return f"{cells.iloc[0]!r} in row {cells.index[0]} of column {cells.name!r} {problem}"


def stray(cells: Any, problem: str) -> ValueError:
    flags = (f"--kind {shlex.quote(f'{cells.name}={kind}')}" for kind in ("category", "ignore"))
    advice = f"correct it, or when fitting use {' or '.join(flags)}"
    return ValueError(about(cells, f"{problem}; {advice}"))


def as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return cells.mask(_is_formula(cells), "'" + cells)


def from_text(cells: pd.Series) -> pd.Series:
    """Undoes `as_text`."""
    text = cells.astype(TEXT)
    is_marked = text.str.startswith("'", na=False)
    return cells.mask(is_marked & _is_formula(text), text.str[1:]) if is_marked.any() else cells


def _is_formula(cells: pd.Series) -> pd.Series:
    """After any apostrophes, so that a label which has its own reads back with them."""
    bare = cells.str.lstrip("'")
    return bare.str.match(_FORMULA, na=False) & ~bare.str.fullmatch(_AMOUNT, na=False)


def spelled(values: Any) -> np.ndarray:
    """A model's results as text."""
    return as_read(pd.Series(values)).to_numpy(object)


def spelled_like(values: pd.Series, spelling: Spelling | None) -> np.ndarray:
    """A model's results, to go among the cells of a column."""
    if spelling is None:
        return spelled(values)
    form, mark, unit = spelling
    if form:
        write = lambda time: time.strftime(form) if hasattr(time, "strftime") else time
        return spelled(values.map(write, na_action="ignore"))
    numbers = spelled((values.astype(float) * 100).round(10) if unit == "%" else values)
    before, after = ("", unit) if unit in ("€", "%") else (unit, "")
    return np.array([number and before + number.replace(".", mark) + after for number in numbers])


def as_read(cells: pd.Series) -> pd.Series:
    """Cells as text, with every digit. Whole numbers have no point, and dates no midnight."""
    if cells.dtype == object:
        cells = pd.Series([_plain(cell) for cell in cells], cells.index, object, cells.name)
    text = cells if cells.dtype == TEXT else cells.astype(str).astype(TEXT)
    return (text.str.removesuffix(".0") if cells.dtype.kind == "f" else text).mask(cells.isna(), "")


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell.tolist()) if isinstance(cell, np.ndarray) else cell
