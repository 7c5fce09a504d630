"""Fits each table of a database, in one stage or two, as sequences given their owners."""

import dataclasses
import itertools
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxrfde._rules.reading import bare, readings
from jaxrfde._rules.table import DATE
from jaxrfde.tables._bounds import Bounds, read_bounds
from jaxrfde.tables._columns.schema import Schema
from jaxrfde.tables._database import uniques
from jaxrfde.tables._database.asking import Asked, about
from jaxrfde.tables._database.givens import Grouping, Inputs, of_ancestors, of_each_row, of_owners
from jaxrfde.tables._database.links import taken
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.plan import Node, parse_plan
from jaxrfde.tables._database.planning import Planned
from jaxrfde.tables._database.references import link_rules
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._database.totals import total_words
from jaxrfde.tables._encoding import Encoded
from jaxrfde.tables._groups.encoding import Sources, encode_rows
from jaxrfde.tables._groups.layout import Layout, parse_layout
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.ordering import arranged, uniques_in
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._rules import sort_of
from jaxrfde.tables._training import Options, fit_encoded
from jaxrfde.tables._uniques import find_uniques, without_uniques

_MOST_GIVEN = 32  # columns from owners, and as many from a row's leader and kept rows
_TICKS = 8  # of the progress, for each column


def fit_database(key: Array, planned: Planned, asked: Asked, options: Options) -> DatabaseModel:
    rows, found, keys = (
        planned.rows,
        [],
        map(jax.random.fold_in, itertools.repeat(key), itertools.count()),
    )
    plan, done, total = rows.plan, 0, _TICKS * sum(len(node.codecs) for node in rows.plan.nodes)
    if not total:
        raise ValueError(
            "no table has a column that can be modelled; give them numbers, labels or times"
        )
    prepared = []  # all first, so that a wrong rule or bound is refused at once
    for node in rows.plan.nodes:
        with about(node.name):
            prepared.append((_bounds(rows, node, asked), [*encode_stages(planned, node, asked)]))
    for node in rows.plan.nodes:
        (bounds, encodings), stages = prepared.pop(0), []
        with about(node.name):
            for layout, encoded in encodings:
                ticks, names = (
                    _TICKS * len(layout.varying),
                    [str(c.name) for c in layout.schema.codecs],
                )

                def report(some: int, whole: int, done: int = done, ticks: int = ticks) -> None:
                    if options.progress is not None:
                        options.progress(done + ticks * some // whole, total)

                # Both stages share the steps of one table. Nor is any date backtested.
                aim = options.aim._replace(
                    others=len(node.codecs) - len(layout.varying) + 1, echoes=layout.echoes
                )
                ends = {
                    name: pair
                    for name, pair in bounds.items()
                    if name in names[: len(layout.varying)]
                }
                fitted = fit_encoded(
                    next(keys), encoded, Options(aim, options.progress and report, ends)
                )
                stages.append(GroupModel(None, None, fitted, layout=parse_layout(layout.text)))
                more = (uniques.in_frame(node, unique, names) for unique in layout.schema.uniques)
                plan, done = (
                    plan.with_node(
                        uniques.with_uniques(plan.node(node.name), [*filter(None, more)])
                    ),
                    done + ticks,
                )
        found.append(tuple(stages))
    return DatabaseModel(tuple(found), plan=parse_plan(plan.text))


def encode_stages(planned: Planned, node: Node, asked: Asked) -> Iterator[tuple[Layout, Encoded]]:
    rows, texts = planned.rows, asked.rules_of(node.name)
    known = [
        *link_rules(rows.plan, node),
        *(total_words(rows.plan, total) for total in node.totals),
    ]
    texts = texts and without_uniques([text for text in texts if text not in map(bare, known)])
    if texts and not node.codecs:
        raise ValueError(f"the rule {texts[0]!r} is about a table with nothing to model")
    grouping, stages = Grouping.of(rows, node), _stages(node)
    far = {name for name in _far_dates(rows, node) if not any(name in text for text in texts or ())}
    for k, names in enumerate(stages):
        is_last = k + 1 == len(stages)
        given = [given.name for given in of_owners(rows, node)[:_MOST_GIVEN]]
        if is_last and (k or not node.choices):
            given = (
                stages[0] * k
                + [given.name for given in of_each_row(rows, node)[:_MOST_GIVEN]]
                + given
            )
        inputs = Inputs(rows, node, [*dict.fromkeys(names + given)])
        sequences, by = (
            inputs.sequences(grouping),
            [names.index(n) for n in node.sorters if n in names],
        )
        schema = Schema(rows.plan.library, inputs.codecs, list(range(len(inputs.codecs))), [], [])
        constant, has_history = (
            list(range(len(names), len(inputs.codecs))),
            grouping.lengths.max() > 1,
        )
        by = by if has_history else []
        layout = Layout(
            schema,
            node.name,
            next(iter(by), None),
            constant,
            then=by[1:],
            is_given=True,
            has_history=bool(has_history),
        )
        unbinding = [j for j, codec in enumerate(inputs.codecs) if codec.name in far]
        layout = arranged(layout, sequences, texts, asked.min_count, unbinding)
        layout = _with_uniques(layout, sequences, node, names, texts is None)
        row_names = [str(codec.name) for codec in layout.row_codecs()]
        own = texts and [text for text in texts if is_last or any(readings(text, row_names))]
        texts = texts and [text for text in texts if text not in (own or ())]
        sources = _sources(planned, node, names).sorted_as(sequences)
        encoded = encode_rows(layout, sequences, sources, own)
        yield layout, _without_orders(encoded, far)


def _far_dates(rows: Rows, node: Node) -> set[str]:
    """Where its owner has dates, an order with an ancestor's could leave a drawn row no time."""
    if node.owner is None or DATE not in map(sort_of, rows.plan.node(node.owner.parent).codecs):
        return set()
    above = of_ancestors(rows, rows.plan.node(node.owner.parent))
    return {given.name for given in above if sort_of(given.codec) == DATE}


def _without_orders(encoded: Encoded, names: set[str]) -> Encoded:
    is_kept = lambda order: names.isdisjoint(encoded.schema.codecs[j].name for j in order.columns)
    orders = tuple(filter(is_kept, encoded.rules.orders))
    return encoded._replace(rules=dataclasses.replace(encoded.rules, orders=orders))


def _stages(node: Node) -> list[list[str]]:
    """The modelled columns of each. Those of a unique combination are drawn together."""
    first = {name for choice in node.choices for name in choice.names}
    if not first or node.owner is None:
        return [node.names] * bool(node.names)
    first |= set(node.sorters)
    for some, _ in filter(None, (uniques.modelled_in(node, each) for each in node.uniques)):
        first |= set(some)
    stages = [
        [name for name in node.names if (name in first) == is_first] for is_first in (True, False)
    ]
    return [names for names in stages if names]


def _with_uniques(
    layout: Layout, sequences: Sequences, node: Node, names: list[str], may_search: bool
) -> Layout:
    ranks = [choice.names[0] for choice in node.choices if choice.agrees]
    columns, found = (
        [j for j, name in enumerate(names) if name in node.names[: node.shown] + ranks],
        [],
    )
    if may_search and layout.has_history:
        found = uniques_in(layout, sequences, columns)
    elif may_search and node.owner is None:
        found = find_uniques(layout.schema.codecs, sequences.x, columns)
    found += [unique for unique in uniques.in_stage(node, names) if unique not in found]
    return dataclasses.replace(layout, schema=dataclasses.replace(layout.schema, uniques=found))


def _sources(planned: Planned, node: Node, names: list[str]) -> Sources:
    """A trait is another subject's cell, so those who are referred to are holders too."""
    rows, (holders, leads, keys) = planned.rows, planned.sources[node.name]
    kinds = [holders.gate.holders]
    for link in (reference.link for reference in node.references if reference.traits):
        theirs = taken(
            planned.sources[link.parent].holders.gate.holders[0], rows.places[link.text], -1
        )
        theirs = np.where(theirs < 0, -1 - holders.gate.holders[0], theirs)
        kinds.append(np.unique(theirs, return_inverse=True)[1])
    if kinds[1:]:
        gate = dataclasses.replace(holders.gate, holders=np.vstack(kinds))
        keys = keys if holders.keys else np.zeros((len(keys), 1), np.uint32)
        holders = holders._replace(gate=gate, keys=holders.keys or {node.name: []})
    return Sources(
        holders,
        [leads[j] if (j := node.index(name)) < node.shown else None for name in names],
        keys,
    )


def _bounds(rows: Rows, node: Node, asked: Asked) -> Bounds:
    found = read_bounds(node.schema(rows.plan.library), {**asked.bounds[node.name]})
    return found | {name: [0.0, float("inf")] for name in node.most_drawn}
