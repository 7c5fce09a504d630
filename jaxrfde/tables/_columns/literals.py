"""Labels and names as JSON, so that a model saves without pickle."""

import datetime
import decimal
import importlib
import uuid
from typing import Any

import numpy as np

_PARSERS = {
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
}
_PANDAS_PARTS = {"Interval": ("left", "right", "closed"), "Period": ("start_time", "freqstr")}


def to_json(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    kind = type(value).__name__
    if isinstance(value, str | int | float):
        return value
    if kind in (*_PARSERS, "Timestamp", "Timedelta"):
        return [kind, str(value)]
    if kind in _PANDAS_PARTS:
        return [kind, *(to_json(getattr(value, part)) for part in _PANDAS_PARTS[kind])]
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    raise TypeError(f"holds a {kind}")


def from_json(literal: Any) -> Any:
    if not isinstance(literal, list):
        return literal
    kind, *parts = literal
    if kind == "bytes":
        return bytes.fromhex(*parts)
    if kind in _PARSERS:
        return _PARSERS[kind](*parts)
    if kind not in (*_PANDAS_PARTS, "Timestamp", "Timedelta"):
        raise ValueError(f"a label has the unknown type {kind!r}")
    return getattr(importlib.import_module("pandas"), kind)(*map(from_json, parts))
