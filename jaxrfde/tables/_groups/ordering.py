"""Decides how the column that sorts a group's rows is modelled, and what then always holds."""

import dataclasses
from collections.abc import Collection

import numpy as np

from jaxrfde._data.gate import roundest
from jaxrfde._rules.book import Rules
from jaxrfde._rules.calendar import avoids_times, date_parts
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.orders import Order, find_orders
from jaxrfde._rules.protocol import EXCEPTIONS
from jaxrfde._rules.reading import bare
from jaxrfde._rules.sums import Sum
from jaxrfde._rules.table import DATE, MOST_STRAYS, view_of
from jaxrfde.tables._columns.schema import Unique
from jaxrfde.tables._groups.declaring import keeps_deadline, start_rule
from jaxrfde.tables._groups.layout import Layout, floored
from jaxrfde.tables._groups.seasons import find_seasons
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._rules import sort_of
from jaxrfde.tables._uniques import find_uniques, recurring

_TELLING = 20  # groups or steps, from which a pattern in all of them is no accident
_MONTH_END = -1
_NEAR = 0.01  # of the spread of a date


def arranged(
    layout: Layout,
    sequences: Sequences,
    texts: list[str] | None,
    min_count: int,
    unbinding: Collection[int] = (),
) -> Layout:
    """With its steps, and their ends, which are none of the `unbinding` columns. `texts` are the
    only rules to keep, if there are any.
    """
    lengths = sequences.lengths[sequences.lengths > 0]
    middle = float(np.median(lengths)) if len(lengths) else 0
    usual = round(roundest(0.95 * middle, 1.05 * middle))
    layout = dataclasses.replace(layout, usual_length=usual)
    if (j := layout.order) is None or not _has_step(layout, sequences, j):
        return layout
    layout = dataclasses.replace(layout, has_step=True)
    if layout.is_series:
        seasons = find_seasons(sequences.x[:, layout.numbers])
        layout = dataclasses.replace(layout, seasons=seasons)
        return _as_series(layout, sequences.x[:, j], min_count)
    if sort_of(layout.schema.codecs[j]) == DATE:
        layout = dataclasses.replace(layout, horizon=_horizon(sequences.x[:, j]))
    codecs, ends = layout.schema.codecs, (k for k in layout.constant if k not in unbinding)
    alike = [k for k in ends if sort_of(codecs[k]) == sort_of(codecs[j])]
    layout = dataclasses.replace(layout, deadline=_nearest_end(layout, sequences, j, alike, 1))
    if layout.is_given:
        layout = _with_start(layout, sequences, j, alike)
    if texts is not None and not keeps_deadline(texts, layout):
        layout = dataclasses.replace(layout, deadline=None)
    if texts is not None and not set(map(bare, start_rule(layout))) <= set(texts):
        layout = dataclasses.replace(layout, start=None)
    return layout


def order_rules(layout: Layout, rows: np.ndarray) -> Rules:
    """Those that hold by construction."""
    if layout.order is None:
        return Rules()
    j, step = layout.varying.index(layout.order), layout.schema.codecs[layout.order].step
    previous, moved = layout.previous_columns[j], len(layout.varying)
    if layout.has_step:
        first = Exemption(moved, step, (layout.place_column,), None, ((-0.5, 0.5),))
        formulas = (
            *[first] * (layout.start is None),
            Sum(j, step, (moved, previous), (1.0, 1.0), 0.0),
        )
        if layout.deadline is None:
            return Rules(formulas)
        deadline = layout.targets + layout.constant.index(layout.deadline)
        return Rules(formulas, (Order(j, deadline, 0, 0), Order(moved, rows.shape[1] - 1, 0, 0)))
    has_ties = (rows[:, j] == rows[:, previous]).any()
    return Rules(orders=(Order(previous, j, step * (not has_ties), 0.0),))


def uniques_in(layout: Layout, sequences: Sequences, columns: list[int]) -> list[Unique]:
    """Among these columns, within a group. An order that never ties needs little evidence."""
    codecs, x, groups = layout.schema.codecs, sequences.x, sequences.groups
    found, strict = find_uniques(codecs, x, columns, groups), Unique(sorted(layout.sorters), True)
    if not layout.sorters or (sequences.places > 0).sum() < _TELLING:
        return found
    if recurring(codecs, x, strict, groups):
        return found
    is_implied = any(set(unique.columns) <= set(strict.columns) for unique in found)
    return found + [strict] * (not is_implied)


def last_times(layout: Layout, contexts: np.ndarray) -> np.ndarray:
    """Steps add up, and would carry a drawn date past the end of the records."""
    found, codecs = np.full(len(contexts), np.inf), layout.schema.codecs
    if layout.horizon:
        (end, grace), dates = layout.horizon, [sort_of(codecs[j]) == DATE for j in layout.constant]
        latest = np.fmax.reduce(contexts[:, :-1][:, np.array(dates, bool)], 1, initial=-np.inf)
        found = np.maximum(end, latest + grace)
    return found


