"""A column's law under the table's rules: held within what they allow, or fixed by a formula."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains.chains import Block
from jaxrfde._conditional.conditional import Law, Room
from jaxrfde._conditional.head import NEVER, Head, Place
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._conditional.task import Rows
from jaxrfde._core.arrays import numpy_of, select
from jaxrfde._core.programs import program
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

    order = numpy.concatenate([block.columns for block in blocks]).argsort()
    ranges = numpy.concatenate(list(map(of_block, blocks)))[order]
    return Formulas(ranges, dataclasses.replace(rules, orders=(), waits=()), targets)


class Fixed(NamedTuple):
    """A formula's value is spread evenly over its slack, and then rounded to the column's step."""

    head: Any
    fix: Fix
    free: Law  # where no formula applies, and of gaps

    @property
    def is_empty(self) -> Array:
        return self.fix.applies & jnp.isnan(self.fix.centre)

    def log_gap_or_not(self, is_gap: Array | bool) -> Array:
        certain = jnp.where(is_gap, 0 * self.fix.error, NEVER)
        return jnp.where(self.is_empty, certain, self.free.log_gap_or_not(is_gap))

    def place(self, x: Array) -> Place:
        """As any other law's, the density is a probability over `unit`."""
        fix, half = self.fix, self._step / 2
        start = self._below(x - half)
        is_kept = abs(x - fix.centre) <= half + fix.slack + fix.error
        # A step that the floats can't resolve is taken to hold it all.
        is_shared = (half > 0) & ((fix.slack > 0) | (fix.error < half / 2))
        share = jnp.where(is_shared, jnp.maximum(self._below(x + half) - start, 1e-9), 1)
        log_density = jnp.where(is_kept, jnp.log(share) - jnp.log(self.unit(x)), NEVER)
        return select(fix.applies, Place(start, share * is_kept, log_density), self.free.place(x))

    def unit(self, x: Array) -> Array:
        """The width of the cell that holds a value."""
        if not self.head.is_number:
            return jnp.ones_like(x)
        width = jnp.where(self.head.is_spike(x), 1, 2 * (self.fix.slack + self.fix.error))
        return jnp.where(self.head.step > 0, self.head.step, jnp.maximum(width, 1e-30))

    def cdf(self, x: Array) -> Array:
        end = self.head.lattice.outer_edges(x, x)[1] if self.head.is_number else x + 0.5
        return jnp.where(self.fix.applies, self._below(end), self.free.cdf(x))

    def quantile(self, u: Array) -> Array:
        value = self.fix.centre + self.fix.slack * (2 * u - 1)
        if self.head.is_number:
            inside = jnp.clip(value, *self.head.with_sentinels(self.head.caps))
            is_near = abs(inside - self.fix.centre) <= self.fix.slack + self.fix.error
            value = self.head.lattice.snap(jnp.where(is_near, inside, value))
        else:
            value = jnp.clip(jnp.round(value), 0, self.head.count - 1)
        return jnp.where(self.fix.applies, value, self.free.quantile(u))

    @property
    def _step(self) -> Any:
        return self.head.step if self.head.is_number else 1.0

    def _below(self, x: Array) -> Array:
        width = 2 * jnp.maximum(self.fix.slack, self.fix.error)
        return jnp.nan_to_num(jnp.clip((x - self.fix.centre) / width + 0.5, 0, 1))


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


@program(is_light=True)
def _under(formulas: Formulas, order: Array, j: Array, gap_odds: Array, rows: Rows) -> Any:
    positions, given = order.argsort(), len(formulas.ranges) - len(order)
    is_before = jnp.append(positions < positions[j], jnp.ones(given, bool))
    fix, room = limits_on(formulas, is_before, j, rows.features)
    assert fix is not None
    # Where a formula gives a value, a network may still have to learn whether there is a gap.
    is_free = ~(fix.applies & (jnp.isnan(fix.centre) | (gap_odds <= NEVER / 2)))
    return {"training": rows.training * is_free, "held_out": rows.held_out * is_free, "room": room}


def codes_in(head: Head, span: Any) -> Array:
    codes = np.arange(len(head.prior) - 1, dtype=np.int32)[:, None]
    return (codes >= span[0]) & (codes <= span[1])


def under_rules(law: Law, fix: Fix | None, room: Room) -> Law | Fixed:
    """A number's law already keeps to its room."""
    if room is not None and not law.head.is_number:
        law = law._replace(distribution=law.distribution.only(codes_in(law.head, room)))
    return law if fix is None else Fixed(law.head, fix, law)
