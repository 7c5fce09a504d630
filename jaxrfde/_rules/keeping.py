"""Makes drawn cells keep the rules in every digit, where a model's floats are too coarse to."""

from collections.abc import Sequence

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.protocol import Fix, Span, View
from jaxrfde._rules.table import view_of


def keep(
    rules: Rules, x: np.ndarray, is_free: np.ndarray, steps: Sequence[float], ends: np.ndarray
) -> np.ndarray:
    """Moves the free cells of `(d, n)` float64 as little as it can, and within `(d, 2)` ends.

    Each cell in turn gives way to those that are settled. A second pass moves those that came
    first, if the later ones had no room.
    """
    x, columns = np.array(x, order="C"), rules.sort(range(len(x)))
    view, is_settled, orders = view_of(x), ~is_free, {j: [] for j in columns}
    for order in rules.orders:
        for j in order.columns:
            orders[j].append(order)
    columns = [j for j in columns if (j in rules.involved or orders[j]) and is_free[j].any()]
    spans = lambda k: Span(*(np.where(is_settled[k], x[k], end) for end in ends[k]))

    def settle(j: int) -> None:
        step, span = steps[j], rules.reach(j, spans, view).meet(Span(*ends[j]))
        for order in orders[j]:
            span = span.meet(order.reach(j, spans, view))
        moved = _within(x[j], span, step)
        if j in rules.results:
            fix = _nearest_candidate(rules, rules.fix(j, view), x[j], step / 2 + blurs[j])
            allowed = Span(fix.centre, fix.centre).widened(step / 2 + 0.99 * fix.slack + fix.error)
            value = np.where((fix.slack > 0) & ~np.isnan(x[j]), x[j], on_step(fix.centre, step))
            value = _within(_within(value, allowed, step), allowed.meet(span), step)
            moved = np.where(fix.applies, value + 0 * fix.centre, moved)
            moved = np.where(was_gap[j], np.nan, moved)
        x[j], is_settled[j] = np.where(is_free[j], moved, x[j]), True

    with np.errstate(all="ignore"):
        for j in columns:
            x[j] = np.where(is_free[j], on_step(x[j], steps[j]), x[j])
        blurs = {j: _blur(rules, j, x) for j in rules.results}
        was_gap = {j: np.isnan(x[j]) for j in rules.results}
        for _ in range(2):
            for j in columns:
                settle(j)
            if not rules.broken(view, 0).any():
                break
            is_settled[rules.results] = ~is_free[rules.results]
    return x


def _blur(rules: Rules, j: int, x: np.ndarray) -> np.ndarray:
    """By how much column j's formulas may have been off in float32."""
    if not rules.has_exceptions:
        return np.zeros(1)
    centred = (x - np.array(rules.offsets)[:, None]).astype(np.float32)
    return 2 * rules.fix(j, View(centred, rules.offsets)).error


def _nearest_candidate(rules: Rules, fix: Fix, drawn: np.ndarray, room: np.ndarray) -> Fix:
    """The one that was drawn. It doesn't apply to a stray, unless the formula never has any."""
    shifts, odds = rules.candidates[:, :, fix.rule]
    misses = np.where(odds > 0, abs(drawn - fix.centre - shifts), np.inf)
    is_stray = (odds.sum(0) < 1 - 1e-12) & ~(misses.min(0) <= room + fix.slack)
    shift = np.take_along_axis(shifts, misses.argmin(0)[None], 0)[0]
    return fix._replace(applies=fix.applies & ~is_stray, centre=fix.centre + shift)


def _within(x: np.ndarray, span: Span, step: float) -> np.ndarray:
    """The nearest steps within the span. A value stays as it is where the span holds none."""
    lo, hi = span
    if step:
        lo, hi = np.ceil(lo / step - 1e-4) * step, np.floor(hi / step + 1e-4) * step
    is_outside = (lo <= hi) & ((x < lo - step / 1000) | (x > hi + step / 1000))
    return np.where(is_outside, np.clip(x, lo, hi), x)


def on_step(x: np.ndarray, step: float) -> np.ndarray:
    """As `round(x, decimals)` would, since that is how most tables were made."""
    if not step:
        return x
    if step < 0.6:
        return np.round(x * round(1 / step)) / round(1 / step)
    return np.round(x / step) * step
