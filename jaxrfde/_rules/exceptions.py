"""Measures how often, and in which ways, a table's own rows break a rule."""

import dataclasses
from typing import TypeVar

import numpy as np

from jaxrfde._data.gate import coded
from jaxrfde._rules.protocol import Formula, Rule
from jaxrfde._rules.table import Table, view_of

R = TypeVar("R", bound=Rule)
_MOST_SLIPS = 4


def with_exceptions(table: Table, rule: R) -> R:
    """A miss that enough holders share is a slip, and any other is a stray."""
    view = view_of(table.x)
    is_broken, rows = rule.is_broken(view), max(rule.applies(view).sum(), 1)
    share = lambda count: float(f"{count / rows:.2g}")
    if isinstance(rule, Formula) and rule.can_slip and is_broken.any():
        misses = np.round((table.x[rule.result] - rule.fix(view).centre) / rule.step)
        values, codes = coded(np.where(is_broken & (misses != 0), misses, np.nan))
        counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        counts *= table.gate.admits(codes, len(values))
        commonest = [i for i in np.argsort(-counts, kind="stable")[:_MOST_SLIPS] if counts[i]]
        slips = tuple((float(values[i] * rule.step), share(counts[i])) for i in commonest)
        rule = dataclasses.replace(rule, slips=slips)
        is_broken = rule.is_broken(view)
    if not is_broken.any():
        return rule
    # The gate keeps no count of a few holders, so they stand for half of what it asks.
    is_counted = table.gate.admits(is_broken - 1, 1)[0]
    count = is_broken.sum() if is_counted else min(table.min_count / 2, rows / 10)
    return dataclasses.replace(rule, strays=share(count))
