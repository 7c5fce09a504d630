"""Finds the table in a file, and columns in the table. What could be misread is refused."""

import dataclasses
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxrfde.cli import _numbers, _parsing
from jaxrfde.cli._options import Layout
from jaxrfde.cli._values import Sheet, without_gaps
from jaxrfde.cli._writing import NUMBER, TEXT, as_read, from_text, tell

_DAMAGED = EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error
_TITLE_ROWS = 20
_TOTAL = r"(?i:(grand )?(total[es]?|sums?|summe|gesamt|all)\b.*)"


def default_names(d: int) -> list[str]:
    return [f"x{j + 1}" for j in range(d)]


def read_sheet(path: Path, layout: Layout) -> Sheet:
    """Rows count from 1."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".xls", ".ods", ".numbers"):
            raise ValueError("it is a spreadsheet of a kind that isn't read; save it as .xlsx")
        if suffix in (".parquet", ".pq"):
            source, cells = "parquet", _parsing.read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            source, cells = "workbook", _table(_parsing.read_workbook(path, layout), layout)
        else:
            rows, sep = _parsing.read_text(path, layout)
            source, cells = "text", _table(rows, layout)
            layout = dataclasses.replace(layout, sep=sep)
    except (UnicodeError, pd.errors.ParserError):
        raise ValueError(
            f"{path} is not {layout.encoding} text or has NULs; set --encoding"
        ) from None
    except (ValueError, OSError, ImportError, *_DAMAGED) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if cells.empty:
        raise ValueError(f"{path} has no rows")
    header = default_names(cells.shape[1]) if layout.header is False else cells.columns
    names = pd.Index([str(name).strip() or f"Unnamed: {j}" for j, name in enumerate(header)])
    if names.has_duplicates:
        raise ValueError(f"{path} has two columns named {names[names.duplicated()][0]!r}")
    cells = cells.set_axis(names, axis=1).set_axis(range(1, len(cells) + 1))
    return Sheet(cells.drop(columns=find_columns(cells, layout.drop or [])), layout, source)


def _table(rows: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Without a title, blank rows, blank columns or a total."""
    is_filled = np.asarray(rows.apply(lambda own: as_read(own).str.strip() != ""), bool)
    if not is_filled.any():
        raise ValueError("it is empty")
    # A title fills at most half the width. A header that is blank over an index is no title.
    counts = is_filled.sum(1)
    is_title = (2 * counts <= counts.max()) & is_filled[:, is_filled.any(0).argmax()]
    may_have_title = not layout.skip_rows and layout.header is not False
    first = (is_title | (counts == 0))[:_TITLE_ROWS].argmin() if may_have_title else 0
    if counts[:first].any():
        tell(f"Skipped {first} row(s) above the header")
    if blanks := (counts[first:] == 0).sum():
        tell(f"Skipped {blanks} blank row(s)")
    cells = rows.iloc[first:].loc[counts[first:] > 0, is_filled[first:].any(0)].apply(from_text)
    fields = np.asarray(cells.notna().sum(axis=1))
    if (cells.dtypes == TEXT).all() and (row := (fields != fields[0]).argmax()):
        place = f"row {row + (layout.header is False)} has {fields[row]} field(s)"
        advice = "correct it, check --sep, or if a title is above the header, use --skip-rows"
        raise ValueError(f"{place} where the first line has {fields[0]}; {advice}")
    if layout.header is not False:
        header = as_read(cells.iloc[0])
        if layout.header is None and header.str.replace(",", ".").str.fullmatch(NUMBER).any():
            raise ValueError("its first row holds numbers; use --no-header, or for names, --header")
        cells = cells.iloc[1:].set_axis(header, axis=1)
    if len(cells) > 2 and _ends_in_total(cells):
        tell("Skipped the last row, which is a total of the others")
        cells = cells.iloc[:-1]
    return cells.infer_objects()


