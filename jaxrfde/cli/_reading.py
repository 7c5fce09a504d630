"""Finds columns in a file's table, and reads them as a frame."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import tell


def default_names(d: int) -> list[str]:
    return [f"x{j + 1}" for j in range(d)]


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
