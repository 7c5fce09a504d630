"""A column's law under the table's rules: held within what they allow, or fixed by a formula."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains.chains import Block, by_column
from jaxrfde._conditional.axis import Axis
from jaxrfde._conditional.candidates import free_level, mixed
from jaxrfde._conditional.conditional import Room
from jaxrfde._conditional.head import NEVER, TINY, Place
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._conditional.task import Rows
from jaxrfde._core.arrays import clamp, numpy_of, take
from jaxrfde._core.programs import SMALL, program
from jaxrfde._core.pytree import pytree, static
from jaxrfde._rules.book import Rules
from jaxrfde._rules.protocol import ANY, Fix, Span, View


@pytree
class Formulas:
    """What a program needs of a model's rules. Its orders are part of its conditionals."""

    ranges: Array  # (d, 2): the least and the greatest value that each column can be drawn with
    rules: Rules = static()
    targets: int = static()

    @property
    def sources(self) -> list[int]:
        """Those that are modelled."""
        return [k for k in self.rules.involved if k < self.targets and self.rules.reading(k)]

    def view(self, features: Array) -> View:
        return View(features[VALUE::FEATURES], self.rules.offsets)


def formulas_of(rules: Rules, blocks: Sequence[Block], targets: int) -> Formulas | None:
    if not rules.formulas:
        return None
    numpy = numpy_of(blocks)

    def of_block(block: Block) -> Array:
        heads, is_result = block.heads, (block.columns[:, None] == np.array(rules.results)).any(1)
        if not heads.is_number:
            return numpy.stack([0 * heads.count, heads.count - 1], 1)
        return heads.with_sentinels(numpy.where(is_result[:, None], heads.caps, heads.limits))

    ranges = by_column(blocks, [numpy.asarray(of_block(block)) for block in blocks])
    return Formulas(ranges, dataclasses.replace(rules, orders=(), waits=()), targets)


class Fixed(NamedTuple):
    """A formula's candidates, each with its odds: its own value, and any slips of it.

    Each is spread evenly over the slack, and then rounded to the column's step. What they leave
    goes to the column's free law, which is all of it where no formula applies.
    """

    axis: Axis
    fix: Fix
    centres: Array  # (candidates, n)
    odds: Array
    rest: Array  # (n,)
    filled: Array  # where the cell is to be empty, the share of rows in which it is not

    @classmethod
    def of(cls, axis: Axis, fix: Fix, rules: Rules) -> "Fixed":
        table = rules.candidates.astype(fix.centre.dtype)
        shifts, odds = jnp.asarray(table)[:, :, fix.rule]
        rest = take((1 - rules.candidates[1].sum(0)).round(12).astype(table.dtype), fix.rule)
        is_empty = jnp.isnan(fix.centre)
        centres = jnp.where(is_empty, 0, fix.centre) + shifts
        return cls(axis, fix, centres, odds * ~is_empty, jnp.where(is_empty, 1, rest), rest)

    @property
    def is_empty(self) -> Array:
        return self.fix.applies & jnp.isnan(self.fix.centre)

    def is_candidate(self, x: Array) -> Array:
        """`(candidates, n)`."""
        room = self.axis.step / 2 + self.fix.slack + self.fix.error
        return (abs(x - self.centres) <= room) & (self.odds > 0)

    def place(self, x: Array, free: Place) -> Place:
        """As any other law's, the density is a probability over a unit."""
        fix, half = self.fix, self.axis.step / 2
        starts = self._below(x - half)
        # A step that the floats can't resolve is taken to hold it all.
        is_shared = (half > 0) & ((fix.slack > 0) | (fix.error < half / 2))
        shares = jnp.where(is_shared, clamp(self._below(x + half) - starts, 1e-9, 1), 1)
        mass = (self.odds * shares * self.is_candidate(x)).sum(0)
        return mixed((self.odds * starts).sum(0), mass, self.log_unit(x), self.rest, free)

    def log_unit(self, x: Array) -> Array:
        """Of the width of the cell that holds a value."""
        width = jnp.where(self.axis.is_spike(x), 1, 2 * (self.fix.slack + self.fix.error))
        return jnp.log(jnp.where(self.axis.step > 0, self.axis.step, clamp(width, 1e-30, np.inf)))

    def choose(self, level: Array, ends: Array | None, cdfs: Any) -> tuple[Array, Array]:
        """The candidate at this level, or NaN; and the level at which to draw from the free law.

        Between the `ends`, whose places start and stop at the `cdfs`, candidates come first.
        """
        lo, hi, first, half = 0, 1, 0, self.axis.step / 2
        if ends is not None:
            lo, hi, first = self._below(ends[0] - half), self._below(ends[1] + half), cdfs[0]
        masses = self.odds * (hi - lo)
        offsets = level - first - (jnp.cumsum(masses, 0) - masses)
        is_reached = (offsets >= 0) & (masses > 0)
        values = self.at(clamp(lo + offsets / (self.odds + TINY), 0, 1))
        value = jnp.full_like(level, np.nan)
        for is_taken, candidate in zip(is_reached, values, strict=True):
            value = jnp.where(is_taken, candidate, value)
        is_free = (self.rest > 0) & (level - first >= masses.sum(0))
        value = jnp.where(is_free, np.nan, jnp.where(jnp.isnan(value), values[0], value))
        return value, free_level(level, (self.odds * hi).sum(0), self.rest)

    def at(self, u: Array) -> Array:
        """Each candidate's value at a level of its own."""
        fix, axis = self.fix, self.axis
        values = self.centres + fix.slack * (2 * u - 1)
        inside = clamp(values, *axis.ends)
        is_near = (abs(inside - self.centres) <= fix.slack + fix.error) | ~axis.is_number
        return axis.lattice.snap(jnp.where(is_near, inside, values))

    def _below(self, x: Array) -> Array:
        share = (x - self.centres) / (2 * jnp.maximum(self.fix.slack, self.fix.error)) + 0.5
        return jnp.where(jnp.isnan(share), 0, clamp(share, 0, 1))


