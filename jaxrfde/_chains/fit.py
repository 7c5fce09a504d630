"""The one trainer: a conditional for each member and each modelled column, all side by side."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxrfde._chains.across import fit_across
from jaxrfde._chains.chains import Block, Chains
from jaxrfde._chains.plan import Plan
from jaxrfde._chains.prepare import Prepared, member_weights, prepare
from jaxrfde._chains.progress import START, report, with_meter
from jaxrfde._chains.rows import FitRows
from jaxrfde._chains.ruled import room_for
from jaxrfde._chains.suspicion import calibrate
from jaxrfde._conditional.conditional import Conditional
from jaxrfde._conditional.task import Task
from jaxrfde._conditional.training import fit_conditional, rows_for_trees
from jaxrfde._core.arrays import mix, pick, seed_of
from jaxrfde._core.checks import is_traced
from jaxrfde._core.modes import xp
from jaxrfde._core.programs import dispatch, each, on_host, side_by_side
from jaxrfde._data.thinning import thin
from jaxrfde._rules.book import NO_RULES

LEARNING_RATE = 0.035
_SCRATCH = 2**22  # numbers, which lets an accelerator fit eight conditionals at once
_UNSEEN_ROWS = 0.25  # what training never showed gets as much mass as this many rows
_MOST_VALIDATION_ROWS = 2**15


def fit_chains(
    key: Array,
    data: FitRows,
    plan: Plan,
    progress: Callable[[int, int], Any] | None = None,
    learning_rate: Any = LEARNING_RATE,
) -> Chains:
    work = lambda meter: dispatch(_fit, key, data, learning_rate, meter, plan=plan)
    parts = plan.members * (plan.targets + bool(plan.across.layers))
    chains = work(None) if progress is None else with_meter(progress, parts, work)
    return chains if is_traced(chains) else jax.device_put(chains)


def _fit(key: Array, data: FitRows, rate: Array, meter: Any, *, plan: Plan) -> Chains:
    report(meter, START)
    seed, dtype = seed_of(key), data.x.dtype
    table = on_host(functools.partial(prepare, plan=plan), seed, _thinned(data, plan))
    rows, rules = table.rows, data.rules or NO_RULES
    n = rows.weights.sum(where=True if rows.is_held is None else ~rows.is_held)

    def fit_one(block: Block, starts: Any, i: Array) -> Conditional:
        member, place = divmod(i, len(block.columns))
        j, start = block.columns[place], pick(starts, member, place)
        part, steps = member * plan.targets + j, plan.steps(n, start.parents.inputs.gain.any())
        training, held_out = (own * table.is_free[j] for own in member_weights(rows, member, plan))
        room = room_for(rules, table.blocks, table.orders[member], j, table.features)
        arrays = table.x[j], table.features, training, held_out, rows.folds, room
        task = Task(mix(seed, 1 + part), *arrays, start, steps, rate.astype(dtype))
        fitted = fit_conditional(task, pick(block.heads, place), plan.sizes)
        report(meter, part, fitted.networks[0, 0, 0, 0])
        return fitted

    jobs = [
        (functools.partial(fit_one, block, starts), plan.members * len(block.columns))
        for block, starts in zip(table.blocks, table.starts, strict=True)
        if starts is not None
    ]
    fitted = iter(side_by_side(jobs, _SCRATCH))
    by_member = lambda a: a.reshape(plan.members, -1, *a.shape[1:])
    blocks = tuple(
        dataclasses.replace(block, conditionals=starts and jax.tree.map(by_member, next(fitted)))
        for block, starts in zip(table.blocks, table.starts, strict=True)
    )
    unseen = (_UNSEEN_ROWS / (n + 1) / plan.targets).astype(dtype)
    is_valid = xp.asarray(data.is_valid)
    chains = Chains(
        blocks, table.orders, None, unseen, is_valid, plan.is_discrete, rules, None, table.doubts
    )
    if data.rules is not None:
        held_out = lambda member: member_weights(rows, member, plan)[1]
        calibration = calibrate(chains, rows.x, held_out, (rows.weights > 0).sum(dtype=dtype))
        chains = dataclasses.replace(chains, calibration=calibration)
    return _with_across(seed, chains, table, plan, meter) if plan.across.layers else chains


def _with_across(seed: Array, chains: Chains, table: Prepared, plan: Plan, meter: Any) -> Chains:
    def fit_member(member: Array) -> Any:
        part = plan.members * plan.targets + member
        weights = member_weights(table.rows, member, plan)
        picked, *weights = rows_for_trees(mix(seed, 1 + part), *weights, most=plan.across.rows)
        x, features = table.x.take(picked, 1), table.features.take(picked, 1)
        cdf = lambda j: chains.with_law(member, j, lambda law: law(features).place(x[j]).start)
        u = each(cdf, plan.targets, 256 * len(picked))
        layers = fit_across(mix(seed, 1 + part), u, *weights, plan=plan)
        report(meter, part, layers._n_layers)
        return layers

    return dataclasses.replace(chains, across=each(fit_member, plan.members, 8 * _SCRATCH))


def _thinned(data: FitRows, plan: Plan) -> FitRows:
    """So that no more rows reach the host than it will use."""
    picked, weights = thin(data.weights, plan.rows)
    some = {"x": data.x[picked], "weights": weights, "owners": data.owners[picked]}
    if (held := data.validation) is not None:
        some["validation"] = held[thin(xp.ones(len(held), held.dtype), _MOST_VALIDATION_ROWS)[0]]
    return dataclasses.replace(data, is_valid=xp.asarray(data.is_valid), **some)
