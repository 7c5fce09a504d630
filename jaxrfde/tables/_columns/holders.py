"""Who holds a frame's rows. Rows that share a key are one holder, and so are mere copies."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from jaxrfde._chains.observations import NO_OWNER, find_repeats
from jaxrfde._core import checks
from jaxrfde._core.modes import dispatching
from jaxrfde._data.repeats import Repeats
from jaxrfde.tables._columns import vocabulary
from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.key_finding import number_values

_LARGEST_SHARE = 0.1  # of the rows, that a second key may join into one holder
_MANY_OWNERS = 20


class Owners(NamedTuple):
    """Each array gives a row the index of the first that shares its key."""

    joined: np.ndarray  # through all the keys that nest, as orders do in customers
    crossed: list[np.ndarray]  # by each key that cuts across those, as sellers do buyers


def find_owners(keys: Mapping[Hashable, Cells], group: Hashable = None) -> Owners | None:
    words = {name: vocabulary.words_in(name) for name in keys}
    # Strangers share a first name.
    names = [
        name for name in keys if name == group or not vocabulary.names_part_of_a_name(words[name])
    ] or list(keys)
    if not names:
        return None
    firsts = {name: _firsts(number_values(keys[name])) for name in names}
    count = lambda first: (first == np.arange(len(first))).sum()
    names.sort(key=lambda name: (not vocabulary.is_about_people(words[name]), -count(firsts[name])))
    names.sort(key=lambda name: name != group)
    joined, crossed = firsts[names[0]], []
    for first in (firsts[name] for name in names[1:]):
        both, largest = _join(joined, first), np.bincount(joined).max()
        if largest == 1 or np.bincount(both).max() <= max(largest, _LARGEST_SHARE * len(both)):
            joined = both
        elif count(first) >= _MANY_OWNERS:
            crossed.append(first)
    return Owners(joined, crossed)


def common_labels(
    x: np.ndarray, sizes: dict[int, int], weights: np.ndarray, owners: Owners | None, min_count: int
) -> dict[int, np.ndarray]:
    """Which codes have enough holders, for each column of `x` that has so many codes."""

    def count(j: int, rows: np.ndarray, each: np.ndarray | None = None) -> np.ndarray:
        rows = rows & (weights > 0) & ~np.isnan(x[:, j])
        return np.bincount(x[rows, j].astype(int), None if each is None else each[rows], sizes[j])

    def is_first(ids: np.ndarray) -> np.ndarray:
        return _firsts(np.where(weights > 0, ids, -1)) == np.arange(len(x))

    if owners is not None:
        pairs = lambda j, own: own * (sizes[j] + 1) + np.nan_to_num(x[:, j] + 1).astype(int)
        counts = lambda j: [
            count(j, is_first(pairs(j, own))) for own in (owners.joined, *owners.crossed)
        ]
        return {j: np.min(counts(j), 0) >= min_count for j in sizes}
    is_new, everyone = is_first(equal_rows(x)) if sizes else weights > 0, weights > 0
    common = {j: count(j, is_new) >= min_count for j in sizes}
    at_most = np.maximum(weights, weights / weights[everyone].mean()).clip(min=1).round()
    if all((common[j] == (count(j, everyone, at_most) >= min_count)).all() for j in sizes):
        return common
    holders = np.asarray(_repeats(x, weights).holders)
    return {j: count(j, everyone, holders) >= min_count for j in sizes}


def inseparable_rows(x: np.ndarray, owners: Owners | None) -> np.ndarray:
    """Equal numbers, below the count of rows, for rows that must be held out together."""
    if owners is not None:
        return owners.joined
    rows = np.arange(len(x))
    if (equal_rows(x) == rows).all():
        return rows
    repeats = _repeats(x, np.ones(len(x)))
    return np.where(repeats.is_evidence[repeats.first], rows, repeats.first)


def equal_rows(x: np.ndarray) -> np.ndarray:
    """The index of the first row that equals each."""
    rows = np.ascontiguousarray(np.nan_to_num(x, nan=np.inf) + 0.0)
    _, first, places = np.unique(rows.view(f"V{rows[0].nbytes}"), True, True)
    return first[places.ravel()]


def _repeats(x: np.ndarray, weights: np.ndarray) -> Repeats:
    """As the fit will judge them."""
    middle, dtype = np.ma.median(np.ma.masked_invalid(x), 0).filled(0), checks.working_dtype()
    with dispatching():
        x = np.where(weights[:, None] > 0, x - middle, 0).astype(dtype)
        return find_repeats(x, weights.astype(dtype), np.full(len(x), NO_OWNER))


def _firsts(codes: np.ndarray) -> np.ndarray:
    """The index of the first row with each one's code. A negative code is a row's own."""
    _, first, places = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes < 0, np.arange(len(codes)), first[places])


def _join(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The first row that each can reach by steps through either."""
    joined = a.copy()
    while (joined != joined[b]).any():
        lower = np.minimum(joined, joined[b])
        for root in (joined.copy(), joined[b]):
            np.minimum.at(joined, root, lower)
        while (joined != joined[joined]).any():
            joined = joined[joined]
    return joined
