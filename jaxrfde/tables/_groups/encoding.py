"""Finds what never changes within a group, and encodes a frame as its two tables."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.calendar import avoids_times
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.orders import Order, find_orders
from jaxrfde._rules.sums import Sum
from jaxrfde._rules.table import EXCEPTIONS, view_of
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.inference import Columns, Request, infer_columns
from jaxrfde.tables._columns.key_finding import number_values
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._encoding import Encoded
from jaxrfde.tables._groups.layout import Layout
from jaxrfde.tables._groups.sequences import Sequences, sort_rows
from jaxrfde.tables._rules import search_rules

_TELLING = 0.1  # of the groups that have a value, those that must have two to show it constant


class EncodedGroups(NamedTuple):
    layout: Layout
    sequences: Sequences
    groups: Encoded
    rows: Encoded  # without the childless


def encode_groups(table: Frame, request: Request, group: Any, order: Any) -> EncodedGroups:
    kinds = request.kinds
    if group is None:
        raise ValueError("order sorts the rows of a group, so it needs group too")
    for argument, name in (("group", group), ("order", order)):
        if (name is not None and name not in table.names) or isinstance(name, list):
            raise ValueError(
                f"{argument} names {name!r}, but the frame's columns are {table.names}"
            )
    if group == order or kinds.get(group, KEY) != KEY:
        raise ValueError(f"column {group!r} is the group, so it is a key, and can be nothing else")
    request = request._replace(kinds=kinds | {group: KEY}, wanted=(order, *request.wanted))
    found = infer_columns(table, request, group)
    schema = Schema(table.library, found.codecs, list(range(len(found.codecs))), [], found.keys)
    names = [codec.name for codec in found.codecs]
    j = names.index(order) if order in names else None
    if order is not None and (j is None or isinstance(found.codecs[j], Category)):
        advice = f"convert it, or pass kinds={{{order!r}: 'time'}}"
        raise ValueError(
            f"column {order!r} is the order, so it must hold numbers or times; {advice}"
        )

    sequences = sort_rows(table, group, found.x, j, found.codecs)
    constant = [k for k in range(len(names)) if k != j and _is_constant(sequences, k)]
    if len(constant) == len(names):
        advice = "keep one row of each, and leave group out"
        raise ValueError(f"no column changes within a group of {group!r}; {advice}")
    keys = (number_values(table.cells(key.name))[sequences.rows] for key in found.keys)
    is_shared = lambda own: (own == own[sequences.starts][sequences.groups]).all()
    is_childless = np.zeros(len(table), bool) if j is None else np.isnan(sequences.x[:, j])
    shared = [i for i, own in enumerate(keys) if is_shared(own) and (own[is_childless] >= 0).all()]
    has_step = _has_step(sequences, found, j)
    deadline = _deadline(sequences, found, j, constant) if has_step else None
    layout = Layout(schema, to_json(group), j, constant, has_step, deadline, shared)
    return _encoded(layout, layout.read(table, found.x), found)


def _is_constant(sequences: Sequences, j: int) -> bool:
    """Gaps don't count, nor do a few groups, unless they are much of what varies at all."""
    x, firsts, groups = sequences.x[:, j], sequences.first_known(j), sequences.groups
    known = np.bincount(groups, ~np.isnan(x))
    changes = len(np.unique(groups[abs(x - firsts[groups]) > 0]))
    counts = np.unique(firsts[known > 0], return_counts=True)[1]
    is_shown = (known > 1).sum() >= _TELLING * ((known > 0) & (sequences.lengths > 1)).sum()
    return is_shown and changes <= min(
        EXCEPTIONS * (known > 1).sum(), (counts.sum() - counts.max(initial=0)) / 20
    )


def _has_step(sequences: Sequences, found: Columns, j: int | None) -> bool:
    """Not if a row's place settles the order, or if steps would land on days that it avoids."""
    if j is None:
        return False
    x, places, codec = sequences.x[:, j], sequences.places, found.codecs[j]
    steps, firsts = np.diff(x)[places[1:] > 0], x[(places == 0) & ~np.isnan(x)]
    if not len(steps) or (np.ptp(steps) == 0 and np.ptp(firsts) == 0):
        return False
    is_date = isinstance(codec, Time) and not codec.is_duration
    return not (is_date and avoids_times(x + getattr(codec, "origin", 0), codec.step))


