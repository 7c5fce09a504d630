"""Attacks by exact matches: cells that only one real row or holder has, and the copy has too."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from jaxrfde.tables._reports.chance import Attack
from jaxrfde.tables._reports.records import FRAME, HOLDOUT, OTHER, Column, Records, Sizes, in_tails

_RAREST = 1, 0.75, 0.5  # shares of the real rows
_SORTED_ROWS = 3_000_000  # in all, over the subsets of columns
_MOST_SUBSETS, _LEAST_SUBSETS = 100, 3  # of each size


def whole_rows(records: Records, rng: Generator) -> list[Attack]:
    """On all rows, and on the less usual ones, which chance repeats less often.

    The decoy has each of the copy's columns shuffled.
    """
    hashes, is_extreme = _hashes(records.x, rng), records.is_extreme
    is_other, rows = records.sources == OTHER, hashes.sum(0)
    decoy = rng.permuted(hashes[:, is_other], axis=1).sum(0)
    usualness = _usualness(hashes)
    found = []
    for most in np.quantile(usualness[~is_other], _RAREST):
        is_kept = usualness <= most
        attack = _match(rows[is_kept], records.sources[is_kept], is_extreme[is_kept], decoy)
        found.append(attack._replace(sizes=Sizes.of(records.sources)))
    return found


def are_new(x: np.ndarray, holders: np.ndarray, rng: Generator) -> np.ndarray:
    """False for a table's rows that repeat their holder's, or that a join has repeated.

    Where it is chance that repeats whole rows, it makes many more that differ in one cell.
    """
    hashes = _hashes(x, rng)
    rows, firsts, counts = np.unique(hashes.sum(0), return_index=True, return_counts=True)
    if len(rows) < len(x):
        nearly = np.any([_frequencies(rows - words[firsts]) > 1 for words in hashes], 0)
        if (counts > 1).sum() <= 2 * nearly.sum():
            held = hashes.sum(0) + _hashes(holders[:, None], rng)[0]
            firsts = np.unique(held, return_index=True)[1]
    return np.isin(np.arange(len(x)), firsts)


def subsets(records: Records, rng: Generator) -> Iterator[Attack]:
    """Of two or three columns, and of all but one or two; or some of those, if they are many."""
    hashes, is_extreme, (n, d) = _hashes(records.x, rng), records.is_extreme, records.x.shape
    sizes = [size for size in sorted({2, 3, d - 2, d - 1}) if 1 < size < d]
    most = int(np.clip(_SORTED_ROWS / 4 / n, _LEAST_SUBSETS, _MOST_SUBSETS))
    for size in sizes:
        drawn = (rng.permutation(d)[:size] for _ in range(most))
        every = itertools.combinations(range(d), size)
        for columns in every if math.comb(d, size) <= most else drawn:
            found = _match(hashes[[*columns]].sum(0), records.sources, is_extreme, None)
            # A store and a day never repeat together, so only a holdout says what chance gives.
            yield found._replace(twins=None)


def lone_values(column: Column, sources: np.ndarray, holders: np.ndarray) -> Attack:
    """The decoy has each of the copy's values one step on."""
    rows = np.flatnonzero(~np.isnan(column.values))
    codes = np.unique(column.values[rows], return_inverse=True)[1]
    firsts = np.unique(holders[rows] * len(rows) + codes, return_index=True)[1]
    rows, codes = rows[firsts], codes[firsts]
    held = np.bincount(codes[sources[rows] == FRAME], minlength=len(rows))
    if column.is_key and held.max(initial=0) == 1:
        # The holdout has more rows of the same holder, which are no coincidence.
        rows = rows[(sources[rows] != HOLDOUT) | (held[codes] == 0)]
    column, sources = column.at(rows), sources[rows]
    is_extreme = in_tails(column.values, sources) & (not column.is_label)
    return _match(column.values, sources, is_extreme, column.next_values[sources == OTHER])


def _usualness(hashes: np.ndarray) -> np.ndarray:
    """About how often chance would give each row, going by the rows that differ in one cell.

    Equal rows don't count, or copying a row would make it usual. Common cells break the ties.
    """
    rows, expected, log_share = hashes.sum(0), np.zeros(hashes.shape[1]), np.zeros(hashes.shape[1])
    equal = _frequencies(rows)
    for words in hashes:
        sharing = _frequencies(words)
        expected += (_frequencies(rows - words) - equal) * sharing / (len(rows) - sharing).clip(1)
        log_share += np.log(sharing / len(rows))
    return np.where(expected > 0, expected, log_share)


def _frequencies(words: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(words, return_inverse=True, return_counts=True)
    return counts[codes]


def _hashes(x: np.ndarray, rng: Generator) -> np.ndarray:
    """`(d, n)`: a random word for each value, so that a sum of them stands for several cells."""
    hashes = np.empty(x.T.shape, np.uint64)
    for j, values in enumerate(x.T):
        distinct = np.unique(values)
        words = rng.integers(2**64, size=len(distinct), dtype=np.uint64)
        hashes[j] = words[distinct.searchsorted(values)]
    return hashes


def _are_among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For sorted values, several times as fast as `np.isin`."""
    others = np.sort(others)
    return others.searchsorted(values, "right") > others.searchsorted(values)


def _match(
    values: np.ndarray, sources: np.ndarray, is_extreme: np.ndarray, decoy: np.ndarray | None
) -> Attack:
    real = np.flatnonzero(sources != OTHER)
    distinct, firsts, counts = np.unique(values[real], return_index=True, return_counts=True)
    lone, rows = distinct[counts == 1], real[firsts[counts == 1]]
    is_member = sources[rows] == FRAME
    return Attack(
        is_hit=_are_among(lone, values[sources == OTHER]),
        is_member=is_member,
        is_extreme=is_extreme[rows],
        sizes=Sizes.of(sources),
        twins=int((counts == 2).sum()),
        decoy_hits=0 if decoy is None else int(_are_among(lone[is_member], decoy).sum()),
    )
