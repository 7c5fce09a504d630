"""Writes a command's table batch by batch: CSV to standard output, or CSV or Parquet to a file."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxrfde._core.names import printable
from jaxrfde._core.writing import replacing
from jaxrfde.cli._parquet import SUFFIXES as PARQUET
from jaxrfde.cli._values import Sheet
from jaxrfde.cli._writing import TEXT, as_read, as_text, spelled, spelled_like, tell
from jaxrfde.tables._columns import lazy

_SCORES = "log_prob", "anomaly_score", "p_value"  # a reader must never get stale ones
_NEEDS_QUOTES = '[",\r\n;\t|]'  # a spreadsheet may split on any, and run what follows


class Batch(NamedTuple):
    """Some rows of any input; new columns; and new values for some of its cells."""

    sheet: Sheet | None
    added: Mapping[Any, Any] | pd.DataFrame
    fills: Mapping[str, pd.Series] = {}


def write_table(output: Path | None, batches: Iterable[Batch]) -> None:
    """A file appears only when it is whole."""
    if output is None:
        _write_csv(sys.stdout.buffer, batches, sys.stdout.isatty())
        return
    with replacing(output) as partial:
        write_file(partial, output.suffix.lower(), batches)
    tell(f"Saved {output}")


def write_file(path: Path, suffix: str, batches: Iterable[Batch]) -> None:
    if suffix in PARQUET:
        _write_parquet(path, batches)
    else:
        with path.open("wb") as file:
            _write_csv(file, batches, False)


def _write_csv(file: IO[bytes], batches: Iterable[Batch], is_terminal: bool) -> None:
    for k, (sheet, added, fills) in enumerate(batches):
        table = pd.DataFrame()
        if sheet is not None:
            table = pd.DataFrame({name: as_read(sheet.cells(name)) for name in sheet.names})
            for name, values in fills.items():
                table.loc[values.index, name] = spelled_like(values, sheet.spellings.get(name))
        for name, values in _renamed(added.items(), table, k == 0):
            table[name] = spelled(values)
        names, table = as_text(table.columns.to_series()), table.astype(TEXT).apply(as_text)
        if is_terminal:
            names, table = names.map(printable), table.map(printable)
        if k == 0:
            file.write(_lines([names.iloc[[j]] for j in range(len(names))]))
        file.write(_lines([cells for _, cells in table.items()]))


def _lines(columns: list[pd.Series]) -> bytes:
    """The csv module can't be told what else to quote. A lone gap is quoted, to be a row."""
    pattern, quoted = _NEEDS_QUOTES + "|^$" * (len(columns) == 1), []
    for cells in (column.astype(TEXT).fillna("") for column in columns):
        if (needs_quotes := cells.str.contains(pattern)).any():
            cells = cells.mask(needs_quotes, '"' + cells.str.replace('"', '""') + '"')
        quoted.append(cells.to_numpy(object))
    return "".join(",".join(row) + "\r\n" for row in zip(*quoted, strict=True)).encode()


def _write_parquet(path: Path, batches: Iterable[Batch]) -> None:
    """If a batch needs wider types than those before it, they are written again."""
    with contextlib.ExitStack() as writers:
        writer = None
        for k, batch in enumerate(batches):
            table = _typed(batch, k == 0)
            if writer is None:
                writer = writers.enter_context(pq.ParquetWriter(path, table.schema))
            wider = _common_schema(writer.schema, table.schema)
            if wider != writer.schema:
                writer.close()
                with tempfile.TemporaryFile(dir=path.parent) as old:
                    with path.open("rb") as written:
                        shutil.copyfileobj(written, old)
                    writer = writers.enter_context(pq.ParquetWriter(path, wider))
                    for part in pq.ParquetFile(old, pre_buffer=False).iter_batches():
                        writer.write(part.cast(wider))
            writer.write(table.cast(wider))


