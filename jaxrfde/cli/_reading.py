"""Finds the table in a file, and columns in the table. What could be misread is refused."""

import dataclasses
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from jaxrfde.cli import _parsing
from jaxrfde.cli._options import Layout
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import NUMBER, tell
from jaxrfde.tables._inference import IGNORE, KINDS

_TITLE = "if a title is above the header, use --skip-rows"
_TITLE_ROWS = 20


def default_names(d: int) -> list[str]:
    return [f"x{j + 1}" for j in range(d)]


def read_sheet(path: Path, layout: Layout) -> Sheet:
    """Rows count from 1."""
    cells, may_have_title = _parsing.parse(path, layout), not layout.skip_rows
    if _parsing.is_parquet(path):
        layout, may_have_title = dataclasses.replace(layout, decimal=".", thousands=None), False
    is_filled = np.asarray(cells.apply(lambda own: own.fillna("").str.strip() != ""), bool)
    if not is_filled.any():
        raise ValueError(f"cannot read {path}: it is empty")
    first = _title_rows(is_filled) if may_have_title and layout.header is not False else 0
    if is_filled[:first].any():
        tell(f"Skipped {first} row(s) above the header of {path}")
    is_blank = ~is_filled[first:].any(1)
    if is_blank.any():
        tell(f"Skipped {is_blank.sum()} blank row(s) of {path}")
    cells = cells.iloc[first:].loc[~is_blank, is_filled[first:].any(0)]
    _check_rows(path, cells, layout)
    names = default_names(cells.shape[1])
    if layout.header is not False:
        names, cells = _names(path, cells.iloc[0].str.strip(), layout), cells.iloc[1:]
    if cells.empty:
        raise ValueError(f"{path} has no rows")
    cells = cells.set_axis(names, axis=1).set_axis(range(1, len(cells) + 1))
    return Sheet(cells.drop(columns=find_columns(cells, layout.drop or [])), layout)


def _title_rows(is_filled: np.ndarray) -> int:
    """They fill at most half the table's width. A header that is blank over an index is none."""
    counts, first = is_filled.sum(1), is_filled.any(0).argmax()
    is_title = (counts == 0) | ((2 * counts <= counts.max()) & is_filled[:, first])
    return int(is_title[:_TITLE_ROWS].argmin())


def _check_rows(path: Path, cells: pd.DataFrame, layout: Layout) -> None:
    fields = np.asarray(cells.notna().sum(axis=1))
    if (fields != fields[0]).any():
        row = (fields != fields[0]).argmax()
        place = f"row {row + (layout.header is False)} has {fields[row]} field(s)"
        advice = f"correct it, check --sep and --decimal, or {_TITLE}"
        raise ValueError(f"in {path}, {place} where the first line has {fields[0]}; {advice}")
    if layout.sep is None and len(cells) > 1 and cells.shape[1] > 1:
        semicolons = sum(own.head(100).str.count(";") for _, own in cells.items())
        if np.ptp(np.asarray(semicolons)) == 0 and np.asarray(semicolons)[0]:
            raise ValueError(f"{path} could be separated by ';' or not; set --sep")


def _names(path: Path, header: pd.Series, layout: Layout) -> list[str]:
    is_number = header.str.replace(",", ".").str.fullmatch(NUMBER)
    if layout.header is None and is_number.any() and not _parsing.is_parquet(path):
        advice = "use --no-header, or if they are names, --header"
        raise ValueError(f"the first row of {path} holds numbers; {advice}")
    names = pd.Index([name or f"Unnamed: {j}" for j, name in enumerate(header)])
    if names.has_duplicates:
        raise ValueError(f"{path} has two columns named {names[names.duplicated()][0]!r}")
    return list(names)


def find_column(own: Iterable[str], name: str) -> str | None:
    """The table's spelling of the name, which may be in another case."""
    own = list(own)
    alike = [other for other in own if other.strip().casefold() == name.strip().casefold()]
    return name if name in own else alike[0] if len(alike) == 1 else None


def find_columns(own: Iterable[str], names: Iterable[str]) -> list[str]:
    own, found = list(own), []
    for name in names:
        match = find_column(own, name)
        if match is None or (match != name and match in names):
            raise ValueError(f"there is no column {name!r} among {own}")
        found.append(match)
    return found


def _chosen_columns(cells: pd.DataFrame, names: list[str] | None, kept: list[str]) -> list[str]:
    """Those named, or else all but an index; and in any case those to be kept."""
    if names:
        return list(dict.fromkeys(find_columns(cells, names) + kept))
    if cells.columns.empty:
        raise ValueError("--drop leaves no columns")
    first = cells.columns[0]
    lags = np.asarray(pd.to_numeric(cells[first], errors="coerce"), float) - cells.index
    counts_rows = len(cells) > 4 and lags[0] in (-1, 0) and (lags == lags[0]).all()
    if (counts_rows or first == "Unnamed: 0") and first not in kept and cells.shape[1] > 1:
        advice = f"To model it, use --kind {shlex.quote(first + '=number')}"
        tell(f"Column {first!r} is left out, since it looks like an index. {advice}")
        return list(cells)[1:]
    return list(cells)


def read_frame(
    sheet: Sheet, column: list[str] | None, kind: list[str] | None, targets: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The columns to model, and the kinds that were declared for them."""
    kinds = read_pairs("--kind", kind or [], list(sheet.cells))
    for name, own in kinds.items():
        if own not in KINDS:
            raise ValueError(f"the kind of {name!r} must be one of {', '.join(KINDS)}; got {own!r}")
    names = _chosen_columns(sheet.cells, column, [*targets, *kinds])
    names = [name for name in names if kinds.get(name) != IGNORE]
    return sheet.frame(names, kinds), {name: kinds[name] for name in names if name in kinds}


def complete_rows(frame: pd.DataFrame) -> pd.DataFrame:
    complete = frame.dropna()
    if complete.empty:
        raise ValueError("every row has a missing cell")
    if len(complete) < len(frame):
        tell(f"Left out {len(frame) - len(complete)} row(s) with a missing cell")
    return complete


def read_pairs(flag: str, texts: list[str], names: list[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        starts = [f"({re.escape(name)})=(.*)" for name in names if "=" in name]
        matches = (re.fullmatch(own, text, re.DOTALL) for own in (*starts, "(.+?)=(.*)"))
        if not (found := next(filter(None, matches), None)):
            raise ValueError(f"{flag} takes a column's name, then =, then a value; got {text!r}")
        pairs[find_columns(names, [found[1]])[0]] = found[2]
    return pairs
