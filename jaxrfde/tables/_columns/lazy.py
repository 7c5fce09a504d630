"""Reads a table that may not fit in memory by batches, and keeps as many rows as a fit needs."""

import sys
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde._core.arrays import scramble

BATCH_ROWS = 2**17
_MOST_CELLS = 6_000_000  # at effort 1, whose fit then takes under 2 GB
_KEY_STARTS = np.sort([sign * 10.0**k for sign in (1, -1) for k in range(20)])


def is_lazy(frame: Any) -> bool:
    """Whether it is a Polars lazy frame or an Arrow dataset."""
    datasets = sys.modules.get("pyarrow.dataset")
    is_dataset = datasets is not None and isinstance(frame, datasets.Dataset)
    return is_dataset or is_query(frame)


def is_query(frame: Any) -> bool:
    """Whether it is a Polars lazy frame, whose rows may come in another order at each reading."""
    return nw.dependencies.is_polars_lazyframe(frame)


def shape_of(lazy: Any) -> tuple[int, list[str]]:
    """Its count of rows, and its columns' names."""
    if is_query(lazy):
        return nw.from_native(lazy).select(nw.len()).collect().item(), lazy.collect_schema().names()
    return lazy.count_rows(), lazy.schema.names


def batches_of(lazy: Any) -> Iterator[Any]:
    """Eager tables of its own library, in order."""
    if is_query(lazy):
        yield from lazy.collect_batches(chunk_size=BATCH_ROWS)
        return
    import pyarrow as pa
    from pyarrow import dataset

    settings: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    if isinstance(getattr(lazy, "format", None), dataset.ParquetFileFormat):
        # By default, all that has been read of a file stays in memory.
        settings["fragment_scan_options"] = dataset.ParquetFragmentScanOptions(pre_buffer=False)
    parts, rows = [], 0
    for part in lazy.to_batches(batch_size=BATCH_ROWS, **settings):
        parts, rows = [*parts, part], rows + len(part)
        if rows >= BATCH_ROWS:
            yield pa.Table.from_batches(parts, lazy.schema)
            parts, rows = [], 0
    if rows:
        yield pa.Table.from_batches(parts, lazy.schema)


def share_to_keep(rows: int, columns: int, effort: float) -> float:
    return min(1, _MOST_CELLS * max(1, effort) / max(columns, 8) / max(rows, 1))


def keep_some(
    read: Callable[[], Iterable[Any]], share: float, seed: int, group: Hashable = None
) -> tuple[Any, np.ndarray]:
    """A table of about that share of the rows, or of the groups; and the rows' places.

    Made-up keys avoid only the real ones that a fit sees. So the rows that hold a column's
    landmarks are kept too; or their whole groups, which takes a second reading of the batches.
    """
    if share == 1:
        return (whole := join(list(read()))), np.arange(len(whole))
    rng, kept, landmarks = np.random.default_rng(seed), [], {}
    for batch, places in with_places(read()):
        draws = rng.random(len(batch)) if group is None else _draws_of(batch, group, seed)
        is_kept = draws < share
        for name, rank, row in _landmarks(batch, is_kept.copy()):
            if name not in landmarks or rank < landmarks[name][0]:
                landmarks[name], is_kept[row] = (rank, draws[row]), True
        if group is None:
            kept.append((rows_of(batch, is_kept), places[is_kept], draws[is_kept]))
    if group is not None:
        kept = ((*part, _draws_of(part[0], group, seed)) for part in with_places(read()))
    marked, batches, all_places = [draw for _, draw in landmarks.values()], [], []
    for batch, places, draws in kept:
        is_kept = (draws < share) | np.isin(draws, marked)
        batches.append(rows_of(batch, is_kept))
        all_places.append(places[is_kept])
    return join(batches), np.concatenate(all_places)


def with_places(batches: Iterable[Any]) -> Iterator[tuple[Any, np.ndarray]]:
    """Each batch, and its rows' places among those of them all."""
    done = 0
    for batch in batches:
        yield batch, done + np.arange(len(batch))
        done += len(batch)


