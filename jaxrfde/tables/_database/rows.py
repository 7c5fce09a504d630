"""A real or drawn database in codes: each table's cells, and the row that each link names."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrfde.tables._columns.dtypes import gaps_in, make_column
from jaxrfde.tables._columns.frames import Cells, make_frame
from jaxrfde.tables._columns.schema import plain_column, spelled
from jaxrfde.tables._database.links import Frames, Link, joint_codes, places_in, taken
from jaxrfde.tables._database.plan import Node, Plan, plain


@dataclasses.dataclass
class Rows:
    plan: Plan
    x: dict[str, np.ndarray]  # by table. Drawn labels are told apart, though they share a code
    places: dict[str, np.ndarray]  # by a link's text: the parent's row, or -1
    real: Frames | None = None
    copy: int = 0  # random bits, from which keys are made up

    def column(self, table: str, name: str) -> np.ndarray:
        """A view, which may be written to."""
        return self.x[table][:, self.plan.node(table).index(name)]

    def count(self, link: Link) -> np.ndarray:
        """Of each parent's children."""
        return np.bincount(self.places[link.text] + 1, minlength=len(self.x[link.parent]) + 1)[1:]

    def quotas(self, link: Link) -> np.ndarray:
        """How many children each parent's own row says that it has."""
        name = next(name for each, name in self.plan.counted_in(link.parent) if each == link)
        return np.nan_to_num(self.column(link.parent, name))

    def subjects(self, table: str) -> np.ndarray:
        """A number for each row's subject. What nothing owns is its own, in any table."""
        node, names = self.plan.node(table), [node.name for node in self.plan.nodes]
        own = np.arange(len(self.x[table])) * len(names) + names.index(table)
        if node.owner is None:
            return own
        above = taken(self.subjects(node.owner.parent), self.places[node.owner.text], -1)
        return np.where(above < 0, own, above)

    def cells(self, table: str, name: str) -> Cells:
        if table in self.plan.kept_frames:
            return self.plan.kept_frames[table].cells(name)
        if self.real is not None:
            return self.real[table].cells(name)
        node, n = self.plan.node(table), len(self.x[table])
        values = np.full(n, None)
        if name in node.names[: node.shown]:
            values = spelled(node.codec(name), self.column(table, name))
        for key in (key for key in node.keys if str(key.name) == name):
            values = key.make_up(n, (self.copy * (1 + 2 * self.plan.names.index(table))) % 2**64)
        if link := node.supplier(name):
            parent, places = self.cells(link.parent, link.key_of(name)), self.places[link.text]
            if (places >= 0).all():
                return parent.at(places)
            rest = Cells(values, gaps_in(values)).as_objects()
            values = np.where(places < 0, rest, taken(parent.as_objects(), places, None))
        return Cells(values, gaps_in(values))

    def codes(self, link: Link) -> tuple[np.ndarray, np.ndarray]:
        read = lambda table, names: [self.cells(table, name) for name in names]
        return joint_codes(read(link.child, link.columns), read(link.parent, link.key))

    def are_orphans(self, link: Link) -> np.ndarray:
        child, parent = self.codes(link)
        return (child >= 0) & (places_in(child, parent) < 0)

    def only(self, marks: Mapping[str, np.ndarray]) -> "Rows":
        """Without the rows that are not marked, and what they own. A reference to one is empty."""
        stays = {}
        for node in self.plan.nodes:
            stays[node.name] = marks.get(node.name, np.ones(len(self.x[node.name]), bool)).copy()
            for link in filter(None, (node.owner, node.leader)):
                stays[node.name] &= taken(stays[link.parent], self.places[link.text], True)
        moved = {name: np.where(mark, np.cumsum(mark) - 1, -1) for name, mark in stays.items()}
        places = {}
        for node in self.plan.nodes:
            for link in links_of(node):
                old = self.places[link.text][stays[node.name]]
                places[link.text] = (
                    taken(moved[link.parent], old, -1) if link.parent in moved else old
                )
        x = {name: self.x[name][mark] for name, mark in stays.items()}
        return dataclasses.replace(self, x=x, places=places)

    def frames(self, is_plain: bool = False) -> dict[str, Any]:
        """In the fitted dtypes, or else in plain ones of pandas."""
        library, found = self.plan.library, {}
        for kept in self.plan.kept:
            found[kept.name] = [
                (c, c, x) for c, x in zip(kept.columns, kept.plain_columns(), strict=True)
            ]
        for node in self.plan.nodes:
            codecs = dict(zip(node.names[: node.shown], node.codecs, strict=False))
            read = functools.partial(self.cells, node.name)
            found[node.name] = [
                (c, codecs.get(str(c.name), c), plain(read(str(c.name)))) for c in node.columns
            ]
        build = lambda codec, x: (
            plain_column(codec, x) if is_plain else make_column(library, x, codec.dtype)
        )
        table = lambda name: {column.name: build(codec, x) for column, codec, x in found.pop(name)}
        return {
            name: make_frame("pandas" if is_plain else library, table(name))
            for name in self.plan.names
        }


def links_of(node: Node) -> list[Link]:
    """Those that have places."""
    return [
        *filter(None, (node.owner, node.leader)),
        *(each.link for each in (*node.choices, *node.references)),
    ]
