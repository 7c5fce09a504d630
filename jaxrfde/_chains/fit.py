"""The one trainer. The host surveys the rows; then come all the networks, and then the trees."""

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
from jaxrfde._chains.chains import UNSEEN_ROWS, Calibration, Chains
from jaxrfde._chains.chunks import Column, deal
from jaxrfde._chains.driver import walk_members
from jaxrfde._chains.earlier import Earlier
from jaxrfde._chains.heads import stack_heads
from jaxrfde._chains.meter import START, report, with_meter
from jaxrfde._chains.plan import Plan, side_held_by
from jaxrfde._chains.prepare import Prepared, member_weights, prepare
from jaxrfde._chains.rows import FitRows
from jaxrfde._chains.ruled import formulas_of, rows_under
from jaxrfde._chains.sample import take_sample
from jaxrfde._chains.suspicion import calibrate
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.growing import Placed, grow_trees
from jaxrfde._conditional.splitting import Trees, no_trees
from jaxrfde._conditional.task import Rows, Task, Tuning, is_mostly_old
from jaxrfde._conditional.training import Trained, train_conditional, untrained
from jaxrfde._conditional.trees import PIECES
from jaxrfde._core.arrays import mix, numpy_of, pick, seed_of, uniform
from jaxrfde._core.checks import is_traced
from jaxrfde._core.host import on_host
from jaxrfde._core.programs import as_one_program, drive, each, side_by_side, to_numpy
from jaxrfde._core.progress import Progress, listening
from jaxrfde._core.shards import Shards
from jaxrfde._core.threads import is_under_jit, on_cpu
from jaxrfde._data.thinning import thin
from jaxrfde._rules.book import NO_RULES, Rules


class _Shared(NamedTuple):
    """What every device is told."""

    seed: Array
    table: Prepared
    is_valid: Array
    tuning: Tuning
    earlier: Earlier | None
    meter: Array | None


def fit_chains(
    key: Array,
    data: FitRows,
    plan: Plan,
    progress: Progress | None = None,
    tuning: Tuning | None = None,
    earlier: Earlier | None = None,
    survey_seed: Any = None,
) -> Chains:
    """The survey's seed, by default the key's, draws the orders and the folds."""
    plan, tuning = earlier.like(plan) if earlier else plan, tuning or Tuning()
    tuning = Tuning(*(a if is_traced(a) else np.asarray(a, data.x.dtype) for a in tuning))
    seed, conditionals = seed_of(key), plan.members * plan.targets
    parts = conditionals * (1 + bool(plan.sizes.layers)) + plan.members * bool(plan.across.layers)

    def work(meter: Any) -> Chains:
        report(meter, START)
        is_numpy = numpy_of(data.x, data.weights, data.validation, data.is_valid) is np
        sample = (take_sample if is_numpy else functools.partial(as_one_program, take_sample))(
            data, plan=plan
        )
        seeds = seed if survey_seed is None else survey_seed
        table = on_host(functools.partial(prepare, plan=plan), seeds, *sample, earlier)
        # JAX caches no program that has a callback. So an accelerator is only heard between them.
        arrays = data, seed, table, tuning, earlier
        is_heard = on_cpu(arrays) or is_traced(arrays) or is_under_jit()
        shared = _Shared(
            seed, table, sample[0].is_valid, tuning, earlier, meter if is_heard else None
        )

        def stage(f: Callable[..., Any], rows: Any, *arrays: Any, done: int, **static: Any) -> Any:
            result = drive(
                _on_each_device, rows, shared, *arrays, f=f, plan=plan, shards=data.shards, **static
            )
            for part in range(0 if is_heard or meter is None else done):
                report(meter, part, jax.block_until_ready(result))
            return result

        # Without the rows, an accelerator's program serves every table of about this size.
        rows = (data.x, data.weights, data.owners, data.sides) if plan.chunks > 1 else None
        bounds, rules = data.bounds, data.rules or NO_RULES
        chains, trained = stage(_train_networks, rows, bounds, done=conditionals, rules=rules)
        if plan.sizes.layers:
            chains = stage(_grow_trees, None, chains, trained, done=2 * conditionals)
        chains = _with_last_means(chains, trained)
        if plan.across.layers:
            chains = stage(_fit_across, None, chains, done=parts)
        is_calibrated = data.rules is not None and data.sides is None
        return chains if not is_calibrated else _calibrated(to_numpy(chains), shared, plan)

    with listening(None):
        chains = work(None) if progress is None else with_meter(progress, parts, work)
    return chains if isinstance(chains.unseen, Array) else jax.device_put(chains)


