"""Cuts a file into cells of text. A row that is shorter than others ends in nulls."""

import csv
import io
import itertools
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import TEXT, from_text, tell

_SNIFFED_LINES = 500
_ROWS_AT_ONCE = 2**16  # as Python strings, which take several times Arrow's memory


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def parse(path: Path, layout: Layout) -> pd.DataFrame:
    """The header, if there is one, is a row like the others."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path} is a spreadsheet of a kind that isn't read; save it as .xlsx")
    try:
        if is_parquet(path):
            return _parquet(path)
        cells = _workbook(path, layout) if suffix in (".xlsx", ".xlsm") else _text(path, layout)
        return pd.DataFrame(cells.apply(from_text))
    except UnicodeError:
        raise ValueError(f"{path} is not {layout.encoding} text; set --encoding") from None
    except Exception as error:  # decompressors and codecs share no base class
        raise ValueError(f"cannot read {path}: {error}") from None


def _text(path: Path, layout: Layout) -> pd.DataFrame:
    source = io.BytesIO(sys.stdin.buffer.read()) if str(path) == "-" else path
    with get_handle(source, "r", encoding=layout.encoding, compression="infer") as opened:
        lines = list(opened.handle)[layout.skip_rows :]
    if not lines:
        return pd.DataFrame()
    lines[0] = lines[0].removeprefix("\ufeff")
    sep = {"tab": "\t", "\\t": "\t"}.get(layout.sep or "", layout.sep) or _separator(lines)
    if len(sep) > 1:  # a pattern, such as \s+
        rows = pd.Series(lines).str.strip().str.split(sep, regex=True, expand=True)
        return rows.astype(TEXT)
    try:
        cells = _split(lines, sep, csv.QUOTE_MINIMAL)
        if sep != "\t" or not any(own.str.contains("\t").any() for _, own in cells.items()):
            return cells
    except ValueError:
        if sep != "\t":
            raise
    return _split(lines, sep, csv.QUOTE_NONE)  # between tabs, a quotation mark is often just that


def _separator(lines: list[str]) -> str:
    """DuckDB tells it. It doesn't read the file too, since it skips rows that it finds uneven."""
    some = [line.rstrip("\r\n") for line in lines[:_SNIFFED_LINES] if re.search("[,;\t|]", line)]
    if not some:
        return ","  # there is one column
    settings = "ignore_errors = true, header = false, comment = ''"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        (sample := Path(folder, "sample.csv")).write_text("\n".join(some) + "\n", "utf-8")
        query = f"SELECT Delimiter FROM sniff_csv(?, {settings})"
        try:
            return database.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error:
            raise ValueError("its separator is unclear; set --sep") from None


def _split(lines: list[str], sep: str, quoting: Any) -> pd.DataFrame:
    csv.field_size_limit(2**31 - 1)
    rows = csv.reader(lines, delimiter=sep, quoting=quoting, strict=True)
    try:
        batches = iter(lambda: list(itertools.islice(rows, _ROWS_AT_ONCE)), [])
        columns = (dict(enumerate(itertools.zip_longest(*batch))) for batch in batches)
        parts = [pd.DataFrame(own, dtype=TEXT) for own in columns]
    except csv.Error as error:
        problem = f"a quotation mark is out of place, on or before line {rows.line_num}"
        raise ValueError(f"{problem} ({error})") from None
    return pd.concat(parts, ignore_index=True).astype(TEXT)


def _workbook(path: Path, layout: Layout) -> pd.DataFrame:
    with pd.ExcelFile(path, "openpyxl") as book:
        if len(book.sheet_names) > 1:
            tell(f"Reading only the first sheet of {path}, {book.sheet_names[0]!r}")
        sheet = pd.read_excel(book, header=None, dtype=object, na_filter=False)
    return sheet.iloc[layout.skip_rows :].map(str).astype(TEXT)


def _parquet(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path, dtype_backend="pyarrow")
    levels = [name for name in table.index.names if name and name not in table]
    table = table.reset_index(levels) if levels else table
    columns = [
        pa.concat_arrays([pa.array([str(name)]), _spelled(pa.chunked_array(pa.array(column)))])
        for name, column in table.items()
    ]
    return pd.DataFrame(dict(enumerate(own.to_pandas() for own in columns))).astype(TEXT).fillna("")


def _spelled(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.cast(pa.string()).combine_chunks()
    spell = lambda cell: cell.hex() if isinstance(cell, bytes) else str(cell)
    return pa.array(["" if cell is None else spell(cell) for cell in column.to_pylist()], "string")
