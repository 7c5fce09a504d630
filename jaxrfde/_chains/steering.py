"""Draws a hidden cell from the part of its law that a row's condition leaves open.

That is the cell's own range, and what the rules allow once their known results are counted: if a
total is known, its last part is solved for. The part's probability joins the particle's weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._chains import ruled
from jaxrfde._chains.ruled import Fixed, Formulas
from jaxrfde._conditional.axis import Axis
from jaxrfde._conditional.labels import LabelOdds
from jaxrfde._core.arrays import clamp, select, take
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.protocol import ANY, Formula, Span, View

Spans = Callable[[int, bool], Span]  # what is known of a column, or if it is hidden, its least
_WHOLE_SHARE = 1 / 8  # of the draws, that try a part as the whole of what its total has left
_NARROW = 64  # roundings of a column's range, within which a CDF has no digits to spare
_LEAST_MASS = 1e-5
_FARTHEST = 1e30  # an end that is beyond it is open


class Asked(NamedTuple):
    """What the question says of each particle's cell."""

    is_hidden: Array
    allows_gap: Array
    ends: Array | None  # (2, n), or NaN

    def is_excused(self, fixed: Fixed | None) -> Array:
        """Whether it may be a gap. One that does not apply stays empty, unless it has a range."""
        has_no_range = True if self.ends is None else jnp.isnan(self.ends[0])
        return self.allows_gap | (fixed is not None and fixed.is_empty & has_no_range)


class Wish(NamedTuple):
    """What the known results leave open to one column, in each particle."""

    span: Span
    whole: Span  # the same, if every other hidden column takes its least value
    labels: Array  # (codes, n), of a category


class Aim(NamedTuple):
    """How each particle's cell is to be drawn."""

    is_hidden: Array
    is_gap: Array
    u: Array  # its level within what is allowed
    ends: Array | None = None  # (2, n): the least and the greatest value that is allowed
    cdfs: Any = None  # (2, n): where the places of those values start and stop
    is_steered: Array | None = None  # whether a formula set those ends
    log_share: Any = 0  # of the levels that were given those ends
    labels: Array | None = None

    @property
    def has_ends(self) -> Array:
        return abs(jnp.asarray(self.ends)) < _FARTHEST

    def choose(self, fixed: Fixed | None) -> tuple[Array | None, Array]:
        """A formula's candidate, or NaN; and the level at which its head is to draw."""
        level = self.u if self.ends is None else self.cdfs[0] + self._mass * self.u
        return (None, level) if fixed is None else fixed.choose(level, self.ends, self.cdfs)

    def is_solved(self, axis: Axis) -> Any:
        """Where the CDF can't tell the mass, a value is picked evenly and weighed by density."""
        if self.is_steered is None or self.ends is None:
            return False
        fine = _NARROW * np.finfo(self.u.dtype).eps * (axis.limits[1] - axis.limits[0])
        is_narrow = self.ends[1] - self.ends[0] <= jnp.maximum(axis.step / 2, fine - axis.step)
        return self.is_steered & (is_narrow | (self._mass < _LEAST_MASS))

    def among_labels(self, found: LabelOdds) -> tuple[LabelOdds, Array]:
        """The labels from which the results could follow, and their log probability."""
        if self.labels is None:
            return found, jnp.zeros_like(self.u)
        steered = found.only(self.labels[: len(found.odds)])
        return steered, jnp.log(steered.odds.sum(0) / found.odds.sum(0))

    def settle(self, axis: Axis, value: Array, candidate: Array | None) -> Array:
        """The cell, from the value that its head has at its level."""
        value = value if candidate is None else jnp.where(jnp.isnan(candidate), value, candidate)
        if self.is_steered is not None:
            lo, width = self._closed(axis)
            even = axis.lattice.snap(lo - axis.step / 2 + self.u * width)
            spike = jnp.where(axis.spikes[:, None] >= lo, axis.spikes[:, None], np.inf).min(0)
            even = jnp.where((axis.step == 0) & (spike <= lo + width), spike, even)
            value = jnp.where(self.is_solved(axis), even, value)
        return jnp.where(self.is_gap, np.nan, value)

    def log_mass(self, axis: Axis, x: Array, log_density: Array, log_labels: Array) -> Array:
        """Of what was allowed, given the cell that was drawn and its log density."""
        if self.ends is None:
            return jnp.zeros_like(x)
        mass, is_solved = self._mass, self.is_solved(axis)
        if self.is_steered is not None:
            width = jnp.maximum(self._closed(axis)[1], np.finfo(x.dtype).eps * abs(x) + 1e-30)
            is_point = (axis.step == 0) & axis.is_spike(x)
            mass = jnp.where(is_solved, jnp.where(is_point, 1, width), mass)
        log_mass = jnp.log(clamp(mass, 0, np.inf)) + jnp.where(is_solved, log_density, 0)
        return jnp.where(self.is_gap, 0, log_mass + log_labels - self.log_share)

    @property
    def _mass(self) -> Array:
        return self.cdfs[1] - self.cdfs[0]

    def _closed(self, axis: Axis) -> tuple[Array, Array]:
        """The least value, and the width of all the steps. An open end joins the other."""
        (lo, hi), (has_lo, has_hi) = jnp.asarray(self.ends), self.has_ends
        return jnp.where(has_lo, lo, hi), jnp.where(has_lo & has_hi, hi - lo, 0) + axis.step


