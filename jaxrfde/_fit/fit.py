"""Prepares a table of plain numbers once, fits the members side by side, and takes their mean."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core.centring import Centring
from jaxrfde._core.names import names_of
from jaxrfde._core.programs import between_programs, dispatch, dispatching, stacked
from jaxrfde._core.shards import on_any_mesh
from jaxrfde._core.threads import in_threads, is_eager, on_cpu
from jaxrfde._data.prepare import room_for
from jaxrfde._data.training import TrainingRows, check_training, check_validation
from jaxrfde._fit.ensemble import Ensemble
from jaxrfde._fit.member import Member
from jaxrfde._fit.plan import Plan, make_plan
from jaxrfde._fit.progress import Meter
from jaxrfde._fit.rehearsal import rehearse_trees, rehearse_use
from jaxrfde._fit.table import SharedTable, share_table
from jaxrfde._fit.training import fit_member

T = TypeVar("T")


def fit_ensemble(
    key: Array,
    x: ArrayLike,
    bounds: Any,
    weights: Any,
    resolution: Any,
    validation: Any,
    effort: float,
    progress: Callable[[int, int], Any] | None,
) -> Ensemble:
    data, names = check_training(x, weights, bounds, resolution), names_of(x)
    held_out = check_validation(validation, data, names)
    plan = make_plan(len(data.rows.values), room_for(data), data.centring.d, effort)
    meter = Meter(progress, plan.members, data.centring.d + 1)
    if is_eager(key, data, held_out):
        return _fit_by_members(key, data, held_out, plan, meter)._named(names)
    return _fit_in_one_program(key, data, held_out, plan, progress and meter)._named(names)


def _fit_by_members(
    key: Array, data: TrainingRows, validation: TrainingRows | None, plan: Plan, meter: Meter
) -> Ensemble:
    """A CPU takes small programs from threads, and an accelerator one program for each member."""
    meter.start()
    is_cpu, d = on_cpu(key, data, validation), data.centring.d

    def beside(rehearsal: Callable[[], None], work: Callable[[], T]) -> T:
        return in_threads(lambda job: job(), [work, rehearsal])[0] if is_cpu else work()

    table, is_valid = beside(
        lambda: dispatch(rehearse_trees, key, plan=plan, dtype=data.centring.offset.dtype),
        lambda: dispatch(share_table, key, data, validation, plan=plan),
    )

    def one_member(i: np.int32) -> Member:
        each_part = {"after_each": lambda: meter.finish(i, 1)} if is_cpu else {}
        member = jax.block_until_ready(
            dispatch(fit_member, key, table, i, d=d, plan=plan, **each_part)
        )
        meter.finish(i)
        return member

    indices = list(np.arange(plan.members, dtype=np.int32))
    members = beside(
        lambda: dispatch(rehearse_use, table.views, plan=plan),
        lambda: in_threads(one_member, indices) if is_cpu else list(map(one_member, indices)),
    )
    with dispatching(is_cpu):
        return jax.device_put(_ensemble(data.centring, table, stacked(members), is_valid))


@functools.partial(jax.jit, static_argnums=(3, 4))
@on_any_mesh
def _fit_in_one_program(
    key: Array, data: TrainingRows, validation: TrainingRows | None, plan: Plan, meter: Meter | None
) -> Ensemble:
    # The callbacks are unordered, since a mesh refuses ordered ones.
    if meter:
        jax.debug.callback(meter.start)
    table, is_valid = share_table(key, data, validation, plan=plan)

    def some_members(indices: Array, key: Array, table: SharedTable) -> Member:
        def one_member(i: Array) -> Member:
            member = fit_member(key, table, i, d=data.centring.d, plan=plan)
            if meter:  # it is passed a result, so that it waits for one
                finish = meter.finish
                jax.debug.callback(lambda i, _: finish(i), i, member.trees._n_layers)
            return member

        return lax.map(one_member, indices)

    members = data.shards.map(some_members, jnp.arange(plan.members, dtype=jnp.int32), key, table)
    return _ensemble(data.centring, table, members, is_valid)


def _ensemble(centring: Centring, table: SharedTable, members: Member, is_valid: Array) -> Ensemble:
    return Ensemble(centring, between_programs(table.views).resized(centring.d), members, is_valid)
