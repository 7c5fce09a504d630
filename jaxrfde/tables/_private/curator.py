"""The only code of a private fit that sees the rows. Its answers all come from `Noise`.

What a cell means depends on that cell and its column's dtype alone, and no cell is an error. So
one holder moves at most `reach` rows in any count.
"""

import collections
import contextlib
import dataclasses
import datetime
import functools
import json
import math
import re
import zlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxrfde.tables._columns.codecs import ticks_a_day
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._private.noise import Noise

LABEL, NUMBER, DATE, DURATION = "label", "number", "date", "duration"  # ways to read a column
GAP, UNSAVABLE = "null", "{}"  # among labels, which are JSON
LARGEST = 1e37
_CODE = r'"\s*0[0-9]'  # the start of a label such as "007", which is no number
_BONUS = 2**50
_EPOCH, _DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(1)


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """A column cut into pieces, which are gathered into cells.

    A piece is a range that starts at a cut, or the one before them all; or it is one of these
    labels, or any other. The last piece is a gap.
    """

    name: Hashable
    reading: str
    cuts: Any
    cells: np.ndarray  # of each piece

    @functools.cached_property
    def size(self) -> int:
        return int(self.cells.max()) + 1


Table = tuple[View, ...]


class Curator:
    def __init__(self, frame: Frame, noise: Noise) -> None:
        self._frame, self._noise = frame, noise
        self._rows: Any = slice(None)
        self.reach = 1
        self._holders = functools.cache(self._holders)
        self._read, self._cells, self._exact = map(
            functools.cache, (self._read, self._cells, self._exact)
        )

    def histories(self, key: Hashable, lengths: np.ndarray, deviation: float) -> np.ndarray:
        """The holders who have up to each of these numbers of rows, and then more."""
        sizes = [len(rows) for _, rows in self._holders(key)]
        counts = np.bincount(lengths.searchsorted(sizes), minlength=len(lengths) + 1)
        return self._noise.counts(counts, 1, deviation)

    def cut(self, key: Hashable, reach: int) -> None:
        """Keeps so many evenly spaced rows of each holder. It comes before any column is read."""
        kept = []
        for label, rows in self._holders(key):
            phase = zlib.crc32(label.encode()) % len(rows)
            kept += {rows[(phase + i * len(rows)) // reach] for i in range(reach)}
        self._rows, self.reach = np.array(kept, int), reach

    def rows(self, deviation: float) -> float:
        count = len(np.arange(len(self._frame))[self._rows])
        return self._noise.counts(np.array([count]), self.reach, deviation)[0]

    def readings(self, name: Hashable, deviation: float) -> np.ndarray:
        """The cells that are numbers, those that are dates, and the others that are no gaps."""
        labels = self._read(name, LABEL)
        is_code = np.array([bool(re.match(_CODE, label)) for label in labels], bool)
        are = [~np.isnan(self._read(name, reading)) & ~is_code for reading in (NUMBER, DATE)]
        counts = np.bincount(np.select(are, [0, 1], 2)[labels != GAP], minlength=3)
        return self._noise.counts(counts, self.reach, deviation)

    def steps(self, name: Hashable, reading: str, steps: Any, deviation: float) -> np.ndarray:
        """The values, but for 0, that each step is the first to divide; and then the rest."""
        x, dtype = self._read(name, reading), self._frame.portable_dtype(name)
        x = x[abs(x) > 0]
        error = 4 * np.finfo(np.float32 if str(dtype) == "Float32" else float).eps
        firsts = np.full(len(x), len(steps))
        for i, step in reversed(list(enumerate(steps))):
            slack = error * abs(places := x / step)
            firsts[(abs(places - places.round()) <= slack) & (slack < 0.05)] = i
        counts = np.bincount(firsts, minlength=len(steps) + 1)
        return self._noise.counts(counts, self.reach, deviation)

    def common(
        self,
        columns: Sequence[tuple[Hashable, str]],
        deviation: float,
        least: int,
        public: Any = (),
    ) -> dict[tuple, int]:
        """The values that many rows have in these columns, each as it is read.

        The `public` ones start with a bonus, and so pass however few rows have them.
        """
        plain = lambda values: [GAP if value != value else value for value in values.tolist()]
        rows = zip(*(plain(self._read(*column)) for column in columns), strict=True)
        bonuses = collections.Counter(dict.fromkeys(public, _BONUS))
        counts = collections.Counter(rows) + bonuses
        passed = self._noise.common(counts, self.reach, deviation, least)
        return {value: count - bonuses[value] for value, count in passed.items()}

    def counts(self, table: Table, deviation: float) -> np.ndarray:
        noisy = self._noise.counts(self._exact(table), self.reach, deviation)
        return noisy.reshape([view.size for view in table])

    def worst(
        self, tables: Sequence[Table], guesses: Sequence[np.ndarray], costs: Any, deviation: float
    ) -> int:
        """The place of about the table whose whole-numbered guess errs most, less its cost."""
        trios = zip(tables, guesses, costs, strict=True)
        scores = [int(abs(self._exact(table) - guess).sum() - c) for table, guess, c in trios]
        return self._noise.highest(scores, self.reach, deviation)

    def _holders(self, key: Hashable) -> list[tuple[str, list[int]]]:
        """Each one's key and rows. A row without a key is its own holder."""
        cells, found = self._frame.cells(key), collections.defaultdict(list)
        for i, cell in enumerate(cells.as_objects().tolist()):
            found[_holder(cell)].append(i)
        return [(GAP, [i]) for i in found.pop(GAP, [])] + list(found.items())

    def _read(self, name: Hashable, reading: str) -> np.ndarray:
        """Labels as JSON; or numbers, or days since 1970, with NaN for any other cell."""
        cells = self._frame.cells(name).at(self._rows)
        if reading == LABEL:
            return np.fromiter(map(_label, cells.as_objects().tolist()), object, len(cells.values))
        x = _numbers(cells, reading)
        return np.where(~cells.is_gap & (abs(x) < LARGEST), x, np.nan) + 0.0  # no -0.0

    def _cells(self, view: View) -> np.ndarray:
        x, count = self._read(view.name, view.reading), len(view.cuts)
        if view.reading == LABEL:
            places = {label: i for i, label in enumerate(view.cuts)} | {GAP: count + 1}
            pieces = np.fromiter((places.get(label, count) for label in x), int, len(x))
        else:
            pieces = np.where(np.isnan(x), count + 1, view.cuts.searchsorted(x, "right"))
        return view.cells.astype(np.min_scalar_type(view.size))[pieces]

    def _exact(self, table: Table) -> np.ndarray:
        sizes = [view.size for view in table]
        places = np.ravel_multi_index(list(map(self._cells, table)), sizes)
        return np.bincount(places, minlength=math.prod(sizes))


def _label(cell: Any) -> str:
    """1, 1.0 and True differ, or one row could decide how the others' label is spelled."""
    try:
        return GAP if cell is None else json.dumps(to_json(cell))
    except TypeError:
        return UNSAVABLE


def _holder(cell: Any) -> str:
    """Unlike labels, 1, 1.0 and "1" are one key."""
    cell = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return GAP if cell is None else ascii(str(cell).strip())


def _numbers(cells: Cells, reading: str) -> np.ndarray:
    values = cells.values
    if values.dtype.kind in "mM":
        days, rest = np.divmod(values.astype(np.int64), a_day := ticks_a_day(values.dtype))
        return days + rest / a_day
    if values.dtype != object:
        return values.astype(float)
    return np.fromiter((_number(cell, reading) for cell in values), float, len(values))


def _number(cell: Any, reading: str) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError, AttributeError):
        if reading == NUMBER:
            return float(cell)
        if reading == DURATION:
            is_clock = isinstance(cell, datetime.time)
            return (
                datetime.datetime.combine(_EPOCH, cell, None) - _EPOCH if is_clock else cell
            ) / _DAY
        time = datetime.datetime.fromisoformat(str(cell).strip())
        return (time.replace(tzinfo=None) - (time.utcoffset() or 0 * _DAY) - _EPOCH) / _DAY
    return np.nan
