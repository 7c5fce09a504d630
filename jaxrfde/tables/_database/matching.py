"""Finds each drawn reference a drawn row: one that is like its traits, and has quota left."""

import numpy as np
from numpy.random import Generator

from jaxrfde._rules.orders import Order
from jaxrfde.tables._columns.frames import Cells
from jaxrfde.tables._columns.labels import Category
from jaxrfde.tables._columns.schema import pooled, spelled
from jaxrfde.tables._database.links import Link, joint_codes, repeats
from jaxrfde.tables._database.model import DatabaseModel
from jaxrfde.tables._database.plan import WITHIN, Node, Reference
from jaxrfde.tables._database.rows import Rows

_SWAPS, _RETRIES, _PROPOSALS = 24, 12, 8  # rounds; and rows that are tried in each of the latter
_UNWANTED, _FORBIDDEN = 1e2, 1e6  # costs. A trait that is wholly wrong costs 1
_LEAST_QUOTA = 1e-3


def match(
    rng: Generator, model: DatabaseModel, rows: Rows, node: Node, reference: Reference
) -> np.ndarray:
    """Each row's parent, or -1 if it is to have none, or none will do."""
    link = reference.link
    quotas = rows.quotas(link) + _LEAST_QUOTA
    costs = _Costs(model, rows, node, reference, quotas < 1)
    found = np.full(len(costs.leads), -1)
    # A subject may have no row of its own to offer. Any other then serves, if one must.
    tries = [(costs.leads == WITHIN, True), (np.not_equal(costs.leads, np.array(None)), False)]
    for is_wanted, is_within in tries:
        is_wanted &= (found < 0) & (
            is_within | (costs.leads != WITHIN) | (not reference.may_be_empty)
        )
        ours, theirs = _blocks(rows, node, reference, is_within)
        if len(at := np.flatnonzero(is_wanted & (ours >= 0) & np.isin(ours, theirs))):
            slots = _Slots(theirs, quotas, costs.theirs[:, 0])
            found[at] = _assigned(rng, costs, slots, at, ours[at], found)
            quotas = (quotas - np.bincount(found + 1, minlength=len(quotas) + 1)[1:]).clip(
                _LEAST_QUOTA
            )
    return found


class _Costs:
    """Of giving some rows some parents."""

    def __init__(
        self,
        model: DatabaseModel,
        rows: Rows,
        node: Node,
        reference: Reference,
        is_idle: np.ndarray,
    ) -> None:
        """`is_idle` marks the parents that were drawn to have none, as an answer has no answers."""
        link, table, self._is_idle = reference.link, node.name, is_idle
        self.leads = spelled(node.codec(reference.name), rows.column(table, reference.name))
        self._subjects = rows.subjects(table), rows.subjects(link.parent)
        self._is_label, ours, theirs = (
            [False],
            [np.zeros(len(self.leads))],
            [np.zeros(len(self._subjects[1]))],
        )
        for trait in reference.traits[::-1]:
            codec = node.codec(name := reference.trait_name(trait))
            a, b = (
                pooled([codec], x[:, None])[:, 0]
                for x in (rows.column(table, name), rows.column(link.parent, trait))
            )
            known = np.sort(a[~np.isnan(a)])
            rank = lambda x, known=known: (
                (known.searchsorted(x) + known.searchsorted(x, "right")) / (2 * len(known) + 1)
            )
            scale = (lambda x: x) if isinstance(codec, Category) else rank
            self._is_label.insert(0, isinstance(codec, Category))
            ours.insert(0, np.where(np.isnan(a), -1, scale(a)))
            theirs.insert(0, np.where(np.isnan(b), -1, scale(b)))
        self.ours, self.theirs = np.stack(ours, 1), np.stack(theirs, 1)
        self._orders = _orders(model, rows, node, reference)
        self._is_acyclic = link.parent == table and bool(reference.is_acyclic or reference.inverse)
        uniques, owner = list(map(set, node.uniques)), node.owner
        self.scopes = None  # within each of which a parent is named once
        if owner and {*owner.columns, *link.columns} in uniques:
            self.scopes = np.where(
                (owners := rows.places[owner.text]) < 0, -1 - np.arange(len(owners)), owners
            )
        if set(link.columns) in uniques:
            self.scopes = np.zeros(len(self.leads), int)

    def __call__(self, at: np.ndarray, parents: np.ndarray) -> np.ndarray:
        gaps = self.ours[at] - self.theirs[parents]
        found = np.where(self._is_label, gaps != 0, gaps**2).sum(1) * 1.0
        is_within = self._subjects[0][at] == self._subjects[1][parents]
        found += _UNWANTED * (is_within & (self.leads[at] != WITHIN))
        found += 3 * _UNWANTED * self._is_idle[parents]
        for sign, ours, theirs in self._orders:  # above all, a reply must not come first
            found += _UNWANTED * (10 if sign > 0 else 1) * (sign * (ours[at] - theirs[parents]) < 0)
        return found + _FORBIDDEN * (self._is_acyclic & (at == parents))


