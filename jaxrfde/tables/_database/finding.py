"""Finds a database's links: names propose them, and the values decide."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from jaxrfde.tables._columns import vocabulary
from jaxrfde.tables._database.links import Frames, Link, codes_of, names_of, row_codes

_NAMED, _UNNAMED = 0.8, 0.98  # of a column's keys, that must have a parent
_SURPRISE = 12.0  # nats, from which values alone show a link, and by which it must lead another
_MOST_SHARED = 6  # columns of two tables, among which a composite key is looked for


class _Survey:
    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        self.cells = functools.cache(lambda table, name: frames[table].cells(name))
        self.is_key = functools.cache(self._is_key)
        self.names = {t: [n for n in names_of(frames[t]) if self._may_join(t, n)] for t in frames}

    def _may_join(self, table: str, name: str) -> bool:
        if self.frames[table].is_nested(name) or not len(known := self.cells(table, name).known):
            return False
        if known.dtype == object:
            return all(cls.__hash__ and cls is not bool for cls in set(map(type, known)))
        return known.dtype.kind != "f" or not (known % 1).any()

    def _is_key(self, table: str, *names: str) -> bool:
        codes = row_codes([self.cells(table, name) for name in names])
        return codes.min() >= 0 and codes.max() + 1 == len(codes) > 1

    def share_found(self, link: Link) -> float:
        """Of the distinct keys, or of the rows, whichever is greater."""
        child, parent = codes_of(link, self.frames)
        known = child[child >= 0]
        return max(
            np.isin(codes, parent).sum() / max(len(codes), 1) for codes in (known, np.unique(known))
        )


class _Candidate(NamedTuple):
    rank: tuple  # the greatest is the best
    link: Link


def find_links(frames: Frames) -> list[Link]:
    survey = _Survey(frames)
    singles = [_best_link(survey, table, name) for table in frames for name in survey.names[table]]
    links = [link for link in singles if link is not None]
    links = [
        link for link in links if link.parent == link.child or not _is_reversed(link, links, survey)
    ]
    composites = [
        link for pair in itertools.permutations(frames, 2) for link in _composites(survey, *pair)
    ]
    links += [link for link in composites if _is_to_its_own_key(survey, link, links + composites)]
    return [link for link in links if not _is_implied(link, links)]


def _is_identifier(name: str) -> bool:
    words = vocabulary.words_in(name)
    return vocabulary.ends_in_id(words) or any(map(vocabulary.is_a_key_word, (words[0], words[-1])))


def _stem(name: str) -> list[str]:
    """What is left of a name without its plurals and any word such as id."""
    singular = lambda word: (
        word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s").removesuffix("e")
    )
    return [
        singular(word) for word in vocabulary.words_in(name) if not vocabulary.is_a_key_word(word)
    ]


def _names_table(name: str, table: str) -> bool:
    """As `OwnerUserId` names `users`, and `item_id` names `d_items`."""
    column, whole = _stem(name), _stem(table)
    return bool(column and whole) and column[-1] == whole[-1]


def _best_link(survey: _Survey, table: str, name: str) -> Link | None:
    keys = ((t, key) for t in survey.frames for key in survey.names[t] if (t, key) != (table, name))
    links = (Link(table, [name], t, [key]) for t, key in keys if survey.is_key(t, key))
    ranked = sorted(filter(None, (_judged(survey, link) for link in links)), key=lambda c: c.rank)
    if not ranked:
        return None
    is_named, surprise, *_ = ranked[-1].rank
    is_clear = is_named or not ranked[1:] or surprise > ranked[-2].rank[1] + _SURPRISE
    return ranked[-1].link if is_clear else None


def _judged(survey: _Survey, link: Link) -> _Candidate | None:
    (name,), (key,) = link.columns, link.key
    is_first, is_self = survey.names[link.parent][0] == key, link.child == link.parent
    if not (_is_identifier(key) or is_first):
        return None
    is_own_key = survey.is_key(link.child, name)
    is_plain_key = not _stem(key) or _names_table(key, link.parent)
    is_alike = bool(_stem(key)) and _stem(name)[-len(_stem(key)) :] == _stem(key)
    is_alike &= _is_identifier(name) or not _is_identifier(key)
    is_named = _names_table(name, link.parent) and is_plain_key and not (is_self and is_own_key)
    is_text = isinstance(survey.cells(link.child, name).example, str)
    is_named &= is_text or _is_identifier(name) or not name.endswith("s")  # as a count's name does
    is_named |= is_self and is_plain_key and _is_identifier(name) and _stem(name)[:1] == ["parent"]
    is_alike &= _is_identifier(key) or survey.cells(link.parent, key).values.dtype.kind in "OM"
    if is_named or is_alike:
        rank = 1 + is_named, 0.0, *_standing(survey, link.parent, key)
        return _Candidate(rank, link) if survey.share_found(link) >= _NAMED else None
    if is_own_key or not (is_text or _is_identifier(name)) or survey.share_found(link) < _UNNAMED:
        return None
    surprise = _surprise(survey, link)
    return _Candidate((0, surprise), link) if surprise > _SURPRISE else None


def _standing(survey: _Survey, table: str, key: str) -> tuple:
    """Of two tables with one key, the greater is the parent."""
    return _names_table(key, table), len(survey.frames[table]), -list(survey.frames).index(table)


def _is_reversed(link: Link, links: list[Link], survey: _Survey) -> bool:
    is_mutual = any(
        (o.child, o.columns, o.parent) == (link.parent, link.key, link.child) for o in links
    )
    is_twin = link.columns == link.key and survey.is_key(link.child, *link.columns)
    ends = (
        _standing(survey, link.child, link.columns[0]),
        _standing(survey, link.parent, link.key[0]),
    )
    return (is_mutual or is_twin) and ends[0] > ends[1]


def _surprise(survey: _Survey, link: Link) -> float:
    """That so many values are all keys. Any small number is one of a counter's."""
    child, parent = (
        survey.cells(link.child, link.columns[0]),
        survey.cells(link.parent, link.key[0]),
    )
    if child.values.dtype.kind not in "iuf" or parent.values.dtype.kind not in "iuf":
        return 3.0 * len(set(child.known.tolist()))
    values, keys = np.unique(child.known).astype(float), parent.known.astype(float)
    is_found = np.isin(values, keys)
    within = ((keys >= values[0]) & (keys <= values[-1])).sum()
    density = max(within, 1) / (values[-1] - values[0] + 1)
    return -is_found.sum() * math.log(density) - 7.0 * (~is_found).sum()


