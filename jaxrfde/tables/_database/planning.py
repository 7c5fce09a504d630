"""Works out a database's plan: what fills each column, and what is derived from the links."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np

from jaxrfde._chains.kinds import INTEGER
from jaxrfde._core.batches import power_of_two
from jaxrfde._data.gate import roundest
from jaxrfde._rules.table import DATE
from jaxrfde.tables._columns.codecs import Codec
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._columns.settings import Settings
from jaxrfde.tables._database import declarations
from jaxrfde.tables._database.asking import Asked, about
from jaxrfde.tables._database.choices import plan_choice
from jaxrfde.tables._database.following import with_leader
from jaxrfde.tables._database.inference import kept_codecs, with_columns, with_origin
from jaxrfde.tables._database.links import Frames, Link, codes_of, places_in, taken
from jaxrfde.tables._database.plan import ELSEWHERE, WITHIN, Kept, Node, Plan, Reference
from jaxrfde.tables._database.reading import derived_cells, read_rows
from jaxrfde.tables._database.references import surveyed
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._database.structure import Structure
from jaxrfde.tables._database.totals import find_totals
from jaxrfde.tables._database.uniques import with_known_uniques
from jaxrfde.tables._groups.encoding import Sources
from jaxrfde.tables._groups.layout import derived
from jaxrfde.tables._groups.sequences import MOST_ROWS
from jaxrfde.tables._rules import sort_of


class Planned(NamedTuple):
    rows: Rows  # with the plan
    sources: dict[str, Sources]  # of each table that has rows


def plan_database(frames: Frames, structure: Structure, asked: Asked) -> Planned:
    if (count := len(frames[structure.subject])) < asked.min_count:
        problem = f"the subjects' table {structure.subject!r} has {count} row(s)"
        advice = "if it is public, list it in keep, or else name another subject"
        raise ValueError(f"{problem}, fewer than min_count={asked.min_count}; {advice}")
    nodes, sources, keys = [], {}, {}
    for name in structure.tables:
        node, keys[name] = (
            _linked(name, frames, structure, nodes, asked),
            _keys(name, frames, structure, asked),
        )
        if len(frames[name]):
            node, sources[name] = with_columns(
                node, frames, keys[name], _holders(node, frames, sources), asked
            )
        nodes.append(node)
    origin = next((c.origin for node in nodes for c in node.codecs if sort_of(c) == DATE), 0)
    nodes = [dataclasses.replace(node, codecs=with_origin(node.codecs, origin)) for node in nodes]
    kept = [_kept(name, frames, asked, origin) for name in structure.kept]
    settings, library = (
        Settings(asked.min_count, {}, {}, None, []),
        frames[structure.subject].library,
    )
    plan = Plan(library, list(frames), structure.links, nodes, kept, settings, asked.statements)

    rows = read_rows(plan, frames)
    survey = lambda node: [
        surveyed(rows, node, each, asked.rules_of(node.name)) for each in node.references
    ]
    plan = dataclasses.replace(
        plan, nodes=[dataclasses.replace(n, references=survey(n)) for n in nodes]
    )
    rows = dataclasses.replace(rows, plan=plan)
    nodes = [
        _with_derived(rows, node, asked.min_count) if node.name in sources else node
        for node in plan.nodes
    ]
    rows = read_rows(dataclasses.replace(plan, nodes=nodes), frames)
    for node in (node for node in nodes if node.name in sources):
        with about(node.name):
            texts = asked.rules_of(node.name)
            node = dataclasses.replace(
                node, totals=find_totals(rows, node, texts), rate=_rate(rows, node, asked.min_count)
            )
            rows.plan = rows.plan.with_node(with_known_uniques(rows, node, keys[node.name], texts))
    return Planned(rows, sources)


def report_orphans(frames: Frames, links: list[Link]) -> None:
    for link in links:
        child, parent = codes_of(link, frames)
        if count := ((child >= 0) & (places_in(child, parent) < 0)).sum():
            problem = f"the link {link.text!r} has {count:,} orphan(s), whose key no parent has"
            warnings.warn(f"{problem}. They are learned from, but samples have none", stacklevel=5)


def _linked(
    name: str, frames: Frames, structure: Structure, earlier: list[Node], asked: Asked
) -> Node:
    """With each of its links in a role."""
    frame, owner = frames[name], structure.owners.get(name)
    node = Node(
        name, [Codec(to_json(column), frame.dtype(column)) for column in frame.names], owner
    )
    links = [link for link in structure.links if link.child == name and link != owner]
    if not asked.orders.get(name):
        node = with_leader(node, earlier, links, frames, asked.rules_of(name))
    for link in sorted(links, key=lambda link: link.parent not in structure.kept):
        shared = [column for column in link.columns if node.supplier(column)]
        if shared == link.columns:
            node = dataclasses.replace(node, checks=[*node.checks, link])
        elif link.parent in structure.kept:
            choice = plan_choice(link, node, structure.links, frames)
            node = dataclasses.replace(node, choices=[*node.choices, choice])
        else:
            node = dataclasses.replace(node, references=[*node.references, Reference(link, shared)])
    return node


def _keys(name: str, frames: Frames, structure: Structure, asked: Asked) -> list[list[str]]:
    """The columns that must be unique: those that a link is to, or that a statement says are."""
    found = [link.key for link in structure.links if link.parent == name]
    found += declarations.keys_in(asked.statements, name, frames[name])
    return list({frozenset(key): key for key in found}.values())


def _holders(node: Node, frames: Frames, sources: dict[str, Sources]) -> np.ndarray | None:
    """Its owners' holders. Orphans that share a key are one, and a row with no key is its own."""
    if node.owner is None or node.owner.parent not in sources:
        return None
    child, parent = codes_of(node.owner, frames)
    above = sources[node.owner.parent].holders.gate.holders[0]
    own = len(above) + np.where(child < 0, child.max() + 1 + np.arange(len(child)), child)
    found = taken(above, places_in(child, parent), -1)
    return np.where(found < 0, own, found)


