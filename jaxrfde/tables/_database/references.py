"""Plans the links that lead to made-up rows other than owners: what to model of those rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxrfde._chains.kinds import INTEGER
from jaxrfde._rules.table import MARGIN
from jaxrfde.tables._columns.labels import CATEGORY, Category
from jaxrfde.tables._columns.schema import AnyCodec, spelled
from jaxrfde.tables._database.following import leader_rules
from jaxrfde.tables._database.givens import of_owners
from jaxrfde.tables._database.links import taken
from jaxrfde.tables._database.plan import Node, Plan, Reference
from jaxrfde.tables._database.reading import depths
from jaxrfde.tables._database.rows import Rows

_MOST_TRAITS, _BINS, _ROWS = 3, 6, 20_000


def surveyed(rows: Rows, node: Node, reference: Reference, texts: list[str] | None) -> Reference:
    link, places = reference.link, rows.places[reference.link.text]
    named = np.flatnonzero(places >= 0)
    backs = (
        other.link
        for other in rows.plan.node(link.parent).references
        if other.link.parent == node.name
    )
    is_inverse = lambda back: len(named) and (rows.places[back.text][places[named]] == named).all()
    # Of two that are each other's, one must be free.
    inverses = [back for back in backs if back != link and is_inverse(back)]
    inverses = [
        b.text
        for b in inverses
        if ((rows.places[b.text] >= 0).sum(), b.text) > (len(named), link.text)
    ]
    return dataclasses.replace(
        reference,
        traits=_traits(rows, node, reference),
        only=_shared_values(rows, reference, texts),
        is_acyclic=link.parent == node.name and not inverses and not np.isnan(depths(places)).any(),
        may_be_empty=bool((rows.codes(link)[0] < 0).any()),
        inverse=next(iter(inverses), None),
    )


def link_rules(plan: Plan, node: Node) -> list[str]:
    return leader_rules(node) + [text for each in node.references for text in _rules(plan, each)]


def _rules(plan: Plan, reference: Reference) -> list[str]:
    def words(name: str, code: float) -> str:
        (value,) = spelled(plan.node(reference.link.parent).codec(name), np.array([code])).tolist()
        return f"{reference.name} names only rows whose {name} is {value!r}"

    return [words(name, code) for name, code in reference.only]


def _shared_values(rows: Rows, reference: Reference, texts: list[str] | None) -> list[list[Any]]:
    """Those that all the named rows have, as only questions have answers."""
    parent, places = rows.plan.node(reference.link.parent), rows.places[reference.link.text]
    named, found = np.unique(places[places >= 0]), []
    holders = len(np.unique(rows.subjects(parent.name)[named]))
    for name, codec in zip(parent.names[: parent.shown], parent.codecs, strict=False):
        x = rows.column(parent.name, name)
        if holders < rows.plan.settings.min_count or codec.kind not in (CATEGORY, INTEGER):
            continue
        if (x[named] != (code := float(x[named[0]]))).any() or getattr(codec, "pooled", 0):
            continue
        (words,) = _rules(rows.plan, dataclasses.replace(reference, only=[[name, code]]))
        is_evident = -holders * np.log(np.mean(x == code)) > MARGIN + np.log(parent.shown)
        found += [[name, code]] * bool(is_evident if texts is None else words in texts)
    return found


def _traits(rows: Rows, node: Node, reference: Reference) -> list[str]:
    """The parent's columns that say the most of some cell of the row, or of its owner's."""
    parent, places = rows.plan.node(reference.link.parent), rows.places[reference.link.text]
    # One row for each subject and parent, or a few busy ones would seem much evidence.
    pairs = np.c_[rows.subjects(node.name), places]
    at = np.unique(pairs, axis=0, return_index=True)[1]
    at = np.random.default_rng(0).permutation(at[places[at] >= 0])[:_ROWS]
    ours = [_binned(node.codecs[j], rows.x[node.name][at, j]) for j in range(node.shown)]
    if node.owner is not None:
        owners = rows.places[node.owner.text][at]
        ours += [
            _binned(given.codec, taken(given.values(), owners)) for given in of_owners(rows, node)
        ]
    evidence = {}
    for name, codec in zip(parent.names[: parent.shown], parent.codecs, strict=False):
        theirs = _binned(codec, rows.column(parent.name, name)[places[at]])
        evidence[name] = max((_dependence(theirs, bins) for bins in ours), default=0)
    least = MARGIN + np.log(1 + len(ours) * len(evidence))
    return [
        name
        for name in sorted(evidence, key=lambda name: -evidence[name])
        if evidence[name] > least
    ][:_MOST_TRAITS]


def _binned(codec: AnyCodec, x: np.ndarray) -> np.ndarray:
    """The last bin is of gaps."""
    known = x[~np.isnan(x)]
    if isinstance(codec, Category) or not len(known):
        values, counts = np.unique(known, return_counts=True)
        common = values[np.argsort(-counts)[: _BINS - 1]]
        bins = (x[:, None] == common) @ np.arange(1, len(common) + 1)
    else:
        bins = np.quantile(known, np.arange(1, _BINS) / _BINS).searchsorted(x)
    return np.where(np.isnan(x), _BINS, bins)


def _dependence(a: np.ndarray, b: np.ndarray) -> float:
    """The nats that one says of the other, in all, less what a table of their counts costs."""
    counts = np.bincount(a * (_BINS + 1) + b, minlength=(_BINS + 1) ** 2).reshape(_BINS + 1, -1)
    expected, is_used = np.outer(counts.sum(1), counts.sum(0)) / max(len(a), 1), counts > 0
    freedom = (is_used.any(1).sum() - 1) * (is_used.any(0).sum() - 1)
    return float(counts[is_used] @ np.log(counts[is_used] / expected[is_used])) - freedom