def _on_each_device(rows: Any, *shared: Any, f: Callable[..., Any], **static: Any) -> Any:
    return static["shards"].reduce(functools.partial(f, **static), rows, *shared)


def _each_conditional(
    f: Callable[[int, Any, Any], Any],
    table: Prepared,
    plan: Plan,
    shards: Shards,
    *others: Callable[[Any], None],
) -> dict[int, Any]:
    """For each modelled block b, a `(members, columns)` stack of `f(b, member, place)`.

    The `others` are each called once, beside the first of those.
    """
    sizes = {b: len(table.blocks[b].columns) for b, starts in enumerate(table.starts) if starts}
    call = lambda b, i: f(b, *divmod(i, sizes[b]))
    jobs = [(functools.partial(call, b), plan.members * size) for b, size in sizes.items()]
    by_member = lambda a: a.reshape(plan.members, -1, *a.shape[1:])
    found = side_by_side([(other, 1) for other in others] + jobs, plan.scratch, shards)
    return dict(zip(sizes, jax.tree.map(by_member, found[len(others) :]), strict=True))


def _train_networks(
    all_rows: Any, shared: _Shared, bounds: Array, *, plan: Plan, rules: Rules, shards: Shards
) -> tuple[Chains, dict[int, Trained]]:
    """The chains' trees are empty. What is left of the training is for growing them."""
    table, rows, sizes = shared.table, shared.table.rows, plan.sizes
    n = rows.weights.sum(where=True if rows.is_held is None else ~rows.is_held)
    modelled = [block for block, starts in zip(table.blocks, table.starts, strict=True) if starts]
    heads, formulas = (
        stack_heads(table.blocks, modelled),
        formulas_of(rules, table.blocks, plan.targets),
    )
    chunks = all_rows and deal(shared.seed, all_rows, bounds, rows, heads, plan=plan, shards=shards)

    def train(b: int, member: Array, place: Array) -> Trained:
        j, start = table.blocks[b].columns[place], pick(table.starts[b], member, place)
        head, kind = heads.of(heads.shape_of(table.blocks[b]), j), rows.held_by[j]
        weights, part = member_weights(rows, member, plan, kind), member * plan.targets + j
        ruled = Partial(rows_under, formulas, table.orders[member], j, head.prior[0])
        column = chunks and Column(chunks, j, weights[0], kind, side_held_by(member), ruled, shards)
        task = Task(
            seed=mix(shared.seed, 1 + part),
            rows=ruled(Rows(table.x[j], table.features, *weights, None)),
            folds=rows.holders.folds[kind],
            start=start,
            steps=plan.steps(n, start.parents.inputs.gain.any()),
            tuning=shared.tuning,
            chunk=column and Partial(Column.rows, column),
        )
        trained = train_conditional(task, head, sizes._replace(is_in_step=bool(shards.axes)))
        report(shared.meter, part, trained.conditional.networks[0, 0, 0, 0])
        return trained

    def chains_of(conditionals: dict[int, Conditional]) -> Chains:
        empty = no_trees(sizes.layers, sizes.depth, PIECES, n) if sizes.layers else None
        blocks = list(table.blocks)
        for b, found in conditionals.items():
            shape = found.networks.shape[:2]
            trees = jax.tree.map(
                lambda a, shape=shape: numpy_of(a).broadcast_to(a, shape + a.shape), empty
            )
            found = dataclasses.replace(found, trees=trees)
            blocks[b] = dataclasses.replace(blocks[b], conditionals=found)
        return Chains(
            blocks=tuple(blocks),
            orders=table.orders,
            across=None,
            unseen=(UNSEEN_ROWS / (n + 1) / plan.targets).astype(bounds.dtype),
            is_valid=shared.is_valid & (sum(shared.tuning) >= 0),  # a bad setting is NaN
            has_gaps=plan.is_discrete,
            rules=rules,
            doubts=table.doubts,
            seed=table.seed,
        )

    def compile_walk(_: Any) -> None:
        """Or the other cores would wait for that, once the networks are trained."""
        if is_under_jit() or sizes.mean_folds or not sizes.layers:
            return
        blank = {
            b: untrained(starts.parents, len(table.blocks[b].heads.prior[0]), sizes)
            for b, starts in enumerate(table.starts)
            if starts
        }
        walk_members(
            chains_of(blank), Cells(table.x.T[:64]), lambda _: None, members=np.zeros(1, np.int32)
        )

    trained = _each_conditional(train, table, plan, shards, compile_walk)
    chains = chains_of({b: found.conditional for b, found in trained.items()})
    return chains, {b: found._replace(conditional=None) for b, found in trained.items()}  # pyright: ignore[reportArgumentType]


