"""Makes drawn tables agree: matches their references, and computes their counts and totals."""

import numpy as np
from numpy.random import Generator

from jaxrfde.tables._columns.schema import pooled
from jaxrfde.tables._database.givens import Grouping, Inputs, names_in, years
from jaxrfde.tables._database.matching import match
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._database.totals import computed, fixes_only_a_year
from jaxrfde.tables._database.uniques import are_repeats, modelled_in
from jaxrfde.tables._rules import broken_rules, caps_of, keep_rules

_AT_ONCE = 2**15  # rows


def settled(rng: Generator, model: DatabaseModel, rows: Rows) -> Rows:
    """A row is left out if it can have no parent, repeats a key, or lost children that it needs."""
    references = [(node, each) for node in model.plan.nodes for each in node.references]
    # One that shares columns, or leads back along another, waits for that.
    references.sort(key=lambda pair: (pair[1].inverse is not None, len(pair[1].shared)))
    while True:
        for node, reference in (pair for pair in references if len(rows.x[pair[0].name])):
            rows.places[reference.link.text] = match(rng, model, rows, node, reference)
        marks = {node.name: _are_sound(model, rows, node) for node in model.plan.nodes}
        if all(mark.all() for mark in marks.values()):
            break
        rows = rows.only(marks)
    changed = set()
    for node in model.plan.nodes[::-1]:
        if node.codecs:
            _mend(model, rows, node, own := _compute(rng, rows, node))
            changed |= {f"{node.name}.{name}" for name in own}
    for node in model.plan.nodes:
        _mend(model, rows, node, changed)
    return rows


def _are_sound(model: DatabaseModel, rows: Rows, node: Node) -> np.ndarray:
    found = np.ones(len(rows.x[node.name]), bool)
    if not len(found):
        return found
    for reference in (reference for reference in node.references if not reference.may_be_empty):
        found &= rows.places[reference.link.text] >= 0
    found &= ~_lack_children(model, rows, node)
    for link in node.checks:
        found &= ~rows.are_orphans(link)
    for names in (names for names in node.uniques if modelled_in(node, names) is None):
        found &= ~are_repeats(rows, node, names)
    return found


def _lack_children(model: DatabaseModel, rows: Rows, node: Node) -> np.ndarray:
    """Marks the rows that have none in a table where all real ones have some."""
    found = np.zeros(len(rows.x[node.name]), bool)
    for link, name in rows.plan.counted_in(node.name):
        if link != rows.plan.node(link.child).counted:
            continue
        for stage in model.stages_of(node.name):
            names = names_in(stage.layout, stage.layout.varying)
            if name in names and caps_of(stage.rows, names.index(name))[0] > 0:
                found |= rows.count(link) == 0
    return found


def _compute(rng: Generator, rows: Rows, node: Node) -> set[str]:
    """Its counts and totals, in place. Gives the names of those that were drawn otherwise."""
    new = {name: rows.count(link) * 1.0 for link, name in rows.plan.counted_in(node.name)}
    for total in node.totals:
        x, wanted = rows.column(node.name, total.column), computed(rows, total)
        is_left = np.isnan(x + wanted) | (rng.random(len(x)) < total.strays)
        new[total.column] = np.where(is_left, x, wanted)
    is_new = lambda name: (
        not np.array_equal(new[name], rows.column(node.name, name), equal_nan=True)
    )
    changed = set(filter(is_new, new))
    for name in changed:
        rows.column(node.name, name)[:] = new[name]
    return changed


def _mend(model: DatabaseModel, rows: Rows, node: Node, changed: set[str]) -> None:
    """Moves the cells that rules tie to the columns that changed, as a tax is to a total."""
    dates = [total.column for total in node.totals if fixes_only_a_year(rows.plan, total)]
    fixed = {*node.sorters, *node.names[node.shown :], *(t.column for t in node.totals)} - {*dates}
    fixed |= {
        name
        for names in (*node.uniques, *(choice.names for choice in node.choices))
        for name in names
    }
    fixed |= {
        n
        for each in rows.plan.nodes
        for t in each.totals
        if t.link.child == node.name
        for n in t.sources
    }
    for stage in model.stages_of(node.name):
        layout, codecs = stage.layout, stage.rows.schema.codecs
        if changed.isdisjoint(
            str(codecs[j].name) for rule in stage.rows.chains.rules.all for j in rule.columns
        ):
            continue
        names, inputs = names_in(layout, layout.varying), Inputs(rows, node, names_in(layout))
        is_free = [j < len(names) and names[j] not in fixed for j in range(len(codecs))]
        for part in Grouping.of(rows, node).parts(_AT_ONCE):
            table = layout.tables(inputs.sequences(part))[1]
            table = table[at := np.flatnonzero(broken_rules(stage.rows, table, 1).any(0))]
            kept = keep_rules(stage.rows, table, np.tile(is_free, (len(at), 1)))
            cells = part.order[at][:, None], list(map(node.index, names))
            old, new = rows.x[node.name][cells], kept[:, : len(names)]
            for j in (names.index(name) for name in dates if name in names):
                is_same = years(codecs[j], new[:, j]) == years(codecs[j], old[:, j])
                new[:, j] = np.where(is_same, new[:, j], old[:, j])
            rows.x[node.name][cells] = np.where(pooled(codecs[: len(names)], old) == new, old, new)
