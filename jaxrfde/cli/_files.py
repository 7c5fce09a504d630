"""Finds the table in a file, and hands it out whole, in batches, or as a sample of its rows."""

import contextlib
import dataclasses
import functools
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import dataset

from jaxrfde._core.arrays import scramble
from jaxrfde.cli import _numbers, _parsing
from jaxrfde.cli._options import Layout
from jaxrfde.cli._reading import default_names, find_columns
from jaxrfde.cli._values import Sheet, without_gaps
from jaxrfde.cli._writing import NUMBER, TEXT, as_read, from_text, tell, with_bar
from jaxrfde.tables._columns import lazy

_DAMAGED = EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error
_TITLE_ROWS = 20
_TOTAL = r"(?i:(grand )?(total[es]?|sums?|summe|gesamt|all)\b.*)"
_WITNESSES = 2048  # rows from all over a large file, which are read with each of its batches


class File:
    """Rows count from 1. A text file is checked to its end before any of them is handed out."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path, self._layout, suffix = path, layout, path.suffix.lower()
        with self._reading():
            if suffix in (".xls", ".ods", ".numbers"):
                raise ValueError("it is a spreadsheet of a kind that isn't read; save it as .xlsx")
            is_parquet = suffix in _parsing.PARQUET
            self._table = _Parquet(path) if is_parquet else _Grid(path, layout)
        self.rows, header = self._table.rows, self._table.header
        if not self.rows or not header:
            raise ValueError(f"{path} has no rows")
        header = default_names(len(header)) if layout.header is False else header
        names = pd.Index([str(name).strip() or f"Unnamed: {j}" for j, name in enumerate(header)])
        if names.has_duplicates:
            raise ValueError(f"{path} has two columns named {names[names.duplicated()][0]!r}")
        self._names, self._dropped = names, find_columns(names, layout.drop or [])
        self.names = list(names.drop(self._dropped))

    def sheets(self, title: str) -> Iterator[Sheet]:
        done = 0
        for batch in self._batches(title):
            yield self._sheet(batch, done + np.arange(len(batch)))
            done += len(batch)

    def sheet(self, share: float = 1, seed: int = 0, group: str | None = None) -> Sheet:
        """Of about that share of the rows, or of the groups."""
        if share == 1:
            with self._reading():
                return self._sheet(self._table.whole(), np.arange(self.rows))
        own = group and find_columns(self.names, [group])[0]
        own = own and self._table.name_of(list(self._names).index(own))
        return self._sheet(*lazy.keep_some(self._batches("Sampling rows"), share, seed, own))

    def _batches(self, title: str) -> Iterator[Any]:
        with self._reading():
            yield from with_bar(title, self._table.batches(), self.rows)

    def _sheet(self, batch: Any, places: np.ndarray) -> Sheet:
        named = lambda cells: cells.set_axis(self._names, axis=1).drop(columns=self._dropped)
        cells, others = named(self._table.cells(batch, places)), self._table.witnesses
        layout = dataclasses.replace(self._layout, sep=self._table.sep)
        others = None if others is None else named(others.loc[~others.index.isin(places + 1)])
        return Sheet(cells.set_axis(places + 1), layout, self._table.source, others)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pd.errors.ParserError):
            problem = f"is not {self._layout.encoding} text or has NULs; set --encoding"
            raise ValueError(f"{self._path} {problem}") from None
        except (ValueError, OSError, ImportError, *_DAMAGED) as error:
            raise ValueError(f"cannot read {self._path}: {error}") from None


class _Parquet:
    """Its batches are Arrow tables."""

    source, sep, witnesses = "parquet", None, None

    def __init__(self, path: Path) -> None:
        self._all = dataset.dataset(path, partitioning=dataset.HivePartitioning.discover(True))
        self.rows, self.whole = self._all.count_rows(), self._all.to_table
        self.batches = functools.partial(lazy.batches_of, self._all)
        self.header = list(self.cells(self._all.schema.empty_table(), np.arange(0)))

    def name_of(self, j: int) -> str:
        return str(self.header[j])

    def cells(self, batch: Any, places: np.ndarray) -> pd.DataFrame:
        return _parsing.parquet_cells(batch, places, self.rows)


class _Grid:
    """Text or a workbook, without a title, blank rows, blank columns or a total."""

    def __init__(self, path: Path, layout: Layout) -> None:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            rows = _parsing.read_workbook(path, layout)
            self.source, self.sep, self._read = "workbook", None, lambda: iter([rows])
        else:
            text = _parsing.Text(path, layout)
            self.source, self.sep, self._read = "text", text.sep, text.rows
        self._has_header, self.witnesses = layout.header is not False, None
        self._survey(may_have_title=not layout.skip_rows and self._has_header)
        names = as_read(self._first.iloc[0])
        if layout.header is None and names.str.replace(",", ".").str.fullmatch(NUMBER).any():
            raise ValueError("its first row holds numbers; use --no-header, or for names, --header")
        self.header = list(names)
        if self.rows > 2 and _is_total(self._last, self.batches):
            tell("Skipped the last row, which is a total of the others")
            self.rows -= 1
            self.witnesses = None if self.witnesses is None else self.witnesses.loc[: self.rows]

    def batches(self) -> Iterator[pd.DataFrame]:
        done = -self._has_header
        for rows in self._filled_rows() if self._only is None else [self._only]:
            cells = self._tidy(rows.iloc[max(-done, 0) : max(self.rows - done, 0)])
            done += len(rows)
            yield from [cells] if len(cells) else []

    def whole(self) -> pd.DataFrame:
        return pd.concat(self.batches())

    def name_of(self, j: int) -> Any:
        return self._columns[j]

    def cells(self, batch: pd.DataFrame, _: np.ndarray) -> pd.DataFrame:
        return batch.infer_objects()

    def _survey(self, may_have_title: bool) -> None:
        """Counts the rows, finds the columns in use, and checks that all rows are as wide."""
        self._may_have_title, self._columns, widths, done, some = may_have_title, [], {}, 0, []
        for rows in with_bar("Checking rows", self._filled_rows(is_first_time=True), None):
            own = rows.notna().to_numpy().sum(1)
            for width, row in zip(*np.unique(own, return_index=True), strict=True):
                widths.setdefault(width, done + row)
            if not done:
                first = rows.iloc[:1]
            numbered = rows.set_axis(done + np.arange(len(rows)) + 1 - self._has_header)
            some = [_witnesses(pd.concat([*some, numbered.loc[1:]]))]
            self._only, last, done = None if done else rows, rows.iloc[-1:], done + len(rows)
        if not done:
            raise ValueError("it is empty")
        self.rows = done - self._has_header
        self._first, self._last = self._tidy(first), self._tidy(last).iloc[0]  # pyright: ignore[reportPossiblyUnboundVariable]
        if self._only is None:
            self.witnesses = self._tidy(some[0])
        fields = sorted((row, sum(j < own for j in self._columns)) for own, row in widths.items())
        for row, count in fields if self.source == "text" else ():
            if count != fields[0][1]:
                place = f"row {row + 1 - self._has_header} has {count} field(s)"
                advice = (
                    "correct it, check --sep, or if a title is above the header, use --skip-rows"
                )
                raise ValueError(f"{place} where the first line has {fields[0][1]}; {advice}")

    def _filled_rows(self, is_first_time: bool = False) -> Iterator[pd.DataFrame]:
        """The first time, it notes which columns they fill, and says what it skips."""
        blanks = 0
        for k, rows in enumerate(self._read()):
            is_filled = np.asarray(rows.apply(lambda own: as_read(own).str.strip() != ""), bool)
            title = _title_rows(is_filled) if k == 0 and self._may_have_title else 0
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
        return pd.DataFrame({j: from_text(own) for j, own in rows.items()})


def _witnesses(rows: pd.DataFrame) -> pd.DataFrame:
    """Those whose numbers hash lowest. They are copied, since a slice would keep all the rest."""
    lots = np.asarray(scramble(rows.index.to_numpy(np.uint32)))
    return rows.take(np.sort(lots.argsort()[:_WITNESSES]))


def _title_rows(is_filled: np.ndarray) -> int:
    """A title fills at most half the width. A header that is blank over an index is no title."""
    if not is_filled.any():
        return 0
    counts = is_filled.sum(1)
    is_title = (2 * counts <= counts.max()) & is_filled[:, is_filled.any(0).argmax()]
    return int((is_title | (counts == 0))[:_TITLE_ROWS].argmin())


def _is_total(last: pd.Series, batches: Any) -> bool:
    """A row that says so needs one sum, since Total may be a name. A nameless one has only sums."""
    text = as_read(last).str.strip()
    says_so, filled = text.str.fullmatch(_TOTAL).any(), list(text.index[text != ""])
    if not says_so and text.iloc[0]:
        return False
    own = [_sums(last.to_frame().T, j)[0] for j in filled]
    if not says_so and np.isnan(own).all(1).any():
        return False
    found = np.sum([[_sums(batch, j) for j in filled] for batch in batches()], 0)
    are_sums = [
        np.isclose(sums, 2 * x, 5e-4).any() and n[0] > 2
        for (sums, n), x in zip(found, own, strict=True)
    ]
    return any(are_sums) if says_so else all(are_sums)


def _sums(batch: pd.DataFrame, j: Any) -> np.ndarray:
    """A column's sum by each decimal mark, and then its counts of cells."""
    text = without_gaps(batch.loc[:, j])
    return np.array([[_numbers.parse(text, own).to_numpy().sum() for own in ".,"], [len(text)] * 2])
