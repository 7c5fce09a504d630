"""Which columns can be compared, and why each of the others is not."""

import uuid
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from jaxrfde.tables._columns.frames import Cells, Frame


def has(frame: Frame, name: Hashable) -> bool:
    return str(name) in map(str, frame.names)


def cells_or_gaps(frame: Frame, name: Hashable) -> Cells:
    if has(frame, name):
        return frame.cells(name)
    return Cells(np.full(len(frame), None), np.ones(len(frame), bool))


def is_text(cells: Cells) -> bool:
    types = set(map(type, cells.known)) if cells.values.dtype == object else {float}
    return bool(types) and all(issubclass(each, str | bytes | uuid.UUID) for each in types)


def could_be_a_key(cells: Cells) -> bool:
    known = cells.known
    if known.dtype.kind == "f":
        return bool((abs(known) < 2**53).all() and (known % 1 == 0).all())
    if known.dtype == object:
        return set(map(type, known)) <= {str, bytes, uuid.UUID, int}
    return known.dtype.kind in "iu"


def reasons(
    frames: Mapping[str, Frame],
    kinds: Mapping[Hashable, str],
    compared: Collection[Hashable],
    keys: Collection[Hashable],
) -> dict[Hashable, str]:
    """For each column of any table that is not compared. `kinds` are the user's."""
    names, found = {}, {}
    for name in (name for frame in frames.values() for name in frame.names):
        names.setdefault(str(name), name)
    for name in (name for name in names.values() if name not in compared):
        if lacking := [title for title, frame in frames.items() if not has(frame, name)]:
            found[name] = f"not in {' or '.join(lacking)}"
        elif name in kinds:
            found[name] = "a key" if kinds[name] == "key" else "ignored"
        elif name in keys:
            found[name] = "taken for a key; give it a kind to compare it"
        else:
            found[name] = "free text, or too long a number"
    return found
