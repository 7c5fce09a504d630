"""Decides each column's kind, and which of its values a model may keep."""

import dataclasses
import datetime
import decimal
import math
import numbers
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.kinds import INTEGER, NUMBER, TIME
from jaxrfde._conditional.labels import MOST_BUCKETS
from jaxrfde._core import checks
from jaxrfde._data.gate import MIN_COUNT, Gate
from jaxrfde.tables._columns import spelled_dates
from jaxrfde.tables._columns.codecs import (
    EXACT,
    TOO_LONG,
    Codec,
    Number,
    Time,
    fit_number,
    fit_time,
)
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.holders import Holders, gate_without_keys
from jaxrfde.tables._columns.key_finding import LONE_SHARE, number_values
from jaxrfde.tables._columns.keys import KEY, Key, fit_key
from jaxrfde.tables._columns.labels import (
    CATEGORY,
    MOST_COMPARED,
    MOST_MODELLED,
    NOTABLE_SHARE,
    Category,
    free_series,
    list_labels,
    made_up,
    pool_labels,
)
from jaxrfde.tables._columns.likeness import by_likeness
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._columns.roles import IGNORE, find_roles, owners_in
from jaxrfde.tables._columns.schema import AnyCodec, LeftOut, Schema

KINDS = NUMBER, INTEGER, CATEGORY, TIME, KEY, IGNORE


class Request(NamedTuple):
    """What a caller says of a frame's columns and rows."""

    kinds: dict[Hashable, str]
    min_count: int = MIN_COUNT
    weights: np.ndarray | None = None
    wanted: tuple[Hashable, ...] = ()  # columns that must be modelled, and so are no keys
    unread: tuple[Hashable, ...] = ()  # ignored ones that are no evidence either
    earlier: Mapping[Hashable, str] = {}  # the kinds that an earlier fit guessed
    left_out: tuple[Hashable, ...] = ()  # by an earlier fit, and so by this one
    is_for_a_model: bool = True  # which may keep nothing of a column that too few hold
    rules: list[str] | None = None  # the very ones to keep; None to search


class Columns(NamedTuple):
    """A frame's modelled columns, in its own order; its keys; and what can be neither."""

    codecs: list[AnyCodec]
    x: np.ndarray
    leads: list[np.ndarray | None]  # of each column's zone on UTC
    keys: list[Key]
    holders: Holders
    left_out: list[LeftOut]

    def schema(self, library: str, order: Sequence[int]) -> Schema:
        """Of a model that takes the columns in this order."""
        codecs, places = [self.codecs[j] for j in order], np.argsort(order).tolist()
        return Schema(library, codecs, places, [], self.keys, left_out=self.left_out)


def infer_columns(frame: Frame, request: Request, group: Hashable = None) -> Columns:
    """Their kinds and labels are those of the rows that have weight."""
    declared, weights = request.kinds, _checked_weights(frame, request)
    ignored = (name for name, kind in declared.items() if kind == IGNORE)
    unread = {*request.unread, *filter(frame.is_nested, ignored)}
    cells = {name: frame.cells(name) for name in frame.names if name not in unread}
    used = {name: cells[name].at(weights > 0) for name in cells if declared.get(name) != IGNORE}
    guess = lambda name: request.earlier.get(name) or kind_of(base_codec(name), used[name])
    guessed = {name: guess(name) for name in used if name not in declared}
    roles = find_roles(cells, weights > 0, declared, guessed, list(request.wanted), group)
    owners = owners_in(frame, roles.holders, group)
    owners = np.arange(len(frame))[None] if owners is None else owners
    gate = Gate.of(owners, request.min_count, weights)

    codecs, keys, left_out = [], [], []
    for place, (name, column) in enumerate(used.items()):
        base = Codec(base_codec(name).literal, frame.dtype(name))
        kind = KEY if name in roles.keys else declared.get(name) or guessed[name]
        reason = name in guessed and _why_unusable(kind, column, gate.at(weights > 0))
        if not reason and name in guessed and kind != KEY and name in request.left_out:
            reason = "start left it out"
        if reason:
            advice = f"To model it, pass kinds={{{name!r}: 'category'}}"
            _warn(f"column {name!r} is left out, since {reason}, and is empty in samples. {advice}")
            left_out.append(LeftOut(base.literal, base.dtype, place))
            continue
        if kind == KEY:
            key = fit_key(base, cells[name], place, frame.room(name))
            keys.append(key.of_things(roles.things[name]) if name in roles.things else key)
            continue
        if kind == CATEGORY:
            codec = list_labels(base, column)
        elif kind == TIME:
            codec = fit_time(base, column)
        else:
            codec = fit_number(base, column, kind, frame)
        codecs.append(dataclasses.replace(codec, is_empty=bool(column.is_gap.all())))
    if not codecs:
        advice = "give it numbers, labels or times"
        raise ValueError(f"frame has no column that can be modelled; {advice}")

    x = np.stack([codec.encode(cells[codec.name]) for codec in codecs], 1)
    gate = gate if roles.holders else gate_without_keys(x, weights, request.min_count)
    holders, origin = Holders(gate, roles.holders), None
    most = MOST_MODELLED if request.is_for_a_model else MOST_COMPARED
    for j, codec in enumerate(codecs):
        if isinstance(codec, Category):
            codec = _without_rare_labels(codec, frame, x[:, j], gate, most)
        elif request.is_for_a_model and not gate.admits_column(x[:, j]):
            problem = f"the values are those of fewer than min_count={request.min_count} holders"
            _warn(f"in column {codec.name!r}, {problem}, so samples show gaps in their place")
            codec, x[:, j] = dataclasses.replace(codec, is_empty=True), np.nan
        if isinstance(codec, Time) and not codec.is_duration:
            origin = math.floor(gate.middle(x[:, j])[0]) if origin is None else origin
            codec = dataclasses.replace(codec, origin=origin)
        if codec is not codecs[j] and not codec.is_empty:
            x[:, j] = codec.encode(cells[codec.name])
        if isinstance(codec, Number) and not codec.is_empty:
            codec = codec.with_spellings(cells[codec.name], gate)
        codecs[j] = codec
    for j, codec in enumerate(codecs):
        if isinstance(codec, Category) and codec.core_kind > MOST_BUCKETS:
            codecs[j] = _in_order_of_likeness(codec, j, codecs, x[weights > 0])
            x[:, j] = codecs[j].encode(cells[codec.name])
    leads = [_leads(cells[codec.name]) for codec in codecs]
    return Columns(codecs, x, leads, keys, holders, left_out)


