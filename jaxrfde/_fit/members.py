"""`fit`: the mean of a few members, each a triangular destructor and then boosted trees."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrfde._core import checks
from jaxrfde._core.blocks import map_rows
from jaxrfde._core.shards import Shards, on_any_mesh
from jaxrfde._data.columns import fit_columns
from jaxrfde._data.folds import fold_positions, gather_rows, spread_ties
from jaxrfde._data.training import (
    TrainingRows,
    check_training,
    check_validation,
    representative_rows,
)
from jaxrfde._destructor.base import Chain, Destructor
from jaxrfde._destructor.layers.recipes import boosted_tree
from jaxrfde._destructor.stack import fit_stack
from jaxrfde._destructor.start import fit_curves
from jaxrfde._fit.ensemble import Ensemble
from jaxrfde._triangular.training import BATCH, Schedule, fit_triangular
from jaxrfde._triangular.views import DataViews

_LEAST_ROWS_TO_HOLD_OUT = 10
_LEARNING_RATE = 0.035
_TREE_LEARNING_RATE = 0.15


class Plan(NamedTuple):
    """How much work to do. It depends only on the table's shape and on `effort`."""

    members: int
    steps: int  # for each network
    width: int
    layers: int  # at most
    depth: int
    rows: int  # at most, for each member
    tree_rows: int


class Table(NamedTuple):
    """What the members share."""

    views: DataViews
    x: Array
    weights: Array
    is_given: Array | None  # which rows are the caller's validation rows
    folds: Array


def fit(
    key: Array,
    x: ArrayLike,
    *,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
    validation: ArrayLike | None = None,
    effort: float = 1.0,
    progress: Callable[[int, int], Any] | None = None,
) -> Ensemble:
    """The best density that the library can find for a table, with nothing to tune.

    Args:
        key: A random key.
        x: `(n, d)` rows, or `(n,)` scalars.
        bounds: `(lo, hi)`, each a scalar or `(d,)`; an infinite entry leaves that side open.
        weights: `(n,)` frequencies; weight 0 drops a row.
        resolution: The step to which each column was recorded; rows are spread over their steps
            before fitting. `None` infers it.
        validation: Rows on which to stop. Without them, each member holds out its own part of `x`.
        effort: Scales the time spent, from 0.01 to 100; static.
        progress: Called as `progress(done, total)` at the start, and after each member. Inside
            `jit` it is a `jax.debug.callback`, and each member is compiled separately.
    """
    key = checks.check_key(key)
    if checks.is_traced(effort):
        raise TypeError("effort fixes shapes, so it must be a Python number, not traced")
    checks.traceable_float("effort", effort, "between 0.01 and 100", lambda v: 0.0099 < v <= 100)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total); got {progress!r}")
    data = check_training(x, weights, bounds, resolution)
    held_out = check_validation(validation, data)
    plan = make_plan(len(data.rows.values), data.centring.d, float(effort))

    table, is_valid = _prepare(key, data, held_out, plan)
    indices = np.arange(plan.members, dtype=np.int32)
    if progress is None:
        return Ensemble(
            data.centring, _fit_members(key, table, indices, plan, data.shards), is_valid
        )
    report = lambda done, _: progress(int(done), plan.members)
    jax.debug.callback(report, 0, is_valid, ordered=True)
    members = []
    for i in indices:
        members.append(_fit_members(key, table, indices[i : i + 1], plan, data.shards))
        jax.debug.callback(report, i + 1, jax.tree.leaves(members[-1])[-2], ordered=True)
    return Ensemble(
        data.centring, jax.tree.map(lambda *parts: jnp.concatenate(parts), *members), is_valid
    )


def make_plan(n: int, d: int, effort: float) -> Plan:
    """A small table gets many short members, and a large or wide one a few long ones."""
    root = math.sqrt(effort)
    budget = 8000 * effort * min(1, (16 / d) ** 0.5)  # steps, over all the members
    wanted = max(150, min(n, 2000 / d), 40 * n / BATCH)  # few columns support finer detail
    steps = min(wanted * min(1, root), budget / (3 * root))
    members = min(budget / steps, 8 * root)
    if n <= 2000:  # where averaging gains the most, and costs the least
        members = max(members, 16 * root * min(1, 3 / d))
    return Plan(
        members=max(1, round(members)),
        steps=max(1, round(steps)),
        width=32 if effort < 2 else 48,
        layers=max(1, round(300 * root * min(1, 32 / d))),
        depth=8 if n >= 5000 else 6,
        rows=round(2**18 * root * min(1, 64 / d)),
        tree_rows=round(2**16 * root * min(1, 64 / d)),
    )


