"""The kinds of one table's columns, apart from its links; and the order of its rows."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde._chains.kinds import INTEGER
from jaxrfde._data.gate import Gate
from jaxrfde._rules.table import DATE
from jaxrfde.tables._columns import vocabulary
from jaxrfde.tables._columns.codecs import Time
from jaxrfde.tables._columns.dtypes import make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import Request, infer_columns, kind_of
from jaxrfde.tables._columns.key_finding import MANY, Column, number_values
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.labels import CATEGORY, Category
from jaxrfde.tables._columns.roles import IGNORE
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._database.asking import Asked, about
from jaxrfde.tables._database.choices import with_kept_labels
from jaxrfde.tables._database.links import Frames, Link, names_of, places_of, row_codes
from jaxrfde.tables._database.plan import Node
from jaxrfde.tables._groups.encoding import Sources, sorting_columns
from jaxrfde.tables._naming import key_prints
from jaxrfde.tables._rules import sort_of

_MOST_KEPT_COLUMNS, _MOST_KEPT_LABELS = 12, 64  # of a kept table, that others are given
_SORTED = 0.99  # of the steps from row to row within an owner
_FILLER = "(a constant)"  # so that a table of keys alone has a column to infer


class View(Frame):
    """Some of a frame's columns, and others beside them."""

    def __init__(self, frame: Frame, names: list[Hashable], added: dict[str, np.ndarray]) -> None:
        vars(self).update(vars(frame))
        self.names, self._added = [*names, *added], added

    def _series(self, name: Hashable) -> Any:
        if name not in self._added:
            return super()._series(name)
        return nw.from_native(make_column(self.library, self._added[str(name)]), series_only=True)


def with_columns(
    node: Node, frames: Frames, keys: list[list[str]], subjects: np.ndarray | None, asked: Asked
) -> tuple[Node, Sources]:
    """`keys` must be unique, and `subjects` numbers the holders, if other tables have them."""
    frame, declared = frames[node.name], asked.kinds[node.name]
    chosen = {
        name: choice.link for choice in node.choices if not choice.agrees for name in choice.names
    }
    chosen = {name: link for name, link in chosen.items() if node.supplier(name) == link}
    names = [name for name in names_of(frame) if name in chosen or not node.supplier(name)]
    for name in (name for name, kind in declared.items() if kind == IGNORE and node.supplier(name)):
        raise ValueError(
            f"kinds ignores {node.name}.{name}, but that is in a link; leave the link out"
        )
    # A link's columns take their values from its parent.
    declared = {
        name: kind
        for name, kind in declared.items()
        if name in names and (name not in chosen or kind != KEY)
    }
    made_up = _made_up(node, frame, keys, declared)
    guessed = {name: CATEGORY for name, link in chosen.items() if not _is_a_time(frame, name, link)}
    guessed |= {name: CATEGORY for name in names if _names_a_kind(node.name, name, frame, subjects)}
    kinds = {
        frame.find(name): kind
        for name, kind in (guessed | declared | dict.fromkeys(made_up, KEY)).items()
    }
    wanted = {
        *chosen,
        *asked.bounds[node.name],
        *asked.orders.get(node.name, ()),
        *(n for key in keys for n in key),
    }
    wanted = tuple(frame.find(name) for name in names if name in wanted and name not in made_up)
    added, group = {_FILLER: np.zeros(len(frame))}, None if subjects is None else "(the subject)"
    if group is not None and subjects is not None:
        added[group], kinds[group] = subjects, KEY
    view = View(frame, list(map(frame.find, names)), added)
    request = Request(kinds, asked.min_count, wanted=wanted, is_for_a_model=asked.is_for_a_model)
    with about(node.name, (*chosen, _FILLER)):
        found = infer_columns(view, request, group)

    def with_keys(codec: AnyCodec) -> AnyCodec:
        if (link := chosen.get(name := str(codec.name))) is None or not isinstance(codec, Category):
            return codec
        return with_kept_labels(
            codec, frame.cells(name), frames[link.parent].cells(link.key_of(name))
        )

    own_keys = [key for key in found.keys if key.name != group]
    own_keys = [
        dataclasses.replace(key, things=0) if str(key.name) in made_up else key for key in own_keys
    ]
    codecs = list(map(with_keys, found.codecs[:-1]))
    node = dataclasses.replace(node, codecs=codecs, shown=len(codecs), keys=own_keys)
    node = dataclasses.replace(node, sorters=_sorters(node, frames, asked.orders.get(node.name)))
    return node, Sources(found.holders, found.leads[:-1], key_prints(view, found.holders.keys))