def _walk_some_rows(
    chains: Chains, shared: _Shared, member: Array, most: int, keep: Callable[[Outcome], Any]
) -> tuple[Array, Array, Any]:
    """For a member's trees: the indices of at most so many rows, their weights, and their places."""
    weights = shared.table.rows.weights
    picked, weights = thin(weights, most, uniform(shared.seed, ~member, weights.dtype))
    found = walk_members(chains, Cells(shared.table.x.T[picked]), keep, members=member[None])
    return picked, weights / weights.mean(where=weights > 0), pick(found, slice(None), 0, 0)


def _grow_trees(
    _: None,
    shared: _Shared,
    chains: Chains,
    trained: dict[int, Trained],
    *,
    plan: Plan,
    shards: Shards,
) -> Chains:
    table, sizes, d = shared.table, plan.sizes, plan.targets
    keep = lambda found: (found.start[:, :d], found.width[:, :d], found.predicted_rank[:, :d])
    walk = lambda member: _walk_some_rows(chains, shared, member, sizes.tree_rows, keep)
    all_picked, all_shares, places = each(walk, plan.members, 1024 * sizes.tree_rows, shards)

    def grow(b: int, member: Array, place: Array) -> Trees:
        j, start = table.blocks[b].columns[place], pick(table.starts[b], member, place)
        picked, part, old = all_picked[member], member * d + j, None
        weights = member_weights(table.rows, member, plan, table.rows.held_by[j])
        weights = (all_shares[member] * (side[picked] > 0) for side in weights)
        rows = Placed(table.features.take(picked, 1), *(a[member, :, j] for a in places), *weights)
        if start.carried is not None and start.carried.trees is not None:
            is_recent = is_mostly_old(start.carried.observations, chains.observations)
            old = start.carried.trees, is_recent & trained[b].is_resumed[member, place]
        arrays = mix(shared.seed, 1 + part), start.parents.tree_inputs, start.tree_odds, rows, old
        trees = grow_trees(*arrays, layers=sizes.layers, depth=sizes.depth, forgets=sizes.forgets)
        report(shared.meter, plan.members * d + part, trees._n_layers)
        return trees

    blocks: list[Any] = list(chains.blocks)
    for b, trees in _each_conditional(grow, table, plan, shards).items():
        found = dataclasses.replace(blocks[b].conditionals, trees=trees)
        blocks[b] = dataclasses.replace(blocks[b], conditionals=found)
    return dataclasses.replace(chains, blocks=tuple(blocks))


def _with_last_means(chains: Chains, trained: dict[int, Trained]) -> Chains:
    blocks: list[Any] = list(chains.blocks)
    for b in (b for b in trained if trained[b].last_mean is not None):
        parents = dataclasses.replace(blocks[b].conditionals.parents, mean=trained[b].last_mean)
        found = dataclasses.replace(blocks[b].conditionals, parents=parents)
        blocks[b] = dataclasses.replace(blocks[b], conditionals=found)
    return dataclasses.replace(chains, blocks=tuple(blocks))


def _fit_across(_: None, shared: _Shared, chains: Chains, *, plan: Plan, shards: Shards) -> Chains:
    earlier, done = shared.earlier, 2 * plan.members * plan.targets

    def of_member(member: Array) -> Any:
        keep, old = lambda found: found.start, None
        picked, shares, u = _walk_some_rows(chains, shared, member, plan.across.rows, keep)
        weights = (
            shares * (side[picked] > 0) for side in member_weights(shared.table.rows, member, plan)
        )
        if earlier is not None and earlier.has_across:
            is_recent = is_mostly_old(earlier.chains.observations, chains.observations)
            old = pick(earlier.chains.across, member), is_recent
        seed, d = mix(shared.seed, 1 + done + member), np.int32(plan.targets)
        layers = across.fit_across(seed, u, d, *weights, old, sizes=plan.across)
        report(shared.meter, done + member, layers._n_layers)
        return layers

    work = 256 * plan.across.rows * plan.targets
    return dataclasses.replace(chains, across=each(of_member, plan.members, work, shards))


def _calibrated(chains: Chains, shared: _Shared, plan: Plan) -> Chains:
    """An earlier model may have trained on the rows that are held out, so its own scores count."""
    rows, before = shared.table.rows, shared.earlier and shared.earlier.chains.calibration
    held_out = lambda member: member_weights(rows, member, plan)[1]
    # With extremes pulled in, or their scores would say how far out they lay.
    found = calibrate(chains, shared.table.x.T, held_out, int((rows.weights > 0).sum()))
    found = Calibration(np.maximum(found.scores, before.scores), found.rows) if before else found  # pyright: ignore[reportArgumentType]
    return dataclasses.replace(chains, calibration=found)
