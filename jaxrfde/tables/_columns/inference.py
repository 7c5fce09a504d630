"""Decides each column's kind, and makes its codec."""

import dataclasses
import datetime
import decimal
import numbers
import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxrfde._chains.kinds import INTEGER, NUMBER, TIME
from jaxrfde._data.steps import round_step
from jaxrfde.tables._columns import spelled_dates
from jaxrfde.tables._columns.codecs import (
    EXACT,
    Codec,
    Number,
    Time,
    as_single,
    as_times,
    common_offset,
    form_of,
    ticks_a_day,
)
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.holders import Owners, common_labels, find_owners
from jaxrfde.tables._columns.key_finding import LONE_SHARE, find_keys, number_values
from jaxrfde.tables._columns.keys import KEY, Key, fit_key
from jaxrfde.tables._columns.labels import CATEGORY, Category, list_labels, pool_labels
from jaxrfde.tables._columns.literals import to_json
from jaxrfde.tables._columns.schema import AnyCodec

IGNORE = "ignore"
KINDS = NUMBER, INTEGER, CATEGORY, TIME, KEY, IGNORE
_STEPS_A_DAY = [1, 24, 48, 96, 288, 1440, *(86400 * 1000**k for k in range(4))]
_REPEATED = 0.95  # distinct values for each cell, below which a key may name groups
_NOTABLE_SHARE = 0.1  # of a column's cells, whose labels can't be dropped without a word


class Columns(NamedTuple):
    """A frame's modelled columns, in its own order; and its keys."""

    codecs: list[AnyCodec]
    x: np.ndarray
    leads: list[np.ndarray | None]  # of each column's zone on UTC
    keys: list[Key]
    owners: Owners | None


def infer_columns(
    frame: Frame,
    kinds: dict[Hashable, str],
    wanted: list[Any],
    weights: np.ndarray,
    min_count: int,
    group: Hashable = None,
) -> Columns:
    """From the rows that have weight. The `wanted` columns are not guessed to be keys."""
    cells = {name: frame.cells(name) for name in frame.names if kinds.get(name) != IGNORE}
    used = {name: own.at(weights > 0) for name, own in cells.items()}
    guessed = {name: kind_of(_base(name), own) for name, own in used.items() if name not in kinds}
    for name in find_keys(used, [name for name in guessed if name not in wanted]):
        advice = f"To model it, pass kinds={{{name!r}: {guessed.pop(name)!r}}}"
        codes = number_values(used[name])
        if group is None and codes.max() + 1 < _REPEATED * (codes >= 0).sum():
            advice += f"; to keep the rows that share it together, pass group={name!r}"
        _warn(f"column {name!r} is a key, so it is not modelled, and samples make it up. {advice}")
        kinds = kinds | {name: KEY}
    owners = find_owners(
        {name: own for name, own in cells.items() if kinds.get(name) == KEY}, group
    )
    owner_of = np.arange(len(frame)) if owners is None else owners.joined

    codecs, keys, origin = [], [], None
    for name, own in used.items():
        kind = kinds.get(name) or guessed[name]
        if name in guessed and (reason := _why_unusable(kind, own, owner_of[weights > 0])):
            advice = f"To model it, pass kinds={{{name!r}: 'category'}}"
            _warn(f"column {name!r} is left out, since {reason}. {advice}")
            continue
        base = Codec(_base(name).literal, frame.dtype(name))
        if kind == KEY:
            keys.append(fit_key(base, cells[name], len(codecs) + len(keys), frame.room(name)))
            continue
        if kind == CATEGORY:
            codec = list_labels(base, own)
        elif kind == TIME:
            codec = _time(base, own, origin)
            origin = origin if codec.is_duration else codec.origin
        else:
            codec = _number(base, own, kind, frame)
        codecs.append(dataclasses.replace(codec, is_empty=bool(own.is_gap.all())))
    if not codecs:
        raise ValueError(
            "frame has no column that can be modelled; give it numbers, labels or times"
        )

    x = np.stack([codec.encode(cells[codec.name]) for codec in codecs], 1)
    sizes = {j: len(own.labels) for j, own in enumerate(codecs) if isinstance(own, Category)}
    for j, is_common in common_labels(x, sizes, weights, owners, min_count).items():
        codecs[j] = _without_rare_labels(codecs[j], frame, x[weights > 0, j], is_common, min_count)
        x[:, j] = codecs[j].encode(cells[codecs[j].name])
    return Columns(codecs, x, [_leads(cells[codec.name]) for codec in codecs], keys, owners)


def _leads(cells: Cells) -> np.ndarray | None:
    return None if cells.local is None else (cells.local - cells.values) / np.timedelta64(1, "D")


