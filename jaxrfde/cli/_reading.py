"""Reads a table. Pandas parses it; what could be misread is refused, with the flag to settle it."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import NUMBER, as_text, tell

_MISSING = ["", "na", "n/a", "nan", "null", "#n/a"]
_SEPARATORS = {";": "';'", "\t": "tab", ",": ",", "|": "'|'"}
_TITLE = "if a title is above the header, use --skip-rows"


def default_names(d: int) -> list[str]:
    return [f"x{j + 1}" for j in range(d)]


def read_cells(path: Path, layout: Layout) -> pd.DataFrame:
    """Every cell as text, so that what passes through is unchanged. Rows count from 1."""
    cells = _parse(path, layout)
    is_empty = cells.apply(lambda column: column.str.strip() == "")
    if np.all(is_empty):
        raise ValueError(f"{path} is empty")
    is_blank = np.asarray(is_empty.all(axis=1))
    if is_blank.any():
        tell(f"Skipped {is_blank.sum()} blank row(s) of {path}")
    cells = cells.loc[~is_blank, ~np.asarray(is_empty.all(axis=0))]
    names = default_names(cells.shape[1])
    if layout.header is not False:
        names, cells = _names(path, cells.iloc[0].str.strip(), layout), cells.iloc[1:]
    if cells.empty:
        raise ValueError(f"{path} has no rows")
    cells = cells.set_axis(names, axis=1).set_axis(range(1, len(cells) + 1))
    cells = cells.drop(columns=find_columns(cells, layout.drop or []))
    if layout.decimal == ".":
        return cells
    return pd.DataFrame({j: _with_points(column, layout.decimal) for j, column in cells.items()})


def _parse(path: Path, layout: Layout) -> pd.DataFrame:
    """The header, if there is one, is the first row."""
    suffixes = path.name.lower().split(".")
    sep = {None: "\t" if "tsv" in suffixes[1:] else ",", "tab": "\t", "\\t": "\t"}.get(layout.sep)
    try:
        if suffixes[-1] in ("parquet", "pq"):
            table = pd.read_parquet(path)
            table = table.reset_index(drop=not any(table.index.names)).astype("string").fillna("")
            return pd.concat([table.columns.to_frame().T.astype(str), table], ignore_index=True)
        return pd.read_csv(
            path,
            sep=sep or layout.sep,
            header=None,
            dtype=str,
            na_filter=False,
            skiprows=layout.skip_rows,
            encoding=layout.encoding,
        )
    except UnicodeError:
        raise ValueError(f"{path} is not {layout.encoding} text; set --encoding") from None
    except pd.errors.ParserError as error:
        advice = f"check --sep and --decimal, or {_TITLE}"
        raise ValueError(f"{path} has uneven rows: {advice} ({str(error).strip()})") from None
    except Exception as error:  # decompressors and codecs share no base class
        raise ValueError(f"cannot read {path}: {error}") from None


def _with_points(cells: pd.Series, mark: str) -> pd.Series:
    pointed = cells.str.replace(mark, ".")
    is_ambiguous = cells.str.fullmatch(NUMBER) & cells.str.contains(".", regex=False)
    if is_ambiguous.any():
        value = cells[is_ambiguous].iloc[0]
        advice = f"remove any thousands separators, or {_drop(str(cells.name))}"
        raise ValueError(f"{value!r} has a point, but --decimal is {mark!r}; {advice}")
    return pointed.where(pointed.str.fullmatch(NUMBER), cells)


def _names(path: Path, header: pd.Series, layout: Layout) -> list[str]:
    if len(header) == 1 and layout.sep is None:
        for mark, flag in _SEPARATORS.items():
            if mark in header.iloc[0]:
                advice = f"use --sep {flag}, and for decimal commas --decimal ','"
                raise ValueError(f"{path} seems to be separated by {mark!r}; {advice}")
    if (
        layout.header is None
        and header.str.replace(layout.decimal, ".").str.fullmatch(NUMBER).any()
    ):
        advice = "use --no-header, or if they are names, --header"
        raise ValueError(f"the first row of {path} holds numbers; {advice}")
    names = pd.Index([name or f"Unnamed: {j}" for j, name in enumerate(header)])
    if names.has_duplicates:
        raise ValueError(f"{path} has two columns named {names[names.duplicated()][0]!r}")
    return list(names)


def find_columns(cells: pd.DataFrame, names: list[str]) -> list[str]:
    """The table's own names for these, which may have gained an apostrophe when written."""
    written = as_text(pd.Series(names, dtype=str))
    found = [name if name in cells else other for name, other in zip(names, written, strict=True)]
    for name, own in zip(names, found, strict=True):
        if own not in cells:
            raise ValueError(f"there is no column {name!r} among {list(cells)}; {_TITLE}")
    return found


def chosen_columns(cells: pd.DataFrame, names: list[str] | None) -> list[str]:
    """Those named, or else all of them, unless one looks like an index."""
    if names:
        return find_columns(cells, list(dict.fromkeys(names)))
    if cells.columns.empty:
        raise ValueError("--drop leaves no columns")
    for name in cells:
        if name.startswith("Unnamed: "):
            raise ValueError(f"a column has no name; if it is an index, {_drop(name)}; {_TITLE}")
    first = cells.columns[0]
    steps = np.diff(np.asarray(pd.to_numeric(cells[first], errors="coerce"), float))
    if len(steps) > 3 and (steps == 1).all():
        raise ValueError(f"column {first!r} counts the rows; {_drop(first)}, or choose by --column")
    return list(cells)


def numbers(cells: pd.DataFrame, names: list[str]) -> np.ndarray:
    """`(n, d)`, with NaN for a missing cell."""
    columns, faults = [], {}
    for name in names:
        text = cells[name].str.strip()
        columns.append(np.asarray(text.where(text.str.fullmatch(NUMBER), "nan").astype(float)))
        bad = text[~np.isfinite(columns[-1]) & ~text.str.lower().isin(_MISSING)]
        if len(bad):
            faults[name] = bad.iloc[0], bad.index[0]
    if faults:
        name, (value, row) = next(iter(faults.items()))
        advice = "correct it" + (" (a decimal comma needs --decimal ',')" if "," in value else "")
        advice += f", or {_drop(*list(faults)[:10])}" + (f"; {_TITLE}" if row == 1 else "")
        raise ValueError(f"{value!r} in row {row} of column {name!r} is no number; {advice}")
    return np.stack(columns, 1)


def complete_rows(x: np.ndarray, names: list[str], drop_missing: bool) -> np.ndarray:
    is_missing = np.isnan(x).any(1)
    if is_missing.any():
        if not drop_missing:
            row, column = np.argwhere(np.isnan(x))[0]
            place = f"row {row + 1} of column {names[column]!r}"
            raise ValueError(f"{place} is missing; --drop-missing leaves out such rows")
        tell(f"Left out {is_missing.sum()} row(s) with a missing cell")
    if is_missing.all():
        raise ValueError("every row has a missing cell")
    return x[~is_missing]


def _drop(*names: str) -> str:
    return "use " + " ".join(f"--drop {shlex.quote(name)}" for name in names)