def _kept(name: str, frames: Frames, asked: Asked, origin: int) -> Kept:
    codecs = with_origin(kept_codecs(name, frames[name], asked.kinds[name]), origin)
    with about(name):
        return Kept.of(name, frames[name], codecs)


def _with_derived(rows: Rows, node: Node, min_count: int) -> Node:
    cells, plan = derived_cells(rows, node), rows.plan
    for link, name in plan.counted_in(node.name):
        if link == plan.node(link.child).counted and cells[name].max() > MOST_ROWS:
            problem = (
                f"gives one row {cells[name].max():,.0f} children, and the most is {MOST_ROWS:,}"
            )
            raise link.fault(f"{problem}; if {link.parent!r} is public, list it in keep")
    names = [choice.names[0] for choice in node.choices if choice.agrees]
    codecs: list[AnyCodec] = [
        derived(name, INTEGER) for name in names + [name for _, name in plan.counted_in(node.name)]
    ]
    for reference in node.references:
        leads = cells[reference.name]
        counts = {
            lead: len(np.unique(rows.subjects(node.name)[leads == lead]))
            for lead in (ELSEWHERE, WITHIN)
        }
        labels = [lead for lead in counts if counts[lead] >= min_count] or [
            max(counts, key=counts.__getitem__)
        ]
        codecs.append(Category(reference.name, None, labels, 0, 0, 0.0))
        if reference.is_acyclic and cells[reference.depth_name].max() > 1:
            codecs.append(derived(reference.depth_name, INTEGER))
        parent = plan.node(reference.link.parent)
        codecs += [
            dataclasses.replace(parent.codec(t), literal=reference.trait_name(t))
            for t in reference.traits
        ]
    for name in {str(codec.name) for codec in codecs} & set(node.names):
        raise ValueError(f"table {node.name!r} has a column {name!r}, as the model does; rename it")
    # A rank sorts the rows unless something else does.
    is_sorted = (
        node.sorters or not node.owner or node.leader or not (rows.count(node.owner) > 1).any()
    )
    ranks = [name for name in names if not is_sorted and not np.isnan(cells[name]).any()]
    # A power of two gives nobody's own count away.
    cap = lambda name: power_of_two(max(int(cells[name].max()), 1), 1)
    most = {name: cap(name) for _, name in plan.counted_in(node.name)}
    sorters = node.sorters or ranks[:1]
    return dataclasses.replace(node, codecs=node.codecs + codecs, sorters=sorters, most_drawn=most)


def _rate(rows: Rows, node: Node, min_count: int) -> float:
    """Only a round figure is kept."""
    count, subjects = len(rows.x[node.name]), len(rows.x[rows.plan.nodes[0].name])
    if node.owner is not None:
        count = (rows.codes(node.owner)[0] < 0).sum() * (node.leader is None)
        count *= count >= min_count
    return roundest(0.99 * count / subjects, 1.01 * count / subjects)
