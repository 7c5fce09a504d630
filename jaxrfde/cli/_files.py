"""Finds the table in a file, and hands it out whole, in batches, or as a sample of its rows."""

import contextlib
import dataclasses
import itertools
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from jaxrfde._core.arrays import scramble
from jaxrfde.cli import _parquet, _parsing, _workbooks
from jaxrfde.cli._options import Layout
from jaxrfde.cli._reading import default_names, find_columns, plain_name
from jaxrfde.cli._totals import is_total
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import NUMBER, TEXT, as_read, from_text, tell, with_bar
from jaxrfde.tables._columns import lazy

_DAMAGED = EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error
_WITNESSES = 2048  # rows from all over a large file, which are read with each of its batches


class File:
    """Rows count from 1. A text file is checked to its end before any of them is handed out."""

    def __init__(
        self, path: Path, layout: Layout, may_lack_dropped: bool = False, may_be_empty: bool = False
    ) -> None:
        self._path, self._layout, suffix = path, layout, path.suffix.lower()
        with reading(self._path, self._layout):
            if suffix in (".xls", ".ods", ".numbers"):
                raise ValueError("it is a spreadsheet of a kind that isn't read; save it as .xlsx")
            is_parquet = suffix in _parquet.SUFFIXES or path.is_dir()
            self._table = _parquet.Parquet(path) if is_parquet else _Grid(path, layout)
        self.rows, header = self._table.rows, self._table.header
        if not (self.rows or may_be_empty) or not header:
            raise ValueError(f"{path} has no rows")
        names = column_names(path, header, layout)
        dropped = layout.drop or []
        if may_lack_dropped:
            dropped = [name for name in dropped if plain_name(name) in map(plain_name, names)]
        self.all_names, self._dropped = list(names), find_columns(names, dropped)
        self.names = list(names.drop(self._dropped))

    def sheets(self, title: str) -> Iterator[Sheet]:
        return itertools.starmap(self._sheet, lazy.with_places(self._batches(title)))

    def sheet(self, share: float = 1, seed: int = 0, group: str | None = None) -> Sheet:
        """Of about that share of the rows, or of the groups."""
        key = None
        if group is not None:
            key = self._table.name_of(self.all_names.index(find_columns(self.names, [group])[0]))
        return self._sheet(*lazy.keep_some(lambda: self._batches("Reading rows"), share, seed, key))

    def _batches(self, title: str) -> Iterator[Any]:
        with reading(self._path, self._layout):
            yield from with_bar(title, self._table.batches(), self.rows)

    def _sheet(self, batch: Any, places: np.ndarray) -> Sheet:
        sheet = self._table.sheet(batch, pd.Index(places + 1), self.all_names, self._layout)
        sheet.names, sheet.dropped = self.names, self._dropped
        return sheet


@contextlib.contextmanager
def reading(path: Path, layout: Layout) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, pd.errors.ParserError):
        problem = f"is not {layout.encoding} text or has NULs; set --encoding"
        raise ValueError(f"{path} {problem}") from None
    except (ValueError, OSError, ImportError, ArrowException, *_DAMAGED) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def column_names(path: Path, header: list[Any], layout: Layout) -> pd.Index:
    header = default_names(len(header)) if layout.header is False else header
    names = pd.Index([str(name).strip() or f"Unnamed: {j}" for j, name in enumerate(header)])
    if names.has_duplicates:
        raise ValueError(f"{path} has two columns named {names[names.duplicated()][0]!r}")
    return names


