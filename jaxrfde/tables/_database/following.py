"""Finds a table whose rows repeat some cells of a sibling's, as pitching does batting's year."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxrfde.tables._database.links import Frames, Link, codes_of, joint_codes, names_of, places_of
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._rules import broken_by

_MATCHED, _BY_CHANCE = 0.9, 0.5  # of the rows; and of those, were they dealt to owners at random
_LEAST_ROWS = 50


def with_leader(
    node: Node, siblings: Iterable[Node], links: list[Link], frames: Frames, texts: list[str] | None
) -> Node:
    """`links` are the table's others, each of which the leader must fill wholly or not at all."""
    if (owner := node.owner) is None or len(frames[node.name]) < _LEAST_ROWS:
        return node
    for sibling in siblings:
        theirs = sibling.owner
        if sibling.leader or not theirs or (theirs.parent, theirs.key) != (owner.parent, owner.key):
            continue
        if (leader := _leader(owner, sibling, frames)) is None:
            continue
        if any(0 < len({*o.columns} & {*leader.columns}) < len(o.columns) for o in links):
            continue
        strays = float(f"{np.mean(places_of(leader, frames) < 0):.2g}")
        led = dataclasses.replace(node, leader=leader, strays=strays)
        if texts is None or leader_rules(dataclasses.replace(led, strays=0))[0] in texts:
            return led
    return node


def leader_rules(node: Node) -> list[str]:
    if node.leader is None:
        return []
    names = ", ".join(node.leader.columns)
    return [f"a row of {node.leader.parent} has the same {names}" + broken_by(node.strays)]


def _leader(owner: Link, sibling: Node, frames: Frames) -> Link | None:
    """By as many as agree, of the columns that sort the sibling's rows or name kept ones."""
    assert sibling.owner is not None
    found = Link(owner.child, owner.columns, sibling.name, sibling.owner.columns)
    telling = [
        *sibling.sorters,
        *(name for choice in sibling.choices for name in choice.link.columns),
    ]
    for name in dict.fromkeys(telling):
        wider = dataclasses.replace(found, columns=[*found.columns, name], key=[*found.key, name])
        is_shared = name in names_of(frames[owner.child]) and name not in found.columns
        if is_shared and np.mean(places_of(wider, frames) >= 0) >= _MATCHED:
            found = wider
    if found.columns == owner.columns or len(
        np.unique(theirs := codes_of(found, frames)[1])
    ) < _MATCHED * len(theirs):
        return None
    dealt = np.random.default_rng(0).permutation(len(frames[owner.child]))
    cells = [frames[owner.child].cells(name) for name in found.columns]
    cells = [each.at(dealt) if k < len(owner.columns) else each for k, each in enumerate(cells)]
    ours, theirs = joint_codes(cells, [frames[sibling.name].cells(name) for name in found.key])
    return found if np.isin(ours, theirs).mean() < _BY_CHANCE else None
