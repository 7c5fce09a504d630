"""Gets the cells of a file. Those of Parquet and of a workbook keep their types."""

import csv
import io
import itertools
import re
import shutil
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import TEXT, tell

PARQUET = ".parquet", ".pq"
_ROWS_AT_ONCE = 2**16  # as Python strings, which take several times Arrow's memory
# Between tabs, a quotation mark is often just that. This finds one that opens no quoted cell.
_LOOSE_QUOTE = r'(?m)(?:^|\t)(?:"(?:[^"\t]|"")*+"(?![^\t\r\n])|("))'
# Pandas only unpacks and decodes. If it cut the fields, it would pad a short row in silence.
_UNCUT: dict = dict(sep="\0", lineterminator="\n", quoting=3, skip_blank_lines=False, dtype=str)


class Text:
    """A file of delimited text, which can be read again and again."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._file: Any = path
        self._layout = layout
        if str(path) == "-" or (path.exists() and not path.is_file()):  # a pipe is read only once
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            shutil.copyfileobj(
                sys.stdin.buffer if str(path) == "-" else path.open("rb"), self._file
            )
        csv.field_size_limit(2**31 - 1)
        sep = {"tab": "\t", "\\t": "\t"}.get(layout.sep or "", layout.sep)
        self.sep = sep or _separator(list(itertools.islice(self._lines(), 500)))
        self._quote = None if self.sep == "\t" and self._has_loose_quote() else '"'

    def rows(self) -> Iterator[pd.DataFrame]:
        """Every row, the header too, in batches. A short row ends in nulls."""
        if len(self.sep) > 1:  # a pattern, such as \s+
            for lines in _in_lists(self._lines()):
                yield pd.Series(lines, dtype=TEXT).str.strip().str.split(self.sep, expand=True)
            return
        rows = csv.reader(self._lines(), delimiter=self.sep, quotechar=self._quote, strict=True)
        try:
            yield from (pd.DataFrame(batch, dtype=TEXT) for batch in _in_lists(rows))
        except csv.Error:
            line = rows.line_num + self._layout.skip_rows
            raise ValueError(
                f"a quotation mark is out of place, on or before line {line}"
            ) from None

    def _lines(self) -> Iterator[str]:
        if not isinstance(self._file, Path):
            self._file.seek(0)
        settings = {"encoding": self._layout.encoding, "chunksize": _ROWS_AT_ONCE} | _UNCUT
        with pd.read_csv(self._file, names=[0], na_filter=False, **settings) as chunks:
            lines = (io.StringIO("\n".join([*own[0], ""]), newline="") for own in chunks)
            yield from itertools.islice(
                itertools.chain.from_iterable(lines), self._layout.skip_rows, None
            )

    def _has_loose_quote(self) -> bool:
        rest = ""
        for lines in _in_lists(self._lines()):
            text, tab, rest = (rest + "".join(lines)).rpartition("\t")  # no quoted cell spans that
            if any(re.findall(_LOOSE_QUOTE, text)):
                return True
            rest = tab + rest
        return any(re.findall(_LOOSE_QUOTE, rest))


def _in_lists(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(itertools.islice(items, _ROWS_AT_ONCE)), [])


def _separator(lines: list[str]) -> str:
    """The one that cuts the most rows into the same number of fields."""
    even_rows = Counter()
    for sep in ",;\t|":
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=sep) if len(row) > 1)
        even_rows[sep] = max(widths.values(), default=0)
    (best, most), (rival, as_many) = even_rows.most_common(2)
    if most == as_many > 0:
        raise ValueError(f"it could be separated by {best!r} or by {rival!r}; set --sep")
    return best


def read_workbook(path: Path, layout: Layout) -> pd.DataFrame:
    """Every row of the first sheet, the header too. openpyxl gives formulas or their results."""
    file, rows, results = io.BytesIO(path.read_bytes()), [], []
    books = [openpyxl.load_workbook(file, read_only=True, data_only=own) for own in (False, True)]
    if len(books[0].sheetnames) > 1:
        tell(f"Reading only the first sheet of {path}, {books[0].worksheets[0].title!r}")
    for book in books:
        book.worksheets[0].reset_dimensions()  # some programs record too few rows
    for written, shown in zip(*(book.worksheets[0].rows for book in books), strict=True):
        rows.append([cell.value for cell in shown])
        results += [shown[j] for j, cell in enumerate(written) if cell.data_type == "f"]
    advice = "recalculate the file in a spreadsheet, and save it"
    if stale := [cell for cell in results if cell.value is None and cell.data_type == "n"]:
        raise ValueError(f"the formula in {stale[0].coordinate} was never calculated; {advice}")
    if {cell.value for cell in results} == {0}:  # as XlsxWriter leaves them
        tell(f"Every formula gives 0, as in {results[0].coordinate}. If that is wrong, {advice}")
    return pd.DataFrame(rows[layout.skip_rows :], dtype=object)


def parquet_cells(table: Any, places: np.ndarray, rows: int) -> pd.DataFrame:
    """Of the rows at these places. An index becomes the first columns, unless it only counts."""
    cells, about = table.to_pandas(integer_object_nulls=True), table.schema.pandas_metadata or {}
    for own in about.get("columns", []):
        if own["pandas_type"] == "categorical" and own["name"] in cells:  # Arrow restores only text
            cells[own["name"]] = cells[own["name"]].astype("category")
    for own in (own for own in about.get("index_columns", []) if isinstance(own, dict)):
        index: Any = pd.RangeIndex(own["start"], own["stop"], own["step"], name=own["name"])
        is_whole = own["name"] is not None and len(index) == rows
        cells.index = index[places] if is_whole else pd.RangeIndex(len(cells))
    if cells.index.name is None and isinstance(cells.index, pd.RangeIndex):
        return cells
    names = [name or f"Unnamed: {j}" for j, name in enumerate(cells.index.names)]
    return cells.rename_axis(names).reset_index([name for name in names if name not in cells])
