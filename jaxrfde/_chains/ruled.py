"""A column's law under the table's rules: held within what they allow, or fixed by a formula."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._conditional.conditional import Law
from jaxrfde._conditional.head import NEVER, Head, Place
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._core.arrays import pick, put, select
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._core.programs import switch
from jaxrfde._rules.book import Rules
from jaxrfde._rules.protocol import ANY, Fix, Span, View


class Fixed(NamedTuple):
    """A formula's value is spread evenly over its slack, and then rounded to the column's step."""

    head: Any
    fix: Fix
    free: Law | None  # where no formula applies, and of gaps; None if there are neither

    def for_rows(self, f: Callable[[Array], Array]) -> "Fixed":
        return Fixed(self.head, Fix(*map(f, self.fix)), self.free and self.free.for_rows(f))

    @property
    def is_empty(self) -> Array:
        return self.fix.applies & xp.isnan(self.fix.centre)

    def log_gap_or_not(self, is_gap: Array | bool) -> Array:
        certain = lambda gap: xp.where(gap == is_gap, 0 * self.fix.error, NEVER)
        if self.free is None:
            return certain(self.is_empty)
        return xp.where(self.is_empty, certain(True), self.free.log_gap_or_not(is_gap))

    def place(self, x: Array) -> Place:
        """As any other law's, the density is a probability over `unit`."""
        fix, half = self.fix, self._step / 2
        start = self._below(x - half)
        is_kept = abs(x - fix.centre) <= half + fix.slack + fix.error
        # A step that the floats can't resolve is taken to hold it all.
        is_shared = (half > 0) & ((fix.slack > 0) | (fix.error < half / 2))
        share = xp.where(is_shared, xp.maximum(self._below(x + half) - start, 1e-9), 1)
        log_density = xp.where(is_kept, xp.log(share) - xp.log(self.unit(x)), NEVER)
        return self._or_free(Place(start, share * is_kept, log_density), lambda law: law.place(x))

    def unit(self, x: Array) -> Array:
        """The width of the cell that holds a value."""
        if not self.head.is_number:
            return xp.ones_like(x)
        width = xp.where(self.head.is_spike(x), 1, 2 * (self.fix.slack + self.fix.error))
        return xp.where(self.head.step > 0, self.head.step, xp.maximum(width, 1e-30))

    def cdf(self, x: Array) -> Array:
        end = self.head.lattice.outer_edges(x, x)[1] if self.head.is_number else x + 0.5
        return self._or_free(self._below(end), lambda law: law.cdf(x))

    def quantile(self, u: Array) -> Array:
        value = self.fix.centre + self.fix.slack * (2 * u - 1)
        if self.head.is_number:
            inside = xp.clip(value, *self.head.with_sentinels(self.head.caps))
            is_near = abs(inside - self.fix.centre) <= self.fix.slack + self.fix.error
            value = self.head.lattice.snap(xp.where(is_near, inside, value))
        else:
            value = xp.clip(xp.round(value), 0, self.head.count - 1)
        return self._or_free(value, lambda law: law.quantile(u))

    @property
    def _step(self) -> Any:
        return self.head.step if self.head.is_number else 1.0

    def _below(self, x: Array) -> Array:
        width = 2 * xp.maximum(self.fix.slack, self.fix.error)
        return xp.nan_to_num(xp.clip((x - self.fix.centre) / width + 0.5, 0, 1))

    def _or_free(self, fixed: Any, ask: Callable[[Law], Any]) -> Any:
        if self.free is None or (is_dispatching() and self.fix.applies.all()):
            return fixed
        return select(self.fix.applies, fixed, ask(self.free))


def view_in(rules: Rules, features: Array) -> View:
    return View(features[VALUE::FEATURES], rules.offsets)


