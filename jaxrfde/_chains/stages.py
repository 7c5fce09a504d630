"""The stages of training: all the networks, then their trees, and then layers across columns.

Each only passes arrays among programs and `each`, so the driver may loop over it or map it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrfde._chains import across
from jaxrfde._chains.cells import Cells, Outcome
from jaxrfde._chains.chains import UNSEEN_ROWS, Chains, with_parts
from jaxrfde._chains.chunks import Column, deal
from jaxrfde._chains.driver import walk_members
from jaxrfde._chains.earlier import Earlier
from jaxrfde._chains.heads import stack_heads
from jaxrfde._chains.meter import report
from jaxrfde._chains.plan import Plan, side_held_by
from jaxrfde._chains.prepare import Prepared
from jaxrfde._chains.ruled import formulas_of, rows_under
from jaxrfde._chains.starts import member_weights
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.growing import Placed, grow_trees
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.task import Rows, Task, Tuning, is_mostly_old
from jaxrfde._conditional.training import Trained, train_conditional, untrained
from jaxrfde._conditional.trees import PIECES
from jaxrfde._core.arrays import mix, numpy_of, pick, uniform
from jaxrfde._core.checks import AnyArray
from jaxrfde._core.programs import each, side_by_side
from jaxrfde._core.shards import Shards
from jaxrfde._core.threads import is_under_jit
from jaxrfde._data.thinning import thin
from jaxrfde._destructor.stack import Stack
from jaxrfde._rules.book import Rules


class Shared(NamedTuple):
    """What every device is told."""

    seed: Array
    table: Prepared
    bounds: AnyArray
    is_valid: Array
    tuning: Tuning
    earlier: Earlier | None
    meter: Array | None


def train_networks(
    shared: Shared, all_rows: Any = None, *, plan: Plan, rules: Rules, shards: Shards
) -> tuple[Chains, dict[int, Trained]]:
    """Chains whose trees are empty, and for each block what else its training found."""
    table, rows, sizes = shared.table, shared.table.rows, plan.sizes
    n = rows.weights.sum(where=True if rows.is_held is None else ~rows.is_held)
    heads = stack_heads(table.blocks, [table.blocks[b] for b in table.starts])
    formulas, dealt = formulas_of(rules, table.blocks, plan.targets), (shared.bounds, rows, heads)
    chunks = all_rows and deal(shared.seed, all_rows, *dealt, plan=plan, shards=shards)

    def train(b: int, member: Array, place: Array) -> Trained:
        j, start = table.blocks[b].columns[place], pick(table.starts[b], member, place)
        head, kind = heads.of(heads.shape_of(table.blocks[b]), j), rows.held_by[j]
        weights, part = member_weights(rows, member, plan, kind), member * plan.targets + j
        ruled = Partial(rows_under, formulas, table.orders[member], j, head.prior[0])
        column = chunks and Column(chunks, j, weights[0], kind, side_held_by(member), ruled, shards)
        task = Task(
            seed=mix(shared.seed, 1 + part),
            rows=ruled(Rows(table.x[j], table.features, *weights)),
            folds=rows.holders.folds[kind],
            start=start,
            steps=plan.steps(n, start.parents.inputs.gain.any()),
            tuning=shared.tuning,
            chunk=column and Partial(Column.rows, column),
        )
        trained = train_conditional(task, head, sizes._replace(is_in_step=bool(shards.axes)))
        report(shared.meter, part, trained.conditional.networks[0, 0, 0, 0])
        return trained

    def compile_walk(_: Array) -> None:
        """Now, or the other cores would wait for that once the networks are trained."""
        if sizes.layers and not (is_under_jit() or sizes.mean_folds):
            outputs = lambda b: table.blocks[b].heads.prior.shape[1]
            blank = {b: untrained(table.starts[b].parents, outputs(b), sizes) for b in table.starts}
            chains, cells = _chains_of(blank, shared, n, plan, rules), Cells(table.x.T[:64])
            walk_members(chains, cells, lambda _: None, members=np.zeros(1, np.int32))

    trained = _each_conditional(train, table, plan, shards, compile_walk)
    chains = _chains_of({b: trained[b].conditional for b in trained}, shared, n, plan, rules)
    return chains, {b: found._replace(conditional=None) for b, found in trained.items()}


def grow_all_trees(
    shared: Shared, chains: Chains, trained: dict[int, Trained], *, plan: Plan, shards: Shards
) -> Chains:
    table, sizes, d = shared.table, plan.sizes, plan.targets
    keep = lambda found: (found.start[:, :d], found.width[:, :d], found.predicted_rank[:, :d])
    walk = lambda member: _walk_some_rows(chains, shared, member, sizes.tree_rows, keep)
    all_picked, all_shares, places = each(walk, plan.members, 1024 * sizes.tree_rows, shards)

    def grow(b: int, member: Array, place: Array) -> Trees:
        j, start = table.blocks[b].columns[place], pick(table.starts[b], member, place)
        picked, number, old = all_picked[member], member * d + j, None
        weights = member_weights(table.rows, member, plan, table.rows.held_by[j])
        weights = (all_shares[member] * (part[picked] > 0) for part in weights)
        rows = Placed(table.features.take(picked, 1), *(a[member, :, j] for a in places), *weights)
        if start.carried is not None and start.carried.trees is not None:
            is_recent = is_mostly_old(start.carried.observations, chains.observations)
            old = start.carried.trees, is_recent & trained[b].is_resumed[member, place]
        arrays = mix(shared.seed, 1 + number), start.parents.tree_inputs, start.tree_odds, rows, old
        trees = grow_trees(*arrays, layers=sizes.layers, depth=sizes.depth, forgets=sizes.forgets)
        report(shared.meter, plan.members * d + number, trees._n_layers)
        return trees

    grown = _each_conditional(grow, table, plan, shards)
    return with_parts(chains, {b: {"trees": trees} for b, trees in grown.items()})


def fit_all_across(shared: Shared, chains: Chains, *, plan: Plan, shards: Shards) -> Chains:
    earlier, done = shared.earlier, 2 * plan.members * plan.targets
    sizes = {"sizes": plan.across, "patience": across.PATIENCE}

    def of_member(member: Array) -> Stack:
        keep, old = lambda found: found.start, None
        picked, shares, u = _walk_some_rows(chains, shared, member, plan.across.rows, keep)
        weights = member_weights(shared.table.rows, member, plan)
        weights = (shares * (part[picked] > 0) for part in weights)
        if earlier is not None and earlier.has_across:
            is_recent = is_mostly_old(earlier.chains.observations, chains.observations)
            old = pick(earlier.chains.across, member), is_recent
        seed, d = mix(shared.seed, 1 + done + member), np.int32(plan.targets)
        layers = across.fit_across(seed, u, d, *weights, old, **sizes)
        report(shared.meter, done + member, layers._n_layers)
        return layers

    work = 256 * plan.across.rows * plan.targets
    return dataclasses.replace(chains, across=each(of_member, plan.members, work, shards))


def _each_conditional(
    f: Callable[..., Any], table: Prepared, plan: Plan, shards: Shards, *others: Callable[..., None]
) -> dict[int, Any]:
    """For each modelled block b, a `(members, columns)` stack of `f(b, member, place)`.

    The `others` are each called once, beside the first of those.
    """
    sizes = {b: len(table.blocks[b].columns) for b in table.starts}
    call = lambda b, i: f(b, *divmod(i, sizes[b]))
    jobs = [(functools.partial(call, b), plan.members * size) for b, size in sizes.items()]
    by_member = lambda a: a.reshape(plan.members, -1, *a.shape[1:])
    found = side_by_side([(other, 1) for other in others] + jobs, plan.scratch, shards)
    return dict(zip(sizes, jax.tree.map(by_member, found[len(others) :]), strict=True))


def _chains_of(
    conditionals: dict[int, Conditional], shared: Shared, n: Array, plan: Plan, rules: Rules
) -> Chains:
    table, sizes, blocks = shared.table, plan.sizes, list(shared.table.blocks)
    empty = no_trees(sizes.layers, sizes.depth, PIECES, n) if sizes.layers else None
    for b, found in conditionals.items():
        shape = found.networks.shape[:2]
        trees = jax.tree.map(lambda a, s=shape: numpy_of(a).broadcast_to(a, s + a.shape), empty)
        found = dataclasses.replace(found, trees=trees)
        blocks[b] = dataclasses.replace(blocks[b], conditionals=found)
    return Chains(
        blocks=tuple(blocks),
        orders=table.orders,
        across=None,
        unseen=(UNSEEN_ROWS / (n + 1) / plan.targets).astype(shared.bounds.dtype),
        is_valid=shared.is_valid & (sum(shared.tuning) >= 0),  # a bad setting is NaN
        has_gaps=plan.is_discrete,
        rules=rules,
        doubts=table.doubts,
        seed=table.seed,
        forecasts=table.forecasts,
    )


def _walk_some_rows(
    chains: Chains, shared: Shared, member: Array, most: int, keep: Callable[[Outcome], Any]
) -> tuple[Array, Array, Any]:
    """For a member's trees: at most so many rows' indices, weights and places."""
    weights = shared.table.rows.weights
    picked, weights = thin(weights, most, uniform(shared.seed, ~member, weights.dtype))
    found = walk_members(chains, Cells(shared.table.x.T[picked]), keep, members=member[None])
    return picked, weights / weights.mean(where=weights > 0), pick(found, slice(None), 0, 0)
