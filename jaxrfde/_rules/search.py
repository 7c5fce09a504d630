"""Weighs the evidence for each rule that is proposed, and keeps those that can hold together."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.bands import find_bands
from jaxrfde._rules.book import NO_RULES, Rules
from jaxrfde._rules.calendar import find_calendars
from jaxrfde._rules.exceptions import with_exceptions
from jaxrfde._rules.exemptions import Exemption, find_exemptions
from jaxrfde._rules.linear import are_few
from jaxrfde._rules.lookups import find_lookups
from jaxrfde._rules.orders import Order, find_orders
from jaxrfde._rules.products import Product, find_products
from jaxrfde._rules.protocol import EXCEPTIONS, Formula, Rule
from jaxrfde._rules.subtables import find_sums_under_labels
from jaxrfde._rules.sums import Sum, find_sums
from jaxrfde._rules.table import MARGIN, MEASURES, MOST_STRAYS, SAMPLE_ROWS, Table, view_of

# Each yields lists of ways to write one relation. Of rules that fit as well, the earlier wins.
_FINDERS = find_calendars, find_sums, find_products, find_lookups, find_bands
_ORDER_ROWS, _USUAL = 2**17, 2 / 3


def find_rules(table: Table, known: Rules = NO_RULES) -> Rules:
    """The `known` ones hold by construction."""
    rules = known
    if len(set(table.holders[table.sample])) < table.min_count:
        return known
    with np.errstate(all="ignore"):
        proposed = [options for find in _FINDERS for options in find(table)]
        proposed.sort(key=lambda options: table.misses(options[0]))
        others = {}  # for each rule that is kept, the other ways to write it
        for options in (*proposed, *find_sums_under_labels(table), *find_exemptions(table)):
            rules = _with_formula(table, rules, options, others)
        listed = {order.columns for order in known.orders}
        for order in _orders(table):
            if order.columns not in listed:
                rules = _with_order(table, rules, order)
    return rules


def _with_formula(
    table: Table, rules: Rules, options: Sequence[Formula], others: dict[Formula, Sequence[Formula]]
) -> Rules:
    """If none of the options fits, an earlier formula may be solved for another column instead."""
    for trial in itertools.chain([rules], _rewritten(table, rules, options, others)):
        for rule in options:
            if _fits(trial, rule) and _is_evident(table, trial, rule):
                others[rule := with_exceptions(table, rule)] = options
                return dataclasses.replace(trial, formulas=(*trial.formulas, rule))
    return rules


def _rewritten(
    table: Table, rules: Rules, options: Sequence[Formula], others: dict[Formula, Sequence[Formula]]
) -> Iterator[Rules]:
    """The rules, with each other form of one whose result these options want too."""
    wanted = {rule.result for rule in options if isinstance(rule, Sum | Product) and not rule.when}
    for old in (rule for rule in rules.formulas if rule.result in wanted):
        rest = dataclasses.replace(rules, formulas=tuple(r for r in rules.formulas if r is not old))
        for new in (new for new in others.get(old, ()) if new.result != old.result):
            if _fits(rest, new) and table.misses(new) <= table.misses(old):
                formulas = *rest.formulas, with_exceptions(table, new)
                yield dataclasses.replace(rest, formulas=formulas)


def with_declared(table: Table, rules: Rules, options: Sequence[Rule]) -> Rules | None:
    """With the first of these ways to write one rule that can hold beside the others, if any."""
    for rule in options:
        if isinstance(rule, Order) and (found := _with_order(table, rules, rule)) is not rules:
            return found
        if isinstance(rule, Formula) and _fits(rules, rule):
            return dataclasses.replace(
                rules, formulas=(*rules.formulas, with_exceptions(table, rule))
            )
    return None


def _fits(rules: Rules, rule: Formula) -> bool:
    """A column has one formula or one constant, besides gaps, and never depends on itself."""
    for other in rules.formulas:
        are_exemptions = isinstance(rule, Exemption) and isinstance(other, Exemption)
        if rule.when and other.when and rule.when != other.when and rule.when[0] == other.when[0]:
            continue  # they never meet, as those of a credit and of a debit don't
        is_rival = other.result == rule.result and not (rule.is_a_gap or other.is_a_gap)
        if is_rival and not (are_exemptions and vars(rule)["value"] == vars(other)["value"]):
            return False
        if set(rule.columns) <= set(other.columns) and not (rule.is_a_gap or are_exemptions):
            return False
    return not any(rule.result in rules.ancestors(k) for k in rule.parents)


def _is_evident(table: Table, rules: Rules, rule: Formula) -> bool:
    """Whether it would be a surprise, if the result were unrelated, however many were tried."""
    view = view_of(table.some if isinstance(rule, Sum | Product) else table.strangers)
    x, fix = view.x[rule.result], rule.fix(view)
    is_new = fix.applies & (np.isnan(fix.centre) | ~np.isnan(x))
    for other in rules.fixing(rule.result):
        is_overruled = np.isnan(fix.centre) & (not isinstance(other, Exemption))
        is_new &= ~other.fix(view).applies | is_overruled
    ordered = np.sort(x[~np.isnan(x)])

    def surprise(centre: Any, half: Any = 0) -> Any:
        centre, half = np.asarray(centre), half + rule.step / 2
        rows = ordered.searchsorted(centre + half, "right") - ordered.searchsorted(centre - half)
        return -np.log(np.where(np.isnan(centre), np.isnan(x).mean(), rows.clip(1) / len(ordered)))

    is_broken = rule.is_broken(view)
    is_kept = is_new & ~is_broken
    evidence = surprise(fix.centre[is_kept], (fix.slack + fix.error)[is_kept]).sum()
    # Shares that come from these same rows make each value seem more of a surprise than it is.
    evidence -= np.log(2 * np.pi * np.unique(x[is_kept], return_counts=True)[1]).sum() / 2
    evidence -= is_broken.sum() * (1 + np.log(len(x) / max(is_broken.sum(), 1)))
    if not evidence > rule.cost(surprise) + len(rule.columns) * np.log(len(table.x)) + MARGIN:
        return False
    # Nor may the exceptions be a fair part of the rows in which the result is unusual.
    unusual = 1 - np.unique(ordered, return_counts=True)[1].max() / len(ordered)
    whole = view_of(table.x)
    share = rule.is_broken(whole).sum() / max(rule.applies(whole).sum(), 1)
    if isinstance(rule, Sum | Product) and are_few(table, rule) and share <= unusual / 2:
        return with_exceptions(table, rule).strays <= MOST_STRAYS * unusual
    if isinstance(rule, Exemption) and share and not rule.is_a_gap:
        # A value that is usual in the other rows too is only likelier here, as a network can learn.
        others = x[~fix.applies & ~np.isnan(x)]
        return share <= EXCEPTIONS and (others == rule.value).mean() < _USUAL
    return share <= min(EXCEPTIONS, 1 if isinstance(rule, Exemption) else unusual / 20)


def _orders(table: Table) -> list[Order]:
    """Those with the nearest columns come first."""
    n = table.x.shape[1]
    x = table.some if n <= SAMPLE_ROWS else table.x[:, :: n // _ORDER_ROWS + 1]
    of_sort = lambda sort: find_orders(view_of(x), table.steps, table.varying(sort))
    orders = itertools.chain.from_iterable(map(of_sort, MEASURES))
    kept = (order for order in orders if min(order.columns) < table.targets)
    return sorted(kept, key=lambda order: order.distance)


def _with_order(table: Table, rules: Rules, order: Order) -> Rules:
    """A fixed cell can't give way, so the order's other column must be able to, and come later."""

    def is_fixed(j: int) -> bool:
        for rule in rules.fixing(j):
            if not isinstance(rule, Exemption):
                return True
            x = table.some.copy()
            x[j] = np.nan if rule.value is None else rule.value
            if order.is_broken(view_of(x)).any():
                return True
        return j >= table.targets

    first, second = sorted(order.columns, key=is_fixed, reverse=True)
    if is_fixed(first) and (is_fixed(second) or second in rules.ancestors(first)):
        return rules
    waits = (*rules.waits, (second, first)) if is_fixed(first) else rules.waits
    return dataclasses.replace(
        rules, orders=(*rules.orders, with_exceptions(table, order)), waits=waits
    )
