"""Reads a file for a private fit. Nothing is detected from its rows, so none bears on another."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxrfde.cli import _numbers, _parquet, _parsing, _workbooks
from jaxrfde.cli._files import column_names, reading
from jaxrfde.cli._options import Columns, Kinds, Layout
from jaxrfde.cli._reading import IGNORE, find_columns, read_pairs
from jaxrfde.cli._values import GAPS
from jaxrfde.cli._writing import TEXT


def read_private(
    path: Path, layout: Layout, column: Columns, kind: Kinds, target: list[str]
) -> tuple[pa.Table, dict[str, Any]]:
    """The table, with its `kinds` and `target`. Text is typed by the library's noisy vote."""
    is_text = path.suffix.lower() not in _parquet.SUFFIXES and not path.is_dir()
    with reading(path, layout):
        if path.suffix.lower() in _workbooks.SUFFIXES:
            raise ValueError("with --epsilon, a workbook must first be saved as CSV")
        table = _text(path, layout) if is_text else _parquet.Parquet(path).whole()
    kinds = read_pairs("--kind", kind or [], names := table.column_names)
    targets, dropped = find_columns(names, target), find_columns(names, layout.drop or [])
    named = [name for name in names if not name.startswith("Unnamed: ")]  # no index, nor blank
    wanted = {*find_columns(names, column or named)} - {*dropped} | {*kinds, *targets}
    table = table.select([name for name in names if name in wanted and kinds.get(name) != IGNORE])
    kinds = {name: kinds.get(name, "auto") for name in table.column_names}
    if is_text:
        typed = {name: _in_plain_forms(table[name], kinds[name], layout) for name in kinds}
        table = pa.table(typed)
    return table, {"kinds": kinds, "target": targets or None}


def _text(path: Path, layout: Layout) -> pa.Table:
    """The first line that is not skipped names the columns, and sets the separator."""
    has_header = layout.header is not False
    batches = _parsing.Text(path, layout, is_strict=True).rows()
    rows = pd.concat([*batches, pd.DataFrame()], ignore_index=True)
    is_filled = pd.DataFrame({j: cells.fillna("").str.strip() != "" for j, cells in rows.items()})
    rows = rows.loc[is_filled.any(axis=1)]
    if rows.empty:
        raise ValueError("it is empty")
    if rows.isna().to_numpy().any():
        raise ValueError("its lines differ in their numbers of fields; check --sep and --skip-rows")
    if has_header and 2 * is_filled.loc[rows.index[0]].sum() <= rows.shape[1] - 1:
        raise ValueError("its first line names few columns; if it is a title, use --skip-rows")
    names = column_names(path, list(rows.iloc[0]), layout)
    texts = (cells.str.strip() for _, cells in rows.iloc[int(has_header) :].items())
    columns = [pa.array(text.mask(text.str.lower().isin(GAPS)), pa.string()) for text in texts]
    return pa.table(columns, names=list(names))


def _in_plain_forms(cells: pa.ChunkedArray, kind: str, layout: Layout) -> pa.Array:
    """The library reads 1234.5 and 2020-06-30. Flags say how else numbers and dates are written."""
    text = pd.Series(cells.to_pylist(), dtype=TEXT)
    known = text.dropna()
    if kind in ("auto", "time") and layout.date_format:
        times = pd.to_datetime(known, format=layout.date_format, errors="coerce", utc=True)
        text.update(times.dropna().dt.strftime("%Y-%m-%d %H:%M:%S.%f"))
    if kind in ("auto", "number", "integer"):
        is_code = known.str.fullmatch(_numbers.CODE) & (kind == "auto")
        values = _numbers.parse(known.loc[~is_code], layout.mark or ".").dropna()
        if kind != "auto":
            return pa.array(values.reindex(text.index), pa.float64())
        text.update(values.map("{:.17g}".format).astype(TEXT))
    return pa.array(text, pa.string())
