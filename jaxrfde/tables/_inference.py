"""Decides each column's kind, and makes its codec."""

import collections
import dataclasses
import datetime
import decimal
import numbers
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxrfde._mixed.kinds import INTEGER, NUMBER, TIME
from jaxrfde._mixed.rows import column_step
from jaxrfde.tables._codecs import (
    CATEGORY,
    AnyCodec,
    Category,
    Codec,
    Number,
    Time,
    as_objects,
    as_times,
    ticks_a_day,
)
from jaxrfde.tables._frames import Cells, Frame
from jaxrfde.tables._literals import to_json

IGNORE = "ignore"
KINDS = NUMBER, INTEGER, CATEGORY, TIME, IGNORE
MOST_LABELS = 1000
_LONE_SHARE = 0.7  # of rows with a label of their own, past which a column is a key or free text
_EXACT = 2**53
_STEPS_A_DAY = [1, 24, 48, 96, 288, 1440, *(86400 * 1000**k for k in range(4))]


def infer_codecs(
    frame: Frame, kinds: dict[Hashable, str], rows: Any
) -> list[tuple[AnyCodec, np.ndarray, np.ndarray | None]]:
    """Each usable column's codec, from these rows; its encoded values; its zone's lead on UTC."""
    found, origin = [], None
    for name in frame.names:
        if kinds.get(name) == IGNORE:
            continue
        cells = frame.cells(name)
        own = Cells(*(a[rows] if isinstance(a, np.ndarray) else a for a in cells))  # pyright: ignore[reportArgumentType]
        try:
            base = Codec(to_json(name), None)
        except TypeError:
            raise TypeError(
                f"the name of column {name!r} must be text or a number; rename it"
            ) from None
        kind = kinds.get(name) or kind_of(base, own)
        if name not in kinds and (reason := _why_unusable(kind, own)):
            advice = f"To model it, pass kinds={{{name!r}: 'category'}}"
            warnings.warn(f"column {name!r} is left out, since {reason}. {advice}", stacklevel=5)
            continue
        base = Codec(base.literal, frame.dtype(name))
        codec = (
            _category(base, own)
            if kind == CATEGORY
            else _time(base, own, origin)
            if kind == TIME
            else _number(base, own, kind)
        )
        codec = dataclasses.replace(codec, is_empty=bool(own.is_gap.all()))
        if isinstance(codec, Time) and not codec.is_duration:
            origin = codec.origin
        leads = (
            None if cells.local is None else (cells.local - cells.values) / np.timedelta64(1, "D")
        )
        found.append((codec, codec.encode(cells), leads))
    return found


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
        is_whole = (x % 1 == 0).all() and (values.dtype.kind != "f" or (abs(x) <= _EXACT).all())
    return INTEGER if is_whole else NUMBER


def _why_unusable(kind: str, cells: Cells) -> str | None:
    values = cells.values[~cells.is_gap]
    if kind == INTEGER and len(values) and max(int(values.max()), -int(values.min())) > _EXACT:
        return "integers beyond 2⁵³ would lose digits"
    if kind == CATEGORY and len(values) > 2:
        lone = sum(count == 1 for count in collections.Counter(values).values())
        if lone > _LONE_SHARE * len(values):
            return "nearly all its values differ, as in a key or free text"
    return None


def _category(base: Codec, cells: Cells) -> Category:
    try:
        counts = collections.Counter(as_objects(cells)[~cells.is_gap])
        labels = sorted(counts, key=lambda label: (type(label).__name__, label))
        pooled = len(labels) - MOST_LABELS + 1 if len(labels) > MOST_LABELS else 0
        labels = sorted(labels, key=lambda label: -counts[label]) if pooled else labels
        return Category(base.literal, base.dtype, list(map(to_json, labels)), pooled)
    except TypeError as error:
        advice = f"convert it to text, or pass kinds={{{base.name!r}: 'ignore'}}"
        raise base.fault(f"has labels that can't be saved ({error}); {advice}") from None


def _number(base: Codec, cells: Cells, kind: str) -> Number:
    values, room = cells.values, [-np.inf, np.inf]
    x = Number(base.literal, None, kind, 0, "native", room).encode(cells)
    for is_bad, problem in (
        (np.isinf(x), "replace it with a gap or a finite number"),
        (abs(x) > 1e37, "that is too large, so rescale the column"),
        (
            (np.nan_to_num(x) % 1 != 0) & (kind == INTEGER),
            "that is not whole, so make its kind 'number'",
        ),
        (
            (abs(x) > _EXACT) & (kind == INTEGER),
            "integers beyond 2⁵³ would lose digits, so make its kind 'category' or 'ignore'",
        ),
    ):
        if is_bad.any():
            raise base.fault(f"has {x[is_bad][0]} in row {is_bad.argmax()}; {problem}")
    form = "native"
    if values.dtype == object:
        first = next(iter(values[~cells.is_gap]), None)
        form = (
            "text"
            if isinstance(first, str)
            else "Decimal"
            if isinstance(first, decimal.Decimal)
            else "object"
        )
    if values.dtype.kind in "iu":
        room = [
            float(max(np.iinfo(values.dtype).min, -_EXACT)),
            float(min(np.iinfo(values.dtype).max, _EXACT)),
        ]
    is_whole = kind == INTEGER or values.dtype.kind in "iu"
    step = column_step(x.astype(np.float32) if values.dtype == np.float32 else x, is_whole)
    return Number(base.literal, base.dtype, kind, float(f"{step:.3g}"), form, room)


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
    first: Any = cells.values[~cells.is_gap][0] if cells.values.dtype == object else None
    forms = {
        "text": str,
        "datetime": datetime.datetime,
        "date": datetime.date,
        "time": datetime.time,
        "timedelta": datetime.timedelta,
    }
    form = next((name for name, cls in forms.items() if isinstance(first, cls)), "native")
    return Time(base.literal, base.dtype, times.dtype.name, origin, step, form, is_zoned)
