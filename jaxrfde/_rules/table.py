"""A table as the search for rules sees it, and what the kinds of rule share in searching it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._data.gate import Gate, roundest
from jaxrfde._rules.protocol import Formula, Surprise, View

# The sorts of column that rules tell apart.
NUMBER, LABEL, FLAG, DATE, DURATION = "number", "label", "flag", "date", "duration"
MEASURES = NUMBER, DATE, DURATION  # the sorts whose values have an order
MOST_STRAYS = 0.05  # of its rows, that may break a formula which is exact in the others
MARGIN = 7.0  # nats of evidence, beyond the log of the number of rules that were tried
SAMPLE_ROWS = 4096
_GATHERED = 4  # times the exceptions' share of all the rows
_NOISY = 0.03  # of neighbouring rows, that may differ in a column which another fixes


@dataclasses.dataclass(frozen=True)
class Table:
    x: np.ndarray  # (d, n), in float64
    holders: np.ndarray  # equal for rows of one person or thing, and for mere copies
    sample: np.ndarray  # the indices of some rows, in a random order and without copies
    sorts: Sequence[str]
    steps: Sequence[float]  # 1 for labels
    pools: Sequence[float]  # the code of each column's rare labels, or NaN
    origin: int  # of the dates, in days since 1970
    targets: int  # only the first so many columns can be results
    gate: Gate

    @property
    def min_count(self) -> int:
        return self.gate.min_count

    def may_name(self, j: int, values: Any) -> Any:
        """Whether a rule may hold each of these values of column j."""
        if j not in self._shared:
            self._shared[j] = self.gate.shared_values(self.x[j])
        return np.isin(values, self._shared[j]) & (values != self.pools[j])

    @functools.cached_property
    def _shared(self) -> dict[int, np.ndarray]:
        return {}

    @functools.cached_property
    def some(self) -> np.ndarray:
        return self.x[:, self.sample]

    @functools.cached_property
    def strangers(self) -> np.ndarray:
        """Of `some`, one row for each holder, since a person's own values are no rule."""
        return self.some[:, np.sort(np.unique(self.holders[self.sample], return_index=True)[1])]

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """Of `strangers`: each value's rank among the distinct ones, or -1 for a gap."""
        ranks = [np.unique(column, return_inverse=True)[1] for column in self.strangers]
        return np.where(np.isnan(self.strangers), -1, ranks).astype(np.int16)

    def where(self, is_kept: np.ndarray) -> "Table":
        sample = (np.cumsum(is_kept) - 1)[self.sample[is_kept[self.sample]]]
        rows = {"x": self.x[:, is_kept], "holders": self.holders[is_kept]}
        return dataclasses.replace(self, **rows, sample=sample, gate=self.gate.at(is_kept))

    def is_label(self, k: int) -> bool:
        return self.sorts[k] in (LABEL, FLAG)

    def varying(self, *sorts: str) -> list[int]:
        varies = np.fmax.reduce(self.some, 1) > np.fmin.reduce(self.some, 1)
        return [k for k, sort in enumerate(self.sorts) if sort in sorts and varies[k]]

    def misses(self, rule: Formula) -> int:
        return int(rule.is_broken(view_of(self.some)).sum())

    def steady_columns(self, k: int, by: np.ndarray, within_ties: bool) -> Iterator[int]:
        """Targets that seldom change between neighbours, with `strangers` sorted `by` something."""
        order = np.argsort(by, kind="stable")[: (~np.isnan(by)).sum()]
        codes = self.codes[: self.targets, order]
        is_pair = (codes[:, 1:] >= 0) & (codes[:, :-1] >= 0)
        is_pair &= (np.diff(by[order]) == 0) | (not within_ties)
        changes, pairs = ((codes[:, 1:] != codes[:, :-1]) & is_pair).sum(1), is_pair.sum(1)
        is_steady = (changes <= _NOISY * pairs) if within_ties else (changes <= pairs / 10)
        is_steady &= (pairs > 0) & (codes.max(1, initial=0) > 0)
        return (j for j in np.flatnonzero(is_steady).tolist() if j != k)

    def commonest(self, j: int, index: np.ndarray, size: int) -> tuple[float | None, ...]:
        """Column j's value for each index, if nearly all agree on one that enough holders have.

        An index has none if the exceptions gather there, and enough holders show one of them.
        """
        is_used = (index < size) & ~np.isnan(self.x[j])
        values, codes = np.unique(self.x[j, is_used], return_inverse=True)
        count, index = max(len(values), 1), index[is_used].astype(int)
        pairs, places, rows = np.unique(index * count + codes, False, True, True)
        (index, codes), found = np.divmod(pairs, count), [None] * size
        totals = np.bincount(index, rows)[index]
        is_kept = rows >= 0.75 * totals
        is_true = ~is_kept & (rows > _GATHERED * totals * rows[~is_kept].sum() / rows.sum())
        is_true &= self.gate.at(is_used).admits(places, len(pairs))
        is_kept &= ~np.isin(index, index[is_true])
        is_kept &= self.may_name(j, values[codes])
        for i, value in zip(index[is_kept], values[codes[is_kept]].tolist(), strict=True):
            found[i] = value
        return tuple(found)


def view_of(x: np.ndarray) -> View:
    return View(x, (0.0,) * len(x))


def cost_of_values(values: Sequence[float | None], surprise: Surprise) -> float:
    """Of a rule that lists the values of its result, with None where it is silent."""
    return float(surprise([value for value in values if value is not None]).sum())


def cut_between(below: float, above: float, step: float) -> float:
    """A round threshold, which is no row's own value unless the two are a step apart."""
    if not step:
        return roundest(*(below + share * (above - below) for share in (0.001, 0.999)))
    cut = round(roundest(below - step / 8, above + step / 8) / step) * step
    return float(cut + step / 2 if cut < below + step / 2 else min(cut, above) - step / 2)


def digits(number: float) -> int:
    """How many significant digits it has."""
    return len(f"{abs(number):.14e}".split("e")[0].replace(".", "").rstrip("0"))