def join(tables: list[Any]) -> Any:
    """Of one library, end to end."""
    return nw.concat([nw.from_native(table, eager_only=True) for table in tables]).to_native()


def rows_of(table: Any, rows: np.ndarray) -> Any:
    """By a mask, or by their places."""
    if not nw.dependencies.is_pyarrow_table(table):
        places = np.flatnonzero(rows) if rows.dtype == bool else rows
        return nw.from_native(table, eager_only=True)[places].to_native()
    import pyarrow as pa

    columns = []
    for column in table.columns:
        plain = column.cast(without_views(column.type))
        # Unlike take, filter joins no chunks, which may hold more text than one array can.
        some = plain.filter(rows) if rows.dtype == bool else plain.take(rows)
        columns.append(some.cast(column.type))
    return pa.table(columns, schema=table.schema)


def without_views(dtype: Any) -> Any:
    """An Arrow type for the same values. Arrow can't select from views, or search them."""
    import pyarrow as pa

    if "_view" not in str(dtype):
        return dtype
    plain = lambda field: field.with_type(without_views(field.type))
    if pa.types.is_struct(dtype):
        return pa.struct(map(plain, dtype))
    if pa.types.is_map(dtype):
        return pa.map_(plain(dtype.key_field), plain(dtype.item_field))
    if isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(plain(dtype.value_field))
    views = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return views.get(str(dtype), dtype)


def _column(batch: Any, name: Any) -> Any:
    column = batch[name]
    if nw.dependencies.is_pyarrow_table(batch):
        column = column.cast(without_views(column.type))
    return nw.from_native(column, series_only=True)


def _draws_of(batch: Any, group: Hashable, seed: int) -> np.ndarray:
    """Equal numbers in [0, 1) for equal keys, in whichever batch."""
    codes = (zlib.crc32(str(key).strip().encode()) for key in _column(batch, group).to_list())
    return np.asarray(scramble(np.fromiter(codes, np.uint32, len(batch)) ^ np.uint32(seed))) / 2**32


def _landmarks(batch: Any, is_drawn: np.ndarray) -> Iterator[tuple[Hashable, tuple, int]]:
    """Each one's name, its rank among those of other batches, and its row; a drawn one if it can.

    Made-up keys count up from a power of ten. So a column of whole numbers has as landmarks its
    greatest, and the first that follows each such power.
    """
    for name in nw.from_native(batch, eager_only=True).columns:
        rows, numbers = _whole_numbers(_column(batch, name))
        if not len(rows):
            continue
        starts = np.searchsorted(_KEY_STARTS, numbers, "right")
        marks = {k: numbers[starts == k].min() for k in np.flatnonzero(np.bincount(starts))}
        for mark, number in (*marks.items(), ("greatest", numbers.max())):
            holders = rows[numbers == number]
            row = holders[is_drawn[holders].argmax()]
            rank = -int(number) if mark == "greatest" else int(number)
            yield (name, mark), (rank, not is_drawn[row]), row


def _whole_numbers(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a column's numbers, and these, if all are whole. Text counts if it is digits."""
    if cells.dtype == nw.String:
        cells = cells.str.strip_chars()
        is_number = cells.str.contains(r"^-?[0-9]{1,18}(?:\.0*)?$").fill_null(False)
    elif cells.dtype.is_numeric():
        is_number = ~cells.is_null()
    else:
        return np.arange(0), np.arange(0)
    cells = cells.filter(is_number)
    is_exact = cells.dtype.is_integer() and cells.dtype not in (nw.Int128, nw.UInt128)
    numbers = (cells if is_exact else cells.cast(nw.Float64)).to_numpy()
    is_finite = np.isfinite(numbers)
    is_kept = is_finite & (numbers[is_finite] % 1 == 0).all()
    return np.flatnonzero(is_number.to_numpy())[is_kept], numbers[is_kept]
