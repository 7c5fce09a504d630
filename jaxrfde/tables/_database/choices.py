"""Links to kept tables: how a row chooses one of their rows, by its key or by its rank."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._database.links import Frames, Link, joint_codes, names_of, places_of, taken
from jaxrfde.tables._database.plan import Choice, Node
from jaxrfde.tables._database.rows import Rows

_AGREED = 0.995


def plan_choice(link: Link, node: Node, links: list[Link], frames: Frames) -> Choice:
    """`node` has its owner and its earlier choices."""
    owner, own = node.owner, [name for name in link.columns if not node.supplier(name)]
    inherited = [name for name in link.columns if owner and name in owner.columns]
    agrees = [[owner.key_of(name), link.key_of(name)] for name in inherited if owner]
    is_alone = not any(
        set(own) & set(o.columns) for o in links if o.child == link.child and o != link
    )
    if owner and is_alone:
        agrees += [pair for pair in _agreeing(link, owner, links, frames) if pair not in agrees]
    others = [name for name in link.columns if name not in own + inherited]
    if any(
        agrees or name not in [n for choice in node.choices for n in choice.names]
        for name in others
    ):
        raise link.fault("shares columns with more links than can be kept at once; leave one out")
    return Choice(link, agrees, [",".join(own)] if agrees else link.columns)


def _agreeing(link: Link, owner: Link, links: list[Link], frames: Frames) -> list[list[str]]:
    """The columns that the owner and the kept row have in common, and on which they agree."""
    ours, theirs = ([o for o in links if o.child == end.parent] for end in (owner, link))
    pairs = [
        (name, name)
        for name in names_of(frames[link.parent])
        if name in names_of(frames[owner.parent])
    ]
    pairs += [
        pair
        for a in ours
        for b in theirs
        if (a.parent, a.key) == (b.parent, b.key)
        for pair in zip(a.columns, b.columns, strict=True)
    ]
    owners, chosen, found = places_of(owner, frames), places_of(link, frames), []
    is_known = (owners >= 0) & (chosen >= 0)
    for a, b in dict.fromkeys(pairs):
        x, y = joint_codes([frames[owner.parent].cells(a)], [frames[link.parent].cells(b)])
        x, y = x[owners[is_known]], y[chosen[is_known]]
        if len(np.unique(x)) > 1 and np.mean((x == y) & (x >= 0)) >= _AGREED:
            found.append([a, b])
    return found


def with_kept_labels(codec: Category, real: Cells, kept: Cells) -> Category:
    """The keys that too few rows choose, or none, are public all the same. They share the pool."""
    rest = dict.fromkeys(kept.as_objects()[(codec.places(kept) < 0) & ~kept.is_gap])
    literals = codec.literals + list(map(to_json, rest))
    codec = dataclasses.replace(codec, literals=literals, pooled=codec.pooled + len(rest), series=0)
    has_orphans = ((codec.places(real) < 0) & ~real.is_gap).any()
    return dataclasses.replace(codec, unnamed=int(has_orphans))


class Blocks:
    """The kept rows among which each of the owner's rows may choose."""

    def __init__(self, rows: Rows, node: Node, choice: Choice) -> None:
        assert node.owner is not None
        ours, theirs = map(list, zip(*choice.agrees, strict=True))
        owners, kept = rows.codes(Link(node.owner.parent, ours, choice.link.parent, theirs))
        self._order = np.argsort(kept, kind="stable")
        ordered = kept[self._order]
        self._starts = ordered.searchsorted(owners)
        self.sizes = (ordered.searchsorted(owners, "right") - self._starts) * (owners >= 0)
        self.ranks = (np.arange(len(kept)) - ordered.searchsorted(ordered))[np.argsort(self._order)]
        self._starts, self._sizes = np.append(self._starts, 0), np.append(self.sizes, 0)

    def places(self, ranks: np.ndarray, owners: np.ndarray) -> np.ndarray:
        is_inside = (ranks >= 0) & (ranks < self._sizes[owners])
        at = self._starts[owners] + np.where(is_inside, ranks, 0).astype(int)
        return np.where(is_inside, self._order[at.clip(max=len(self._order) - 1)], -1)


def chooser(
    rows: Rows, node: Node, choice: Choice
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From the drawn cells of the choice and the rows' owners, to the kept rows, or -1."""
    if choice.agrees:
        blocks = Blocks(rows, node, choice)
        return lambda x, owners: blocks.places(x[:, 0], owners)
    codecs = list(map(node.codec, choice.names))
    steps = np.array([codec.step or 1e-9 for codec in codecs])
    kept = [rows.cells(choice.link.parent, name) for name in choice.link.key]
    pairs = zip(codecs, kept, strict=True)
    keys = np.stack(
        [c.places(cells) if isinstance(c, Category) else c.encode(cells) for c, cells in pairs], 1
    )
    as_tuples = lambda x: map(tuple, np.round(x / steps).tolist())
    known = {key: place for place, key in enumerate(as_tuples(keys))}
    return lambda x, _: np.array([known.get(key, -1) for key in as_tuples(x)], int)


def ranks_of(rows: Rows, node: Node, choice: Choice) -> np.ndarray:
    return taken(Blocks(rows, node, choice).ranks * 1.0, rows.places[choice.link.text])
