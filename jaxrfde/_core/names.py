"""Matches a data frame's columns to a model's by name, and its rows to another argument's."""

import re
import warnings
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
Names = tuple[str, ...]


def names_of(x: Any) -> Names | None:
    """Of a pandas, Polars or Arrow table, unless they repeat, or are just 0, 1, 2 and so on."""
    labels = _labels(x)
    if labels is None or labels == list(range(len(labels))):
        return None
    names = tuple(map(str, labels))
    return names if len(set(names)) == len(names) else None


def in_order(name: str, x: Any, names: Names | None) -> Any:
    """The columns of `x` that have these names. An array is left as it is."""
    places = find_places(name, x, names)
    if places is None:
        return x
    if hasattr(x, "iloc"):
        return x.iloc[places] if x.ndim == 1 else x.iloc[:, places]
    return x.select(places) if hasattr(x, "column_names") else x[:, places]


def find_places(name: str, x: Any, names: Names | None) -> list[int] | None:
    """Where each of the names is among the columns of `x`; or `None`, to match by position."""
    if names is None:
        return None
    is_one_row = hasattr(x, "iloc") and x.ndim == 1 and len(names) > 1
    labels = list(x.index) if is_one_row else _labels(x)
    if labels is None:
        return None
    given = list(map(str, labels))
    if not set(given) & set(names) and len(given) == len(names):
        if labels != list(range(len(labels))):
            message = f"{name} has none of the model's columns, {names}, so they match by position"
            warnings.warn(message, stacklevel=2)
        return None
    places: dict[str, list[int]] = {}
    for place, label in enumerate(given):
        places.setdefault(label, []).append(place)
    for wanted in names:
        if wanted not in places:
            raise ValueError(f"{name} has no column {wanted!r}, which the model was fitted on")
        if len(places[wanted]) > 1:
            raise ValueError(f"{name} has more than one column named {wanted!r}")
    return [places[wanted][0] for wanted in names]


def check_same_index(name: str, x: Any, other_name: str, other: Any) -> None:
    """Rows pair by position, so pandas indexes that would pair them otherwise are refused."""
    if not (hasattr(x, "iloc") and hasattr(other, "iloc")) or len(x) != len(other):
        return
    a, b = x.index, other.index
    is_default = lambda index: list(index) == list(range(len(index)))
    if a.equals(b) or ((is_default(a) or is_default(b)) and set(a) != set(b)):
        return
    raise ValueError(
        f"the index of {other_name} is not that of {name}, in the same order; "
        f"use {other_name}.loc[{name}.index], or {other_name}.to_numpy() to pair rows by position"
    )


def _labels(x: Any) -> list[Any] | None:
    if not hasattr(type(x), "columns"):
        return None
    return list(x.column_names if hasattr(type(x), "column_names") else x.columns)


def printable(text: str) -> str:
    """Spells out what a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
