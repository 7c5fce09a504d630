"""Finds what never changes within a group, and encodes a frame as its two tables."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.exemptions import Exemption
from jaxrfde._rules.protocol import EXCEPTIONS
from jaxrfde._rules.reading import bare
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.holders import Holders
from jaxrfde.tables._columns.inference import Columns, Request, infer_columns
from jaxrfde.tables._columns.key_finding import number_values
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._columns.schema import AnyCodec, Schema
from jaxrfde.tables._encoding import Encoded, check_name
from jaxrfde.tables._groups.declaring import beyond, by_table, declared_constants, start_rule
from jaxrfde.tables._groups.layout import Layout
from jaxrfde.tables._groups.ordering import arranged, order_rules, uniques_in
from jaxrfde.tables._groups.sequences import Sequences, sort_rows
from jaxrfde.tables._naming import key_prints
from jaxrfde.tables._searching import search_rules
from jaxrfde.tables._uniques import declared_uniques, without_uniques

_TELLING = 0.1  # of the groups that have a value, those that must have two to show it constant


class EncodedGroups(NamedTuple):
    layout: Layout
    sequences: Sequences
    groups: Encoded | None  # None for one series
    rows: Encoded  # without the childless


class Sources(NamedTuple):
    """What a fit needs of each row besides its cells."""

    holders: Holders
    leads: list[np.ndarray | None]  # of each column's zone on UTC
    keys: np.ndarray  # from `key_prints`

    def sorted_as(self, sequences: Sequences) -> Self:
        """Each row is given two earlier rows, which may be other doctors', say."""
        gate, rows = self.holders.gate.at(at := sequences.rows), np.arange(len(sequences.rows))
        earlier = [gate.holders[1:, rows - np.minimum(sequences.places, back)] for back in (1, 2)]
        gate = dataclasses.replace(gate, holders=np.vstack([gate.holders, *earlier]))
        leads = [None if lead is None else lead[at] for lead in self.leads]
        return type(self)(self.holders._replace(gate=gate), leads, self.keys[at])


def names_in(order: Any) -> list[Hashable]:
    """Of the columns that sort the rows: none, one or several."""
    return [] if order is None else [*order] if isinstance(order, list) else [order]


def encode_groups(table: Frame, request: Request, group: Hashable, order: Any) -> EncodedGroups:
    kinds, sorters = request.kinds, names_in(order)
    for argument, names in (("group", [group] * (group is not None)), ("order", sorters)):
        for name in names:
            check_name(argument, name, table)
    if group is not None:
        if group in sorters or kinds.get(group, KEY) != KEY:
            raise ValueError(
                f"column {group!r} is the group, so it is a key, and can be nothing else"
            )
        _check_enough(table, group, request)
        kinds = kinds | {group: KEY}
    elif not sorters:
        raise ValueError("order names no column")
    request = request._replace(kinds=kinds, wanted=(*sorters, *request.wanted))
    found = infer_columns(table, request, group)
    by, texts, constant = sorting_columns(found.codecs, sorters), request.rules, []
    sequences = sort_rows(table, group, found.x, by, found.codecs)
    if texts is not None:
        constant, texts = declared_constants(texts, found.codecs, sequences, group, by)
    elif group is not None:
        constant = [
            k for k in range(len(found.codecs)) if k not in by and _is_constant(sequences, k)
        ]
    if len(constant) == len(found.codecs):
        advice = "keep one row of each, and leave group out"
        raise ValueError(f"no column changes within a group of {group!r}; {advice}")

    schema = found.schema(table.library, range(len(found.codecs)))
    name, shared = (
        None if group is None else to_json(group),
        _shared_keys(table, found, sequences, by),
    )
    layout = Layout(schema, name, by[0] if by else None, constant, shared_keys=shared, then=by[1:])
    sequences = layout.read(table, found.x)
    if not sequences.is_child.any():
        raise ValueError(f"every group of {group!r} is one empty row; leave group out")
    layout = with_uniques(arranged(layout, sequences, texts, request.min_count), sequences, texts)
    sources = Sources(found.holders, found.leads, key_prints(table, found.holders.keys))
    sources, texts = sources.sorted_as(sequences), without_uniques(texts)
    of_groups, of_rows = (None, None) if texts is None else by_table(texts, layout)
    groups = None if group is None else _of_groups(layout, sequences, sources, of_groups)
    return EncodedGroups(
        layout, sequences, groups, encode_rows(layout, sequences, sources, of_rows)
    )


def sorting_columns(codecs: list[AnyCodec], names: list[Hashable]) -> list[int]:
    places = {codec.name: j for j, codec in enumerate(codecs) if not isinstance(codec, Category)}
    for name in (name for name in names if name not in places):
        problem = f"column {name!r} is the order, so it must hold numbers or times"
        raise ValueError(f"{problem}; convert it, or pass kinds={{{name!r}: 'time'}}")
    return [places[name] for name in dict.fromkeys(names)]


