"""A table's unique combinations, which may take in the columns of its links."""

import dataclasses

import numpy as np

from jaxrfde.tables._columns.schema import Unique
from jaxrfde.tables._database.links import repeats, row_codes
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._database.rows import Rows
from jaxrfde.tables._uniques import UNIQUE, split_names, without_uniques

_TELLING = 20  # rows that could have named a parent twice


def with_known_uniques(
    rows: Rows, node: Node, keys: list[list[str]], texts: list[str] | None
) -> Node:
    """Its keys; any that are declared; and otherwise, references that never repeat."""
    names, found = [str(column.name) for column in node.columns], list(keys)
    for text in (text for text in texts or () if not without_uniques([text])):
        if (some := next(split_names(text.removeprefix(UNIQUE), names), None)) is None:
            raise ValueError(f"the rule {text!r} must name some of {names}")
        if count := are_repeats(rows, node, some).sum():
            raise ValueError(f"the rule {text!r} is broken by {count:,} row(s)")
        found.append(some)
    for link in (reference.link for reference in node.references if texts is None):
        is_named, options = (
            rows.places[link.text] >= 0,
            [(link.columns, np.zeros(len(rows.x[node.name])))],
        )
        if node.owner is not None:
            options.append(
                ([*dict.fromkeys(node.owner.columns + link.columns)], rows.places[node.owner.text])
            )
        is_telling = lambda scopes, at=is_named: at.sum() - len(np.unique(scopes[at])) >= _TELLING
        found += [
            some
            for some, scopes in options
            if is_telling(scopes) and not are_repeats(rows, node, some).any()
        ][:1]
    made_up = {str(key.name) for key in node.keys if not key.things}
    return with_uniques(node, [some for some in found if made_up.isdisjoint(some)])


def with_uniques(node: Node, more: list[list[str]]) -> Node:
    uniques = {frozenset(some): some for some in (*more, *node.uniques)}
    return dataclasses.replace(node, uniques=sorted(uniques.values()))


def are_repeats(rows: Rows, node: Node, names: list[str]) -> np.ndarray:
    """Marks the rows that have an earlier one's cells."""
    codes = row_codes([rows.cells(node.name, name) for name in names])
    return repeats(codes) & (codes >= 0)


def modelled_in(node: Node, names: list[str]) -> tuple[list[str], bool] | None:
    """The modelled columns that must then be unique, and whether only within an owner."""
    left, owned = set(names), set(node.owner.columns if node.owner else ())
    is_by_owner = bool(owned) and owned <= left
    left, found = left - owned if is_by_owner else left, []
    for choice in (choice for choice in node.choices if choice.agrees and is_by_owner):
        if (own := set(choice.link.columns) - owned) <= left:
            left, found = left - own, found + choice.names
    found += [name for name in node.names[: node.shown] if name in left]
    return (found, is_by_owner) if found and left <= set(found) else None


def in_stage(node: Node, names: list[str]) -> list[Unique]:
    """Those that a stage can keep, which draws these columns."""
    found = filter(None, (modelled_in(node, some) for some in node.uniques))
    return [Unique([*map(names.index, some)], by) for some, by in found if set(some) <= set(names)]


def in_frame(node: Node, unique: Unique, names: list[str]) -> list[str] | None:
    """One of a stage's, by the frame's own columns; if it has them."""
    found = list(node.owner.columns) if node.owner and unique.is_by_group else []
    ranks = {choice.names[0]: choice.link.columns for choice in node.choices if choice.agrees}
    for name in (names[j] for j in unique.columns):
        if name not in ranks and name not in node.names[: node.shown]:
            return None
        found += ranks.get(name, [name])
    return list(dict.fromkeys(found))