def take_aim(
    axis: Axis, asked: Asked, level: Array, log_gap: Array, wish: Wish | None, fixed: Fixed | None
) -> Aim:
    """The highest levels give a gap."""
    gap, zeros = jnp.exp(log_gap) * asked.allows_gap, jnp.zeros_like(level)
    is_gap = ((gap > 0) & (level >= 1 - gap)) | (asked.is_excused(fixed) & ~asked.allows_gap)
    aim = Aim(asked.is_hidden, is_gap, level / clamp(1 - gap, 1e-9, 1))
    if wish is None and asked.ends is None:
        return aim
    allowed = Span(zeros - np.inf, zeros + np.inf)
    allowed = allowed if asked.ends is None else allowed.meet(Span(*asked.ends))
    if wish is not None and fixed is not None:
        span, u, log_share = _stratum(axis, wish, allowed, aim.u)
        is_free = asked.is_hidden & ~fixed.fix.applies
        is_steered = jnp.isfinite(wish.span.lo) | jnp.isfinite(wish.span.hi)
        is_steered &= is_free & axis.is_number & (span.lo <= span.hi)
        allowed, u, log_share = select(is_steered, (span, u, log_share), (allowed, aim.u, zeros))
        labels = wish.labels | ~is_free
        aim = aim._replace(u=u, is_steered=is_steered, log_share=log_share, labels=labels)
    ends = clamp(jnp.stack(allowed), -2 * _FARTHEST, 2 * _FARTHEST)
    return aim._replace(ends=ends, cdfs=jnp.stack([zeros, zeros + 1]))


def spans_in(
    formulas: Formulas, cells: Any, rows: Array, is_before: Array, features: Array
) -> Spans:
    """For the particles of these rows."""
    rules, so_far, ranges = formulas.rules, formulas.view(features).x, formulas.ranges
    by_columns: Any = lambda a: None if a is None else take(a, rows).swapaxes(0, 1)
    x, is_hidden, asked = map(by_columns, (cells.x, cells.is_hidden, cells.ranges))

    def span(k: int, is_least: bool) -> Span:
        cell = jnp.where(is_before[k], so_far[k], x[k])
        if k >= formulas.targets:
            return Span(cell, cell)
        # A result that nothing is asked of is already held within its caps by the law itself.
        free = ANY if k in rules.results else Span(ranges[k, 0], ranges[k, 1 - is_least])
        free = free if asked is None else free.meet(Span(*asked[k].T))
        is_settled = is_before[k] | ~is_hidden[k]
        return Span(*(jnp.where(is_settled, cell, end).astype(cell.dtype) for end in free))

    return span


def wish_for(formulas: Formulas, j: Array, spans: Spans, features: Array, labels: int) -> Wish:
    rules, view = formulas.rules, formulas.view(features)
    anything = Span(*(jnp.full_like(features[0], end) for end in ANY))
    codes = View(jnp.tile(jnp.arange(labels, dtype=view.x.dtype), (len(view.x), 1)), rules.offsets)
    any_label = jnp.ones((labels, view.x.shape[1]), bool)
    reach = lambda k, is_least: rules.reach(k, lambda i: spans(i, is_least), view).meet(anything)

    def of_source(k: int) -> Wish:
        span = reach(k, False)
        is_fit = ruled.codes_in(labels, span)
        for rule in (rule for rule in rules.reading(k) if _sifts_labels(rule, k)):
            fix, (lo, hi) = rule.fix(codes), spans(rule.result, False)
            centre, half = fix.centre[:, None], (rule.step / 2 + fix.error)[:, None]
            is_off = (centre < lo - half) | (centre > hi + half) | (jnp.isnan(centre) & (lo == hi))
            is_fit &= ~(fix.applies[:, None] & is_off)
        return Wish(span, reach(k, True), is_fit)

    return ruled.for_column(j, formulas.sources, of_source, Wish(anything, anything, any_label))


def _sifts_labels(rule: Formula, k: int) -> bool:
    """Not if it has exceptions, unless its source may have too many labels to be hit by luck."""
    return rule.parents == (k,) and not (rule.share_broken and isinstance(rule, Exemption))


def _stratum(axis: Axis, wish: Wish, allowed: Span, u: Array) -> tuple[Span, Array, Array]:
    """The values to draw among, the level within those, and the log share of levels that got them.

    Parts are often 0, and a part that is drawn freely would all but never leave the others that.
    """
    parts = (part.meet(allowed).meet(Span(*axis.ends)) for part in (wish.span, wish.whole))
    span, whole = (Span(*axis.lattice.inner_values(*part)) for part in parts)
    has_both = (whole.hi >= span.hi) & (whole.lo <= whole.hi) & (whole.lo > span.lo)
    is_whole, rest = has_both & (u > 1 - _WHOLE_SHARE), Span(span.lo, whole.lo - axis.step)
    share = jnp.where(is_whole, _WHOLE_SHARE, 1 - has_both * _WHOLE_SHARE).astype(u.dtype)
    span = select(is_whole, whole, select(has_both, rest, span))
    return span, clamp(jnp.where(is_whole, 1 - u, u) / share, 1e-7, 1 - 1e-7), jnp.log(share)
