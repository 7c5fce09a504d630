"""Draws a hidden cell from the part of its law that a row's condition leaves open.

That is the cell's own range, and what the rules allow once their known results are counted: if a
total is known, its last part is solved for. The part's probability joins the particle's weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxrfde._chains import ruled
from jaxrfde._chains.chains import Chains
from jaxrfde._chains.drawing import draw
from jaxrfde._chains.ruled import Fixed
from jaxrfde._core.arrays import count_below, select, take
from jaxrfde._core.modes import is_dispatching, xp
from jaxrfde._rules.protocol import ANY, Span, View

_WHOLE_SHARE = 1 / 8  # of the draws, that try a part as the whole of what its total has left
_NARROW = 64  # roundings of a column's range, within which a CDF has no digits to spare
_LEAST_MASS = 1e-5


class Wish(NamedTuple):
    """For one column, in each particle."""

    span: Span
    whole: Span  # the same, if every other hidden column takes its least value


class Hidden(NamedTuple):
    """What each particle knows of its row's condition."""

    features: Array
    u: Array
    allows_gap: Array
    ends: Any  # (2, n): the cell is above the first, and at most the second
    rows: Array  # its row's index in the cells


def draw_hidden(
    chains: Chains, cells: Any, order: Array, j: Array, law_given: Callable[..., Any], own: Hidden
) -> tuple[Array, Array, Array]:
    """Values, their features, and the log probability of what was allowed."""
    law, log_mass = law_given(own.features), 0 * own.u
    is_empty = law.is_empty if isinstance(law, Fixed) and own.ends is None else False
    log_filled = xp.where(own.allows_gap | is_empty, 0, law.log_gap_or_not(False))
    spans = _spans(chains, cells, order, j, own)
    if spans is not None and not law.head.is_number:
        law, log_mass = _with_fitting_labels(chains, law, j, spans, own.features)
    wish = _wish(chains, j, spans, own.features) if spans and law.head.is_number else None

    def value_at(u: Array) -> tuple[Array, Array]:
        return (
            _within(chains, law, u, own.ends, wish)
            if law.head.is_number
            else (law.quantile(u), log_mass)
        )

    values, features, log_mass = draw(law, own.u, own.allows_gap, value_at)
    return values, features, log_filled + log_mass


def _spans(chains: Chains, cells: Any, order: Array, j: Array, own: Hidden) -> Any:
    """What is known of each column, and the same with hidden ones at their least; or None."""
    rules, d = chains.rules, chains.targets
    if not rules.formulas or (is_dispatching() and not rules.reading(int(j))):
        return None
    x, ends = ruled.view_in(rules, own.features).x, ruled.value_ranges(rules, chains.blocks)
    is_before = ruled.comes_before(order, j, len(ends))

    def span(k: int, is_least: bool = False) -> Span:
        if k >= d:
            return Span(x[k], x[k])
        # A result that nothing is asked of is already held within its caps by the law itself.
        free = ANY if k in rules.results else Span(ends[k, 0], ends[k, 1 - is_least])
        if cells.ranges is not None:
            step = rules.fixing(k)[0].step if k in rules.results else 0
            lo, hi = take(cells.ranges[:, k], own.rows).T
            free = free.meet(Span(lo + step, hi))
        is_settled = is_before[k] | ~take(cells.is_hidden[:, k], own.rows)
        return Span(*(xp.where(is_settled, x[k], end).astype(x.dtype) for end in free))

    return span


def _wish(chains: Chains, j: Array, spans: Any, features: Array) -> Wish | None:
    rules, view = chains.rules, ruled.view_in(chains.rules, features)
    anything = Span(*(xp.full_like(features[0], end) for end in ANY))
    reach = lambda k, is_least: rules.reach(k, lambda i: spans(i, is_least), view).meet(anything)
    sources = [k for k in rules.involved if rules.reading(k)]
    of_source = lambda k: Wish(reach(k, False), reach(k, True))
    wish = ruled.for_column(j, sources, of_source, Wish(anything, anything))
    return None if is_dispatching() and not np.isfinite(wish.span).any() else wish


