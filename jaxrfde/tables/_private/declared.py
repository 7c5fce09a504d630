"""What is public about a column: its name, its dtype, and what the caller says of it."""

import dataclasses
import json
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from jaxrfde._chains.kinds import INTEGER, NUMBER, TIME
from jaxrfde._core import checks
from jaxrfde.tables._columns.codecs import EXACT, Codec, Number, Time, ticks_a_day
from jaxrfde.tables._columns.dtypes import describe_dtype, make_column
from jaxrfde.tables._columns.frames import Frame
from jaxrfde.tables._columns.inference import KINDS, base_codec
from jaxrfde.tables._columns.keys import KEY, Key
from jaxrfde.tables._columns.labels import CATEGORY, Category, free_series
from jaxrfde.tables._columns.roles import IGNORE
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._private import curator

AUTO = "auto"  # the kind of text whose cells vote on what it is
_ROUND_STEPS = [float(f"{m}e{k}") for k in range(6, -7, -1) for m in (5, 1)]
_STEPS_A_DAY = 1, 24, 48, 96, 288, 1440, 86_400, 86_400_000
_FIRST_KEY = 10**9
_MICROSECONDS = "datetime64[us]"


class Declared(NamedTuple):
    codecs: list[AnyCodec]  # without labels or steps
    undecided: list[Hashable]  # whose codecs are categories until the vote
    keys: list[Key]


def declare(frame: Frame, kinds: Mapping[Hashable, str]) -> Declared:
    for name, kind in kinds.items():
        checks.check_choice(f"the kind of column {name!r}", kind, (*KINDS, AUTO))
    codecs, keys = [], []
    for place, name in enumerate(name for name in frame.names if kinds.get(name) != IGNORE):
        base, dtype = base_codec(name), frame.portable_dtype(name)
        if dtype.is_nested():
            advice = f"give each part a column, or pass kinds={{{name!r}: 'ignore'}}"
            raise base.fault(f"holds lists or records; {advice}")
        base = dataclasses.replace(base, dtype=frame.dtype(name))
        kind = kinds.get(name, AUTO)
        if kind == KEY:
            keys.append(_key(base, dtype, place))
        else:
            codecs.append(_codec(frame, base, _kind_of(dtype) if kind == AUTO else kind))
    if keys[1:]:
        advice = "keep the one that names a person, and make the others' kind 'ignore'"
        raise ValueError(
            f"epsilon protects the holders of one key, but kinds has several; {advice}"
        )
    if not codecs:
        raise ValueError("frame has no column that can be modelled")
    is_text = lambda name: _is_loose(frame.portable_dtype(name))
    return Declared(codecs, [name for name in kinds if kinds[name] == AUTO and is_text(name)], keys)


def as_voted(codec: AnyCodec, reading: str) -> AnyCodec:
    """Numbers and dates then come out as such, in the library's own dtypes."""
    if reading == curator.NUMBER:
        return Number(codec.literal, None, NUMBER, 0, "native", [-np.inf, np.inf], None, 0)
    if reading == curator.DATE:
        return Time(codec.literal, None, _MICROSECONDS, 0, 1, "native", False, 0, 0)
    return codec


def reading_of(codec: AnyCodec) -> str:
    if isinstance(codec, Time):
        return curator.DURATION if codec.is_duration else curator.DATE
    return curator.LABEL if isinstance(codec, Category) else curator.NUMBER


def may_have_gaps(codec: AnyCodec) -> bool:
    """NumPy's integers and flags can't."""
    return not re.fullmatch(r"u?int\d+|bool", str(codec.dtype))


def possible_steps(codec: Number | Time) -> tuple[list[float], float]:
    """From the largest down; and the one to take if the counts don't say."""
    if isinstance(codec, Time):
        steps = [1 / count for count in _STEPS_A_DAY if count <= ticks_a_day(codec.unit)]
        return steps, steps[-1] if codec.is_duration else 1.0
    least = 1.0 if codec.kind == INTEGER else 0.0
    least = least if codec.decimals is None else max(least, float(f"1e-{codec.decimals}"))
    return [step for step in _ROUND_STEPS if step >= least], least