def _base(name: Hashable) -> Codec:
    try:
        return Codec(to_json(name), None)
    except TypeError:
        raise TypeError(
            f"the name of column {name!r} must be text or a number; rename it"
        ) from None


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=7)


def kind_of(base: Codec, cells: Cells) -> str:
    values = cells.values[~cells.is_gap]
    if values.dtype.kind in "mM":
        return TIME
    if values.dtype == object:
        types = set(map(type, values))
        for own in types:
            if issubclass(own, list | tuple | dict | set | np.ndarray):
                advice = f"give each part a column, or pass kinds={{{base.name!r}: 'ignore'}}"
                raise base.fault(f"holds a {own.__name__} in a cell; {advice}")
        are = lambda wanted: bool(types) and all(issubclass(own, wanted) for own in types)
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


def _why_unusable(kind: str, cells: Cells, owners: np.ndarray) -> str | None:
    known = cells.known
    if kind == INTEGER and len(known) and max(int(known.max()), -int(known.min())) > EXACT:
        return "integers beyond 2⁵³ would lose digits"
    if kind != CATEGORY:
        return None
    codes = number_values(cells)
    codes, owners = codes[codes >= 0], owners[codes >= 0]
    holders = np.bincount(np.unique(owners * len(codes) + codes) % max(len(codes), 1))
    is_lone = holders == 1
    if is_lone.sum() > 2 and len(set(owners)) > 2 and is_lone[codes].mean() > LONE_SHARE:
        return "nearly all its values differ, as in free text"
    return None


def _without_rare_labels(
    whole: Category, frame: Frame, codes: np.ndarray, is_common: np.ndarray, min_count: int
) -> Category:
    rows = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(whole.labels))
    codec = pool_labels(whole, rows, is_common)
    if codec.unnamed_share > _NOTABLE_SHARE:
        shown = "commoner labels" if len(codec.labels) else "gaps"
        _warn(
            f"in column {codec.name!r}, {codec.unnamed_share:.0%} of the cells have a label with "
            f"fewer than min_count={min_count} holders, so samples show {shown} in their place"
        )
    named = set(codec.labels)
    is_listed = lambda label: min_count == 1 or isinstance(label, bool) or label in named
    return dataclasses.replace(codec, dtype=frame.dtype(codec.name, is_listed))


def _number(base: Codec, cells: Cells, kind: str, frame: Frame) -> Number:
    values, room = cells.values, list(map(float, frame.room(base.name)))
    room = [max(room[0], -EXACT), min(room[1], EXACT)] if values.dtype.kind in "iu" else room
    codec = Number(
        base.literal, base.dtype, kind, 0, form_of(cells), room, frame.decimals(base.name), 0
    )
    x = codec.encode(cells)
    for is_bad, problem in (
        (np.isinf(x), "replace it with a gap or a finite number"),
        (abs(x) > 1e37, "that is too large, so rescale the column"),
        (
            (np.nan_to_num(x) % 1 != 0) & (kind == INTEGER),
            "that is not whole, so make its kind 'number'",
        ),
        (
            (abs(x) > EXACT) & (kind == INTEGER),
            "integers beyond 2⁵³ would lose digits, so make its kind 'category' or 'ignore'",
        ),
    ):
        if is_bad.any():
            raise base.fault(f"has {x[is_bad][0]} in row {is_bad.argmax()}; {problem}")
    is_whole = kind == INTEGER or values.dtype.kind in "iu"
    some = np.unique(x[~np.isnan(x)][:4096])
    # A short number, such as 0.25, is a float32 by chance.
    was_single = (some % 2.0**-10).any() and np.allclose(as_single(some, 17), some, 1e-13, 0)
    digits = 0 if not was_single else 17 if (as_single(some, 17) == some).all() else 15
    step = round_step(x.astype(np.float32) if digits or values.dtype == np.float32 else x, is_whole)
    digits *= bool(step) and values.dtype != np.float32
    return dataclasses.replace(codec, step=float(f"{step:.3g}"), single_digits=digits)


def _time(base: Codec, cells: Cells, origin: int | None) -> Time:
    if cells.is_gap.all() and cells.values.dtype.kind not in "mM":
        raise base.fault("has no times; change its kind")
    times, is_zoned = as_times(base, cells)
    ticks, a_day = times[~cells.is_gap].astype(np.int64), ticks_a_day(times.dtype)
    step = next(a_day // count for count in _STEPS_A_DAY if not (ticks % (a_day // count)).any())
    if times.dtype.kind == "m":
        origin = 0
    elif origin is None:
        origin = int(np.median(ticks) // a_day) if len(ticks) else 0
    unit, form = times.dtype.name, form_of(cells)
    return Time(
        base.literal,
        base.dtype,
        unit,
        origin,
        step,
        form,
        is_zoned,
        common_offset(cells),
        spelled_dates.length(cells),
    )
