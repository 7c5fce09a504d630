"""What a kind of rule must provide. Rows lie along the last axis, and NaN is a gap.

The same code serves a model's centred floats, which may be traced, and a frame's float64.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.arrays import numpy_of

EXCEPTIONS = 0.005  # the share of its rows that may break a rule, and still be taken for mistakes


class View(NamedTuple):
    x: Any  # (d, n), less the offsets
    offsets: Sequence[float]

    def plain(self, k: int) -> Any:
        return self.x[k] + self.offsets[k]

    @property
    def numpy(self) -> Any:
        return numpy_of(self.x)

    @property
    def rounding(self) -> float:
        """The relative error of a few operations."""
        return 4 * float(np.finfo(self.x.dtype).eps)


class Span(NamedTuple):
    """Values with both ends included. An end that is NaN is open."""

    lo: Any
    hi: Any

    def meet(self, other: "Span") -> "Span":
        numpy = numpy_of(self, other)
        return Span(numpy.fmax(self.lo, other.lo), numpy.fmin(self.hi, other.hi))

    def shifted(self, by: Any) -> "Span":
        return Span(self.lo + by, self.hi + by)

    def widened(self, by: Any) -> "Span":
        return Span(self.lo - by, self.hi + by)

    def times(self, factor: float) -> "Span":
        return Span(*(factor * end for end in (self if factor > 0 else self[::-1])))


ANY = Span(-np.inf, np.inf)
Spans = Callable[[int], Span]  # what is known of each column
Surprise = Callable[[Any], Any]  # minus the log of the share of rows that have each of some values


class Fix(NamedTuple):
    """What a formula makes of its result, before that is rounded to its step."""

    applies: Any
    centre: Any  # NaN if the cell must be empty
    slack: Any  # on each side, since the sources were rounded too
    error: Any  # of the arithmetic
    rule: Any = 0  # which of a model's formulas it is, counted from 1


class Words(NamedTuple):
    names: Sequence[str]
    sorts: Sequence[str]
    value: Callable[[int, float], str]  # of a column, as its user would write it


@dataclasses.dataclass(frozen=True)
class Rule(abc.ABC):
    """Every field is JSON."""

    strays: float = dataclasses.field(default=0.0, kw_only=True)  # the share of rows that break it

    @property
    def share_broken(self) -> float:
        """In any way."""
        return self.strays

    @abc.abstractmethod
    def applies(self, view: View) -> Any: ...

    @property
    @abc.abstractmethod
    def columns(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def is_broken(self, view: View) -> Any: ...

    @abc.abstractmethod
    def words(self, words: Words) -> str: ...

    def reach(self, k: int, spans: Spans, view: View) -> Span:
        """Holds every value of column k that the rule allows, given the spans of the others."""
        return ANY


@dataclasses.dataclass(frozen=True)
class Formula(Rule):
    """Fixes one column from others. It is silent in some rows, such as where a source is a gap."""

    result: int
    step: float  # the result's; 1 for labels
    sources: tuple[int, ...]
    # The column, and the value of it, under which alone it holds.
    when: tuple[int, float] | None = dataclasses.field(default=None, kw_only=True)
    # Amounts by which many rows miss it, each with its share. These don't count as breaking it.
    slips: tuple[tuple[float, float], ...] = dataclasses.field(default=(), kw_only=True)

    @property
    def share_broken(self) -> float:
        return self.strays + sum(share for _, share in self.slips)

    @property
    def can_slip(self) -> bool:
        """Whether a miss means the same in every row."""
        return False

    @property
    def parents(self) -> tuple[int, ...]:
        """All that it reads."""
        return self.sources + (self.when[:1] if self.when else ())

    @property
    def columns(self) -> tuple[int, ...]:
        return self.result, *self.sources

    @property
    def is_a_gap(self) -> bool:
        """Whether it fixes its result to be empty."""
        return False

    @abc.abstractmethod
    def fix(self, view: View) -> Fix: ...

    @abc.abstractmethod
    def cost(self, surprise: Surprise) -> float:
        """The log of the number of rules like it that were tried, on these columns."""

    def applies(self, view: View) -> Any:
        """To a cell that could break it."""
        return self.fix(view).applies & (self.is_a_gap | ~np.isnan(view.x[self.result]))

    def is_broken(self, view: View) -> Any:
        fix, x = self.fix(view), view.x[self.result]
        # Rounding never quite uses all of its slack.
        miss, room = x - fix.centre, self.step / 2 + 0.999 * fix.slack + fix.error
        is_off = abs(miss) > room
        for shift, _ in self.slips:
            is_off &= abs(miss - shift) > room
        return fix.applies & (is_off | (view.numpy.isnan(fix.centre) & ~view.numpy.isnan(x)))

    def is_in_force(self, spans: Spans, view: View) -> Any:
        """Whether its `when` is sure to hold."""
        if self.when is None:
            return True
        (lo, hi), value = spans(self.when[0]), self.when[1] - view.offsets[self.when[0]]
        return (lo > value - 0.25) & (hi < value + 0.25)

    def under_its_label(self, fix: Fix, view: View) -> Fix:
        is_in_force = self.is_in_force(lambda k: Span(view.x[k], view.x[k]), view)
        return fix._replace(applies=fix.applies & is_in_force)

    def exactly(self, view: View, values: Any, applies: Any = None) -> Fix:
        """From values that are less the result's offset. By default, it is silent at NaN."""
        values = values.astype(view.x.dtype)
        error = view.rounding * (abs(view.numpy.nan_to_num(values)) + 1e-20)
        error += 1e-15 * abs(view.offsets[self.result])
        applies = ~view.numpy.isnan(values) if applies is None else applies
        return Fix(applies, values, 0 * error, error)

    def look_up(self, view: View, values: Sequence[float | None], index: Any) -> Fix:
        """It is silent where the index is NaN or past the end, and where the value is None."""
        table = np.array([*values, None], float) - view.offsets[self.result]
        index = view.numpy.where((index >= 0) & (index < len(values)), index, len(values))
        return self.exactly(view, view.numpy.asarray(table, view.x.dtype)[index.astype(np.int32)])
