"""What a table's rows are given: cells of their owners, siblings, leaders and kept rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.kinds import INTEGER
from jaxrfde._rules.calendar import date_parts
from jaxrfde._rules.table import DATE
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec, pooled
from jaxrfde.tables._database.choices import Blocks
from jaxrfde.tables._database.links import mean_of_children, taken
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._groups.layout import Layout, derived
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._rules import sort_of

_SUMMARISED = 4  # columns of each sibling


class Given(NamedTuple):
    codec: AnyCodec
    values: Callable[[], np.ndarray]  # which are computed only if a model reads them

    @property
    def name(self) -> str:
        return str(self.codec.name)

    def at(self, places: np.ndarray) -> "Given":
        return self._replace(values=lambda: taken(self.values(), places))

    def named(self, name: str) -> "Given":
        return self._replace(codec=dataclasses.replace(self.codec, literal=name))


def of_owners(rows: Rows, node: Node) -> list[Given]:
    """An entry for each row of the owner's table. The nearest relations come first."""
    if node.owner is None:
        return []
    parent = rows.plan.node(node.owner.parent)
    found = [
        given
        for given in _of_row(rows, parent)
        if given.name != f"{parent.name}.the count of {node.name}"
    ]
    if node.sorters and node.codec(node.sorters[0]).kind == INTEGER:
        found += [_year_of(given) for given in found if sort_of(given.codec) == DATE]
    for choice in (choice for choice in node.choices if choice.agrees):
        sizes = lambda choice=choice: Blocks(rows, node, choice).sizes * 1.0
        found.append(Given(derived(f"the choices of {choice.names[0]}", INTEGER), sizes))
    return [*found, *_of_siblings(rows, node), *of_ancestors(rows, parent)]


def of_each_row(rows: Rows, node: Node) -> list[Given]:
    """An entry for each of the table's own rows, once their choices are made."""
    found = list(_of_kept(rows, node))
    if node.leader is not None:
        leaders = _of_row(rows, rows.plan.node(node.leader.parent))
        found += [given.at(rows.places[node.leader.text]) for given in leaders]
    return [given for given in found if not given.name.endswith(f".the count of {node.name}")]


def own_column(rows: Rows, node: Node, name: str) -> Given:
    codec = node.codec(name)
    return Given(codec, lambda: pooled([codec], rows.column(node.name, name)[:, None])[:, 0])


