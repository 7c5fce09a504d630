"""Shares a user's rules out among the parts of a model of groups: its layout and its two tables."""

from collections.abc import Hashable, Sequence

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.reading import bare, readings
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._groups.layout import Layout
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._rules import in_words

_CONSTANT = " never changes within "


def declared_constants(
    texts: list[str],
    codecs: Sequence[AnyCodec],
    sequences: Sequences,
    group: Hashable,
    order: int | None,
) -> tuple[list[int], list[str]]:
    """The columns that are said never to change, and the other texts."""
    names, constant = [str(codec.name) for codec in codecs], set()
    for text in (text for text in texts if _CONSTANT in text):
        name, _, within = text.partition(_CONSTANT)
        if within.strip() != str(group).strip():
            raise ValueError(f"the rule {text!r} names {within!r}, but the group is {group!r}")
        if name not in names or (k := names.index(name)) == order:
            others = [other for j, other in enumerate(names) if j != order]
            raise ValueError(f"the rule {text!r} names {name!r}, but it can be of {others} alone")
        x, groups = sequences.x[:, k], sequences.groups
        changed = np.unique(groups[abs(x - sequences.first_known(k)[groups]) > 0])
        if (share := len(changed) / max((np.bincount(groups, ~np.isnan(x)) > 1).sum(), 1)) > 0.5:
            raise ValueError(f"the rule {text!r} fails in {share:.0%} of the groups it applies to")
        constant.add(k)
    return sorted(constant), [text for text in texts if _CONSTANT not in text]


def keeps_deadline(texts: list[str], layout: Layout) -> bool:
    """Two rules speak of it: one of the order, and one of its step."""
    if layout.deadline is None or layout.order is None:
        return False
    rows, codecs = layout.row_codecs(), layout.schema.codecs
    pairs = (codecs[layout.deadline], codecs[layout.order]), (rows[-1], rows[layout.targets - 1])
    return any(f"{upper.name} >= {lower.name}" in map(bare, texts) for upper, lower in pairs)


def by_table(texts: list[str], layout: Layout) -> tuple[list[str], list[str]]:
    """Those that are of whole groups, and those of rows."""
    count = lambda text, codecs: len([*readings(text, [str(codec.name) for codec in codecs])])
    groups, rows = layout.group_codecs(), layout.row_codecs()
    of_groups = [text for text in texts if count(text, groups) >= max(count(text, rows), 1)]
    return of_groups, [text for text in texts if text not in of_groups]


def beyond(texts: list[str], known: Rules, codecs: Sequence[AnyCodec]) -> list[str]:
    """Without those that hold by construction."""
    return [text for text in texts if bare(text) not in in_words(known, codecs)]
