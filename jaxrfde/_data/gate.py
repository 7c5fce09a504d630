"""The one gate between a table's rows and what a model keeps of them. All is in NumPy.

A holder is whoever some rows are about. A table may have several kinds, such as patients and their
doctors. A value may be kept if enough hold it, and any other number must be round.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

MIN_COUNT = 5  # holders that must share a value before a model may single it out
_LOG_CHANCE = math.log(0.05)
_LARGEST_SHARE, _LARGEST_RATIO = 0.01, 4  # of one holder's weight: to all, and to a large holder's
_SAMPLE_ROWS = 2048
_BINS, _LEAD = 32, 0.02  # in which a number's values agree; and the agreement that counts as more


@dataclasses.dataclass(frozen=True)
class Gate:
    """Its methods take an entry for each row. A code of -1, or a NaN, is a gap."""

    holders: np.ndarray  # (kinds, n): whole numbers from 0, equal for the rows of one holder
    min_count: int
    people: np.ndarray  # (n,): for how many a row's holder stands; 0 if the row has no weight

    @classmethod
    def of(cls, holders: np.ndarray, min_count: int, weights: np.ndarray) -> Self:
        """For holders that are one person each."""
        return cls(holders, min_count, 1 * (weights > 0))

    def at(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.holders[:, rows], self.min_count, self.people[rows])

    def count(self, codes: np.ndarray, size: int, kind: int = 0) -> np.ndarray:
        """The holders of each of so many codes."""
        rows = self._one_row_each(codes, size, kind)
        return np.bincount(codes[rows], self.people[rows], size)

    def admits(self, codes: np.ndarray, size: int) -> np.ndarray:
        """Which of so many codes have `min_count` holders: of the first kind, and of any that
        fixes them. So a table with three doctors keeps its diagnoses, but not their salaries.
        """
        is_admitted = self.count(codes, size) >= self.min_count
        for kind in range(1, len(self.holders)):
            counts = self.count(codes, size, kind)
            is_admitted &= (counts >= self.min_count) | ~self._fixes(kind, codes, counts)
        return is_admitted

    def shared_values(self, x: np.ndarray) -> np.ndarray:
        """Those that it admits, in order."""
        values, codes = coded(x)
        return values[self.admits(codes, len(values))]

    def admits_column(self, x: np.ndarray) -> bool:
        """Not if any distribution of these numbers would be that of a few holders' own values."""
        gaps = -1 * np.isnan(x)
        for kind in range(len(self.holders)):
            if 0 < (known := self.count(gaps, 1, kind)[0]) < self.min_count:
                values, codes = coded(x)
                pairs = len(self._one_row_each(codes, len(values), kind))
                is_constant = len(values) > 1 and pairs == known < (codes >= 0).sum()
                if is_constant or known < self.count(0 * gaps, 1, kind)[0]:
                    return False
        return True

    def cuts(self, x: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        """Those that leave every bin empty, or admitted. A bin starts at its cut."""
        cuts = np.unique(proposed)
        while len(cuts):
            bins = np.where(np.isnan(x), -1, cuts.searchsorted(x, "right"))
            is_used = np.isin(np.arange(len(cuts) + 1), bins)
            if not len(thin := np.flatnonzero(is_used & ~self.admits(bins, len(cuts) + 1))):
                break
            # Each joins its inner neighbour. Only every other one does, as that may be enough.
            cuts = np.delete(cuts, (thin - (2 * thin > len(cuts)))[::2])
        return cuts

    def extremes(self, codes: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """For each kind, `(2, size)`: the holders whose least code each is, and whose greatest."""
        for kind, holders in enumerate(self.holders):
            rows = self._one_row_each(codes, size, kind)
            is_new = np.diff(holders[rows], prepend=-1, append=-1) != 0
            ends = rows[is_new[:-1]], rows[is_new[1:]]
            yield np.stack([np.bincount(codes[end], self.people[end], size) for end in ends])

    def middle(self, x: np.ndarray) -> tuple[float, float]:
        """The roundest number between the quartiles of the distinct values, and their distance.

        Every holder has the same say, however many its rows.
        """
        if not len(rows := np.flatnonzero(~np.isnan(x) & (self.people > 0))):
            return 0.0, 0.0
        shares = 1 / np.bincount(self.holders[0, rows])[self.holders[0, rows]]
        some = np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, p=shares / shares.sum())
        values = np.unique(x[some])
        lo, hi = values[[(len(values) - 1) // 4, len(values) * 3 // 4]].tolist()
        return roundest(lo, hi), hi - lo

    def capped(self, weights: np.ndarray) -> np.ndarray:
        """The weights, less for the few holders that would otherwise be much of the table."""
        totals = np.bincount(self.holders[0], weights)
        if (totals > 0).sum() < self.min_count:
            return weights
        large = np.sort(totals)[-self.min_count]
        cap = max(_LARGEST_SHARE * totals.clip(max=large).sum(), _LARGEST_RATIO * large)
        return weights * cap / np.maximum(totals, cap)[self.holders[0]]

    def kind_behind(self, x: np.ndarray) -> int:
        """The kind whose holders best explain the column. The first has the benefit of a doubt."""
        if len(self.holders) == 1:
            return 0
        values, codes = coded(np.where(self.people > 0, x, np.nan))
        bins = np.where(codes < 0, _BINS, codes * _BINS // max(len(values), 1))
        is_used = self.people > 0
        scores = [_agreement(holders[is_used], bins[is_used]) for holders in self.holders]
        return int(np.argmax([scores[0] + _LEAD, *scores[1:]]))

    @functools.cached_property
    def _have_one_row(self) -> list[bool]:
        return [np.bincount(kind, self.people > 0).max(initial=0) <= 1 for kind in self.holders]

    def _one_row_each(self, codes: np.ndarray, size: int, kind: int) -> np.ndarray:
        """A row for each holder and code that it has. A holder's are together, and sorted."""
        rows = np.flatnonzero((codes >= 0) & (self.people > 0))
        if self._have_one_row[kind]:
            return rows
        pairs = self.holders[kind, rows].astype(np.int64) * size + codes[rows]
        return rows[np.unique(pairs, return_index=True)[1]]

    def _fixes(self, kind: int, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Whether each code is all that its holders have, or keeps to fewer than chance would."""
        holders, size, is_used = self.holders[kind], len(counts), self.people > 0
        is_known, rows = is_used & (codes >= 0), self._one_row_each(codes, size, kind)

        def of_its_holders(is_counted: np.ndarray) -> np.ndarray:
            return np.bincount(codes[rows], np.bincount(holders, is_counted)[holders[rows]], size)

        found = np.bincount(codes[is_known], minlength=size)
        shares = of_its_holders(is_used).clip(1) / max(is_used.sum(), 1)
        # The chance that so many random rows would all be among some such set of holders.
        everyone = np.count_nonzero(np.bincount(holders, is_used))
        chosen = np.arange(min(self.min_count, everyone))
        log_sets = np.append(0, np.log((everyone - chosen) / (chosen + 1)).cumsum())
        log_chance = found * np.log(shares) + log_sets[counts.astype(int).clip(max=len(chosen))]
        is_constant = (found == of_its_holders(is_known)) & (found < is_used.sum())
        return is_constant | (log_chance < _LOG_CHANCE)


def coded(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each entry's place among them, or -1 for a NaN."""
    codes, is_known = np.full(len(x), -1), ~np.isnan(x)
    values, codes[is_known] = np.unique(x[is_known], return_inverse=True)
    return values, codes


def roundest(lo: float, hi: float) -> float:
    """The number with the fewest digits from lo to hi."""
    if lo <= 0 <= hi:
        return 0.0
    middle = (lo + hi) / 2
    tried = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((number for number in tried if lo <= number <= hi), float(middle))


def _agreement(holders: np.ndarray, bins: np.ndarray) -> float:
    """Cohen's kappa, between two rows of one holder."""

    def pairs(sets: np.ndarray) -> float:
        sizes = np.unique(sets, return_counts=True)[1].astype(float)
        return float(sizes @ (sizes - 1))

    if not (within := pairs(holders)):
        return 0.0
    chance = pairs(bins) / pairs(0 * bins)
    agreed = pairs(holders.astype(np.int64) * (_BINS + 1) + bins) / within
    return (agreed - chance) / max(1 - chance, 1e-9)
