"""Finds columns in a file's table, and reads them as a frame."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from jaxrfde.cli._options import Columns, Group, Kinds, Layout, Order
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import TEXT, tell

IGNORE = "ignore"


def default_names(d: int) -> list[str]:
    return [f"x{j + 1}" for j in range(d)]


def plain_name(name: Any) -> str:
    return str(name).strip().casefold()


def find_columns(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The table's spelling of each name, which may be in another case."""
    columns, names, found = dict.fromkeys(columns), list(names), []
    for name in names:
        if name not in columns:
            alike = [other for other in columns if plain_name(other) == plain_name(name)]
            if len(alike) != 1 or alike[0] in names:
                raise ValueError(f"there is no column {name!r} among {list(columns)}")
            name = alike[0]
        found.append(name)
    return found


def read_frame(
    sheet: Sheet, column: Columns, kind: Kinds, targets: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The columns to model, and the kinds that were declared for them."""
    kinds = read_pairs("--kind", kind or [], sheet.names)
    names = find_columns(sheet.names, column or sheet.names)
    if not column and names[1:] and names[0] == "Unnamed: 0" and names[0] not in [*targets, *kinds]:
        dtype = sheet.cells(names[0]).dtype
        if dtype.kind not in "mM" and not isinstance(dtype, pd.PeriodDtype):
            advice = f"To model it, use --kind '{names[0]}=number'"
            tell(f"Column {names.pop(0)!r} is left out, since it looks like an index. {advice}")
    names = [name for name in [*names, *targets, *kinds] if kinds.get(name) != IGNORE]
    columns = {name: sheet.column(name, kinds.get(name)) for name in dict.fromkeys(names)}
    if (frame := pd.DataFrame(columns)).empty:
        raise ValueError("--drop and --kind leave no columns")
    return frame, {name: kinds[name] for name in names if name in kinds}


def read_grouped(
    sheet: Sheet, column: Columns, kind: Kinds, targets: list[str], group: Group, order: Order
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """As `read_frame`, but gives the library's settings: `kinds`, and any `group` and `order`.

    The columns that are left out come too, as ignored ones, since a key still counts holders.
    """
    groups, sorters = (
        find_columns(sheet.names, names) for names in ([group] if group else [], order or [])
    )
    grouping: dict[str, Any] = {"group": groups[0]} if groups else {}
    grouping |= {"order": sorters if sorters[1:] else sorters[0]} if sorters else {}
    kind = [*(f"{name}=key" for name in groups), *(kind or [])]
    frame, kinds = read_frame(sheet, column, kind, [*targets, *groups, *sorters])
    left = {name: sheet.as_key(name) for name in sheet.names + sheet.dropped if name not in frame}
    left = pd.DataFrame({name: cells for name, cells in left.items() if cells is not None})
    frame = frame if left.empty else pd.concat([frame, left], axis=1)
    return frame, {"kinds": kinds | dict.fromkeys(left, IGNORE), **grouping}


def read_like(sheet: Sheet, frame: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    """The frame's columns, each read as the same kind. Any others are there only to be named."""
    exact = {name: name for name in sheet.names + sheet.dropped}
    plain = {plain_name(name): name for name in exact}
    found, others = {}, dict.fromkeys(sheet.names)
    for name, cells in frame.items():
        if (label := exact.get(str(name), plain.get(plain_name(name)))) is None:
            continue
        others.pop(label, None)
        seen_as = _kind_of(cells)
        kind = kinds.get(str(name)) or seen_as
        known = cells.dropna().unique() if seen_as == "category" and kind != IGNORE else ()
        found[name] = sheet.as_key(label) if kind == IGNORE else sheet.column(label, kind, known)
    return pd.DataFrame(others | found, sheet.rows)


def _kind_of(cells: pd.Series) -> str:
    if cells.dtype.kind in "iuf":
        return "number"
    return "time" if pd.api.types.infer_dtype(cells).startswith(("date", "time")) else "category"


def complete_rows(frame: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    complete = frame.dropna(subset=[name for name in frame if kinds.get(str(name)) != IGNORE])
    if complete.empty:
        raise ValueError("every row has a missing cell")
    if len(complete) < len(frame):
        tell(f"Left out {len(frame) - len(complete)} row(s) with a missing cell")
    return complete


def condition_of(
    name: str, texts: list[str], labels: Iterable[Any], read: Callable[[Sheet, str], pd.Series]
) -> Any:
    """From what follows the `=` of a column's `--where` flags."""
    is_range = len(texts) == 1 and ".." in texts[0] and texts[0] not in map(str, labels)
    texts = texts[0].split("..", 1) if is_range else texts
    cells = pd.DataFrame({name: texts}, pd.RangeIndex(1, len(texts) + 1), dtype=TEXT)
    values = read(Sheet(cells, Layout(sep=",")), name).tolist()
    if is_range:
        return slice(values[0] if texts[0] else None, values[1] if texts[1] else None)
    return values if values[1:] else values[0]


def read_pairs(flag: str, texts: list[str], names: list[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        if "=" not in text:
            raise ValueError(f"{flag} takes a column's name, then =, then a value; got {text!r}")
        name = next((name for name in names if text.startswith(name + "=")), text.partition("=")[0])
        pairs[find_columns(names, [name])[0]] = text[len(name) + 1 :]
    return pairs
