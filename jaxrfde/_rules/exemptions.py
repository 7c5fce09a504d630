"""A cell that is empty, or constant, where another column says so: it does not apply."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxrfde._rules.protocol import EXCEPTIONS, Fix, Formula, Surprise, View, Words
from jaxrfde._rules.table import Table, cut_between

_FEW_VALUES = 12  # of a number, which are then treated as labels
_CONSTANTS = 3  # of each column, the commonest that are tried
_EDGE_ROWS, _EDGE_SHARE = 40, 0.7  # just past a threshold, a rule must plainly have stopped
_EDGE_SHARE_OF_CONSTANT = 0.3  # which, unlike a gap, often only grows likelier towards one end
_GROUP_MARGIN = 5.0  # nats
# A constant may only be very likely. So it needs so many rows in one group, or else to account for
# this share of the rows that have it.
_SURE_ROWS, _MOST = 100, 0.6


@dataclasses.dataclass(frozen=True)
class Exemption(Formula):
    value: float | None  # None is a gap
    ranges: tuple[tuple[float, float], ...]  # of the source; with none, it holds at a gap

    @property
    def is_a_gap(self) -> bool:
        return self.value is None

    @property
    def can_slip(self) -> bool:
        return self.step > 0 and not self.is_a_gap

    def fix(self, view: View) -> Fix:
        x, offset = view.x[self.sources[0]], view.offsets[self.sources[0]]
        applies = view.numpy.isnan(x) & (not self.ranges)
        for lo, hi in self.ranges:
            applies |= (x >= lo - offset) & (x <= hi - offset)
        value = np.nan if self.value is None else self.value - view.offsets[self.result]
        return self.exactly(view, view.numpy.full_like(x, value), applies)

    def cost(self, surprise: Surprise) -> float:
        return 3.0 * max(len(self.ranges), 1)

    def words(self, words: Words) -> str:
        (k,), j = self.sources, self.result
        what = "is empty" if self.value is None else f"= {words.value(j, self.value)}"
        middles = [words.value(k, (lo + hi) / 2) for lo, hi in self.ranges if hi - lo < 1e30]
        if middles or not self.ranges:
            where = f"is {' or '.join(middles or ['empty'])}"
        else:
            ((lo, hi),) = self.ranges
            below = hi < 1e30
            where = f"{'<' if below else '>'} {words.value(k, hi if below else lo)}"
        return f"{words.names[j]} {what} where {words.names[k]} {where}"


class _Patterns(NamedTuple):
    """The values, and gaps, that cells might be held to. Each array has a row for each."""

    columns: list[int]
    values: list[float | None]
    hits: np.ndarray
    counted: np.ndarray  # for a constant, gaps are not


def find_exemptions(table: Table) -> Iterator[Sequence[Formula]]:
    """Gaps come first, then those that a value explains, and then those that hold in most rows."""
    patterns, found = _patterns(table), []
    for k, codes in enumerate(table.codes if patterns.columns else ()):
        conditions = [_at_gaps(table, k, patterns)]
        if table.is_label(k) or codes.max() < _FEW_VALUES:
            conditions.append(_at_values(table, k, patterns))
        else:
            conditions += [_at_end(table, k, patterns, sign) for sign in (1, -1)]
        for i, ranges, rows in itertools.chain(*conditions):
            j, value = patterns.columns[i], patterns.values[i]
            is_sure = np.max(rows) >= _SURE_ROWS or np.sum(rows) >= _MOST * patterns.hits[i].sum()
            # Two cells that are blank together may both be merely unknown.
            is_rule = bool(ranges) if value is None else is_sure and table.may_name(j, value)
            if j != k and is_rule:
                rule = Exemption(j, table.steps[j], (k,), value, ranges)
                found.append(((value is not None, not ranges, -np.sum(rows), len(ranges)), rule))
    return ([rule] for _, rule in sorted(found, key=lambda pair: pair[0]))


def _patterns(table: Table) -> _Patterns:
    found, least = [], max(table.min_count, 5)
    for j, codes in enumerate(table.codes[: table.targets]):
        counts, is_gap = np.bincount(codes + 1), codes < 0
        if least <= counts[0] < len(codes):
            found.append((j, None, is_gap, np.ones_like(is_gap)))
        for code in np.argsort(-counts[1:], kind="stable")[:_CONSTANTS]:
            value = float(table.strangers[j, (codes == code).argmax()])
            if 3 * least <= counts[code + 1] < (~is_gap).sum() and value != table.pools[j]:
                found.append((j, value, codes == code, ~is_gap))
    columns, values, *masks = zip(*found, strict=True) if found else [()] * 4
    return _Patterns(list(columns), list(values), *(np.array(mask, np.float32) for mask in masks))


def _pure_groups(table: Table, is_in: np.ndarray, patterns: _Patterns) -> tuple[np.ndarray, ...]:
    """`(patterns, groups)`: which are held to each, and their rows.

    A group must stand out from the mixed group that comes nearest, not only from their mean.
    """
    is_in = is_in.astype(np.float32).T
    hits, rows = patterns.hits @ is_in, patterns.counted @ is_in
    is_pure = rows - hits <= EXCEPTIONS * rows
    rival = np.where(is_pure, 0, (hits + 1) / (rows + 2)).max(1, keepdims=True)
    is_sure = -rows * np.log(np.where(rival > 0, rival, 1)) > np.log(is_in.shape[1]) + _GROUP_MARGIN
    return is_pure & is_sure & (rows >= table.min_count), rows


def _at_gaps(table: Table, k: int, patterns: _Patterns) -> Iterator[tuple]:
    if (is_gap := table.codes[k] < 0).any():
        is_held, rows = _pure_groups(table, np.stack([is_gap, ~is_gap]), patterns)
        yield from ((i, (), rows[i, 0]) for i in np.flatnonzero(is_held[:, 0]))


def _at_values(table: Table, k: int, patterns: _Patterns) -> Iterator[tuple]:
    x = table.strangers[k]
    values = np.unique(x[~np.isnan(x) & (x != table.pools[k])])
    if len(values) < 2:
        return
    is_held, rows = _pure_groups(table, x == values[:, None], patterns)
    if is_held.any():
        is_held &= table.may_name(k, values)
    half = table.steps[k] / 2 or np.diff(values).min() / 1000
    for i in np.flatnonzero(is_held.any(1)):
        ranges = tuple((value - half, value + half) for value in values[is_held[i]].tolist())
        yield i, ranges, rows[i, is_held[i]]


def _at_end(table: Table, k: int, patterns: _Patterns, sign: int) -> Iterator[tuple]:
    """Below a threshold, or with a sign of -1, above one."""
    x = sign * table.strangers[k]
    order = np.argsort(x)[: (~np.isnan(x)).sum()]
    x, first = x[order], order[: max(table.min_count, 10)]
    for i in np.flatnonzero((patterns.hits[:, first] == patterns.counted[:, first]).all(1)):
        # Some label is the only one in most tails, and the next row could move that threshold.
        if patterns.values[i] is not None and table.is_label(patterns.columns[i]):
            continue
        hits, counted = patterns.hits[i, order], patterns.counted[i, order]
        stop = x.searchsorted(x[(hits < counted).argmax()])
        rows, after = counted[:stop].sum(), hits[stop:][counted[stop:] > 0][:_EDGE_ROWS]
        share = (after.sum() + 1) / (len(after) + 2)
        is_sharp = patterns.values[i] is None or x[0] == x[max(stop - 1, 0)]
        most = _EDGE_SHARE if is_sharp else _EDGE_SHARE_OF_CONSTANT
        if rows >= len(first) and share < most and -rows * np.log(share) > 3 * _GROUP_MARGIN:
            below, above = sorted(sign * x[stop - 1 : stop + 1])
            cut = cut_between(below, above, table.steps[k])
            yield i, ((-1e37, cut) if sign > 0 else (cut, 1e37),), rows
