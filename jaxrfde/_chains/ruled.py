"""A column's law under the table's rules: held within what they allow, or fixed by a formula."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains.chains import Block, by_column
from jaxrfde._conditional.axis import Axis
from jaxrfde._conditional.conditional import Room
from jaxrfde._conditional.head import NEVER, Place
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._conditional.task import Rows
from jaxrfde._core.arrays import clamp, numpy_of, select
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
    """A formula's value is spread evenly over its slack, and then rounded to the column's step.

    Each method is given what holds where no formula applies.
    """

    axis: Axis
    fix: Fix

    @property
    def is_empty(self) -> Array:
        return self.fix.applies & jnp.isnan(self.fix.centre)

    def place(self, x: Array, free: Place) -> Place:
        """As any other law's, the density is a probability over a unit."""
        fix, half = self.fix, self.axis.step / 2
        start = self._below(x - half)
        is_kept = abs(x - fix.centre) <= half + fix.slack + fix.error
        # A step that the floats can't resolve is taken to hold it all.
        is_shared = (half > 0) & ((fix.slack > 0) | (fix.error < half / 2))
        share = jnp.where(is_shared, clamp(self._below(x + half) - start, 1e-9, 1), 1)
        log_density = jnp.where(is_kept, jnp.log(share) - self.log_unit(x), NEVER)
        return select(fix.applies, Place(start, share * is_kept, log_density), free)

    def log_unit(self, x: Array) -> Array:
        """Of the width of the cell that holds a value."""
        width = jnp.where(self.axis.is_spike(x), 1, 2 * (self.fix.slack + self.fix.error))
        return jnp.log(jnp.where(self.axis.step > 0, self.axis.step, clamp(width, 1e-30, np.inf)))

    def quantile(self, u: Array, free: Array) -> Array:
        fix, axis = self.fix, self.axis
        value = fix.centre + fix.slack * (2 * u - 1)
        inside = clamp(value, *axis.ends)
        is_near = (abs(inside - fix.centre) <= fix.slack + fix.error) | ~axis.is_number
        return jnp.where(fix.applies, axis.lattice.snap(jnp.where(is_near, inside, value)), free)

    def _below(self, x: Array) -> Array:
        share = (x - self.fix.centre) / (2 * jnp.maximum(self.fix.slack, self.fix.error)) + 0.5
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
    return {"training": rows.training * is_free, "held_out": rows.held_out * is_free, "room": room}


def codes_in(count: int, span: Any) -> Array:
    codes = np.arange(count, dtype=np.int32)[:, None]
    return (codes >= span[0]) & (codes <= span[1])


def within(found: Any, room: Room) -> Any:
    """A head's distribution, in the room that formulas leave. A number's already keeps to it."""
    if room is None or found.head.is_number:
        return found
    return found.only(codes_in(len(found.odds), room))