def with_uniques(layout: Layout, sequences: Sequences, texts: list[str] | None) -> Layout:
    if texts is None:
        uniques = uniques_in(layout, sequences, layout.varying)
    else:
        known = layout.schema.codecs, sequences.x, layout.varying, sequences.groups
        uniques = declared_uniques(texts, *known, group_names(layout))
    return dataclasses.replace(layout, schema=dataclasses.replace(layout.schema, uniques=uniques))


def group_names(layout: Layout) -> list[str]:
    return [] if layout.is_series else [str(layout.name)]


def encode_rows(
    layout: Layout, sequences: Sequences, sources: Sources, texts: list[str] | None
) -> Encoded:
    """`sources` are of the sorted rows."""
    rows = layout.tables(sequences)[1][is_child := sequences.is_child]
    texts = texts and [text for text in texts if text not in map(bare, start_rule(layout))]
    leads = [sources.leads[j] for j in layout.varying]
    part = _Part(layout.row_codecs(), rows, is_child, layout.targets, order_rules(layout, rows))
    found = _encoded(layout, part, sources._replace(leads=leads), texts)
    if not layout.days:
        return found
    # The calendar sets such steps. A rule from Friday's sales could send a draw to a Saturday.
    is_kept = lambda rule: rule.result != len(layout.varying) or rule in part.known.formulas
    formulas = tuple(filter(is_kept, found.rules.formulas))
    return found._replace(rules=dataclasses.replace(found.rules, formulas=formulas))


class _Part(NamedTuple):
    codecs: list[AnyCodec]
    x: np.ndarray
    at: np.ndarray  # picks the sorted rows
    targets: int
    known: Rules


def _of_groups(
    layout: Layout, sequences: Sequences, sources: Sources, texts: list[str] | None
) -> Encoded:
    codecs, x = layout.group_codecs(), layout.group_table(sequences)
    known = _childless_rules(codecs, x[sequences.lengths == 0])
    sources = sources._replace(leads=[sources.leads[j] for j in layout.constant])
    return _encoded(layout, _Part(codecs, x, sequences.starts, len(codecs), known), sources, texts)


def _encoded(layout: Layout, part: _Part, sources: Sources, texts: list[str] | None) -> Encoded:
    codecs, x, at, targets, known = part
    schema = Schema(layout.schema.library, codecs, list(range(len(codecs))), [], [])
    leads = [None if lead is None else lead[at] for lead in sources.leads]
    # What summarises the earlier rows is in no rule.
    searched, holders = slice(layout.previous_columns.stop), sources.holders.at(at)
    texts = texts and beyond(texts, known, codecs)
    rules = search_rules(codecs[searched], x[:, searched], holders, targets, texts, known)
    leads += [None] * (len(codecs) - len(leads))
    return Encoded(schema, x, leads, targets, holders, rules, sources.keys[at])


def _check_enough(table: Frame, group: Hashable, request: Request) -> None:
    """Or no label would have enough holders, and every number would be that of a few."""
    codes = number_values(table.cells(group))
    is_short = request.is_for_a_model and (codes >= 0).all() and len(codes)
    if is_short and (count := codes.max() + 1) < request.min_count:
        problem = f"column {group!r} has {count} group(s), fewer than min_count={request.min_count}"
        raise ValueError(
            f"{problem}; if they need no protection, as stores don't, pass min_count=1"
        )


def _shared_keys(table: Frame, found: Columns, sequences: Sequences, by: list[int]) -> list[int]:
    keys = (number_values(table.cells(key.name))[sequences.rows] for key in found.keys)
    is_shared = lambda codes: (codes == codes[sequences.starts][sequences.groups]).all()
    is_childless = np.isnan(sequences.x[:, by]).any(1)
    return [i for i, key in enumerate(keys) if is_shared(key) and (key[is_childless] >= 0).all()]


def _is_constant(sequences: Sequences, j: int) -> bool:
    """Gaps don't count, nor do a few groups, unless they are much of what varies at all."""
    x, firsts, groups = sequences.x[:, j], sequences.first_known(j), sequences.groups
    known = np.bincount(groups, ~np.isnan(x))
    changes = len(np.unique(groups[abs(x - firsts[groups]) > 0]))
    counts = np.unique(firsts[known > 0], return_counts=True)[1]
    is_shown = (known > 1).sum() >= _TELLING * ((known > 0) & (sequences.lengths > 1)).sum()
    unusual = counts.sum() - counts.max(initial=0)
    return is_shown and changes <= min(EXCEPTIONS * (known > 1).sum(), unusual / 20)


def _childless_rules(codecs: list[AnyCodec], childless: np.ndarray) -> Rules:
    """A column that no childless group has is empty where the last one, the length, is 0."""
    length, rules = len(codecs) - 1, []
    for j, codec in enumerate(codecs[:length]):
        if len(childless) and np.isnan(childless[:, j]).all() and not codec.is_empty:
            step = codec.step or float(isinstance(codec, Category))
            rules.append(Exemption(j, step, (length,), None, ((-0.5, 0.5),)))
    return Rules(tuple(rules))
