"""Gets the cells that a workbook shows, with their types."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.worksheet.cell_range import CellRange

from jaxrfde.cli._options import Layout
from jaxrfde.cli._parsing import padded, title_rows
from jaxrfde.cli._writing import tell

SUFFIXES = ".xlsx", ".xlsm"
_MERGED = rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z0-9:]+)"""


def read_workbook(path: Path, layout: Layout) -> pd.DataFrame:
    """Every row of the first visible sheet, the header too."""
    try:
        with_formulas, sheet = (_first_sheet(path, results) for results in (False, True))
        if len(sheet.parent.sheetnames) > 1:
            tell(f"Reading only the first visible sheet of {path}, {sheet.title!r}")
        cells = np.array(padded(_results(with_formulas, sheet)), object, ndmin=2)
        with sheet._get_source() as source:  # when it streams, openpyxl lists no merged cells
            merged = [CellRange(found.decode()) for found in re.findall(_MERGED, source.read())]
    except (LookupError, SyntaxError, TypeError) as error:  # a part is missing, or is no XML
        raise ValueError(f"it is not an Excel workbook, or is damaged ({error})") from None
    _spread(cells, merged, layout)
    return pd.DataFrame(cells[layout.skip_rows :], dtype=object)


def _first_sheet(path: Path, results: bool) -> Any:
    """openpyxl gives either formulas or their results."""
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=results)
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # pyright: ignore  # some programs record too few rows
            return sheet
    raise ValueError("it has no visible sheet of cells")


def _results(with_formulas: Any, sheet: Any) -> list[list[Any]]:
    rows, results = [], []
    for written, shown in zip(with_formulas.rows, sheet.rows, strict=True):
        rows.append([cell.value for cell in shown])
        results += [shown[j] for j, cell in enumerate(written) if cell.data_type == "f"]
    advice = "recalculate the file in a spreadsheet, and save it"
    if stale := [cell for cell in results if cell.value is None and cell.data_type == "n"]:
        raise ValueError(f"the formula in {stale[0].coordinate} was never calculated; {advice}")
    if {cell.value for cell in results} == {0}:  # as XlsxWriter leaves them
        tell(f"Every formula gives 0, as in {results[0].coordinate}. If that is wrong, {advice}")
    return rows


def _spread(cells: np.ndarray, merged: list[CellRange], layout: Layout) -> None:
    """A merged cell holds for all that it covers, but makes no new row or column.

    A title or a name is not spread sideways, since it would then name several columns.
    """
    is_filled: Any = pd.notna(cells)
    has_cells, is_used = is_filled.any(1), is_filled.any(0)
    header = layout.skip_rows or title_rows(is_filled)
    first = layout.skip_rows if layout.header is False else header + 1
    for box in merged:
        left, top, right, bottom = box.bounds
        right = right if top > first else left
        rows = top - 1 + np.flatnonzero(has_cells[top - 1 : bottom])
        columns = left - 1 + np.flatnonzero(is_used[left - 1 : right])
        if len(rows) and len(columns):
            cells[np.ix_(rows, columns)] = cells[top - 1, left - 1]
