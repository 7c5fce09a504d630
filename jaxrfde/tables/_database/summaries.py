"""One row for each subject, by which databases are compared."""

from collections.abc import Sequence

import numpy as np

from jaxrfde._data.gate import Gate
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._database.givens import Given, of_each_row, own_column
from jaxrfde.tables._database.links import ends_of_children, mean_of_children
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._groups.layout import derived

_COMMONEST = 2  # labels of a column, whose shares are compared
Measure = tuple[str, AnyCodec, list[np.ndarray]]  # the column that it is of; and each copy's values


def summarise(copies: Sequence[Rows], node: Node) -> list[Measure]:
    """A row's cells and its counts of children; and their means, ranges and commonest labels."""
    plan, found = copies[0].plan, []
    cells = lambda rows: (
        [own_column(rows, node, name) for name in node.names] + _kept_cells(rows, node)
    )
    for givens in zip(*map(cells, copies), strict=True):
        named = givens[0].named(f"{node.name}.{givens[0].name}")
        found.append((named.name, named.codec, [given.values() for given in givens]))
    for child in (child for child in plan.nodes if child.owner and child.owner.parent == node.name):
        assert child.owner is not None
        owners = [(rows.places[child.owner.text], len(rows.x[node.name])) for rows in copies]
        gate = Gate.of(
            np.unique(copies[0].subjects(child.name), return_inverse=True)[1][None],
            plan.settings.min_count,
            np.ones(len(owners[0][0])),
        )
        for column, codec, values in summarise(copies, child):
            ways = {"mean": (mean_of_children, values), "range": (_range, values)}
            if isinstance(codec, Category):
                ways = {
                    f"share of {label!r}": (mean_of_children, [x == code for x in values])
                    for code, label in _commonest(codec, values[0], gate)
                }
            if str(codec.name) != column:  # a summary of summaries
                ways = dict(list(ways.items())[:1])
            for how, (f, each) in ways.items():
                found.append(
                    (
                        column,
                        derived(f"{codec.name}, {how}"),
                        [f(x, *at) for x, at in zip(each, owners, strict=True)],
                    )
                )
    return found


def _kept_cells(rows: Rows, node: Node) -> list[Given]:
    return [] if node.leader else of_each_row(rows, node)


def _commonest(codec: Category, x: np.ndarray, gate: Gate) -> list[tuple[int, object]]:
    codes = np.where(x < len(codec.labels) - codec.pooled, x, -1).astype(int)
    counts = gate.count(codes, len(codec.labels) + 1)
    return [
        (int(code), codec.labels[code])
        for code in np.argsort(-counts)[:_COMMONEST]
        if counts[code] >= gate.min_count
    ]


def _range(x: np.ndarray, owners: np.ndarray, n: int) -> np.ndarray:
    least, greatest = ends_of_children(x, owners, n)
    return greatest - least