def kept_codecs(name: str, frame: Frame, kinds: dict[str, str]) -> list[AnyCodec]:
    """Of the columns that the rows which choose from this table are given."""
    names = [column for column in frame.names if not frame.is_nested(column)]
    request = Request({frame.find(column): kind for column, kind in kinds.items()}, 1)
    if not len(frame):
        return []
    with about(name, tuple(names)):  # pyright: ignore[reportArgumentType]
        codecs = infer_columns(View(frame, names, {_FILLER: np.zeros(len(frame))}), request).codecs
    is_long = lambda codec: isinstance(codec, Category) and codec.core_kind > _MOST_KEPT_LABELS
    return [codec for codec in codecs[:-1] if not (is_long(codec) or codec.is_empty)][
        :_MOST_KEPT_COLUMNS
    ]


def with_origin(codecs: list[AnyCodec], origin: int) -> list[AnyCodec]:
    """So that the dates of all the tables can be compared."""
    return [
        dataclasses.replace(c, origin=origin) if sort_of(c) == DATE and isinstance(c, Time) else c
        for c in codecs
    ]


def _made_up(
    node: Node, frame: Frame, keys: list[list[str]], declared: dict[str, str]
) -> list[str]:
    """A key's one column. Of several, a line's number or a day is modelled, but an id is not."""
    found = []
    for key in keys:
        own = [name for name in key if not node.supplier(name) and declared.get(name, KEY) == KEY]
        is_time = lambda name: (
            kind_of(node.columns[0], frame.cells(name)) not in (INTEGER, CATEGORY)
        )
        is_id = lambda name: (
            vocabulary.names_an_identifier(words := vocabulary.words_in(name)) or words[0] == "id"
        )
        is_many = lambda name: row_codes([frame.cells(name)]).max() + 1 > len(frame) / 2
        found += [
            name
            for name in own
            if not is_time(name) and (len(key) == 1 or (is_id(name) and is_many(name)))
        ]
    return found


def _names_a_kind(table: str, name: str, frame: Frame, subjects: np.ndarray | None) -> bool:
    """A bare `name` is that of the table's things. A badge's is a label, but a doctor's is not."""
    words = [word.removesuffix("s") for word in vocabulary.words_in(table)]
    if (
        subjects is None
        or vocabulary.words_in(name) != ["name"]
        or vocabulary.is_about_people(words)
    ):
        return False
    if frame.is_nested(name) or Column(name, cells := frame.cells(name)).is_personal:
        return False
    codes = number_values(cells)
    holders = Gate.of(subjects[None], MANY, np.ones(len(codes))).count(codes, codes.max() + 2)
    return bool(np.mean(holders[codes] >= MANY) > 0.5)


def _is_a_time(frame: Frame, name: str, link: Link) -> bool:
    """As the year in a key of a year and a team is. Other keys are labels."""
    known = frame.cells(name).known
    if len(link.key) == 1 or known.dtype == object or not len(known):
        return known.dtype.kind == "M"
    return known.dtype.kind == "M" or _are_years(known)


def _are_years(x: np.ndarray) -> bool:
    return bool(x.min() >= 1500 and x.max() <= 2200)


def _sorters(node: Node, frames: Frames, declared: list[str] | None) -> list[str]:
    """The first time that every row has, or a number that the rows are sorted by; and any counter
    that breaks its ties.
    """
    frame = frames[node.name]
    if declared:
        with about(node.name):
            sorting_columns(node.codecs, list(map(frame.find, declared)))
            if node.owner is None or any(frame.cells(name).is_gap.any() for name in declared):
                raise ValueError(
                    f"order sorts the rows of each owner, so {declared} need one, and no gaps"
                )
    if declared is not None or node.owner is None or node.leader is not None:
        return declared or []
    owners = places_of(node.owner, frames)
    rows = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
    if not (is_pair := np.diff(owners[rows]) == 0).any():
        return []
    columns = {
        name: c.encode(frame.cells(name))
        for name, c in zip(node.names, node.codecs, strict=True)
        if not isinstance(c, Category)
    }
    steps = {
        name: np.diff(x[rows])[is_pair] for name, x in columns.items() if not np.isnan(x).any()
    }
    steps = {name: each for name, each in steps.items() if each.any()}
    dates = sorted(
        (n for n in steps if sort_of(node.codec(n)) == DATE),
        key=lambda n: columns[n].mean() + node.codec(n).origin,
    )
    is_sorted = lambda each: len(each) >= 20 and np.mean(each >= 0) >= _SORTED
    wholes = [name for name in steps if node.codec(name).kind == INTEGER]
    counters = [
        name for name in wholes if is_sorted(steps[name]) and np.mean(steps[name] > 0) > 0.5
    ]
    is_year = lambda name: "year" in vocabulary.words_in(name) and _are_years(columns[name])
    if (first := next(iter([*dates, *filter(is_year, wholes), *counters]), None)) is None:
        return []
    breaks_ties = lambda name: (
        is_sorted(tied := steps[name][steps[first] == 0]) and np.mean(tied > 0) >= _SORTED
    )
    return [first, *[name for name in wholes if name != first and breaks_ties(name)][:1]]