def _orders(
    model: DatabaseModel, rows: Rows, node: Node, reference: Reference
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Columns of the row and of its parent, after the sign that their difference must have."""
    traits, found = {reference.trait_name(trait): trait for trait in reference.traits}, []
    for stage in model.stages_of(node.name):
        names = [str(codec.name) for codec in stage.rows.schema.codecs]
        for order in (rule for rule in stage.rows.chains.rules.all if isinstance(rule, Order)):
            for sign in (1, -1):
                own, trait = (names[j] for j in order.columns[::sign])
                if trait in traits and own in node.names[: node.shown]:
                    pair = (
                        rows.column(node.name, own),
                        rows.column(reference.link.parent, traits[trait]),
                    )
                    found.append((sign, *pair))
    return found


def _blocks(
    rows: Rows, node: Node, reference: Reference, is_within: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Codes for the rows and for the parents. The two must have the same."""
    link, n, m = reference.link, len(rows.x[node.name]), len(rows.x[reference.link.parent])
    pairs: list[tuple[np.ndarray, np.ndarray]] = [(np.zeros(n), np.zeros(m))]
    if reference.shared:
        shared = Link(
            node.name, reference.shared, link.parent, list(map(link.key_of, reference.shared))
        )
        pairs.append(rows.codes(shared))
    pairs += [
        (np.zeros(n), rows.column(link.parent, name) != code) for name, code in reference.only
    ]
    if reference.inverse is not None:
        pairs.append((np.arange(n), rows.places[reference.inverse]))
    elif is_within:
        pairs.append((rows.subjects(node.name), rows.subjects(link.parent)))
    if reference.is_acyclic:
        has_parent = ~np.isnan(rows.column(node.name, reference.name))
        is_deep = reference.depth_name in node.names
        depth = np.fmax(rows.column(node.name, reference.depth_name), 1) if is_deep else 1
        depth = np.unique(depth * has_parent, return_inverse=True)[1]  # so that no level is empty
        pairs.append((depth - 1, depth))
    ours, theirs = ([Cells(x * 1.0, x < 0) for x in side] for side in zip(*pairs, strict=True))
    return joint_codes(ours, theirs)


class _Slots:
    """The parents, by block and then by a trait. Each takes up as much as its quota."""

    def __init__(self, blocks: np.ndarray, quotas: np.ndarray, trait: np.ndarray) -> None:
        self._order = np.lexsort((trait, blocks))
        self._blocks, self._quotas = blocks[self._order], quotas[self._order]

    def at(self, blocks: np.ndarray, shares: np.ndarray, is_even: bool = False) -> np.ndarray:
        """Those that lie so far through these blocks."""
        edges = np.append(0, np.cumsum(self._quotas ** (not is_even)))
        first, stop = (self._blocks.searchsorted(blocks, side) for side in ("left", "right"))
        wanted = edges[first] + shares * (edges[stop] - edges[first])
        return self._order[(edges.searchsorted(wanted, "right") - 1).clip(first, stop - 1)]


def _assigned(
    rng: Generator,
    costs: _Costs,
    slots: _Slots,
    at: np.ndarray,
    blocks: np.ndarray,
    earlier: np.ndarray,
) -> np.ndarray:
    """By rank in the first trait. Then pairs swap where that costs less, which keeps the quotas."""
    order = np.lexsort((rng.random(n := len(at)), costs.ours[at, 0], blocks))
    at, blocks = at[order], blocks[order]
    first, stop = (blocks.searchsorted(blocks, side) for side in ("left", "right"))
    parents = slots.at(blocks, (np.arange(n) - first + rng.random(n)[first]) / (stop - first))
    for _ in range(_SWAPS):
        pairs = np.lexsort(
            (np.arange(n) + rng.random(n) * (stop - first) / 2 ** rng.uniform(0, 5), blocks)
        )
        pairs = pairs[rng.integers(2) :]
        a, b = pairs[: len(pairs) // 2 * 2].reshape(-1, 2).T
        gain = (
            costs(at[a], parents[a])
            + costs(at[b], parents[b])
            - costs(at[a], parents[b])
            - costs(at[b], parents[a])
        )
        a, b = (side[(gain > 0) & (blocks[a] == blocks[b])] for side in (a, b))
        parents[a], parents[b] = parents[b], parents[a]
    judged = lambda: np.where(_are_repeats(costs, at, parents, earlier), np.inf, costs(at, parents))
    for retry in range(_RETRIES):
        if not len(bad := np.flatnonzero((cost := judged()) >= _UNWANTED)):
            break
        tried = bad.repeat(_PROPOSALS if retry < _RETRIES / 2 or costs.scopes is None else 1)
        proposed = slots.at(blocks[tried], rng.random(len(tried)), is_even=retry > 2)
        new = costs(at[tried], proposed).reshape(len(bad), -1)
        best = proposed.reshape(new.shape)[np.arange(len(bad)), new.argmin(1)]
        parents[bad] = np.where(new.min(1) < cost[bad], best, parents[bad])
    return np.where(judged() < _FORBIDDEN, parents, -1)[np.argsort(order)]


def _are_repeats(
    costs: _Costs, at: np.ndarray, parents: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    if costs.scopes is None:
        return np.zeros(len(at), bool)
    done = np.flatnonzero(earlier >= 0)
    pairs = costs.scopes[np.r_[done, at]] * len(costs.theirs) + np.r_[earlier[done], parents]
    return repeats(pairs)[len(done) :]
