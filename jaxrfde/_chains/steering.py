"""Draws a hidden cell from the part of its law that a row's condition leaves open.

That is the cell's own range, and what the rules allow once their known results are counted: if a
total is known, its last part is solved for. The part's probability joins the particle's weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrfde._chains import ruled
from jaxrfde._chains.ruled import Fixed, Formulas
from jaxrfde._conditional.conditional import Law
from jaxrfde._conditional.numbers import Numbers
from jaxrfde._core.arrays import count_below, select, take
from jaxrfde._rules.protocol import ANY, Span, View

Spans = Callable[[int, bool], Span]  # what is known of a column, or if it is hidden, its least
_WHOLE_SHARE = 1 / 8  # of the draws, that try a part as the whole of what its total has left
_NARROW = 64  # roundings of a column's range, within which a CDF has no digits to spare
_LEAST_MASS = 1e-5


class Wish(NamedTuple):
    """For one column, in each particle."""

    span: Span
    whole: Span  # the same, if every other hidden column takes its least value


class Hidden(NamedTuple):
    """What each particle knows of its cell."""

    features: Array
    level: Array
    allows_gap: Array
    ends: Array | None  # (2, n): the cell is above the first, and at most the second; or NaN


def draw_hidden(
    law: Law | Fixed,
    j: Array,
    hidden: Hidden,
    formulas: Formulas | None,
    spans: Spans | None,
    unseen: Array,
) -> tuple[Array, Array]:
    """Values, and the log probability of what was allowed."""
    u, ends, is_excused = hidden.level, hidden.ends, hidden.allows_gap
    if isinstance(law, Fixed):  # a cell that does not apply stays empty, unless it has a range
        is_excused |= law.is_empty & (True if ends is None else jnp.isnan(ends[0]))
    log_filled = jnp.where(is_excused, 0, law.log_gap_or_not(False))
    gap = jnp.exp(lax.stop_gradient(law.log_gap_or_not(True))) * hidden.allows_gap
    is_gap, u = (gap > 0) & (u >= 1 - gap), u / jnp.maximum(1 - gap, 1e-9)
    if law.head.is_number:
        wish = formulas and spans and _wish(formulas, j, spans, hidden.features)
        values, log_mass = _within(law, u, ends, wish, unseen)
    else:
        log_mass = jnp.zeros_like(u)
        if formulas and spans and isinstance(law, Fixed):
            law, log_mass = _with_fitting_labels(formulas, law, j, spans, hidden.features)
        values = law.quantile(u)
    return jnp.where(is_gap, np.nan, values), log_filled + jnp.where(is_gap, 0, log_mass)


def spans_in(
    formulas: Formulas, cells: Any, rows: Array, is_before: Array, features: Array
) -> Spans:
    """For the particles of these rows."""
    rules, so_far, ranges = formulas.rules, formulas.view(features).x, formulas.ranges

    def span(k: int, is_least: bool) -> Span:
        x = jnp.where(is_before[k], so_far[k], take(cells.x[:, k], rows))
        if k >= formulas.targets:
            return Span(x, x)
        # A result that nothing is asked of is already held within its caps by the law itself.
        free = ANY if k in rules.results else Span(ranges[k, 0], ranges[k, 1 - is_least])
        if cells.ranges is not None:
            step = rules.fixing(k)[0].step if k in rules.results else 0
            lo, hi = take(cells.ranges[:, k], rows).T
            free = free.meet(Span(lo + step, hi))
        is_settled = is_before[k] | ~take(cells.is_hidden[:, k], rows)
        return Span(*(jnp.where(is_settled, x, end).astype(x.dtype) for end in free))

    return span


def _wish(formulas: Formulas, j: Array, spans: Spans, features: Array) -> Wish:
    rules, view = formulas.rules, formulas.view(features)
    anything = Span(*(jnp.full_like(features[0], end) for end in ANY))
    reach = lambda k, is_least: rules.reach(k, lambda i: spans(i, is_least), view).meet(anything)
    of_source = lambda k: Wish(reach(k, False), reach(k, True))
    return ruled.for_column(j, formulas.sources, of_source, Wish(anything, anything))


def _with_fitting_labels(
    formulas: Formulas, law: Fixed, j: Array, spans: Spans, features: Array
) -> tuple[Fixed, Array]:
    """The law of the labels from which the results could follow, and their log probability."""
    rules, view, size = formulas.rules, formulas.view(features), len(law.head.prior) - 1
    codes = View(jnp.tile(jnp.arange(size, dtype=view.x.dtype), (len(view.x), 1)), rules.offsets)
    known = lambda k: spans(k, False)

    def of_source(k: int) -> Array:
        is_fit = ruled.codes_in(law.head, rules.reach(k, known, view).meet(ANY))
        for rule in (rule for rule in rules.reading(k) if rule.sources == (k,)):
            fix, (lo, hi) = rule.fix(codes), known(rule.result)
            centre, half = fix.centre[:, None], (rule.step / 2 + fix.error)[:, None]
            is_off = (centre < lo - half) | (centre > hi + half) | (jnp.isnan(centre) & (lo == hi))
            is_fit &= ~(fix.applies[:, None] & is_off)
        return is_fit

    anything, before = jnp.ones((size, view.x.shape[1]), bool), law.free.distribution
    after = before.only(ruled.for_column(j, formulas.sources, of_source, anything))
    log_mass = jnp.where(law.fix.applies, 0, jnp.log(after.odds.sum(0) / before.odds.sum(0)))
    return law._replace(free=law.free._replace(distribution=after)), log_mass


def _within(
    law: Law | Fixed, u: Array, ends: Array | None, wish: Wish | None, unseen: Array
) -> tuple[Array, Array]:
    """A number at each level, and the log probability of where it was allowed to be."""
    head, zeros = law.head, jnp.zeros_like(u)
    if wish is None and ends is None:
        return law.quantile(u), zeros
    below, top = Span(zeros - np.inf, zeros + np.inf).meet(ANY if ends is None else Span(*ends))
    is_steered, log_share = zeros > 0, zeros
    if wish is not None and isinstance(law, Fixed):
        span, u, log_share = _stratum(head, wish, Span(below + head.step, top), u)
        is_steered = (span.lo <= span.hi) & (
            jnp.isfinite(wish.span.lo) | jnp.isfinite(wish.span.hi)
        )
        is_steered &= ~law.fix.applies
        below, top = select(is_steered, (span.lo - head.step, span.hi), (below, top))
    both = jnp.stack([below, top])
    cdfs = lambda: lax.map(law.cdf, jnp.nan_to_num(both))
    cdfs = lax.cond(jnp.isfinite(both).any(), cdfs, lambda: jnp.zeros_like(both))
    start = jnp.where(jnp.isinf(below), 0, cdfs[0])
    mass = jnp.where(jnp.isinf(top), 1, cdfs[1]) - start
    found = law.quantile(start + mass * u), jnp.log(jnp.maximum(mass, 0))
    if wish is None:
        return found
    fine = _NARROW * np.finfo(u.dtype).eps * (head.limits[1] - head.limits[0])
    is_narrow = top - below <= jnp.maximum(1.5 * head.step, fine)
    is_solved = is_steered & (is_narrow | (mass < _LEAST_MASS))
    solved = lax.cond(is_solved.any(), lambda: _evenly(law, u, below, top, unseen), lambda: found)
    values, log_mass = select(is_solved, solved, found)
    return values, log_mass - log_share


def _stratum(head: Numbers, wish: Wish, allowed: Span, u: Array) -> tuple[Span, Array, Array]:
    """The values to draw among, the level within those, and the log share of levels that got them.

    Parts are often 0, and a part that is drawn freely would all but never leave the others that.
    """

    def values_in(span: Span) -> Span:
        span = span.meet(allowed).meet(Span(*head.with_sentinels(head.caps)))
        return Span(*head.lattice.inner_values(*span))

    span, whole = values_in(wish.span), values_in(wish.whole)
    has_both = (whole.hi >= span.hi) & (whole.lo <= whole.hi) & (whole.lo > span.lo)
    is_whole, rest = has_both & (u > 1 - _WHOLE_SHARE), Span(span.lo, whole.lo - head.step)
    share = jnp.where(is_whole, _WHOLE_SHARE, 1 - has_both * _WHOLE_SHARE).astype(u.dtype)
    span = select(is_whole, whole, select(has_both, rest, span))
    return span, jnp.clip(jnp.where(is_whole, 1 - u, u) / share, 1e-7, 1 - 1e-7), jnp.log(share)


def _evenly(
    law: Law | Fixed, u: Array, below: Array, top: Array, unseen: Array
) -> tuple[Array, Array]:
    """Where the law's CDF can't tell the mass, a value is picked evenly and weighed by density."""
    head = law.head
    below = jnp.where(below < -1e30, top - head.step, below)
    top = jnp.where(top > 1e30, below + head.step, top)
    x = head.lattice.snap(below + head.step / 2 + u * (top - below))
    spike = take(head.spikes, jnp.minimum(count_below(head.spikes, below), len(head.spikes) - 1))
    is_spike = (head.step == 0) & (spike >= below) & (spike <= top)
    x = jnp.where(is_spike, spike, x)
    log_unseen = jnp.maximum(head.log_broad(x), -1e30) + jnp.log(unseen / 2)
    log_density = jnp.logaddexp(law.place(x).log_density, log_unseen)
    least = np.finfo(x.dtype).eps * abs(x) + 1e-30
    return x, log_density + jnp.where(is_spike, 0, jnp.log(jnp.maximum(top - below, least)))