def _checked_weights(frame: Frame, request: Request) -> np.ndarray:
    for name, kind in request.kinds.items():
        checks.check_choice(f"the kind of column {name!r}", kind, KINDS)
    weights = np.ones(len(frame)) if request.weights is None else np.asarray(request.weights, float)
    if not weights.any():
        raise ValueError("weights are all 0" if len(frame) else "frame has no rows")
    return weights


def _leads(cells: Cells) -> np.ndarray | None:
    return None if cells.local is None else (cells.local - cells.values) / np.timedelta64(1, "D")


def base_codec(name: Hashable) -> Codec:
    try:
        return Codec(to_json(name), None)
    except TypeError:
        problem = f"the name of column {name!r} must be text or a number"
        raise TypeError(f"{problem}; rename it") from None


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=6)


def kind_of(base: Codec, cells: Cells) -> str:
    values = cells.known
    if values.dtype.kind in "mM":
        return TIME
    if values.dtype == object:
        types = set(map(type, values))
        for cls in types:
            if issubclass(cls, list | tuple | dict | set | np.ndarray):
                advice = f"give each part a column, or pass kinds={{{base.name!r}: 'ignore'}}"
                raise base.fault(f"holds a {cls.__name__} in a cell; {advice}")
        are = lambda wanted: bool(types) and all(issubclass(cls, wanted) for cls in types)
        if cells.is_category or bool in types:
            return CATEGORY
        if are(datetime.date | datetime.time | datetime.timedelta):
            return TIME
        if not are(numbers.Real | decimal.Decimal):
            return CATEGORY
    with np.errstate(invalid="ignore"):
        x = values.astype(float)
        is_whole = (x % 1 == 0).all() and (values.dtype.kind != "f" or (abs(x) <= EXACT).all())
    if is_whole and spelled_dates.are_dates(cells):
        return TIME
    return INTEGER if is_whole else NUMBER


def _why_unusable(kind: str, cells: Cells, gate: Gate) -> str | None:
    known = cells.known
    if kind == INTEGER and len(known) and max(int(known.max()), -int(known.min())) > EXACT:
        return TOO_LONG
    if kind != CATEGORY:
        return None
    codes = number_values(cells)
    is_lone, holders = gate.count(codes, codes.max() + 1) == 1, gate.count(codes.clip(max=0), 1)[0]
    if is_lone.sum() > 2 and holders > 2 and is_lone[codes[codes >= 0]].mean() > LONE_SHARE:
        return "nearly all its values differ, as in free text"
    return None


def _in_order_of_likeness(codec: Category, j: int, codecs: list[Any], x: np.ndarray) -> Category:
    """Any pool stays last."""
    count = len(codec.literals) - codec.pooled
    x = x[x[:, j] < count]
    others = [(x[:, k], isinstance(other, Category)) for k, other in enumerate(codecs) if k != j]
    literals = [codec.literals[i] for i in by_likeness(x[:, j].astype(int), count, others)]
    return dataclasses.replace(codec, literals=literals + codec.literals[count:])


def _without_rare_labels(
    whole: Category, frame: Frame, x: np.ndarray, gate: Gate, most: int
) -> Category:
    codes, min_count = np.where(np.isnan(x) | (gate.people == 0), -1, x).astype(int), gate.min_count
    rows = np.bincount(codes[codes >= 0], minlength=len(whole.labels))
    is_common = gate.admits(codes, len(whole.labels))
    codec = pool_labels(whole, rows, is_common, most)
    series = free_series(whole.labels) if codec.unnamed and not frame.is_closed(codec.name) else 0
    if codec.unnamed_share > NOTABLE_SHARE:
        shown = f"made-up ones, such as {made_up(series, 1)!r}," if series else "gaps"
        _warn(
            f"in column {codec.name!r}, {codec.unnamed_share:.0%} of the cells have a label with "
            f"fewer than min_count={min_count} holders, so samples show {shown} in their place"
        )
    named = set(codec.labels)
    is_listed = lambda label: min_count == 1 or isinstance(label, bool) or label in named
    return dataclasses.replace(codec, dtype=frame.dtype(codec.name, is_listed), series=series)
