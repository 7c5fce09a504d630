"""Which table owns the rows of which, and whose rows are the subjects."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrfde.tables._database import declarations
from jaxrfde.tables._database.finding import find_links
from jaxrfde.tables._database.links import (
    Frames,
    Link,
    check_link,
    names_of,
    places_of,
    read_links,
    taken,
)

Owners = Mapping[str, Link]


class Structure(NamedTuple):
    links: list[Link]
    owners: Owners
    subject: str
    kept: list[str]
    tables: list[str]  # that are not kept; an owner comes before what it owns


def find_structure(
    frames: Frames, links: Any, subject: Any, keep: Any, statements: list[str]
) -> Structure:
    kept = [keep] if isinstance(keep, str) else list(keep)
    for argument, name in (
        *(("keep", name) for name in kept),
        *[("subject", subject)] * (subject is not None),
    ):
        if name not in frames:
            raise ValueError(f"{argument} names {name!r}, but the tables are {list(frames)}")
    if subject in kept or set(kept) >= set(frames):
        raise ValueError("keep names the subjects' table, which is the one to be made up")
    if links is not None:
        found = read_links(links, frames)
    else:
        found = declarations.links_in(statements, frames)
        is_declared, found = bool(found), found or find_links(frames)
        found = _owners_first(found, frames, {*kept, subject}, kept)
        found = (
            found
            if is_declared
            else _through_owners(found, frames, _owners(found, {*kept, subject}, kept))
        )
    for link in found:
        check_link(link, frames)
        if link.child in kept and link.parent not in kept:
            raise link.fault("is from a kept table to one that is made up; keep both, or neither")
    owners = _owners(found, {*kept, subject}, kept)
    tables = sorted(
        (t for t in frames if t not in kept),
        key=lambda t: (len(lineage(owners, t)), -len(frames[t])),
    )
    if subject is None:
        size = lambda root: sum(len(frames[t]) for t in tables if lineage(owners, t)[-1] == root)
        subject = max((table for table in tables if table not in owners), key=size)
    return Structure(found, owners, subject, kept, sorted(tables, key=lambda t: t != subject))


def lineage(owners: Owners, table: str) -> list[str]:
    """The table, its owner, and so on up."""
    return [table, *(lineage(owners, owners[table].parent) if table in owners else ())]


def _owners(links: list[Link], unowned: Collection[str], kept: Collection[str]) -> dict[str, Link]:
    """Each table's first link, of those that close no circle."""
    found = {}
    for link in links:
        is_free = link.child not in (*found, *unowned) and link.parent not in kept
        if is_free and link.child not in lineage(found, link.parent):
            found[link.child] = link
    return found


def _owners_first(
    links: list[Link], frames: Frames, unowned: Collection[str], kept: list[str]
) -> list[Link]:
    """An owner's key is seldom empty; and it is the nearest parent, or else the most numerous."""
    places = {link.text: places_of(link, frames) for link in links}
    gaps = lambda link: round(
        float((places[link.text] < 0).sum() / max(len(places[link.text]), 1)), 2
    )
    count = lambda link: len(np.unique(places[link.text]))
    rivals = lambda link: {other.parent for other in links if other.child == link.child}
    ranked = sorted(links, key=lambda link: (gaps(link), -count(link)))
    for _ in frames:
        owners = _owners(ranked, unowned, kept)
        depth = lambda link, owners=owners: len(rivals(link) & {*lineage(owners, link.parent)})
        ranked.sort(key=lambda link, depth=depth: (gaps(link), -depth(link), -count(link)))
    owners = _owners(ranked, unowned, kept)
    return sorted(
        ranked, key=lambda link: (list(frames).index(link.child), link != owners.get(link.child))
    )


def _through_owners(links: list[Link], frames: Frames, owners: Owners) -> list[Link]:
    """A link to an owner's owner joins the link to the owner, where the two always agree."""
    owners, links = dict(owners), list(links)
    for table in sorted(owners, key=lambda table: len(lineage(owners, table))):
        owner = owners[table]
        for other in list(_inherited(links, owners, frames, table)):
            pairs = dict(zip(other.columns + owner.columns, other.columns + owner.key, strict=True))
            columns = [name for name in names_of(frames[table]) if name in pairs]
            key = [pairs[name] for name in columns]
            links[links.index(owner)] = owner = dataclasses.replace(owner, columns=columns, key=key)
            links.remove(other)
        owners[table] = owner
    return links


def _inherited(links: list[Link], owners: Owners, frames: Frames, table: str) -> Iterator[Link]:
    """The table's other links that its owner has too, and that lead to the same rows."""
    owner = owners[table]
    above, places = owners.get(owner.parent), places_of(owner, frames)
    others = [link for link in links if link.child == table and link != owner]
    for other in others[::-1] if above and (places >= 0).all() else ():
        if (
            above
            and other.parent in lineage(owners, above.parent)
            and set(other.columns) <= set(above.columns)
        ):
            through = dataclasses.replace(other, child=owner.parent)
            if (taken(places_of(through, frames), places, -1) == places_of(other, frames)).all():
                yield other
