"""The rows of all the tables in one array, as someone who links records would hold them."""

import datetime
import decimal
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.labels import Category, meaning
from jaxrfde.tables._columns.schema import AnyCodec

FRAME, OTHER, HOLDOUT = range(3)
_TAIL, _LEAST_TAIL = 0.01, 5  # the share of a column that is extreme at each end, and the rows


class Sizes(NamedTuple):
    frame: int
    other: int
    holdout: int

    @classmethod
    def of(cls, sources: np.ndarray) -> Self:
        return cls(*np.bincount(sources, minlength=3).tolist())


class Records(NamedTuple):
    x: np.ndarray  # NaN is a gap. Even the rarest label has a code of its own
    is_label: np.ndarray  # of each column
    sources: np.ndarray  # each row's table

    def at(self, rows: np.ndarray) -> Self:
        return self._replace(x=self.x[rows], sources=self.sources[rows])

    @property
    def is_extreme(self) -> np.ndarray:
        """Whether each row is in a tail of some column of numbers."""
        found = np.zeros(len(self.x), bool)
        for values in self.x.T[~self.is_label]:
            found |= in_tails(values, self.sources)
        return found


class Column(NamedTuple):
    """One column's cells in all the tables. It need not be a compared one."""

    name: Hashable
    values: np.ndarray
    next_values: np.ndarray  # one step on, or NaN where there are no steps
    is_label: bool
    is_key: bool = False

    def at(self, rows: np.ndarray) -> Self:
        return self._replace(values=self.values[rows], next_values=self.next_values[rows])


class Evidence(NamedTuple):
    """Every array is of the same rows, but for those of `groups`."""

    rows: Records
    columns: list[Column]  # the compared ones
    identifiers: list[Column]  # keys and text
    holders: np.ndarray  # equal for the rows of one table that share a key
    groups: Records | None  # a summary of each

    def without_holdout(self) -> "Evidence":
        groups = self.groups and self.groups.at(self.groups.sources != HOLDOUT)
        return self.at(self.rows.sources != HOLDOUT)._replace(groups=groups)

    def at(self, rows: np.ndarray) -> "Evidence":
        columns, identifiers = ([c.at(rows) for c in cs] for cs in (self.columns, self.identifiers))
        return Evidence(self.rows.at(rows), columns, identifiers, self.holders[rows], self.groups)


def stacked(codecs: Sequence[AnyCodec], tables: Sequence[np.ndarray]) -> Records:
    is_label = np.array([isinstance(codec, Category) for codec in codecs])
    return Records(np.vstack(tables), is_label, np.repeat(range(len(tables)), [*map(len, tables)]))


def measured(name: Hashable, values: np.ndarray, step: float) -> Column:
    """A value has a next one only if some table has it, give or take a float's error."""
    distinct = np.unique(values)
    following = distinct[distinct.searchsorted(values + step / 2).clip(max=len(distinct) - 1)]
    is_next = (values < following) & (following < values + 1.5 * step)
    return Column(name, values, np.where(is_next, following, np.nan), False)


def in_tails(values: np.ndarray, sources: np.ndarray) -> np.ndarray:
    real = np.sort(values[(sources != OTHER) & ~np.isnan(values)])
    tail = max(_LEAST_TAIL, int(_TAIL * len(real)))
    if len(real) <= 2 * tail:
        return np.zeros(len(values), bool)
    return (values < real[tail]) | (values > real[-1 - tail])


def coded(name: Hashable, cells: Sequence[Cells], is_key: bool = False) -> Column:
    """Cells get one code if they mean the same, whatever their case, spaces or type."""
    objects = np.hstack([each.as_objects() for each in cells]).tolist()
    places = {cell: i for i, cell in enumerate(dict.fromkeys(objects))}
    meanings = ["" if cell is None else meaning(cell) for cell in places]
    codes = {each: i for i, each in enumerate(meanings) if each != ""}
    both = [[codes.get(each, np.nan), codes.get(_following(each), np.nan)] for each in meanings]
    found = np.array(both, float)[np.fromiter(map(places.get, objects), int, len(objects))]
    return Column(name, found[:, 0], found[:, 1], True, is_key)


def is_counter(cells: Cells) -> bool:
    """Whether its values are 1 to n, or 0 to n."""
    values = set()
    for cell in set(cells.known.tolist()):
        if not isinstance(value := meaning(cell), decimal.Decimal):
            return False
        values.add(value)
    return bool(values) and any(values == {*range(k, k + len(values))} for k in (0, 1))


def _following(value: Hashable) -> Hashable:
    if isinstance(value, datetime.datetime) and value.year < datetime.MAXYEAR:
        return value + datetime.timedelta(1)
    # Text such as 12e3456789 reads as a number too large to add to.
    is_number = isinstance(value, decimal.Decimal) and value.adjusted() < 20
    return value + 1 if is_number else None  # pyright: ignore[reportOperatorIssue]
