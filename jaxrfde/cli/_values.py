"""What a column's cells mean: numbers, times or labels. Only text is parsed."""

import copy
import datetime
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Self

import pandas as pd

from jaxrfde.cli import _dates, _numbers
from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import TEXT, Spelling, as_read
from jaxrfde.tables._columns import lazy

GAPS = ["", "#n/a", "na", "n/a", "nan", "null", "<na>", "nat"]
_GAPS_AMONG_VALUES = [*GAPS, "-", "–", "—", "?", ".", "\\n"]
_NUMBERS = float | Decimal | bool  # integers are parsed too, as evidence about the text's marks
_TIMES = datetime.date | datetime.time | datetime.timedelta


class Sheet:
    """Some of a file's rows, as they were read. `source` is "text", "workbook" or "parquet".

    Witnesses are rows from elsewhere in the file, so that all its batches are understood alike.
    """

    def __init__(self, table: pd.DataFrame, layout: Layout, source: str = "text") -> None:
        self.table: Any = table
        self.rows, self.layout, self.source = table.index, layout, source
        self.names: list[str] = list(table)
        self.dropped: list[str] = []  # which are in the table, but not among the names
        self.witnesses: pd.DataFrame | None = None
        self.values: dict[str, pd.Series] = {}  # of the columns that were read
        self.spellings: dict[str, Spelling | None] = {}

    def cells(self, name: str) -> pd.Series:
        return self.table[name].set_axis(self.rows)

    def as_key(self, name: str) -> pd.Series | None:
        """Text that tells which rows share a value, if the column could be a key."""
        return self._labels(as_read(self.cells(name)), [])

    def among(self, earlier: list["Sheet"], rows: pd.Index) -> Self:
        """These rows, of this sheet and of earlier ones of its file."""
        sheets, some = [*earlier, self], copy.copy(self)
        places = self.rows[:0].append([sheet.rows for sheet in sheets]).get_indexer(rows)
        some.table = lazy.rows_of(lazy.join([sheet.table for sheet in sheets]), places)
        some.rows, some.witnesses = rows, None
        joined = lambda name: pd.concat([sheet.values[name] for sheet in sheets])
        some.values = {name: joined(name).loc[rows] for name in self.values}
        return some

    def column(self, name: str, kind: str | None = None, known: Iterable[Any] = ()) -> pd.Series:
        """As this kind, or else as what it seems to be. A known label is never a gap."""
        cells = self.cells(name)
        if self.witnesses is not None:
            cells = pd.concat([cells, self.witnesses.loc[:, name]])
        self.values[name] = self._read(cells, kind, known).iloc[: len(self.rows)]
        return self.values[name]

    def _read(self, cells: Any, kind: str | None, known: Iterable[Any]) -> pd.Series:
        if kind == "key" and without_gaps(cells).str.isdigit().all():
            kind = None  # so that made-up ones are numbers too
        if kind is None and self.source != "parquet" and cells.dtype.kind == "O":
            kind = self._kind(cells)
        if kind not in ("number", "integer", "time"):
            return self._labels(cells, [str(label).strip() for label in known])
        if cells.dtype.kind in ("mM" if kind == "time" else "biuf"):
            return cells
        types, read = (_TIMES, _dates.read) if kind == "time" else (_NUMBERS, _numbers.read)
        is_typed = cells.notna() & _are(cells, types)
        values, text = cells.loc[is_typed], without_gaps(cells.loc[~is_typed])
        if text.empty and values.empty:
            return pd.Series(float("nan"), cells.index)
        if len(text):
            parsed, self.spellings[cells.name] = read(text, self.layout)
            values = pd.concat([values, parsed.astype(object)]) if len(values) else parsed
        return values.infer_objects().reindex(cells.index)

    def _kind(self, cells: pd.Series) -> str:
        text = without_gaps(cells)
        if _numbers.are_quantities(text, self.layout) if len(text) else self.source == "text":
            return "number"
        is_time = _are(cells, _TIMES).any() or _dates.formats(text, self.layout.date_format)
        return "time" if is_time else "category"

    def _labels(self, cells: pd.Series, known: list[str]) -> pd.Series:
        if cells.dtype == "category" or not _are(cells, str).any():
            return cells
        text = as_read(cells).str.strip()
        is_gap = text.str.lower().isin(GAPS if self.source == "text" else ["#n/a"]) | (text == "")
        if not known and not is_gap.all() and text[~is_gap].str.fullmatch("[A-Z]{2}").all():
            known = ["NA"]  # among such codes, it is Namibia or North America
        return text.mask(is_gap & ~text.isin(set(known) - {""}))


def without_gaps(cells: pd.Series) -> pd.Series:
    text = as_read(cells).str.strip()
    return text.loc[~text.str.lower().isin(_GAPS_AMONG_VALUES)]


def _are(cells: pd.Series, types: Any) -> pd.Series:
    if cells.dtype == TEXT:
        return cells.notna() & issubclass(str, types)
    return pd.Series([isinstance(cell, types) for cell in cells.astype(object)], cells.index, bool)