def _ends_in_total(cells: pd.DataFrame) -> bool:
    """A row that says so needs one sum, since Total may be a name. A nameless one has only sums."""
    last = as_read(cells.iloc[-1]).str.strip()
    columns = (without_gaps(own) for _, own in cells.loc[:, list(last != "")].items())
    readings = (np.array([_numbers.parse(own, mark) for mark in ".,"]) for own in columns)
    are_sums = (x.shape[1] > 2 and np.isclose(x.sum(1), 2 * x[:, -1], 5e-4).any() for x in readings)
    return any(are_sums) if last.str.fullmatch(_TOTAL).any() else not last.iloc[0] and all(are_sums)


def find_columns(own: Iterable[str], names: Iterable[str]) -> list[str]:
    """The table's spelling of each name, which may be in another case."""
    own, names, found = list(own), list(names), []
    for name in names:
        alike = [other for other in own if other.strip().casefold() == name.strip().casefold()]
        if name not in own and (len(alike) != 1 or alike[0] in names):
            raise ValueError(f"there is no column {name!r} among {own}")
        found.append(name if name in own else alike[0])
    return found


def read_frame(
    sheet: Sheet, column: list[str] | None, kind: list[str] | None, targets: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The columns to model, and the kinds that were declared for them."""
    kinds = read_pairs("--kind", kind or [], list(sheet.cells))
    names = find_columns(sheet.cells, column or sheet.cells)
    if not column and names[1:] and names[0] == "Unnamed: 0" and names[0] not in [*targets, *kinds]:
        dtype = sheet.cells.dtypes.iloc[0]
        if dtype.kind not in "mM" and not isinstance(dtype, pd.PeriodDtype):
            advice = f"To model it, use --kind '{names[0]}=number'"
            tell(f"Column {names.pop(0)!r} is left out, since it looks like an index. {advice}")
    names = [name for name in [*names, *targets, *kinds] if kinds.get(name) != "ignore"]
    frame = pd.DataFrame({own: sheet.column(own, kinds.get(own)) for own in dict.fromkeys(names)})
    if frame.empty:
        raise ValueError("--drop and --kind leave no columns")
    return frame, {name: kinds[name] for name in names if name in kinds}


def read_grouped(
    sheet: Sheet,
    column: list[str] | None,
    kind: list[str] | None,
    targets: list[str],
    group: str | None,
    order: str | None,
) -> tuple[pd.DataFrame, dict[str, str], dict[str, Any]]:
    """`read_frame`, and the sheet's own names for the group and the order."""
    asked = {flag: name for flag, name in (("group", group), ("order", order)) if name is not None}
    grouping = dict(zip(asked, find_columns(sheet.cells, asked.values()), strict=True))
    kind = [*([f"{grouping['group']}=key"] if "group" in grouping else []), *(kind or [])]
    return *read_frame(sheet, column, kind, [*targets, *grouping.values()]), grouping


def read_like(sheet: Sheet, frame: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    """Those of the frame's columns that the sheet has, each read as the same kind."""
    found, plain = {}, {str(name).strip().casefold(): name for name in sheet.cells}
    for name, own in frame.items():
        if (label := name if name in sheet.cells else plain.get(str(name).casefold())) is not None:
            is_number, is_time = own.dtype.kind in "iuf", _are_times(own)
            kind = kinds.get(str(name)) or (
                "number" if is_number else "time" if is_time else "category"
            )
            found[name] = sheet.column(
                str(label), kind, () if is_number or is_time else own.dropna().unique()
            )
    return pd.DataFrame(found, sheet.cells.index)


def _are_times(cells: pd.Series) -> bool:
    return pd.api.types.infer_dtype(cells).startswith(("date", "time"))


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
        if "=" not in text:
            raise ValueError(f"{flag} takes a column's name, then =, then a value; got {text!r}")
        name = next((own for own in names if text.startswith(own + "=")), text.partition("=")[0])
        pairs[find_columns(names, [name])[0]] = text[len(name) + 1 :]
    return pairs