def for_column(j: Array, columns: list[int], f: Callable[[int], Any], otherwise: Any) -> Any:
    """`f(j)` for a traced j, if it is one of these."""
    index = ((jnp.asarray(columns, np.int32) == j) * np.arange(1, len(columns) + 1)).sum()
    return lax.switch(index, [lambda: otherwise, *(lambda k=k: f(k) for k in columns)])


def limits_on(
    formulas: Formulas | None, is_before: Array, j: Array, features: Array
) -> tuple[Fix | None, Room]:
    """What fixes column j; and what it may be, if no result is to pass its caps."""
    if formulas is None:
        return None, None
    rules, view = formulas.rules, formulas.view(features)
    fix = for_column(j, rules.results, lambda k: rules.fix(k, view), rules.fix(-1, view))
    anything = Span(*(jnp.full_like(features[0], end) for end in ANY))
    spans = lambda i: Span(*(jnp.where(is_before[i], view.x[i], end) for end in formulas.ranges[i]))
    room = lambda k: rules.reach(k, spans, view).meet(anything)
    return fix, tuple(for_column(j, formulas.sources, room, anything))


def rows_under(formulas: Formulas | None, order: Any, j: Any, gap_odds: Any, rows: Rows) -> Rows:
    """Column j's training rows, with the room that formulas leave, and none that they settle."""
    return rows if formulas is None else rows._replace(**_under(formulas, order, j, gap_odds, rows))


@program(light_below=SMALL)
def _under(formulas: Formulas, order: Array, j: Array, gap_odds: Array, rows: Rows) -> Any:
    positions, given = order.argsort(), len(formulas.ranges) - len(order)
    is_before = jnp.append(positions < positions[j], jnp.ones(given, bool))
    fix, room = limits_on(formulas, is_before, j, rows.features)
    assert fix is not None
    # Where a formula gives a value, a network may still have to learn whether there is a gap.
    is_free = ~(fix.applies & (jnp.isnan(fix.centre) | (gap_odds <= NEVER / 2)))
    view = formulas.view(rows.features)
    for rule in (rule for rule in formulas.rules.formulas if rule.strays):
        is_free |= (j == rule.result) & rule.is_broken(view)
    return {"training": rows.training * is_free, "held_out": rows.held_out * is_free, "room": room}


def codes_in(count: int, span: Any) -> Array:
    codes = np.arange(count, dtype=np.int32)[:, None]
    return (codes >= span[0]) & (codes <= span[1])


def within(found: Any, room: Room, fixed: Fixed | None) -> Any:
    """A head's distribution, in the room that formulas leave. A number's already keeps to it."""
    if room is None or fixed is None or found.head.is_number:
        return found
    codes = np.arange(len(found.odds), dtype=fixed.centres.dtype)[:, None, None]
    is_stray = ~((abs(codes - fixed.centres) < 0.5) & (fixed.odds > 0)).any(1)
    return found.only(codes_in(len(found.odds), room)).only(is_stray)
