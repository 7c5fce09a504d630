"""Reads a table that may not fit in memory by batches, and keeps as many rows as a fit needs."""

import sys
import zlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde._core.arrays import scramble

BATCH_ROWS = 2**17
_MOST_CELLS = 6_000_000  # at effort 1, whose fit then takes under 2 GB


def is_lazy(frame: Any) -> bool:
    """Whether it is a Polars lazy frame or an Arrow dataset."""
    datasets = sys.modules.get("pyarrow.dataset")
    is_dataset = datasets is not None and isinstance(frame, datasets.Dataset)
    return is_dataset or nw.dependencies.is_polars_lazyframe(frame)


def shape_of(lazy: Any) -> tuple[int, list[str]]:
    """Its count of rows, and its columns' names."""
    if nw.dependencies.is_polars_lazyframe(lazy):
        return nw.from_native(lazy).select(nw.len()).collect().item(), lazy.collect_schema().names()
    return lazy.count_rows(), lazy.schema.names


def batches_of(lazy: Any) -> Iterator[Any]:
    """Eager tables of its own library, in order."""
    if nw.dependencies.is_polars_lazyframe(lazy):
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
    batches: Iterable[Any], share: float, seed: int, group: Hashable = None
) -> tuple[Any, np.ndarray]:
    """A table of about that share of the rows, or of the groups; and the rows' places.

    The row with each column's greatest number is kept too, since made-up keys must pass it.
    """
    rng, done, kept, greatest = np.random.default_rng(seed), 0, [], {}
    for batch in (nw.from_native(own, eager_only=True) for own in batches):
        draws = (
            rng.random(len(batch)) if group is None else _draws_of(batch.get_column(group), seed)
        )
        at = np.flatnonzero(draws < share)
        kept.append((batch[at], done + at))
        for name in batch.columns if share < 1 else ():
            numbers = _numbers(batch.get_column(name))
            if numbers[row := numbers.argmax()] > greatest.get(name, [-np.inf])[0]:
                greatest[name] = numbers[row], batch[[int(row)]], np.array([done + row])
        done += len(batch)
    frames, places = zip(*kept, *(own[1:] for own in greatest.values()), strict=True)
    places, firsts = np.unique(np.concatenate(places), return_index=True)
    return nw.concat(frames)[firsts].to_native(), places


def _draws_of(keys: Any, seed: int) -> Any:
    """Equal numbers in [0, 1) for equal keys, in whichever batch."""
    codes = (zlib.crc32(str(own).strip().encode()) for own in keys.to_list())
    return scramble(np.fromiter(codes, np.uint32, len(keys)) ^ np.uint32(seed)) / 2**32


def _numbers(cells: Any) -> np.ndarray:
    """Text counts if it is all digits. What is no number is -inf."""
    numbers = np.full(len(cells), -np.inf)
    if cells.dtype == nw.String:
        cells = cells.str.strip_chars()
        is_number = cells.str.contains(r"^[0-9]+$").fill_null(False)
    elif cells.dtype.is_numeric():
        is_number = ~cells.is_null()
    else:
        return numbers
    numbers[np.asarray(is_number.to_numpy(), bool)] = cells.filter(is_number).cast(nw.Float64)
    return np.nan_to_num(numbers, nan=-np.inf, neginf=-np.inf)
