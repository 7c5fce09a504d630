"""A frame's rows in their groups and their order, and what each knows of those before it."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.key_finding import number_values
from jaxrfde.tables._columns.schema import AnyCodec

MOST_ROWS, MOST_OF_A_SERIES = 10_000, 100_000  # in a group; and where there is only one


class Sequences(NamedTuple):
    """A frame's rows, sorted by group and by order. A childless group has one, and length 0."""

    x: np.ndarray
    rows: np.ndarray  # each one's index in the frame
    starts: np.ndarray  # of each group
    lengths: np.ndarray
    foreseen: np.ndarray | None = None  # the lengths that a model is told, if they are not known

    @classmethod
    def of(cls, x: np.ndarray, groups: np.ndarray, by: Sequence[int]) -> Self:
        """`groups` numbers them from 0, and skips none. Rows that tie keep their order."""
        rows, lengths = np.lexsort((*x.T[[*by][::-1]], groups)), np.bincount(groups)
        return cls(x[rows], rows, np.cumsum(lengths) - lengths, lengths)

    def groups_at(self, rows: np.ndarray) -> np.ndarray:
        return self.starts.searchsorted(rows, "right") - 1

    @property
    def groups(self) -> np.ndarray:
        """The index of each row's group."""
        return np.repeat(np.arange(len(self.starts)), np.maximum(self.lengths, 1))

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self.x)) - self.starts[self.groups]

    @property
    def lasts(self) -> np.ndarray:
        """The last row of each group."""
        return self.starts + (self.lengths - 1).clip(0)

    @property
    def is_child(self) -> np.ndarray:
        return self.lengths[self.groups] > 0

    def by_place(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For the first rows, then the second, and so on: their groups, and those rows."""
        groups, place = np.flatnonzero(self.lengths), 0
        while len(groups):
            yield groups, self.starts[groups] + place
            place += 1
            groups = groups[self.lengths[groups] > place]

    def first_known(self, j: int) -> np.ndarray:
        """Each group's, in column j."""
        known = np.flatnonzero(~np.isnan(self.x[:, j]))[::-1]
        found = np.full(len(self.starts), np.nan)
        found[self.groups[known]] = self.x[known, j]
        return found

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        return values[np.argsort(self.rows)]


class History(NamedTuple):
    """What each of some rows knows of those before it. The arrays are `(n, varying columns)`."""

    previous: np.ndarray
    before_that: np.ndarray
    total: np.ndarray
    known: np.ndarray  # how many cells were no gaps
    moved: np.ndarray  # in all, from row to row
    changes: np.ndarray

    @classmethod
    def empty(cls, n: int, d: int) -> Self:
        return cls(*np.full((2, n, d), np.nan), *np.zeros((4, n, d)))

    def after(self, row: np.ndarray, memory: float) -> Self:
        """`memory` is the share of the sums that is carried on."""
        is_known, move = np.isfinite(row), np.nan_to_num(abs(row - self.previous), posinf=0)
        sums = np.where(is_known, row, 0), is_known, move, move > 0
        return type(self)(row, self.previous, *(memory * np.array(self[2:]) + sums))

    def put(self, rows: np.ndarray, other: Self) -> None:
        for whole, part in zip(self, other, strict=True):
            whole[rows] = part


def sort_rows(
    frame: Frame, group: Hashable, x: np.ndarray, by: list[int], codecs: list[AnyCodec]
) -> Sequences:
    """With every row counted in its group's length. With no group, they are one series."""
    groups = np.zeros(len(x), int) if group is None else number_values(frame.cells(group))
    for row in np.flatnonzero(groups < 0)[:1]:
        advice = "give every row a group, or drop those that have none"
        raise ValueError(f"column {group!r} is the group, but has a gap in row {row}; {advice}")
    lengths = np.bincount(groups)
    if group is None and len(x) > MOST_OF_A_SERIES:
        size = f"{len(x):,} rows, and the most is {MOST_OF_A_SERIES:,}"
        raise ValueError(f"the series has {size}; split it, as by year, and pass group")
    if group is not None and lengths.max(initial=0) > MOST_ROWS:
        size = f"a group of {lengths.max():,} rows, and the most is {MOST_ROWS:,}"
        raise ValueError(f"column {group!r} has {size}; split it, as by year")
    for j in by:
        for row in np.flatnonzero(np.isnan(x[:, j]) & (lengths[groups] > 1))[:1]:
            raise codecs[j].fault(gap_in_order(row))
    return Sequences.of(x, groups, by)


def gap_in_order(row: int) -> str:
    return f"is the order, but has a gap in row {row}; only a group's one empty row may"
