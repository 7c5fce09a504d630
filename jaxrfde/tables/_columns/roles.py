"""Decides which columns are keys, which samples make up; and apart, which count holders."""

import contextlib
import warnings
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from jaxrfde.tables._columns import vocabulary
from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.holders import equal_rows, kinds_of_holder
from jaxrfde.tables._columns.key_finding import Column, find_keys, may_be_people, number_values
from jaxrfde.tables._columns.keys import KEY
from jaxrfde.tables._columns.people import find_people

IGNORE = "ignore"
_REPEATED = 0.95  # distinct values for each cell, below which a key may name groups
_ROWS_OF_A_THING, _LONE_THINGS = 10, 0.05  # its mean rows; and the rows whose thing has no other


class Roles(NamedTuple):
    keys: list[Hashable]
    holders: dict[Hashable, list[Hashable]]  # each column that counts them, and its traits
    things: dict[Hashable, np.ndarray]  # the keys that name a few things, with the rows of each


def find_roles(
    cells: Mapping[Hashable, Cells],
    is_used: np.ndarray,
    declared: Mapping[Hashable, str],
    guessed: Mapping[Hashable, str],
    wanted: list[Hashable],
    group: Hashable,
) -> Roles:
    """`guessed` has the other columns' kinds, if they are modelled. The `wanted` ones will be."""
    read = lambda name: _parsed(cells[name]) if declared.get(name) == IGNORE else cells[name]
    columns = {name: Column(name, read(name).at(is_used)) for name in cells}
    columns = {name: column for name, column in columns.items() if column.is_plain}
    ignored = [name for name in columns if declared.get(name) == IGNORE]
    undecided = [name for name in columns if name in guessed and name not in wanted] + ignored
    keys = [name for name in cells if declared.get(name) == KEY] + find_keys(columns, undecided)
    # Strangers share a first name.
    is_part = lambda name: vocabulary.names_part_of_a_name(vocabulary.words_in(name))
    sure = [name for name in keys if name == group or not is_part(name)]
    measures = [name for name in wanted if name in guessed and name in columns]
    candidates = [name for name in undecided if name not in sure]
    candidates += [name for name in measures if columns[name].is_measure]
    people = find_people(columns, candidates, keys)

    doubtful = [name for name in undecided if name not in keys and may_be_people(columns[name])]
    holders = {name: [] for name in sure + doubtful} | people
    parts = [name for name in keys if name not in holders]
    if parts[1:] or (parts and not holders):
        holders[parts[0]] = parts[1:]
    repeats = lambda name, share: _repeats(number_values(cells[name]), share)
    # An ignored column of row numbers must not make strangers of mere copies.
    holders = {k: traits for k, traits in holders.items() if k not in ignored or repeats(k, 1)}

    keys += [name for name in people if name in undecided and columns[name].could_be_a_name]
    keys = [name for name in cells if name in keys and name not in ignored]
    for name in (name for name in cells if name in keys or name in holders):
        if name in ignored or name in guessed:
            may_group = group is None and name in holders and repeats(name, _REPEATED)
            kind = guessed.get(name) or ("number" if columns[name].is_measure else "category")
            message = _of_role(name, name in keys, name in ignored, people.get(name), kind)
            if name in keys and may_group:
                message += f"; to keep the rows that share it together, pass group={name!r}"
            warnings.warn(f"column {name!r} {message}", stacklevel=6)
    groups = None if group is None else number_values(cells[group].at(is_used))
    sizes = {name: _sizes(cells[name].at(is_used), groups) for name in keys if name in columns}
    things = [name for name in sizes if _is_a_few(sizes[name])]
    return Roles(keys, holders, {name: sizes[name] for name in _not_people(columns, things, keys)})


def _sizes(cells: Cells, groups: np.ndarray | None) -> np.ndarray:
    """The rows of each value, or the groups that have it."""
    codes = number_values(cells)
    if groups is not None:
        codes = np.unique(np.c_[codes, groups], axis=0)[:, 0]
    return np.bincount(codes[codes >= 0])


def _is_a_few(sizes: np.ndarray) -> bool:
    """Whether more rows would be about the same ones, as they are of teams, but not of orders."""
    is_closed = (sizes == 1).sum() < _LONE_THINGS * sizes.sum()
    return is_closed and sizes.mean() >= _ROWS_OF_A_THING


def _not_people(
    columns: Mapping[Hashable, Column], names: list[Hashable], keys: list[Hashable]
) -> list[Hashable]:
    """Of these keys. A team has traits too, so those count only if no name says what it is."""
    is_named = lambda words: vocabulary.suggests_a_key(words) or vocabulary.ends_in_id(words)
    is_people = lambda column: vocabulary.is_about_people(column.words) or column.is_personal
    names = [name for name in names if not is_people(columns[name])]
    unnamed = [name for name in names if not is_named(columns[name].words)]
    people = find_people(columns, unnamed, keys)
    return [name for name in names if name not in people]


def _parsed(cells: Cells) -> Cells:
    """An ignored column may be a file's plain text, in which a day or a price would seem a name."""
    for dtype, gap in ((float, "0"), ("M8[us]", "NaT")) if isinstance(cells.example, str) else ():
        with contextlib.suppress(ValueError, TypeError, OverflowError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that NumPy drops a time's zone
            return Cells(np.where(cells.is_gap, gap, cells.values).astype(dtype), cells.is_gap)
    return cells


def owners_in(
    frame: Frame, holders: Mapping[Hashable, list[Hashable]], group: Hashable = None
) -> np.ndarray | None:
    """`(kinds, n)`, by those of these columns that the frame has, if any."""
    names = set(map(str, frame.names))
    read = lambda wanted: [frame.cells(name) for name in wanted if str(name) in names]
    codes = {k: _apart_by(read([k, *traits])) for k, traits in holders.items() if str(k) in names}
    return kinds_of_holder(codes, group) if codes else None


def _apart_by(columns: list[Cells]) -> np.ndarray:
    """Codes for the first column. A value whose rows differ in two others, or in the only one, is
    several people's, whom those tell apart. One person's age alone may change.
    """
    first, *others = map(number_values, columns)
    if not others:
        return first
    traits, varying = [], np.zeros(first.max() + 2)
    for codes in others:
        some = np.full(len(varying), -1)  # which stands in for a gap
        some[first[codes >= 0]] = codes[codes >= 0]
        traits.append(np.where(codes >= 0, codes, some[first]))
        varying[np.unique(first[traits[-1] != some[first]])] += 1
    is_shared = varying[first] >= min(2, len(others))
    return np.where(first < 0, -1, equal_rows(np.c_[first, (traits * is_shared).T] * 1.0))


def _repeats(codes: np.ndarray, share: float) -> bool:
    return len(np.unique(known := codes[codes >= 0])) < share * len(known)


def _of_role(name: Hashable, is_key: bool, is_ignored: bool, traits: list | None, kind: str) -> str:
    """What a warning says of a key, or of a column that counts holders."""
    shared = " and ".join(map(repr, (traits or [])[:3]))
    why = f" Rows that share it share {shared} too, as one person's would." * bool(traits)
    undo = f"pass kinds={{{name!r}: {kind!r}}}"
    if is_key:
        return f"is a key, so it is not modelled, and samples make it up.{why} To model it, {undo}"
    role = f"{'is ignored, but still ' * is_ignored}counts holders.{why}"
    return f"{role} What only a few of them hold is not kept. To stop that, {undo}"
