"""Gets the cells of a file. Those of Parquet and of a workbook keep their types."""

import csv
import io
import itertools
import re
import sys
from collections import Counter
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet as pq

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import TEXT, tell

_ROWS_AT_ONCE = 2**16  # as Python strings, which take several times Arrow's memory
# Between tabs, a quotation mark is often just that. This finds one that opens no quoted cell.
_LOOSE_QUOTE = r'(?m)(?:^|\t)(?:"(?:[^"\t]|"")*+"(?![^\t\r\n])|("))'
# Pandas only unpacks and decodes. If it cut the fields, it would pad a short row in silence.
_UNCUT: dict = dict(sep="\0", lineterminator="\n", quoting=3, skip_blank_lines=False, dtype=str)


def read_text(path: Path, layout: Layout) -> tuple[pd.DataFrame, str]:
    """Every row, the header too, and the separator. A short row ends in nulls."""
    file = sys.stdin.buffer if str(path) == "-" else path
    raw = pd.read_csv(file, names=[0], encoding=layout.encoding, na_filter=False, **_UNCUT)
    lines = io.StringIO("\n".join(raw.pop(0)), newline="").readlines()[layout.skip_rows :]
    csv.field_size_limit(2**31 - 1)
    sep = {"tab": "\t", "\\t": "\t"}.get(layout.sep or "", layout.sep) or _separator(lines[:500])
    if len(sep) > 1:  # a pattern, such as \s+
        return pd.Series(lines, dtype=TEXT).str.strip().str.split(sep, expand=True), sep
    quote = None if sep == "\t" and any(re.findall(_LOOSE_QUOTE, "".join(lines))) else '"'
    rows = csv.reader(lines, delimiter=sep, quotechar=quote, strict=True)
    try:
        batches = iter(lambda: list(itertools.islice(rows, _ROWS_AT_ONCE)), [])
        parts = [pd.DataFrame(batch, dtype=TEXT) for batch in batches] or [pd.DataFrame()]
    except csv.Error:
        line = rows.line_num + layout.skip_rows
        raise ValueError(f"a quotation mark is out of place, on or before line {line}") from None
    return pd.concat(parts, ignore_index=True).astype(TEXT), sep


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


def read_parquet(path: Path) -> pd.DataFrame:
    """An index becomes the first columns, unless it only numbers the rows."""
    table = pq.read_table(path)
    cells = table.to_pandas(integer_object_nulls=True)
    for own in (table.schema.pandas_metadata or {}).get("columns", []):
        if own["pandas_type"] == "categorical" and own["name"] in cells:  # Arrow restores only text
            cells[own["name"]] = cells[own["name"]].astype("category")
    if cells.index.name is None and isinstance(cells.index, pd.RangeIndex):
        return cells
    names = [name or f"Unnamed: {j}" for j, name in enumerate(cells.index.names)]
    return cells.rename_axis(names).reset_index([name for name in names if name not in cells])