def with_step(codec: Number | Time, step: float) -> Number | Time:
    if isinstance(codec, Time):
        form = "date" if codec.form == "datetime" and step == 1 else codec.form
        ticks = round(step * ticks_a_day(codec.unit))
        return dataclasses.replace(codec, ticks=max(ticks, 1), form=form)
    kind = INTEGER if codec.dtype is None and step >= 1 else codec.kind
    return dataclasses.replace(codec, step=step, kind=kind)


def with_labels(
    codec: Category, frame: Frame, labels: list[str], unnamed: int, share: float
) -> Category:
    """Its dtype lists these alone, and in their own order unless it is an ordered one."""
    codec = dataclasses.replace(codec, literals=[*map(json.loads, labels)])
    if is_closed := frame.is_closed(codec.name):
        dtype = frame.dtype(codec.name, set(codec.labels).__contains__)
    else:
        column = make_column(frame.library, codec.labels, codec.dtype)
        dtype = describe_dtype(column) if labels and codec.dtype != "object" else codec.dtype
    is_text = _is_loose(frame.portable_dtype(codec.name)) and not labels
    series = 0 if is_closed or not unnamed else free_series(codec.labels) or int(is_text)
    pool = {"unnamed": unnamed, "unnamed_share": float(f"{share:.2g}"), "series": series}
    return dataclasses.replace(codec, dtype=dtype, **pool)


def _is_loose(dtype: Any) -> bool:
    """Text, or pandas' objects, which only their cells would tell from text."""
    return dtype in (nw.String, nw.Object)


def _kind_of(dtype: Any) -> str:
    if dtype.is_temporal():
        return TIME
    return INTEGER if dtype.is_integer() else NUMBER if dtype.is_numeric() else CATEGORY


def _codec(frame: Frame, base: Codec, kind: str) -> AnyCodec:
    dtype, loose = frame.portable_dtype(base.name), base.dtype == "object"
    if kind == CATEGORY:
        labels = [False, True] if dtype == nw.Boolean else []
        return Category(base.literal, base.dtype, labels, 0, 0, 0.0)
    if not _is_loose(dtype) and (_kind_of(dtype) == TIME) != (kind == TIME):
        raise base.fault(f"has the dtype {dtype}, so with epsilon it can't be a {kind}; convert it")
    if kind != TIME:
        room = list(map(float, frame.room(base.name)))
        room = [max(room[0], -EXACT), min(room[1], EXACT)] if kind == INTEGER else room
        form = "object" if loose else "text" if dtype == nw.String else "native"
        form = "Decimal" if isinstance(dtype, nw.Decimal) else form
        return Number(base.literal, base.dtype, kind, 0, form, room, frame.decimals(base.name), 0)
    is_duration = dtype in (nw.Duration, nw.Time)
    unit = f"{'timedelta' if is_duration else 'datetime'}64[{getattr(dtype, 'time_unit', 'us')}]"
    forms = {nw.Date: "date", nw.Time: "time", nw.String: "text"}
    form = "datetime" if loose else next((f for k, f in forms.items() if dtype == k), "native")
    is_zoned = bool(getattr(dtype, "time_zone", None))
    return Time(base.literal, base.dtype, unit, 0, 1, form, is_zoned, 0, 0)


def _key(base: Codec, dtype: Any, place: int) -> Key:
    """Real keys can't be avoided, since they are not looked at."""
    if dtype.is_numeric():
        return Key(
            base.literal, base.dtype, place, "number", "", [[_FIRST_KEY, EXACT - _FIRST_KEY]]
        )
    if _kind_of(dtype) == TIME or dtype == nw.Boolean:
        raise base.fault("can't be a key, which is text or a whole number; make its kind 'ignore'")
    if dtype == nw.Binary:
        return Key(base.literal, base.dtype, place, "bytes", "0000000000008000", [])
    return Key(base.literal, base.dtype, place, "text", "synthetic-", [])
