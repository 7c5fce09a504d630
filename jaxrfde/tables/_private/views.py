"""The tables that a private fit may measure: of two or three columns, cut finely or coarsely."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrfde.tables._private.curator import LABEL, Table, View
from jaxrfde.tables._private.mixture import Tables
from jaxrfde.tables._private.pieces import Pieces

_COARSE = 14, 5, 3  # groups of a column
_MOST_TABLES = 5000
_MOST_MERGED = 1024  # labels; the rarer ones start in one group


class Grouping(NamedTuple):
    column: int
    groups: np.ndarray  # of each cell
    view: View


class Layout(NamedTuple):
    """Pieces are gathered into the mixture's cells, and those into groups."""

    width: int  # the most cells of a column
    groupings: list[list[Grouping]]  # of each column, from its cells to its fewest groups

    def cells(self, j: int) -> np.ndarray:
        return self.groupings[j][0].view.cells

    def stacked(self, tables: Sequence[Sequence[Grouping]]) -> Tables:
        """A table of two columns has a first one that is all one group."""
        columns = np.zeros((len(tables), 3), np.int32)
        groups, slots = np.zeros((2, len(tables), 3, self.width), np.int16)
        places = np.arange(self.width)
        for t, table in enumerate(tables):
            for i, grouping in enumerate(table, 3 - len(table)):
                columns[t, i], groups[t, i, : len(grouping.groups)] = grouping[:2]
            slots[t] = *np.divmod(places, table[-2].view.size), places
        return Tables(columns, groups, slots)  # pyright: ignore[reportArgumentType]


def lay_out(columns: Sequence[Pieces], width: int, least: float) -> Layout:
    """A cell has at least so many rows, where its neighbours allow."""

    def groupings(j: int, pieces: Pieces) -> list[Grouping]:
        cells = _cells(pieces, width, least)
        counts, has_gap = np.bincount(cells, pieces.counts), pieces.counts[-1] > 0
        found = [np.arange(len(counts))]
        for size in (
            size for size in _COARSE if 1.3 * size < len(counts) or size < len(counts) < 7
        ):
            found.append(_merged(counts, size, has_gap and size > 3))
        return [Grouping(j, groups, pieces.view(groups[cells])) for groups in found]

    return Layout(width, [groupings(j, pieces) for j, pieces in enumerate(columns)])


def candidates(layout: Layout, most_cells: float, rng: np.random.Generator) -> list[tuple]:
    """Tuples of groupings. Where they are too many, they are a random few; the pairs first."""
    varying = [each for each in layout.groupings if each[0].view.size > 1]
    fits = lambda table: math.prod(each.view.size for each in table) <= most_cells
    within = lambda column, size: next(each for each in column if each.view.size <= size)
    pairs = [*itertools.combinations(varying, 2)]
    found = [(within(a, _COARSE[1]), within(b, _COARSE[1])) for a, b in pairs]
    others = [table for pair in pairs for table in itertools.product(*pair)]
    trios = np.array([*itertools.combinations(range(len(varying)), 3)], int).reshape(-1, 3)
    for trio in rng.permutation(trios)[:_MOST_TABLES]:
        others += [tuple(within(varying[j], size) for j in trio) for size in _COARSE[1:]]
    others = [others[i] for i in rng.permutation(len(others)) if fits(others[i])]
    distinct = {views_of(table): table for table in (*found, *others)}
    return [*distinct.values()][: max(_MOST_TABLES, len(pairs))]


def views_of(table: Sequence[Grouping]) -> Table:
    return tuple(grouping.view for grouping in table)


def _cells(pieces: Pieces, width: int, least: float) -> np.ndarray:
    """Of each piece. Ranges join their neighbours, and labels those about as common."""
    counts, size = pieces.counts, len(pieces.counts)
    order = np.arange(size)
    if pieces.reading == LABEL:
        order = np.append(np.argsort(-counts[:-1], kind="stable"), size - 1)
    full = np.flatnonzero(counts[order] > 0)
    if not len(full):
        return np.zeros(size, int)
    firsts = np.arange(len(full)).clip(max=_MOST_MERGED)
    firsts[-1] += len(full) > _MOST_MERGED + 1
    groups = _merged(np.bincount(firsts, counts[order][full]), width, counts[-1] > 0, least)[firsts]
    # An empty piece goes with the one before it, but a gap that seems absent with the commonest.
    found = groups[(full.searchsorted(np.arange(size), "right") - 1).clip(0)][order.argsort()]
    found[-1] = found[-1 if counts[-1] else counts.argmax()]
    return found


def _merged(counts: np.ndarray, most: int, is_last_apart: bool, least: float = 0) -> np.ndarray:
    """The group of each, after joining the lightest two neighbours again and again."""
    sums, groups = counts.copy(), np.arange(len(counts))
    while len(joint := (sums[:-1] + sums[1:])[: len(sums) - 1 - is_last_apart]):
        if len(sums) <= most and joint.min() >= 2 * least:
            break
        i = joint.argmin()
        sums, groups = np.r_[sums[:i], joint[i], sums[i + 2 :]], groups - (groups > i)
    return groups
