"""Names each holder by its key, or each row by its cells, so that its place doesn't matter.

The names decide who is held out. They are not stored.
"""

import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxrfde._conditional.tails import EDGE_SCALES, fit_tails
from jaxrfde._core.arrays import scramble
from jaxrfde._data.folds import occurrences
from jaxrfde._data.gate import MIN_COUNT
from jaxrfde._data.repeats import fingerprints
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec


def key_prints(table: Frame, keys: Iterable[Hashable]) -> np.ndarray:
    """`(n, keys)`: a hash of each cell, or 0 for a gap."""
    prints = [_of_words(table.cells(name).as_objects()) for name in keys]
    return np.array(prints, np.uint32).reshape(-1, len(table)).T


def owners_of(
    codecs: Sequence[AnyCodec], x: np.ndarray, holders: Holders, keys: np.ndarray
) -> np.ndarray:
    """`(n, kinds of holder)`, as a fit takes them. `keys` are from `key_prints`."""
    rows = sum(map(_of_cells, codecs, x.T), np.zeros(len(x), np.uint32))
    if not holders.keys:
        return ~(rows >> 1).astype(np.int32)[:, None]
    counts = np.array([len(np.unique(key)) for key in keys.T])

    def of_kind(kind: np.ndarray) -> Any:
        """By the key that has about as many values."""
        everyone, places = np.unique(kind, return_inverse=True)
        key = keys[:, abs(np.log(counts / len(everyone))).argmin()]
        names = np.full(len(everyone), np.iinfo(np.uint32).max, np.uint32)
        np.minimum.at(names, places, np.where(key > 0, key, rows))
        return (scramble(names + occurrences(names)) >> 1).astype(np.int32)[places]

    return np.stack(list(map(of_kind, holders.gate.holders)), 1)


def _of_cells(codec: AnyCodec, x: np.ndarray) -> Any:
    """Codes and origins change with the table, so labels count by name, and times from 1970."""
    x = x if isinstance(codec, Category) else _without_extremes(x)
    if isinstance(codec, Category):
        names = np.append(_of_words(codec.labels[: codec.core_kind]), [0, 1])
        x = names[np.nan_to_num(x, nan=-1).astype(int)].astype(float)
    elif isinstance(codec, Time):
        x = np.floor((x + codec.origin) * 86400 + np.pi / 10)  # a cut that no round time lies on
    cells: Any = np.nan_to_num(x, nan=np.inf)[:, None]
    return scramble(fingerprints(cells) + _of_words([codec.name]))


def _without_extremes(x: np.ndarray) -> np.ndarray:
    """Those that a fit pulls in become gaps. Or how far out one lies would decide its fold."""
    if len(values := np.unique(x[~np.isnan(x)])) <= 2 * MIN_COUNT:
        return x
    lo, hi = fit_tails(values, [np.ones(len(values))] * 2, MIN_COUNT, 0).at(EDGE_SCALES)
    return np.where((x < lo) | (x > hi), np.nan, x)


def _of_words(values: Any) -> Any:
    # A gap turns a column of whole numbers into floats.
    plain = lambda value: int(value) if isinstance(value, float) and value.is_integer() else value
    text = lambda value: str(plain(value)).encode(errors="replace")
    found = (0 if value is None else zlib.crc32(text(value)) for value in values)
    return scramble(np.fromiter(found, np.uint32, len(values)))
