"""Finds what never changes within a group, and encodes a frame as its two tables."""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.calendar import avoids_times
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.orders import Order, find_orders
from jaxrfde._rules.protocol import EXCEPTIONS
from jaxrfde._rules.sums import Sum
from jaxrfde._rules.table import view_of
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.inference import Columns, Request, infer_columns
from jaxrfde.tables._columns.key_finding import number_values
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._columns.schema import AnyCodec, Schema
from jaxrfde.tables._encoding import Encoded, check_name
from jaxrfde.tables._groups.declaring import beyond, by_table, declared_constants, keeps_deadline
from jaxrfde.tables._groups.layout import Layout
from jaxrfde.tables._groups.sequences import Sequences, sort_rows
from jaxrfde.tables._naming import key_prints
from jaxrfde.tables._searching import search_rules

_TELLING = 0.1  # of the groups that have a value, those that must have two to show it constant


class EncodedGroups(NamedTuple):
    layout: Layout
    sequences: Sequences
    groups: Encoded
    rows: Encoded  # without the childless


def encode_groups(
    table: Frame, request: Request, group: Hashable, order: Hashable
) -> EncodedGroups:
    kinds = request.kinds
    if group is None:
        raise ValueError("order sorts the rows of a group, so it needs group too")
    for argument, name in (("group", group), ("order", order)):
        if name is not None:
            check_name(argument, name, table)
    if group == order or kinds.get(group, KEY) != KEY:
        raise ValueError(f"column {group!r} is the group, so it is a key, and can be nothing else")
    request = request._replace(kinds=kinds | {group: KEY}, wanted=(order, *request.wanted))
    found = infer_columns(table, request, group)
    schema = found.schema(table.library, range(len(found.codecs)))
    names = [codec.name for codec in found.codecs]
    j = names.index(order) if order in names else None
    if order is not None and (j is None or isinstance(found.codecs[j], Category)):
        problem = f"column {order!r} is the order, so it must hold numbers or times"
        raise ValueError(f"{problem}; convert it, or pass kinds={{{order!r}: 'time'}}")

    sequences = sort_rows(table, group, found.x, j, found.codecs)
    texts = request.rules
    if texts is None:
        constant = [k for k in range(len(names)) if k != j and _is_constant(sequences, k)]
    else:
        constant, texts = declared_constants(texts, found.codecs, sequences, group, j)
    if len(constant) == len(names):
        advice = "keep one row of each, and leave group out"
        raise ValueError(f"no column changes within a group of {group!r}; {advice}")
    keys = (number_values(table.cells(key.name))[sequences.rows] for key in found.keys)
    is_shared = lambda codes: (codes == codes[sequences.starts][sequences.groups]).all()
    is_childless = np.zeros(len(table), bool) if j is None else np.isnan(sequences.x[:, j])
    shared = [i for i, key in enumerate(keys) if is_shared(key) and (key[is_childless] >= 0).all()]
    has_step = _has_step(sequences, found, j)
    deadline = _deadline(sequences, found, j, constant) if has_step and j is not None else None
    layout = Layout(schema, to_json(group), j, constant, has_step, deadline, shared)
    if texts is not None and not keeps_deadline(texts, layout):
        layout = dataclasses.replace(layout, deadline=None)
    return _encoded(layout, layout.read(table, found.x), found, texts, table)


def _is_constant(sequences: Sequences, j: int) -> bool:
    """Gaps don't count, nor do a few groups, unless they are much of what varies at all."""
    x, firsts, groups = sequences.x[:, j], sequences.first_known(j), sequences.groups
    known = np.bincount(groups, ~np.isnan(x))
    changes = len(np.unique(groups[abs(x - firsts[groups]) > 0]))
    counts = np.unique(firsts[known > 0], return_counts=True)[1]
    is_shown = (known > 1).sum() >= _TELLING * ((known > 0) & (sequences.lengths > 1)).sum()
    unusual = counts.sum() - counts.max(initial=0)
    return is_shown and changes <= min(EXCEPTIONS * (known > 1).sum(), unusual / 20)