def _common_schema(*schemas: pa.Schema) -> pa.Schema:
    def common(fields: tuple[pa.Field, ...]) -> pa.Field:
        if all(field == fields[0] for field in fields):
            return fields[0]
        try:
            alone = [pa.schema([field]) for field in fields]
            return pa.unify_schemas(alone, promote_options="permissive").field(0)
        except pa.ArrowTypeError:
            return fields[0].with_type(pa.large_string())

    return pa.schema(map(common, zip(*schemas, strict=True)))


def _typed(batch: Batch, is_first: bool) -> pa.Table:
    (sheet, added, fills), columns = batch, []
    if sheet is not None:
        column_of = _stored if sheet.source == "parquet" else _parsed
        columns = [column_of(sheet, name, fills.get(name)) for name in sheet.names]
    for name, values in _renamed(added.items(), [field.name for field, _ in columns], is_first):
        column = _arrow(pd.Series(values))
        columns.append((pa.field(name, column.type), column))
    fields, arrays = zip(*columns, strict=True)
    return pa.table(list(arrays), schema=pa.schema(fields))


def _parsed(sheet: Sheet, name: str, fills: pd.Series | None) -> tuple[pa.Field, pa.Array]:
    """Of a text file, the columns that were modelled have types, and the others stay text."""
    cells = sheet.values[name] if name in sheet.values else sheet.cells(name)
    if fills is not None:
        known = cells.loc[sheet.rows.difference(fills.index)]
        parts = [part.astype(object) for part in (known, fills) if len(part)]
        cells = pd.Series(pd.concat(parts)).reindex(sheet.rows)
    return pa.field(name, (column := _arrow(cells)).type), column


def _stored(sheet: Sheet, name: str, fills: pd.Series | None) -> tuple[pa.Field, pa.ChunkedArray]:
    """A column of Parquet, untouched but for its fills. They take its type, if that holds them."""
    old = sheet.table.select([name])
    if fills is not None and (fills := fills.dropna()).size:
        field, new = old.field(0), _arrow(fills)
        if field.type in (pa.string(), pa.large_string(), pa.string_view()):
            new = pa.array(spelled_like(fills, sheet.spellings.get(name)), pa.string())
        try:
            new = pa.table([new.cast(field.type)], schema=old.schema)
        except pa.ArrowException:
            return _parsed(sheet, name, fills)  # pyright: ignore[reportReturnType]
        places = np.arange(len(old))
        places[sheet.rows.get_indexer(fills.index)] = len(old) + np.arange(len(new))
        old = lazy.rows_of(pa.concat_tables([old, new]), places)
    return old.field(0), old[0]


def _arrow(cells: pd.Series) -> pa.Array:
    if cells.isna().all() and cells.dtype.kind in "fO":
        return pa.nulls(len(cells))
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # its cells are of several types
        return pa.array(as_read(cells).mask(cells.isna()))


def _renamed(added: Iterable[tuple], old: Iterable[Any], is_told: bool) -> Iterator[tuple]:
    """The new columns, each under a name that no other has."""
    taken = set(old)
    for label, values in added:
        if (name := str(label)) in taken and name in _SCORES:
            raise ValueError(f"there is a column {name!r} already; use --drop {name}")
        while name in taken:
            if is_told:
                tell(f"There is a column {name!r} already, so the new one gains an underscore")
            name += "_"
        taken.add(name)
        yield name, values


def check_output(output: Path | None, *inputs: Path | None) -> None:
    if output is None:
        return
    if not output.resolve().parent.is_dir():
        raise ValueError(f"there is no folder {output.parent} for --output")
    for path in filter(None, inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"--output would overwrite the input {output}")
        if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"--output would become a part of the input {path}")


def check_table_output(output: Path | None, *inputs: Path | None) -> None:
    check_output(output, *inputs)
    if output is not None and output.suffix.lower() not in (".csv", *PARQUET):
        raise ValueError(f"--output must end in .csv or .parquet; got {output}")