def is_on_its_days(layout: Layout, order: np.ndarray) -> np.ndarray:
    if not layout.days or layout.order is None:
        return np.ones(len(order), bool)
    weekdays, days, ends = _slots(order + layout.schema.codecs[layout.order].origin)
    is_on_a_day = np.isin(days, layout.days[1]) | (ends & (_MONTH_END in layout.days[1]))
    return np.isin(weekdays, layout.days[0]) & is_on_a_day


def _horizon(dates: np.ndarray) -> list[float]:
    last, span = float(np.nanmax(dates)), float(np.nanmax(dates) - np.nanmin(dates))
    return [roundest(last, last + span / 50), roundest(span / 100, span / 50)]


def _slots(times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's weekday, its day of the month, and whether that is the last."""
    today, tomorrow = (date_parts(np.floor(times + 1e-9) + k) for k in (0, 1))
    return today["weekday"], today["day"], tomorrow["day"] == 0


def _has_step(layout: Layout, sequences: Sequences, j: int) -> bool:
    """Not if a row's place settles the order, or if steps would land on days that it avoids."""
    x, places, codec = sequences.x[:, j], sequences.places, layout.schema.codecs[j]
    steps, firsts = np.diff(x)[places[1:] > 0], x[(places == 0) & ~np.isnan(x)]
    if layout.is_series or not len(steps):
        return len(steps) > 0
    if np.ptp(steps) == 0 and np.ptp(firsts) == 0:
        return False
    return not (sort_of(codec) == DATE and avoids_times(x + codec.origin, codec.step))


def _as_series(layout: Layout, order: np.ndarray, min_count: int) -> Layout:
    """Its first value is kept only if several even steps lead back to it."""
    assert layout.order is not None
    codec, steps = layout.schema.codecs[layout.order], np.diff(order[: min_count + 1])
    usual = float(np.median(np.diff(order)))
    is_even = np.allclose(steps, usual, rtol=0.11)  # as months are
    first = order[0] if is_even else roundest(order[0], order[len(steps)])
    begin, days = float(floored(np.asarray(first - usual), codec.step)), ()
    if sort_of(codec) == DATE and avoids_times(order + codec.origin, codec.step):
        weekdays, monthdays, ends = _slots(order + codec.origin)
        used = np.unique(monthdays[~ends]).astype(int).tolist() + [_MONTH_END] * bool(ends.any())
        used = used if len(used) <= 4 else list(range(31))
        weekdays = np.unique(weekdays).astype(int).tolist() if len(used) > 4 else list(range(7))
        days = weekdays, used
    return dataclasses.replace(layout, begin=begin, days=days)


def _with_start(layout: Layout, sequences: Sequences, j: int, alike: list[int]) -> Layout:
    """A date that few rows precede serves too, if they start far nearer to it than to others."""
    codecs, x = layout.schema.codecs, sequences.x
    found = [_nearest_end(layout, sequences, j, alike, -1)]
    leads = lambda k: x[:, j] - floored(x[:, k], codecs[j].step)
    wait = lambda k: np.median(np.nan_to_num(abs(leads(k)), nan=np.inf)[sequences.starts])
    for k in alike if sort_of(codecs[j]) == DATE else ():
        is_near = wait(k) < _NEAR * np.nanstd(x[:, j])
        found += [k] * bool(is_near and np.mean(leads(k) >= 0) >= 1 - MOST_STRAYS)
    if (start := min((k for k in found if k is not None), key=wait, default=None)) is None:
        return layout
    early = np.mean(leads(start) < -codecs[j].step / 2)
    return dataclasses.replace(layout, start=start, early=float(f"{early:.2g}"))


def _nearest_end(
    layout: Layout, sequences: Sequences, j: int, alike: list[int], side: int
) -> int | None:
    """Of the `alike` columns, the one that the order stays below; or with a `side` of -1, above."""
    codecs, x = layout.schema.codecs, sequences.x.copy()
    outer = sequences.lasts if side > 0 else sequences.starts
    if side < 0:  # a vote may be dated by the day, and what it is for by the second
        x[:, alike] = floored(x[:, alike], codecs[j].step)
    for k in alike:
        leads = side * (x[outer, k] - x[outer, j])[~np.isnan(x[outer, k] + x[outer, j])]
        is_varied = len(np.unique(x[x[:, k] == x[:, j], k])) >= _TELLING
        if is_varied and (leads == 0).mean() > 0.9 and (leads < 0).mean() <= EXCEPTIONS:
            return k
    # A search for rules can't keep an order between a given column and one that steps settle.
    x = x if layout.is_given else x[outer]
    with np.errstate(all="ignore"):
        orders = list(find_orders(view_of(x.T), [codec.step for codec in codecs], [j, *alike]))
    ends = {(o.lower, o.upper)[::side]: o.distance for o in orders}
    return min((k for i, k in ends if i == j), key=lambda k: ends[j, k], default=None)