def _has_step(sequences: Sequences, found: Columns, j: int | None) -> bool:
    """Not if a row's place settles the order, or if steps would land on days that it avoids."""
    if j is None:
        return False
    x, places, codec = sequences.x[:, j], sequences.places, found.codecs[j]
    steps, firsts = np.diff(x)[places[1:] > 0], x[(places == 0) & ~np.isnan(x)]
    if not len(steps) or (np.ptp(steps) == 0 and np.ptp(firsts) == 0):
        return False
    is_date = isinstance(codec, Time) and not codec.is_duration
    return not (is_date and avoids_times(x + codec.origin, codec.step))


def _deadline(sequences: Sequences, found: Columns, j: int, constant: list[int]) -> int | None:
    """The nearest, by each group's last row."""
    sort = lambda codec: (type(codec), getattr(codec, "is_duration", None))
    alike = [k for k in constant if sort(found.codecs[k]) == sort(found.codecs[j])]
    lasts, steps = view_of(sequences.x[sequences.lasts].T), [codec.step for codec in found.codecs]
    with np.errstate(all="ignore"):
        orders = [order for order in find_orders(lasts, steps, [j, *alike]) if order.lower == j]
    return min(orders, key=lambda order: order.distance).upper if orders else None


def _encoded(
    layout: Layout, sequences: Sequences, found: Columns, texts: list[str] | None, table: Frame
) -> EncodedGroups:
    (groups, rows), is_child = layout.tables(sequences), sequences.is_child
    if not is_child.any():
        raise ValueError(f"every group of {layout.name!r} is one empty row; leave group out")

    def encoded(
        codecs: list,
        x: np.ndarray,
        at: np.ndarray,
        columns: list[int],
        known: Rules,
        targets: int,
        texts: list[str] | None,
    ) -> Encoded:
        """`at` picks the sorted rows. `columns` are those of the frame, which come first."""
        frame_rows, holders = sequences.rows[at], all_holders.at(at)
        schema = Schema(layout.schema.library, codecs, list(range(len(codecs))), [], [])
        leads = [None if (lead := found.leads[j]) is None else lead[frame_rows] for j in columns]
        # What summarises the earlier rows is in no rule.
        searched = slice(layout.previous_columns.stop)
        texts = texts and beyond(texts, known, codecs)
        rules = search_rules(codecs[searched], x[:, searched], holders, targets, texts, known)
        leads += [None] * (len(codecs) - len(leads))
        return Encoded(schema, x, leads, targets, holders, rules, keys[frame_rows])

    all_holders, codecs = _with_earlier_rows(found.holders, sequences), layout.group_codecs()
    of_groups, of_rows = (None, None) if texts is None else by_table(texts, layout)
    keys = key_prints(table, found.holders.keys)
    known = _childless_rules(codecs, groups[sequences.lengths == 0])
    groups = encoded(
        codecs, groups, sequences.starts, layout.constant, known, len(codecs), of_groups
    )
    codecs, rows = layout.row_codecs(), rows[is_child]
    known = _order_rules(layout, rows)
    rows = encoded(codecs, rows, is_child, layout.varying, known, layout.targets, of_rows)
    return EncodedGroups(layout, sequences, groups, rows)


def _childless_rules(codecs: list[AnyCodec], childless: np.ndarray) -> Rules:
    """A column that no childless group has is empty where the last one, the length, is 0."""
    length, rules = len(codecs) - 1, []
    for j, codec in enumerate(codecs[:length]):
        if len(childless) and np.isnan(childless[:, j]).all() and not codec.is_empty:
            step = codec.step or float(isinstance(codec, Category))
            rules.append(Exemption(j, step, (length,), None, ((-0.5, 0.5),)))
    return Rules(tuple(rules))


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
