"""The one trainer: a conditional for each member and each modelled column, all side by side."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrfde._chains import across
from jaxrfde._chains.chains import UNSEEN_ROWS, Block, Calibration, Chains
from jaxrfde._chains.chunks import Chunk, deal
from jaxrfde._chains.earlier import Earlier
from jaxrfde._chains.plan import Plan
from jaxrfde._chains.prepare import Prepared, member_weights, prepare
from jaxrfde._chains.progress import START, report, with_meter
from jaxrfde._chains.rows import FitRows
from jaxrfde._chains.ruled import free_rows, room_for
from jaxrfde._chains.sample import take_sample
from jaxrfde._chains.suspicion import calibrate
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.inputs import FEATURES, VALUE
from jaxrfde._conditional.stages import BLOCK
from jaxrfde._conditional.task import Rows, Task, Tuning, is_mostly_old
from jaxrfde._conditional.training import fit_conditional, rows_for_trees
from jaxrfde._core.arrays import mix, pad_to, pick, seed_of
from jaxrfde._core.checks import is_traced
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import dispatch, each, on_host, side_by_side, switch
from jaxrfde._core.shards import Shards
from jaxrfde._data.thinning import thin
from jaxrfde._rules.book import NO_RULES, Rules


class _Shared(NamedTuple):
    """What every device is told."""

    seed: Array
    table: Prepared
    bounds: Any
    is_valid: Array
    tuning: Tuning
    earlier: Earlier | None
    meter: Any


def fit_chains(
    key: Array,
    data: FitRows,
    plan: Plan,
    progress: Callable[[int, int], Any] | None = None,
    tuning: Tuning | None = None,
    earlier: Earlier | None = None,
) -> Chains:
    """The host surveys a sample of the rows, and then the devices train."""
    plan, tuning = earlier.like(plan) if earlier else plan, tuning or Tuning()
    tuning = Tuning(*(own if is_traced(own) else np.asarray(own, data.x.dtype) for own in tuning))

    def work(meter: Any) -> Chains:
        report(meter, START)
        seed, sample = dispatch(_start, key, data, plan=plan)
        table = on_host(functools.partial(prepare, plan=plan), seed, *sample, earlier)
        shared = _Shared(seed, table, data.bounds, sample[0].is_valid, tuning, earlier, meter)
        # Without the rows, an accelerator's program serves every table of about this size.
        is_needed = plan.chunks > 1 or data.shards.axes
        rows = (data.x, data.weights, data.owners) if is_needed else None
        return dispatch(_fit, rows, shared, plan=plan, rules=data.rules, shards=data.shards)

    parts = plan.members * (plan.targets + bool(plan.across.layers))
    chains = work(None) if progress is None else with_meter(progress, parts, work)
    return chains if isinstance(chains.unseen, Array) else jax.device_put(chains)


def _start(key: Array, data: FitRows, *, plan: Plan) -> tuple[Array, Any]:
    return seed_of(key), take_sample(data, plan=plan)


def _fit(rows: Any, shared: _Shared, **static: Any) -> Chains:
    return static["shards"].reduce(functools.partial(_on_a_device, **static), rows, shared)


def _on_a_device(
    own_rows: Any, shared: _Shared, *, plan: Plan, rules: Rules | None, shards: Shards
) -> Chains:
    table, (seed, rows), dtype = shared.table, (shared.seed, shared.table.rows), shared.bounds.dtype
    n = rows.weights.sum(where=True if rows.is_held is None else ~rows.is_held)
    chunks = deal(seed, own_rows, shared.bounds, table, plan, shards) if plan.chunks > 1 else None
    blocks = _fit_blocks(shared, n, chunks, plan, rules or NO_RULES, shards)
    chains = Chains(
        blocks=blocks,
        orders=table.orders,
        across=None,
        unseen=(UNSEEN_ROWS / (n + 1) / plan.targets).astype(dtype),
        is_valid=shared.is_valid & ~xp.isnan(sum(shared.tuning)),
        has_gaps=plan.is_discrete,
        rules=rules or NO_RULES,
        doubts=table.doubts,
        seed=table.seed,
    )
    if rules is not None:
        chains = dataclasses.replace(chains, calibration=_calibration(chains, shared, plan))
    return _with_across(chains, shared, plan, shards) if plan.across.layers else chains


def _fit_blocks(
    shared: _Shared, n: Array, chunks: Chunk | None, plan: Plan, rules: Rules, shards: Shards
) -> tuple[Block, ...]:
    table = shared.table

    def fit_one(block: Block, starts: Any, i: Array) -> Conditional:
        member, place = divmod(i, len(block.columns))
        j, start, head = block.columns[place], pick(starts, member, place), pick(block.heads, place)
        part, steps = member * plan.targets + j, plan.steps(n, start.parents.inputs.gain.any())
        weights = member_weights(table.rows, member, plan, kind := table.rows.held_by[j])

        def rows_of(x: Array, features: Array, training: Array, held_out: Array) -> Rows:
            is_free = free_rows(rules, head, j, features)
            room = room_for(rules, table.blocks, table.orders[member], j, features)
            return Rows(x, features, training * is_free, held_out * is_free, room)

        def chunk(c: Array) -> Rows:
            own = shards.fetch(chunks, c % plan.chunks)
            training, x = own.weights_beside(weights[0], kind), own.features[FEATURES * j + VALUE]
            return rows_of(x, own.features, training, 0 * training)

        rows, seed = rows_of(table.x[j], table.features, *weights), mix(shared.seed, 1 + part)
        folds = table.rows.holders.folds[kind]
        task = Task(seed, rows, folds, start, steps, shared.tuning, chunks and chunk)
        fitted = fit_conditional(task, head, plan.sizes._replace(is_in_step=bool(shards.axes)))
        report(shared.meter, part, fitted.networks[0, 0, 0, 0])
        return fitted

    jobs = [
        (functools.partial(fit_one, block, starts), plan.members * len(block.columns))
        for block, starts in zip(table.blocks, table.starts, strict=True)
        if starts is not None
    ]
    fitted = iter(side_by_side(jobs, plan.scratch, shards))
    by_member = lambda a: a.reshape(plan.members, -1, *a.shape[1:])
    return tuple(
        dataclasses.replace(block, conditionals=starts and jax.tree.map(by_member, next(fitted)))
        for block, starts in zip(table.blocks, table.starts, strict=True)
    )


def _calibration(chains: Chains, shared: _Shared, plan: Plan) -> Calibration:
    """An earlier model may have trained on the rows that are held out, so its own scores count."""
    rows, before = shared.table.rows, shared.earlier and shared.earlier.chains.calibration
    held_out = lambda member: member_weights(rows, member, plan)[1]
    # With extremes pulled in, or their scores would say how far out they lay.
    found = calibrate(chains, shared.table.x, held_out, (rows.weights > 0).sum(dtype=rows.x.dtype))
    return Calibration(xp.maximum(found.scores, before.scores), found.rows) if before else found


def _with_across(chains: Chains, shared: _Shared, plan: Plan, shards: Shards) -> Chains:
    table, earlier = shared.table, shared.earlier

    def fit_member(member: Array) -> Any:
        part = plan.members * plan.targets + member
        seed, weights = mix(shared.seed, 1 + part), member_weights(table.rows, member, plan)

        def places(picked: Array) -> Array:
            x, features = table.x.take(picked, 1), table.features.take(picked, 1)
            cdf = lambda j: chains.with_law(member, j, lambda law: law(features).place(x[j]).start)
            return each(cdf, plan.targets, 256 * len(picked))

        def grow() -> Any:
            picked, *own = rows_for_trees(seed, *weights, most=plan.across.rows)
            return across.fit_across(seed, places(picked), *own, plan=plan)

        if earlier is None or not earlier.has_across:
            layers = grow()
        else:
            old: Any = pick(earlier.chains.across, member)
            picked, shares = thin(pad_to(weights[1], len(weights[1]) + 1), BLOCK)
            gains = across.log_density(old, places(xp.minimum(picked, len(weights[1]) - 1)))
            is_kept = is_mostly_old(earlier.chains.observations, chains.observations)
            is_kept &= (gains * shares).sum() >= 0
            layers = switch(is_kept.astype(np.int32), [grow, lambda: old])
        report(shared.meter, part, layers._n_layers)
        return layers

    work = 256 * plan.across.rows * plan.targets
    return dataclasses.replace(chains, across=each(fit_member, plan.members, work, shards))
