"""What a kind of rule must provide. Rows lie along the last axis, and NaN is a gap.

The same code serves a model's centred floats, which may be traced, and a frame's float64.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._core.arrays import numpy_of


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


class Words(NamedTuple):
    names: Sequence[str]
    sorts: Sequence[str]
    value: Callable[[int, float], str]  # of a column, as its user would write it


@dataclasses.dataclass(frozen=True)
class Rule(abc.ABC):
    """Every field is JSON."""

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
    when: tuple[int, float] | None = dataclasses.field(default=None, kw_only=True)  # column, value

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

    def is_broken(self, view: View) -> Any:
        fix, x = self.fix(view), view.x[self.result]
        # Rounding never quite uses all of its slack.
        is_off = abs(x - fix.centre) > self.step / 2 + 0.999 * fix.slack + fix.error
        return fix.applies & (is_off | (view.numpy.isnan(fix.centre) & ~view.numpy.isnan(x)))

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
