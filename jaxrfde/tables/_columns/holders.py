"""Who holds a frame's rows. Rows that share a key are one holder, and so are mere copies."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Self

import numpy as np

from jaxrfde._chains.observations import NO_OWNER, find_repeats
from jaxrfde._core import checks
from jaxrfde._data.gate import Gate
from jaxrfde._data.repeats import Repeats
from jaxrfde.tables._columns import vocabulary

_LARGEST_SHARE = 0.1  # of the rows, that a second key may join into one holder


class Holders(NamedTuple):
    gate: Gate
    keys: Mapping[Hashable, list[Hashable]]  # the columns that tell them apart, and their traits

    @property
    def owners(self) -> np.ndarray | None:
        """Equal numbers for rows that share a key, if there is one."""
        return self.gate.holders[0] if self.keys else None

    def at(self, rows: np.ndarray) -> Self:
        return self._replace(gate=self.gate.at(rows))


def gate_without_keys(x: np.ndarray, weights: np.ndarray, min_count: int) -> Gate:
    """Each row is a holder, unless it is a mere copy, or stands for several in a tally."""
    repeats = _repeats(x, weights)
    people = np.asarray(repeats.holders)[repeats.first] * (weights > 0)
    return Gate(np.asarray(repeats.first)[None], min_count, people)


def kinds_of_holder(keys: Mapping[Hashable, np.ndarray], group: Hashable = None) -> np.ndarray:
    """`(kinds, n)`: the index of the first row that has the same holder.

    The first kind joins the keys that nest, as orders do in customers. Each key that cuts across
    those, as sellers do buyers, is a kind of its own.
    """
    firsts = {name: _firsts(codes) for name, codes in keys.items()}
    is_people = lambda name: vocabulary.is_about_people(vocabulary.words_in(name))
    count = lambda name: (firsts[name] == np.arange(len(firsts[name]))).sum()
    names = sorted(keys, key=lambda name: (name != group, not is_people(name), -count(name)))
    joined, crossed = firsts[names[0]], []
    for first in (firsts[name] for name in names[1:]):
        both, largest = _join(joined, first), np.bincount(joined).max()
        if largest == 1 or np.bincount(both).max() <= max(largest, _LARGEST_SHARE * len(both)):
            joined = both
        else:
            crossed.append(first)
    return np.stack([joined, *crossed])


def inseparable_rows(x: np.ndarray) -> np.ndarray:
    """Equal numbers, below the count of rows, for mere copies, which must be held out together."""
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
    with np.errstate(all="ignore"):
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