def for_column(j: Array, columns: list[int], f: Callable[[int], Any], otherwise: Any) -> Any:
    """`f(j)` for a j that may be traced, if it is one of these. Between programs, or else None."""
    if is_dispatching():
        return f(int(j)) if j in columns else None
    index = ((xp.asarray(columns, np.int32) == j) * np.arange(1, len(columns) + 1)).sum()
    return switch(index, [lambda: otherwise, *(lambda k=k: f(k) for k in columns)])


def fix_of(rules: Rules, j: Array, features: Array) -> Fix | None:
    if not rules.formulas:
        return None
    view = view_in(rules, features)
    return for_column(j, rules.results, lambda k: rules.fix(k, view), rules.fix(-1, view))


def free_rows(rules: Rules, head: Head, j: Array, features: Array) -> Array | bool:
    """Those in which a network has something to learn of column j, if only whether it is a gap."""
    if (fix := fix_of(rules, j, features)) is None:
        return True
    return ~(fix.applies & (xp.isnan(fix.centre) | (head.prior[0] <= NEVER / 2)))


def value_ranges(rules: Rules, blocks: Any) -> Array:
    """`(d, 2)`: the least and the greatest value that each column can be drawn with."""
    ends = xp.zeros((len(rules.offsets), 2), blocks[0].heads.prior.dtype)
    is_result = xp.asarray(np.isin(np.arange(len(ends)), rules.results))
    for block in blocks:
        heads = block.heads
        if heads.is_number:
            own = xp.where(is_result[block.columns, None], heads.caps, heads.limits)
            own = heads.with_sentinels(own)
        else:
            own = xp.stack([0 * heads.count, heads.count - 1], 1)
        ends = put(ends, block.columns, own)
    return ends


def room_for(rules: Rules, blocks: Any, order: Array, j: Array, features: Array) -> Span | None:
    """What column j may be, given those before it, if no result is to pass its caps."""
    sources = [k for k in rules.involved if k < len(order) and rules.reading(k)]
    if not sources:
        return None
    view, open_ends = view_in(rules, features), [xp.full_like(features[0], end) for end in ANY]

    def of_source(k: int) -> Span:
        ends, is_before = value_ranges(rules, blocks), comes_before(order, k, len(rules.offsets))
        spans = lambda i: Span(*(xp.where(is_before[i], view.x[i], end) for end in ends[i]))
        return rules.reach(k, spans, view).meet(Span(*open_ends))

    return for_column(j, sources, of_source, Span(*open_ends))


def comes_before(order: Array, j: Any, d: int) -> Array:
    """For each of d columns. Given ones come before all others."""
    places = xp.argsort(order)
    return xp.concatenate([places < places[j], xp.ones(d - len(order), bool)])


def only_labels(law: Law, is_allowed: Any) -> Law:
    """`is_allowed` is `(codes, n)`. A row in which that leaves no label keeps them all."""
    is_seen = law.head.prior[1:, None] > NEVER / 2
    is_barred = ~is_allowed & (is_allowed & is_seen).any(0)
    barred = xp.pad(xp.where(is_barred, NEVER, 0), ((1, 0), (0, 0))).astype(law.outputs.dtype)
    return law._replace(outputs=law.outputs + barred)


def codes_in(head: Head, span: Span) -> Array:
    codes = np.arange(len(head.prior) - 1, dtype=np.int32)[:, None]
    return (codes >= span.lo) & (codes <= span.hi)


def ruled_law(chains: Any, block: Any, member: Array, i: Array, features: Array) -> Law | Fixed:
    """Of a member's conditional for the column at place i of a block."""
    head, j, rules = pick(block.heads, i), block.columns[i], chains.rules
    fix = fix_of(rules, j, features)
    if fix is not None and is_dispatching() and head.prior[0] < NEVER / 2 and fix.applies.all():
        return Fixed(head, fix, None)
    room = room_for(rules, chains.blocks, chains.orders[member], j, features)
    law = pick(block.conditionals, member, i).law(head, features, room)
    if room is not None and not head.is_number:
        law = only_labels(law, codes_in(head, room))
    return law if fix is None else Fixed(head, fix, law)