def _with_fitting_labels(
    chains: Chains, law: Any, j: Array, spans: Any, features: Array
) -> tuple[Any, Array]:
    """The law of the labels from which the results could follow, and their log probability."""
    rules, free = chains.rules, law.free if isinstance(law, Fixed) else law
    view, size = ruled.view_in(rules, features), len(law.head.prior) - 1
    codes = View(xp.tile(xp.arange(size, dtype=view.x.dtype), (len(view.x), 1)), rules.offsets)

    def of_source(k: int) -> Array:
        is_fit = ruled.codes_in(law.head, rules.reach(k, spans, view).meet(ANY))
        for rule in (own for own in rules.reading(k) if own.sources == (k,)):
            fix, (lo, hi) = rule.fix(codes), spans(rule.result)
            centre, half = fix.centre[:, None], (rule.step / 2 + fix.error)[:, None]
            is_off = (centre < lo - half) | (centre > hi + half) | (xp.isnan(centre) & (lo == hi))
            is_fit &= ~(fix.applies[:, None] & is_off)
        return is_fit

    if free is None:
        return law, 0 * law.fix.slack
    sources = [k for k in rules.involved if rules.reading(k)]
    is_fit = ruled.for_column(j, sources, of_source, xp.ones((size, view.x.shape[1]), bool))
    steered = ruled.only_labels(free, is_fit)
    total = lambda own: xp.exp(own.outputs[:, 1:].mean(0)).sum(0)
    log_mass = xp.log(total(steered) / total(free))
    if not isinstance(law, Fixed):
        return steered, log_mass
    return law._replace(free=steered), xp.where(law.fix.applies, 0, log_mass)


def _within(
    chains: Chains, law: Any, u: Array, ends: Any, wish: Wish | None
) -> tuple[Array, Array]:
    """A number at each level, and the log probability of where it was allowed to be."""
    head, zeros = law.head, 0 * u
    if wish is None and (ends is None or (is_dispatching() and not np.isfinite(ends).any())):
        return law.quantile(u), zeros
    (below, top) = (zeros - np.inf, zeros + np.inf) if ends is None else ends
    is_steered = zeros > 0
    log_share = zeros
    if wish is not None:
        span, u, log_share = _stratum(head, wish, Span(below + head.step, top), u)
        is_steered = (span.lo <= span.hi) & (xp.isfinite(wish.span.lo) | xp.isfinite(wish.span.hi))
        if isinstance(law, Fixed):
            is_steered &= ~law.fix.applies
        below, top = select(is_steered, (span.lo - head.step, span.hi), (below, top))
    start = xp.where(xp.isinf(below), 0, law.cdf(xp.nan_to_num(below)))
    mass = xp.where(xp.isinf(top), 1, law.cdf(xp.nan_to_num(top))) - start
    found = law.quantile(start + mass * u), xp.log(xp.maximum(mass, 0))
    if wish is None:
        return found
    width = top - below
    fine = _NARROW * np.finfo(u.dtype).eps * (head.limits[1] - head.limits[0])
    is_solved = is_steered & ((width <= xp.maximum(1.5 * head.step, fine)) | (mass < _LEAST_MASS))
    if not is_dispatching() or is_solved.any():
        found = select(is_solved, _evenly(chains, law, u, below, top), found)
    return found[0], found[1] - log_share


def _stratum(head: Any, wish: Wish, own: Span, u: Array) -> tuple[Span, Array, Array]:
    """The values to draw among, the level within those, and the log share of levels that got them.

    Parts are often 0, and a part that is drawn freely would all but never leave the others that.
    """

    def values_in(span: Span) -> Span:
        span = span.meet(own).meet(Span(*head.with_sentinels(head.caps)))
        return Span(*head.lattice.inner_values(*span))

    span, whole = values_in(wish.span), values_in(wish.whole)
    has_both = (whole.hi >= span.hi) & (whole.lo <= whole.hi) & (whole.lo > span.lo)
    is_whole, rest = has_both & (u > 1 - _WHOLE_SHARE), Span(span.lo, whole.lo - head.step)
    share = xp.where(is_whole, _WHOLE_SHARE, 1 - has_both * _WHOLE_SHARE).astype(u.dtype)
    span = select(is_whole, whole, select(has_both, rest, span))
    return span, xp.clip(xp.where(is_whole, 1 - u, u) / share, 1e-7, 1 - 1e-7), xp.log(share)


def _evenly(chains: Chains, law: Any, u: Array, below: Array, top: Array) -> tuple[Array, Array]:
    """Where the law's CDF can't tell the mass, a value is picked evenly and weighed by density."""
    head = law.head
    below = xp.where(below < -1e30, top - head.step, below)
    top = xp.where(top > 1e30, below + head.step, top)
    x = head.lattice.snap(below + head.step / 2 + u * (top - below))
    spike = take(head.spikes, xp.minimum(count_below(head.spikes, below), len(head.spikes) - 1))
    is_spike = (head.step == 0) & (spike >= below) & (spike <= top)
    x = xp.where(is_spike, spike, x)
    log_unseen = xp.maximum(head.log_broad(x), -1e30) + xp.log(chains.unseen / 2)
    log_density = xp.logaddexp(law.place(x).log_density, log_unseen)
    least = np.finfo(x.dtype).eps * abs(x) + 1e-30
    return x, log_density + xp.where(is_spike, 0, xp.log(xp.maximum(top - below, least)))
