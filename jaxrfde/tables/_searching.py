"""Lays an encoded frame out for its rules, which are searched for or else declared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrfde._conditional.labels import MOST_BUCKETS
from jaxrfde._rules.book import NO_RULES, Rules
from jaxrfde._rules.building import Builder
from jaxrfde._rules.declaring import declared_rules
from jaxrfde._rules.search import find_rules
from jaxrfde._rules.table import DATE, SAMPLE_ROWS, Table
from jaxrfde.tables._columns.holders import Holders, inseparable_rows
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import AnyCodec
from jaxrfde.tables._rules import in_words, sort_of, steps_of

_COMPARED_ROWS = 2**15  # among which copies are looked for


def check_rules(rules: Any, default: list[str] | None = None) -> list[str] | None:
    """A user's argument, as the texts to keep; or None, to search."""
    if rules is None:
        return default
    if isinstance(rules, bool | np.bool_):
        return None if rules else []
    if not isinstance(rules, list | tuple) or not all(isinstance(text, str) for text in rules):
        raise TypeError(f"rules must be True, False or a list of texts; got {rules!r}")
    return list(rules)


def search_rules(
    codecs: Sequence[AnyCodec],
    x: np.ndarray,
    holders: Holders,
    targets: int,
    texts: Sequence[str] | None,
    known: Rules = NO_RULES,
) -> Rules:
    """Among the rows that have weight. With `texts`, they are those and the `known` ones."""
    builder = builder_of(codecs, x, holders, targets)
    if texts is None:
        return find_rules(builder.table, known)
    return declared_rules(builder, texts, known, lambda rules: in_words(rules, codecs))


def builder_of(
    codecs: Sequence[AnyCodec], x: np.ndarray, holders: Holders, targets: int
) -> Builder:
    x, holders = x[is_used := holders.gate.people > 0], holders.at(is_used)
    rows = np.random.default_rng(0).permutation(len(x))[:_COMPARED_ROWS]
    copies = np.arange(len(x))
    copies[rows] = rows[inseparable_rows(x[rows])]
    # A rule would have to list very many labels. Tables of recurring values serve them instead.
    has_many = [isinstance(codec, Category) and codec.core_kind > MOST_BUCKETS for codec in codecs]
    is_pooled = lambda codec: isinstance(codec, Category) and codec.unnamed > 0
    dates = [codec for codec in codecs if sort_of(codec) == DATE]
    table = Table(
        x=np.where(np.array(has_many)[:, None], 0, np.ascontiguousarray(x.T)),
        holders=copies if holders.owners is None else holders.owners,
        sample=rows[copies[rows] == rows][:SAMPLE_ROWS],
        sorts=list(map(sort_of, codecs)),
        steps=steps_of(codecs),
        pools=[int(codec.core_kind) - 1 if is_pooled(codec) else np.nan for codec in codecs],
        origin=next((codec.origin for codec in dates), 0),
        targets=targets,
        gate=holders.gate,
    )
    labels = [codec.labels if isinstance(codec, Category) else () for codec in codecs]
    return Builder(table, [str(codec.name) for codec in codecs], [*map(list, labels)])
