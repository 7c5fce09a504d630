"""Combinations that never recur, as a store and a day don't: found, declared, and kept."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.reading import bare
from jaxrfde._rules.table import MARGIN
from jaxrfde.tables._columns.dtypes import gaps_in
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec, Unique

UNIQUE = "unique "
_MOST_COLUMNS, _MOST_IN_ONE = 24, 3  # that are searched; and in a combination
_FIRST_ROWS = 1024  # among which most combinations already recur


def find_uniques(
    codecs: Sequence[AnyCodec], x: np.ndarray, columns: Sequence[int], groups: Any = None
) -> list[Unique]:
    """Those that would have recurred many times by chance; within `groups`, if there are any.

    Without groups a column alone is a key or a measure, and so is not proposed.
    """
    columns = [j for j in columns if isinstance(codecs[j], Category) or codecs[j].step]
    codes = {j: _codes(codecs[j], x[:, j]) for j in columns[:_MOST_COLUMNS]}
    codes = {j: column for j, column in codes.items() if (column >= 0).mean() > 0.5}
    scope = np.zeros(len(x), int) if groups is None else groups
    chances = {j: _pairs([column]) / max(math.comb(len(x), 2), 1) for j, column in codes.items()}
    sizes = range(1 + (groups is None), _MOST_IN_ONE + (groups is None))
    tried = [some for size in sizes for some in itertools.combinations(codes, size)]
    least, everyone, found = 2 * (MARGIN + math.log(len(tried) + 1)), _pairs([scope]), []
    pairs = lambda some, n=None: _pairs([scope[:n], *(codes[j][:n] for j in some)])
    for some in tried:
        if everyone * math.prod(chances[j] for j in some) < least:
            continue
        heads = (
            _FIRST_ROWS * 16**k for k in range(1 + int(math.log(len(x) // _FIRST_ROWS + 1, 16)))
        )
        if any(pairs(some, n) for n in (*heads, None)):
            continue
        # Each column must be needed to tell the rows apart.
        if all(pairs(set(some) - {j}) * chances[j] >= least for j in some):
            found.append(Unique(list(some), groups is not None))
    return found


def recurring(codecs: Sequence[AnyCodec], x: np.ndarray, unique: Unique, groups: Any) -> int:
    """The pairs of rows that break it."""
    codes = [_codes(codecs[j], x[:, j]) for j in unique.columns]
    return _pairs([groups, *codes] if unique.is_by_group else codes)


def without_uniques(texts: Sequence[str] | None) -> list[str] | None:
    return None if texts is None else [text for text in texts if not _is_unique(text)]


def declared_uniques(
    texts: Sequence[str],
    codecs: Sequence[AnyCodec],
    x: np.ndarray,
    columns: Sequence[int],
    groups: Any = None,
    group_names: Sequence[str] = (),
) -> list[Unique]:
    """Those among the texts. One that has all the `group_names` holds within each group."""
    known, found = {str(codecs[j].name): j for j in columns}, []
    for text in filter(_is_unique, texts):
        names = next(split_names(bare(text).removeprefix(UNIQUE), [*known, *group_names]), [])
        is_by_group = bool(group_names) and set(group_names) <= set(names)
        names = [name for name in names if not (is_by_group and name in group_names)]
        if not names or not set(names) <= set(known):
            beside = f", perhaps beside {', '.join(group_names)}" * bool(group_names)
            raise ValueError(f"the rule {text!r} must name some of {list(known)}{beside}")
        unique = Unique(sorted({known[name] for name in names}), is_by_group)
        if pairs := recurring(codecs, x, unique, groups):
            raise ValueError(f"the rule {text!r} is broken by {pairs:,} pair(s) of rows")
        found += [unique] * (unique not in found)
    return found


def split_names(text: str, names: Sequence[str]) -> Iterator[list[str]]:
    """Each way to read it as some of these names, with commas between. A name may hold one."""
    text = text.strip()
    for name in (name for name in names if text.startswith(name.strip())):
        rest = text.removeprefix(name.strip()).lstrip()
        if not rest:
            yield [name]
        elif rest.startswith(","):
            yield from ([name, *more] for more in split_names(rest[1:], names))


def unique_rules(
    uniques: Sequence[Unique], codecs: Sequence[AnyCodec], group_names: Sequence[str] = ()
) -> list[str]:
    names = lambda unique: (str(codecs[j].name) for j in unique.columns)
    return [UNIQUE + ", ".join([*group_names * u.is_by_group, *names(u)]) for u in uniques]  # pyright: ignore[reportOperatorIssue]


class Taken:
    """The combinations that a sample has used. Its methods take an array for each column."""

    def __init__(self, uniques: Sequence[Unique]) -> None:
        self.uniques, self._seen = uniques, set()

    def are_free(self, columns: Any, groups: np.ndarray) -> np.ndarray:
        if not self.uniques:
            return np.ones(len(groups), bool)
        return np.fromiter(map(self._seen.isdisjoint, self._rows(columns, groups)), bool)

    def claim(self, columns: Any, groups: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
        """Marks the wanted rows that are free. Of two that are alike, the first is."""
        found = is_wanted.copy()
        for i, row in enumerate(self._rows(columns, groups)):
            found[i] = found[i] and self._seen.isdisjoint(row)
            if found[i]:
                self._seen.update(row)
        return found

    def _rows(self, columns: Any, groups: np.ndarray) -> Iterator[tuple]:
        def of_rule(i: int, unique: Unique) -> Iterator[Any]:
            parts = [columns[j] for j in unique.columns]
            has_gap = np.any([gaps_in(part) for part in parts], 0)
            parts = [np.full(len(groups), i), *[groups] * unique.is_by_group, *parts]
            rows = zip(*(part.tolist() for part in parts), strict=True)
            return (object() if gap else row for row, gap in zip(rows, has_gap, strict=True))

        return zip(*itertools.starmap(of_rule, enumerate(self.uniques)), strict=True)


def _is_unique(text: str) -> bool:
    """A column's name may start with the word too."""
    is_other = any(sign in text for sign in ("=", " is empty", " fixes ", " never changes "))
    return text.strip().startswith(UNIQUE) and not is_other


def _codes(codec: AnyCodec, x: np.ndarray) -> np.ndarray:
    """-1 for a gap, and for a pooled label, which may be any."""
    is_unknown = np.isnan(x)
    if isinstance(codec, Category) and codec.pooled + codec.unnamed:
        is_unknown |= x == codec.core_kind - 1
    return np.where(is_unknown, -1, np.unique(x, return_inverse=True)[1])


def _pairs(codes: Sequence[np.ndarray]) -> int:
    """Of rows that have the same known codes."""
    is_known, joint = np.all([column >= 0 for column in codes], 0), 0
    for column in codes:
        joint = np.unique(joint, return_inverse=True)[1] if np.max(joint) > 2**31 else joint
        joint = joint * (column.max(initial=0) + 2) + column + 1
    counts = np.unique(np.asarray(joint)[is_known], return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2
