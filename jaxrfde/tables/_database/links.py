"""Foreign keys: as text, and as the parent's row that each child names."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrfde.tables._columns.frames import Cells, Frame
from jaxrfde.tables._columns.key_finding import number_values
from jaxrfde.tables._uniques import split_names

Frames = Mapping[str, Frame]
_FORM = "'child.a,b -> parent.a,b'"


@dataclasses.dataclass(frozen=True)
class Link:
    child: str
    columns: list[str]
    parent: str
    key: list[str]

    @property
    def text(self) -> str:
        return f"{self.child}.{','.join(self.columns)} -> {self.parent}.{','.join(self.key)}"

    def key_of(self, column: str) -> str:
        return self.key[self.columns.index(column)]

    def fault(self, problem: str) -> ValueError:
        return ValueError(f"the link {self.text!r} {problem}")


def as_frames(frames: Any, title: str = "frame") -> dict[str, Frame]:
    if not isinstance(frames, Mapping):
        got = type(frames).__name__
        raise TypeError(
            f"{title} must be a dict of tables by name, as the model is of those; got {got}"
        )
    if not frames or not all(isinstance(name, str) for name in frames):
        raise ValueError(f"{title} must have at least one table, and their names must be text")
    return {name: Frame(frame, f"table {name!r}") for name, frame in frames.items()}


def names_of(frame: Frame) -> list[str]:
    return list(map(str, frame.names))


def read_links(texts: Any, frames: Frames) -> list[Link]:
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"links must be a list of texts such as {_FORM}; got {texts!r}")
    return list({link.text: link for link in (_read(text, frames) for text in texts)}.values())


def _read(text: str, frames: Frames) -> Link:
    def ends(end: str) -> Iterator[tuple[str, list[str]]]:
        for table in (table for table in frames if end.strip().startswith(f"{table}.")):
            rest = end.strip().removeprefix(f"{table}.")
            yield from ((table, names) for names in split_names(rest, names_of(frames[table])))

    if len(parts := text.split("->")) != 2:
        raise ValueError(f"the link {text!r} must have the form {_FORM}")
    child, parent = (next(ends(part), None) for part in parts)
    if child is None or parent is None:
        end = parts[child is not None].strip()
        table = next((table for table in frames if end.startswith(f"{table}.")), None)
        known = f"the tables are {list(frames)}"
        known = known if table is None else f"{table!r} has {names_of(frames[table])}"
        raise ValueError(f"the link {text!r} names {end!r}, but {known}")
    if len(child[1]) != len(parent[1]) or child == parent:
        raise ValueError(f"the link {text!r} needs as many columns at each end, and other ones")
    return Link(*child, *parent)


def check_link(link: Link, frames: Frames) -> None:
    child, parent = codes_of(link, frames)
    if len(repeated := np.flatnonzero(np.bincount(parent[parent >= 0]) > 1)):
        first, second = np.flatnonzero(parent == repeated[0])[:2]
        problem = f"is to a key that repeats, as in rows {first} and {second} of {link.parent!r}"
        raise link.fault(f"{problem}; drop the repeats, or name all the columns of its key")
    if (child >= 0).any() and not np.isin(child[child >= 0], parent).any():
        raise link.fault(f"joins no row of {link.child!r} to one of {link.parent!r}")


def codes_of(link: Link, frames: Frames) -> tuple[np.ndarray, np.ndarray]:
    read = lambda table, names: [frames[table].cells(name) for name in names]
    return joint_codes(read(link.child, link.columns), read(link.parent, link.key))


def places_of(link: Link, frames: Frames) -> np.ndarray:
    return places_in(*codes_of(link, frames))


def places_in(child: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """The first of the parent's rows that has each child's code, or -1."""
    found = np.full(max(child.max(initial=0), parent.max(initial=0)) + 2, -1)
    found[parent[::-1]] = np.arange(len(parent))[::-1]
    return np.where(child >= 0, found[child], -1)


def joint_codes(ours: Sequence[Cells], theirs: Sequence[Cells]) -> tuple[np.ndarray, np.ndarray]:
    """Equal numbers for rows of either table with equal cells, and -1 where one is a gap."""
    codes = row_codes([_joined(a, b) for a, b in zip(ours, theirs, strict=True)])
    return codes[: len(ours[0].values)], codes[len(ours[0].values) :]


def row_codes(columns: Sequence[Cells]) -> np.ndarray:
    found, *others = map(number_values, columns)
    for codes in others:
        found = number_values(Cells(found * (len(codes) + 1) + codes, (found < 0) | (codes < 0)))
    return found


def taken(x: np.ndarray, places: np.ndarray, gap: Any = np.nan) -> np.ndarray:
    """These rows, with a gap for -1."""
    return np.concatenate([x, np.full((1, *x.shape[1:]), gap, x.dtype)])[places]


def repeats(codes: np.ndarray) -> np.ndarray:
    """Marks the entries that equal an earlier one."""
    found = np.ones(len(codes), bool)
    found[np.unique(codes, return_index=True)[1]] = False
    return found


def mean_of_children(x: np.ndarray, places: np.ndarray, n: int) -> np.ndarray:
    """For each of n parents, or NaN if none of its children has a value."""
    parts = np.nan_to_num(x * 1.0), x == x
    total, count = (np.bincount(places + 1, each, n + 1)[1:] for each in parts)
    return np.where(count > 0, total / count.clip(1), np.nan)


def ends_of_children(x: np.ndarray, places: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Likewise, the least value and the greatest."""
    least, greatest = np.full((2, n + 1), np.nan)
    np.fmin.at(least, places, x)
    np.fmax.at(greatest, places, x)
    return least[:n], greatest[:n]


def _joined(a: Cells, b: Cells) -> Cells:
    """A gap turns whole numbers into floats, and a file may turn them into text."""
    kinds, is_gap = {a.values.dtype.kind, b.values.dtype.kind}, np.r_[a.is_gap, b.is_gap]
    if len(kinds) == 1 and kinds != {"O"}:
        return Cells(np.concatenate([a.values, b.values]), is_gap)
    values = np.concatenate([a.as_objects(), b.as_objects()])
    if isinstance(a.example, str) != isinstance(b.example, str):
        is_whole = lambda cell: isinstance(cell, numbers.Real) and float(cell).is_integer()
        texts = (str(int(cell) if is_whole(cell) else cell) for cell in values)
        values = np.fromiter(texts, object, len(values))
    return Cells(values, is_gap)
