"""Fits a conditional for each member and each modelled column, all side by side."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrfde._columns.conditional import Conditional
from jaxrfde._columns.lesson import LIGHT, Task
from jaxrfde._columns.training import fit_conditional
from jaxrfde._core.programs import (
    array_module,
    dispatch,
    each,
    is_dispatching,
    program,
    to_device,
)
from jaxrfde._core.threads import in_threads
from jaxrfde._data.prepare import ROOM_FOR_COUNTS
from jaxrfde._fit.progress import Meter
from jaxrfde._mixed.blocks import Block, pick
from jaxrfde._mixed.kinds import Kind
from jaxrfde._mixed.model import Chains
from jaxrfde._mixed.plan import Aim, Group, Plan, make_plan
from jaxrfde._mixed.rows import MixedRows
from jaxrfde._mixed.table import prepare

_SCRATCH = 2**22  # numbers, which lets an accelerator fit eight conditionals at once
_UNSEEN_ROWS = 0.25  # what training never showed gets as much mass as this many rows


def fit_chains(
    key: Array,
    data: MixedRows,
    kinds: tuple[Kind, ...],
    aim: Aim,
    progress: Callable[[int, int], Any] | None,
) -> Chains:
    n, targets = len(data.x), data.centrings[0].d
    room = max(n, ROOM_FOR_COUNTS * data.has_weights)
    plan = make_plan(kinds, targets, aim, n, room)
    meter = progress and Meter(progress, (plan.members + plan.has_fillers) * targets, 1)
    return to_device(dispatch(_fit, key, data, plan=plan, meter=meter))


def _fit(key: Array, data: MixedRows, *, plan: Plan, meter: Meter | None) -> Chains:
    numpy, d = array_module(), len(plan.kinds)
    if meter:
        _report(meter.start)
    x, blocks, table, n = prepare(key, data, plan)
    columns = numpy.arange(plan.columns, dtype=np.int32)
    counts = np.int32(plan.targets), np.int32(d)
    positions = each(lambda i: _positions(key, i, columns, *counts), max(plan.members, 1), 0)

    def fit_block(group: Group, block: Block) -> Block:
        count = len(group.columns)

        def fit_one(i: Array, is_filler: bool) -> Conditional:
            member, own = (plan.members if is_filler else i // count), i % count
            j = block.columns[own]
            index = numpy.asarray(member * plan.targets + j, np.int32)
            is_known = (
                (columns < d) & (columns != j)
                if is_filler
                else positions[member] < positions[member, j]
            )
            turn = numpy.asarray(member / (plan.members + 1), np.float32)
            task = Task(
                key,
                index + plan.members + 1,
                j,
                is_known,
                is_filler & (columns < plan.targets),
                turn,
                plan.steps(n, is_filler),
                plan.guide_steps,
            )
            conditional = fit_conditional(
                table, pick(block.heads, own), x[j], task, plan.sizes, plan.filler_folds * is_filler
            )
            if meter:  # it is passed a result, so that it waits for one
                finish = meter.finish
                _report(lambda index, _: finish(index), index, conditional.networks[0, 0, 0, 0])
            return conditional

        if group.is_target and plan.members:
            fitted = each(lambda i: fit_one(i, False), plan.members * count, _SCRATCH)
            by_member = lambda a: a.reshape(plan.members, count, *a.shape[1:])
            block = dataclasses.replace(block, conditionals=jax.tree.map(by_member, fitted))
        if group.is_target and plan.has_fillers:
            block = dataclasses.replace(
                block, fillers=each(lambda i: fit_one(i, True), count, _SCRATCH)
            )
        return block

    jobs, fit_job = list(zip(plan.groups, blocks, strict=True)), lambda job: fit_block(*job)
    blocks = in_threads(fit_job, jobs) if is_dispatching() else list(map(fit_job, jobs))
    orders = numpy.argsort(positions[: plan.members, : plan.targets], 1).astype(np.int32)
    unseen = (_UNSEEN_ROWS / (n + 1) / plan.targets).astype(x.dtype)
    centring, *others = data.centrings
    given = others[0] if others else None
    return Chains(centring, given, tuple(blocks), orders, unseen, data.is_valid, plan.is_discrete)


def _report(f: Callable[..., Any], *arrays: Any) -> None:
    f(*arrays) if is_dispatching() else jax.debug.callback(f, *arrays)


@program(light_below=LIGHT)
def _positions(key: Array, member: Array, columns: Array, targets: Array, d: Array) -> Array:
    """Numbers that sort the columns into a member's order. The second of a pair reverses it."""
    draws = jax.random.uniform(jax.random.fold_in(key, 1 + member // 2), columns.shape, jnp.float32)
    draws = jnp.where(member % 2 == 0, draws, 1 - draws)
    return jnp.where(columns < targets, draws + columns * 1e-6, jnp.where(columns < d, -9, 9))
