"""The rules of a model of groups in words: those that it lists, and those that a user declares."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from jaxrfde._rules.book import Rules
from jaxrfde._rules.reading import bare, readings
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._groups.layout import Layout
from jaxrfde.tables._groups.model import GroupModel
from jaxrfde.tables._groups.sequences import Sequences
from jaxrfde.tables._rules import broken_by, in_words, listed_rules

_CONSTANT = " never changes within "


def rules_of_rows(model: GroupModel, unlisted: Collection[int] = ()) -> list[str]:
    """Without those of steps and of the `unlisted` columns, and those that sorting brings about."""
    layout, d = model.layout, len(model.layout.varying)
    hidden = [k for k, j in enumerate(layout.varying) if j in unlisted]
    hidden += [layout.targets + k for k, j in enumerate(layout.constant) if j in unlisted]
    hidden += [layout.previous_columns[k] for k in hidden if k < d and layout.has_history]
    found = listed_rules(model.rows, [*hidden, *range(d, layout.targets)])
    if layout.order is None:
        return found
    name = layout.schema.codecs[layout.order].name
    sorting = f"{name} >= the previous {name}", f"{name} = the step in {name} + the previous {name}"
    starts = [text for text in start_rule(layout) if bare(text) not in map(bare, found)]
    earlier = [
        f"the previous {name}",
        *(bare(text).partition(" >= ")[2] for text in start_rule(layout)),
    ]
    later = [text.removesuffix(f" >= {name}") for text in found if text.endswith(f" >= {name}")]
    implied = [f"{upper} >= {lower}" for upper in later for lower in earlier]
    return starts + [text for text in found if text not in (*sorting, *implied)]


def declared_constants(
    texts: list[str],
    codecs: Sequence[AnyCodec],
    sequences: Sequences,
    group: Hashable,
    sorters: list[int],
) -> tuple[list[int], list[str]]:
    """The columns that are said never to change, and the other texts."""
    names, constant = [str(codec.name) for codec in codecs], set()
    for text in (text for text in texts if _CONSTANT in text):
        name, _, within = text.partition(_CONSTANT)
        if within.strip() != str(group).strip():
            raise ValueError(f"the rule {text!r} names {within!r}, but the group is {group!r}")
        if name not in names or (k := names.index(name)) in sorters:
            others = [other for j, other in enumerate(names) if j not in sorters]
            raise ValueError(f"the rule {text!r} names {name!r}, but it can be of {others} alone")
        x, groups = sequences.x[:, k], sequences.groups
        changed = np.unique(groups[abs(x - sequences.first_known(k)[groups]) > 0])
        if (share := len(changed) / max((np.bincount(groups, ~np.isnan(x)) > 1).sum(), 1)) > 0.5:
            raise ValueError(f"the rule {text!r} fails in {share:.0%} of the groups it applies to")
        constant.add(k)
    return sorted(constant), [text for text in texts if _CONSTANT not in text]


def keeps_deadline(texts: list[str], layout: Layout) -> bool:
    return layout.deadline is not None and _order(layout, layout.deadline, layout.order) in map(
        bare, texts
    )


def start_rule(layout: Layout) -> list[str]:
    if layout.start is None:
        return []
    return [_order(layout, layout.order, layout.start) + broken_by(layout.early)]


def _order(layout: Layout, upper: Any, lower: Any) -> str:
    return f"{layout.schema.codecs[upper].name} >= {layout.schema.codecs[lower].name}"


def by_table(texts: list[str], layout: Layout) -> tuple[list[str], list[str]]:
    """Those that are of whole groups, and those of rows."""
    count = lambda text, codecs: len([*readings(text, [str(codec.name) for codec in codecs])])
    groups, rows = layout.group_codecs(), layout.row_codecs()
    of_groups = [text for text in texts if count(text, groups) >= max(count(text, rows), 1)]
    return of_groups, [text for text in texts if text not in of_groups]


def beyond(texts: list[str], known: Rules, codecs: Sequence[AnyCodec]) -> list[str]:
    """Without those that hold by construction."""
    return [text for text in texts if bare(text) not in in_words(known, codecs)]