class Grouping(NamedTuple):
    """A table's rows in their sequences. A row that nothing owns is one."""

    order: np.ndarray  # sorts the rows
    lengths: np.ndarray
    owners: np.ndarray  # each sequence's row of the owner's table, or -1

    @classmethod
    def of(cls, rows: Rows, node: Node) -> "Grouping":
        n = len(rows.x[node.name])
        owners = np.full(n, -1) if node.owner is None else rows.places[node.owner.text]
        ids = np.where(owners < 0, owners.max(initial=0) + 1 + np.arange(n), owners)
        by = [rows.column(node.name, name) for name in node.sorters]
        if node.leader is not None:
            leaders = np.argsort(cls.of(rows, rows.plan.node(node.leader.parent)).order)
            by = [taken(leaders * 1.0, rows.places[node.leader.text])]
        order = np.lexsort((*by[::-1], ids))
        _, firsts, lengths = np.unique(ids[order], return_index=True, return_counts=True)
        return cls(order, lengths, owners[order[firsts]])

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def parts(self, size: int) -> Iterator["Grouping"]:
        """Of whole sequences, and about so many rows."""
        _, firsts = np.unique((starts := self.starts) // size, return_index=True)
        for first, stop in zip(firsts, [*firsts[1:], len(starts)], strict=False):
            order = self.order[starts[first] : starts[stop - 1] + self.lengths[stop - 1]]
            yield Grouping(order, self.lengths[first:stop], self.owners[first:stop])


class Inputs:
    """Some of a table's own and given columns, by name."""

    def __init__(self, rows: Rows, node: Node, names: Sequence[Any]) -> None:
        by_owner = {given.name: given for given in of_owners(rows, node)}
        own = [own_column(rows, node, name) for name in node.names]
        by_row = {given.name: given for given in (*of_each_row(rows, node), *own)}
        self._is_by_row = [str(name) in by_row for name in names]
        givens = [(by_owner | by_row)[str(name)] for name in names]
        self.codecs = [given.codec for given in givens]
        self._columns = [np.append(given.values(), np.nan) for given in givens]

    def at(self, rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
        pairs = zip(self._columns, self._is_by_row, strict=True)
        columns = [column[rows if is_by_row else owners] for column, is_by_row in pairs]
        return np.array(columns).reshape(len(columns), len(rows)).T

    def sequences(self, grouping: Grouping) -> Sequences:
        x = self.at(grouping.order, grouping.owners.repeat(grouping.lengths))
        return Sequences(x, grouping.order, grouping.starts, grouping.lengths)


def names_in(layout: Layout, columns: Sequence[int] | None = None) -> list[str]:
    names = [str(codec.name) for codec in layout.schema.codecs]
    return names if columns is None else [names[j] for j in columns]


def _of_row(rows: Rows, node: Node) -> list[Given]:
    """What a row tells the rows below it: its own cells, its counts, and its kept rows' cells."""
    names = node.names[: node.shown] + [name for _, name in rows.plan.counted_in(node.name)]
    own = [own_column(rows, node, name) for name in names if name in node.names]
    found = [given.named(f"{node.name}.{given.name}") for given in (*own, *_of_kept(rows, node))]
    return [given for given in found if not given.codec.is_empty]


def _of_kept(rows: Rows, node: Node) -> Iterator[Given]:
    parents = [choice.link.parent for choice in node.choices]
    for link in (choice.link for choice in node.choices):
        kept = next(kept for kept in rows.plan.kept if kept.name == link.parent)
        prefix = link.parent if parents.count(link.parent) == 1 else ",".join(link.columns)
        for codec in (codec for codec in kept.codecs if str(codec.name) not in link.key):
            values = functools.partial(codec.encode, rows.cells(link.parent, str(codec.name)))
            yield Given(codec, values).named(f"{prefix}.{codec.name}").at(rows.places[link.text])


def of_ancestors(rows: Rows, node: Node) -> list[Given]:
    if node.owner is None:
        return []
    parent = rows.plan.node(node.owner.parent)
    above = _of_row(rows, parent) + of_ancestors(rows, parent)
    return [given.at(rows.places[node.owner.text]) for given in above]


def _of_siblings(rows: Rows, node: Node) -> Iterator[Given]:
    """Means over those that are drawn before."""
    assert node.owner is not None
    names, n = [each.name for each in rows.plan.nodes], len(rows.x[node.owner.parent])

    def mean(sibling: Node, name: str) -> np.ndarray:
        assert sibling.owner is not None
        return mean_of_children(rows.column(sibling.name, name), rows.places[sibling.owner.text], n)

    for sibling in rows.plan.nodes[: names.index(node.name)]:
        if sibling.owner and sibling.owner.parent == node.owner.parent and node.leader is None:
            measures = [
                c.name for c in sibling.codecs[: sibling.shown] if not isinstance(c, Category)
            ]
            for name in map(str, measures[:_SUMMARISED]):
                values = functools.partial(mean, sibling, name)
                yield Given(derived(f"the mean of {sibling.name}.{name}"), values)


def years(codec: AnyCodec, x: np.ndarray) -> np.ndarray:
    return date_parts(np.floor(x + 1e-9) + codec.origin)["year"]


def _year_of(date: Given) -> Given:
    return Given(
        derived(f"the year of {date.name}", INTEGER), lambda: years(date.codec, date.values())
    )
