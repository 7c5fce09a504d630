"""Reads a Parquet file, or a folder of them. A column leaves Arrow only if a command uses it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from jaxrfde.cli._options import Layout
from jaxrfde.cli._values import Sheet
from jaxrfde.tables._columns import lazy
from jaxrfde.tables._columns.frames import check_width

SUFFIXES = ".parquet", ".pq"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Parquet:
    """Its batches are Arrow tables. A pandas index comes first, unless it only counts the rows."""

    def __init__(self, path: Path) -> None:
        self._all, labels = _open_folder(path) if path.is_dir() else (dataset.dataset(path), [])
        check_width("it", len(stored := self._all.schema.names))
        self.rows, about = self._all.count_rows(), self._all.schema.pandas_metadata or {}
        self._about = {column.get("field_name"): column for column in about.get("columns", [])}
        self._about |= {name: {"pandas_type": "categorical"} for name in labels}
        indices: dict[str, Any] = {}
        for j, index in enumerate(about.get("index_columns", [])):
            if isinstance(index, dict):
                counter = range(index["start"], index["stop"], index["step"])
                if index["name"] is not None and len(counter) == self.rows:
                    indices[str(index["name"])] = counter
            elif index in stored:
                stored.remove(index)
                indices[str(self._about[index]["name"] or f"Unnamed: {j}")] = index
        # Each column's name, and its stored name or its range.
        self._sources = [(name, source) for name, source in indices.items() if name not in stored]
        self._sources += zip(stored, stored, strict=True)
        self.header = [name for name, _ in self._sources]

    def batches(self) -> Iterator[pa.Table]:
        for batch, places in lazy.with_places(lazy.batches_of(self._all)):
            fields, columns = [], []
            for name, source in self._sources:
                if isinstance(source, range):
                    fields.append(pa.field(name, pa.int64()))
                    columns.append(source.start + source.step * places)
                else:
                    fields.append(batch.field(source).with_name(name))
                    columns.append(batch[source])
            yield pa.table(columns, schema=pa.schema(fields))

    def whole(self) -> pa.Table:
        """Its stored columns, in the dtypes of its schema."""
        stored = {name: source for name, source in self._sources if isinstance(source, str)}
        return self._all.to_table([*stored.values()]).rename_columns([*stored])

    def name_of(self, j: int) -> str:
        return self.header[j]

    def sheet(self, batch: pa.Table, rows: pd.Index, names: list[str], layout: Layout) -> Sheet:
        fields = [field.with_name(name) for field, name in zip(batch.schema, names, strict=True)]
        about = [self._about.get(source, {}) for _, source in self._sources]
        table = pa.table(batch.columns, schema=pa.schema(fields))
        return ArrowSheet(table, rows, layout, dict(zip(names, about, strict=True)))


class ArrowSheet(Sheet):
    """`about` is what pandas noted of each column, if it wrote the file."""

    def __init__(self, table: pa.Table, rows: pd.Index, layout: Layout, about: dict) -> None:
        super().__init__(pd.DataFrame(index=rows), layout, "parquet")
        self.table, self.names, self._about = table, table.column_names, about

    def cells(self, name: str) -> pd.Series:
        column, about = self.table[name], self._about[name]
        try:
            if about.get("numpy_type", "").startswith(("period", "interval")):
                dtype: Any = pd.api.types.pandas_dtype(about["numpy_type"])
                cells = pd.Series(dtype.__from_arrow__(column))
            elif pa.types.is_integer(column.type) and column.null_count:
                numbers = column.fill_null(0).to_numpy()
                cells = pd.Series(pd.arrays.IntegerArray(numbers, column.is_null().to_numpy()))
            else:
                plain = column.cast(lazy.without_views(column.type))
                cells = plain.to_pandas(integer_object_nulls=True)
        except (pa.ArrowException, ValueError, OverflowError) as error:
            raise ValueError(f"cannot read column {name!r} ({error}); use --drop") from None
        if about.get("pandas_type") == "categorical":  # Arrow restores only those of text
            cells = cells.astype("category")
        return cells.set_axis(self.rows).rename(name)

    def as_key(self, name: str) -> pd.Series | None:
        stored = self.table[name].type
        try:
            is_many = pa.types.is_nested(stored) and not pa.types.is_struct(stored)
            return None if is_many else super().as_key(name)
        except ValueError:
            return None


def _open_folder(path: Path) -> tuple[dataset.Dataset, list[str]]:
    """And the columns that only its subfolders' names hold, which are labels.

    Arrow alone would take the first file's columns, and read the folder zip=01234 as 1234.
    """
    found = dataset.dataset(path, format="parquet")
    if not found.files:
        raise ValueError("it is a folder without Parquet files")
    schemas = [fragment.physical_schema for fragment in found.get_fragments()]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    in_all = set.intersection(*(set(one.names) for one in schemas))
    fields = {f.name: f if f.name in in_all else f.with_nullable(True) for f in schema}
    partitions = _partitions(path, found.files)
    labels = [name for name in partitions if name not in fields]
    for name in labels:
        are_numbers = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", text) for text in partitions[name])
        fields[name] = pa.field(name, pa.int64() if are_numbers else pa.string())
    hive = dataset.HivePartitioning(pa.schema(fields[name] for name in partitions.keys() - in_all))
    schema = pa.schema(fields.values(), schema.metadata)
    return dataset.dataset(path, schema, format="parquet", partitioning=hive), labels


def _partitions(folder: Path, files: list[str]) -> dict[str, set[str]]:
    """The values that each name has in folders called name=value."""
    found: dict[str, set[str]] = {}
    for file in files:
        for part in Path(os.path.relpath(file, folder)).parent.parts:
            name, _, text = map(unquote, part.partition("="))
            if "=" in part and text != _NULL_PARTITION:
                found.setdefault(name, set()).add(text)
    return found