def _composites(survey: _Survey, child: str, parent: str) -> Iterator[Link]:
    """The fewest columns that both have, and that are a key of the parent."""
    shared = [name for name in survey.names[parent] if name in survey.names[child] and _stem(name)]
    shared = [name for name in shared if not survey.is_key(parent, name)]
    shared = sorted(shared, key=lambda name: not _is_identifier(name))[:_MOST_SHARED]
    for size in range(2, min(len(shared), 4) + 1):
        for some in itertools.combinations([n for n in survey.names[parent] if n in shared], size):
            link = Link(child, list(some), parent, list(some))
            if survey.is_key(parent, *some) and survey.share_found(link) >= _NAMED:
                yield link
                return


def _is_to_its_own_key(survey: _Survey, link: Link, links: Collection[Link]) -> bool:
    """A parent must identify something, or it is only a sibling that has the same rows."""
    standing = lambda table: max(_standing(survey, table, name) for name in link.key)
    is_up = lambda other: other.key != link.key or standing(other.parent) > standing(link.parent)
    lent = [other for other in links if other.child == link.parent and is_up(other)]
    borrowed = {name for other in lent for name in other.columns}
    return any(_is_identifier(name) and name not in borrowed for name in link.key)


def _is_implied(link: Link, links: Collection[Link]) -> bool:
    """By a link to a table that has this one too, on the same columns."""
    for wider in (o for o in links if o.child == link.child and set(link.columns) < set(o.columns)):
        onward = Link(wider.parent, list(map(wider.key_of, link.columns)), link.parent, link.key)
        if onward in links:
            return True
    return False