@functools.partial(jax.jit, static_argnames="plan")
@on_any_mesh
def _prepare(
    key: Array, data: TrainingRows, validation: TrainingRows | None, plan: Plan
) -> tuple[Table, Array]:
    spread_key, fold_key = jax.random.split(jax.random.fold_in(key, 0))
    domain, lattice = fit_columns(data, fill_box=False)
    x, weights, is_given = gather_rows(data, validation)
    x = spread_ties(spread_key, x, lattice.step, data)
    if data.shards.axes and len(x) > 2 * plan.rows:  # every device gets a copy of the table
        picked = representative_rows(x, weights, 2 * plan.rows)[0]
        x, weights, is_given = x[picked], jnp.ones(len(picked), jnp.int32), is_given[picked]
    own_weights = jnp.where(is_given, 0, weights)
    views = DataViews(fit_curves(domain, x, own_weights), domain)
    given = None if validation is None else is_given
    table = Table(views, x, weights, given, fold_positions(fold_key, weights))
    return table, data.is_valid() & (validation is None or validation.is_valid())


@functools.partial(jax.jit, static_argnames=("plan", "shards"))
@on_any_mesh
def _fit_members(
    key: Array, table: Table, indices: Array, plan: Plan, shards: Shards
) -> Destructor:
    some = lambda own, key, table: lax.map(lambda i: _fit_member(key, table, i, plan), own)
    return shards.map(some, indices, jax.random.fold_in(key, 1), table)


def _fit_member(key: Array, table: Table, index: Array, plan: Plan) -> Destructor:
    order_key, member_key = (jax.random.fold_in(key, k) for k in (index // 2 * 2, 2 * index + 1))
    network_key, tree_key = jax.random.split(member_key)
    # Members come in pairs, of which the second takes the columns in the opposite order.
    order = jnp.argsort(jax.random.uniform(order_key, table.x.shape[1:]) * (-1) ** (index % 2))
    x, weights, held_out = _at_most(plan.rows, table.x, *_hold_out(table, index, plan))
    schedule = Schedule(plan.width, plan.steps, _LEARNING_RATE)
    triangular = fit_triangular(network_key, table.views, x, order, weights, held_out, schedule)

    x, weights, held_out = _at_most(plan.tree_rows, x, weights, held_out)
    u = map_rows(lambda x: triangular._forward(x)[0], x, triangular._block)
    recipe, most = boosted_tree(_TREE_LEARNING_RATE, plan.depth), jnp.int32(plan.layers)
    trees, _ = fit_stack(tree_key, recipe, u, weights, held_out, most, plan.layers, True)
    return Chain((triangular, trees))


def _hold_out(table: Table, index: Array, plan: Plan) -> tuple[Array, Array]:
    """The weights of the rows to train on, and of those to stop on."""
    is_held = table.is_given
    if is_held is None:
        rows = (table.weights > 0).sum()
        share = jnp.where(rows < _LEAST_ROWS_TO_HOLD_OUT, 0, jnp.clip(500 / rows, 0.08, 0.2))
        is_held = (table.folds + index / plan.members) % 1 < share
    return jnp.where(is_held, 0, table.weights), jnp.where(is_held, table.weights, 0)


def _at_most(most: int, x: Array, weights: Array, held_out: Array) -> tuple[Array, Array, Array]:
    """Thins a large table to `most` rows, of which an eighth are held out."""
    if len(x) <= most:
        return x, weights, held_out
    parts = (weights, most - most // 8), (held_out, most // 8)
    picked = jnp.concatenate([representative_rows(x, w, size)[0] for w, size in parts])
    is_held = (jnp.arange(most) >= most - most // 8).astype(jnp.int32)
    return x[picked], 1 - is_held, is_held * (held_out > 0).any()