def _deadline(sequences: Sequences, found: Columns, j: Any, constant: list[int]) -> int | None:
    """The nearest, by each group's last row."""
    sort = lambda own: (type(own), getattr(own, "is_duration", None))
    alike = [k for k in constant if sort(found.codecs[k]) == sort(found.codecs[j])]
    lasts = sequences.x[sequences.starts + (sequences.lengths - 1).clip(0)]
    with np.errstate(all="ignore"):
        orders = list(
            find_orders(view_of(lasts.T), [own.step for own in found.codecs], [j, *alike])
        )
    orders = sorted((own for own in orders if own.lower == j), key=lambda own: own.distance)
    return orders[0].upper if orders else None


def _encoded(layout: Layout, sequences: Sequences, found: Columns) -> EncodedGroups:
    (groups, rows), is_child = layout.tables(sequences), sequences.is_child
    if not is_child.any():
        raise ValueError(f"every group of {layout.name!r} is one empty row; leave group out")

    def encoded(
        codecs: list, x: Any, sorted_rows: Any, own: list[int], targets: int, known: Rules
    ) -> Encoded:
        """`own` are the frame's columns, which come first."""
        at, holders = sequences.rows[sorted_rows], all_holders.at(sorted_rows)
        schema = Schema(layout.schema.library, codecs, list(range(len(codecs))), [], [])
        leads = [None if (lead := found.leads[j]) is None else lead[at] for j in own]
        # What summarises the earlier rows is in no rule.
        searched = slice(layout.previous_columns.stop)
        rules = search_rules(codecs[searched], x[:, searched], holders, targets, known)
        leads += [None] * (len(codecs) - len(leads))
        return Encoded(schema, x, leads, targets, holders, rules)

    all_holders, length = _with_earlier_rows(found.holders, sequences), len(layout.constant)
    codecs = layout.group_codecs()
    step_of = lambda codec: codec.step or float(isinstance(codec, Category))
    childless = groups[sequences.lengths == 0]
    empty = [
        Exemption(j, step_of(codecs[j]), (length,), None, ((-0.5, 0.5),))
        for j in range(length if len(childless) else 0)
        if np.isnan(childless[:, j]).all() and not codecs[j].is_empty
    ]
    return EncodedGroups(
        layout,
        sequences,
        encoded(codecs, groups, sequences.starts, layout.constant, length + 1, Rules(tuple(empty))),
        encoded(
            layout.row_codecs(),
            rows[is_child],
            is_child,
            layout.varying,
            layout.targets,
            _order_rules(layout, rows[is_child]),
        ),
    )


def _with_earlier_rows(holders: Holders, sequences: Sequences) -> Holders:
    """Of the sorted rows. Each is given two earlier rows, which may be other doctors', say."""
    gate, rows = holders.gate.at(sequences.rows), np.arange(len(sequences.rows))
    earlier = [gate.holders[1:, rows - np.minimum(sequences.places, back)] for back in (1, 2)]
    gate = dataclasses.replace(gate, holders=np.vstack([gate.holders, *earlier]))
    return holders._replace(gate=gate)


def _order_rules(layout: Layout, rows: np.ndarray) -> Rules:
    """Those that hold by construction."""
    if layout.order is None:
        return Rules()
    j, step = layout.varying.index(layout.order), layout.schema.codecs[layout.order].step
    previous, moved = layout.previous_columns[j], len(layout.varying)
    if layout.has_step:
        first = Exemption(moved, step, (layout.place_column,), None, ((-0.5, 0.5),))
        formulas = first, Sum(j, step, (moved, previous), (1.0, 1.0), 0.0)
        if layout.deadline is None:
            return Rules(formulas)
        deadline = layout.targets + layout.constant.index(layout.deadline)
        return Rules(formulas, (Order(j, deadline, 0, 0), Order(moved, rows.shape[1] - 1, 0, 0)))
    has_ties = (rows[:, j] == rows[:, previous]).any()
    return Rules(orders=(Order(previous, j, step * (not has_ties), 0.0),))