class _Grid:
    """Text or a workbook, without a title, blank rows, blank columns or a total."""

    def __init__(self, path: Path, layout: Layout) -> None:
        if path.suffix.lower() in _workbooks.SUFFIXES:
            rows = _workbooks.read_workbook(path, layout)
            self.source, self.sep, self._read = "workbook", None, lambda: iter([rows])
        else:
            text = _parsing.Text(path, layout)
            self.source, self.sep, self._read = "text", text.sep, text.rows
        self._has_header, self._columns = layout.header is not False, []
        self._may_have_title = self._has_header and not layout.skip_rows
        first, last = self._survey()
        names = as_read(first)
        if layout.header is None and names.str.replace(",", ".").str.fullmatch(NUMBER).any():
            raise ValueError("its first row holds numbers; use --no-header, or for names, --header")
        self.header = list(names)
        if self.rows > 2 and is_total(last, self.batches):
            tell("Skipped the last row, which is a total of the others")
            self.rows -= 1
            self.witnesses = None if self.witnesses is None else self.witnesses.loc[: self.rows]

    def batches(self) -> Iterator[pd.DataFrame]:
        done = -self._has_header
        for rows in self._filled_rows() if self._only is None else [self._only]:
            cells = self._tidy(rows.iloc[max(-done, 0) : max(self.rows - done, 0)])
            done += len(rows)
            yield from [cells] if len(cells) else []

    def name_of(self, j: int) -> Any:
        return self._columns[j]

    def sheet(self, batch: pd.DataFrame, rows: pd.Index, names: list[str], layout: Layout) -> Sheet:
        cells = batch.infer_objects().set_axis(names, axis=1).set_axis(rows)
        sheet = Sheet(cells, dataclasses.replace(layout, sep=self.sep), self.source)
        if (others := self.witnesses) is not None:
            sheet.witnesses = others.loc[~others.index.isin(rows)].set_axis(names, axis=1)
        return sheet

    def _survey(self) -> tuple[pd.Series, pd.Series]:
        """Counts and checks the rows, and picks witnesses. Gives the first row and the last."""
        ends, widths, done, some = [], {}, 0, []
        for rows in with_bar("Checking rows", self._filled_rows(is_first_time=True), None):
            counts = rows.notna().to_numpy().sum(1)
            for width, row in zip(*np.unique(counts, return_index=True), strict=True):
                widths.setdefault(width, done + row)
            numbered = rows.set_axis(done + np.arange(len(rows)) + 1 - self._has_header)
            some = [_witnesses(pd.concat([*some, numbered.loc[1:]]))]
            ends = [ends[0] if done else rows.iloc[:1], rows.iloc[-1:]]
            self._only = None if done else rows  # a file of one batch is not read again
            done += len(rows)
        if not done:
            raise ValueError("it is empty")
        if self.source == "text":
            self._check_widths(widths)
        self.rows = done - self._has_header
        self.witnesses = self._tidy(some[0]) if self._only is None else None
        return self._tidy(ends[0]).iloc[0], self._tidy(ends[1]).iloc[0]

    def _check_widths(self, first_rows: dict[int, int]) -> None:
        """From the first row that has each width. Columns that are wholly blank don't count."""
        used = lambda width: sum(j < width for j in self._columns)
        (_, wanted), *others = sorted((row, used(width)) for width, row in first_rows.items())
        advice = "correct it, check --sep, or if a title is above the header, use --skip-rows"
        for row, count in others:
            if count != wanted:
                place = f"row {row + 1 - self._has_header} has {count} field(s)"
                raise ValueError(f"{place} where the first line has {wanted}; {advice}")

    def _filled_rows(self, is_first_time: bool = False) -> Iterator[pd.DataFrame]:
        """The first time, it notes which columns they fill, and says what it skips."""
        blanks = 0
        for k, rows in enumerate(self._read()):
            is_filled = np.asarray(rows.apply(lambda x: as_read(x).str.strip() != ""), bool)
            title = _parsing.title_rows(is_filled) if k == 0 and self._may_have_title else 0
            if is_first_time and is_filled[:title].any():
                tell(f"Skipped {title} row(s) above the header")
            rows, is_filled = rows.iloc[title:], is_filled[title:]
            if is_first_time and is_filled.any():
                self._columns = sorted({*self._columns, *rows.columns[is_filled.any(0)]})
            if is_filled.any():
                yield rows.loc[is_filled.any(1)]
            blanks += len(rows) - (is_filled.any(1).sum() if is_filled.any() else 0)
        if is_first_time and blanks and self._columns:
            tell(f"Skipped {blanks} blank row(s)")

    def _tidy(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.reindex(columns=self._columns)
        rows = rows.astype(TEXT) if self.source == "text" else rows
        return pd.DataFrame({j: from_text(cells) for j, cells in rows.items()})


def _witnesses(rows: pd.DataFrame) -> pd.DataFrame:
    """Those whose numbers hash lowest. They are copied, since a slice would keep all the rest."""
    lots = np.asarray(scramble(rows.index.to_numpy(np.uint32)))
    return rows.take(np.sort(lots.argsort()[:_WITNESSES]))
